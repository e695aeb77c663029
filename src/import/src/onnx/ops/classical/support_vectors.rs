//! Support vector machines, with libsvm's layout of coefficients.

use migraphx_ir::{Builder, DType, Dim, InsId, Reduction, Result, Unary, bail, ensure};

use super::{best_label, both_classes, labels, matrix, numbers, post_transform, samples};
use crate::builder::control::{Iteration, repeat};
use crate::builder::{Frontend, Shorthand};
use crate::onnx::ops::{Node, Outputs, Table, one};

/// The importer writes out work for each class, and tables for each pair of them.
const MAX_CLASSES: usize = 256;

/// The kernel of each sample and each of the `count` vectors in the attribute `name`.
fn kernel(node: &mut Node, name: &str, count: usize) -> Result<InsId> {
    let x = samples(node)?;
    let (vectors, parameters) =
        (matrix(node, name, count, node.dtype_of(x))?, numbers(node, "kernel_params")?);
    let [gamma, offset, degree] = [0, 1, 2].map(|index| parameters.get(index).copied().unwrap_or(0.0));
    let kind = node.text("kernel_type", "LINEAR")?;
    if kind == "RBF" {
        // From differences, since squares and a product would cancel.
        let differences = node.unsqueeze(x, 1).and_then(|x| node.sub(x, vectors))?;
        let squares = node.mul(differences, differences)?;
        let exponent =
            node.reduce_squeezed(Reduction::Sum, squares, &[2]).and_then(|sum| node.mul(sum, -gamma))?;
        return node.add(Unary::Exp, &[exponent]);
    }
    let products = node.matmul_transposed(x, vectors)?;
    match kind {
        "LINEAR" => Ok(products),
        "POLY" => node.affine(products, gamma, offset).and_then(|base| node.pow(base, degree)),
        "SIGMOID" => node.affine(products, gamma, offset).and_then(|sum| node.add(Unary::Tanh, &[sum])),
        _ => bail!(Invalid, "kernel_type must be LINEAR, POLY, RBF or SIGMOID, not {kind}"),
    }
}

fn plus_rho(node: &mut Node, sums: InsId) -> Result<InsId> {
    let rho = matrix(node, "rho", 1, node.dtype_of(sums))?;
    node.plus(sums, rho)
}

fn regress(node: &mut Node) -> Outputs {
    let sums = match node.int("n_supports", 0)? {
        ..=0 => kernel(node, "coefficients", 1)?,
        count => {
            let values = kernel(node, "support_vectors", count as usize)?;
            let weights = matrix(node, "coefficients", 1, node.dtype_of(values))?;
            node.matmul_transposed(values, weights)?
        }
    };
    let mut scores = plus_rho(node, sums)?;
    if node.flag("one_class", false)? {
        let is_inside = node.greater(scores, 0.0).and_then(|is_inside| node.cast(is_inside, DType::F32))?;
        scores = node.affine(is_inside, 2.0, -1.0)?;
    }
    one(post_transform(node, scores))
}

/// `[samples, classes, classes]` with the value of each pair (i, j) above the diagonal and 1 less that value below.
/// `values` has the pairs with i < j in row-major order.
fn pairwise(node: &mut Node, values: InsId, classes: usize) -> Result<InsId> {
    let pairs = classes * (classes - 1) / 2;
    let position = |i: usize, j: usize| i * classes - i * (i + 1) / 2 + j - i - 1;
    let source = |at: usize| match (at / classes, at % classes) {
        (i, j) if i < j => position(i, j),
        (i, j) if i > j => pairs + position(j, i),
        _ => 2 * pairs,
    };
    let sources = node.vector(DType::I64, (0..classes * classes).map(|at| source(at) as f64))?;
    let sources = node.reshape(sources, &[classes.into(), classes.into()])?;
    let both = node.sub(1.0, values).and_then(|opposite| node.concat(&[values, opposite], 1))?;
    node.pad_axis(both, 1, [Dim::ZERO, Dim::ONE], 0.0).and_then(|all| node.gather(all, 1, sources))
}

/// The decision value of each pair of classes. `counts` are the classes' numbers of support vectors.
fn decisions(node: &mut Node, counts: &[usize]) -> Result<InsId> {
    let (classes, total) =
        (counts.len(), counts.iter().fold(0, |sum: usize, &count| sum.saturating_add(count)));
    let values = kernel(node, "support_vectors", total)?;
    let weights = matrix(node, "coefficients", classes - 1, node.dtype_of(values))?;
    // Each class's vectors have one weight against each other class.
    let (mut parts, mut start) = (Vec::new(), 0);
    for &count in counts {
        let [values, weights] = [values, weights].map(|all| node.slice(all, 1, start, start + count));
        parts.push(node.matmul_transposed(values?, weights?)?);
        start += count;
    }
    let parts = node.concat(&parts, 1)?;
    let mut part = |column: fn(usize, usize) -> [usize; 2]| {
        let pairs = (0..classes).flat_map(|i| (i + 1..classes).map(move |j| column(i, j)));
        let columns =
            node.vector(DType::I64, pairs.map(|[own, other]| (own * (classes - 1) + other) as f64))?;
        node.gather(parts, 1, columns)
    };
    let (first, second) = (part(|i, j| [i, j - 1])?, part(|i, j| [j, i])?);
    node.plus(first, second).and_then(|sums| plus_rho(node, sums))
}

