//! A reducing step that joins the lines of a block into one, as a mean over tokens or pixels does.

use super::ReduceOp;
use super::block::Block;
use super::reduce::combine;
use crate::simd::{MAX_LANES, Simd, SimdOp, prefetch_near};

/// Floats are summed in runs of this many lines, and the runs in double, so that error does not grow with length.
const RUN: usize = 64;
/// The most vectors that are reduced side by side.
const VECTORS: usize = 8;
/// The hardware prefetcher misses lines that lie far apart.
const LINES_FETCHED_AHEAD: usize = 8;

/// The block's operand is in float lanes. Its result has one line.
pub(super) struct AcrossLines<'a> {
    pub op: ReduceOp,
    pub block: &'a Block<'a>,
}

impl AcrossLines<'_> {
    /// Reduces `vectors` vectors from lane `first` on. They are a whole number of groups.
    ///
    /// # Safety
    /// The padded lines have those lanes.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the totals in registers")]
    unsafe fn strip<S: Simd>(&self, s: S, op: ReduceOp, first: usize, vectors: usize) {
        let &Block { operands: [&from, ..], to: &to, lines, .. } = self.block;
        let (to, lanes) = (to.at::<f32>(0, first), vectors * S::LANES);
        let divisor = if self.op == ReduceOp::Mean { lines as f64 } else { 1.0 };
        let run = if op == ReduceOp::Sum { RUN } else { lines };
        let (mut totals, mut sums) = ([s.zero(); VECTORS], [0.0f64; VECTORS * MAX_LANES]);
        // SAFETY: the caller's guarantee.
        unsafe {
            for start in (0..lines).step_by(run) {
                for v in 0..vectors {
                    totals[v] = s.load(from.at(start, first + v * S::LANES));
                }
                for line in start + 1..lines.min(start + run) {
                    for lane in (0..lanes).step_by(MAX_LANES) {
                        prefetch_near(from.at::<f32>(line + LINES_FETCHED_AHEAD, first + lane));
                    }
                    for v in 0..vectors {
                        totals[v] = combine(s, op, totals[v], s.load(from.at(line, first + v * S::LANES)));
                    }
                }
                if lines <= run {
                    for v in 0..vectors {
                        s.store(to.add(v * S::LANES), s.div(totals[v], s.splat(divisor as f32)));
                    }
                    return;
                }
                for v in 0..vectors {
                    s.store(to.add(v * S::LANES), totals[v]);
                }
                (0..lanes).for_each(|lane| sums[lane] += f64::from(*to.add(lane)));
            }
            (0..lanes).for_each(|lane| *to.add(lane) = (sums[lane] / divisor) as f32);
        }
    }

    /// # Safety
    /// As for [`SimdOp::run`].
    #[inline(always)]
    unsafe fn all<S: Simd>(&self, s: S, op: ReduceOp) {
        let (len, mut first) = (self.block.len.next_multiple_of(MAX_LANES), 0);
        // SAFETY: each strip lies inside the padded lines.
        unsafe {
            while first + VECTORS * S::LANES <= len {
                self.strip(s, op, first, VECTORS);
                first += VECTORS * S::LANES;
            }
            for first in (first..len).step_by(MAX_LANES) {
                self.strip(s, op, first, MAX_LANES / S::LANES);
            }
        }
    }
}

impl SimdOp for AcrossLines<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        // SAFETY: the caller's guarantees. Each arm is compiled for its own operation.
        unsafe {
            match self.op {
                ReduceOp::Sum | ReduceOp::Mean => self.all(s, ReduceOp::Sum),
                ReduceOp::Max => self.all(s, ReduceOp::Max),
                ReduceOp::Min => self.all(s, ReduceOp::Min),
                ReduceOp::Product => unreachable!("products are taken in double, in another layout"),
            }
        }
    }
}
