//! Moves work into the weights and attributes of products and convolutions.

use migraphx_ir::op::{Broadcast, Convolution, Dot, Pad, PadMode, PaddingMode, QuantDot};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Layout, Op, Rewriter, Shape, Tensor, Unary};

use crate::constants::{Magnitudes, copyable_literal};
use crate::driver::{Rule, rules};
use crate::matching::{behind_broadcasts, host_literal, operand_orders};

pub(crate) const RULES: &[Rule] = rules![
    share_weights: Contraction,
    absorb_padding: Contraction,
    merge_biases: Pointwise,
    negate_bias: Pointwise,
];

/// Only for weights that are about to be quantized. Scaled weights change which sums overflow, so in float a scale is
/// left to the product's epilogue.
pub(crate) const SCALE_RULES: &[Rule] = rules![scale_weights: Pointwise];

pub(crate) const PADDING_RULES: &[Rule] = rules![separate_padding: Contraction];
pub(crate) const NON_FINITE_RULES: &[Rule] = rules![pad_for_non_finite_weights: Contraction];

/// Biases up to this size can be added in any order. A larger one could absorb the product's digits, which a model may
/// rely on for rounding, or make it overflow.
const MAX_MERGED_BIAS: f64 = 4096.0;

/// Scaled weights and biases are kept within this range, so that half holds the largest with all its digits.
const SCALED_RANGE: std::ops::RangeInclusive<f64> = 1e-4..=6e4;

/// dot(a, broadcast(w)) => reshape(dot(reshape(a), w)): one product of plain matrices
fn share_weights(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let [a, b] = rw.args_of(root, Dot).or_else(|| rw.args_of(root, QuantDot))?;
    let (a_dims, batch_axes) = (rw.dims_of(a), rw.rank_of(b) - 2);
    let shared = |shape: &Shape| {
        (0..shape.rank() - 2).all(|axis| shape.dims()[axis].is(1) || shape.repeats_along(axis))
    };
    let source = if matches!(rw[b].op, Op::Multibroadcast(_)) { rw[b].inputs[0] } else { b };
    let weights = host_literal(rw, source).filter(|weights| weights.lens().len() >= 2 && batch_axes > 0)?;
    let (Layout { lens, strides }, matrix) = (weights.layout(), weights.lens().len() - 2);
    if !(shared(weights.shape()) && weights.shape().dims()[matrix..] == rw[b].shape.dims()[batch_axes..]) {
        return None;
    }
    let layout = Layout { lens: lens[matrix..].to_vec(), strides: strides[matrix..].to_vec() };
    let weights = weights.view(Shape::with_layout(weights.dtype(), &layout), 0).ok()?;
    let (depth, rows) = a_dims.split_last()?;
    let operands = [rw.reshape(a, &[Dim::product(rows), depth.clone()]).ok()?, rw.literal(weights).ok()?];
    let product = rw.add(rw[root].op.clone(), &operands).ok()?;
    rw.reshape(product, &rw.dims_of(root)).ok()
}

/// convolution(pad(x, 0), w) => convolution(x, w) with more padding
fn absorb_padding(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (Op::Convolution(convolution), &[padded, w]) = (&rw[root].op, rw[root].inputs.as_slice()) else {
        return None;
    };
    let Op::Pad(pad) = &rw[padded].op else { return None };
    if !(pad.mode == PadMode::Constant
        && pad.value == 0.0
        && convolution.padding_mode == PaddingMode::Explicit)
    {
        return None;
    }
    let amounts = migraphx_ir::fixed_dims(&pad.pads)?;
    let (begins, ends) = amounts.split_at(rw.rank_of(padded));
    if !(begins[..2] == [0, 0] && ends[..2] == [0, 0]) {
        return None;
    }
    let extra = begins[2..].iter().chain(&ends[2..]);
    let mut wider = convolution.clone();
    wider.padding = extra.zip(convolution.padding.iter().cycle()).map(|(extra, own)| extra + own).collect();
    rw.add(wider, &[rw[padded].inputs[0], w]).ok()
}

/// convolution(x, w) with padding => convolution(pad(x, 0), w)
fn separate_padding(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (Op::Convolution(convolution), &[x, w]) = (&rw[root].op, rw[root].inputs.as_slice()) else {
        return None;
    };
    let window = convolution.symbolic_window(&rw[x].shape, &rw[w].shape).ok()?;
    let unpadded = Convolution {
        padding: vec![0; window.len()],
        padding_mode: PaddingMode::Explicit,
        ..convolution.clone()
    };
    let (begins, ends): (Vec<Dim>, Vec<Dim>) =
        window.into_iter().map(|axis| (axis.pad_begin, axis.pad_end)).unzip();
    let pads = [vec![Dim::ZERO; 2], begins, vec![Dim::ZERO; 2], ends].concat();
    if pads.iter().all(|amount| amount.is(0)) {
        return None;
    }
    let padded = rw.add(Pad { mode: PadMode::Constant, pads, value: 0.0 }, &[x]).ok()?;
    rw.add(unpadded, &[padded, w]).ok()
}

/// [`separate_padding`], where a weight is NaN or infinite. Kernels skip the taps that fall in the padding, which is the
/// same as multiplying them by 0 only if they are finite.
fn pad_for_non_finite_weights(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let separated = separate_padding(rw, root)?;
    let weights = Magnitudes::of(host_literal(rw, rw[root].inputs[1])?)?;
    if weights.are_finite { None } else { Some(separated) }
}

