//! Quantized tensors, and products of them.

use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Reduction, Result, Unary, bail, ensure};

use super::window::{convolution_of, with_bias};
use super::{Node, Outputs, Table, four_bit, one};
use crate::builder::{Frontend, Shorthand};
use crate::composite::{self, Granularity, centered};
use crate::onnx::tensor::{Nibble, element_type};

/// A scale or zero point, made to broadcast with `x` as the node's attributes say.
fn aligned(node: &mut Node, parameter: InsId, x: InsId) -> Result<InsId> {
    let granularity =
        Granularity { axis: node.int("axis", 1)?, block_size: node.int("block_size", 0)?.max(0) as usize };
    granularity.align(node.graph(), parameter, x)
}

/// [`composite::round_to`], saturating unless the node's attribute says otherwise.
pub(super) fn round_to(node: &mut Node, x: InsId, zero: Option<InsId>, dtype: DType) -> Result<InsId> {
    let saturate = node.flag("saturate", true)?;
    composite::round_to(node.graph(), x, zero, dtype, saturate)
}

/// The float `x` as the nearest value of `nibble`, saturating, in the type that holds those.
pub(super) fn to_nibble(node: &mut Node, x: InsId, nibble: Nibble) -> Result<InsId> {
    let (low, high) = match nibble {
        Nibble::Unsigned => (0.0, 15.0),
        Nibble::Signed => (-8.0, 7.0),
        Nibble::Float => (-6.0, 6.0),
    };
    let mut value = node.cast(x, DType::F32).and_then(|x| node.clamp(x, low, high))?;
    if nibble == Nibble::Float {
        let magnitude = node.add(Unary::Abs, &[value])?;
        let (small, medium) = (node.less(magnitude, 2.0)?, node.less(magnitude, 4.0)?);
        let spacing = node.where_(medium, 1.0, 2.0).and_then(|wider| node.where_(small, 0.5, wider))?;
        value = node
            .div(value, spacing)
            .and_then(|steps| node.add(Unary::Nearbyint, &[steps]))
            .and_then(|steps| node.mul(steps, spacing))?;
    }
    node.cast(value, nibble.holder())
}

pub(super) fn quantize(node: &mut Node) -> Outputs {
    let (x, scale) = (node.input(0)?, aligned(node, node.input(1)?, node.input(0)?)?);
    let zero = node.optional_input(2).map(|zero| aligned(node, zero, x)).transpose()?;
    let precision = match node.int("precision", 0)? {
        0 => Some(node.dtype_of(scale)).filter(|dtype| dtype.is_float()).unwrap_or(DType::F32),
        code => element_type(code)?,
    };
    let (x, scale, code) =
        (node.cast(x, precision)?, node.cast(scale, precision)?, node.int("output_dtype", 0)?);
    let ratio = node.div(x, scale)?;
    if let Some(nibble) = Nibble::of(code).or_else(|| node.importer.nibble(node.proto.input.get(2)?)) {
        for name in node.proto.output.iter() {
            node.importer.set_nibble(name, Some(nibble));
        }
        let ratio =
            round_to(node, ratio, zero, if nibble == Nibble::Float { DType::F32 } else { DType::I16 })?;
        return one(to_nibble(node, ratio, nibble));
    }
    let dtype =
        if code == 0 { zero.map_or(DType::U8, |zero| node.dtype_of(zero)) } else { element_type(code)? };
    one(round_to(node, ratio, zero, dtype))
}

pub(super) fn dequantize(node: &mut Node) -> Outputs {
    let (x, scale) = (node.input(0)?, aligned(node, node.input(1)?, node.input(0)?)?);
    let zero = node.optional_input(2).map(|zero| aligned(node, zero, x)).transpose()?;
    let dtype = match node.int("output_dtype", 0)? {
        0 => node.dtype_of(scale),
        code => element_type(code)?,
    };
    if let Some(matrix) = four_bit::dequantized_matrix(node)?
        && let (Some(scope), [name]) = (node.importer.scopes.last_mut(), node.proto.output.as_slice())
    {
        scope.four_bit_matrices.insert(name.clone(), matrix);
    }
    let (steps, scale) = (centered(node.graph(), x, zero, DType::F32)?, node.cast(scale, DType::F32)?);
    one(node.mul(steps, scale).and_then(|y| node.cast(y, dtype)))
}

