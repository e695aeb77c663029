//! Takes apart Optimum's merged decoder, in which an `If` chooses between a first run and a run with a cache.

use std::collections::HashMap;

use migraphx_ir::op::GetTupleElem;
use migraphx_ir::{Builder, InsId, Module, Op, Result, ensure};

use super::fixed_cache::unconverted;

/// What `model` computes for its results at `wanted` if its parameter `flag` has this `value`. The branch that is taken
/// then is written out in place of each `If`, and parameters that nothing reads are left out.
pub(super) fn with_flag(model: &Module, flag: InsId, value: bool, wanted: &[usize]) -> Result<Module> {
    let mut module = Module::new("main");
    // An `If` has one copy for each of its results.
    let mut copies: HashMap<InsId, Vec<InsId>> = HashMap::new();
    for (id, instruction) in model.iter().filter(|&(id, _)| Some(id) != model.return_id()) {
        let inputs = Vec::from_iter(instruction.inputs.iter().map(|input| copies[input][0]));
        let copy = match &instruction.op {
            Op::Parameter(parameter) => vec![module.add_parameter(&parameter.name, parameter.shape.clone())?],
            Op::If(op) if unconverted(model, instruction.inputs[0]) == flag => {
                let (first, second) = inputs[1..].split_at(op.branches[0].parameters().count());
                inline(&mut module, &op.branches[usize::from(!value)], if value { first } else { second })?
            }
            &Op::GetTupleElem(GetTupleElem { index }) if !module[inputs[0]].shape.is_tuple() => {
                vec![copies[&instruction.inputs[0]][index]]
            }
            op => vec![module.add(op.clone(), &inputs)?],
        };
        copies.insert(id, copy);
    }
    module.add_return(&Vec::from_iter(wanted.iter().map(|&at| copies[&model.outputs()[at]][0])))?;
    module.remove_dead_code();
    ensure!(module[copies[&flag][0]].users.is_empty(), "more than a branch reads {}", model.describe(flag));
    module.remove_unused_parameters();
    Ok(module)
}

/// Adds the instructions of `body` on these `arguments` to `module`, and gives their results.
fn inline(module: &mut Module, body: &Module, arguments: &[InsId]) -> Result<Vec<InsId>> {
    let mut copies: HashMap<InsId, InsId> =
        body.parameters().map(|(id, _)| id).zip(arguments.iter().copied()).collect();
    for (id, instruction) in body.iter() {
        if !matches!(instruction.op, Op::Parameter(_)) && Some(id) != body.return_id() {
            let inputs = Vec::from_iter(instruction.inputs.iter().map(|input| copies[input]));
            let copy = module.add(instruction.op.clone(), &inputs)?;
            module.add_provenance(copy, &instruction.provenance);
            copies.insert(id, copy);
        }
    }
    Ok(body.outputs().iter().map(|output| copies[output]).collect())
}
