//! Operators of the default domain that the standard dropped, or never had.

use migraphx_ir::{Builder, DType, Dim, Reduction, bail};

use crate::builder::{Frontend, Shorthand};
use crate::composite::per_channel;
use crate::onnx::ops::normalization::layer_norm;
use crate::onnx::ops::{Node, Outputs, Table, one};
use crate::onnx::tensor::element_type;

/// PyTorch's `embedding_bag` of (weights, indices, offsets).
pub(in crate::onnx::ops) fn aten(node: &mut Node) -> Outputs {
    let operator = node.text("operator", "")?;
    if operator != "embedding_bag" || node.input_count() != 3 {
        bail!(
            Unsupported,
            "of ATen's operators only embedding_bag with three inputs is supported, not \"{operator}\""
        );
    }
    let rows = node.flatten(node.input(1)?).and_then(|indices| node.gather(node.input(0)?, 0, indices))?;
    let ([count, _], starts) = (
        node.dims(rows, "the weights")?,
        node.cast(node.input(2)?, DType::I64).and_then(|starts| node.flatten(starts))?,
    );
    let end = node.graph().sizes_tensor(vec![count.clone()], &[1])?;
    let ends = node.concat(&[starts, end], 0).and_then(|bounds| node.slice(bounds, 0, 1, i64::MAX))?;
    // Whether each row is in each bag, as [bag, row, 1].
    let (starts, ends, row) = (
        node.unsqueeze_trailing(starts, 2)?,
        node.unsqueeze_trailing(ends, 2)?,
        node.iota(DType::I64, &count, 1)?,
    );
    let (early, within) = (node.less(row, starts)?, node.less(row, ends)?);
    let member = node.where_(early, 0.0, within)?;
    let sizes = node
        .sub(ends, starts)
        .and_then(|sizes| node.select(sizes, 1, 0))
        .and_then(|sizes| node.cast(sizes, node.dtype_of(rows)))?;
    let (kind, neutral) =
        if node.int("mode", 0)? == 2 { (Reduction::Max, f64::NEG_INFINITY) } else { (Reduction::Sum, 0.0) };
    let mut y =
        node.where_(member, rows, neutral).and_then(|members| node.reduce_squeezed(kind, members, &[1]))?;
    if node.int("mode", 0)? == 1 {
        y = node.div(y, sizes)?;
    }
    one(node.equal(sizes, 0.0).and_then(|empty| node.where_(empty, 0.0, y)))
}

fn constant_fill(node: &mut Node) -> Outputs {
    let stated = |node: &Node, name: &str| {
        node.ints(name).map(|lens| Vec::from_iter(lens.unwrap_or_default().iter().map(|&len| Dim::from(len))))
    };
    let dims = match node.input_instead_of("shape", 0)? {
        Some(x) if node.flag("input_as_shape", false)? => node.lengths(x)?,
        Some(x) => node.dims_of(x),
        None => stated(node, "shape")?,
    };
    one(node.full(
        element_type(node.int("dtype", 1)?)?,
        &[dims, stated(node, "extra_shape")?].concat(),
        node.float("value", 0.0)?,
    ))
}

fn image_scaler(node: &mut Node) -> Outputs {
    let y = node.mul(node.input(0)?, node.float("scale", 1.0)?)?;
    let Some(bias) = node.floats("bias")?.filter(|bias| !bias.is_empty()) else { return Ok(vec![y]) };
    let bias = node
        .vector(DType::F32, bias.iter().map(|&value| value.into()))
        .and_then(|bias| per_channel(node.graph(), bias, y))?;
    one(node.plus(y, bias))
}

fn simplified_layer_norm(node: &mut Node) -> Outputs {
    let outputs = layer_norm(node, node.input(0)?, [node.optional_input(1), None], false, 1e-5)?;
    Ok(outputs.into_iter().step_by(2).collect())
}

pub(in crate::onnx::ops) const TABLE: Table = &[
    ("ATen", aten),
    ("ConstantFill", constant_fill),
    ("ImageScaler", image_scaler),
    ("SimplifiedLayerNormalization", simplified_layer_norm),
];
