//! Programs with symbolic sizes, and the order of a graph's kernels.

use std::time::{Duration, Instant};

use migraphx_ir::{Binary, Bindings, Builder, Module, Unary};
use migraphx_runtime::{Backend, Device, Executable};

use super::mock::Mock;
use super::programs::{block, compile, function, layers, rows, run, symbol};
use super::{backend, gpu, lower, mismatch, run_plan};
use crate::plan::branches::branched_plan;
use crate::planner::specialisation::RECURRING;
use crate::settings::Settings;
use crate::tuning::tuner;

/// Runs `step` until it says so. The limit only turns a hang into a failure.
pub fn repeat_until(mut step: impl FnMut() -> bool) {
    let started = Instant::now();
    while !step() {
        assert!(started.elapsed() < Duration::from_secs(300));
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The kind of each kernel that a run with `count` rows uses.
fn kinds(program: &Executable, count: usize) -> String {
    use migraphx_ir::{InsId, Result, Tensor};
    use migraphx_runtime::{ObservedModule, Observer, RunOptions};
    struct Kinds(String);
    impl Observer for Kinds {
        fn enter(&mut self, observed: &ObservedModule) {
            self.0 = format!(
                "{:?}",
                Vec::from_iter(observed.module.ids().filter_map(|id| observed.plan?.kernel(id)))
            );
        }
        fn wants_result(&self, _: InsId) -> bool {
            false
        }
        fn observe(&mut self, _: InsId, _: Duration, _: Option<&Tensor>) -> Result<()> {
            Ok(())
        }
    }
    let (x, mut kinds) = (super::random(&rows(count), 1), Kinds(String::new()));
    program
        .run(&|_| Some(&x), &mut RunOptions { observer: Some(&mut kinds), ..RunOptions::default() })
        .unwrap();
    kinds.0
}

#[test]
fn new_sizes_compile_nothing_and_memory_levels_off() {
    let device = Mock::new();
    let program = compile(device.gpu(), Settings::default(), block(symbol(1000, &[]))).unwrap();
    let (compiled, sizes) =
        (device.counts(), |range: std::ops::Range<usize>| range.map(|n| 1000 - n * 337 % 1000));
    sizes(0..200).for_each(|count| drop(run(&program, count)));
    let early = device.counts();
    sizes(200..1000).for_each(|count| drop(run(&program, count)));
    let late = device.counts();
    assert_eq!((late.compiles, late.timings, late.graphs), (compiled.compiles, 0, 0));
    assert_eq!(
        (late.live, late.live_bytes, late.allocations),
        (early.live, early.live_bytes, early.allocations)
    );
    drop(program);
    assert_eq!(device.counts().live, 0);
}

#[test]
fn sizes_that_return_are_tuned_once_for_their_bucket() {
    let device = Mock::new();
    let program = compile(device.gpu(), Settings::default(), block(symbol(1000, &[]))).unwrap();
    // Tuning on the mock chooses the simplest kernel, which the heuristic does not.
    let is_tuned = |count| kinds(&program, count).contains("gpu::mma");
    assert!((1..RECURRING).all(|_| !is_tuned(200)) && device.counts().graphs == 0);
    repeat_until(|| is_tuned(200));
    let graphs = device.counts().graphs;
    repeat_until(|| is_tuned(220));
    assert_eq!(device.counts().graphs, graphs);
    repeat_until(|| is_tuned(400));
    assert!(device.counts().graphs > graphs);
}

#[test]
fn optimal_sizes_are_tuned_when_compiling() {
    let program = compile(Mock::new().gpu(), Settings::default(), block(symbol(1000, &[200, 512]))).unwrap();
    assert_eq!([200, 512, 201].map(|count| kinds(&program, count).contains("gpu::mma")), [true, true, false]);
}

#[test]
#[ignore = "needs a GPU"]
fn every_size_is_right_before_and_after_it_has_a_plan_of_its_own() {
    let device = gpu();
    let module = block(symbol(3000, &[512]));
    let program = compile(device, Settings::default(), module.clone()).unwrap();
    let check = |count: usize| {
        let ((x, y), sized) =
            (run(&program, count), module.specialize(&Bindings::from([("rows".into(), count as i64)])));
        assert_eq!(
            mismatch(&y, &migraphx_reference::run(&sized.unwrap(), &[x], &mut |_, _| Ok(())).unwrap()[0]),
            None
        );
    };
    // The second run of 65 replays a graph whose scratch has moved.
    [1, 2, 65, 65, 512, 3000, 65, 7].into_iter().for_each(check);
    let before = program.backend().export_state().unwrap();
    let started = Instant::now();
    repeat_until(|| {
        check(200);
        started.elapsed() > Duration::from_secs(4)
    });
    assert_eq!(program.backend().export_state().unwrap(), before, "a saved program does not grow with use");
}

/// The product of layers on `x` and other layers on its negative.
fn forked() -> Module {
    function("main", rows(200usize), |module, x| {
        let other = module.add(Unary::Neg, &[x])?;
        let (a, b) = (layers(module, x, 192)?, layers(module, other, 256)?);
        module.add(Binary::Mul, &[a, b])
    })
}

#[test]
fn independent_branches_wait_only_for_what_they_read() {
    let order = |single_chain: bool| {
        let device = Mock::new();
        run(&compile(device.gpu(), Settings { single_chain, ..Settings::default() }, forked()).unwrap(), 200);
        device.counts().order
    };
    assert_eq!(order(true), [vec![], vec![0], vec![1], vec![2], vec![3]]);
    assert_eq!(order(false), [vec![], vec![], vec![1], vec![0], vec![3, 2]]);
}

#[test]
#[ignore = "needs a GPU"]
fn branches_side_by_side_give_the_right_result() {
    let (backend, mut module) = (backend(false), forked());
    backend.optimize(&mut module).unwrap();
    let (lowering, lowered) = lower(&backend, module).unwrap();
    let chosen =
        tuner::choose(&backend.program, &lowered.nodes, None, &Default::default()).unwrap().solutions;
    let (plan, device) =
        (branched_plan(&lowering, &lowered, &chosen).unwrap().unwrap(), &backend.program.device);
    for seed in 0..20 {
        let (x, y) = (super::random(&rows(200usize), seed), [device.allocate(&rows(200usize)).unwrap()]);
        run_plan(&backend, &plan, &[device.upload(&x).unwrap()], &y).unwrap();
        assert_eq!(mismatch(&device.download(&y[0]).unwrap(), &super::reference(&forked(), &[x])[0]), None);
    }
}
