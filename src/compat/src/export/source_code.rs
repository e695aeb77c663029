//! A program as C++ or Python source that builds it again. Large literals become generated values.

use std::collections::HashSet;

use migraphx_formats::json::quoted;
use migraphx_ir::{Dim, Result, Shape};

use crate::files::attributes_as_json;
use crate::shapes::PrintedShape;
use crate::source::{Operator, SourceInstruction, SourceProgram};

/// From this many elements on, a literal's values are left out.
const GENERATED_FROM: usize = 1024;

fn commas<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

/// The instructions with their modules, each after all that it reads or runs. Parameters keep their declared order.
fn building_order(
    source: &SourceProgram,
    module: usize,
    seen: &mut HashSet<usize>,
    order: &mut Vec<(usize, usize)>,
) {
    if !seen.insert(module) {
        return;
    }
    let source_module = &source.modules[module];
    let others = source_module
        .order
        .iter()
        .filter(|&&instruction| !matches!(source.instructions[instruction].operator, Operator::Parameter(_)));
    for &instruction in source_module.parameters.iter().chain(others) {
        for &inner in source.instructions[instruction].modules.iter() {
            building_order(source, inner, seen, order);
        }
        order.push((module, instruction));
    }
}

/// Each instruction's line from `statement(module, index, instruction)`, with its shape after `comment`.
fn statements(
    source: &SourceProgram,
    comment: &str,
    statement: impl Fn(usize, usize, &SourceInstruction) -> Result<String>,
) -> Result<String> {
    let mut order = Vec::new();
    building_order(source, 0, &mut HashSet::new(), &mut order);
    let line = |(module, index): (usize, usize)| {
        let instruction = &source.instructions[index];
        Ok(format!(
            "{}  {comment} {}\n",
            statement(module, index, instruction)?,
            PrintedShape(&instruction.shape)
        ))
    };
    order.into_iter().map(line).collect()
}

/// The bytes of a small literal, as numbers.
fn small_values(instruction: &SourceInstruction) -> Result<Option<String>> {
    let Operator::Literal(literal) = &instruction.operator else { return Ok(None) };
    let is_small = (1..GENERATED_FROM).contains(&literal.shape().layout()?.elements());
    is_small.then(|| Ok(commas(literal.fetch()?.bytes()?))).transpose()
}

fn ranges(shape: &Shape, range: fn(i64, i64) -> String) -> String {
    commas(shape.dims().iter().map(Dim::bounds).map(|(min, max)| range(min.max(0), max)))
}

/// `text` as a C++ string. Octal escapes end by themselves, and `?` could start a trigraph.
fn cpp_string(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'"' | b'\\' | b'?' => format!("\\{}", byte as char),
        b' '..=b'~' => (byte as char).into(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.bytes().map(escape).collect::<String>())
}

fn cpp_shape(shape: &Shape) -> String {
    let sizes = match shape.is_fixed() {
        true => format!(
            "std::vector<size_t>{{{}}}, std::vector<size_t>{{{}}}",
            commas(shape.dims()),
            commas(shape.strides())
        ),
        false => format!(
            "mx::dynamic_dimensions({})",
            ranges(shape, |min, max| format!("mx::dynamic_dimension({min}, {max})"))
        ),
    };
    format!("mx::shape(migraphx_shape_{}, {sizes})", shape.dtype())
}

