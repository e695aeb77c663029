//! Normalisations and softmax.

use migraphx_ir::op::{Broadcast, LayerNorm, LogSoftmax, Pooling, Softmax, resolve_axes, resolve_axis};
use migraphx_ir::{Binary, Builder, Dim, InsId, Reduction, Result, Unary, ensure};

use super::{Node, Outputs, Table, one};
use crate::onnx::tensor::element_type;
use crate::shorthand::Shorthand;

const EPSILON: f32 = 1e-5;

/// The vector `values`, one for each channel, spread over the sizes of `like`.
pub(super) fn per_channel(node: &mut Node, values: InsId, like: InsId) -> Result<InsId> {
    let values = node.cast(values, node.dtype_of(like))?;
    let axis = usize::from(node.rank_of(like) > 1);
    node.add(Broadcast { axis, out_lens: node.dims_of(like), ..Broadcast::default() }, &[values])
}

fn scale_channels(node: &mut Node, x: InsId, scale: InsId, bias: InsId) -> Outputs {
    let (scale, bias) = (per_channel(node, scale, x)?, per_channel(node, bias, x)?);
    let scaled = node.add(Binary::Mul, &[x, scale])?;
    one(node.add(Binary::Add, &[scaled, bias]))
}

fn standardize(node: &mut Node, x: InsId, first_axis: usize, center: bool, epsilon: f64) -> Result<InsId> {
    let axes = (first_axis as i64..node.rank_of(x) as i64).collect();
    node.add(LayerNorm { axes, epsilon: epsilon as f32, center }, &[x])
}

fn inverse_deviation(node: &mut Node, variance: InsId, epsilon: f64) -> Result<InsId> {
    let padded = node.plus(variance, epsilon)?;
    node.add(Unary::Rsqrt, &[padded])
}

fn batch_norm(node: &mut Node) -> Outputs {
    let x = node.input(0)?;
    let (wide, dtype) = (node.widen(x)?, node.dtype_of(x).arithmetic());
    let mut statistic = |index: usize| node.cast(node.input(index)?, dtype);
    let (gain, shift, mut mean, mut variance) = (statistic(1)?, statistic(2)?, statistic(3)?, statistic(4)?);
    let mut running = Vec::new();
    // Before opset 14, asking for the running statistics selects training, and before opset 7 `is_test` does too.
    let is_test = node.flag("is_test", node.opset >= 14 || !node.wants_output(1))?;
    if node.flag("training_mode", !is_test)? {
        // Without `spatial`, each position has statistics of its own.
        let reduced = if node.flag("spatial", true)? { node.rank_of(x) } else { 1 };
        let axes = Vec::from_iter((0..reduced).filter(|&axis| axis != 1));
        let momentum = node.float("momentum", 0.9)?;
        for (index, (statistic, current)) in
            [&mut mean, &mut variance].into_iter().zip(moments(node, wide, &axes)?).enumerate()
        {
            let current = node.reshape(current, &node.dims_of(*statistic))?;
            let blended =
                node.mul(current, 1.0 - momentum).and_then(|new| node.affine(*statistic, momentum, new))?;
            running.push(node.cast(blended, node.dtype_of(node.input(3 + index)?))?);
            *statistic = current;
        }
    }
    let inverse = inverse_deviation(node, variance, node.float("epsilon", EPSILON)?)?;
    let scale = node.add(Binary::Mul, &[gain, inverse])?;
    // Subtracting the mean first keeps the digits of data that lies far from zero.

    let mean = per_channel(node, mean, wide)?;
    let centered = node.add(Binary::Sub, &[wide, mean])?;
    let y = scale_channels(node, centered, scale, shift)?[0];
    Ok([vec![node.cast(y, node.dtype_of(x))?], running].concat())
}

/// The mean and variance of `x` over `axes`.
pub(super) fn moments(node: &mut Node, x: InsId, axes: &[usize]) -> Result<[InsId; 2]> {
    let mean = node.reduce(Reduction::Mean, x, axes)?;
    let squares = node.elementwise(Binary::SqDiff, &[x, mean])?;
    Ok([mean, node.reduce(Reduction::Mean, squares, axes)?])
}

fn mean_variance_norm(node: &mut Node) -> Outputs {
    let x = node.widen(node.input(0)?)?;
    let axes = match node.ints("axes")?.unwrap_or(&[0, 2, 3]) {
        [] => Vec::from_iter(0..node.rank_of(x)),
        listed => resolve_axes(listed, node.rank_of(x))?,
    };
    let [mean, variance] = moments(node, x, &axes)?;
    let deviation =
        node.add(Unary::Sqrt, &[variance]).and_then(|root| node.plus(root, node.float("epsilon", 1e-9)?))?;
    let y = node.sub(x, mean).and_then(|centered| node.div(centered, deviation))?;
    one(node.cast(y, node.dtype_of(node.input(0)?)))
}

fn lp_norm(node: &mut Node) -> Outputs {
    let x = node.widen(node.input(0)?)?;
    let (axis, order) = (node.axis(x, -1)?, node.int("p", 2)?);
    ensure!(order == 1 || order == 2, "p must be 1 or 2");
    let terms = if order == 1 { node.add(Unary::Abs, &[x])? } else { node.mul(x, x)? };
    let sum = node.reduce(Reduction::Sum, terms, &[axis])?;
    let (norm, vanishes) = (node.map(sum, &[Unary::Sqrt][..order as usize - 1])?, node.equal(sum, 0.0)?);
    let y = node.div(x, norm).and_then(|y| node.where_(vanishes, 0.0, y))?;
    one(node.cast(y, node.dtype_of(node.input(0)?)))
}

