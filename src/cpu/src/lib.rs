//! The `cpu` target: lowering, kernel choice and execution.
//!
//! [`CpuBackend`] optimises each segment and packs the weights, keeping no other
//! copy of them. A plan then holds one kernel of `migraphx-cpu-kernels` for each instruction, and the
//! address of every operand; what has no kernel is evaluated by `migraphx-reference`.
//!
//! This crate may depend on `ir`, `cpu-kernels`, `runtime`, `reference` and `passes`.

mod chains;
mod evaluate;
mod expression;
mod kernel_cache;
mod lower;
mod minifloat;
mod normalization;
mod peak;
mod plan;
mod planner;
mod scalar;
mod softmax;
mod weights;
mod widening;

use std::sync::Arc;

use migraphx_cpu_kernels::MAX_THREADS;
pub use migraphx_cpu_kernels::{Cpus, Isa};
use migraphx_ir::{Module, Result, ensure, error};
use migraphx_passes::{Context, Evaluator};
use migraphx_runtime::{Backend, HostContext, HostMemory, Planner, Pool, RunContext, Stream};
pub use peak::{peak_bytes, peak_operations};

/// The processors that the host and the environment give, with this many threads if any are given.
fn host_cpus(threads: Option<usize>) -> Result<Cpus> {
    // The kernels read these variables themselves; this records that they are in use.
    for name in ["CPU_THREADS", "CPU_ISA"] {
        migraphx_env::variable(name);
    }
    let cpus = Cpus::from_environment().map_err(|message| error!(Invalid, "{message}"))?;
    let threads = threads.unwrap_or(cpus.threads);
    ensure!(
        (1..=MAX_THREADS).contains(&threads),
        "the thread count must be 1 to {MAX_THREADS}, not {threads}"
    );
    Ok(Cpus { threads, ..cpus })
}

/// Folds constants with this target's kernels, on this many threads if any are given.
pub fn constant_evaluator(threads: Option<usize>) -> Result<Evaluator> {
    let cpus = host_cpus(threads)?;
    Ok(Arc::new(move |op, inputs| evaluate::evaluate(cpus, op, inputs)))
}

/// One compile for the host's processors.
pub struct CpuBackend {
    cpus: Cpus,
    fast_math: bool,
    passes: Context,
    /// Shared by the plans for all sizes, so that a program keeps one arena for each concurrent run.
    arenas: Arc<Pool<plan::Arena>>,
    memory: HostMemory,
}

impl CpuBackend {
    /// A back end for the host's instruction set, with this many threads if any are given.
    pub fn new(threads: Option<usize>, fast_math: bool, passes: Context) -> Result<Self> {
        Ok(Self { fast_math, passes, ..Self::for_cpus(host_cpus(threads)?) })
    }

    /// A back end for exactly these processors, with the default settings.
    pub fn for_cpus(cpus: Cpus) -> Self {
        Self {
            cpus,
            fast_math: true,
            passes: Context::default(),
            arenas: Arc::default(),
            memory: HostMemory::default(),
        }
    }
}

impl Backend for CpuBackend {
    fn simplify(&self, module: &mut Module) -> Result<()> {
        migraphx_passes::simplify(module, &self.passes)
    }

    fn optimize(&self, segment: &mut Module) -> Result<()> {
        migraphx_passes::optimize(segment, &self.passes)?;
        minifloat::widen_factors(segment)
    }

    fn store_weights(&self, segments: &mut [&mut Module]) -> Result<()> {
        weights::pack(self.cpus, self.fast_math, segments)
    }

    fn planner(&self, segment: &Arc<Module>) -> Result<Box<dyn Planner>> {
        self.passes.watcher().report("plan", 0, 1)?;
        Ok(Box::new(planner::CpuPlanner::new(self.cpus, segment, self.arenas.clone())))
    }

    fn begin_run(&self, _stream: Option<Stream>) -> Result<Box<dyn RunContext>> {
        Ok(Box::new(HostContext::new(&self.memory)))
    }
}
