//! The type, sizes and strides of a value.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use crate::text::joined;
use crate::{Bindings, DType, Dim, Layout, Result, Symbol, ensure, error, fixed_dims};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 32;

/// The parts of a tuple start at multiples of this many bytes.
const PART_ALIGNMENT: usize = 256;

/// The type, sizes and strides of a tensor, or a tuple of shapes. Cloning is cheap.
///
/// A scalar has rank 0. Strides count elements and are never negative.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Shape(Arc<Parts>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Parts {
    dtype: DType,
    dims: Vec<Dim>,
    strides: Vec<Dim>,
    fixed: Option<Layout>,
    members: Vec<Shape>,
}

impl Shape {
    /// A dense row-major shape.
    pub fn new<D: Into<Dim>>(dtype: DType, dims: impl IntoIterator<Item = D>) -> Self {
        let dims: Vec<Dim> = dims.into_iter().map(Into::into).collect();
        let order = Vec::from_iter(0..dims.len());
        Self::packed(dtype, dims, &order)
    }

    /// A dense row-major shape of known sizes.
    pub fn of(dtype: DType, lens: &[usize]) -> Self {
        Self::new(dtype, lens.iter().copied())
    }

    /// The shape of rank 0.
    pub fn scalar(dtype: DType) -> Self {
        Self::of(dtype, &[])
    }

    /// A dense shape whose axes nest in memory in `order`, outermost first.
    pub fn packed(dtype: DType, dims: Vec<Dim>, order: &[usize]) -> Self {
        let mut strides = vec![Dim::ONE; dims.len()];
        let mut stride = Dim::ONE;
        for &axis in order.iter().rev() {
            strides[axis] = stride.clone();
            // Skipping an empty axis keeps the outer ones from looking broadcast.
            if !dims[axis].is(0) {
                stride = stride * &dims[axis];
            }
        }
        Self::strided(dtype, dims, strides)
    }

    /// A shape with the given strides, one for each axis.
    pub fn strided(dtype: DType, dims: Vec<Dim>, strides: Vec<Dim>) -> Self {
        debug_assert_eq!(dims.len(), strides.len());
        let fixed =
            fixed_dims(&dims).zip(fixed_dims(&strides)).map(|(lens, strides)| Layout { lens, strides });
        Self(Arc::new(Parts { dtype, dims, strides, fixed, members: Vec::new() }))
    }

    /// The shape of `layout`.
    pub fn with_layout(dtype: DType, layout: &Layout) -> Self {
        let dims = |values: &[usize]| values.iter().map(|&value| Dim::from(value)).collect();
        Self::strided(dtype, dims(&layout.lens), dims(&layout.strides))
    }

