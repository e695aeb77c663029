//! Runs that report each instruction: to a caller's callback, or for `MIGRAPHX_TRACE_EVAL` to standard output.

use std::collections::HashMap;
use std::ffi::c_void;
use std::num::FpCategory;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use migraphx_ir::{self as ir, Class, InsId, Instruction, Module, Printer, format_g};
use migraphx_runtime::{ObservedModule, Observer, RunOptions, Stream};

use crate::{Arguments, Program, Result, Statistics, Tensor};

/// One instruction that a traced run has just carried out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TraceEvent {
    /// The name of its module.
    pub module: String,
    /// Its position in its module, as printed.
    pub index: usize,
    /// Its operator, with attributes.
    pub name: String,
    /// Its debug symbols.
    pub symbols: Vec<String>,
    /// A dense host copy of its result.
    pub result: Tensor,
}

/// The instructions to report: those that match any entry, or all if there is none. Start from the default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TraceFilter {
    /// Operator names, such as `convolution`. A fused kernel matches each operator that its printed form names.
    pub operators: Vec<String>,
    /// Debug symbols.
    pub symbols: Vec<String>,
}

impl TraceFilter {
    fn admits(&self, instruction: &Instruction, prefix: &str) -> bool {
        let names_operator = || {
            let printed = instruction.op.to_string();
            let words = || printed.split(|c: char| !c.is_alphanumeric() && c != '_');
            self.operators.iter().any(|wanted| {
                let wanted = wanted.strip_prefix(prefix).unwrap_or(wanted);
                wanted == instruction.op.name()
                    || words().any(|word| word.trim_start_matches("fused_") == wanted)
            })
        };
        (self.operators.is_empty() && self.symbols.is_empty())
            || self.symbols.iter().any(|symbol| instruction.provenance.symbols.contains(symbol.as_str()))
            || (!self.operators.is_empty() && names_operator())
    }
}

/// What is worked out once for each module of a run, since a loop enters its body many times.
pub(crate) struct PerModule<T> {
    known: HashMap<*const Module, Arc<T>>,
    current: Option<Arc<T>>,
}

impl<T> Default for PerModule<T> {
    fn default() -> Self {
        Self { known: HashMap::new(), current: None }
    }
}

impl<T> PerModule<T> {
    pub fn enter(&mut self, module: &Arc<Module>, study: impl FnOnce() -> T) {
        self.current = Some(self.known.entry(Arc::as_ptr(module)).or_insert_with(|| study().into()).clone());
    }

    pub fn current(&self) -> Option<&Arc<T>> {
        self.current.as_ref()
    }
}

fn is_empty(result: &ir::Tensor) -> bool {
    if result.shape().is_tuple() { result.members().is_empty() } else { result.layout().elements() == 0 }
}

struct Tracer<'a> {
    prefix: &'static str,
    filter: &'a TraceFilter,
    /// Each module, with the position of each instruction to report.
    modules: PerModule<(Arc<Module>, HashMap<InsId, usize>)>,
    callback: &'a mut dyn FnMut(TraceEvent) -> Result<()>,
}

impl Observer for Tracer<'_> {
    fn follows_all(&self) -> bool {
        true
    }

    fn enter(&mut self, &ObservedModule { module, .. }: &ObservedModule) {
        let is_reported =
            |ins: &Instruction| ins.op.class() != Class::Builtin && self.filter.admits(ins, self.prefix);
        self.modules.enter(module, || {
            let reported = module.iter().enumerate().filter(|(_, (_, instruction))| is_reported(instruction));
            (module.clone(), reported.map(|(position, (id, _))| (id, position)).collect())
        });
    }

    fn wants_result(&self, id: InsId) -> bool {
        self.modules.current().is_some_and(|current| current.1.contains_key(&id))
    }

    fn observe(&mut self, id: InsId, _elapsed: Duration, result: Option<&ir::Tensor>) -> Result<()> {
        let Some((result, current)) = result.filter(|result| !is_empty(result)).zip(self.modules.current())
        else {
            return Ok(());
        };
        let (module, positions) = &**current;
        (self.callback)(TraceEvent {
            module: module.name().to_owned(),
            index: positions[&id],
            name: module[id].op.printed(self.prefix),
            symbols: module[id].provenance.symbols.iter().map(|symbol| symbol.to_string()).collect(),
            // The target may lend its scratch memory, which the callback must not be able to keep.
            result: Tensor(result.copy_as(&result.shape().standard())?),
        })
    }
}

/// The callback that `MIGRAPHX_TRACE_EVAL` stands for.
pub(crate) struct EvalPrinter {
    level: u8,
    prefix: &'static str,
    /// Each instruction's line, and whether its result is shown.
    lines: PerModule<HashMap<InsId, (String, bool)>>,
    started: Instant,
}

impl EvalPrinter {
    /// The printer, if the environment asks for one.
    pub fn requested(prefix: &'static str) -> Option<Self> {
        static LEVEL: LazyLock<u8> = LazyLock::new(|| {
            let number = migraphx_env::variable("TRACE_EVAL").and_then(|text| text.trim().parse().ok());
            number.unwrap_or_else(|| migraphx_env::switch("TRACE_EVAL").into())
        });
        (*LEVEL > 0).then(|| Self {
            level: *LEVEL,
            prefix,
            lines: PerModule::default(),
            started: Instant::now(),
        })
    }

