//! A module with no control operator, with a plan for each set of sizes that it has lately run with.

use std::ops::Range;
use std::sync::Arc;

use lru::LruCache;
use migraphx_ir::{Bindings, DType, Error, ErrorKind, Module, Result, Shape, Tensor, error};

use super::Destination;
use super::gap_filler::GapFiller;
use crate::signature::{OutputName, fit};
use crate::{Backend, CacheLock, Device, Kernel, ObservedModule, Plan, PlanShapes, Planner, Run, RunContext};

pub(crate) struct Segment {
    pub module: Arc<Module>,
    plans: Plans,
}

enum Plans {
    Static(Arc<dyn Plan>),
    Dynamic {
        /// By the values of `symbols`.
        cache: CacheLock<PlanCache>,
        symbols: Vec<Arc<str>>,
        planner: Box<dyn Planner>,
    },
}

struct PlanCache(LruCache<Vec<i64>, Arc<dyn Plan>>);

impl Default for PlanCache {
    fn default() -> Self {
        Self(LruCache::unbounded())
    }
}

impl Segment {
    /// A segment with no symbols is planned at once.
    pub fn new(backend: &dyn Backend, module: &Arc<Module>) -> Result<Self> {
        let symbols: Vec<Arc<str>> = module.symbols().into_iter().map(|symbol| symbol.name).collect();
        let planner = backend.planner(module)?;
        let plans = if symbols.is_empty() {
            Plans::Static(planner.plan(&Bindings::new())?.into())
        } else {
            Plans::Dynamic { cache: CacheLock::default(), symbols, planner }
        };
        Ok(Self { module: module.clone(), plans })
    }

    pub fn fallbacks(&self) -> Vec<&'static str> {
        let ids = match &self.plans {
            Plans::Static(plan) => {
                self.module.ids().filter(|&id| plan.kernel(id) == Some(Kernel::Fallback)).collect()
            }
            Plans::Dynamic { planner, .. } => planner.fallbacks(),
        };
        ids.into_iter().map(|id| self.module[id].op.name()).collect()
    }

    pub fn plan_for(&self, bindings: &Bindings) -> Result<Arc<dyn Plan>> {
        let (cache, symbols, planner) = match &self.plans {
            Plans::Static(plan) => return Ok(plan.clone()),
            Plans::Dynamic { cache, symbols, planner } => (cache, symbols, planner),
        };
        let size = |name: &Arc<str>| {
            bindings.get(name).copied().ok_or_else(|| error!(Internal, "nothing gives {name} a value"))
        };
        let sizes = symbols.iter().map(size).collect::<Result<Vec<_>>>()?;
        if let Some(plan) = cache.lock().0.get(&sizes) {
            return Ok(plan.clone());
        }
        // Planning can be slow, so it holds no lock; two threads may then plan the same sizes.
        let plan: Arc<dyn Plan> = planner.plan(bindings)?.into();
        let mut held = cache.lock();
        let evicted = if held.0.len() >= planner.capacity() { held.0.pop_lru() } else { None };
        held.0.put(sizes, plan.clone());
        // Dropping a plan can be slow too, so the evicted one outlives the lock.
        drop(held);
        drop(evicted);
        Ok(plan)
    }

    /// As [`CompiledGraph::run`](super::CompiledGraph::run).
    pub fn run(
        &self,
        run: &mut Run,
        device: Option<&dyn Device>,
        bindings: &Bindings,
        mut inputs: Vec<Tensor>,
        destinations: &[Destination],
    ) -> Result<Vec<Tensor>> {
        run.interrupt.check()?;
        let plan = self.plan_for(bindings)?;
        let shapes = plan.shapes();
        // Values from another segment were sized by other expressions, which a faulty model can set apart.
        for (input, shape) in inputs.iter_mut().zip(&shapes.inputs) {
            if input.shape() != shape {
                *input = fit(self.module.name(), shape, input)?;
            }
        }
        let mut outputs = Vec::with_capacity(shapes.outputs.len());
        for ((shape, destination), updated) in
            shapes.outputs.iter().zip(destinations).zip(&shapes.updated_inputs)
        {
            // An observer may keep an input that it has been shown.
            let spent = updated
                .map(|position| &inputs[position])
                .filter(|input| input.is_unique() && run.observer.is_none())
                .filter(|input| input.shape().bytes().ok() == shape.bytes().ok());
            outputs.push(match (*destination, spent, device) {
                (Destination::Buffer(buffer, index), ..) => fit_output(index, shape, buffer)?,
                (Destination::Scratch, Some(spent), _) => spent.view(shape.clone(), 0)?,
                (Destination::Pinned, ..) => run.context.allocate_pinned(shape)?,
                (Destination::Owned, _, Some(device)) => device.allocate(shape)?,
                _ => run.context.allocate(shape)?,
            });
        }
        if destinations.iter().any(|destination| matches!(destination, Destination::Buffer(_, Some(_)))) {
            separate(run.context, shapes, &mut inputs, &outputs)?;
        }

        let Run { context, observer, interrupt } = run;
        let (sized, mut filler);
        let observer: Option<&mut dyn crate::Observer> = match observer {
            Some(observer) if observer.follows_all() => {
                sized = Arc::new(self.module.specialize(bindings)?);
                observer.enter(&ObservedModule { module: &self.module, sized: &sized, plan: Some(&*plan) });
                filler = GapFiller::start(*observer, *context, &sized, &*plan, &inputs)?;
                Some(&mut filler)
            }
            Some(observer) => {
                observer.enter(&ObservedModule {
                    module: &self.module,
                    sized: &self.module,
                    plan: Some(&*plan),
                });
                Some(&mut **observer)
            }
            None => None,
        };
        // SAFETY: every tensor has just been fitted to its shape. The executable has checked where the caller's are,
        // and `separate` that they do not overlap; the others are this run's own.
        unsafe { plan.run(&mut Run { context: *context, observer, interrupt }, &inputs, &outputs)? };
        Ok(outputs)
    }

    /// Sizes whose memory could not be had must not set the bounds for the sizes that follow.
    pub fn recover_from(&self, failure: &Error) {
        if let (Plans::Dynamic { cache, planner, .. }, ErrorKind::OutOfMemory) = (&self.plans, failure.kind())
        {
            planner.forget_bounds();
            let _plans = std::mem::take(&mut *cache.lock());
        }
    }
}

