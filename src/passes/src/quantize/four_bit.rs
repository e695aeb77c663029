//! Stores the weights of matrix products in four bits.

use migraphx_ir::op::{BlockDot, Dot};
use migraphx_ir::{Builder, DType, InsId, Module, Result, Rewriter, Tensor};

use super::Selection;
use super::selection::products;
use crate::constants::copyable_literal;
use crate::context::Context;
use crate::driver::Driver;
use crate::pipeline::{simplify, simplify_for_quantizing};

/// The rows of a column that share a scale and a zero point.
const BLOCK: usize = 32;
const TOP_CODE: f64 = 15.0;

/// Gives each selected product of a constant matrix with an even number of rows 4-bit weights.
pub fn quantize_int4_weights(module: &mut Module, selection: Selection, context: &Context) -> Result<()> {
    module.edit_bodies(|body| quantize_int4_weights(body, selection, context))?;
    simplify_for_quantizing(module, context)?;
    Driver::new(module, context).pass("quantize", |module| {
        for id in products(module, selection) {
            module.rewrite(id, |rw| with_small_weights(rw, id))?;
        }
        Ok(())
    })?;
    simplify(module, context)
}

fn with_small_weights(rw: &mut Rewriter, id: InsId) -> Result<Option<InsId>> {
    let Some([a, b]) = rw.args_of(id, Dot) else { return Ok(None) };
    let Some(weights) = copyable_literal(rw, b) else { return Ok(None) };
    let (&[rows, columns], values) = (weights.lens(), weights.to_f64()?) else { return Ok(None) };
    if !rows.is_multiple_of(2) || values.iter().any(|value| !value.is_finite()) {
        return Ok(None);
    }
    let (mut codes, mut scales, mut zeros) = (vec![0u8; values.len() / 2], Vec::new(), Vec::new());
    for (block, codes) in values.chunks(BLOCK * columns).zip(codes.chunks_mut(BLOCK / 2 * columns)) {
        for column in 0..columns {
            let weights = || block[column..].iter().step_by(columns);
            let (low, high) = weights().fold((0.0, 0.0), |(low, high), x| (x.min(low), x.max(high)));
            let scale = ((high - low) / TOP_CODE).max(f32::MIN_POSITIVE.into());
            let zero = (-low / scale).round();
            for (row, weight) in weights().enumerate() {
                let code = ((weight / scale).round() + zero).clamp(0.0, TOP_CODE) as u8;
                codes[row / 2 * columns + column] |= code << (row % 2 * 4);
            }
            scales.push(scale as f32);
            zeros.push(zero as u8);
        }
    }
    let blocks = [rows.div_ceil(BLOCK), columns];
    let scales = rw.literal(Tensor::from_slice(&blocks, &scales)?)?;
    let dtype: DType = rw.dtype_of(a);
    let operands = [
        a,
        rw.literal(Tensor::from_slice(&[rows / 2, columns], &codes)?)?,
        rw.cast(scales, dtype)?,
        rw.literal(Tensor::from_slice(&blocks, &zeros)?)?,
    ];
    rw.add(BlockDot { block: BLOCK, rounds_left: false }, &operands).map(Some)
}
