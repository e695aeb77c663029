//! The state of one run.

use std::any::Any;

use migraphx_ir::{Result, Shape, Tensor};

use super::Stream;

/// One run's stream and scratch memory. All its work happens in the order of the calls.
///
/// On a host target that work is done at once, and uploads and downloads copy nothing. A [`Plan`](super::Plan) may
/// downcast the context to the type that its own back end made.
pub trait RunContext: Any {
    /// The stream that the work is queued on; null on a host target.
    fn stream(&mut self) -> Result<Stream>;

    /// Says whether the work that follows is one plan run many times, which a target may then queue in batches.
    fn set_batching(&mut self, _is_batching: bool) -> Result<()> {
        Ok(())
    }

    /// Whether the caller is recording the stream into a graph, so that nothing may wait for it.
    fn is_capturing(&self) -> bool;

    /// The multiple of bytes at which plans want their arguments to start. Any other address costs a copy.
    fn alignment(&self) -> usize;

    /// A tensor in the target's memory, with arbitrary contents. On a device it is scratch memory, which must not
    /// outlive the run.
    fn allocate(&mut self, shape: &Shape) -> Result<Tensor>;

    /// As [`allocate`](Self::allocate), in memory that the host can read after [`synchronize`](Self::synchronize).
    fn allocate_pinned(&mut self, shape: &Shape) -> Result<Tensor>;

    /// The host `tensor` in the target's memory. Unless it is pinned, it has been read when this returns.
    fn upload(&mut self, tensor: &Tensor) -> Result<Tensor>;

    /// `tensors`, which are in the target's memory, in the host's. It waits once for all of them.
    fn download(&mut self, tensors: &[Tensor]) -> Result<Vec<Tensor>>;

    /// Copies `source` into `target`. Both are matrices of bytes with the same lengths and contiguous rows.
    ///
    /// # Safety
    /// They do not overlap, the target can reach both, and nothing else is using the memory of `target`.
    unsafe fn copy(&mut self, target: &Tensor, source: &Tensor) -> Result<()>;

    /// Waits for the work so far, and reports a fault that a kernel has found in its data.
    fn synchronize(&mut self) -> Result<()>;

    /// Ends the run, after which other runs may have its scratch memory. It does not wait.
    fn end(self: Box<Self>) -> Result<()>;
}
