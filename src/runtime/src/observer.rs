//! Watching a run instruction by instruction.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use migraphx_ir::{Class, InsId, Module, Op, Result, Tensor, error};

use crate::{Backend, Plan};

/// The module whose instructions an [`Observer`] hears of next.
pub struct Stage<'a> {
    /// The module as it is printed.
    pub module: &'a Arc<Module>,
    /// The same with this run's sizes, for an observer that [follows all](Observer::follows_all).
    pub sized: &'a Arc<Module>,
    /// What runs it; none for a module of control operators.
    pub plan: Option<&'a dyn Plan>,
}

/// Watches a run. All calls come in order, on the caller's thread.
pub trait Observer {
    /// Whether it hears of every instruction but the return, and not only of those that a plan has work for.
    /// The others take no time.
    fn follows_all(&self) -> bool {
        false
    }

    /// Called by the runtime, not by plans: the ids that follow are those of this stage.
    fn enter(&mut self, _stage: &Stage) {}

    /// Called by the runtime before `id` starts, if the observer follows all.
    fn begin(&mut self, _id: InsId) {}

    /// Whether [`observe`](Self::observe) needs the result of `id`, which may cost a copy.
    fn wants_result(&self, id: InsId) -> bool;

    /// Called once the work of `id` has finished. `result` is host memory, valid for this call only. An error
    /// stops the run and is returned.
    fn observe(&mut self, id: InsId, elapsed: Duration, result: Option<&Tensor>) -> Result<()>;
}

/// A host copy of `value`, which is where the arguments of `backend` are.
pub(crate) fn on_host(backend: &dyn Backend, value: &Tensor) -> Result<Tensor> {
    if value.shape().is_tuple() {
        let members = value.members().iter().map(|member| on_host(backend, member));
        return members.collect::<Result<_>>().map(Tensor::tuple);
    }
    backend.download(value)
}

/// Stands between a plan and an observer that follows all, and reports what the plan has no work for.
pub(crate) struct GapFiller<'a> {
    observer: &'a mut dyn Observer,
    backend: &'a dyn Backend,
    module: &'a Module,
    plan: &'a dyn Plan,
    inputs: HashMap<InsId, &'a Tensor>,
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
        backend: &'a dyn Backend,
        (module, plan): (&'a Module, &'a dyn Plan),
        inputs: &'a [Tensor],
    ) -> Result<Self> {
        let inputs = module.parameters().map(|(id, _)| id).zip(inputs).collect();
        let mut waiting: Vec<InsId> = module.ids().filter(|&id| Some(id) != module.return_id()).collect();
        waiting.reverse();
        let (needed, kept) = Default::default();
        let mut filler = Self { observer, backend, module, plan, inputs, waiting, needed, kept };
        for &id in &filler.waiting {
            if filler.observer.wants_result(id) || filler.views_of(id) > 0 {
                filler.needed.insert(id);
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
                self.keep(id, || Ok(value))?;
            }
        }
        Ok(())
    }

    fn finish(&mut self, id: InsId, elapsed: Duration, result: Option<&Tensor>) -> Result<()> {
        self.waiting.pop();
        self.observer.observe(id, elapsed, result.filter(|_| self.observer.wants_result(id)))
    }

    fn keep(&mut self, id: InsId, value: impl FnOnce() -> Result<Tensor>) -> Result<()> {
        if let views @ 1.. = self.views_of(id) {
            self.kept.insert(id, (value()?, views));
        }
        Ok(())
    }

    fn value_of(&mut self, id: InsId) -> Result<Tensor> {
        let instruction = &self.module[id];
        match &instruction.op {
            Op::Parameter(_) => on_host(self.backend, self.inputs[&id]),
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
            self.keep(id, || result.copy_as(result.shape()))?;
        }
        self.advance()
    }
}
