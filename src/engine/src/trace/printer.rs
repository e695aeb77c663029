//! What `MIGRAPHX_TRACE_EVAL` writes to standard output.

use std::collections::HashMap;
use std::num::FpCategory;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use migraphx_ir::{self as ir, Class, InsId, Printer, format_g};
use migraphx_runtime::{ObservedModule, Observer};

use super::{PerModule, is_empty};
use crate::{Result, Statistics};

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
