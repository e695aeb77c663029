//! Makes fewer passes over memory of operators that only move pixels or tokens.

use std::collections::HashSet;

use migraphx_ir::op::{Concat, Convolution, Gather, PaddingMode, Reshape, resolve_axis};
use migraphx_ir::{Builder, DType, Dim, InsId, Op, Result, Rewriter, Scalar, Shape, Tensor, fixed_dims};

use crate::constants::{ConstantFolder, Magnitudes, copyable_literal};
use crate::driver::{Rule, rules};
use crate::matching::{host_literal, most_elements};

pub(crate) const RULES: &[Rule] =
    rules![convolve_before_upsampling: Contraction, gather_rows(folder): View | Gather];

/// With fewer multiplications than this, four kernels cost more than they save.
const LEAST_WORK: u128 = 1 << 31;
/// A chain of more operators than this is left as it is.
const MOST_MOVES: usize = 16;

/// What `id` is, with each element along `axis` there twice.
fn doubled_along(rw: &Rewriter, id: InsId, axis: usize) -> Option<InsId> {
    let (Op::Gather(gather), &[x, indices]) = (&rw[id].op, rw[id].inputs.as_slice()) else { return None };
    let (indices, len) = (host_literal(rw, indices)?, rw.dims_of(x).get(axis)?.as_usize()?);
    let is_doubling = resolve_axis(gather.axis, rw.rank_of(x)).ok()? == axis
        && indices.lens() == [2 * len]
        && indices.scalars().ok()?.map(Scalar::to_i128).eq((0..2 * len as i128).map(|at| at / 2));
    (is_doubling && rw.has_one_user(id)).then_some(x)
}

/// convolution(upsample(x), w) => the four phases' convolution(x, w') interleaved, for 3 by 3 taps and a factor of 2
///
/// Of the three taps along an axis, two read copies of one pixel, so w' has their sum. That leaves four products of nine. It
/// changes rounding, and is only for half, whose sums are floats and cannot overflow. An infinity reaches the same results, though
/// it may stay one where opposite taps made it NaN.
fn convolve_before_upsampling(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (Op::Convolution(op), &[upsampled, w]) = (&rw[root].op, rw[root].inputs.as_slice()) else {
        return None;
    };
    let weights = copyable_literal(rw, w)?.clone();
    let is_plain = op.padding_mode == PaddingMode::Explicit
        && [&op.padding, &op.stride, &op.dilation].into_iter().flatten().all(|&value| value == 1)
        && op.group == 1;
    let &[filters, channels, 3, 3] = weights.lens() else { return None };
    let is_large = most_elements(rw[root].shape.dims()).saturating_mul(9 * channels as u128) >= LEAST_WORK;
    if !(is_plain && is_large && weights.dtype() == DType::F16 && filters.is_multiple_of(16)) {
        return None;
    }
    let x = [[2, 3], [3, 2]]
        .into_iter()
        .find_map(|[a, b]| doubled_along(rw, doubled_along(rw, upsampled, a)?, b))?;
    let sizes = Magnitudes::of(&weights)?;
    if !(rw[x].shape.is_fixed() && sizes.are_finite && 4.0 * sizes.greatest <= DType::F16.max_finite()) {
        return None;
    }
    by_phase(rw, x, &weights).ok()
}

fn by_phase(rw: &mut Rewriter, x: InsId, weights: &Tensor) -> Result<InsId> {
    let (dims, values) = (rw.dims_of(x), weights.to_f64()?);
    let (filters, one) = (Dim::from(weights.lens()[0]), Dim::from(1usize));
    let [images, height, width] = [0, 2, 3].map(|axis| dims[axis].clone());
    // By phase and new tap, the old taps that read its pixel.
    let merged_taps: [[&[usize]; 2]; 2] = [[&[0], &[1, 2]], [&[0, 1], &[2]]];
    let mut lines = Vec::new();
    for phase_y in 0..2 {
        let mut pixels = Vec::new();
        for phase_x in 0..2 {
            let merge = |taps: &[f64; 9]| {
                [0, 1, 2, 3].map(|tap: usize| {
                    let (ys, xs) = (merged_taps[phase_y][tap / 2], merged_taps[phase_x][tap % 2]);
                    Scalar::Float(ys.iter().flat_map(|y| xs.iter().map(move |x| taps[3 * y + x])).sum())
                })
            };
            let shape = Shape::of(weights.dtype(), &[weights.lens()[0], weights.lens()[1], 2, 2]);
            let merged =
                rw.literal(Tensor::from_scalars(shape, values.as_chunks().0.iter().flat_map(merge))?)?;
            let padding = vec![1 - phase_y, 1 - phase_x, phase_y, phase_x];
            let op =
                Convolution { padding, stride: vec![1; 2], dilation: vec![1; 2], ..Convolution::default() };
            let phase = rw.add(op, &[x, merged]).and_then(|phase| rw.transpose(phase, &[0, 2, 3, 1]))?;
            pixels
                .push(rw.reshape(phase, &[&images, &height, &one, &width, &one, &filters].map(Dim::clone))?);
        }
        lines.push(rw.add(Concat { axis: 4 }, &pixels)?);
    }
    let whole = rw.add(Concat { axis: 2 }, &lines)?;
    let image = rw.reshape(whole, &[images, &height + &height, &width + &width, filters])?;
    rw.transpose(image, &[0, 3, 1, 2])
}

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

#[cfg(test)]
mod tests {
    use migraphx_ir::Module;

    use super::*;

    #[test]
    fn the_phases_give_what_convolving_the_upsampled_image_does() {
        // Small integers make every sum exact.
        let tensor = |lens: &[usize]| {
            let values =
                (0..lens.iter().product::<usize>()).map(|at| Scalar::Float((at * at % 7) as f64 - 3.0));
            Tensor::from_scalars(Shape::of(DType::F16, lens), values).unwrap()
        };
        let (image, weights, mut module) =
            (tensor(&[2, 3, 4, 5]), tensor(&[6, 3, 3, 3]), Module::new("main"));
        let x = module.add_parameter("x", image.shape().clone()).unwrap();
        let upsampled = [(2, 4i64), (3, 5)].into_iter().fold(x, |x, (axis, len)| {
            let indices =
                Tensor::from_slice(&[2 * len as usize], &Vec::from_iter((0..2 * len).map(|at| at / 2)));
            let indices = module.literal(indices.unwrap()).unwrap();
            module.add(Gather { axis }, &[x, indices]).unwrap()
        });
        let op = Convolution {
            padding: vec![1; 4],
            stride: vec![1; 2],
            dilation: vec![1; 2],
            ..Convolution::default()
        };
        let w = module.literal(weights.clone()).unwrap();
        let root = module.add(op, &[upsampled, w]).unwrap();
        module.add_return(&[root]).unwrap();
        let result = |module: &Module| {
            let results = migraphx_reference::run(module, std::slice::from_ref(&image), &mut |_, _| Ok(()));
            results.unwrap()[0].to_f64().unwrap()
        };
        let expected = result(&module);
        module.rewrite(root, |rw| by_phase(rw, x, &weights).map(Some)).unwrap();
        assert!(!module.contains(upsampled));
        assert_eq!(result(&module), expected);
    }
}
