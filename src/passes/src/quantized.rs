//! Tensors held as 8-bit values with a scale and a zero point, and products of them.

use migraphx_ir::op::{Convolution, Pad, PadMode, PaddingMode, QuantConvolution, QuantDot, Slice, sum_type};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Module, Op, Reduction, Result, Rewriter, Shape, bail};

use crate::constants::constant_value;
use crate::matching::first_along;

/// The tensor `(values - zero_point) · scale`. The zero point and the scale have its rank, and length 1 where they repeat.
#[derive(Clone, Copy)]
pub(crate) struct Quantized {
    pub values: InsId,
    /// Of type `I32`, and only for integer values.
    pub zero_point: Option<InsId>,
    /// Of type `F32`.
    pub scale: Option<InsId>,
}

impl Quantized {
    pub fn plain(values: InsId) -> Self {
        Self { values, zero_point: None, scale: None }
    }

    /// Whether the zero point and the scale vary along no axes but `axes`.
    fn vary_only_along(&self, module: &Module, axes: impl Fn(usize) -> bool) -> bool {
        let fits =
            |id: InsId| module[id].shape.dims().iter().enumerate().all(|(i, dim)| dim.is(1) || axes(i));
        self.zero_point.into_iter().chain(self.scale).all(fits)
    }

    /// The floats that this stands for.
    pub fn dequantize(&self, rw: &mut Rewriter) -> Result<InsId> {
        let mut x = rw.cast(self.values, DType::F32)?;
        if let Some(zero) = self.zero_point {
            x = rw.cast(zero, DType::F32).and_then(|zero| rw.elementwise(Binary::Sub, &[x, zero]))?;
        }
        self.scale.map_or(Ok(x), |scale| rw.elementwise(Binary::Mul, &[x, scale]))
    }

    /// The same tensor with no `U8` values, which kernels need of a right factor.
    fn signed(self, rw: &mut Rewriter) -> Result<Self> {
        if rw.dtype_of(self.values) != DType::U8 {
            return Ok(self);
        }
        let ones = vec![Dim::ONE; rw.rank_of(self.values)];
        let zero = match self.zero_point {
            Some(zero) => zero,
            None => rw.scalar(DType::I32, 0).and_then(|zero| rw.reshape(zero, &ones))?,
        };
        let moved = rw.with_constant(Binary::BitwiseXor, self.values, 128)?;
        let (values, zero) = (rw.cast(moved, DType::I8)?, rw.with_constant(Binary::Sub, zero, 128)?);
        Ok(Self { values, zero_point: Some(zero), ..self })
    }

    /// The most that an integer value can differ from its zero point, which is an 8-bit number too.
    fn largest_offset(&self, module: &Module) -> f64 {
        let (low, high) = module[self.values].shape.dtype().integer_range();
        let zero_points = match self.zero_point {
            None => vec![0.0],
            Some(zero) => constant_value(module, zero)
                .and_then(|zeros| zeros.to_f64().ok())
                .unwrap_or(vec![-128.0, 255.0]),
        };
        zero_points.iter().map(|zero| (high as f64 - zero).max(zero - low as f64)).fold(0.0, f64::max)
    }

    fn without_zero_point_of_zero(self, module: &Module) -> Self {
        Self { zero_point: self.zero_point.filter(|&zero| single_value(module, zero) != Some(0.0)), ..self }
    }
}

fn single_value(module: &Module, id: InsId) -> Option<f64> {
    let values = constant_value(module, id)?.to_f64().ok()?;
    values.first().copied().filter(|&first| values.iter().all(|&value| value == first))
}

/// `x` with length 1 on the axes along which it repeats.
pub(crate) fn compact(rw: &mut Rewriter, x: InsId) -> Option<InsId> {
    let rank = rw.rank_of(x);
    if matches!(rw[x].op, Op::Multibroadcast(_)) {
        let source = compact(rw, rw[x].inputs[0])?;
        return with_rank(rw, source, rank).ok();
    }
    let repeats = |&axis: &usize| rw[x].shape.repeats_along(axis) && !rw[x].shape.dims()[axis].is(1);
    let axes: Vec<usize> = (0..rank).filter(repeats).collect();
    if axes.is_empty() { Some(x) } else { first_along(rw, x, &axes) }
}

/// `x` with axes of length 1 in front.
pub(crate) fn with_rank(rw: &mut Rewriter, x: InsId, rank: usize) -> Result<InsId> {
    let dims = rw.dims_of(x);
    rw.reshape(x, &[vec![Dim::ONE; rank - dims.len()], dims].concat())
}

