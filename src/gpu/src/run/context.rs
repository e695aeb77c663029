//! One run on the GPU.

use std::cell::Cell;
use std::sync::Arc;

use migraphx_gpu_codegen::ALIGNMENT;
use migraphx_ir::{Memory, Result, Shape, Tensor, bail, ensure};
use migraphx_runtime::{RunContext, Stream};

use super::heap::{Block, Heap};
use super::program::Program;
use super::scratch::{Holdings, Scratch};
use super::status::Status;
use super::transfer::{BATCH_BYTES, add_to_batches};
use crate::driver::{Address, Handle, Rows};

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
    latest: Cell<Latest>,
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
            latest: Cell::new(Latest::Other),
            large_results: 0,
        })
    }

    /// Tells its scratch from the others of the program.
    pub fn scratch_number(&self) -> usize {
        self.scratch.number
    }

    /// The stream, for work that is not a launch of our kernels.
    pub fn queue(&self) -> Handle {
        self.latest.set(Latest::Other);
        self.stream
    }

    /// The stream, for launches that end with one of our kernels; and whether the first may overlap the work before.
    pub fn queue_kernels(&self) -> (Handle, bool) {
        (self.stream, self.latest.replace(Latest::Kernel) == Latest::Kernel)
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
        self.block_of(&self.scratch.device, bytes)
    }

    fn block_of(&self, heap: &Heap, bytes: usize) -> Result<Block> {
        heap.allocate(bytes, || {
            if !self.is_capturing {
                self.program.gpu.stream_synchronize(self.stream)?;
            }
            Ok(!self.is_capturing)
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
            return unsafe { gpu.copy(to, tensor.as_ptr() as Address, bytes, self.queue()) };
        }
        let mut batches = Vec::new();
        add_to_batches(&mut batches, tensor.as_ptr(), to, bytes);
        for batch in batches {
            if self.scratch.in_flight.staged_bytes + batch.bytes > 2 * BATCH_BYTES {
                self.synchronize()?;
            }
            let staging = self.block_of(&self.scratch.pinned, batch.bytes)?;
            // SAFETY: the caller's promise, and the staging memory is kept until the copies are known to be done.
            let queued = unsafe { batch.upload(gpu, staging.address(), self.queue()) };
            self.scratch.in_flight.staged_bytes += batch.bytes;
            self.scratch.in_flight.staging.push(staging);
            queued?;
        }
        Ok(())
    }
}

impl RunContext for GpuContext {
    fn stream(&self) -> Stream {
        Stream(self.queue() as *mut _)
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
        self.block_of(&self.scratch.pinned, shape.bytes()?)?.into_tensor(shape)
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
            let staging = self.block_of(&self.scratch.pinned, batch.bytes)?;
            // SAFETY: the results are new, and the call returns only when it is done with the staging memory.
            unsafe { batch.download(self.program.gpu, staging.address(), self.queue())? };
            self.latest.set(Latest::Nothing);
        }
        self.synchronize().map(|()| results)
    }

    unsafe fn copy(&mut self, target: &Tensor, source: &Tensor) -> Result<()> {
        let &[count, bytes] = target.lens() else { bail!(Internal, "a copy needs matrices") };
        ensure!(source.lens() == target.lens(), "cannot copy {source:?} into {target:?}");
        let rows =
            |tensor: &Tensor| Rows { start: tensor.as_ptr() as Address, pitch: tensor.layout().strides[0] };
        let (gpu, to, from) = (self.program.gpu, rows(target), rows(source));
        // SAFETY: the caller's promise.
        unsafe {
            if count * bytes == 0 || count == 1 || (to.pitch, from.pitch) == (bytes, bytes) {
                gpu.copy(to.start, from.start, count * bytes, self.queue())
            } else {
                gpu.copy_rows(to, from, bytes, count, self.queue())
            }
        }
    }

    fn synchronize(&mut self) -> Result<()> {
        self.refuse_capture("reads values on the host")?;
        if self.latest.get() != Latest::Nothing {
            self.program.gpu.stream_synchronize(self.stream)?;
            self.latest.set(Latest::Nothing);
        }
        self.scratch.in_flight.clear();
        self.program.report_fault(self.scratch.take_fault())
    }

    fn end(self: Box<Self>) -> Result<()> {
        let Self { program, scratch, is_capturing, latest, .. } = *self;
        if is_capturing {
            program.scratch.retire(scratch);
            return Ok(());
        }
        program.scratch.put(scratch, latest.get() == Latest::Nothing)
    }
}
