//! Sorting, selecting and searching trees.

use migraphx_ir::op::{NonMaxSuppression, TopK, TreeEnsemble, Unique, resolve_axis};
use migraphx_ir::{Binary, DType, Layout, Result, Scalar, Shape, Tensor, ensure};

use crate::scan::map_lines;

/// A number of 65 bits that orders the values of one type, with NaN after all numbers.
fn rank(value: Scalar) -> i128 {
    match value {
        Scalar::Int(whole) => whole,
        Scalar::Float(x) if x.is_nan() => i64::MAX.into(),
        Scalar::Float(x) => i128::from(x.abs().to_bits()) * if x < 0.0 { -1 } else { 1 },
    }
}

/// The positions of the `k` largest or least of some (position, value) pairs, in order. The first of equals leads.
fn best(values: impl Iterator<Item = (usize, Scalar)>, k: usize, largest: bool) -> Vec<usize> {
    // With the position in the low bits, a comparison is of two integers.
    const POSITION_BITS: u32 = 61;
    let key = |(at, value)| (if largest { -rank(value) } else { rank(value) }) << POSITION_BITS | at as i128;
    let (mut keys, mut cutoff) = (Vec::new(), i128::MAX);
    for key in values.map(key) {
        if key < cutoff {
            keys.push(key);
            if keys.len() / 2 > k {
                cutoff = *keys.select_nth_unstable(k).1;
                keys.truncate(k);
            }
        }
    }
    keys.sort_unstable();
    keys.truncate(k);
    keys.into_iter().map(|key| (key & ((1 << POSITION_BITS) - 1)) as usize).collect()
}

/// A tensor of `values`, and then as many zeros as fill it.
fn padded(shape: &Shape, values: impl IntoIterator<Item = usize>) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(shape.standard())?;
    for (slot, value) in tensor.as_mut_slice::<i64>()?.iter_mut().zip(values) {
        *slot = value as i64;
    }
    Ok(tensor)
}

pub(crate) fn top_k(op: &TopK, x: &Tensor, shape: &Shape) -> Result<Tensor> {
    let [values_shape, indices_shape] = [0, 1].map(|member| &shape.members()[member]);
    let k = values_shape.layout()?.lens[resolve_axis(op.axis, x.lens().len())?];
    let indices = map_lines(x, op.axis, indices_shape, |line| {
        let order = best(line.into_iter().enumerate(), k, op.largest);
        order.into_iter().map(|index| Scalar::Int(index as i128)).collect()
    })?;
    let gather = migraphx_ir::op::GatherElements { axis: op.axis };
    Ok(Tensor::tuple(vec![crate::evaluate(&gather.into(), &[x.clone(), indices.clone()])?, indices]))
}

pub(crate) fn non_zero(x: &Tensor, shape: &Shape) -> Result<Tensor> {
    let (x, columns) = (x.to_standard()?, x.layout().elements());
    let mut found: Vec<usize> = if x.dtype() == DType::Bool {
        let flags = x.bytes()?;
        (0..columns).filter(|&flat| flags[flat] != 0).collect()
    } else {
        let values = x.to_f64()?;
        (0..columns).filter(|&flat| values[flat] != 0.0).collect()
    };
    let mut indices = Tensor::zeros(shape.standard())?;
    // Each axis takes its part off the flat positions. The last needs no slow division.
    for (row, stride) in
        indices.as_mut_slice::<i64>()?.chunks_mut(columns).zip(Layout::row_major(x.lens()).strides)
    {
        let slots = row.iter_mut().zip(&mut found);
        match stride {
            1 => {
                for (slot, rest) in slots {
                    *slot = std::mem::take(rest) as i64;
                }
            }
            _ => {
                for (slot, rest) in slots {
                    (*slot, *rest) = ((*rest / stride) as i64, *rest % stride);
                }
            }
        }
    }
    Ok(indices)
}

pub(crate) fn unique(op: &Unique, x: &Tensor, shape: &Shape) -> Result<Tensor> {
    let (ranks, rows, width) = (Vec::from_iter(x.scalars()?.map(rank)), x.lens()[0], x.lens()[1]);
    let compare = |a: &usize, b: &usize| ranks[a * width..][..width].cmp(&ranks[b * width..][..width]);
    let mut order: Vec<usize> = (0..rows).collect();
    order.sort_by(compare);
    let mut groups: Vec<&[usize]> = order.chunk_by(|a, b| compare(a, b).is_eq()).collect();
    if !op.sorted {
        groups.sort_by_key(|group| group[0]);
    }
    let mut group_of = vec![0; rows];
    for (number, group) in groups.iter().enumerate() {
        for &row in *group {
            group_of[row] = number;
        }
    }
    let each = &shape.members()[0];
    Ok(Tensor::tuple(vec![
        padded(each, groups.iter().map(|group| group[0]))?,
        padded(each, group_of)?,
        padded(each, groups.iter().map(|group| group.len()))?,
        Tensor::scalar(DType::I64, groups.len() as i64)?,
    ]))
}

/// The (low, high) of a box on each of its two axes.
type Extent = [(f32, f32); 2];

/// The boxes kept so far, in groups whose edges lie side by side, so that a group is compared on vectors.
#[derive(Default)]
struct Kept {
    groups: Vec<[[f32; Kept::GROUP]; 4]>,
    count: usize,
}

impl Kept {
    const GROUP: usize = 8;

