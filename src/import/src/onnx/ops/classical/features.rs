//! Scalers, imputers and encoders.

use migraphx_ir::op::ArgMax;
use migraphx_ir::{Builder, DType, Dim, InsId, Reduction, Result, Tensor, Unary, bail, ensure};

use super::{numbers, real, refuse_strings};
use crate::builder::{Frontend, Shorthand};
use crate::onnx::ops::{Node, Outputs, Table, one};

fn extract_features(node: &mut Node) -> Outputs {
    let (x, columns) = (node.input(0)?, node.flatten(node.input(1)?)?);
    let x = if node.rank_of(x) < 2 { node.flatten(x).and_then(|x| node.unsqueeze(x, 0))? } else { x };
    one(node.gather(x, node.rank_of(x) - 1, columns))
}

fn binarize(node: &mut Node) -> Outputs {
    let x = node.input(0)?;
    let above = node.cast(x, DType::F64).and_then(|x| node.greater(x, node.float("threshold", 0.0)?))?;
    one(node.cast(above, node.dtype_of(x)))
}

fn scale(node: &mut Node) -> Outputs {
    let x = real(node, node.input(0)?)?;
    let mut per_feature = |name: &str, default: f64| {
        let values = numbers(node, name)?;
        node.vector(node.dtype_of(x), if values.is_empty() { vec![default] } else { values })
    };
    let (offset, scale) = (per_feature("offset", 0.0)?, per_feature("scale", 1.0)?);
    let y = node.sub(x, offset).and_then(|centered| node.mul(centered, scale))?;
    one(node.cast(y, DType::F32))
}

fn normalize(node: &mut Node) -> Outputs {
    let x = real(node, node.input(0)?)?;
    ensure!([1, 2].contains(&node.rank_of(x)), "the input must have rank 1 or 2");
    let axis = [node.rank_of(x) - 1];
    let norm = match node.text("norm", "MAX")? {
        "MAX" => node.reduce(Reduction::Max, x, &axis)?,
        "L1" => node.add(Unary::Abs, &[x]).and_then(|sizes| node.reduce(Reduction::Sum, sizes, &axis))?,
        "L2" => {
            let sum = node.mul(x, x).and_then(|squares| node.reduce(Reduction::Sum, squares, &axis))?;
            node.add(Unary::Sqrt, &[sum])?
        }
        other => bail!(Invalid, "norm must be MAX, L1 or L2, not {other}"),
    };
    let divisor = node.equal(norm, 0.0).and_then(|is_zero| node.where_(is_zero, 1.0, norm))?;
    one(node.div(x, divisor).and_then(|y| node.cast(y, DType::F32)))
}

/// The vector in whichever of these attributes the node has.
fn vector_from(node: &mut Node, [floats, ints, tensor]: [&str; 3]) -> Result<InsId> {
    let values = match (node.tensor(tensor)?, node.floats(floats)?, node.ints(ints)?) {
        (Some(tensor), _, _) => tensor,
        (_, Some(values @ [_, ..]), _) => Tensor::from_slice(&[values.len()], values)?,
        (_, _, Some(values @ [_, ..])) => Tensor::from_slice(&[values.len()], values)?,
        _ => bail!(Invalid, "{ints} is missing"),
    };
    node.literal(values).and_then(|values| node.flatten(values))
}

/// The attribute `float` or `int`, as `dtype` is, with its default.
fn scalar_from(node: &mut Node, dtype: DType, float: (&str, f32), int: (&str, i64)) -> Result<InsId> {
    if dtype.is_float() {
        return node.scalar(dtype, node.float(float.0, float.1)?);
    }
    node.scalar(dtype, node.int(int.0, int.1)?)
}

/// Where `a` equals `b`, or both are NaN.
fn same(node: &mut Node, a: InsId, b: InsId) -> Result<InsId> {
    let are_equal = node.equal(a, b)?;
    if !node.dtype_of(a).is_float() {
        return Ok(are_equal);
    }
    let (a, b) = (node.add(Unary::IsNan, &[a])?, node.add(Unary::IsNan, &[b])?);
    node.and(a, b).and_then(|are_nan| node.or(are_equal, are_nan))
}

