//! Operators that work element by element.

use super::rules::{exactly, have_dims, is_permutation, same_type};
use super::{Class, Declared, Rule};
use crate::{Binary, DType, Expr, NodeId, Result, Scalar, Shape, Unary, ensure};

macro_rules! table_operators {
    ($($table:ident),+) => {$(
        impl Declared for $table {
            fn name(&self) -> &'static str {
                $table::name(*self)
            }

            fn class(&self) -> Class {
                Class::Pointwise
            }

            fn named() -> Vec<Self> {
                Self::ALL.to_vec()
            }
        }
    )+};
}

table_operators!(Unary, Binary);

/// The shape of a result that has one element for each of `x`.
fn mapped(x: &Shape) -> Shape {
    if x.rank() == 1 && x.dims()[0].is(1) { x.clone() } else { x.like(x.dims().to_vec()) }
}

/// The shape of a result that combines `a` and `b`.
fn combined(a: &Shape, b: &Shape) -> Shape {
    match (a.is_packed(), b.is_packed()) {
        (true, true) if a == b => a.clone(),
        (true, false) => a.clone(),
        (false, true) => b.clone(),
        _ => Shape::packed(a.dtype(), a.dims().to_vec(), &Shape::common_order(a.rank(), [a, b])),
    }
}

/// Builds an operator's expression from nodes for its `N` inputs.
pub(super) fn expr_over<const N: usize>(
    inputs: &[Shape],
    body: impl FnOnce(&mut Expr, [NodeId; N]) -> NodeId,
) -> Option<Expr> {
    let inputs: &[Shape; N] = inputs.try_into().ok()?;
    Some(Expr::build(|e| {
        let nodes = std::array::from_fn(|index| e.input(index, inputs[index].dtype()));
        body(e, nodes)
    }))
}

impl Rule for Unary {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        Ok(mapped(x).with_dtype(self.result_type(x.dtype())))
    }

    fn expr(&self, inputs: &[Shape]) -> Option<Expr> {
        expr_over(inputs, |e, [x]| e.unary(*self, x))
    }
}

impl Rule for Binary {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [a, b] = exactly(inputs)?;
        same_type(inputs)?;
        have_dims(inputs, a.dims())?;
        ensure!(!(self.needs_integers() && a.dtype().is_float()), "needs integers, not {}", a.dtype());
        Ok(combined(a, b))
    }

    fn expr(&self, inputs: &[Shape]) -> Option<Expr> {
        expr_over(inputs, |e, [a, b]| e.binary(*self, a, b))
    }
}

/// x where it is positive, else `alpha` times `negative(x)`.
fn scaled_below_zero(inputs: &[Shape], alpha: f32, negative: Option<Unary>) -> Option<Expr> {
    expr_over(inputs, |e, [x]| {
        let dtype = e.dtype_of(x);
        let x = e.cast(x, if dtype.is_float() { dtype.arithmetic() } else { DType::F64 });
        let below = negative.map_or(x, |function| e.unary(function, x));
        let below = e.with_constant(Binary::Mul, below, f64::from(alpha));
        let positive = e.with_constant(Binary::Greater, x, 0.0);
        let y = e.select(positive, x, below);
        e.cast(y, dtype)
    })
}

operator! {
    /// x if x > 0, else alpha·(eˣ - 1).
    struct Elu = "elu", Pointwise {
        /// The scale of the negative side.
        alpha: f32 = 1.0,
    }
}

impl Rule for Elu {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        Unary::Relu.infer(inputs)
    }

    fn expr(&self, inputs: &[Shape]) -> Option<Expr> {
        scaled_below_zero(inputs, self.alpha, Some(Unary::Expm1))
    }
}

operator! {
    /// x if x > 0, else alpha·x.
    struct LeakyRelu = "leaky_relu", Pointwise {
        /// The slope of the negative side.
        alpha: f32 = 0.01,
    }
}

impl Rule for LeakyRelu {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        Unary::Relu.infer(inputs)
    }

    fn expr(&self, inputs: &[Shape]) -> Option<Expr> {
        scaled_below_zero(inputs, self.alpha, None)
    }
}

