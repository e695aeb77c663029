//! Normalisations and softmax.

use migraphx_ir::op::{LayerNorm, LogSoftmax, Softmax, resolve_axes, resolve_axis};
use migraphx_ir::{Binary, Builder, Dim, InsId, Reduction, Result, Unary, ensure};

use super::{Node, Outputs, Table, one};
use crate::builder::{Frontend, Shorthand};
use crate::composite::{self, BatchNorm, Lrn, moments, scale_channels};
use crate::onnx::tensor::element_type;

const EPSILON: f32 = 1e-5;

fn standardize(node: &mut Node, x: InsId, first_axis: usize, center: bool, epsilon: f64) -> Result<InsId> {
    let axes = (first_axis as i64..node.rank_of(x) as i64).collect();
    node.add(LayerNorm { axes, epsilon: epsilon as f32, center }, &[x])
}

fn batch_norm(node: &mut Node) -> Outputs {
    let x = node.input(0)?;
    let mut layer = BatchNorm {
        scale: node.input(1)?,
        bias: node.input(2)?,
        mean: node.input(3)?,
        variance: node.input(4)?,
        epsilon: node.float("epsilon", EPSILON)?,
    };
    let mut running = Vec::new();
    // Before opset 14, asking for the running statistics selects training, and before opset 7 `is_test` does too.
    let is_test = node.flag("is_test", node.opset >= 14 || !node.wants_output(1))?;
    if node.flag("training_mode", !is_test)? {
        // Without `spatial`, each position has statistics of its own.
        let reduced = if node.flag("spatial", true)? { node.rank_of(x) } else { 1 };
        let axes = Vec::from_iter((0..reduced).filter(|&axis| axis != 1));
        let (wide, momentum) = (node.widen(x)?, node.float("momentum", 0.9)?);
        let measured = moments(node.graph(), wide, &axes)?;
        for (statistic, current) in [&mut layer.mean, &mut layer.variance].into_iter().zip(measured) {
            let current = node.reshape(current, &node.dims_of(*statistic))?;
            let (old, new) =
                (node.cast(*statistic, node.dtype_of(wide))?, node.mul(current, 1.0 - momentum)?);
            let blended = node.affine(old, momentum, new)?;
            running.push(node.cast(blended, node.dtype_of(*statistic))?);
            *statistic = current;
        }
    }
    Ok([vec![layer.apply(node.graph(), x)?], running].concat())
}

fn mean_variance_norm(node: &mut Node) -> Outputs {
    let (x, epsilon) = (node.input(0)?, node.float("epsilon", 1e-9)?);
    let axes = match node.ints("axes")?.unwrap_or(&[0, 2, 3]) {
        [] => Vec::from_iter(0..node.rank_of(x)),
        listed => resolve_axes(listed, node.rank_of(x))?,
    };
    one(composite::mean_variance_norm(node.graph(), x, &axes, epsilon))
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
    let layer = Lrn {
        size: node.positive("size")?,
        alpha: node.float("alpha", 1e-4)?,
        beta: node.float("beta", 0.75)?,
        bias: node.float("bias", 1.0)?,
    };
    let x = node.input(0)?;
    one(layer.apply(node.graph(), x))
}

fn instance_norm(node: &mut Node) -> Outputs {
    let y = standardize(node, node.input(0)?, 2, true, node.float("epsilon", EPSILON)?)?;
    let (scale, bias) = (node.input(1)?, node.input(2)?);
    one(scale_channels(node.graph(), y, scale, bias))
}

pub(super) fn group_norm(node: &mut Node, x: InsId, groups: usize) -> Outputs {
    let (dims, groups, scale, bias) = (node.dims_of(x), Dim::from(groups), node.input(1)?, node.input(2)?);
    ensure!(dims.len() >= 2, "the input needs a channel axis");
    let grouped = [&[dims[0].clone(), groups.clone(), dims[1].div_floor(&groups)], &dims[2..]].concat();
    let grouped = node.reshape(x, &grouped)?;
    let y = standardize(node, grouped, 2, true, node.float("epsilon", EPSILON)?)?;
    // Opset 18 has one scale for each group, later ones one for each channel.
    if node.dims_of(scale) == [groups] {
        let y = scale_channels(node.graph(), y, scale, bias)?;
        return one(node.reshape(y, &dims));
    }
    let y = node.reshape(y, &dims)?;
    one(scale_channels(node.graph(), y, scale, bias))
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
    let [mean, variance] = node.widen(x).and_then(|wide| moments(node.graph(), wide, &axes))?;
    let spread = if center { variance } else { node.affine(mean, mean, variance)? };
    let inverse = node.plus(spread, epsilon).and_then(|padded| node.add(Unary::Rsqrt, &[padded]))?;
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
