//! A module of known sizes as a list of kernels and addresses, and the loop that runs it.

use std::any::Any;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use migraphx_cpu_kernels::{
    self as kernels, Caller, ConvolutionChain, Cpus, IndexOutOfRange, Kernel as _, Pages,
};
use migraphx_ir::op::Cast;
use migraphx_ir::{DType, Error, InsId, Memory, Module, Op, Result, Shape, Tensor, bail, error};
use migraphx_runtime::{
    Footprint, Kernel, KernelChoices, MemoryPlan, MemoryPlanner, Place, Plan, PlanShapes, Pool, Run,
};

use crate::chains;
use crate::kernel_cache::{KernelCache, does_work};
use crate::lower::Lowered;
use crate::weights::{PackedLiteral, out_of_memory};
use crate::widening::Widening;

/// What one run borrows.
pub(crate) struct Arena {
    pages: Pages,
    bytes: usize,
    /// Room for the addresses of one step's inputs.
    pointers: Vec<*const u8>,
}

// SAFETY: the pointers are overwritten before each use, and own nothing.
unsafe impl Send for Arena {}

#[derive(Clone, Copy)]
enum Address {
    /// Inside something that `CpuPlan::constants` keeps alive.
    Constant(*const u8),
    Input(usize, usize),
    Output(usize, usize),
    Arena(usize),
}

// SAFETY: constants are never written.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

enum Work {
    Native(Arc<dyn kernels::Kernel>),
    Reference(Op, Vec<Shape>),
}

struct Step {
    id: InsId,
    work: Work,
    /// Those of the instruction, and then the members of its result that have memory of their own.
    inputs: Vec<Address>,
    updated_members: usize,
    output: Address,
    workspace: usize,
    shape: Shape,
    is_widened: bool,
    /// A kernel that does the work of this step and the next, and how many steps that is in all. It takes their
    /// inputs in turn, and the last one's output and workspace.
    chain: Option<(ConvolutionChain, usize)>,
}

pub(crate) struct CpuPlan {
    threads: usize,
    steps: Vec<Step>,
    /// The position in `steps` of each instruction that does work.
    positions: Vec<Option<usize>>,
    /// Names the instructions in errors.
    segment: Arc<Module>,
    shapes: PlanShapes,
    arena_bytes: usize,
    arenas: Arc<Pool<Arena>>,
    constants: Vec<Box<dyn Any + Send + Sync>>,
}

impl CpuPlan {
    /// `module` is `segment` with its sizes known.
    pub(crate) fn new(
        cpus: Cpus,
        segment: Arc<Module>,
        module: &Module,
        candidates: &[Vec<InsId>],
        arenas: Arc<Pool<Arena>>,
        cache: &mut KernelCache,
        planner: &mut MemoryPlanner,
    ) -> Result<Self> {
        let (ref widening, mut lowered) = cache.lower(cpus, module);
        let chains: Vec<(&Vec<InsId>, ConvolutionChain)> = candidates
            .iter()
            .filter_map(|members| Some((members, chains::plan(cpus, members, &lowered)?)))
            .collect();
        let mut scratch: Vec<usize> = lowered
            .iter()
            .map(|lowered| lowered.as_ref().map_or(0, |lowered| lowered.kernel.scratch_bytes()))
            .collect();
        for (members, chain) in &chains {
            let last = &mut scratch[members[members.len() - 1].index()];
            *last = chain.scratch_bytes().max(*last);
        }
        let memory =
            planner.plan(|id| Footprint::of(module, id, scratch[id.index()].div_ceil(widening.scale())))?;
        let mut plan = Self {
            threads: cpus.threads,
            steps: Vec::new(),
            positions: vec![None; module.id_limit()],
            segment,
            shapes: PlanShapes {
                updated_inputs: planner.updated_inputs().to_vec(),
                ..PlanShapes::of(module)
            },
            arena_bytes: memory.arena_bytes().saturating_mul(widening.scale()),
            arenas,
            constants: Vec::new(),
        };
        for id in module.ids().filter(|&id| does_work(module, id)) {
            let (work, packed) = match lowered[id.index()].take() {
                Some(Lowered { kernel, packed, .. }) => (Work::Native(kernel), packed),
                None => (Work::Reference(module[id].op.clone(), module.input_shapes(id)), None),
            };
            let mut inputs = Vec::new();
            for (index, &input) in module[id].inputs.iter().enumerate() {
                inputs.push(match &packed {
                    Some((position, literal)) if *position == index => {
                        plan.constant(literal.as_ptr(), literal.clone())
                    }
                    _ => plan.address(module, &memory, widening, cache, input)?,
                });
            }
            for location in memory.updated_members(id) {
                inputs.push(match location.place {
                    Place::Output(position) => Address::Output(position, location.offset),
                    _ => Address::Arena(location.offset * widening.scale()),
                });
            }
            let (output, workspace) = (
                plan.address(module, &memory, widening, cache, id)?,
                memory.workspace(id) * widening.scale(),
            );
            plan.positions[id.index()] = Some(plan.steps.len());
            plan.steps.push(Step {
                id,
                work,
                inputs,
                updated_members: memory.updated_members(id).len(),
                output,
                workspace,
                shape: module[id].shape.clone(),
                is_widened: widening.contains(id),
                chain: None,
            });
        }
        for (members, chain) in chains {
            let first = plan.positions[members[0].index()].expect("it has a kernel");
            plan.steps[first].chain = Some((chain, members.len()));
        }
        Ok(plan)
    }

