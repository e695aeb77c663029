//! Reductions, products, quantization and random numbers.

use migraphx_ir::op::{BitCast, Dot, PaddingMode, RandomUniform, Reduce};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Op, Reduction, Result, Scalar, Unary, bail, ensure};

use super::catalog::Kind::{self, Float, Int, Ints, OptionalInt};
use super::catalog::Strides::{AsBuilt, LikeInput, Standard};
use super::catalog::{Row, row, shared};
use super::site::{Outcome, Site, one};
use crate::builder::{Frontend, Shorthand};
use crate::composite::{self, ConvTranspose, Lrn};

/// `x` reduced over the attribute's axes, or without any over those in the second input.
fn reduced(site: &mut Site, kind: Reduction, x: InsId) -> Result<InsId> {
    let axes = site.ints("axes")?;
    ensure!(
        site.arity() == 1 + usize::from(axes.is_empty()),
        "needs its axes either as an attribute or as a second input"
    );
    if !axes.is_empty() {
        return site.add(Reduce { kind, axes }, &[x]);
    }
    let (dims, named) = (site.dims_of(x), site.input(1).and_then(|named| site.cast(named, DType::I64))?);
    let numbers = site.iota(DType::I64, &dims.len().into(), 0)?;
    // Gathering wraps negative axes, and refuses those out of range.
    let named = site.gather(numbers, 0, named).and_then(|named| site.unsqueeze_trailing(named, 1))?;
    let hits = site.equal(named, numbers).and_then(|hits| site.cast(hits, DType::I64))?;
    let flags = site
        .reduce_squeezed(Reduction::Sum, hits, &[0])
        .and_then(|counts| site.graph().read_sizes(counts, 0, 1))?;
    // Each axis becomes two, of which one has length 1 and the second is reduced.
    let pairs = dims.iter().zip(&flags).flat_map(|(len, flag)| [flag.choose(1, len), flag.choose(len, 1)]);
    let split = site.reshape(x, &Vec::from_iter(pairs))?;
    site.reduce_squeezed(kind, split, &Vec::from_iter((0..dims.len()).map(|axis| 2 * axis + 1)))
}

fn reduce(site: &mut Site) -> Outcome {
    let (x, Op::Reduce(op)) = (site.input(0)?, site.op()?) else {
        bail!(Internal, "this is not a reduction")
    };
    one(reduced(site, op.kind, x))
}

/// `reduce_all` and `reduce_any`.
fn quantify(site: &mut Site) -> Outcome {
    let (x, kind) =
        (site.input(0)?, if site.operation.name == "reduce_all" { Reduction::Min } else { Reduction::Max });
    let truth = site.cast(x, DType::Bool).and_then(|flags| reduced(site, kind, flags))?;
    one(site.cast(truth, site.dtype_of(x)))
}

/// The two factors in the type that their products are summed in, each times its scale if there are scales.
fn widened_factors(site: &mut Site) -> Result<[InsId; 2]> {
    let inputs = site.all_inputs()?;
    ensure!([2, 4].contains(&inputs.len()), "takes 2 or 4 inputs, not {}", inputs.len());
    let mut factors = [inputs[0], inputs[1]];
    let types = factors.map(|factor| site.dtype_of(factor));
    let is_allowed = |dtype: &DType| matches!(dtype, DType::I8 | DType::U8) || dtype.is_float();
    ensure!(types.iter().all(is_allowed), "cannot multiply {} and {}", types[0], types[1]);
    let dtype =
        if inputs.len() == 4 || types.iter().any(|dtype| dtype.is_float()) { DType::F32 } else { DType::I32 };
    for (index, factor) in factors.iter_mut().enumerate() {
        *factor = site.cast(*factor, dtype)?;
        if let Some(&scale) = inputs.get(2 + index) {
            *factor = site.cast(scale, dtype).and_then(|scale| site.add(Binary::Mul, &[*factor, scale]))?;
        }
    }
    Ok(factors)
}

fn quant_convolution(site: &mut Site) -> Outcome {
    one(widened_factors(site).and_then(|factors| site.add_op(site.op_named("convolution")?, &factors)))
}

fn convolution_backwards(site: &mut Site) -> Outcome {
    let ([x, w], mut convolution) = (site.inputs()?, site.convolution()?);
    if convolution.padding.len() == convolution.stride.len() {
        convolution.padding.extend_from_within(..);
    }
    // MIGraphX has the attribute, but gives it no effect here.
    convolution.padding_mode = PaddingMode::Explicit;
    let options = ConvTranspose { convolution, output_padding: Vec::new(), output_shape: Vec::new() };
    one(options.apply(site.graph(), x, w))
}

