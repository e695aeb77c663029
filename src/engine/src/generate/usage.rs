//! What a program does with each input, which decides the values that it can take.

use migraphx_ir::op::resolve_axis;
use migraphx_ir::{Class, Dim, Instruction, Module, Node, Op};

/// How a value is used. Of several uses, the one that comes last here counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Usage {
    /// Any value will do.
    Data,
    /// An index is computed from it.
    InIndex,
    /// A size or a trip count is computed from it.
    InSize,
    /// It indexes an axis of at least this length.
    Index(usize),
}

impl Usage {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Index(a), Self::Index(b)) => Self::Index(a.min(b)),
            _ => self.max(other),
        }
    }
}

/// The usage of each parameter of `module`, in declared order.
pub(super) fn of_parameters(module: &Module) -> Vec<Usage> {
    let mut usages = vec![Usage::Data; module.id_limit()];
    for id in Vec::from_iter(module.ids()).into_iter().rev() {
        let instruction = &module[id];
        // The bodies' parameters, one body after the other, are the operator's last inputs.
        let in_bodies = Vec::from_iter(instruction.op.bodies().iter().flat_map(|body| of_parameters(body)));
        let own_inputs = instruction.inputs.len().saturating_sub(in_bodies.len());
        for (position, input) in instruction.inputs.iter().enumerate() {
            let mut usage = of_operand(module, instruction, position, usages[id.index()]);
            if let Some(in_body) = position.checked_sub(own_inputs) {
                usage = usage.and(in_bodies[in_body]);
            }
            usages[input.index()] = usages[input.index()].and(usage);
        }
    }
    module.parameters().map(|(id, _)| usages[id.index()]).collect()
}

/// How `instruction`, whose result is used as `result`, uses its operand at `position`.
fn of_operand(module: &Module, instruction: &Instruction, position: usize, result: Usage) -> Usage {
    let first_dims = || module[instruction.inputs[0]].shape.dims();
    let least = |dim: &Dim| usize::try_from(dim.bounds().0).unwrap_or(0).max(1);
    let along = |axis: i64| {
        let len = resolve_axis(axis, first_dims().len()).map_or(1, |axis| least(&first_dims()[axis]));
        Usage::Index(len)
    };
    match (&instruction.op, position) {
        (Op::Gather(op), 1) => along(op.axis),
        (Op::GatherElements(op), 1) => along(op.axis),
        (Op::ScatterElements(op), 1) => along(op.axis),
        (Op::GatherNd(_) | Op::ScatterNd(_), 1) | (Op::RoiAlign(_), 2) => {
            Usage::Index(first_dims().iter().map(least).min().unwrap_or(1))
        }
        (Op::BindSizes(_) | Op::While(_), 0) => Usage::InSize,
        (op, _) if matches!(result, Usage::Index(_)) && !keeps_values(op) => Usage::InIndex,
        _ => result,
    }
}

/// Whether each element of the result is an element of an input, perhaps in another type.
fn keeps_values(op: &Op) -> bool {
    match op {
        Op::Cast(_) | Op::Convert(_) | Op::Concat(_) | Op::Gather(_) => true,
        Op::Pointwise(op) => {
            op.body.nodes().iter().all(|(node, _)| matches!(node, Node::Input(_) | Node::Cast(_)))
        }
        _ => op.class() == Class::View || op.copies_elements(),
    }
}
