//! Matrix products, convolution and attention.

pub(crate) mod matrix;

use std::num::Wrapping;

use migraphx_ir::op::{Attention, AttentionInputs, BlockDot, Cast, Convolution, sum_type};
use migraphx_ir::{DType, Expr, Layout, Reduction, Result, Shape, Tensor};

use self::matrix::{Accumulator, multiply, zeroed};
use crate::functions::reduce_float;
use crate::scalar_program;
use crate::window::Taps;

/// Applies the epilogue, if any, to the unrounded `sums`, and rounds.
fn finish(mut sums: Tensor, inputs: &[Tensor], epilogue: Option<&Expr>, shape: &Shape) -> Result<Tensor> {
    // An epilogue sees the sums as the product alone would give them, overflow included.
    if epilogue.is_some() && inputs[0].dtype() == DType::F32 {
        sums = crate::evaluate(&Cast { target_type: DType::F32 }.into(), &[sums])?;
    }
    let identity = Expr::build(|expr| {
        let sums = expr.input(0, sum_type(shape.dtype()).unwrap_or(shape.dtype()));
        expr.cast(sums, shape.dtype())
    });
    scalar_program::run(epilogue.unwrap_or(&identity), &[&[sums], &inputs[2..]].concat(), None, shape)
}

/// The matrices in the last two axes of `tensor`, as views in row-major order of the axes before them.
fn matrices(tensor: &Tensor) -> impl Iterator<Item = Result<Tensor>> + '_ {
    let Layout { lens, strides } = tensor.layout();
    let split = lens.len() - 2;
    let batch = Layout { lens: lens[..split].to_vec(), strides: strides[..split].to_vec() };
    let matrix = Layout { lens: lens[split..].to_vec(), strides: strides[split..].to_vec() };
    let shape = Shape::with_layout(tensor.dtype(), &matrix);
    batch.offsets().map(move |offset| tensor.view(shape.clone(), offset * shape.dtype().size()))
}

pub(crate) fn dot(inputs: &[Tensor], epilogue: Option<&Expr>, shape: &Shape) -> Result<Tensor> {
    let product = if inputs[0].dtype().is_float() { dot_sums::<f64> } else { dot_sums::<Wrapping<i64>> };
    finish(product(&inputs[0], &inputs[1], shape.layout()?)?, inputs, epilogue, shape)
}

fn dot_sums<T: Accumulator>(a: &Tensor, b: &Tensor, output: &Layout) -> Result<Tensor> {
    let rank = output.lens.len();
    let (m, n, k) = (output.lens[rank - 2], output.lens[rank - 1], a.lens()[rank - 1]);
    let mut sums = zeroed::<T>(output.elements())?;
    let (mut loaded_from, mut right) = (None, Vec::new());
    for ((a, b), c) in matrices(a).zip(matrices(b)).zip(sums.chunks_mut(m * n)) {
        let b = b?;
        if loaded_from.replace(b.as_ptr()) != Some(b.as_ptr()) {
            right = T::load(&b)?;
        }
        multiply(&T::load(&a?)?, &right, c, k, n);
    }
    T::store(&sums, sum_type(a.dtype()).unwrap_or(a.dtype()), &output.lens)
}

pub(crate) fn block_dot(
    op: &BlockDot,
    inputs: &[Tensor],
    epilogue: Option<&Expr>,
    shape: &Shape,
) -> Result<Tensor> {
    let (codes, scales, zeros) = (inputs[1].to_f64()?, inputs[2].to_f64()?, inputs[3].to_f64()?);
    let (rows, columns) = (inputs[0].lens()[1], inputs[1].lens()[1]);
    let mut weights = zeroed::<f64>(rows * columns)?;
    for (row, weights) in weights.chunks_mut(columns).enumerate() {
        for (column, weight) in weights.iter_mut().enumerate() {
            let code = (codes[row / 2 * columns + column] as u8 >> (row % 2 * 4)) & 15;
            let block = row / op.block * columns + column;
            *weight = (f64::from(code) - zeros[block]) * scales[block];
        }
    }
    let factors = [inputs[0].clone(), Tensor::from_slice(&[rows, columns], &weights)?];
    dot(&[&factors, &inputs[4..]].concat(), epilogue, shape)
}

pub(crate) fn convolve(
    op: &Convolution,
    inputs: &[Tensor],
    epilogue: Option<&Expr>,
    shape: &Shape,
) -> Result<Tensor> {
    let sums = if inputs[0].dtype().is_float() {
        convolution_sums::<f64>
    } else {
        convolution_sums::<Wrapping<i64>>
    };
    finish(sums(op, &inputs[0], &inputs[1], shape.layout()?)?, inputs, epilogue, shape)
}

/// How many output positions have their windows spread into columns at once.
const POSITIONS: usize = 1024;

