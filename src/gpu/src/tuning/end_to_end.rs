//! Decides between solutions by the time of the whole plan.
//!
//! Timed alone, a kernel finds its weights in L2 and overlaps only with itself. Among its real neighbours another one
//! may be quicker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use migraphx_ir::{ErrorKind, Result, Watcher};

use super::budget::rough_run_time;
use super::plan_benchmark::PlanBenchmark;
use super::timing::TimingLock;
use crate::compile::kernels::Ready;
use crate::compile::lowering::Node;
use crate::compile::progress::Progress;
use crate::lock;
use crate::plan::{GpuPlan, Solutions};
use crate::run::Program;

/// A change must be quicker this many times before it is slower that many, which chance does once in a hundred tries.
const TIMES_QUICKER: usize = 9;
const TIMES_SLOWER: usize = 2;
/// The time that one compile may spend, on all its segments.
const BUDGET: Duration = Duration::from_secs(10);

/// The [rough time](rough_run_time) up to which a plan is tuned end to end by default. A short kernel's time depends
/// much on how it overlaps with its neighbours, and a short plan is cheap to time many times over.
const SHORT_RUN: f64 = 500.0;

/// Whether the plan of `nodes` is to be tuned end to end.
pub fn is_wanted(program: &Program, nodes: &[Node]) -> bool {
    // In the background, timing whole plans would hold the program's runs back for too long.
    program.is_compiling() && (program.options.exhaustive_tune || rough_run_time(nodes) <= SHORT_RUN)
}

/// Makes the segment's plan from a solution for each node.
pub type Planning<'a> = &'a dyn Fn(&Solutions) -> Result<GpuPlan>;

/// The nodes that have one problem, and its solutions in the order of their times alone.
pub struct Shortlist {
    pub nodes: Vec<usize>,
    pub candidates: Vec<Arc<Ready>>,
}

fn is_quicker(program: &Program, changed: &GpuPlan, best: &GpuPlan) -> Result<bool> {
    let benchmark = PlanBenchmark::new(program, [changed, best])?;
    let (mut quicker, mut slower) = (0, 0);
    while quicker < TIMES_QUICKER && slower < TIMES_SLOWER {
        let _lock = TimingLock::take(program)?;
        let mut times = [Duration::ZERO; 2];
        // They take turns to go first, since the device's clock drifts.
        let first = (quicker + slower) % 2;
        for which in [first, 1 - first] {
            times[which] = benchmark.time(which, 1)?;
        }
        if times[0] < times[1] {
            quicker += 1;
        } else {
            slower += 1;
        }
    }
    Ok(quicker == TIMES_QUICKER)
}

/// The position of the best candidate of each of `shortlists`, starting from `solutions`, which has their first.
/// Every second candidate is tried before any third, while the budget lasts.
pub fn best_candidates(
    program: &Program,
    plan: Planning,
    mut solutions: Solutions,
    shortlists: &[Shortlist],
    watcher: &Watcher,
) -> Result<Vec<usize>> {
    let changes_of = |(at, list): (usize, &Shortlist)| (1..list.candidates.len()).map(move |rank| (rank, at));
    let mut changes = Vec::from_iter(shortlists.iter().enumerate().flat_map(changes_of));
    changes.sort();
    let spent = &program.end_to_end_time;
    let mut progress = Progress::new(watcher, "end-to-end tuning", changes.len());
    let mut ranks = vec![0; shortlists.len()];
    let mut best = plan(&solutions)?;
    for (done, &(rank, at)) in (1..).zip(&changes).take_while(|_| *lock(spent) < BUDGET) {
        let began = Instant::now();
        let mut changed = solutions.clone();
        for &node in &shortlists[at].nodes {
            changed[node] = Some(shortlists[at].candidates[rank].clone());
        }
        let changed_plan = plan(&changed)?;
        match is_quicker(program, &changed_plan, &best) {
            Ok(true) => (ranks[at], best, solutions) = (rank, changed_plan, changed),
            Err(why) if why.kind() != ErrorKind::OutOfMemory => return Err(why),
            _ => {}
        }
        *lock(spent) += began.elapsed();
        progress.reach(done)?;
    }
    Ok(ranks)
}
