//! Device memory for tensors that outlive a run, reused because the driver allocates slowly.

use std::sync::{Arc, Mutex};

use migraphx_ir::{Buffer, Memory, Result, Shape, Tensor};

use crate::driver::{Gpu, Owned};
use crate::lock;

/// One wait for the device frees this many buffers, or this many bytes.
const BATCH: usize = 64;
const BATCH_BYTES: usize = 64 << 20;

type Block = (usize, Owned);

#[derive(Default)]
struct Blocks {
    free: Vec<Block>,
    /// No tensor refers to these, but work that a caller has queued on a stream of its own may.
    dropped: Vec<Block>,
}

#[derive(Default)]
pub struct Recycler(Mutex<Blocks>);

/// Gives its block back when the last tensor over it is dropped.
struct RecycledBlock(Option<Block>, Arc<Recycler>);

impl Drop for RecycledBlock {
    fn drop(&mut self) {
        lock(&self.1.0).dropped.extend(self.0.take());
    }
}

impl Recycler {
    fn take(&self, gpu: Gpu, bytes: usize) -> Result<Block> {
        let mut blocks = lock(&self.0);
        if blocks.dropped.len() >= BATCH
            || blocks.dropped.iter().map(|block| block.0).sum::<usize>() >= BATCH_BYTES
        {
            gpu.device_synchronize()?;
            // What has lain free for a whole batch is of a size no longer asked for.
            blocks.free = std::mem::take(&mut blocks.dropped);
        }
        match blocks.free.iter().position(|(size, _)| (bytes..=bytes.saturating_mul(2)).contains(size)) {
            Some(position) => Ok(blocks.free.swap_remove(position)),
            None => Ok((bytes, Owned::memory(gpu, bytes)?)),
        }
    }

    /// A device tensor with arbitrary contents.
    pub fn allocate(self: &Arc<Self>, gpu: Gpu, shape: &Shape) -> Result<Tensor> {
        let (bytes, memory) = self.take(gpu, shape.bytes()?.max(256))?;
        let (pointer, owner) = (memory.handle as *mut u8, RecycledBlock(Some((bytes, memory)), self.clone()));
        // SAFETY: the owner owns that many bytes, and lives exactly as long as the buffer.
        let buffer =
            unsafe { Buffer::foreign(pointer, bytes, Memory::Device(gpu.number()), Some(Box::new(owner))) };
        Tensor::in_buffer(shape.clone(), Arc::new(buffer), 0)
    }
}
