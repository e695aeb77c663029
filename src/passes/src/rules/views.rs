//! Shortens chains of views, and turns copies that only select or reorder into views.

use migraphx_ir::op::{Multibroadcast, Reshape, Slice, reshaped_view, resolve_axis};
use migraphx_ir::{Builder, Dim, InsId, Layout, Op, Rewriter, Scalar, Shape};

use crate::driver::{Rule, rules};
use crate::matching::{host_literal, same_placement};

pub(crate) const RULES: &[Rule] = rules![
    drop_no_op: View | Gather | Pointwise,
    as_reshape: View,
    shorten_chain: View | Gather,
    gather_of_range: Gather,
    gather_of_everything: Gather,
    gather_before_conversion: Gather,
];

/// How far back a chain of views is followed.
const CHAIN_LENGTH: usize = 6;

/// op(x) => x, where op keeps every element in its place
fn drop_no_op(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let x = *rw[root].inputs.first()?;
    let keeps_order = match &rw[root].op {
        Op::Identity(_) | Op::Contiguous(_) | Op::ToLayout(_) => true,
        Op::Slice(_) | Op::Step(_) | Op::Multibroadcast(_) | Op::Broadcast(_) | Op::Reshape(_) => true,
        Op::Transpose(transpose) => transpose.permutation.is_sorted(),
        Op::Pad(pad) => pad.pads.iter().all(|amount| amount.is(0)),
        Op::Pointwise(fused) => fused.body.is_identity(),
        _ => false,
    };
    (keeps_order && rw[x].shape.dims() == rw[root].shape.dims()).then_some(x)
}

/// view(x) => reshape(x), where it only changes the sizes. Lowering makes it a view again.
fn as_reshape(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    match rw[root].op {
        Op::Squeeze(_) | Op::Unsqueeze(_) | Op::ReshapeLazy(_) => {}
        Op::Broadcast(_) | Op::Multibroadcast(_)
            if rw[root].shape.elements() == rw[rw[root].inputs[0]].shape.elements() => {}
        _ => return None,
    }
    rw.add(Reshape { dims: rw.dims_of(root) }, &[rw[root].inputs[0]]).ok()
}

/// view(…view(x)) => reshape(x), transpose(x) or multibroadcast(x), where one of those does the same
fn shorten_chain(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let rearranges = |id: &InsId| {
        matches!(rw[*id].op, Op::Transpose(_) | Op::Reshape(_) | Op::Broadcast(_) | Op::Multibroadcast(_))
    };
    let links = std::iter::successors(Some(root), |&id| rw[id].inputs.first().copied());
    let chain: Vec<InsId> = links.take(CHAIN_LENGTH).take_while(rearranges).collect();
    (2..=chain.len()).rev().find_map(|length| {
        let source = rw[chain[length - 1]].inputs[0];
        // Strides over a row-major source say which element each position reads.
        let start = rw[source].shape.standard();
        let end =
            chain[..length].iter().rev().try_fold(start.clone(), |shape, &link| match &rw[link].op {
                Op::Reshape(_) => reshaped_view(&shape, rw[link].shape.dims()),
                op => op.infer(&[shape]).ok(),
            })?;
        // A size of 0 or 1 has stride 0 wherever it goes, but only 1 can be broadcast along another axis.
        let may_be_empty = start.dims().iter().any(|dim| dim.bounds() == (0, 1));
        // A broadcast takes sizes that may be equal to be so, which a reshape does not promise.
        let only_broadcasts =
            chain[..length].iter().all(|&link| matches!(rw[link].op, Op::Multibroadcast(_)));
        let mut aligned = start.dims().iter().rev().zip(end.dims().iter().rev());
        let may_broadcast =
            !may_be_empty && (only_broadcasts || aligned.all(|(from, to)| from.is(1) || from == to));
        let broadcast = Op::from(Multibroadcast::to(end.dims()));
        if end.is_standard() && end.elements() == start.elements() {
            rw.reshape(source, end.dims()).ok()
        } else if let Some(permutation) = permutation_between(&start, &end) {
            rw.transpose(source, &permutation).ok()
        } else if may_broadcast && broadcast.infer(&[start]).is_ok_and(|shape| same_placement(&shape, &end)) {
            rw.add(broadcast, &[source]).ok()
        } else {
            None
        }
    })
}

