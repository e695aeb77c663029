//! Runs that report each instruction to a caller's callback.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use migraphx_ir::{self as ir, Class, InsId, Instruction, Module};
use migraphx_runtime::{ObservedModule, Observer};

use super::{PerModule, is_empty};
use crate::{Arguments, Program, Result, RunOptions, Tensor};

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
        callback: impl FnMut(TraceEvent) -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        // SAFETY: the caller's promise.
        unsafe { self.run_trace_with_options(arguments, stream, filter, &RunOptions::default(), callback) }
    }

    /// As [`run_trace_on`](Self::run_trace_on), but it fails when `options` say so.
    ///
    /// # Safety
    /// With a stream, as for [`run_async`](Self::run_async).
    pub unsafe fn run_trace_with_options(
        &self,
        arguments: &Arguments,
        stream: Option<*mut c_void>,
        filter: &TraceFilter,
        options: &RunOptions,
        mut callback: impl FnMut(TraceEvent) -> Result<()>,
    ) -> Result<Vec<Tensor>> {
        let prefix = self.operator_prefix();
        let mut tracer = Tracer { prefix, filter, modules: PerModule::default(), callback: &mut callback };
        self.run_for_caller(arguments, stream, Some(&mut tracer), options)
    }
}
