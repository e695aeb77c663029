//! Macros: names that stand for several operators, most of which mean what an ONNX operator does.
//!
//! A macro is built from the composite operators in a scratch module, whose instructions are then added to the
//! source program in MIGraphX's operators.

use migraphx_import::builder::{Frontend, Shorthand};
use migraphx_import::composite::{self, Activation, BatchNorm, Gemm, Granularity};
use migraphx_ir::op::{Convolution, PaddingMode, resolve_axes, resolve_axis};
use migraphx_ir::{Builder, DType, Dim, InsId, Module, Op, Result, Unary, bail, ensure, error};

use super::Kind::{self, Flag, Float, Int, Ints, OptionalInt, Text};
use super::node::{Lowerer, Node};
use super::with_defaults;
use crate::source::{SourceInstruction, SourceProgram};
use crate::value::{Operation, Value, ir_operator};

/// What a macro stands for.
pub(crate) struct Expansion {
    /// Values of the scratch module.
    pub values: Vec<InsId>,
    /// The operator of MIGraphX's that takes the values, unless they are the macro's results themselves.
    pub operation: Option<Operation>,
}

type Expanded = Result<Expansion>;

fn one(result: Result<InsId>) -> Expanded {
    Ok(Expansion { values: vec![result?], operation: None })
}

/// The type that C gives an operation on both: a float wins over an integer, then the wider type, and narrow types
/// meet in 32 bits.
fn promoted(a: DType, b: DType) -> DType {
    if a == b || a.is_float() != b.is_float() {
        return if a.is_float() { a } else { b };
    }
    if a.size().max(b.size()) < 4 && (!a.is_float() || a.size() == b.size()) {
        return if a.is_float() { DType::F32 } else { DType::I32 };
    }
    std::cmp::max_by_key(a, b, |dtype| (dtype.size(), !dtype.is_signed_integer()))
}

/// The `inputs` that are there, in their common type.
fn in_common_type<const N: usize>(
    node: &mut Node,
    mut inputs: [Option<InsId>; N],
) -> Result<[Option<InsId>; N]> {
    let dtype = inputs.iter().flatten().map(|&input| node.dtype_of(input)).reduce(promoted);
    for input in inputs.iter_mut().flatten() {
        *input = node.cast(*input, dtype.unwrap_or(DType::F32))?;
    }
    Ok(inputs)
}

/// `x` with its first axis at `axis` of a tensor of `rank`.
fn starting_at(node: &mut Node, x: InsId, axis: i64, rank: usize) -> Result<InsId> {
    let trailing = rank.checked_sub(resolve_axis(axis, rank)? + node.rank_of(x));
    node.unsqueeze_trailing(
        x,
        trailing.ok_or_else(|| error!(Invalid, "axis {axis} does not fit rank {rank}"))?,
    )
}

fn binary(node: &mut Node) -> Expanded {
    let mut operands: [InsId; 2] = node.inputs()?;
    let dtype = promoted(node.dtype_of(operands[0]), node.dtype_of(operands[1]));
    let rank = node.rank_of(operands[0]).max(node.rank_of(operands[1]));
    for operand in &mut operands {
        if let Some(axis) = node.optional_int("broadcasted_axis").filter(|_| node.rank_of(*operand) < rank) {
            *operand = starting_at(node, *operand, axis, rank)?;
        }
        *operand = node.cast(*operand, dtype)?;
    }
    one(node.elementwise(ir_operator(&node.operation.name, &[])?, &operands))
}

fn dot(node: &mut Node) -> Expanded {
    let [a, b] = node.inputs()?;
    let operation = Some(Operation::new(&node.operation.name, []));
    Ok(Expansion { values: node.broadcast_batches(a, b)?.into(), operation })
}

