//! Kernels that move elements to or from looked-up places.

mod gather;
mod indices;
mod remap;
mod scatter;
mod weighted_gather;

pub use gather::Gather;
pub use indices::{IndexedAxis, Indices};
pub use remap::Remap;
pub use scatter::{Combine, Scatter};
pub use weighted_gather::WeightedGather;
