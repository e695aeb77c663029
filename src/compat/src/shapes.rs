//! MIGraphX has no rank 0. A scalar has length 1 and stride 0, and a shape with no axes stands for an omitted value.

use std::fmt;

use migraphx_ir::{Dim, Shape, Symbol};

use crate::symbolic::is_symbolic;

/// Converts shapes between the IR's way of writing a scalar and MIGraphX's.
pub trait ScalarShapes {
    /// This shape of the IR, with length 1 and stride 0 for a scalar.
    fn to_migraphx(&self) -> Shape;
    /// This shape of MIGraphX's, with rank 0 for a scalar.
    fn to_ir(&self) -> Shape;
    /// Whether this is a scalar as MIGraphX writes it.
    fn is_migraphx_scalar(&self) -> bool;
}

impl ScalarShapes for Shape {
    fn to_migraphx(&self) -> Shape {
        if self.is_tuple() {
            return Shape::tuple(self.members().iter().map(Self::to_migraphx).collect());
        }
        if self.rank() == 0 {
            Shape::strided(self.dtype(), vec![Dim::ONE], vec![Dim::ZERO])
        } else {
            self.clone()
        }
    }

    fn to_ir(&self) -> Shape {
        if self.is_tuple() {
            return Shape::tuple(self.members().iter().map(Self::to_ir).collect());
        }
        if self.is_migraphx_scalar() { Shape::scalar(self.dtype()) } else { self.clone() }
    }

    fn is_migraphx_scalar(&self) -> bool {
        self.rank() == 1 && self.dims()[0].is(1) && self.strides()[0].is(0)
    }
}

/// `shape` with a symbol of its own on each dynamic axis: MIGraphX's ranges say nothing about which are equal.
/// An axis that is a user's variable keeps it, since that does say so.
pub(crate) fn with_own_symbols(shape: &Shape, owner: &str) -> Shape {
    if shape.is_fixed() {
        return shape.clone();
    }
    if shape.is_tuple() {
        return Shape::tuple(shape.members().iter().map(|member| with_own_symbols(member, owner)).collect());
    }
    let size = |(axis, dim): (usize, &Dim)| match dim.bounds() {
        (min, max) if min == max => Dim::from(min),
        _ if dim.as_symbol().is_some() && is_symbolic(dim) => dim.clone(),
        (min, max) => {
            let optimals = dim.as_symbol().map_or([].into(), |symbol| symbol.optimals.clone());
            Symbol { name: format!("{owner}[{axis}]").into(), min: min.max(0), max, optimals }.into()
        }
    };
    Shape::new(shape.dtype(), shape.dims().iter().enumerate().map(size))
}

/// Prints a shape of MIGraphX's.
pub(crate) struct PrintedShape<'a>(pub &'a Shape);

impl fmt::Display for PrintedShape<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.rank() == 0 && !self.0.is_tuple() {
            true => write!(f, "{}, {{}}, {{}}", self.0.dtype()),
            false => self.0.fmt(f),
        }
    }
}
