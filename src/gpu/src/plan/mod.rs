//! The immutable plan: steps in order, with every buffer at a known place.

pub mod branches;
mod launch;
pub mod padded;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use migraphx_gpu_codegen::Slot;
use migraphx_ir::{InsId, Result, Shape, Tensor};
use migraphx_runtime::{
    Footprint, Kernel, KernelChoices, Location, MemoryPlan, MemoryPlanner, Place, Plan, PlanShapes, Run,
};

use self::launch::Graphs;
use crate::compile::kernels::{Bound, Ready};
use crate::compile::lowering::{Lowered, Lowering, Node, SizedValue};
use crate::driver::Address;
use crate::run::Holdings;

/// A solution for each node; `None` falls back.
pub type Solutions = Vec<Option<Arc<Ready>>>;

/// Where a buffer is, in bytes from something that a run knows.
#[derive(Clone, Copy, PartialEq)]
pub enum Spot {
    Fixed(Address),
    Arena(usize),
    /// The inputs come first, then the outputs.
    Argument(usize, usize),
    /// The record in which kernels report faults.
    Status,
}

impl Spot {
    fn advanced(self, bytes: usize) -> Self {
        match self {
            Self::Fixed(address) => Self::Fixed(address + bytes as Address),
            Self::Arena(offset) => Self::Arena(offset + bytes),
            Self::Argument(position, offset) => Self::Argument(position, offset + bytes),
            Self::Status => self,
        }
    }
}

/// The addresses that one run gives a plan's spots.
#[derive(Clone, Default, PartialEq)]
pub struct Addresses {
    pub arena: Address,
    pub status: Address,
    /// The inputs, then the outputs.
    pub arguments: Vec<Address>,
}

impl Addresses {
    pub fn of(&self, spot: Spot) -> Address {
        match spot {
            Spot::Fixed(address) => address,
            Spot::Arena(offset) => self.arena + offset as Address,
            Spot::Argument(position, offset) => self.arguments[position] + offset as Address,
            Spot::Status => self.status,
        }
    }
}

/// The number of the scratch, and the addresses, that the latest run of any of a segment's generic plans had.
pub type LatestRun = Arc<Mutex<Option<(usize, Addresses)>>>;

pub enum Work {
    /// These of the plan's kernels, which are this solution.
    Kernels(Range<usize>, Arc<Ready>),
    /// The reference evaluates the operator on host copies of these inputs.
    Fallback(Vec<Source>),
}

/// An input of a fallback.
pub enum Source {
    /// A constant, whose copy on the device may be packed.
    Host(Tensor),
    Device(Shape, Spot),
}

pub struct Step {
    pub id: InsId,
    pub value: Arc<SizedValue>,
    pub work: Work,
    pub result: Spot,
    /// Where the members of a tuple are, from the second on.
    pub further_results: Vec<Spot>,
}

impl Step {
    /// Where its result is, or each member of that.
    fn results(&self) -> impl Iterator<Item = Spot> {
        [self.result].into_iter().chain(self.further_results.iter().copied())
    }
}

/// One segment at one set of sizes.
pub struct GpuPlan {
    pub steps: Vec<Step>,
    pub kernels: Vec<Bound<Spot>>,
    /// For each kernel those that it waits for, unless they form a chain.
    pub branches: Option<Vec<Vec<usize>>>,
    /// How many runs launch the kernels one by one. A graph does not pay for sizes that may never return.
    pub runs_before_graphs: usize,
    pub latest_run: Option<LatestRun>,
    pub memory: MemoryPlan,
    shapes: PlanShapes,
    uses_status: bool,
    runs: AtomicUsize,
    /// By the number of the scratch that they point into.
    graphs: Mutex<HashMap<usize, Graphs>>,
    holdings: Holdings,
}

/// A prefetch leaves most of L2 to the activations.
const PREFETCHED_BYTES: usize = 8 << 20;

/// Makes each kernel start where the one before ended, and each contraction prefetch the weights of the next.
fn add_hints(kernels: &mut [Bound<Spot>], steps: &[Step], nodes: &[Node]) {
    for kernel in kernels.iter_mut().skip(1).step_by(2) {
        kernel.hints.backwards = true;
    }
    let mut next = (0, 0);
    for (step, node) in steps.iter().zip(nodes).rev() {
        let Work::Kernels(own, _) = &step.work else { continue };
        let packed = node.packed_weights();
        for kernel in &mut kernels[own.clone()] {
            kernel.hints.instruction = node.number;
            if packed.is_some() {
                (kernel.hints.next_weights, kernel.hints.next_weight_bytes) = next;
            }
        }
        if let Some((address, bytes)) = packed {
            next = (address, bytes.min(PREFETCHED_BYTES) as u32);
        }
    }
}

/// The spot of `location` in a plan with `inputs` inputs. A literal is at `constant`.
fn spot_of(location: Location, inputs: usize, constant: Option<Address>) -> Spot {
    match location.place {
        Place::Input(position) => Spot::Argument(position, location.offset),
        Place::Output(position) => Spot::Argument(inputs + position, location.offset),
        Place::Literal(_) => Spot::Fixed(constant.unwrap_or_default()),
        Place::Arena => Spot::Arena(location.offset),
    }
}

