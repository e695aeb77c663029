//! Activation functions, written with the elementwise operators.

use migraphx_ir::op::{Elu, LeakyRelu, Where};
use migraphx_ir::{Binary, Builder, InsId, Result, Unary, bail, ensure};

use super::{Node, Outputs, Table, one};
use crate::shorthand::Shorthand;

fn gelu(node: &mut Node, x: InsId) -> Result<InsId> {
    node.add(node.choice("approximate", &[("none", Unary::Gelu), ("tanh", Unary::GeluTanh)])?, &[x])
}

fn hard_sigmoid(node: &mut Node, x: InsId, alpha: f64, beta: f64) -> Result<InsId> {
    let steps = [(Binary::Mul, alpha), (Binary::Add, beta), (Binary::Max, 0.0), (Binary::Min, 1.0)];
    steps.into_iter().try_fold(x, |y, (op, constant)| node.with_constant(op, y, constant))
}

/// max(x, 0) + log(1 + exp(-|x|)), which overflows nowhere.
fn softplus(node: &mut Node, x: InsId) -> Result<InsId> {
    let steps = [Unary::Abs, Unary::Neg, Unary::Exp, Unary::Log1p];
    let tail = steps.into_iter().try_fold(x, |y, op| node.add(op, &[y]))?;
    let ramp = node.add(Unary::Relu, &[x])?;
    node.add(Binary::Add, &[ramp, tail])
}

/// x times `gate(x)`.
fn gated(node: &mut Node, gate: fn(&mut Node, InsId) -> Result<InsId>) -> Outputs {
    let x = node.input(0)?;
    let gate = gate(node, x)?;
    one(node.add(Binary::Mul, &[x, gate]))
}

fn swish_gate(node: &mut Node, x: InsId) -> Result<InsId> {
    let scaled = node.with_constant(Binary::Mul, x, node.float("alpha", 1.0)?)?;
    node.add(Unary::Sigmoid, &[scaled])
}

fn mish_gate(node: &mut Node, x: InsId) -> Result<InsId> {
    let soft = softplus(node, x)?;
    node.add(Unary::Tanh, &[soft])
}

fn softsign(node: &mut Node, x: InsId) -> Result<InsId> {
    let magnitude = node.add(Unary::Abs, &[x])?;
    let divisor = node.with_constant(Binary::Add, magnitude, 1.0)?;
    node.add(Binary::Div, &[x, divisor])
}

fn selu(node: &mut Node) -> Outputs {
    let (alpha, gamma) = if node.opset < 6 { (1.6732, 1.0507) } else { (1.673_263_2, 1.050_701) };
    let elu = node.add(Elu { alpha: node.float("alpha", alpha)? as f32 }, &[node.input(0)?])?;
    one(node.with_constant(Binary::Mul, elu, node.float("gamma", gamma)?))
}

fn celu(node: &mut Node) -> Outputs {
    let (x, alpha) = (node.input(0)?, node.float("alpha", 1.0)?);
    ensure!(alpha != 0.0, "alpha must not be 0");
    let scaled = node.with_constant(Binary::Div, x, alpha)?;
    let grown = node.add(Unary::Expm1, &[scaled])?;
    let below = node.with_constant(Binary::Mul, grown, alpha)?;
    let positive = node.with_constant(Binary::Greater, x, 0.0)?;
    one(node.add(Where, &[positive, x, below]))
}

fn thresholded_relu(node: &mut Node, x: InsId, alpha: f64) -> Result<InsId> {
    let above = node.with_constant(Binary::Greater, x, alpha)?;
    let zero = node.filled_like(x, 0.0)?;
    node.add(Where, &[above, x, zero])
}

fn shrink(node: &mut Node) -> Outputs {
    let (input, bias, lambda) = (node.input(0)?, node.float("bias", 0.0)?, node.float("lambd", 0.5)?);
    let dtype = node.dtype_of(input);
    let x = node.cast(input, if dtype.is_float() { dtype } else { migraphx_ir::DType::F64 })?;
    let mut y = node.filled_like(x, 0.0)?;
    for (test, sign) in [(Binary::Greater, 1.0), (Binary::Less, -1.0)] {
        let beyond = node.with_constant(test, x, sign * lambda)?;
        let moved = node.with_constant(Binary::Sub, x, sign * bias)?;
        y = node.add(Where, &[beyond, moved, y])?;
    }
    one(node.cast(y, dtype))
}

