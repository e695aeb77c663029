//! Finds the products and convolutions that take the statistics for a norm, which spares the norm a pass over their result.

use std::collections::HashMap;

use migraphx_gpu_codegen::{Architecture, Moments, Operand, Problem, moments_between};
use migraphx_ir::{InsId, Module, Op};

/// `id` as a problem with only its first result, if its sizes are fixed.
fn problem_of(module: &Module, id: InsId) -> Option<Problem> {
    let operand = |&id: &InsId| {
        let shape = module[id].shape.members().first().unwrap_or(&module[id].shape);
        Some(Operand::new(shape.dtype(), shape.layout().ok()?.clone()))
    };
    let inputs = module[id].inputs.iter().map(operand).collect::<Option<_>>()?;
    Some(Problem::new(module[id].op.clone(), inputs, operand(&id)?, true))
}

/// The moments of one segment, by instruction.
#[derive(Default)]
pub struct Pairs {
    /// Those that it leaves behind its result.
    written: HashMap<InsId, Moments>,
    /// Those that it finds behind its first input.
    read: HashMap<InsId, Moments>,
}

impl Pairs {
    /// `has_room` says whether a result has memory to itself, which can be made longer.
    pub fn of(module: &Module, architecture: &Architecture, has_room: impl Fn(InsId) -> bool) -> Self {
        let mut pairs = Self::default();
        let norms =
            module.iter().filter(|(_, each)| matches!(each.op, Op::FusedReduce(_) | Op::NormalizedDot(_)));
        for (norm, instruction) in norms {
            let mut producer = instruction.inputs[0];
            while matches!(module[producer].op, Op::ReshapeLazy(_) | Op::Transpose(_)) {
                producer = module[producer].inputs[0];
            }
            if has_room(producer)
                && let (Some(first), Some(second)) = (problem_of(module, producer), problem_of(module, norm))
                && let Some(moments) = moments_between(&first, &second, architecture)
                && *pairs.written.entry(producer).or_insert(moments) == moments
            {
                pairs.read.insert(norm, moments);
            }
        }
        pairs
    }

    /// Those that `id` reads, and those that it writes.
    pub fn at(&self, id: InsId) -> [Option<Moments>; 2] {
        [&self.read, &self.written].map(|moments| moments.get(&id).copied())
    }
}
