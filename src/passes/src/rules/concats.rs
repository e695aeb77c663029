//! Shortens chains of concats, pads and slices.

use migraphx_ir::op::{Concat, Pad, PadMode, resolve_axes, resolve_axis};
use migraphx_ir::{Binary, Builder, Dim, InsId, Op, Reduction, Rewriter, Symbol};

use crate::driver::{Rule, rules};
use crate::matching::uniform;

pub(crate) const RULES: &[Rule] = rules![
    tidy_concat: Gather,
    rejoin_slices: Gather,
    extreme_of_concat: Reduce,
    concat_as_pad: Gather,
    crop_pad: View,
    merge_pads: Gather,
];

/// One pointwise kernel takes the extreme of this many tensors.
const MOST_PARTS: usize = 4;

/// The axis that `id` joins its inputs along, if it is a concat.
fn axis_of(rw: &Rewriter, id: InsId) -> Option<usize> {
    let Op::Concat(concat) = &rw[id].op else { return None };
    resolve_axis(concat.axis, rw.rank_of(id)).ok()
}

/// Whether `size` is `other`, or a symbol that stands for it.
fn stands_for(rw: &Rewriter, size: &Dim, other: &Dim) -> bool {
    let defines = |symbol: &Symbol, op: &Op| {
        matches!(op, Op::BindSizes(op) if op.binds.iter().zip(&op.values).any(|pair| pair == (symbol, other)))
            && (symbol.min, symbol.max) == other.bounds()
    };
    size == other
        || size.as_symbol().is_some_and(|symbol| rw.iter().any(|(_, each)| defines(symbol, &each.op)))
}

/// concat(x) => x; concat(a, concat(b, c), empty) => concat(a, b, c)
fn tidy_concat(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let axis = axis_of(rw, root)?;
    let pieces = |&input: &InsId| {
        if rw[input].shape.dims()[axis].is(0) {
            Vec::new()
        } else if axis_of(rw, input) == Some(axis) && rw[input].users.len() == 1 {
            rw[input].inputs.clone()
        } else {
            vec![input]
        }
    };
    match rw[root].inputs.iter().flat_map(pieces).collect::<Vec<_>>().as_slice() {
        [only] => Some(*only),
        pieces if pieces.is_empty() || pieces == rw[root].inputs => None,
        pieces => rw.add(Concat { axis: axis as i64 }, pieces).ok(),
    }
}

/// concat(…, x[:n], x[n:], …) => concat(…, x, …)
fn rejoin_slices(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let Op::Concat(concat) = rw[root].op.clone() else { return None };
    let (axis, mut inputs) = (resolve_axis(concat.axis, rw.rank_of(root)).ok()?, rw[root].inputs.clone());
    // What `id` is a slice of along that axis alone, and where it starts and ends there.
    let range_of = |id: InsId| {
        let (Op::Slice(_), &[x]) = (&rw[id].op, rw[id].inputs.as_slice()) else { return None };
        let (own, whole) = (rw[id].shape.layout().ok()?, rw[x].shape.layout().ok()?);
        let is_along_axis =
            (0..own.lens.len()).all(|other| other == axis || own.lens[other] == whole.lens[other]);
        let step = Some(whole.strides[axis] * rw.dtype_of(x).size())
            .filter(|_| is_along_axis && !rw[id].op.has_symbols())?;
        let start = rw[id].op.view_offset(&rw[x].shape).ok()?.checked_div(step)?;
        Some((x, start, start + own.lens[axis], whole.lens[axis]))
    };
    let (at, x) = inputs.windows(2).enumerate().find_map(|(at, pair)| {
        let ((x, start, middle, len), second) = (range_of(pair[0])?, range_of(pair[1])?);
        (start == 0 && second == (x, middle, len, len)).then_some((at, x))
    })?;
    inputs.splice(at..at + 2, [x]);
    rw.add(concat, &inputs).ok()
}

