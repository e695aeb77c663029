//! The flags that load a program and change it.

use std::path::Path;

use migraphx::graph::pass_names;
use migraphx::log::Level;
use migraphx::{Dimension, FileFormat, OnnxOptions, Program, TfOptions};

use crate::command_line::{CommandLine, count, size};
use crate::failure::{Result, usage};
use crate::{arrays, flags, logging, ranges, script};

pub fn batch(line: &CommandLine) -> Result<Option<usize>> {
    line.value(&flags::BATCH, count)
}

pub fn input_lens(line: &CommandLine) -> Result<Vec<(String, Vec<usize>)>> {
    line.named(&flags::INPUT_DIM, |words| words.iter().map(|word| size(word)).collect())
}

fn onnx_options(line: &CommandLine) -> Result<OnnxOptions> {
    let mut options = OnnxOptions::default();
    for (name, lens) in input_lens(line)? {
        options.input_dims.insert(name, lens.into_iter().map(Dimension::fixed).collect());
    }
    // Ranges win, which leaves --input-dim to say at what size a dynamic input is generated. An unquoted
    // range reaches us as several words.
    options
        .input_dims
        .extend(line.named(&flags::DYN_INPUT_DIM, |words| ranges::dimensions(&words.join(" ")))?);
    options.named_dims.extend(line.named(&flags::DIM_PARAM, |words| ranges::dimension(&words.join(" ")))?);
    let default_range = line.value(&flags::DEFAULT_DYN_DIM, ranges::dimension)?;
    options.default_dim = default_range.or(batch(line)?.map(Dimension::fixed));
    options.debug_symbols = line.has(&flags::DEBUG_SYMBOLS) || line.has(&flags::KEEP_FLOAT);
    options.skip_unknown_operators = line.has(&flags::SKIP_UNKNOWN);
    Ok(options)
}

fn tf_options(line: &CommandLine) -> Result<TfOptions> {
    let mut options = TfOptions::default();
    options.nhwc = !line.has(&flags::NCHW);
    options.default_dim = batch(line)?.unwrap_or(1);
    options.input_dims.extend(input_lens(line)?);
    options.output_names.extend(line.words(&flags::OUTPUT_NAMES)?.into_iter().map(str::to_owned));
    Ok(options)
}

fn read_file(line: &CommandLine, file: &Path) -> Result<Program> {
    if let Err(cause) = file.metadata() {
        return Err(usage!("cannot read {}: {cause}", file.display()));
    }
    logging::info(format_args!("Reading: {}", file.display()));
    let by_precedence =
        [(flags::MIGRAPHX_JSON, "json"), (flags::MIGRAPHX, "mxr"), (flags::TF, "pb"), (flags::ONNX, "onnx")];
    let suffix = file.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let format =
        match by_precedence.iter().find(|(flag, _)| line.has(flag)).map_or(&*suffix, |(_, kind)| kind) {
            "onnx" => return read_onnx(line, file),
            "pb" => return Ok(Program::parse_tf(file, &tf_options(line)?)?),
            "py" => return script::load(file),
            "json" => FileFormat::Json,
            _ => FileFormat::MessagePack,
        };
    Ok(if line.has(&flags::STRIP_CONTEXT) {
        Program::load_uncompiled(file, format)
    } else {
        Program::load(file, format)
    }?)
}

fn read_onnx(line: &CommandLine, file: &Path) -> Result<Program> {
    let mut options = onnx_options(line)?;
    if line.has(&flags::INPUTS) {
        for (name, lens) in arrays::other_lens(line, &Program::onnx_parameters(file, &options)?)? {
            options.input_dims.entry(name).or_insert(lens.into_iter().map(Dimension::fixed).collect());
        }
    }
    let program = Program::parse_onnx(file, &options)?;
    warn_of_unknown_inputs(&program, options.input_dims.keys());
    Ok(program)
}

/// A misspelt name would otherwise change nothing, silently.
pub fn warn_of_unknown_inputs<'a>(program: &Program, names: impl Iterator<Item = &'a String>) {
    let parameters = program.parameters();
    for name in names.filter(|&name| parameters.iter().all(|(known, _)| known != name)) {
        logging::write(Level::Warn, format_args!("The program has no input named {name}"));
    }
}

pub fn load(line: &CommandLine) -> Result<Program> {
    // Refused before the work, not after it.
    if line.has(&flags::MLIR) {
        return Err(usage!("--mlir is not supported: there is no MLIR back end"));
    }
    let passes = line.words(&flags::APPLY_PASS)?;
    if let Some(name) = passes.iter().find(|&&name| pass_names().all(|known| known != name)) {
        return Err(usage!(
            "Unknown pass: {name}; the passes are {}",
            Vec::from_iter(pass_names()).join(", ")
        ));
    }
    let (trim, trim_size) = (line.value(&flags::TRIM, size)?, line.value(&flags::TRIM_SIZE, size)?);
    if trim.is_none() && trim_size.is_some() {
        return Err(usage!("--trim-size needs --trim"));
    }
    let mut program = match (line.file(), line.has(&flags::TEST)) {
        (Some(file), false) => read_file(line, file)?,
        (None, true) => Program::sample()?,
        (Some(_), true) => return Err(usage!("--test stands in place of an input file; give only one")),
        (None, false) => {
            return Err(usage!("there is no input file; it must come before flags that take lists"));
        }
    };
    if let Some(count) = trim.filter(|&count| count > 0 || trim_size.is_some()) {
        program.trim(count, trim_size.unwrap_or(0))?;
    }
    if line.has(&flags::REPLACE_LITERALS) {
        program.replace_literals()?;
    }
    if line.has(&flags::OPTIMIZE) {
        program.optimize()?;
    }
    passes.iter().try_for_each(|name| program.apply_pass(name))?;
    Ok(program)
}
