//! A padded module has the results of the module that it was made from, whatever its padding holds.

use std::cell::Cell;

use migraphx_ir::op::{
    ArgMax, Attention, Concat, Dot, Gather, GatherElements, Iota, PrefixScanSum, Reverse, Slice, Softmax,
};
use migraphx_ir::{
    Binary, Bindings, Builder, DType, Dim, InsId, Module, Reduction, Result, Shape, Symbol, Tensor, Unary,
};
use migraphx_passes::{Context, PaddedModule, optimize_for_gpu, pad_length};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::support::{ALL_CHAINS, assert_same, constant, function, result, tensor};

const LENGTH: usize = 3;
const BOUND: usize = 5;

fn length() -> Symbol {
    Symbol { name: "n".into(), min: 2, max: 6, optimals: [].into() }
}

/// What `build` makes of a float [2, n, 4], optimised.
fn optimized(build: impl FnOnce(&mut Module, InsId) -> Result<InsId>) -> Module {
    let mut module = function(Shape::new(DType::F32, [2.into(), Dim::from(length()), 4.into()]), build);
    optimize_for_gpu(&mut module, &Context::default(), ALL_CHAINS).unwrap();
    module
}

fn at(length: usize) -> Bindings {
    Bindings::from([("n".into(), length as i64)])
}

/// Runs `padded` with NaN in the padding of its input, and compares what is not padding with the result of `module`.
fn assert_agrees(module: &Module, padded: &PaddedModule) {
    let values = Vec::from_iter((0..2 * LENGTH * 4).map(|index| (index * 7 % 11) as f64 / 4.0 - 1.0));
    let want =
        result(&module.specialize(&at(LENGTH)).unwrap(), &tensor(DType::F32, &[2, LENGTH, 4], &values));
    let rows = values.chunks(LENGTH * 4).map(|row| [row, &[f64::NAN; (BOUND - LENGTH) * 4]].concat());
    let inputs = [
        tensor(DType::F32, &[2, BOUND, 4], &rows.flatten().collect::<Vec<_>>()),
        Tensor::from_scalars(Shape::of(DType::I32, &[1]), [(LENGTH as i64).into()]).unwrap(),
        tensor(DType::Bool, &[BOUND], &[[1.0; LENGTH].as_slice(), &[0.0; BOUND - LENGTH]].concat()),
    ];
    let sized = padded.module.specialize(&at(BOUND)).unwrap();
    let all = migraphx_reference::run(&sized, &inputs, &mut |_, _| Ok(())).unwrap().remove(0);
    let (last, mut got) = (module.outputs()[0], all.to_f64().unwrap());
    let cropped =
        padded.crop(padded.counterparts[&last], &all, &module[last].shape.bind(&at(LENGTH)), &at(LENGTH));
    if let Some(bytes) = &padded.steps[1] {
        let step = bytes.as_usize().unwrap() / all.dtype().size();
        got = got.chunks(BOUND * step).flat_map(|row| &row[..LENGTH * step]).copied().collect();
    }
    assert_eq!(got.len(), want.len(), "{module}");
    assert_same(&cropped.unwrap().to_f64().unwrap(), &got, 0.0);
    let is_same = |(got, want): (&f64, &f64)| {
        got == want || (got - want).abs() <= 1e-5 * want.abs().max(1.0) || (got.is_nan() && want.is_nan())
    };
    assert!(got.iter().zip(&want).all(is_same), "{got:?} for {want:?} in {}", padded.module);
}

/// One operator on the latest value, which is a float of rank 3.
#[derive(Clone, Debug)]
enum Step {
    Relu,
    /// With the value so many steps back, if the sizes agree.
    WithEarlier(Binary, usize),
    Transpose([usize; 3]),
    /// To the sizes that it has, in this order.
    Reshape([usize; 3]),
    /// To the sizes of the value so many steps back.
    ReshapeBack(usize),
    MergeRows,
    /// The first so many along an axis, or with a negative count the last.
    Slice(usize, i64),
    Concat(usize),
    Reverse(usize),
    Reduce(Reduction, usize),
    ReduceIntegers(Reduction, usize),
    Softmax(usize),
    ArgMax(usize),
    Scan(usize, bool),
    AddPositions,
    TimesMatrix,
    TimesTranspose,
    Attend,
    LookUp,
    LookUpElements,
}

