//! A card's memory, and copies to and from it, apart from any run.

mod recycler;
mod survey;

use std::sync::Arc;

use migraphx_gpu_codegen::Dialect;
use migraphx_ir::{Buffer, Memory, Result, Shape, Tensor, bail, ensure};
use migraphx_runtime::{Device, Event, Stream};

use self::recycler::Recycler;
pub use self::survey::{GpuReport, VendorReport, survey_gpus};
use crate::driver::{Address, Gpu, Handle, Owned, Rows, vendor};

/// One GPU, with a stream for copies. Clones share the stream.
#[derive(Clone)]
pub struct GpuDevice {
    pub(crate) gpu: Gpu,
    stream: Arc<Owned>,
    recycler: Arc<Recycler>,
}

impl GpuDevice {
    /// The device with this `number`, or the one that is current on this thread, or else the first.
    pub fn open(number: Option<usize>) -> Result<Self> {
        Self::on(vendor::open(number)?)
    }

    /// Whether the device with this `number` is AMD's, and not NVIDIA's.
    pub fn is_amd(number: usize) -> Result<bool> {
        Ok(vendor::open(Some(number))?.architecture().dialect != Dialect::Cuda)
    }

    /// The device whose memory `pointer` leads into, or else the one that is current on this thread.
    pub fn holding(pointer: *const u8) -> Result<Self> {
        match vendor::any()?.locate(pointer as Address)? {
            Memory::Device(number) => Self::open(Some(number)),
            _ => Self::open(None),
        }
    }

    pub(crate) fn on(gpu: Gpu) -> Result<Self> {
        Ok(Self { gpu, stream: Arc::new(Owned::stream(gpu)?), recycler: Arc::default() })
    }

    pub(crate) fn stream(&self) -> Handle {
        self.stream.handle
    }

    /// Copies `bytes` to `to`, and waits.
    ///
    /// # Safety
    /// `to` is device memory with room for them, which nothing else is using.
    pub(crate) unsafe fn write(&self, to: Address, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise, and the slice is borrowed until the copy is done.
        unsafe { self.gpu.copy(to, bytes.as_ptr() as Address, bytes.len(), self.stream())? };
        self.gpu.stream_synchronize(self.stream())
    }

    /// A host copy of the tensor of `shape` at `from`.
    ///
    /// # Safety
    /// `from` holds such a tensor, in any kind of memory.
    pub(crate) unsafe fn read(&self, shape: &Shape, from: Address) -> Result<Tensor> {
        let tensor = Tensor::zeros(shape.clone())?;
        // SAFETY: the caller's promise, and the new tensor is not handed on before the copy is done.
        unsafe { self.gpu.copy(tensor.as_ptr() as Address, from, shape.bytes()?, self.stream())? };
        self.gpu.stream_synchronize(self.stream()).map(|()| tensor)
    }
}

impl Device for GpuDevice {
    fn memory(&self) -> Memory {
        Memory::Device(self.gpu.number())
    }

    fn locate(&self, pointer: *const u8) -> Result<Memory> {
        self.gpu.locate(pointer as Address)
    }

    fn allocate(&self, shape: &Shape) -> Result<Tensor> {
        self.recycler.allocate(self.gpu, shape)
    }

    fn upload(&self, tensor: &Tensor) -> Result<Tensor> {
        let copy = self.allocate(tensor.shape())?;
        // SAFETY: the copy is new, and has the tensor's shape.
        unsafe { self.write(copy.as_ptr() as Address, tensor.bytes()?)? };
        Ok(copy)
    }

    fn pin(&self, tensor: &Tensor) -> Result<Tensor> {
        let bytes = tensor.bytes()?;
        let memory = Owned::pinned(self.gpu, bytes.len())?;
        let pointer = memory.handle as *mut u8;
        // SAFETY: the new memory has that many bytes, and lives exactly as long as the buffer.
        let buffer = unsafe {
            pointer.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            Buffer::foreign(pointer, bytes.len(), Memory::Pinned, Some(Box::new(memory)))
        };
        Tensor::in_buffer(tensor.shape().clone(), buffer.into(), 0)
    }

    fn download(&self, tensor: &Tensor) -> Result<Tensor> {
        // SAFETY: a tensor's memory holds its shape.
        unsafe { self.read(tensor.shape(), tensor.as_ptr() as Address) }
    }

    unsafe fn copy(&self, target: &Tensor, source: &Tensor, stream: Stream) -> Result<()> {
        let &[count, bytes] = target.lens() else { bail!(Internal, "a copy needs matrices") };
        ensure!(source.lens() == target.lens(), "cannot copy {source:?} into {target:?}");
        let rows =
            |tensor: &Tensor| Rows { start: tensor.as_ptr() as Address, pitch: tensor.layout().strides[0] };
        let (gpu, to, from) = (self.gpu, rows(target), rows(source));
        // SAFETY: the caller's promise.
        unsafe {
            if count * bytes == 0 || count == 1 || (to.pitch, from.pitch) == (bytes, bytes) {
                gpu.copy(to.start, from.start, count * bytes, stream.0 as Handle)
            } else {
                gpu.copy_rows(to, from, bytes, count, stream.0 as Handle)
            }
        }
    }

    fn record(&self, stream: Stream) -> Result<Box<dyn Event>> {
        let event = Owned::event(self.gpu, false)?;
        self.gpu.event_record(event.handle, stream.0 as Handle)?;
        Ok(Box::new(GpuEvent(self.gpu, event)))
    }

    fn is_capturing(&self, stream: Stream) -> Result<bool> {
        self.gpu.is_capturing(stream.0 as Handle)
    }

    fn stream_wait(&self, stream: Stream, producer: Stream) -> Result<()> {
        let event = Owned::event(self.gpu, false)?;
        self.gpu.event_record(event.handle, producer.0 as Handle)?;
        self.gpu.stream_wait_event(stream.0 as Handle, event.handle)
    }

    fn synchronize(&self) -> Result<()> {
        self.gpu.device_synchronize()
    }
}

struct GpuEvent(Gpu, Owned);

impl Event for GpuEvent {
    fn synchronize(&self) -> Result<()> {
        self.0.event_synchronize(self.1.handle)
    }
}
