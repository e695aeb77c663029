//! GPU kernel source, generated without a device.
//!
//! A [`Problem`] is one instruction with every size and stride known. [`solutions`] gives the ways to carry it out,
//! most promising first. Each is a few [`Launch`]es of source in which those sizes are constants,
//! or, if the problem says that they [vary](Operand::varying), arguments.
//!
//! Invariants:
//! - Source holds only numbers and this crate's own words: no name from a model reaches it.
//! - Templates in `kernels/` use only what a dialect's prelude defines; those in `kernels/cuda/` and `kernels/hip/` are
//!   one vendor's own.
//! - Every kernel calls `await_inputs` or `await_predecessor` before it writes anything or reads anything but constants.
//!
//! This crate may depend on `ir`.

mod amd;
mod architecture;
mod attention;
mod chains;
pub mod checks;
mod contraction;
mod fourier;
mod indexing;
mod launch;
mod library;
mod lines;
mod moments;
mod packing;
mod pointwise;
mod problem;
mod recurrent;
mod reduce;
mod solution;
mod sorting;
mod source;
mod window;

use migraphx_ir::{Expr, Op};

use crate::chains::{normalized_dot, pointwise_depthwise, projection};
use crate::indexing::{
    constants, movement, pooling_indices, roi_align, scatter, update_slice, weighted_gather,
};
use crate::sorting::{sample, selection, suppression};
use crate::window::Window;
pub use architecture::{Architecture, Dialect};
pub use contraction::{FEW_ROWS_LABEL, delegated, few_rows_sizes, library_for};
pub use indexing::row_copies::RowCopy;
pub use launch::{Hints, Launch, Slot, TensorMap, TensorMapMode};
pub use library::{
    LIBRARY_WORKSPACE, Library, LibraryCall, LibraryConvolution, LibraryMatrix, LibraryProduct, LibraryWork,
};
pub use moments::moments_between;
pub use packing::{Packing, is_depthwise, right_factors};
pub use problem::{ALIGNMENT, Moments, Operand, Problem};
pub use solution::Solution;

/// Up to `limit` ways to carry `problem` out, most promising first; none if it has no kernel.
///
/// Where there are several, the last is the simplest, against which a tuner checks the others.
pub fn solutions(problem: &Problem, architecture: &Architecture, limit: usize) -> Vec<Solution> {
    solve(problem, architecture, Wanted::Best(limit))
}

/// The one of all [`solutions`] that has `label`.
pub fn solution_labelled(problem: &Problem, architecture: &Architecture, label: &str) -> Option<Solution> {
    solve(problem, architecture, Wanted::Labelled(label)).into_iter().find(|solution| solution.label == label)
}

/// Which solutions are worth writing the source of.
#[derive(Clone, Copy)]
enum Wanted<'a> {
    Best(usize),
    Labelled(&'a str),
}

fn solve(problem: &Problem, architecture: &Architecture, wanted: Wanted) -> Vec<Solution> {
    let is_empty = |operand: &Operand| operand.layout.elements() == 0;
    if problem.operands().any(|operand| operand.dtype.size() == 0) {
        return Vec::new();
    }
    if is_empty(&problem.output) && problem.further_outputs.iter().all(is_empty) {
        return vec![Solution { label: "empty".into(), ..Solution::default() }];
    }
    let takes_empty_inputs = (!problem.op.updated_inputs().is_empty()
        && !matches!(problem.op, Op::Sample(_)))
        || matches!(problem.op, Op::Concat(_) | Op::Recurrent(_) | Op::Unique(_) | Op::NonMaxSuppression(_));
    if problem.inputs.iter().any(is_empty) && !takes_empty_inputs {
        return Vec::new();
    }
    let found = match &problem.op {
        Op::FusedReduce(op) => reduce::solve(problem, op, architecture, wanted),
        Op::Pooling(op) => Window::pooling(problem, op, architecture).and_then(|window| window.solve(wanted)),
        Op::FusedConvolution(op) if is_depthwise(op, &problem.inputs[1].shape()) => {
            Window::depthwise(problem, op, architecture).and_then(|window| window.solve(wanted))
        }
        Op::FusedConvolution(_) | Op::FusedDot(_) | Op::FusedBlockDot(_) | Op::UpsampledConvolution(_) => {
            contraction::solve(problem, architecture, wanted)
        }
        Op::Projection(op) => projection::solve(problem, op, architecture, wanted),
        Op::NormalizedDot(op) => normalized_dot::solve(problem, op, architecture, wanted),
        Op::PointwiseDepthwise(_) => pointwise_depthwise::solve(problem, architecture, wanted),
        Op::Attention(op) => attention::solve(problem, op, architecture, wanted),
        _ => only_solution(problem, architecture).map(|only| vec![only]),
    };
    found.unwrap_or_default()
}

