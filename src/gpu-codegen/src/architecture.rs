//! What the generator knows about a device.

use migraphx_ir::{DType, Op, Shape};

use crate::amd::Family;
use crate::packing::{Packing, suits_tensor_cores};

/// A vendor's language for kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// CUDA C++, for sm_75 and later.
    Cuda,
    /// HIP C++.
    Hip {
        /// The digits of the processor's name, in hexadecimal: `0x942` for gfx942.
        processor: u32,
    },
}

/// What the generator knows about a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Architecture {
    /// The language of the source.
    pub dialect: Dialect,
    /// The compute capability, such as 90; 0 for HIP.
    pub capability: u32,
    /// How many multiprocessors there are to fill.
    pub multiprocessors: usize,
    /// The most shared memory that one block may have.
    pub shared_bytes: usize,
}

impl Architecture {
    /// The lanes of a warp or wave.
    pub fn wave(&self) -> usize {
        if matches!(self.dialect, Dialect::Hip { processor: ..0x1000 }) { 64 } else { 32 }
    }

    pub(crate) fn amd_family(&self) -> Option<Family> {
        match self.dialect {
            Dialect::Cuda => None,
            Dialect::Hip { processor } => Family::of(processor),
        }
    }

    /// Whether there are kernels for its tensor cores, matrix cores or dot products that multiply factors of `dtype`.
    pub fn has_cores_for(&self, dtype: DType) -> bool {
        match self.dialect {
            Dialect::Cuda => suits_tensor_cores(dtype) && (dtype != DType::BF16 || self.capability >= 80),
            Dialect::Hip { .. } => self.amd_family().is_some_and(|family| family.multiplies(dtype)),
        }
    }

    /// The packing in which those cores would read `factor` as second input of `op`.
    pub fn packing(&self, op: &Op, factor: &Shape) -> Option<Packing> {
        Packing::of(op, factor).filter(|_| self.has_cores_for(factor.dtype()))
    }

    /// Whether `wgmma` exists, which it does on Hopper alone.
    pub fn is_hopper(&self) -> bool {
        self.capability == 90
    }

    /// Whether its tensor cores multiply TF32.
    pub fn has_tf32(&self) -> bool {
        self.capability >= 80
    }

    /// Whether `cp.async` exists, which copies to shared memory without passing through registers.
    pub(crate) fn copies_asynchronously(&self) -> bool {
        self.capability >= 80
    }

    /// Whether a kernel may be started while its predecessor still runs.
    pub fn overlaps_launches(&self) -> bool {
        self.capability >= 90
    }

    /// The most shared memory that each of `resident` blocks on a multiprocessor may have.
    pub(crate) fn shared_bytes_each(&self, resident: usize) -> usize {
        // The system takes 1 KiB for each block.
        (self.shared_bytes + 1024) / resident - 1024
    }

    /// The compiler's name for it.
    pub fn name(&self) -> String {
        match self.dialect {
            Dialect::Cuda => format!("sm_{}{}", self.capability, if self.is_hopper() { "a" } else { "" }),
            Dialect::Hip { processor } => format!("gfx{processor:x}"),
        }
    }
}
