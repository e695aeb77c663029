//! Chooses a solution for each problem: from a cache, by the heuristic alone, or by timing a few.

use std::collections::HashMap;
use std::sync::Arc;

use log::Level;
use migraphx_gpu_codegen::{Problem, Solution, delegated, library_for, solution_labelled, solutions};
use migraphx_ir::{ErrorKind, Result};

use crate::kernels::{Kernels, Ready};
use crate::lowering::Task;
use crate::meter::Meter;
use crate::playoff::{self, Field, Lineup, Planning};
use crate::problem_cache::{self, Choices};
use crate::store::Key;
use crate::trial::{self, Trial};
use crate::{GpuBackend, dumps};

/// How many solutions of a problem are timed, the one that checks the others included.
const QUICK: usize = 5;
const EXHAUSTIVE: usize = 24;
/// How many of a library's methods join them.
const QUICK_METHODS: usize = 2;
const EXHAUSTIVE_METHODS: usize = 4;
/// With fewer elements than this in every operand, any kernel takes about as long as its launch.
const TINY: usize = 1 << 14;
/// With fewer than this, a quick tuning does not spend a second on loading a library.
const SMALL: usize = 1 << 17;
/// A solution that is slower alone by more than this factor does not reach the playoff.
const CLOSE: f32 = 1.5;

/// Where a contest's first entrant, which is the one that runs, was chosen.
#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Guessed,
    Filed,
    Remembered,
    Timed,
    /// By the contest at this position, which has the same key.
    Shared(usize),
}

/// A distinct problem, and the solutions that are still in the running.
struct Contest<'a> {
    key: String,
    problem: Problem,
    task: &'a Task,
    entrants: Vec<Solution>,
    verdict: Verdict,
}

pub struct Chosen {
    pub solutions: Lineup,
    pub any_timed: bool,
}

/// The solution of `problem` that has `label`, if this process can run it.
pub fn labelled(backend: &GpuBackend, problem: &Problem, label: &str) -> Option<Solution> {
    match library_for(problem).filter(|(_, name)| label.starts_with(name)) {
        Some(_) => from_libraries(backend, problem, EXHAUSTIVE_METHODS)
            .into_iter()
            .find(|solution| solution.label == label),
        None => solution_labelled(problem, backend.device.architecture(), label),
    }
}

fn from_libraries(backend: &GpuBackend, problem: &Problem, methods: usize) -> Vec<Solution> {
    let found: Vec<_> =
        (0..methods).map_while(|method| delegated(problem, backend.device.architecture(), method)).collect();
    let is_usable = |library| {
        !backend.settings.disabled_libraries.contains(&library) && backend.device.has_library(library)
    };
    if !found.is_empty() && library_for(problem).is_some_and(|(library, _)| is_usable(library)) {
        found
    } else {
        Vec::new()
    }
}

fn candidates(backend: &GpuBackend, problem: &Problem) -> Vec<Solution> {
    let largest = problem.operands().map(|operand| operand.layout.elements()).max().unwrap_or(0);
    let (limit, methods) = match backend.options.exhaustive_tune {
        _ if largest < TINY || backend.settings.skip_benchmarking => (1, 0),
        true => (EXHAUSTIVE, EXHAUSTIVE_METHODS),
        // A library must first have packed weights unpacked, and then seldom wins.
        false if largest < SMALL || problem.inputs.iter().any(|input| input.packed) => (QUICK, 0),
        false => (QUICK, QUICK_METHODS),
    };
    let mut found = solutions(problem, backend.device.architecture(), limit);
    if let Some(simplest) = found.len().checked_sub(1).filter(|&others| others > 0) {
        found.splice(simplest..simplest, from_libraries(backend, problem, methods));
    }
    found
}

/// Where the caches keep the choice for the problem with `key`.
fn choice_key(key: &str, exhaustive: bool) -> Key {
    Key::of(&["choice", key, if exhaustive { "exhaustive" } else { "quick" }])
}

impl<'a> Contest<'a> {
    fn new(
        backend: &GpuBackend,
        task: &'a Task,
        problem: &Problem,
        filed: &Choices,
        earlier: &[Self],
    ) -> Self {
        let key = problem_cache::key(problem, backend.device.identity());
        let mut contest =
            Self { key, problem: problem.fixed(), task, entrants: Vec::new(), verdict: Verdict::Guessed };
        if let Some(position) = earlier.iter().position(|other| other.key == contest.key) {
            return Self { verdict: Verdict::Shared(position), ..contest };
        }
        let pinned = dumps::pinned_label(backend);
        let named = pinned
            .as_ref()
            .or(filed.get(&contest.key))
            .and_then(|label| labelled(backend, &contest.problem, label));
        let known =
            named.map(|solution| (vec![solution], Verdict::Filed)).or_else(|| contest.remembered(backend));
        (contest.entrants, contest.verdict) =
            known.unwrap_or_else(|| (candidates(backend, &contest.problem), Verdict::Guessed));
        contest
    }

