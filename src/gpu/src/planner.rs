//! The plans of one segment.
//!
//! A segment without symbols gets one tuned plan. With symbols, new sizes run at once on *generic* kernels, which take
//! sizes as arguments and were built with the program, in an arena that is laid out for upper bounds. Sizes that keep
//! returning get a tuned, *specialised* plan, which is made in the background; `optimals` get theirs when compiling.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use migraphx_gpu_codegen::{FEW_ROWS_LABEL, Problem, Solution, few_rows_sizes, solutions};
use migraphx_ir::{Bindings, Class, ErrorKind, InsId, Module, Op, Result, Symbol, Tensor, Watcher};
use migraphx_runtime::{
    Kernel, KernelChoices, MemoryPlanner, Plan, PlanShapes, Planner, Run, optimal_bindings, sample_bindings,
};

use crate::compile::background;
use crate::compile::kernels::{Kernels, Ready};
use crate::compile::lowering::{Lowered, Lowering, Node};
use crate::lock;
use crate::plan::{GpuPlan, Solutions};
use crate::run::{Holdings, Program};
use crate::tuning::{self, candidates, tuner};

/// Sizes get a graph, and a specialised plan, once they have run this often.
pub const RECURRING: usize = 4;
/// Plans hold no scratch memory, so many can be kept.
const CACHED_PLANS: usize = 64;
/// How many symbols are tried as a product's number of rows. Each costs a few lowerings.
const MOST_SYMBOLS_FOR_ROWS: usize = 8;

/// What a segment's generic plans run.
#[derive(Default)]
struct GenericKernels {
    /// Only ever grows, so that holding this keeps the kernels of every generic plan loaded.
    loaded: Mutex<Kernels>,
    /// The tuned solutions of problems that no symbol touches.
    invariant: HashMap<Problem, Option<Arc<Ready>>>,
}

pub struct GpuPlanner {
    program: Arc<Program>,
    lowering: Arc<Lowering>,
    symbols: Vec<Symbol>,
    generic: Arc<GenericKernels>,
    holdings: Holdings,
    /// Lays out the arena of all generic plans.
    memory: Mutex<MemoryPlanner>,
    optimal: Vec<(Bindings, Arc<GpuPlan>)>,
    fallbacks: BTreeSet<InsId>,
    watcher: Watcher,
}

/// The solutions that other sizes of `problem` may pick. Of several, the last serves only to check the rest.
fn variants(program: &Program, problem: &Problem) -> Vec<Solution> {
    let mut found = solutions(problem, program.gpu.architecture(), usize::MAX);
    found.truncate(found.len().saturating_sub(1).max(1));
    found
}

/// Sizes at which products and attention take their kernels for few rows, which the sample sizes pass over: one symbol
/// is such a number of rows, and the others are least.
fn few_rows_bindings(program: &Program, symbols: &[Symbol]) -> BTreeSet<Bindings> {
    let bind = |chosen: &Symbol, rows: usize| {
        let size = |symbol: &Symbol| {
            let wanted = if symbol.name == chosen.name { rows as i64 } else { 1 };
            (symbol.name.clone(), wanted.clamp(symbol.min, symbol.max))
        };
        Bindings::from_iter(symbols.iter().map(size))
    };
    let forms = [&[2], few_rows_sizes(program.gpu.architecture())].concat();
    let chosen = symbols.iter().take(MOST_SYMBOLS_FOR_ROWS);
    chosen.flat_map(|chosen| forms.iter().map(move |&rows| bind(chosen, rows))).collect()
}

