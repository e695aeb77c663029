//! The solutions that tuning chooses among: ours, and those of the vendor's libraries.

use migraphx_gpu_codegen::{Problem, Solution, delegated, library_for, solution_labelled, solutions};

use super::budget::{TINY, largest_operand};
use crate::run::Program;

/// How many solutions of a problem are dumped, or timed exhaustively, the one that checks the others included.
const DUMPED: usize = 5;
const EXHAUSTIVE: usize = 24;
/// How many of a library's methods join them.
const QUICK_METHODS: usize = 2;
const EXHAUSTIVE_METHODS: usize = 4;
/// With fewer elements than this in every operand, a quick tuning does not spend a second on loading a library.
const SMALL: usize = 1 << 17;

/// The solution of `problem` that has `label`, if this process can run it.
pub fn labelled(program: &Program, problem: &Problem, label: &str) -> Option<Solution> {
    match library_for(problem).filter(|(_, name)| label.starts_with(name)) {
        Some(_) => from_libraries(program, problem, EXHAUSTIVE_METHODS)
            .into_iter()
            .find(|solution| solution.label == label),
        None => solution_labelled(problem, program.gpu.architecture(), label),
    }
}

fn from_libraries(program: &Program, problem: &Problem, methods: usize) -> Vec<Solution> {
    let found: Vec<_> =
        (0..methods).map_while(|method| delegated(problem, program.gpu.architecture(), method)).collect();
    let is_usable =
        |library| !program.settings.disabled_libraries.contains(&library) && program.gpu.has_library(library);
    if !found.is_empty() && library_for(problem).is_some_and(|(library, _)| is_usable(library)) {
        found
    } else {
        Vec::new()
    }
}

/// The solutions of `problem` that are worth timing, where a quick tuning has a `budget` for so many of ours. Of several,
/// the last serves to check the others.
pub fn candidates(program: &Program, problem: &Problem, budget: usize) -> Vec<Solution> {
    let (largest, quick) =
        (largest_operand(problem), if program.dump_folder().is_some() { DUMPED } else { budget });
    let (limit, methods) = match program.options.exhaustive_tune {
        _ if largest < TINY || program.settings.skip_benchmarking => (1, 0),
        true => (EXHAUSTIVE, EXHAUSTIVE_METHODS),
        // A library must first have packed weights unpacked, and then seldom wins.
        false if largest < SMALL || problem.inputs.iter().any(|input| input.packed) => (quick, 0),
        false => (quick, QUICK_METHODS),
    };
    let mut found = solutions(problem, program.gpu.architecture(), limit);
    if let Some(simplest) = found.len().checked_sub(1).filter(|&others| others > 0) {
        found.splice(simplest..simplest, from_libraries(program, problem, methods));
    }
    found
}
