//! The domain `ai.onnx.ml`, as scikit-learn, XGBoost and LightGBM export it. Only numbers are supported.

pub(super) mod features;
mod forest;
pub(super) mod linear;
pub(super) mod support_vectors;
pub(super) mod trees;

use migraphx_ir::op::{ArgMax, Softmax};
use migraphx_ir::{Builder, DType, Dim, InsId, Result, Tensor, Unary, bail, ensure};

use super::Node;
use crate::builder::Shorthand;

/// Refuses a node that has any of these attributes, which hold strings.
fn refuse_strings(node: &Node, names: &[&str]) -> Result<()> {
    for name in names {
        if node.texts(name)?.is_some_and(|texts| !texts.is_empty()) {
            bail!(
                Unsupported,
                "{name} holds strings, which are not supported; export the model with integers in their place"
            );
        }
    }
    Ok(())
}

/// The attribute `name`, a list of floats, or the tensor that newer opsets may have in its place.
fn numbers(node: &Node, name: &str) -> Result<Vec<f64>> {
    match node.tensor(&format!("{name}_as_tensor"))? {
        Some(tensor) => tensor.to_f64(),
        None => Ok(node.floats(name)?.unwrap_or_default().iter().map(|&value| value.into()).collect()),
    }
}

/// [`numbers`] as a matrix of `count` rows.
fn matrix(node: &mut Node, name: &str, count: usize, dtype: DType) -> Result<InsId> {
    let values = numbers(node, name)?;
    let len = values.len();
    ensure!(count > 0 && len.is_multiple_of(count), "the {len} values of {name} do not make {count} rows");
    let values = node.vector(dtype, values)?;
    node.reshape(values, &[count.into(), (len / count).into()])
}

/// `x` in the type that a model computes in: double if it is that, else float.
fn real(node: &mut Node, x: InsId) -> Result<InsId> {
    if node.dtype_of(x) == DType::F64 { Ok(x) } else { node.cast(x, DType::F32) }
}

/// The input as [samples, features]. A vector is one sample.
fn samples(node: &mut Node) -> Result<InsId> {
    let x = real(node, node.input(0)?)?;
    let x = if node.rank_of(x) == 1 { node.unsqueeze(x, 0)? } else { x };
    node.dims::<2>(x, "the input")?;
    Ok(x)
}

/// `scores` [samples, columns] after the function that the attribute `post_transform` names.
fn post_transform(node: &mut Node, scores: InsId) -> Result<InsId> {
    let name = node.text("post_transform", "NONE")?;
    transform(node, scores, name).and_then(|scores| node.cast(scores, DType::F32))
}

fn transform(node: &mut Node, scores: InsId, name: &str) -> Result<InsId> {
    match name {
        "NONE" => Ok(scores),
        "LOGISTIC" => node.add(Unary::Sigmoid, &[scores]),
        "SOFTMAX" => node.add(Softmax { axis: 1 }, &[scores]),
        // A score of 0 marks a class that has none.
        "SOFTMAX_ZERO" => {
            let is_absent = node.equal(scores, 0.0)?;
            let present = node.where_(is_absent, f64::NEG_INFINITY, scores)?;
            node.add(Softmax { axis: 1 }, &[present]).and_then(|shares| node.where_(is_absent, 0.0, shares))
        }
        _ => bail!(Unsupported, "post_transform {name} is not supported"),
    }
}

/// The classes' labels, from the attribute `name`.
fn labels<'a>(node: &Node<'a, '_>, name: &str) -> Result<&'a [i64]> {
    refuse_strings(node, &["classlabels_strings"])?;
    let labels = node.ints(name)?.unwrap_or_default();
    ensure!(!labels.is_empty(), "{name} is missing");
    Ok(labels)
}

/// For each sample, the label of the first class with the highest of `scores`.
fn best_label(node: &mut Node, labels: &[i64], scores: InsId) -> Result<InsId> {
    let [count, classes] = node.dims(scores, "the scores")?;
    ensure!(classes == Dim::from(labels.len()), "there are {} labels for {classes} classes", labels.len());
    let best = node.add(ArgMax { axis: 1, select_last_index: false }, &[scores])?;
    let (labels, best) =
        (node.literal(Tensor::from_slice(&[labels.len()], labels)?)?, node.reshape(best, &[count])?);
    node.gather(labels, 0, best)
}

/// The scores of two classes, given that of the second. They add up to `total`.
fn both_classes(node: &mut Node, second: InsId, total: f64) -> Result<InsId> {
    let first = node.sub(total, second)?;
    node.concat(&[first, second], 1)
}
