//! Vector transcendental functions. The polynomials are weighted minimax fits, lowest power first.
//! `tests/kernels/math.rs` checks each stated error at every level.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E, SQRT_2};

use super::{Arithmetic, EXPONENT_BIAS, MAX_LANES, Simd};

/// ln 2 split so that its high part times any float exponent is exact.
const LN2_HIGH: f32 = 355.0 / 512.0;
const LN2_LOW: f32 = -2.121_944_4e-4;

#[inline(always)]
pub(super) fn polynomial<S: Arithmetic, const N: usize>(
    s: S,
    x: S::Vector,
    coefficients: [f32; N],
) -> S::Vector {
    let mut sum = s.splat(coefficients[N - 1]);
    for i in (0..N - 1).rev() {
        sum = s.mul_add(sum, x, s.splat(coefficients[i]));
    }
    sum
}

pub(super) struct PowerOfTwo<S: Arithmetic> {
    pub exponent: S::Vector,
    /// It is right only where it is a normal float.
    pub value: S::Vector,
}

impl<S: Arithmetic> PowerOfTwo<S> {
    /// The one whose exponent is nearest to `x * factor`.
    #[inline(always)]
    fn near(s: S, x: S::Vector, factor: f32) -> Self {
        let biased = s.mul_add(x, s.splat(factor), s.splat(EXPONENT_BIAS));
        Self { exponent: s.sub(biased, s.splat(EXPONENT_BIAS)), value: s.power_of_two(biased) }
    }
}

/// A number near 1 and a power of two, whose product is `e^x`.
#[inline(always)]
pub(super) fn exp_parts<S: Arithmetic>(s: S, x: S::Vector) -> (S::Vector, PowerOfTwo<S>) {
    let power = PowerOfTwo::near(s, x, LOG2_E);
    let rest = s.mul_add(power.exponent, s.splat(-LN2_HIGH), x);
    (exp_near_zero(s, s.mul_add(power.exponent, s.splat(-LN2_LOW), rest)), power)
}

/// `e^x` for `|x|` up to half of ln 2.
#[inline(always)]
fn exp_near_zero<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    polynomial(s, x, [1.0, 1.0, 0.49999994, 0.16666521, 0.04166839, 0.008368735, 0.0013814559])
}

/// `2^x` for `x` from -126 to 127.
#[inline(always)]
fn exp2_in_range<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    const LINEAR: f32 = LN_2 - 1.8e-7;
    const SERIES: [f32; 6] = [1.0, LINEAR, 0.24022242, 0.055507336, 0.009671513, 0.0013264727];
    let power = PowerOfTwo::near(s, x, 1.0);
    s.mul(polynomial(s, s.sub(x, power.exponent), SERIES), power.value)
}

/// `magnitude`, which is not negative, with the sign of `sign`.
#[inline(always)]
pub(super) fn with_sign<S: Arithmetic>(s: S, magnitude: S::Vector, sign: S::Vector) -> S::Vector {
    s.xor(magnitude, s.and(sign, s.splat(-0.0)))
}

/// Within 2 ULP, subnormal results included.
#[inline(always)]
pub(crate) fn exp<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    // Normal results need fewer steps, which give the same bits.
    if s.all(s.less(s.abs(x), s.splat(87.0))) {
        let (m, power) = exp_parts(s, x);
        return s.mul(m, power.value);
    }
    // Arithmetic that underflows is slow on some processors, and masks make such arguments common.
    let vanishes = s.less(x, s.splat(-104.0));
    let (m, power) = exp_parts(s, s.select(vanishes, s.zero(), s.min(s.splat(89.0), x)));
    s.select(vanishes, s.zero(), s.scale_far(m, power.exponent))
}

/// The whole number nearest to `x`, which is below 2⁵¹ in size. Unlike `round`, this vectorises on every level.
#[inline(always)]
pub(super) fn nearest(x: f64) -> f64 {
    const SHIFT: f64 = (3u64 << 51) as f64;
    x + SHIFT - SHIFT
}

/// `log2(x)` to about 40 bits, for the magnitude of a float that is not NaN. 0 and infinity give huge finite numbers.
#[inline(always)]
fn wide_log2(x: f64) -> f64 {
    const TWO_TO_52: f64 = (1u64 << 52) as f64;
    // Adding this carries into the exponent from √2 on, which leaves a mantissa within that factor of 1.
    let bits = x.to_bits() + (1f64.to_bits() - std::f64::consts::FRAC_1_SQRT_2.to_bits());
    let exponent = f64::from_bits(TWO_TO_52.to_bits() | bits >> 52) - (TWO_TO_52 + 1023.0);
    let mantissa = f64::from_bits((bits & ((1 << 52) - 1)) + std::f64::consts::FRAC_1_SQRT_2.to_bits());
    // log m = 2 atanh((m - 1) / (m + 1))
    let t = (mantissa - 1.0) / (mantissa + 1.0);
    let mut series = 0.0;
    for odd in [13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = series * (t * t) + 2.0 * std::f64::consts::LOG2_E / odd;
    }
    (exponent + t * series) * if exponent.abs() > 1000.0 { 1e200 } else { 1.0 }
}