fn gemm(node: &mut Node) -> Expanded {
    node.takes(2..=3)?;
    let (a, b, c) = (node.input(0)?, node.input(1)?, node.optional_input(2)?);
    node.dims::<2>(a, "A")?;
    let options = Gemm {
        alpha: node.float("alpha"),
        beta: node.float("beta"),
        transpose_a: node.flag("transA"),
        transpose_b: node.flag("transB"),
    };
    one(options.apply(node.graph(), a, b, c))
}

fn einsum(node: &mut Node) -> Expanded {
    let (equation, mut inputs) = (node.value("equation").to_string().replace(' ', ""), node.all_inputs()?);
    // An operand with no labels is a scalar, which MIGraphX gives one axis.
    for (input, labels) in inputs.iter_mut().zip(equation.split([',', '-'])) {
        if labels.is_empty() {
            *input = node.reshape(*input, &[])?;
        }
    }
    one(composite::einsum(node.graph(), &equation, &inputs))
}

fn convolution_of(node: &Node, x: InsId) -> Result<Convolution> {
    let axes = node.rank_of(x).saturating_sub(2);
    let auto_pad = node.value("auto_pad").to_string().to_uppercase();
    let modes = [
        ("NOTSET", node.int("padding_mode")?),
        ("VALID", 0),
        ("SAME_LOWER", PaddingMode::SameLower as i64),
        ("SAME_UPPER", PaddingMode::SameUpper as i64),
    ];
    let list = |key: &str, default: i64| match node.list(key) {
        given if given.is_empty() || (key == "paddings" && auto_pad != "NOTSET") => {
            Value::ints(vec![default; axes])
        }
        given => Value::List(given.into()),
    };
    let attributes = [
        ("padding", list("paddings", 0)),
        ("stride", list("strides", 1)),
        ("dilation", list("dilations", 1)),
        ("group", node.value("group").clone()),
        ("padding_mode", Value::Int(composite::choose("auto_pad", &auto_pad, &modes)?.into())),
    ];
    match ir_operator("convolution", &Operation::new("", attributes).attributes)? {
        Op::Convolution(op) => Ok(op),
        _ => bail!(Internal, "convolution is not a convolution"),
    }
}

fn convolution(node: &mut Node) -> Expanded {
    node.takes(2..=3)?;
    let (x, w, bias) = (node.input(0)?, node.input(1)?, node.optional_input(2)?);
    let y = node.add(convolution_of(node, x)?, &[x, w])?;
    one(composite::add_bias(node.graph(), y, bias))
}

fn quant_convolution(node: &mut Node) -> Expanded {
    node.takes(2..=4)?;
    let (x, w) = (node.input(0)?, node.input(1)?);
    let (op, x_zero, w_zero) = (convolution_of(node, x)?, node.optional_input(2)?, node.optional_input(3)?);
    if x_zero.or(w_zero).is_none() {
        let operation = Operation { name: node.operation.name.clone(), ..Operation::from(&op.into()) };
        return Ok(Expansion { values: vec![x, w], operation: Some(operation) });
    }
    // The differences do not fit in 8 bits, and padding stands for the zero point.
    let wide = if node.dtype_of(x).is_float() { DType::F32 } else { DType::I32 };
    let w_zero = w_zero.map(|zero| starting_at(node, zero, 0, node.rank_of(w))).transpose()?;
    let factors = [
        composite::centered(node.graph(), x, x_zero, wide)?,
        composite::centered(node.graph(), w, w_zero, wide)?,
    ];
    one(node.add(op, &factors))
}

fn batch_norm(node: &mut Node) -> Expanded {
    let [x, scale, bias, mean, variance] = node.inputs()?;
    for statistic in [scale, bias, mean, variance] {
        node.dims::<1>(statistic, "a statistic")?;
    }
    one(BatchNorm { scale, bias, mean, variance, epsilon: node.float("epsilon") }.apply(node.graph(), x))
}

fn mean_variance_norm(node: &mut Node) -> Expanded {
    let [x] = node.inputs()?;
    let axes = resolve_axes(&node.ints("axes")?, node.rank_of(x))?;
    one(composite::mean_variance_norm(node.graph(), x, &axes, 1e-9))
}

