//! Kernels that move elements to or from looked-up places.

mod gather;
mod indices;
mod remap;
mod scatter;

pub use gather::Gather;
pub use indices::{IndexedAxis, Indices};
pub use remap::Remap;
pub use scatter::{Combine, Scatter};
