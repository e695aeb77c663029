//! Operators of the default domain that the standard dropped, or never had.

use migraphx_ir::{Builder, DType, Dim, Reduction, Result, bail};

use crate::builder::{Frontend, Shorthand};
use crate::composite::{Activation, per_channel};
use crate::onnx::ops::normalization::layer_norm;
use crate::onnx::ops::{Node, Outputs, Table, one};
use crate::onnx::ops::{activation, indexing};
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

/// The sizes of the result of ConstantFill or GivenTensorFill.
fn fill_sizes(node: &mut Node) -> Result<Vec<Dim>> {
    let stated = |node: &Node, name: &str| {
        node.ints(name).map(|lens| Vec::from_iter(lens.unwrap_or_default().iter().map(|&len| Dim::from(len))))
    };
    let dims = match node.input_instead_of("shape", 0)? {
        Some(x) if node.flag("input_as_shape", false)? => node.lengths(x)?,
        Some(x) => node.dims_of(x),
        None => stated(node, "shape")?,
    };
    Ok([dims, stated(node, "extra_shape")?].concat())
}

fn constant_fill(node: &mut Node) -> Outputs {
    let dims = fill_sizes(node)?;
    one(node.full(element_type(node.int("dtype", 1)?)?, &dims, node.float("value", 0.0)?))
}

fn given_tensor_fill(node: &mut Node) -> Outputs {
    let (dims, values) = (fill_sizes(node)?, node.floats("values")?.unwrap_or_default());
    let values = node.vector(DType::F32, values.iter().map(|&value| value.into()))?;
    one(node.reshape(values, &dims))
}

/// Takes `border` (left, top, right, bottom) off an image, or with `scale` keeps that many rows and columns.
fn crop(node: &mut Node) -> Outputs {
    let x = node.input(0)?;
    let [_, _, height, width] = node.dims(x, "the input")?;
    let Some(&[left, top, right, bottom]) = node.counts("border")?.as_deref() else {
        bail!(Invalid, "border needs four values")
    };
    let ends = match node.counts("scale")?.as_deref() {
        None | Some([]) => [&height - bottom, &width - right],
        Some(&[rows, columns]) => [Dim::from(top) + rows, Dim::from(left) + columns],
        Some(_) => bail!(Invalid, "scale needs two values"),
    };
    let mut y = x;
    for (axis, ((start, end), len)) in [top, left].into_iter().zip(ends).zip([height, width]).enumerate() {
        node.assume((&end - start + 1).lesser(&(len - &end + 1)), "the crop must lie inside the image", &[])?;
        y = node.slice(y, 2 + axis, start, end)?;
    }
    Ok(vec![y])
}

fn parametric_softplus(node: &mut Node) -> Outputs {
    let scaled = node.mul(node.input(0)?, node.float("beta", 1.0)?)?;
    let soft = Activation::Softplus.apply(node.graph(), scaled)?;
    one(node.mul(soft, node.float("alpha", 1.0)?))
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
    ("Affine", |n| {
        activation::apply(
            n,
            Activation::Affine { alpha: n.float("alpha", 1.0)?, beta: n.float("beta", 0.0)? },
        )
    }),
    ("ConstantFill", constant_fill),
    ("Crop", crop),
    ("DynamicSlice", indexing::slice),
    ("GivenTensorFill", given_tensor_fill),
    ("ImageScaler", image_scaler),
    ("MemcpyFromHost", |n| one(n.input(0))),
    ("MemcpyToHost", |n| one(n.input(0))),
    ("ParametricSoftplus", parametric_softplus),
    ("Scale", |n| one(n.mul(n.input(0)?, n.float("scale", 1.0)?))),
    ("ScaledTanh", |n| {
        activation::apply(
            n,
            Activation::ScaledTanh { alpha: n.float("alpha", 1.0)?, beta: n.float("beta", 1.0)? },
        )
    }),
    ("SimplifiedLayerNormalization", simplified_layer_norm),
];
