//! Operators that move elements without changing them.

use migraphx_ir::op::{
    Concat, Gather, GatherElements, GatherNd, Pad, PadMode, Reverse, resolve_axes, resolve_axis,
};
use migraphx_ir::{Layout, Result, Scalar, Shape, Tensor, error};

pub(crate) fn concat(op: &Concat, inputs: &[Tensor], shape: &Shape) -> Result<Tensor> {
    let (axis, strides) = (resolve_axis(op.axis, shape.rank())?, &shape.layout()?.strides);
    let result = Tensor::zeros(shape.clone())?;
    let mut start = 0;
    for input in inputs {
        let place = Shape::with_layout(
            shape.dtype(),
            &Layout { lens: input.lens().to_vec(), strides: strides.clone() },
        );
        let piece = result.view(place, start * strides[axis] * shape.dtype().size())?;
        // SAFETY: `result` is new, so nothing else reads it and it cannot overlap an input.
        unsafe { piece.copy_from(input) }?;
        start += input.lens()[axis];
    }
    Ok(result)
}

/// A row-major tensor with the lengths of `shape`. `source` maps each index to an offset in `x`, or to `fill`.
fn gather_or_fill(
    x: &Tensor,
    shape: &Shape,
    fill: Scalar,
    mut source: impl FnMut(&[usize]) -> Result<Option<usize>>,
) -> Result<Tensor> {
    let (lens, size) = (&shape.layout()?.lens, x.dtype().size());
    let (from, fill) = (x.bytes()?, fill.to_bits(x.dtype()).to_le_bytes());
    let mut result = Tensor::zeros(shape.standard())?;
    let mut index = vec![0; lens.len()];
    for slot in result.bytes_mut()?.chunks_exact_mut(size) {
        slot.copy_from_slice(source(&index)?.map_or(&fill[..size], |offset| &from[offset * size..][..size]));
        advance(&mut index, lens);
    }
    Ok(result)
}

/// Moves `index` on to the next element in row-major order.
pub(crate) fn advance(index: &mut [usize], lens: &[usize]) {
    for (at, len) in index.iter_mut().zip(lens).rev() {
        *at = if *at + 1 < *len { *at + 1 } else { 0 };
        if *at != 0 {
            break;
        }
    }
}

/// [`gather_or_fill`] where every element comes from `x`.
fn rearrange(x: &Tensor, shape: &Shape, mut source: impl FnMut(&[usize]) -> Result<usize>) -> Result<Tensor> {
    gather_or_fill(x, shape, Scalar::Int(0), |index| source(index).map(Some))
}

pub(crate) fn offset(index: &[usize], strides: &[usize]) -> usize {
    index.iter().zip(strides).map(|(at, stride)| at * stride).sum()
}

pub(crate) fn pad(op: &Pad, x: &Tensor, shape: &Shape) -> Result<Tensor> {
    let limit = x.dtype().max_finite();
    let fill = match f64::from(op.value) {
        value if op.value.abs() == f32::MAX => {
            limit.copysign(value) * if x.dtype().is_float() { 1.0 } else { 2.0 }
        }
        value if value.is_finite() && x.dtype().is_float() => value.clamp(-limit, limit),
        value => value,
    };
    let pads: Vec<i64> = op.pads.iter().map(|pad| pad.as_const().unwrap_or_default()).collect();
    let along = |axis: usize, at: usize| {
        // Cropping comes first, so that reflection and wrapping see only what is kept.
        let (begin, end) = (pads[axis], pads[shape.rank() + axis]);
        let (first, len) = ((-begin).max(0), x.lens()[axis] as i64 + begin.min(0) + end.min(0));
        let at = at as i64 - begin.max(0);
        let kept = match op.mode {
            _ if len <= 0 => return None,
            PadMode::Constant => Some(at).filter(|at| (0..len).contains(at))?,
            PadMode::Edge => at.clamp(0, len - 1),
            PadMode::Wrap => at.rem_euclid(len),
            PadMode::Reflect => len - 1 - (at.rem_euclid((2 * len - 2).max(1)) - (len - 1)).abs(),
        };
        Some((first + kept) as usize * x.layout().strides[axis])
    };
    gather_or_fill(x, shape, fill.into(), |index| {
        Ok(index.iter().enumerate().map(|(axis, &at)| along(axis, at)).sum())
    })
}

