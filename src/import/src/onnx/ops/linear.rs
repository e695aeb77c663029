//! Matrix products.

use migraphx_ir::op::Determinant;
use migraphx_ir::{Builder, DType};

use super::{Node, Outputs, Table, four_bit, one};
use crate::builder::{Frontend, Shorthand};
use crate::composite::{self, Gemm};

pub(super) fn gemm(node: &mut Node) -> Outputs {
    let options = Gemm {
        alpha: node.float("alpha", 1.0)?,
        beta: node.float("beta", 1.0)?,
        transpose_a: node.flag("transA", false)?,
        transpose_b: node.flag("transB", false)?,
    };
    let (a, b, c) = (node.input(0)?, node.input(1)?, node.optional_input(2));
    if (options.alpha, options.beta, options.transpose_a, node.rank_of(a)) == (1.0, 1.0, false, 2)
        && let Some(y) = four_bit::product(node, a, options.transpose_b.into())?
    {
        let bias = c.map(|c| node.broadcast(c, &node.dims_of(y))).transpose()?;
        return one(bias.map_or(Ok(y), |bias| node.plus(y, bias)));
    }
    one(options.apply(node.graph(), a, b, c))
}

fn matmul(node: &mut Node) -> Outputs {
    let (a, b) = (node.input(0)?, node.input(1)?);
    one(four_bit::product(node, a, 0)?.map_or_else(|| node.matmul(a, b), Ok))
}

fn einsum(node: &mut Node) -> Outputs {
    let (equation, inputs) = (node.text("equation", "")?, node.all_inputs()?);
    one(composite::einsum(node.graph(), equation, &inputs))
}

fn grouped_matmul(node: &mut Node) -> Outputs {
    let (x, groups) = (node.input(0)?, node.input(2)?);
    let weights =
        if node.flag("transB", false)? { node.transpose_matrices(node.input(1)?)? } else { node.input(1)? };
    // Multiplying by every group's weights and then selecting needs less memory than gathering weights for each row.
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
    ("Einsum", einsum),
    ("GroupedMatMul", grouped_matmul),
    ("Gemm", gemm),
    ("MatMul", matmul),
];
