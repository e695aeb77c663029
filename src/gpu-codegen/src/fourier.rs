//! Fourier transforms by Stockham's algorithm, with a launch for each factor of the length.

use migraphx_ir::op::Dft;

use crate::source::{Pointer, Sequence, template};
use crate::{Architecture, Problem, Solution};

/// A larger radix saves a pass over memory, but each result costs a sine and a cosine for each unit of it.
const LARGEST_COMPOSITE_RADIX: usize = 8;

/// Factors of `length`, at least one.
fn radices(mut length: usize) -> Vec<usize> {
    let mut radices = Vec::new();
    while length > 1 || radices.is_empty() {
        let mut candidates =
            (2..=LARGEST_COMPOSITE_RADIX).rev().chain(LARGEST_COMPOSITE_RADIX + 1..=length.isqrt());
        let radix = candidates.find(|&radix| length.is_multiple_of(radix)).unwrap_or(length);
        radices.push(radix);
        length /= radix;
    }
    radices
}

pub(crate) fn solve(problem: &Problem, op: &Dft, architecture: &Architecture) -> Option<Solution> {
    let (input, length) = (problem.inputs.first()?, op.length.as_usize().filter(|&length| length < 1 << 30)?);
    let (&[signals, samples, parts], steps) = (input.layout.lens.as_slice(), &input.layout.strides) else {
        return None;
    };
    let (radices, mut sequence) = (radices(length), Sequence::new(problem, architecture));
    let mut reserve = || sequence.reserve("", "Out", signals.checked_mul(length)?, 2 * input.dtype.size());
    let (stages, mut span) = ([reserve()?, reserve()?], 1);
    for (stage, &radix) in radices.iter().enumerate() {
        let [from, to] = [("from", stage % 2), ("to", 1 - stage % 2)]
            .map(|(name, side)| Pointer::new(name, "Out", stages[side].slot));
        let is_last = stage + 1 == radices.len();
        let written = if is_last { problem.output.layout.lens[1] } else { length };
        let mut source = sequence.kernel("fourier", "", &[&from, &to])?;
        source.flags(&[
            ("IS_FIRST", stage == 0),
            ("IS_LAST", is_last),
            ("IS_INVERSE", op.inverse),
            ("TAKES_REALS", parts == 1),
            ("GIVES_REALS", op.gives_reals()),
        ]);
        source.extents(&[
            ("LENGTH", length),
            ("SAMPLES", samples),
            ("WRITTEN", written),
            ("RADIX", radix),
            ("SPAN", span),
        ]);
        source.strides(&[("SIGNAL_STEP", steps[0]), ("SAMPLE_STEP", steps[1]), ("PART_STEP", steps[2])]);
        sequence
            .launches
            .push(source.launch_each(signals * written, &format!("{}\n", template!("fourier.cuh")))?);
        span *= radix;
    }
    Some(sequence.finish())
}
