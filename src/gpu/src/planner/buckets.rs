//! Serves all the lengths of a bucket with one plan and one graph, where a segment can be padded along its length.

use std::cmp::Reverse;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, OnceLock};

use lru::LruCache;
use migraphx_gpu_codegen::RowCopy;
use migraphx_ir::{Bindings, Class, Dim, InsId, Module, Result, Symbol, Tensor, Watcher, error};
use migraphx_passes::{PaddedModule, pad_length};
use migraphx_runtime::{Kernel, KernelChoices, Plan, PlanShapes, Run};

use super::generic::GenericPlanner;
use super::specialisation::Specialisation;
use crate::cache::problems::bucket;
use crate::compile::kernels::{Kernels, Part};
use crate::compile::lowering::{Lowered, Lowering};
use crate::lock;
use crate::plan::GpuPlan;
use crate::plan::padded::PaddedPlan;
use crate::run::Program;
use crate::tuning::budget::rough_time;

/// Each shorter length has a bucket to itself.
const LEAST_LENGTH: i64 = 9;
/// Limits to try for a length whose range is wider. A model may be simple only up to the size of its table of positions.
const LIMITS: [i64; 6] = [2048, 1024, 512, 256, 128, 64];
/// A segment with fewer kernels is planned about as quickly as it is padded.
const LEAST_KERNELS: usize = 9;
/// With more symbols, the others are unlikely to repeat.
const MOST_SYMBOLS: usize = 3;
/// Padding adds up to a quarter to a run. In a run with more work than this for each multiprocessor of the card, that
/// outweighs planning. The unit is that of [`rough_time`].
const MOST_WORK: f64 = 12.0;
/// Bounds the memory that the buckets' graphs take.
const CACHED_KERNELS: usize = 1 << 14;

/// `module` padded along its widest symbol, or failing that another. Among equally wide ones a later axis comes first,
/// since the first is the batch.
fn padded(module: &Module, symbols: &[Symbol]) -> Option<PaddedModule> {
    let axis = |symbol: &Symbol| {
        let dims = module.parameters().flat_map(|(_, parameter)| parameter.shape.dims().iter().enumerate());
        dims.filter(|(_, dim)| dim.as_symbol() == Some(symbol)).map(|(axis, _)| axis).max()
    };
    let mut symbols = Vec::from_iter(symbols.iter().filter(|symbol| axis(symbol).is_some()));
    symbols.sort_by_key(|symbol| Reverse((symbol.max, axis(symbol))));
    let ranges = symbols.into_iter().flat_map(|symbol| {
        let limits = [symbol.max].into_iter().chain(LIMITS.into_iter().filter(|&limit| limit < symbol.max));
        limits.map(|max| Symbol { min: symbol.min.max(LEAST_LENGTH), max, ..symbol.clone() })
    });
    ranges.filter(|length| length.min < length.max).find_map(|length| {
        let refusal = |why: &_| log::debug!("{} is not padded up to {}: {why}", length.name, length.max);
        pad_length(module, &length).inspect_err(refusal).ok()
    })
}

/// The plans of the buckets of one segment.
pub struct Buckets {
    program: Arc<Program>,
    /// Those of the segment itself, and of its padded module.
    exact: Arc<GenericPlanner>,
    padded: GenericPlanner,
    length: Symbol,
    /// The segment's symbols.
    symbols: Vec<Symbol>,
    /// As [`PaddedModule::steps`].
    steps: Vec<Option<Dim>>,
    copier: Arc<Part>,
    /// By the values of `symbols`, with the length at its bound. `None` where padding does not pay.
    plans: Mutex<LruCache<Vec<i64>, Option<Arc<PaddedPlan>>>>,
}

impl Buckets {
    /// `None` if the segment that `exact` plans cannot be padded, or would not gain.
    pub fn new(
        program: &Arc<Program>,
        exact: &Arc<GenericPlanner>,
        watcher: &Watcher,
    ) -> Result<Option<Self>> {
        let module = &exact.lowering.module;
        let symbols = Vec::from_iter(module.symbols());
        let kernels = module
            .iter()
            .filter(|(_, each)| !matches!(each.op.class(), Class::Builtin | Class::View))
            .count();
        let may_gain =
            kernels >= LEAST_KERNELS && symbols.len() <= MOST_SYMBOLS && exact.fallbacks.is_empty();
        let Some(PaddedModule { module, length, steps }) =
            may_gain.then(|| padded(module, &symbols)).flatten()
        else {
            return Ok(None);
        };
        let padded = exact.sibling(&Arc::new(Lowering::new(program, &Arc::new(module))?), watcher)?;
        if !padded.fallbacks.is_empty() {
            return Ok(None);
        }
        let launch = RowCopy::launch(program.gpu.architecture());
        let launch = launch.ok_or_else(|| error!(Internal, "there is no kernel that pads"))?;
        let mut built = Kernels::watched(watcher);
        built.build(program, [&launch])?;
        let copier = built.part(&launch)?;
        copier.keep(program);
        let capacity = NonZeroUsize::new(CACHED_KERNELS / kernels).unwrap_or(NonZeroUsize::MIN);
        let (program, exact, plans) = (program.clone(), exact.clone(), Mutex::new(LruCache::new(capacity)));
        Ok(Some(Self { program, exact, padded, length, symbols, steps, copier, plans }))
    }

