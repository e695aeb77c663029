//! Reductions, products, quantization and random numbers.

use migraphx_import::builder::{Frontend, Shorthand};
use migraphx_import::composite::{self, ConvTranspose, Lrn};
use migraphx_ir::op::{BitCast, Dot, PaddingMode, RandomUniform, Reduce};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Op, Reduction, Result, Scalar, Unary, bail, ensure};

use super::Kind::{self, Float, Int, Ints, OptionalInt};
use super::Strides::{AsBuilt, LikeInput, Standard};
use super::node::{Node, Outcome, one};
use super::{Row, row, shared};

/// `x` reduced over the attribute's axes, or without any over those in the second input.
fn reduced(node: &mut Node, kind: Reduction, x: InsId) -> Result<InsId> {
    let axes = node.ints("axes")?;
    ensure!(
        node.arity() == 1 + usize::from(axes.is_empty()),
        "needs its axes either as an attribute or as a second input"
    );
    if !axes.is_empty() {
        return node.add(Reduce { kind, axes }, &[x]);
    }
    let (dims, named) = (node.dims_of(x), node.input(1).and_then(|named| node.cast(named, DType::I64))?);
    let numbers = node.iota(DType::I64, &dims.len().into(), 0)?;
    // Gathering wraps negative axes, and refuses those out of range.
    let named = node.gather(numbers, 0, named).and_then(|named| node.unsqueeze_trailing(named, 1))?;
    let hits = node.equal(named, numbers).and_then(|hits| node.cast(hits, DType::I64))?;
    let flags = node
        .reduce_squeezed(Reduction::Sum, hits, &[0])
        .and_then(|counts| node.graph().read_sizes(counts, 0, 1))?;
    // Each axis becomes two, of which one has length 1 and the second is reduced.
    let pairs = dims.iter().zip(&flags).flat_map(|(len, flag)| [flag.choose(1, len), flag.choose(len, 1)]);
    let split = node.reshape(x, &Vec::from_iter(pairs))?;
    node.reduce_squeezed(kind, split, &Vec::from_iter((0..dims.len()).map(|axis| 2 * axis + 1)))
}

fn reduce(node: &mut Node) -> Outcome {
    let (x, Op::Reduce(op)) = (node.input(0)?, node.op()?) else {
        bail!(Internal, "this is not a reduction")
    };
    one(reduced(node, op.kind, x))
}

/// `reduce_all` and `reduce_any`.
fn quantify(node: &mut Node) -> Outcome {
    let (x, kind) =
        (node.input(0)?, if node.operation.name == "reduce_all" { Reduction::Min } else { Reduction::Max });
    let truth = node.cast(x, DType::Bool).and_then(|flags| reduced(node, kind, flags))?;
    one(node.cast(truth, node.dtype_of(x)))
}

/// The two factors in the type that their products are summed in, each times its scale if there are scales.
fn widened_factors(node: &mut Node) -> Result<[InsId; 2]> {
    let inputs = node.all_inputs()?;
    ensure!([2, 4].contains(&inputs.len()), "takes 2 or 4 inputs, not {}", inputs.len());
    let mut factors = [inputs[0], inputs[1]];
    let types = factors.map(|factor| node.dtype_of(factor));
    let is_allowed = |dtype: &DType| matches!(dtype, DType::I8 | DType::U8) || dtype.is_float();
    ensure!(types.iter().all(is_allowed), "cannot multiply {} and {}", types[0], types[1]);
    let dtype =
        if inputs.len() == 4 || types.iter().any(|dtype| dtype.is_float()) { DType::F32 } else { DType::I32 };
    for (index, factor) in factors.iter_mut().enumerate() {
        *factor = node.cast(*factor, dtype)?;
        if let Some(&scale) = inputs.get(2 + index) {
            *factor = node.cast(scale, dtype).and_then(|scale| node.add(Binary::Mul, &[*factor, scale]))?;
        }
    }
    Ok(factors)
}

