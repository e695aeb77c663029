//! The target contract, size binding and memory planning.
//!
//! A [`Backend`] prepares a module once, whatever its sizes, and makes an immutable [`Plan`] for each set of
//! sizes that is run. [`Executable`] drives both, so a back end plans only modules whose sizes are all known.
//! It runs control operators itself, and hands the back end each stretch between them as a module of its own.
//!
//! This crate may depend on `ir` alone.

mod arena;
mod backend;
mod custom;
mod executable;
mod gemm;
mod memory;
mod observer;
mod pool;
mod routine;
mod signature;
mod staging;
mod stretch;

pub use arena::ARENA_ALIGNMENT;
pub use backend::{Backend, CompileOptions, Kernel, Plan, Planner, RunOptions, Stream};
pub use executable::{Executable, Lookup, output_parameter_name};
pub use gemm::{Gemm, Matrices};
pub use memory::{Location, MemoryPlan, Place};
pub use observer::{Observer, Stage};
pub use pool::{HostOutput, Pool};
pub use signature::Signature;
