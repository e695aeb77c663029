//! Joins a layer norm or an RMS norm of halves with the product that reads it.

use half::f16;
use half::slice::HalfFloatSliceExt;
use migraphx_ir::op::{
    FusedDot, FusedReduce, GetTupleElem, LayerNorm, NormalizedDot, Pointwise, ReshapeLazy,
};
use migraphx_ir::{
    Binary, Builder, DType, Dim, Expr, InsId, Node, NodeId, Op, Result, Rewriter, Shape, Tensor,
};

use crate::constants::{Magnitudes, copyable_literal, floats_of, rounded_to};
use crate::driver::{Rule, rules};
use crate::matching::{constant_row, most_elements};
use crate::rules::fusion::Body;

pub(crate) const RULES: &[Rule] = rules![absorb_affine: Contraction, join_norm: Contraction];

/// Products of up to this many rows have kernels of their own, which do not normalise.
const FEW_ROWS: u128 = 32;
/// With more rows than this, the norm's launch counts for little. Joining it then pays only for rows of up to
/// [`SHORT_ROW`] elements that nothing else reads.
const MANY_ROWS: u128 = 1024;
const SHORT_ROW: usize = 640;
/// Beside a product that makes its rows wider than this, the norm takes next to no time.
const MOST_WIDENING: usize = 16;
const DEPTHS: std::ops::RangeInclusive<usize> = 64..=16384;
/// With a scale and a shift up to this size, a normalised row of any of [`DEPTHS`] stays within the range of half.
const GREATEST_SCALE: f32 = 256.0;
/// Smaller scales would make too many weights subnormal.
const LEAST_SCALE: f32 = 1.0 / 16.0;
/// Weights and biases up to this size stay within the range of half when they are centred or added up.
const GREATEST_WEIGHT: f32 = 16384.0;

/// `x` times input 1 and plus input 2, as far as an expression of `count` inputs has those.
fn affine(expr: &mut Expr, x: NodeId, count: usize) -> NodeId {
    (1..count).zip([Binary::Mul, Binary::Add]).fold(x, |x, (index, op)| {
        let operand = expr.input(index, DType::F16);
        expr.binary(op, x, operand)
    })
}

/// The normalisation that `id` applies to rows of halves, if all that follows it is [`affine`].
fn row_norm(rw: &Rewriter, id: InsId) -> Option<LayerNorm> {
    let Op::FusedReduce(FusedReduce { axes, body, collapse: false, .. }) = &rw[id].op else { return None };
    if *axes != [rw.rank_of(id) - 1] || rw[id].inputs.len() > 3 {
        return None;
    }
    let epsilon = body.nodes().iter().find_map(|(node, _)| match node {
        Node::Const(value) => Some(value.to_f64() as f32),
        _ => None,
    })?;
    let has_body = |norm: &LayerNorm| {
        let Some(plain) = Op::from(norm.clone()).expr(&[Shape::scalar(DType::F16)]) else { return false };
        *body
            == Expr::build(|expr| {
                let normalized = expr.inline(&plain, Expr::input);
                affine(expr, normalized, rw[id].inputs.len())
            })
    };
    [true, false].map(|center| LayerNorm { axes: vec![-1], epsilon, center }).into_iter().find(has_body)
}

fn greatest(values: &[f32]) -> f32 {
    values.iter().map(|value| if value.is_nan() { f32::INFINITY } else { value.abs() }).fold(0.0, f32::max)
}

/// (scale ⊙ `weights`, shift × `weights`). With `center`, the columns of the first are moved so that they add up to 0.
fn folded(weights: &Tensor, scale: &[f32], shift: &[f32], center: bool) -> Result<(Tensor, Vec<f32>)> {
    let (weights, columns) = (weights.with_layout_of(&weights.shape().standard())?, weights.lens()[1]);
    let rows = weights.as_slice::<f16>()?.chunks_exact(columns);
    let [mut row, mut means, mut bias, mut carried] = [(); 4].map(|()| vec![0.0; columns]);
    for ((halves, scale), shift) in rows.clone().zip(scale).zip(shift) {
        halves.convert_to_f32_slice(&mut row);
        for ((weight, mean), bias) in row.iter().zip(&mut means).zip(&mut bias) {
            *mean += weight * scale;
            *bias += weight * shift;
        }
    }
    let share = if center { 1.0 / scale.len() as f32 } else { 0.0 };
    let mut result = Tensor::zeros(weights.shape().clone())?;
    for ((halves, scale), rounded) in
        rows.zip(scale).zip(result.as_mut_slice::<f16>()?.chunks_exact_mut(columns))
    {
        halves.convert_to_f32_slice(&mut row);
        for ((wanted, weight), mean) in carried.iter_mut().zip(&row).zip(&means) {
            *wanted += weight * scale - mean * share;
        }
        rounded.convert_from_f32_slice(&carried);
        if center {
            // What rounding takes from one row goes to the next, so that the errors do not add up along a column.
            rounded.convert_to_f32_slice(&mut row);
            carried.iter_mut().zip(&row).for_each(|(wanted, rounded)| *wanted -= rounded);
        } else {
            carried.fill(0.0);
        }
    }
    Ok((result, bias))
}