/// reduce_max(concat(a, b, …)) => max(a, b, …), where each has one element along that axis; and likewise min
fn extreme_of_concat(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (Op::Reduce(reduce), &[joined]) = (&rw[root].op, rw[root].inputs.as_slice()) else { return None };
    let extreme = match reduce.kind {
        Reduction::Max => Binary::Max,
        Reduction::Min => Binary::Min,
        _ => return None,
    };
    let (axis, parts) = (axis_of(rw, joined)?, rw[joined].inputs.clone());
    let is_along_axis = resolve_axes(&reduce.axes, rw.rank_of(joined)).ok()? == [axis];
    if !is_along_axis
        || parts.len() > MOST_PARTS
        || parts.iter().any(|&part| rw[part].shape.dims() != rw[root].shape.dims())
    {
        return None;
    }
    parts[1..].iter().try_fold(parts[0], |so_far, &part| rw.add(extreme, &[so_far, part]).ok())
}

/// concat(zeros, x, zeros) => pad(x), where the length varies. A concat needs another kernel when a part is empty.
fn concat_as_pad(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (axis, rank, parts) = (axis_of(rw, root)?, rw.rank_of(root), &rw[root].inputs);
    if rw[root].shape.dims()[axis].as_const().is_some() {
        return None;
    }
    let is_data = |&part: &InsId| uniform(rw, part).is_none_or(|value| value.to_bits() != 0);
    let at = parts.iter().position(is_data).filter(|&at| !parts[at + 1..].iter().any(is_data))?;
    let length = |zeros: &[InsId]| Dim::sum(zeros.iter().map(|&part| &rw[part].shape.dims()[axis]));
    let (x, mut pads) = (parts[at], vec![Dim::ZERO; 2 * rank]);
    // Where the other sizes may differ, the concat stays to report that.
    let agrees = |part: InsId, other: usize| {
        other == axis || stands_for(rw, &rw[part].shape.dims()[other], &rw[x].shape.dims()[other])
    };
    if !parts.iter().all(|&part| (0..rank).all(|other| agrees(part, other))) {
        return None;
    }
    (pads[axis], pads[rank + axis]) = (length(&parts[..at]), length(&parts[at + 1..]));
    rw.add(Pad { pads, ..Pad::default() }, &[x]).ok()
}

/// The operator and the input of the pad with a constant that `reader` alone reads.
fn constant_pad_before(rw: &Rewriter, reader: InsId) -> Option<(Pad, InsId)> {
    let padded = *rw[reader].inputs.first()?;
    let Op::Pad(pad) = &rw[padded].op else { return None };
    (pad.mode == PadMode::Constant && rw.has_one_user(padded)).then(|| (pad.clone(), rw[padded].inputs[0]))
}

/// slice(pad(x)) => pad(x), by less
fn crop_pad(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let Op::Slice(slice) = &rw[root].op else { return None };
    let ((mut pad, x), rank) = (constant_pad_before(rw, root)?, rw.rank_of(root));
    for (axis, start, length) in slice.ranges(&rw[rw[root].inputs[0]].shape).ok()? {
        pad.pads[axis] = &pad.pads[axis] - start;
        pad.pads[rank + axis] = length - &pad.pads[axis] - &rw[x].shape.dims()[axis];
    }
    rw.add(pad, &[x]).ok()
}

/// pad(pad(x)) => pad(x), with one constant and on different axes
fn merge_pads(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let Op::Pad(outer) = &rw[root].op else { return None };
    let ((inner, x), rank) = (constant_pad_before(rw, root)?, rw.rank_of(root));
    let leaves = |pad: &Pad, axis: usize| pad.pads[axis].is(0) && pad.pads[rank + axis].is(0);
    let is_alike = outer.mode == inner.mode && outer.value.to_bits() == inner.value.to_bits();
    if !is_alike || !(0..rank).all(|axis| leaves(outer, axis) || leaves(&inner, axis)) {
        return None;
    }
    let pads = outer.pads.iter().zip(&inner.pads).map(|(outer, inner)| outer + inner).collect();
    rw.add(Pad { pads, ..inner }, &[x]).ok()
}
