//! The `cpu` target: lowering, kernel choice and execution.
//!
//! [`CpuBackend::prepare`](Backend::prepare) optimises the module and packs its weights, keeping no other
//! copy of them. A plan then holds one kernel of `migraphx-cpu-kernels` for each instruction, and the
//! address of every operand; what has no kernel is evaluated by `migraphx-reference`.
//!
//! This crate may depend on `ir`, `cpu-kernels`, `runtime`, `reference` and `passes`.

mod expression;
mod lower;
mod minifloat;
mod normalization;
mod plan;
mod planner;
mod scalar;
mod weights;
mod widening;

use std::sync::Arc;

pub use migraphx_cpu_kernels::{Cpus, Isa};
use migraphx_ir::{Memory, Module, Result, error};
use migraphx_runtime::{Backend, Plan, Planner, Pool};

/// One compile for the host's processors.
pub struct CpuBackend {
    cpus: Cpus,
    /// Shared by the plans for all sizes, so that a program keeps one arena for each concurrent run.
    arenas: Arc<Pool<plan::Arena>>,
}

impl CpuBackend {
    /// A back end for the instruction set and thread count that the host and the environment give.
    pub fn new() -> Result<Self> {
        // The kernels read these themselves; this records that they are in use.
        ["CPU_THREADS", "CPU_ISA"].into_iter().for_each(|name| drop(migraphx_env::variable(name)));
        Cpus::from_environment().map(Self::for_cpus).map_err(|message| error!(Invalid, "{message}"))
    }

    /// As [`new`](Self::new), with this many threads if any are given.
    pub fn with_threads(threads: Option<usize>) -> Result<Self> {
        let Some(threads) = threads else { return Self::new() };
        migraphx_ir::ensure!(
            (1..=256).contains(&threads),
            "the thread count must be 1 to 256, not {threads}"
        );
        Ok(Self::for_cpus(Cpus { threads, ..Self::new()?.cpus }))
    }

    /// A back end for exactly these processors.
    pub fn for_cpus(cpus: Cpus) -> Self {
        Self { cpus, arenas: Arc::default() }
    }
}

impl Backend for CpuBackend {
    fn argument_memory(&self) -> Memory {
        Memory::Host
    }

    fn prepare(&self, module: &mut Module) -> Result<()> {
        migraphx_passes::optimize(module)?;
        minifloat::widen_factors(module)?;
        weights::pack(self.cpus, module)
    }

    fn plan(&self, module: &Module) -> Result<Box<dyn Plan>> {
        Ok(Box::new(plan::CpuPlan::new(self.cpus, module, self.arenas.clone(), &mut Default::default())?))
    }

    fn planner(&self, _module: &Arc<Module>) -> Result<Option<Box<dyn Planner>>> {
        let (arenas, shared) = (self.arenas.clone(), Default::default());
        Ok(Some(Box::new(planner::CpuPlanner { cpus: self.cpus, arenas, shared })))
    }
}
