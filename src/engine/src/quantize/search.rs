//! Finds the quickest mix of precisions whose error on samples is within a bound.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use migraphx_ir::{Class, DType, Module, bail, ensure};
use migraphx_passes::{self as passes, Calibration, EightBits, Selection};

use super::report::{Candidate, PrecisionReport};
use super::{calibrated, int8_for};
use crate::target::pass_context;
use crate::{Arguments, CompileOptions, Precision, Program, Result, Target, Tensor, TraceEvent};

/// The options of [`Program::quantize_auto`]. Start from the default and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PrecisionOptions {
    /// The bound on [`Candidate::error`]; 0.03 by default.
    pub max_error: f64,
    /// The precisions to try; by default all. Without `Float`, it is used only for the layers that need it, however
    /// slow the others are.
    pub precisions: Vec<Precision>,
}

impl Default for PrecisionOptions {
    fn default() -> Self {
        use Precision::{BFloat16, Float, Fp8, Half, Int8};
        Self { max_error: 0.03, precisions: vec![Float, Half, BFloat16, Int8, Fp8] }
    }
}

/// A program is timed for this long, and at least three times.
const TIMING: Duration = Duration::from_millis(200);
/// Times that differ by less than this factor are not told apart.
const NOISE: f64 = 1.05;
/// Values this far below zero hide something from a softmax, and are no magnitude to preserve.
const MASK: f64 = -1e30;

/// How far one result is from the float program's, over all the samples.
#[derive(Clone, Default)]
struct Distance {
    difference: f64,
    size: f64,
}

impl Distance {
    fn add(&mut self, expected: &Tensor, actual: &Tensor) -> Result<()> {
        if expected.0.lens() != actual.0.lens() {
            self.difference = f64::INFINITY;
            return Ok(());
        }
        let is_float = expected.0.dtype().is_float();
        for (wanted, got) in expected.to_f64()?.into_iter().zip(actual.to_f64()?) {
            let is_mask = wanted <= MASK && got <= -DType::F16.max_finite() / 2.0;
            let is_same = wanted == got || (wanted.is_nan() && got.is_nan());
            if !is_float {
                self.difference += f64::from(!is_same);
                self.size += 1.0;
            } else if !is_mask && (wanted.is_finite() || !is_same) {
                self.difference += (wanted - got).powi(2);
                self.size += wanted.powi(2);
            }
        }
        Ok(())
    }

    fn error(&self, is_float: bool) -> f64 {
        let share = if self.difference == 0.0 { 0.0 } else { self.difference / self.size };
        match share.is_nan() {
            true => f64::INFINITY,
            false if is_float => share.sqrt(),
            false => share,
        }
    }
}

/// A quantized module that has been measured.
#[derive(Clone)]
struct Measured {
    module: Module,
    /// Its position among the candidates.
    index: usize,
}

/// One lower precision, ready to be applied to `base` with different layers kept.
struct Prepared<'a> {
    base: &'a Measured,
    precision: Precision,
    simplified: Module,
    calibration: Calibration,
}

struct Search<'a> {
    target: Target,
    options: &'a PrecisionOptions,
    /// The layers that the caller keeps in float.
    always_kept: &'a [String],
    calibrating: Vec<Arguments>,
    measuring: Vec<Arguments>,
    /// The float program's results for each of those.
    expected: Vec<Vec<Tensor>>,
    candidates: Vec<Candidate>,
    progress: &'a mut dyn FnMut(&str, usize, usize) -> bool,
}

