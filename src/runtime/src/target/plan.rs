//! Plans, and what makes them.

use migraphx_ir::{Bindings, InsId, Module, Result, Shape, Tensor};

use super::{Interrupt, KernelChoices, Observer, RunContext};

/// What stays the same through one run.
pub struct Run<'a, 'o> {
    /// Its stream and scratch memory.
    pub context: &'a mut dyn RunContext,
    /// Hears of each instruction. It changes neither the kernels nor the results.
    pub observer: Option<&'a mut (dyn Observer + 'o)>,
    /// What may end it early.
    pub interrupt: &'a Interrupt,
}

/// The arguments that a plan takes and the results that it gives, with their sizes known.
#[derive(Clone, Debug)]
pub struct PlanShapes {
    /// In the order of [`Module::parameters`].
    pub inputs: Vec<Shape>,
    /// Dense and row-major.
    pub outputs: Vec<Shape>,
    /// For each result, the input that it updates. The two may be given the same memory, which spares a copy.
    pub updated_inputs: Vec<Option<usize>>,
}

impl PlanShapes {
    /// Those of `module`, whose sizes are known, for a plan that updates no input.
    pub fn of(module: &Module) -> Self {
        Self {
            inputs: module.parameters().map(|(_, parameter)| parameter.shape.clone()).collect(),
            outputs: module.outputs().iter().map(|&id| module[id].shape.standard()).collect(),
            updated_inputs: vec![None; module.outputs().len()],
        }
    }
}

/// An immutable recipe for running a segment at known sizes. Any number of threads may run one at once.
pub trait Plan: KernelChoices + Send + Sync {
    /// What it takes and gives.
    fn shapes(&self) -> &PlanShapes;

    /// Queues the work that fills `outputs`.
    ///
    /// # Safety
    /// The tensors have the plan's [`shapes`](Self::shapes), are aligned to their elements, and lie in memory that the
    /// target can reach until the work is done. Nothing else uses an output meanwhile, and it overlaps no other
    /// tensor, except that it may be the very input that it [updates](PlanShapes::updated_inputs).
    unsafe fn run(&self, run: &mut Run, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()>;
}

/// Plans one segment for each set of sizes, sharing work between them. Several threads may call it at once.
pub trait Planner: Send + Sync {
    /// How many of its plans are worth keeping.
    fn capacity(&self) -> usize;

    /// The plan for the sizes that `bindings` give the segment's symbols. Fails if they break a shape rule.
    fn plan(&self, bindings: &Bindings) -> Result<Box<dyn Plan>>;

    /// Lays out the next plan's memory for its own sizes, whatever earlier ones needed.
    fn forget_bounds(&self) {}

    /// The instructions that runs of a segment with symbols would leave to the reference evaluator.
    fn fallbacks(&self) -> Vec<InsId>;
}