    fn push(&mut self, [(top, bottom), (left, right)]: Extent) {
        let (group, lane) = (self.count / Self::GROUP, self.count % Self::GROUP);
        // A new group starts as copies of this box, so that its unused lanes suppress nothing more.
        self.groups.resize(group + 1, [top, bottom, left, right].map(|edge| [edge; Self::GROUP]));
        for (edges, edge) in self.groups[group].iter_mut().zip([top, bottom, left, right]) {
            edges[lane] = edge;
        }
        self.count += 1;
    }

    fn allows(&self, candidate: Extent, most_overlap: f32) -> bool {
        self.groups.iter().all(|[tops, bottoms, lefts, rights]| {
            let overlaps: [f32; Self::GROUP] = std::array::from_fn(|at| {
                overlap([(tops[at], bottoms[at]), (lefts[at], rights[at])], candidate)
            });
            overlaps.iter().fold(true, |all, &overlap| all & (overlap <= most_overlap))
        })
    }
}

/// Intersection over union. It is taken in float, so that an overlap meets a float threshold exactly.
#[inline(always)]
fn overlap(a: Extent, b: Extent) -> f32 {
    // Unlike `f32::max`, these are one vector instruction each.
    let (larger, smaller) =
        (|x: f32, y: f32| if x > y { x } else { y }, |x: f32, y: f32| if x < y { x } else { y });
    let area = |[(top, bottom), (left, right)]: Extent| larger(bottom - top, 0.0) * larger(right - left, 0.0);
    let common = |axis: usize| (larger(a[axis].0, b[axis].0), smaller(a[axis].1, b[axis].1));
    let shared = area([common(0), common(1)]);
    let ratio = shared / (area(a) + area(b) - shared);
    if shared > 0.0 { ratio } else { 0.0 }
}

pub(crate) fn suppress(op: &NonMaxSuppression, inputs: &[Tensor], shape: &Shape) -> Result<Tensor> {
    let (classes, count) = (inputs[1].lens()[1], inputs[1].lens()[2]);
    let extent = |numbers: &[f64]| {
        [0, 1].map(|axis| match (numbers[axis] as f32, numbers[axis + 2] as f32) {
            (center, size) if op.center_point_box => (center - size / 2.0, center + size / 2.0),
            (a, b) => (a.min(b), a.max(b)),
        })
    };
    let boxes: Vec<Extent> = inputs[0].to_f64()?.chunks(4).map(extent).collect();
    let most_overlap = inputs[2].to_f64()?[0] as f32;
    let least_score = inputs.get(3).map(Tensor::to_f64).transpose()?.map(|threshold| threshold[0]);
    let mut selected = Vec::new();
    for (row, scores) in inputs[1].to_f64()?.chunks(count.max(1)).enumerate() {
        let boxes = &boxes[row / classes * count..][..count];
        let candidates = (0..count).filter(|&at| least_score.is_none_or(|least| scores[at] > least));
        let (mut kept, limit) = (Kept::default(), op.limit.as_usize().unwrap_or(0));
        for at in best(candidates.map(|at| (at, scores[at].into())), count, true) {
            if kept.count >= limit {
                break;
            }
            if kept.allows(boxes[at], most_overlap) {
                kept.push(boxes[at]);
                selected.extend([row / classes, row % classes, at]);
            }
        }
    }
    let number = Tensor::scalar(DType::I64, selected.len() as i64 / 3)?;
    Ok(Tensor::tuple(vec![padded(&shape.members()[0], selected)?, number]))
}

pub(crate) fn tree_ensemble(op: &TreeEnsemble, inputs: &[Tensor], shape: &Shape) -> Result<Tensor> {
    let [x, splits, thresholds, roots, leaves] = [0, 1, 2, 3, 4].map(|index| inputs[index].to_f64());
    let (x, splits, thresholds, roots, leaves) = (x?, splits?, thresholds?, roots?, leaves?);
    let ([rows, features], [leaf_count, columns]) =
        ([0, 1].map(|axis| inputs[0].lens()[axis]), [0, 1].map(|axis| inputs[4].lens()[axis]));
    let below = |index: i64, len: usize| {
        ensure!(
            (0..len as i64).contains(&index),
            "index {index} is out of range for an axis of length {len}"
        );
        Ok(index as usize)
    };
    let mut result = Tensor::zeros(shape.with_dtype(DType::F64))?;
    for (row, totals) in (0..rows).zip(result.as_mut_slice::<f64>()?.chunks_mut(columns)) {
        totals.fill(op.start());
        for &root in &roots {
            let (mut at, mut parent) = (root as i64, thresholds.len());
            while at >= 0 {
                parent = below(at, parent)?;
                let [test, left, right] = [0, 1, 2].map(|field| splits[3 * parent + field] as i64);
                let value = x[row * features + below(test >> 1, features)?];
                let goes_left = if value.is_nan() { test & 1 == 1 } else { value <= thresholds[parent] };
                at = if goes_left { left } else { right };
            }
            for (total, &weight) in totals.iter_mut().zip(&leaves[below(!at, leaf_count)? * columns..]) {
                *total = match op.combine {
                    Binary::Min => total.min(weight),
                    Binary::Max => total.max(weight),
                    _ => *total + weight,
                };
            }
        }
    }
    Tensor::from_scalars(shape.clone(), result.scalars()?)
}
