//! Arithmetic, reductions and products.

use migraphx_ir::op::{ArgMax, ArgMin, Softmax};
use migraphx_ir::{Binary, Builder, DType, Op, Reduction, Unary};

use super::{Node, Outputs, Table, one};
use crate::builder::Shorthand;

fn unary(node: &mut Node, op: Unary) -> Outputs {
    one(node.add(op, &[node.input(0)?]))
}

fn binary(node: &mut Node, op: Binary) -> Outputs {
    one(node.elementwise(op, &[node.input(0)?, node.input(1)?]))
}

fn less_equal(node: &mut Node) -> Outputs {
    let (a, b) = (node.input(0)?, node.input(1)?);
    let (less, equal) = (node.less(a, b)?, node.equal(a, b)?);
    one(node.or(less, equal))
}

fn add_all(node: &mut Node) -> Outputs {
    let (first, inputs) = (node.input(0)?, node.inputs.clone());
    one(inputs[1..].iter().try_fold(first, |sum, &next| node.plus(sum, next)))
}

fn reduce(node: &mut Node, kind: Reduction) -> Outputs {
    let x = node.input(0)?;
    let axes = node.axes(1, node.rank_of(x))?;
    one(if node.flag("keep_dims") {
        node.reduce(kind, x, &axes)
    } else {
        node.reduce_squeezed(kind, x, &axes)
    })
}

fn search(node: &mut Node, op: fn(i64) -> Op) -> Outputs {
    let x = node.input(0)?;
    let axis = node.axis(1, node.rank_of(x))?;
    let index = node.add(op(axis as i64), &[x]).and_then(|index| node.select(index, axis, 0))?;
    one(node.cast(index, node.dtype_or("output_type", DType::I64)?))
}

fn matmul(node: &mut Node) -> Outputs {
    let mut factor = |index: usize, transposed: [&str; 2]| match transposed.iter().any(|name| node.flag(name))
    {
        true => node.transpose_matrices(node.input(index)?),
        false => node.input(index),
    };
    let (a, b) = (factor(0, ["transpose_a", "adj_x"])?, factor(1, ["transpose_b", "adj_y"])?);
    one(node.matmul(a, b))
}

pub(super) const TABLE: Table = &[
    ("Add", |n| binary(n, Binary::Add)),
    ("AddN", add_all),
    ("AddV2", |n| binary(n, Binary::Add)),
    ("All", |n| reduce(n, Reduction::Min)),
    ("ArgMax", |n| search(n, |axis| ArgMax { axis, select_last_index: false }.into())),
    ("ArgMin", |n| search(n, |axis| ArgMin { axis, select_last_index: false }.into())),
    ("BatchMatMul", matmul),
    ("BatchMatMulV2", matmul),
    ("Cast", |n| one(n.cast(n.input(0)?, n.dtype("DstT")?))),
    ("Erf", |n| unary(n, Unary::Erf)),
    ("Exp", |n| unary(n, Unary::Exp)),
    ("LessEqual", less_equal),
    ("MatMul", matmul),
    ("Max", |n| reduce(n, Reduction::Max)),
    ("Maximum", |n| binary(n, Binary::Max)),
    ("Mean", |n| reduce(n, Reduction::Mean)),
    ("Minimum", |n| binary(n, Binary::Min)),
    ("Mul", |n| binary(n, Binary::Mul)),
    ("Neg", |n| unary(n, Unary::Neg)),
    ("Pow", |n| binary(n, Binary::Pow)),
    ("RealDiv", |n| binary(n, Binary::Div)),
    ("Relu", |n| unary(n, Unary::Relu)),
    ("Relu6", |n| one(n.clamp(n.input(0)?, 0.0, 6.0))),
    ("Rsqrt", |n| unary(n, Unary::Rsqrt)),
    ("Sigmoid", |n| unary(n, Unary::Sigmoid)),
    ("Softmax", |n| one(n.add(Softmax { axis: n.int("axis", -1) }, &[n.input(0)?]))),
    ("Sqrt", |n| unary(n, Unary::Sqrt)),
    ("SquaredDifference", |n| binary(n, Binary::SqDiff)),
    ("Sub", |n| binary(n, Binary::Sub)),
    ("Sum", |n| reduce(n, Reduction::Sum)),
    ("Tanh", |n| unary(n, Unary::Tanh)),
];
