//! Fourier transforms, and the windows and filters that go with them.

use std::f64::consts::TAU;

use migraphx_ir::op::Dft;
use migraphx_ir::{Builder, DType, Dim, InsId, Result, Unary, bail, ensure};

use super::{Node, Outputs, Table, one};
use crate::builder::{Frontend, Shorthand};
use crate::composite::Axes;
use crate::onnx::tensor::element_type;

/// Up to this length one product is as quick as an FFT. Vocoders also need it: they divide the imaginary parts of
/// short frames by the real ones, and an FFT makes both exactly 0 for a steady signal.
const LONGEST_PRODUCT: i64 = 64;

fn is_short(len: &Dim) -> bool {
    len.bounds().1 <= LONGEST_PRODUCT
}

fn length(node: &mut Node, index: usize) -> Result<Option<Dim>> {
    let Some(input) = node.optional_input(index) else { return Ok(None) };
    let len = node.length(input)?;
    node.require(len.clone(), "the transform's length must be positive", std::slice::from_ref(&len))?;
    Ok(Some(len))
}

/// The transform of length `n` of `x` […, samples, 1 or 2], giving […, frequencies, 1 or 2].
fn by_fft(node: &mut Node, x: InsId, n: &Dim, inverse: bool, one_sided: bool) -> Result<InsId> {
    let dims = node.dims_of(x);
    let (outer, signal) = dims.split_at(dims.len() - 2);
    let signals = node.reshape(x, &[&[Dim::product(outer)], signal].concat()).and_then(|x| node.widen(x))?;
    let y = node.add(Dft { length: n.clone(), inverse, one_sided }, &[signals])?;
    let y = node.reshape(y, &[outer, &node.dims_of(y)[1..]].concat())?;
    node.cast(y, node.dtype_of(x))
}

/// As [`by_fft`], by a product with the matrix of rotations.
fn by_matrix(node: &mut Node, x: InsId, n: &Dim, inverse: bool, one_sided: bool) -> Result<InsId> {
    let mut dims = node.dims_of(x);
    let (parts, axis, half) = (dims[dims.len() - 1].clone(), dims.len() - 2, n.div_floor(&2.into()) + 1);
    ensure!(parts.is(1) || parts.is(2), "the last axis must have length 1 or 2, not {parts}");
    let to_real = inverse && one_sided;
    let (read, written) =
        (dims[axis].lesser(if to_real { &half } else { n }), if one_sided && !inverse { &half } else { n });
    // Reducing the product of the indices first keeps the angles exact.
    let (from, to) = (node.iota(DType::I64, &read, 1)?, node.iota(DType::I64, written, 0)?);
    let turns = node
        .mul(from, to)
        .and_then(|product| node.modulo(product, n))
        .and_then(|turns| node.cast(turns, DType::F64))?;
    let angle = node.div(turns, n).and_then(|turns| node.mul(turns, if inverse { TAU } else { -TAU }))?;
    let (cos, sin) = (node.add(Unary::Cos, &[angle])?, node.add(Unary::Sin, &[angle])?);
    let minus_sin = node.add(Unary::Neg, &[sin])?;
    let rows = [node.stack(&[cos, sin], 2)?, node.stack(&[minus_sin, cos], 2)?];
    let results = Dim::from(if to_real { 1 } else { 2 });
    let mut matrix = node
        .stack(&rows, 1)
        .and_then(|matrix| node.slice(matrix, 1, 0, &parts))
        .and_then(|matrix| node.slice(matrix, 3, 0, &results))?;
    if to_real {
        // Each frequency but the first and the middle one stands for its mirror image too.
        let alone = node
            .mul(from, 2.0)
            .and_then(|doubled| node.modulo(doubled, n))
            .and_then(|rest| node.equal(rest, 0.0))?;
        let once = node.scalar(DType::F64, 1.0)?;
        let weight = node.where_(alone, once, 2.0).and_then(|weight| node.unsqueeze_trailing(weight, 2))?;
        matrix = node.mul(matrix, weight)?;
    }
    if inverse {
        matrix = node.div(matrix, n)?;
    }
    let samples = node.slice(x, axis, 0, &read).and_then(|samples| node.widen(samples))?;
    let matrix = node
        .reshape(matrix, &[&read * &parts, written * &results])
        .and_then(|matrix| node.cast(matrix, node.dtype_of(samples)))?;
    dims.truncate(axis);
    let y = node
        .reshape(samples, &[Dim::product(&dims), read * parts])
        .and_then(|samples| node.matmul(samples, matrix))?;
    let y = node.reshape(y, &[dims, vec![written.clone(), results]].concat())?;
    node.cast(y, node.dtype_of(x))
}

