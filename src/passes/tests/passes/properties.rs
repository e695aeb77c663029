//! Optimising a random graph of views, arithmetic and reductions leaves its result as it was.

use migraphx_ir::op::{Concat, Dot, Gather, Slice};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Module, Reduction, Result, Unary};
use migraphx_passes::{Context, optimize};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::support::{assert_same, constant, function, result, tensor};

const VALUES: &[f64] =
    &[0.0, -0.0, 1.0, -1.0, 2.0, 3.0, 0.5, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 3e38, 1e-30];
const BINARY: &[Binary] = &[Binary::Add, Binary::Sub, Binary::Mul, Binary::Div, Binary::Max, Binary::Min];

/// One operator on the latest value, which has rank 3. Numbers are taken modulo what that value allows.
#[derive(Clone, Debug)]
enum Step {
    Unary(Unary),
    WithConstant(Binary, f64),
    /// With the value so many steps back, if the sizes agree.
    WithEarlier(Binary, usize),
    Transpose([usize; 3]),
    Reshape,
    Slice {
        axis: usize,
        start: usize,
    },
    Gather {
        axis: usize,
        indices: Vec<usize>,
    },
    Concat {
        axis: usize,
    },
    Broadcast,
    Reduce(Reduction, usize),
    CastAndBack(DType),
    TimesMatrix {
        columns: usize,
        weights: Vec<f64>,
    },
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        select(&[Unary::Neg, Unary::Relu, Unary::Abs, Unary::Recip][..]).prop_map(Step::Unary),
        (select(BINARY), select(VALUES)).prop_map(|(op, value)| Step::WithConstant(op, value)),
        (select(BINARY), 0..4usize).prop_map(|(op, back)| Step::WithEarlier(op, back)),
        Just([0, 1, 2]).prop_shuffle().prop_map(Step::Transpose),
        Just(Step::Reshape),
        (0..3usize, 0..3usize).prop_map(|(axis, start)| Step::Slice { axis, start }),
        (0..3usize, vec(0..4usize, 0..4)).prop_map(|(axis, indices)| Step::Gather { axis, indices }),
        (0..3usize).prop_map(|axis| Step::Concat { axis }),
        Just(Step::Broadcast),
        (select(&[Reduction::Sum, Reduction::Max][..]), 0..3usize)
            .prop_map(|(kind, axis)| Step::Reduce(kind, axis)),
        select(&[DType::F64, DType::F16, DType::I32, DType::Bool][..]).prop_map(Step::CastAndBack),
        (0..3usize, vec(select(VALUES), 1..5))
            .prop_map(|(columns, weights)| Step::TimesMatrix { columns, weights }),
    ]
}

fn append(module: &mut Module, values: &[InsId], step: &Step) -> Result<InsId> {
    let x = values[values.len() - 1];
    let lens = module[x].shape.layout()?.lens.clone();
    let dims = |lens: [usize; 3]| lens.map(Dim::from);
    match *step {
        Step::Unary(op) => module.add(op, &[x]),
        Step::WithConstant(op, value) => module.with_constant(op, x, value),
        Step::WithEarlier(op, back) => {
            let earlier = values[values.len() - 1 - back % values.len()];
            module.elementwise(op, &[x, earlier]).or(Ok(x))
        }
        Step::Transpose(permutation) => module.transpose(x, &permutation),
        Step::Reshape if lens.contains(&0) => Ok(x),
        Step::Reshape => module.reshape(x, &dims([lens[0] * lens[1], 1, lens[2]])),
        Step::Slice { axis, start } => {
            module.add(Slice::of_axis(axis, start.min(lens[axis]), lens[axis]), &[x])
        }
        Step::Gather { axis, ref indices } => {
            let indices = Vec::from_iter(
                indices.iter().filter_map(|index| Some(index.checked_rem(lens[axis])? as f64)),
            );
            let indices = constant(module, DType::I64, &[indices.len()], &indices);
            module.add(Gather { axis: axis as i64 }, &[x, indices])
        }
        Step::Concat { axis } => module.add(Concat { axis: axis as i64 }, &[x, x]),
        Step::Broadcast => {
            module.broadcast(x, &dims([0, 1, 2].map(|axis| if lens[axis] == 1 { 2 } else { lens[axis] })))
        }
        Step::Reduce(kind, axis) => module.reduce(kind, x, &[axis]),
        Step::CastAndBack(dtype) => module.cast(x, dtype).and_then(|cast| module.cast(cast, DType::F32)),
        Step::TimesMatrix { columns, ref weights } => {
            let matrix = constant(module, DType::F32, &[lens[2], columns], weights);
            let matrix = module.broadcast(matrix, &dims([lens[0], lens[2], columns]))?;
            module.add(Dot, &[x, matrix])
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn optimising_keeps_the_result(
        lens in vec(select(&[0usize, 1, 1, 2, 2, 3, 3, 4][..]), 3),
        values in vec(select(VALUES), 1..12),
        steps in vec(step(), 1..10),
    ) {
        let x = tensor(DType::F32, &lens, &values);
        let module = function(x.shape().clone(), |module, x| {
            let mut values = vec![x];
            for step in &steps {
                values.push(append(module, &values, step)?);
            }
            Ok(values[values.len() - 1])
        });
        let mut optimized = module.clone();
        optimize(&mut optimized, &Context::default()).unwrap();
        assert_same(&result(&optimized, &x), &result(&module, &x), 1e-6);
    }
}
