//! The `verify` subcommand in all its modes.

mod report;

use migraphx::{Arguments, Comparison, FileFormat, Program, Tolerance, format_g};

use crate::failure::{Failure, Result, usage};
use crate::output::print_line;
use crate::{arrays, compiling, flags, loading, writing};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Whole,
    PerInstruction,
    Reduce,
    Bisect,
}

struct Job<'a> {
    flags: &'a flags::Verify,
    /// What messages call the program.
    name: String,
    source: Program,
    inputs: Arguments,
    tolerance: Tolerance,
}

pub fn run(flags: &mut flags::Verify) -> Result {
    flags.run.compile.needs_debug_symbols = flags.layerwise;
    flags.no_rebuild |= flags.layerwise;
    let flags = &*flags;
    let compile = &flags.run.compile;
    let by_precedence = [
        (flags.per_instruction, Mode::PerInstruction),
        (flags.reduce, Mode::Reduce),
        (flags.bisect, Mode::Bisect),
    ];
    let mode = flags::first_given(by_precedence).unwrap_or(Mode::Whole);
    let by_layer = flags.no_rebuild || flags.report.is_some();
    if by_layer && mode == Mode::PerInstruction {
        return Err(usage!(
            "--per-instruction compiles each instruction, which --no-rebuild and --report do not"
        ));
    }
    let rebuilds = mode != Mode::Whole && !by_layer;
    let needing_all = [
        (flags.compiled_model.is_some(), "--compiled-model"),
        (flags.run.save_outputs.is_some(), "--save-outputs"),
    ];
    if rebuilds && let Some(flag) = flags::first_given(needing_all) {
        return Err(usage!(
            "{flag} needs the whole program, but this mode compiles pieces; add --no-rebuild"
        ));
    }

    let mut source = loading::load_to_compile(compile)?;
    if let Some(target) = source.target() {
        return Err(usage!(
            "the program is already compiled for {}: give its source, and this file with --compiled-model",
            target.name()
        ));
    }
    if by_layer && !source.has_debug_symbols() {
        return Err(Failure::Failed("verifying by layer needs debug symbols; add --debug-symbols".into()));
    }

    let as_loaded = source.clone();
    // Otherwise the two programs would draw different numbers, and could never agree.
    source.seed_random_draws()?;

    let mut candidate = match &flags.compiled_model {
        Some(path) => {
            let is_json = path.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("json"));
            Program::load(path, if is_json { FileFormat::Json } else { FileFormat::MessagePack })?
        }
        None => source.clone(),
    };
    let needs_compiling = candidate.target().is_none();
    if needs_compiling {
        compiling::quantize(compile, &mut candidate)?;
    }
    let job = Job {
        flags,
        name: compile.load.file.as_ref().map_or("--test".into(), |file| file.display().to_string()),
        inputs: compiling::inputs(compile, &source)?,
        tolerance: tolerance(flags, &candidate)?,
        source,
    };
    writing::write(&compile.load.write, &as_loaded)?;
    drop(as_loaded);
    if needs_compiling && !rebuilds {
        compiling::compile(&compile.target, &mut candidate)?;
    }
    match mode {
        _ if by_layer => job.by_layer(&candidate, mode),
        Mode::Whole => job.whole(&candidate),
        Mode::PerInstruction => job.per_instruction(),
        Mode::Reduce => job.reduce(),
        Mode::Bisect => job.bisect(),
    }?;
    log::info!("MIGraphX verification passed successfully.");
    Ok(())
}

fn tolerance(flags: &flags::Verify, candidate: &Program) -> Result<Tolerance> {
    let mut tolerance = Tolerance::for_program(candidate);
    let quantize = &flags.run.compile.quantize;
    if quantize.int8 || quantize.fp8 || quantize.int4_weights {
        tolerance = tolerance.at_least_for_half();
    }
    for (label, given, bound) in [
        ("rms_tol", flags.rms_tol, &mut tolerance.rms),
        ("atol", flags.atol, &mut tolerance.absolute),
        ("rtol", flags.rtol, &mut tolerance.relative),
    ] {
        *bound = given.unwrap_or(*bound);
        log::info!("{label}: {}", format_g(*bound));
    }
    Ok(tolerance)
}

fn failure_unless(passed: bool, what: impl std::fmt::Display) -> Result {
    if passed { Ok(()) } else { Err(Failure::Failed(format!("verification failed {what}"))) }
}

