//! Keeps the kernel that each instruction of a segment was last given, for as long as its shapes stay the same.
//!
//! A decoder meets new sizes at every token, but few of its instructions see them.

use std::collections::HashMap;

use migraphx_cpu_kernels::Cpus;
use migraphx_ir::{Class, InsId, Module, Op, Shape, Tensor};

use crate::lower::{Lowered, lower};
use crate::widening::Widening;

struct Entry {
    op: Op,
    /// Of the inputs, and then of the result.
    shapes: Vec<Shape>,
    lowered: Option<Lowered>,
}

/// The kernel that each instruction was last given under one widening.
#[derive(Default)]
struct LastKernels {
    widening: Option<Widening>,
    entries: Vec<Option<Entry>>,
}

pub(crate) fn does_work(module: &Module, id: InsId) -> bool {
    let (class, shape) = (module[id].op.class(), &module[id].shape);
    !matches!(class, Class::Builtin | Class::View)
        && (shape.is_tuple() || !shape.dims().iter().any(|dim| dim.is(0)))
}

impl LastKernels {
    fn lower_all(&mut self, cpus: Cpus, module: &Module, widening: &Widening) -> Vec<Option<Lowered>> {
        if self.widening.as_ref() != Some(widening) {
            *self = Self { widening: Some(widening.clone()), entries: Vec::new() };
        }
        self.entries.resize_with(module.id_limit(), || None);
        let mut all = vec![None; module.id_limit()];
        for (id, instruction) in module.iter().filter(|&(id, _)| does_work(module, id)) {
            let shapes = || instruction.inputs.iter().chain([&id]).map(|&value| &module[value].shape);
            let entry = &mut self.entries[id.index()];
            entry.take_if(|entry| !shapes().eq(&entry.shapes) || entry.op != instruction.op);
            let entry = entry.get_or_insert_with(|| Entry {
                op: instruction.op.clone(),
                shapes: shapes().cloned().collect(),
                lowered: lower(cpus, module, widening, id),
            });
            all[id.index()] = entry.lowered.clone();
        }
        all
    }
}

/// What the plans of one segment share.
#[derive(Default)]
pub(crate) struct KernelCache {
    plain: LastKernels,
    widened: LastKernels,
    /// The float copies of small half literals.
    pub widened_literals: HashMap<InsId, Tensor>,
}

impl KernelCache {
    /// Which values are held as floats, and the kernel, if any, for each instruction.
    pub(crate) fn lower(&mut self, cpus: Cpus, module: &Module) -> (Widening, Vec<Option<Lowered>>) {
        let lowered = self.plain.lower_all(cpus, module, &Widening::none(module));
        // Whether an instruction has a kernel does not depend on how its floats are held.
        let widening = Widening::choose(module, |id| lowered[id.index()].is_some());
        let lowered =
            if widening.is_empty() { lowered } else { self.widened.lower_all(cpus, module, &widening) };
        (widening, lowered)
    }
}
