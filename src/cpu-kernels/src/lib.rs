//! SIMD kernels and the thread pool.
//!
//! A planning function takes sizes and strides, makes every choice, and gives a [`Kernel`] that can then
//! run any number of times, from any number of threads, without allocating.
//!
//! Invariants:
//! - Strides count elements and are never negative.
//! - An output is never empty, unless it is one of several results. It overlaps no input, except that a pointwise
//!   program may write over its only one, and an update over its data.
//! - Half and bf16 data is computed in `f32`.
//! - Vector code is written once, generic over the instruction set (see `simd`).
//!
//! This crate knows no IR and may depend on `system` alone.

mod attention;
mod conv;
mod element;
mod epilogue;
mod fourier;
mod gemm;
mod host;
mod indexing;
mod kernel;
mod left_rows;
mod low_precision;
mod pointwise;
mod pooling;
mod primitive;
mod program;
mod random;
mod reduction;
mod rotation;
mod search;
mod sequence;
mod simd;
mod tile;
mod walk;
mod window;

pub use attention::{Attention, CachedAttention, Positional, Rotary};
pub use conv::{Convolution, ConvolutionChain, Filters, PackedFilters, TransformBudget};
pub use element::{Element, Operand};
pub use fourier::FourierTransform;
pub use gemm::{
    Direction, FourBitProduct, MatrixProduct, PackedWeights, Packing, ROUNDED_TERMS, Recurrent, Right,
};
pub use host::cpus::{Cpus, MAX_THREADS, THREADS_VARIABLE};
pub use host::isa::{ISA_VARIABLE, Isa};
pub use host::memory::{OutOfMemory, Pages, WeightHeap};
pub use host::thread_pool::{Caller, parallel_for};
pub use indexing::{Combine, Gather, IndexedAxis, Indices, Remap, Scatter, UpdateSlice, WeightedGather};
pub use kernel::{IndexOutOfRange, Kernel, MAX_INPUTS};
pub use low_precision::{PackedLowPrecision, PlainLayout};
pub use pointwise::Pointwise;
pub use pooling::{Pooling, PoolingMode, RoiAlign, ScalarPooling, ScalarPoolingMode};
pub use program::{BinaryOp, Number, Program, ProgramBuilder, ReduceOp, UnaryOp, Value};
pub use random::RandomUniform;
pub use reduction::{reducing_copies, reducing_in_passes};
pub use rotation::Rotation;
pub use search::{
    Accumulation, Aggregate, Extreme, Iota, NonMaxSuppression, NonZero, Sample, Scan, ScanOp, TopK,
    TreeEnsemble, UniqueRows,
};
pub use sequence::{Place, Sequence};
pub use simd::peak::fma_burst;
pub use window::{FilterShape, WindowAxis};
