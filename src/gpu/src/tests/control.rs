//! Programs with control flow and sizes that the data decides: what they cost the host, and what they compute.

use migraphx_ir::op::{BindSizes, Body, Dot, GetTupleElem, If, Iota, RandomUniform, ScatterNd, TopK, While};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Module, Op, Result, Shape, Symbol, Tensor};

use super::mock::Mock;
use super::programs::{Capture, OnDevice, compile, function, rows};
use super::{gpu, random};
use crate::settings::Settings;

const LEN: usize = 5;

fn floats(values: &[f32]) -> Tensor {
    Tensor::from_slice(&[values.len()], values).unwrap()
}

fn member(module: &mut Module, tuple: InsId, index: usize) -> Result<InsId> {
    module.add(GetTupleElem { index }, &[tuple])
}

/// `x` with `value` at `position`, both scalars.
fn with_element(module: &mut Module, x: InsId, position: InsId, value: InsId) -> Result<InsId> {
    let inputs = [x, module.reshape(position, &[Dim::ONE, Dim::ONE])?, module.reshape(value, &[Dim::ONE])?];
    module.add(ScatterNd { combine: Some(Binary::Add) }, &inputs)
}

/// Iteration i of `trips` adds i to element i mod 5 of `x`. Gives the two greatest of the last value, and every value.
fn counted_loop(trips: usize) -> Result<Module> {
    let (vector, mut body) = (Shape::of(DType::F32, &[LEN]), Module::new("body"));
    let number = body.add_parameter("number", Shape::scalar(DType::I64))?;
    let condition = body.add_parameter("condition", Shape::scalar(DType::Bool))?;
    let carried = body.add_parameter("carried", vector.clone())?;
    let (position, value) =
        (body.with_constant(Binary::Mod, number, LEN as i64)?, body.cast(number, DType::F32)?);
    let next = with_element(&mut body, carried, position, value)?;
    body.add_return(&[condition, next, next])?;

    let mut module = Module::new("main");
    let x = module.add_parameter("x", vector.clone())?;
    let inputs = [module.scalar(DType::I64, trips as i64)?, module.scalar(DType::Bool, 1)?, x];
    let results = vec![vector, Shape::of(DType::F32, &[trips, LEN])];
    let looped =
        module.add(While { body: Body(body.into()), carried: 1, results, binds: Vec::new() }, &inputs)?;
    let (last, all) = (member(&mut module, looped, 0)?, member(&mut module, looped, 1)?);
    let top = module.add(TopK { k: 2.into(), axis: 0, largest: true }, &[last])?;
    let greatest = member(&mut module, top, 0)?;
    module.add_return(&[greatest, all]).map(|_| module)
}

#[test]
fn a_counted_loop_never_waits_and_a_repeat_of_it_allocates_nothing() {
    let device = Mock::new();
    let program = OnDevice::new(device.gpu(), counted_loop(100).unwrap(), &[floats(&[0.0; LEN])]);
    (0..2).for_each(|_| drop(program.queue(Some(7)).unwrap()));
    let before = device.counts();
    program.queue(Some(7)).unwrap();
    let after = device.counts();
    assert_eq!((after.waits, after.allocations), (before.waits, before.allocations));
}

#[test]
#[ignore = "needs a GPU"]
fn a_counted_loop_a_scatter_and_a_top_k_can_be_captured() {
    let program = OnDevice::new(gpu(), counted_loop(7).unwrap(), &[floats(&[10.0, 0.0, 0.5, 0.0, 0.0])]);
    let (mut capture, mut results) = (Capture::new(gpu()), Vec::new());
    capture.record(|stream| results = program.queue(Some(stream)).unwrap());
    for _ in 0..2 {
        capture.launch();
        assert_eq!(program.values(&results[0]), [15.0, 7.0]);
        let all = program.values(&results[1]);
        assert_eq!(all[2 * LEN..3 * LEN], [10.0, 1.0, 2.5, 0.0, 0.0]);
        assert_eq!(all[6 * LEN..], [15.0, 7.0, 2.5, 3.0, 4.0]);
    }
}

