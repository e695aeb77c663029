//! Joins a depthwise convolution with the pointwise one before it.

use migraphx_ir::op::{Convolution, FusedConvolution, PaddingMode, PointwiseDepthwise};
use migraphx_ir::{Builder, DType, InsId, Op, Rewriter};

use crate::driver::{Rule, rules};
use crate::matching::host_literal;

pub(crate) const RULES: &[Rule] = rules![join_depthwise: Contraction];

/// The kernel reads its input again for every 32 channels that it makes, which with more than these costs more than it saves.
const MOST_INPUT_CHANNELS: usize = 256;
/// The weights of these many taps fit in registers.
const MOST_TAPS: usize = 49;

/// The operator of `id` and the sizes of its weights, if it convolves an image of 16-bit floats with a literal.
fn narrow_convolution(rw: &Rewriter, id: InsId) -> Option<(FusedConvolution, [usize; 4])> {
    let Op::FusedConvolution(op) = &rw[id].op else { return None };
    let weights = host_literal(rw, rw[id].inputs[1])?;
    let is_narrow = matches!(weights.dtype(), DType::F16 | DType::BF16);
    let suits = is_narrow && rw[id].shape.is_fixed() && op.convolution.padding_mode == PaddingMode::Explicit;
    suits.then_some((op.clone(), weights.lens().try_into().ok()?))
}

/// depthwise(pointwise(x, w₁), w₂) => pointwise_depthwise(x, w₁, w₂)
fn join_depthwise(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (depthwise, [channels, 1, height, width]) = narrow_convolution(rw, root)? else { return None };
    let (&between, own_inputs) = rw[root].inputs.split_first()?;
    let (pointwise, [filters, depth, 1, 1]) = narrow_convolution(rw, between)? else { return None };
    let Convolution { padding, stride, dilation, group, .. } = depthwise.convolution;
    let first = &pointwise.convolution;
    let suits = (group, filters, first.group) == (channels, channels, 1)
        && first.padding.iter().all(|&amount| amount == 0)
        && first.stride.iter().all(|&step| step == 1)
        && rw.dtype_of(rw[between].inputs[0]) == rw.dtype_of(between)
        && [channels, depth].iter().all(|count| count.is_multiple_of(8))
        && depth <= MOST_INPUT_CHANNELS
        && height * width <= MOST_TAPS
        && rw.has_one_user(between)
        && !own_inputs.contains(&between);
    if !suits {
        return None;
    }
    let op = PointwiseDepthwise {
        pointwise_epilogue: pointwise.epilogue,
        pointwise_inputs: rw[between].inputs.len(),
        padding,
        stride,
        dilation,
        epilogue: depthwise.epilogue,
    };
    let inputs = [&rw[between].inputs[..], own_inputs].concat();
    rw.add(op, &inputs).ok()
}