fn step() -> impl Strategy<Value = Step> {
    let (axis, order) = (0..3usize, Just([0, 1, 2]).prop_shuffle());
    prop_oneof![
        3 => select(vec![Step::Relu, Step::MergeRows, Step::AddPositions, Step::TimesMatrix, Step::TimesTranspose]),
        3 => select(vec![Step::Attend, Step::LookUp, Step::LookUpElements]),
        3 => (select(&[Binary::Add, Binary::Mul][..]), 0..4usize).prop_map(|(op, back)| Step::WithEarlier(op, back)),
        2 => order.clone().prop_map(Step::Transpose),
        2 => order.prop_map(Step::Reshape),
        2 => (0..4usize).prop_map(Step::ReshapeBack),
        1 => (axis.clone(), select(&[-1i64, 1, 2, 3][..])).prop_map(|(axis, count)| Step::Slice(axis, count)),
        3 => axis.clone().prop_flat_map(|axis| {
            select(vec![Step::Concat(axis), Step::Reverse(axis), Step::Softmax(axis), Step::ArgMax(axis)])
        }),
        2 => (select(Reduction::ALL), axis.clone()).prop_map(|(kind, axis)| Step::Reduce(kind, axis)),
        1 => (select(Reduction::ALL), axis.clone()).prop_map(|(kind, axis)| Step::ReduceIntegers(kind, axis)),
        1 => (axis, any::<bool>()).prop_map(|(axis, reverse)| Step::Scan(axis, reverse)),
    ]
}

/// 0 or 1 for each element of `x`, but out of any table's range where that is NaN.
fn indices(module: &mut Module, x: InsId) -> Result<InsId> {
    let (is_positive, is_nan) =
        (module.with_constant(Binary::Greater, x, 0.0)?, module.add(Unary::IsNan, &[x])?);
    let (low, high) = (module.cast(is_positive, DType::I64)?, module.cast(is_nan, DType::I64)?);
    let high = module.with_constant(Binary::Mul, high, 99)?;
    module.add(Binary::Add, &[low, high])
}

fn append(module: &mut Module, values: &[InsId], step: &Step) -> Result<InsId> {
    let earlier = |back: usize| values[values.len() - 1 - back % values.len()];
    let (x, dims) = (earlier(0), module.dims_of(earlier(0)));
    let y = match *step {
        Step::Relu => module.add(Unary::Relu, &[x])?,
        Step::WithEarlier(op, back) => {
            let other = module.dims_of(earlier(back));
            let agree = dims.iter().zip(&other).all(|(a, b)| a == b || a.is(1) || b.is(1));
            if agree { module.elementwise(op, &[x, earlier(back)])? } else { x }
        }
        Step::Transpose(order) => module.transpose(x, &order)?,
        Step::Reshape(order) => module.reshape(x, &order.map(|axis| dims[axis].clone()))?,
        Step::ReshapeBack(back) => {
            let other = module.dims_of(earlier(back));
            if Dim::product(&other) == Dim::product(&dims) { module.reshape(x, &other)? } else { x }
        }
        Step::MergeRows => module.reshape(x, &[Dim::ONE, &dims[0] * &dims[1], dims[2].clone()])?,
        Step::Slice(axis, count) if count < 0 => module.add(Slice::of_axis(axis, count, i64::MAX), &[x])?,
        Step::Slice(axis, count) => module.add(Slice::of_axis(axis, 0, count), &[x])?,
        Step::Concat(axis) => module.add(Concat { axis: axis as i64 }, &[x, x])?,
        Step::Reverse(axis) => module.add(Reverse { axes: vec![axis as i64] }, &[x])?,
        Step::Reduce(kind, axis) => module.reduce(kind, x, &[axis])?,
        Step::ReduceIntegers(kind, axis) => {
            let integers = module.cast(x, DType::I8)?;
            let odd = module.with_constant(Binary::Sub, integers, 3)?;
            module.reduce(kind, odd, &[axis])?
        }
        Step::Softmax(axis) => module.add(Softmax { axis: axis as i64 }, &[x])?,
        Step::ArgMax(axis) => module.add(ArgMax { axis: axis as i64, select_last_index: false }, &[x])?,
        Step::Scan(axis, reverse) => {
            module.add(PrefixScanSum { axis: axis as i64, exclusive: false, reverse }, &[x])?
        }
        Step::AddPositions => {
            let positions = module.add(Iota { len: dims[2].clone() }, &[])?;
            let positions = module.cast(positions, DType::F32)?;
            module.elementwise(Binary::Add, &[x, positions])?
        }
        Step::TimesMatrix => {
            let Some(depth) = dims[2].as_usize() else { return Ok(x) };
            let matrix = constant(module, DType::F32, &[depth, 4], &[0.5, -1.0, 0.25]);
            let matrix = module.broadcast(matrix, &[dims[0].clone(), depth.into(), 4.into()])?;
            module.add(Dot, &[x, matrix])?
        }
        Step::TimesTranspose => {
            let transposed = module.transpose_matrices(x)?;
            module.add(Dot, &[x, transposed])?
        }
        Step::Attend => {
            let heads = module.reshape(x, &[dims[0].clone(), Dim::ONE, dims[1].clone(), dims[2].clone()])?;
            let attended = module.add(Attention::default(), &[heads; 3])?;
            module.reshape(attended, &dims)?
        }
        Step::LookUp => {
            let (table, indices) = (constant(module, DType::F32, &[2], &[-0.5, 2.0]), indices(module, x)?);
            module.add(Gather { axis: 0 }, &[table, indices])?
        }
        Step::LookUpElements => {
            let ([Some(rows), _, Some(columns)], indices) =
                ([0, 1, 2].map(|axis| dims[axis].as_usize()), indices(module, x)?)
            else {
                return Ok(x);
            };
            let table = constant(module, DType::F32, &[rows, 2, columns], &[-0.5, 2.0, 1.0]);
            module.add(GatherElements { axis: 1 }, &[table, indices])?
        }
    };
    module.cast(y, DType::F32)
}