/// `x` as uint8, with the scale and the zero point that cover its range.
pub(super) fn dynamic_quantize(node: &mut Node, x: InsId) -> Result<[InsId; 3]> {
    let axes = Vec::from_iter(0..node.rank_of(x));
    let (least, greatest) =
        (node.reduce_squeezed(Reduction::Min, x, &axes)?, node.reduce_squeezed(Reduction::Max, x, &axes)?);
    let (least, greatest) = (node.minimum(least, 0.0)?, node.maximum(greatest, 0.0)?);
    let (range, all_zero) = (node.sub(greatest, least)?, node.equal(greatest, least)?);
    let scale = node.div(range, 255.0).and_then(|scale| node.where_(all_zero, 1.0, scale))?;
    let zero = node
        .div(least, scale)
        .and_then(|ratio| node.add(Unary::Neg, &[ratio]))
        .and_then(|ratio| round_to(node, ratio, None, DType::U8))?;
    let y = node.div(x, scale).and_then(|ratio| round_to(node, ratio, Some(zero), DType::U8))?;
    Ok([y, scale, zero])
}

/// Input `index`, a scale or zero point, with `trailing` axes added if it is a vector of several.
pub(super) fn parameter(node: &mut Node, index: usize, trailing: usize) -> Result<Option<InsId>> {
    let given = node.optional_input(index);
    let shaped = |parameter: InsId| match (node.rank_of(parameter), node.shape_of(parameter).elements().is(1))
    {
        (_, true) => node.reshape(parameter, &[]),
        (1, false) => node.unsqueeze_trailing(parameter, trailing),
        _ => Ok(parameter),
    };
    given.map(shaped).transpose()
}

/// Input `index` less its zero point, input `zero`, as `dtype`.
fn steps(node: &mut Node, index: usize, zero: usize, trailing: usize, dtype: DType) -> Result<InsId> {
    let zero = parameter(node, zero, trailing)?;
    let x = node.input(index)?;
    centered(node.graph(), x, zero, dtype)
}

/// `sums` times the scales at inputs 1 and 4, quantized by the scale and zero point at inputs 6 and 7.
fn requantize(node: &mut Node, sums: InsId, [left, right]: [usize; 2]) -> Outputs {
    let mut scale = |index: usize, trailing: usize| match parameter(node, index, trailing)? {
        Some(scale) => node.cast(scale, DType::F32),
        None => bail!(Invalid, "input {index} is missing"),
    };
    let (a, b, y) = (scale(1, left)?, scale(4, right)?, scale(6, left)?);
    let factor = node.mul(a, b).and_then(|product| node.div(product, y))?;
    let (ratio, zero) = (node.mul(sums, factor)?, parameter(node, 7, left)?);
    one(round_to(node, ratio, zero, node.dtype_of(node.input(7)?)))
}

pub(super) fn matmul_steps(
    node: &mut Node,
    [a, a_zero, b, b_zero]: [usize; 4],
    dtype: DType,
) -> Result<InsId> {
    let (a, b) = (steps(node, a, a_zero, 1, dtype)?, steps(node, b, b_zero, 0, dtype)?);
    node.matmul(a, b)
}

fn convolve_steps(node: &mut Node, x: InsId, [x_zero, w, w_zero]: [usize; 3], dtype: DType) -> Result<InsId> {
    let (op, zero) = (convolution_of(node, x)?, parameter(node, x_zero, 0)?);
    let operands =
        [centered(node.graph(), x, zero, dtype)?, steps(node, w, w_zero, op.stride.len() + 1, dtype)?];
    node.add(op, &operands)
}

/// The sums are taken in float: their rounding is no coarser than that of the scaling which follows.
pub(super) fn quantized_convolution(node: &mut Node) -> Outputs {
    one(node.channels_first(node.input(0)?, node.flag("channels_last", false)?, |node, x| {
        let sums =
            convolve_steps(node, x, [2, 3, 5], DType::F32).and_then(|sums| with_bias(node, sums, 8))?;
        Ok(requantize(node, sums, [node.rank_of(sums) - 2; 2])?[0])
    }))
}

/// How Pack and Unpack group codes: `size` digits of base `radix` make a number of `bits` bits.
struct Grouping {
    radix: u64,
    size: usize,
    bits: usize,
}

