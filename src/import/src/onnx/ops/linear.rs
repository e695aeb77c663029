//! Matrix products.

use migraphx_ir::op::Determinant;
use migraphx_ir::{Binary, Builder, DType, InsId};

use super::{Node, Outputs, Table, one};
use crate::shorthand::Shorthand;

pub(super) fn gemm(node: &mut Node) -> Outputs {
    let (a, b) = (node.input(0)?, node.input(1)?);
    node.dims::<2>(b, "B")?;
    let a = if node.flag("transA", false)? && node.rank_of(a) > 1 { node.transpose_matrices(a)? } else { a };
    let product =
        if node.flag("transB", false)? { node.matmul_transposed(a, b)? } else { node.matmul(a, b)? };
    let (dtype, alpha, beta) = (node.dtype_of(product), node.float("alpha", 1.0)?, node.float("beta", 1.0)?);
    let exact = dtype.is_float() || (alpha.fract() == 0.0 && beta.fract() == 0.0);
    let scaled = |node: &mut Node, x: InsId, scale: f64| {
        let x = node.cast(x, if exact { dtype } else { DType::F64 })?;
        if scale == 1.0 { Ok(x) } else { node.with_constant(Binary::Mul, x, scale) }
    };
    let mut y = scaled(node, product, alpha)?;
    if let Some(c) = node.optional_input(2).filter(|_| beta != 0.0) {
        let c = scaled(node, c, beta)?;
        let c = node.broadcast(c, &node.dims_of(y))?;
        y = node.add(Binary::Add, &[y, c])?;
    }
    one(node.cast(y, dtype))
}

fn grouped_matmul(node: &mut Node) -> Outputs {
    let (x, groups) = (node.input(0)?, node.input(2)?);
    let weights =
        if node.flag("transB", false)? { node.transpose_matrices(node.input(1)?)? } else { node.input(1)? };
    // Every group's product costs less memory than a copy of the weights for every row.
    let ([rows, _], [count, _, columns]) = (node.dims(x, "the input")?, node.dims(weights, "the weights")?);
    let (x, weights) = (node.widen(x)?, node.widen(weights)?);
    let mut products = node.matmul(x, weights)?;
    if let Some(bias) = node.optional_input(3) {
        products = node
            .widen(bias)
            .and_then(|bias| node.unsqueeze(bias, 1))
            .and_then(|bias| node.plus(products, bias))?;
    }
    let (row, groups) = (node.iota(DType::I64, &rows, 1)?, node.cast(groups, DType::I64)?);
    let (table, index) =
        (node.reshape(products, &[count * &rows, columns])?, node.affine(groups, rows, row)?);
    one(node.gather(table, 0, index).and_then(|y| node.cast(y, node.dtype_of(node.input(0)?))))
}

pub(super) const TABLE: Table = &[
    ("Det", |n| one(n.add(Determinant, &[n.input(0)?]))),
    ("Einsum", super::einsum::einsum),
    ("GroupedMatMul", grouped_matmul),
    ("Gemm", gemm),
    ("MatMul", |n| one(n.matmul(n.input(0)?, n.input(1)?))),
];
