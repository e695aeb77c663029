//! One run on the GPU.

use std::sync::Arc;

use migraphx_gpu_codegen::ALIGNMENT;
use migraphx_ir::{Memory, Result, Shape, Tensor, bail};
use migraphx_runtime::{Device, RunContext, Stream};

use super::batch::BATCH_KERNELS;
use super::heap::{Block, Heap, Side};
use super::program::Program;
use super::scratch::{Holdings, Scratch};
use super::status::Status;
use super::transfer::{BATCH_BYTES, add_to_batches};
use crate::driver::{Address, Call, Handle};

/// What was last put on the stream.
#[derive(Clone, Copy, PartialEq)]
enum Latest {
    /// Nothing, since the host last waited.
    Nothing,
    /// One of our kernels, which the next may overlap.
    Kernel,
    Other,
}

/// A run's stream, and the scratch that it has borrowed.
pub struct GpuContext {
    pub program: Arc<Program>,
    scratch: Scratch,
    stream: Handle,
    is_capturing: bool,
    latest: Latest,
    is_batching: bool,
    large_results: usize,
}

impl GpuContext {
    pub fn begin(program: &Arc<Program>, stream: Option<Stream>) -> Result<Self> {
        let earlier_fault = program.report_fault(program.scratch.take_fault());
        earlier_fault
            .map_err(|why| why.context("an earlier run, which did not wait for its results, failed"))?;
        let handle = stream.map_or(program.device.stream(), |stream| stream.0 as Handle);
        let is_capturing = stream.is_some() && program.gpu.is_capturing(handle)?;
        drop(program.benchmarking.read());
        Ok(Self {
            program: program.clone(),
            scratch: program.scratch.take(program.gpu, handle, is_capturing)?,
            stream: handle,
            is_capturing,
            latest: Latest::Other,
            is_batching: false,
            large_results: 0,
        })
    }

    /// Tells its scratch from the others of the program.
    pub fn scratch_number(&self) -> usize {
        self.scratch.number
    }

    /// The stream, for work that is not a launch of our kernels.
    pub fn queue(&mut self) -> Result<Handle> {
        self.flush_batch()?;
        self.latest = Latest::Other;
        Ok(self.stream)
    }

    /// The stream, for launches that end with one of our kernels; and whether the first may overlap the work before.
    pub fn queue_kernels(&mut self) -> Result<(Handle, bool)> {
        self.flush_batch()?;
        Ok((self.stream, std::mem::replace(&mut self.latest, Latest::Kernel) == Latest::Kernel))
    }

    /// Whether launches may be [collected](Self::add_to_batch).
    pub fn is_batching(&self) -> bool {
        self.is_batching
    }

    /// Queues `calls`, whose kernels `holdings` keeps loaded, before any work that is queued in another way.
    ///
    /// # Safety
    /// Their buffers are valid for them, as if they were launched now.
    pub unsafe fn add_to_batch<'a>(
        &mut self,
        calls: impl Iterator<Item = Call<'a>>,
        holdings: &Holdings,
    ) -> Result<()> {
        self.hold(holdings);
        self.scratch.batch.add(calls, holdings.clone());
        if self.scratch.batch.len() >= BATCH_KERNELS { self.flush_batch() } else { Ok(()) }
    }

    fn flush_batch(&mut self) -> Result<()> {
        if self.scratch.batch.len() == 0 {
            return Ok(());
        }
        self.latest = Latest::Other;
        // SAFETY: each call's buffers were promised to be valid, and the heap frees nothing while calls are waiting.
        unsafe { self.scratch.batch.flush(self.program.gpu, self.stream) }
    }

    /// Keeps `holdings` alive until the work that is queued from now on is done.
    pub fn hold(&mut self, holdings: &Holdings) {
        let address = Arc::as_ptr(holdings).cast::<()>().addr();
        self.scratch.in_flight.holdings.entry(address).or_insert_with(|| holdings.clone());
    }

    /// The address of the record in which kernels report faults.
    pub fn status(&mut self) -> Result<Address> {
        let status = self.scratch.status.take().map_or_else(|| Status::new(self.program.gpu), Ok)?;
        Ok(self.scratch.status.insert(status).address())
    }

    /// Device memory that later work may reuse as soon as the block is dropped.
    pub fn block(&self, bytes: usize) -> Result<Block> {
        self.block_of(&self.scratch.device, bytes, Side::Start)
    }

    /// As [`block`](Self::block), but from the far end of a slab, so that its address stays when ordinary blocks change size.
    pub fn block_at_end(&self, bytes: usize) -> Result<Block> {
        self.block_of(&self.scratch.device, bytes, Side::End)
    }

    fn pinned_block(&self, bytes: usize) -> Result<Block> {
        self.block_of(&self.scratch.pinned, bytes, Side::Start)
    }

    fn block_of(&self, heap: &Heap, bytes: usize, side: Side) -> Result<Block> {
        heap.allocate(bytes, side, || {
            let can_wait = !self.is_capturing && self.scratch.batch.len() == 0;
            if can_wait {
                self.program.gpu.stream_synchronize(self.stream)?;
            }
            Ok(can_wait)
        })
    }

    fn refuse_capture(&self, reason: &str) -> Result<()> {
        if self.is_capturing {
            bail!(
                Unsupported,
                "the stream is being captured, but this program must wait for it: it {reason}"
            );
        }
        Ok(())
    }

    /// Queues a copy of the storage of the host `tensor` to `to`.
    ///
    /// # Safety
    /// `to` is device memory with room for it, which is this run's to write.
    pub unsafe fn send(&mut self, tensor: &Tensor, to: Address) -> Result<()> {
        self.refuse_capture("copies values from the host")?;
        let (gpu, bytes) = (self.program.gpu, tensor.shape().bytes()?);
        if tensor.memory() == Memory::Pinned {
            // SAFETY: the caller's promise, and a pinned source is kept until the run has waited.
            return unsafe { gpu.copy(to, tensor.as_ptr() as Address, bytes, self.queue()?) };
        }
        let mut batches = Vec::new();
        add_to_batches(&mut batches, tensor.as_ptr(), to, bytes);
        for batch in batches {
            if self.scratch.in_flight.staged_bytes + batch.bytes > 2 * BATCH_BYTES {
                self.synchronize()?;
            }
            let staging = self.pinned_block(batch.bytes)?;
            // SAFETY: the caller's promise, and the staging memory is kept until the copies are known to be done.
            let queued = unsafe { batch.upload(gpu, staging.address(), self.queue()?) };
            self.scratch.in_flight.staged_bytes += batch.bytes;
            self.scratch.in_flight.staging.push(staging);
            queued?;
        }
        Ok(())
    }
}