/// The solution of a problem that has nothing to tune.
fn only_solution(problem: &Problem, architecture: &Architecture) -> Option<Solution> {
    match &problem.op {
        Op::Pointwise(op) => pointwise::solve(problem, &op.body, architecture),
        Op::BitCast(_) => pointwise::solve(problem, &Expr::identity(problem.inputs[0].dtype), architecture),
        Op::Iota(_) => pointwise::count(problem, architecture),
        Op::ArgMax(_) | Op::ArgMin(_) | Op::PrefixScanSum(_) | Op::PrefixScan(_) => {
            lines::solve(problem, architecture)
        }
        Op::DimensionValues(op) => constants::sizes(problem, op, architecture),
        Op::RandomUniform(op) => constants::random(problem, op, architecture),
        Op::ScatterElements(_) | Op::ScatterNd(_) => scatter::solve(problem, architecture),
        Op::UpdateSlice(op) => update_slice::solve(problem, op, architecture),
        Op::CachedAttention(op) => attention::solve_cached(problem, op, architecture),
        Op::Sample(_) => sample::solve(problem, architecture),
        Op::RoiAlign(op) => roi_align::solve(problem, op, architecture),
        Op::WeightedGather(op) => weighted_gather::solve(problem, op, architecture),
        Op::Dft(op) => fourier::solve(problem, op, architecture),
        Op::PoolingIndices(op) => pooling_indices::solve(problem, op, architecture),
        Op::Recurrent(op) => recurrent::solve(problem, op, architecture),
        Op::TopK(op) => selection::top_k(problem, op, architecture),
        Op::NonZero(_) => selection::non_zero(problem, architecture),
        Op::Unique(op) => selection::unique(problem, op, architecture),
        Op::NonMaxSuppression(op) => suppression::solve(problem, op, architecture),
        _ => movement::solve(problem, architecture),
    }
}

impl Wanted<'_> {
    /// The wanted ones of `ranked`.
    fn among<T>(self, ranked: Vec<T>, label: impl Fn(&T) -> String) -> Vec<T> {
        match self {
            Self::Labelled(wanted) => {
                Vec::from_iter(ranked.into_iter().find(|choice| label(choice) == wanted))
            }
            Self::Best(limit) => ranked.into_iter().take(limit).collect(),
        }
    }

    /// The wanted ones of `ranked` and `simplest`. Among several, the last place goes to `simplest`.
    fn shortlist<T: PartialEq>(
        self,
        mut ranked: Vec<T>,
        simplest: T,
        label: impl Fn(&T) -> String,
    ) -> Vec<T> {
        match self {
            Self::Labelled(_) => {
                ranked.push(simplest);
                self.among(ranked, label)
            }
            Self::Best(1) if !ranked.is_empty() => vec![ranked.swap_remove(0)],
            Self::Best(limit) => {
                ranked.retain(|choice| *choice != simplest);
                ranked.truncate(limit - 1);
                ranked.push(simplest);
                ranked
            }
        }
    }
}
