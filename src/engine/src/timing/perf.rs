//! Times a program, whole and instruction by instruction.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use migraphx_ir::{self as ir, InsId, Printer, ensure};
use migraphx_runtime::{Kernel, ObservedModule, Observer, RunOptions};
use serde_json::json;

use super::Work;
use crate::{Arguments, Program, Result, Shape};

/// The time that one instruction takes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InstructionTime {
    /// Its line in the printed program.
    pub line: String,
    /// The kernel that carries it out, or `fallback::<operator>` where the reference does. `None` if it does no
    /// work.
    pub kernel: Option<String>,
    /// Its operator's name.
    pub operator: &'static str,
    /// Its debug symbols.
    pub symbols: Vec<String>,
    /// The shapes of its inputs.
    pub inputs: Vec<Shape>,
    /// The shape of its result.
    pub output: Shape,
    /// The trimmed mean of its times.
    pub time: Duration,
    /// What it computes and moves in one run of the program.
    pub work: Work,
}

/// What [`Program::perf`] measured.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PerfReport {
    /// Every instruction of every module, in printed order.
    pub instructions: Vec<InstructionTime>,
    /// The time of each whole run, ascending.
    pub runs: Vec<Duration>,
    /// The trimmed mean of `runs`.
    pub total: Duration,
    /// The trimmed mean time of checking the arguments and finding the plan, with nothing computed.
    pub overhead: Duration,
}

impl PerfReport {
    /// Writes the kernels end to end, each with its mean time, in the Trace Event format that Perfetto opens.
    pub fn write_timeline(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut events =
            vec![json!({"name": "thread_name", "ph": "M", "pid": 1, "tid": 1, "args": {"name": "kernels"}})];
        let (mut start, microseconds) = (Duration::ZERO, |time: Duration| time.as_nanos() as f64 / 1e3);
        for InstructionTime { line, kernel, symbols, time, work, .. } in &self.instructions {
            let Some(kernel) = kernel else { continue };
            events.push(json!({
                "name": if symbols.is_empty() { kernel.clone() } else { symbols.join(", ") },
                "cat": if kernel.starts_with("fallback::") { "fallback" } else { "kernel" },
                "ph": "X", "pid": 1, "tid": 1, "ts": microseconds(start), "dur": microseconds(*time),
                "args": {"kernel": kernel, "instruction": line, "operations": work.operations, "bytes": work.bytes},
            }));
            // The gap keeps a viewer's rounding from making neighbours overlap.
            start += *time + Duration::from_nanos(2);
        }
        let timeline = json!({"traceEvents": events, "displayTimeUnit": "ms"});
        migraphx_formats::write_file(path.as_ref(), |out| write!(out, "{timeline}"))
    }
}

/// The mean of the middle half of `samples`, which it sorts.
fn trimmed_mean(samples: &mut [Duration]) -> Duration {
    samples.sort_unstable();
    let kept = &samples[samples.len() / 4..samples.len() - samples.len() / 4];
    kept.iter().sum::<Duration>() / kept.len().max(1) as u32
}

/// One instruction's kernel, and its total time in each run.
#[derive(Clone, Default)]
struct Record {
    kernel: Option<Kernel>,
    times: Vec<Duration>,
    /// The work of one execution at the sizes last entered, and that of the first run in all.
    work_each: Work,
    work: Work,
}

#[derive(Default)]
struct Stopwatch {
    /// By module name, then by instruction index.
    records: HashMap<String, Vec<Record>>,
    module: String,
    runs: usize,
}

impl Observer for Stopwatch {
    fn enter(&mut self, observed: &ObservedModule) {
        let &ObservedModule { module, plan: Some(plan), .. } = observed else { return };
        self.module = module.name().to_owned();
        let records = self
            .records
            .entry(self.module.clone())
            .or_insert_with(|| vec![Record::default(); module.id_limit()]);
        module.ids().for_each(|id| records[id.index()].kernel = plan.kernel(id));
        if self.runs == 1 {
            let sized = &observed.sized;
            sized
                .iter()
                .for_each(|(id, instruction)| records[id.index()].work_each = Work::of(sized, instruction));
        }
    }

    fn wants_result(&self, _id: InsId) -> bool {
        false
    }

    fn observe(&mut self, id: InsId, elapsed: Duration, _result: Option<&ir::Tensor>) -> Result<()> {
        if let Some(records) = self.records.get_mut(&self.module) {
            // In a loop an instruction runs many times; in a branch, perhaps not at all.
            let Record { times, work_each, work, .. } = &mut records[id.index()];
            if self.runs == 1 {
                *work += *work_each;
            }
            times.resize(self.runs, Duration::ZERO);
            times[self.runs - 1] += elapsed;
        }
        Ok(())
    }
}

impl Program {
    /// After one warm-up, times `iterations` whole runs, and as many that wait after each instruction.
    pub fn perf(&self, arguments: &Arguments, iterations: usize) -> Result<PerfReport> {
        ensure!(iterations > 0, "the number of iterations must be positive");
        let (executable, lookup) = (self.executable()?, |name: &str| arguments.get(name));
        let times = |work: &dyn Fn() -> Result<()>| -> Result<Vec<Duration>> {
            let timed = |_| {
                let started = Instant::now();
                work().map(|()| started.elapsed())
            };
            (0..iterations).map(timed).collect()
        };
        let whole_run = || executable.run(&lookup, &mut RunOptions::default()).map(drop);
        whole_run()?;
        let mut runs = times(&whole_run)?;
        let overhead = trimmed_mean(&mut times(&|| executable.dry_run(&lookup))?);

        let mut stopwatch = Stopwatch::default();
        for _ in 0..iterations {
            stopwatch.runs += 1;
            executable
                .run(&lookup, &mut RunOptions { observer: Some(&mut stopwatch), ..RunOptions::default() })?;
        }
        let mut instructions = Vec::new();
        for module in executable.module().with_bodies() {
            let printer = Printer::new(module, self.operator_prefix());
            let mut records = stopwatch.records.remove(module.name()).unwrap_or_default();
            for (id, instruction) in module.iter() {
                let Record { kernel, mut times, work, .. } =
                    records.get_mut(id.index()).map(std::mem::take).unwrap_or_default();
                instructions.push(InstructionTime {
                    line: printer.line(id),
                    kernel: kernel.map(|kernel| match kernel {
                        Kernel::Native(name) => name,
                        Kernel::Fallback => format!("fallback::{}", instruction.op.name()),
                    }),
                    operator: instruction.op.name(),
                    symbols: instruction.provenance.symbols.iter().map(|symbol| symbol.to_string()).collect(),
                    inputs: module.input_shapes(id).into_iter().map(Shape).collect(),
                    output: Shape(instruction.shape.clone()),
                    time: trimmed_mean(&mut times),
                    work,
                });
            }
        }
        Ok(PerfReport { instructions, total: trimmed_mean(&mut runs), runs, overhead })
    }
}
