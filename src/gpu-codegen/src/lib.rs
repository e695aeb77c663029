//! GPU kernel source, generated without a device.
//!
//! A [`Problem`] is one instruction with every size and stride known. [`solutions`] gives the ways to carry it out,
//! most promising first. Each is a few [`Launch`]es of header-free source in which those sizes are constants,
//! or, if the problem says that they [vary](Operand::varying), arguments.
//!
//! Invariants:
//! - Source holds only numbers and this crate's own words: no name from a model reaches it.
//! - Templates in `kernels/` use only what a dialect's prelude defines; those in `kernels/cuda/` and `kernels/hip/` are
//!   one vendor's own.
//! - Every kernel calls `await_inputs` before it writes anything or reads anything but constants.
//!
//! This crate may depend on `ir`.

mod access;
mod attention;
pub mod checks;
mod contraction;
mod epilogue;
mod expression;
mod library;
mod lines;
mod movement;
mod packing;
mod pointwise;
mod problem;
mod reduce;
mod sizes;
mod source;
mod window;

use migraphx_ir::Op;

pub use contraction::{delegated, library_for};
pub use library::{
    LIBRARY_WORKSPACE, Library, LibraryCall, LibraryConvolution, LibraryMatrix, LibraryProduct, LibraryWork,
};
pub use packing::Packing;
pub use problem::{
    ALIGNMENT, Architecture, Dialect, Hints, Launch, Operand, Problem, Slot, Solution, TensorMap,
    TensorMapMode,
};
pub use window::is_depthwise;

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
    if problem.output.layout.elements() == 0 && problem.output.dtype.size() > 0 {
        return vec![Solution { label: "empty".into(), launches: Vec::new(), library: None, workspace: 0 }];
    }
    let has_empty_input = problem.inputs.iter().any(|input| input.layout.elements() == 0);
    if problem.operands().any(|operand| operand.dtype.size() == 0)
        || (has_empty_input && !matches!(problem.op, Op::Concat(_)))
    {
        return Vec::new();
    }
    let found = match &problem.op {
        Op::Pointwise(op) => pointwise::solve(problem, &op.body, architecture).map(|only| vec![only]),
        Op::FusedReduce(op) => reduce::solve(problem, op, architecture, wanted),
        Op::Pooling(op) => window::pool(problem, op, architecture, wanted),
        Op::FusedConvolution(op) if is_depthwise(op, &problem.inputs[1].shape()) => {
            window::convolve(problem, op, architecture, wanted)
        }
        Op::FusedConvolution(_) | Op::FusedDot(_) | Op::BlockDot(_) => {
            contraction::solve(problem, architecture, wanted)
        }
        Op::Attention(op) => attention::solve(problem, op, architecture, wanted),
        Op::ArgMax(_) | Op::ArgMin(_) | Op::PrefixScanSum(_) => {
            lines::solve(problem, architecture).map(|only| vec![only])
        }
        Op::Iota(_) => pointwise::count(problem, architecture).map(|only| vec![only]),
        _ => movement::solve(problem, architecture).map(|only| vec![only]),
    };
    found.unwrap_or_default()
}

impl Wanted<'_> {
    /// The wanted ones of `ranked` and `simplest`. Among several, the last place goes to `simplest`.
    fn shortlist<T: PartialEq>(
        self,
        mut ranked: Vec<T>,
        simplest: T,
        label: impl Fn(&T) -> String,
    ) -> Vec<T> {
        match self {
            Self::Labelled(wanted) => ranked
                .into_iter()
                .chain([simplest])
                .find(|choice| label(choice) == wanted)
                .into_iter()
                .collect(),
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
