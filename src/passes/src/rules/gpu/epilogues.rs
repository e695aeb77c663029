//! Clears the way for pointwise operators that fusion has left as passes of their own, so that they join their neighbours.

use migraphx_ir::op::{Concat, FusedReduce, Pointwise, ReshapeLazy, Slice, resolve_axis};
use migraphx_ir::{Builder, Dim, InsId, Node, Op, Rewriter};

use crate::driver::{Rule, rules};
use crate::matching::{host_literal, most_elements, same_placement};
use crate::rules::fusion::{Body, Source};

pub(crate) const RULES: &[Rule] = rules![
    inline_broadcast: Pointwise | Reduce,
    apply_to_parts: Pointwise,
    split_gated_product: Pointwise,
    unflatten_product: Pointwise,
];

/// With fewer results than this, a pass over them takes no longer than the kernel that would replace it.
const LEAST_ELEMENTS: u128 = 1 << 18;
/// An expression of this many nodes costs less to repeat for each element than a kernel does.
const FEW_NODES: usize = 4;

/// pointwise(views(concat(a, b)), y) => views(concat(pointwise(a, y[…]), pointwise(b, y[…])))
///
/// It is for targets that write a concat's inputs in place. Each part then takes one pass or none, where it took two.
fn apply_to_parts(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (Op::Pointwise(op), inputs) = (rw[root].op.clone(), rw[root].inputs.clone()) else { return None };
    let is_concat = |(_, source): &(InsId, Source)| matches!(rw[source.producer].op, Op::Concat(_));
    let (operand, source) = inputs.iter().filter_map(|&x| Some((x, Source::of(rw, x)?))).find(is_concat)?;
    let (Op::Concat(concat), parts) = (&rw[source.producer].op, rw[source.producer].inputs.clone()) else {
        return None;
    };
    let axis = resolve_axis(concat.axis, rw.rank_of(source.producer)).ok()?;
    let takes_epilogue = |&part: &InsId| {
        Source::of(rw, part).is_some_and(|Source { producer, .. }| {
            Body::of(rw, producer).is_some() || matches!(rw[producer].op, Op::Concat(_))
        })
    };
    let kernels = parts.iter().filter(|part| !takes_epilogue(part)).count();
    // Parts that are short along the innermost axis cannot be written in place.
    let is_wide = |&part: &InsId| {
        let shape = &rw[part].shape;
        shape
            .order()
            .last()
            .and_then(|&axis| shape.dims()[axis].as_usize())
            .is_some_and(|len| len >= 16 && len.is_multiple_of(8))
    };
    let is_large = rw[root].shape.is_fixed() && most_elements(rw[root].shape.dims()) >= LEAST_ELEMENTS;
    if !is_large || kernels > 2 || rw.dtype_of(root).size() < 2 || !parts.iter().all(is_wide) {
        return None;
    }
    let undoing = source.undoing(rw);
    let result = undoing.iter().try_fold(rw.shape_of(root), |shape, view| view.infer(&[shape]).ok())?;
    let (mut start, mut results) = (Dim::ZERO, Vec::new());
    for part in parts {
        let end = &start + &rw[part].shape.dims()[axis];
        let bring = |&x: &InsId| {
            if x == operand {
                return Some(part);
            }
            let x = undoing.iter().try_fold(x, |x, view| rw.add(view.clone(), &[x]).ok())?;
            rw.add(Slice::of_axis(axis, &start, &end), &[x]).ok()
        };
        let operands = inputs.iter().map(bring).collect::<Option<Vec<_>>>()?;
        results.push(rw.add(Pointwise { order: result.order(), ..op.clone() }, &operands).ok()?);
        start = end;
    }
    let joined = rw.add(Concat { axis: axis as i64 }, &results).ok()?;
    if !(same_placement(&rw[joined].shape, &result) && same_placement(&result, &rw[source.producer].shape)) {
        return None;
    }
    source.redo(rw, joined)
}

/// The product that `id` shows with its rows reshaped, if its weights are a constant matrix.
fn flattened_product(rw: &Rewriter, id: InsId) -> Option<InsId> {
    let product = if matches!(rw[id].op, Op::ReshapeLazy(_)) { rw[id].inputs[0] } else { id };
    let is_plain = matches!(rw[product].op, Op::FusedDot(_))
        && rw.rank_of(product) == 2
        && (product == id || rw.has_one_user(product))
        && rw[product].shape.dims().last() == rw[id].shape.dims().last();
    (is_plain && host_literal(rw, rw[product].inputs[1]).is_some()).then_some(product)
}

