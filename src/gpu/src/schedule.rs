//! Lets independent branches of a plan run side by side, where that proves quicker than one chain.

use std::ops::Range;
use std::time::Duration;

use migraphx_ir::{ErrorKind, Result};

use crate::GpuBackend;
use crate::plan::{GpuPlan, Spot, Work};
use crate::rehearsal::Stage;
use crate::store::Key;
use crate::trial::Turn;

/// Finding dependencies takes the square of this.
const MOST_STEPS: usize = 2048;
/// Branches of up to this many steps get memory of their own, if that takes at most this much more.
const LINGER: usize = 6;
const MOST_EXTRA_BYTES: usize = 32 << 20;
/// A fork costs overlap between neighbours, so noise must not choose one.
const WORTHWHILE: f32 = 0.98;

/// For each kernel, those that it waits for.
pub type Order = Vec<Vec<usize>>;

pub fn chain(kernels: usize) -> Order {
    (0..kernels).map(|position| position.checked_sub(1).into_iter().collect()).collect()
}

/// Bytes of the arena, or with a position of that argument.
pub type Extent = (Option<usize>, Range<usize>);

pub fn extent(spot: Spot, bytes: usize) -> Option<Extent> {
    match spot {
        Spot::Fixed(_) => None,
        Spot::Arena(offset) => Some((None, offset..offset + bytes)),
        Spot::Argument(position, offset) => Some((Some(position), offset..offset + bytes)),
    }
}

fn overlap(some: &[Extent], others: &[Extent]) -> bool {
    let meet = |(a, x): &Extent, (b, y): &Extent| a == b && x.start < y.end && y.start < x.end;
    some.iter().any(|one| others.iter().any(|other| meet(one, other)))
}

/// The fewest waits that keep each kernel after those whose memory it shares; `None` if that is a chain.
fn branches(plan: &GpuPlan) -> Option<Order> {
    plan.kernels.iter().all(|part| part.is_kernel()).then_some(())?;
    let (mut order, mut ancestors) = (chain(plan.kernels.len()), Vec::<Vec<bool>>::new());
    for (position, step) in plan.steps.iter().enumerate() {
        let Work::Kernels(own, _) = &step.work else { return None };
        let (mut follows, mut waits) = (vec![false; position], Vec::new());
        for (at, earlier) in plan.steps[..position].iter().enumerate().rev() {
            if let Work::Kernels(theirs, _) = &earlier.work
                && !follows[at]
                && !theirs.is_empty()
                && (overlap(&earlier.writes, &step.reads)
                    || overlap(&earlier.writes, &step.writes)
                    || overlap(&earlier.reads, &step.writes))
            {
                waits.push(theirs.end - 1);
                follows[at] = true;
                follows.iter_mut().zip(&ancestors[at]).for_each(|(own, inherited)| *own |= inherited);
            }
        }
        if !own.is_empty() {
            order[own.start] = waits;
        }
        ancestors.push(follows);
    }
    (order != chain(plan.kernels.len())).then_some(order)
}

fn times(backend: &GpuBackend, plans: [&GpuPlan; 2]) -> Result<[Duration; 2]> {
    let stage = Stage::new(backend, plans)?;
    let time = |plan| {
        let (rehearsal, _turn) = (stage.rehearse(plan)?, Turn::take(backend)?);
        rehearsal.time(3)
    };
    Ok([time(plans[0])?, time(plans[1])?])
}

/// What `plan` gives with its branches apart, if it has any.
pub fn branched(plan: impl Fn(usize) -> Result<GpuPlan>) -> Result<Option<GpuPlan>> {
    let mut plan = plan(LINGER)?;
    plan.branches = branches(&plan);
    Ok(plan.branches.is_some().then_some(plan))
}

/// The quicker of a chain and branches, where `plan` lets memory linger so long. They are timed only if `may_time`.
pub fn choose(
    backend: &GpuBackend,
    may_time: bool,
    plan: impl Fn(usize) -> Result<GpuPlan>,
) -> Result<GpuPlan> {
    let chained = plan(0)?;
    if backend.settings.single_chain || chained.steps.len() > MOST_STEPS {
        return Ok(chained);
    }
    let is_modest = |branched: &GpuPlan| branched.arena_bytes <= chained.arena_bytes + MOST_EXTRA_BYTES;
    let Some(branched) = branched(plan)?.filter(is_modest) else { return Ok(chained) };
    let sizes: Vec<_> = branched.steps.iter().map(|step| &step.writes).collect();
    let key =
        Key::of(&["schedule", backend.device.identity(), &format!("{:?} {sizes:?}", branched.branches)]);
    let verdict = match backend.store.get(&key) {
        _ if may_time => {
            let [in_line, apart] = match times(backend, [&chained, &branched]) {
                Err(why) if why.kind() == ErrorKind::OutOfMemory => return Ok(chained),
                times => times?,
            };
            if backend.settings.trace_benchmarking > 0 {
                migraphx_env::trace(format_args!(
                    "One chain: {in_line:.1?}, branches side by side: {apart:.1?}"
                ));
            }
            let verdict = [u8::from(apart < in_line.mul_f32(WORTHWHILE))].into();
            backend.store.put(key, &verdict);
            verdict
        }
        Some(verdict) => verdict,
        None => return Ok(chained),
    };
    if backend.is_compiling() {
        backend.store.keep(key, verdict.clone());
    }
    Ok(if *verdict == [1] { branched } else { chained })
}
