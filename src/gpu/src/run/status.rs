//! The record through which kernels report a bad index. It is in pinned memory, so reading it costs no copy.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64, Ordering};

use migraphx_ir::Result;

use crate::driver::{Address, Gpu, Owned};

/// `Status` of `kernels/status.cuh`.
#[repr(C)]
struct Record {
    /// The number of the instruction that found the fault, or 0. Kernels write it last.
    instruction: AtomicU32,
    index: AtomicI64,
    len: AtomicI64,
    /// Kernels that draw without a seed advance it.
    seed: AtomicU64,
}

pub const STATUS_BYTES: usize = size_of::<Record>();

/// An index that a kernel found to be outside its axis.
#[derive(Clone, Copy)]
pub struct Fault {
    pub instruction: u32,
    pub index: i64,
    pub len: i64,
}

/// The record of one scratch.
pub struct Status(Owned);

impl Status {
    pub fn new(gpu: Gpu) -> Result<Self> {
        let memory = Owned::pinned(gpu, STATUS_BYTES)?;
        let seed = RandomState::new().hash_one(memory.handle);
        let record = Record { instruction: 0.into(), index: 0.into(), len: 0.into(), seed: seed.into() };
        // SAFETY: the memory is new, large enough, and aligned to a page.
        unsafe { (memory.handle as *mut Record).write(record) };
        Ok(Self(memory))
    }

    pub fn address(&self) -> Address {
        self.0.address()
    }

    /// The first fault since the last call, among the kernels that have run so far.
    pub fn take_fault(&self) -> Option<Fault> {
        // SAFETY: `new` wrote a record there, and all its fields allow writes from elsewhere.
        let record = unsafe { &*(self.0.handle as *const Record) };
        let instruction = record.instruction.load(Ordering::Acquire);
        if instruction == 0 {
            return None;
        }
        let (index, len) = (record.index.load(Ordering::Relaxed), record.len.load(Ordering::Relaxed));
        record.instruction.store(0, Ordering::Release);
        Some(Fault { instruction, index, len })
    }
}