fn lrn(site: &mut Site) -> Outcome {
    let [x] = site.inputs()?;
    let layer = Lrn {
        size: site.usize("size")?,
        alpha: site.float("alpha"),
        beta: site.float("beta"),
        bias: site.float("bias"),
    };
    one(layer.apply(site.graph(), x))
}

/// The inputs of a quantization, which have equal sizes, in the type that its arithmetic is done in.
fn scaled_inputs(site: &mut Site, quantized: DType) -> Result<Vec<InsId>> {
    site.takes(2..=3)?;
    let inputs = site.all_inputs()?;
    site.same_sizes(&inputs)?;
    let scale = site.dtype_of(inputs[1]);
    let dtype = if scale.is_float() && quantized.fits_in(scale.arithmetic()) {
        scale.arithmetic()
    } else {
        DType::F64
    };
    inputs.into_iter().map(|input| site.cast(input, dtype)).collect()
}

fn quantize(site: &mut Site) -> Outcome {
    let quantized = match (site.optional_input(2)?, site.optional_int("out_type")) {
        (Some(zero), _) => site.dtype_of(zero),
        (None, Some(_)) => site.dtype("out_type")?,
        (None, None) => DType::U8,
    };
    let inputs = scaled_inputs(site, quantized)?;
    let ratio = site.div(inputs[0], inputs[1])?;
    one(composite::round_to(site.graph(), ratio, inputs.get(2).copied(), quantized, true))
}

fn dequantize(site: &mut Site) -> Outcome {
    let inputs = scaled_inputs(site, site.listed(0)?.dtype())?;
    let centered = inputs.get(2).map_or(Ok(inputs[0]), |&zero| site.sub(inputs[0], zero))?;
    one(site.mul(centered, inputs[1]).and_then(|y| site.cast(y, site.listed(1)?.dtype())))
}

/// Pairs of the numbers 0 to 15 in `nibbles`, which are int32, as bytes of `dtype`: the even one is the low half.
fn packed(site: &mut Site, nibbles: InsId, dtype: DType) -> Outcome {
    let (axis, mut dims) = (site.axis(nibbles)?, site.dims_of(nibbles));
    let half = dims[axis].div_floor(&2.into());
    ensure!(dims[axis] == &half * 2, "the length {} is not even", dims[axis]);
    dims.splice(axis..=axis, [half, 2.into()]);
    let pairs = site.reshape(nibbles, &dims)?;
    let (low, high) = (site.select(pairs, axis + 1, 0)?, site.select(pairs, axis + 1, 1)?);
    let bytes = site.affine(high, 16.0, low).and_then(|bytes| site.cast(bytes, DType::U8))?;
    one(site.add(BitCast { target_type: dtype }, &[bytes]))
}

/// The entry of `table` for each half of each byte of `x`, the low half first.
fn unpacked(site: &mut Site, x: InsId, dtype: DType, table: impl Iterator<Item = f64>) -> Outcome {
    let (axis, mut dims, table) = (site.axis(x)?, site.dims_of(x), site.vector(dtype, table)?);
    let bytes =
        site.add(BitCast { target_type: DType::U8 }, &[x]).and_then(|bytes| site.cast(bytes, DType::I32))?;
    let halves = [site.modulo(bytes, 16.0)?, site.div(bytes, 16.0)?];
    dims[axis] = &dims[axis] * 2;
    let nibbles = site.stack(&halves, axis + 1).and_then(|nibbles| site.reshape(nibbles, &dims))?;
    one(site.gather(table, 0, nibbles))
}

/// The input of an int4 operator, with its least value.
fn int4_input(site: &mut Site) -> Result<(InsId, f64)> {
    let [x] = site.inputs()?;
    match site.dtype_of(x) {
        DType::I8 => Ok((x, -8.0)),
        DType::U8 => Ok((x, 0.0)),
        other => bail!(Invalid, "needs int8 or uint8, not {other}"),
    }
}

fn pack_int4(site: &mut Site) -> Outcome {
    let (x, least) = int4_input(site)?;
    let clamped = site.cast(x, DType::I32).and_then(|wide| site.clamp(wide, least, least + 15.0))?;
    site.modulo(clamped, 16.0).and_then(|nibbles| packed(site, nibbles, site.dtype_of(x)))
}

fn unpack_int4(site: &mut Site) -> Outcome {
    let (x, least) = int4_input(site)?;
    unpacked(site, x, site.dtype_of(x), (0..16).map(|code| (f64::from(code) - least) % 16.0 + least))
}

/// The magnitudes of E2M1, by code.
const FP4: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

