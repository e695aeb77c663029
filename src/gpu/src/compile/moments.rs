//! Finds the convolutions that take the statistics for a group norm, which spares the norm a pass over the image.

use std::collections::HashMap;

use migraphx_gpu_codegen::{Architecture, Operand, Problem, moments_between};
use migraphx_ir::{InsId, Module, Op};

/// `id` as a problem, if its sizes are fixed.
fn problem_of(module: &Module, id: InsId) -> Option<Problem> {
    let operand = |&id: &InsId| {
        let shape = &module[id].shape;
        Some(Operand::new(shape.dtype(), shape.layout().ok()?.clone()))
    };
    let inputs = module[id].inputs.iter().map(operand).collect::<Option<_>>()?;
    Some(Problem::new(module[id].op.clone(), inputs, operand(&id)?, true))
}

/// The [`Operand::moments`] of each such convolution's result, and of its norm's first input.
///
/// `has_room` says whether a result has memory to itself, which can be made longer.
pub fn of(
    module: &Module,
    architecture: &Architecture,
    has_room: impl Fn(InsId) -> bool,
) -> HashMap<InsId, usize> {
    let mut found = HashMap::new();
    for (norm, instruction) in module.iter().filter(|(_, each)| matches!(each.op, Op::FusedReduce(_))) {
        let mut producer = instruction.inputs[0];
        while matches!(module[producer].op, Op::ReshapeLazy(_) | Op::Transpose(_)) {
            producer = module[producer].inputs[0];
        }
        if found.contains_key(&producer) || !has_room(producer) {
            continue;
        }
        if let (Some(first), Some(second)) = (problem_of(module, producer), problem_of(module, norm))
            && let Some(channels) = moments_between(&first, &second, architecture)
        {
            found.extend([(producer, channels), (norm, channels)]);
        }
    }
    found
}