fn quant_convolution(node: &mut Node) -> Outcome {
    one(widened_factors(node).and_then(|factors| node.add_op(node.op_named("convolution")?, &factors)))
}

fn convolution_backwards(node: &mut Node) -> Outcome {
    let ([x, w], mut convolution) = (node.inputs()?, node.convolution()?);
    if convolution.padding.len() == convolution.stride.len() {
        convolution.padding.extend_from_within(..);
    }
    // MIGraphX has the attribute, but gives it no effect here.
    convolution.padding_mode = PaddingMode::Explicit;
    let options = ConvTranspose { convolution, output_padding: Vec::new(), output_shape: Vec::new() };
    one(options.apply(node.graph(), x, w))
}

fn lrn(node: &mut Node) -> Outcome {
    let [x] = node.inputs()?;
    let layer = Lrn {
        size: node.usize("size")?,
        alpha: node.float("alpha"),
        beta: node.float("beta"),
        bias: node.float("bias"),
    };
    one(layer.apply(node.graph(), x))
}

/// The inputs of a quantization, which have equal sizes, in the type that its arithmetic is done in.
fn scaled_inputs(node: &mut Node, quantized: DType) -> Result<Vec<InsId>> {
    node.takes(2..=3)?;
    let inputs = node.all_inputs()?;
    node.same_sizes(&inputs)?;
    let scale = node.dtype_of(inputs[1]);
    let dtype = if scale.is_float() && quantized.fits_in(scale.arithmetic()) {
        scale.arithmetic()
    } else {
        DType::F64
    };
    inputs.into_iter().map(|input| node.cast(input, dtype)).collect()
}

fn quantize(node: &mut Node) -> Outcome {
    let quantized = match (node.optional_input(2)?, node.optional_int("out_type")) {
        (Some(zero), _) => node.dtype_of(zero),
        (None, Some(_)) => node.dtype("out_type")?,
        (None, None) => DType::U8,
    };
    let inputs = scaled_inputs(node, quantized)?;
    let ratio = node.div(inputs[0], inputs[1])?;
    one(composite::round_to(node.graph(), ratio, inputs.get(2).copied(), quantized, true))
}

fn dequantize(node: &mut Node) -> Outcome {
    let inputs = scaled_inputs(node, node.input_shape(0)?.dtype())?;
    let centered = inputs.get(2).map_or(Ok(inputs[0]), |&zero| node.sub(inputs[0], zero))?;
    one(node.mul(centered, inputs[1]).and_then(|y| node.cast(y, node.input_shape(1)?.dtype())))
}

/// Pairs of the numbers 0 to 15 in `nibbles`, which are int32, as bytes of `dtype`: the even one is the low half.
fn packed(node: &mut Node, nibbles: InsId, dtype: DType) -> Outcome {
    let (axis, mut dims) = (node.axis(nibbles)?, node.dims_of(nibbles));
    let half = dims[axis].div_floor(&2.into());
    ensure!(dims[axis] == &half * 2, "the length {} is not even", dims[axis]);
    dims.splice(axis..=axis, [half, 2.into()]);
    let pairs = node.reshape(nibbles, &dims)?;
    let (low, high) = (node.select(pairs, axis + 1, 0)?, node.select(pairs, axis + 1, 1)?);
    let bytes = node.affine(high, 16.0, low).and_then(|bytes| node.cast(bytes, DType::U8))?;
    one(node.add(BitCast { target_type: dtype }, &[bytes]))
}

/// The entry of `table` for each half of each byte of `x`, the low half first.
fn unpacked(node: &mut Node, x: InsId, dtype: DType, table: impl Iterator<Item = f64>) -> Outcome {
    let (axis, mut dims, table) = (node.axis(x)?, node.dims_of(x), node.vector(dtype, table)?);
    let bytes =
        node.add(BitCast { target_type: DType::U8 }, &[x]).and_then(|bytes| node.cast(bytes, DType::I32))?;
    let halves = [node.modulo(bytes, 16.0)?, node.div(bytes, 16.0)?];
    dims[axis] = &dims[axis] * 2;
    let nibbles = node.stack(&halves, axis + 1).and_then(|nibbles| node.reshape(nibbles, &dims))?;
    one(node.gather(table, 0, nibbles))
}

