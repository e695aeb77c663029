//! The flags that load a program and change it.

use std::path::{Path, PathBuf};

use migraphx::graph::pass_names;
use migraphx::{
    Dimension, FileFormat, OnnxOptions, Program, Shape, TfOptions, nearest_name, printable, suggestion,
};

use crate::failure::{Failure, Result, usage};
use crate::values::{dimension, dimensions, named, size};
use crate::{arrays, flags, script};

pub fn input_lens(flags: &flags::Load) -> Result<Vec<(String, Vec<usize>)>> {
    named("--input-dim", &flags.input_dim, |words| words.iter().map(|word| size(word)).collect())
}

fn fixed(lens: Vec<usize>) -> Vec<Dimension> {
    lens.into_iter().map(Dimension::fixed).collect()
}

fn onnx_options(flags: &flags::Load) -> Result<OnnxOptions> {
    let mut options = OnnxOptions::default();
    options.input_dims.extend(input_lens(flags)?.into_iter().map(|(name, lens)| (name, fixed(lens))));
    // Ranges win, which leaves --input-dim to say at what size a dynamic input is generated. An unquoted
    // range reaches us as several words.
    let ranges = named("--dyn-input-dim", &flags.dyn_input_dim, |words| dimensions(&words.join(" ")))?;
    options.input_dims.extend(ranges);
    options.named_dims.extend(named("--dim-param", &flags.dim_param, |words| dimension(&words.join(" ")))?);
    options.default_dim = flags.default_dyn_dim.clone().or(flags.batch.map(Dimension::fixed));
    options.debug_symbols = flags.debug_symbols;
    options.skip_unknown_operators = flags.skip_unknown_operators;
    Ok(options)
}

fn tf_options(flags: &flags::Load) -> Result<TfOptions> {
    let mut options = TfOptions::default();
    options.nhwc = !flags.nchw;
    options.default_dim = flags.batch.unwrap_or(1);
    options.input_dims.extend(input_lens(flags)?);
    options.output_names.clone_from(&flags.output_names);
    Ok(options)
}

fn read_file(flags: &flags::Load, compile: Option<&flags::Compile>, file: &Path) -> Result<Program> {
    if let Err(cause) = file.metadata() {
        return Err(usage!("cannot read {}: {cause}", file.display()));
    }
    log::info!("Reading: {}", file.display());
    let by_precedence =
        [(flags.migraphx_json, "json"), (flags.migraphx, "mxr"), (flags.tf, "pb"), (flags.onnx, "onnx")];
    let suffix = file.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let format = match flags::first_given(by_precedence).unwrap_or(&suffix) {
        "onnx" => return read_onnx(onnx_options(flags)?, compile, file),
        "pb" => return Ok(Program::parse_tf(file, &tf_options(flags)?)?),
        "py" => return script::load(file),
        "json" => FileFormat::Json,
        _ => FileFormat::MessagePack,
    };
    Ok(if flags.strip_context {
        Program::load_uncompiled(file, format)
    } else {
        Program::load(file, format)
    }?)
}

fn read_onnx(mut options: OnnxOptions, compile: Option<&flags::Compile>, file: &Path) -> Result<Program> {
    if let Some(flags) = compile {
        options.debug_symbols |= flags.needs_debug_symbols || !flags.quantize.keep_float.is_empty();
        if !flags.inputs.arrays.is_empty() {
            take_sizes_from_arrays(&mut options, &flags.inputs.arrays, file)?;
        }
    }
    // A program that is saved must have the sizes that were asked for.
    let may_choose_sizes = options.default_dim.is_none()
        && compile.is_some_and(|flags| flags.load.write.output.is_none() && flags.inputs.arrays.is_empty());
    let mut parsed = Program::parse_onnx(file, &options);
    if may_choose_sizes && let Some(program) = at_larger_sizes(file, &options, parsed.as_ref().ok()) {
        parsed = Ok(program);
    }
    let program = parsed?;
    // The library has warned of the near misses.
    let parameters = program.parameters();
    let is_far =
        |name: &&String| nearest_name(name, parameters.iter().map(|(known, _)| known.as_str())).is_none();
    warn_of_unknown_inputs(&program, options.input_dims.keys().filter(is_far));
    Ok(program)
}

/// The parameters of the model in `file`, with a range for each dimension that it leaves open and `options` do not size.
fn open_parameters(file: &Path, options: &OnnxOptions) -> migraphx::Result<Vec<(String, Shape)>> {
    let mut open = options.clone();
    open.default_dim = Some(Dimension::range(0, usize::MAX));
    Program::onnx_parameters(file, &open)
}