    fn line(&self, id: InsId) -> Option<&(String, bool)> {
        self.lines.current()?.get(&id)
    }

    fn print_result(&self, result: &ir::Tensor) -> Result<()> {
        if result.shape().is_tuple() || is_empty(result) {
            return result.members().iter().try_for_each(|member| self.print_result(member));
        }
        let count = result.layout().elements();
        let shown = |from: usize, len: usize| {
            let values = result.scalars()?.skip(from).take(len).map(|value| value.to_string());
            Ok::<_, ir::Error>(values.collect::<Vec<_>>().join(", "))
        };
        if self.level > 2 {
            return shown(0, count).map(|values| migraphx_env::trace(format_args!("Output: {values}")));
        }
        let values = result.to_f64()?;
        migraphx_env::trace(format_args!("Output has {}", classes(&values, result.dtype())));
        match count {
            ..=10 => migraphx_env::trace(format_args!("Output: {}", shown(0, count)?)),
            _ => migraphx_env::trace(format_args!("Output: {}, ..., {}", shown(0, 5)?, shown(count - 5, 5)?)),
        }
        let Statistics { min, max, .. } = Statistics::of(&values);
        let mean = values.iter().sum::<f64>() / count as f64;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count as f64;
        let [min, max, mean, deviation] = [min, max, mean, variance.sqrt()].map(format_g);
        migraphx_env::trace(format_args!(
            "Min value: {min}, Max value: {max}, Mean: {mean}, StdDev: {deviation}"
        ));
        Ok(())
    }
}

/// The kinds of number among `values`, which were of type `dtype`.
fn classes(values: &[f64], dtype: ir::DType) -> String {
    let least_normal = match dtype {
        ir::DType::F16 => 2f64.powi(-14),
        ir::DType::F32 | ir::DType::BF16 => f32::MIN_POSITIVE.into(),
        _ => f64::MIN_POSITIVE,
    };
    let class = |value: &f64| match value.classify() {
        FpCategory::Normal if value.abs() >= least_normal => "normal",
        FpCategory::Normal | FpCategory::Subnormal => "subnormal",
        FpCategory::Zero => "zero",
        FpCategory::Infinite => "inf",
        FpCategory::Nan => "nan",
    };
    let present = |name: &&str| values.iter().any(|value| class(value) == *name);
    ["normal", "zero", "subnormal", "inf", "nan"].into_iter().filter(present).collect::<Vec<_>>().join(", ")
}

impl Observer for EvalPrinter {
    fn follows_all(&self) -> bool {
        true
    }

    fn enter(&mut self, &ObservedModule { module, .. }: &ObservedModule) {
        self.lines.enter(module, || {
            let printer = Printer::new(module, self.prefix);
            module
                .iter()
                .map(|(id, ins)| (id, (printer.line(id), ins.op.class() != Class::Builtin)))
                .collect()
        });
    }

    fn begin(&mut self, id: InsId) {
        self.line(id)
            .into_iter()
            .for_each(|(line, _)| migraphx_env::trace(format_args!("Run instruction: {line}")));
        self.started = Instant::now();
    }

    fn wants_result(&self, id: InsId) -> bool {
        self.level > 1 && self.line(id).is_some_and(|&(_, is_shown)| is_shown)
    }

    fn observe(&mut self, _id: InsId, elapsed: Duration, result: Option<&ir::Tensor>) -> Result<()> {
        let [work, whole] = [elapsed, self.started.elapsed()].map(|time| format_g(time.as_secs_f64() * 1e3));
        migraphx_env::trace(format_args!("Time: {work}ms, {whole}ms"));
        result.map_or(Ok(()), |result| self.print_result(result))
    }
}

impl Program {
    /// Runs, calling `callback` after each instruction but parameters, literals and those with empty results.
    /// Its error stops the run and is returned. `MIGRAPHX_TRACE_EVAL` takes its place when it is set.
    pub fn run_trace(
        &self,
        arguments: &Arguments,
        callback: impl FnMut(TraceEvent) -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        // SAFETY: there is no stream.
        unsafe { self.run_trace_on(arguments, None, &TraceFilter::default(), callback) }
    }

    /// As [`run_trace`](Self::run_trace), on `stream` if there is one. Only what `filter` admits is copied.
    ///
    /// # Safety
    /// With a stream, as for [`run_async`](Self::run_async).
    pub unsafe fn run_trace_on(
        &self,
        arguments: &Arguments,
        stream: Option<*mut c_void>,
        filter: &TraceFilter,
        mut callback: impl FnMut(TraceEvent) -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        let prefix = self.operator_prefix();
        let mut tracer = Tracer { prefix, filter, modules: PerModule::default(), callback: &mut callback };
        self.run_for_caller(
            arguments,
            RunOptions { stream: stream.map(Stream), observer: Some(&mut tracer), ..RunOptions::default() },
        )
    }
}
