//! Vector transcendental functions. The polynomials are weighted minimax fits, lowest power first.
//! `tests/kernels/math.rs` checks each stated error at every level.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E, SQRT_2};

use crate::simd::Arithmetic;

/// ln 2 split so that its high part times any float exponent is exact.
const LN2_HIGH: f32 = 355.0 / 512.0;
const LN2_LOW: f32 = -2.121_944_4e-4;

#[inline(always)]
fn polynomial<S: Arithmetic, const N: usize>(s: S, x: S::Vector, coefficients: [f32; N]) -> S::Vector {
    let mut sum = s.splat(coefficients[N - 1]);
    for i in (0..N - 1).rev() {
        sum = s.mul_add(sum, x, s.splat(coefficients[i]));
    }
    sum
}

/// `(m, n)` with `e^x = m * 2^n` and `m` near 1.
#[inline(always)]
fn exp_parts<S: Arithmetic>(s: S, x: S::Vector) -> (S::Vector, S::Vector) {
    let n = s.round(s.mul(x, s.splat(LOG2_E)));
    let r = s.mul_add(n, s.splat(-LN2_LOW), s.mul_add(n, s.splat(-LN2_HIGH), x));
    (polynomial(s, r, [1.0, 1.0, 0.49999994, 0.16666521, 0.04166839, 0.008368735, 0.0013814559]), n)
}

/// `2^x` for `x` from -126 to 127.
#[inline(always)]
fn exp2_in_range<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    const LINEAR: f32 = std::f32::consts::LN_2 - 1.8e-7;
    let n = s.round(x);
    s.scale(polynomial(s, s.sub(x, n), [1.0, LINEAR, 0.24022242, 0.055507336, 0.009671513, 0.0013264727]), n)
}

/// `magnitude`, which is not negative, with the sign of `sign`.
#[inline(always)]
fn with_sign<S: Arithmetic>(s: S, magnitude: S::Vector, sign: S::Vector) -> S::Vector {
    s.xor(magnitude, s.and(sign, s.splat(-0.0)))
}

/// Within 2 ULP, subnormal results included.
#[inline(always)]
pub(crate) fn exp<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    // Arithmetic that underflows is slow on some processors, and masks make such arguments common.
    let vanishes = s.less(x, s.splat(-104.0));
    let (m, n) = exp_parts(s, s.select(vanishes, s.zero(), s.min(s.splat(89.0), x)));
    // Two steps reach the subnormals and infinity.
    let half = s.floor(s.mul(n, s.splat(0.5)));
    s.select(vanishes, s.zero(), s.scale(s.scale(m, half), s.sub(n, half)))
}

/// `e^x - 1`, within 4 ULP.
#[inline(always)]
pub(crate) fn expm1<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    const TAYLOR: [f32; 7] = [1. / 2., 1. / 6., 1. / 24., 1. / 120., 1. / 720., 1. / 5040., 1. / 40320.];
    let near = s.mul_add(s.mul(x, x), polynomial(s, x, TAYLOR), x);
    s.select(s.less(s.abs(x), s.splat(0.5)), near, s.sub(exp(s, x), s.splat(1.0)))
}

/// `e^x` for `x <= 0`, as softmax needs it: within 2e-7 of it. Results under `2^-92` are zero, which keeps
/// products of them out of the subnormal range.
#[inline(always)]
pub(crate) fn exp_of_negative<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    let (power, floor) = (s.mul(x, s.splat(LOG2_E)), s.splat(-92.0));
    s.select(s.less(power, floor), s.zero(), exp2_in_range(s, s.max(floor, power)))
}

