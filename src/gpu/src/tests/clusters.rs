//! Kernels whose blocks reach into each other's shared memory, run back to back as in a model.
//!
//! A block that leaves too early faults only now and then, and not under `compute-sanitizer`.

use migraphx_gpu_codegen::solutions;
use migraphx_ir::op::Dot;
use migraphx_ir::{Builder, DType, Module, Result, Shape, Tensor, error};
use migraphx_runtime::{Backend, Plan, RunOptions};

use super::programs::function;
use super::{backend, mismatch, or_skip, random, random_with};
use crate::GpuBackend;
use crate::kernels::Kernels;
use crate::lowering::Lowered;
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
    backend.prepare(&mut module)?;
    let (lowered, x, y) = (Lowered::new(backend, &module)?, [backend.upload(&x)?], [backend.upload(&x)?]);
    let candidates = Vec::from_iter(lowered.tasks[..WIDTHS.len() - 1].iter().map(|task| {
        let mut all = solutions(task.problem.as_ref().unwrap(), backend.device.architecture(), usize::MAX);
        all.retain(|solution| is_wanted(&solution.label));
        all
    }));
    let mut kernels = Kernels::default();
    kernels.build(backend, candidates.iter().flatten().flat_map(|solution| &solution.launches))?;
    let plans = candidates.iter().map(Vec::len).max().unwrap();
    for number in 0..plans {
        let chosen = Vec::from_iter(candidates.iter().map(|all| &all[number % all.len()]));
        let labels = Vec::from_iter(chosen.iter().map(|solution| &solution.label));
        let lineup =
            chosen.iter().cycle().take(lowered.tasks.len()).map(|one| kernels.ready(backend, one).map(Some));
        let plan = GpuPlan::new(backend, &module, &lowered, &lineup.collect::<Result<Vec<_>>>()?, 0)?;
        let result_after = |runs: usize| {
            (0..runs).try_for_each(|_| plan.run(&x, &y, &mut RunOptions::default()).map(drop))?;
            backend.download(&y[0])
        };
        let [first, last] =
            [1, RUNS].map(|runs| result_after(runs).unwrap_or_else(|why| panic!("{labels:?}: {why}")));
        assert!(first.bytes()? == last.bytes()?, "{labels:?}: {:?}", mismatch(&last, &first));
    }
    Ok(plans)
}

fn hopper() -> Option<GpuBackend> {
    let backend = backend(false)?;
    let has_clusters = backend.device.architecture().is_hopper();
    or_skip(has_clusters.then_some(backend).ok_or_else(|| error!(Unsupported, "this device has no clusters")))
}

/// With these rows, the second block of the last pair has nothing to store.
#[test]
fn paired_blocks_repeat_their_result() {
    let Some(backend) = hopper() else { return };
    assert!(run_each(&backend, 6 * 256 + 32, |label| label.contains("pair=2")).unwrap() > 5);
}

#[test]
fn blocks_that_split_sums_repeat_their_result() {
    let Some(backend) = hopper() else { return };
    let is_split = |label: &str| label.starts_with("wgmma 64x64") && !label.contains("split=1");
    assert!(run_each(&backend, 49, is_split).unwrap() > 5);
}
