//! Where a module puts a result.

use migraphx_ir::Tensor;

/// The memory that a result is written to.
#[derive(Clone, Copy)]
pub(crate) enum Destination<'a> {
    /// The run's scratch memory.
    Scratch,
    /// Scratch memory that the host reads without a copy.
    Pinned,
    /// New memory that outlives the run.
    Owned,
    /// This buffer, which is the argument `main:#output_N` for this N, or else a part of the run's own memory.
    Buffer(&'a Tensor, Option<usize>),
}
