//! Chooses every value's layout, and puts each operator in the form that targets plan.

use std::collections::{HashMap, HashSet};

use migraphx_ir::op::{
    Attention, CachedAttention, FusedBlockDot, FusedConvolution, FusedDot, FusedReduce, Gather, Pointwise,
    QuantConvolution, ReshapeLazy, WeightedGather, channels_last, reshaped_view, resolve_axis, sum_type,
};
use migraphx_ir::{Builder, Class, DType, Dim, Expr, InsId, Module, Op, Result, Rewriter, Shape};

use crate::matching::{first_along, host_literal, inverse, uniform_scalar};
use crate::rules::fusion::Body;
use crate::rules::group_norm;

/// A convolution reads this few channels in any layout: reordering an image would cost more than it saves.
const IMAGE_CHANNELS: i64 = 4;

/// The kind of target that a module is lowered for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Target {
    Host,
    Gpu,
}

/// Lowers each instruction in order, so that it sees the final layouts of its inputs.
pub(crate) fn lower(module: &mut Module, target: Target) -> Result<()> {
    let mut score_terms = HashMap::new();
    for id in module.ids().collect::<Vec<_>>() {
        if module.contains(id) {
            module.rewrite(id, |rw| lowered(rw, id, target, &mut score_terms))?;
        }
    }
    Ok(())
}

/// `score_terms` has the copies of attention's biases and masks that were made so far, since layers share them.
fn lowered(
    rw: &mut Rewriter,
    id: InsId,
    target: Target,
    score_terms: &mut HashMap<InsId, InsId>,
) -> Result<Option<InsId>> {
    let (op, mut inputs, dtype) = (rw[id].op.clone(), rw[id].inputs.clone(), rw.dtype_of(id));
    let op: Op = match op {
        Op::Reshape(_) => {
            let dims = rw.dims_of(id);
            if reshaped_view(&rw[inputs[0]].shape, &dims).is_none() {
                inputs[0] = match target == Target::Gpu && rearranges_pixels(&rw[inputs[0]].shape, &dims) {
                    true => copy(rw, inputs[0], channels_last(rw.rank_of(inputs[0])))?,
                    false => row_major_copy(rw, inputs[0])?,
                };
            }
            ReshapeLazy { dims }.into()
        }
        Op::Gather(gather) if rw.rank_of(inputs[1]) == 1 => {
            return in_stored_order(rw, gather.axis, inputs, |axis| Gather { axis }.into());
        }
        // An odd number of channels, such as a segmenter's classes, is about to leave as planes anyway.
        Op::WeightedGather(_) if target == Target::Gpu && has_odd_channels(&rw[inputs[0]].shape) => {
            return Ok(None);
        }
        Op::WeightedGather(gather) => {
            return in_stored_order(rw, gather.axis, inputs, |axis| WeightedGather { axis }.into());
        }
        Op::Dot(_) | Op::QuantDot(_) => FusedDot { epilogue: sums_as(dtype) }.into(),
        Op::BlockDot(product) => FusedBlockDot { product, epilogue: Expr::identity(dtype) }.into(),
        Op::Convolution(convolution) | Op::QuantConvolution(QuantConvolution { convolution }) => {
            inputs[0] = for_convolution(rw, inputs[0])?;
            FusedConvolution { convolution, epilogue: sums_as(dtype) }.into()
        }
        Op::UpsampledConvolution(_) => {
            inputs[0] = for_convolution(rw, inputs[0])?;
            op
        }
        Op::Attention(attention) => {
            for x in &mut inputs[..3] {
                if !rw[*x].shape.strides()[3].is(1) {
                    *x = row_major_copy(rw, *x)?;
                }
            }
            for x in &mut inputs[3..] {
                if let Some(&copy) = score_terms.get(x) {
                    *x = copy;
                } else if let Some(copy) = with_contiguous_keys(rw, *x) {
                    score_terms.insert(std::mem::replace(x, copy), copy);
                }
            }
            Attention { order: order_for_reader(rw, id), ..attention }.into()
        }
        Op::CachedAttention(_) => {
            for x in &mut inputs[..CachedAttention::POSITIONS] {
                if !rw[*x].shape.strides()[3].is(1) {
                    *x = row_major_copy(rw, *x)?;
                }
            }
            if inputs == rw[id].inputs {
                return Ok(None);
            }
            op
        }
        // The GPU has a kernel for the whole of it.
        Op::LayerNorm(norm)
            if target == Target::Host && group_norm::is_channels_last(rw, &norm, inputs[0]) =>
        {
            return group_norm::by_channel(rw, &norm, inputs[0]).map(Some);
        }
        _ if matches!(op.class(), Class::Pointwise | Class::Reduce) => {
            let Some(expr) = op.expr(&rw.input_shapes(id)) else { return Ok(None) };
            let Body { expr: body, inputs: operands } = with_constants_inlined(rw, &expr, &inputs);
            let order = leading_order(rw, &operands);
            inputs = operands;
            match op.reduced_axes(order.len()) {
                None => Pointwise { body, order }.into(),
                Some(axes) => {
                    let collapse =
                        matches!(op, Op::Reduce(_) | Op::FusedReduce(FusedReduce { collapse: true, .. }));
                    FusedReduce { axes, body, collapse, order }.into()
                }
            }
        }
        _ => return Ok(None),
    };
    rw.add(op, &inputs).map(Some)
}

/// `image` in a layout that convolutions read quickly.
fn for_convolution(rw: &mut Rewriter, image: InsId) -> Result<InsId> {
    let shape = rw.shape_of(image);
    if shape.strides()[1].is(1) || shape.dims()[1].bounds().1 <= IMAGE_CHANNELS {
        return Ok(image);
    }
    copy(rw, image, channels_last(shape.rank()))
}

