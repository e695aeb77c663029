//! Operators that are built from the IR's, with typed options.
//!
//! Each front end (ONNX, TensorFlow, MIGraphX's named operators and its macros) reads its own attributes and calls
//! these, so an operator's meaning is written once. Unless it says otherwise, a composite means what the ONNX
//! operator of the same name does.

mod activation;
mod axes;
mod einsum;
mod gemm;
mod normalization;
mod quantization;
mod recurrent;
mod resize;
mod rotary;
mod selection;
mod shape;
mod slicing;
mod transposed_convolution;

pub use activation::{Activation, clip, split_gelu};
pub use axes::Axes;
pub use einsum::einsum;
pub use gemm::Gemm;
pub use normalization::{BatchNorm, Lrn, add_bias, mean_variance_norm, moments, per_channel, scale_channels};
pub use quantization::{Granularity, centered, round_to};
pub use recurrent::{Cell, Direction, Recurrent};
pub use resize::{AspectRatio, CoordinateTransform, Filter, NearestMode, OutputSize, Resize};
pub use rotary::rotate;
pub use selection::{along_optional_axis, one_hot, unique};
pub use shape::{expand, repeat_each, reshape, split, tile};
pub use slicing::{range, slice_axis};
pub use transposed_convolution::ConvTranspose;

/// The member of `known`, such as [`Filter::NAMES`], that the attribute `key` names with `name`.
pub fn choose<T: Copy>(key: &str, name: &str, known: &[(&str, T)]) -> migraphx_ir::Result<T> {
    if let Some(&(_, value)) = known.iter().find(|(known, _)| *known == name) {
        return Ok(value);
    }
    let names: Vec<&str> = known.iter().map(|(name, _)| *name).collect();
    migraphx_ir::bail!(Invalid, "{key} \"{name}\" is not one of {}", names.join(", "))
}
