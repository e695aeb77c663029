//! The one-dimensional transforms of Winograd's F(2, 3) and F(4, 3), named by their number of points.
//!
//! F(4, 3) interpolates at 0, ±A, ±B and infinity. Points near 1 in size lose fewer digits than ±1 and ±2.

use crate::simd::Simd;

pub(super) const MAX_POINTS: usize = 6;

const A: f32 = 0.625;
const B: f32 = 1.5;

/// `POINTS` neighbouring inputs to the values at the points.
#[inline(always)]
pub(super) fn input<S: Simd, const POINTS: usize>(s: S, d: [S::Vector; POINTS]) -> [S::Vector; POINTS] {
    let mut r = d;
    if POINTS == 4 {
        (r[0], r[1], r[2], r[3]) =
            (s.sub(d[0], d[2]), s.add(d[1], d[2]), s.sub(d[2], d[1]), s.sub(d[3], d[1]));
        return r;
    }
    let (product, sum) = (s.splat(A * A * B * B), s.splat(-A * A - B * B));
    r[0] = s.mul_add(product, d[0], s.mul_add(sum, d[2], d[4]));
    r[5] = s.mul_add(product, d[1], s.mul_add(sum, d[3], d[5]));
    for (at, point, other) in [(1, A, B), (3, B, A)] {
        let factor = s.splat(-other * other);
        let (even, odd) = (s.mul_add(factor, d[2], d[4]), s.mul_add(factor, d[1], d[3]));
        (r[at], r[at + 1]) = (s.mul_add(s.splat(point), odd, even), s.mul_add(s.splat(-point), odd, even));
    }
    r
}

/// The products at the points to `POINTS - 2` outputs, which lead the result.
#[inline(always)]
pub(super) fn output<S: Simd, const POINTS: usize>(s: S, m: [S::Vector; POINTS]) -> [S::Vector; POINTS] {
    let mut y = m;
    let (even_a, odd_a) = (s.add(m[1], m[2]), s.sub(m[1], m[2]));
    if POINTS == 4 {
        (y[0], y[1]) = (s.add(m[0], even_a), s.add(odd_a, m[3]));
        return y;
    }
    let (even_b, odd_b) = (s.add(m[3], m[4]), s.sub(m[3], m[4]));
    y[0] = s.add(s.add(m[0], even_a), even_b);
    y[1] = s.mul_add(s.splat(A), odd_a, s.mul(s.splat(B), odd_b));
    y[2] = s.mul_add(s.splat(A * A), even_a, s.mul(s.splat(B * B), even_b));
    y[3] = s.mul_add(s.splat(A * A * A), odd_a, s.mul_add(s.splat(B * B * B), odd_b, m[5]));
    y
}

/// For each point, the weights of a filter's three taps.
pub(super) fn filter(points: usize) -> Vec<[f64; 3]> {
    if points == 4 {
        return vec![[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]];
    }
    let (a, b) = (f64::from(A), f64::from(B));
    let at =
        |p: f64, other: f64| [1.0, p, p * p].map(|power| power / (2.0 * p * p * (p * p - other * other)));
    vec![[1.0 / (a * a * b * b), 0.0, 0.0], at(a, b), at(-a, b), at(b, a), at(-b, a), [0.0, 0.0, 1.0]]
}