    /// A choice as the caches hold it. Another build may write other kernels under a label, so it has their digest,
    /// unless it stands for a bucket of sizes.
    fn record(&self, solution: &Solution, verdict: Verdict) -> Arc<[u8]> {
        let is_exact = !self.task.problem.as_ref().is_some_and(Problem::varies);
        let sources = solution.launches.iter().filter(|_| is_exact).map(|launch| launch.source.as_str());
        let basis = if verdict == Verdict::Guessed { "guessed" } else { "timed" };
        format!("{}\n{}\n{basis}", solution.label, Key::of(&Vec::from_iter(sources))).into_bytes().into()
    }

    fn remembered(&self, backend: &GpuBackend) -> Option<(Vec<Solution>, Verdict)> {
        // These two promise a result that earlier compiles have no part in.
        let is_alone = backend.settings.skip_benchmarking || backend.dump_folder().is_some();
        [true, backend.options.exhaustive_tune].into_iter().find_map(|exhaustive| {
            let key = choice_key(&self.key, exhaustive);
            let held = if is_alone { backend.store.kept(&key) } else { backend.store.get(&key) }?;
            let solution = labelled(backend, &self.problem, str::from_utf8(&held).ok()?.lines().next()?)?;
            let verdict = [Verdict::Remembered, Verdict::Guessed]
                .into_iter()
                .find(|&verdict| self.record(&solution, verdict) == held)?;
            Some((vec![solution], verdict))
        })
    }

