//! Chooses a language model's next tokens.

use crate::element::Operand;
use crate::kernel::{Kernel, Outcome, Shared};
use crate::simd::dispatch;
use crate::tile::{CopyTile, Tile};
use crate::{Cpus, parallel_for};

/// Draws a token from each row of logits, after a repetition penalty, a temperature, top-k and top-p.
///
/// The kernel's inputs are the logits, a `Bool` for each that says whether its token has been seen, four floats for
/// each row with those settings, and two `I64` keys for each row. Last comes a dense copy of the marks, which it
/// writes, and which may be their own memory. The output is the `I64` tokens, -1 for a row that is not finite.
pub struct Sample {
    pub cpus: Cpus,
    pub rows: usize,
    pub vocabulary: usize,
    pub inputs: Vec<Operand>,
    /// Gives the number between 0 and 1 from which a token's noise is made.
    pub uniform: fn([i64; 2], usize) -> f32,
}

/// Sorts as many of the largest `candidates` to the front as are needed for `is_enough` to accept their count, and
/// drops all that are smaller than the last of those.
fn keep_largest(
    candidates: &mut &mut [u32],
    logits: &[f32],
    mut is_enough: impl FnMut(&[u32]) -> Option<usize>,
) {
    let descending = |a: &u32, b: &u32| logits[*b as usize].total_cmp(&logits[*a as usize]);
    let mut count = 64;
    let floor = loop {
        if count < candidates.len() {
            candidates.select_nth_unstable_by(count, descending);
        }
        let sorted = count.min(candidates.len());
        candidates[..sorted].sort_unstable_by(descending);
        match is_enough(&candidates[..sorted]) {
            Some(needed) => break logits[candidates[needed - 1] as usize],
            None if sorted == candidates.len() => return,
            None => count *= 8,
        }
    };
    let mut kept = 0;
    for at in 0..candidates.len() {
        if logits[candidates[at] as usize] >= floor {
            candidates.swap(kept, at);
            kept += 1;
        }
    }
    *candidates = &mut std::mem::take(candidates)[..kept];
}

impl Sample {
    fn choose(
        &self,
        logits: &[f32],
        mut candidates: &mut [u32],
        settings: [f32; 4],
        keys: [i64; 2],
    ) -> Option<usize> {
        let [temperature, top_k, top_p, _] = settings;
        let (largest, has_nan) =
            logits.iter().fold((f32::NEG_INFINITY, false), |(largest, has_nan), &logit| {
                (if logit > largest { logit } else { largest }, has_nan | logit.is_nan())
            });
        if has_nan || !largest.is_finite() {
            return None;
        }
        if temperature <= 0.0 {
            return logits.iter().position(|&logit| logit == largest);
        }
        candidates.iter_mut().zip(0..).for_each(|(slot, token)| *slot = token);
        let (count, exponent) =
            (top_k as usize, |token: u32| (logits[token as usize] - largest) / temperature);
        if count > 0 {
            keep_largest(&mut candidates, logits, |sorted| (sorted.len() >= count).then_some(count));
        }
        if top_p < 1.0 {
            let weight = |token: &u32| f64::from(exponent(*token).exp());
            let limit = f64::from(top_p) * candidates.iter().map(weight).sum::<f64>();
            keep_largest(&mut candidates, logits, |sorted| {
                let mut total = 0.0;
                let last = sorted.iter().position(|token| {
                    total += weight(token);
                    total >= limit
                });
                last.map(|last| last + 1)
            });
        }
        let noisy =
            |&token: &u32| (exponent(token) - (-(self.uniform)(keys, token as usize).ln()).ln(), token);
        let best = candidates.iter().map(noisy).min_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        best.map(|(_, token)| token as usize)
    }

    /// # Safety
    /// As for [`Kernel::run`], with this row's results and `scratch` for one thread.
    unsafe fn run_row(&self, row: usize, inputs: &[*const u8], scratch: *mut f32) -> i64 {
        let tile = |position: usize| {
            let Operand { element, strides } = &self.inputs[position];
            let start = inputs[position].cast_mut();
            Tile { start, element: *element, row_stride: strides[0], column_stride: strides[1] }.at(row, 0)
        };
        let columns = self.vocabulary;
        // SAFETY: the tiles are this row of each input, and the scratch has a float and an index for each token.
        unsafe {
            let marks = inputs[4].cast_mut().add(row * columns);
            if inputs[1] != inputs[4] {
                let to = Tile { start: marks, column_stride: 1, ..tile(1) };
                dispatch(self.cpus.isa, CopyTile { from: tile(1), to, rows: 1, columns });
            }
            dispatch(
                self.cpus.isa,
                CopyTile { from: tile(0), to: Tile::of_floats(scratch, 0), rows: 1, columns },
            );
            let logits = std::slice::from_raw_parts_mut(scratch, columns);
            let marks = std::slice::from_raw_parts_mut(marks, columns);
            let settings = [0, 1, 2, 3].map(|column| *tile(2).at(0, column).row::<f32>(0));
            let (penalty, keys) = (settings[3], [0, 1].map(|column| *tile(3).at(0, column).row::<i64>(0)));
            if penalty != 1.0 {
                for (logit, _) in logits.iter_mut().zip(&*marks).filter(|&(_, &mark)| mark != 0) {
                    *logit = if *logit > 0.0 { *logit / penalty } else { *logit * penalty };
                }
            }
            let candidates = std::slice::from_raw_parts_mut(scratch.add(columns).cast(), columns);
            let Some(token) = self.choose(logits, candidates, settings, keys) else { return -1 };
            marks[token] = 1;
            token as i64
        }
    }
}

impl Kernel for Sample {
    fn name(&self) -> &'static str {
        "sample"
    }

    fn scratch_bytes(&self) -> usize {
        self.cpus.threads * 2 * self.vocabulary * size_of::<f32>()
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let shared = Shared((inputs, output.cast::<i64>(), scratch.cast::<f32>()));
        parallel_for(self.cpus.threads, self.rows, &|row, thread| {
            let &(inputs, tokens, scratch) = shared.get();
            // SAFETY: tasks write disjoint rows, and threads have disjoint scratch.
            unsafe {
                *tokens.add(row) = self.run_row(row, inputs, scratch.add(thread * 2 * self.vocabulary))
            };
        });
        Ok(())
    }
}
