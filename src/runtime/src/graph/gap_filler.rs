//! Tells an observer of the instructions that a plan has no work for.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use migraphx_ir::{Class, InsId, Module, Op, Result, Tensor, error};

use crate::{KernelChoices, Observer, RunContext};

/// `value`, which a run has made, in host memory.
pub(crate) fn on_host(context: &mut dyn RunContext, value: &Tensor) -> Result<Tensor> {
    if value.shape().is_tuple() {
        let members = value.members().iter().map(|member| on_host(context, member));
        return members.collect::<Result<_>>().map(Tensor::tuple);
    }
    Ok(context.download(std::slice::from_ref(value))?.remove(0))
}

/// Stands between a plan and an observer that follows all, and reports what the plan has no work for.
pub(crate) struct GapFiller<'a> {
    observer: &'a mut dyn Observer,
    module: &'a Module,
    plan: &'a dyn KernelChoices,
    /// Host copies of the arguments that are needed.
    inputs: HashMap<InsId, Tensor>,
    /// The instructions that have not finished, the next one last.
    waiting: Vec<InsId>,
    /// The results that the observer wants, directly or through a view.
    needed: HashSet<InsId>,
    /// Results that views are still to be cut from, with the number of those.
    kept: HashMap<InsId, (Tensor, usize)>,
}

impl<'a> GapFiller<'a> {
    /// Reports all that comes before the plan's first work. `module` has the run's sizes.
    pub fn start(
        observer: &'a mut dyn Observer,
        context: &mut dyn RunContext,
        module: &'a Module,
        plan: &'a dyn KernelChoices,
        arguments: &[Tensor],
    ) -> Result<Self> {
        let mut waiting: Vec<InsId> = module.ids().filter(|&id| Some(id) != module.return_id()).collect();
        waiting.reverse();
        let (inputs, needed, kept) = Default::default();
        let mut filler = Self { observer, module, plan, inputs, waiting, needed, kept };
        for &id in &filler.waiting {
            if filler.observer.wants_result(id) || filler.views_of(id) > 0 {
                filler.needed.insert(id);
            }
        }
        for ((id, _), argument) in module.parameters().zip(arguments) {
            if filler.needed.contains(&id) {
                filler.inputs.insert(id, on_host(context, argument)?);
            }
        }
        filler.advance()?;
        Ok(filler)
    }

    fn views_of(&self, id: InsId) -> usize {
        let is_cut_here = |&user: &InsId| {
            let user_instruction = &self.module[user];
            user_instruction.op.class() == Class::View
                && user_instruction.inputs[0] == id
                && self.plan.kernel(user).is_none()
                && self.needed.contains(&user)
        };
        self.module[id].users.iter().filter(is_cut_here).count()
    }

    /// Reports instructions up to the next that the plan works on.
    fn advance(&mut self) -> Result<()> {
        while let Some(&id) = self.waiting.last() {
            self.observer.begin(id);
            if self.plan.kernel(id).is_some() {
                break;
            }
            let value = self.needed.contains(&id).then(|| self.value_of(id)).transpose()?;
            self.finish(id, Duration::ZERO, value.as_ref())?;
            if let Some(value) = value {
                self.keep(id, &value);
            }
        }
        Ok(())
    }

    fn finish(&mut self, id: InsId, elapsed: Duration, result: Option<&Tensor>) -> Result<()> {
        self.waiting.pop();
        self.observer.observe(id, elapsed, result.filter(|_| self.observer.wants_result(id)))
    }

    fn keep(&mut self, id: InsId, value: &Tensor) {
        if let views @ 1.. = self.views_of(id) {
            self.kept.insert(id, (value.clone(), views));
        }
    }

    fn value_of(&mut self, id: InsId) -> Result<Tensor> {
        let instruction = &self.module[id];
        match &instruction.op {
            Op::Parameter(_) => {
                self.inputs.remove(&id).ok_or_else(|| error!(Internal, "an input is missing"))
            }
            Op::Literal(literal) => literal.fetch(),
            op if op.class() == Class::View => {
                let source = self.take(instruction.inputs[0])?;
                match op {
                    Op::GetTupleElem(member) => Ok(source.members()[member.index].clone()),
                    Op::Identity(_) => Ok(source),
                    _ => source.view(instruction.shape.clone(), op.view_offset(source.shape())?),
                }
            }
            // Plans skip nothing else that has elements.
            _ => Tensor::zeros(instruction.shape.clone()),
        }
    }

    fn take(&mut self, id: InsId) -> Result<Tensor> {
        let (value, views) = self.kept.remove(&id).ok_or_else(|| error!(Internal, "a view has no source"))?;
        if views > 1 {
            self.kept.insert(id, (value.clone(), views - 1));
        }
        Ok(value)
    }
}

impl Observer for GapFiller<'_> {
    fn wants_result(&self, id: InsId) -> bool {
        self.needed.contains(&id)
    }

    fn observe(&mut self, id: InsId, elapsed: Duration, result: Option<&Tensor>) -> Result<()> {
        self.finish(id, elapsed, result)?;
        if let Some(result) = result {
            self.keep(id, result);
        }
        self.advance()
    }
}
