//! Chooses a solution for each problem: from a cache, by the heuristic alone, or by timing a few.

use std::collections::HashMap;
use std::sync::Arc;

use log::Level;
use migraphx_gpu_codegen::{Launch, Problem, Solution, solutions};
use migraphx_ir::{ErrorKind, Result, Watcher};

use super::benchmark::{self, Benchmark};
use super::candidates::{candidates, labelled};
use super::end_to_end::{self, Planning, Shortlist};
use super::{budget, dumps};
use crate::cache::Key;
use crate::cache::problems::{self, Choices};
use crate::compile::kernels::{Kernels, Ready};
use crate::compile::lowering::Node;
use crate::compile::progress::Progress;
use crate::plan::Solutions;
use crate::run::Program;

/// A solution that is slower alone by more than this factor is not tried end to end.
const CLOSE: f32 = 1.5;
/// The cost model's first choice counts as taking this share of its time, so that noise does not overrule it.
const HEAD_START: f32 = 0.98;

/// Where a task's first candidate, which is the one that runs, was chosen.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// By the cost model alone.
    Guessed,
    /// By the problem cache's file, or by a loaded dump.
    Filed,
    /// By an earlier compile, whose result is in a cache.
    Remembered,
    Timed,
    /// By the task at this position, which has the same key.
    Shared(usize),
}

/// The tuning of one distinct problem, with the candidates that have not been ruled out.
struct Task<'a> {
    key: String,
    problem: Problem,
    node: &'a Node,
    candidates: Vec<Solution>,
    origin: Origin,
}

pub struct Chosen {
    pub solutions: Solutions,
    pub any_timed: bool,
}

/// Where the caches keep the choice for the problem with `key`.
fn choice_key(key: &str, exhaustive: bool) -> Key {
    Key::of(&["choice", key, if exhaustive { "exhaustive" } else { "quick" }])
}

impl<'a> Task<'a> {
    /// It has no candidates yet.
    fn new(program: &Program, node: &'a Node, problem: &Problem, earlier: &[Self]) -> Self {
        let key = problems::key(problem, program.gpu.identity());
        let origin =
            earlier.iter().position(|other| other.key == key).map_or(Origin::Guessed, Origin::Shared);
        Self { key, problem: problem.fixed(), node, candidates: Vec::new(), origin }
    }

    fn find_candidates(&mut self, program: &Program, filed: &Choices, budget: usize) {
        let pinned = dumps::pinned_label(program);
        let named = pinned
            .as_ref()
            .or(filed.get(&self.key))
            .and_then(|label| labelled(program, &self.problem, label));
        let known =
            named.map(|solution| (vec![solution], Origin::Filed)).or_else(|| self.remembered(program));
        (self.candidates, self.origin) =
            known.unwrap_or_else(|| (candidates(program, &self.problem, budget), Origin::Guessed));
    }

    /// A choice as the caches hold it. Another build may write other kernels under a label, so it has their digest,
    /// unless it stands for a bucket of sizes.
    fn record(&self, solution: &Solution, origin: Origin) -> Arc<[u8]> {
        let is_exact = !self.node.value.problem.as_ref().is_some_and(Problem::varies);
        let sources = solution.launches.iter().filter(|_| is_exact).map(Launch::text);
        let sources: Vec<String> = sources.collect();
        let basis = if origin == Origin::Guessed { "guessed" } else { "timed" };
        format!(
            "{}\n{}\n{basis}",
            solution.label,
            Key::of(&Vec::from_iter(sources.iter().map(String::as_str)))
        )
        .into_bytes()
        .into()
    }

    fn remembered(&self, program: &Program) -> Option<(Vec<Solution>, Origin)> {
        // Skip the shared caches: with these settings the choice must not depend on what an earlier compile measured.
        let is_alone = program.settings.skip_benchmarking || program.dump_folder().is_some();
        [true, program.options.exhaustive_tune].into_iter().find_map(|exhaustive| {
            let key = choice_key(&self.key, exhaustive);
            let held = if is_alone { program.store.kept(&key) } else { program.store.get(&key) }?;
            let solution = labelled(program, &self.problem, str::from_utf8(&held).ok()?.lines().next()?)?;
            let origin = [Origin::Remembered, Origin::Guessed]
                .into_iter()
                .find(|&origin| self.record(&solution, origin) == held)?;
            Some((vec![solution], origin))
        })
    }