impl RunContext for GpuContext {
    fn stream(&mut self) -> Result<Stream> {
        Ok(Stream(self.queue()? as *mut _))
    }

    fn set_batching(&mut self, is_batching: bool) -> Result<()> {
        self.is_batching = is_batching && !self.is_capturing;
        self.flush_batch()
    }

    fn is_capturing(&self) -> bool {
        self.is_capturing
    }

    fn alignment(&self) -> usize {
        ALIGNMENT
    }

    fn allocate(&mut self, shape: &Shape) -> Result<Tensor> {
        self.block(shape.bytes()?)?.into_tensor(shape)
    }

    fn allocate_pinned(&mut self, shape: &Shape) -> Result<Tensor> {
        self.pinned_block(shape.bytes()?)?.into_tensor(shape)
    }

    fn upload(&mut self, tensor: &Tensor) -> Result<Tensor> {
        if matches!(tensor.memory(), Memory::Device(_)) {
            return Ok(tensor.clone());
        }
        let copy = self.allocate(tensor.shape())?;
        // SAFETY: the copy is new, and has the tensor's shape.
        unsafe { self.send(tensor, copy.as_ptr() as Address)? };
        Ok(copy)
    }

    fn download(&mut self, tensors: &[Tensor]) -> Result<Vec<Tensor>> {
        if tensors.iter().all(|tensor| tensor.memory() == Memory::Host) {
            return Ok(tensors.to_vec());
        }
        self.refuse_capture("reads values on the host")?;
        let (mut results, mut batches) = (Vec::new(), Vec::new());
        for tensor in tensors {
            if !matches!(tensor.memory(), Memory::Device(_)) {
                results.push(tensor.clone());
                continue;
            }
            let result = self.program.host_memory.allocate(tensor.shape(), &mut self.large_results)?;
            add_to_batches(
                &mut batches,
                result.as_ptr(),
                tensor.as_ptr() as Address,
                tensor.shape().bytes()?,
            );
            results.push(result);
        }
        for batch in batches {
            let staging = self.pinned_block(batch.bytes)?;
            // SAFETY: the results are new, and the call returns only when it is done with the staging memory.
            unsafe { batch.download(self.program.gpu, staging.address(), self.queue()?)? };
            self.latest = Latest::Nothing;
        }
        self.synchronize().map(|()| results)
    }

    unsafe fn copy(&mut self, target: &Tensor, source: &Tensor) -> Result<()> {
        let stream = Stream(self.queue()? as *mut _);
        // SAFETY: the caller's promise.
        unsafe { self.program.device.copy(target, source, stream) }
    }

    fn synchronize(&mut self) -> Result<()> {
        self.refuse_capture("reads values on the host")?;
        self.flush_batch()?;
        if self.latest != Latest::Nothing {
            self.program.gpu.stream_synchronize(self.stream)?;
            self.latest = Latest::Nothing;
        }
        self.scratch.in_flight.clear();
        self.program.report_fault(self.scratch.take_fault())
    }

    fn end(self: Box<Self>) -> Result<()> {
        let Self { program, scratch, is_capturing, latest, .. } = *self;
        if is_capturing {
            return program.scratch.put_captured(scratch);
        }
        program.scratch.put(scratch, latest == Latest::Nothing)
    }
}