/// For the matrix `q` and the column `p` of each sample: pᵀQp − Qp.
fn residuals(node: &mut Node, q: InsId, p: InsId) -> Result<InsId> {
    let qp = node.matmul(q, p)?;
    let pqp = node.mul(p, qp).and_then(|terms| node.reduce(Reduction::Sum, terms, &[1]))?;
    node.sub(pqp, qp)
}

/// The classes' probabilities from those of each against each other, by the second method of Wu, Lin and Weng (2004).
/// It stops where libsvm does, which is early enough to show in the result.
fn couple(node: &mut Node, r: InsId, classes: usize) -> Result<InsId> {
    let (dtype, [count, _, _]) = (node.dtype_of(r), node.dims(r, "the pairs")?);
    let (rows, columns) = (node.iota(dtype, &classes.into(), 1)?, node.iota(dtype, &classes.into(), 0)?);
    let (is_diagonal, losses) = (node.equal(rows, columns)?, node.transpose_matrices(r)?);
    let diagonal = node.mul(losses, losses).and_then(|squares| node.reduce(Reduction::Sum, squares, &[2]))?;
    let others = node.mul(r, losses).and_then(|products| node.add(Unary::Neg, &[products]))?;
    let q = node.where_(is_diagonal, diagonal, others)?;
    let shared = [q, diagonal, rows].map(|id| node.graph().scoped(id));
    let even = node.full(dtype, &[count.clone(), classes.into(), Dim::ONE], 1.0 / classes as f64)?;
    let limits = [node.scalar(DType::I64, 100)?, node.scalar(DType::Bool, 1)?];
    let p = repeat(node, limits, None, &[even], &mut |node, _, _, carried| {
        let [q, diagonal, rows] = shared.map(|value| node.graph().reach(value));
        let (q, diagonal, rows, mut p) = (q?, diagonal?, rows?, carried[0]);
        let errors = residuals(node, q, p).and_then(|errors| node.add(Unary::Abs, &[errors]))?;
        let is_far = node
            .reduce(Reduction::Max, errors, &[1])
            .and_then(|worst| node.greater(worst, 0.005 / classes as f64))?;
        for class in 0..classes {
            let steps = residuals(node, q, p).and_then(|errors| node.div(errors, diagonal))?;
            let step = node.slice(steps, 1, class, class + 1)?;
            let moved = node.equal(rows, class as f64).and_then(|is_own| node.where_(is_own, step, 0.0))?;
            let (moved, total) = (node.plus(p, moved)?, node.plus(step, 1.0)?);
            p = node.div(moved, total)?;
        }
        let condition = Some(node.reduce_squeezed(Reduction::Max, is_far, &[0, 1, 2])?);
        Ok(Iteration { condition, carried: vec![node.where_(is_far, p, carried[0])?], scanned: Vec::new() })
    })?[0];
    node.reshape(p, &[count, classes.into()])
}

fn classify(node: &mut Node) -> Outputs {
    let labels = labels(node, "classlabels_ints")?;
    let (classes, counts) = (labels.len(), node.counts("vectors_per_class")?.unwrap_or_default());
    if counts.is_empty() {
        let scores = kernel(node, "coefficients", classes).and_then(|sums| plus_rho(node, sums))?;
        return Ok(vec![best_label(node, labels, scores)?, post_transform(node, scores)?]);
    }
    ensure!(counts.len() == classes, "vectors_per_class needs a value for each of the {classes} classes");
    ensure!((2..=MAX_CLASSES).contains(&classes), "there must be 2 to {MAX_CLASSES} classes, not {classes}");
    let values = decisions(node, &counts)?;
    let wins = node.greater(values, 0.0).and_then(|wins| node.cast(wins, DType::F32))?;
    let votes =
        pairwise(node, wins, classes).and_then(|wins| node.reduce_squeezed(Reduction::Sum, wins, &[2]))?;
    let scores = if !numbers(node, "prob_a")?.is_empty() {
        let [slope, offset] = ["prob_a", "prob_b"].map(|name| matrix(node, name, 1, node.dtype_of(values)));
        let odds = node.affine(values, slope?, offset?)?;
        let chances =
            node.map(odds, &[Unary::Neg, Unary::Sigmoid]).and_then(|p| node.clamp(p, 1e-7, 1.0 - 1e-7))?;
        pairwise(node, chances, classes).and_then(|r| couple(node, r, classes))?
    } else if classes == 2 {
        both_classes(node, values, 0.0)?
    } else {
        values
    };
    Ok(vec![best_label(node, labels, votes)?, post_transform(node, scores)?])
}

pub(in crate::onnx::ops) const TABLE: Table = &[("SVMClassifier", classify), ("SVMRegressor", regress)];