fn activate(node: &mut Node, activation: Activation) -> Expanded {
    let [x] = node.inputs()?;
    ensure!(node.dtype_of(x).is_float(), "needs floats, not {}", node.dtype_of(x));
    one(activation.apply(node.graph(), x))
}

fn split_gelu(node: &mut Node) -> Expanded {
    let [x] = node.inputs()?;
    let is_even = node.dims_of(x).last().and_then(Dim::as_usize).is_some_and(|len| len > 0 && len % 2 == 0);
    ensure!(is_even, "the last length must be fixed and even");
    one(composite::split_gelu(node.graph(), x))
}

fn clip(node: &mut Node) -> Expanded {
    node.takes(1..=3)?;
    let inputs = [node.optional_input(0)?, node.optional_input(1)?, node.optional_input(2)?];
    let [Some(x), min, max] = in_common_type(node, inputs)? else { bail!(Invalid, "needs a tensor to clip") };
    one(composite::clip(node.graph(), x, min, max))
}

/// `quantizelinear` and `dequantizelinear`, whose operators need a scale and a zero point of the input's sizes.
fn quantization(node: &mut Node) -> Expanded {
    node.takes(2..=3)?;
    let (mut values, block_size) = (node.all_inputs()?, node.usize("block_size")?);
    let (x, granularity) = (values[0], Granularity { axis: node.int("axis")?, block_size });
    for parameter in &mut values[1..] {
        if node.rank_of(*parameter) == 1 || block_size > 0 {
            *parameter = granularity.align(node.graph(), *parameter, x)?;
        }
        *parameter = node.broadcast(*parameter, &node.dims_of(x))?;
    }
    let mut attributes = Vec::new();
    if node.operation.name == "quantizelinear" {
        let stated = node.optional_int("output_type").zip(values.get(2));
        ensure!(
            stated.is_none_or(|(code, &zero)| code == node.dtype_of(zero).code()),
            "output_type is not the zero point's type"
        );
        if !node.dtype_of(x).is_float() {
            values[0] = node.cast(x, node.dtype_of(values[1]))?;
        }
        attributes.push(("out_type", node.value("output_type").clone()));
    }
    Ok(Expansion { values, operation: Some(Operation::new(&node.operation.name, attributes)) })
}

fn bias_uint8(node: &mut Node) -> Expanded {
    let ([mut x, mut zero], has_bias) = (node.inputs()?, node.flag("has_bias"));
    if node.dtype_of(x) == DType::U8 {
        let mut signed = |values: InsId| {
            let shifted = node.cast(values, DType::I32).and_then(|wide| node.sub(wide, 128.0))?;
            node.cast(shifted, DType::I8)
        };
        x = signed(x)?;
        zero = if has_bias { signed(zero)? } else { x };
    }
    let dtype = promoted(node.dtype_of(x), node.dtype_of(zero));
    let second = if has_bias { composite::centered(node.graph(), x, Some(zero), dtype)? } else { zero };
    Ok(Expansion { values: vec![x, second], operation: None })
}

fn rotary_embedding(node: &mut Node) -> Expanded {
    let [x, mut positions, cos, sin] = node.inputs()?;
    let ([batch, _, steps, _], count) = (node.dims(x, "x")?, node.shape_of(positions).elements());
    let is_matrix = matches!(node.dims_of(positions).as_slice(), [_, columns] if *columns == steps);
    if is_matrix && !steps.is(1) || count == &batch * &steps {
        positions = node.reshape(positions, &[count.div_floor(&steps), steps])?;
    } else {
        ensure!(
            count.is(1) || count.may_equal(&batch),
            "needs a position for each step, or one for each batch entry or for all"
        );
        let (first, step) =
            (node.reshape(positions, &[count, Dim::ONE])?, node.iota(node.dtype_of(positions), &steps, 0)?);
        positions = node.plus(first, step)?;
    }
    let (angles, interleaved) =
        ([node.gather(cos, 0, positions)?, node.gather(sin, 0, positions)?], node.flag("interleaved"));
    one(composite::rotate(node.graph(), x, angles, interleaved))
}

