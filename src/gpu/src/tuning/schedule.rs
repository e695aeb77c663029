//! Lets independent branches of a plan run side by side, where that proves quicker than one chain.

use std::time::Duration;

use migraphx_ir::{ErrorKind, Result};

use super::plan_benchmark::PlanBenchmark;
use super::timing::TimingLock;
use crate::cache::Key;
use crate::plan::GpuPlan;
use crate::run::Program;

/// Finding dependencies takes the square of this.
const MOST_STEPS: usize = 2048;
/// Branches get memory of their own only if that takes at most this much more.
const MOST_EXTRA_BYTES: usize = 32 << 20;
/// A fork costs overlap between neighbours, so noise must not choose one.
const WORTHWHILE: f32 = 0.98;

fn times(program: &Program, plans: [&GpuPlan; 2]) -> Result<[Duration; 2]> {
    let benchmark = PlanBenchmark::new(program, plans)?;
    let time = |which| {
        let _lock = TimingLock::take(program)?;
        benchmark.time(which, 3)
    };
    Ok([time(0)?, time(1)?])
}

/// The quicker of `chained` and the plan that `branched` makes. They are timed only if `may_time`.
pub fn choose(
    program: &Program,
    may_time: bool,
    chained: GpuPlan,
    branched: impl FnOnce() -> Result<Option<GpuPlan>>,
) -> Result<GpuPlan> {
    if program.settings.single_chain || chained.steps.len() > MOST_STEPS {
        return Ok(chained);
    }
    let is_modest =
        |plan: &GpuPlan| plan.memory.arena_bytes() <= chained.memory.arena_bytes() + MOST_EXTRA_BYTES;
    let Some(branched) = branched()?.filter(is_modest) else { return Ok(chained) };
    let sizes: Vec<usize> = branched.steps.iter().map(|step| step.value.footprint.bytes).collect();
    let key = Key::of(&["schedule", program.gpu.identity(), &format!("{:?} {sizes:?}", branched.branches)]);
    // One byte, which is 1 if the branches are quicker.
    let choice = match program.store.get(&key) {
        _ if may_time => {
            let [in_line, apart] = match times(program, [&chained, &branched]) {
                Err(why) if why.kind() == ErrorKind::OutOfMemory => return Ok(chained),
                times => times?,
            };
            if program.settings.trace_benchmarking > 0 {
                migraphx_env::trace(format_args!(
                    "One chain: {in_line:.1?}, branches side by side: {apart:.1?}"
                ));
            }
            let choice = [u8::from(apart < in_line.mul_f32(WORTHWHILE))].into();
            program.store.put(key, &choice);
            choice
        }
        Some(choice) => choice,
        None => return Ok(chained),
    };
    if program.is_compiling() {
        program.store.keep(key, choice.clone());
    }
    Ok(if *choice == [1] { branched } else { chained })
}
