//! Reading the models of other frameworks.

mod onnx;
mod tensorflow;

pub use onnx::{OnnxOptions, onnx_operators};
pub use tensorflow::{TfOptions, tf_operators};
