use std::f64::consts::{FRAC_2_PI, SQRT_2};

use migraphx_cpu_kernels::{BinaryOp, Cpus, Element, Isa, Operand, Pointwise, ProgramBuilder, UnaryOp};

use crate::support::Tensor;

/// Checks `op` on a sweep of all floats, a fine grid near zero, and the special values.
fn check(op: UnaryOp, exact: fn(f64) -> f64, allowed: impl Fn(f64, f64) -> f64) {
    let mut xs: Vec<f32> = (0..=u32::MAX).step_by(20_011).map(f32::from_bits).collect();
    xs.extend((-200_000..200_000).map(|i| i as f32 * 5.3e-5));
    xs.extend((-11_000..9_000).map(|i| i as f32 * 0.01));
    xs.extend([0.0, -0.0, 1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX, f32::MIN, 1e-45]);
    let (lens, operand) = ([xs.len()], Operand::dense(Element::F32, &[xs.len()]));
    let mut builder = ProgramBuilder::default();
    let input = builder.input(0, Element::F32);
    let result = builder.unary(op, input).unwrap();
    let program = builder.finish(result);
    for isa in Isa::available() {
        let kernel = Pointwise::new(
            Cpus { isa, threads: 1 },
            program.clone(),
            &lens,
            std::slice::from_ref(&operand),
            &operand,
        );
        let results = Tensor::new(&lens, operand.clone()).compute(&kernel, &[xs.as_ptr().cast()]);
        for (i, x) in xs.iter().map(|&x| f64::from(x)).enumerate() {
            let (got, want) = (results.read(i), exact(x));
            let same = got == f64::from(want as f32) || (got.is_nan() && want.is_nan());
            let close = (want as f32).is_finite() && (got - want).abs() <= allowed(x, want);
            assert!(same || close, "{op:?}({x}) on {isa} is {got}, not {want}");
        }
    }
}

fn ulps(count: f64) -> impl Fn(f64, f64) -> f64 {
    move |_, want| count * 2f64.powf(want.abs().log2().floor().max(-126.0) - 23.0)
}

#[test]
fn exp() {
    check(UnaryOp::Exp, f64::exp, ulps(2.0));
}

#[test]
fn expm1() {
    check(UnaryOp::Expm1, f64::exp_m1, ulps(4.0));
}

#[test]
fn log() {
    check(UnaryOp::Log, f64::ln, ulps(3.0));
}

#[test]
fn tanh() {
    check(UnaryOp::Tanh, f64::tanh, ulps(3.0));
}

#[test]
fn erf() {
    check(UnaryOp::Erf, libm::erf, ulps(3.0));
}

#[test]
fn sigmoid() {
    check(
        UnaryOp::Sigmoid,
        |x| 1.0 / (1.0 + (-x).exp()),
        |x, want| if x < -87.0 { 2e-38 } else { ulps(4.0)(x, want) },
    );
}

fn gelu_bound(x: f64, _: f64) -> f64 {
    3e-7 * x.abs().max(f32::MIN_POSITIVE.into())
}

#[test]
fn gelu() {
    check(UnaryOp::Gelu, |x| x * libm::erfc(-x / SQRT_2) / 2.0, gelu_bound);
}

#[test]
fn gelu_tanh() {
    check(
        UnaryOp::GeluTanh,
        |x| x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0,
        gelu_bound,
    );
}

#[test]
fn logarithms_and_trigonometric_and_hyperbolic_functions() {
    for (op, exact, bound) in [
        (UnaryOp::Log1p, f64::ln_1p as fn(f64) -> f64, 4.0),
        (UnaryOp::Log2, f64::log2, 3.0),
        (UnaryOp::Sin, f64::sin, 3.0),
        (UnaryOp::Cos, f64::cos, 3.0),
        (UnaryOp::Tan, f64::tan, 5.0),
        (UnaryOp::Asin, f64::asin, 3.0),
        (UnaryOp::Acos, f64::acos, 3.0),
        (UnaryOp::Atan, f64::atan, 3.0),
        (UnaryOp::Sinh, f64::sinh, 3.0),
        (UnaryOp::Cosh, f64::cosh, 3.0),
        (UnaryOp::Asinh, libm::asinh, 5.0),
        (UnaryOp::Acosh, f64::acosh, 5.0),
        (UnaryOp::Atanh, libm::atanh, 5.0),
    ] {
        check(op, exact, ulps(bound));
    }
}

#[test]
fn pow() {
    let mut values = vec![
        0.0,
        0.5,
        1.0,
        2.0,
        3.0,
        0.3,
        1.000_000_1,
        0.999_999_9,
        1e-45,
        16_777_215.0,
        8e8,
        f32::MAX,
        f32::INFINITY,
    ];
    values.extend((0..0x7f80_0000).step_by(21_000_013).map(f32::from_bits));
    values.extend((1..100).map(|step| step as f32 * 0.37));
    values.extend(values.clone().into_iter().map(|x| -x));
    values.push(f32::NAN);
    let (lens, mut builder) = ([values.len(); 2], ProgramBuilder::default());
    let [x, y] = [0, 1].map(|index| builder.input(index, Element::F32));
    let result = builder.binary(BinaryOp::Pow, x, y).unwrap();
    let (program, output) = (builder.finish(result), Operand::dense(Element::F32, &lens));
    let inputs = [[0, 1], [1, 0]].map(|strides| Operand { element: Element::F32, strides: strides.to_vec() });
    for isa in Isa::available() {
        let kernel = Pointwise::new(Cpus { isa, threads: 1 }, program.clone(), &lens, &inputs, &output);
        let results = Tensor::new(&lens, output.clone()).compute(&kernel, &[values.as_ptr().cast(); 2]);
        for at in 0..lens[0] * lens[1] {
            let (x, y) = (f64::from(values[at % lens[0]]), f64::from(values[at / lens[0]]));
            let (got, want) = (results.read(at), x.powf(y));
            let same = got.to_bits() == f64::from(want as f32).to_bits() || (got.is_nan() && want.is_nan());
            let close = (want as f32).is_finite() && (got - want).abs() <= ulps(3.0)(x, want);
            assert!(same || close, "{x} to the {y} on {isa} is {got}, not {want}");
        }
    }
}
