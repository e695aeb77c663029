//! Operators that make, slice and rearrange arrays.

use migraphx_ir::op::{Pad, Squeeze, resolve_axis};
use migraphx_ir::{Builder, DType, Dim, InsId, Result, bail, ensure};

use super::{Node, Outputs, TO_NCHW, TO_NHWC, Table, one};
use crate::builder::{Frontend, SIZE_LIMIT, Shorthand};
use crate::composite::{self, slice_axis};

fn concat(node: &mut Node) -> Outputs {
    let (rank, count) = (node.rank_of(node.input(0)?), node.inputs.len() - 1);
    let (axis, pieces) = (node.axis(count, rank)?, node.inputs[..count].to_vec());
    one(node.concat(&pieces, axis))
}

fn pack(node: &mut Node) -> Outputs {
    let axis = resolve_axis(node.int("axis", 0), node.rank_of(node.input(0)?) + 1)?;
    one(node.stack(&node.inputs.clone(), axis))
}

fn gather(node: &mut Node) -> Outputs {
    if node.int("batch_dims", 0) != 0 {
        bail!(Unsupported, "batch_dims is not supported");
    }
    let axis = node.axis(2, node.rank_of(node.input(0)?))?;
    one(node.gather(node.input(0)?, axis, node.input(1)?))
}

fn pad(node: &mut Node) -> Outputs {
    let (x, pairs) = (node.input(0)?, node.sizes(node.input(1)?)?);
    let rank = node.rank_of(x);
    ensure!(pairs.len() == 2 * rank, "rank {rank} needs {rank} pairs of paddings");
    // Padding an image with its channels second lets the convolution after it absorb that.
    let (order, back) = if rank == 4 && pairs[6..] == [Dim::ZERO; 2] {
        (TO_NCHW.into(), TO_NHWC.into())
    } else {
        (Vec::from_iter(0..rank), Vec::from_iter(0..rank))
    };
    let pads = [0, 1]
        .iter()
        .flat_map(|side| order.iter().map(|axis| pairs[2 * axis + side].clone()).collect::<Vec<_>>())
        .collect();
    let padded = node.transpose(x, &order).and_then(|x| node.add(Pad { pads, ..Pad::default() }, &[x]))?;
    one(node.transpose(padded, &back))
}

fn slice(node: &mut Node) -> Outputs {
    let (x, starts, sizes) = (node.input(0)?, node.sizes(node.input(1)?)?, node.sizes(node.input(2)?)?);
    ensure!([starts.len(), sizes.len()] == [node.rank_of(x); 2], "begin and size need a value for each axis");
    node.require_at_least(0, &starts, "begin must be 0 or more")?;
    node.require_at_least(-1, &sizes, "size must be -1 or more")?;
    for ((start, size), len) in starts.iter().zip(&sizes).zip(node.dims_of(x)) {
        let end = start + size.greater(&Dim::ZERO);
        node.require(&len - &end + 1, &format!("a slice must end within the length {len}"), &[end])?;
    }
    one(starts.iter().zip(sizes).enumerate().try_fold(x, |y, (axis, (start, size))| {
        node.slice(y, axis, start, (-&size).is_positive().choose(SIZE_LIMIT, start + &size))
    }))
}

fn split_into(node: &mut Node, x: InsId, axis: usize, mut sizes: Vec<Dim>) -> Outputs {
    let missing = sizes.iter().fold(node.dims_of(x)[axis].clone(), |rest, size| rest - size);
    // One size may be -1, which stands for the rest.
    for size in &mut sizes {
        *size = &*size + size.is_equal(&(-1).into()) * &missing;
    }
    composite::split(node.graph, x, axis, &sizes)
}

fn split(node: &mut Node) -> Outputs {
    let (x, count) = (node.input(1)?, node.int("num_split", 1));
    let axis = node.axis(0, node.rank_of(x))?;
    ensure!((1..=1 << 16).contains(&count), "num_split = {count} is out of range");
    split_into(node, x, axis, vec![node.dims_of(x)[axis].div_floor(&count.into()); count as usize])
}

