//! Values: a shape of known sizes over shared memory.

use std::fmt;
use std::sync::Arc;

use crate::{Buffer, DType, Element, Layout, Memory, Result, Scalar, Shape, bail, ensure, error};

/// A shape of known sizes over shared memory, or a tuple of such. Cloning shares the memory.
#[derive(Clone)]
pub struct Tensor {
    shape: Shape,
    data: Data,
}

#[derive(Clone)]
enum Data {
    Array { buffer: Arc<Buffer>, offset: usize },
    Tuple(Arc<[Tensor]>),
}

impl Tensor {
    /// A zeroed host tensor.
    pub fn zeros(shape: Shape) -> Result<Self> {
        shape.check()?;
        let buffer = Buffer::zeroed(shape.bytes()?)?;
        Self::in_buffer(shape, Arc::new(buffer), 0)
    }

    /// The tensor at byte `offset` of `buffer`. A tuple's members lie at [`Shape::member_offset`].
    pub fn in_buffer(shape: Shape, buffer: Arc<Buffer>, offset: usize) -> Result<Self> {
        let bytes = shape.bytes()?;
        // An empty view may start past the end of what it was sliced from.
        let offset = if bytes == 0 { 0 } else { offset };
        let available = buffer.len();
        ensure!(
            offset.saturating_add(bytes) <= available,
            "{{{shape}}} at {offset} overruns {available} bytes"
        );
        if shape.is_tuple() {
            let members = shape.members().iter().enumerate().map(|(index, member)| {
                Self::in_buffer(member.clone(), buffer.clone(), offset + shape.member_offset(index)?)
            });
            return Ok(Self::tuple(members.collect::<Result<_>>()?));
        }
        Ok(Self { shape, data: Data::Array { buffer, offset } })
    }

    /// A tensor over memory that the caller keeps alive.
    ///
    /// # Safety
    /// As for [`Buffer::foreign`], with [`Shape::bytes`] bytes.
    pub unsafe fn from_raw(shape: Shape, pointer: *mut u8, memory: Memory) -> Result<Self> {
        // SAFETY: the caller's promise.
        let buffer = unsafe { Buffer::foreign(pointer, shape.bytes()?, memory, None) };
        Self::in_buffer(shape, Arc::new(buffer), 0)
    }

    /// A host tensor whose storage is a copy of `bytes`.
    pub fn from_bytes(shape: Shape, bytes: &[u8]) -> Result<Self> {
        let needed = shape.bytes()?;
        ensure!(bytes.len() == needed, "{{{shape}}} needs {needed} bytes of data, not {}", bytes.len());
        let mut tensor = Self::zeros(shape)?;
        tensor.bytes_mut()?.copy_from_slice(bytes);
        Ok(tensor)
    }