/// The transpose that turns `from` into `to`, if there is one.
fn permutation_between(from: &Shape, to: &Shape) -> Option<Vec<usize>> {
    let mut permutation = Vec::new();
    for (dim, stride) in to.dims().iter().zip(to.strides()) {
        let matches =
            |axis: &usize| from.dims()[*axis] == *dim && (dim.is(1) || from.strides()[*axis] == *stride);
        permutation.push((0..from.rank()).filter(|axis| !permutation.contains(axis)).find(matches)?);
    }
    (permutation.len() == from.rank()).then_some(permutation)
}

/// gather(x, [i, i + 1, …]) => reshape(slice(x))
fn gather_of_range(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (Op::Gather(gather), &[data, indices]) = (&rw[root].op, rw[root].inputs.as_slice()) else {
        return None;
    };
    let axis = resolve_axis(gather.axis, rw.rank_of(data)).ok()?;
    let indices = host_literal(rw, indices)?.clone();
    let mut values = indices.scalars().ok()?.map(Scalar::to_i128).peekable();
    let (count, first) = (i64::try_from(values.len()).ok()?, i64::try_from(*values.peek()?).ok()?);
    let (len, end) = (rw.dims_of(data)[axis].clone(), first.checked_add(count)?);
    // An index that may be out of range must stay an error.
    let inside = if first < 0 { end <= 0 && first >= -len.bounds().0 } else { end <= len.bounds().0 };
    if !(inside && values.eq(i128::from(first)..end.into())) {
        return None;
    }
    let start = if first < 0 { len + first } else { Dim::from(first) };
    let range = rw.add(Slice::of_axis(axis, &start, &start + count), &[data]).ok()?;
    rw.reshape(range, &rw.dims_of(root)).ok()
}

/// gathernd(x, every index in order) => reshape(x). Exporters write advanced indexing of masks like this.
fn gather_of_everything(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (Op::GatherNd(gather), &[data, indices]) = (&rw[root].op, rw[root].inputs.as_slice()) else {
        return None;
    };
    let indices = host_literal(rw, indices).filter(|_| gather.batch_dims == 0)?;
    let indexed =
        Layout::row_major(&migraphx_ir::fixed_dims(&rw[data].shape.dims()[..*indices.lens().last()?])?);
    let coordinates =
        |flat: usize| indexed.lens.iter().zip(&indexed.strides).map(move |(len, stride)| flat / stride % len);
    let in_order = (0..indexed.elements()).flat_map(coordinates).map(|coordinate| coordinate as i128);
    let same_size = rw[root].shape.elements() == rw[data].shape.elements();
    if !(same_size && indices.scalars().ok()?.map(Scalar::to_i128).eq(in_order)) {
        return None;
    }
    rw.reshape(data, &rw.dims_of(root)).ok()
}

/// gather(convert(x), i) => convert(gather(x, i)), for one index. A loop would convert all of x in each iteration.
fn gather_before_conversion(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (Op::Gather(_), &[data, index]) = (&rw[root].op, rw[root].inputs.as_slice()) else { return None };
    let is_conversion = matches!(rw[data].op, Op::Convert(_) | Op::Cast(_));
    if !(is_conversion && rw[data].users.len() == 1 && rw[index].shape.elements().is(1)) {
        return None;
    }
    let gathered = rw.add(rw[root].op.clone(), &[rw[data].inputs[0], index]).ok()?;
    rw.add(rw[data].op.clone(), &[gathered]).ok()
}