fn pack_fp4(site: &mut Site) -> Outcome {
    let [x] = site.inputs()?;
    ensure!(site.dtype_of(x).is_float(), "needs floats, not {}", site.dtype_of(x));
    let x = site.widen(x)?;
    let (size, mut code) = (site.add(Unary::Abs, &[x])?, site.filled_like(x, 0.0)?);
    for next in 1..FP4.len() {
        let middle = FP4[next - 1].midpoint(FP4[next]);
        // A tie goes to the even code.
        code = match next % 2 {
            1 => site.greater(size, middle).and_then(|beyond| site.where_(beyond, next as f64, code))?,
            _ => site.less(size, middle).and_then(|short| site.where_(short, code, next as f64))?,
        };
    }
    let (is_negative, negative) = (site.less(x, 0.0)?, site.plus(code, 8.0)?);
    let nibbles = site.where_(is_negative, negative, code).and_then(|code| site.cast(code, DType::I32))?;
    packed(site, nibbles, DType::Fp4x2)
}

fn unpack_fp4(site: &mut Site) -> Outcome {
    let [x] = site.inputs()?;
    ensure!(site.dtype_of(x) == DType::Fp4x2, "needs fp4x2, not {}", site.dtype_of(x));
    unpacked(site, x, DType::F8E4M3Fn, FP4.into_iter().chain(FP4.map(|size| -size)))
}

fn random_seed(site: &mut Site) -> Outcome {
    let ([], dtype) = (site.inputs()?, site.dtype("dtype")?);
    let draw = site.add(RandomUniform { dims: Vec::new(), seed: None }, &[])?;
    one(site.mul(draw, dtype.max_finite().min(u64::MAX as f64)).and_then(|seed| site.cast(seed, dtype)))
}

/// SplitMix64 of the seed and each element's position, so that every target draws the same.
fn random_uniform(site: &mut Site) -> Outcome {
    let [seed, buffer] = site.inputs()?;
    let (shape, seed) =
        (site.shape_of(buffer), site.reshape(seed, &[]).and_then(|seed| site.cast(seed, DType::U64))?);
    let with = |site: &mut Site, op: Binary, x: InsId, constant: u64| {
        site.with_constant(op, x, Scalar::Int(constant.into()))
    };
    let steps = site.iota(DType::U64, &shape.elements(), 0).and_then(|at| site.plus(at, 1.0))?;
    let mut bits =
        with(site, Binary::Mul, steps, 0x9e37_79b9_7f4a_7c15).and_then(|state| site.plus(state, seed))?;
    for (shift, factor) in [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)] {
        let mixed = with(site, Binary::ShiftRight, bits, shift)
            .and_then(|high| site.add(Binary::BitwiseXor, &[bits, high]))?;
        bits = with(site, Binary::Mul, mixed, factor)?;
    }
    // A float keeps no more bits than it has digits, so that rounding cannot reach 1.
    let kept = match shape.dtype() {
        DType::F64 => 53,
        DType::F32 => 24,
        DType::F16 | DType::BF16 | DType::I8 => 8,
        dtype if dtype.is_float() => 3,
        dtype => dtype.integer_range().1.count_ones(),
    };
    let mut draws = with(site, Binary::ShiftRight, bits, (64 - kept).into())?;
    if shape.dtype().is_float() {
        draws = site
            .cast(draws, shape.dtype().arithmetic())
            .and_then(|draws| site.mul(draws, 0.5f64.powi(kept as i32)))?;
    }
    one(site.cast(draws, shape.dtype()).and_then(|draws| site.reshape(draws, shape.dims())))
}

fn multinomial(site: &mut Site) -> Outcome {
    let [totals, draws] = site.inputs()?;
    let ([_, classes], _): ([Dim; 2], [Dim; 2]) =
        (site.dims(totals, "the weights")?, site.dims(draws, "the draws")?);
    let totals = site.widen(totals).and_then(|totals| site.unsqueeze(totals, 1))?;
    let draws =
        site.cast(draws, site.dtype_of(totals)).and_then(|draws| site.unsqueeze_trailing(draws, 1))?;
    let targets = site.slice(totals, 2, &classes - 1, &classes).and_then(|whole| site.mul(draws, whole))?;
    let greater = site.greater(totals, targets).and_then(|flags| site.cast(flags, DType::I64))?;
    let first =
        site.reduce_squeezed(Reduction::Sum, greater, &[2]).and_then(|count| site.sub(&classes, count))?;
    one(site.minimum(first, classes - 1).and_then(|index| site.cast(index, site.dtype("dtype")?)))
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
        |site| one(widened_factors(site).and_then(|factors| site.add(Dot, &factors))),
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
