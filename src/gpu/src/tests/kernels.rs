//! Every class of kernel compiles, and agrees with the reference.

use std::collections::HashSet;

use migraphx_gpu_codegen::{
    Architecture, Dialect, Operand, Packing, Problem, Solution, checks, delegated, library_for,
    right_factors, solutions,
};
use migraphx_ir::op::{GetTupleElem, Pointwise};
use migraphx_ir::{Builder, DType, Error, ErrorKind, Expr, Module, Result, Shape, Tensor};
use migraphx_runtime::Device;

use super::cases::{self, Case};
use super::{backend, decoder_cases, lower, mismatch, run_plan, selection_cases};
use crate::GpuBackend;
use crate::compile::kernels::Kernels;
use crate::compile::lowering::Node;
use crate::compile::parallel;
use crate::driver::cuda::Nvrtc;
use crate::plan::GpuPlan;

/// Bytes on each side of a result, which a kernel must leave alone.
const GUARD: usize = 4096;

/// Those of `all` that show something new: a word of the label, beside the kind of kernel or the word after the size.
fn varied(all: Vec<Solution>, seen: &mut HashSet<String>) -> Vec<Solution> {
    let is_new = |solution: &Solution| {
        let words: Vec<&str> = solution.label.split(' ').collect();
        let features = words
            .iter()
            .enumerate()
            .map(|(at, word)| format!("{} {word}", words[if at > 2 { 2 } else { 0 }]));
        features.filter(|feature| seen.insert(feature.clone())).count() > 0
    };
    all.into_iter().filter(is_new).collect()
}

/// The solutions that take their sizes as arguments: where only the first axis varies, and where all do.
pub fn generic(problem: &Problem, architecture: &Architecture) -> Vec<Solution> {
    let varying = |axes: u32| {
        let mut problem = problem.clone();
        let operands = problem.inputs.iter_mut().filter(|input| !input.constant).chain([&mut problem.output]);
        operands.for_each(|operand| operand.varying = Some(axes));
        solutions(&problem, architecture, usize::MAX)
    };
    let mut found = varying(1);
    let more: Vec<_> = varying(u32::MAX).into_iter().filter(|solution| !found.contains(solution)).collect();
    found.extend(more);
    found.iter_mut().for_each(|solution| solution.label += " generic");
    found
}

pub fn describe(case: &Case, solution: &Solution) -> String {
    format!("[{}] {:?} {:?}", solution.label, case.shapes(), case.op).chars().take(330).collect()
}

/// The case as a module whose results are row-major, with its arguments.
fn module_of(case: &Case) -> Result<(Module, Vec<Tensor>)> {
    let (mut module, mut arguments, mut inputs) = (Module::new("main"), Vec::new(), Vec::new());
    for (tensor, is_literal) in &case.inputs {
        inputs.push(if *is_literal {
            module.literal(tensor.clone())?
        } else {
            arguments.push(tensor.clone());
            module.add_parameter(format!("x{}", inputs.len()), tensor.shape().clone())?
        });
    }
    let result = module.add_op(case.op.clone(), &inputs)?;
    let mut results = Vec::new();
    for index in 0..module[result].shape.members().len() {
        // A member must be copied to be a result.
        let member = module.add(GetTupleElem { index }, &[result])?;
        let (body, order) = (Expr::identity(module.dtype_of(member)), (0..module.rank_of(member)).collect());
        results.push(module.add(Pointwise { body, order }, &[member])?);
    }
    if results.is_empty() {
        results.push(module.transpose(result, &module[result].shape.order())?);
    }
    module.add_return(&results)?;
    Ok((module, arguments))
}