fn dft(node: &mut Node) -> Outputs {
    let x = node.input(0)?;
    let mut dims = node.dims_of(x);
    ensure!(dims.len() >= 2, "the input needs a signal axis and one for the real and imaginary parts");
    let axis = match node.input_instead_of("axis", 2)? {
        Some(axis) => node.size(axis)?,
        None => node.int("axis", if node.opset < 20 { 1 } else { -2 })?.into(),
    };
    let (chosen, parts) = (Axes::new(node.graph(), &[axis], dims.len())?, dims.pop().unwrap_or(Dim::ONE));
    node.require(Dim::ONE - chosen.contains(dims.len()), "the last axis cannot be transformed", &[])?;
    let [before, len, after] = chosen.around(node.graph(), &dims)?;
    let (inverse, one_sided) = (node.flag("inverse", false)?, node.flag("onesided", false)?);
    let given = length(node, 1)?;
    // An axis that is chosen at run time has no bound of its own.
    let transform = if given.as_ref().map_or(is_short(&len) || dims.iter().all(is_short), is_short) {
        by_matrix
    } else {
        by_fft
    };
    let n = given.unwrap_or(if inverse && one_sided { (&len - 1) * 2 } else { len.clone() });
    let signals = node
        .reshape(x, &[before, len, after, parts])
        .and_then(|merged| node.transpose(merged, &[0, 2, 1, 3]))?;
    let y =
        transform(node, signals, &n, inverse, one_sided).and_then(|y| node.transpose(y, &[0, 2, 1, 3]))?;
    let [_, len, _, parts] = node.dims(y, "the result")?;
    let sizes = dims.iter().enumerate().map(|(axis, dim)| chosen.contains(axis).choose(&len, dim));
    one(node.reshape(y, &Vec::from_iter(sizes.chain([parts]))))
}

fn stft(node: &mut Node) -> Outputs {
    let (mut x, window) = (node.input(0)?, node.optional_input(2));
    if node.rank_of(x) == 2 {
        x = node.unsqueeze_trailing(x, 1)?;
    }
    let ([_, samples, _], step) = (node.dims(x, "the signal")?, node.size(node.input(1)?)?);
    let stated = window.and_then(|window| node.dims_of(window).pop());
    let given = length(node, 3)?;
    let Some(n) = stated.or(given.clone()) else { bail!(Invalid, "a window or frame_length is needed") };
    if let Some(given) = given {
        node.require(given.is_equal(&n), "frame_length must be the window's length", &[given])?;
    }
    node.require(step.clone(), "frame_step must be positive", std::slice::from_ref(&step))?;
    let count = ((samples - &n).div_floor(&step) + 1).greater(&Dim::ZERO);
    let (frame, within) = (node.iota(DType::I64, &count, 1)?, node.iota(DType::I64, &n, 0)?);
    let mut frames = node.affine(frame, step, within).and_then(|index| node.gather(x, 1, index))?;
    if let Some(window) = window {
        frames = node.unsqueeze_trailing(window, 1).and_then(|window| node.mul(frames, window))?;
    }
    let transform = if is_short(&n) { by_matrix } else { by_fft };
    one(transform(node, frames, &n, false, node.flag("onesided", true)?))
}

