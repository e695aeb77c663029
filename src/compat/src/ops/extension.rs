//! The IR's operators under the names `ir::NAME`, so that source code can be written for any imported model.
//!
//! Only generated code uses them. Their names and attributes may change in any release, so no file holds them.

use migraphx_import::builder::Frontend;
use migraphx_ir::op::GetTupleElem;
use migraphx_ir::{Builder, Class, Op, Result, ensure};

use super::node::{Lowered, Node, Outcome};
use super::{Kind, Row, Strides, shared};
use crate::value::{Operation, Value, ir_operator};

pub(crate) const PREFIX: &str = "ir::";
/// The attribute that lists which of the operator's sizes, counted in order, come from one more input.
pub(crate) const OPEN_SIZES: &str = "open_sizes";

pub(super) static ROW: Row = shared(PREFIX, expand, Strides::AsBuilt);

fn operator(name: &str, attributes: &[(String, Value)]) -> Result<Op> {
    let own: Vec<_> = attributes.iter().filter(|(key, _)| key != OPEN_SIZES).cloned().collect();
    let op = ir_operator(name.trim_start_matches(PREFIX), &own)?;
    ensure!(op.class() != Class::Control, "Operator not found: {name}");
    Ok(op)
}

/// As [`super::operation`].
pub(super) fn operation(name: &str, given: &[(String, Value)]) -> Result<Operation> {
    let mut attributes = Operation::from(&operator(name, given)?).attributes;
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
