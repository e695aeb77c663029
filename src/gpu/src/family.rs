//! The plans of a module with symbolic sizes.
//!
//! New sizes run at once, on kernels that take sizes as arguments and were built with the program. Sizes that keep
//! returning get a tuned plan of their own, which is made in the background; `optimals` get theirs when compiling.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use migraphx_gpu_codegen::{Problem, Solution, solutions};
use migraphx_ir::{Bindings, ErrorKind, InsId, Module, Result, Symbol, Tensor};
use migraphx_runtime::{Kernel, Plan, Planner, RunOptions};

use crate::device::Owned;
use crate::kernels::{Kernels, Ready};
use crate::lowering::{Lowered, Task, Weights};
use crate::plan::GpuPlan;
use crate::{GpuBackend, background, lock, tuner, weights};

/// Sizes get a plan of their own once they have run this often.
pub const RECURRING: usize = 4;
/// Plans hold no scratch memory, so many can be kept.
const CACHED_PLANS: usize = 64;
const CACHED_SOLUTIONS: usize = 8192;
const MOST_OPTIMALS: usize = 16;
const MOST_SAMPLES: usize = 100;

type Solved = HashMap<Problem, Option<Arc<Ready>>>;

#[derive(Default)]
struct General {
    kernels: Kernels,
    solved: Solved,
}

struct Shared {
    backend: GpuBackend,
    symbolic: Arc<Module>,
    weights: Weights,
    general: Mutex<General>,
}

pub struct Family {
    shared: Arc<Shared>,
    /// The tuned solutions of problems that no symbol touches.
    invariant: Solved,
    optimal: Vec<(Bindings, Arc<GpuPlan>)>,
    symbols: Vec<Symbol>,
}

/// Up to `most` ways to give each of `symbols` one of its `values`. If there are more, then for each position in the
/// lists of values: all symbols have it, or just one has it and the others their first.
fn combinations(symbols: &[Symbol], values: impl Fn(&Symbol) -> Vec<i64>, most: usize) -> Vec<Bindings> {
    let lists: Vec<Vec<i64>> = symbols.iter().map(values).collect();
    let count = lists.iter().fold(1usize, |count, list| count.saturating_mul(list.len()));
    let bind = |position: &mut dyn FnMut(usize) -> usize| -> Bindings {
        let value = |(at, list): (usize, &Vec<i64>)| {
            (symbols[at].name.clone(), list[position(at).min(list.len() - 1)])
        };
        lists.iter().enumerate().map(value).collect()
    };
    if count <= most {
        let digit = |number: usize, at: usize| {
            number / lists[..at].iter().map(Vec::len).product::<usize>() % lists[at].len()
        };
        return (0..count).map(|number| bind(&mut |at| digit(number, at))).collect();
    }
    let longest = lists.iter().map(Vec::len).max().unwrap_or(0);
    let together = (0..longest).map(|position| bind(&mut |_| position));
    let alone =
        (0..lists.len() * longest).map(|n| bind(&mut |at| if at == n / longest { n % longest } else { 0 }));
    let mut seen = BTreeSet::new();
    together.chain(alone).filter(|bindings| seen.insert(bindings.clone())).take(most).collect()
}

/// Sizes that between them need every form of a kernel: a round one, an odd one, one whose successor is round, as
/// after a concatenation, and the least, which may be one and none.
fn telling_sizes(symbol: &Symbol) -> Vec<i64> {
    let (min, max) = (symbol.min.max(1).min(symbol.max), symbol.max);
    let top = max.min(min.max(256));
    let round = [64, 8, 1].map(|unit| top / unit * unit).into_iter().find(|&size| size >= min).unwrap_or(min);
    let mut seen = BTreeSet::new();
    let near = |offset: i64| {
        if round - offset >= min { round - offset } else { round.saturating_add(8 - offset).min(max) }
    };
    [round, near(3), near(1), min, symbol.min].into_iter().filter(|&size| seen.insert(size)).collect()
}

fn optimal_sizes(symbol: &Symbol) -> Vec<i64> {
    let optimals = symbol
        .optimals
        .iter()
        .map(|&size| size as i64)
        .filter(|size| (symbol.min..=symbol.max).contains(size));
    if symbol.min == symbol.max { vec![symbol.min] } else { optimals.collect() }
}

