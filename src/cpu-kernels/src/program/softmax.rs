//! Softmax and its logarithm as one step, which reads its input twice.

use std::mem::MaybeUninit;

use super::block::{Block, Lanes, LineLayout, VARIES};
use super::reduce::RUN;
use crate::simd::{Arithmetic, MAX_LANES, Simd, SimdOp, math, prefetch_near};

type Unrolled<S> = <<S as Simd>::Unrolled as Arithmetic>::Vector;
/// Room for an unrolled vector of any level.
type Buffer = MaybeUninit<[f32; 4 * MAX_LANES]>;

/// The input is fetched at most this many lanes ahead, so that it is still in the first-level cache when it is read.
pub(super) const FARTHEST_FETCH: usize = 1024;

/// The block's operand is in float lanes.
pub(super) struct Softmax<'a> {
    pub takes_logarithm: bool,
    pub layout: LineLayout,
    pub block: &'a Block<'a>,
}

/// The lanes of a line from `first` on, with -∞ for those past its `len`. `IS_WHOLE` promises that there are none, and
/// that the line's values vary.
///
/// # Safety
/// `first` lies in the line.
#[inline(always)]
unsafe fn load<S: Simd, const IS_WHOLE: bool>(s: S, line: Lanes, first: usize, len: usize) -> Unrolled<S> {
    let mut buffer = Buffer::uninit();
    let lanes = buffer.as_mut_ptr().cast::<f32>();
    // SAFETY: lines are padded to whole vectors, and the part of the buffer that is read has been written.
    unsafe {
        if IS_WHOLE {
            return s.unrolled().load(line.start.cast::<f32>().add(first));
        }
        for vector in 0..S::Unrolled::LANES / S::LANES {
            let (at, mut values) = (first + vector * S::LANES, s.splat(f32::NEG_INFINITY));
            if at < len {
                values = s.select(s.first_lanes(len - at), s.load(line.at(0, at)), values);
            }
            s.store(lanes.add(vector * S::LANES), values);
        }
        s.unrolled().load(lanes)
    }
}

/// Writes what [`load`] reads, and zeros to the line's padding.
///
/// # Safety
/// `first` lies in the line.
#[inline(always)]
unsafe fn store<S: Simd, const IS_WHOLE: bool>(
    s: S,
    line: Lanes,
    first: usize,
    len: usize,
    values: Unrolled<S>,
) {
    let mut buffer = Buffer::uninit();
    let (lanes, to) = (buffer.as_mut_ptr().cast::<f32>(), line.start.cast::<f32>());
    // SAFETY: lines are padded to whole groups, and the buffer holds an unrolled vector.
    unsafe {
        if IS_WHOLE {
            return s.unrolled().store(to.add(first), values);
        }
        s.unrolled().store(lanes, values);
        for vector in 0..S::Unrolled::LANES / S::LANES {
            let at = first + vector * S::LANES;
            if at < len.next_multiple_of(MAX_LANES) {
                let is_inside = s.first_lanes(len.saturating_sub(at));
                s.store(to.add(at), s.select(is_inside, s.load(lanes.add(vector * S::LANES)), s.zero()));
            }
        }
    }
}

