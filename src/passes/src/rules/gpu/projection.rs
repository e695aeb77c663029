//! Joins a decoder's products with the norms before them and the gates after them.

use migraphx_ir::op::{FusedReduce, Projection, ReshapeLazy};
use migraphx_ir::{Builder, DType, Expr, InsId, Op, Rewriter};

use crate::driver::{Rule, rules};
use crate::matching::host_literal;

pub(crate) const RULES: &[Rule] = rules![
    product_as_projection: Contraction,
    absorb_gate: Contraction,
    absorb_norm: Contraction,
];

/// fused_dot(a, weights, …) => projection(a, weights, …), for 16-bit floats, and likewise for 4-bit weights
fn product_as_projection(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (block, epilogue) = match &rw[root].op {
        Op::FusedDot(op) => (0, op.epilogue.clone()),
        Op::FusedBlockDot(op) => (op.product.block, op.epilogue.clone()),
        _ => return None,
    };
    let inputs = rw[root].inputs.clone();
    host_literal(rw, inputs[1])?;
    if !matches!(rw.dtype_of(inputs[0]), DType::F16 | DType::BF16) || rw.rank_of(root) != 2 {
        return None;
    }
    rw.add(Projection { block, epilogue, ..Projection::default() }, &inputs).ok()
}

/// What `id` is a reshaped form of, if only one instruction reads it that way.
fn sole_source(rw: &Rewriter, mut id: InsId) -> Option<InsId> {
    while rw.has_one_user(id) {
        if !matches!(rw[id].op, Op::ReshapeLazy(_)) {
            return Some(id);
        }
        id = rw[id].inputs[0];
    }
    None
}

/// The projection `id`, if it has neither a prologue nor a gate.
fn plain_projection(rw: &Rewriter, id: InsId) -> Option<Projection> {
    match &rw[id].op {
        Op::Projection(op) if op.prologue_inputs == 0 && !op.gated => Some(op.clone()),
        _ => None,
    }
}

/// projection(a, w₁, projection(a, w₂)) => projection(a, w₁, w₂)
fn absorb_gate(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (op, inputs) = (plain_projection(rw, root)?, rw[root].inputs.clone());
    let (factors, extras) = inputs.split_at(op.weights(0).end);
    let (position, gate, gate_op) = extras.iter().enumerate().find_map(|(position, &extra)| {
        let gate = sole_source(rw, extra).filter(|&gate| rw[gate].shape == rw[extra].shape)?;
        let gate_op = plain_projection(rw, gate)?;
        let is_alike = gate_op.block == op.block && rw[gate].inputs[0] == factors[0];
        is_alike.then_some((position, gate, gate_op))
    })?;
    let (gate_weights, gate_extras) = rw[gate].inputs[1..].split_at(factors.len() - 1);
    let own_extras = [&extras[..position], &extras[position + 1..]].concat();
    // The inputs become: the product, the gate's product, this one's other extras, and the gate's extras.
    let epilogue = Expr::build(|whole| {
        let gated = whole.inline(&gate_op.epilogue, |whole, index, dtype| {
            whole.input(if index == 0 { 1 } else { 1 + own_extras.len() + index }, dtype)
        });
        whole.inline(&op.epilogue, |whole, index, dtype| match index {
            0 => whole.input(0, dtype),
            _ if index == position + 1 => gated,
            _ => whole.input(index + usize::from(index <= position), dtype),
        })
    });
    let operands = [factors, gate_weights, &own_extras, gate_extras].concat();
    rw.add(Projection { gated: true, epilogue, ..op }, &operands).ok()
}

/// projection(fused_reduce(x, …), …) => projection(x, …), where that normalises rows which nothing else reads
fn absorb_norm(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (Op::Projection(op @ Projection { prologue_inputs: 0, .. }), mut inputs) =
        (rw[root].op.clone(), rw[root].inputs.clone())
    else {
        return None;
    };
    let (norm, dims) = (sole_source(rw, inputs[0])?, rw.dims_of(inputs[0]));
    let Op::FusedReduce(FusedReduce { axes, body, collapse: false, .. }) = rw[norm].op.clone() else {
        return None;
    };
    if axes != [rw.rank_of(norm) - 1] || rw[norm].shape.dims().last() != dims.last() {
        return None;
    }
    let operands = rw[norm].inputs.clone().into_iter();
    let rows = operands
        .map(|x| rw.add(ReshapeLazy { dims: dims.clone() }, &[x]).ok())
        .collect::<Option<Vec<_>>>()?;
    let after_weights = op.further_inputs().start;
    inputs[0] = rows[0];
    inputs.splice(after_weights..after_weights, rows[1..].iter().copied());
    rw.add(Projection { prologue: body, prologue_inputs: rows.len(), ..op }, &inputs).ok()
}
