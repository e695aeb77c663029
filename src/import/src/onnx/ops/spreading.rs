//! Operators that spread windows back out: the inverses of convolution and pooling.

use migraphx_ir::op::{Convolution, PaddingMode, Reverse, ScatterElements};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Result, bail, ensure};

use super::window::{convolution_of, placement, with_bias};
use super::{Node, Outputs, Table, one};
use crate::graph_builder::Host;
use crate::shorthand::Shorthand;

/// `w` with `dilation - 1` zeros between its elements on `axis`.
fn dilated(node: &mut Node, w: InsId, axis: usize, dilation: usize) -> Result<InsId> {
    let mut dims = node.dims_of(w);
    let spaced = node
        .unsqueeze(w, axis as i64 + 1)
        .and_then(|w| node.pad_axis(w, axis + 1, [Dim::ZERO, Dim::from(dilation) - 1], 0.0))?;
    dims[axis] = &dims[axis] * dilation;
    let spaced = node.reshape(spaced, &dims)?;
    node.slice(spaced, axis, 0, &dims[axis] - dilation + 1)
}

/// The transposed convolution with nothing cropped, and perhaps zeros after its end.
///
/// Outputs a stride apart use the same taps, so each such phase is an ordinary convolution, and all of them one
/// with more channels. That wastes no work on zeros and runs on the fast kernels.
fn spread(node: &mut Node, x: InsId, mut w: InsId, op: &Convolution) -> Result<InsId> {
    let (dims, groups, axes) = (node.dims_of(w), Dim::from(op.group), op.stride.len());
    let (channels, filters) = (dims[0].div_floor(&groups), dims[1].clone());
    let mut plain = Convolution {
        stride: vec![1; axes],
        padding: Vec::new(),
        padding_mode: PaddingMode::Explicit,
        ..op.clone()
    };
    let (mut taps, phases) = (Vec::new(), Vec::from_iter(op.stride.iter().map(|&stride| Dim::from(stride))));
    for (axis, stride) in phases.iter().enumerate() {
        if !stride.is(1) {
            w = dilated(node, w, 2 + axis, std::mem::replace(&mut plain.dilation[axis], 1))?;
        }
        let len = node.dims_of(w)[2 + axis].clone();
        let Some(count @ 1..) = len.div_ceil(stride).as_usize() else {
            bail!(Unsupported, "the kernel must have a fixed size")
        };
        w = node.pad_axis(w, 2 + axis, [Dim::ZERO, stride * count - len], 0.0)?;
        plain.padding.push((count - 1).saturating_mul(plain.dilation[axis]));
        taps.push(Dim::from(count));
    }
    // [group, channel, filter, (tap, phase)…] becomes [(group, phase…, filter), channel, tap…].
    let pairs = taps.iter().zip(&phases).flat_map(|(taps, phases)| [taps.clone(), phases.clone()]);
    let w = node.reshape(
        w,
        &Vec::from_iter([groups.clone(), channels.clone(), filters.clone()].into_iter().chain(pairs)),
    )?;
    let every_other = |first: usize| (first..).step_by(2).take(axes);
    let w = node.transpose(
        w,
        &Vec::from_iter([0].into_iter().chain(every_other(4)).chain([2, 1]).chain(every_other(3))),
    )?;
    let w = node.reshape(w, &[vec![&groups * Dim::product(&phases) * &filters, channels], taps].concat())?;
    let w = node.add(Reverse { axes: (2..2 + axes as i64).collect() }, &[w])?;
    let y = node.add(plain, &[x, w])?;
    // [image, group, phase…, filter, place…] becomes channels-last [image, (place, phase)…, (group, filter)].
    let (batch, places) = (node.dims_of(y)[0].clone(), node.dims_of(y).split_off(2));
    let y = node.reshape(
        y,
        &[&[batch.clone(), groups.clone()], &phases[..], std::slice::from_ref(&filters), &places].concat(),
    )?;
    let interleaved = (0..axes).flat_map(|axis| [3 + axes + axis, 2 + axis]);
    let y = node.transpose(y, &Vec::from_iter([0].into_iter().chain(interleaved).chain([1, 2 + axes])))?;
    let spatial = places.iter().zip(&phases).map(|(places, phases)| places * phases);
    let y = node.reshape(y, &Vec::from_iter([batch].into_iter().chain(spatial).chain([groups * filters])))?;
    node.move_axis(y, 1 + axes, 1)
}

fn conv_transpose(node: &mut Node) -> Outputs {
    let (x, w) = (node.input(0)?, node.input(1)?);
    let (op, dims, kernel) = (convolution_of(node, x)?, node.dims_of(x), node.dims_of(w));
    let axes = op.stride.len();
    ensure!(kernel.len() == dims.len(), "input {dims:?} and weights {kernel:?} need one rank");
    ensure!(
        op.stride.iter().chain(&op.dilation).all(|&step| step > 0),
        "strides and dilations must be positive"
    );
    let extra = node.counts("output_padding")?.filter(|extra| !extra.is_empty()).unwrap_or(vec![0; axes]);
    let wanted = node.counts("output_shape")?.filter(|wanted| !wanted.is_empty());
    ensure!(
        extra.len() == axes && wanted.as_ref().is_none_or(|wanted| wanted.len() >= axes),
        "an attribute does not cover the {axes} spatial axes"
    );
    let mut y = spread(node, x, w, &op)?;
    for axis in 0..axes {
        let full = (&dims[2 + axis] - 1) * op.stride[axis]
            + (&kernel[2 + axis] - 1) * op.dilation[axis]
            + 1
            + extra[axis];
        let same = (op.padding_mode != PaddingMode::Explicit).then(|| &dims[2 + axis] * op.stride[axis]);
        let (begin, len) =
            match wanted.as_ref().map(|wanted| Dim::from(wanted[wanted.len() - axes + axis])).or(same) {
                Some(len) => {
                    let odd_first = i64::from(op.padding_mode != PaddingMode::SameUpper);
                    (((full - &len).greater(&Dim::ZERO) + odd_first).div_floor(&2.into()), len)
                }
                None => (op.padding[axis].into(), full - op.padding[axis] - op.padding[axes + axis]),
            };
        let end = &begin + len - &node.dims_of(y)[2 + axis];
        y = node.pad_axis(y, 2 + axis, [-&begin, end], 0.0)?;
    }
    one(with_bias(node, y, 2))
}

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

pub(super) const TABLE: Table =
    &[("Col2Im", col2im), ("ConvTranspose", conv_transpose), ("MaxUnpool", max_unpool)];
