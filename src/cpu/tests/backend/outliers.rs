//! A NaN, an infinity or a huge value reaches only the outputs whose window holds it.

use migraphx_ir::op::{Attention, Convolution};
use migraphx_ir::{Binary, Builder, DType, Shape, Unary};
use migraphx_runtime::Kernel;

use crate::support::{Case, assert_each_within, edited, noise};

#[test]
fn winograd_keeps_outliers_in_their_windows() {
    let halves = [f64::NAN, f64::INFINITY, -3e4].map(|outlier| (DType::F16, outlier, 1e-3));
    let floats = [f64::NAN, f64::NEG_INFINITY, -3e38, 1e8, 1e4].map(|outlier| (DType::F32, outlier, 1e-4));
    for (dtype, outlier, tolerance) in halves.into_iter().chain(floats) {
        for side in [10, 30] {
            let mut case = Case::new();
            let pixels = side * side;
            let places = [0, 5 * pixels + 3 * side + 4, 2 * 40 * pixels - 1];
            let image = noise(Shape::of(dtype, &[2, 40, side, side]), 1);
            let x = case.argument(edited(&image, |at, x| if places.contains(&at) { outlier } else { x }));
            let w = case.weights(dtype, &[90, 40, 3, 3]);
            let y = case.add(Convolution { padding: vec![1, 1], ..Convolution::default() }, &[x, w]);
            let kernels = case.returning(&[y]).compare(assert_each_within(tolerance));
            assert!(kernels.contains(&Kernel::Native("cpu::winograd_convolution".into())), "{kernels:?}");
        }
    }
}

#[test]
fn batch_norm_follows_every_kind_of_convolution() {
    for (group, kernel) in [(1, 1), (1, 3), (4, 3), (40, 3), (40, 5)] {
        for has_residual in [false, true] {
            let mut case = Case::new();
            let image = noise(Shape::of(DType::F32, &[1, 40, 18, 17]), 1);
            let x = case.argument(edited(&image, |at, x| if at == 100 { f64::NAN } else { x }));
            let w = case.weights(DType::F32, &[40, 40 / group, kernel, kernel]);
            let convolution = Convolution { group, padding: vec![kernel / 2; 2], ..Convolution::default() };
            let mut y = case.add(convolution, &[x, w]);
            for op in [Binary::Add, Binary::Mul, Binary::Add] {
                let channels = case.input(DType::F32, &[40, 1, 1]);
                y = case.module.elementwise(op, &[y, channels]).unwrap();
            }
            if has_residual {
                y = case.add(Binary::Add, &[y, x]);
            }
            let y = case.add(Unary::Relu, &[y]);
            let w = case.weights(DType::F32, &[3, 40, 1, 1]);
            let y = case.add(Convolution::default(), &[y, w]);
            case.returning(&[y]).compare(assert_each_within(1e-4));
        }
    }
}

#[test]
fn a_huge_value_reaches_attentions_result_through_a_tiny_weight() {
    for queries in [1, 30] {
        for (penalty, outlier) in [(-98.0, f64::INFINITY), (-75.0, -3e38)] {
            let mut case = Case::new();
            let [q, k] = [queries, 40].map(|rows| case.input(DType::F32, &[1, 1, rows, 2]));
            let values = noise(Shape::of(DType::F32, &[1, 1, 40, 4]), 1);
            let v = case.argument(edited(&values, |at, x| if at == 7 * 4 { outlier } else { x }));
            let bias = noise(Shape::of(DType::F32, &[1, 1, queries, 40]), 2);
            let bias = case.argument(edited(&bias, |at, _| if at % 40 == 7 { penalty } else { 0.0 }));
            let result = case.add(Attention { scale: 0.1, ..Default::default() }, &[q, k, v, bias]);
            let case = case.returning(&[result]);
            assert!(case.expected()[0].to_f64().unwrap()[0].abs() > 1e3);
            case.compare(assert_each_within(1e-4));
        }
    }
}
