//! Losses and optimiser steps.

use migraphx_ir::op::{GatherElements, LogSoftmax};
use migraphx_ir::{Builder, DType, InsId, Reduction, Result, Unary, ensure};

use super::{Node, Outputs, Table, one};
use crate::builder::Shorthand;

/// The negative log likelihood of the targets, input 1, under `log_probabilities` [N, C, …].
fn likelihood_loss(node: &mut Node, log_probabilities: InsId) -> Result<InsId> {
    let (scores, mut targets) = (node.widen(log_probabilities)?, node.cast(node.input(1)?, DType::I64)?);
    let ignored = match node.optional_int("ignore_index")? {
        Some(index) => node.scalar(DType::I64, index).and_then(|index| node.equal(targets, index))?,
        None => node.full(DType::Bool, &node.dims_of(targets), 0.0)?,
    };
    targets = node.where_(ignored, 0.0, targets)?;
    let gathered = node
        .unsqueeze(targets, 1)
        .and_then(|targets| node.add(GatherElements { axis: 1 }, &[scores, targets]))?;
    let losses = node.select(gathered, 1, 0).and_then(|gathered| node.add(Unary::Neg, &[gathered]))?;
    let weights = match node.optional_input(2) {
        Some(weights) => node.widen(weights).and_then(|weights| node.gather(weights, 0, targets))?,
        None => node.filled_like(losses, 1.0)?,
    };
    let mut loss = node.mul(losses, weights).and_then(|losses| node.where_(ignored, 0.0, losses))?;
    let (axes, (sums, averages)) = (
        Vec::from_iter(0..node.rank_of(loss)),
        node.choice(
            "reduction",
            &[("mean", (true, true)), ("sum", (true, false)), ("none", (false, false))],
        )?,
    );
    if sums {
        loss = node.reduce_squeezed(Reduction::Sum, loss, &axes)?;
    }
    if averages {
        let weight = node
            .where_(ignored, 0.0, weights)
            .and_then(|counted| node.reduce_squeezed(Reduction::Sum, counted, &axes))?;
        loss = node.div(loss, weight)?;
    }
    node.cast(loss, node.dtype_of(log_probabilities))
}

fn cross_entropy(node: &mut Node) -> Outputs {
    let log_probabilities = node.add(LogSoftmax { axis: 1 }, &[node.input(0)?])?;
    Ok(vec![likelihood_loss(node, log_probabilities)?, log_probabilities])
}

/// From the learning rate, the step number, and one tensor's regularised gradient and state: the amount to
/// subtract from the tensor, then its new state.
type Update = fn(&mut Node, [InsId; 3], &[InsId]) -> Outputs;

/// Applies `update` to each tensor. Inputs and outputs come in blocks: all tensors, all gradients, each state.
fn optimize(node: &mut Node, states: usize, update: Update) -> Outputs {
    let inputs = node.all_inputs()?;
    let count = inputs.len().saturating_sub(2) / (2 + states);
    ensure!(
        count > 0 && inputs.len() == 2 + count * (2 + states),
        "each tensor needs a gradient and {states} states"
    );
    let mut outputs = vec![inputs[0]; count * (1 + states)];
    for index in 0..count {
        let own = Vec::from_iter(inputs[2 + index..].iter().copied().step_by(count));
        let (rate, step) =
            (node.cast(inputs[0], node.dtype_of(own[0]))?, node.cast(inputs[1], node.dtype_of(own[0]))?);
        let gradient = node.affine(own[0], node.float("norm_coefficient", 0.0)?, own[1])?;
        let mut results = update(node, [rate, step, gradient], &own[2..])?;
        results[0] = node
            .sub(own[0], results[0])
            .and_then(|x| node.mul(x, 1.0 - node.float("norm_coefficient_post", 0.0)?))?;
        for (slot, result) in outputs[index..].iter_mut().step_by(count).zip(results) {
            *slot = result;
        }
    }
    Ok(outputs)
}

/// rate · direction / (√squares + epsilon).
fn normalized_step(node: &mut Node, rate: InsId, direction: InsId, squares: InsId) -> Result<InsId> {
    let scale =
        node.add(Unary::Sqrt, &[squares]).and_then(|root| node.plus(root, node.float("epsilon", 1e-6)?))?;
    node.mul(direction, rate).and_then(|step| node.div(step, scale))
}

fn adagrad(node: &mut Node, [rate, step, gradient]: [InsId; 3], state: &[InsId]) -> Outputs {
    let rate =
        node.affine(step, node.float("decay_factor", 0.0)?, 1.0).and_then(|decay| node.div(rate, decay))?;
    let squares = node.affine(gradient, gradient, state[0])?;
    Ok(vec![normalized_step(node, rate, gradient, squares)?, squares])
}

fn momentum(node: &mut Node, [rate, step, gradient]: [InsId; 3], state: &[InsId]) -> Outputs {
    let (alpha, beta, started) =
        (node.float("alpha", 0.0)?, node.float("beta", 0.0)?, node.greater(step, 0.0)?);
    let push = node.mul(gradient, beta).and_then(|damped| node.where_(started, damped, gradient))?;
    let velocity = node.affine(state[0], alpha, push)?;
    let looks_ahead = node.choice("mode", &[("standard", false), ("nesterov", true)])?;
    let direction = if looks_ahead { node.affine(velocity, alpha, gradient)? } else { velocity };
    Ok(vec![node.mul(direction, rate)?, velocity])
}

fn adam(node: &mut Node, [rate, step, gradient]: [InsId; 3], state: &[InsId]) -> Outputs {
    let (square, alpha, beta) =
        (node.mul(gradient, gradient)?, node.float("alpha", 0.9)?, node.float("beta", 0.999)?);
    let mut average = |old: InsId, new: InsId, keep: f64| -> Result<(InsId, InsId)> {
        let blended = node.mul(new, 1.0 - keep).and_then(|new| node.affine(old, keep, new))?;
        Ok((blended, node.pow(keep, step).and_then(|missing| node.sub(1.0, missing))?))
    };

    let ((mean, mean_share), (squares, squares_share)) =
        (average(state[0], gradient, alpha)?, average(state[1], square, beta)?);
    let correction = node.add(Unary::Sqrt, &[squares_share]).and_then(|root| node.div(root, mean_share))?;
    let rate = node
        .greater(step, 0.0)
        .and_then(|started| node.where_(started, correction, 1.0))
        .and_then(|factor| node.mul(rate, factor))?;
    Ok(vec![normalized_step(node, rate, mean, squares)?, mean, squares])
}

pub(super) const TABLE: Table = &[
    ("NegativeLogLikelihoodLoss", |n| one(likelihood_loss(n, n.input(0)?))),
    ("SoftmaxCrossEntropyLoss", cross_entropy),
];

/// The domain `ai.onnx.preview.training`.
pub(super) const OPTIMIZERS: Table = &[
    ("Adagrad", |n| optimize(n, 1, adagrad)),
    ("Adam", |n| optimize(n, 2, adam)),
    ("Momentum", |n| optimize(n, 1, momentum)),
];
