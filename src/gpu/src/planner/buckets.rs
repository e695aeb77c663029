//! Serves all the lengths of a bucket with one plan and one graph, where a segment can be padded along its length.

use std::cmp::Reverse;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use lru::LruCache;
use migraphx_gpu_codegen::RowCopy;
use migraphx_ir::{Bindings, Class, Module, Result, Symbol, Watcher, error};
use migraphx_passes::{PaddedModule, pad_length};

use super::bucketed::BucketedPlan;
use super::generic::GenericPlanner;
use super::specialisation::Specialisation;
use crate::cache::problems::bucket;
use crate::compile::kernels::{Kernels, Part};
use crate::compile::lowering::{Lowered, Lowering};
use crate::lock;
use crate::plan::padded::PaddedPlan;
use crate::run::Program;
use crate::tuning::budget::rough_run_time;

/// Shorter lengths are few, and have kernels of their own for few rows.
const LEAST_LENGTH: i64 = 9;
/// Narrower buckets would save no time, since kernels work on tiles of at least this many rows.
const LEAST_WIDTH: usize = 16;
/// Maxima to try if a length cannot be padded over its whole range. A slice of a table of 512 positions has the length
/// min(n, 512), which is plain n only while n is at most 512.
const LIMITS: [i64; 6] = [2048, 1024, 512, 256, 128, 64];
/// A segment with fewer kernels is planned about as quickly as it is padded.
const LEAST_KERNELS: usize = 9;
/// With more symbols, the others are unlikely to repeat.
const MOST_SYMBOLS: usize = 3;
/// Padding adds up to a quarter to a long run. In a run with more work than this for each multiprocessor of the card, that
/// outweighs planning. The unit is that of [`rough_run_time`].
const MOST_WORK: f64 = 12.0;
/// How many kernels the cached graphs may have in all. Each node of a graph takes memory on the device.
const CACHED_KERNELS: usize = 1 << 13;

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
    /// The lowering of the unpadded segment.
    lowering: Arc<Lowering>,
    padded: Arc<PaddedModule>,
    /// Plans the padded module.
    planner: GenericPlanner,
    /// The segment's symbols.
    symbols: Vec<Symbol>,
    copier: Arc<Part>,
    /// By the values of `symbols`, with the length at its bound. `None` where padding does not pay.
    plans: Mutex<LruCache<Vec<i64>, Option<Arc<PaddedPlan>>>>,
}

impl Buckets {
    /// `None` if the segment that `exact` plans cannot be padded, or would not gain.
    pub fn new(program: &Arc<Program>, exact: &GenericPlanner, watcher: &Watcher) -> Result<Option<Self>> {
        let module = &exact.lowering.module;
        let symbols = Vec::from_iter(module.symbols());
        let kernels = module
            .iter()
            .filter(|(_, each)| !matches!(each.op.class(), Class::Builtin | Class::View))
            .count();
        let may_gain =
            kernels >= LEAST_KERNELS && symbols.len() <= MOST_SYMBOLS && exact.fallbacks.is_empty();
        let Some(padded) = may_gain.then(|| padded(module, &symbols)).flatten() else {
            return Ok(None);
        };
        let planner = exact.sibling(&Arc::new(Lowering::new(program, &padded.module)?), watcher)?;
        if !planner.fallbacks.is_empty() {
            return Ok(None);
        }
        let launch = RowCopy::launch(program.gpu.architecture());
        let launch = launch.ok_or_else(|| error!(Internal, "there is no kernel that pads"))?;
        let mut built = Kernels::watched(watcher);
        built.build(program, [&launch])?;
        let copier = built.part(&launch)?;
        copier.keep(program);
        let capacity = NonZeroUsize::new(CACHED_KERNELS / kernels).unwrap_or(NonZeroUsize::MIN);
        Ok(Some(Self {
            program: program.clone(),
            lowering: exact.lowering.clone(),
            padded: Arc::new(padded),
            planner,
            symbols,
            copier,
            plans: Mutex::new(LruCache::new(capacity)),
        }))
    }

    fn is_worth_padding(&self, lowered: &Lowered) -> bool {
        rough_run_time(&lowered.nodes) <= MOST_WORK * self.program.gpu.architecture().multiprocessors as f64
    }

    /// The plan for `bindings`, in which the length is `bound`.
    fn new_bucket(&self, bindings: &Bindings, bound: usize) -> Result<Option<PaddedPlan>> {
        // The bound may break a shape rule that the true length does not. The unpadded plan then runs, or gives the error.
        let lowered = self.planner.lowering.lower(bindings).ok();
        let Some(lowered) = lowered.filter(|lowered| self.is_worth_padding(lowered)) else { return Ok(None) };
        let mut plan = self.planner.gpu_plan(&lowered)?;
        plan.runs_before_graphs = 0;
        let can_copy =
            plan.arguments().all(|shape| shape.bytes().is_ok_and(|bytes| (1..1 << 31).contains(&bytes)));
        let steps = self.padded.steps.iter().map(|step| step.as_ref()?.bind(bindings).as_usize()).collect();
        let padded = PaddedPlan { plan, bound, steps, copier: self.copier.clone() };
        Ok((can_copy && !padded.plan.has_fallbacks()).then_some(padded))
    }

    /// The plan that runs at `bindings` in their bucket, if they have one.
    pub fn plan(&self, bindings: &Bindings) -> Result<Option<BucketedPlan>> {
        let Symbol { name, min, max, .. } = &self.padded.length;
        let Some(&length) = bindings.get(name).filter(|length| (min..=max).contains(length)) else {
            return Ok(None);
        };
        let (length, mut bounds) = (length as usize, bindings.clone());
        let bound = bucket(length).next_multiple_of(LEAST_WIDTH).min(*max as usize);
        bounds.insert(name.clone(), bound as i64);
        let key = Vec::from_iter(self.symbols.iter().filter_map(|symbol| bounds.get(&symbol.name).copied()));
        let known = lock(&self.plans).get(&key).cloned();
        let plan = match known {
            Some(plan) => plan,
            None => {
                let plan = self.new_bucket(&bounds, bound)?.map(Arc::new);
                // Dropping a plan is slow, so the evicted one outlives the lock.
                let _evicted = lock(&self.plans).push(key, plan.clone());
                plan
            }
        };
        let Some(bucket) = plan else { return Ok(None) };
        let module = &self.lowering.module;
        let given = module.parameters().map(|(_, parameter)| &parameter.shape);
        let symbolic = given.chain(module.outputs().iter().map(|&id| &module[id].shape));
        let shapes = bucket.shapes(symbolic.map(|shape| shape.dims()), bindings);
        Ok(Some(BucketedPlan {
            bucket,
            padded: self.padded.clone(),
            lowering: self.lowering.clone(),
            bindings: bindings.clone(),
            length,
            shapes,
            specialisation: Specialisation::new(&self.program, &self.lowering, bindings),
        }))
    }

    pub fn forget_bounds(&self) {
        self.planner.forget_bounds();
        lock(&self.plans).clear();
    }
}