/// Builds the kernels that the sample sizes need. Also gives the instructions that fall back at any of those.
fn build_generic_kernels(
    program: &Program,
    lowering: &Lowering,
    symbols: &[Symbol],
    watcher: &Watcher,
) -> Result<(GenericKernels, BTreeSet<InsId>)> {
    let mut generic = GenericKernels::default();
    let mut sampled: HashMap<Problem, Vec<Solution>> = HashMap::new();
    let mut fallbacks = BTreeSet::new();
    // A sample may be sizes that the model does not accept.
    let samples = sample_bindings(symbols).into_iter().filter_map(|bindings| lowering.lower(&bindings).ok());
    for (number, Lowered { mut nodes, .. }) in samples.enumerate() {
        let varies = |node: &mut Node| node.value.problem.as_ref().is_none_or(Problem::varies);
        for node in nodes.extract_if(.., varies) {
            let Some(problem) = &node.value.problem else {
                fallbacks.insert(node.id);
                continue;
            };
            let found =
                sampled.entry(problem.clone()).or_insert_with_key(|problem| variants(program, problem));
            // With an empty input and a result that is not, the run fails or there is next to nothing to compute.
            if found.is_empty() && problem.inputs.iter().all(|input| input.layout.elements() > 0) {
                fallbacks.insert(node.id);
            }
        }
        if number == 0 {
            for (node, solution) in nodes.iter().zip(tuner::choose(program, &nodes, None, watcher)?.solutions)
            {
                fallbacks.extend(solution.is_none().then_some(node.id));
                generic.invariant.extend(node.value.problem.clone().map(|problem| (problem, solution)));
            }
        }
    }
    if program.settings.builds_on_demand {
        return Ok((generic, fallbacks));
    }
    for bindings in few_rows_bindings(program, symbols) {
        let nodes = lowering.lower(&bindings).map(|lowered| lowered.nodes).unwrap_or_default();
        for problem in nodes.iter().filter_map(|node| node.value.problem.as_ref()) {
            if problem.varies() && matches!(problem.op.class(), Class::Contraction | Class::Attention) {
                let first = |problem: &Problem| solutions(problem, program.gpu.architecture(), 1);
                sampled.entry(problem.clone()).or_insert_with_key(first);
            }
        }
    }
    let mut kernels = Kernels::watched(watcher);
    let spare = || sampled.values().flatten().flat_map(|solution| &solution.spare_launches);
    kernels
        .build(program, sampled.values().flatten().flat_map(|solution| &solution.launches).chain(spare()))?;
    for part in spare().filter_map(|launch| kernels.part(launch).ok()) {
        part.keep(program);
    }
    for solution in sampled.values().flatten() {
        if let Ok(ready) = kernels.ready(program, solution) {
            ready.keep(program);
        }
    }
    generic.loaded = Mutex::new(kernels);
    Ok((generic, fallbacks))
}

/// Whether kernels with the sizes of `node` as constants would save enough to be worth compiling and tuning.
fn gains_from_specialising(node: &Node) -> bool {
    let Some(problem) = node.value.problem.as_ref().filter(|problem| problem.varies()) else { return false };
    // A decoder's kernels for few tokens are the same either way.
    let label = node.value.generic.get().and_then(|ready| Some(ready.as_ref()?.kind.as_str()));
    if matches!(problem.op, Op::CachedAttention(_) | Op::Sample(_)) || label == Some(FEW_ROWS_LABEL) {
        return false;
    }
    // A gather reads only what it gives.
    let skipped = usize::from(matches!(problem.op, Op::Gather(_)));
    let is_tuned = matches!(problem.op.class(), Class::Contraction | Class::Attention | Class::Window);
    let least = if is_tuned { candidates::TINY } else { 1 << 20 };
    problem.operands().skip(skipped).any(|operand| operand.layout.elements() >= least)
}

impl GpuPlanner {
    pub fn new(program: &Arc<Program>, module: &Arc<Module>, watcher: &Watcher) -> Result<Self> {
        let lowering = Arc::new(Lowering::new(program, module)?);
        let symbols = Vec::from_iter(module.symbols());
        let (mut generic, mut fallbacks, mut optimal) = Default::default();
        if !symbols.is_empty() {
            (generic, fallbacks) = build_generic_kernels(program, &lowering, &symbols, watcher)?;
            for bindings in optimal_bindings(&symbols) {
                // Sizes that are each optimal need not fit together.
                if let Ok(lowered) = lowering.lower(&bindings) {
                    let plan = tuning::tuned_plan(program, &lowering, &lowered, watcher)?;
                    Vec::push(&mut optimal, (bindings, Arc::new(plan)));
                }
            }
        }
        let generic = Arc::new(generic);
        Ok(Self {
            program: program.clone(),
            holdings: Arc::new((generic.clone(), lowering.weights.clone())),
            memory: Mutex::new(lowering.memory.clone()),
            lowering,
            symbols,
            generic,
            optimal,
            fallbacks,
            watcher: watcher.clone(),
        })
    }

    fn generic_solutions(&self, nodes: &[Node]) -> Result<Solutions> {
        let mut new: Vec<(&Node, Option<Solution>)> = Vec::new();
        let mut seen = BTreeSet::new();
        for node in nodes.iter().filter(|node| node.value.generic.get().is_none()) {
            let Some(problem) = &node.value.problem else { continue };
            if let Some(tuned) = (!problem.varies()).then(|| self.generic.invariant.get(problem)).flatten() {
                node.value.generic.get_or_init(|| tuned.clone());
            } else if seen.insert(Arc::as_ptr(&node.value)) {
                new.push((node, solutions(problem, self.program.gpu.architecture(), 1).pop()));
            }
        }
        if !new.is_empty() {
            let mut kernels = lock(&self.generic.loaded);
            let launches =
                new.iter().filter_map(|(_, solution)| solution.as_ref()).flat_map(|found| &found.launches);
            kernels.build(&self.program, launches)?;
            for (node, solution) in new {
                let ready = solution.map(|solution| kernels.ready(&self.program, &solution)).transpose()?;
                node.value.generic.get_or_init(|| ready);
            }
        }
        Ok(nodes.iter().map(|node| node.value.generic.get().cloned().flatten()).collect())
    }
}