    fn constant(&mut self, pointer: *const u8, owner: impl Any + Send + Sync) -> Address {
        self.constants.push(Box::new(owner));
        Address::Constant(pointer)
    }

    fn address(
        &mut self,
        module: &Module,
        memory: &MemoryPlan,
        widening: &Widening,
        cache: &mut KernelCache,
        id: InsId,
    ) -> Result<Address> {
        let (place, offset) = widening.locate(module, memory, id);
        Ok(match place {
            Place::Input(position) => Address::Input(position, offset),
            Place::Output(position) => Address::Output(position, offset),
            Place::Arena => Address::Arena(offset),
            Place::Literal(id) => {
                let Some(literal) = module.as_literal(id) else { bail!(Internal, "a literal is missing") };
                let tensor = match literal.stored::<PackedLiteral>() {
                    Some(packed) => packed.plain()?.clone(),
                    None if widening.contains(id) => match cache.widened_literals.entry(id) {
                        Entry::Occupied(copy) => copy.get().clone(),
                        Entry::Vacant(slot) => slot.insert(converted(&literal.fetch()?, DType::F32)?).clone(),
                    },
                    None => literal.fetch()?,
                };
                self.constant(tensor.as_ptr().wrapping_add(offset), tensor)
            }
        })
    }

    /// # Safety
    /// As for [`Plan::run`].
    unsafe fn run_in(
        &self,
        arena: &mut Arena,
        run: &mut Run,
        inputs: &[Tensor],
        outputs: &[Tensor],
    ) -> Result<()> {
        let Arena { pages, pointers, .. } = arena;
        let resolve = |address: Address| match address {
            Address::Constant(pointer) => pointer.cast_mut(),
            Address::Input(position, offset) => inputs[position].as_ptr().wrapping_add(offset),
            Address::Output(position, offset) => outputs[position].as_ptr().wrapping_add(offset),
            Address::Arena(offset) => pages.as_ptr().wrapping_add(offset),
        };
        let mut remaining = &self.steps[..];
        while let Some(first) = remaining.first() {
            run.interrupt.check()?;
            let is_wanted =
                |step: &Step| run.observer.as_ref().is_some_and(|observer| observer.wants_result(step.id));
            // A chain keeps only its last result.
            let chain =
                first.chain.as_ref().filter(|&&(_, count)| !remaining[..count - 1].iter().any(is_wanted));
            let steps;
            (steps, remaining) = remaining.split_at(chain.map_or(1, |&(_, count)| count));
            let (step, chained) = steps.split_last().unwrap_or((first, &[]));
            let start = run.observer.is_some().then(Instant::now);
            pointers.clear();
            pointers.extend(
                steps.iter().flat_map(|step| &step.inputs).map(|&address| resolve(address).cast_const()),
            );
            let (output, workspace) = (resolve(step.output), resolve(Address::Arena(step.workspace)));
            // SAFETY: the inputs' shapes were checked, and the memory plan gives the result and the workspace
            // memory that no live value shares.
            let outcome = unsafe {
                match chain {
                    Some((chain, _)) => chain.run(pointers, output, workspace).map_err(out_of_range),
                    None => step.run(pointers, output, workspace),
                }
            };
            outcome.map_err(|error| error.context(self.segment.describe(step.id)))?;
            if let Some((observer, start)) = run.observer.as_deref_mut().zip(start) {
                let elapsed = start.elapsed();
                for earlier in chained {
                    observer.observe(earlier.id, Duration::ZERO, None)?;
                }
                // SAFETY: the result has just been written.
                let view = || unsafe { step.result(pointers, output) };
                let result = observer.wants_result(step.id).then(view).transpose()?;
                observer.observe(step.id, elapsed, result.as_ref())?;
            }
        }
        Ok(())
    }
}