impl Search<'_> {
    fn compile(&self, module: &Module) -> Result<Program> {
        let mut program = Program::from_module(module.clone(), Vec::new());
        program.compile(self.target, &CompileOptions::default())?;
        Ok(program)
    }

    fn error(&self, program: &Program) -> Result<f64> {
        let first = &self.expected[0];
        let mut distances = vec![Distance::default(); first.len()];
        for (inputs, expected) in self.measuring.iter().zip(&self.expected) {
            let actual = match program.host_results(inputs, None) {
                Ok(actual) => actual,
                // A rounded index or size can be one that the run refuses.
                Err(error) if error.kind() == crate::ErrorKind::Invalid => return Ok(f64::INFINITY),
                Err(error) => return Err(error),
            };
            for ((distance, expected), actual) in distances.iter_mut().zip(expected).zip(&actual) {
                distance.add(expected, actual)?;
            }
        }
        let errors =
            distances.iter().zip(first).map(|(each, result)| each.error(result.0.dtype().is_float()));
        Ok(errors.fold(0.0, f64::max))
    }

    fn time(&self, program: &Program) -> Result<Duration> {
        let arguments = program.place_arguments(&self.measuring[0])?;
        let (started, mut least, mut runs) = (Instant::now(), Duration::MAX, 0);
        while runs < 3 || started.elapsed() < TIMING {
            let before = Instant::now();
            if program.run(&arguments).is_err() {
                break;
            }
            (least, runs) = (least.min(before.elapsed()), runs + 1);
        }
        Ok(least)
    }

    fn report(&mut self, precision: Precision, done: usize, total: usize) -> Result<()> {
        if !(self.progress)(precision.name(), done, total) {
            bail!(Cancelled, "the search for a precision was cancelled");
        }
        Ok(())
    }

    fn prepare<'b>(&self, base: &'b Measured, precision: Precision) -> Result<Prepared<'b>> {
        let selection = Selection { operators: &[], kept_layers: self.always_kept };
        let samples = if precision.has_eight_bits() { &self.calibrating[..] } else { &[] };
        let mut simplified = base.module.clone();
        let calibration = calibrated(&mut simplified, selection, self.target, samples, &pass_context(None))?;
        Ok(Prepared { base, precision, simplified, calibration })
    }

    fn quantize<'b>(&self, prepared: &Prepared, kept: impl Iterator<Item = &'b String>) -> Result<Module> {
        let kept_layers = &Vec::from_iter(kept.cloned().chain(self.always_kept.iter().cloned()));
        let (selection, context) = (Selection { operators: &[], kept_layers }, &pass_context(None));
        let mut module = prepared.simplified.clone();
        let to_eight_bits = |module, scheme| {
            passes::quantize_products(module, scheme, selection, &prepared.calibration, context)
        };
        match prepared.precision {
            Precision::Float => Ok(()),
            Precision::Half => passes::quantize_float(&mut module, DType::F16, selection, context),
            Precision::BFloat16 => passes::quantize_float(&mut module, DType::BF16, selection, context),
            Precision::Int8 => to_eight_bits(&mut module, int8_for(self.target)),
            Precision::Fp8 => to_eight_bits(&mut module, EightBits::Fp8),
        }?;
        Ok(module)
    }

    fn try_keeping(&mut self, prepared: &Prepared, kept: &[String]) -> Result<Measured> {
        let module = self.quantize(prepared, kept.iter())?;
        let program = self.compile(&module)?;
        let mut steps = self.candidates[prepared.base.index].steps.clone();
        steps.push((prepared.precision, kept.to_vec()));
        self.candidates.push(Candidate { steps, error: self.error(&program)?, time: self.time(&program)? });
        Ok(Measured { module, index: self.candidates.len() - 1 })
    }

    /// The layers whose results come near the end of half's range in the float program.
    fn too_large_for_half(&self, module: &Module) -> Result<Vec<String>> {
        let (program, mut layers) = (self.compile(module)?, BTreeSet::new());
        let is_large =
            |&value: &f64| value > MASK && value.is_finite() && value.abs() > DType::F16.max_finite() / 4.0;
        for inputs in self.calibrating.iter().chain(&self.measuring) {
            program.run_trace(
                &program.place_arguments(inputs)?,
                |TraceEvent { result, symbols, .. }| {
                    let is_wide = !result.0.shape().is_tuple() && result.0.dtype() == DType::F32;
                    if is_wide && result.to_f64()?.iter().any(is_large) {
                        layers.extend(symbols);
                    }
                    Ok(())
                },
            )?;
        }
        Ok(layers.into_iter().collect())
    }

    /// Applies `precision` to `base`, and keeps out the most sensitive layers, one by one, until the error is within
    /// the bound. Gives nothing once the program is slower than `to_beat`, or no layer is left.
    ///
    /// A group's sensitivity is the error when it alone is quantized. Only the most sensitive group is split, so a few bad
    /// layers among many cost a few measurements.
    fn within_bound(
        &mut self,
        base: &Measured,
        precision: Precision,
        to_beat: Option<Duration>,
    ) -> Result<Option<Measured>> {
        let prepared = self.prepare(base, precision)?;
        let layers = product_layers(&prepared.simplified);
        let mut groups = Vec::from_iter((!layers.is_empty()).then_some((f64::INFINITY, 0..layers.len())));
        let (mut kept, mut may_overflow) = (Vec::new(), precision == Precision::Half);
        loop {
            self.report(precision, kept.len().min(layers.len()), layers.len())?;
            let measured = self.try_keeping(&prepared, &kept)?;
            let Candidate { error, time, .. } = self.candidates[measured.index];
            if to_beat.is_some_and(|best| time > best.mul_f64(NOISE)) {
                return Ok(None);
            }
            if error <= self.options.max_error {
                return Ok(Some(measured));
            }
            if std::mem::take(&mut may_overflow) {
                kept = self.too_large_for_half(&base.module)?;
                if !kept.is_empty() {
                    continue;
                }
            }
            loop {
                groups.sort_by(|a, b| a.0.total_cmp(&b.0));
                let Some((_, Range { start, end })) = groups.pop() else { return Ok(None) };
                if end - start == 1 && kept.contains(&layers[start]) {
                    continue;
                } else if end - start == 1 {
                    kept.push(layers[start].clone());
                    break;
                }
                for half in [start..start.midpoint(end), start.midpoint(end)..end] {
                    self.report(precision, kept.len().min(layers.len()), layers.len())?;
                    let others = layers[..half.start].iter().chain(&layers[half.end..]).chain(&kept);
                    groups.push((self.error(&self.compile(&self.quantize(&prepared, others)?)?)?, half));
                }
            }
        }
    }

    /// Tries the 16-bit types on the float program, and then the 8-bit ones on the quickest so far.
    fn quickest(&mut self, float: Measured) -> Result<Option<Measured>> {
        let allowed = &self.options.precisions;
        let mut best = allowed.contains(&Precision::Float).then(|| float.clone());
        for stage in [[Precision::Half, Precision::BFloat16], [Precision::Int8, Precision::Fp8]] {
            let base = best.clone().unwrap_or_else(|| float.clone());
            for precision in stage.into_iter().filter(|precision| allowed.contains(precision)) {
                let to_beat = best.as_ref().map(|best| self.candidates[best.index].time);
                let found = self.within_bound(&base, precision, to_beat)?;
                let is_quicker = |found: &Measured| {
                    to_beat.is_none_or(|best| self.candidates[found.index].time < best.div_f64(NOISE))
                };
                best = found.filter(is_quicker).or(best);
            }
        }
        Ok(best)
    }
}

