//! Makes one pass over memory of operators that only move pixels or tokens.

use std::collections::HashSet;

use migraphx_ir::op::{Gather, Reshape, resolve_axis};
use migraphx_ir::{Builder, DType, Dim, InsId, Op, Rewriter, Shape, Tensor, fixed_dims};

use crate::constants::ConstantFolder;
use crate::driver::{Rule, rules};

pub(crate) const RULES: &[Rule] = rules![gather_rows(folder): View | Gather];

/// A chain of more operators than this is left as it is.
const MOST_MOVES: usize = 16;

/// Whether `id` only moves whole rows, which are the runs along its last axis.
fn moves_rows(rw: &Rewriter, id: InsId) -> bool {
    let (shape, rank) = (&rw[id].shape, rw.rank_of(id));
    let keeps_last_axis = match &rw[id].op {
        Op::Transpose(transpose) => transpose.permutation.last() == Some(&(rank.wrapping_sub(1))),
        Op::Slice(slice) => {
            slice.axes.iter().all(|&axis| resolve_axis(axis, rank).is_ok_and(|axis| axis + 1 < rank))
        }
        Op::Concat(concat) => resolve_axis(concat.axis, rank).is_ok_and(|axis| axis + 1 < rank),
        Op::Reshape(_) => rank > 1,
        _ => false,
    };
    let has_same_rows =
        |&input: &InsId| rw[input].shape.is_fixed() && rw[input].shape.dims().last() == shape.dims().last();
    keeps_last_axis && rw[id].inputs.iter().all(has_same_rows)
}

/// move(…move(x)) => gather(x, rows), where the moves would make several copies, as those of shifted windows do
fn gather_rows(rw: &mut Rewriter, root: InsId, folder: &mut ConstantFolder) -> Option<InsId> {
    if !moves_rows(rw, root) || rw[root].users.iter().all(|user| moves_rows(rw, user)) {
        return None;
    }
    let (mut moves, mut sources, mut pending) = (Vec::new(), HashSet::new(), vec![root]);
    while let Some(id) = pending.pop().filter(|_| moves.len() <= MOST_MOVES) {
        if !moves_rows(rw, id) {
            sources.insert(id);
        } else if !moves.contains(&id) {
            moves.push(id);
            pending.extend(&rw[id].inputs);
        }
    }
    let count = |is_kind: fn(&Op) -> bool| moves.iter().filter(|&&id| is_kind(&rw[id].op)).count();
    let (concats, transposes) =
        (count(|op| matches!(op, Op::Concat(_))), count(|op| matches!(op, Op::Transpose(_))));
    let is_private = moves[1..].iter().all(|&id| rw[id].users.iter().all(|user| moves.contains(&user)));
    let [x] = Vec::from_iter(sources)[..] else { return None };
    if moves.len() > MOST_MOVES
        || concats == 0
        || concats + transposes < 2
        || !is_private
        || !rw[x].shape.is_standard()
    {
        return None;
    }

    // The same moves, on the numbers of the rows.
    let with_one_column = |id: InsId| {
        let mut lens = fixed_dims(rw[id].shape.dims())?;
        *lens.last_mut()? = 1;
        Some(lens)
    };
    let lens = with_one_column(x)?;
    let rows = i32::try_from(lens.iter().product::<usize>()).ok()?;
    let mut numbers = vec![(x, Tensor::from_slice(&lens, &Vec::from_iter(0..rows)).ok()?)];
    moves.sort_by_key(|&id| rw.sequence(id));
    for id in moves {
        let of = |input: &InsId| Some(numbers.iter().find(|(id, _)| id == input)?.1.clone());
        let operands = rw[id].inputs.iter().map(of).collect::<Option<Vec<_>>>()?;
        let op = match &rw[id].op {
            Op::Reshape(_) => {
                Reshape { dims: with_one_column(id)?.into_iter().map(Dim::from).collect() }.into()
            }
            op => op.clone(),
        };
        numbers.push((id, folder.fold(rw, &op, &operands)?));
    }
    let (picked, dims) = (numbers.pop()?.1.to_standard().ok()?, rw.dims_of(root));
    let picked = picked.view(Shape::of(DType::I32, &[picked.layout().elements()]), 0).ok()?;
    let inputs =
        [rw.reshape(x, &[i64::from(rows).into(), dims.last()?.clone()]).ok()?, rw.literal(picked).ok()?];
    rw.add(Gather { axis: 0 }, &inputs).and_then(|gathered| rw.reshape(gathered, &dims)).ok()
}