pub fn failures_of(
    backend: &GpuBackend,
    case: &Case,
    is_wanted: impl Fn(&Solution) -> bool,
) -> Result<Vec<String>> {
    let (program, (module, arguments)) = (&backend.program, module_of(case)?);
    let device = program.gpu;
    let expected = migraphx_reference::run(&module, &arguments, &mut |_, _| Ok(()))?;
    let (lowering, lowered) = lower(backend, module)?;
    let arguments =
        arguments.iter().map(|argument| program.device.upload(argument)).collect::<Result<Vec<_>>>()?;

    // On a device that seems small, blocks take several tiles each even at these sizes.
    let (problem, mut seen) = (lowered.nodes[0].value.problem.as_ref().unwrap(), HashSet::new());
    let small = Architecture { multiprocessors: 4, ..device.architecture().clone() };
    let mut chosen = [&small, device.architecture()]
        .map(|architecture| varied(solutions(problem, architecture, usize::MAX), &mut seen))
        .concat();
    chosen.extend(generic(problem, device.architecture()));
    if library_for(problem).is_some_and(|(library, _)| device.has_library(library)) {
        chosen.extend(delegated(problem, device.architecture(), 0));
    }
    assert!(!chosen.is_empty(), "no kernel for {:?}", case.op);
    chosen.retain(is_wanted);
    if chosen.is_empty() {
        return Ok(Vec::new());
    }
    let copy_of =
        |node: &Node| solutions(node.value.problem.as_ref().unwrap(), device.architecture(), 1).remove(0);
    let copies = Vec::from_iter(lowered.nodes[1..].iter().map(copy_of));
    let mut kernels = Kernels::default();
    kernels.build(program, chosen.iter().chain(&copies).flat_map(|solution| &solution.launches))?;

    let failure = |solution: &Solution| -> Result<Option<String>> {
        let ready =
            [solution].into_iter().chain(&copies).map(|solution| kernels.ready(program, solution).map(Some));
        let ready = match ready.collect() {
            // A library need not have an algorithm for every problem.
            Err(why) if Error::kind(&why) == ErrorKind::Unsupported && solution.library.is_some() => {
                return Ok(None);
            }
            ready => ready?,
        };
        let plan = GpuPlan::specialised(&lowering, &lowered, &ready, lowering.memory.clone())?;
        let (mut guarded, mut outputs) = (Vec::new(), Vec::new());
        for result in &expected {
            let bytes = result.shape().standard().bytes()? + 2 * GUARD;
            let buffer = program.device.upload(&Tensor::from_slice(&[bytes], &vec![0x7bu8; bytes])?)?;
            outputs.push(buffer.view(result.shape().standard(), GUARD)?);
            guarded.push(buffer);
        }
        run_plan(backend, &plan, &arguments, &outputs)?;
        for (buffer, result) in guarded.iter().zip(&expected) {
            let whole = program.device.download(buffer)?;
            let bytes = whole.bytes()?;
            if bytes[..GUARD].iter().chain(&bytes[bytes.len() - GUARD..]).any(|&byte| byte != 0x7b) {
                return Ok(Some("wrote outside its result".into()));
            }
            if let Some(why) = mismatch(&whole.view(result.shape().standard(), GUARD)?, result) {
                return Ok(Some(why));
            }
        }
        Ok(None)
    };
    let report = |solution| {
        Some(format!(
            "{}\n    {}",
            describe(case, solution),
            failure(solution).unwrap_or_else(|why| Some(why.to_string()))?
        ))
    };
    Ok(chosen.iter().filter_map(report).collect())
}

/// `MIGRAPHX_TEST_SHARE=2/5` takes only the second of every five cases, and one use of each template from the others.
fn share() -> [usize; 2] {
    let share = migraphx_env::variable("TEST_SHARE").unwrap_or("1/1".into());
    <[&str; 2]>::from(share.split_once('/').unwrap()).map(|number| number.parse().unwrap())
}

fn agree_with_the_reference(cases: &[Case]) {
    let backend = backend(false);
    let ([turn, period], templates) = (share(), std::sync::Mutex::new(HashSet::new()));
    let failures = parallel::map(&Vec::from_iter(cases.iter().enumerate()), |&(number, case)| {
        let is_wanted = |solution: &Solution| {
            let names =
                Vec::from_iter(solution.launches.iter().map(|launch| (launch.name, launch.sizes.is_empty())));
            let template = (solution.label.split(' ').next().map(str::to_owned), names);
            crate::lock(&templates).insert(template) || number % period + 1 == turn
        };
        failures_of(&backend, case, is_wanted).unwrap_or_else(|why| vec![why.to_string()])
    })
    .concat();
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures.join("\n"));
}

