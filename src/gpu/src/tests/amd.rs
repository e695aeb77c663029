//! The kernels of the one of AMD's processors that `HIP_STAND_IN_ARCH` names.

use std::cell::Cell;
use std::collections::HashSet;

use migraphx_gpu_codegen::{Solution, solutions};
use migraphx_ir::DType::*;
use migraphx_ir::Shape;
use migraphx_ir::op::Attention;

use super::backend;
use super::cases::{Case, convolution, dot, image, quantized};
use super::kernels::{CLASSES, describe, failures_of, generic, problem_of};
use crate::compile::parallel;
use crate::driver::NamedGpu;

/// Cases that between them use every matrix or dot instruction, each with the end of its solution's label.
fn instruction_cases() -> Vec<(Case, &'static str)> {
    let product = |dtype| dot(Shape::of(dtype, &[37, 144]), Shape::of(dtype, &[144, 100]), dtype).literal(1);
    let bytes = |types| quantized(product(F16), types, F32);
    let attention = |dtype, depth| {
        let shapes = [20, 45, 45].map(|rows| Shape::of(dtype, &[1, 2, rows, depth]));
        Case::new(Attention { scale: 0.3, order: vec![0, 1, 2, 3], ..Attention::default() }, &shapes)
    };
    let windows = convolution(image(F16, &[1, 16, 6, 5]), &[40, 16, 3, 3], &[1, 1], [1, 1]);
    vec![
        (product(F16), "128x128"),
        (product(BF16), "32x64"),
        (bytes([U8, I8]), "64x64"),
        (bytes([I8, U8]), "64x32"),
        (quantized(windows, [U8, U8], F32), "32x64"),
        (bytes([F8E4M3Fn, F8E5M2]), "32x64"),
        (bytes([F8E5M2Fnuz, F8E4M3Fnuz]), "32x64"),
        (attention(F16, 40), "2x16"),
        (attention(BF16, 200), "1x16"),
    ]
}

fn uses_those_instructions(solution: &Solution) -> bool {
    ["matrix_cores", "dot_products"].iter().any(|name| solution.label.contains(name))
}

#[test]
#[ignore = "needs an AMD GPU"]
fn each_instruction_agrees_with_the_reference() {
    let backend = backend(false);
    let mut cases = instruction_cases();
    cases.retain(|(case, _)| backend.program.gpu.architecture().has_cores_for(case.inputs[0].0.dtype()));
    let failures = parallel::map(&cases, |(case, tiling)| {
        let was_run = Cell::new(false);
        let is_wanted = |solution: &Solution| {
            uses_those_instructions(solution) && solution.label.ends_with(tiling) && !was_run.replace(true)
        };
        let failures = failures_of(&backend, case, is_wanted).unwrap();
        assert!(was_run.get(), "no {tiling} for {:?}", case.shapes());
        failures
    });
    assert!(!cases.is_empty() && failures.concat().is_empty(), "{}", failures.concat().join("\n"));
}

#[test]
#[ignore = "needs hiprtc"]
fn hiprtc_compiles_each_template() {
    let processor = std::env::var("HIP_STAND_IN_ARCH").unwrap();
    let gpu = NamedGpu::new(&processor, 4).unwrap().absent().unwrap();
    let (mut jobs, mut seen) = (Vec::new(), HashSet::new());
    let cases = instruction_cases().into_iter().map(|(case, _)| case);
    for case in cases.chain(CLASSES.iter().flat_map(|(_, class)| class())) {
        let problem = problem_of(&case);
        let all =
            [solutions(&problem, gpu.architecture(), 2), generic(&problem, gpu.architecture())].concat();
        for solution in &all {
            let kind = solution.label.split(' ').next().unwrap().to_owned();
            // The types of its factors decide which instructions a contraction uses.
            let types = Vec::from_iter(problem.inputs.iter().take(2).map(|input| input.dtype));
            let types = uses_those_instructions(solution).then_some(types);
            for launch in &solution.launches {
                if seen.insert((case.op.name().to_owned(), kind.clone(), launch.name, types.clone())) {
                    jobs.push((describe(&case, solution), launch.text()));
                }
            }
        }
    }
    println!("{} kernels for {processor}", jobs.len());
    let failures =
        parallel::map(&jobs, |(what, source)| Some(format!("{what}: {}", gpu.compile(source).err()?)));
    let failures = Vec::from_iter(failures.into_iter().flatten());
    assert!(!jobs.is_empty() && failures.is_empty(), "{}", failures.join("\n"));
}
