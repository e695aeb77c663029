//! Timing a program's instructions, and the candidate kernels in benchmark dumps.

mod perf;
mod tune;
mod work;

pub use perf::{InstructionTime, PerfReport};
pub use tune::{TuneOptions, tune_dumps};
pub use work::Work;
