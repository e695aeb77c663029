//! A product of normalised rows, which on Hopper may be one kernel.

use migraphx_ir::op::NormalizedDot;

use super::{Steps, interleaved, parts_of};
use crate::{Architecture, Problem, Solution, Wanted, contraction};

pub(crate) fn solve(
    problem: &Problem,
    op: &NormalizedDot,
    architecture: &Architecture,
    wanted: Wanted,
) -> Option<Vec<Solution>> {
    let steps = Steps::new(problem, parts_of(problem)?)?;
    let [norm, product] = &steps.each[..] else { return None };
    let norm = crate::solve(&norm.problem, architecture, Wanted::Best(1)).pop()?;
    let products = crate::solve(&product.problem, architecture, wanted);
    let in_parts = products.into_iter().map(|product| steps.joined([norm.clone(), product])).collect();
    // The product has the chain's operands in the same places.
    let of_plain_rows = Problem { op: product.problem.op.clone(), ..problem.clone() };
    let whole = contraction::solve_normalizing(&of_plain_rows, op, architecture, wanted);
    Some(interleaved(whole.unwrap_or_default(), in_parts, true, wanted))
}