impl GpuPlan {
    /// A plan whose kernels have these sizes as constants, and whose arena has no slack.
    pub fn specialised(
        lowering: &Lowering,
        lowered: &Lowered,
        solutions: &Solutions,
        mut memory: MemoryPlanner,
    ) -> Result<Self> {
        let holdings = Arc::new((solutions.clone(), lowering.weights.clone()));
        Self::new(lowering, lowered, solutions, &mut memory, holdings)
    }

    /// `holdings` keeps the weights and the kernels of `solutions` alive.
    pub fn new(
        lowering: &Lowering,
        lowered: &Lowered,
        solutions: &Solutions,
        planner: &mut MemoryPlanner,
        holdings: Holdings,
    ) -> Result<Self> {
        let module = &lowering.module;
        let mut workspaces = vec![0; module.id_limit()];
        for (node, solution) in lowered.nodes.iter().zip(solutions) {
            workspaces[node.id.index()] = solution.as_ref().map_or(0, |solution| solution.workspace);
        }
        let memory = planner.plan(|id| {
            if Some(id) == module.return_id() {
                return Ok(Footprint::default());
            }
            Ok(Footprint { workspace: workspaces[id.index()], ..lowered.value(id)?.footprint.clone() })
        })?;
        let shape_of = |id: InsId| Ok(lowered.value(id)?.shape.clone());
        let shapes = PlanShapes {
            inputs: module.parameters().map(|(id, _)| shape_of(id)).collect::<Result<_>>()?,
            outputs: module
                .outputs()
                .iter()
                .map(|&id| Ok(shape_of(id)?.standard()))
                .collect::<Result<_>>()?,
            updated_inputs: planner.updated_inputs().to_vec(),
        };
        let spot = |id: InsId, constant| spot_of(memory.location(id), shapes.inputs.len(), constant);
        let source = |&id: &InsId| match memory.location(id) {
            Location { place: Place::Literal(literal), offset } => {
                migraphx_reference::evaluate(&module[literal].op, &[])?
                    .view(shape_of(id)?, offset)
                    .map(Source::Host)
            }
            _ => Ok(Source::Device(shape_of(id)?, spot(id, None))),
        };

        let mut steps = Vec::with_capacity(lowered.nodes.len());
        let mut kernels = Vec::with_capacity(lowered.nodes.len());
        for (Node { id, value, constants, .. }, solution) in lowered.nodes.iter().zip(solutions) {
            let (inputs, result) = (&module[*id].inputs, spot(*id, None));
            let further_result = |member: usize| match memory.updated_members(*id).get(member - 1) {
                Some(&location) => Ok(spot_of(location, shapes.inputs.len(), None)),
                None => Ok(result.advanced(value.shape.member_offset(member)?)),
            };
            let further_results =
                (1..value.shape.members().len()).map(further_result).collect::<Result<Vec<_>>>()?;
            let Some(solution) = solution else {
                let work = Work::Fallback(inputs.iter().map(source).collect::<Result<_>>()?);
                steps.push(Step { id: *id, value: value.clone(), work, result, further_results });
                continue;
            };
            let locate = |slot: Slot| match slot {
                Slot::Input(position) => spot(inputs[position], constants[position]),
                Slot::Output => result,
                Slot::FurtherOutput(position) => further_results[position],
                Slot::Workspace(offset) => Spot::Arena(memory.workspace(*id) + offset),
                Slot::Status => Spot::Status,
            };
            // The first kernel of an update copies the old value, which in place is there already.
            let is_in_place = value.op.updated_inputs() == [0] && locate(Slot::Input(0)) == result;
            let first = kernels.len();
            kernels.extend(solution.bind(locate).skip(is_in_place.into()));
            let work = Work::Kernels(first..kernels.len(), solution.clone());
            steps.push(Step { id: *id, value: value.clone(), work, result, further_results });
        }
        add_hints(&mut kernels, &steps, &lowered.nodes);

        Ok(Self {
            uses_status: kernels.iter().any(|kernel| kernel.buffers.contains(&Spot::Status)),
            steps,
            kernels,
            branches: None,
            runs_before_graphs: 0,
            latest_run: None,
            memory,
            shapes,
            runs: AtomicUsize::new(0),
            graphs: Mutex::default(),
            holdings,
        })
    }

    pub fn has_fallbacks(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.work, Work::Fallback(_)))
    }

    /// The inputs, then the outputs.
    pub fn arguments(&self) -> impl Iterator<Item = &Shape> {
        self.shapes.inputs.iter().chain(&self.shapes.outputs)
    }
}

impl KernelChoices for GpuPlan {
    fn kernel(&self, id: InsId) -> Option<Kernel> {
        // Optimising leaves the ids in the order of the steps, but for the few that the back end adds afterwards.
        let sorted = self.steps.binary_search_by_key(&id, |step| step.id).ok();
        let position = sorted.or_else(|| self.steps.iter().position(|step| step.id == id))?;
        Some(match &self.steps[position].work {
            Work::Kernels(_, solution) => Kernel::Native(format!("gpu::{}", solution.kind)),
            Work::Fallback(_) => Kernel::Fallback,
        })
    }
}

impl Plan for GpuPlan {
    fn shapes(&self) -> &PlanShapes {
        &self.shapes
    }

    unsafe fn run(&self, run: &mut Run, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { launch::run(self, run, inputs, outputs) }
    }
}
