//! Trigonometric and hyperbolic functions and their inverses, for every float. The polynomials are weighted minimax
//! fits, lowest power first. `tests/kernels/math.rs` checks each stated error at every level.

use std::f32::consts::{FRAC_PI_2, LN_2, PI};

use super::math::{PowerOfTwo, exp_parts, log1p, nearest, polynomial, with_sign};
use super::{Arithmetic, MAX_LANES, Simd};

/// π/2 in three parts. The first two have 25 bits, so their products with a whole number below 2²⁸ are exact doubles.
const HALF_PI_PARTS: [f64; 3] = [1.5707963109016418, 1.5893254712295857e-8, 6.123233995736766e-17];
const LARGEST_REDUCED: f32 = (1 << 28) as f32;

/// An angle as a whole number of quarter turns and a rest of at most an eighth of a turn.
struct Reduced<S: Simd> {
    /// -2 to 2.
    quarters: S::Vector,
    sin_of_rest: S::Vector,
    cos_of_rest: S::Vector,
}

impl<S: Simd> Reduced<S> {
    /// Gives `None` if a lane is too large. The rest is found in double, since it can be 2⁻³⁰ of the angle.
    #[inline(always)]
    fn of(s: S, x: S::Vector) -> Option<Self> {
        if s.lanes_where(s.less(s.splat(LARGEST_REDUCED), s.abs(x))) != 0 {
            return None;
        }
        let (mut rests, mut quarters) = (s.to_array(x), [0.0; MAX_LANES]);
        for lane in 0..S::LANES {
            let angle = f64::from(rests[lane]);
            let count = nearest(angle * std::f64::consts::FRAC_2_PI);
            let [high, middle, low] = HALF_PI_PARTS;
            rests[lane] = (angle - count * high - count * middle - count * low) as f32;
            quarters[lane] = (count - 4.0 * nearest(count * 0.25)) as f32;
        }
        let rest = s.load_array(&rests);
        let square = s.mul(rest, rest);
        Some(Self {
            quarters: s.load_array(&quarters),
            sin_of_rest: s.mul(rest, polynomial(s, square, [1.0, -0.16666655, 0.008332167, -0.00019515655])),
            cos_of_rest: polynomial(s, square, [1.0, -0.5, 0.041666623, -0.0013886743, 2.4388364e-5]),
        })
    }

    /// `even` after no quarter turn and `odd` after one. Half a turn more negates each.
    #[inline(always)]
    fn turned(&self, s: S, even: S::Vector, odd: S::Vector) -> S::Vector {
        let size = s.abs(self.quarters);
        let after_even = s.mul(even, s.sub(s.splat(1.0), size));
        s.select(s.equal(size, s.splat(1.0)), s.mul(odd, self.quarters), after_even)
    }

    #[inline(always)]
    fn sin(&self, s: S) -> S::Vector {
        self.turned(s, self.sin_of_rest, self.cos_of_rest)
    }

    #[inline(always)]
    fn cos(&self, s: S) -> S::Vector {
        self.turned(s, self.cos_of_rest, s.neg(self.sin_of_rest))
    }
}

/// The standard library's `function` of each lane, which reduces any angle exactly.
#[inline(always)]
fn of_huge_angles<S: Simd>(s: S, x: S::Vector, function: fn(f64) -> f64) -> S::Vector {
    let mut lanes = s.to_array(x);
    for lane in &mut lanes[..S::LANES] {
        *lane = function(f64::from(*lane)) as f32;
    }
    s.load_array(&lanes)
}

/// Within 3 ULP.
#[inline(always)]
pub(crate) fn sin<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    let Some(angle) = Reduced::of(s, x) else { return of_huge_angles(s, x, f64::sin) };
    angle.sin(s)
}

/// Within 3 ULP.
#[inline(always)]
pub(crate) fn cos<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    let Some(angle) = Reduced::of(s, x) else { return of_huge_angles(s, x, f64::cos) };
    angle.cos(s)
}

/// Within 5 ULP.
#[inline(always)]
pub(crate) fn tan<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    let Some(angle) = Reduced::of(s, x) else { return of_huge_angles(s, x, f64::tan) };
    s.div(angle.sin(s), angle.cos(s))
}

/// Within 3 ULP.
#[inline(always)]
pub(crate) fn atan<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    const SERIES: [f32; 8] = [
        -0.33333167,
        0.19994137,
        -0.14214206,
        0.10678926,
        -0.07580547,
        0.04355316,
        -0.016580941,
        0.002974528,
    ];
    let (one, size) = (s.splat(1.0), s.abs(x));
    let is_steep = s.less(one, size);
    let t = s.select(is_steep, s.div(one, size), size);
    let square = s.mul(t, t);
    let angle = s.mul_add(s.mul(t, square), polynomial(s, square, SERIES), t);
    with_sign(s, s.select(is_steep, s.sub(s.splat(FRAC_PI_2), angle), angle), x)
}

