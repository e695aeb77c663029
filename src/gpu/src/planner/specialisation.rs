//! Gives sizes that keep returning a tuned plan of their own, which is made in the background.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use migraphx_gpu_codegen::FEW_ROWS_LABEL;
use migraphx_ir::{Bindings, Class, ErrorKind, InsId, Op, Result, Tensor, Watcher};
use migraphx_runtime::{Kernel, KernelChoices, Plan, PlanShapes, Run};

use crate::compile::background::{self, Job};
use crate::compile::lowering::{Lowering, Node};
use crate::plan::GpuPlan;
use crate::run::Program;
use crate::tuning::{self, budget};

/// Sizes get a graph, and a specialised plan, once they have run this often.
pub const RECURRING: usize = 4;

/// Whether kernels with the sizes of `node` as constants would save enough to be worth compiling and tuning.
fn gains_from_specialising(node: &Node) -> bool {
    let Some(problem) = node.value.problem.as_ref().filter(|problem| problem.varies()) else { return false };
    // A decoder's kernels for few tokens are the same either way.
    let label = node.value.generic.get().and_then(|ready| Some(ready.as_ref()?.kind.as_str()));
    if matches!(problem.op, Op::CachedAttention(_) | Op::Sample(_)) || label == Some(FEW_ROWS_LABEL) {
        return false;
    }
    // A gather reads only what it gives.
    let skipped = usize::from(matches!(problem.op, Op::Gather(_)));
    let is_tuned = matches!(problem.op.class(), Class::Contraction | Class::Attention | Class::Window);
    let least = if is_tuned { budget::TINY } else { 1 << 20 };
    problem.operands().skip(skipped).any(|operand| operand.layout.elements() >= least)
}

/// The making of a specialised plan for sizes that may keep returning.
pub struct Specialisation {
    program: Arc<Program>,
    lowering: Arc<Lowering>,
    bindings: Bindings,
    plan: Arc<OnceLock<GpuPlan>>,
    runs: AtomicUsize,
    has_started: AtomicBool,
}

impl Specialisation {
    /// `None` if the program keeps to generic kernels.
    pub fn new(program: &Arc<Program>, lowering: &Arc<Lowering>, bindings: &Bindings) -> Option<Self> {
        (!program.settings.generic_only).then(|| Self {
            program: program.clone(),
            lowering: lowering.clone(),
            bindings: bindings.clone(),
            plan: Arc::default(),
            runs: AtomicUsize::new(0),
            has_started: AtomicBool::new(false),
        })
    }

    /// The plan, once it is ready.
    pub fn plan(&self) -> Option<&GpuPlan> {
        self.plan.get()
    }

    pub fn count_run(&self) {
        let is_due = self.runs.fetch_add(1, Ordering::Relaxed) + 1 >= RECURRING;
        if is_due && !self.has_started.swap(true, Ordering::Relaxed) {
            self.has_started.store(self.start(), Ordering::Relaxed);
        }
    }

    /// False if the background thread is busy.
    fn start(&self) -> bool {
        let (program, lowering, bindings) =
            (self.program.clone(), self.lowering.clone(), self.bindings.clone());
        let (watched, place) = (Arc::downgrade(&self.plan), Arc::downgrade(&self.plan));
        let job = move |watcher: &Watcher| {
            let plan = lowering
                .lower(&bindings)
                .and_then(|lowered| tuning::tuned_plan(&program, &lowering, &lowered, watcher));
            match plan {
                Ok(plan) => {
                    if let Some(place) = place.upgrade() {
                        place.get_or_init(|| plan);
                    }
                    log::debug!("The sizes {bindings:?} have a plan of their own");
                }
                Err(why) if why.kind() == ErrorKind::Cancelled => {}
                Err(why) => log::warn!("The sizes {bindings:?} stay on generic kernels: {why}"),
            }
        };
        background::start(Job::Tuning, move || watched.strong_count() > 0, job)
    }
}

/// The plan of one set of sizes: the `first` that could be had, until a specialised one is ready.
pub struct DynamicPlan {
    first: Arc<GpuPlan>,
    specialisation: Option<Specialisation>,
}

impl DynamicPlan {
    /// One that is specialised already.
    pub fn specialised(plan: Arc<GpuPlan>) -> Self {
        Self { first: plan, specialisation: None }
    }

    /// The generic `plan` of `nodes`, which `lowering` gives for `bindings`.
    pub fn generic(
        plan: GpuPlan,
        program: &Arc<Program>,
        lowering: &Arc<Lowering>,
        bindings: &Bindings,
        nodes: &[Node],
    ) -> Self {
        let specialisation = Specialisation::new(program, lowering, bindings)
            .filter(|_| nodes.iter().any(gains_from_specialising));
        Self { first: Arc::new(plan), specialisation }
    }

    pub fn current(&self) -> &GpuPlan {
        self.specialisation.as_ref().and_then(Specialisation::plan).unwrap_or(&self.first)
    }
}

impl KernelChoices for DynamicPlan {
    fn kernel(&self, id: InsId) -> Option<Kernel> {
        self.current().kernel(id)
    }
}

impl Plan for DynamicPlan {
    fn shapes(&self) -> &PlanShapes {
        self.first.shapes()
    }

    unsafe fn run(&self, run: &mut Run, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        // SAFETY: the caller's promise, and both plans have the same shapes.
        unsafe { self.current().run(run, inputs, outputs)? };
        if let Some(specialisation) = &self.specialisation {
            specialisation.count_run();
        }
        Ok(())
    }
}
