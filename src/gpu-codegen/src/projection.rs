//! Projections: one kernel for few rows, and otherwise the kernels of their parts in turn.

use migraphx_ir::op::{Projection, ProjectionPart};
use migraphx_ir::{Class, DType, Layout};

use crate::contraction::{FEW_ROWS_LABEL, FewRows};
use crate::{Architecture, Launch, Operand, Problem, Slot, Solution, Wanted};

/// A part with the buffers that its slots stand for.
struct Step {
    problem: Problem,
    inputs: Vec<Slot>,
    output: Slot,
}

impl Step {
    /// `launch`, which was made for this step alone, with its own workspace from `workspace` on.
    fn placed(&self, mut launch: Launch, workspace: usize) -> Launch {
        for slot in launch.buffers.iter_mut().chain(launch.maps.iter_mut().map(|map| &mut map.slot)) {
            *slot = match *slot {
                Slot::Input(position) => self.inputs[position],
                Slot::Output => self.output,
                Slot::Workspace(offset) => Slot::Workspace(workspace + offset),
                other => other,
            };
        }
        launch
    }
}

/// The steps that carry `parts` out, and the bytes of workspace that the values between them take.
fn steps(problem: &Problem, parts: Vec<ProjectionPart>) -> Option<(Vec<Step>, usize)> {
    let mut values: Vec<(Operand, Slot)> =
        problem.inputs.iter().cloned().zip((0..).map(Slot::Input)).collect();
    let (mut steps, mut bytes, count) = (Vec::new(), 0, parts.len());
    for ProjectionPart { op, inputs } in parts {
        let (operands, inputs): (Vec<Operand>, Vec<Slot>) =
            inputs.iter().map(|&input| values[input].clone()).unzip();
        let mut result = (problem.output.clone(), Slot::Output);
        if steps.len() + 1 < count {
            let shape = op.infer(&Vec::from_iter(operands.iter().map(Operand::shape))).ok()?;
            let dense = Operand::new(shape.dtype(), Layout::row_major(&shape.layout().ok()?.lens));
            result = (Operand { varying: problem.output.varying, ..dense }, Slot::Workspace(bytes));
            bytes += shape.bytes().ok()?.next_multiple_of(256);
        }
        steps.push(Step {
            problem: Problem::new(op, operands, result.0.clone(), problem.fast_math),
            inputs,
            output: result.1,
        });
        values.push(result);
    }
    Some((steps, bytes))
}

/// The solutions of `steps` one after another, under the label of the last.
fn joined(steps: &[Step], solutions: Vec<Solution>, bytes: usize) -> Solution {
    let mut whole = Solution { workspace: bytes, ..Solution::default() };
    for (step, solution) in steps.iter().zip(solutions) {
        whole.launches.extend(solution.launches.into_iter().map(|launch| step.placed(launch, bytes)));
        whole.spare_launches.extend(solution.spare_launches);
        whole.workspace = whole.workspace.max(bytes + solution.workspace);
        whole.label = solution.label;
    }
    whole
}

/// The one kernel, after one for the prologue if it cannot take that.
fn for_few_rows(
    problem: &Problem,
    op: &Projection,
    architecture: &Architecture,
    dtypes: &[DType],
) -> Option<Solution> {
    let whole = |problem: &Problem| {
        Some(Solution::single(FEW_ROWS_LABEL, FewRows::of(problem, architecture)?.launch()?))
    };
    whole(problem).or_else(|| {
        let prologue = op.parts(dtypes).into_iter().next().filter(|_| op.prologue_inputs > 0)?;
        let others = (1..dtypes.len()).filter(|input| !op.further_inputs().contains(input));
        let rest = Projection {
            block: op.block,
            gated: op.gated,
            epilogue: op.epilogue.clone(),
            ..Projection::default()
        };
        let rest =
            ProjectionPart { op: rest.into(), inputs: [dtypes.len()].into_iter().chain(others).collect() };
        let (steps, bytes) = steps(problem, vec![prologue, rest])?;
        let product = whole(&steps[1].problem)?;
        let norm = crate::solve(&steps[0].problem, architecture, Wanted::Best(1)).pop()?;
        Some(joined(&steps, vec![norm, product], bytes))
    })
}

pub(crate) fn solve(
    problem: &Problem,
    op: &Projection,
    architecture: &Architecture,
    wanted: Wanted,
) -> Option<Vec<Solution>> {
    let dtypes = Vec::from_iter(problem.inputs.iter().map(|input| input.dtype));
    if let Some(solution) = for_few_rows(problem, op, architecture, &dtypes) {
        return Some(vec![solution]);
    }
    let (steps, bytes) = steps(problem, op.parts(&dtypes))?;
    let (last, earlier) = steps.split_last()?;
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
        Some(joined(&steps, solutions, bytes))
    };
    crate::solve(&last.problem, architecture, wanted).into_iter().map(with_earlier).collect()
}
