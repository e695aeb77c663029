//! Programs with symbolic sizes, and the order of a graph's kernels.

use std::sync::Arc;
use std::time::{Duration, Instant};

use migraphx_ir::op::{Concat, Slice};
use migraphx_ir::{Binary, Bindings, Builder, DType, Dim, Module, Shape, Symbol, Unary};
use migraphx_runtime::{Backend, Device, Executable};

use super::mock::Mock;
use super::programs::{backend_on, block, compile, function, layers, rows, run, symbol};
use super::{backend, gpu, lower, mismatch, run_plan};
use crate::compile::lowering::Lowering;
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

fn count_of(class: usize) -> Dim {
    Symbol { name: format!("count{class}").into(), min: 0, max: 99, optimals: [].into() }.into()
}

#[test]
fn a_concat_needs_no_new_kernel_for_each_pattern_of_empty_parts() {
    for (axis, width) in [(0, 1), (0, 4), (1, 3)] {
        let shape = |count: Dim| {
            let mut dims = vec![Dim::from(width)];
            dims.insert(axis, count);
            Shape::new(DType::F32, dims)
        };
        let (device, mut module) = (Mock::new(), Module::new("main"));
        let parts =
            (0..20).map(|class| module.add_parameter(class.to_string(), shape(count_of(class))).unwrap());
        let parts = Vec::from_iter(parts);
        let all = module.add(Concat { axis: axis as i64 }, &parts).unwrap();
        module.add_return(&[all]).unwrap();
        let program = compile(device.gpu(), Settings::default(), module).unwrap();
        let compiled = device.counts().compiles;
        for image in 1..200usize {
            let count = |class: usize| (image * 7919 * (class + 3) % 101 % 8).saturating_sub(4);
            let inputs = Vec::from_iter((0..20).map(|class| super::random(&shape(count(class).into()), 1)));
            program.run(&|name| inputs.get(name.parse::<usize>().ok()?), &mut Default::default()).unwrap();
        }
        // Each of the two kernels has a few forms, by the width of its runs and whether it has a single row.
        let further = device.counts().compiles - compiled;
        assert!(further <= 6, "{further} more kernels along axis {axis} of width {width}");
    }
}

#[test]
fn steps_that_differ_only_in_their_symbols_are_lowered_once_for_each_size() {
    let mut module = Module::new("main");
    let x = module.add_parameter("x", rows(99usize)).unwrap();
    let results = [(0, 1), (2, 3), (5, 4)].map(|(start, end)| {
        let (starts, ends) = (vec![count_of(start)], vec![count_of(end)]);
        let part = module.add(Slice { axes: vec![0], starts, ends }, &[x]).unwrap();
        module.add(Unary::Exp, &[part]).unwrap()
    });
    module.add_return(&results).unwrap();
    let backend = backend_on(Mock::new().gpu(), Settings::default());
    let lowering = Lowering::new(&backend.program, &Arc::new(module)).unwrap();
    let lower = |counts: [i64; 6]| {
        let names = (0..).map(|class| format!("count{class}").into());
        lowering.lower(&names.zip(counts).collect()).unwrap().nodes
    };
    let [same, other] = [[8, 50, 8, 50, 8, 50], [8, 50, 8, 40, 30, 8]].map(lower);
    assert!(Arc::ptr_eq(&same[0].value, &same[1].value));
    let lens = [same, other]
        .map(|nodes| Vec::from_iter(nodes.iter().map(|node| node.value.shape.dims()[0].clone())));
    assert_eq!(lens, [[42, 42, 0], [42, 32, 22]].map(|lens: [usize; 3]| lens.map(Dim::from)));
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
