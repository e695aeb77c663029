//! Reading the models of other frameworks.

mod description;
mod onnx;
mod tensorflow;

pub use description::{nearest_name, suggestion};
pub use onnx::{OnnxOptions, onnx_operators};
pub use tensorflow::{TfOptions, tf_operators};