impl Grouping {
    fn of(node: &Node) -> Result<Self> {
        let (radix, size) = match node.optional_int("bits")? {
            Some(bits @ 1..=8) => (1 << bits, 1),
            Some(bits) => bail!(Invalid, "bits = {bits} is not from 1 to 8"),
            None => (node.positive("radix")? as u64, node.positive("group_size")?),
        };
        let numbers = u32::try_from(size)
            .ok()
            .and_then(|size| radix.checked_pow(size))
            .filter(|&numbers| (2..1 << 63).contains(&numbers));
        let Some(numbers) = numbers else {
            bail!(Invalid, "{size} digits of base {radix} do not make a 63-bit number")
        };
        Ok(Self { radix, size, bits: (numbers - 1).ilog2() as usize + 1 })
    }
}

/// The value of each of `count` digits of base `radix`, the least first.
fn place_values(node: &mut Node, radix: u64, count: usize) -> Result<InsId> {
    let exponents = node.iota(DType::I64, &count.into(), 0)?;
    node.pow(radix as f64, exponents)
}

/// The numbers whose `count` digits follow one another along the last axis of `x`, which is padded with zeros.
fn from_digits(node: &mut Node, x: InsId, radix: u64, count: usize) -> Result<InsId> {
    let mut dims = node.dims_of(x);
    let (axis, len) = (dims.len() - 1, dims.pop().unwrap_or(Dim::ZERO));
    let numbers = len.div_ceil(&count.into());
    let digits = node.pad_axis(x, axis, [Dim::ZERO, &numbers * count - len], 0.0)?;
    let digits = node.reshape(digits, &[dims, vec![numbers, count.into()]].concat())?;
    let terms = place_values(node, radix, count).and_then(|values| node.mul(digits, values))?;
    node.reduce_squeezed(Reduction::Sum, terms, &[axis + 1])
}

/// The `count` digits of each element of `x`, one after another along its last axis.
fn to_digits(node: &mut Node, x: InsId, radix: u64, count: usize) -> Result<InsId> {
    let (mut dims, spread, values) =
        (node.dims_of(x), node.unsqueeze_trailing(x, 1)?, place_values(node, radix, count)?);
    let digits = node
        .div(spread, values)
        .and_then(|shifted| node.with_constant(Binary::Mod, shifted, radix as i64))?;
    if let Some(len) = dims.last_mut() {
        *len = &*len * count;
    }
    node.reshape(digits, &dims)
}

fn pack(node: &mut Node, packing: bool) -> Outputs {
    let (input, Grouping { radix, size, bits }) = (node.input(0)?, Grouping::of(node)?);
    let (axis, last) = (node.axis(input, -1)?, node.rank_of(input) - 1);
    let x = node.move_axis(input, axis, last).and_then(|x| node.cast(x, DType::I64))?;
    let (y, dtype) = if packing {
        let dtype = element_type(node.int("output_type", 2)?)?;
        ensure!(matches!(dtype, DType::U8 | DType::U32), "output_type must be UINT8 or UINT32");
        let stream =
            from_digits(node, x, radix, size).and_then(|numbers| to_digits(node, numbers, 2, bits))?;
        (from_digits(node, stream, 2, 8 * dtype.size())?, dtype)
    } else {
        let (count, stream) =
            (node.length(node.input(1)?)?, to_digits(node, x, 2, 8 * node.dtype_of(input).size())?);
        let codes =
            from_digits(node, stream, 2, bits).and_then(|numbers| to_digits(node, numbers, radix, size))?;
        let available = node.dims_of(codes)[last].clone();
        node.require(
            available - &count + 1,
            "the count must fit the packed data",
            std::slice::from_ref(&count),
        )?;
        (node.slice(codes, last, 0, count)?, DType::U8)
    };
    one(node.move_axis(y, last, axis).and_then(|y| node.cast(y, dtype)))
}

pub(super) const TABLE: Table = &[
    ("ConvInteger", |n| one(convolve_steps(n, n.input(0)?, [2, 1, 3], DType::I32))),
    ("DequantizeLinear", dequantize),
    ("DynamicQuantizeLinear", |n| dynamic_quantize(n, n.input(0)?).map(Vec::from)),
    ("MatMulInteger", |n| one(matmul_steps(n, [0, 2, 1, 3], DType::I32))),
    ("Pack", |n| pack(n, true)),
    ("QLinearConv", quantized_convolution),
    ("QLinearMatMul", |n| {
        matmul_steps(n, [0, 2, 3, 5], DType::F32).and_then(|sums| requantize(n, sums, [1, 0]))
    }),
    ("QuantizeLinear", quantize),
    ("Unpack", |n| pack(n, false)),
];