fn update() -> Module {
    function("main", Shape::of(DType::F32, &[LEN]), |module, x| {
        let (position, value) = (module.scalar(DType::I64, 3)?, module.scalar(DType::F32, 2.0)?);
        with_element(module, x, position, value)
    })
}

#[test]
fn an_update_in_place_copies_nothing() {
    let device = Mock::new();
    let mut program = OnDevice::new(device.gpu(), update(), &[floats(&[1.0; LEN])]);
    program.arguments[1].1 = program.arguments[0].1.clone();
    let before = device.counts().copied_bytes;
    program.queue(None).unwrap();
    assert_eq!(device.counts().copied_bytes, before);
}

#[test]
#[ignore = "needs a GPU"]
fn an_update_leaves_its_input_alone_unless_that_is_the_result() {
    let mut program = OnDevice::new(gpu(), update(), &[floats(&[1.0; LEN])]);
    assert_eq!(program.values(&program.queue(None).unwrap()[0]), [1.0, 1.0, 1.0, 3.0, 1.0]);
    assert_eq!(program.values(&program.arguments[0].1), [1.0; LEN]);
    program.arguments[1].1 = program.arguments[0].1.clone();
    (0..2).for_each(|_| drop(program.queue(None).unwrap()));
    assert_eq!(program.values(&program.arguments[0].1), [1.0, 1.0, 1.0, 5.0, 1.0]);
}

#[test]
fn sizes_that_do_not_depend_on_each_other_are_read_with_one_wait() {
    let mut module = Module::new("main");
    let x = module.add_parameter("x", Shape::scalar(DType::I64)).unwrap();
    let mut results = Vec::new();
    for number in 1..20 {
        let symbol = Symbol { name: format!("#{number}").into(), min: 0, max: 50, optimals: [].into() };
        let count = module.with_constant(Binary::Add, x, number).unwrap();
        module.add(BindSizes { binds: vec![symbol.clone()], values: Vec::new() }, &[count]).unwrap();
        results.push(module.add(Iota { len: symbol.into() }, &[]).unwrap());
    }
    module.add_return(&results).unwrap();
    let device = Mock::new();
    let program = OnDevice::new(device.gpu(), module, &[Tensor::scalar(DType::I64, 1).unwrap()]);
    program.queue(Some(7)).unwrap();
    let before = device.counts().waits;
    program.queue(Some(7)).unwrap();
    assert_eq!(device.counts().waits, before + 1);
}

#[test]
fn both_branches_and_what_follows_share_one_weight() {
    let weights = random(&Shape::of(DType::F16, &[128, 128]), 1);
    let product = |module: &mut Module, x: InsId| {
        let weights = module.literal(weights.clone())?;
        module.add(Dot, &[x, weights])
    };
    let module = function("main", rows(8usize), |module, x| {
        let condition = module.add_parameter("condition", Shape::scalar(DType::Bool))?;
        let branches = ["then", "else"].map(|name| Body(function(name, rows(8usize), product).into()));
        let chosen = module
            .add(If { branches, results: vec![rows(8usize)], binds: Vec::new() }, &[condition, x, x])?;
        member(module, chosen, 0).and_then(|y| product(module, y))
    });
    let device = Mock::new();
    let _program = compile(device.gpu(), Settings::default(), module).unwrap();
    assert_eq!(device.counts().live_bytes, weights.shape().bytes().unwrap());
}

#[test]
#[ignore = "needs a GPU"]
fn draws_without_a_seed_differ_from_each_other_and_from_run_to_run() {
    let mut module = Module::new("main");
    let draw = Op::from(RandomUniform { dims: vec![Dim::from(LEN)], seed: None });
    let draws = [(); 2].map(|()| module.add_op(draw.clone(), &[]).unwrap());
    module.add_return(&draws).unwrap();
    let program = OnDevice::new(gpu(), module, &[]);
    let mut all = Vec::new();
    for _ in 0..3 {
        all.extend(program.queue(None).unwrap().iter().flat_map(|result| program.values(result)));
    }
    all.sort_by(f64::total_cmp);
    all.dedup();
    assert!(all.len() == 6 * LEN && all[0] > 0.0 && all[all.len() - 1] < 1.0, "{all:?}");
}
