//! Finds a detector's post-processing, for which 16 bits are too few.
//!
//! bf16 moves a corner by pixels. And exporters keep classes apart by adding `label * image size` to their boxes, which
//! overflows half.

use std::collections::HashSet;

use migraphx_ir::{Class, InsId, Module, Op};

fn suppresses_boxes(op: &Op) -> bool {
    let bodies = op.bodies().iter().flat_map(|body| body.with_bodies());
    let nested = bodies.flat_map(Module::iter).map(|(_, instruction)| &instruction.op);
    nested.chain([op]).any(|op| matches!(op, Op::NonMaxSuppression(_)))
}

/// The instructions between a network's last layers and the inputs of NonMaxSuppression or the regions of RoiAlign. Those
/// that compute scores and indices are among them.
pub(super) fn box_processing(module: &Module) -> HashSet<InsId> {
    let mut pending = Vec::new();
    for (_, instruction) in module.iter() {
        match &instruction.op {
            Op::RoiAlign(_) => pending.extend(&instruction.inputs[1..]),
            op if suppresses_boxes(op) => pending.extend(&instruction.inputs),
            _ => {}
        }
    }
    let mut found = HashSet::new();
    while let Some(id) = pending.pop() {
        let op = &module[id].op;
        let is_layer = matches!(op.class(), Class::Contraction | Class::Attention | Class::Window)
            || matches!(op, Op::RoiAlign(_));
        if !is_layer && found.insert(id) {
            pending.extend(&module[id].inputs);
        }
    }
    found
}