impl Shared {
    fn lower(&self, module: &Module) -> Result<Lowered> {
        Lowered::with_sizes(&self.backend, [&self.symbolic, module], self.weights.clone())
    }

    /// The solutions that other sizes of `problem` may pick. Of several, the last serves only to check the rest.
    fn variants(&self, problem: &Problem) -> Vec<Solution> {
        let mut found = solutions(problem, self.backend.device.architecture(), usize::MAX);
        found.truncate(found.len().saturating_sub(1).max(1));
        found
    }

    /// A plan for `module` alone, tuned on a stream of its own.
    fn special_plan(&self, module: &Module) -> Result<GpuPlan> {
        let stream = Arc::new(Owned::stream(self.backend.device)?);
        let apart = GpuBackend { stream, ..self.backend.clone() };
        let mut plan = apart.tuned_plan(module, &self.lower(module)?)?;
        plan.backend = self.backend.clone();
        Ok(plan)
    }
}

impl Family {
    pub fn new(backend: &GpuBackend, symbolic: &Arc<Module>) -> Result<Self> {
        let weights = weights::on_device(backend, [symbolic; 2], &weights::literals(symbolic))?;
        let shared = Shared {
            backend: backend.clone(),
            symbolic: symbolic.clone(),
            weights,
            general: Mutex::default(),
        };
        let symbols = Vec::from_iter(symbolic.symbols());
        let mut family =
            Self { shared: Arc::new(shared), invariant: Solved::new(), optimal: Vec::new(), symbols };
        family.build_general_kernels()?;
        for bindings in combinations(&family.symbols, optimal_sizes, MOST_OPTIMALS) {
            // Sizes that are each optimal need not fit together.
            if let Ok(module) = symbolic.specialize(&bindings) {
                family.optimal.push((bindings, Arc::new(family.shared.special_plan(&module)?)));
            }
        }
        Ok(family)
    }

    fn build_general_kernels(&mut self) -> Result<()> {
        let (shared, mut sampled) = (&self.shared, HashMap::new());
        let samples = combinations(&self.symbols, telling_sizes, MOST_SAMPLES);
        // A sample may be sizes that the model does not accept.
        let lowered = samples
            .iter()
            .filter_map(|bindings| shared.lower(&shared.symbolic.specialize(bindings).ok()?).ok());
        for (number, mut lowered) in lowered.enumerate() {
            let varies = |task: &mut Task| task.problem.as_ref().is_none_or(Problem::varies);
            for problem in lowered.tasks.extract_if(.., varies).filter_map(|task| task.problem) {
                sampled.entry(problem).or_insert_with_key(|problem| shared.variants(problem));
            }
            if number == 0 {
                let chosen = tuner::choose(&shared.backend, &lowered.tasks, None)?.solutions;
                self.invariant =
                    lowered.tasks.into_iter().filter_map(|task| task.problem).zip(chosen).collect();
            }
        }
        let (kernels, variants) = (&mut lock(&shared.general).kernels, sampled.values().flatten());
        kernels.build(&shared.backend, variants.clone().flat_map(|solution| &solution.launches))?;
        variants
            .filter_map(|solution| kernels.ready(&shared.backend, solution).ok())
            .for_each(|ready| ready.keep(&shared.backend));
        Ok(())
    }

    fn general_plan(&self, module: &Module) -> Result<GpuPlan> {
        let (backend, lowered) = (&self.shared.backend, self.shared.lower(module)?);
        let General { kernels, solved } = &mut *lock(&self.shared.general);
        if solved.len() > CACHED_SOLUTIONS {
            solved.clear();
        }
        let mut new = HashMap::new();
        for task in &lowered.tasks {
            if let Some(problem) = task
                .problem
                .as_ref()
                .filter(|&problem| !solved.contains_key(problem) && !self.invariant.contains_key(problem))
            {
                new.entry(problem)
                    .or_insert_with(|| solutions(problem, backend.device.architecture(), 1).pop());
            }
        }
        kernels.build(backend, new.values().flatten().flat_map(|solution| &solution.launches))?;
        for (problem, solution) in new {
            solved.insert(
                problem.clone(),
                solution.map(|solution| kernels.ready(backend, &solution)).transpose()?,
            );
        }
        let solution = |task: &Task| {
            let problem = task.problem.as_ref()?;
            solved.get(problem).or_else(|| self.invariant.get(problem))?.clone()
        };
        let mut plan =
            GpuPlan::new(backend, module, &lowered, &Vec::from_iter(lowered.tasks.iter().map(solution)), 0)?;
        plan.first_run_records = false;
        Ok(plan)
    }
}

