//! Simplification, fusion, layout choice and quantization.
//!
//! An optimisation may change rounding, and nothing else: not which outputs a NaN, an infinity or a huge value
//! reaches, and not whether a sum overflows. A rule that cannot promise that declines. Every pass works on symbolic
//! sizes. [`simplify`] treats strides as free to change; [`optimize`] goes on to fix them and to fuse.
//!
//! This crate may depend on `env`, `ir` and `reference`.

mod constants;
mod context;
mod cse;
pub mod decoder;
mod driver;
mod lowering;
mod matching;
mod named;
mod padding;
mod pipeline;
mod quantize;
mod quantized;
mod rules;
mod to_double;

pub use context::{Context, Evaluator};
pub use named::{apply_named, pass_names};
pub use padding::{PaddedModule, pad_length};
pub use pipeline::{Chains, fuse_projections, optimize, optimize_for_gpu, simplify, simplify_for_quantizing};
pub use quantize::*;
pub use to_double::widen_to_double;