/// The input of an int4 operator, with its least value.
fn int4_input(node: &mut Node) -> Result<(InsId, f64)> {
    let [x] = node.inputs()?;
    match node.dtype_of(x) {
        DType::I8 => Ok((x, -8.0)),
        DType::U8 => Ok((x, 0.0)),
        other => bail!(Invalid, "needs int8 or uint8, not {other}"),
    }
}

fn pack_int4(node: &mut Node) -> Outcome {
    let (x, least) = int4_input(node)?;
    let clamped = node.cast(x, DType::I32).and_then(|wide| node.clamp(wide, least, least + 15.0))?;
    node.modulo(clamped, 16.0).and_then(|nibbles| packed(node, nibbles, node.dtype_of(x)))
}

fn unpack_int4(node: &mut Node) -> Outcome {
    let (x, least) = int4_input(node)?;
    unpacked(node, x, node.dtype_of(x), (0..16).map(|code| (f64::from(code) - least) % 16.0 + least))
}

/// The magnitudes of E2M1, by code.
const FP4: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

fn pack_fp4(node: &mut Node) -> Outcome {
    let [x] = node.inputs()?;
    ensure!(node.dtype_of(x).is_float(), "needs floats, not {}", node.dtype_of(x));
    let x = node.widen(x)?;
    let (size, mut code) = (node.add(Unary::Abs, &[x])?, node.filled_like(x, 0.0)?);
    for next in 1..FP4.len() {
        let middle = FP4[next - 1].midpoint(FP4[next]);
        // A tie goes to the even code.
        code = match next % 2 {
            1 => node.greater(size, middle).and_then(|beyond| node.where_(beyond, next as f64, code))?,
            _ => node.less(size, middle).and_then(|short| node.where_(short, code, next as f64))?,
        };
    }
    let (is_negative, negative) = (node.less(x, 0.0)?, node.plus(code, 8.0)?);
    let nibbles = node.where_(is_negative, negative, code).and_then(|code| node.cast(code, DType::I32))?;
    packed(node, nibbles, DType::Fp4x2)
}

fn unpack_fp4(node: &mut Node) -> Outcome {
    let [x] = node.inputs()?;
    ensure!(node.dtype_of(x) == DType::Fp4x2, "needs fp4x2, not {}", node.dtype_of(x));
    unpacked(node, x, DType::F8E4M3Fn, FP4.into_iter().chain(FP4.map(|size| -size)))
}

fn random_seed(node: &mut Node) -> Outcome {
    let ([], dtype) = (node.inputs()?, node.dtype("dtype")?);
    let draw = node.add(RandomUniform { dims: Vec::new(), seed: None }, &[])?;
    one(node.mul(draw, dtype.max_finite().min(u64::MAX as f64)).and_then(|seed| node.cast(seed, dtype)))
}

