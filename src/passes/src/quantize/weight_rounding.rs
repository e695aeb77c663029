//! Rounds constant factors to 8 bits, with a scale for each sum.
//!
//! Rounding each weight to the nearest whole number shifts a whole output channel, because inputs are seldom centred
//! and neighbouring pixels are alike. So a few weights that lie near a half go the other way, until the errors
//! of each window, and then of each sum, cancel (after SQuant, Guo et al.).

use migraphx_ir::DType;

/// What factors become.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EightBits {
    /// `I8` weights of the whole range, and `U8` or `I8` inputs.
    Int8,
    /// The same, with weights small enough for AVX2 to add four terms in 16 bits: of each eight input channels,
    /// the positive or the negative weights of {0, 1, 4, 5} or of {2, 3, 6, 7} come to 128 at most.
    Int8WithHeadroom,
    /// `F8E4M3Fn`.
    Fp8,
}

const MAX_VALUE: f64 = 127.0;
/// The most that the weights of one sign may come to in a quad: 255 times it still fits 16 bits.
const QUAD_LIMIT: f64 = 128.0;
/// Rounding errors above which a weight may go the other way, tried in this order.
const THRESHOLDS: [f64; 3] = [0.47, 0.4, 0.25];

/// Row-major weights as `[any, channels, taps, interleaved]`. A sum runs over the channels and the taps.
pub(super) struct Sums {
    pub channels: usize,
    pub taps: usize,
    pub interleaved: usize,
    /// The mean input in each channel, up to a common factor. Any other number of values says nothing.
    pub means: Vec<f64>,
}

impl Sums {
    /// Replaces `values` by their quantized values, and gives the scale of each sum.
    pub fn round_to(&self, values: &mut [f64], scheme: EightBits) -> Vec<f32> {
        // Kernels cannot use headroom with ragged channels.
        let has_headroom = scheme == EightBits::Int8WithHeadroom && self.channels.is_multiple_of(8);
        let (terms, mut scales) = (self.channels * self.taps, Vec::new());
        for block in values.chunks_mut(terms * self.interleaved) {
            for first in 0..self.interleaved {
                let exact: Vec<f64> = block[first..].iter().step_by(self.interleaved).copied().collect();
                let mut sum = Sum { rounded: exact.clone(), exact, taps: self.taps, has_headroom };
                scales.push(sum.scale(if scheme == EightBits::Fp8 { DType::F8E4M3Fn } else { DType::I8 }));
                if scheme != EightBits::Fp8 {
                    sum.round(&self.means);
                }
                let places = block[first..].iter_mut().step_by(self.interleaved);
                for (to, value) in places.zip(sum.rounded) {
                    *to = value;
                }
            }
        }
        scales
    }
}

/// The weights of one sum, `[channels, taps]`.
struct Sum {
    exact: Vec<f64>,
    rounded: Vec<f64>,
    taps: usize,
    has_headroom: bool,
}

impl Sum {
    /// The positions that share a 16-bit sum with `at`: channels {0, 1, 4, 5} or {2, 3, 6, 7} of eight.
    fn quad(&self, at: usize) -> [usize; 4] {
        let (first, tap) = ((at / self.taps) & !5, at % self.taps);
        [0, 1, 4, 5].map(|channel| (first + channel) * self.taps + tap)
    }

    fn quads(&self) -> Vec<[usize; 4]> {
        let channels = if self.has_headroom { self.rounded.len() / self.taps } else { 0 };
        let firsts = (0..channels).filter(|channel| channel & 5 == 0);
        let at = |channel: usize, tap: usize| channel * self.taps + tap;
        firsts
            .flat_map(|first| (0..self.taps).map(move |tap| [0, 1, 4, 5].map(|c| at(first + c, tap))))
            .collect()
    }

    /// The total magnitude of the values of `quad` that have `sign`.
    fn load(&self, quad: [usize; 4], sign: f64) -> f64 {
        quad.iter().map(|&at| (self.rounded[at] * sign).max(0.0)).sum()
    }

    /// Divides the weights by the least scale at which they fit `dtype`, and gives that.
    fn scale(&mut self, dtype: DType) -> f32 {
        let top = dtype.max_finite();
        let loads =
            self.quads().into_iter().map(|quad| self.load(quad, 1.0).max(self.load(quad, -1.0)) / QUAD_LIMIT);
        let scale = self.exact.iter().map(|weight| weight.abs() / top).chain(loads).fold(0.0, f64::max);
        let scale = (scale as f32).max(f32::MIN_POSITIVE);
        for weight in &mut self.exact {
            *weight = (*weight / f64::from(scale)).clamp(-top, top);
        }
        self.rounded.copy_from_slice(&self.exact);
        scale
    }

    fn round(&mut self, means: &[f64]) {
        for value in &mut self.rounded {
            *value = value.round_ties_even();
        }
        for (quad, sign) in self.quads().into_iter().flat_map(|quad| [(quad, 1.0), (quad, -1.0)]) {
            // Rounding can carry a quad one or two over its limit.
            while self.load(quad, sign) > QUAD_LIMIT {
                let rise =
                    |at: usize| if self.rounded[at] * sign > 0.0 { self.error(at) * sign } else { f64::MIN };
                let most = quad.into_iter().fold(quad[0], |a, b| if rise(b) > rise(a) { b } else { a });
                self.rounded[most] -= sign;
            }
        }
        let (terms, taps) = (self.rounded.len(), self.taps);
        for start in (0..terms).step_by(taps).filter(|_| taps > 1) {
            self.cancel(start..start + taps, |_| 1.0);
        }
        if means.len() * taps == terms {
            self.cancel(0..terms, |at| means[at / taps]);
        }
    }

    fn error(&self, at: usize) -> f64 {
        self.rounded[at] - self.exact[at]
    }

    /// Rounds some of `terms` the other way, to bring the sum of their errors times `input` near 0.
    fn cancel(&mut self, terms: std::ops::Range<usize>, input: impl Fn(usize) -> f64) {
        let mut total: f64 = terms.clone().map(|at| self.error(at) * input(at)).sum();
        for threshold in THRESHOLDS {
            for at in terms.clone() {
                let error = self.error(at);
                if error.abs() < threshold || error.abs() > 0.5 {
                    continue;
                }
                let step = -error.signum();
                let has_room = || !self.has_headroom || self.load(self.quad(at), step) < QUAD_LIMIT;
                let after = total + step * input(at);
                if after.abs() < total.abs() && (self.rounded[at] + step).abs() <= MAX_VALUE && has_room() {
                    (self.rounded[at], total) = (self.rounded[at] + step, after);
                }
            }
        }
    }
}