fn built(steps: &[Step]) -> Module {
    optimized(|module, x| {
        let mut values = vec![x];
        for step in steps {
            values.push(append(module, &values, step)?);
        }
        Ok(values[values.len() - 1])
    })
}

#[test]
fn random_graphs_keep_their_results_or_are_refused() {
    let cases = 4000;
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let accepted = Cell::new(0);
    let check = |steps: Vec<Step>| {
        let module = built(&steps);
        if let Ok(padded) = pad_length(&module, &length()) {
            assert_agrees(&module, &padded);
            accepted.set(accepted.get() + 1);
        }
        Ok(())
    };
    TestRunner::new(config).run(&vec(step(), 1..8), check).unwrap();
    assert!((cases / 3..cases).contains(&accepted.get()), "{} were padded", accepted.get());
}

#[test]
fn what_transformers_do_along_their_length_is_padded() {
    let pooled = Reduction::ALL.iter().map(|&kind| Step::Reduce(kind, 1));
    let others = [
        Step::Attend,
        Step::LookUp,
        Step::LookUpElements,
        Step::Softmax(1),
        Step::Scan(1, false),
        Step::Slice(1, 2),
    ];
    for step in pooled.chain(others) {
        let module = built(&[Step::MergeRows, Step::TimesMatrix, Step::ReshapeBack(2), step]);
        assert_agrees(&module, &pad_length(&module, &length()).unwrap());
    }
}

#[test]
fn what_would_read_the_padding_is_refused_with_its_reason() {
    let refusals = [
        (vec![Step::Slice(1, -1)], "slice: it starts at n-1"),
        (vec![Step::Scan(1, true)], "it starts in the padding"),
        (vec![Step::Reverse(1)], "reverse: it has no rule"),
        (vec![Step::Concat(1)], "concat: it works along a padded axis"),
        (vec![Step::TimesTranspose], "several padded axes"),
        (vec![Step::Transpose([0, 2, 1]), Step::TimesTranspose], "fused_dot: it works along a padded axis"),
    ];
    for (steps, reason) in refusals {
        let error = pad_length(&built(&steps), &length()).err().unwrap().to_string();
        assert!(error.contains(reason), "{error}");
    }
}
