//! Activation functions, written with the elementwise operators.

use migraphx_ir::op::{Elu, Where};
use migraphx_ir::{Binary, Builder, Result, Unary};

use super::{Node, Outputs, Table, one};
use crate::builder::{Frontend, Shorthand};
use crate::composite::Activation;

pub(super) fn apply(node: &mut Node, activation: Activation) -> Outputs {
    let x = node.input(0)?;
    one(activation.apply(node.graph(), x))
}

fn gelu(node: &Node) -> Result<Activation> {
    node.choice("approximate", &[("none", Unary::Gelu), ("tanh", Unary::GeluTanh)]).map(Activation::Plain)
}

fn selu(node: &mut Node) -> Outputs {
    let (alpha, gamma) = if node.opset < 6 { (1.6732, 1.0507) } else { (1.673_263_2, 1.050_701) };
    let elu = node.add(Elu { alpha: node.float("alpha", alpha)? as f32 }, &[node.input(0)?])?;
    one(node.with_constant(Binary::Mul, elu, node.float("gamma", gamma)?))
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
fn gated_unit(node: &mut Node, activation: Activation) -> Outputs {
    let (gate, value) = (node.widen(node.input(0)?)?, node.widen(node.input(1)?)?);
    let y = activation.apply(node.graph(), gate).and_then(|gate| node.add(Binary::Mul, &[gate, value]))?;
    one(node.cast(y, node.dtype_of(node.input(0)?)))
}

pub(super) const TABLE: Table = &[
    ("Celu", |n| apply(n, Activation::Celu { alpha: n.float("alpha", 1.0)? })),
    ("Elu", |n| apply(n, Activation::Elu { alpha: n.float("alpha", 1.0)? })),
    ("GeGLU", |n| gated_unit(n, gelu(n)?)),
    ("Gelu", |n| apply(n, gelu(n)?)),
    ("HardSigmoid", |n| {
        apply(n, Activation::HardSigmoid { alpha: n.float("alpha", 0.2)?, beta: n.float("beta", 0.5)? })
    }),
    ("HardSwish", |n| apply(n, Activation::HardSwish)),
    ("LeakyRelu", |n| apply(n, Activation::LeakyRelu { alpha: n.float("alpha", 0.01)? })),
    ("Mish", |n| apply(n, Activation::Mish)),
    ("Selu", selu),
    ("Shrink", shrink),
    ("Softplus", |n| apply(n, Activation::Softplus)),
    ("Softsign", |n| apply(n, Activation::Softsign)),
    ("SwiGLU", |n| gated_unit(n, Activation::Swish { alpha: n.float("alpha", 1.0)? })),
    ("Swish", |n| apply(n, Activation::Swish { alpha: n.float("alpha", 1.0)? })),
    ("ThresholdedRelu", |n| apply(n, Activation::ThresholdedRelu { alpha: n.float("alpha", 1.0)? })),
];