    fn is_worth_padding(&self, lowered: &Lowered) -> bool {
        let work: f64 =
            lowered.nodes.iter().filter_map(|node| node.value.problem.as_ref()).map(rough_time).sum();
        work <= MOST_WORK * self.program.gpu.architecture().multiprocessors as f64
    }

    /// The plan for `bindings`, in which the length is `bound`.
    fn new_bucket(&self, bindings: &Bindings, bound: usize) -> Result<Option<PaddedPlan>> {
        // A run whose sizes the model does not accept finds that out from the plan for its own.
        let lowered = self.padded.lowering.lower(bindings).ok();
        let Some(lowered) = lowered.filter(|lowered| self.is_worth_padding(lowered)) else { return Ok(None) };
        let mut plan = self.padded.gpu_plan(&lowered)?;
        plan.runs_before_graphs = 0;
        let can_copy =
            plan.arguments().all(|shape| shape.bytes().is_ok_and(|bytes| (1..1 << 31).contains(&bytes)));
        let steps = self.steps.iter().map(|step| step.as_ref()?.bind(bindings).as_usize()).collect();
        let padded = PaddedPlan { plan, bound, steps, copier: self.copier.clone() };
        Ok((can_copy && !padded.plan.has_fallbacks()).then_some(padded))
    }

    /// The plan that runs at `bindings` in their bucket, if they have one.
    pub fn plan(&self, bindings: &Bindings) -> Result<Option<BucketedPlan>> {
        let range = self.length.min..=self.length.max;
        let Some(&length) = bindings.get(&self.length.name).filter(|length| range.contains(length)) else {
            return Ok(None);
        };
        let (length, mut bounds) = (length as usize, bindings.clone());
        let bound = bucket(length).min(self.length.max as usize);
        bounds.insert(self.length.name.clone(), bound as i64);
        let key = Vec::from_iter(self.symbols.iter().filter_map(|symbol| bounds.get(&symbol.name).copied()));
        let known = lock(&self.plans).get(&key).cloned();
        let padded = match known {
            Some(padded) => padded,
            None => {
                let padded = self.new_bucket(&bounds, bound)?.map(Arc::new);
                // Dropping a plan is slow, so the evicted one outlives the lock.
                let _evicted = lock(&self.plans).push(key, padded.clone());
                padded
            }
        };
        let Some(padded) = padded else { return Ok(None) };
        let module = &self.exact.lowering.module;
        let shapes = PlanShapes {
            inputs: module.parameters().map(|(_, parameter)| parameter.shape.bind(bindings)).collect(),
            outputs: module.outputs().iter().map(|&id| module[id].shape.bind(bindings).standard()).collect(),
            updated_inputs: padded.plan.shapes().updated_inputs.clone(),
        };
        Ok(Some(BucketedPlan {
            padded,
            length,
            shapes,
            specialisation: Specialisation::new(&self.program, &self.exact.lowering, bindings),
            planner: self.exact.clone(),
            bindings: bindings.clone(),
            exact: OnceLock::new(),
        }))
    }

    pub fn forget_bounds(&self) {
        self.padded.forget_bounds();
        lock(&self.plans).clear();
    }
}

/// The plan of one set of sizes: that of their bucket, until a specialised one is ready.
pub struct BucketedPlan {
    padded: Arc<PaddedPlan>,
    length: usize,
    shapes: PlanShapes,
    specialisation: Option<Specialisation>,
    planner: Arc<GenericPlanner>,
    bindings: Bindings,
    /// An observer is shown the segment's own values at their true sizes, which takes a plan for those.
    exact: OnceLock<Result<GpuPlan>>,
}

impl BucketedPlan {
    fn specialised(&self) -> Option<&GpuPlan> {
        self.specialisation.as_ref()?.plan()
    }

    fn unpadded(&self) -> Result<&GpuPlan> {
        let plan = || self.planner.gpu_plan(&self.planner.lowering.lower(&self.bindings)?);
        self.specialised().map_or_else(|| self.exact.get_or_init(plan).as_ref().map_err(Clone::clone), Ok)
    }
}

impl KernelChoices for BucketedPlan {
    fn kernel(&self, id: InsId) -> Option<Kernel> {
        self.unpadded().ok()?.kernel(id)
    }
}

impl Plan for BucketedPlan {
    fn shapes(&self) -> &PlanShapes {
        &self.shapes
    }

    unsafe fn run(&self, run: &mut Run, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        // SAFETY: the caller's promise, and all these plans take the segment's shapes at these sizes.
        unsafe {
            if self.specialised().is_some() || run.observer.is_some() {
                self.unpadded()?.run(run, inputs, outputs)?;
            } else {
                self.padded.run(run, self.length, inputs, outputs)?;
            }
        }
        if let Some(specialisation) = &self.specialisation {
            specialisation.count_run();
        }
        Ok(())
    }
}
