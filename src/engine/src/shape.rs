//! Shapes as callers see them.

use std::fmt;

use migraphx_ir as ir;

use crate::{DType, Layout, Result};

/// The sizes that one axis may have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dimension {
    /// The least size.
    pub min: usize,
    /// The greatest size; `usize::MAX` if there is no bound.
    pub max: usize,
    /// Sizes worth optimising for, ascending.
    pub optimals: Vec<usize>,
}

impl Dimension {
    /// Any size from `min` to `max`, both included.
    pub fn range(min: usize, max: usize) -> Self {
        Self { min, max, optimals: Vec::new() }
    }

    pub(crate) fn of(dim: &ir::Dim) -> Self {
        let size = |bound: i64| if bound == i64::MAX { usize::MAX } else { bound.max(0) as usize };
        let optimals = dim.as_symbol().map_or(Vec::new(), |symbol| symbol.optimals.to_vec());
        Self { min: size(dim.bounds().0), max: size(dim.bounds().1), optimals }
    }

    /// Exactly `size`.
    pub fn fixed(size: usize) -> Self {
        Self::range(size, size)
    }
}

/// The element type, sizes and strides of a tensor. A scalar has rank 0. Cloning is cheap.
///
/// The shapes of a program's parameters and results may be dynamic; those of tensors never are.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Shape(pub(crate) ir::Shape);

impl Shape {
    /// A dense row-major shape.
    pub fn of(dtype: DType, lens: &[usize]) -> Self {
        Self(ir::Shape::of(dtype, lens))
    }

    /// The shape of rank 0.
    pub fn scalar(dtype: DType) -> Self {
        Self::of(dtype, &[])
    }

    /// A shape with any strides. Fails if they do not match the lengths in number, or past the size limits.
    pub fn with_layout(dtype: DType, layout: &Layout) -> Result<Self> {
        let (lens, strides) = (layout.lens.len(), layout.strides.len());
        ir::ensure!(lens == strides, "{strides} strides do not match {lens} lengths");
        let shape = ir::Shape::with_layout(dtype, layout);
        shape.check()?;
        Ok(Self(shape))
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.0.rank()
    }

    /// Whether all sizes are known.
    pub fn is_fixed(&self) -> bool {
        self.0.is_fixed()
    }

    /// Whether this is a tuple of shapes.
    pub fn is_tuple(&self) -> bool {
        self.0.is_tuple()
    }

    /// The members of a tuple; none for a tensor's shape.
    pub fn members(&self) -> Vec<Shape> {
        self.0.members().iter().cloned().map(Self).collect()
    }

    /// Whether the sizes are known and the elements lie densely in row-major order.
    pub fn is_standard(&self) -> bool {
        self.0.layout().is_ok_and(Layout::is_standard)
    }

    /// The lengths and strides. Fails for a dynamic shape or a tuple.
    pub fn layout(&self) -> Result<&Layout> {
        self.0.layout()
    }

    /// The bytes of storage from the first element to the last. Fails for a dynamic shape.
    pub fn bytes(&self) -> Result<usize> {
        self.0.bytes()
    }

    /// The sizes that each axis may have.
    pub fn dimensions(&self) -> Vec<Dimension> {
        self.0.dims().iter().map(Dimension::of).collect()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Shape({self})")
    }
}
