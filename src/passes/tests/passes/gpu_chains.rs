//! The rules that make chains of operators for the GPU: where each fires, where it just does not, and that results stay.

use migraphx_ir::op::{Convolution, Dot, Gather, LayerNorm};
use migraphx_ir::{Binary, Builder, DType, InsId, Module, Op, Result, Tensor, Unary};
use migraphx_passes::{Context, optimize_for_gpu};

use crate::support::{ALL_CHAINS, function, result, tensor, types_of};

/// Halves around `mean`, which look random.
fn halves(lens: &[usize], mean: f64, spread: f64) -> Tensor {
    let values = (0..1009).map(|at| mean + spread * f64::from(at * at % 61 - 30) / 30.0);
    tensor(DType::F16, lens, &Vec::from_iter(values))
}

fn apply(module: &mut Module, op: impl Into<Op>, x: InsId, constant: Tensor) -> Result<InsId> {
    let (op, mut constant) = (op.into(), module.literal(constant)?);
    if matches!(op, Op::Binary(_)) {
        constant = module.broadcast(constant, &module.dims_of(x))?;
    }
    module.add_op(op, &[x, constant])
}

/// The function of `x` once optimised. It must give the same result, to a few roundings of the largest value.
fn optimized(x: &Tensor, build: impl FnOnce(&mut Module, InsId) -> Result<InsId>) -> Module {
    let mut module = function(x.shape().clone(), build);
    let before = result(&module, x);
    optimize_for_gpu(&mut module, &Context::default(), ALL_CHAINS).unwrap();
    let largest = before.iter().fold(0.0, |largest: f64, value| largest.max(value.abs()));
    for (got, want) in result(&module, x).into_iter().zip(before) {
        assert!((got - want).abs() <= 3e-3 * largest, "{got} for {want}");
    }
    module
}

fn count(module: &Module, name: &str) -> usize {
    module.iter().filter(|(_, instruction)| instruction.op.name() == name).count()
}

fn normed(module: &mut Module, x: InsId, center: bool, scale: f64) -> Result<InsId> {
    let normalized = module.add(LayerNorm { center, ..LayerNorm::default() }, &[x])?;
    let scaled = apply(module, Binary::Mul, normalized, halves(&[64], scale, scale / 2.0))?;
    if center { apply(module, Binary::Add, scaled, halves(&[64], 0.5, 1.0)) } else { Ok(scaled) }
}

#[test]
fn a_norm_joins_the_product_of_many_rows_unless_its_scale_is_extreme() {
    for (rows, scale, chains) in [(33, 1.0, 1), (32, 1.0, 0), (33, 0.01, 0), (33, 200.0, 0)] {
        for (center, has_bias) in [(true, true), (true, false), (false, true)] {
            let module = optimized(&halves(&[rows, 64], 2.0, 1.0), |module, x| {
                let y = normed(module, x, center, scale)?;
                let y = apply(module, Dot, y, halves(&[64, 24], 0.1, 0.3))?;
                let y = if has_bias { apply(module, Binary::Add, y, halves(&[24], 0.0, 2.0))? } else { y };
                module.add(Unary::Relu, &[y])
            });
            assert_eq!(
                [count(&module, "normalized_dot"), count(&module, "fused_reduce")],
                [chains, 1 - chains]
            );
        }
    }
}

#[test]
fn the_columns_of_a_centring_norms_weights_add_up_to_less_than_one_rounding() {
    let module = optimized(&halves(&[40, 64], 2.0, 1.0), |module, x| {
        let y = normed(module, x, true, 1.0)?;
        apply(module, Dot, y, halves(&[64, 24], 0.1, 0.3))
    });
    let (_, chain) = module.iter().find(|(_, each)| matches!(each.op, Op::NormalizedDot(_))).unwrap();
    let weights = module.as_literal(chain.inputs[1]).unwrap().fetch().unwrap().to_f64().unwrap();
    for column in 0..24 {
        assert!(weights[column..].iter().step_by(24).sum::<f64>().abs() <= 2f64.powi(-12));
    }
}

#[test]
fn a_norm_that_is_also_a_residual_joins_its_product_and_leaves_no_pass_behind() {
    for (rows, is_residual, chains) in [(40, true, 1), (40, false, 0), (1025, true, 0)] {
        let module = optimized(&halves(&[rows, 64], 2.0, 1.0), |module, x| {
            let y = normed(module, x, true, 1.0)?;
            let hidden = apply(module, Dot, y, halves(&[64, 24], 0.1, 0.3))?;
            let z = apply(module, Dot, hidden, halves(&[24, 64], 0.0, 0.1))?;
            let other = if is_residual { y } else { module.add(LayerNorm::default(), &[y])? };
            module.add(Binary::Add, &[z, other])
        });
        assert_eq!([count(&module, "normalized_dot"), count(&module, "fused_pointwise")], [chains, 0]);
    }
}

#[test]
fn a_depthwise_convolution_joins_a_pointwise_one_that_nothing_else_reads() {
    for (taps, channels, is_shared, chains) in
        [(1, 16, false, 1), (3, 16, false, 0), (1, 12, false, 0), (1, 16, true, 0)]
    {
        let module = optimized(&halves(&[1, 8, 6, 5], 0.0, 1.0), |module, x| {
            let wide =
                apply(module, Convolution::default(), x, halves(&[channels, 8, taps, taps], 0.0, 0.5))?;
            let wide = module.add(Unary::Relu, &[wide])?;
            let depthwise = Convolution { padding: vec![1, 1], group: channels, ..Convolution::default() };
            let y = apply(module, depthwise, wide, halves(&[channels, 1, 3, 3], 0.0, 0.5))?;
            if is_shared { module.add(Binary::Add, &[y, wide]) } else { module.add(Unary::Tanh, &[y]) }
        });
        assert_eq!(types_of(&module, "pointwise_depthwise").len(), chains);
    }
}

#[test]
fn a_convolution_reads_through_a_doubling_unless_merged_weights_could_overflow() {
    for (factor, channels, weight, chains) in
        [(2, 32, 0.1, 1), (3, 32, 0.1, 0), (2, 24, 0.1, 0), (2, 32, 2e4, 0)]
    {
        let module = optimized(&halves(&[1, channels, 3, 3], 0.0, 1e-2), |module, x| {
            let places = Vec::from_iter((0..factor * 3).map(|at| (at / factor) as f64));
            let indices = tensor(DType::I64, &[places.len()], &places);
            let x = [2, 3]
                .into_iter()
                .try_fold(x, |x, axis| apply(module, Gather { axis }, x, indices.clone()))?;
            let op = Convolution { padding: vec![1, 1], ..Convolution::default() };
            let y = apply(module, op, x, halves(&[8, channels, 3, 3], 0.0, weight))?;
            module.add(Unary::Relu, &[y])
        });
        assert_eq!(
            [count(&module, "upsampled_convolution"), count(&module, "gather")],
            [chains, 2 - 2 * chains]
        );
    }
}
