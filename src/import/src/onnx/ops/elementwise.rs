//! Arithmetic, comparisons, logic and casts.

use migraphx_ir::op::{BitCast, Clip, Unsqueeze, Where, resolve_axis};
use migraphx_ir::{Binary, Builder, DType, InsId, Result, Unary, bail};

use super::quantization::to_nibble;
use super::{Node, Outputs, Table, one};
use crate::builder::{Frontend, Shorthand};
use crate::composite;
use crate::onnx::tensor::{Nibble, element_code, element_type};

fn unary(node: &mut Node, op: Unary) -> Outputs {
    one(node.add(op, &[node.input(0)?]))
}

/// The type that mixed operands are brought to. ONNX forbids mixing, but some exporters do it.
fn promoted(a: DType, b: DType) -> DType {
    match () {
        () if a.is_float() != b.is_float() => [a, b][usize::from(b.is_float())],
        () if a.fits_in(b) => b,
        () if b.fits_in(a) => a,
        () if a.is_float() => DType::F32,
        () => DType::I64,
    }
}

fn combine(node: &mut Node, op: Binary, a: InsId, b: InsId) -> Result<InsId> {
    let dtype = promoted(node.dtype_of(a), node.dtype_of(b));
    let operands = [node.cast(a, dtype)?, node.cast(b, dtype)?];
    node.elementwise(op, &operands)
}

/// The two inputs. Before opset 7, `axis` says where the second lines up with the first.
fn operands(node: &mut Node) -> Result<(InsId, InsId)> {
    let (a, mut b) = (node.input(0)?, node.input(1)?);
    if let Some(axis) = node.optional_int("axis")?.filter(|_| node.rank_of(b) > 0)
        && node.flag("broadcast", false)?
    {
        let trailing = node.rank_of(a).saturating_sub(resolve_axis(axis, node.rank_of(a))? + node.rank_of(b));
        b = node.add(Unsqueeze::at((node.rank_of(b) as i64..).take(trailing)), &[b])?;
    }
    Ok((a, b))
}

fn binary(node: &mut Node, op: Binary) -> Outputs {
    let (a, b) = operands(node)?;
    one(combine(node, op, a, b))
}

/// Before opset 7, a vector of slopes has one for each channel, and does not line up with the last axis.
fn prelu(node: &mut Node) -> Outputs {
    let (x, mut slope) = (node.input(0)?, node.input(1)?);
    if node.opset < 7 && node.rank_of(slope) == 1 {
        slope = node.unsqueeze_trailing(slope, node.rank_of(x).saturating_sub(2))?;
    }
    one(combine(node, Binary::PRelu, x, slope))
}

/// True where any of `tests` holds.
fn compare(node: &mut Node, tests: &[Binary]) -> Outputs {
    let (a, b) = operands(node)?;
    let mut holds = combine(node, tests[0], a, b)?;
    for &test in &tests[1..] {
        let also = combine(node, test, a, b)?;
        holds = node.add(Binary::Max, &[holds, also])?;
    }
    one(node.cast(holds, DType::Bool))
}

fn fold_inputs(node: &mut Node, op: Binary) -> Result<InsId> {
    let inputs = node.all_inputs()?;
    inputs[1..].iter().try_fold(inputs[0], |total, &next| combine(node, op, total, next))
}

fn mean(node: &mut Node) -> Outputs {
    let sum = fold_inputs(node, Binary::Add)?;
    one(node.with_constant(Binary::Div, sum, node.all_inputs()?.len() as i64))
}

fn pow(node: &mut Node) -> Outputs {
    let (base, exponent) = operands(node)?;
    let (dtype, exponent_type) = (node.dtype_of(base), node.dtype_of(exponent));
    let working = match (dtype.is_float(), exponent_type.is_float()) {
        _ if exponent_type.fits_in(dtype) => dtype,
        (true, _) => dtype.arithmetic(),
        (false, true) => DType::F64,
        (false, false) => DType::I64,
    };
    let operands = [node.cast(base, working)?, node.cast(exponent, working)?];
    let power = node.elementwise(Binary::Pow, &operands)?;
    one(node.cast(power, dtype))
}

fn shift(node: &mut Node) -> Outputs {
    match node.text("direction", "")? {
        "LEFT" => binary(node, Binary::ShiftLeft),
        "RIGHT" => binary(node, Binary::ShiftRight),
        other => bail!(Invalid, "direction \"{other}\" is neither LEFT nor RIGHT"),
    }
}

fn is_inf(node: &mut Node) -> Outputs {
    let x = node.input(0)?;
    let infinite = node.add(Unary::IsInf, &[x])?;
    let side = match (node.flag("detect_negative", true)?, node.flag("detect_positive", true)?) {
        (true, true) => return Ok(vec![infinite]),
        (false, false) => return one(node.filled_like(infinite, 0)),
        (true, false) => Binary::Less,
        (false, true) => Binary::Greater,
    };
    let on_side = node.with_constant(side, x, 0)?;
    let on_side = node.cast(on_side, DType::Bool)?;
    one(node.add(Binary::LogicalAnd, &[infinite, on_side]))
}

fn clip(node: &mut Node) -> Outputs {
    let x = node.input(0)?;
    let mut bound = |name: &str, index: usize, widest: f32| {
        if let Some(input) = node.input_instead_of(name, index)? {
            return node.cast(input, node.dtype_of(x)).map(Some);
        }
        // Opsets 6 to 10 give the attributes defaults, which clip infinities.
        let default = (6..11).contains(&node.opset).then_some(widest);
        let value = node.optional_float(name)?.or(default);
        value.map(|value| node.scalar(node.dtype_of(x), f64::from(value))).transpose()
    };
    let (min, max) = (bound("min", 1, f32::MIN)?, bound("max", 2, f32::MAX)?);
    one(composite::clip(node.graph(), x, min, max))
}

