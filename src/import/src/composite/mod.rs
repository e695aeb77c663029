//! Operators that are built from the IR's, with typed options.
//!
//! Each front end (ONNX, TensorFlow, MIGraphX's named operators and its macros) reads its own attributes and calls
//! these, so an operator's meaning is written once. Unless it says otherwise, a composite means what the ONNX
//! operator of the same name does.

mod axes;
mod resize;
mod shape;
mod slicing;

pub use axes::Axes;
pub use resize::{AspectRatio, CoordinateTransform, Filter, NearestMode, OutputSize, Resize};
pub use shape::{expand, reshape, split, tile};
pub use slicing::{range, slice_axis};