/// The axis of the weights of `id` that its channels (axis 1) come from, if only one instruction reads it and
/// its weights are a literal of floats or doubles.
fn channel_axis_of_weights(rw: &Rewriter, id: InsId) -> Option<usize> {
    let axis = match rw[id].op {
        Op::Convolution(_) => 0,
        Op::Dot(_) if rw.rank_of(id) == 2 => 1,
        _ => return None,
    };
    let weights = copyable_literal(rw, rw[id].inputs[1])?;
    (rw.has_one_user(id) && matches!(weights.dtype(), DType::F32 | DType::F64)).then_some(axis)
}

/// The vector of `id`, if it is a finite constant that varies only along its channels (axis 1).
fn per_channel(rw: &Rewriter, id: InsId) -> Option<Tensor> {
    let shape = &rw[id].shape;
    let repeats = |axis: usize| axis == 1 || shape.dims()[axis].is(1) || shape.strides()[axis].is(0);
    if !(shape.rank() >= 2 && (0..shape.rank()).all(repeats)) {
        return None;
    }

    let source = behind_broadcasts(rw, id);
    let vector =
        Shape::strided(shape.dtype(), vec![shape.dims()[1].clone()], vec![shape.strides()[1].clone()]);
    let vector = host_literal(rw, source)?.view(vector, 0).ok()?;
    Magnitudes::of(&vector)?.are_finite.then_some(vector)
}

fn greatest(tensor: &Tensor) -> Option<f64> {
    Some(Magnitudes::of(tensor)?.greatest)
}

/// `vector` along `axis` of the sizes of `like`.
fn along_axis(rw: &mut Rewriter, vector: InsId, axis: usize, like: InsId) -> Option<InsId> {
    rw.add(Broadcast { axis, out_lens: rw.dims_of(like), out_dyn_dims: Vec::new() }, &[vector]).ok()
}

/// (product, op, c), if `id` adds or subtracts a constant c for each channel of a product with constant weights.
fn biased_product(rw: &Rewriter, id: InsId) -> Option<(InsId, Binary, Tensor)> {
    [Binary::Add, Binary::Sub].into_iter().find_map(|op| {
        operand_orders(rw, id, op).find_map(|[product, bias]| {
            channel_axis_of_weights(rw, product).filter(|_| rw.has_one_user(id))?;
            Some((product, op, per_channel(rw, bias)?))
        })
    })
}

/// (product(x, w) ± b) · c => product(x, w · c) ± b · c, which folds batch norm
fn scale_weights(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (product, bias, scale) = operand_orders(rw, root, Binary::Mul).find_map(|[scaled, scale]| {
        let (product, bias) =
            biased_product(rw, scaled).map_or((scaled, None), |(product, op, b)| (product, Some((op, b))));
        channel_axis_of_weights(rw, product)?;
        Some((product, bias, per_channel(rw, scale)?))
    })?;
    let (x, w) = (rw[product].inputs[0], rw[product].inputs[1]);
    let greatest_scale = greatest(&scale)?;
    let greatest_bias = bias.as_ref().map_or(Some(0.0), |(_, bias)| greatest(bias))?;
    if !SCALED_RANGE.contains(&(greatest(host_literal(rw, w)?)? * greatest_scale))
        || greatest_bias * greatest_scale > *SCALED_RANGE.end()
    {
        return None;
    }
    let scale = rw.literal(scale).ok()?;
    let factors = along_axis(rw, scale, channel_axis_of_weights(rw, product)?, w)?;
    let weights = rw.add(Binary::Mul, &[w, factors]).ok()?;
    let y = rw.add(rw[product].op.clone(), &[x, weights]).ok()?;
    let Some((op, bias)) = bias else { return Some(y) };
    let bias = rw.literal(bias).and_then(|bias| rw.add(Binary::Mul, &[bias, scale])).ok()?;
    let bias = along_axis(rw, bias, 1, y)?;
    rw.add(op, &[y, bias]).ok()
}

/// (product ± a) ± b => product + (±a ± b). It changes rounding.
fn merge_biases(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let Op::Binary(outer @ (Binary::Add | Binary::Sub)) = rw[root].op else { return None };
    let ((product, inner, first), second) = operand_orders(rw, root, outer)
        .find_map(|[biased, second]| Some((biased_product(rw, biased)?, per_channel(rw, second)?)))?;
    if greatest(&first)?.max(greatest(&second)?) > MAX_MERGED_BIAS {
        return None;
    }
    let (first, second) = (rw.literal(first).ok()?, rw.literal(second).ok()?);
    let first = if inner == Binary::Sub { rw.add(Unary::Neg, &[first]).ok()? } else { first };
    let total = rw.add(outer, &[first, second]).ok()?;
    let total = along_axis(rw, total, 1, product)?;
    rw.add(Binary::Add, &[product, total]).ok()
}

/// product - b => product + (-b), which is the form that kernels apply in registers
fn negate_bias(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let [product, bias] = rw.args_of(root, Binary::Sub)?;
    channel_axis_of_weights(rw, product)?;
    let bias = rw.literal(per_channel(rw, bias)?).ok()?;
    let negated = rw.add(Unary::Neg, &[bias]).ok()?;
    let negated = along_axis(rw, negated, 1, product)?;
    rw.add(Binary::Add, &[product, negated]).ok()
}