/// `activation` of the first input, in float at least, times the second.
fn gated_unit(node: &mut Node, activation: fn(&mut Node, InsId) -> Result<InsId>) -> Outputs {
    let (gate, value) = (node.widen(node.input(0)?)?, node.widen(node.input(1)?)?);
    let y = activation(node, gate).and_then(|gate| node.add(Binary::Mul, &[gate, value]))?;
    one(node.cast(y, node.dtype_of(node.input(0)?)))
}

/// An activation that an attribute of a recurrent or fused operator names, in either case.
pub(super) struct NamedActivation {
    name: String,
    alpha: f64,
    beta: f64,
}

impl NamedActivation {
    /// It takes the next of `alphas` and of `betas` only if it has use for one.
    pub fn new(
        name: &str,
        alphas: impl IntoIterator<Item = f32>,
        betas: impl IntoIterator<Item = f32>,
    ) -> Self {
        let (alpha, beta) = match name.to_lowercase().as_str() {
            "affine" => (Some(1.0), Some(0.0)),
            "clip" => (Some(f64::NEG_INFINITY), Some(f64::INFINITY)),
            "scaledtanh" => (Some(1.0), Some(1.0)),
            "hardsigmoid" => (Some(0.2), Some(0.5)),
            "leakyrelu" => (Some(0.01), None),
            "elu" | "thresholdedrelu" => (Some(1.0), None),
            _ => (None, None),
        };
        Self {
            name: name.to_owned(),
            alpha: alpha.map_or(0.0, |default| alphas.into_iter().next().map_or(default, f64::from)),
            beta: beta.map_or(0.0, |default| betas.into_iter().next().map_or(default, f64::from)),
        }
    }

    pub fn apply(&self, node: &mut Node, x: InsId) -> Result<InsId> {
        let Self { ref name, alpha, beta } = *self;
        match name.to_lowercase().as_str() {
            "affine" => node.affine(x, alpha, beta),
            "clip" => node.clamp(x, alpha, beta),
            "elu" => node.add(Elu { alpha: alpha as f32 }, &[x]),
            "hardsigmoid" => hard_sigmoid(node, x, alpha, beta),
            "leakyrelu" => node.add(LeakyRelu { alpha: alpha as f32 }, &[x]),
            "relu" => node.add(Unary::Relu, &[x]),
            "scaledtanh" => {
                node.mul(x, beta).and_then(|x| node.add(Unary::Tanh, &[x])).and_then(|y| node.mul(y, alpha))
            }
            "sigmoid" => node.add(Unary::Sigmoid, &[x]),
            "softplus" => softplus(node, x),
            "softsign" => softsign(node, x),
            "tanh" => node.add(Unary::Tanh, &[x]),
            "thresholdedrelu" => thresholded_relu(node, x, alpha),
            _ => bail!(Unsupported, "the activation \"{name}\" is not supported"),
        }
    }
}

pub(super) const TABLE: Table = &[
    ("Celu", celu),
    ("Elu", |n| one(n.add(Elu { alpha: n.float("alpha", 1.0)? as f32 }, &[n.input(0)?]))),
    ("GeGLU", |n| gated_unit(n, gelu)),
    ("Gelu", |n| one(gelu(n, n.input(0)?))),
    ("HardSigmoid", |n| one(hard_sigmoid(n, n.input(0)?, n.float("alpha", 0.2)?, n.float("beta", 0.5)?))),
    ("HardSwish", |n| gated(n, |n, x| hard_sigmoid(n, x, 1.0 / 6.0, 0.5))),
    ("LeakyRelu", |n| one(n.add(LeakyRelu { alpha: n.float("alpha", 0.01)? as f32 }, &[n.input(0)?]))),
    ("Mish", |n| gated(n, mish_gate)),
    ("Selu", selu),
    ("Shrink", shrink),
    ("Softplus", |n| one(softplus(n, n.input(0)?))),
    ("Softsign", |n| one(softsign(n, n.input(0)?))),
    ("SwiGLU", |n| gated_unit(n, |n, x| swish_gate(n, x).and_then(|gate| n.mul(x, gate)))),
    ("Swish", |n| gated(n, swish_gate)),
    ("ThresholdedRelu", |n| one(thresholded_relu(n, n.input(0)?, n.float("alpha", 1.0)?))),
];
