//! Programs whose lengths are padded up to their bucket.

use migraphx_ir::op::{Attention, Dot, LayerNorm};
use migraphx_ir::{Binary, Bindings, Builder, DType, Dim, Module, Reduction, Shape, Symbol, Tensor};
use migraphx_runtime::{Executable, RunOptions};

use super::mock::Mock;
use super::programs::{Capture, OnDevice, compile, symbol};
use super::{gpu, mismatch, random, random_with, reference};
use crate::settings::Settings;

/// Attention and products on `x` of [batch, length, 128]. Gives the last value, and its mean along the length.
fn encoder(dtype: DType, batch: impl Into<Dim>, depth: usize, most: i64) -> Module {
    let (mut module, batch, length) = (Module::new("main"), batch.into(), symbol(most, &[]));
    let dims = [batch.clone(), length.clone(), 128.into()];
    let mut x = module.add_parameter("x", Shape::new(dtype, dims.clone())).unwrap();
    let mut layer = |x, seed| {
        let heads =
            module.reshape(x, &[batch.clone(), length.clone(), (128 / depth).into(), depth.into()])?;
        let heads = module.transpose(heads, &[0, 2, 1, 3])?;
        let attended = module.add(Attention { scale: 0.1, ..Attention::default() }, &[heads; 3])?;
        let attended = module.transpose(attended, &[0, 2, 1, 3])?;
        let rows = module.reshape(attended, &[&batch * &length, 128.into()])?;
        let weights = module.literal(random_with(&Shape::of(dtype, &[128, 128]), seed, |x| x / 16.0))?;
        let product = module.add(Dot, &[rows, weights])?;
        let product = module.reshape(product, &dims)?;
        let sum = module.add(Binary::Add, &[product, x])?;
        module.add(LayerNorm::default(), &[sum])
    };
    for seed in 0..3 {
        x = layer(x, seed).unwrap();
    }
    let mean = module.reduce(Reduction::Mean, x, &[1]).unwrap();
    module.add_return(&[x, mean]).unwrap();
    module
}

fn generic_only() -> Settings {
    Settings { generic_only: true, ..Settings::default() }
}

fn results(program: &Executable, x: &Tensor) -> Vec<Tensor> {
    program.run(&|_| Some(x), &mut RunOptions::default()).unwrap()
}

fn expected(module: &Module, x: &Tensor) -> Vec<Tensor> {
    let sized = module.specialize(&Bindings::from([("rows".into(), x.lens()[1] as i64)])).unwrap();
    reference(&sized, std::slice::from_ref(x))
}

#[test]
fn a_new_length_in_a_bucket_costs_two_launches_and_no_new_graph() {
    let device = Mock::new();
    let program = compile(device.gpu(), Settings::default(), encoder(DType::F16, 2, 64, 512)).unwrap();
    let run =
        |length| drop(results(&program, &Tensor::zeros(Shape::of(DType::F16, &[2, length, 128])).unwrap()));
    run(97);
    let before = device.counts();
    (98..=112).for_each(run);
    let after = device.counts();
    // The mean is not padded, and its buffer follows those of the values whose sizes change.
    assert_eq!((after.graphs, after.graph_updates), (before.graphs, before.graph_updates + 15));
    assert_eq!((after.compiles, after.launches), (before.compiles, before.launches + 2 * 15));
    run(113);
    assert_eq!(device.counts().graphs, after.graphs + 1);
}

#[test]
fn long_runs_are_not_padded() {
    let device = Mock::new();
    let program = compile(device.gpu(), Settings::default(), encoder(DType::F16, 1, 64, 1 << 16)).unwrap();
    let graphs = [999, 39_999].map(|length| {
        let before = device.counts().graphs;
        results(&program, &Tensor::zeros(Shape::of(DType::F16, &[1, length, 128])).unwrap());
        device.counts().graphs - before
    });
    assert_eq!(graphs, [1, 0]);
}

#[test]
fn the_plans_of_buckets_level_off_and_go_with_their_program() {
    let (device, batch) =
        (Mock::new(), Symbol { name: "batch".into(), min: 1, max: 300, optimals: [].into() });
    let program = compile(device.gpu(), generic_only(), encoder(DType::F16, batch, 64, 512)).unwrap();
    let mut live = Vec::new();
    for batch in (1..=300).rev() {
        for length in [49, 33, 17, 9] {
            results(&program, &Tensor::zeros(Shape::of(DType::F16, &[batch, length, 128])).unwrap());
        }
        live.push(device.counts().live);
    }
    assert!(live[50] < live[249] && live[249] == live[299], "{live:?}");
    drop(program);
    assert_eq!(device.counts().live, 0);
}

#[test]
#[ignore = "needs a GPU"]
fn each_length_is_right_after_a_longer_one_has_left_nan_behind() {
    for (dtype, depth) in
        [(DType::F16, 64), (DType::F16, 32), (DType::BF16, 128), (DType::F32, 32), (DType::F64, 16)]
    {
        let module = encoder(dtype, 2, depth, 200);
        let program = compile(gpu(), generic_only(), module.clone()).unwrap();
        for (length, bound) in [(9, 16), (33, 48), (64, 64), (65, 80), (129, 160), (193, 200)] {
            results(&program, &random_with(&Shape::of(dtype, &[2, bound, 128]), 1, |_| f64::NAN));
            let x = random(&Shape::of(dtype, &[2, length, 128]), 2);
            for (got, want) in results(&program, &x).iter().zip(expected(&module, &x)) {
                assert_eq!(mismatch(got, &want), None, "{dtype}, heads of {depth}, length {length}");
            }
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_padded_run_can_be_captured_and_writes_only_its_results() {
    let module = encoder(DType::F32, 2, 32, 40);
    let x = random(&Shape::of(DType::F32, &[2, 33, 128]), 2);
    let program = OnDevice::new(gpu(), module.clone(), std::slice::from_ref(&x));
    let (mut capture, mut results) = (Capture::new(gpu()), Vec::new());
    let room = &program.arguments[1].1;
    let before = program.values(room);
    capture.record(|stream| results = program.queue(Some(stream)).unwrap());
    capture.launch();
    assert_eq!(mismatch(&program.download(&results[0]), &expected(&module, &x)[0]), None);
    let beyond =
        |values: Vec<f64>| Vec::from_iter(values[2 * 33 * 128..].iter().map(|value| value.to_bits()));
    assert_eq!(beyond(program.values(room)), beyond(before));
}
