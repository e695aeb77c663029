//! Plans a segment for each set of sizes, keeping what the last plan made where nothing changed.

use std::sync::Arc;

use migraphx_cpu_kernels::Cpus;
use migraphx_ir::{Bindings, InsId, Module, Result};
use migraphx_runtime::{CacheLock, MemoryPlanner, Plan, Planner, Pool, sample_bindings};

use crate::chains;
use crate::kernel_cache::{KernelCache, does_work};
use crate::lower::lower;
use crate::plan::{Arena, CpuPlan};
use crate::widening::Widening;

/// How many sets of sizes keep their plan. A plan holds no weights and no scratch.
const CACHED_PLANS: usize = 32;

/// What one plan leaves for the next.
#[derive(Default)]
struct State {
    /// The segment at the sizes last planned, which is quicker to adapt than to make again.
    sized: Option<Module>,
    kernels: KernelCache,
    memory: Option<MemoryPlanner>,
}

pub(crate) struct CpuPlanner {
    cpus: Cpus,
    segment: Arc<Module>,
    /// The [candidates](chains::candidates) for one kernel.
    chains: Vec<Vec<InsId>>,
    arenas: Arc<Pool<Arena>>,
    state: CacheLock<State>,
}

impl CpuPlanner {
    pub(crate) fn new(cpus: Cpus, segment: &Arc<Module>, arenas: Arc<Pool<Arena>>) -> Self {
        Self {
            cpus,
            segment: segment.clone(),
            chains: chains::candidates(segment),
            arenas,
            state: CacheLock::default(),
        }
    }
}

impl Planner for CpuPlanner {
    fn capacity(&self) -> usize {
        CACHED_PLANS
    }

    fn plan(&self, bindings: &Bindings) -> Result<Box<dyn Plan>> {
        let state = &mut *self.state.lock();
        let earlier = state.sized.take().unwrap_or_else(|| Module::clone(&self.segment));
        let sized = state.sized.insert(self.segment.respecialize(earlier, bindings)?);
        // Tensors of sizes are literals only in the sized module.
        let memory =
            state.memory.take().map_or_else(|| MemoryPlanner::with_groups(sized, &self.chains), Ok)?;
        let memory = state.memory.insert(memory);
        let (arenas, segment) = (self.arenas.clone(), self.segment.clone());
        Ok(Box::new(CpuPlan::new(
            self.cpus,
            segment,
            sized,
            &self.chains,
            arenas,
            &mut state.kernels,
            memory,
        )?))
    }

    fn forget_bounds(&self) {
        self.state.lock().memory = None;
    }

    fn fallbacks(&self) -> Vec<InsId> {
        let samples = sample_bindings(&Vec::from_iter(self.segment.symbols()));
        let Some(sized) = samples.iter().find_map(|bindings| self.segment.specialize(bindings).ok()) else {
            return Vec::new();
        };
        let widening = Widening::none(&sized);
        // An input that is empty at these sizes says nothing about the others, and costs the reference nothing.
        let has_data = |id: InsId| sized[id].inputs.iter().all(|&input| !sized[input].shape.elements().is(0));
        sized
            .ids()
            .filter(|&id| {
                does_work(&sized, id) && has_data(id) && lower(self.cpus, &sized, &widening, id).is_none()
            })
            .collect()
    }
}