fn out_of_range(IndexOutOfRange { index, len }: IndexOutOfRange) -> Error {
    error!(Invalid, "index {index} is out of range for an axis of length {len}")
}

/// `tensor` with the same strides and another float type.
fn converted(tensor: &Tensor, target_type: DType) -> Result<Tensor> {
    let storage = tensor.view(Shape::of(tensor.dtype(), &[tensor.layout().span()]), 0)?;
    migraphx_reference::evaluate(&Cast { target_type }.into(), &[storage])?
        .view(tensor.shape().with_dtype(target_type), 0)
}

impl Step {
    /// The memory of this step's result as a tensor of `shape`, which must not outlive the run.
    ///
    /// # Safety
    /// The pointers are those that the step is run with.
    unsafe fn result_memory(&self, shape: Shape, inputs: &[*const u8], output: *mut u8) -> Result<Tensor> {
        // SAFETY: the caller's guarantee.
        let over = |shape: Shape, pointer: *mut u8| unsafe { Tensor::from_raw(shape, pointer, Memory::Host) };
        if self.updated_members == 0 {
            return over(shape, output);
        }
        let updated = inputs[inputs.len() - self.updated_members..].iter().map(|pointer| pointer.cast_mut());
        let members = shape.members().iter().zip([output].into_iter().chain(updated));
        members
            .map(|(member, pointer)| over(member.clone(), pointer))
            .collect::<Result<_>>()
            .map(Tensor::tuple)
    }

    /// A copy of this step's result, whose own memory later steps will overwrite.
    ///
    /// # Safety
    /// `output` holds that result.
    unsafe fn result(&self, inputs: &[*const u8], output: *mut u8) -> Result<Tensor> {
        let held = if self.is_widened { self.shape.with_dtype(DType::F32) } else { self.shape.clone() };
        // SAFETY: the caller's guarantee, and the tensor does not outlive the call.
        let tensor = unsafe { self.result_memory(held, inputs, output)? };
        if self.is_widened { converted(&tensor, self.shape.dtype()) } else { tensor.copy_as(&self.shape) }
    }

    /// # Safety
    /// As for [`kernels::Kernel::run`].
    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, workspace: *mut u8) -> Result<()> {
        // SAFETY: the caller's guarantees; the tensors made here do not outlive the call.
        unsafe {
            match &self.work {
                Work::Native(kernel) => kernel.run(inputs, output, workspace).map_err(out_of_range),
                Work::Reference(op, shapes) => {
                    log::debug!("The reference evaluates {}", op.name());
                    let view = |(shape, pointer): (&Shape, &*const u8)| {
                        Tensor::from_raw(shape.clone(), pointer.cast_mut(), Memory::Host)
                    };
                    let result = migraphx_reference::evaluate(
                        op,
                        &shapes.iter().zip(inputs).map(view).collect::<Result<Vec<_>>>()?,
                    )?;
                    self.result_memory(self.shape.clone(), inputs, output)?.copy_from(&result)
                }
            }
        }
    }
}

impl Plan for CpuPlan {
    fn shapes(&self) -> &PlanShapes {
        &self.shapes
    }

    unsafe fn run(&self, run: &mut Run, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        let _caller = (self.threads > 1).then(Caller::register);
        let bytes = self.arena_bytes;
        let mut arena = match self.arenas.take().filter(|arena| arena.bytes >= bytes) {
            Some(arena) => arena,
            None => {
                // Sizes tend to creep up, and pages that are never touched cost nothing.
                let bytes = bytes.saturating_add(bytes / 4);
                Arena { pages: Pages::new(bytes).map_err(out_of_memory)?, bytes, pointers: Vec::new() }
            }
        };
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.run_in(&mut arena, run, inputs, outputs) };
        self.arenas.put(arena);
        outcome
    }
}

impl KernelChoices for CpuPlan {
    fn kernel(&self, id: InsId) -> Option<Kernel> {
        let position = (*self.positions.get(id.index())?)?;
        let mut earlier = self.steps[..=position].iter().rev().take(chains::LONGEST).enumerate();
        let chain =
            earlier.find_map(|(distance, step)| step.chain.as_ref().filter(|(_, count)| distance < *count));
        let name = match (chain, &self.steps[position].work) {
            (Some((chain, _)), _) => chain.name(),
            (None, Work::Native(kernel)) => kernel.name(),
            (None, Work::Reference(..)) => return Some(Kernel::Fallback),
        };
        Some(Kernel::Native(format!("cpu::{name}")))
    }
}
