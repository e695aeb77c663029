//! Projections, which are one kernel for few rows.

use migraphx_ir::Class;
use migraphx_ir::op::{ChainPart, Projection};

use super::{Step, Steps, parts_of};
use crate::contraction::{FEW_ROWS_LABEL, FewRows};
use crate::{Architecture, Problem, Solution, Wanted};

/// The one kernel, after one for the prologue if it cannot take that.
fn for_few_rows(problem: &Problem, op: &Projection, architecture: &Architecture) -> Option<Solution> {
    let whole = |problem: &Problem| {
        Some(Solution::single(FEW_ROWS_LABEL, FewRows::of(problem, architecture)?.launch()?))
    };
    whole(problem).or_else(|| {
        let prologue = parts_of(problem)?.into_iter().next().filter(|_| op.prologue_inputs > 0)?;
        let count = problem.inputs.len();
        let others = (1..count).filter(|input| !op.further_inputs().contains(input));
        let rest = Projection {
            block: op.block,
            gated: op.gated,
            epilogue: op.epilogue.clone(),
            ..Projection::default()
        };
        let steps =
            Steps::new(problem, vec![prologue, ChainPart::new(rest, [count].into_iter().chain(others))])?;
        let product = whole(&steps.each[1].problem)?;
        let norm = crate::solve(&steps.each[0].problem, architecture, Wanted::Best(1)).pop()?;
        Some(steps.joined([norm, product]))
    })
}

pub(crate) fn solve(
    problem: &Problem,
    op: &Projection,
    architecture: &Architecture,
    wanted: Wanted,
) -> Option<Vec<Solution>> {
    if let Some(solution) = for_few_rows(problem, op, architecture) {
        return Some(vec![solution]);
    }
    let steps = Steps::new(problem, parts_of(problem)?)?;
    let (last, earlier) = steps.each.split_last()?;
    let with_earlier = |product: Solution| {
        // The gate has the sizes of the product, so the same kernel suits it.
        let solution = |step: &Step| {
            let is_gate = step.problem.op.class() == Class::Contraction;
            let same = is_gate
                .then(|| crate::solution_labelled(&step.problem, architecture, &product.label))
                .flatten();
            same.or_else(|| crate::solve(&step.problem, architecture, Wanted::Best(1)).pop())
        };
        let mut solutions = earlier.iter().map(solution).collect::<Option<Vec<_>>>()?;
        solutions.push(product);
        Some(steps.joined(solutions))
    };
    crate::solve(&last.problem, architecture, wanted).into_iter().map(with_earlier).collect()
}
