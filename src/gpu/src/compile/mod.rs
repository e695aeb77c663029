//! From a segment to kernels that are loaded: its weights, its problems and their binaries.

pub mod background;
pub mod concats;
pub mod groups;
pub mod kernels;
pub mod lowering;
mod moments;
pub mod parallel;
pub mod progress;
pub mod weights;
