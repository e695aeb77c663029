//! Finds a detector's post-processing, for which 16 bits are too few.
//!
//! bf16 moves a corner by pixels. And exporters keep classes apart by adding `label * image size` to their boxes, which
//! overflows half.

use std::collections::HashSet;

use migraphx_ir::{Class, InsId, Module, Op};

fn suppresses_boxes(op: &Op) -> bool {
    matches!(op, Op::NonMaxSuppression(_))
        || op.bodies().iter().any(|body| body.iter().any(|(_, inner)| suppresses_boxes(&inner.op)))
}

/// The instructions between a network's last layers and the boxes that are suppressed or pooled. Those that select
/// the boxes are among them.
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
