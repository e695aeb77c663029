//! Finds the values that a loop only appends to.
//!
//! Copying such a value in every iteration would take time in the square of the trip count. The loop stacks the new
//! parts in its place, and one concatenation follows it.

use std::collections::BTreeSet;

use migraphx_ir::op::{Assert, Body, resolve_axis};
use migraphx_ir::{Builder, Dim, InsId, Module, Op, Result, Symbol};

use super::GraphBuilder;
use super::shorthand::Shorthand;

/// A carried value that each iteration extends along an axis.
pub(super) struct Growing {
    /// Its position among the carried values.
    pub position: usize,
    axis: usize,
}

/// The axis and the part that iteration `body` appends to its carried value `position`, if it does nothing else with
/// that. The sizes of the part along that axis, and those of the value along the others, are none of `local`.
fn appended(body: &Module, position: usize, local: &BTreeSet<Symbol>) -> Option<(usize, InsId)> {
    let (before, _) = body.parameters().nth(2 + position)?;
    let after = body.outputs()[1 + position];
    let (Op::Concat(concat), &[first, part]) = (&body[after].op, body[after].inputs.as_slice()) else {
        return None;
    };
    let (dims, axis) = (body.dims_of(before), resolve_axis(concat.axis, body.rank_of(before)).ok()?);
    if first != before || body[before].users.len() != 1 || body[after].users.len() != 1 {
        return None;
    }
    let mut row_symbols = BTreeSet::new();
    for (at, size) in dims.iter().enumerate() {
        if at == axis { &body[part].shape.dims()[axis] } else { size }.collect_symbols(&mut row_symbols);
    }
    // Nothing may compute with the length so far.
    let length = dims[axis].as_symbol()?;
    let mut attribute_symbols = BTreeSet::new();
    for (_, instruction) in body.with_bodies().into_iter().flat_map(Module::iter) {
        instruction.op.clone().visit_dims(&mut |size| size.collect_symbols(&mut attribute_symbols));
        if let Op::BindSizes(op) = &instruction.op {
            op.values.iter().for_each(|size| size.collect_symbols(&mut attribute_symbols));
        }
    }
    (row_symbols.is_disjoint(local) && !attribute_symbols.contains(length)).then_some((axis, part))
}

/// Makes `body`, which has `carried` values, hand each growing one on unchanged, and give what it appended as a
/// further scan value. `local` are the symbols that change from one iteration to the next.
pub(super) fn stack_appended(
    body: &mut Body,
    carried: usize,
    local: &BTreeSet<Symbol>,
) -> Result<Vec<Growing>> {
    let found = (0..carried).filter_map(|position| Some((position, appended(body, position, local)?)));
    let found: Vec<_> = found.collect();
    if found.is_empty() {
        return Ok(Vec::new());
    }
    let (mut module, mut outputs) = (Module::clone(body), body.outputs().to_vec());
    module.remove_return();
    for &(position, (axis, part)) in &found {
        let before = module[outputs[1 + position]].inputs[0];
        let (mut dims, given) = (module.dims_of(before), module.dims_of(part));
        dims[axis] = given[axis].clone();
        for (size, needed) in given.iter().zip(&dims).filter(|(size, needed)| size != needed) {
            let message = format!("a part that a loop appends must have a size of {needed}");
            module
                .add(Assert { condition: size.is_equal(needed), message, shown: vec![size.clone()] }, &[])?;
        }
        outputs[1 + position] = before;
        outputs.push(module.reshape(part, &dims)?);
    }
    module.add_return(&outputs)?;
    module.remove_dead_code();
    *body = Body(module.into());
    Ok(found.into_iter().map(|(position, (axis, _))| Growing { position, axis }).collect())
}

impl Growing {
    /// The value after the loop, from its `start` and the `stack` of the parts.
    pub fn joined(&self, graph: &mut GraphBuilder, start: InsId, stack: InsId) -> Result<InsId> {
        let parts = graph.move_axis(stack, 0, self.axis)?;
        let mut dims = graph.dims_of(parts);
        let count = dims.remove(self.axis);
        dims[self.axis] = Dim::product([&count, &dims[self.axis]]);
        let parts = graph.reshape(parts, &dims)?;
        graph.concat(&[start, parts], self.axis)
    }
}
