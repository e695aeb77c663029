//! Queues the work of a plan: as graphs, or kernel by kernel.

use std::any::Any;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::Instant;

use migraphx_gpu_codegen::ALIGNMENT;
use migraphx_ir::{Memory, Result, Shape, Tensor, bail, error};
use migraphx_runtime::{Observer, Run, RunContext};

use super::{Addresses, GpuPlan, Source, Spot, Step, Work};
use crate::compile::kernels::{self, Bound};
use crate::driver::{Address, Graph, Stopwatch, chain};
use crate::lock;
use crate::run::{GpuContext, Program};

/// Up to this many kernels start sooner one by one than as a graph whose nodes must first be updated.
const FEW_KERNELS: usize = 8;
/// A loop whose body has no more kernels than this launches several iterations together.
const SMALL_BODY_KERNELS: usize = 32;

/// The graphs of one plan over one scratch.
#[derive(Default)]
pub struct Graphs {
    /// By the position of their first kernel, each with the addresses that its nodes hold.
    recorded: HashMap<usize, (Graph, Addresses)>,
    /// Those of the last run.
    previous: Addresses,
}

/// One plan in one run. Its addresses are valid for the plan's kernels, which is what makes queueing them sound.
struct Launcher<'a> {
    plan: &'a GpuPlan,
    context: &'a mut GpuContext,
    addresses: Addresses,
}

/// The members of a tuple with their byte offsets, or else the tensor itself.
fn leaves(shape: &Shape, tensor: &Tensor, offset: usize) -> Result<Vec<(Tensor, usize)>> {
    if !shape.is_tuple() {
        return Ok(vec![(tensor.with_layout_of(shape)?, offset)]);
    }
    let members = shape.members().iter().zip(tensor.members()).enumerate();
    let nested =
        members.map(|(index, (member, value))| leaves(member, value, offset + shape.member_offset(index)?));
    Ok(nested.collect::<Result<Vec<_>>>()?.concat())
}

pub fn gpu_context(context: &mut dyn RunContext) -> Result<&mut GpuContext> {
    let context = (context as &mut dyn Any).downcast_mut();
    context.ok_or_else(|| error!(Internal, "a GPU plan is run in another target's context"))
}

/// # Safety
/// As for [`Plan::run`](migraphx_runtime::Plan::run).
pub unsafe fn run(plan: &GpuPlan, run: &mut Run, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
    let context = gpu_context(run.context)?;
    let (gpu, debug) = (context.program.gpu, context.program.settings.debug);
    if debug && context.is_capturing() {
        bail!(
            Unsupported,
            "the stream is being captured, but this program must wait for it: it runs with MIGRAPHX_GPU_DEBUG"
        );
    }
    let arena = (plan.memory.arena_bytes() > 0)
        .then(|| context.block_at_end(plan.memory.arena_bytes()))
        .transpose()?;
    let mut addresses = Addresses {
        arena: arena.as_ref().map_or(0, |arena| arena.address()),
        status: if plan.uses_status { context.status()? } else { 0 },
        arguments: Vec::with_capacity(inputs.len() + outputs.len()),
    };
    // An argument that is not as aligned as kernels expect has a stand-in that is.
    let mut stand_ins = Vec::new();
    for (position, tensor) in inputs.iter().chain(outputs).enumerate() {
        let (given, bytes) = (tensor.as_ptr() as Address, tensor.shape().bytes()?);
        if given.is_multiple_of(ALIGNMENT as Address) {
            addresses.arguments.push(given);
            continue;
        }
        let stand_in = context.block(bytes)?;
        if position < inputs.len() {
            // SAFETY: the caller's promise, and the stand-in is new and as large.
            unsafe { gpu.copy(stand_in.address(), given, bytes, context.queue()?)? };
        }
        addresses.arguments.push(stand_in.address());
        stand_ins.push((stand_in, given, bytes, position >= inputs.len()));
    }

    let mut launcher = Launcher { plan, context, addresses };
    match run.observer.as_deref_mut() {
        Some(observer) => launcher.observed(observer),
        None if debug => launcher.checked(),
        None => launcher.unobserved(),
    }?;
    for (stand_in, given, bytes, _) in stand_ins.iter().filter(|(.., is_output)| *is_output) {
        // SAFETY: the caller's promise, and the stand-in is as large.
        unsafe { gpu.copy(*given, stand_in.address(), *bytes, context.queue()?)? };
    }
    Ok(())
}

