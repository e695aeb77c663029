//! Products of 8-bit factors, and of floats with 4-bit weights.

use super::rules::{exactly, have_dims};
use super::{Convolution, Declared, Dot, Rule};
use crate::{DType, Dim, Result, Shape, Value, ensure};

/// The type of the sums of a quantized product of `factor` values: `I32` for 8-bit integers, `F32` for 8-bit
/// floats, and `None` for anything else.
pub fn sum_type(factor: DType) -> Option<DType> {
    match factor {
        DType::I8 | DType::U8 => Some(DType::I32),
        _ => (factor.is_float() && factor.size() == 1).then_some(DType::F32),
    }
}

/// The shape that `product` gives for the 8-bit `factors` once they have the type of their sums.
pub(super) fn widened_product(product: &dyn Rule, factors: &[Shape]) -> Result<Shape> {
    let [a, b] = exactly(factors)?;
    let sums = sum_type(a.dtype()).filter(|&sums| sum_type(b.dtype()) == Some(sums));
    let Some(sums) = sums else {
        crate::bail!(
            Invalid,
            "needs two 8-bit integer or two fp8 inputs, not {} and {}",
            a.dtype(),
            b.dtype()
        )
    };
    product.infer(&[a.with_dtype(sums), b.with_dtype(sums)])
}

operator! {
    /// [`Dot`] of 8-bit factors, with a result of their [`sum_type`]. Integer sums wrap.
    struct QuantDot = "quant_dot", Contraction;
}

impl Rule for QuantDot {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        widened_product(&Dot, inputs)
    }
}

/// [`Convolution`] of 8-bit factors, with a result of their [`sum_type`]. Padding is 0.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QuantConvolution {
    /// The convolution.
    pub convolution: Convolution,
}

impl Declared for QuantConvolution {
    operator!(@names "quant_convolution", Contraction, Self::default());

    fn attributes(&self) -> Vec<(&'static str, Value)> {
        self.convolution.attributes()
    }

    fn set(&mut self, key: &str, value: &Value) -> Result<bool> {
        self.convolution.set(key, value)
    }
}

impl Rule for QuantConvolution {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        widened_product(&self.convolution, inputs)
    }
}

operator! {
    /// (a [M, K], codes [K / 2, N], scales [B, N], zeros [B, N]), of any strides: a × weights, row-major.
    ///
    /// Byte (i, n) of the `U8` codes holds row 2i in its low four bits and row 2i + 1 in the others. A weight
    /// is (code - zero) · scale, with the `U8` zero and the scale, of a's type, of its block of rows.
    struct BlockDot = "block_dot", Contraction {
        /// The rows in a block, an even number. The last block may be short.
        block: usize = 32,
        /// Whether a kernel may first round each block of a's rows to 8 bits, under a scale of its own.
        rounds_left: bool = false,
    }
}

impl Rule for BlockDot {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [a, codes, scales, zeros] = exactly(inputs)?;
        ensure!(inputs.iter().all(|input| input.rank() == 2), "needs inputs of rank 2");
        ensure!(self.block > 0 && self.block.is_multiple_of(2), "a block of {} rows is not even", self.block);
        let types_fit = a.dtype().is_float()
            && scales.dtype() == a.dtype()
            && [codes.dtype(), zeros.dtype()] == [DType::U8; 2];
        ensure!(types_fit, "needs a float input, scales of its type, and uint8 codes and zeros");
        let (rows, columns) = (&codes.dims()[0] * 2usize, codes.dims()[1].clone());
        have_dims(&inputs[2..], &[rows.div_ceil(&Dim::from(self.block)), columns.clone()])?;
        Dot.infer(&[a.clone(), Shape::new(a.dtype(), [rows, columns])])
    }
}