/// The model at the first usual size that it accepts, if it fails where its open dimensions are 1, as an image of one
/// pixel does. Each first axis is a batch, and stays 1.
fn at_larger_sizes(file: &Path, options: &OnnxOptions, at_ones: Option<&Program>) -> Option<Program> {
    let mut inputs = open_parameters(file, options).ok()?;
    inputs.retain(|(name, shape)| !shape.is_fixed() && !options.input_dims.contains_key(name));
    let is_open = |dim: &Dimension| dim.max == usize::MAX;
    let has_open_sizes = inputs.iter().any(|(_, shape)| shape.dimensions().iter().skip(1).any(is_open));
    if !has_open_sizes || at_ones.is_some_and(Program::works_at_its_sizes) {
        return None;
    }
    // Images and texts are taken at the first few, and audio at the last.
    [224, 256, 128, 64, 48, 32, 3, 512, 16000].into_iter().find_map(|size| {
        let mut sized = options.clone();
        for (name, shape) in &inputs {
            let mut dims = shape.dimensions();
            for (axis, dim) in dims.iter_mut().enumerate().filter(|(_, dim)| is_open(dim)) {
                *dim = Dimension::fixed(if axis == 0 { 1 } else { size });
            }
            sized.input_dims.insert(name.clone(), dims);
        }
        let program = Program::parse_onnx(file, &sized).ok().filter(Program::works_at_its_sizes)?;
        log::info!(
            "The model does not take 1 for its open dimensions, so they are {size}; --input-dim sets them"
        );
        Some(program)
    })
}

/// Gives the dimensions that the model in `file` leaves open the sizes of the arrays of `--inputs`.
fn take_sizes_from_arrays(options: &mut OnnxOptions, words: &[PathBuf], file: &Path) -> Result {
    let chosen = Program::onnx_parameters(file, options)?;
    let mut unnamed = options.clone();
    unnamed.named_dims.clear();
    let declared = open_parameters(file, &unnamed)?;
    for (name, lens) in arrays::other_lens(words, &chosen)? {
        let Some((_, shape)) = declared.iter().find(|(other, _)| *other == name) else { continue };
        if options.input_dims.contains_key(&name) {
            continue;
        }
        for (axis, (dim, len)) in shape.dimensions().iter().zip(&lens).enumerate() {
            if dim.min == dim.max && dim.min != *len {
                return Err(Failure::Failed(format!(
                    "the array for input {name} is {lens:?}, but the model fixes axis {axis} at {}; \
                     --input-dim overrides the model's sizes",
                    dim.min
                )));
            }
        }
        options.input_dims.insert(name, fixed(lens));
    }
    Ok(())
}

/// A misspelt name would otherwise change nothing, silently.
pub fn warn_of_unknown_inputs<'a>(program: &Program, names: impl Iterator<Item = &'a String>) {
    let parameters = program.parameters();
    for name in names.filter(|&name| parameters.iter().all(|(known, _)| known != name)) {
        let advice = suggestion(name, parameters.iter().map(|(known, _)| known.as_str()));
        log::warn!("The program has no input named {}{advice}", printable(name));
    }
}

pub fn load(flags: &flags::Load) -> Result<Program> {
    load_and_change(flags, None)
}

/// As [`load`], with the sizes of `--inputs` and the debug symbols that `--keep-float` needs.
pub fn load_to_compile(flags: &flags::Compile) -> Result<Program> {
    load_and_change(&flags.load, Some(flags))
}

fn load_and_change(flags: &flags::Load, compile: Option<&flags::Compile>) -> Result<Program> {
    // These are refused before a large file is read for nothing.
    if flags.mlir {
        return Err(usage!("--mlir is not supported: there is no MLIR back end"));
    }
    if let Some(name) = flags.apply_pass.iter().find(|&name| pass_names().all(|known| known != name)) {
        let known = Vec::from_iter(pass_names()).join(", ");
        return Err(usage!("Unknown pass: {name}; the passes are {known}"));
    }
    let mut program = match &flags.file {
        Some(file) => read_file(flags, compile, file)?,
        None if flags.test => Program::sample()?,
        None => return Err(usage!("there is no input file; it must come before flags that take lists")),
    };
    if let Some(count) = flags.trim.filter(|&count| count > 0 || flags.trim_size.is_some()) {
        program.trim(count, flags.trim_size.unwrap_or(0))?;
    }
    if flags.replace_literals {
        program.replace_literals()?;
    }
    if flags.optimize {
        program.optimize()?;
    }
    for name in &flags.apply_pass {
        program.apply_pass(name)?;
    }
    Ok(program)
}
