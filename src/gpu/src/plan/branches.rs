//! Finds the kernels of a plan that may run side by side.

use std::ops::Range;

use migraphx_ir::{InsId, Result};

use super::{GpuPlan, Solutions, Spot, Work, spot_of};
use crate::compile::lowering::{Lowered, Lowering};
use crate::driver::chain;

/// Branches of up to this many steps get memory of their own.
const REUSE_DISTANCE: usize = 6;

/// Bytes of the arena, or with a position of that argument.
type Extent = (Option<usize>, Range<usize>);

fn extent(spot: Spot, bytes: usize) -> Option<Extent> {
    match spot {
        _ if bytes == 0 => None,
        Spot::Fixed(_) | Spot::Status => None,
        Spot::Arena(offset) => Some((None, offset..offset + bytes)),
        Spot::Argument(position, offset) => Some((Some(position), offset..offset + bytes)),
    }
}

fn overlap(some: &[Extent], others: &[Extent]) -> bool {
    let meet = |(a, x): &Extent, (b, y): &Extent| a == b && x.start < y.end && y.start < x.end;
    some.iter().any(|one| others.iter().any(|other| meet(one, other)))
}

/// One step's kernels, and the memory that they touch.
struct Accesses {
    kernels: Range<usize>,
    reads: Vec<Extent>,
    writes: Vec<Extent>,
}

impl Accesses {
    fn conflicts_with(&self, other: &Self) -> bool {
        overlap(&self.writes, &other.reads)
            || overlap(&self.writes, &other.writes)
            || overlap(&self.reads, &other.writes)
    }
}

/// Those of each step; `None` if one is a fallback or a library's call.
fn accesses(lowering: &Lowering, lowered: &Lowered, plan: &GpuPlan) -> Option<Vec<Accesses>> {
    if !plan.kernels.iter().all(|part| part.is_kernel()) {
        return None;
    }
    let touched = |id: InsId| {
        extent(
            spot_of(plan.memory.location(id), plan.shapes.inputs.len(), None),
            lowered.value(id).ok()?.shape.bytes().ok()?,
        )
    };
    let mut all = Vec::new();
    for step in &plan.steps {
        let Work::Kernels(kernels, solution) = &step.work else { return None };
        let inputs = &lowering.module[step.id].inputs;
        let footprint = &step.value.footprint;
        let mut writes = Vec::from_iter(extent(step.result, footprint.bytes));
        let updated = step.further_results.iter().zip(&footprint.updated_bytes);
        writes.extend(updated.filter_map(|(&spot, &bytes)| extent(spot, bytes)));
        writes.extend(extent(Spot::Arena(plan.memory.workspace(step.id)), solution.workspace));
        // A caller may pass the input's own memory for the result.
        writes
            .extend(step.value.op.updated_inputs().iter().filter_map(|&position| touched(inputs[position])));
        let mut reads = Vec::from_iter(inputs.iter().copied().filter_map(touched));
        if let Some(problem) = &step.value.problem
            && let Some(image) = problem.inputs.first().filter(|image| image.moments.is_some())
        {
            let spot = spot_of(plan.memory.location(inputs[0]), plan.shapes.inputs.len(), None);
            reads.extend(extent(spot, image.bytes_in(&problem.op)));
        }
        all.push(Accesses { kernels: kernels.clone(), reads, writes });
    }
    Some(all)
}

/// The fewest waits that keep each of `kernels` kernels after those whose memory it shares.
fn dependencies(steps: &[Accesses], kernels: usize) -> Vec<Vec<usize>> {
    let mut order = chain(kernels);
    // For each step, which of the earlier ones it comes after.
    let mut ancestors: Vec<Vec<bool>> = Vec::new();
    for (position, step) in steps.iter().enumerate() {
        let (mut is_ancestor, mut waits) = (vec![false; position], Vec::new());
        for (at, earlier) in steps[..position].iter().enumerate().rev() {
            if !is_ancestor[at] && !earlier.kernels.is_empty() && earlier.conflicts_with(step) {
                waits.push(earlier.kernels.end - 1);
                is_ancestor[at] = true;
                for (own, inherited) in is_ancestor.iter_mut().zip(&ancestors[at]) {
                    *own |= inherited;
                }
            }
        }
        if !step.kernels.is_empty() {
            order[step.kernels.start] = waits;
        }
        ancestors.push(is_ancestor);
    }
    order
}

/// The plan whose independent branches run side by side, if it has any.
pub fn branched_plan(
    lowering: &Lowering,
    lowered: &Lowered,
    solutions: &Solutions,
) -> Result<Option<GpuPlan>> {
    let memory = lowering.memory.with_reuse_distance(&lowering.module, REUSE_DISTANCE);
    let mut plan = GpuPlan::specialised(lowering, lowered, solutions, memory)?;
    let order = accesses(lowering, lowered, &plan).map(|steps| dependencies(&steps, plan.kernels.len()));
    plan.branches = order.filter(|order| *order != chain(plan.kernels.len()));
    Ok(plan.branches.is_some().then_some(plan))
}
