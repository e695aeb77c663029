//! The operators that fusion makes. Targets see these in place of the ones they absorb.

use super::quantized::{sum_type, widened_product};
use super::reduce::collapsed;
use super::rules::{have_dims, is_permutation};
use super::{BlockDot, Convolution, Dot, Rule};
use crate::{DType, Dim, Expr, Result, Shape, bail, ensure};

/// The sizes that all `inputs` of `body` share.
fn body_dims<'a>(body: &Expr, inputs: &'a [Shape]) -> Result<&'a [Dim]> {
    let Some(first) = inputs.first() else { bail!(Invalid, "needs an input") };
    body.check_inputs(&inputs.iter().map(Shape::dtype).collect::<Vec<DType>>())?;
    have_dims(inputs, first.dims())?;
    Ok(first.dims())
}

operator! {
    /// Applies `body` to inputs of equal sizes and any strides. The result is dense.
    ///
    /// The body need not read every input, and may be a constant.
    struct Pointwise = "fused_pointwise", Pointwise {
        /// Computes one element. It holds no reduction.
        body: Expr = Expr::default(),
        /// The result's axes as they nest in memory, outermost first.
        order: Vec<usize> = Vec::new(),
    }
}

impl Rule for Pointwise {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let dims = body_dims(&self.body, inputs)?;
        is_permutation(&self.order, dims.len())?;
        ensure!(!self.body.has_reduction(), "the body must not reduce");
        Ok(Shape::packed(self.body.dtype(), dims.to_vec(), &self.order))
    }

    fn expr(&self, _inputs: &[Shape]) -> Option<Expr> {
        Some(self.body.clone())
    }
}

operator! {
    /// Applies `body`, whose reductions run over `axes`, to inputs of equal sizes and any strides.
    struct FusedReduce = "fused_reduce", Reduce {
        /// The reduced axes, ascending.
        axes: Vec<usize> = Vec::new(),
        /// Computes one element.
        body: Expr = Expr::default(),
        /// Whether the result has length 1 on `axes`, and not the inputs' sizes. Then the body's result does
        /// not vary along them: any input that it reads outside a reduction has stride 0 there.
        collapse: bool = false,
        /// The dense result's axes as they nest in memory, outermost first.
        order: Vec<usize> = Vec::new(),
    }
}

impl Rule for FusedReduce {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let dims = body_dims(&self.body, inputs)?;
        is_permutation(&self.order, dims.len())?;
        let sound = self.axes.is_sorted_by(|a, b| a < b) && self.axes.iter().all(|&axis| axis < dims.len());
        ensure!(sound, "axes {:?} are not ascending axes of rank {}", self.axes, dims.len());
        let dims = if self.collapse { collapsed(dims, &self.axes) } else { dims.to_vec() };
        Ok(Shape::packed(self.body.dtype(), dims, &self.order))
    }

    fn expr(&self, _inputs: &[Shape]) -> Option<Expr> {
        Some(self.body.clone())
    }
}

/// The sizes of `product` of the first two inputs, checked against the epilogue and its further inputs.
fn finished_dims(product: &dyn Rule, epilogue: &Expr, inputs: &[Shape]) -> Result<Vec<Dim>> {
    let Some((factors, extras)) = inputs.split_at_checked(2) else {
        bail!(Invalid, "needs at least two inputs")
    };
    ensure!(!epilogue.has_reduction(), "the epilogue must not reduce");
    let sums = match sum_type(factors[0].dtype()) {
        Some(_) => widened_product(product, factors)?,
        None => product.infer(factors)?,
    };
    Ok(body_dims(epilogue, &[&[sums], extras].concat())?.to_vec())
}

operator! {
    /// (a, b, extras…): [`Dot`], then `epilogue` on each element. The result is row-major.
    struct FusedDot = "fused_dot", Contraction {
        /// Input 0 is the sum: it has a's type, but is not rounded to it. For 8-bit factors, whose types may
        /// differ, it has their [`sum_type`]. Input `i` is the operator's input `i + 1`, which has the result's
        /// sizes and any strides.
        epilogue: Expr = Expr::identity(DType::F32),
    }
}

impl Rule for FusedDot {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        Ok(Shape::new(self.epilogue.dtype(), finished_dims(&Dot, &self.epilogue, inputs)?))
    }
}

/// (a, codes, scales, zeros, extras…): [`BlockDot`], then `epilogue` on each element. The result is row-major.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FusedBlockDot {
    /// The product.
    pub product: BlockDot,
    /// Input 0 is the sum, and the others are the extras.
    pub epilogue: Expr,
}

wrapping_operator!(FusedBlockDot = "fused_block_dot", Contraction, product, epilogue);

impl Rule for FusedBlockDot {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let (factors, extras) = inputs.split_at(inputs.len().min(4));
        ensure!(!self.epilogue.has_reduction(), "the epilogue must not reduce");
        let operands = [&[self.product.infer(factors)?], extras].concat();
        Ok(Shape::new(self.epilogue.dtype(), body_dims(&self.epilogue, &operands)?.to_vec()))
    }
}

/// (x, w, extras…): [`Convolution`], then `epilogue` on each element. The result is dense and channels-last.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FusedConvolution {
    /// The convolution.
    pub convolution: Convolution,
    /// As for [`FusedDot::epilogue`].
    pub epilogue: Expr,
}

wrapping_operator!(FusedConvolution = "fused_convolution", Contraction, convolution, epilogue);

/// The order of axes [N, C, spatial…] that puts the channels innermost.
pub fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

impl Rule for FusedConvolution {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let dims = finished_dims(&self.convolution, &self.epilogue, inputs)?;
        let order = channels_last(dims.len());
        Ok(Shape::packed(self.epilogue.dtype(), dims, &order))
    }
}
