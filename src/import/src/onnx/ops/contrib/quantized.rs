//! The quantized operators of the domain `com.microsoft`.

use migraphx_ir::op::{BlockDot, Concat, LeakyRelu, PoolingMode, Softmax, Where};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Op, Reduction, Result, Unary, ensure};

use super::refuse;
use crate::builder::{Frontend, Shorthand};
use crate::composite::centered;
use crate::onnx::ops::quantization::{matmul_steps, parameter, round_to};
use crate::onnx::ops::window::pool;
use crate::onnx::ops::{Node, Outputs, Table, one};

/// The floats that input `index` stands for, by the scale and zero point after it.
fn dequantized(node: &mut Node, index: usize) -> Result<InsId> {
    let (x, zero) = (node.input(index)?, parameter(node, index + 2, 0)?);
    let steps = centered(node.graph(), x, zero, DType::F32)?;
    node.reshape(node.input(index + 1)?, &[]).and_then(|scale| node.mul(steps, scale))
}

/// `y` in the type of input `like`, by the scale at input `index` and the zero point after it.
fn quantized(node: &mut Node, y: InsId, index: usize, like: usize) -> Outputs {
    let (ratio, zero) = (
        node.reshape(node.input(index)?, &[]).and_then(|scale| node.div(y, scale))?,
        parameter(node, index + 1, 0)?,
    );
    one(round_to(node, ratio, zero, node.dtype_of(node.input(like)?)))
}

fn binary(node: &mut Node, op: Binary) -> Outputs {
    let operands = [dequantized(node, 0)?, dequantized(node, 3)?];
    node.elementwise(op, &operands).and_then(|y| quantized(node, y, 6, 0))
}

fn unary(node: &mut Node, op: Op) -> Outputs {
    dequantized(node, 0).and_then(|x| node.add(op, &[x])).and_then(|y| quantized(node, y, 3, 0))
}

fn pooled(node: &mut Node, layer: fn(&mut Node, InsId) -> Result<InsId>) -> Outputs {
    let x = dequantized(node, 0)?;
    node.channels_first(x, node.flag("channels_last", false)?, layer).and_then(|y| quantized(node, y, 3, 0))
}

fn concat(node: &mut Node) -> Outputs {
    let pieces =
        (2..node.input_count()).step_by(3).map(|index| dequantized(node, index)).collect::<Outputs>()?;
    node.add(Concat { axis: node.required_int("axis")? }, &pieces).and_then(|y| quantized(node, y, 0, 1))
}

/// `QGemm`: the bias is in the units of the sums, and without an output scale the result is float.
fn gemm(node: &mut Node) -> Outputs {
    let mut factors = [node.input(0)?, node.input(3)?];
    for (index, (factor, flag)) in factors.iter_mut().zip(["transA", "transB"]).enumerate() {
        node.dims::<2>(*factor, "a factor")?;
        if node.flag(flag, false)? {
            *factor = node.transpose_matrices(*factor)?;
        }
        let zero = parameter(node, 3 * index + 2, 0)?;
        *factor = centered(node.graph(), *factor, zero, DType::I32)?;
    }
    let mut sums = node.matmul(factors[0], factors[1])?;
    if let Some(bias) = node.optional_input(6) {
        sums = node.plus(sums, bias)?;
    }
    let alpha = node.float("alpha", 1.0)?;
    let scale = node.mul(node.input(1)?, node.input(4)?).and_then(|scale| node.mul(scale, alpha))?;
    let y = node.cast(sums, DType::F32).and_then(|sums| node.mul(sums, scale))?;
    if node.optional_input(7).is_some() { quantized(node, y, 7, 0) } else { Ok(vec![y]) }
}

fn softmax(node: &mut Node) -> Outputs {
    let x = dequantized(node, 0)?;
    let (dims, axis) = (node.dims_of(x), node.axis(x, -1)?);
    // Before opset 13, all axes from `axis` on are normalised together.
    let merged = match node.required_int("opset")? < 13 {
        true => node.reshape(x, &[&dims[..axis], &[Dim::product(&dims[axis..])]].concat())?,
        false => x,
    };
    let y = node.add(Softmax { axis: axis as i64 }, &[merged]).and_then(|y| node.reshape(y, &dims))?;
    quantized(node, y, 3, 0)
}