fn impute(node: &mut Node) -> Outputs {
    let x = node.input(0)?;
    let dtype = node.dtype_of(x);
    let values = vector_from(node, ["imputed_value_floats", "imputed_value_int64s", ""])?;
    let marker = scalar_from(node, dtype, ("replaced_value_float", 0.0), ("replaced_value_int64", 0))?;
    let (is_missing, values) = (same(node, x, marker)?, node.cast(values, dtype)?);
    one(node.where_(is_missing, values, x))
}

fn encode_labels(node: &mut Node) -> Outputs {
    refuse_strings(node, &["classes_strings", "keys_strings", "values_strings"])?;
    let x = node.input(0)?;
    let keys = vector_from(node, ["keys_floats", "keys_int64s", "keys_tensor"])?;
    let values = vector_from(node, ["values_floats", "values_int64s", "values_tensor"])?;
    ensure!(node.dims_of(keys) == node.dims_of(values), "there must be as many values as keys");
    let dtype = node.dtype_of(values);
    let default = match node.tensor("default_tensor")? {
        Some(default) => node.literal(default).and_then(|default| node.cast(default, dtype))?,
        None => scalar_from(node, dtype, ("default_float", -0.0), ("default_int64", -1))?,
    };
    // The default comes first and matches everything, so the last match is the value.
    let (axis, keys) = (node.rank_of(x), node.cast(keys, node.dtype_of(x))?);
    let matches = node.unsqueeze_trailing(x, 1).and_then(|x| same(node, x, keys))?;
    let matches = node
        .cast(matches, DType::U8)
        .and_then(|found| node.pad_axis(found, axis, [Dim::ONE, Dim::ZERO], 1.0))?;
    let last = node.add(ArgMax { axis: axis as i64, select_last_index: true }, &[matches])?;
    let (last, default) = (node.reshape(last, &node.dims_of(x))?, node.reshape(default, &[Dim::ONE])?);
    one(node.concat(&[default, values], 0).and_then(|values| node.gather(values, 0, last)))
}

fn encode_one_hot(node: &mut Node) -> Outputs {
    refuse_strings(node, &["cats_strings"])?;
    let (x, categories) =
        (node.cast(node.input(0)?, DType::I64)?, vector_from(node, ["", "cats_int64s", ""])?);
    let matches = node.unsqueeze_trailing(x, 1).and_then(|x| node.equal(x, categories))?;
    if !node.flag("zeros", true)? {
        let is_known = node.reduce(Reduction::Max, matches, &[node.rank_of(x)])?;
        node.require_all(is_known, "a value is none of the categories")?;
    }
    one(node.cast(matches, DType::F32))
}

/// Puts the inputs side by side, each cut or padded to its number of features.
fn vectorize(node: &mut Node) -> Outputs {
    let (inputs, widths) = (node.all_inputs()?, node.counts("inputdimensions")?.unwrap_or_default());
    ensure!(inputs.len() == widths.len(), "inputdimensions needs a value for each input");
    let mut pieces = Vec::new();
    for (x, width) in inputs.into_iter().zip(widths) {
        let (dims, width) = (node.dims_of(x), Dim::from(width));
        let (samples, features) = dims.split_at(usize::from(dims.len() > 1));
        let kept = Dim::product(features).lesser(&width);
        let x = node
            .cast(x, DType::F32)
            .and_then(|x| node.reshape(x, &[Dim::product(samples), Dim::product(features)]))?;
        pieces.push(
            node.slice(x, 1, 0, &kept).and_then(|x| node.pad_axis(x, 1, [Dim::ZERO, width - kept], 0.0))?,
        );
    }
    one(node.concat(&pieces, 1))
}

pub(in crate::onnx::ops) const TABLE: Table = &[
    ("ArrayFeatureExtractor", extract_features),
    ("Binarizer", binarize),
    ("FeatureVectorizer", vectorize),
    ("Imputer", impute),
    ("LabelEncoder", encode_labels),
    ("Normalizer", normalize),
    ("OneHotEncoder", encode_one_hot),
    ("Scaler", scale),
    // There are no maps, so it gives the probabilities as they are, with a column for each label.
    ("ZipMap", |n| one(n.input(0))),
];