pub fn problem_of(case: &Case) -> Problem {
    let operand = |shape: &Shape| Operand::new(shape.dtype(), shape.layout().unwrap().clone());
    let input = |(position, (tensor, constant)): (usize, &(Tensor, bool))| {
        let packed = *constant
            && right_factors(&case.op).contains(&position)
            && Packing::of(&case.op, tensor.shape()).is_some();
        Operand { constant: *constant, packed, ..operand(tensor.shape()) }
    };
    let inputs = case.inputs.iter().enumerate().map(input).collect();
    let result = case.op.infer(&case.shapes()).unwrap();
    let (first, further) = result.members().split_first().unwrap_or((&result, &[]));
    let further_outputs = further.iter().map(operand).collect();
    Problem { further_outputs, ..Problem::new(case.op.clone(), inputs, operand(first), true) }
}

fn architectures() -> [Architecture; 2] {
    [(80, 163), (90, 227)].map(|(capability, kib)| Architecture {
        dialect: Dialect::Cuda,
        capability,
        multiprocessors: 4,
        shared_bytes: kib << 10,
    })
}

/// Compiles (what it is, source, architecture), and accepts no warning: ptxas reports lost speed as one.
fn compile_cleanly(jobs: &[(String, String, String)]) {
    let nvrtc = Nvrtc::get(13).unwrap();
    let complaints = parallel::map(jobs, |(what, source, architecture)| {
        let log =
            nvrtc.compile(source, architecture).map_or_else(|why| why.to_string(), |compiled| compiled.log);
        (!log.is_empty()).then(|| format!("{what} for {architecture}: {log}"))
    });
    let complaints: Vec<String> = complaints.into_iter().flatten().collect();
    assert!(
        !jobs.is_empty() && complaints.is_empty(),
        "{} complaints:\n{}",
        complaints.len(),
        complaints.join("\n")
    );
}

/// Each kind of solution for both architectures, and the first choice of each case in the [`share`] for one in turn.
fn compile(cases: &[Case]) {
    let (mut jobs, [own, period]) = (Vec::new(), share());
    for (turn, architecture) in architectures().iter().enumerate() {
        let mut seen = HashSet::new();
        for (number, case) in cases.iter().enumerate() {
            let all = solutions(&problem_of(case), architecture, usize::MAX);
            let first = all.first().unwrap_or_else(|| panic!("no kernel for {:?}", case.op)).clone();
            let mut chosen = varied(all, &mut seen);
            let is_its_turn = number % period + 1 == own && number / period % 2 == turn;
            chosen.extend(Some(first).filter(|first| is_its_turn && !chosen.contains(first)));
            let others = generic(&problem_of(case), architecture).into_iter().chain(delegated(
                &problem_of(case),
                architecture,
                0,
            ));
            chosen.extend(others.filter(|solution| seen.insert(solution.label.clone())));
            for solution in &chosen {
                jobs.extend(
                    solution
                        .launches
                        .iter()
                        .map(|launch| (describe(case, solution), launch.text(), architecture.name())),
                );
            }
        }
    }
    let mut sources = HashSet::new();
    jobs.retain(|(_, source, architecture)| sources.insert((source.clone(), architecture.clone())));
    compile_cleanly(&jobs);
}

macro_rules! classes {
    ($file:ident: $($class:ident),+) => {$(
        mod $class {
            #[test]
            #[ignore = "needs NVRTC"]
            fn compile_for_sm_80_and_sm_90a() {
                super::compile(&super::$file::$class());
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn agree_with_the_reference() {
                super::agree_with_the_reference(&super::$file::$class());
            }
        }
    )+};
}

classes!(cases: functions, layouts, reductions, products, convolutions, windows, attentions, lines, movements);
classes!(cases: eight_bits, four_bits);
classes!(decoder_cases: caches, projections, draws);
classes!(selection_cases: scatters, sorts, suppressions, samplings, recurrences);

#[test]
#[ignore = "needs NVRTC"]
fn tuning_helpers_compile_for_sm_80_and_sm_90a() {
    let helpers = |architecture: Architecture| {
        [
            checks::noise(DType::F16, &architecture),
            checks::noise(DType::I8, &architecture),
            checks::noise(DType::F8E4M3Fn, &architecture),
            checks::difference(DType::I32, &architecture),
        ]
        .map(|launch| ("a helper".to_owned(), launch.unwrap().text(), architecture.name()))
    };
    compile_cleanly(&architectures().map(helpers).concat());
}
