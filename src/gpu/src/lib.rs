//! The gpu target: lowering, kernel choice and execution.
//!
//! Each part uses only those above it:
//!
//! | Part | Job |
//! |---|---|
//! | `driver` | The two vendors' bindings, behind one trait |
//! | `device` | A card's memory and copies, apart from any program |
//! | `cache` | Binaries and tuning results: in a saved program, in the process and on disk |
//! | `run` | One run's stream, scratch memory and transfers, and what all runs of a program share |
//! | `compile` | Weights on the device, instructions as problems, and kernels from their source |
//! | `plan` | A segment's kernels with the place of every buffer, and their launch |
//! | `tuning` | Choosing among a problem's solutions by their time |
//! | `planner`, `backend` | What the runtime calls |
//!
//! Invariants:
//! - Nothing of a vendor is linked. The driver and the run-time compiler are loaded when a program is first compiled.
//! - A plan is immutable. A run borrows scratch, which is lent again only in stream order or once that run is done.
//!
//! This crate may depend on `system`, `ir`, `cpu-kernels` (for its thread pool), `reference`, `runtime`, `formats`,
//! `passes` and `gpu-codegen`.

mod backend;
mod cache;
mod compile;
mod device;
mod driver;
mod options;
mod plan;
mod planner;
mod run;
mod settings;
#[cfg(test)]
mod tests;
mod tuning;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use crate::backend::GpuBackend;
pub use crate::cache::problems::parse as read_problem_cache;
pub use crate::device::{GpuDevice, GpuReport, VendorReport, survey_gpus};
pub use crate::options::parse_options;
pub use crate::settings::Sampling;

/// No invariant here spans a panic, so a poisoned lock is as good as any.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