fn local_response_norm(node: &mut Node) -> Outputs {
    let (x, size) = (node.widen(node.input(0)?)?, node.positive("size")?);
    let dims = node.dims_of(x);
    ensure!(dims.len() >= 2, "the input needs a channel axis");
    // The channels become the one spatial axis that is pooled.
    let squares = node.mul(x, x).and_then(|squares| {
        node.shaped(squares, &[&dims[0], &Dim::ONE, &dims[1], &Dim::product(&dims[2..])])
    })?;
    let window = Pooling {
        lengths: vec![size, 1],
        padding: vec![(size - 1) / 2, 0, size / 2, 0],
        count_include_pad: true,
        ..Pooling::default()
    };
    let means = node.add(window, &[squares]).and_then(|means| node.reshape(means, &dims))?;
    let base = node.affine(means, node.float("alpha", 1e-4)?, node.float("bias", 1.0)?)?;
    let y = node.pow(base, node.float("beta", 0.75)?).and_then(|divisor| node.div(x, divisor))?;
    one(node.cast(y, node.dtype_of(node.input(0)?)))
}

fn instance_norm(node: &mut Node) -> Outputs {
    let y = standardize(node, node.input(0)?, 2, true, node.float("epsilon", EPSILON)?)?;
    scale_channels(node, y, node.input(1)?, node.input(2)?)
}

pub(super) fn group_norm(node: &mut Node, x: InsId, groups: usize) -> Outputs {
    let (dims, groups, scale, bias) = (node.dims_of(x), Dim::from(groups), node.input(1)?, node.input(2)?);
    ensure!(dims.len() >= 2, "the input needs a channel axis");
    let grouped = [&[dims[0].clone(), groups.clone(), dims[1].div_floor(&groups)], &dims[2..]].concat();
    let grouped = node.reshape(x, &grouped)?;
    let y = standardize(node, grouped, 2, true, node.float("epsilon", EPSILON)?)?;
    // Opset 18 has one scale for each group, later ones one for each channel.
    if node.dims_of(scale) == [groups] {
        let y = scale_channels(node, y, scale, bias)?[0];
        return one(node.reshape(y, &dims));
    }
    let y = node.reshape(y, &dims)?;
    scale_channels(node, y, scale, bias)
}

/// LayerNormalization, or without `center` RMSNormalization.
pub(super) fn layer_norm(
    node: &mut Node,
    x: InsId,
    [scale, bias]: [Option<InsId>; 2],
    center: bool,
    default_epsilon: f32,
) -> Outputs {
    let epsilon = node.float("epsilon", default_epsilon)?;
    let Some(scale) = scale else { migraphx_ir::bail!(Invalid, "the scale is missing") };
    let axis = node.axis(x, -1)?;
    let mut y = standardize(node, x, axis, center, epsilon)?;
    if !center {
        y = node.cast(y, node.dtype_of(scale))?;
    }
    for (op, operand) in [(Binary::Mul, Some(scale)), (Binary::Add, bias)] {
        let Some(operand) = operand else { continue };
        let operand = node.cast(operand, node.dtype_of(y))?;
        let operand = node.broadcast(operand, &node.dims_of(y))?;
        y = node.add(op, &[y, operand])?;
    }
    if !node.wants_output(1) && !node.wants_output(2) {
        return Ok(vec![y]);
    }
    let (axes, stash) = (Vec::from_iter(axis..node.rank_of(x)), element_type(node.int("stash_type", 1)?)?);
    let [mean, variance] = node.widen(x).and_then(|wide| moments(node, wide, &axes))?;
    let spread = if center { variance } else { node.affine(mean, mean, variance)? };
    let inverse = inverse_deviation(node, spread, epsilon)?;
    Ok(vec![y, node.cast(mean, stash)?, node.cast(inverse, stash)?])
}

/// Applies `along` to the input on the axis that Softmax, LogSoftmax or Hardmax works on.
pub(super) fn along_axis(node: &mut Node, along: fn(&mut Node, InsId, usize) -> Result<InsId>) -> Outputs {
    let x = node.input(0)?;
    let dims = node.dims_of(x);
    let axis = resolve_axis(node.int("axis", if node.opset < 13 { 1 } else { -1 })?, dims.len())?;
    // Before opset 13, all axes from `axis` on are normalised together.
    let merged = match node.opset < 13 {
        true => node.reshape(x, &[&dims[..axis], &[Dim::product(&dims[axis..])]].concat())?,
        false => x,
    };
    let y = along(node, merged, axis)?;
    one(node.reshape(y, &dims))
}

pub(super) const TABLE: Table = &[
    ("BatchNormalization", batch_norm),
    ("GroupNormalization", |n| group_norm(n, n.input(0)?, n.positive("num_groups")?)),
    ("InstanceNormalization", instance_norm),
    ("LRN", local_response_norm),
    ("LpNormalization", lp_norm),
    ("MeanVarianceNormalization", mean_variance_norm),
    ("LayerNormalization", |n| {
        layer_norm(n, n.input(0)?, [n.optional_input(1), n.optional_input(2)], true, EPSILON)
    }),
    ("LogSoftmax", |n| along_axis(n, |n, x, axis| n.add(LogSoftmax { axis: axis as i64 }, &[x]))),
    ("RMSNormalization", |n| layer_norm(n, n.input(0)?, [n.optional_input(1), None], false, EPSILON)),
    ("Softmax", |n| along_axis(n, |n, x, axis| n.add(Softmax { axis: axis as i64 }, &[x]))),
];
