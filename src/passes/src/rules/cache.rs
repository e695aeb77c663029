//! Recognises attention over a key/value cache, however an exporter has spelled it.

use migraphx_ir::op::{
    AttentionInputs, CachedAttention, Concat, DimensionValues, GetTupleElem, Slice, resolve_axis,
};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Op, Rewriter, Unary};

use crate::driver::{Rule, rules};
use crate::matching::{first_along, operand_orders, unbroadcast};

pub(crate) const RULES: &[Rule] =
    rules![share_heads: Attention, append_to_cache: Attention, absorb_rotary: Attention];

/// What `x` [B, H, T, D] repeats each head of.
fn unrepeated(rw: &mut Rewriter, x: InsId) -> Option<InsId> {
    let spread = if matches!(rw[x].op, Op::Reshape(_)) { rw[x].inputs[0] } else { x };
    let (mut single, mut repeated) = (rw.dims_of(unbroadcast(rw, spread)), rw.dims_of(spread));
    // The copies are an axis after the heads, or the heads themselves if there was only one.
    let axis = single.len().checked_sub(3).filter(|axis| (1..=2).contains(axis))?;
    if !single[axis].is(1) || repeated[axis].as_const()? < 2 {
        return None;
    }
    repeated[axis] = Dim::ONE;
    let dims = rw.dims_of(x);
    if repeated != single || single[0] != dims[0] || single[axis + 1..] != dims[2..] {
        return None;
    }
    if axis == 2 {
        single.remove(axis);
    }
    let source = unbroadcast(rw, spread);
    match (&rw[source].op, rw[source].inputs.first()) {
        (Op::Reshape(_), Some(&heads)) if rw[heads].shape.dims() == single => Some(heads),
        _ => rw.reshape(source, &single).ok(),
    }
}

/// attention(q, repeat(k), repeat(v)) => attention(q, k, v), which shares each head of keys among a group of queries
fn share_heads(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let Op::Attention(op) = rw[root].op.clone() else { return None };
    let mut inputs = rw[root].inputs.clone();
    for x in &mut inputs[1..3] {
        *x = unrepeated(rw, *x)?;
    }
    rw.add(op, &inputs).ok()
}

/// Keys or values that are a cache with some new ones.
struct Cached {
    past: InsId,
    new: InsId,
    /// Where the new ones go, unless that is the end.
    starts: Option<InsId>,
}

impl Cached {
    fn of(rw: &Rewriter, x: InsId) -> Option<Self> {
        let cached = match (&rw[x].op, rw[x].inputs.as_slice()) {
            (Op::Concat(Concat { axis }), &[past, new]) if resolve_axis(*axis, 4).ok()? == 2 => {
                Self { past, new, starts: None }
            }
            (Op::UpdateSlice(op), &[past, starts, new]) if op.axis == 2 => {
                Self { past, new, starts: Some(starts) }
            }
            _ => return None,
        };
        let is_conversion = matches!(rw[cached.past].op, Op::Convert(_) | Op::Cast(_));
        let source = if is_conversion { rw[cached.past].inputs[0] } else { cached.past };
        matches!(rw[source].op, Op::Parameter(_)).then_some(cached)
    }
}

/// attention(q, concat(past, k), concat(past, v)) => cached_attention(q, k, v, pasts), and likewise for update_slice
fn append_to_cache(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (Op::Attention(attention), inputs) = (rw[root].op.clone(), rw[root].inputs.clone()) else {
        return None;
    };
    let (keys, values) = (Cached::of(rw, inputs[1])?, Cached::of(rw, inputs[2])?);
    let [batch, _, queries, _] = <[Dim; 4]>::try_from(rw.dims_of(root)).ok()?;
    let adds_queries = [keys.new, values.new].iter().all(|&new| rw[new].shape.dims()[2] == queries);
    if !adds_queries || keys.starts != values.starts || inputs[1] == inputs[2] {
        return None;
    }
    let AttentionInputs { bias, mask, lengths } = AttentionInputs::of(inputs.iter().map(|&x| rw.dtype_of(x)));
    let (capacity, column) = (rw.dims_of(inputs[1])[2].clone(), [batch, Dim::ONE]);
    let size = |rw: &mut Rewriter, size: &Dim| {
        let value = rw.add(DimensionValues { values: vec![size.clone()], lens: vec![1, 1] }, &[]).ok()?;
        rw.broadcast(value, &column).ok()
    };
    let starts = match keys.starts {
        Some(starts) => rw.reshape(starts, &column).ok()?,
        None => size(rw, &rw.dims_of(keys.past)[2])?,
    };
    let lengths = match lengths.map(|at| inputs[at]) {
        Some(lengths) if rw[lengths].shape.repeats_along(1) || rw[lengths].shape.dims()[1].is(1) => {
            let lengths = first_along(rw, lengths, &[1])?;
            rw.reshape(lengths, &column).and_then(|lengths| rw.cast(lengths, DType::I64)).ok()?
        }
        Some(_) => return None,
        None => size(rw, &capacity)?,
    };
    let positions = rw.add(Concat { axis: 1 }, &[starts, lengths]).ok()?;
    let mut operands = vec![inputs[0], keys.new, values.new, keys.past, values.past, positions];
    operands.extend([bias, mask].into_iter().flatten().map(|at| inputs[at]));
    let results = rw.add(CachedAttention::scoring_as(&attention, capacity), &operands).ok()?;
    for index in [1, 2] {
        let cache = rw.add(GetTupleElem { index }, &[results]).ok()?;
        rw.also_replace(inputs[index], cache);
    }
    rw.add(GetTupleElem { index: 0 }, &[results]).and_then(|y| rw.transpose(y, &[0, 2, 1, 3])).ok()
}

