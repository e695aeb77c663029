//! An accelerator, apart from any program that runs on it.

use std::ffi::c_void;

use migraphx_ir::{Memory, Result, Shape, Tensor};

/// A vendor's stream handle. Null is the default stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream(pub *mut c_void);

/// A point in the work on a stream.
pub trait Event: Send + Sync {
    /// Waits for the work before it.
    fn synchronize(&self) -> Result<()>;
}

/// One card's memory, and copies to and from it. A call that takes no stream returns when its work is done.
pub trait Device: Send + Sync {
    /// What the tensors on this card say of their [memory](Tensor::memory).
    fn memory(&self) -> Memory;

    /// Where the driver says that `pointer` leads. What it does not know is pageable host memory.
    fn locate(&self, pointer: *const u8) -> Result<Memory>;

    /// A tensor on this card, with arbitrary contents.
    fn allocate(&self, shape: &Shape) -> Result<Tensor>;

    /// A copy of the host `tensor` on this card.
    fn upload(&self, tensor: &Tensor) -> Result<Tensor>;

    /// A copy of the host `tensor` in pinned memory.
    fn pin(&self, tensor: &Tensor) -> Result<Tensor>;

    /// A host copy of `tensor`, which is on this card.
    fn download(&self, tensor: &Tensor) -> Result<Tensor>;

    /// Queues on `stream` what [`RunContext::copy`](super::RunContext::copy) does.
    ///
    /// # Safety
    /// As there, until the copy is done, and the stream is one of this card's.
    unsafe fn copy(&self, target: &Tensor, source: &Tensor, stream: Stream) -> Result<()>;

    /// The end of the work that is on `stream` now.
    fn record(&self, stream: Stream) -> Result<Box<dyn Event>>;

    /// Whether work that is queued on `stream` goes into a graph.
    fn is_capturing(&self, stream: Stream) -> Result<bool>;

    /// Makes later work on `stream` wait for the work that is on `producer` now.
    fn stream_wait(&self, stream: Stream, producer: Stream) -> Result<()>;

    /// Waits for the work on all of this card's streams, whoever queued it.
    fn synchronize(&self) -> Result<()>;
}