/// The input of `epilogue` that is added to the sum before anything else, and has no other use.
fn bias_input(epilogue: &Expr) -> Option<usize> {
    let nodes = epilogue.nodes();
    let has_one_use =
        |id: NodeId| nodes.iter().flat_map(|(node, _)| node.operands()).filter(|&x| x == id).count() == 1;
    nodes.iter().find_map(|&(node, _)| {
        let Node::Binary(Binary::Add, a, b) = node else { return None };
        let (Node::Input(0), Node::Input(bias)) = (nodes[a].0, nodes[b].0) else { return None };
        (has_one_use(a) && has_one_use(b)).then_some(bias)
    })
}

/// The epilogue and the extras of `product`, with `bias` added to its sums first.
fn with_bias(rw: &mut Rewriter, product: InsId, mut bias: Vec<f32>) -> Option<(Expr, Vec<InsId>)> {
    let (mut epilogue, mut extras) = (rw[product].op.epilogue()?.0.clone(), rw[product].inputs[2..].to_vec());
    if greatest(&bias) == 0.0 {
        return Some((epilogue, extras));
    }
    let own = bias_input(&epilogue)
        .and_then(|input| Some((input, floats_of(&constant_row(rw, extras[input - 1])?).ok()?)));
    let input = match own.filter(|(_, own)| greatest(own) <= GREATEST_WEIGHT) {
        Some((input, own)) => {
            bias.iter_mut().zip(own).for_each(|(bias, own)| *bias += own);
            input
        }
        None => {
            extras.push(product);
            epilogue = Expr::build(|whole| {
                let [sum, bias] = [0, extras.len()].map(|index| whole.input(index, DType::F16));
                let biased = whole.binary(Binary::Add, sum, bias);
                whole.inline(
                    &epilogue,
                    |whole, index, dtype| if index == 0 { biased } else { whole.input(index, dtype) },
                )
            });
            extras.len()
        }
    };
    let row = rounded_to(Shape::of(DType::F16, &[1, bias.len()]), &bias).and_then(|row| rw.literal(row));
    extras[input - 1] = rw.broadcast(row.ok()?, &rw.dims_of(product)).ok()?;
    Some((epilogue, extras))
}

/// The forms of `norm` that others than `product` read, if those can apply the scale and the shift themselves, as the
/// epilogue that adds a residual can.
fn read_by_others(rw: &Rewriter, norm: InsId, product: InsId) -> Option<Vec<InsId>> {
    let left = rw[product].inputs[0];
    let mut forms = if left == norm { vec![norm] } else { Vec::from_iter(rw[norm].users.iter()) };
    forms.retain(|&form| rw[form].users.iter().any(|user| user != product));
    let is_extra = |form: InsId| {
        let reads_as_extra =
            |user: InsId| matches!(rw[user].op, Op::FusedDot(_)) && !rw[user].inputs[..2].contains(&form);
        (form == norm || matches!(rw[form].op, Op::ReshapeLazy(_)))
            && rw[form].shape.dims() == rw[left].shape.dims()
            && rw[form].users.iter().all(|user| user == product || reads_as_extra(user))
    };
    (forms.iter().all(|&form| is_extra(form))
        && !rw[product].inputs[1..].iter().any(|x| forms.contains(x) || *x == left))
    .then_some(forms)
}