/// `buffer` as a result of `shape`. With symbolic sizes, callers pass one sized for the maxima.
fn fit_output(index: Option<usize>, shape: &Shape, buffer: &Tensor) -> Result<Tensor> {
    let Some(index) = index else { return fit("a loop's scan value", shape, buffer) };
    let roomy = buffer.shape() != shape
        && buffer.dtype() == shape.dtype()
        && buffer.shape().is_standard()
        && buffer.shape().rank() == shape.rank()
        && buffer.lens().iter().zip(&shape.layout()?.lens).all(|(given, needed)| given >= needed);
    if roomy {
        fit(OutputName(index), shape, &buffer.view(shape.clone(), 0)?)
    } else {
        fit(OutputName(index), shape, buffer)
    }
}

fn addresses(tensor: &Tensor) -> Result<Range<usize>> {
    let start = tensor.as_ptr().addr();
    Ok(start..start + tensor.shape().bytes()?)
}

/// Replaces by a copy each input that shares memory with an output, unless the plan updates it in place.
fn separate(
    context: &mut dyn RunContext,
    shapes: &PlanShapes,
    inputs: &mut [Tensor],
    outputs: &[Tensor],
) -> Result<()> {
    let mut written = Vec::with_capacity(outputs.len());
    for (index, output) in outputs.iter().enumerate() {
        written.extend(Some((addresses(output)?, index)).filter(|(range, _)| !range.is_empty()));
    }
    written.sort_unstable_by_key(|(range, _)| range.start);
    if let Some([(_, a), (_, b)]) = written.windows(2).find(|pair| pair[0].0.end > pair[1].0.start) {
        return Err(error!(Invalid, "the buffers of results {a} and {b} overlap"));
    }
    for (position, input) in inputs.iter_mut().enumerate() {
        let read = addresses(input)?;
        let next = written.get(written.partition_point(|(range, _)| range.end <= read.start));
        let Some((range, output)) = next.filter(|(range, _)| range.start < read.end && !read.is_empty())
        else {
            continue;
        };
        if *range != read || shapes.updated_inputs[*output] != Some(position) {
            let storage = Shape::of(DType::U8, &[1, read.len()]);
            let copy = context.allocate(&storage)?;
            // SAFETY: `copy` is new, and the input is in memory that the target reaches.
            unsafe { context.copy(&copy, &input.view(storage, 0)?)? };
            *input = copy.view(input.shape().clone(), 0)?;
        }
    }
    Ok(())
}
