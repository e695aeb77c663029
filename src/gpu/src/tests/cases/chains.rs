//! Operators that stand for several in a row.

use migraphx_ir::DType::{self, *};
use migraphx_ir::op::*;
use migraphx_ir::{Op, Shape};

use super::{Case, along, image, outlier, strided, sum_of_three};

/// A number that depends on `seed` as if at random, from -1 to 1 in steps that any float holds.
fn coarse(seed: usize) -> f64 {
    (seed.wrapping_mul(0x9e37_79b9) >> 13 & 31) as f64 / 16.0 - 1.0
}

fn normalized_dot(x: Shape, n: usize, center: bool, keeps_normalized: bool) -> Case {
    let (dtype, &[m, k]) = (x.dtype(), &x.layout().unwrap().lens[..]) else { panic!("{x} is no matrix") };
    let epilogue = sum_of_three(dtype, Unary::Relu, dtype);
    let op = NormalizedDot { epsilon: 1e-6, center, keeps_normalized, epilogue };
    let shapes = [x, Shape::of(dtype, &[k, n]), along(dtype, &[m, n], 1), Shape::of(dtype, &[m, n])];
    // The second half of each column is the first, negated.
    let weight = |at: usize, _| coarse(at % (k * n / 2)) / if at < k * n / 2 { 8.0 } else { -8.0 };
    Case::new(op, &shapes).edited(1, weight).literal(1).literal(2)
}

pub fn normalized_dots() -> Vec<Case> {
    let rows = |m, k| Shape::of(F16, &[m, k]);
    // Some rows have a mean that is large beside their spread, and some have no spread at all.
    let shifted = |at: usize, x: f64| match at / 200 % 6 {
        0 => 300.0 + x,
        1 => 17.0 + x,
        3 => -7.5,
        _ => 3.0 + x,
    };
    vec![
        normalized_dot(rows(197, 768), 264, true, false),
        normalized_dot(rows(700, 328), 523, true, true).values(0, |x| 60000.0 * x),
        normalized_dot(rows(1300, 72), 144, false, true),
        normalized_dot(rows(1, 64), 8, true, true).values(0, |x| x * 1e-3),
        normalized_dot(rows(70, 200), 40, true, true).edited(0, shifted),
        normalized_dot(rows(70, 136), 40, true, true).edited(0, outlier),
        normalized_dot(rows(70, 136), 40, false, false).edited(0, outlier),
        normalized_dot(strided(F16, &[130, 96], &[104, 1]), 72, true, true),
        normalized_dot(strided(F16, &[37, 66], &[67, 1]), 35, true, false),
    ]
}

/// `window` is the taps along each axis, the stride and the dilation.
fn pointwise_depthwise(x: Shape, channels: usize, window: [usize; 3], padding: &[usize]) -> Case {
    let (dtype, mut lens) = (x.dtype(), x.layout().unwrap().lens.clone());
    let depth = std::mem::replace(&mut lens[1], channels);
    let [taps, stride, dilation] = window;
    let (padding, stride, dilation) = (padding.to_vec(), vec![stride; 2], vec![dilation; 2]);
    let weights = Shape::of(dtype, &[channels, 1, taps, taps]);
    let convolution = Convolution { padding, stride, dilation, group: channels, ..Convolution::default() };
    let result = Op::from(convolution.clone()).infer(&[image(dtype, &lens), weights.clone()]).unwrap();
    let extras = |lens: &[usize]| vec![along(dtype, lens, 1), image(dtype, lens)];
    let shapes = [
        vec![x, Shape::of(dtype, &[channels, depth, 1, 1])],
        extras(&lens),
        vec![weights],
        extras(&result.layout().unwrap().lens),
    ];
    let (Convolution { padding, stride, dilation, .. }, epilogue) =
        (convolution, sum_of_three(dtype, Unary::Relu, dtype));
    let op = PointwiseDepthwise {
        pointwise_epilogue: epilogue.clone(),
        pointwise_inputs: 4,
        padding,
        stride,
        dilation,
        epilogue,
    };
    [1, 2, 4, 5].into_iter().fold(Case::new(op, &shapes.concat()), Case::literal)
}

pub fn pointwise_depthwises() -> Vec<Case> {
    vec![
        pointwise_depthwise(image(F16, &[2, 16, 37, 30]), 96, [3, 2, 1], &[0, 0, 1, 1]),
        pointwise_depthwise(image(F16, &[1, 24, 19, 23]), 144, [3, 1, 1], &[1, 1]).edited(0, outlier),
        pointwise_depthwise(image(BF16, &[3, 160, 7, 7]), 40, [5, 1, 1], &[2, 2]),
        pointwise_depthwise(image(F16, &[1, 72, 12, 9]), 8, [3, 1, 2], &[3, 0, 2, 4]),
        pointwise_depthwise(image(F16, &[1, 8, 1, 1]), 16, [3, 1, 1], &[1, 1]),
        pointwise_depthwise(strided(F16, &[2, 16, 5, 6], &[1000, 1, 160, 24]), 32, [2, 1, 1], &[0, 0]),
        pointwise_depthwise(image(F16, &[1, 5, 6, 4]), 12, [3, 1, 1], &[1, 1]),
    ]
}

fn upsampled_convolution(dtype: DType, lens: [usize; 4], filters: usize) -> Case {
    let ([images, channels, height, width], epilogue) = (lens, sum_of_three(dtype, Unary::Neg, dtype));
    let result = [images, filters, 2 * height, 2 * width];
    let shapes = [
        image(dtype, &lens),
        Shape::of(dtype, &[4 * filters, channels, 2, 2]),
        Shape::of(dtype, &[filters, channels, 3, 3]),
        along(dtype, &result, 1),
        image(dtype, &result),
    ];
    let merged = |at: usize, _| {
        let (phase, pair) = (at / 4 / (filters * channels), at / 4 % (filters * channels));
        let taps = (0..9).filter(|tap| {
            [tap / 3 + 1 - phase / 2, tap % 3 + 1 - phase % 2].map(|place| place / 2) == [at / 2 % 2, at % 2]
        });
        taps.map(|tap| coarse(9 * pair + tap)).sum()
    };
    let case = Case::new(UpsampledConvolution { epilogue }, &shapes);
    case.edited(1, merged).edited(2, |at, _| coarse(at)).literal(1).literal(2).literal(3)
}

pub fn upsampled_convolutions() -> Vec<Case> {
    vec![
        upsampled_convolution(F16, [2, 64, 13, 9], 72),
        upsampled_convolution(F16, [1, 136, 6, 11], 160).edited(0, outlier),
        upsampled_convolution(BF16, [1, 32, 1, 1], 3),
        upsampled_convolution(F16, [2, 35, 4, 5], 19).edited(0, outlier),
        upsampled_convolution(F32, [1, 40, 7, 10], 24).edited(0, outlier),
    ]
}
