//! Plans that run at once, on kernels that take sizes as arguments and were built with the program.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use migraphx_gpu_codegen::{Problem, Solution, few_rows_sizes, solutions};
use migraphx_ir::{Bindings, Class, InsId, Result, Symbol, Watcher};
use migraphx_runtime::{MemoryPlanner, sample_bindings};

use super::specialisation::{DynamicPlan, RECURRING};
use crate::compile::kernels::{Kernels, Ready};
use crate::compile::lowering::{Lowered, Lowering, Node};
use crate::lock;
use crate::plan::{GpuPlan, LatestRun, Solutions};
use crate::run::{Holdings, Program};
use crate::tuning::tuner;

/// How many symbols are tried as a product's number of rows. Each costs a few lowerings.
const MOST_SYMBOLS_FOR_ROWS: usize = 8;

/// What a segment's generic plans run.
struct GenericKernels {
    /// Only ever grows, so that holding this keeps the kernels of every generic plan loaded.
    loaded: Mutex<Kernels>,
    /// The tuned solutions of problems that no symbol touches.
    invariant: Mutex<HashMap<Problem, Option<Arc<Ready>>>>,
}

/// Makes the generic plans of one segment.
pub struct GenericPlanner {
    program: Arc<Program>,
    pub lowering: Arc<Lowering>,
    kernels: Arc<GenericKernels>,
    holdings: Holdings,
    /// Lays out the arena of all the plans.
    memory: Mutex<MemoryPlanner>,
    latest_run: LatestRun,
    /// The instructions that fall back at any of the sample sizes.
    pub fallbacks: BTreeSet<InsId>,
}

/// The solutions that other sizes of `problem` may pick. Of several, the last serves only to check the rest.
fn variants(program: &Program, problem: &Problem) -> Vec<Solution> {
    let mut found = solutions(problem, program.gpu.architecture(), usize::MAX);
    found.truncate(found.len().saturating_sub(1).max(1));
    found
}

/// Sizes at which products and attention take their kernels for few rows, which the sample sizes pass over: one symbol
/// is such a number of rows, and the others are least. For two rows the others are also 3, as a batch may be.
fn few_rows_bindings(program: &Program, symbols: &[Symbol]) -> BTreeSet<Bindings> {
    let bind = |chosen: &Symbol, (rows, others): (usize, i64)| {
        let size = |symbol: &Symbol| {
            let wanted = if symbol.name == chosen.name { rows as i64 } else { others };
            (symbol.name.clone(), wanted.clamp(symbol.min, symbol.max))
        };
        Bindings::from_iter(symbols.iter().map(size))
    };
    let mut forms = vec![(2, 1), (2, 3)];
    forms.extend(few_rows_sizes(program.gpu.architecture()).iter().map(|&rows| (rows, 1)));
    let chosen = symbols.iter().take(MOST_SYMBOLS_FOR_ROWS);
    chosen.flat_map(|chosen| forms.iter().map(move |&form| bind(chosen, form))).collect()
}

/// Adds the kernels that the sample sizes need to `generic`. Gives the instructions that fall back at any of those.
fn build_generic_kernels(
    program: &Program,
    lowering: &Lowering,
    generic: &GenericKernels,
    watcher: &Watcher,
) -> Result<BTreeSet<InsId>> {
    let symbols = &Vec::from_iter(lowering.module.symbols());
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
            let mut invariant = lock(&generic.invariant);
            nodes.retain(|node| {
                node.value.problem.as_ref().is_none_or(|problem| !invariant.contains_key(problem))
            });
            for (node, solution) in nodes.iter().zip(tuner::choose(program, &nodes, None, watcher)?.solutions)
            {
                fallbacks.extend(solution.is_none().then_some(node.id));
                invariant.extend(node.value.problem.clone().map(|problem| (problem, solution)));
            }
        }
    }
    if program.settings.builds_on_demand {
        return Ok(fallbacks);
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
    let mut kernels = lock(&generic.loaded);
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
    Ok(fallbacks)
}

impl GenericPlanner {
    pub fn new(program: &Arc<Program>, lowering: &Arc<Lowering>, watcher: &Watcher) -> Result<Self> {
        let kernels =
            GenericKernels { loaded: Mutex::new(Kernels::watched(watcher)), invariant: Mutex::default() };
        Self::with_kernels(program, lowering, Arc::new(kernels), watcher)
    }

    /// The planner of another form of this one's segment. The two share their kernels.
    pub fn sibling(&self, lowering: &Arc<Lowering>, watcher: &Watcher) -> Result<Self> {
        Self::with_kernels(&self.program, lowering, self.kernels.clone(), watcher)
    }

    fn with_kernels(
        program: &Arc<Program>,
        lowering: &Arc<Lowering>,
        kernels: Arc<GenericKernels>,
        watcher: &Watcher,
    ) -> Result<Self> {
        let fallbacks = build_generic_kernels(program, lowering, &kernels, watcher)?;
        Ok(Self {
            program: program.clone(),
            lowering: lowering.clone(),
            holdings: Arc::new((kernels.clone(), lowering.weights.clone())),
            memory: Mutex::new(lowering.memory.clone()),
            kernels,
            latest_run: LatestRun::default(),
            fallbacks,
        })
    }

    pub fn plan(&self, bindings: &Bindings) -> Result<DynamicPlan> {
        let lowered = self.lowering.lower(bindings)?;
        let plan = self.gpu_plan(&lowered)?;
        Ok(DynamicPlan::generic(plan, &self.program, &self.lowering, bindings, &lowered.nodes))
    }

    /// A plan for sizes that may never run, and so must not enlarge the arena of the others.
    pub fn plan_ahead(&self, bindings: &Bindings) -> Result<DynamicPlan> {
        let (lowered, memory) = (self.lowering.lower(bindings)?, lock(&self.memory).clone());
        let mut plan = self.plan_in(&Mutex::new(memory), &lowered)?;
        plan.record_ahead(&self.program)?;
        Ok(DynamicPlan::generic(plan, &self.program, &self.lowering, bindings, &lowered.nodes))
    }

    pub fn gpu_plan(&self, lowered: &Lowered) -> Result<GpuPlan> {
        self.plan_in(&self.memory, lowered)
    }

    fn plan_in(&self, memory: &Mutex<MemoryPlanner>, lowered: &Lowered) -> Result<GpuPlan> {
        let solutions = self.solutions(&lowered.nodes)?;
        let mut plan =
            GpuPlan::new(&self.lowering, lowered, &solutions, &mut lock(memory), self.holdings.clone())?;
        plan.runs_before_graphs = RECURRING - 1;
        plan.latest_run = Some(self.latest_run.clone());
        Ok(plan)
    }

    pub fn forget_bounds(&self) {
        lock(&self.memory).forget_bounds();
    }

    fn solutions(&self, nodes: &[Node]) -> Result<Solutions> {
        let mut new: Vec<(&Node, Option<Solution>)> = Vec::new();
        let mut seen = BTreeSet::new();
        for node in nodes.iter().filter(|node| node.value.generic.get().is_none()) {
            let Some(problem) = &node.value.problem else { continue };
            let tuned = (!problem.varies()).then(|| lock(&self.kernels.invariant).get(problem).cloned());
            if let Some(tuned) = tuned.flatten() {
                node.value.generic.get_or_init(|| tuned);
            } else if seen.insert(Arc::as_ptr(&node.value)) {
                new.push((node, solutions(problem, self.program.gpu.architecture(), 1).pop()));
            }
        }
        if !new.is_empty() {
            let mut kernels = lock(&self.kernels.loaded);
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
