//! Shares a quick tuning's kernels out among a segment's problems.
//!
//! A cold compile takes as long as NVRTC needs to parse its kernels, which it does one at a time. So their number is
//! bounded, and the problems that take most of a run get most of them.

use migraphx_gpu_codegen::{Operand, Problem};
use migraphx_ir::Class;

use crate::compile::lowering::Node;

/// The kernels of one segment, if that leaves at least [`LEAST_SPARE`] beyond one for each problem.
const KERNELS: usize = 88;
const LEAST_SPARE: usize = 36;
/// By rank, what one more candidate saves on average, for each kernel that it takes and as a share of the problem's time.
/// The second candidate takes two, since the simplest comes with it.
const GAINS: [f64; 7] = [0.02, 0.012, 0.007, 0.004, 0.003, 0.002, 0.001];
/// With fewer elements than this in every operand, any kernel takes about as long as its launch.
pub const TINY: usize = 1 << 14;

pub fn largest_operand(problem: &Problem) -> usize {
    problem.operands().map(|operand| operand.layout.elements()).max().unwrap_or(0)
}

/// A rough time on a large card, in microseconds: the launch, and then the arithmetic or the bytes.
fn rough_time(problem: &Problem) -> f64 {
    let inputs = Vec::from_iter(problem.inputs.iter().map(Operand::shape));
    let steps = migraphx_reference::work(&problem.op, &inputs, &problem.output.shape());
    let bytes: usize = problem.operands().map(|operand| operand.bytes_in(&problem.op)).sum();
    2.0 + (steps as f64 / 2.5e8).max(bytes as f64 / 3e6)
}

/// The sum of the rough times of `nodes`, in microseconds on a large card.
pub fn rough_run_time(nodes: &[Node]) -> f64 {
    nodes.iter().filter_map(|node| node.value.problem.as_ref()).map(rough_time).sum()
}

/// How many candidates beyond the first are worth trying.
fn most_further(problem: &Problem) -> usize {
    match problem.op.class() {
        _ if largest_operand(problem) < TINY => 0,
        Class::Contraction => GAINS.len(),
        Class::Attention | Class::Window => 3,
        Class::Reduce => 1,
        _ => 0,
    }
}

/// How many solutions to build of each of `problems`, each of which comes with the number of its instructions.
///
/// It depends on no cache, so a second compile asks for just what the first has left there.
pub fn limits(problems: &[(&Problem, usize)]) -> Vec<usize> {
    let mut bids = Vec::new();
    for (position, &(problem, count)) in problems.iter().enumerate().filter(|(_, (_, count))| *count > 0) {
        let time = count as f64 * rough_time(problem);
        bids.extend(GAINS[..most_further(problem)].iter().map(|gain| (gain * time, position)));
    }
    bids.sort_by(|a, b| b.0.total_cmp(&a.0));
    let (mut limits, mut spare) =
        (vec![1; problems.len()], KERNELS.saturating_sub(problems.len()).max(LEAST_SPARE));
    for (_, position) in bids {
        let kernels = if limits[position] == 1 { 2 } else { 1 };
        let Some(left) = spare.checked_sub(kernels) else { break };
        limits[position] += kernels;
        spare = left;
    }
    limits
}

#[cfg(test)]
mod tests {
    use migraphx_ir::op::FusedDot;
    use migraphx_ir::{DType, Layout};

    use super::*;

    fn product(side: usize) -> Problem {
        let operand = Operand::new(DType::F32, Layout::row_major(&[side, side]));
        Problem::new(FusedDot::default().into(), vec![operand.clone(); 2], operand, true)
    }

    #[test]
    fn few_problems_are_all_tuned_and_of_many_those_that_take_longest() {
        let [tiny, small, large] = [100, 256, 4096].map(product);
        assert_eq!(limits(&[(&tiny, 1), (&small, 1), (&large, 1)]), [1, 9, 9]);

        let found = limits(&[vec![(&small, 1); 60], vec![(&large, 1), (&small, 100)]].concat());
        assert_eq!(found[59..], [1, 9, 9]);
        assert_eq!(found.iter().sum::<usize>(), found.len() + LEAST_SPARE);
    }
}