/// Whether reshaping `x` to `dims` makes an image of many channels out of one that has them innermost, as a pixel shuffle does.
fn rearranges_pixels(x: &Shape, dims: &[Dim]) -> bool {
    x.rank() == 6
        && dims.len() == 4
        && x.dims()[..2] == dims[..2]
        && dims[1].bounds().1 > IMAGE_CHANNELS
        && x.order().iter().position(|&axis| axis == 1) > x.order().iter().position(|&axis| axis == 4)
}

fn has_odd_channels(x: &Shape) -> bool {
    x.rank() == 4 && x.dims()[1].as_usize().is_some_and(|channels| channels % 2 == 1)
}

/// A copy of a bias or a mask whose neighbouring keys lie apart, as when it is looked up by distance for all heads.
fn with_contiguous_keys(rw: &mut Rewriter, x: InsId) -> Option<InsId> {
    let shape = rw.shape_of(x);
    let ([_, _, queries, keys], [.., stride]) = (shape.dims(), shape.strides()) else { return None };
    if queries.is(1) || keys.is(1) || stride.is(0) || stride.is(1) {
        return None;
    }
    let source = if matches!(rw[x].op, Op::Multibroadcast(_)) { rw[x].inputs[0] } else { x };
    let repeating =
        Vec::from_iter((0..rw.rank_of(source)).filter(|&axis| rw[source].shape.repeats_along(axis)));
    let distinct = if repeating.is_empty() { source } else { first_along(rw, source, &repeating)? };
    let copy = match host_literal(rw, source).cloned() {
        Some(values) => {
            rw.literal(values.view(rw.shape_of(distinct), 0).and_then(|values| values.to_standard()).ok()?)
        }
        None => row_major_copy(rw, distinct),
    };
    rw.broadcast(copy.ok()?, shape.dims()).ok()
}

/// The epilogue that only gives a product's sums the result's type.
fn sums_as(dtype: DType) -> Expr {
    Expr::build(|expr| {
        let sums = expr.input(0, sum_type(dtype).unwrap_or(dtype));
        expr.cast(sums, dtype)
    })
}

/// A gather along `axis` whose result's axes are nested as those of its data are, so that resizing keeps channels last.
fn in_stored_order(
    rw: &mut Rewriter,
    axis: i64,
    mut inputs: Vec<InsId>,
    gather: fn(i64) -> Op,
) -> Result<Option<InsId>> {
    let shape = rw.shape_of(inputs[0]);
    if shape.is_standard() || shape.is_broadcast() || rw.as_literal(inputs[0]).is_some() {
        return Ok(None);
    }
    let (order, axis) = (shape.order(), resolve_axis(axis, shape.rank())?);
    let positions = inverse(&order);
    inputs[0] = rw.transpose(inputs[0], &order)?;
    let gathered = rw.add(gather(positions[axis] as i64), &inputs)?;
    rw.transpose(gathered, &positions).map(Some)
}

fn with_constants_inlined(rw: &Rewriter, expr: &Expr, inputs: &[InsId]) -> Body {
    let mut body = Body::build(Vec::new(), |builder| {
        builder.inline(expr, &mut |builder, index, dtype| match uniform_scalar(rw, inputs[index]) {
            Some(value) => builder.expr.constant(value, dtype),
            None => builder.operand(inputs[index], dtype),
        })
    });
    // An input is still needed for its sizes.
    if body.inputs.is_empty() {
        body.inputs.push(inputs[0]);
    }
    body
}

/// The layout of the last computed of the dense `inputs`, which is the one that an epilogue could continue.
fn leading_order(rw: &Rewriter, inputs: &[InsId]) -> Vec<usize> {
    let dense = inputs.iter().copied().filter(|&input| !rw[input].shape.is_broadcast());
    let leader = dense.max_by_key(|&input| rw.sequence(input));
    let reordered = leader.map(|leader| &rw[leader].shape).filter(|shape| !shape.is_standard());
    Shape::common_order(rw.rank_of(inputs[0]), reordered)
}

/// The layout of attention `id` under which a transpose that follows it gives a row-major result.
fn order_for_reader(rw: &Rewriter, id: InsId) -> Vec<usize> {
    match rw[id].users.iter().next().map(|user| &rw[user].op) {
        Some(Op::Transpose(transpose)) if transpose.permutation[3] == 3 => transpose.permutation.clone(),
        _ => vec![0, 1, 2, 3],
    }
}

fn copy(rw: &mut Rewriter, x: InsId, order: Vec<usize>) -> Result<InsId> {
    rw.add(Pointwise { body: Expr::identity(rw.dtype_of(x)), order }, &[x])
}

fn row_major_copy(rw: &mut Rewriter, x: InsId) -> Result<InsId> {
    copy(rw, x, (0..rw.rank_of(x)).collect())
}

/// Copies each result that is not a row-major view of the whole of a buffer computed for it alone.
pub(crate) fn separate_outputs(module: &mut Module) -> Result<()> {
    let mut claimed = HashSet::new();
    module.rewrite_outputs(|rw, output| {
        let mut owner = output;
        while matches!(rw[owner].op, Op::Transpose(_) | Op::ReshapeLazy(_)) {
            owner = rw[owner].inputs[0];
        }
        let op = &rw[owner].op;
        let is_computed =
            !matches!(op.class(), Class::Builtin | Class::View) && !matches!(op, Op::DimensionValues(_));
        if (is_computed || rw.is_updated_member(owner))
            && rw[output].shape.is_standard()
            && claimed.insert(owner)
        {
            return Ok(None);
        }
        row_major_copy(rw, output).map(Some)
    })
}
