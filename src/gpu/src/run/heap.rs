//! Cuts the buffers of a run from a few large allocations, because the driver allocates slowly.
//!
//! It takes the first range that fits, so a run that repeats the last one's requests gets the same addresses, and
//! its graphs need no update. Arenas are cut from the other end, where values whose sizes change do not move them.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use migraphx_ir::{Buffer, Memory, Result, Shape, Tensor, error};
use migraphx_runtime::ARENA_ALIGNMENT;

use crate::driver::{Address, Gpu, Owned};
use crate::lock;

/// The driver rounds smaller allocations up to about this anyway.
const LEAST_SLAB_BYTES: usize = 1 << 20;

/// Where in a slab the search for room begins.
#[derive(Clone, Copy)]
pub enum Side {
    Start,
    End,
}

/// One allocation of the driver's.
struct Slab {
    memory: Owned,
    bytes: usize,
    /// Ascending, with neighbours joined.
    free: Vec<Range<usize>>,
}

impl Slab {
    fn is_unused(&self) -> bool {
        self.free.first() == Some(&(0..self.bytes))
    }

    fn take(&mut self, bytes: usize, side: Side) -> Option<Range<usize>> {
        let mut roomy = self.free.iter().cloned().enumerate().filter(|(_, range)| range.len() >= bytes);
        let (position, taken, rest) = match side {
            Side::Start => {
                let (position, Range { start, end }) = roomy.next()?;
                (position, start..start + bytes, start + bytes..end)
            }
            Side::End => {
                let (position, Range { start, end }) = roomy.next_back()?;
                (position, end - bytes..end, start..end - bytes)
            }
        };
        self.free.splice(position..=position, (!rest.is_empty()).then_some(rest));
        Some(taken)
    }

    fn give_back(&mut self, mut range: Range<usize>) {
        let from = self.free.partition_point(|free| free.end < range.start);
        let to = self.free.partition_point(|free| free.start <= range.end);
        if from < to {
            range = range.start.min(self.free[from].start)..range.end.max(self.free[to - 1].end);
        }
        self.free.splice(from..to, [range]);
    }
}

/// Device or pinned memory for the runs on one scratch. A range is free again as soon as its block is dropped, so
/// device memory is reused in stream order, and a pinned block must be kept until the work on it is done.
pub struct Heap {
    gpu: Gpu,
    memory: Memory,
    slabs: Arc<Mutex<Vec<Slab>>>,
}

/// A range of a heap.
pub struct Block {
    slabs: Arc<Mutex<Vec<Slab>>>,
    memory: Memory,
    slab: Address,
    range: Range<usize>,
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(slab) = lock(&self.slabs).iter_mut().find(|slab| slab.memory.address() == self.slab) {
            slab.give_back(self.range.clone());
        }
    }
}

impl Block {
    pub fn address(&self) -> Address {
        self.slab + self.range.start as Address
    }

    pub fn into_tensor(self, shape: &Shape) -> Result<Tensor> {
        let (pointer, bytes, memory) = (self.address() as *mut u8, self.range.len(), self.memory);
        // SAFETY: the block owns those bytes, and lives exactly as long as the buffer.
        let buffer = unsafe { Buffer::foreign(pointer, bytes, memory, Some(Box::new(self))) };
        Tensor::in_buffer(shape.clone(), Arc::new(buffer), 0)
    }
}

impl Heap {
    pub fn new(gpu: Gpu, memory: Memory) -> Self {
        Self { gpu, memory, slabs: Arc::default() }
    }

    /// A block of at least `bytes`. If the heap must grow, its unused slabs make way for one larger one, provided that
    /// `wait` gives true to say that no queued work uses them any more.
    pub fn allocate(&self, bytes: usize, side: Side, wait: impl FnOnce() -> Result<bool>) -> Result<Block> {
        let too_large = || error!(OutOfMemory, "cannot allocate {bytes} bytes on the GPU");
        let bytes = bytes.max(1).checked_next_multiple_of(ARENA_ALIGNMENT).ok_or_else(too_large)?;
        let mut slabs = lock(&self.slabs);
        let block = |slab: &mut Slab| {
            let range = slab.take(bytes, side)?;
            Some(Block { slabs: self.slabs.clone(), memory: self.memory, slab: slab.memory.address(), range })
        };
        if let Some(block) = slabs.iter_mut().find_map(block) {
            return Ok(block);
        }
        let mut size = bytes.max(LEAST_SLAB_BYTES);
        if slabs.iter().any(Slab::is_unused) && wait()? {
            let freed: usize = slabs.extract_if(.., |slab| slab.is_unused()).map(|slab| slab.bytes).sum();
            // Sizes that creep up, as a key/value cache does, must not allocate in every run.
            size = size.max(freed + freed / 8).next_multiple_of(ARENA_ALIGNMENT);
        }
        let allocate = if self.memory == Memory::Pinned { Owned::pinned } else { Owned::memory };
        let mut slab = Slab { memory: allocate(self.gpu, size)?, bytes: size, free: Vec::new() };
        slab.give_back(0..size);
        let first = block(&mut slab);
        slabs.push(slab);
        first.ok_or_else(too_large)
    }
}
