//! Cuts a program into pieces that can be compiled and verified by themselves.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use migraphx_compat::Operator;
use migraphx_ir::{self as ir, Builder, Class, InsId, Module, Op};
use migraphx_runtime::{ObservedModule, Observer};

use crate::{Arguments, Program, Result, Tensor};

type Visitor<'a> = &'a mut dyn FnMut(&str, Program, Arguments) -> Result<()>;

/// Makes a program of each instruction, with the operands that it has in a real run: generated ones would be
/// out of range for an index or a divisor.
struct Isolator<'a> {
    observed: Option<(Arc<Module>, *const Module)>,
    /// The results of this observed that are still to be read, with the number of those reads.
    values: HashMap<InsId, (ir::Tensor, usize)>,
    visited: HashSet<(*const Module, InsId)>,
    visit: Visitor<'a>,
}

impl Isolator<'_> {
    fn isolate(&mut self, source: &Module, id: InsId) -> Result<()> {
        let (mut module, mut arguments, mut inputs) = (Module::new("main"), Arguments::new(), Vec::new());
        for &input in &source[id].inputs {
            inputs.push(match &source[input].op {
                literal @ Op::Literal(_) => module.add_op(literal.clone(), &[])?,
                _ => {
                    let (name, value) = (module.parameters().count().to_string(), &self.values[&input].0);
                    arguments.insert(&name, Tensor(value.clone()));
                    module.add_parameter(name, value.shape().clone())?
                }
            });
        }
        let copy = module.add_op(source[id].op.clone(), &inputs)?;
        module.add_provenance(copy, &source[id].provenance);
        module.add_return(&[copy])?;
        (self.visit)(source[id].op.name(), Program::from_module(module, Vec::new()), arguments)
    }
}

impl Observer for Isolator<'_> {
    fn follows_all(&self) -> bool {
        true
    }

    fn enter(&mut self, observed: &ObservedModule) {
        self.observed = observed.plan.map(|_| (observed.sized.clone(), Arc::as_ptr(observed.module)));
        self.values.clear();
    }

    fn wants_result(&self, _id: InsId) -> bool {
        self.observed.is_some()
    }

    fn observe(&mut self, id: InsId, _elapsed: Duration, result: Option<&ir::Tensor>) -> Result<()> {
        let Some((result, (module, address))) = result.zip(self.observed.clone()) else { return Ok(()) };
        let instruction = &module[id];
        let computes = !matches!(instruction.op.class(), Class::Builtin | Class::View)
            && !matches!(instruction.op, Op::Reshape(_));
        if computes && self.visited.insert((address, id)) {
            self.isolate(&module, id)?;
        }
        for input in &instruction.inputs {
            if self.values.get_mut(input).is_some_and(|(_, reads)| std::mem::replace(reads, *reads - 1) == 1)
            {
                self.values.remove(input);
            }
        }
        if !instruction.users.is_empty() {
            self.values.insert(id, (result.clone(), instruction.users.len()));
        }
        Ok(())
    }
}

/// The instruction that a trimmed program ends with.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct TrimEnd {
    /// Whether it computes a tensor, as a parameter, a literal or a tuple does not.
    pub computes: bool,
    /// Whether it is on the chain from the results that always follows the input with the most work behind it.
    pub is_on_main_chain: bool,
}

impl Program {
    /// For each number of instructions that [`trim`](Self::trim) may drop, the one that is then last.
    #[doc(hidden)]
    pub fn trim_ends(&self) -> Vec<TrimEnd> {
        let source = self.shown();
        let (order, instructions) = (&source.modules[0].order, &source.instructions);
        // The longest path from a parameter; 0 for a constant.
        let mut depths = vec![0usize; instructions.len()];
        for &instruction in order {
            let deepest =
                instructions[instruction].inputs.iter().map(|&input| depths[input]).max().unwrap_or(0);
            let varies = deepest > 0 || matches!(instructions[instruction].operator, Operator::Parameter(_));
            depths[instruction] = if varies { deepest + 1 } else { 0 };
        }
        let deepest_input = |&instruction: &usize| {
            instructions[instruction].inputs.iter().copied().max_by_key(|&input| depths[input])
        };
        let chain: HashSet<usize> = std::iter::successors(order.back().copied(), deepest_input).collect();
        let end = |instruction: &usize| {
            let computes = matches!(instructions[*instruction].operator, Operator::Apply(_))
                && !instructions[*instruction].shape.is_tuple();
            TrimEnd { computes, is_on_main_chain: computes && chain.contains(instruction) }
        };
        order.iter().rev().map(end).collect()
    }

    /// Runs as on `ref`. For each instruction that computes, calls `visit` with its operator's name, a program
    /// of it alone, and that program's inputs.
    #[doc(hidden)]
    pub fn isolate_instructions(
        &self,
        inputs: &Arguments,
        mut visit: impl FnMut(&str, Program, Arguments) -> Result<()>,
    ) -> Result<()> {
        self.check_is_reference()?;
        let (values, visited) = Default::default();
        self.host_results(inputs, Some(&mut Isolator { observed: None, values, visited, visit: &mut visit }))
            .map(drop)
    }
}
