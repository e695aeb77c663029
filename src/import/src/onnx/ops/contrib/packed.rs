//! The operators of the domain `com.microsoft` whose weights have a few bits each, packed into bytes.

use migraphx_ir::op::{BlockDot, resolve_axis};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Result, ensure};

use super::refuse;
use crate::builder::{Frontend, Shorthand};
use crate::composite::{Granularity, centered};
use crate::onnx::ops::{Node, Outputs, Table, one};

/// The codes of `bits` bits in each row of bytes `packed`, the lowest of each byte first unless `reversed`.
fn unpacked(node: &mut Node, packed: InsId, rows: &Dim, bits: usize, reversed: bool) -> Result<InsId> {
    ensure!(node.dtype_of(packed) == DType::U8, "packed values must be uint8, not {}", node.dtype_of(packed));
    let mut shifts = Vec::from_iter((0..8).step_by(bits).map(f64::from));
    if reversed {
        shifts.reverse();
    }
    let (bytes, shifts) = (
        node.flatten(packed).and_then(|bytes| node.unsqueeze_trailing(bytes, 1))?,
        node.vector(DType::U8, shifts)?,
    );
    let codes = node
        .elementwise(Binary::ShiftRight, &[bytes, shifts])
        .and_then(|codes| node.with_constant(Binary::BitwiseAnd, codes, (1 << bits) - 1))?;
    node.reshape(codes, &[rows.clone(), Dim::from(-1)])
}

/// `a` times 4-bit weights that stay packed. Codes, scales and zeros each hold `n` rows, one for each column.
fn packed_product(node: &mut Node, a: InsId, weights: [InsId; 3], n: &Dim, block: &Dim) -> Result<InsId> {
    let mut operands = vec![a];
    for part in weights {
        operands.push(
            node.reshape(part, &[n.clone(), Dim::from(-1)]).and_then(|rows| node.transpose_matrices(rows))?,
        );
    }
    let (mut dims, depth) = (node.dims_of(a), &node.dims_of(operands[1])[0] * 2usize);
    let k = dims.pop().unwrap_or(Dim::ONE);
    operands[0] = node.reshape(a, &[Dim::product(&dims), k.clone()])?;
    if depth != k {
        operands[0] = node.pad_axis(operands[0], 1, [Dim::ZERO, depth - k], 0.0)?;
    }
    let rounds_left = node.int("accuracy_level", 0)? == 4;
    let y = node.add(BlockDot { block: block.as_usize().unwrap_or(0), rounds_left }, &operands)?;
    node.reshape(y, &[dims, vec![n.clone()]].concat())
}

/// A weight matrix as `n` rows of `k` codes. Each block of a row has a scale, and perhaps a zero point.
pub(super) struct PackedWeights {
    pub n: Dim,
    pub k: Dim,
    pub bits: usize,
    pub block: Dim,
    pub codes: InsId,
    pub scales: InsId,
    /// Packed like the codes if they are uint8. By default, the middle of the codes' range.
    pub zeros: Option<InsId>,
    /// The block that each of the `k` columns belongs to, unless they are in order.
    pub groups: Option<InsId>,
}