    /// A tuple of `members`.
    pub fn tuple(members: Vec<Shape>) -> Self {
        Self(Arc::new(Parts { dtype: DType::Tuple, dims: vec![], strides: vec![], fixed: None, members }))
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The size of each axis.
    pub fn dims(&self) -> &[Dim] {
        &self.0.dims
    }

    /// The stride of each axis.
    pub fn strides(&self) -> &[Dim] {
        &self.0.strides
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.0.dims.len()
    }

    /// Whether this is a tuple.
    pub fn is_tuple(&self) -> bool {
        self.dtype() == DType::Tuple
    }

    /// The members of a tuple; none for a tensor.
    pub fn members(&self) -> &[Shape] {
        &self.0.members
    }

    pub(crate) fn set_member(&mut self, index: usize, member: Shape) {
        Arc::make_mut(&mut self.0).members[index] = member;
    }

    /// Whether no size or stride depends on a symbol.
    pub fn is_fixed(&self) -> bool {
        self.0.fixed.is_some() || (self.is_tuple() && self.members().iter().all(Shape::is_fixed))
    }

    /// The lengths and strides. Fails for a symbolic shape or a tuple.
    #[inline]
    pub fn layout(&self) -> Result<&Layout> {
        self.0
            .fixed
            .as_ref()
            .ok_or_else(|| error!(Invalid, "a tensor of known sizes is needed, not {{{self}}}"))
    }

    /// The number of elements.
    pub fn elements(&self) -> Dim {
        Dim::product(self.dims())
    }

    /// The bytes of storage that a value needs, saturating. Fails for a symbolic shape.
    pub fn bytes(&self) -> Result<usize> {
        if self.is_tuple() {
            return self.member_offset(self.members().len());
        }
        Ok(self.layout()?.span().saturating_mul(self.dtype().size()))
    }

    /// Where member `index` starts when a tuple lies in one buffer, in bytes.
    pub fn member_offset(&self, index: usize) -> Result<usize> {
        self.members().iter().take(index).try_fold(0usize, |offset, member| {
            let end = offset.saturating_add(member.bytes()?);
            Ok(end.checked_next_multiple_of(PART_ALIGNMENT).unwrap_or(usize::MAX))
        })
    }

    /// Whether the elements lie densely in row-major order.
    pub fn is_standard(&self) -> bool {
        match &self.0.fixed {
            Some(layout) => layout.is_standard(),
            None => self.is_packed_in(&Vec::from_iter(0..self.rank())),
        }
    }

    /// Whether the elements lie densely in some order of the axes.
    pub fn is_packed(&self) -> bool {
        self.is_packed_in(&self.order())
    }

    /// Whether the elements lie densely with the axes nested in `order`. Axes of length 1 do not matter.
    pub fn is_packed_in(&self, order: &[usize]) -> bool {
        let mut expected = Dim::ONE;
        self.dims().iter().any(|dim| dim.is(0))
            || order.iter().rev().all(|&axis| {
                let fits = self.dims()[axis].is(1) || self.strides()[axis] == expected;
                expected = &expected * &self.dims()[axis];
                fits
            })
    }

    /// Whether `axis` repeats one element: its stride is 0 and it may be longer than 1.
    pub fn repeats_along(&self, axis: usize) -> bool {
        self.strides()[axis].is(0) && !self.dims()[axis].is(1)
    }

    /// Whether some axis [repeats](Self::repeats_along).
    pub fn is_broadcast(&self) -> bool {
        (0..self.rank()).any(|axis| self.repeats_along(axis))
    }

    /// Whether all elements are one and the same stored value.
    pub fn is_uniform(&self) -> bool {
        self.dims().iter().zip(self.strides()).all(|(dim, stride)| dim.is(1) || stride.is(0))
    }

    /// The axes as they nest in memory, outermost first.
    pub fn order(&self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.rank());
        order.sort_by_cached_key(|&axis| {
            Reverse((self.strides()[axis].typical(), self.dims()[axis].typical()))
        });
        // A size such as end - start is typically 0 or 1, which hides how the axes around it nest.
        if self.is_fixed() || self.is_packed_in(&order) {
            order
        } else {
            self.packed_order().unwrap_or(order)
        }
    }

    /// An order that the elements lie densely in, if there is one.
    fn packed_order(&self) -> Option<Vec<usize>> {
        let (mut order, mut rest): (Vec<usize>, Vec<usize>) =
            (0..self.rank()).partition(|&axis| self.dims()[axis].is(1));
        let (outer, mut stride) = (order.len(), Dim::ONE);
        while !rest.is_empty() {
            let axis = rest.remove(rest.iter().position(|&axis| self.strides()[axis] == stride)?);
            stride = stride * &self.dims()[axis];
            order.insert(outer, axis);
        }
        Some(order)
    }

