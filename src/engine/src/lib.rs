//! An inference compiler and runtime for ONNX models.
//!
//! ```no_run
//! use migraphx::{Arguments, CompileOptions, OnnxOptions, Program, Target, Tensor};
//!
//! # fn main() -> migraphx::Result<()> {
//! let mut program = Program::parse_onnx("model.onnx", &OnnxOptions::default())?;
//! program.compile(Target::Cpu, &CompileOptions::default())?;
//! let mut arguments = Arguments::new();
//! arguments.insert("x", Tensor::from_slice(&[1, 3], &[0.5f32, 1.0, 2.0])?);
//! let results = program.run(&arguments)?;
//! println!("{:?}", results[0].as_slice::<f32>()?);
//! # Ok(())
//! # }
//! ```
//!
//! This crate is public, as `migraphx-generate` is, and the only one that names targets. It wraps the types of the
//! others, so that they stay free to change.

#![warn(missing_docs)]

pub mod decoder;
mod equality;
mod files;
mod generate;
#[doc(hidden)]
pub mod graph;
mod import;
pub mod log;
mod page;
mod precision;
mod program;
mod quantize;
mod reference_target;
mod run;
mod session;
mod shape;
mod target;
mod tensor;
mod timing;
mod trace;
mod verify;

pub use files::FileFormat;
pub use generate::InputOptions;
pub use import::{OnnxOptions, TfOptions, onnx_operators, tf_operators};
#[doc(hidden)]
pub use import::{nearest_name, suggestion};
pub use migraphx_gpu::{GpuReport, VendorReport, survey_gpus};
pub use migraphx_import::Metadata;
#[doc(hidden)]
pub use migraphx_ir::printable;
pub use migraphx_ir::{DType, Element, Error, ErrorKind, Layout, Result, format_g};
pub use migraphx_runtime::Cancellation;
pub use migraphx_system::folders::add_package_folder;
pub use precision::Precision;
pub use program::Program;
pub use quantize::{Candidate, PrecisionOptions, PrecisionReport};
pub use run::{Arguments, RunOptions};
pub use session::{Session, SessionOptions};
pub use shape::{Dimension, Shape};
pub use target::{CompileOptions, Target};
pub use tensor::Tensor;
pub use timing::{InstructionTime, PerfReport, TuneOptions, Work, tune_dumps};
pub use trace::{TraceEvent, TraceFilter};
pub use verify::{Comparison, Difference, Layer, LayerReport, Statistics, Tolerance};

/// This library's own release, which is not the interface level that `version.h` reports.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The interface level and this release, as the four parts of `version.h` spell them.
pub const INTERFACE_VERSION: &str = concat!("2.18.0.migraphx-rs-", env!("CARGO_PKG_VERSION"));

/// Makes `cargo test` run the examples of the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
