//! The rules that spare the GPU passes over memory: where each fires, where it just does not, and that results stay.

use migraphx_ir::op::{Concat, Convolution, Dot, Slice};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Module, Result, Shape, Unary};
use migraphx_passes::{Context, optimize_for_gpu};

use crate::support::{ALL_CHAINS, assert_same, constant, function, result, tensor, types_of};

const VALUES: [f64; 7] = [1.0, -2.0, 0.5, 3.0, -0.25, 0.0, 1.5];

fn optimized(module: &Module) -> Module {
    let mut module = module.clone();
    optimize_for_gpu(&mut module, &Context::default(), ALL_CHAINS).unwrap();
    module
}

/// How many instructions with each of `names` the function has once optimised. It must give the same result.
fn counts<const N: usize>(
    lens: &[usize],
    names: [&str; N],
    build: impl FnOnce(&mut Module, InsId) -> Result<InsId>,
) -> [usize; N] {
    let x = tensor(DType::F32, lens, &Vec::from_iter((0..1009).map(|at| f64::from(at * at % 61 - 30) / 8.0)));
    let module = function(x.shape().clone(), build);
    let optimized = optimized(&module);
    assert_same(&result(&optimized, &x), &result(&module, &x), 1e-6);
    names.map(|name| types_of(&optimized, name).len())
}

fn dims(lens: &[usize]) -> Vec<Dim> {
    lens.iter().map(|&len| len.into()).collect()
}

fn rolled(module: &mut Module, x: InsId, axis: usize, by: usize) -> Result<InsId> {
    let len = module.dims_of(x)[axis].clone();
    let parts =
        [module.add(Slice::of_axis(axis, by, len), &[x])?, module.add(Slice::of_axis(axis, 0, by), &[x])?];
    module.add(Concat { axis: axis as i64 }, &parts)
}

#[test]
fn shifted_windows_are_one_gather_unless_the_last_axis_moves() {
    for (second_axis, expected) in [(2, [1, 0]), (3, [0, 2])] {
        let found = counts(&[2, 4, 6, 5], ["gather", "concat"], |module, x| {
            let x = rolled(module, x, 1, 1).and_then(|x| rolled(module, x, second_axis, 2))?;
            let windows = module.reshape(x, &dims(&[2, 2, 2, 2, 3, 5]))?;
            module.transpose(windows, &[0, 1, 3, 2, 4, 5]).and_then(|x| module.reshape(x, &dims(&[8, 6, 5])))
        });
        assert_eq!(found, expected);
    }
}

#[test]
fn the_two_halves_of_a_value_are_rejoined_only_in_their_order() {
    for (starts, slices) in [([0, 2], 0), ([2, 0], 2)] {
        let found = counts(&[3, 4], ["slice"], |module, x| {
            let [a, b] =
                starts.map(|start: usize| module.add(Slice::of_axis(1, start, start + 2), &[x]).unwrap());
            let other = module.add(Unary::Neg, &[x])?;
            module.add(Concat { axis: 1 }, &[other, a, b])
        });
        assert_eq!(found, [slices]);
    }
}

#[test]
fn a_rotary_embedding_is_one_pass_over_each_half_unless_those_are_narrow() {
    for (half, pointwise_inputs) in [(16, 3), (4, 1)] {
        let rows = (1 << 17) / half;
        let rotary = |module: &mut Module, x: InsId| {
            let [first, second] =
                [0, half].map(|start| module.add(Slice::of_axis(1, start, start + half), &[x]).unwrap());
            let negated = module.add(Unary::Neg, &[second])?;
            let rotated = module.add(Concat { axis: 1 }, &[negated, first])?;
            let sines = constant(module, DType::F32, &[2 * half], &VALUES);
            let scaled = module.elementwise(Binary::Mul, &[rotated, sines])?;
            module.add(Binary::Add, &[x, scaled])
        };
        assert_eq!(counts(&[rows, 2 * half], ["fused_pointwise", "concat"], rotary), [2, 1]);
        let module = optimized(&function(Shape::of(DType::F32, &[rows, 2 * half]), rotary));
        let (_, first) = module.iter().find(|(_, each)| each.op.name() == "fused_pointwise").unwrap();
        assert_eq!(first.inputs.len(), pointwise_inputs);
    }
}

fn product(module: &mut Module, x: InsId, columns: usize) -> Result<InsId> {
    let (weights, mut sizes) = (constant(module, DType::F32, &[2, columns], &VALUES), module.dims_of(x));
    sizes.splice(1.., dims(&[2, columns]));
    let weights = module.broadcast(weights, &sizes)?;
    let (product, bias) =
        (module.add(Dot, &[x, weights])?, constant(module, DType::F32, &[columns], &VALUES));
    module.elementwise(Binary::Add, &[product, bias])
}

#[test]
fn a_large_gate_is_the_epilogue_of_half_of_its_product() {
    for (rows, expected) in [(1 << 12, [2, 0]), (8, [1, 1])] {
        let found = counts(&[2, rows, 2], ["fused_dot", "fused_pointwise"], |module, x| {
            let both = product(module, x, 64)?;
            let [values, gates] =
                [0usize, 32].map(|start| module.add(Slice::of_axis(2, start, start + 32), &[both]).unwrap());
            let gates = module.add(Unary::Relu, &[gates])?;
            module.add(Binary::Mul, &[values, gates])
        });
        assert_eq!(found, expected);
    }
}

#[test]
fn a_weight_for_each_sample_joins_a_product_of_all_their_tokens() {
    let found = counts(&[3, 5, 2], ["fused_dot", "fused_pointwise"], |module, x| {
        let (y, first) = (product(module, x, 2)?, module.add(Slice::of_axis(1, 0, 1), &[x])?);
        let weights = module.with_constant(Binary::Add, first, 1.0)?;
        module.elementwise(Binary::Mul, &[y, weights])
    });
    assert_eq!(found, [1, 0]);
}

#[test]
fn a_pixel_shuffle_between_convolutions_is_one_copy() {
    let found = counts(&[1, 3, 4, 5], ["fused_pointwise"], |module, x| {
        let convolve = |module: &mut Module, x: InsId, sizes: [usize; 2]| {
            let op = Convolution {
                padding: vec![0; 4],
                stride: vec![1; 2],
                dilation: vec![1; 2],
                ..Convolution::default()
            };
            let weights = constant(module, DType::F32, &[sizes[0], sizes[1], 1, 1], &VALUES);
            module.add(op, &[x, weights])
        };
        let phases =
            convolve(module, x, [32, 3]).and_then(|x| module.reshape(x, &dims(&[1, 8, 2, 2, 4, 5])))?;
        let image = module
            .transpose(phases, &[0, 1, 4, 2, 5, 3])
            .and_then(|x| module.reshape(x, &dims(&[1, 8, 8, 10])))?;
        convolve(module, image, [1, 8])
    });
    assert_eq!(found, [1]);
}