fn as_output_type(node: &mut Node, y: InsId) -> Outputs {
    one(node.cast(y, element_type(node.int("output_datatype", 1)?)?))
}

/// The window Σ coefficients[k]·cos(2πkn/N).
fn cosine_window(node: &mut Node, coefficients: &[f64]) -> Outputs {
    let size = node.length(node.input(0)?)?;
    let period = if node.flag("periodic", true)? { size.clone() } else { (&size - 1).greater(&Dim::ONE) };
    let turns = node.iota(DType::F64, &size, 0).and_then(|index| node.div(index, period))?;
    let mut sum = node.scalar(DType::F64, 0.0)?;
    for (harmonic, &coefficient) in coefficients.iter().enumerate() {
        let wave = node.mul(turns, TAU * harmonic as f64).and_then(|angle| node.add(Unary::Cos, &[angle]))?;
        sum = node.affine(wave, coefficient, sum)?;
    }
    as_output_type(node, sum)
}

fn hamming_window(node: &mut Node) -> Outputs {
    let [alpha, beta] =
        if node.opset < 29 { [25.0 / 46.0, 21.0 / 46.0] } else { [0.54f32, 0.46].map(f64::from) };
    let alpha = node.optional_float("alpha")?.map_or(alpha, f64::from);
    let beta = node.optional_float("beta")?.map_or(beta, f64::from);
    cosine_window(node, &[alpha, -beta])
}

fn mel_weights(node: &mut Node) -> Outputs {
    let mut count = |index: usize| node.length(node.input(index)?);
    let (bands, n) = (count(0)?, count(1)?);
    let mut mel = |index: usize| {
        let ratio = node.cast(node.input(index)?, DType::F64).and_then(|hertz| node.div(hertz, 700.0))?;
        node.add(Unary::Log1p, &[ratio])
    };
    let (low, high) = (mel(3)?, mel(4)?);
    let (step, index) = (
        node.sub(high, low).and_then(|span| node.div(span, &bands + 2))?,
        node.iota(DType::F64, &(&bands + 2), 0)?,
    );
    let hertz = node
        .affine(index, step, low)
        .and_then(|mel| node.add(Unary::Expm1, &[mel]))
        .and_then(|ratio| node.mul(ratio, 700.0))?;
    let rate = node.cast(node.input(2)?, DType::F64)?;
    let edges = node
        .mul(hertz, &n + 1)
        .and_then(|scaled| node.div(scaled, rate))
        .and_then(|bins| node.add(Unary::Floor, &[bins]))?;
    let mut edge = |first: usize| node.slice(edges, 0, first, &bands + first);
    let (left, peak, right) = (edge(0)?, edge(1)?, edge(2)?);
    let bin = node.iota(DType::F64, &(n.div_floor(&2.into()) + 1), 1)?;
    let (is_before, is_peak) = (node.less(bin, peak)?, node.equal(bin, peak)?);
    let foot = node.where_(is_before, left, right)?;
    let (climbed, height) = (node.sub(bin, foot)?, node.sub(peak, foot)?);
    let (slope, is_cliff) = (node.div(climbed, height)?, node.equal(height, 0.0)?);
    let side = node.where_(is_cliff, 0.0, slope).and_then(|side| node.maximum(side, 0.0))?;
    let weights = node.where_(is_peak, 1.0, side)?;
    as_output_type(node, weights)
}

pub(super) const TABLE: Table = &[
    ("BlackmanWindow", |n| cosine_window(n, &[0.42, -0.5, 0.08])),
    ("DFT", dft),
    ("HammingWindow", hamming_window),
    ("HannWindow", |n| cosine_window(n, &[0.5, -0.5])),
    ("MelWeightMatrix", mel_weights),
    ("STFT", stft),
];
