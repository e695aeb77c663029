//! Reads models into [`Module`](migraphx_ir::Module)s.
//!
//! ONNX operators mean what the ONNX specification says for the model's opset. Nothing is optimised here, but
//! arithmetic on sizes is folded, because shapes depend on it. The result owns its weights.
//!
//! This crate may depend on `ir`, `reference` and `system`.

pub mod builder;
pub mod composite;

pub mod onnx;
mod protobuf;
pub mod tensorflow;

pub use onnx::description::{DeclaredDim, Description, Metadata};
pub use protobuf::Source;

/// A model that has been read.
pub struct Model {
    /// Its graph.
    pub module: migraphx_ir::Module,
    /// The names of its results.
    pub output_names: Vec<String>,
    /// The inputs that the model gives a default, which became a constant.
    pub constant_inputs: Vec<String>,
    /// What else it declares.
    pub description: Description,
}
