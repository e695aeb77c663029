//! Scatters.

use migraphx_ir::op::{ScatterElements, ScatterNd, UpdateSlice, resolve_axis};
use migraphx_ir::{Binary, Result, Scalar, Tensor, bail};

use crate::functions::binary;
use crate::indexing::{Indices, advance, offset};

/// A copy of the data with each update combined into the element that `target` gives for its index.
fn scatter(
    inputs: &[Tensor],
    combine: Option<Binary>,
    target: impl Fn(&Indices, &[usize]) -> Result<Option<usize>>,
) -> Result<Tensor> {
    let (data, updates, dtype) = (&inputs[0], &inputs[2], inputs[0].dtype());
    let mut result = data.copy_as(&data.shape().like(data.shape().dims().to_vec()))?;
    let layout = result.layout().clone();
    let (reader, size) = (Indices { data: &layout, indices: &inputs[1] }, dtype.size());
    let (to, from) = (result.bytes_mut()?, updates.bytes()?);
    let mut index = vec![0; updates.lens().len()];
    for _ in 0..updates.layout().elements() {
        if let Some(at) = target(&reader, &index)? {
            let update = Scalar::read(dtype, from, offset(&index, &updates.layout().strides));
            let value = combine.map_or(update, |op| binary(op, Scalar::read(dtype, to, at), update));
            to[at * size..][..size].copy_from_slice(&value.to_bits(dtype).to_le_bytes()[..size]);
        }
        advance(&mut index, updates.lens());
    }
    Ok(result)
}

pub(crate) fn scatter_elements(op: &ScatterElements, inputs: &[Tensor]) -> Result<Tensor> {
    let axis = resolve_axis(op.axis, inputs[0].lens().len())?;
    scatter(inputs, op.combine, |reader, index| match reader.element(axis, index) {
        Err(_) if op.skip_out_of_bounds => Ok(None),
        at => at.map(Some),
    })
}

pub(crate) fn scatter_nd(op: &ScatterNd, inputs: &[Tensor]) -> Result<Tensor> {
    scatter(inputs, op.combine, |reader, index| reader.slice_element(0, index).map(Some))
}

pub(crate) fn update_slice(op: &UpdateSlice, inputs: &[Tensor]) -> Result<Tensor> {
    let starts: Vec<i128> = inputs[1].scalars()?.map(Scalar::to_i128).collect();
    let (len, count) = (inputs[0].lens()[op.axis], inputs[2].lens()[op.axis] as i128);
    let ends = starts.iter().filter(|_| count > 0).flat_map(|&start| [start, start + count - 1]);
    if let Some(index) = ends.into_iter().find(|index| !(0..len as i128).contains(index)) {
        bail!(Invalid, "index {index} is out of range for an axis of length {len}");
    }
    scatter(inputs, None, |reader, index| {
        let strides = &reader.data.strides;
        Ok(Some(offset(index, strides) + starts[index[0]] as usize * strides[op.axis]))
    })?
    .to_standard()
}
