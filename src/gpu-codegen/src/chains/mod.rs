//! Operators that stand for several in a row. Each runs as one kernel where there is one for it, or as the kernels of its
//! parts in turn.

pub(crate) mod normalized_dot;
pub(crate) mod pointwise_depthwise;
pub(crate) mod projection;

use migraphx_ir::op::ChainPart;

use crate::{Launch, Operand, Problem, Slot, Solution, Wanted};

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

/// The parts of a problem, each as a problem of its own.
struct Steps {
    each: Vec<Step>,
    /// The workspace that the values between them take.
    bytes: usize,
}

fn parts_of(problem: &Problem) -> Option<Vec<ChainPart>> {
    problem.op.parts(&Vec::from_iter(problem.inputs.iter().map(Operand::shape)))
}

impl Steps {
    fn new(problem: &Problem, parts: Vec<ChainPart>) -> Option<Self> {
        let mut values: Vec<(Operand, Slot)> =
            problem.inputs.iter().cloned().zip((0..).map(Slot::Input)).collect();
        let (mut each, mut bytes, count) = (Vec::new(), 0, parts.len());
        for ChainPart { op, inputs, is_kept } in parts {
            let (operands, inputs): (Vec<Operand>, Vec<Slot>) =
                inputs.iter().map(|&input| values[input].clone()).unzip();
            let mut result = (problem.output.clone(), Slot::Output);
            if is_kept {
                result = (problem.further_outputs.first()?.clone(), Slot::FurtherOutput(0));
            } else if each.len() + 1 < count {
                let shape = op.infer(&Vec::from_iter(operands.iter().map(Operand::shape))).ok()?;
                let dense = Operand::new(shape.dtype(), shape.layout().ok()?.clone());
                result = (Operand { varying: problem.output.varying, ..dense }, Slot::Workspace(bytes));
                bytes += shape.bytes().ok()?.next_multiple_of(256);
            }
            each.push(Step {
                problem: Problem::new(op, operands, result.0.clone(), problem.fast_math),
                inputs,
                output: result.1,
            });
            values.push(result);
        }
        Some(Self { each, bytes })
    }

    /// `solutions`, one for each step, one after another and under the label of the last.
    fn joined(&self, solutions: impl IntoIterator<Item = Solution>) -> Solution {
        let mut whole = Solution { workspace: self.bytes, ..Solution::default() };
        for (step, solution) in self.each.iter().zip(solutions) {
            whole
                .launches
                .extend(solution.launches.into_iter().map(|launch| step.placed(launch, self.bytes)));
            whole.spare_launches.extend(solution.spare_launches);
            whole.workspace = whole.workspace.max(self.bytes + solution.workspace);
            whole.label = solution.label;
        }
        whole
    }
}

/// The wanted ones of two lists, taken from each in turn. Of several, the last stays that of `in_parts`, the simplest.
fn interleaved(
    whole: Vec<Solution>,
    mut in_parts: Vec<Solution>,
    whole_first: bool,
    wanted: Wanted,
) -> Vec<Solution> {
    let Wanted::Best(limit) = wanted else { return [whole, in_parts].concat() };
    let simplest = in_parts.pop_if(|_| limit > 1);
    let mut all = whole;
    for (rank, solution) in in_parts.into_iter().enumerate() {
        all.insert(all.len().min(2 * rank + usize::from(whole_first)), solution);
    }
    all.truncate(limit - usize::from(simplest.is_some()));
    all.extend(simplest);
    all
}