operator! {
    /// (x, low, high): min(max(x, low), high).
    struct Clip = "clip", Pointwise;
}

impl Rule for Clip {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x, _, _] = exactly(inputs)?;
        same_type(inputs)?;
        have_dims(inputs, x.dims())?;
        Ok(mapped(x))
    }

    fn expr(&self, inputs: &[Shape]) -> Option<Expr> {
        expr_over(inputs, |e, [x, low, high]| {
            let raised = e.binary(Binary::Max, x, low);
            e.binary(Binary::Min, raised, high)
        })
    }
}

operator! {
    /// (c, a, b): a where c is not zero, else b.
    struct Where = "where", Pointwise;
}

impl Rule for Where {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [_, a, b] = exactly(inputs)?;
        same_type(&inputs[1..])?;
        have_dims(inputs, a.dims())?;
        Ok(combined(a, b))
    }

    fn expr(&self, inputs: &[Shape]) -> Option<Expr> {
        expr_over(inputs, |e, [c, a, b]| e.select(c, a, b))
    }
}

operator! {
    /// Changes the type as ONNX's Cast does: see [`Node::Cast`](crate::Node::Cast).
    struct Cast = "cast", Pointwise {
        /// The result's type.
        target_type: DType = DType::F32,
    }
}

impl Rule for Cast {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        ensure!(self.target_type != DType::Tuple, "the target type cannot be a tuple");
        Ok(mapped(x).with_dtype(self.target_type))
    }

    fn expr(&self, inputs: &[Shape]) -> Option<Expr> {
        expr_over(inputs, |e, [x]| e.cast(x, self.target_type))
    }
}

operator! {
    /// Changes the type, saturating finite values to the target's range.
    struct Convert = "convert", Pointwise {
        /// The result's type.
        target_type: DType = DType::F16,
    }
}

impl Rule for Convert {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        Cast { target_type: self.target_type }.infer(inputs)
    }

    fn expr(&self, inputs: &[Shape]) -> Option<Expr> {
        let to = self.target_type;
        expr_over(inputs, |e, [x]| {
            let from = e.dtype_of(x);
            let in_range = from.fits_in(to) || (to.is_float() && from.max_finite() <= to.max_finite());
            if in_range || to == DType::Bool || (from.is_float() && !to.is_float()) {
                return e.cast(x, to);
            }
            let x = e.cast(x, from.arithmetic());
            let (low, high) = match (from.is_float(), to.is_float(), from.integer_range()) {
                (true, ..) => (Scalar::Float(-to.max_finite()), Scalar::Float(to.max_finite())),
                (false, true, (low, _)) => {
                    let limit = to.max_finite() as i128;
                    (Scalar::Int(low.max(-limit)), Scalar::Int(limit))
                }
                (false, false, (low, high)) => {
                    (Scalar::Int(low.max(to.integer_range().0)), Scalar::Int(high.min(to.integer_range().1)))
                }
            };
            let raised = e.with_constant(Binary::Max, x, low);
            let mut clamped = e.with_constant(Binary::Min, raised, high);
            if from.is_float() && Scalar::Float(f64::INFINITY).cast(to).to_f64().is_infinite() {
                let infinite = e.unary(Unary::IsInf, x);
                clamped = e.select(infinite, x, clamped);
            }
            e.cast(clamped, to)
        })
    }
}

operator! {
    /// A dense row-major copy.
    struct Contiguous = "contiguous", Pointwise;
}

impl Rule for Contiguous {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        Ok(x.standard())
    }

    fn expr(&self, inputs: &[Shape]) -> Option<Expr> {
        expr_over(inputs, |_, [x]| x)
    }
}

operator! {
    /// A dense copy with the axes nested in another order.
    struct ToLayout = "layout", Pointwise {
        /// The axes as they nest in memory, outermost first.
        permutation: Vec<usize> = Vec::new(),
    }
}

impl Rule for ToLayout {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        is_permutation(&self.permutation, x.rank())?;
        Ok(Shape::packed(x.dtype(), x.dims().to_vec(), &self.permutation))
    }

    fn expr(&self, inputs: &[Shape]) -> Option<Expr> {
        Contiguous.expr(inputs)
    }
}