/// Within 3 ULP.
#[inline(always)]
pub(crate) fn log<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    let one = s.splat(1.0);
    let subnormal = s.less(x, s.splat(f32::MIN_POSITIVE));
    let normal = s.select(subnormal, s.mul(x, s.splat(8_388_608.0)), x);
    let exponent = s.add(s.exponent(normal), s.select(subnormal, s.splat(-23.0), s.zero()));
    let mantissa = s.xor(s.and(normal, s.splat(f32::from_bits(0x007f_ffff))), one);
    let high = s.less(s.splat(SQRT_2), mantissa);
    let mantissa = s.select(high, s.mul(mantissa, s.splat(0.5)), mantissa);
    let exponent = s.select(high, s.add(exponent, one), exponent);
    // log m = 2 atanh((m - 1) / (m + 1))
    let t = s.div(s.sub(mantissa, one), s.add(mantissa, one));
    let square = s.mul(t, t);
    let series = s.mul(square, polynomial(s, square, [0.66666776, 0.39977527, 0.29872152]));
    let small = s.mul_add(t, series, s.mul(exponent, s.splat(LN2_LOW)));
    let result = s.mul_add(exponent, s.splat(LN2_HIGH), s.add(small, s.add(t, t)));
    let at_most_zero = s.select(s.equal(x, s.zero()), s.splat(f32::NEG_INFINITY), s.splat(f32::NAN));
    let result = s.select(s.less(s.zero(), x), result, at_most_zero);
    s.select(s.equal(x, s.splat(f32::INFINITY)), x, result)
}

/// Within 4 ULP; zero below -87, where the true value is under 2e-38.
#[inline(always)]
pub(crate) fn sigmoid<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    let (one, limit) = (s.splat(1.0), s.splat(-87.0));
    let (m, n) = exp_parts(s, s.neg(s.max(limit, s.min(s.splat(30.0), x))));
    s.select(s.less(x, limit), s.zero(), s.div(one, s.add(one, s.scale(m, n))))
}

/// Within 3 ULP.
#[inline(always)]
pub(crate) fn tanh<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    let one = s.splat(1.0);
    let a = s.min(s.splat(10.0), s.abs(x));
    let square = s.mul(a, a);
    let series = polynomial(s, square, [-0.33333284, 0.13331491, -0.053743497, 0.020650586, -0.0057170447]);
    let near = s.mul_add(s.mul(a, square), series, a);
    let (m, n) = exp_parts(s, s.add(a, a));
    let far = s.sub(one, s.div(s.splat(2.0), s.add(s.scale(m, n), one)));
    with_sign(s, s.select(s.less(a, s.splat(0.625)), near, far), x)
}

/// Within 3 ULP.
#[inline(always)]
pub(crate) fn erf<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    const NEAR: [f32; 7] =
        [0.12837917, -0.37612626, 0.112836, -0.026854444, 0.0051895357, -0.0008020842, 7.889123e-5];
    const LOG2_ERFC: [f32; 7] =
        [-0.0005103083, -1.6259751, -0.920765, -0.14865151, 0.031458426, -0.0042409576, 0.0002677268];
    let one = s.splat(1.0);
    let a = s.min(s.splat(4.0), s.abs(x));
    let near = s.mul_add(a, polynomial(s, s.mul(a, a), NEAR), a);
    let far = s.sub(one, exp2_in_range(s, polynomial(s, a, LOG2_ERFC)));
    with_sign(s, s.select(s.less(a, one), near, far), x)
}

/// `x * P(X <= x)` for a standard normal `X`, within `3e-7 * |x|`.
#[inline(always)]
pub(crate) fn gelu<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    const LOG2_TAIL: [f32; 9] = [
        -0.9999999,
        -1.1511118,
        -0.45914897,
        -0.052689377,
        0.0073590907,
        -0.00037233855,
        -8.63823e-5,
        1.814603e-5,
        -1.0631147e-6,
    ];
    let limit = s.splat(6.5);
    let a = s.min(limit, s.abs(x));
    let tail = s.select(s.less(a, limit), exp2_in_range(s, polynomial(s, a, LOG2_TAIL)), s.zero());
    s.mul(x, s.select(s.less(x, s.zero()), tail, s.sub(s.splat(1.0), tail)))
}

/// The tanh form of GELU, within `3e-7 * |x|`.
#[inline(always)]
pub(crate) fn gelu_tanh<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    // (1 + tanh u) / 2 = 1 / (1 + 2^(-2 u log2 e))
    const LINEAR: f32 = -2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * LOG2_E;
    let limit = s.splat(64.0);
    let power = s.mul(x, polynomial(s, s.mul(x, x), [LINEAR, LINEAR * 0.044715]));
    let denominator = s.add(s.splat(1.0), exp2_in_range(s, s.min(limit, s.max(s.neg(limit), power))));
    s.div(x, s.select(s.less(limit, power), s.splat(f32::INFINITY), denominator))
}