/// Whether `id` is the features `start..end` of `x`.
fn is_features(rw: &Rewriter, id: InsId, x: InsId, [start, end]: [usize; 2]) -> bool {
    let (Op::Slice(Slice { .. }), &[source]) = (&rw[id].op, rw[id].inputs.as_slice()) else { return false };
    let (part, whole) = (&rw[id].shape, &rw[x].shape);
    let offset = rw[id].op.view_offset(whole).ok();
    source == x
        && part.dims()[..3] == whole.dims()[..3]
        && part.dims()[3].as_usize() == Some(end - start)
        && offset == whole.strides()[3].as_usize().map(|stride| stride * start * whole.dtype().size())
}

/// (x, [cos, sin]), if `id` is x · cos + concat(-x₂, x₁) · sin for the halves x₁ and x₂ of each head.
fn unrotated(rw: &Rewriter, id: InsId) -> Option<(InsId, [InsId; 2])> {
    let depth = rw[id].shape.dims()[3].as_usize().filter(|depth| depth.is_multiple_of(2))?;
    let is_turned = |turned: InsId, x: InsId| {
        let (Op::Concat(Concat { axis: 3 | -1 }), &[negated, first]) =
            (&rw[turned].op, rw[turned].inputs.as_slice())
        else {
            return false;
        };
        let is_second = |[second]: [InsId; 1]| is_features(rw, second, x, [depth / 2, depth]);
        rw.args_of(negated, Unary::Neg).is_some_and(is_second) && is_features(rw, first, x, [0, depth / 2])
    };
    operand_orders(rw, id, Binary::Add).find_map(|[plain, crossed]| {
        operand_orders(rw, plain, Binary::Mul).find_map(|[x, cos]| {
            let [_, sin] =
                operand_orders(rw, crossed, Binary::Mul).find(|&[turned, _]| is_turned(turned, x))?;
            Some((x, [cos, sin]))
        })
    })
}

/// cached_attention(rotary(q), rotary(k), …) => cached_attention(q, k, …, cos, sin)
fn absorb_rotary(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let Op::CachedAttention(op @ CachedAttention { rotary: false, .. }) = rw[root].op.clone() else {
        return None;
    };
    let mut inputs = rw[root].inputs.clone();
    let ((q, angles), (k, key_angles)) = (unrotated(rw, inputs[0])?, unrotated(rw, inputs[1])?);
    // The keys have fewer heads, so they get the same tables through other broadcasts.
    let table_of = |angles: InsId| match rw[angles].op {
        Op::Multibroadcast(_) => rw[angles].inputs[0],
        _ => angles,
    };
    let is_per_token = |angles: InsId| {
        matches!(rw[table_of(angles)].shape.dims(), [.., heads, _, _] if heads.is(1))
            || rw.rank_of(table_of(angles)) < 3
    };
    if angles.map(table_of) != key_angles.map(table_of) || !angles.into_iter().all(is_per_token) {
        return None;
    }
    let angles = angles.map(table_of);
    let [batch, _, queries, depth] = <[Dim; 4]>::try_from(rw.dims_of(q)).ok()?;
    let pairs = depth.div_floor(&2.into());
    let mut halves = Vec::new();
    for table in angles {
        let dims = [vec![Dim::ONE; 4 - rw.rank_of(table)], rw.dims_of(table)].concat();
        let [rows, _, tokens, width] = <[Dim; 4]>::try_from(dims).ok()?;
        if width != depth {
            return None;
        }
        let split = rw.reshape(table, &[rows, tokens, 2.into(), pairs.clone()]).ok()?;
        halves.push(rw.broadcast(split, &[batch.clone(), queries.clone(), 2.into(), pairs.clone()]).ok()?);
    }
    inputs.splice(..2, [q, k]);
    inputs.splice(CachedAttention::POSITIONS + 1..CachedAttention::POSITIONS + 1, halves);
    rw.add(CachedAttention { rotary: true, ..op }, &inputs).ok()
}
