//! Activation functions, written with the elementwise operators.

use migraphx_ir::op::{Clip, Elu, LeakyRelu};
use migraphx_ir::{Binary, Builder, InsId, Result, Unary, bail, ensure};

use crate::builder::{GraphBuilder, Shorthand};

/// A function of each element, with its parameters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// One that the IR has.
    Plain(Unary),
    /// alpha · x + beta.
    Affine {
        alpha: f64,
        beta: f64,
    },
    Celu {
        alpha: f64,
    },
    Clip {
        min: f64,
        max: f64,
    },
    Elu {
        alpha: f64,
    },
    HardSigmoid {
        alpha: f64,
        beta: f64,
    },
    HardSwish,
    LeakyRelu {
        alpha: f64,
    },
    Mish,
    /// alpha · tanh(beta · x).
    ScaledTanh {
        alpha: f64,
        beta: f64,
    },
    Softplus,
    Softsign,
    /// x · sigmoid(alpha · x).
    Swish {
        alpha: f64,
    },
    ThresholdedRelu {
        alpha: f64,
    },
}

impl Activation {
    /// The one that an attribute of a recurrent or fused operator names, in either case. It takes the next of
    /// `alphas` and of `betas` only if it has use for one.
    pub fn by_name(
        name: &str,
        alphas: impl IntoIterator<Item = f32>,
        betas: impl IntoIterator<Item = f32>,
    ) -> Result<Self> {
        let alpha = |default: f64| alphas.into_iter().next().map_or(default, f64::from);
        let beta = |default: f64| betas.into_iter().next().map_or(default, f64::from);
        Ok(match name.to_lowercase().as_str() {
            "affine" => Self::Affine { alpha: alpha(1.0), beta: beta(0.0) },
            "clip" => Self::Clip { min: alpha(f64::NEG_INFINITY), max: beta(f64::INFINITY) },
            "elu" => Self::Elu { alpha: alpha(1.0) },
            "hardsigmoid" => Self::HardSigmoid { alpha: alpha(0.2), beta: beta(0.5) },
            "hardswish" => Self::HardSwish,
            "leakyrelu" => Self::LeakyRelu { alpha: alpha(0.01) },
            "relu" => Self::Plain(Unary::Relu),
            "scaledtanh" => Self::ScaledTanh { alpha: alpha(1.0), beta: beta(1.0) },
            "sigmoid" => Self::Plain(Unary::Sigmoid),
            "softplus" => Self::Softplus,
            "softsign" => Self::Softsign,
            "tanh" => Self::Plain(Unary::Tanh),
            "thresholdedrelu" => Self::ThresholdedRelu { alpha: alpha(1.0) },
            _ => bail!(Unsupported, "the activation \"{name}\" is not supported"),
        })
    }

    /// The function of `x`.
    pub fn apply(self, graph: &mut GraphBuilder, x: InsId) -> Result<InsId> {
        match self {
            Self::Plain(function) => graph.add(function, &[x]),
            Self::Affine { alpha, beta } => graph.affine(x, alpha, beta),
            Self::Celu { alpha } => {
                ensure!(alpha != 0.0, "alpha must not be 0");
                let scaled = graph.div(x, alpha)?;
                let below = graph.add(Unary::Expm1, &[scaled]).and_then(|grown| graph.mul(grown, alpha))?;
                let positive = graph.with_constant(Binary::Greater, x, 0.0)?;
                graph.where_(positive, x, below)
            }
            Self::Clip { min, max } => graph.clamp(x, min, max),
            Self::Elu { alpha } => graph.add(Elu { alpha: alpha as f32 }, &[x]),
            Self::HardSigmoid { alpha, beta } => {
                graph.affine(x, alpha, beta).and_then(|line| graph.clamp(line, 0.0, 1.0))
            }
            Self::HardSwish => {
                let gate = Self::HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 }.apply(graph, x)?;
                graph.mul(x, gate)
            }
            Self::LeakyRelu { alpha } => graph.add(LeakyRelu { alpha: alpha as f32 }, &[x]),
            Self::Mish => {
                let gate = Self::Softplus.apply(graph, x).and_then(|soft| graph.add(Unary::Tanh, &[soft]))?;
                graph.mul(x, gate)
            }
            Self::ScaledTanh { alpha, beta } => {
                let squashed = graph.mul(x, beta).and_then(|scaled| graph.add(Unary::Tanh, &[scaled]))?;
                graph.mul(squashed, alpha)
            }
            Self::Softplus => {
                // max(x, 0) + log(1 + exp(-|x|)) overflows nowhere.
                let tail = graph.map(x, &[Unary::Abs, Unary::Neg, Unary::Exp, Unary::Log1p])?;
                let ramp = graph.add(Unary::Relu, &[x])?;
                graph.plus(ramp, tail)
            }
            Self::Softsign => {
                let divisor = graph.add(Unary::Abs, &[x]).and_then(|magnitude| graph.plus(magnitude, 1.0))?;
                graph.div(x, divisor)
            }
            Self::Swish { alpha } => {
                let gate = graph.mul(x, alpha).and_then(|scaled| graph.add(Unary::Sigmoid, &[scaled]))?;
                graph.mul(x, gate)
            }
            Self::ThresholdedRelu { alpha } => {
                let above = graph.with_constant(Binary::Greater, x, alpha)?;
                graph.where_(above, x, 0.0)
            }
        }
    }
}

/// `x` within the bounds that are given, which have its type and broadcast with it.
pub fn clip(graph: &mut GraphBuilder, x: InsId, min: Option<InsId>, max: Option<InsId>) -> Result<InsId> {
    match (min, max) {
        (Some(min), Some(max)) => graph.elementwise(Clip, &[x, min, max]),
        (Some(min), None) => graph.maximum(x, min),
        (None, Some(max)) => graph.minimum(x, max),
        (None, None) => Ok(x),
    }
}

/// The first half of the last axis of `x`, times the GELU of the second half.
pub fn split_gelu(graph: &mut GraphBuilder, x: InsId) -> Result<InsId> {
    let [value, gate] = graph.chunk(x, graph.rank_of(x).saturating_sub(1))?;
    let gate = graph.add(Unary::Gelu, &[gate])?;
    graph.mul(value, gate)
}