/// f(y[…, :n], y[…, n:]) => f(a·w[:, :n], a·w[:, n:]), where y = a·w, as in a gated linear unit
fn split_gated_product(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let mut inputs = rw[root].inputs.clone();
    let is_slice = |id: &InsId| matches!(rw[*id].op, Op::Slice(_)) && rw.has_one_user(*id);
    let [first, second] = Vec::from_iter(inputs.iter().copied().filter(is_slice))[..] else { return None };
    let (whole, dims) = (rw[first].inputs[0], rw.dims_of(root));
    let (product, columns) = (flattened_product(rw, whole)?, dims.last()?.as_usize()?);
    let start_of =
        |slice: InsId| Some(rw[slice].op.view_offset(&rw[whole].shape).ok()? / rw.dtype_of(whole).size());
    let starts = [start_of(first)?, start_of(second)?];
    let are_halves = rw[second].inputs[0] == whole
        && rw[whole].users.len() == 2
        && rw[whole].shape.dims() == [&dims[..dims.len() - 1], &[Dim::from(2 * columns)]].concat()
        && starts[0].abs_diff(starts[1]) == columns;
    if !(are_halves && rw[root].shape.is_fixed() && most_elements(&dims) >= LEAST_ELEMENTS) {
        return None;
    }
    for (slice, start) in [first, second].into_iter().zip(starts) {
        let mut operands = rw[product].inputs.clone();
        for operand in &mut operands[1..] {
            *operand = rw.add(Slice::of_axis(1, start, start + columns), &[*operand]).ok()?;
        }
        // Weights that are a view of others would be stored as a whole.
        let all = host_literal(rw, rw[product].inputs[1])?.clone();
        let weights =
            migraphx_reference::evaluate(&rw[operands[1]].op, &[all]).and_then(|half| half.to_standard());
        operands[1] = rw.literal(weights.ok()?).ok()?;
        let half = rw.add(rw[product].op.clone(), &operands).ok()?;
        *inputs.iter_mut().find(|input| **input == slice)? =
            rw.add(ReshapeLazy { dims: dims.clone() }, &[half]).ok()?;
    }
    rw.add(rw[root].op.clone(), &inputs).ok()
}

/// f(reshape(a·w), y) => f(reshape(a)·broadcast(w), y), where y repeats along only some of the axes that the rows join
fn unflatten_product(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (mut inputs, dims) = (rw[root].inputs.clone(), rw.dims_of(root));
    let is_sole = |id: InsId| rw.has_one_user(id) && rw.rank_of(id) > 2;
    let found = |(at, &x): (usize, &InsId)| Some((at, flattened_product(rw, x).filter(|_| is_sole(x))?));
    let (position, product) =
        inputs.iter().enumerate().filter_map(found).max_by_key(|&(_, id)| rw.sequence(id))?;
    let flatten = Op::from(ReshapeLazy { dims: rw.dims_of(product) });
    if inputs.iter().all(|&x| flatten.infer(&[rw.shape_of(x)]).is_ok()) {
        return None;
    }
    let mut operands = rw[product].inputs.clone();
    for (at, operand) in operands.iter_mut().enumerate() {
        let own = rw.dims_of(*operand);
        *operand = match at {
            1 => rw.broadcast(*operand, &[&dims[..dims.len() - 2], &own].concat()),
            _ => rw.add(ReshapeLazy { dims: [&dims[..dims.len() - 1], &own[1..]].concat() }, &[*operand]),
        }
        .ok()?;
    }
    inputs[position] = rw.add(rw[product].op.clone(), &operands).ok()?;
    rw.add(rw[root].op.clone(), &inputs).ok()
}

/// f(broadcast(g(x)), y) => f(g(broadcast(x)), y), where g is an operation or two
fn inline_broadcast(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (inputs, dims) = (rw[root].inputs.clone(), rw.dims_of(root));
    let is_cheap = |id: InsId| {
        let Op::Pointwise(Pointwise { body, .. }) = &rw[id].op else { return false };
        let is_simple = |(node, _): &(Node, _)| !matches!(node, Node::Unary(..));
        body.nodes().len() <= FEW_NODES
            && body.nodes().iter().all(is_simple)
            && !body.is_identity()
            && rw[id].inputs.len() == 1
    };
    let position = inputs.iter().position(|&x| {
        matches!(rw[x].op, Op::Multibroadcast(_))
            && rw[x].shape.dims() == dims
            && [x, rw[x].inputs[0]].iter().all(|&id| rw.has_one_user(id))
            && is_cheap(rw[x].inputs[0])
    })?;
    let (operand, small) = (inputs[position], rw[inputs[position]].inputs[0]);
    let producer =
        Body { inputs: vec![rw.broadcast(rw[small].inputs[0], &dims).ok()?], ..Body::of(rw, small)? };
    let fused = Body::of(rw, root)?.fed_by(operand, &producer)?;
    let op: Op = match rw[root].op.clone() {
        Op::Pointwise(op) => Pointwise { body: fused.expr, ..op }.into(),
        Op::FusedReduce(op) => FusedReduce { body: fused.expr, ..op }.into(),
        _ => return None,
    };
    rw.add(op, &fused.inputs).ok()
}