    /// Keeps the candidates that are right and close to the fastest, by time, unless there is no room to find out.
    fn time_candidates(&mut self, program: &Program, kernels: &Kernels) -> Result<()> {
        let Some(simplest) = self.candidates.last() else { return Ok(()) };
        let mut benchmark = match Benchmark::new(
            program,
            kernels,
            &self.problem,
            &self.node.constants,
            simplest,
            program.settings.sampling,
        ) {
            Err(why) if why.kind() == ErrorKind::OutOfMemory => return Ok(()),
            benchmark => benchmark?,
        };
        let trace = |level: usize, line: std::fmt::Arguments| {
            if program.settings.trace_benchmarking >= level {
                migraphx_env::trace(line);
            }
        };
        trace(1, format_args!("Benchmarking {}: {} configs", self.problem.op.name(), self.candidates.len()));
        trace(2, format_args!("Problem: {}", problems::describe(&self.problem)));
        let (mut times, mut failure) = (Vec::new(), None);
        for (position, solution) in self.candidates.iter().enumerate() {
            trace(2, format_args!("Benchmarking solution: {}", solution.label));
            for launch in &solution.launches {
                trace(3, format_args!("{}", launch.text()));
            }
            match benchmark.measure(solution) {
                Ok(time) => {
                    trace(2, format_args!("{:.5}ms", time.as_secs_f64() * 1e3));
                    times.push((if position == 0 { time.mul_f32(HEAD_START) } else { time }, position));
                }
                Err(why) => {
                    trace(2, format_args!("No binary"));
                    let is_declined = matches!(why.kind(), ErrorKind::Unsupported | ErrorKind::OutOfMemory);
                    let level = if is_declined { Level::Debug } else { Level::Warn };
                    log::log!(level, "Discarding the GPU kernel {}: {why}", solution.label);
                    failure = Some(why);
                }
            }
        }
        drop(benchmark);
        times.sort();
        let Some(&(least, _)) = times.first() else { return failure.map_or(Ok(()), Err) };
        times.retain(|&(time, _)| time <= least.mul_f32(CLOSE).max(least));
        self.candidates = times.into_iter().map(|(_, position)| self.candidates[position].clone()).collect();
        self.origin = Origin::Timed;
        trace(1, format_args!("Fastest solution: {}", self.candidates[0].label));
        Ok(())
    }

    fn ready(&self, program: &Program, kernels: &Kernels, candidate: &Solution) -> Result<Arc<Ready>> {
        kernels.ready(program, candidate).map_err(|why| why.context(self.problem.op.name()))
    }

    /// The chosen solution, which the caches and the saved program are told of.
    fn record_choice(&self, program: &Program, kernels: &Kernels) -> Result<Option<Arc<Ready>>> {
        let Some(best) = self.candidates.first() else { return Ok(None) };
        let ready = self.ready(program, kernels, best)?;
        let entry =
            || (choice_key(&self.key, program.options.exhaustive_tune), self.record(best, self.origin));
        if self.origin == Origin::Timed {
            let (key, value) = entry();
            program.store.put(key, &value);
        }
        if program.is_compiling() {
            ready.keep(program);
            if !matches!(self.origin, Origin::Shared(_)) {
                let (key, value) = entry();
                program.store.keep(key, value);
            }
        }
        Ok(Some(ready))
    }
}

/// Gives each task that shares another's choice that solution, and builds every task's first candidate.
fn share_choices(program: &Program, tasks: &mut [Task], kernels: &mut Kernels) -> Result<()> {
    for position in 0..tasks.len() {
        if let Task { origin: Origin::Shared(other), problem, .. } = &tasks[position] {
            let same =
                tasks[*other].candidates.first().and_then(|best| labelled(program, problem, &best.label));
            tasks[position].candidates =
                same.map_or_else(|| solutions(problem, program.gpu.architecture(), 1), |same| vec![same]);
        }
    }
    kernels.build(
        program,
        tasks.iter().filter_map(|task| task.candidates.first()).flat_map(|best| &best.launches),
    )
}

fn by_node(places: &[Option<usize>], chosen: &Solutions) -> Solutions {
    places.iter().map(|&place| chosen[place?].clone()).collect()
}