    /// The order that most of the `shapes` that are not broadcast have; row-major if there are none.
    pub fn common_order<'a>(rank: usize, shapes: impl IntoIterator<Item = &'a Shape>) -> Vec<usize> {
        let voters = shapes.into_iter().filter(|shape| shape.rank() == rank && !shape.is_broadcast());
        let mut votes: BTreeMap<Vec<usize>, usize> = BTreeMap::new();
        for shape in voters {
            *votes.entry(shape.order()).or_default() += 1;
        }
        let best = votes.into_iter().min_by_key(|&(_, count)| Reverse(count));
        best.map_or_else(|| (0..rank).collect(), |(order, _)| order)
    }

    /// A dense shape of `dims`, of the same rank, whose axes nest as this one's do.
    #[must_use]
    pub fn like(&self, dims: Vec<Dim>) -> Shape {
        Self::packed(self.dtype(), dims, &Self::common_order(self.rank(), [self]))
    }

    /// The dense row-major shape of the same type and sizes.
    #[must_use]
    pub fn standard(&self) -> Shape {
        if self.is_tuple() {
            return Self::tuple(self.members().iter().map(Shape::standard).collect());
        }
        Self::new(self.dtype(), self.dims())
    }

    /// The same sizes and strides with another element type.
    #[must_use]
    pub fn with_dtype(&self, dtype: DType) -> Shape {
        Self::strided(dtype, self.dims().to_vec(), self.strides().to_vec())
    }

    /// Whether the sizes could equal `dims` at run time.
    pub fn may_have_dims(&self, dims: &[Dim]) -> bool {
        self.rank() == dims.len() && self.dims().iter().zip(dims).all(|(a, b)| a.may_equal(b))
    }

    /// Replaces the symbols that `bindings` names by their values.
    #[must_use]
    pub fn bind(&self, bindings: &Bindings) -> Shape {
        self.map_sizes(&|dim| dim.bind(bindings))
    }

    /// With `change` applied to each length and stride, unless all are constants.
    #[must_use]
    pub fn map_sizes(&self, change: &dyn Fn(&Dim) -> Dim) -> Shape {
        if self.is_fixed() {
            return self.clone();
        }
        if self.is_tuple() {
            return Self::tuple(self.members().iter().map(|member| member.map_sizes(change)).collect());
        }
        let changed = |dims: &[Dim]| dims.iter().map(change).collect();
        match self.is_standard() {
            true => Self::new::<Dim>(self.dtype(), changed(self.dims())),
            false => Self::strided(self.dtype(), changed(self.dims()), changed(self.strides())),
        }
    }

    /// The symbols that the sizes depend on.
    pub fn symbols(&self) -> BTreeSet<Symbol> {
        let mut symbols: BTreeSet<Symbol> = self.members().iter().flat_map(Shape::symbols).collect();
        for dim in self.dims().iter() {
            dim.collect_symbols(&mut symbols);
        }
        symbols
    }

    /// Refuses a negative size, and a rank or a size past the limits.
    pub fn check(&self) -> Result<()> {
        ensure!(self.rank() <= MAX_RANK, "rank {} is above the limit of {MAX_RANK}", self.rank());
        ensure!(self.dims().iter().all(|dim| dim.bounds().1 >= 0), "{{{self}}} has a negative size");
        if let Some(layout) = &self.0.fixed {
            // Products of any of the lengths must not overflow, even where one length is 0.
            let cells = layout.lens.iter().fold(1usize, |product, &len| product.saturating_mul(len.max(1)));
            ensure!(cells.max(layout.span()) < 1 << 56, "{{{self}}} is larger than any memory");
        }
        self.members().iter().try_for_each(Shape::check)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dtype = self.dtype();
        if self.is_tuple() {
            return write!(f, "[{}]", joined(self.members(), ", "));
        }
        if self.rank() == 0 {
            return write!(f, "{dtype}, {{1}}, {{0}}");
        }
        if self.is_fixed() {
            return write!(
                f,
                "{dtype}, {{{}}}, {{{}}}",
                joined(self.dims(), ", "),
                joined(self.strides(), ", ")
            );
        }
        let ranges = self.dims().iter().map(|dim| match (dim.as_symbol(), dim.bounds()) {
            (Some(symbol), _) => format!("[{}..{}]", symbol.min, symbol.max),
            (None, (low, high)) if low == high => low.to_string(),
            (None, (low, high)) => format!("[{}..{high}]", low.max(0)),
        });
        write!(f, "dynamic, {dtype}, {{{}}}", joined(ranges, ", "))
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_tuple() {
            true => write!(f, "{:?}", self.members()),
            false => write!(f, "{} {:?}:{:?}", self.dtype(), self.dims(), self.strides()),
        }
    }
}
