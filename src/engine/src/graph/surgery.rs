//! The changes that the driver makes to a program, to look at a part of it or at the work of one pass.

use std::collections::{HashMap, HashSet};

use migraphx_ir::op::Parameter;
use migraphx_ir::{Builder, Class, DType, InsId, Module, Op, ensure};

pub use migraphx_passes::pass_names;

use crate::program::State;
use crate::{Program, Result};

/// A copy of the instructions `kept` of `source`, in which `replace` may give any of them another value.
fn rebuilt(
    source: &Module,
    kept: &HashSet<InsId>,
    mut replace: impl FnMut(&mut Module, InsId) -> Result<Option<InsId>>,
) -> Result<Module> {
    let (mut module, mut copies) = (Module::new(source.name()), HashMap::new());
    let others = source.ids().filter(|&id| !matches!(source[id].op, Op::Parameter(_)));
    for id in source.parameters().map(|(id, _)| id).chain(others).filter(|id| kept.contains(id)) {
        let copy = match (replace(&mut module, id)?, &source[id].op) {
            (Some(copy), _) => copy,
            (None, Op::Parameter(Parameter { name, shape })) => module.add_parameter(name, shape.clone())?,
            (None, op) => module
                .add_op(op.clone(), &Vec::from_iter(source[id].inputs.iter().map(|input| copies[input])))?,
        };
        module.add_provenance(copy, &source[id].provenance);
        copies.insert(id, copy);
    }
    Ok(module)
}

/// The last `size` instructions of `source`. What they read becomes parameters, unless it is constant or a view.
fn tail(source: &Module, size: usize) -> Result<Module> {
    let mut constants = HashSet::new();
    for (id, instruction) in source.iter() {
        let is_constant =
            instruction.op.is_pure() && instruction.inputs.iter().all(|input| constants.contains(input));
        if is_constant {
            constants.insert(id);
        }
    }
    let ids = Vec::from_iter(source.ids());
    let (mut kept, mut outside) = (HashSet::from_iter(ids.iter().rev().take(size).copied()), HashSet::new());
    let mut pending: Vec<InsId> = kept.iter().flat_map(|&id| source[id].inputs.clone()).collect();
    while let Some(id) = pending.pop() {
        let stays = constants.contains(&id)
            || source[id].shape.is_tuple()
            || matches!(source[id].op.class(), Class::View | Class::Builtin);
        match kept.insert(id) {
            true if stays => pending.extend(&source[id].inputs),
            true => {
                outside.insert(id);
            }
            false => {}
        }
    }
    let mut names = (0..)
        .map(|index| format!("x{index}"))
        .filter(|name| source.parameters().all(|(_, other)| other.name != *name));
    rebuilt(source, &kept, |module, id| {
        outside
            .contains(&id)
            .then(|| module.add_parameter(names.next().unwrap_or_default(), source[id].shape.clone()))
            .transpose()
    })
}

impl Program {
    /// Drops the last `count` instructions of the main module, and then all but the last `size` if that is not 0.
    #[doc(hidden)]
    pub fn trim(&mut self, count: usize, size: usize) -> Result<()> {
        let total = self.shown().modules[0].order.len();
        ensure!(count < total, "cannot trim {count} of the {total} instructions");
        self.output_names.clear();
        if self.source().is_some() {
            self.edit(|source| {
                let main = &mut source.modules[0];
                main.order.truncate(total - count);
                main.parameters.retain(|parameter| main.order.contains(parameter));
                Ok(())
            })?;
        } else {
            let module = self.module_mut("trim")?;
            let trimmed = rebuilt(module, &module.ids().take(total - count).collect(), |_, _| Ok(None))?;
            self.state = State::lowered(trimmed, Vec::new());
        }
        if size > 0 {
            let module = self.module_mut("trim")?;
            *module = tail(module, size)?;
        }
        Ok(())
    }

    /// Makes the main module's literals parameters, named `literal:0` and so on.
    #[doc(hidden)]
    pub fn replace_literals(&mut self) -> Result<()> {
        let (source, mut numbers) = (self.module_mut("replace literals")?, 0..);
        *source = rebuilt(source, &source.ids().collect(), |module, id| {
            let mut name = || format!("literal:{}", numbers.next().unwrap_or(0));
            source
                .as_literal(id)
                .map(|literal| module.add_parameter(name(), literal.shape().clone()))
                .transpose()
        })?;
        Ok(())
    }

    /// Makes the fp8 parameters and results float, converting inside the program.
    #[doc(hidden)]
    pub fn autocast_fp8(&mut self) -> Result<()> {
        let is_fp8 = |dtype: DType| dtype.is_float() && dtype.size() == 1;
        let source = self.module_mut("autocast")?;
        *source = rebuilt(source, &source.ids().collect(), |module, id| match &source[id].op {
            Op::Parameter(Parameter { name, shape }) if is_fp8(shape.dtype()) => {
                let wide = module.add_parameter(name, shape.with_dtype(DType::F32))?;
                module.add(migraphx_ir::op::Convert { target_type: shape.dtype() }, &[wide]).map(Some)
            }
            _ => Ok(None),
        })?;
        source.rewrite_outputs(|rewriter, id| {
            is_fp8(rewriter.dtype_of(id)).then(|| rewriter.cast(id, DType::F32)).transpose()
        })
    }

    /// Runs the pass that stands for MIGraphX's pass `name`.
    #[doc(hidden)]
    pub fn apply_pass(&mut self, name: &str) -> Result<()> {
        migraphx_passes::apply_named(
            self.module_mut("apply a pass")?,
            name,
            &crate::target::pass_context(None),
        )
    }
}
