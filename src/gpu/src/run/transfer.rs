//! Copies between pageable host memory and the device, through pinned staging memory.
//!
//! One core copies at a fraction of the speed of the bus. So several fill or drain the staging memory in chunks, and
//! each chunk crosses the bus while they work on the next.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock};

use migraphx_ir::Result;
use migraphx_runtime::ARENA_ALIGNMENT;

use crate::driver::{Address, Gpu, Handle, Owned};

const CHUNK_BYTES: usize = 512 << 10;
/// The most that is staged at a time, which bounds a run's pinned memory.
pub const BATCH_BYTES: usize = 64 << 20;

/// More threads than this only wait for the bus.
static THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get).min(8));

/// A piece of one tensor, and its place in the staging memory of its batch.
#[derive(Clone, Copy)]
struct Chunk {
    host: usize,
    device: Address,
    staging_offset: usize,
    bytes: usize,
}

/// Chunks that are staged together.
#[derive(Default)]
pub struct Batch {
    chunks: Vec<Chunk>,
    /// The staging memory that they need.
    pub bytes: usize,
}

/// Adds the `bytes` bytes at `host` and `device` to `batches`.
pub fn add_to_batches(batches: &mut Vec<Batch>, host: *mut u8, device: Address, bytes: usize) {
    for start in (0..bytes).step_by(CHUNK_BYTES) {
        let bytes = CHUNK_BYTES.min(bytes - start);
        let mut batch = batches.pop_if(|batch| batch.bytes + bytes <= BATCH_BYTES).unwrap_or_default();
        let (host, device) = (host as usize + start, device + start as Address);
        batch.chunks.push(Chunk { host, device, staging_offset: batch.bytes, bytes });
        batch.bytes += bytes.next_multiple_of(ARENA_ALIGNMENT);
        batches.push(batch);
    }
}

impl Batch {
    /// Calls `work` for each chunk and its position, in order, on as many threads as the batch is worth.
    fn for_each(&self, work: impl Fn(usize, Chunk) -> Result<()> + Sync) -> Result<()> {
        let (next, failure) = (AtomicUsize::new(0), OnceLock::new());
        let threads = (self.bytes / CHUNK_BYTES).clamp(1, *THREADS);
        migraphx_cpu_kernels::parallel_for(threads, threads, &|_, _| {
            loop {
                let position = next.fetch_add(1, Ordering::Relaxed);
                let Some(&chunk) = self.chunks.get(position) else { break };
                if let Err(why) = work(position, chunk) {
                    failure.get_or_init(|| why);
                }
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Queues the copies to the device. The host's memory has been read when this returns.
    ///
    /// # Safety
    /// Both ends of each chunk are valid, and `staging` is [`bytes`](Self::bytes) of pinned memory for this batch
    /// alone, until the copies are done.
    pub unsafe fn upload(&self, gpu: Gpu, staging: Address, stream: Handle) -> Result<()> {
        self.for_each(|_, chunk| {
            let staged = staging + chunk.staging_offset as Address;
            // SAFETY: the caller's promise, and no two chunks overlap.
            unsafe {
                (staged as *mut u8).copy_from_nonoverlapping(chunk.host as *const u8, chunk.bytes);
                gpu.copy(chunk.device, staged, chunk.bytes, stream)
            }
        })
    }

    /// Copies to the host, and returns when that is done.
    ///
    /// # Safety
    /// As for [`upload`](Self::upload), and nothing else uses the host's memory meanwhile.
    pub unsafe fn download(&self, gpu: Gpu, staging: Address, stream: Handle) -> Result<()> {
        let is_pipelined = self.bytes > 2 * CHUNK_BYTES;
        let mut arrivals = Vec::new();
        for chunk in &self.chunks {
            // SAFETY: the caller's promise.
            unsafe {
                gpu.copy(staging + chunk.staging_offset as Address, chunk.device, chunk.bytes, stream)?
            };
            if is_pipelined {
                let arrival = Owned::event(gpu, false)?;
                gpu.event_record(arrival.handle, stream)?;
                arrivals.push(arrival);
            }
        }
        if !is_pipelined {
            gpu.stream_synchronize(stream)?;
        }
        self.for_each(|position, chunk| {
            if let Some(arrival) = arrivals.get(position) {
                gpu.event_synchronize(arrival.handle)?;
            }
            let staged = (staging + chunk.staging_offset as Address) as *const u8;
            // SAFETY: the caller's promise; the chunk has arrived, and no two overlap.
            unsafe { (chunk.host as *mut u8).copy_from_nonoverlapping(staged, chunk.bytes) };
            Ok(())
        })
    }
}
