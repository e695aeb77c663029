//! Col2Im and MaxUnpool, which scatter the elements of windows back into an image.

use migraphx_ir::op::ScatterElements;
use migraphx_ir::{Binary, Builder, DType, Dim, ensure};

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
    // Each element's index in the padded image, as [block…, position…].
    let (mut index, mut padded) = (node.scalar(DType::I64, 0)?, Vec::new());
    for axis in 0..axes {
        let (stride, dilation) = (Dim::from(places.stride[axis]), Dim::from(places.dilation[axis]));
        padded.push(&image[axis] + places.padding[axis] + places.padding[axes + axis]);
        let positions = (&padded[axis] - (&block[axis] - 1) * &dilation - 1).div_floor(&stride) + 1;
        let (tap, position) = (
            node.iota(DType::I64, &block[axis], 2 * axes - 1 - axis)?,
            node.iota(DType::I64, &positions, axes - 1 - axis)?,
        );
        let place = node.mul(position, stride).and_then(|corner| node.affine(tap, dilation, corner))?;
        index = node.affine(index, &padded[axis], place)?;
    }
    let planes = [batch, rows.div_floor(&Dim::product(&block))];
    let flat = [&planes[..], &[node.shape_of(index).elements()]].concat();
    let blank = node.full(node.dtype_of(x), &[&planes[..], &[Dim::product(&padded)]].concat(), 0.0)?;
    let operands =
        [blank, node.flatten(index).and_then(|index| node.broadcast(index, &flat))?, node.reshape(x, &flat)?];
    let sums = node
        .add(ScatterElements { combine: Some(Binary::Add), axis: 2, skip_out_of_bounds: false }, &operands)?;
    let y = node.reshape(sums, &[&planes[..], &padded].concat())?;
    one((0..axes).try_fold(y, |y, axis| {
        node.slice(y, 2 + axis, places.padding[axis], &image[axis] + places.padding[axis])
    }))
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
