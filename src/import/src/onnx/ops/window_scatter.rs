//! Col2Im and MaxUnpool, which put the elements of windows back into an image.

use migraphx_ir::op::{ScatterElements, WeightedGather};
use migraphx_ir::{Builder, DType, Dim, ensure};

use super::window::placement;
use super::{Node, Outputs, Table, one};
use crate::builder::{Frontend, Shorthand};

fn col2im(node: &mut Node) -> Outputs {
    let x = node.input(0)?;
    let mut sizes = |index: usize| node.lengths(node.input(index)?);
    let (image, block) = (sizes(1)?, sizes(2)?);
    let ([batch, rows, _], axes) = (node.dims(x, "the input")?, image.len());
    ensure!(block.len() == axes, "image_shape and block_shape differ in length");
    let places = placement(node, axes)?;
    // For each pixel, the elements of the windows that cover it, as [candidates…, pixel…]. The others get -1.
    let (mut element, mut window) = (node.scalar(DType::I64, 0)?, node.scalar(DType::I64, 0)?);
    let (mut covers, mut windows) = (node.scalar(DType::Bool, 1)?, Dim::ONE);
    for axis in 0..axes {
        let (stride, dilation) = (Dim::from(places.stride[axis]), Dim::from(places.dilation[axis]));
        let padded = &image[axis] + places.padding[axis] + places.padding[axes + axis];
        let positions = (padded - (&block[axis] - 1) * &dilation - 1).div_floor(&stride) + 1;
        // Without dilation, the elements that can fall on one pixel are a stride apart in the block.
        let step = if dilation.is(1) { stride.clone() } else { Dim::ONE };
        let candidates =
            node.iota(DType::I64, &(&block[axis] + &step - 1).div_floor(&step), 2 * axes - 1 - axis)?;
        let pixel = node.iota(DType::I64, &image[axis], axes - 1 - axis)?;
        let pixel = node.plus(pixel, Dim::from(places.padding[axis]))?;
        let tap = node.modulo(pixel, &step).and_then(|first| node.affine(candidates, &step, first))?;
        let corner = node.affine(tap, -&dilation, pixel)?;
        let position =
            node.div(corner, &stride).and_then(|position| node.clamp(position, 0.0, &positions - 1))?;
        let is_aligned = node.mul(position, &stride).and_then(|start| node.equal(start, corner))?;
        let exists = node.less(tap, &block[axis]).and_then(|exists| node.and(exists, is_aligned))?;
        covers = node.and(covers, exists)?;
        (element, window) =
            (node.affine(element, &block[axis], tap)?, node.affine(window, &positions, position)?);
        windows = windows * positions;
    }
    let sources =
        node.affine(element, &windows, window).and_then(|index| node.where_(covers, index, -1.0))?;
    let matrix = [Dim::product(&node.dims_of(sources)[..axes]), Dim::product(&image)];
    let planes = [batch, rows.div_floor(&Dim::product(&block))];
    let dtype = node.dtype_of(x);
    let summed = if dtype == DType::Bool { node.cast(x, DType::I32)? } else { node.widen(x)? };
    let inputs = [
        node.reshape(summed, &[&planes[..], &[Dim::product(&block) * windows]].concat())?,
        node.reshape(sources, &matrix)?,
        node.full(node.dtype_of(summed), &matrix, 1.0)?,
    ];
    let sums = node.add(WeightedGather { axis: 2 }, &inputs)?;
    one(node.reshape(sums, &[&planes[..], &image].concat()).and_then(|y| node.cast(y, dtype)))
}

fn max_unpool(node: &mut Node) -> Outputs {
    let (x, kernel) = (node.input(0)?, node.counts("kernel_shape")?.unwrap_or_default());
    let (mut dims, places) = (node.dims_of(x), placement(node, kernel.len())?);
    ensure!(dims.len() == kernel.len() + 2, "kernel_shape does not cover the spatial axes of {dims:?}");
    for (axis, len) in dims[2..].iter_mut().enumerate() {
        *len = (&*len - 1) * places.stride[axis] + kernel[axis]
            - places.padding[axis]
            - places.padding[kernel.len() + axis];
    }
    let dims = node.optional_input(2).map_or(Ok(dims), |wanted| node.lengths(wanted))?;
    let operands = [
        node.full(node.dtype_of(x), &[Dim::product(&dims)], 0.0)?,
        node.flatten(node.input(1)?)?,
        node.flatten(x)?,
    ];
    let y = node.add(ScatterElements { combine: None, axis: 0, skip_out_of_bounds: false }, &operands)?;
    one(node.reshape(y, &dims))
}

pub(super) const TABLE: Table = &[("Col2Im", col2im), ("MaxUnpool", max_unpool)];
