//! Memory and copies on a compiled program's own stream. On a host target, all of it happens at once.

use migraphx_ir::{self as ir, DType, Layout};
use migraphx_runtime::{self as runtime, Stream};

use crate::{Arguments, Program, Result, Shape, Tensor};

/// A point in the work on a program's [stream](Program::stream).
pub struct Event(Option<Box<dyn runtime::Event>>);

impl Event {
    /// Waits for the work before it.
    pub fn synchronize(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |event| event.synchronize())
    }
}

/// `tensor`, whose rows are contiguous, as a matrix of bytes.
fn byte_rows(tensor: &Tensor) -> Result<ir::Tensor> {
    let (layout, size) = (tensor.layout(), tensor.0.dtype().size());
    let rows = match (layout.lens.as_slice(), layout.strides.as_slice()) {
        _ if layout.is_standard() && layout.lens.len() != 2 => {
            Layout::row_major(&[1, layout.elements() * size])
        }
        (&[rows, columns], &[pitch, step]) if step == 1 || columns <= 1 => {
            Layout { lens: vec![rows, columns * size], strides: vec![pitch * size, 1] }
        }
        _ => ir::bail!(Invalid, "a copy needs a row-major tensor, or a matrix with contiguous rows"),
    };
    tensor.0.view(ir::Shape::with_layout(DType::U8, &rows), 0)
}

impl Tensor {
    /// This tensor's memory from `offset` bytes on, as a tensor of `shape`. Fails if that does not fit.
    pub fn view(&self, shape: Shape, offset: usize) -> Result<Self> {
        self.0.view(shape.0, offset).map(Self)
    }
}

impl Program {
    /// A tensor in the memory that this program's arguments are in, with arbitrary contents.
    pub fn allocate(&self, shape: &Shape) -> Result<Tensor> {
        self.argument_device()
            .map_or_else(|| ir::Tensor::zeros(shape.0.clone()), |device| device.allocate(&shape.0))
            .map(Tensor)
    }

    /// A zeroed host tensor that [`copy_async`](Self::copy_async) reads and writes without waiting.
    pub fn allocate_pinned(&self, shape: &Shape) -> Result<Tensor> {
        let zeros = ir::Tensor::zeros(shape.0.clone())?;
        self.argument_device().map_or(Ok(zeros.clone()), |device| device.pin(&zeros)).map(Tensor)
    }

    /// The row-major host `tensor` in the memory that this program's arguments are in.
    pub fn upload(&self, tensor: &Tensor) -> Result<Tensor> {
        self.argument_device().map_or(Ok(tensor.clone()), |device| device.upload(&tensor.0).map(Tensor))
    }

    /// Adds to `arguments`, which are in this program's memory, a new buffer for each result that needs one.
    pub fn allocate_results(&self, arguments: &mut Arguments) -> Result<()> {
        let Some(compiled) = self.compiled() else { return Ok(()) };
        for (name, shape) in compiled.output_parameters_for(&|name| arguments.get(name))? {
            arguments.insert(name, self.allocate(&Shape(shape))?);
        }
        Ok(())
    }

    /// Queues a copy on [`stream`](Self::stream). The two have one type and the same lengths, and each is row-major or a
    /// matrix with contiguous rows.
    ///
    /// # Safety
    /// They do not overlap, and until the copy is done both stay valid and nothing else uses `target` or writes
    /// `source`, but for other work on that stream.
    pub unsafe fn copy_async(&self, target: &Tensor, source: &Tensor) -> Result<()> {
        let (target, source) = (byte_rows(target)?, byte_rows(source)?);
        // SAFETY: the caller's promise, and the stream is the device's own.
        unsafe {
            match self.argument_device() {
                Some(device) => device.copy(&target, &source, Stream(self.stream()?)),
                None => target.copy_from(&source),
            }
        }
    }

    /// The end of the work that is on [`stream`](Self::stream) now.
    pub fn record_event(&self) -> Result<Event> {
        let stream = Stream(self.stream()?);
        self.argument_device().map(|device| device.record(stream)).transpose().map(Event)
    }
}