impl PackedWeights {
    /// `a` times the transposed weights.
    pub fn product(&self, node: &mut Node, a: InsId) -> Result<InsId> {
        let Self { n, k, block, .. } = self;
        ensure!([2, 4, 8].contains(&self.bits), "bits must be 2, 4 or 8");
        ensure!(
            node.dims_of(a).last().is_some_and(|depth| depth.may_equal(k)),
            "the input needs K = {k} columns"
        );
        let (blocks, dtype) = (k.div_ceil(block), node.dtype_of(a));
        let each_block = |node: &mut Node, x: InsId| node.shaped(x, &[n, &blocks, &Dim::ONE]);
        let scales = each_block(node, self.scales).and_then(|scales| node.cast(scales, dtype))?;
        let zeros = match self.zeros {
            Some(zeros) if node.dtype_of(zeros) == DType::U8 => {
                let zeros = unpacked(node, zeros, n, self.bits, false)?;
                node.slice(zeros, 1, 0, &blocks).and_then(|zeros| each_block(node, zeros))?
            }
            Some(zeros) => each_block(node, zeros)?,
            None => node.full(DType::U8, &node.dims_of(scales), f64::from(1 << (self.bits - 1)))?,
        };
        let has_even_blocks = block.as_usize().is_some_and(|rows| rows.is_multiple_of(2));
        if self.bits == 4 && node.dtype_of(zeros) == DType::U8 && has_even_blocks && self.groups.is_none() {
            return packed_product(node, a, [self.codes, scales, zeros], n, block);
        }
        let codes = unpacked(node, self.codes, n, self.bits, false)?;
        let (codes, scales, zeros) = match self.groups {
            None => (node.shaped(codes, &[n, &blocks, block])?, scales, zeros),
            Some(groups) => {
                let groups = node.slice(groups, 0, 0, k)?;
                let codes = node.slice(codes, 1, 0, k).and_then(|codes| node.unsqueeze_trailing(codes, 1))?;
                (codes, node.gather(scales, 1, groups)?, node.gather(zeros, 1, groups)?)
            }
        };
        let steps = centered(node.graph(), codes, Some(zeros), dtype)?;
        let weights =
            node.mul(steps, scales).and_then(|weights| node.reshape(weights, &[n.clone(), Dim::from(-1)]))?;
        node.slice(weights, 1, 0, k).and_then(|weights| node.matmul_transposed(a, weights))
    }
}

fn matmul_n_bits(node: &mut Node) -> Outputs {
    refuse(node, &[], &["weight_prepacked"])?;
    let weights = PackedWeights {
        n: node.positive("N")?.into(),
        k: node.positive("K")?.into(),
        bits: node.int("bits", 4)? as usize,
        block: node.positive("block_size")?.into(),
        codes: node.input(1)?,
        scales: node.input(2)?,
        zeros: node.optional_input(3),
        groups: node.optional_input(4),
    };
    let y = weights.product(node, node.input(0)?)?;
    one(node.optional_input(5).map_or(Ok(y), |bias| node.plus(y, bias)))
}

/// The codes of `bits` bits along the last axis of the bytes `packed`.
pub(super) fn unpack_last_axis(node: &mut Node, packed: InsId, bits: usize) -> Result<InsId> {
    let mut dims = node.dims_of(packed);
    let bytes = dims.pop().unwrap_or(Dim::ONE);
    let codes = unpacked(node, packed, &Dim::ONE, bits, false)?;
    node.reshape(codes, &[dims, vec![bytes * (8 / bits)]].concat())
}

