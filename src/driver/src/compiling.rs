//! The flags that compile a program and make its inputs.

use std::collections::BTreeMap;
use std::time::Instant;

use migraphx::{Arguments, CompileOptions, ErrorKind, InputOptions, Program, Target, Tensor, printable};

use crate::failure::{Failure, Result, usage};
use crate::output::milliseconds;
use crate::{arrays, flags, loading, progress, values};

pub fn quantize(flags: &flags::Compile, program: &mut Program) -> Result {
    let asked = &flags.quantize;
    for layer in &asked.keep_float {
        program.keep_in_float(layer)?;
    }
    if asked.fp16 {
        log::info!("Quantizing to fp16 ...");
        program.quantize_fp16(&[])?;
    }
    if asked.bf16 {
        log::info!("Quantizing to bf16 ...");
        program.quantize_bf16(&[])?;
    }
    let target = chosen_target(&flags.target).unwrap_or(Target::Gpu);
    if asked.int8 {
        log::info!("Quantizing to int8 ...");
        program.quantize_int8(target, &calibration_samples(flags, program)?, &[])?;
    }
    if asked.fp8 {
        log::info!("Quantizing to fp8 ...");
        program.quantize_fp8(target, &calibration_samples(flags, program)?)?;
    }
    if asked.int4_weights {
        log::info!("Quantizing weights to int4 ...");
        program.quantize_int4_weights()?;
    }
    Ok(())
}

pub fn chosen_target(flags: &flags::TargetFlags) -> Option<Target> {
    flags::first_given([(flags.reference, Target::Ref), (flags.cpu, Target::Cpu), (flags.gpu, Target::Gpu)])
}

pub fn compile(flags: &flags::TargetFlags, program: &mut Program) -> Result {
    let chosen = chosen_target(flags);
    let mut options = CompileOptions::default();
    options.offload_copy = flags.enable_offload_copy;
    options.fast_math = !flags.disable_fast_math;
    options.exhaustive_tune = flags.exhaustive_tune;
    if let Some(mode) = flags.compile_mode {
        options.apply_compile_mode(mode);
    }
    if let Some(name) = &flags.gpu_arch {
        options.add_backend_options(
            &serde_json::json!({"gpu_arch": name, "gpu_num_cu": flags.gpu_num_cus}).to_string(),
        )?;
    }

    log::info!("Compiling ...");
    let started = Instant::now();
    let compiled =
        program.compile_watched(chosen.unwrap_or(Target::Gpu), &options, progress::watcher("Compiling"));
    compiled.map_err(|error| match (chosen, error.kind()) {
        (None, ErrorKind::Device) => {
            Failure::Failed(format!("{error} (the default target is gpu; try --cpu)"))
        }
        _ => error.into(),
    })?;
    log::info!("Compilation time: {}", milliseconds(started.elapsed().as_secs_f64()));
    Ok(())
}

/// The arrays that `--inputs` and `--load-arg` give, under the names of their inputs. A name may come several times.
fn given_arrays(flags: &flags::Compile, program: &Program) -> Result<Vec<(String, Tensor)>> {
    let mut given = arrays::inputs_for(&flags.inputs.arrays, program)?;
    let one_file = |words: &[String]| match words {
        [file] => Ok(file.clone()),
        _ => Err("each @name takes one file".into()),
    };
    for (name, file) in values::named("--load-arg", &flags.inputs.load_arg, one_file)? {
        loading::warn_of_unknown_inputs(program, [&name].into_iter());
        given.push((name, Tensor::load(file)?));
    }
    Ok(given)
}

/// Host inputs for `program`: the last array that is given for each, or else generated values.
pub fn inputs(flags: &flags::Compile, program: &Program) -> Result<Arguments> {
    completed(flags, program, given_arrays(flags, program)?)
}

fn completed(flags: &flags::Compile, program: &Program, given: Vec<(String, Tensor)>) -> Result<Arguments> {
    let mut options = InputOptions::default();
    options.batch = flags.load.batch;
    options.lens.extend(loading::input_lens(&flags.load)?);
    for (names, value) in [(&flags.inputs.fill0, 0.0), (&flags.inputs.fill1, 1.0)] {
        options.fills.extend(names.iter().map(|name| (name.clone(), value)));
    }
    loading::warn_of_unknown_inputs(program, options.fills.keys());
    options.lens.extend(given.iter().map(|(name, array)| (name.clone(), array.layout().lens.clone())));
    log::info!("Allocating params ...");
    let mut inputs = program.generate_inputs(&options)?;
    for (name, array) in given {
        inputs.insert(name, array);
    }
    Ok(inputs)
}

/// Sample n has the n-th array given for each input. An input that is given once, or filled, is the same in all.
///
/// Generated values say nothing of the real ones' range. So if any input would be generated there are no samples, and
/// each run finds its own scales.
pub fn calibration_samples(flags: &flags::Compile, program: &Program) -> Result<Vec<Arguments>> {
    let mut arrays = BTreeMap::<String, Vec<Tensor>>::new();
    for (name, array) in given_arrays(flags, program)? {
        arrays.entry(name).or_default().push(array);
    }
    let is_given = |name: &String| {
        arrays.contains_key(name) || flags.inputs.fill0.contains(name) || flags.inputs.fill1.contains(name)
    };
    if arrays.is_empty() || !program.parameters().iter().all(|(name, _)| is_given(name)) {
        log::info!("Not every input is given, so there is no calibration: each run finds its own scales");
        return Ok(Vec::new());
    }
    let count = arrays.values().map(Vec::len).max().unwrap_or(0);
    if let Some((name, some)) = arrays.iter().find(|(_, some)| ![1, count].contains(&some.len())) {
        let name = printable(name);
        return Err(usage!(
            "there are {count} calibration samples, but {} arrays for the input {name}",
            some.len()
        ));
    }
    let sample = |index: usize| {
        let given = arrays.iter().map(|(name, some)| (name.clone(), some[index % some.len()].clone()));
        completed(flags, program, given.collect())
    };
    (0..count).map(sample).collect()
}