fn tile(node: &mut Node) -> Expanded {
    let ([x], repeats) = (node.inputs()?, node.ints("repeats")?);
    one(composite::tile(node.graph(), x, &Vec::from_iter(repeats.into_iter().map(Dim::from))))
}

/// The names that share a row, between spaces; their options; and their expansion.
type Macro = (&'static str, &'static [(&'static str, Kind)], fn(&mut Node) -> Expanded);

const ALPHA: (&str, Kind) = ("alpha", Float(1.0));
const WINDOW: &[(&str, Kind)] = &[
    ("auto_pad", Text("NOTSET")),
    ("paddings", Ints(&[])),
    ("strides", Ints(&[])),
    ("dilations", Ints(&[])),
    ("group", Int(1)),
    ("padding_mode", Int(0)),
];

const MACROS: &[Macro] = &[
    (
        "add sub mul div pow sqdiff prelu logical_and logical_or logical_xor bitwise_and",
        &[("broadcasted_axis", OptionalInt)],
        binary,
    ),
    ("dot quant_dot", &[], dot),
    ("gemm", &[ALPHA, ("beta", Float(1.0)), ("transA", Flag(false)), ("transB", Flag(false))], gemm),
    ("einsum", &[("equation", Text(""))], einsum),
    ("convolution", WINDOW, convolution),
    ("quant_convolution", WINDOW, quant_convolution),
    ("batchnorm", &[("epsilon", Float(1e-5))], batch_norm),
    ("mean_variance_normalization", &[("axes", Ints(&[0, 2, 3]))], mean_variance_norm),
    ("celu", &[ALPHA], |node| activate(node, Activation::Celu { alpha: node.float("alpha") })),
    ("clip", &[], clip),
    ("gelu_erf", &[], |node| activate(node, Activation::Plain(Unary::Gelu))),
    // The option `fast` only rounds the same constants to six digits.
    ("gelu_tanh", &[], |node| activate(node, Activation::Plain(Unary::GeluTanh))),
    ("gelu_quick", &[ALPHA], |node| activate(node, Activation::Swish { alpha: node.float("alpha") })),
    ("gelu_split", &[], split_gelu),
    (
        "quantizelinear dequantizelinear",
        &[("axis", Int(1)), ("block_size", Int(0)), ("output_type", OptionalInt)],
        quantization,
    ),
    ("bias_uint8", &[("has_bias", Flag(false))], bias_uint8),
    ("rotary_embedding", &[("interleaved", Flag(false))], rotary_embedding),
    ("tile", &[("repeats", Ints(&[]))], tile),
];

fn find(name: &str) -> Option<&'static Macro> {
    MACROS.iter().find(|(names, ..)| names.split(' ').any(|known| known == name))
}

/// Whether there is a macro called `name`.
pub fn is_macro(name: &str) -> bool {
    find(name).is_some()
}

/// The macro that `given` names, on the inputs of `instruction`, with the scratch module that it is built in. `None` if
/// there is no such macro. Options that it does not have are ignored, as in MIGraphX.
pub(crate) fn expand(
    source: &SourceProgram,
    given: &Operation,
    instruction: &SourceInstruction,
) -> Result<Option<(Module, Expansion)>> {
    let Some((_, declared, build)) = find(&given.name) else {
        return Ok(None);
    };
    ensure!(instruction.modules.is_empty(), "a macro takes no modules");
    let mut options = given.attributes.clone();
    options.retain(|(key, _)| declared.iter().any(|(known, _)| known == key));
    let operation = with_defaults(&given.name, declared, &options)?;
    let mut lowerer = Lowerer::with_placeholders(source, instruction.inputs.iter().copied().collect())?;
    let expansion = build(&mut Node { lowerer: &mut lowerer, instruction, operation: &operation })?;
    Ok(Some((lowerer.graph.into_module(), expansion)))
}
