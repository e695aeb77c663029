//! The plans of one segment.
//!
//! A segment without symbols gets one tuned plan. With symbols, new sizes run at once on *generic* kernels, which take
//! sizes as arguments and were built with the program, in an arena that is laid out for upper bounds. Where the segment
//! can be padded, the lengths of a bucket share one such plan. Sizes that keep returning get a tuned, *specialised* plan,
//! which is made in the background; `optimals` get theirs when compiling.

mod bucketed;
mod buckets;
mod generic;
mod lookahead;
pub mod specialisation;

use std::sync::Arc;

use migraphx_ir::{Bindings, InsId, Module, Result, Symbol, Watcher};
use migraphx_runtime::{Plan, Planner, optimal_bindings};

use self::buckets::Buckets;
use self::generic::GenericPlanner;
use self::lookahead::Lookahead;
use self::specialisation::DynamicPlan;
use crate::compile::lowering::Lowering;
use crate::plan::GpuPlan;
use crate::run::Program;
use crate::tuning::tuned_plan;

/// Plans hold no scratch memory, so many can be kept.
const CACHED_PLANS: usize = 64;

pub struct GpuPlanner {
    program: Arc<Program>,
    lowering: Arc<Lowering>,
    symbols: Vec<Symbol>,
    /// `None` without symbols.
    generic: Option<Arc<Lookahead>>,
    buckets: Option<Buckets>,
    optimal: Vec<(Bindings, Arc<GpuPlan>)>,
    watcher: Watcher,
}

impl GpuPlanner {
    pub fn new(program: &Arc<Program>, module: &Arc<Module>, watcher: &Watcher) -> Result<Self> {
        let lowering = Arc::new(Lowering::new(program, module)?);
        let symbols = Vec::from_iter(module.symbols());
        let (mut generic, mut buckets, mut optimal) = (None, None, Vec::new());
        if !symbols.is_empty() {
            let planner = GenericPlanner::new(program, &lowering, watcher)?;
            // An eager compile builds no kernel that does not run.
            let builds_ahead = !program.settings.builds_on_demand;
            if builds_ahead {
                buckets = Buckets::new(program, &planner, watcher)?;
            }
            generic = Some(Arc::new(Lookahead::new(planner, &symbols, builds_ahead)));
            for bindings in optimal_bindings(&symbols) {
                // Sizes that are each optimal need not fit together.
                if let Ok(lowered) = lowering.lower(&bindings) {
                    optimal.push((bindings, Arc::new(tuned_plan(program, &lowering, &lowered, watcher)?)));
                }
            }
        }
        Ok(Self {
            program: program.clone(),
            lowering,
            symbols,
            generic,
            buckets,
            optimal,
            watcher: watcher.clone(),
        })
    }
}

impl Planner for GpuPlanner {
    fn capacity(&self) -> usize {
        CACHED_PLANS
    }

    fn plan(&self, bindings: &Bindings) -> Result<Box<dyn Plan>> {
        let has_same_sizes = |other: &Bindings| {
            self.symbols.iter().all(|symbol| other.get(&symbol.name) == bindings.get(&symbol.name))
        };
        if let Some((_, plan)) = self.optimal.iter().find(|(sizes, _)| has_same_sizes(sizes)) {
            return Ok(Box::new(DynamicPlan::specialised(plan.clone())));
        }
        let Some(generic) = &self.generic else {
            let lowered = self.lowering.lower(bindings)?;
            return Ok(Box::new(tuned_plan(&self.program, &self.lowering, &lowered, &self.watcher)?));
        };
        if let Some(buckets) = &self.buckets
            && let Some(plan) = buckets.plan(bindings)?
        {
            return Ok(Box::new(plan));
        }
        Ok(Box::new(generic.plan(bindings)?))
    }

    fn forget_bounds(&self) {
        self.generic.iter().for_each(|generic| generic.forget_bounds());
        self.buckets.iter().for_each(Buckets::forget_bounds);
    }

    fn fallbacks(&self) -> Vec<InsId> {
        self.generic.iter().flat_map(|generic| generic.planner.fallbacks.iter().copied()).collect()
    }
}
