//! Layer and RMS normalisation as one step, which reads its input three times and writes once.

use super::block::{Block, LineLayout};
use super::reduce::{CHAINS, RUN};
use super::softmax::FARTHEST_FETCH;
use crate::simd::{MAX_LANES, Simd, SimdOp, prefetch_near};

/// The block's operands are the input, the scale and the bias, all in float lanes.
pub(super) struct Normalization<'a> {
    pub epsilon: f32,
    pub centers: bool,
    pub layout: LineLayout,
    pub block: &'a Block<'a>,
}

impl Normalization<'_> {
    /// The mean of `x - center`, or of its square, over every `step`th vector of a line from `first` on.
    #[inline(always)]
    unsafe fn mean<S: Simd, const SQUARES: bool>(
        &self,
        s: S,
        line: usize,
        first: usize,
        step: usize,
        center: S::Vector,
    ) -> S::Vector {
        let (x, to, len) = (self.block.operands[0], self.block.to, self.block.len);
        let share = 1.0 / if self.layout == LineLayout::Columns { len / MAX_LANES } else { len } as f64;
        let (mut total, mut lane_totals) = (0.0f64, s.zero());
        for start in (0..len).step_by(RUN) {
            let (mut chains, mut i, end) = ([s.zero(); CHAINS], start + first, len.min(start + RUN));
            macro_rules! add {
                ($sum:expr, $value:expr) => {
                    let value = $value;
                    $sum = if SQUARES { s.mul_add(value, value, $sum) } else { s.add($sum, value) };
                    i += step;
                };
            }
            // SAFETY: lines are padded to whole vectors; lanes past the end are loaded and then replaced.
            unsafe {
                while i + (CHAINS - 1) * step + S::LANES <= end {
                    // Each pass fetches what the next one needs, so that memory is never idle.
                    for lane in (0..CHAINS * S::LANES).step_by(MAX_LANES).filter(|_| SQUARES) {
                        prefetch_near(to.at::<f32>(line, i + lane));
                    }
                    for chain in &mut chains {
                        add!(*chain, s.sub(s.load(x.at(line, i)), center));
                    }
                }
                while i < end {
                    add!(
                        chains[0],
                        s.select(s.first_lanes(end - i), s.sub(s.load(x.at(line, i)), center), s.zero())
                    );
                }
            }
            let run = s.add(s.add(chains[0], chains[1]), s.add(chains[2], chains[3]));
            (total, lane_totals) = (total + f64::from(s.sum_lanes(run)), s.add(lane_totals, run));
        }
        if self.layout == LineLayout::Columns {
            s.mul(lane_totals, s.splat(share as f32))
        } else {
            s.splat((total * share) as f32)
        }
    }
}

impl SimdOp for Normalization<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let &Block { operands: [&x, &scale, &bias], to: &to, lines, len } = self.block;
        // Columns are independent, so a narrow vector takes them a few at a time.
        let step = if self.layout == LineLayout::Columns { MAX_LANES } else { S::LANES };
        for line in 0..lines {
            for first in (0..step).step_by(S::LANES) {
                // SAFETY: every vector lies within the padded line.
                unsafe {
                    let center = if self.centers {
                        self.mean::<S, false>(s, line, first, step, s.zero())
                    } else {
                        s.zero()
                    };
                    let variance = self.mean::<S, true>(s, line, first, step, center);
                    let factor = s.div(s.splat(1.0), s.sqrt(s.add(variance, s.splat(self.epsilon))));
                    for group in (0..len).step_by(MAX_LANES) {
                        let [x, scale, bias, to] = [
                            x.at::<f32>(line, group),
                            scale.at(line, group),
                            bias.at(line, group),
                            to.at(line, group),
                        ];
                        prefetch_near(x.wrapping_add(len.min(FARTHEST_FETCH)));
                        for lane in (0..MAX_LANES).step_by(S::LANES) {
                            if step == S::LANES || lane == first {
                                let normal = s.mul(s.sub(s.load(x.add(lane)), center), factor);
                                s.store(
                                    to.add(lane),
                                    s.mul_add(normal, s.load(scale.add(lane)), s.load(bias.add(lane))),
                                );
                            }
                        }
                    }
                }
            }
        }
    }
}