fn convolution_sums<T: Accumulator>(
    op: &Convolution,
    x: &Tensor,
    w: &Tensor,
    output: &Layout,
) -> Result<Tensor> {
    let taps = Taps::new(op.window(x.shape(), w.shape())?);
    let (channels, filters) = (w.lens()[1], w.lens()[0] / op.group);
    let (plane, positions, terms) = (taps.input_cells(), taps.output_cells(), channels * taps.count());
    let (image, weights) = (T::load(x)?, T::load(w)?);
    let mut sums = zeroed::<T>(output.elements())?;
    for first in (0..positions).step_by(POSITIONS) {
        let width = POSITIONS.min(positions - first);
        let mut sources = zeroed::<Option<usize>>(taps.count() * width)?;
        for (index, source) in sources.iter_mut().enumerate() {
            *source = taps.cell(first + index % width, index / width).inside();
        }
        let mut columns = zeroed::<T>(terms * width)?;
        // One round for each group of each image.
        for (round, result) in sums.chunks_mut(filters * positions).enumerate() {
            for (channel, rows) in columns.chunks_mut(sources.len()).enumerate() {
                let cells = &image[(round * channels + channel) * plane..][..plane];
                for (slot, at) in rows.iter_mut().zip(&sources) {
                    *slot = at.map_or(T::default(), |at| cells[at]);
                }
            }
            let mut block = zeroed::<T>(filters * width)?;
            multiply(
                &weights[round % op.group * filters * terms..][..filters * terms],
                &columns,
                &mut block,
                terms,
                width,
            );
            for (row, computed) in result.chunks_mut(positions).zip(block.chunks(width)) {
                row[first..][..width].copy_from_slice(computed);
            }
        }
    }
    T::store(&sums, sum_type(x.dtype()).unwrap_or(x.dtype()), &output.lens)
}

pub(crate) fn attend(op: &Attention, inputs: &[Tensor], shape: &Shape) -> Result<Tensor> {
    let (q, k, v) = (&inputs[0], &inputs[1], &inputs[2]);
    let (queries, depth, keys, width) = (q.lens()[2], q.lens()[3], k.lens()[2], v.lens()[3]);
    let group = q.lens()[1] / k.lens()[1].max(1);
    let transposed = k.view(Shape::with_layout(k.dtype(), &k.layout().permuted(&[0, 1, 3, 2])), 0)?;
    let AttentionInputs { bias, mask, lengths } = AttentionInputs::of(inputs.iter().map(Tensor::dtype));
    let [mut biases, mut masks, mut lengths] = [bias, mask, lengths].map(|at| Some(matrices(&inputs[at?])));
    let shared: Vec<_> =
        matrices(&transposed).zip(matrices(v)).map(|(k, v)| Ok((k?, v?))).collect::<Result<_>>()?;
    let mut sums = zeroed::<f64>(shape.layout()?.elements())?;
    for (head, (q, result)) in matrices(q).zip(sums.chunks_mut(queries * width)).enumerate() {
        let (k, v) = &shared[head / group];
        let mut scores = zeroed(queries * keys)?;
        multiply(&q?.to_f64()?, &k.to_f64()?, &mut scores, depth, keys);
        for score in scores.iter_mut() {
            *score *= f64::from(op.query_scale) * f64::from(op.scale);
        }
        if let Some(mask) = masks.as_mut().and_then(Iterator::next) {
            for (score, _) in scores.iter_mut().zip(mask?.to_f64()?).filter(|&(_, keep)| keep == 0.0) {
                *score = op.fill.into();
            }
        }
        if let Some(bias) = biases.as_mut().and_then(Iterator::next) {
            for (score, bias) in scores.iter_mut().zip(bias?.to_f64()?) {
                *score += bias;
            }
        }
        let valid = match lengths.as_mut().and_then(Iterator::next) {
            Some(length) => keys.min(length?.to_f64()?[0] as usize),
            None => keys,
        };
        let mut weights = Vec::with_capacity(queries * valid);
        for row in scores.chunks_mut(keys.max(1)) {
            softmax(op, &mut row[..valid]);
            weights.extend_from_slice(&row[..valid]);
        }
        multiply(&weights, &v.to_f64()?, result, valid, width);
    }
    scalar_program::run(
        &Expr::identity(shape.dtype()),
        &[Tensor::from_slice(&shape.layout()?.lens, &sums)?],
        None,
        shape,
    )
}

pub(crate) fn softmax(op: &Attention, row: &mut [f64]) {
    let largest = reduce_float(Reduction::Max, row);
    for score in row.iter_mut() {
        *score = (*score - largest).exp();
    }
    let total = reduce_float(Reduction::Sum, row);
    if (op.zero_masked_rows && largest == f64::NEG_INFINITY) || (op.zero_nan_rows && total.is_nan()) {
        return row.fill(0.0);
    }
    for score in row.iter_mut() {
        *score /= total;
    }
}