fn split_unevenly(node: &mut Node) -> Outputs {
    let (x, sizes) = (node.input(0)?, node.sizes(node.input(1)?)?);
    let axis = node.axis(2, node.rank_of(x))?;
    split_into(node, x, axis, sizes)
}

fn strided_slice(node: &mut Node) -> Outputs {
    let [starts, ends, steps] = [1, 2, 3].map(|index| node.sizes(node.input(index)?));
    let (mut y, starts, ends, steps) = (node.input(0)?, starts?, ends?, steps?);
    ensure!(
        starts.len() < 64 && [ends.len(), steps.len()] == [starts.len(); 2],
        "begin, end and strides differ in length"
    );
    let masks = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"]
        .map(|name| node.int(name, 0));
    let mut axis = 0;
    for (entry, step) in steps.iter().enumerate() {
        let [from_edge, to_edge, ellipsis, new_axis, shrink] = masks.map(|mask| (mask >> entry) & 1 == 1);
        if ellipsis {
            let later = (entry + 1..steps.len()).filter(|later| (masks[3] >> later) & 1 == 0).count();
            axis = node.rank_of(y).saturating_sub(later).max(axis);
            continue;
        }
        ensure!(new_axis || axis < node.rank_of(y), "there are more entries than axes");
        let far = step.is_positive().choose(SIZE_LIMIT, -SIZE_LIMIT);
        let bounds = [
            if from_edge { -&far } else { starts[entry].clone() },
            if to_edge { far } else { ends[entry].clone() },
        ];
        y = match (new_axis, shrink) {
            (true, _) => node.unsqueeze(y, axis as i64),
            (false, true) => node.select(y, axis, &starts[entry]),
            (false, false) => slice_axis(node.graph, y, axis, bounds, step.clone()),
        }?;
        axis += usize::from(new_axis || !shrink);
    }
    Ok(vec![y])
}

fn one_hot(node: &mut Node) -> Outputs {
    let (indices, depth) = (node.cast(node.input(0)?, DType::I64)?, node.length(node.input(1)?)?);
    let axis = resolve_axis(node.int("axis", -1), node.rank_of(indices) + 1)?;
    let hot = node.one_hot_mask(indices, axis, &depth)?;
    one(node.where_(hot, node.input(2)?, node.input(3)?))
}

fn shape(node: &mut Node) -> Result<InsId> {
    let dims = node.dims_of(node.input(0)?);
    let (rank, dtype) = (dims.len(), node.dtype_or("out_type", DType::I32)?);
    node.graph.sizes_tensor(dims, &[rank]).and_then(|sizes| node.cast(sizes, dtype))
}

pub(super) const TABLE: Table = &[
    ("ConcatV2", concat),
    ("Const", |n| one(n.literal(n.tensor("value")?))),
    ("ExpandDims", |n| {
        one(n.axis(1, n.rank_of(n.input(0)?) + 1).and_then(|axis| n.unsqueeze(n.input(0)?, axis as i64)))
    }),
    ("GatherV2", gather),
    ("Identity", |n| one(n.input(0))),
    ("OneHot", one_hot),
    ("Pack", pack),
    ("Pad", pad),
    ("Reshape", |n| {
        let (x, dims) = (n.input(0)?, n.sizes(n.input(1)?)?);
        one(composite::reshape(n.graph, x, dims))
    }),
    ("Shape", |n| one(shape(n))),
    ("Slice", slice),
    ("Split", split),
    ("SplitV", split_unevenly),
    ("Squeeze", |n| one(n.add(Squeeze { axes: n.ints("squeeze_dims").to_vec() }, &[n.input(0)?]))),
    ("StopGradient", |n| one(n.input(0))),
    ("StridedSlice", strided_slice),
    ("Transpose", |n| {
        one(n.axes(1, n.rank_of(n.input(0)?)).and_then(|order| n.transpose(n.input(0)?, &order)))
    }),
];