impl Planner for Family {
    fn capacity(&self) -> usize {
        CACHED_PLANS
    }

    fn plan(&self, bindings: &Bindings, module: &Module) -> Result<Box<dyn Plan>> {
        let size = |bindings: &Bindings, symbol: &Symbol| bindings.get(&symbol.name).copied();
        let is_same = |other: &Bindings| {
            self.symbols.iter().all(|symbol| size(other, symbol) == size(bindings, symbol))
        };
        let optimal = self.optimal.iter().find(|(sizes, _)| is_same(sizes)).map(|(_, plan)| plan.clone());
        Ok(Box::new(SizedPlan {
            started: AtomicBool::new(optimal.is_some()),
            first: optimal.map_or_else(|| self.general_plan(module).map(Arc::new), Ok)?,
            special: Arc::default(),
            runs: AtomicUsize::new(0),
            shared: self.shared.clone(),
            bindings: bindings.clone(),
        }))
    }
}

/// The plan of one set of sizes: the `first` that could be had, until a `special` one is ready.
struct SizedPlan {
    first: Arc<GpuPlan>,
    special: Arc<OnceLock<GpuPlan>>,
    started: AtomicBool,
    runs: AtomicUsize,
    shared: Arc<Shared>,
    bindings: Bindings,
}

impl SizedPlan {
    fn current(&self) -> &GpuPlan {
        self.special.get().unwrap_or(&self.first)
    }

    fn start_specialising(&self) -> bool {
        let (shared, bindings) = (self.shared.clone(), self.bindings.clone());
        let (watched, place) = (Arc::downgrade(&self.special), Arc::downgrade(&self.special));
        let job = move || match shared
            .symbolic
            .specialize(&bindings)
            .and_then(|module| shared.special_plan(&module))
        {
            Ok(plan) => {
                if let Some(place) = place.upgrade() {
                    place.get_or_init(|| plan);
                }
                log::debug!("The sizes {bindings:?} have a plan of their own");
            }
            Err(why) if why.kind() == ErrorKind::Cancelled => {}
            Err(why) => {
                log::warn!("The sizes {bindings:?} stay on general kernels: {why}")
            }
        };
        background::start(move || watched.strong_count() > 0, job)
    }
}

impl Plan for SizedPlan {
    fn run(&self, inputs: &[Tensor], outputs: &[Tensor], options: &mut RunOptions) -> Result<Vec<Tensor>> {
        let results = self.current().run(inputs, outputs, options)?;
        if self.runs.fetch_add(1, Ordering::Relaxed) + 1 >= RECURRING
            && !self.started.swap(true, Ordering::Relaxed)
        {
            self.started.store(self.start_specialising(), Ordering::Relaxed);
        }
        Ok(results)
    }

    fn kernel(&self, id: InsId) -> Option<Kernel> {
        self.current().kernel(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn symbol(name: &str, min: i64, max: i64) -> Symbol {
        Symbol { name: name.into(), min, max, optimals: [].into() }
    }

    #[test]
    fn telling_sizes_stay_in_range() {
        let sizes = |min, max| telling_sizes(&symbol("n", min, max));
        assert_eq!(sizes(1, 512), [256, 253, 255, 1]);
        assert_eq!(sizes(1, 8), [8, 5, 7, 1]);
        assert_eq!(sizes(0, 2), [2, 1, 0]);
        assert_eq!(sizes(512, 2048), [512, 517, 519]);
        assert_eq!(sizes(0, 0), [0]);
    }

    #[test]
    fn combinations_are_all_of_them_or_a_spread() {
        let symbols = [symbol("a", 1, 9), symbol("b", 1, 9)];
        let sizes = |most| -> Vec<Vec<i64>> {
            combinations(&symbols, |_| vec![4, 5, 6], most)
                .into_iter()
                .map(|sizes| sizes.into_values().collect())
                .collect()
        };
        assert_eq!(BTreeSet::from_iter(sizes(9)).len(), 9);
        assert_eq!(sizes(6), [[4, 4], [5, 5], [6, 6], [5, 4], [6, 4], [4, 5]]);
        assert!(combinations(&symbols, optimal_sizes, 9).is_empty());
    }
}