/// The most terms that a sum of `op` can have, where `right` is the shape of its right factor.
pub(crate) fn max_terms(op: &Op, right: &Shape) -> f64 {
    let summed =
        if matches!(op, Op::Dot(_)) { &right.dims()[right.rank() - 2..][..1] } else { &right.dims()[1..] };
    summed.iter().map(|dim| dim.bounds().1 as f64).product()
}

/// The product `op`, a dot or a convolution, of the tensors that `a` and `b` stand for, as `dtype`.
///
/// The 8-bit values are multiplied as they are, and zero points and scales are applied to the sums. That is possible
/// only if they are the same for all terms of a sum, and no sum can overflow 32 bits or a long one can be
/// split. Otherwise this gives `None`.
pub(crate) fn product(
    rw: &mut Rewriter,
    op: &Op,
    [a, b]: [Quantized; 2],
    dtype: DType,
) -> Result<Option<InsId>> {
    let rank = rw.rank_of(a.values);
    let separable = match op {
        Op::Dot(_) => a.vary_only_along(rw, |i| i != rank - 1) && b.vary_only_along(rw, |i| i != rank - 2),
        _ => a.vary_only_along(rw, |axis| axis == 0) && b.vary_only_along(rw, |axis| axis == 0),
    };
    if !separable || sum_type(rw.dtype_of(a.values)) != sum_type(rw.dtype_of(b.values)) {
        return Ok(None);
    }
    // Integer results wrap in the model too.
    if dtype.is_float() && rw.dtype_of(a.values).is_integer() {
        let safe_terms = (f64::from(i32::MAX) / (a.largest_offset(rw) * b.largest_offset(rw))).floor();
        if max_terms(op, &rw[b.values].shape) > safe_terms {
            return product_in_parts(rw, op, [a, b], dtype, safe_terms as usize);
        }
    }
    let (a, mut b) = (a.without_zero_point_of_zero(rw), b.signed(rw)?.without_zero_point_of_zero(rw));
    let sums = match op {
        Op::Dot(_) => dot_sums(rw, a, b)?,
        Op::Convolution(convolution) => {
            b.scale = b.scale.map(|scale| along_channels(rw, scale)).transpose()?;
            convolution_sums(rw, convolution, a, b)?
        }
        _ => bail!(Internal, "{} is not a product", op.name()),
    };
    let scales = match (b.scale, a.scale) {
        (Some(b), Some(a)) if rw[a].shape.elements().is(1) => vec![rw.elementwise(Binary::Mul, &[b, a])?],
        (b, a) => b.into_iter().chain(a).collect(),
    };
    let mut y = if scales.is_empty() { sums } else { rw.cast(sums, DType::F32)? };
    for scale in scales {
        y = rw.elementwise(Binary::Mul, &[y, scale])?;
    }
    rw.cast(y, dtype).map(Some)
}

/// A matrix product with long sums of known length, as the float sum of products of at most `terms` terms.
fn product_in_parts(
    rw: &mut Rewriter,
    op: &Op,
    factors: [Quantized; 2],
    dtype: DType,
    terms: usize,
) -> Result<Option<InsId>> {
    const MAX_PARTS: usize = 64;
    let (Op::Dot(_), [a, b]) = (op, factors) else { return Ok(None) };
    let last = rw.rank_of(a.values) - 1;
    let Some(len) = rw.dims_of(b.values)[last - 1].as_usize().filter(|&len| len <= MAX_PARTS * terms) else {
        return Ok(None);
    };
    let mut total = None;
    for start in (0..len).step_by(terms) {
        let mut part = |x: Quantized, axis: usize| -> Result<Quantized> {
            let values = rw.add(Slice::of_axis(axis, start, len.min(start + terms)), &[x.values])?;
            Ok(Quantized { values, ..x })
        };
        let parts = [part(a, last)?, part(b, last - 1)?];
        let Some(sums) = product(rw, op, parts, DType::F32)? else { return Ok(None) };
        total = Some(total.map_or(Ok(sums), |total| rw.add(Binary::Add, &[total, sums]))?);
    }
    total.map(|total| rw.cast(total, dtype)).transpose()
}

/// One value for each filter, `[O, 1, …]`, as one for each channel of the result.
fn along_channels(rw: &mut Rewriter, x: InsId) -> Result<InsId> {
    let mut dims = rw.dims_of(x);
    dims.swap(0, 1);
    rw.reshape(x, &dims)
}

