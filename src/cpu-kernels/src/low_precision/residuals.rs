//! Splits weights into parts whose 16-bit sums cannot saturate.
//!
//! AVX2's byte instructions add four terms in 16 bits, which holds any left factor only if the positive weights among
//! the four add up to 128 at most, and the negative ones to -128 at least. Few groups of real weights exceed that. The
//! excess goes into further steps over the same terms, so sums stay exact.

use super::multiply::{PANEL, Residual, STEP_TERMS, Step};

/// Leaves in `step` what fits, and gives the rest, if there is any.
fn take_excess(step: &mut Step) -> Option<Step> {
    let mut excess = [0; STEP_TERMS * PANEL];
    for first in (0..4 * PANEL).step_by(2) {
        let (mut low, mut high) = (-128, 128);
        for at in [first, first + 1, first + 4 * PANEL, first + 4 * PANEL + 1] {
            let kept = i16::from(step[at]).max(low).min(high);
            (low, high) = (low - kept.min(0), high - kept.max(0));
            (step[at], excess[at]) = (kept as i8, step[at] - kept as i8);
        }
    }
    (excess != [0; STEP_TERMS * PANEL]).then_some(excess)
}

/// Takes the excess out of a panel's weights, in the order of its terms.
pub(super) fn split(panel: &mut [i8]) -> Box<[Residual]> {
    let mut residuals = Vec::new();
    for (index, step) in panel.as_chunks_mut().0.iter_mut().enumerate() {
        let mut excess = take_excess(step);
        while let Some(mut weights) = excess {
            excess = take_excess(&mut weights);
            residuals.push(Residual { term: index * STEP_TERMS, weights });
        }
    }
    residuals.into()
}

/// What [`split`] took from the weight that is `offset` bytes into the panel.
pub(super) fn excess_at(residuals: &[Residual], offset: usize) -> i8 {
    let term = offset / size_of::<Step>() * STEP_TERMS;
    let own = residuals[residuals.partition_point(|residual| residual.term < term)..].iter();
    own.take_while(|residual| residual.term == term)
        .map(|residual| residual.weights[offset % size_of::<Step>()])
        .sum()
}