impl Job<'_> {
    fn reference_for(&self, source: &Program) -> Result<Program> {
        let mut reference = source.clone();
        if self.flags.ref_use_double {
            reference.widen_to_double()?;
        }
        Ok(reference)
    }

    /// Reports and saves the results of the whole program.
    fn conclude(&self, outputs: &[Comparison]) -> Result {
        let failed = report::results(&self.name, outputs)?;
        if let Some(path) = &self.flags.run.save_outputs {
            let results = outputs.iter().map(|output| output.actual.clone());
            arrays::save_results(path, &self.source, results.collect())?;
        }
        failure_unless(failed.is_empty(), format_args!("for output {}", failed.join(", ")))
    }

    fn whole(&self, candidate: &Program) -> Result {
        self.conclude(&self.reference_for(&self.source)?.verify(candidate, &self.inputs, &self.tolerance)?)
    }

    fn by_layer(&self, candidate: &Program, mode: Mode) -> Result {
        let found =
            self.reference_for(&self.source)?.verify_layers(candidate, &self.inputs, &self.tolerance)?;
        report::coverage(&found);
        let results = self.conclude(&found.outputs);
        if let Some(source) = found.source.map(|index| &found.layers[index]) {
            if results.is_ok() {
                log::error!("FAILED: {}", self.name);
            }
            if mode == Mode::Reduce {
                let failing = found.layers.iter().filter(|layer| !layer.difference.passed);
                for layer in failing {
                    log::error!("FAILED at {}", report::label(layer));
                }
            }
            if mode == Mode::Bisect {
                print_line(format_args!("Failure introduced at: {}", report::label(source)))?;
            }
            report::source(source);
        }
        if let Some(path) = &self.flags.report {
            found.write_html(path, &self.name)?;
        }
        results?;
        failure_unless(!found.layers.is_empty(), "because no layer could be compared")?;
        failure_unless(found.passed(), "inside the program, though its results are within the tolerance")
    }

    /// Whether `piece`, compiled by itself, agrees with the reference.
    fn passes(&self, name: &str, piece: &Program, inputs: &Arguments) -> Result<bool> {
        let mut candidate = piece.clone();
        compiling::quantize(&self.flags.run.compile, &mut candidate)?;
        compiling::compile(&self.flags.run.compile.target, &mut candidate)?;
        let outputs = self.reference_for(piece)?.verify(&candidate, inputs, &self.tolerance)?;
        Ok(report::results(name, &outputs)?.is_empty())
    }

    fn per_instruction(&self) -> Result {
        let mut failures = 0;
        self.source.isolate_instructions(&self.inputs, |operator, piece, inputs| {
            log::info!("Verify: {operator}");
            let passed = self.passes(operator, &piece, &inputs);
            let passed = passed
                .map_err(|failure| migraphx::Error::new(migraphx::ErrorKind::Invalid, failure.to_string()));
            failures += usize::from(!passed.map_err(|error| error.context(operator))?);
            Ok(())
        })?;
        failure_unless(failures == 0, format_args!("for {failures} of the instructions"))
    }

    fn passes_trimmed(&self, count: usize) -> Result<bool> {
        log::info!("Verify: {count}");
        let mut piece = self.source.clone();
        piece.trim(count, 0)?;
        self.passes(&count.to_string(), &piece, &self.inputs)
    }

    fn reduce(&self) -> Result {
        let ends = self.source.trim_ends();
        log::info!("Verify steps: {}", ends.len());
        let mut failures = 0;
        for (count, end) in ends.iter().enumerate() {
            // Without its return, a program gives only its last result; the whole one gives them all.
            if count == 0 {
                failures += usize::from(!self.passes(&self.name, &self.source, &self.inputs)?);
            } else if end.computes {
                let passed = self.passes_trimmed(count).unwrap_or_else(|failure| {
                    log::error!("FAILED: {count}\nException: {failure}");
                    false
                });
                failures += usize::from(!passed);
            } else {
                log::info!("Skip: {count}");
            }
        }
        failure_unless(failures == 0, format_args!("at {failures} of the steps"))
    }

    fn bisect(&self) -> Result {
        let ends = self.source.trim_ends();
        let mut cuts = Vec::from_iter((0..ends.len()).rev().filter(|&count| ends[count].is_on_main_chain));
        // The whole program comes last, for the results that are not on the chain.
        cuts.extend((cuts.last() != Some(&0)).then_some(0));
        let (mut passing, mut failing) = (0, cuts.len());
        while passing < failing {
            let middle = (passing + failing) / 2;
            if self.passes_trimmed(cuts[middle])? { passing = middle + 1 } else { failing = middle }
        }
        let Some(count) = cuts.get(failing) else { return Ok(()) };
        print_line(format_args!("Failure starts at: {count}"))?;
        failure_unless(false, format_args!("with --trim {count}"))
    }
}