pub(crate) fn reverse(op: &Reverse, x: &Tensor) -> Result<Tensor> {
    let (axes, Layout { lens, strides }) = (resolve_axes(&op.axes, x.lens().len())?, x.layout());
    let along =
        |axis: usize, at: usize| strides[axis] * if axes.contains(&axis) { lens[axis] - 1 - at } else { at };
    rearrange(x, x.shape(), |index| Ok(index.iter().enumerate().map(|(axis, &at)| along(axis, at)).sum()))
}

/// Reads index tensors, checking each index against the axis of the data that it selects along.
pub(crate) struct Indices<'a> {
    pub data: &'a Layout,
    pub indices: &'a Tensor,
}

impl Indices<'_> {
    /// The offset in the data that GatherElements reads for `index` of its result.
    pub fn element(&self, axis: usize, index: &[usize]) -> Result<usize> {
        let strides = &self.data.strides;
        Ok(offset(index, strides) - index[axis] * strides[axis] + self.offset_on(axis, index, 0)?)
    }

    /// The offset in the data that GatherND with `batch` shared axes reads for `index` of its result.
    pub fn slice_element(&self, batch: usize, index: &[usize]) -> Result<usize> {
        let (outer, strides) = (self.indices.lens().len() - 1, &self.data.strides);
        let (depth, step) = (self.indices.lens()[outer], self.indices.layout().strides[outer]);
        let selected = (0..depth).map(|part| self.offset_on(batch + part, &index[..outer], part * step));
        let rest = offset(&index[..batch], strides) + offset(&index[outer..], &strides[batch + depth..]);
        Ok(rest + selected.sum::<Result<usize>>()?)
    }

    /// The offset in the data that the index at `position`, moved on by `extra` elements, gives on `axis`.
    fn offset_on(&self, axis: usize, position: &[usize], extra: usize) -> Result<usize> {
        let at = offset(position, &self.indices.layout().strides) + extra;
        let index = Scalar::read(self.indices.dtype(), self.indices.bytes()?, at).to_i128();
        let len = self.data.lens[axis];
        let resolved = usize::try_from(if index < 0 { index + len as i128 } else { index });
        let inside = resolved.ok().filter(|&resolved| resolved < len);
        let refusal = || error!(Invalid, "index {index} is out of range for axis {axis}, of length {len}");
        Ok(inside.ok_or_else(refusal)? * self.data.strides[axis])
    }
}

pub(crate) fn gather(op: &Gather, data: &Tensor, indices: &Tensor, shape: &Shape) -> Result<Tensor> {
    let (axis, strides) = (resolve_axis(op.axis, data.lens().len())?, &data.layout().strides);
    let (reader, after) = (Indices { data: data.layout(), indices }, axis + indices.lens().len());
    rearrange(data, shape, |index| {
        let selected = reader.offset_on(axis, &index[axis..after], 0)?;
        Ok(offset(&index[..axis], strides) + selected + offset(&index[after..], &strides[axis + 1..]))
    })
}

pub(crate) fn gather_elements(
    op: &GatherElements,
    data: &Tensor,
    indices: &Tensor,
    shape: &Shape,
) -> Result<Tensor> {
    let (axis, reader) =
        (resolve_axis(op.axis, data.lens().len())?, Indices { data: data.layout(), indices });
    rearrange(data, shape, |index| reader.element(axis, index))
}

pub(crate) fn gather_nd(op: &GatherNd, data: &Tensor, indices: &Tensor, shape: &Shape) -> Result<Tensor> {
    let reader = Indices { data: data.layout(), indices };
    rearrange(data, shape, |index| reader.slice_element(op.batch_dims, index))
}