    /// A row-major host tensor holding a copy of `values`.
    pub fn from_slice<T: Element>(lens: &[usize], values: &[T]) -> Result<Self> {
        // SAFETY: `Element` types have no padding, so all their bytes are initialised.
        let bytes = unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) };
        Self::from_bytes(Shape::of(T::DTYPE, lens), bytes)
    }

    /// A host tensor of `values`, given in row-major order and cast to the shape's type.
    pub fn from_scalars(shape: Shape, values: impl IntoIterator<Item = Scalar>) -> Result<Self> {
        let (dtype, mut offsets) = (shape.dtype(), shape.layout()?.offsets());
        let mut tensor = Self::zeros(shape.clone())?;
        let (bytes, size) = (tensor.bytes_mut()?, dtype.size());
        for value in values {
            let offset = offsets.next().ok_or_else(|| error!(Invalid, "too many values for {{{shape}}}"))?;
            bytes[offset * size..][..size].copy_from_slice(&value.to_bits(dtype).to_le_bytes()[..size]);
        }
        ensure!(offsets.len() == 0, "too few values for {{{shape}}}");
        Ok(tensor)
    }

    /// A host tensor of rank 0.
    pub fn scalar(dtype: DType, value: impl Into<Scalar>) -> Result<Self> {
        Self::from_scalars(Shape::scalar(dtype), [value.into()])
    }

    /// A tuple of `members`.
    pub fn tuple(members: Vec<Tensor>) -> Self {
        let shape = Shape::tuple(members.iter().map(|member| member.shape.clone()).collect());
        Self { shape, data: Data::Tuple(members.into()) }
    }

    /// The shape, whose sizes are all known.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.shape.dtype()
    }

    /// The lengths and strides; those of a scalar for a tuple.
    pub fn layout(&self) -> &Layout {
        static NO_AXES: Layout = Layout { lens: Vec::new(), strides: Vec::new() };
        self.shape.layout().unwrap_or(&NO_AXES)
    }

    /// The length of each axis.
    pub fn lens(&self) -> &[usize] {
        &self.layout().lens
    }

    /// The members of a tuple; none for a plain tensor.
    pub fn members(&self) -> &[Tensor] {
        match &self.data {
            Data::Tuple(members) => members,
            Data::Array { .. } => &[],
        }
    }

    /// Where the elements are.
    pub fn memory(&self) -> Memory {
        match &self.data {
            Data::Array { buffer, .. } => buffer.memory(),
            Data::Tuple(members) => members.first().map_or(Memory::Host, Tensor::memory),
        }
    }

    /// The same tensor, known to be in `memory`. Callers wrap pointers without saying where they lead.
    #[must_use]
    pub fn marked_as(&self, memory: Memory) -> Self {
        let Data::Array { buffer, offset } = &self.data else { return self.clone() };
        if buffer.memory() == memory {
            return self.clone();
        }
        // SAFETY: these are the bytes of the old buffer, which the new one keeps alive. A tensor that is said to be on
        // the host was readable before, or its maker has promised not to read it.
        let marked =
            unsafe { Buffer::foreign(buffer.as_ptr(), buffer.len(), memory, Some(Box::new(buffer.clone()))) };
        Self { shape: self.shape.clone(), data: Data::Array { buffer: Arc::new(marked), offset: *offset } }
    }

    /// Whether no other tensor shares its buffer.
    pub fn is_unique(&self) -> bool {
        matches!(&self.data, Data::Array { buffer, .. } if Arc::strong_count(buffer) == 1)
    }

    /// The address of the first element; null for a tuple.
    pub fn as_ptr(&self) -> *mut u8 {
        match &self.data {
            Data::Array { buffer, offset } => buffer.as_ptr().wrapping_add(*offset),
            Data::Tuple(_) => std::ptr::null_mut(),
        }
    }

    /// Another view of the same memory, starting `offset` bytes further on.
    pub fn view(&self, shape: Shape, offset: usize) -> Result<Self> {
        match &self.data {
            Data::Array { buffer, offset: start } => Self::in_buffer(shape, buffer.clone(), start + offset),
            Data::Tuple(_) => bail!(Invalid, "a tuple cannot be viewed as {{{shape}}}"),
        }
    }

    /// The storage of a host tensor, from its first element to its last.
    pub fn bytes(&self) -> Result<&[u8]> {
        ensure!(self.memory().is_readable(), "the tensor is in device memory and cannot be read on the host");
        match self.shape.layout()?.span() * self.dtype().size() {
            0 => Ok(&[]),
            // SAFETY: `in_buffer` checked that these bytes lie in the buffer, which is host memory.
            len => Ok(unsafe { std::slice::from_raw_parts(self.as_ptr(), len) }),
        }
    }

    /// The storage of a tensor that allocated its memory and shares it with no other.
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        let len = self.bytes()?.len();
        let Data::Array { buffer, .. } = &mut self.data else { bail!(Internal, "a tuple has no storage") };
        if !Arc::get_mut(buffer).is_some_and(|buffer| buffer.is_owned()) {
            bail!(Internal, "a shared tensor cannot be written");
        }
        // SAFETY: the bytes lie in an owned buffer to which this is the only reference.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), len) })
    }

    /// How many tensors, this one included, share its buffer.
    pub fn sharers(&self) -> usize {
        match &self.data {
            Data::Array { buffer, .. } => Arc::strong_count(buffer),
            Data::Tuple(members) => Arc::strong_count(members),
        }
    }

    /// Frees, where it can, the memory of the first `bytes` of the storage, for a tensor that is being converted.
    ///
    /// # Safety
    /// Nothing reads or writes its buffer up to there again, through any of its [sharers](Self::sharers).
    pub unsafe fn discard(&self, bytes: usize) {
        if let Data::Array { buffer, offset } = &self.data {
            // SAFETY: the caller's promise.
            unsafe { buffer.discard(offset + bytes) };
        }
    }

    /// The storage as `T`, to be indexed through the strides.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        ensure!(self.dtype() == T::DTYPE, "expected {}, not {}", T::DTYPE, self.dtype());
        // SAFETY: every bit pattern is a valid `Element`.
        let (before, values, _) = unsafe { self.bytes()?.align_to() };
        ensure!(before.is_empty(), "the data of {{{}}} is not aligned to its element size", self.shape);
        Ok(values)
    }

    /// [`bytes_mut`](Self::bytes_mut) as `T`.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        self.as_slice::<T>()?;
        // SAFETY: every bit pattern is a valid `Element`, and the line above checked the alignment.
        Ok(unsafe { self.bytes_mut()?.align_to_mut() }.1)
    }

    /// The elements of a host tensor, in row-major order.
    pub fn scalars(&self) -> Result<impl ExactSizeIterator<Item = Scalar> + '_> {
        let (bytes, dtype) = (self.bytes()?, self.dtype());
        Ok(self.layout().offsets().map(move |offset| Scalar::read(dtype, bytes, offset)))
    }

    /// The elements of a host tensor as doubles, in row-major order.
    pub fn to_f64(&self) -> Result<Vec<f64>> {
        let scalars = self.scalars()?;
        let mut values = Vec::new();
        let refusal = |_| error!(OutOfMemory, "cannot hold {{{}}} as doubles", self.shape);
        values.try_reserve_exact(scalars.len()).map_err(refusal)?;
        match self.as_slice::<f32>() {
            Ok(floats) => values.extend(self.layout().offsets().map(|offset| f64::from(floats[offset]))),
            Err(_) => values.extend(scalars.map(Scalar::to_f64)),
        }
        Ok(values)
    }

    /// The same values laid out as `shape`, which has the same type and lengths. Copies only if needed.
    pub fn with_layout_of(&self, shape: &Shape) -> Result<Self> {
        if self.shape == *shape { Ok(self.clone()) } else { self.copy_as(shape) }
    }

    /// The same values in new host memory, laid out as `shape`, which has the same type and lengths.
    pub fn copy_as(&self, shape: &Shape) -> Result<Self> {
        let copy = Self::zeros(shape.clone())?;
        // SAFETY: `copy` is new, so nothing else reads it and it cannot overlap `self`.
        unsafe { copy.copy_from(self) }?;
        Ok(copy)
    }

    /// The same values, dense and row-major. Copies only if needed.
    pub fn to_standard(&self) -> Result<Self> {
        match self.shape.is_standard() && !self.shape.is_tuple() {
            true => self.view(self.shape.standard(), 0),
            false => self.with_layout_of(&self.shape.standard()),
        }
    }

    /// Overwrites the elements of this host tensor with those of `source`, whatever their strides.
    ///
    /// # Safety
    /// Nothing else accesses this tensor's elements meanwhile, and they do not overlap `source`.
    pub unsafe fn copy_from(&self, source: &Tensor) -> Result<()> {
        let fits = self.dtype() == source.dtype()
            && self.lens() == source.lens()
            && self.members().len() == source.members().len();
        ensure!(fits, "cannot copy {{{}}} into {{{}}}", source.shape, self.shape);
        if self.shape.is_tuple() {
            // SAFETY: the caller's promise covers the members.
            return self
                .members()
                .iter()
                .zip(source.members())
                .try_for_each(|(to, from)| unsafe { to.copy_from(from) });
        }
        ensure!(self.memory().is_readable(), "cannot write device memory from the host");
        let (from, size, order) = (source.bytes()?, self.dtype().size(), self.shape.order());
        if from.is_empty() {
            return Ok(());
        }
        let (to_layout, from_layout) = (self.layout().permuted(&order), source.layout().permuted(&order));
        let (mut lens, mut strides) =
            crate::coalesce(&to_layout.lens, &[&to_layout.strides, &from_layout.strides]);
        let dense_rows = strides.iter().all(|strides| strides.last() == Some(&1));
        let run = size * lens.pop_if(|_| dense_rows).unwrap_or(1);
        for strides in strides.iter_mut() {
            strides.truncate(lens.len());
        }
        let starts = |strides: &[usize]| Layout { lens: lens.clone(), strides: strides.to_vec() }.offsets();
        // SAFETY: the span lies in this tensor's host buffer, which the caller gives us alone.
        let to = unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), self.shape.bytes()?) };
        let runs = starts(&strides[0]).zip(starts(&strides[1])).map(|(to, from)| (to * size, from * size));
        // Constant lengths turn the commonest copies into single moves.
        match run {
            2 => {
                for (at, start) in runs {
                    to[at..at + 2].copy_from_slice(&from[start..start + 2]);
                }
            }
            4 => {
                for (at, start) in runs {
                    to[at..at + 4].copy_from_slice(&from[start..start + 4]);
                }
            }
            _ => {
                for (at, start) in runs {
                    to[at..at + run].copy_from_slice(&from[start..start + run]);
                }
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({:?})", self.shape)
    }
}
