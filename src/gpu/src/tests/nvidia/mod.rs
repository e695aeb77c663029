//! What only NVIDIA's side has: older cards' limits, clusters of blocks, moments in an epilogue, and the vendor's libraries.
//!
//! A block that leaves its cluster too early faults only now and then, and not under `compute-sanitizer`. So such
//! kernels run back to back here, as in a model.

mod moments;
mod older_cards;

use migraphx_gpu_codegen::{delegated, solutions};
use migraphx_ir::op::Dot;
use migraphx_ir::{Builder, DType, Module, Result, Shape, Tensor};
use migraphx_runtime::{Backend, Device};

use super::programs::function;
use super::{backend, lower, mismatch, random, random_with, reference, run_plan};
use crate::GpuBackend;
use crate::compile::kernels::Kernels;
use crate::compile::lowering::Node;
use crate::plan::GpuPlan;

const WIDTHS: [usize; 4] = [1024, 512, 2048, 1024];
const RUNS: usize = 200;

/// More weights than L2 holds, so that the blocks of a cluster drift apart.
fn products(x: &Tensor) -> Module {
    function("main", x.shape().clone(), |module, x| {
        (0..8).flat_map(|_| WIDTHS.windows(2)).zip(0..).try_fold(x, |x, (lens, seed)| {
            let scale = (3.0 / lens[0] as f64).sqrt();
            let weights = module.literal(random_with(&Shape::of(DType::F16, lens), seed, |x| x * scale))?;
            module.add(Dot, &[x, weights])
        })
    })
}

/// Runs plans that between them have every solution whose label `is_wanted`, and counts them.
fn run_each(backend: &GpuBackend, rows: usize, is_wanted: fn(&str) -> bool) -> Result<usize> {
    let x = random(&Shape::of(DType::F16, &[rows, WIDTHS[0]]), 1);
    let mut module = products(&x);
    backend.optimize(&mut module)?;
    let (program, (lowering, lowered)) = (&backend.program, lower(backend, module)?);
    let (x, y) = ([program.device.upload(&x)?], [program.device.upload(&x)?]);
    let candidates = Vec::from_iter(lowered.nodes[..WIDTHS.len() - 1].iter().map(|node| {
        let mut all =
            solutions(node.value.problem.as_ref().unwrap(), backend.program.gpu.architecture(), usize::MAX);
        all.retain(|solution| is_wanted(&solution.label));
        all
    }));
    let mut kernels = Kernels::default();
    kernels.build(program, candidates.iter().flatten().flat_map(|solution| &solution.launches))?;
    let plans = candidates.iter().map(Vec::len).max().unwrap();
    for number in 0..plans {
        let chosen = Vec::from_iter(candidates.iter().map(|all| &all[number % all.len()]));
        let labels = Vec::from_iter(chosen.iter().map(|solution| &solution.label));
        let ready =
            chosen.iter().cycle().take(lowered.nodes.len()).map(|one| kernels.ready(program, one).map(Some));
        let plan = GpuPlan::specialised(
            &lowering,
            &lowered,
            &ready.collect::<Result<_>>()?,
            lowering.memory.clone(),
        )?;
        let result_after = |runs: usize| {
            (0..runs).try_for_each(|_| run_plan(backend, &plan, &x, &y))?;
            program.device.download(&y[0])
        };
        let [first, last] =
            [1, RUNS].map(|runs| result_after(runs).unwrap_or_else(|why| panic!("{labels:?}: {why}")));
        assert!(first.bytes()? == last.bytes()?, "{labels:?}: {:?}", mismatch(&last, &first));
    }
    Ok(plans)
}

/// With these rows, the second block of the last pair has nothing to store.
#[test]
#[ignore = "needs a Hopper GPU"]
fn paired_blocks_repeat_their_result() {
    assert!(run_each(&backend(false), 6 * 256 + 32, |label| label.contains("pair=2")).unwrap() > 5);
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn blocks_that_split_sums_repeat_their_result() {
    let is_split = |label: &str| label.starts_with("wgmma 64x64") && !label.contains("split=1");
    assert!(run_each(&backend(false), 49, is_split).unwrap() > 5);
}

#[test]
#[ignore = "needs a GPU and cuBLASLt"]
fn library_calls_run_between_graphs_on_moved_pointers() {
    let (backend, shape) = (backend(false), super::programs::rows(70usize));
    let original = function("main", shape.clone(), |module, x| super::programs::layers(module, x, 192));
    let (mut module, program, mut kernels) = (original.clone(), &backend.program, Kernels::default());
    backend.optimize(&mut module).unwrap();
    let (lowering, lowered) = lower(&backend, module).unwrap();
    let ready = |node: &Node| {
        let solution =
            delegated(node.value.problem.as_ref().unwrap(), program.gpu.architecture(), 0).unwrap();
        kernels.build(program, &solution.launches).and_then(|()| kernels.ready(program, &solution)).map(Some)
    };
    let solutions = lowered.nodes.iter().map(ready).collect::<Result<_>>().unwrap();
    let plan = GpuPlan::specialised(&lowering, &lowered, &solutions, lowering.memory.clone()).unwrap();
    for seed in 1..4 {
        let (x, y) = (random(&shape, seed), [program.device.allocate(&shape).unwrap()]);
        run_plan(&backend, &plan, &[program.device.upload(&x).unwrap()], &y).unwrap();
        assert_eq!(mismatch(&program.device.download(&y[0]).unwrap(), &reference(&original, &[x])[0]), None);
    }
}