impl Softmax<'_> {
    /// Gives each lane the largest, or else the sum, of all lanes that belong to the same softmax.
    #[inline(always)]
    fn across<S: Simd, const IS_MAX: bool>(&self, s: S, values: Unrolled<S>) -> Unrolled<S> {
        const { assert!(S::Unrolled::LANES * size_of::<f32>() <= size_of::<Buffer>()) };
        let (unrolled, mut buffer) = (s.unrolled(), Buffer::uninit());
        let lanes = buffer.as_mut_ptr().cast::<f32>();
        // SAFETY: the buffer holds an unrolled vector, which is a whole number of groups.
        unsafe {
            unrolled.store(lanes, values);
            macro_rules! joined {
                ($first:expr, $period:expr) => {{
                    let mut total = s.load(lanes.add($first));
                    for lane in ($first + $period..S::Unrolled::LANES).step_by($period) {
                        let next = s.load(lanes.add(lane));
                        total = if IS_MAX { s.max(total, next) } else { s.add(total, next) };
                    }
                    total
                }};
            }
            if self.layout != LineLayout::Columns {
                let total = joined!(0, S::LANES);
                return unrolled.splat(if IS_MAX { s.max_lane(total) } else { s.sum_lanes(total) });
            }
            for first in (0..MAX_LANES).step_by(S::LANES) {
                let total = joined!(first, MAX_LANES);
                for lane in (first..S::Unrolled::LANES).step_by(MAX_LANES) {
                    s.store(lanes.add(lane), total);
                }
            }
            unrolled.load(lanes)
        }
    }

    /// # Safety
    /// The line exists.
    #[inline(always)]
    unsafe fn line<S: Simd, const TAKES_LOGARITHM: bool>(&self, s: S, line: usize) {
        let &Block { operands: [x, ..], to, len, .. } = self.block;
        let [x, to] = [x, to].map(|lanes| Lanes { start: lanes.at::<f32>(line, 0).cast(), ..*lanes });
        let (u, whole) = (s.unrolled(), if x.mask == VARIES { len - len % S::Unrolled::LANES } else { 0 });
        let (zero, one) = (u.zero(), u.splat(1.0));
        let ahead = x.start.cast::<f32>().wrapping_add(len.min(FARTHEST_FETCH));
        // The body is compiled twice, so that the loop over whole vectors has no tests.
        macro_rules! each_vector {
            ($start:expr, $end:expr, |$first:ident, $is_whole:ident| $body:expr) => {
                let (mut $first, end) = ($start, $end);
                while $first < end.min(whole) {
                    const $is_whole: bool = true;
                    $body;
                    $first += S::Unrolled::LANES;
                }
                while $first < end {
                    const $is_whole: bool = false;
                    $body;
                    $first += S::Unrolled::LANES;
                }
            };
        }
        // SAFETY: the caller's guarantee.
        unsafe {
            // This may lose a NaN, which the sum below then keeps.
            let mut largest = u.splat(f32::NEG_INFINITY);
            each_vector!(0, len, |first, IS_WHOLE| largest =
                u.max(largest, load::<S, IS_WHOLE>(s, x, first, len)));
            let largest = self.across::<S, true>(s, largest);

            // For a logarithm the terms that are 1 are counted apart, which keeps the digits of a sum close to 1.
            let (mut total, mut lost, mut ones) = (zero, zero, zero);
            for start in (0..len).step_by(RUN) {
                let mut run = zero;
                each_vector!(start, len.min(start + RUN), |first, IS_WHOLE| {
                    for group in 0..S::Unrolled::LANES / MAX_LANES {
                        prefetch_near(ahead.wrapping_add(first + group * MAX_LANES));
                    }
                    let shifted = u.sub(load::<S, IS_WHOLE>(s, x, first, len), largest);
                    let power = math::exp(u, shifted);
                    store::<S, IS_WHOLE>(s, to, first, len, power);
                    if !TAKES_LOGARITHM {
                        run = u.add(run, power);
                    }
                });
                // A pass of its own, since the one above has no registers to spare.
                if TAKES_LOGARITHM {
                    each_vector!(start, len.min(start + RUN), |first, IS_WHOLE| {
                        // Lanes past the end are loaded as -∞. A NaN stays one.
                        let power = u.max(zero, load::<S, IS_WHOLE>(s, to, first, len));
                        let whole = u.floor(power);
                        (run, ones) = (u.add(run, u.sub(power, whole)), u.add(ones, whole));
                    });
                }
                // Kahan's summation, so that the error does not grow with the number of runs.
                let term = u.add(run, lost);
                let sum = u.add(total, term);
                (total, lost) = (sum, u.sub(term, u.sub(sum, total)));
            }
            let total = self.across::<S, false>(s, total);

            if TAKES_LOGARITHM {
                let logarithm = math::log1p(u, u.add(total, u.sub(self.across::<S, false>(s, ones), one)));
                each_vector!(0, len, |first, IS_WHOLE| {
                    let shifted = u.sub(load::<S, IS_WHOLE>(s, x, first, len), largest);
                    store::<S, IS_WHOLE>(s, to, first, len, u.sub(shifted, logarithm));
                });
            } else {
                let factor = u.div(one, total);
                each_vector!(0, len, |first, IS_WHOLE| {
                    let power = load::<S, IS_WHOLE>(s, to, first, len);
                    store::<S, IS_WHOLE>(s, to, first, len, u.mul(power, factor));
                });
            }
        }
    }
}

impl SimdOp for Softmax<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        for line in 0..self.block.lines {
            // SAFETY: the line exists.
            unsafe {
                if self.takes_logarithm {
                    self.line::<S, true>(s, line);
                } else {
                    self.line::<S, false>(s, line);
                }
            }
        }
    }
}
