//! MXFP4: 4-bit floats in blocks that share a power of two, as the OCP Microscaling specification has it.

use migraphx_ir::op::{BitCast, resolve_axis};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Reduction, Result, Unary, bail};

use crate::builder::{Frontend, Shorthand};
use crate::composite::Granularity;
use crate::onnx::ops::quantization::to_nibble;
use crate::onnx::ops::{Node, Outputs, Table, one};
use crate::onnx::tensor::Nibble;

/// The float scale of each block of `size` along `axis`: its largest magnitude's power of two, over FP4's own.
fn block_scales(node: &mut Node, x: InsId, axis: usize, size: usize) -> Result<InsId> {
    const EXPONENT_BITS: i32 = 0x7f80_0000;
    let dims = node.dims_of(x);
    let blocks = dims[axis].div_ceil(&size.into());
    let padded = node.pad_axis(x, axis, [Dim::ZERO, &blocks * size - &dims[axis]], 0.0)?;
    let blocked =
        node.reshape(padded, &[&dims[..axis], &[blocks, size.into()], &dims[axis + 1..]].concat())?;
    let largest = node
        .add(Unary::Abs, &[blocked])
        .and_then(|sizes| node.reduce_squeezed(Reduction::Max, sizes, &[axis + 1]))?;
    let bits = node
        .add(BitCast { target_type: DType::I32 }, &[largest])
        .and_then(|bits| node.with_constant(Binary::BitwiseAnd, bits, EXPONENT_BITS))?;
    let scale =
        node.add(BitCast { target_type: DType::F32 }, &[bits]).and_then(|power| node.mul(power, 0.25))?;
    node.maximum(scale, f64::from(f32::MIN_POSITIVE))
}

fn block_size(node: &Node, name: &str) -> Result<usize> {
    if node.attribute(name).is_some() { node.positive(name) } else { Ok(32) }
}

fn dynamic_scale(node: &mut Node) -> Outputs {
    let plain = node.text("scale_selection_method", "floor")? == "floor"
        && node.text("zero_point_selection_method", "None")? == "None";
    if !plain || Nibble::of(node.int("output_dtype", 23)?) != Some(Nibble::Float) {
        bail!(Unsupported, "only FLOAT4E2M1 with the floor method and no zero point is supported");
    }
    let x = node.cast(node.input(0)?, DType::F32)?;
    let scales = block_scales(
        node,
        x,
        resolve_axis(node.int("group_dim", -1)?, node.rank_of(x))?,
        block_size(node, "group_size")?,
    )?;
    one(node.cast(scales, node.dtype_of(node.input(0)?)))
}

fn round_trip(node: &mut Node) -> Outputs {
    if node.text("element_dtype", "fp4_e2m1")? != "fp4_e2m1" || node.int("rounding_mode", 2)? != 2 {
        bail!(Unsupported, "only fp4_e2m1 with rounding to even is supported");
    }
    let (x, size) = (node.cast(node.input(0)?, DType::F32)?, block_size(node, "block_size")?);
    let axis = node.axis(x, 1)?;
    let scales = block_scales(node, x, axis, size)?;
    let scales = Granularity { axis: axis as i64, block_size: size }.align(node.graph(), scales, x)?;
    let quantized = node
        .div(x, scales)
        .and_then(|ratio| to_nibble(node, ratio, Nibble::Float))
        .and_then(|quantized| node.cast(quantized, DType::F32))?;
    one(node.mul(quantized, scales).and_then(|y| node.cast(y, node.dtype_of(node.input(0)?))))
}

pub(in crate::onnx::ops) const TABLE: Table =
    &[("DynamicScale", dynamic_scale), ("MXFixNeuron", round_trip), ("MXQuantizeDequantize", round_trip)];
