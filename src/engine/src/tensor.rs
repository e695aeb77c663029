//! Tensors as callers see them.

use migraphx_ir as ir;

use crate::{DType, Element, Layout, Result, Shape};

/// A shape of known sizes over memory. Cloning shares the memory.
#[derive(Clone, Debug)]
pub struct Tensor(pub(crate) ir::Tensor);

impl Tensor {
    /// A zeroed host tensor.
    pub fn zeros(shape: Shape) -> Result<Self> {
        ir::Tensor::zeros(shape.0).map(Self)
    }

    /// A row-major host tensor holding a copy of `values`.
    pub fn from_slice<T: Element>(lens: &[usize], values: &[T]) -> Result<Self> {
        ir::Tensor::from_slice(lens, values).map(Self)
    }

    /// A host tensor of any type from its elements in row-major order, each cast to that type.
    pub fn from_f64(shape: Shape, values: &[f64]) -> Result<Self> {
        ir::Tensor::from_scalars(shape.0, values.iter().map(|&value| value.into())).map(Self)
    }

    /// A host tensor whose storage is a copy of `bytes`.
    pub fn from_bytes(shape: Shape, bytes: &[u8]) -> Result<Self> {
        ir::Tensor::from_bytes(shape.0, bytes).map(Self)
    }

    /// A tensor over the caller's host or device memory, which is neither copied nor freed.
    ///
    /// # Safety
    /// `pointer` addresses [`Shape::bytes`] initialised bytes for as long as the tensor or a clone is used, and
    /// nothing writes them while they are read. Device memory is only passed to a program that expects it.
    pub unsafe fn from_raw(shape: Shape, pointer: *mut u8) -> Result<Self> {
        // SAFETY: the caller's promise. Which kind of memory it is, only the program that gets it knows.
        unsafe { ir::Tensor::from_raw(shape.0, pointer, ir::Memory::Host) }.map(Self)
    }

    /// The shape.
    pub fn shape(&self) -> Shape {
        Shape(self.0.shape().clone())
    }

    /// The members of a tuple; none for a plain tensor.
    pub fn members(&self) -> Vec<Tensor> {
        self.0.members().iter().cloned().map(Self).collect()
    }

    /// The lengths and strides.
    pub fn layout(&self) -> &Layout {
        self.0.layout()
    }

    /// The address of the first element.
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_ptr()
    }

    /// The storage of a host tensor.
    pub fn bytes(&self) -> Result<&[u8]> {
        self.0.bytes()
    }

    /// The storage of a host tensor as `T`. Results of a run are row-major.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.0.as_slice()
    }

    /// A host tensor in row-major order. It is copied only if it is in another.
    pub fn to_row_major(&self) -> Result<Self> {
        self.0.to_standard().map(Self)
    }

    /// A host tensor as `dtype`. Floats are rounded to another float type; any other change of a value is an error.
    pub fn converted(&self, dtype: DType) -> Result<Self> {
        if self.0.dtype() == dtype {
            return Ok(self.clone());
        }
        let converted = ir::Tensor::from_scalars(ir::Shape::of(dtype, self.0.lens()), self.0.scalars()?)?;
        let is_kept = |before: ir::Scalar, after: ir::Scalar| match dtype.is_float() {
            true => after.to_f64().is_finite() || !before.to_f64().is_finite(),
            false => after.to_f64() == before.to_f64() && after.to_i128() == before.to_i128(),
        };
        if let Some((value, _)) = self.0.scalars()?.zip(converted.scalars()?).find(|&(a, b)| !is_kept(a, b)) {
            ir::bail!(Invalid, "the {} value {value} does not fit {dtype}", self.0.dtype());
        }
        Ok(Self(converted))
    }

    /// The elements of a host tensor of any type as doubles, in row-major order.
    pub fn to_f64(&self) -> Result<Vec<f64>> {
        self.0.to_f64()
    }
}
