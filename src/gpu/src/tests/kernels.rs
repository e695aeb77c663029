//! Every class of kernel compiles, and agrees with the reference.

use std::collections::HashSet;

use migraphx_gpu_codegen::{
    Architecture, Dialect, Launch, Operand, Packing, Problem, Solution, checks, delegated, library_for,
    right_factors, solutions,
};
use migraphx_ir::op::{GetTupleElem, Pointwise};
use migraphx_ir::{Builder, DType, Error, ErrorKind, Expr, Module, Result, Shape, Tensor};
use migraphx_runtime::Device;

use super::cases::{self, Case, attention, chains, decoder, selection};
use super::{backend, lower, mismatch, run_plan};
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

/// `MIGRAPHX_TEST_KINDS=halo,group_norm` takes only the solutions whose labels start with one of those.
fn agree_with_the_reference(cases: &[Case]) {
    let (backend, kinds) = (backend(false), migraphx_env::variable("TEST_KINDS").unwrap_or_default());
    let ([turn, period], templates) = (share(), std::sync::Mutex::new(HashSet::new()));
    let failures = parallel::map(&Vec::from_iter(cases.iter().enumerate()), |&(number, case)| {
        let is_wanted = |solution: &Solution| {
            let names =
                Vec::from_iter(solution.launches.iter().map(|launch| (launch.name, launch.sizes.is_empty())));
            let template = (solution.label.split(' ').next().map(str::to_owned), names);
            let is_due = crate::lock(&templates).insert(template) || number % period + 1 == turn;
            is_due && kinds.split(',').any(|kind| solution.label.starts_with(kind))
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

/// A card of this compute `capability`, with the shared memory that it gives a block.
pub fn card(capability: u32) -> Architecture {
    let kib = match capability {
        75 => 64,
        80 | 87 => 163,
        86 | 89 | 120 | 121 => 99,
        90 | 100 | 103 => 227,
        _ => panic!("no card is sm_{capability}"),
    };
    Architecture { dialect: Dialect::Cuda, capability, multiprocessors: 4, shared_bytes: kib << 10 }
}

/// One card for each set of instructions, or those that `MIGRAPHX_TEST_CAPABILITIES` lists.
fn architectures() -> Vec<Architecture> {
    let listed = migraphx_env::variable("TEST_CAPABILITIES").unwrap_or("75,86,90".into());
    listed.split(',').map(|capability| card(capability.parse().unwrap())).collect()
}

/// The bytes of the arrays that `assembly` declares as in `.shared .align 16 .b8 name[512];`.
fn static_shared_bytes(assembly: &str) -> usize {
    let arrays = assembly.lines().filter_map(|line| line.trim().strip_prefix(".shared")?.strip_suffix("];"));
    arrays.map(|array| array.rsplit('[').next().unwrap().parse::<usize>().unwrap()).sum()
}

/// Each kernel must fit its card's shared memory, and draw no warning: ptxas reports lost speed as one.
fn compile_cleanly(jobs: &[(String, Launch, &Architecture)]) {
    let nvrtc = Nvrtc::get(13).unwrap();
    let complaint = |launch: &Launch, architecture: &Architecture| -> Result<String> {
        let compiled = nvrtc.compile(&launch.text(), &nvrtc.target_for(architecture)?)?;
        let shared = launch.shared_bytes + static_shared_bytes(&compiled.assembly);
        Ok(if shared > architecture.shared_bytes {
            format!("{shared} bytes are shared")
        } else {
            compiled.log
        })
    };
    let complaints = parallel::map(jobs, |(what, launch, architecture)| {
        let log = complaint(launch, architecture).unwrap_or_else(|why| why.to_string());
        (!log.is_empty()).then(|| format!("{what} for {}: {log}", architecture.name()))
    });
    let complaints: Vec<String> = complaints.into_iter().flatten().collect();
    assert!(
        !jobs.is_empty() && complaints.is_empty(),
        "{} complaints:\n{}",
        complaints.len(),
        complaints.join("\n")
    );
}

pub fn is_on_tensor_cores(solution: &Solution) -> bool {
    solution
        .launches
        .iter()
        .any(|launch| ["cuda/warp_matrix", "cuda/hopper"].iter().any(|file| launch.source.contains(file)))
}

/// For each case, the kinds of solution that no earlier case has, and its first choice if `takes_first` says so.
pub fn selection(
    cases: &[Case],
    architecture: &Architecture,
    takes_first: impl Fn(usize, &Solution) -> bool,
) -> Vec<Vec<Solution>> {
    let mut seen = HashSet::new();
    let select = |(number, case): (usize, &Case)| {
        let problem = problem_of(case);
        let all = solutions(&problem, architecture, usize::MAX);
        let first = all.first().unwrap_or_else(|| panic!("no kernel for {:?}", case.op)).clone();
        let mut chosen = varied(all, &mut seen);
        chosen.extend(Some(first).filter(|first| takes_first(number, first) && !chosen.contains(first)));
        let others = generic(&problem, architecture).into_iter().chain(delegated(&problem, architecture, 0));
        chosen.extend(others.filter(|solution| seen.insert(solution.label.clone())));
        chosen
    };
    cases.iter().enumerate().map(select).collect()
}

/// Each kind of solution on tensor cores for all architectures. The other kinds, and the first choice of each case in
/// the [`share`], take them in turn.
fn compile(cases: &[Case]) {
    let (architectures, mut jobs, [own, period]) = (architectures(), Vec::new(), share());
    for (turn, architecture) in architectures.iter().enumerate() {
        let takes_turn = |number: usize| number / period % architectures.len() == turn;
        let chosen =
            selection(cases, architecture, |number, _| number % period + 1 == own && takes_turn(number));
        for (number, (case, solutions)) in cases.iter().zip(chosen).enumerate() {
            let is_due = |solution: &Solution| is_on_tensor_cores(solution) || takes_turn(number);
            for solution in solutions.into_iter().filter(is_due) {
                let what = describe(case, &solution);
                jobs.extend(solution.launches.into_iter().map(|launch| (what.clone(), launch, architecture)));
            }
        }
    }
    let mut sources = HashSet::new();
    jobs.retain(|(_, launch, architecture)| sources.insert((launch.source.clone(), architecture.capability)));
    compile_cleanly(&jobs);
}

/// The name of a class of kernel, and the function that makes its cases.
pub type Class = (&'static str, fn() -> Vec<Case>);

macro_rules! classes {
    ($($file:ident: $($class:ident),+;)+) => {
        pub const CLASSES: &[Class] = &[$($((stringify!($class), $file::$class)),+),+];

        $($(mod $class {
            #[test]
            #[ignore = "needs NVRTC"]
            fn compile_for_nvidia() {
                super::compile(&super::$file::$class());
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn agree_with_the_reference() {
                super::agree_with_the_reference(&super::$file::$class());
            }
        })+)+
    };
}

classes! {
    cases: functions, layouts, reductions, products, convolutions, windows, lines, movements, eight_bits, four_bits;
    attention: attentions;
    chains: normalized_dots, pointwise_depthwises, upsampled_convolutions;
    decoder: caches, projections, draws;
    selection: scatters, sorts, suppressions, samplings, recurrences;
}

#[test]
#[ignore = "needs NVRTC"]
fn helpers_compile_for_nvidia() {
    for architecture in &architectures() {
        let helpers = [
            checks::noise(DType::F16, architecture),
            checks::noise(DType::I8, architecture),
            checks::noise(DType::F8E4M3Fn, architecture),
            checks::row_moments(architecture),
            checks::difference(DType::I32, architecture),
            migraphx_gpu_codegen::RowCopy::launch(architecture),
        ];
        compile_cleanly(&helpers.map(|launch| ("a helper".to_owned(), launch.unwrap(), architecture)));
    }
}
