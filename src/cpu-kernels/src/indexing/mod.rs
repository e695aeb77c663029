//! Kernels that move elements to or from looked-up places.

mod consecutive_places;
mod gather;
mod indices;
mod remap;
mod scatter;
mod update_slice;
mod weighted_gather;

pub use gather::Gather;
pub use indices::{IndexedAxis, Indices};
pub use remap::Remap;
pub use scatter::{Combine, Scatter};
pub use update_slice::UpdateSlice;
pub(crate) use update_slice::checked_start;
pub use weighted_gather::WeightedGather;