    /// Keeps the entrants that are right and close to the fastest, by time, unless there is no room to find out.
    fn hold(&mut self, backend: &GpuBackend, kernels: &Kernels) -> Result<()> {
        let Some(simplest) = self.entrants.last() else { return Ok(()) };
        let mut trial = match Trial::new(
            backend,
            kernels,
            &self.problem,
            &self.task.constants,
            simplest,
            backend.settings.sampling,
        ) {
            Err(why) if why.kind() == ErrorKind::OutOfMemory => return Ok(()),
            trial => trial?,
        };
        let trace = |level: usize, line: std::fmt::Arguments| {
            if backend.settings.trace_benchmarking >= level {
                migraphx_env::trace(line);
            }
        };
        trace(1, format_args!("Benchmarking {}: {} configs", self.problem.op.name(), self.entrants.len()));
        trace(2, format_args!("Problem: {}", problem_cache::describe(&self.problem)));
        let (mut times, mut failure) = (Vec::new(), None);
        for (position, solution) in self.entrants.iter().enumerate() {
            trace(2, format_args!("Benchmarking solution: {}", solution.label));
            solution.launches.iter().for_each(|launch| trace(3, format_args!("{}", launch.source)));
            match trial.measure(solution) {
                Ok(time) => {
                    trace(2, format_args!("{:.5}ms", time.as_secs_f64() * 1e3));
                    times.push((time, position));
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
        drop(trial);
        times.sort();
        let Some(&(least, _)) = times.first() else { return failure.map_or(Ok(()), Err) };
        times.retain(|&(time, _)| time <= least.mul_f32(CLOSE).max(least));
        self.entrants = times.into_iter().map(|(_, position)| self.entrants[position].clone()).collect();
        self.verdict = Verdict::Timed;
        trace(1, format_args!("Fastest solution: {}", self.entrants[0].label));
        Ok(())
    }

    fn ready(&self, backend: &GpuBackend, kernels: &Kernels, entrant: &Solution) -> Result<Arc<Ready>> {
        kernels.ready(backend, entrant).map_err(|why| why.context(self.problem.op.name()))
    }

    /// The winner, which the caches and the saved program are told of.
    fn conclude(&self, backend: &GpuBackend, kernels: &Kernels) -> Result<Option<Arc<Ready>>> {
        let Some(winner) = self.entrants.first() else { return Ok(None) };
        let ready = self.ready(backend, kernels, winner)?;
        let entry =
            || (choice_key(&self.key, backend.options.exhaustive_tune), self.record(winner, self.verdict));
        if self.verdict == Verdict::Timed {
            let (key, value) = entry();
            backend.store.put(key, &value);
        }
        if backend.is_compiling() {
            ready.keep(backend);
            if !matches!(self.verdict, Verdict::Shared(_)) {
                let (key, value) = entry();
                backend.store.keep(key, value);
            }
        }
        Ok(Some(ready))
    }
}

/// Gives each contest that shares a verdict its leader's solution, and builds every contest's first.
fn follow_leaders(backend: &GpuBackend, contests: &mut [Contest], kernels: &mut Kernels) -> Result<()> {
    for position in 0..contests.len() {
        if let Contest { verdict: Verdict::Shared(leader), problem, .. } = &contests[position] {
            let same = contests[*leader]
                .entrants
                .first()
                .and_then(|winner| labelled(backend, problem, &winner.label));
            contests[position].entrants =
                same.map_or_else(|| solutions(problem, backend.device.architecture(), 1), |same| vec![same]);
        }
    }
    kernels.build(
        backend,
        contests.iter().filter_map(|contest| contest.entrants.first()).flat_map(|winner| &winner.launches),
    )
}

fn lineup(places: &[Option<usize>], winners: &Lineup) -> Lineup {
    places.iter().map(|&place| winners[place?].clone()).collect()
}

/// Brings to the front of each timed contest the entrant that is best in the plan. `places` has each task's contest.
fn play_off(
    backend: &GpuBackend,
    plan: Planning,
    contests: &mut [Contest],
    places: &[Option<usize>],
    kernels: &Kernels,
) -> Result<()> {
    let field = |contest: &Contest| {
        let count = if contest.verdict == Verdict::Timed { usize::MAX } else { 1 };
        let finalists =
            contest.entrants.iter().take(count).map(|entrant| contest.ready(backend, kernels, entrant));
        Ok(Field { tasks: Vec::new(), finalists: finalists.collect::<Result<_>>()? })
    };
    let mut fields = contests.iter().map(field).collect::<Result<Vec<_>>>()?;
    for (task, place) in places.iter().enumerate() {
        place.iter().for_each(|&place| fields[place].tasks.push(task));
    }
    let firsts = fields.iter().map(|field| field.finalists.first().cloned()).collect();
    let winners = playoff::winners(backend, plan, lineup(places, &firsts), &fields)?;
    for (contest, winner) in contests.iter_mut().zip(winners).filter(|&(_, winner)| winner > 0) {
        contest.entrants.swap(0, winner);
        if backend.settings.trace_benchmarking > 0 {
            let (winner, fastest) = (&contest.entrants[0].label, &contest.entrants[winner].label);
            migraphx_env::trace(format_args!(
                "In the plan, {winner} beats {fastest} for {}",
                contest.problem.op.name()
            ));
        }
    }
    Ok(())
}

/// Chooses and builds kernels that have the sizes of `tasks` as constants. A playoff needs `plan`.
pub fn choose(backend: &GpuBackend, tasks: &[Task], plan: Option<Planning>) -> Result<Chosen> {
    let file = backend.settings.problem_cache.as_deref();
    let filed = file.map(problem_cache::load).transpose()?.unwrap_or_default();
    let (mut contests, mut positions) = (Vec::new(), HashMap::new());
    let mut places = Vec::new();
    for task in tasks {
        places.push(task.problem.as_ref().map(|problem| {
            *positions.entry(problem).or_insert_with(|| {
                contests.push(Contest::new(backend, task, problem, &filed, &contests));
                contests.len() - 1
            })
        }));
    }

    let is_open = |contest: &Contest| contest.entrants.len() > 1;
    let open = contests.iter().filter(|contest| is_open(contest));
    let mut meter = Meter::new("tuning", open.clone().count());
    let helpers: Vec<_> = open.flat_map(|contest| trial::helpers(backend.device, &contest.problem)).collect();
    let launches =
        contests.iter().flat_map(|contest| &contest.entrants).flat_map(|solution| &solution.launches);
    let mut kernels = Kernels::default();
    kernels.build(backend, launches.chain(&helpers))?;
    for (done, contest) in (1..).zip(contests.iter_mut().filter(|contest| is_open(contest))) {
        match backend.dump_folder() {
            Some(folder) => dumps::write(backend, folder, &kernels, contest.task, &contest.entrants)?,
            None => contest.hold(backend, &kernels)?,
        }
        meter.reach(done)?;
    }

    follow_leaders(backend, &mut contests, &mut kernels)?;
    let any_timed = contests.iter().any(|contest| contest.verdict == Verdict::Timed);
    // In the background, timing whole plans would hold the program's runs back for too long.
    if let Some(plan) =
        plan.filter(|_| any_timed && backend.options.exhaustive_tune && backend.is_compiling())
    {
        play_off(backend, plan, &mut contests, &places, &kernels)?;
        follow_leaders(backend, &mut contests, &mut kernels)?;
    }

    let winners =
        contests.iter().map(|contest| contest.conclude(backend, &kernels)).collect::<Result<Vec<_>>>()?;
    backend.store.trim();
    let is_news = |contest: &&Contest| matches!(contest.verdict, Verdict::Remembered | Verdict::Timed);
    let news: Choices = contests
        .iter()
        .filter(is_news)
        .map(|contest| (contest.key.clone(), contest.entrants[0].label.clone()))
        .collect();
    let is_due = |file: &&std::path::Path| !news.is_empty() || !file.exists();
    if let Some(Err(why)) = file.filter(is_due).map(|file| problem_cache::save(file, &news)) {
        // A read-only cache is still of use, and the program is good.
        log::warn!("{why}");
    }
    Ok(Chosen { solutions: lineup(&places, &winners), any_timed })
}