/// Casts to the type with that code, or without one to that of the second input.
fn cast_to(node: &mut Node, code: Option<i64>) -> Outputs {
    let mut x = node.input(0)?;
    if let Some(nibble) = code.map_or_else(|| node.importer.nibble(node.proto.input.get(1)?), Nibble::of) {
        for name in node.proto.output.iter() {
            node.importer.set_nibble(name, Some(nibble));
        }
        return one(to_nibble(node, x, nibble));
    }
    let dtype = code.map_or_else(|| Ok(node.dtype_of(node.input(1)?)), element_type)?;
    if dtype.is_float() && dtype.size() == 1 && node.dtype_of(x) != dtype && node.flag("saturate", true)? {
        x = node.cast(x, if node.dtype_of(x) == DType::F64 { DType::F64 } else { DType::F32 })?;
        let bounds = [node.filled_like(x, -dtype.max_finite())?, node.filled_like(x, dtype.max_finite())?];
        x = node.add(Clip, &[x, bounds[0], bounds[1]])?;
    }
    one(node.cast(x, dtype))
}

fn cast(node: &mut Node) -> Outputs {
    // Before opset 6 the type is given by name.
    let is_named = node.attribute("to").is_some_and(|to| to.s.is_some());
    let code = if is_named { element_code(node.text("to", "")?)? } else { node.required_int("to")? };
    cast_to(node, Some(code))
}

pub(super) const TABLE: Table = &[
    ("Abs", |n| unary(n, Unary::Abs)),
    ("Acos", |n| unary(n, Unary::Acos)),
    ("Acosh", |n| unary(n, Unary::Acosh)),
    ("Asin", |n| unary(n, Unary::Asin)),
    ("Asinh", |n| unary(n, Unary::Asinh)),
    ("Atan", |n| unary(n, Unary::Atan)),
    ("Atanh", |n| unary(n, Unary::Atanh)),
    ("Ceil", |n| unary(n, Unary::Ceil)),
    ("Cos", |n| unary(n, Unary::Cos)),
    ("Cosh", |n| unary(n, Unary::Cosh)),
    ("Erf", |n| unary(n, Unary::Erf)),
    ("Exp", |n| unary(n, Unary::Exp)),
    ("Expm1", |n| unary(n, Unary::Expm1)),
    ("Floor", |n| unary(n, Unary::Floor)),
    ("IsNaN", |n| unary(n, Unary::IsNan)),
    ("Log", |n| unary(n, Unary::Log)),
    ("Log1p", |n| unary(n, Unary::Log1p)),
    ("Neg", |n| unary(n, Unary::Neg)),
    ("Not", |n| unary(n, Unary::Not)),
    ("Reciprocal", |n| unary(n, Unary::Recip)),
    ("Relu", |n| unary(n, Unary::Relu)),
    ("Round", |n| unary(n, Unary::Nearbyint)),
    ("Sigmoid", |n| unary(n, Unary::Sigmoid)),
    ("Sign", |n| unary(n, Unary::Sign)),
    ("Sin", |n| unary(n, Unary::Sin)),
    ("Sinh", |n| unary(n, Unary::Sinh)),
    ("Sqrt", |n| unary(n, Unary::Sqrt)),
    ("Tan", |n| unary(n, Unary::Tan)),
    ("Tanh", |n| unary(n, Unary::Tanh)),
    ("Add", |n| binary(n, Binary::Add)),
    ("And", |n| binary(n, Binary::LogicalAnd)),
    ("BitShift", shift),
    ("BitwiseAnd", |n| binary(n, Binary::BitwiseAnd)),
    ("BitwiseNot", |n| one(n.with_constant(Binary::BitwiseXor, n.input(0)?, -1))),
    ("BitwiseOr", |n| binary(n, Binary::BitwiseOr)),
    ("BitwiseXor", |n| binary(n, Binary::BitwiseXor)),
    ("Div", |n| binary(n, Binary::Div)),
    ("Mod", |n| binary(n, if n.flag("fmod", false)? { Binary::FMod } else { Binary::Mod })),
    ("Mul", |n| binary(n, Binary::Mul)),
    ("Or", |n| binary(n, Binary::LogicalOr)),
    ("PRelu", prelu),
    ("Pow", pow),
    ("Sub", |n| binary(n, Binary::Sub)),
    ("Xor", |n| binary(n, Binary::LogicalXor)),
    ("Equal", |n| compare(n, &[Binary::Equal])),
    ("Greater", |n| compare(n, &[Binary::Greater])),
    ("GreaterOrEqual", |n| compare(n, &[Binary::Greater, Binary::Equal])),
    ("Less", |n| compare(n, &[Binary::Less])),
    ("LessOrEqual", |n| compare(n, &[Binary::Less, Binary::Equal])),
    ("IsInf", is_inf),
    ("Max", |n| one(fold_inputs(n, Binary::Max))),
    ("Mean", mean),
    ("Min", |n| one(fold_inputs(n, Binary::Min))),
    ("Sum", |n| one(fold_inputs(n, Binary::Add))),
    ("Clip", clip),
    ("Where", |n| one(n.elementwise(Where, &[n.input(0)?, n.input(1)?, n.input(2)?]))),
    ("Cast", cast),
    ("CastLike", |n| cast_to(n, None)),
    (
        "BitCast",
        |n| one(n.add(BitCast { target_type: element_type(n.required_int("to")?)? }, &[n.input(0)?])),
    ),
];