/// fused_dot(norm(x) · scale + shift, w) => normalized_dot(x, scale ⊙ w) + shift × w
///
/// It changes rounding.
fn join_norm(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (Op::FusedDot(_), &[left, w, ..]) = (&rw[root].op, rw[root].inputs.as_slice()) else { return None };
    let norm = if matches!(rw[left].op, Op::ReshapeLazy(_)) { rw[left].inputs[0] } else { left };
    let (LayerNorm { epsilon, center, .. }, dims) = (row_norm(rw, norm)?, rw.dims_of(left));
    let weights = copyable_literal(rw, w).filter(|_| rw.has_one_user(w))?;
    let &[depth, columns] = weights.lens() else { return None };
    let rows = most_elements(&dims[..1]);
    let suits = DEPTHS.contains(&depth)
        && depth.is_multiple_of(8)
        && (1..=MOST_WIDENING * depth).contains(&columns)
        && rw[norm].shape.dims().last() == Some(&Dim::from(depth))
        && rows > FEW_ROWS;
    let others = read_by_others(rw, norm, root).filter(|_| suits)?;
    if rows > MANY_ROWS && (depth > SHORT_ROW || !others.is_empty()) {
        return None;
    }
    let (x, affine_inputs) = rw[norm].inputs.split_first().map(|(&x, rest)| (x, rest.to_vec()))?;
    let [scale, shift] = [(0, 1.0), (1, 0.0)].map(|(position, neutral)| match affine_inputs.get(position) {
        Some(&input) => floats_of(&constant_row(rw, input)?).ok(),
        None => Some(vec![neutral; depth]),
    });
    let (scale, shift, sizes) = (scale?, shift?, Magnitudes::of(weights)?);
    let is_in_range = (LEAST_SCALE..=GREATEST_SCALE).contains(&greatest(&scale))
        && greatest(&shift) <= GREATEST_SCALE
        && sizes.are_finite
        && sizes.greatest as f32 * greatest(&scale) <= GREATEST_WEIGHT;
    if !is_in_range {
        return None;
    }
    let weights = weights.clone();
    let as_rows = |rw: &mut Rewriter, x: InsId| rw.add(ReshapeLazy { dims: dims.clone() }, &[x]).ok();
    let x = as_rows(rw, x)?;
    let (weights, bias) = folded(&weights, &scale, &shift, center).ok()?;
    if greatest(&bias) > GREATEST_WEIGHT {
        return None;
    }
    let (epilogue, extras) = with_bias(rw, root, bias)?;
    let inputs = [vec![x, rw.literal(weights).ok()?], extras].concat();
    let op = NormalizedDot { epsilon, center, keeps_normalized: !others.is_empty(), epilogue };
    let joined = rw.add(op, &inputs).ok()?;
    if others.is_empty() {
        return Some(joined);
    }
    let mut operands = vec![rw.add(GetTupleElem { index: 1 }, &[joined]).ok()?];
    for input in affine_inputs {
        operands.push(as_rows(rw, input)?);
    }
    let body = Expr::build(|expr| {
        let normalized = expr.input(0, DType::F16);
        affine(expr, normalized, operands.len())
    });
    let whole = rw.add(Pointwise { body, order: vec![0, 1] }, &operands).ok()?;
    for form in others {
        rw.also_replace(form, whole);
    }
    rw.add(GetTupleElem { index: 0 }, &[joined]).ok()
}

/// fused_dot(a, w, n · scale + shift) => fused_dot(a, w, n, scale, shift), where [`join_norm`] has kept n
fn absorb_affine(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (Op::FusedDot(_), [a, w, extras @ ..]) = (&rw[root].op, rw[root].inputs.as_slice()) else {
        return None;
    };
    let is_kept = |id: InsId| {
        matches!(rw[id].op, Op::GetTupleElem(GetTupleElem { index: 1 }))
            && matches!(rw[rw[id].inputs[0]].op, Op::NormalizedDot(_))
    };
    let &extra =
        extras.iter().find(|&&x| matches!(rw[x].op, Op::Pointwise(_)) && is_kept(rw[x].inputs[0]))?;
    let (own, affine) = (Body::of(rw, root)?, Body::of(rw, extra)?);
    // The sum must stay the first input.
    let Body { expr: epilogue, inputs } = Body::build(vec![root], |builder| {
        builder.inline(&own.expr, &mut |builder, index, dtype| match own.inputs[index] {
            input if input == extra => builder.inline(&affine.expr, &mut |builder, index, dtype| {
                builder.operand(affine.inputs[index], dtype)
            }),
            input => builder.operand(input, dtype),
        })
    });
    let operands = [&[*a, *w], &inputs[1..]].concat();
    rw.add(FusedDot { epilogue }, &operands).ok()
}
