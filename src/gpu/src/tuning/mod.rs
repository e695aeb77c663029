//! Chooses kernels, and the order in which they run, by timing them.

pub mod benchmark;
pub mod budget;
mod candidates;
pub mod dumps;
pub mod end_to_end;
mod plan_benchmark;
mod schedule;
pub mod timing;
pub mod tuner;

use migraphx_ir::{Result, Watcher};

use crate::compile::lowering::{Lowered, Lowering};
use crate::plan::{GpuPlan, Solutions};
use crate::run::Program;

/// A plan whose kernels have the sizes of `lowered` as constants.
pub fn tuned_plan(
    program: &Program,
    lowering: &Lowering,
    lowered: &Lowered,
    watcher: &Watcher,
) -> Result<GpuPlan> {
    let chained =
        |solutions: &Solutions| GpuPlan::specialised(lowering, lowered, solutions, lowering.memory.clone());
    let chosen = tuner::choose(program, &lowered.nodes, Some(&chained), watcher)?;
    let branched = || crate::plan::branches::branched_plan(lowering, lowered, &chosen.solutions);
    schedule::choose(program, chosen.any_timed, chained(&chosen.solutions)?, branched)
}
