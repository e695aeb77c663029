//! Benchmark dumps: each candidate of a problem as a saved program, and the problem cache that timing them gives.
//!
//! The program has one instruction, whose debug symbol is `<operator> problem=<JSON> solution=<JSON>`. Its inputs are
//! the parameters `0`, `1` and so on. Loading it compiles that solution and no other.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Duration;

use migraphx_formats::{self as formats, Compilation, Encoding, Graph, Saved};
use migraphx_gpu_codegen::{Problem, Solution, solutions};
use migraphx_ir::op::GetTupleElem;
use migraphx_ir::{Builder, Module, Result, bail, ensure, error};
use serde_json::Value;

use super::benchmark::{self, Benchmark};
use super::candidates::labelled;
use crate::cache::{Key, Store, problems};
use crate::compile::kernels::Kernels;
use crate::compile::lowering::Node;
use crate::run::Program;
use crate::settings::Sampling;

fn pin_key() -> Key {
    Key::of(&["pinned solution"])
}

/// The solution that a loaded dump asks for.
pub fn pinned_label(program: &Program) -> Option<String> {
    String::from_utf8(program.store.kept(&pin_key())?.to_vec()).ok()
}

fn saved_program(problem: &Problem, label: &str) -> Result<Saved> {
    let mut module = Module::new("main");
    let parameters = problem.inputs.iter().enumerate();
    let inputs = parameters
        .map(|(at, input)| module.add_parameter(at.to_string(), input.shape()))
        .collect::<Result<Vec<_>>>()?;
    let id = module.add_op(problem.op.clone(), &inputs)?;
    let comment = format!(
        "{} problem={} solution={}",
        problem.op.name(),
        problems::describe(problem),
        Value::from(label)
    );
    module.add_debug_symbol(id, comment.into());
    let result = if module[id].shape.is_tuple() { module.add(GetTupleElem { index: 0 }, &[id])? } else { id };
    // A result must be row-major, whatever order the kernel writes in.
    let result = module.transpose(result, &module[result].shape.order())?;
    module.add_return(&[result])?;
    let state = Store::new(None);
    state.keep(pin_key(), label.as_bytes().into());
    let options = problem.fast_math.then(|| "fast_math".into()).into_iter().collect();
    let compilation = Compilation { target: "gpu".into(), options, state: state.export() };
    Ok(Saved {
        graph: Graph::Module(module, Vec::new()),
        compilation: Some(compilation),
        output_names: Vec::new(),
        constant_inputs: Vec::new(),
    })
}

/// Writes a file for each of the `candidates` of `node` that compiled.
pub fn write(
    program: &Program,
    folder: &Path,
    kernels: &Kernels,
    node: &Node,
    candidates: &[Solution],
) -> Result<()> {
    let Some(problem) = &node.value.problem else { return Ok(()) };
    std::fs::create_dir_all(folder).map_err(|why| error!(Io, "cannot create {}: {why}", folder.display()))?;
    let hash = formats::string_hash(&problems::describe(problem).to_string());
    for (index, solution) in
        candidates.iter().enumerate().filter(|(_, solution)| kernels.ready(program, solution).is_ok())
    {
        let (saved, name) =
            (saved_program(problem, &solution.label)?, format!("{}_{index}_{hash}.mxr", problem.op.name()));
        formats::write_file(&folder.join(name), |out| formats::write(&saved, Encoding::MessagePack, out))?;
        program.has_dumped.store(true, Ordering::Relaxed);
    }
    Ok(())
}

/// The problem and the label in the dump at `path`.
fn read(path: &Path) -> Result<(Problem, String)> {
    let Graph::Module(module, _) = formats::load(path, Encoding::MessagePack)?.graph else {
        bail!(Invalid, "it is not one of this library's benchmark dumps")
    };
    let parse = |(id, comment): (_, &str)| {
        let (problem, solution) = comment.split_once(" problem=")?.1.rsplit_once(" solution=")?;
        let problem = problems::revive(&module, id, &serde_json::from_str(problem).ok()?)?;
        Some((problem, serde_json::from_str(solution).ok()?))
    };
    let mut comments =
        module.ids().flat_map(|id| module[id].provenance.symbols.iter().map(move |text| (id, &**text)));
    comments.find_map(parse).ok_or_else(|| error!(Invalid, "it is not one of this library's benchmark dumps"))
}

/// Times the dumps `files`, tells `report` of each, and adds the fastest solution of each problem to the problem
/// cache at `output`. Gives the number of problems. Fails if no file could be timed.
pub fn tune(
    program: &Program,
    files: &[PathBuf],
    sampling: Sampling,
    output: &Path,
    report: &mut dyn FnMut(&Path, Result<Duration>),
) -> Result<usize> {
    // A file that is not a cache is refused before the work, not after it.
    problems::load(output)?;
    let entry = |path: &PathBuf| {
        let (problem, label) = read(path)?;
        let (key, problem) = (problems::key(&problem, program.gpu.identity()), problem.fixed());
        let solution = labelled(program, &problem, &label);
        let pair = solution.zip(solutions(&problem, program.gpu.architecture(), 2).pop());
        let (solution, simplest) =
            pair.ok_or_else(|| error!(Unsupported, "this device has no solution \"{label}\""))?;
        Ok((key, benchmark::helpers(program.gpu, &problem), problem, solution, simplest))
    };
    let (entries, mut kernels): (Vec<Result<_>>, _) = (files.iter().map(entry).collect(), Kernels::default());
    let launches = entries.iter().flatten().flat_map(|(_, helpers, _, solution, simplest)| {
        helpers.iter().chain(&solution.launches).chain(&simplest.launches)
    });
    kernels.build(program, launches)?;

    let mut fastest: BTreeMap<String, (Duration, String)> = BTreeMap::new();
    for (path, entry) in files.iter().zip(entries) {
        let time = entry.and_then(|(key, _, problem, solution, simplest)| {
            let time = Benchmark::new(program, &kernels, &problem, &[], &simplest, Some(sampling))?
                .measure(&solution)?;
            if fastest.get(&key).is_none_or(|(best, _)| time < *best) {
                fastest.insert(key, (time, solution.label));
            }
            Ok(time)
        });
        report(path, time);
    }
    ensure!(!fastest.is_empty(), "none of the {} files could be timed", files.len());
    let choices: problems::Choices = fastest.into_iter().map(|(key, (_, label))| (key, label)).collect();
    problems::save(output, &choices).map(|()| choices.len())
}