/// SplitMix64 of the seed and each element's position, so that every target draws the same.
fn random_uniform(node: &mut Node) -> Outcome {
    let [seed, buffer] = node.inputs()?;
    let (shape, seed) =
        (node.shape_of(buffer), node.reshape(seed, &[]).and_then(|seed| node.cast(seed, DType::U64))?);
    let with = |node: &mut Node, op: Binary, x: InsId, constant: u64| {
        node.with_constant(op, x, Scalar::Int(constant.into()))
    };
    let steps = node.iota(DType::U64, &shape.elements(), 0).and_then(|at| node.plus(at, 1.0))?;
    let mut bits =
        with(node, Binary::Mul, steps, 0x9e37_79b9_7f4a_7c15).and_then(|state| node.plus(state, seed))?;
    for (shift, factor) in [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)] {
        let mixed = with(node, Binary::ShiftRight, bits, shift)
            .and_then(|high| node.add(Binary::BitwiseXor, &[bits, high]))?;
        bits = with(node, Binary::Mul, mixed, factor)?;
    }
    // A float keeps no more bits than it has digits, so that rounding cannot reach 1.
    let kept = match shape.dtype() {
        DType::F64 => 53,
        DType::F32 => 24,
        DType::F16 | DType::BF16 | DType::I8 => 8,
        dtype if dtype.is_float() => 3,
        dtype => dtype.integer_range().1.count_ones(),
    };
    let mut draws = with(node, Binary::ShiftRight, bits, (64 - kept).into())?;
    if shape.dtype().is_float() {
        draws = node
            .cast(draws, shape.dtype().arithmetic())
            .and_then(|draws| node.mul(draws, 0.5f64.powi(kept as i32)))?;
    }
    one(node.cast(draws, shape.dtype()).and_then(|draws| node.reshape(draws, shape.dims())))
}

fn multinomial(node: &mut Node) -> Outcome {
    let [totals, draws] = node.inputs()?;
    let ([_, classes], _): ([Dim; 2], [Dim; 2]) =
        (node.dims(totals, "the weights")?, node.dims(draws, "the draws")?);
    let totals = node.widen(totals).and_then(|totals| node.unsqueeze(totals, 1))?;
    let draws =
        node.cast(draws, node.dtype_of(totals)).and_then(|draws| node.unsqueeze_trailing(draws, 1))?;
    let targets = node.slice(totals, 2, &classes - 1, &classes).and_then(|whole| node.mul(draws, whole))?;
    let greater = node.greater(totals, targets).and_then(|flags| node.cast(flags, DType::I64))?;
    let first =
        node.reduce_squeezed(Reduction::Sum, greater, &[2]).and_then(|count| node.sub(&classes, count))?;
    one(node.minimum(first, classes - 1).and_then(|index| node.cast(index, node.dtype("dtype")?)))
}

const WINDOW: &[(&str, Kind)] = &[
    ("padding", Ints(&[0, 0])),
    ("stride", Ints(&[1, 1])),
    ("dilation", Ints(&[1, 1])),
    ("padding_mode", Int(0)),
    ("group", Int(1)),
];
const LAST_AXIS: &[(&str, Kind)] = &[("axis", Int(-1))];

pub(super) const ROWS: &[Row] = &[
    shared("reduce_sum reduce_mean reduce_prod reduce_max reduce_min", reduce, Standard),
    row("reduce_all reduce_any", &[("axes", Ints(&[]))], quantify, Standard),
    row(
        "quant_dot",
        &[],
        |node| one(widened_factors(node).and_then(|factors| node.add(Dot, &factors))),
        Standard,
    ),
    row("quant_convolution", WINDOW, quant_convolution, LikeInput),
    row("convolution_backwards", WINDOW, convolution_backwards, LikeInput),
    row(
        "lrn",
        &[("alpha", Float(0.0001)), ("beta", Float(0.75)), ("bias", Float(1.0)), ("size", Int(1))],
        lrn,
        LikeInput,
    ),
    row("quantizelinear", &[("out_type", OptionalInt)], quantize, LikeInput),
    row("dequantizelinear", &[], dequantize, LikeInput),
    row("pack_int4", LAST_AXIS, pack_int4, Standard),
    row("unpack_int4", LAST_AXIS, unpack_int4, Standard),
    row("pack_fp4", LAST_AXIS, pack_fp4, LikeInput),
    row("unpack_fp4", LAST_AXIS, unpack_fp4, LikeInput),
    row("random_seed", &[("dtype", Int(11))], random_seed, AsBuilt),
    row("random_uniform", &[], random_uniform, Standard),
    row("multinomial", &[("dtype", Int(8))], multinomial, Standard),
];
