//! `quantize`: chooses the precision of each layer, and compiles the result.

use migraphx::{Precision, PrecisionOptions, Target, printable};

use crate::failure::{Result, usage};
use crate::output::{print_line, write_file};
use crate::{compiling, flags, loading, progress, writing};

pub fn run(flags: &mut flags::QuantizeAuto) -> Result {
    flags.compile.needs_debug_symbols = true;
    let flags::QuantizeAuto { max_error, report: page, compile } = &*flags;
    let flags::Quantize { fp16, bf16, int8, fp8, int4_weights, ref keep_float } = compile.quantize;
    if int4_weights {
        return Err(usage!("quantize chooses among --fp16, --bf16, --int8 and --fp8, not --int4-weights"));
    }
    let mut options = PrecisionOptions::default();
    options.max_error = max_error.unwrap_or(options.max_error);
    if fp16 || bf16 || int8 || fp8 {
        let asked = [
            (fp16, Precision::Half),
            (bf16, Precision::BFloat16),
            (int8, Precision::Int8),
            (fp8, Precision::Fp8),
        ];
        options.precisions.retain(|&precision| asked.contains(&(true, precision)));
    }
    let mut program = loading::load_to_compile(compile)?;
    keep_float.iter().try_for_each(|layer| program.keep_in_float(layer))?;
    let samples = compiling::calibration_samples(compile, &program)?;
    if samples.len() < 2 {
        return Err(usage!(
            "quantize needs two samples or more of every input: give their files to --inputs"
        ));
    }
    let target = compiling::chosen_target(&compile.target).unwrap_or(Target::Gpu);
    let report = program.quantize_auto(target, &samples, &options, progress::watcher("Layers kept"))?;
    print_line(&report)?;
    for (precision, kept) in &report.candidates[report.chosen].steps {
        for layer in kept {
            print_line(format_args!("Kept from {}: {}", precision.name(), printable(layer)))?;
        }
    }
    if let Some(path) = page {
        write_file(path, report.to_html().as_bytes())?;
    }
    if compile.load.write.output.is_some() {
        compiling::compile(&compile.target, &mut program)?;
        writing::write(&compile.load.write, &program)?;
    }
    Ok(())
}