impl GpuPlan {
    /// Builds its graph before it has run, at the addresses of the latest run of another plan. Its own first run then
    /// only updates the nodes whose buffers have moved.
    pub fn record_ahead(&mut self, program: &Program) -> Result<()> {
        let latest = self.latest_run.as_ref().and_then(|latest| lock(latest).clone());
        let is_one_graph = self.kernels.len() > FEW_KERNELS
            && self.kernels.iter().all(Bound::is_kernel)
            && !self.has_fallbacks();
        let Some((scratch, addresses)) = latest.filter(|_| is_one_graph) else { return Ok(()) };
        let calls =
            Vec::from_iter(self.kernels.iter().filter_map(|part| part.call(|spot| addresses.of(spot))));
        let graph = Graph::new(program.gpu, &calls, &chain(calls.len()))?;
        graph.upload(program.benchmark_stream.handle)?;
        let recorded = HashMap::from([(0, (graph, addresses))]);
        lock(&self.graphs).insert(scratch, Graphs { recorded, ..Graphs::default() });
        self.runs_before_graphs = 0;
        Ok(())
    }
}

impl Launcher<'_> {
    fn unobserved(&mut self) -> Result<()> {
        let plan = self.plan;
        let is_early = plan.runs.fetch_add(1, Ordering::Relaxed) < plan.runs_before_graphs;
        if let Some(latest) = &plan.latest_run {
            *lock(latest) = Some((self.context.scratch_number(), self.addresses.clone()));
        }
        let is_small = plan.kernels.len() <= SMALL_BODY_KERNELS;
        if self.context.is_batching()
            && is_small
            && !plan.has_fallbacks()
            && plan.kernels.iter().all(Bound::is_kernel)
        {
            let calls = plan.kernels.iter().filter_map(|part| part.call(|spot| self.addresses.of(spot)));
            // SAFETY: the addresses are valid for these kernels.
            return unsafe { self.context.add_to_batch(calls, &plan.holdings) };
        }
        if is_early || plan.kernels.len() < 2 || self.context.is_capturing() {
            return self.between_fallbacks(|launcher, kernels| launcher.launch(kernels));
        }
        let scratch = self.context.scratch_number();
        let mut graphs = lock(&plan.graphs).remove(&scratch).unwrap_or_default();
        let queued = self.between_fallbacks(|launcher, mut kernels| {
            // A library's call is never part of a graph.
            for parts in plan.kernels[kernels.clone()].chunk_by(|a, b| a.is_kernel() && b.is_kernel()) {
                launcher.launch_as_graph(&mut graphs, kernels.start..kernels.start + parts.len())?;
                kernels.start += parts.len();
            }
            Ok(())
        });
        graphs.previous.clone_from(&self.addresses);
        lock(&plan.graphs).insert(scratch, graphs);
        queued
    }

    /// Evaluates the fallbacks, and has `queue` queue the kernels before, between and after them.
    fn between_fallbacks(
        &mut self,
        mut queue: impl FnMut(&mut Self, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let mut pending = 0..0;
        for step in &self.plan.steps {
            match &step.work {
                Work::Kernels(kernels, _) => pending.end = kernels.end,
                Work::Fallback(inputs) => {
                    queue(self, pending.clone())?;
                    pending.start = pending.end;
                    self.evaluate(step, inputs)?;
                }
            }
        }
        queue(self, pending)
    }

    /// Waits after each step, and names the one that fails.
    fn checked(&mut self) -> Result<()> {
        for (position, step) in self.plan.steps.iter().enumerate() {
            let (name, queued) = match &step.work {
                Work::Kernels(kernels, solution) => (solution.kind.as_str(), self.launch(kernels.clone())),
                Work::Fallback(inputs) => (step.value.op.name(), self.evaluate(step, inputs)),
            };
            let finished = queued.and_then(|()| self.context.synchronize());
            finished.map_err(|why| {
                why.context(format_args!("step {position}, {name} giving {}", step.value.shape))
            })?;
        }
        Ok(())
    }

    fn observed(&mut self, observer: &mut (dyn Observer + '_)) -> Result<()> {
        let stopwatch = Stopwatch::new(self.context.program.gpu)?;
        for step in &self.plan.steps {
            let elapsed = match &step.work {
                Work::Kernels(kernels, _) => {
                    stopwatch.time(self.context.queue()?, || self.launch(kernels.clone()))?
                }
                Work::Fallback(inputs) => {
                    let start = Instant::now();
                    self.evaluate(step, inputs)?;
                    start.elapsed()
                }
            };
            self.context.synchronize()?;
            let is_wanted = observer.wants_result(step.id);
            let result = is_wanted.then(|| self.download_result(step)).transpose()?;
            observer.observe(step.id, elapsed, result.as_ref())?;
        }
        Ok(())
    }

    fn launch(&mut self, positions: Range<usize>) -> Result<()> {
        let parts = &self.plan.kernels[positions];
        let Some(last) = parts.last() else { return Ok(()) };
        self.context.hold(&self.plan.holdings);
        let (stream, overlap) = self.context.queue_kernels()?;
        if !last.is_kernel() {
            self.context.queue()?;
        }
        // SAFETY: the addresses are valid for these kernels, and the run now holds their binaries and weights.
        unsafe {
            kernels::queue(self.context.program.gpu, parts, |spot| self.addresses.of(spot), stream, overlap)
        }
    }

    fn launch_as_graph(&mut self, graphs: &mut Graphs, positions: Range<usize>) -> Result<()> {
        let (addresses, parts) = (&self.addresses, &self.plan.kernels[positions.clone()]);
        let keeps_moving = parts.len() <= FEW_KERNELS && graphs.previous != *addresses;
        if parts.len() < 2 || (keeps_moving && graphs.recorded.contains_key(&positions.start)) {
            return self.launch(positions);
        }
        if graphs.recorded.get(&positions.start).is_some_and(|(graph, _)| graph.needs_rebuilding()) {
            graphs.recorded.remove(&positions.start);
        }
        let (graph, recorded) = match graphs.recorded.entry(positions.start) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let calls: Vec<_> =
                    parts.iter().filter_map(|part| part.call(|spot| addresses.of(spot))).collect();
                let order = self.plan.branches.clone().unwrap_or_else(|| chain(calls.len()));
                new.insert((Graph::new(self.context.program.gpu, &calls, &order)?, addresses.clone()))
            }
        };
        if recorded != addresses {
            // Taken out, so that after a failed update everything counts as moved.
            let before = std::mem::take(recorded);
            let has_moved = |part: &Bound<Spot>| {
                before.arguments.is_empty()
                    || part.buffers.iter().any(|&spot| before.of(spot) != addresses.of(spot))
            };
            for (position, part) in parts.iter().enumerate().filter(|(_, part)| has_moved(part)) {
                if let Some(call) = part.call(|spot| addresses.of(spot)) {
                    graph.update(position, &call)?;
                }
            }
            recorded.clone_from(addresses);
        }
        self.context.hold(&self.plan.holdings);
        // SAFETY: the nodes now have this run's addresses, and the run holds their binaries and weights.
        unsafe { graph.launch(self.context.queue()?) }
    }

    fn download_result(&mut self, step: &Step) -> Result<Tensor> {
        if !step.value.shape.is_tuple() {
            return self.download(&step.value.shape, step.result);
        }
        let members = step.value.shape.members().iter().zip(step.results());
        members.map(|(member, spot)| self.download(member, spot)).collect::<Result<_>>().map(Tensor::tuple)
    }

    fn download(&mut self, shape: &Shape, spot: Spot) -> Result<Tensor> {
        if shape.is_tuple() {
            let member = |(index, member)| self.download(member, spot.advanced(shape.member_offset(index)?));
            return Ok(Tensor::tuple(shape.members().iter().enumerate().map(member).collect::<Result<_>>()?));
        }
        let memory = Memory::Device(self.context.program.gpu.number());
        // SAFETY: the spot holds a value of this shape, and the tensor over it does not outlive this call.
        let value = unsafe { Tensor::from_raw(shape.clone(), self.addresses.of(spot) as *mut u8, memory)? };
        Ok(self.context.download(&[value])?.remove(0))
    }

    fn evaluate(&mut self, step: &Step, inputs: &[Source]) -> Result<()> {
        log::debug!("The reference evaluates {}", step.value.op.name());
        let on_host = |source: &Source| match source {
            Source::Host(constant) => Ok(constant.clone()),
            Source::Device(shape, spot) => self.download(shape, *spot),
        };
        let inputs = inputs.iter().map(on_host).collect::<Result<Vec<_>>>()?;
        let result = migraphx_reference::evaluate(&step.value.op, &inputs)?;
        let (shapes, results) = if step.value.shape.is_tuple() {
            (step.value.shape.members(), result.members())
        } else {
            (std::slice::from_ref(&step.value.shape), std::slice::from_ref(&result))
        };
        for ((shape, result), spot) in shapes.iter().zip(results).zip(step.results()) {
            for (mut leaf, offset) in leaves(shape, result, 0)? {
                // The gaps in a part of a concat hold the other parts.
                if !leaf.shape().is_packed() {
                    let span = Shape::of(leaf.dtype(), &[leaf.layout().span()]);
                    let around =
                        self.download(&span, spot.advanced(offset))?.view(leaf.shape().clone(), 0)?;
                    // SAFETY: the download is new.
                    unsafe { around.copy_from(&leaf)? };
                    leaf = around;
                }
                // SAFETY: the spot has room for this shape, of which the leaf is a part.
                unsafe { self.context.send(&leaf, self.addresses.of(spot.advanced(offset)))? };
            }
        }
        Ok(())
    }
}
