//! Watching a run instruction by instruction.

use std::sync::Arc;
use std::time::Duration;

use migraphx_ir::{InsId, Module, Result, Tensor};

/// How a plan carries out one instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// With the target's own kernel of this short name, such as `cpu::gemm`.
    Native(String),
    /// Through the reference evaluator. Compiling logs these.
    Fallback,
}

/// What an observer may ask of a plan.
pub trait KernelChoices {
    /// How `id` is carried out; `None` if it does no work.
    fn kernel(&self, id: InsId) -> Option<Kernel>;
}

/// The module whose instructions an [`Observer`] hears of next.
pub struct ObservedModule<'a> {
    /// The module as it is printed.
    pub module: &'a Arc<Module>,
    /// The same with this run's sizes, for an observer that [follows all](Observer::follows_all).
    pub sized: &'a Arc<Module>,
    /// What runs it; none for a module of control operators.
    pub plan: Option<&'a dyn KernelChoices>,
}

/// Watches a run. All calls come in order, on the caller's thread.
pub trait Observer {
    /// Whether it hears of every instruction but the return, and not only of those that a plan has work for.
    /// The others take no time.
    fn follows_all(&self) -> bool {
        false
    }

    /// Called by the runtime, not by plans: the ids that follow are those of this module.
    fn enter(&mut self, _observed: &ObservedModule) {}

    /// Called by the runtime before `id` starts, if the observer follows all.
    fn begin(&mut self, _id: InsId) {}

    /// Whether [`observe`](Self::observe) needs the result of `id`, which may cost a copy.
    fn wants_result(&self, id: InsId) -> bool;

    /// Called once the work of `id` has finished. `result` is host memory. An error stops the run and is returned.
    fn observe(&mut self, id: InsId, elapsed: Duration, result: Option<&Tensor>) -> Result<()>;
}