fn choose(node: &mut Node) -> Outputs {
    let operands = [node.input(0)?, dequantized(node, 1)?, dequantized(node, 4)?];
    node.elementwise(Where, &operands).and_then(|y| quantized(node, y, 7, 1))
}

fn matmul_to_float(node: &mut Node) -> Outputs {
    let mut y = matmul_steps(node, [0, 4, 1, 5], DType::I32).and_then(|sums| node.cast(sums, DType::F32))?;
    for (index, trailing, op) in [(2, 1, Binary::Mul), (3, 0, Binary::Mul), (6, 0, Binary::Add)] {
        if let Some(operand) = parameter(node, index, trailing)? {
            y = node.cast(operand, DType::F32).and_then(|operand| node.elementwise(op, &[y, operand]))?;
        }
    }
    one(node.cast(y, node.dtype_of(node.input(2)?)))
}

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
    let y = node.add(BlockDot { block: block.as_usize().unwrap_or(0) }, &operands)?;
    node.reshape(y, &[dims, vec![n.clone()]].concat())
}

fn matmul_n_bits(node: &mut Node) -> Outputs {
    refuse(node, &[(4, "g_idx")], &["weight_prepacked"])?;
    let ([n, k, block], bits) = (
        ["N", "K", "block_size"].map(|name| node.positive(name).map(Dim::from)),
        node.int("bits", 4)? as usize,
    );
    let (n, k, block, a) = (n?, k?, block?, node.input(0)?);
    ensure!([2, 4, 8].contains(&bits), "bits must be 2, 4 or 8");
    let (blocks, dtype) = (k.div_ceil(&block), node.dtype_of(a));
    let each_block = |node: &mut Node, x: InsId| node.shaped(x, &[&n, &blocks, &Dim::ONE]);
    let zero = match node.optional_input(3) {
        Some(zero) if node.dtype_of(zero) == DType::U8 => unpacked(node, zero, &n, bits, false)
            .and_then(|zero| node.slice(zero, 1, 0, &blocks))
            .and_then(|zero| each_block(node, zero))?,
        Some(zero) => each_block(node, zero)?,
        None => node.scalar(dtype, 1 << (bits - 1))?,
    };
    let scales = each_block(node, node.input(2)?)?;
    let has_whole_zeros = node.optional_input(3).is_none_or(|zero| node.dtype_of(zero) == DType::U8);
    let y = if bits == 4 && has_whole_zeros && block.as_usize().is_some_and(|rows| rows.is_multiple_of(2)) {
        let zeros =
            node.cast(zero, DType::U8).and_then(|zero| node.broadcast(zero, &node.dims_of(scales)))?;
        ensure!(
            node.dims_of(a).last().is_some_and(|depth| depth.may_equal(&k)),
            "the input needs K = {k} columns"
        );
        packed_product(node, a, [node.input(1)?, scales, zeros], &n, &block)?
    } else {
        let codes = unpacked(node, node.input(1)?, &n, bits, false)
            .and_then(|codes| node.shaped(codes, &[&n, &blocks, &block]))?;
        let steps = centered(node.graph(), codes, Some(zero), dtype)?;
        let weights =
            node.mul(steps, scales).and_then(|weights| node.reshape(weights, &[n, blocks * block]))?;
        node.slice(weights, 1, 0, k).and_then(|weights| node.matmul_transposed(a, weights))?
    };
    one(node.optional_input(5).map_or(Ok(y), |bias| node.plus(y, bias)))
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
    ("MatMulBnb4", matmul_bnb4),
    ("MatMulIntegerToFloat", matmul_to_float),
    ("MatMulNBits", matmul_n_bits),
    ("QGemm", gemm),
    ("QLinearAdd", |n| binary(n, Binary::Add)),
    ("QLinearAveragePool", |n| pooled(n, |n, x| Ok(pool(n, x, PoolingMode::Average)?[0]))),
    ("QLinearConcat", concat),
    ("QLinearGlobalAveragePool", |n| {
        pooled(n, |n, x| n.reduce(Reduction::Mean, x, &Vec::from_iter(2..n.rank_of(x))))
    }),
    ("QLinearLeakyRelu", |n| unary(n, LeakyRelu { alpha: n.float("alpha", 0.01)? as f32 }.into())),
    ("QLinearMul", |n| binary(n, Binary::Mul)),
    ("QLinearSigmoid", |n| unary(n, Unary::Sigmoid.into())),
    ("QLinearSoftmax", softmax),
    ("QLinearWhere", choose),
];