/// Gathers first, so that only the chosen rows are dequantized.
fn gather_block_quantized(node: &mut Node) -> Outputs {
    let (data, scales, indices) = (node.input(0)?, node.input(2)?, node.cast(node.input(1)?, DType::I64)?);
    let (rank, bits) = (node.rank_of(data), node.int("bits", 4)? as usize);
    let axis = resolve_axis(node.int("gather_axis", 0)?, rank)?;
    let blocked = resolve_axis(node.int("quantize_axis", 1)?, rank)?;
    ensure!(node.rank_of(scales) == rank, "the scales need the rank of the data");
    let is_packed = node.dtype_of(data) == DType::U8 && node.importer.nibble(&node.proto.input[0]).is_none();
    ensure!(
        !is_packed || ([2, 4, 8].contains(&bits) && axis + 1 < rank),
        "uint8 data needs 2, 4 or 8 bits, and rows to gather"
    );
    let given_zeros = node.optional_input(3);
    ensure!(
        given_zeros.is_none_or(|zeros| node.rank_of(zeros) == rank),
        "the zero points need the rank of the data"
    );
    let len = node.dims_of(data)[axis].clone();
    let block_size = match node.int("block_size", 128)? {
        ..=0 => node.dims_of(data)[blocked].bounds().1 as usize,
        size => size as usize,
    };

    // An index that is out of range gives zeros.
    let (is_negative, wrapped) = (node.less(indices, 0.0)?, node.plus(indices, &len)?);
    let wanted = node.where_(is_negative, wrapped, indices)?;
    let rows = node.clamp(wanted, 0.0, &len - 1)?;
    let is_inside =
        node.equal(rows, wanted).and_then(|inside| node.unsqueeze_trailing(inside, rank - 1 - axis))?;

    let mut codes = node.gather(data, axis, rows)?;
    if is_packed {
        codes = unpack_last_axis(node, codes, bits)?;
    }
    let parameter_rows = if axis == blocked { node.div(rows, block_size as f64)? } else { rows };
    let mut parameter = |table: InsId, is_packed: bool| {
        // A scale may be shared along any axis.
        let rows = node.minimum(parameter_rows, &node.dims_of(table)[axis] - 1)?;
        let mut values = node.gather(table, axis, rows)?;
        if is_packed {
            values = unpack_last_axis(node, values, bits)?;
            let last = node.rank_of(values) - 1;
            values = node.slice(values, last, 0, &node.dims_of(scales)[rank - 1])?;
        }
        if axis == blocked {
            return Ok(values);
        }
        let moved = if blocked > axis { blocked + node.rank_of(indices) - 1 } else { blocked };
        Granularity { axis: moved as i64, block_size }.align(node.graph(), values, codes)
    };
    let scale = parameter(scales, false)?;
    let zero = match given_zeros {
        Some(zeros) => Some(parameter(zeros, is_packed)?),
        None if is_packed => Some(node.scalar(DType::F32, 1 << (bits - 1))?),
        None => None,
    };
    let (steps, scale) = (centered(node.graph(), codes, zero, DType::F32)?, node.cast(scale, DType::F32)?);
    let y = node.mul(steps, scale).and_then(|y| node.where_(is_inside, y, 0.0))?;
    one(node.cast(y, node.dtype_of(scales)))
}

/// The magnitudes of bitsandbytes' FP4 codes, in twelfths; the top bit is the sign.
const FP4_TWELFTHS: [f64; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];
/// The values of the NormalFloat4 codes of QLoRA (Dettmers et al., 2023).
const NF4: [f64; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_49,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

fn matmul_bnb4(node: &mut Node) -> Outputs {
    let [n, k, block] = ["N", "K", "block_size"].map(|name| node.positive(name).map(Dim::from));
    let (n, k, block, a) = (n?, k?, block?, node.input(0)?);
    let fp4 = [1.0, -1.0].into_iter().flat_map(|sign| FP4_TWELFTHS.map(|twelfths| sign * twelfths / 12.0));
    let values = if node.flag("quant_type", false)? { NF4.to_vec() } else { fp4.collect() };
    let (values, count) = (node.vector(node.dtype_of(a), values)?, &n * &k);
    let (blocks, codes) = (count.div_ceil(&block), unpacked(node, node.input(1)?, &Dim::ONE, 4, true)?);
    let codes = node.pad_axis(codes, 1, [Dim::ZERO, &blocks * &block - &node.dims_of(codes)[1]], 0.0)?;
    let (units, scales) = (
        node.reshape(codes, &[blocks, block]).and_then(|codes| node.gather(values, 0, codes))?,
        node.unsqueeze_trailing(node.input(2)?, 1)?,
    );
    let weights = node
        .mul(units, scales)
        .and_then(|weights| node.flatten(weights))
        .and_then(|weights| node.slice(weights, 0, 0, count))?;
    let weights = node.reshape(weights, &[n, k])?;
    one(if node.flag("transB", true)? { node.matmul_transposed(a, weights) } else { node.matmul(a, weights) })
}

pub(in crate::onnx::ops) const TABLE: Table = &[
    ("GatherBlockQuantized", gather_block_quantized),
    ("MatMulBnb4", matmul_bnb4),
    ("MatMulNBits", matmul_n_bits),
];
