//! Searches, running totals and Fourier transforms along one axis.

use std::f64::consts::TAU;

use migraphx_ir::op::{Dft, PrefixScanSum, ScanKind, resolve_axis};
use migraphx_ir::{Binary, Result, Scalar, Shape, Tensor, error};

use crate::functions::{beats, binary};

/// Maps each line of `x` along `axis` to the same line of a tensor with the type and lengths of `shape`.
pub(crate) fn map_lines(
    x: &Tensor,
    axis: i64,
    shape: &Shape,
    mut map: impl FnMut(Vec<Scalar>) -> Vec<Scalar>,
) -> Result<Tensor> {
    let axis = resolve_axis(axis, shape.rank())?;
    let order: Vec<usize> = (0..shape.rank()).filter(|&other| other != axis).chain([axis]).collect();
    let moved = |shape: &Shape| {
        shape.layout().map(|layout| Shape::with_layout(shape.dtype(), &layout.permuted(&order)))
    };
    let source = x.view(moved(x.shape())?, 0)?;
    let (mut values, len) = (source.scalars()?, x.lens()[axis]);
    // Floats are read several times faster in one go than as scalars.
    let floats = x.dtype().is_float().then(|| source.to_f64()).transpose()?;
    let lines = (0..values.len() / len.max(1)).flat_map(|line| {
        map(match &floats {
            Some(floats) => floats[line * len..][..len].iter().map(|&value| Scalar::Float(value)).collect(),
            None => values.by_ref().take(len).collect(),
        })
    });
    Tensor::from_scalars(moved(shape)?, lines)?.view(shape.clone(), 0)
}

pub(crate) fn arg_extreme(
    x: &Tensor,
    axis: i64,
    greatest: bool,
    last_wins: bool,
    shape: &Shape,
) -> Result<Tensor> {
    map_lines(x, axis, shape, |line| {
        let best = (1..line.len()).fold(0, |best, next| match last_wins {
            true if !beats(line[best], line[next], greatest) => next,
            false if beats(line[next], line[best], greatest) => next,
            _ => best,
        });
        vec![Scalar::Int(best as i128)]
    })
}

/// Running totals of `kind`, or without one sums.
pub(crate) fn prefix_scan(op: &PrefixScanSum, kind: Option<ScanKind>, x: &Tensor) -> Result<Tensor> {
    let (start, combine) = match kind {
        None => (Scalar::Int(0), Binary::Add),
        Some(ScanKind::Product) => (Scalar::Int(1), Binary::Mul),
        Some(ScanKind::LogSumExp) => (Scalar::Float(f64::NEG_INFINITY), Binary::Max),
    };
    map_lines(x, op.axis, &x.shape().standard(), |mut line| {
        let mut total = start;
        for step in 0..line.len() {
            let at = if op.reverse { line.len() - 1 - step } else { step };
            let before = total;
            total = binary(combine, before, line[at]);
            if kind == Some(ScanKind::LogSumExp) && total.to_f64().is_finite() {
                total =
                    (total.to_f64() + (-(before.to_f64() - line[at].to_f64()).abs()).exp().ln_1p()).into();
            }
            line[at] = if op.exclusive { before } else { total };
        }
        line
    })
}

/// The transform as its definition has it: a sum over all samples for each result.
pub(crate) fn dft(op: &Dft, x: &Tensor, shape: &Shape) -> Result<Tensor> {
    let (values, [samples, parts]) = (x.to_f64()?, [x.lens()[1], x.lens()[2]]);
    let (layout, n) = (shape.layout()?, op.length.as_usize().unwrap_or(0));
    let mut rotations = Vec::new();
    rotations.try_reserve_exact(n).map_err(|_| error!(Invalid, "a transform of length {n} is too large"))?;
    let turn = if op.inverse { TAU } else { -TAU };
    rotations.extend((0..n).map(|step| (turn * step as f64 / n as f64).sin_cos()));
    let [len, results] = [layout.lens[1], layout.lens[2]];
    let read = samples.min(if op.gives_reals() { n / 2 + 1 } else { n });
    let sums = (0..layout.elements()).map(|index| {
        let (signal, frequency) = (index / results / len, index / results % len);
        if parts == 1 && index % results == 1 && 2 * frequency % n == 0 {
            return Scalar::Float(0.0);
        }
        let (mut sum, mut step) = (0.0, 0);
        for (at, sample) in values[signal * samples * parts..].chunks(parts).take(read).enumerate() {
            let ((sin, cos), imaginary) = (rotations[step], sample.get(1).copied().unwrap_or(0.0));
            let term = match index % results {
                0 => sample[0] * cos - imaginary * sin,
                _ => sample[0] * sin + imaginary * cos,
            };
            // Each frequency but the first and the middle one stands for its conjugate too.
            sum += if op.gives_reals() && at != 0 && 2 * at != n { 2.0 * term } else { term };
            step += frequency;
            step -= if step >= n { n } else { 0 };
        }
        Scalar::Float(if op.inverse { sum / n as f64 } else { sum })
    });
    Tensor::from_scalars(shape.clone(), sums)
}
