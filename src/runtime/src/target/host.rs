//! The run context of targets that compute on the host.

use std::sync::{Arc, Weak};

use migraphx_ir::{Buffer, Memory, Result, Shape, Tensor};

use super::{RunContext, Stream};
use crate::CacheLock;

/// Smaller tensors are cheaper to allocate than to recycle.
const RECYCLED_FROM: usize = 64 << 10;

#[derive(Default)]
struct IdleBuffers {
    /// The one that was dropped longest ago comes first.
    buffers: Vec<Buffer>,
    /// How many are worth keeping. Callers that held many results at once must not leave them all resident.
    limit: usize,
}

/// Makes host tensors for one program. Large ones reuse memory that has been dropped, which spares a page fault for
/// every page of every run.
#[derive(Clone, Default)]
pub struct HostMemory(Arc<CacheLock<IdleBuffers>>);

/// Gives its buffer back when the last tensor over it is dropped.
struct RecycledBuffer {
    buffer: Option<Buffer>,
    home: Weak<CacheLock<IdleBuffers>>,
}

impl Drop for RecycledBuffer {
    fn drop(&mut self) {
        let Some(home) = self.home.upgrade() else { return };
        let mut idle = home.lock();
        if idle.buffers.len() < idle.limit {
            idle.buffers.extend(self.buffer.take());
        }
    }
}

impl HostMemory {
    /// A tensor that nothing else refers to, aligned to 64 bytes. Its contents are arbitrary.
    ///
    /// `taken` counts the large tensors of one run.
    pub fn allocate(&self, shape: &Shape, taken: &mut usize) -> Result<Tensor> {
        let bytes = shape.bytes()?;
        if bytes < RECYCLED_FROM {
            return Tensor::zeros(shape.clone());
        }
        *taken += 1;
        let buffer = match self.take(bytes, *taken) {
            Some(buffer) => buffer,
            // Sizes tend to creep up, and pages that are never touched cost nothing.
            None => Buffer::zeroed(bytes.saturating_add(bytes / 4))?,
        };
        let pointer = buffer.as_ptr();
        let owner = RecycledBuffer { buffer: Some(buffer), home: Arc::downgrade(&self.0) };
        // SAFETY: `owner` holds at least `bytes` bytes, and lives exactly as long as the new buffer.
        let buffer = unsafe { Buffer::foreign(pointer, bytes, Memory::Host, Some(Box::new(owner))) };
        Tensor::in_buffer(shape.clone(), Arc::new(buffer), 0)
    }

    /// An idle buffer that suits `bytes`. If there is none, as many bytes are freed, so that the program holds no
    /// more than it once needed at the same time.
    fn take(&self, bytes: usize, taken: usize) -> Option<Buffer> {
        let mut idle = self.0.lock();
        // A caller often keeps one run's results during the next.
        idle.limit = idle.limit.max(2 * taken);
        let suits = |buffer: &Buffer| buffer.len() >= bytes && buffer.len() / 2 <= bytes;
        if let Some(position) = idle.buffers.iter().rposition(suits) {
            return Some(idle.buffers.remove(position));
        }
        let mut freed = 0;
        while freed < bytes && !idle.buffers.is_empty() {
            freed += idle.buffers.remove(0).len();
        }
        None
    }
}

/// A run on the host, where there is nothing to queue and nothing to wait for.
pub struct HostContext {
    memory: HostMemory,
    large_tensors: usize,
}

impl HostContext {
    /// A run whose tensors come from `memory`.
    pub fn new(memory: &HostMemory) -> Self {
        Self { memory: memory.clone(), large_tensors: 0 }
    }
}

impl RunContext for HostContext {
    fn stream(&mut self) -> Result<Stream> {
        Ok(Stream(std::ptr::null_mut()))
    }

    fn is_capturing(&self) -> bool {
        false
    }

    fn alignment(&self) -> usize {
        1
    }

    fn allocate(&mut self, shape: &Shape) -> Result<Tensor> {
        self.memory.allocate(shape, &mut self.large_tensors)
    }

    fn allocate_pinned(&mut self, shape: &Shape) -> Result<Tensor> {
        self.allocate(shape)
    }

    fn upload(&mut self, tensor: &Tensor) -> Result<Tensor> {
        Ok(tensor.clone())
    }

    fn download(&mut self, tensors: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(tensors.to_vec())
    }

    unsafe fn copy(&mut self, target: &Tensor, source: &Tensor) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { target.copy_from(source) }
    }

    fn synchronize(&mut self) -> Result<()> {
        Ok(())
    }

    fn end(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
