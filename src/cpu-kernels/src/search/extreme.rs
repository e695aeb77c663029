//! Finds the position of the greatest or least element. NaN beats any number.

use crate::simd::{MAX_LANES, Simd};

/// This many elements are compared at once with the best so far.
const GROUP: usize = 32;

/// Which element of a line is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extreme {
    pub greatest: bool,
    /// Whether the last of equal elements is taken, and not the first.
    pub last_wins: bool,
}

#[inline(always)]
fn is_nan<T: PartialOrd>(x: T) -> bool {
    x.partial_cmp(&x).is_none()
}

impl Extreme {
    /// Whether `x` takes the place of `best`, which came before it.
    #[inline(always)]
    pub(super) fn prefers<T: Copy + PartialOrd>(self, x: T, best: T) -> bool {
        let (high, low) = if self.greatest { (x, best) } else { (best, x) };
        let beats = (high > low) | (is_nan(x) & !is_nan(best));
        beats | (self.last_wins & ((x == best) | is_nan(x)))
    }

    /// The line is not empty.
    #[inline(always)]
    pub(super) fn position<T: Copy + PartialOrd>(self, line: &[T]) -> usize {
        let (mut best, mut position) = (line[0], 0);
        for (number, group) in line.chunks(GROUP).enumerate() {
            // Few groups hold a better element, and this test runs on vectors.
            if !group.iter().fold(false, |any, &x| any | self.prefers(x, best)) {
                continue;
            }
            for (index, &x) in group.iter().enumerate() {
                if self.prefers(x, best) {
                    (best, position) = (x, number * GROUP + index);
                }
            }
        }
        position
    }

    /// As [`position`](Self::position). One pass on vectors finds the value, and another the vector that holds it.
    #[inline(always)]
    pub(super) fn position_in_floats<S: Simd>(self, s: S, line: &[f32]) -> usize {
        const CHAINS: usize = 4;
        if line.len() < MAX_LANES {
            return self.position(line);
        }
        let sign = s.splat(if self.greatest { 0.0 } else { -0.0 });
        let (vectors, last) = (line.len().div_ceil(S::LANES), line.len() - S::LANES);
        // A vector that would pass the end of the line overlaps the one before.
        let start_of = |vector: usize| last.min(vector * S::LANES);
        macro_rules! signed {
            ($vector:expr) => {
                // SAFETY: the whole vector lies in the line.
                s.xor(unsafe { s.load(line.as_ptr().add(start_of($vector))) }, sign)
            };
        }
        let mut chains = [signed!(0); CHAINS];
        for first in (0..vectors).step_by(CHAINS) {
            for (offset, chain) in chains.iter_mut().enumerate() {
                *chain = s.max_or_nan(signed!(first + offset), *chain);
            }
        }
        let lanes = s.max_or_nan(s.max_or_nan(chains[0], chains[1]), s.max_or_nan(chains[2], chains[3]));
        if s.sum_lanes(s.abs(lanes)).is_nan() {
            return self.position(line);
        }
        let best = s.splat(s.max_lane(lanes));
        for step in 0..vectors {
            let vector = if self.last_wins { vectors - 1 - step } else { step };
            let found = s.lanes_where(s.equal(signed!(vector), best));
            if found != 0 {
                return start_of(vector)
                    + if self.last_wins { found.ilog2() } else { found.trailing_zeros() } as usize;
            }
        }
        unreachable!("the greatest lane is an element of the line")
    }
}
