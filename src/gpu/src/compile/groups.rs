//! Joins the narrow groups of a convolution into fewer that fill the tensor cores' tiles.
//!
//! The joined filters are zero outside their own group. Only integers are joined, because in floats those zeros
//! would carry a NaN or an infinity from one group into the others.

use migraphx_gpu_codegen::{ALIGNMENT, is_depthwise};
use migraphx_ir::op::FusedConvolution;
use migraphx_ir::{Builder, InsId, Module, Op, Result, Shape, Tensor};

use crate::run::Program;

/// A tile reads this many bytes of a pixel's channels at a time, and has room for this many filters.
const CHANNEL_BYTES: usize = 128;
const FILTERS: usize = 128;

/// `weights` for groups that each hold `together` of the old ones, which have `filters` each.
fn block_diagonal(weights: &Tensor, filters: usize, together: usize) -> Result<Tensor> {
    let (weights, mut lens) = (weights.with_layout_of(&weights.shape().standard())?, weights.lens().to_vec());
    let filter_bytes = lens[1..].iter().product::<usize>() * weights.dtype().size();
    lens[1] *= together;
    let mut joined = Tensor::zeros(Shape::of(weights.dtype(), &lens))?;
    let places = joined.bytes_mut()?.chunks_mut(together * filter_bytes);
    for (number, (place, filter)) in places.zip(weights.bytes()?.chunks(filter_bytes)).enumerate() {
        place[number / filters % together * filter_bytes..][..filter_bytes].copy_from_slice(filter);
    }
    Ok(joined)
}

/// How many groups of `op` to join, if more than one.
fn worth_joining(program: &Program, op: &FusedConvolution, weights: &Shape) -> Option<usize> {
    let (groups, dtype, lens) = (op.convolution.group, weights.dtype(), &weights.layout().ok()?.lens);
    let uses_tiles = program.gpu.architecture().has_cores_for(dtype) && !is_depthwise(op, weights);
    if dtype.is_float() || !uses_tiles {
        return None;
    }
    let bytes = Some(lens[1] * dtype.size()).filter(|_| !lens.contains(&0))?;
    let most = (CHANNEL_BYTES / bytes).min(FILTERS / (lens[0] / groups));
    let divisors = (1..=most).filter(|&together| groups.is_multiple_of(together));
    let best = divisors.max_by_key(|&together| ((together * bytes).is_multiple_of(ALIGNMENT), together));
    best.filter(|&together| together > 1)
}

fn join(program: &Program, module: &mut Module, id: InsId) -> Result<()> {
    let (Op::FusedConvolution(op), inputs) = (&module[id].op, &module[id].inputs) else { return Ok(()) };
    let Some(weights) = module.as_literal(inputs[1]) else { return Ok(()) };
    let Some(together) = worth_joining(program, op, weights.shape()) else { return Ok(()) };
    let (mut op, mut inputs, weights) = (op.clone(), inputs.clone(), weights.fetch()?);
    let joined = block_diagonal(&weights, weights.lens()[0] / op.convolution.group, together)?;
    op.convolution.group /= together;
    module.rewrite(id, |rewriter| {
        inputs[1] = rewriter.literal(joined)?;
        rewriter.add(op, &inputs).map(Some)
    })?;
    Ok(())
}

pub fn join_all(program: &Program, module: &mut Module) -> Result<()> {
    let is_convolution = |id: &InsId| matches!(module[*id].op, Op::FusedConvolution(_));
    Vec::from_iter(module.ids().filter(is_convolution))
        .into_iter()
        .try_for_each(|id| join(program, module, id))
}