impl Planner for GpuPlanner {
    fn capacity(&self) -> usize {
        CACHED_PLANS
    }

    fn plan(&self, bindings: &Bindings) -> Result<Box<dyn Plan>> {
        let has_same_sizes = |other: &Bindings| {
            self.symbols.iter().all(|symbol| other.get(&symbol.name) == bindings.get(&symbol.name))
        };
        if let Some((_, plan)) = self.optimal.iter().find(|(sizes, _)| has_same_sizes(sizes)) {
            return Ok(Box::new(DynamicPlan { first: plan.clone(), specialisation: None }));
        }
        let lowered = self.lowering.lower(bindings)?;
        if self.symbols.is_empty() {
            return Ok(Box::new(tuning::tuned_plan(&self.program, &self.lowering, &lowered, &self.watcher)?));
        }
        let solutions = self.generic_solutions(&lowered.nodes)?;
        let mut plan = GpuPlan::new(
            &self.lowering,
            &lowered,
            &solutions,
            &mut lock(&self.memory),
            self.holdings.clone(),
        )?;
        plan.runs_before_graphs = RECURRING - 1;
        let is_worthwhile =
            !self.program.settings.generic_only && lowered.nodes.iter().any(gains_from_specialising);
        let specialisation = is_worthwhile.then(|| Specialisation {
            program: self.program.clone(),
            lowering: self.lowering.clone(),
            bindings: bindings.clone(),
            plan: Arc::default(),
            runs: AtomicUsize::new(0),
            has_started: AtomicBool::new(false),
        });
        Ok(Box::new(DynamicPlan { first: Arc::new(plan), specialisation }))
    }

    fn forget_bounds(&self) {
        lock(&self.memory).forget_bounds();
    }

    fn fallbacks(&self) -> Vec<InsId> {
        self.fallbacks.iter().copied().collect()
    }
}

/// The making of a specialised plan for sizes that may keep returning.
struct Specialisation {
    program: Arc<Program>,
    lowering: Arc<Lowering>,
    bindings: Bindings,
    plan: Arc<OnceLock<GpuPlan>>,
    runs: AtomicUsize,
    has_started: AtomicBool,
}

impl Specialisation {
    fn count_run(&self) {
        let is_due = self.runs.fetch_add(1, Ordering::Relaxed) + 1 >= RECURRING;
        if is_due && !self.has_started.swap(true, Ordering::Relaxed) {
            self.has_started.store(self.start(), Ordering::Relaxed);
        }
    }

    /// False if the background thread is busy.
    fn start(&self) -> bool {
        let (program, lowering, bindings) =
            (self.program.clone(), self.lowering.clone(), self.bindings.clone());
        let (watched, place) = (Arc::downgrade(&self.plan), Arc::downgrade(&self.plan));
        let job = move |watcher: &Watcher| {
            let plan = lowering
                .lower(&bindings)
                .and_then(|lowered| tuning::tuned_plan(&program, &lowering, &lowered, watcher));
            match plan {
                Ok(plan) => {
                    if let Some(place) = place.upgrade() {
                        place.get_or_init(|| plan);
                    }
                    log::debug!("The sizes {bindings:?} have a plan of their own");
                }
                Err(why) if why.kind() == ErrorKind::Cancelled => {}
                Err(why) => log::warn!("The sizes {bindings:?} stay on generic kernels: {why}"),
            }
        };
        background::start(move || watched.strong_count() > 0, job)
    }
}

/// The plan of one set of sizes: the `first` that could be had, until a specialised one is ready.
struct DynamicPlan {
    first: Arc<GpuPlan>,
    specialisation: Option<Specialisation>,
}

impl DynamicPlan {
    fn current(&self) -> &GpuPlan {
        self.specialisation
            .as_ref()
            .and_then(|specialisation| specialisation.plan.get())
            .unwrap_or(&self.first)
    }
}

impl KernelChoices for DynamicPlan {
    fn kernel(&self, id: InsId) -> Option<Kernel> {
        self.current().kernel(id)
    }
}

impl Plan for DynamicPlan {
    fn shapes(&self) -> &PlanShapes {
        self.first.shapes()
    }

    unsafe fn run(&self, run: &mut Run, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        // SAFETY: the caller's promise, and both plans have the same shapes.
        unsafe { self.current().run(run, inputs, outputs)? };
        if let Some(specialisation) = &self.specialisation {
            specialisation.count_run();
        }
        Ok(())
    }
}
