//! Linear models.

use migraphx_ir::{Builder, InsId, Result};

use super::{best_label, both_classes, labels, matrix, numbers, post_transform, samples};
use crate::builder::Shorthand;
use crate::onnx::ops::{Node, Outputs, Table, one};

fn scores(node: &mut Node, columns: usize) -> Result<InsId> {
    let x = samples(node)?;
    let weights = matrix(node, "coefficients", columns, node.dtype_of(x))?;
    let products = node.matmul_transposed(x, weights)?;
    if numbers(node, "intercepts")?.is_empty() {
        return Ok(products);
    }
    let intercepts = matrix(node, "intercepts", 1, node.dtype_of(x))?;
    node.plus(products, intercepts)
}

fn regress(node: &mut Node) -> Outputs {
    let scores = scores(node, node.int("targets", 1)? as usize)?;
    one(post_transform(node, scores))
}

fn classify(node: &mut Node) -> Outputs {
    let labels = labels(node, "classlabels_ints")?;
    let scores = match (numbers(node, "intercepts")?.len(), labels.len()) {
        (1, 2) => scores(node, 1).and_then(|second| both_classes(node, second, 0.0))?,
        (_, classes) => scores(node, classes)?,
    };
    Ok(vec![best_label(node, labels, scores)?, post_transform(node, scores)?])
}

pub(in crate::onnx::ops) const TABLE: Table = &[("LinearClassifier", classify), ("LinearRegressor", regress)];