/// Whether `size` is above ½, and then `acos(size)`; otherwise `asin(size)`. Either is found from a sine of at most ½.
#[inline(always)]
fn smaller_angle<S: Arithmetic>(s: S, size: S::Vector) -> (S::Mask, S::Vector) {
    const SERIES: [f32; 5] = [0.16666754, 0.074952416, 0.045477107, 0.024147559, 0.042218644];
    let half = s.splat(0.5);
    let is_large = s.less(half, size);
    // acos a = 2 asin √((1 - a) / 2)
    let square = s.select(is_large, s.mul_add(size, s.neg(half), half), s.mul(size, size));
    let sine = s.select(is_large, s.sqrt(square), size);
    let angle = s.mul_add(s.mul(sine, square), polynomial(s, square, SERIES), sine);
    (is_large, s.select(is_large, s.add(angle, angle), angle))
}

/// Within 3 ULP.
#[inline(always)]
pub(crate) fn asin<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    let (is_large, angle) = smaller_angle(s, s.abs(x));
    with_sign(s, s.select(is_large, s.sub(s.splat(FRAC_PI_2), angle), angle), x)
}

/// Within 3 ULP.
#[inline(always)]
pub(crate) fn acos<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    let (is_large, angle) = smaller_angle(s, s.abs(x));
    let near_ends = s.select(s.less(x, s.zero()), s.sub(s.splat(PI), angle), angle);
    s.select(is_large, near_ends, s.sub(s.splat(FRAC_PI_2), with_sign(s, angle, x)))
}

/// `e^size / 2` and `e^-size / 2`. The first is finite a little beyond where `e^size` overflows.
#[inline(always)]
fn half_exponentials<S: Arithmetic>(s: S, size: S::Vector) -> (S::Vector, S::Vector) {
    let (m, PowerOfTwo { exponent: n, .. }) = exp_parts(s, s.min(s.splat(90.0), size));
    let rising = s.mul(s.scale(m, s.sub(n, s.splat(4.0))), s.splat(8.0));
    // The second stops falling where it no longer matters, since subnormal numbers are slow.
    (rising, s.div(s.splat(0.25), s.min(s.splat(1e10), rising)))
}

/// Within 3 ULP.
#[inline(always)]
pub(crate) fn sinh<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    const TAYLOR: [f32; 4] = [1. / 6., 1. / 120., 1. / 5040., 1. / 362_880.];
    let (size, square) = (s.abs(x), s.mul(x, x));
    let near = s.mul_add(s.mul(size, square), polynomial(s, square, TAYLOR), size);
    let (rising, falling) = half_exponentials(s, size);
    with_sign(s, s.select(s.less(size, s.splat(1.0)), near, s.sub(rising, falling)), x)
}

/// Within 3 ULP.
#[inline(always)]
pub(crate) fn cosh<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    let (rising, falling) = half_exponentials(s, s.abs(x));
    s.add(rising, falling)
}

/// `log1p(excess)`, or where `size` is so large that its square could overflow, `log(2 · size)`.
#[inline(always)]
fn area<S: Arithmetic>(s: S, size: S::Vector, excess: S::Vector) -> S::Vector {
    let is_huge = s.less(s.splat(1e9), size);
    s.add(log1p(s, s.select(is_huge, size, excess)), s.select(is_huge, s.splat(LN_2), s.zero()))
}

/// Within 5 ULP.
#[inline(always)]
pub(crate) fn asinh<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    let (one, size, square) = (s.splat(1.0), s.abs(x), s.mul(x, x));
    let excess = s.add(size, s.div(square, s.add(one, s.sqrt(s.add(one, square)))));
    with_sign(s, area(s, size, excess), x)
}

/// Within 5 ULP.
#[inline(always)]
pub(crate) fn acosh<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    let (one, above) = (s.splat(1.0), s.sub(x, s.splat(1.0)));
    let result = area(s, x, s.add(above, s.sqrt(s.mul(above, s.add(x, one)))));
    s.select(s.less(x, one), s.splat(f32::NAN), result)
}

/// Within 5 ULP.
#[inline(always)]
pub(crate) fn atanh<S: Arithmetic>(s: S, x: S::Vector) -> S::Vector {
    let (one, size) = (s.splat(1.0), s.abs(x));
    let result = s.mul(s.splat(0.5), log1p(s, s.div(s.add(size, size), s.sub(one, size))));
    with_sign(s, result, x)
}