/// `x^y` within 3 ULP, with the special cases of C's `pow`. The power of two is found in double, because the exponent
/// multiplies any error in the logarithm.
#[inline(always)]
pub(crate) fn pow<S: Simd>(s: S, x: S::Vector, y: S::Vector) -> S::Vector {
    let (mut bases, exponents) = (s.to_array(x), s.to_array(y));
    // This is 0 unless x is NaN or y is not finite.
    let probe = s.select(s.equal(x, x), s.sub(y, y), x);
    if s.sum_lanes(probe).is_nan() {
        for (base, exponent) in bases.iter_mut().zip(exponents).take(S::LANES) {
            *base = base.powf(exponent);
        }
        return s.load_array(&bases);
    }
    let (mut wholes, mut rests) = ([0.0; MAX_LANES], [0.0; MAX_LANES]);
    for lane in 0..S::LANES {
        let power = (f64::from(exponents[lane]) * wide_log2(bases[lane].abs().into())).clamp(-200.0, 200.0);
        wholes[lane] = nearest(power) as f32;
        rests[lane] = ((power - nearest(power)) * std::f64::consts::LN_2) as f32;
    }
    let size = s.scale_far(exp_near_zero(s, s.load_array(&rests)), s.load_array(&wholes));
    let half = s.mul(y, s.splat(0.5));
    let of_whole = s.select(s.equal(s.round(half), half), size, with_sign(s, size, x));
    let is_undefined = s.less(s.select(s.less(s.splat(f32::NEG_INFINITY), x), x, s.zero()), s.zero());
    s.select(s.equal(s.round(y), y), of_whole, s.select(is_undefined, s.splat(f32::NAN), size))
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

/// `log(1 + x)`, within 4 ULP.
#[inline(always)]
pub(crate) fn log1p<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    let (one, sum) = (s.splat(1.0), s.add(s.splat(1.0), x));
    // What the sum lost to rounding, times the logarithm's slope.
    let lost = s.sub(x, s.sub(sum, one));
    let correction = s.select(s.less(s.zero(), s.abs(lost)), s.div(lost, sum), s.zero());
    s.select(s.equal(x, s.zero()), x, s.add(log(s, sum), correction))
}

/// Within 3 ULP, and exact for powers of two.
#[inline(always)]
pub(crate) fn log2<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    let mut lanes = s.to_array(s.abs(x));
    for lane in &mut lanes[..S::LANES] {
        *lane = wide_log2(f64::from(*lane)) as f32;
    }
    let of_others = s.select(s.equal(x, s.zero()), s.splat(f32::NEG_INFINITY), s.splat(f32::NAN));
    s.select(s.less(s.zero(), x), s.load_array(&lanes), of_others)
}

#[inline(always)]
pub(crate) fn sigmoid_denominator<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    let (m, power) = exp_parts(s, s.neg(s.max(s.splat(-87.0), s.min(s.splat(30.0), x))));
    s.mul_add(m, power.value, s.splat(1.0))
}

/// The sigmoid of `x`, within 4 ULP; zero below -87, where the true value is under 2e-38.
#[inline(always)]
pub(crate) fn sigmoid_from<S: Arithmetic>(s: S, x: S::Vector, denominator: S::Vector) -> S::Vector {
    s.select(s.less(x, s.splat(-87.0)), s.zero(), s.div(s.splat(1.0), denominator))
}

/// Within 3 ULP.
#[inline(always)]
pub(crate) fn tanh<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    tanh_from(s, x, tanh_numerator(s, x))
}

#[inline(always)]
pub(crate) fn tanh_numerator<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    // tanh a = h / (1 - h), where h = (1 - e^-2a) / 2. With e^-2a = 2^n e^-2t, only a small t needs a series.
    let a = s.min(s.splat(10.0), s.abs(x));
    let power = PowerOfTwo::near(s, a, -2.0 * LOG2_E);
    let t = s.mul_add(power.exponent, s.splat(LN_2 / 2.0), a);
    let series = polynomial(s, t, [-0.99999994, 0.66666174, -0.3333376, 0.13386528, -0.04442403]);
    let of_power = s.mul_add(power.value, s.splat(-0.5), s.splat(0.5));
    s.mul_add(power.value, s.mul_add(s.mul(t, t), series, t), of_power)
}

#[inline(always)]
pub(crate) fn tanh_from<S: Arithmetic>(s: S, x: S::Vector, h: S::Vector) -> S::Vector {
    with_sign(s, s.div(h, s.sub(s.splat(1.0), h)), x)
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
