//! Interpolation.

use migraphx_ir::op::{RoiAlign, WeightedGather, resolve_axis};
use migraphx_ir::{DType, Result, Scalar, Shape, Tensor, ensure};

/// The two pixels along one axis that a sample lies between, with their weights.
type Sample = [(usize, f64); 2];

/// One bin of a region, along one axis.
struct Bin {
    /// The samples that touch the image.
    inside: Vec<Sample>,
    /// The number of all its samples.
    count: f64,
}

/// The `bins` between two edges of a region, on an axis of `len` pixels.
///
/// `round` gives each step the regions' own precision, because a last bit can decide the number of samples.
fn bins_between(op: &RoiAlign, edges: [f64; 2], bins: usize, len: usize, round: fn(f64) -> f64) -> Vec<Bin> {
    let shift = if op.half_pixel { 0.5 } else { 0.0 };
    let [start, end] = edges.map(|edge| round(round(edge * f64::from(op.spatial_scale)) - shift));
    let extent = if op.half_pixel { round(end - start) } else { round(end - start).max(1.0) };
    let size = round(extent / bins as f64);
    let count = if op.sampling_ratio > 0 { op.sampling_ratio as f64 } else { size.ceil().max(0.0) };
    let bin = |index: usize| {
        let origin = round(start + round(index as f64 * size));
        // A huge bin has a sample for each pixel of its size, so only those near the image are visited.
        let mut samples = 0..count as usize;
        if op.sampling_ratio == 0 {
            samples.start = ((-2.0 - origin) * count / size - 1.0) as usize;
            samples.end = samples.end.min(samples.start.saturating_add(2 * len + 10));
        }
        let inside = samples
            .map(|sample| round(origin + round(round((sample as f64 + 0.5) * size) / count)))
            .filter(|position| len > 0 && (-1.0..=len as f64).contains(position))
            .map(|position| {
                let position = position.clamp(0.0, (len - 1) as f64);
                let low = position as usize;
                [(low, 1.0 - position.fract()), ((low + 1).min(len - 1), position.fract())]
            });
        Bin { inside: inside.collect(), count }
    };
    (0..bins).map(bin).collect()
}

fn pool(op: &RoiAlign, plane: &[f64], width: usize, down: &Bin, across: &Bin) -> f64 {
    let rows = down.inside.iter().flatten();
    let terms = rows.flat_map(|&(row, row_weight)| {
        let columns = across.inside.iter().flatten();
        columns.map(move |&(column, weight)| plane[row * width + column] * row_weight * weight)
    });
    let count = down.count * across.count;
    if !op.takes_max {
        return terms.fold(0.0, |sum, term| sum + term) / count.max(1.0);
    }
    let is_all_inside = count > 0.0 && (down.inside.len() * across.inside.len()) as f64 == count;
    let least = if is_all_inside { f64::NEG_INFINITY } else { 0.0 };
    terms.fold(least, |largest, term| if term > largest || term.is_nan() { term } else { largest })
}

pub(crate) fn roi_align(op: &RoiAlign, inputs: &[Tensor], shape: &Shape) -> Result<Tensor> {
    let [images, channels, height, width] = [0, 1, 2, 3].map(|axis| inputs[0].lens()[axis]);
    let pixels = inputs[0].to_f64()?;
    let round: fn(f64) -> f64 = if inputs[1].dtype() == DType::F64 { |x| x } else { |x| f64::from(x as f32) };
    let mut result = Tensor::zeros(shape.with_dtype(DType::F64))?;
    let mut slots = result.as_mut_slice::<f64>()?.iter_mut();
    for (region, image) in inputs[1].to_f64()?.chunks(4).zip(inputs[2].scalars()?.map(Scalar::to_i128)) {
        ensure!(
            (0..images as i128).contains(&image),
            "index {image} is out of range for an axis of length {images}"
        );
        let rows = bins_between(op, [region[1], region[3]], op.height, height, round);
        let columns = bins_between(op, [region[0], region[2]], op.width, width, round);
        for channel in 0..channels {
            let plane = &pixels[(image as usize * channels + channel) * height * width..];
            for down in &rows {
                for (across, slot) in columns.iter().zip(&mut slots) {
                    *slot = pool(op, plane, width, down, across);
                }
            }
        }
    }
    Tensor::from_scalars(shape.clone(), result.scalars()?)
}

pub(crate) fn weighted_gather(op: &WeightedGather, inputs: &[Tensor], shape: &Shape) -> Result<Tensor> {
    let [x, places, weights] = [inputs[0].to_standard()?, inputs[1].to_standard()?, inputs[2].to_standard()?];
    let (axis, dtype) = (resolve_axis(op.axis, x.lens().len())?, x.dtype());
    let (len, inner) = (x.lens()[axis], x.lens()[axis + 1..].iter().product::<usize>());
    let [taps, count] = [places.lens()[0], places.lens()[1]];
    let (values, places, weights) = (x.bytes()?, places.bytes()?, weights.bytes()?);
    let sums = (0..shape.layout()?.elements()).map(|index| {
        let terms = (0..taps).filter_map(|tap| {
            let at = tap * count + index / inner % count;
            let place = Scalar::read(DType::I64, places, at).to_i128();
            let place = usize::try_from(place).ok().filter(|&place| place < len)?;
            let source = (index / inner / count * len + place) * inner + index % inner;
            Some((Scalar::read(dtype, values, source), Scalar::read(dtype, weights, at)))
        });
        if dtype.is_float() {
            Scalar::Float(terms.fold(0.0, |sum, (value, weight)| sum + value.to_f64() * weight.to_f64()))
        } else {
            Scalar::Int(
                terms.fold(0, |sum: i128, (a, b)| sum.wrapping_add(a.to_i128().wrapping_mul(b.to_i128()))),
            )
        }
    });
    Tensor::from_scalars(shape.clone(), sums)
}
