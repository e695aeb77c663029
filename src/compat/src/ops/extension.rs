//! The IR's operators under the names `ir::NAME`, so that source code can be written for any imported model.
//!
//! Only generated code uses them. Their names and attributes may change in any release, so no file holds them.

use migraphx_formats::{expression_from_json, expression_to_json};
use migraphx_import::builder::Frontend;
use migraphx_ir::op::GetTupleElem;
use migraphx_ir::{self as ir, Builder, Class, Op, Result, ensure};

use super::node::{Lowered, Node, Outcome};
use super::{Kind, Row, Strides, shared};
use crate::value::{Operation, Value};

pub(crate) const PREFIX: &str = "ir::";
/// The attribute that lists which of the operator's sizes, counted in order, come from one more input.
pub(crate) const OPEN_SIZES: &str = "open_sizes";

pub(super) static ROW: Row = shared(PREFIX, expand, Strides::AsBuilt);

/// Starts the text that stands for a scalar expression, which scripts have no other way to write.
const EXPRESSION: &str = "expression ";

fn written(value: ir::Value) -> Result<Value> {
    Ok(match value {
        ir::Value::Expr(expr) => Value::Text(format!("{EXPRESSION}{}", expression_to_json(&expr)?)),
        ir::Value::List(values) => Value::List(values.into_iter().map(written).collect::<Result<_>>()?),
        other => other.into(),
    })
}

fn read(value: &Value) -> Result<ir::Value> {
    Ok(match value {
        Value::Text(text) if text.starts_with(EXPRESSION) => {
            ir::Value::Expr(expression_from_json(&text[EXPRESSION.len()..])?)
        }
        Value::List(values) => ir::Value::List(values.iter().map(read).collect::<Result<_>>()?),
        other => other.to_ir(),
    })
}

/// `op` under its prefixed name.
pub(crate) fn spelt(op: &Op) -> Result<Operation> {
    let attributes = op.attributes().into_iter().map(|(key, value)| Ok((key.to_owned(), written(value)?)));
    Ok(Operation { name: format!("{PREFIX}{}", op.name()), attributes: attributes.collect::<Result<_>>()? })
}

fn operator(name: &str, attributes: &[(String, Value)]) -> Result<Op> {
    let own = attributes.iter().filter(|(key, _)| key != OPEN_SIZES);
    let own = own.map(|(key, value)| Ok((key.clone(), read(value)?))).collect::<Result<Vec<_>>>()?;
    let op = Op::by_name(name.trim_start_matches(PREFIX), &own)?;
    ensure!(op.class() != Class::Control, "Operator not found: {name}");
    Ok(op)
}

/// As [`super::operation`].
pub(super) fn operation(name: &str, given: &[(String, Value)]) -> Result<Operation> {
    let mut attributes = spelt(&operator(name, given)?)?.attributes;
    if let Some((key, open)) = given.iter().find(|(key, _)| key == OPEN_SIZES) {
        attributes.push((key.clone(), Kind::Ints(&[]).accept(open)?));
    }
    Ok(Operation { name: name.to_owned(), attributes })
}

fn expand(node: &mut Node) -> Outcome {
    let mut op = operator(&node.operation.name, &node.operation.attributes)?;
    let (mut inputs, open) = (node.all_inputs()?, node.ints(OPEN_SIZES)?);
    if let Some(sizes) = inputs.pop_if(|_| !open.is_empty()) {
        let (sizes, mut position) = (node.sizes(sizes)?, 0);
        op.visit_dims(&mut |dim| {
            if let Some((_, size)) = open.iter().zip(&sizes).find(|(at, _)| **at == position) {
                *dim = size.clone();
            }
            position += 1;
        });
    }
    let result = node.add_op(op, &inputs)?;
    let shape = node.shape_of(result);
    if !shape.is_tuple() {
        return Ok(Lowered::Tensor(result));
    }
    let members = (0..shape.members().len()).map(|index| node.add(GetTupleElem { index }, &[result]));
    members.collect::<Result<_>>().map(Lowered::tuple)
}