/// A debug symbol for each product, in order: of its symbols, the one that the fewest instructions share.
fn product_layers(module: &Module) -> Vec<String> {
    let modules = module.with_bodies();
    let instructions = || modules.iter().flat_map(|module| module.iter()).map(|(_, instruction)| instruction);
    let mut holders = BTreeMap::<&str, usize>::new();
    for symbol in instructions().flat_map(|instruction| &instruction.provenance.symbols) {
        *holders.entry(symbol).or_default() += 1;
    }
    let mut seen = BTreeSet::new();
    let products =
        instructions().filter(|each| matches!(each.op.class(), Class::Contraction | Class::Attention));
    let names =
        products.filter_map(|each| each.provenance.symbols.iter().min_by_key(|name| holders[&***name]));
    names.filter(|&name| seen.insert(name)).map(|name| name.to_string()).collect()
}

impl Program {
    /// Lowers the program to the quickest mix of precisions on `target` whose error on the host `samples` is within the
    /// bound. The program needs debug symbols, and stays as it was if this fails.
    ///
    /// Every other sample calibrates, and the rest measure the error. `progress` gets the precision that is being tried,
    /// the number of layers kept so far and the number of all; false cancels.
    pub fn quantize_auto(
        &mut self,
        target: Target,
        samples: &[Arguments],
        options: &PrecisionOptions,
        mut progress: impl FnMut(&str, usize, usize) -> bool,
    ) -> Result<PrecisionReport> {
        let max_error = options.max_error;
        ensure!(max_error >= 0.0, "the bound on the error must be a number from 0 up, not {max_error}");
        ensure!(samples.len() >= 2, "choosing a precision needs two samples or more, not {}", samples.len());
        ensure!(!options.precisions.is_empty(), "there is no precision to choose from");
        let module = self.clone().module_mut("quantize")?.clone();
        ensure!(
            self.has_debug_symbols(),
            "the program has no debug symbols, by which layers are kept: parse the model with use_debug_symbols"
        );
        let every_other = |first| Vec::from_iter(samples.iter().skip(first).step_by(2).cloned());
        let mut search = Search {
            target,
            options,
            always_kept: &self.float_layers,
            calibrating: every_other(0),
            measuring: every_other(1),
            expected: Vec::new(),
            candidates: Vec::new(),
            progress: &mut progress,
        };
        let float = search.compile(&module)?;
        for (index, inputs) in samples.iter().enumerate() {
            let results = self.check_arguments(inputs).and_then(|()| float.host_results(inputs, None));
            let results = results.map_err(|error| error.context(format_args!("sample {index}")))?;
            search.expected.extend((index % 2 == 1).then_some(results));
        }
        search.candidates.push(Candidate { steps: Vec::new(), error: 0.0, time: search.time(&float)? });
        drop(float);
        let Some(best) = search.quickest(Measured { module, index: 0 })? else {
            let least =
                search.candidates[1..].iter().map(|candidate| candidate.error).fold(f64::INFINITY, f64::min);
            bail!(
                Invalid,
                "none of these precisions keeps the error within {max_error}; the least was {least:.2e}"
            );
        };
        let report = PrecisionReport { candidates: search.candidates, chosen: best.index, max_error };
        if best.index > 0 {
            *self.module_mut("quantize")? = best.module;
        }
        Ok(report)
    }
}