/// A function `make_program` written against `migraphx.hpp`, which has no way to set debug symbols.
pub fn cpp(source: &SourceProgram) -> Result<String> {
    let mut text = "#include <migraphx/migraphx.hpp>\n\nmigraphx::program make_program() {\n".to_owned();
    text += "    namespace mx = migraphx;\n    mx::program p;\n    mx::module m0 = p.get_main_module();\n";
    for (index, module) in source.modules.iter().enumerate().skip(1) {
        text += &format!("    mx::module m{index} = p.create_module({});\n", cpp_string(&module.name));
    }
    text += &statements(source, "//", |module, index, instruction| {
        let (inputs, shape) = (
            commas(instruction.inputs.iter().map(|input| format!("x_{input}"))),
            cpp_shape(&instruction.shape),
        );
        let call = match (&instruction.operator, small_values(instruction)?) {
            (Operator::Parameter(name), _) => format!("add_parameter({}, {shape})", cpp_string(name)),
            (_, Some(bytes)) => format!("add_literal({shape}, std::vector<uint8_t>{{{bytes}}}.data())"),
            (Operator::Literal(_), _) => {
                format!("add_literal({shape}, mx::argument::generate({shape}, {index}).data())")
            }
            (Operator::Return, _) => format!("add_return(mx::instructions{{{inputs}}})"),
            (Operator::Apply(operation), _) => format!(
                "add_instruction(mx::operation({}, {}), mx::instructions{{{inputs}}}, mx::modules{{{}}})",
                cpp_string(&operation.name),
                cpp_string(&attributes_as_json(&operation.attributes, false)?.replace('%', "%%")),
                commas(instruction.modules.iter().map(|module| format!("m{module}")))
            ),
        };
        Ok(format!("    auto x_{index} = m{module}.{call};"))
    })?;
    Ok(text + "    return p;\n}\n")
}

fn python_shape(shape: &Shape) -> String {
    let sizes = match shape.is_fixed() {
        true => format!("lens=[{}], strides=[{}]", commas(shape.dims()), commas(shape.strides())),
        false => format!(
            "dyn_dims=[{}]",
            ranges(shape, |min, max| format!("migraphx.shape.dynamic_dimension({min}, {max})"))
        ),
    };
    format!("migraphx.shape(type=\"{}\", {sizes})", shape.dtype())
}

/// A script for MIGraphX's Python interface, which leaves the program in `p`.
pub fn python(source: &SourceProgram) -> Result<String> {
    let mut text =
        "import json\n\nimport migraphx\n\np = migraphx.program()\nm0 = p.get_main_module()\n".to_owned();
    for (index, module) in source.modules.iter().enumerate().skip(1) {
        text += &format!("m{index} = p.create_module({})\n", quoted(&module.name));
    }
    text += &statements(source, "#", |module, index, instruction| {
        let (inputs, shape) = (
            commas(instruction.inputs.iter().map(|input| format!("x_{input}"))),
            python_shape(&instruction.shape),
        );
        let call = match &instruction.operator {
            Operator::Parameter(name) => format!("add_parameter({}, {shape}", quoted(name)),
            Operator::Literal(literal) if small_values(instruction)?.is_some() => {
                let number = |value: migraphx_ir::Scalar| match value {
                    migraphx_ir::Scalar::Float(value) if value.is_finite() => format!("{value:?}"),
                    migraphx_ir::Scalar::Float(value) => format!("float(\"{value}\")"),
                    whole => whole.to_string(),
                };
                format!(
                    "add_literal(migraphx.create_argument({shape}, [{}])",
                    commas(literal.fetch()?.scalars()?.map(number))
                )
            }
            Operator::Literal(_) => format!("add_literal(migraphx.generate_argument({shape}, {index})"),
            Operator::Return => format!("add_return([{inputs}]"),
            Operator::Apply(operation) => format!(
                "add_instruction(migraphx.op({}, **json.loads({})), [{inputs}], [{}]",
                quoted(&operation.name),
                quoted(&attributes_as_json(&operation.attributes, false)?),
                commas(instruction.modules.iter().map(|module| format!("m{module}")))
            ),
        };
        let symbols = commas(instruction.provenance.symbols.iter().map(|symbol| quoted(symbol)));
        let symbols = if symbols.is_empty() { symbols } else { format!(", debug_symbols=[{symbols}]") };
        Ok(format!("x_{index} = m{module}.{call}{symbols})"))
    })?;
    Ok(text)
}