/// Brings to the front of each timed task the candidate that is best in the plan. `places` has each node's task.
fn tune_end_to_end(
    program: &Program,
    plan: Planning,
    tasks: &mut [Task],
    places: &[Option<usize>],
    kernels: &Kernels,
    watcher: &Watcher,
) -> Result<()> {
    let shortlist = |task: &Task| {
        let count = if task.origin == Origin::Timed { usize::MAX } else { 1 };
        let ready =
            task.candidates.iter().take(count).map(|candidate| task.ready(program, kernels, candidate));
        Ok(Shortlist { nodes: Vec::new(), candidates: ready.collect::<Result<_>>()? })
    };
    let mut shortlists = tasks.iter().map(shortlist).collect::<Result<Vec<_>>>()?;
    for (node, place) in places.iter().enumerate() {
        if let Some(place) = *place {
            shortlists[place].nodes.push(node);
        }
    }
    let firsts = shortlists.iter().map(|shortlist| shortlist.candidates.first().cloned()).collect();
    let chosen = end_to_end::best_candidates(program, plan, by_node(places, &firsts), &shortlists, watcher)?;
    for (task, best) in tasks.iter_mut().zip(chosen).filter(|&(_, best)| best > 0) {
        task.candidates.swap(0, best);
        if program.settings.trace_benchmarking > 0 {
            let (best, fastest) = (&task.candidates[0].label, &task.candidates[best].label);
            migraphx_env::trace(format_args!(
                "In the plan, {best} beats {fastest} for {}",
                task.problem.op.name()
            ));
        }
    }
    Ok(())
}

/// Chooses and builds kernels that have the sizes of `nodes` as constants. End-to-end tuning needs `plan`.
pub fn choose(
    program: &Program,
    nodes: &[Node],
    plan: Option<Planning>,
    watcher: &Watcher,
) -> Result<Chosen> {
    let file = program.settings.problem_cache.as_deref();
    let mut filed = Choices::new();
    for path in program.settings.read_only_problem_caches.iter().rev() {
        // Clients also name the files of AMD's MIGraphX here.
        filed.extend(problems::load(path).inspect_err(|why| log::debug!("{why}")).unwrap_or_default());
    }
    filed.extend(file.map(problems::load).transpose()?.unwrap_or_default());
    let (mut tasks, mut positions) = (Vec::new(), HashMap::new());
    let mut places = Vec::new();
    for node in nodes {
        places.push(node.value.problem.as_ref().map(|problem| {
            *positions.entry(problem).or_insert_with(|| {
                tasks.push(Task::new(program, node, problem, &tasks));
                tasks.len() - 1
            })
        }));
    }
    let mut problems = Vec::from_iter(tasks.iter().map(|task| (&task.problem, 0)));
    for &place in places.iter().flatten() {
        problems[if let Origin::Shared(other) = tasks[place].origin { other } else { place }].1 += 1;
    }
    let limits = budget::limits(&problems);
    for (task, limit) in tasks.iter_mut().zip(limits).filter(|(task, _)| task.origin == Origin::Guessed) {
        task.find_candidates(program, &filed, limit);
    }

    let is_open = |task: &Task| task.candidates.len() > 1;
    let open = tasks.iter().filter(|task| is_open(task));
    let mut progress = Progress::new(watcher, "tuning", open.clone().count());
    let helpers: Vec<_> = open.flat_map(|task| benchmark::helpers(program.gpu, &task.problem)).collect();
    let launches = tasks.iter().flat_map(|task| &task.candidates).flat_map(|solution| &solution.launches);
    let mut kernels = Kernels::watched(watcher);
    kernels.build(program, launches.chain(&helpers))?;
    for (done, task) in (1..).zip(tasks.iter_mut().filter(|task| is_open(task))) {
        match program.dump_folder() {
            Some(folder) => dumps::write(program, folder, &kernels, task.node, &task.candidates)?,
            None => task.time_candidates(program, &kernels)?,
        }
        progress.reach(done)?;
    }

    share_choices(program, &mut tasks, &mut kernels)?;
    let any_timed = tasks.iter().any(|task| task.origin == Origin::Timed);
    if let Some(plan) = plan.filter(|_| any_timed && end_to_end::is_wanted(program, nodes)) {
        tune_end_to_end(program, plan, &mut tasks, &places, &kernels, watcher)?;
        share_choices(program, &mut tasks, &mut kernels)?;
    }

    let chosen =
        tasks.iter().map(|task| task.record_choice(program, &kernels)).collect::<Result<Vec<_>>>()?;
    program.store.trim();
    let is_news = |task: &&Task| matches!(task.origin, Origin::Remembered | Origin::Timed);
    let news: Choices = tasks
        .iter()
        .filter(is_news)
        .map(|task| (task.key.clone(), task.candidates[0].label.clone()))
        .collect();
    let is_due = |file: &&std::path::Path| !news.is_empty() || !file.exists();
    if let Some(Err(why)) = file.filter(is_due).map(|file| problems::save(file, &news)) {
        // A read-only cache is still of use, and the program is good.
        log::warn!("{why}");
    }
    Ok(Chosen { solutions: by_node(&places, &chosen), any_timed })
}
