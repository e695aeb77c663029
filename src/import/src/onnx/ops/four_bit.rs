//! Keeps the weights of a product in 4 bits where the model dequantizes them just before it.

use migraphx_ir::op::{BlockDot, resolve_axis};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Result, fixed_dims};

use super::Node;
use crate::builder::Shorthand;
use crate::onnx::importer::FourBitMatrix;
use crate::onnx::tensor::Nibble;

/// What the DequantizeLinear `node` reads, if that is a constant 4-bit matrix with a scale for each block or slice.
pub(super) fn dequantized_matrix(node: &mut Node) -> Result<Option<FourBitMatrix>> {
    let (x, scale) = (node.input(0)?, node.input(1)?);
    let is_integer =
        matches!(node.importer.nibble(&node.proto.input[0]), Some(Nibble::Signed | Nibble::Unsigned));
    let is_constant = node.importer.graph.is_constant(x);
    let lens = fixed_dims(&node.dims_of(x)).filter(|lens| is_integer && is_constant && lens.len() == 2);
    let Some(lens) = lens else {
        return Ok(None);
    };
    let axis = resolve_axis(node.int("axis", 1)?, 2)?;
    let (axis, block) = match usize::try_from(node.int("block_size", 0)?) {
        Ok(block @ 1..) => (axis, block),
        _ => (1 - axis, lens[1 - axis]),
    };
    let is_regular = node.shape_of(scale).elements().as_usize()
        == Some(lens[axis].div_ceil(block.max(1)) * lens[1 - axis]);
    let has_pairs = lens[axis] > 0 && lens[axis].is_multiple_of(2) && block.is_multiple_of(2);
    let scoped = |id: InsId| node.importer.graph.scoped(id);
    let zeros = node.optional_input(2).map(scoped);
    Ok((is_regular && has_pairs).then(|| FourBitMatrix {
        values: scoped(x),
        scales: scoped(scale),
        zeros,
        axis,
        block,
    }))
}

/// `a` times input 1 of `node`, whose `axis` is summed over, if that input is such a matrix with blocks along that axis.
pub(super) fn product(node: &mut Node, a: InsId, axis: usize) -> Result<Option<InsId>> {
    let matrix = node.importer.four_bit_matrix(&node.proto.input[1]).filter(|matrix| matrix.axis == axis);
    let Some(FourBitMatrix { values, scales, zeros, block, .. }) = matrix.cloned() else { return Ok(None) };
    let (x, dtype) = (node.importer.graph.reach(values)?, node.dtype_of(a));
    let (mut dims, [k, n]) = (node.dims_of(a), [axis, 1 - axis].map(|axis| node.dims_of(x)[axis].clone()));
    if dims.pop().as_ref() != Some(&k) || !matches!(dtype, DType::F32 | DType::F16 | DType::BF16) {
        return Ok(None);
    }
    // Signed values move up to become codes, and their zero points with them.
    let offset = if node.dtype_of(x) == DType::I8 { 8.0 } else { 0.0 };
    let codes_of = |node: &mut Node, x: InsId| node.plus(x, offset).and_then(|x| node.cast(x, DType::U8));
    let by_column = |node: &mut Node, x: InsId| match axis {
        0 => node.reshape(x, &[Dim::from(-1), n.clone()]),
        _ => node.reshape(x, &[n.clone(), Dim::from(-1)]).and_then(|x| node.transpose_matrices(x)),
    };
    let scales = node.importer.graph.reach(scales).and_then(|scales| by_column(node, scales))?;
    let zeros = match zeros {
        Some(zeros) => node
            .importer
            .graph
            .reach(zeros)
            .and_then(|zeros| by_column(node, zeros))
            .and_then(|zeros| codes_of(node, zeros))?,
        None => node.full(DType::U8, &node.dims_of(scales), offset)?,
    };
    let codes = by_column(node, x).and_then(|x| codes_of(node, x))?;
    let pairs = node.reshape(codes, &[Dim::from(-1), &n * 2])?;
    let (low, high) = (node.slice(pairs, 1, 0, &n)?, node.slice(pairs, 1, &n, &n * 2)?);
    let high = node.with_constant(Binary::Mul, high, 16)?;
    let rows = node.reshape(a, &[Dim::product(&dims), k])?;
    let operands = [rows, node.plus(low, high)?, node.cast(scales, dtype)?, zeros];
    let y = node.add(BlockDot { block, rounds_left: false }, &operands)?;
    node.reshape(y, &[dims, vec![n]].concat()).map(Some)
}