/// `sums - zero · totals`
fn corrected(rw: &mut Rewriter, sums: InsId, zero: InsId, totals: InsId) -> Result<InsId> {
    let excess = rw.elementwise(Binary::Mul, &[totals, zero])?;
    rw.elementwise(Binary::Sub, &[sums, excess])
}

/// The sums of `x - zero` over `axes`.
fn totals(rw: &mut Rewriter, x: InsId, zero: Option<InsId>, axes: &[usize]) -> Result<InsId> {
    let mut terms = rw.cast(x, DType::I32)?;
    if let Some(zero) = zero {
        terms = rw.elementwise(Binary::Sub, &[terms, zero])?;
    }
    rw.reduce(Reduction::Sum, terms, axes)
}

/// Σ(a - p)(b - q) = Σab - p·Σ(b - q) - q·Σa
fn dot_sums(rw: &mut Rewriter, a: Quantized, b: Quantized) -> Result<InsId> {
    let (rank, mut sums) = (rw.rank_of(a.values), rw.add(QuantDot, &[a.values, b.values])?);
    if let Some(zero) = a.zero_point {
        // Weights that a whole batch shares are summed once.
        let matrix = &rw.dims_of(b.values)[rank - 2..];
        let shared = compact(rw, b.values).filter(|&shared| rw[shared].shape.dims().ends_with(matrix));
        let columns = totals(rw, shared.unwrap_or(b.values), b.zero_point, &[rank - 2])?;
        sums = corrected(rw, sums, zero, columns)?;
    }
    let Some(zero) = b.zero_point else { return Ok(sums) };
    let rows = totals(rw, a.values, None, &[rank - 1])?;
    corrected(rw, sums, zero, rows)
}

/// As [`dot_sums`]. The padding stands for 0, so it must hold the input's zero point.
fn convolution_sums(rw: &mut Rewriter, op: &Convolution, x: Quantized, w: Quantized) -> Result<InsId> {
    let (mut convolution, mut image, rank) = (op.clone(), x.values, rw.rank_of(x.values));
    if let Some(zero) = x.zero_point {
        let window = op.symbolic_window(&rw[image].shape, &rw[w.values].shape)?;
        let (begins, ends): (Vec<Dim>, Vec<Dim>) =
            window.into_iter().map(|axis| (axis.pad_begin, axis.pad_end)).unzip();
        image = padded(rw, image, zero, [vec![Dim::ZERO; 2], begins, vec![Dim::ZERO; 2], ends].concat())?;
        (convolution.padding, convolution.padding_mode) = (vec![0; rank - 2], PaddingMode::Explicit);
    }
    let (groups, op) = (convolution.group, Op::from(QuantConvolution { convolution }));
    let mut sums = rw.add(op.clone(), &[image, w.values])?;
    if let Some(zero) = x.zero_point {
        let filters = totals(rw, w.values, w.zero_point, &Vec::from_iter(1..rank))?;
        sums = along_channels(rw, filters).and_then(|filters| corrected(rw, sums, zero, filters))?;
    }
    let Some(zero) = w.zero_point else { return Ok(sums) };
    let mut dims = rw.dims_of(w.values);
    if groups == 1 {
        dims[0] = Dim::ONE;
    }
    let ones = rw.scalar(DType::I8, 1).and_then(|one| rw.broadcast(one, &dims))?;
    let (windows, zero) = (rw.add(op, &[image, ones])?, along_channels(rw, zero)?);
    corrected(rw, sums, zero, windows)
}

fn padded(rw: &mut Rewriter, values: InsId, zero: InsId, pads: Vec<Dim>) -> Result<InsId> {
    if pads.iter().all(|amount| amount.is(0)) {
        return Ok(values);
    }
    if let Some(value) = single_value(rw, zero) {
        return rw.add(Pad { mode: PadMode::Constant, pads, value: value as f32 }, &[values]);
    }
    // 8-bit arithmetic wraps, so adding the zero point back restores every value.
    let zero = rw.cast(zero, rw.dtype_of(values))?;
    let moved = rw.elementwise(Binary::Sub, &[values, zero])?;
    let moved = rw.add(Pad { mode: PadMode::Constant, pads, value: 0.0 }, &[moved])?;
    rw.elementwise(Binary::Add, &[moved, zero])
}
