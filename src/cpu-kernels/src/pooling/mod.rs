//! Kernels that combine the pixels of a window or a region.

mod roi_align;
mod scalar;
mod vector;

pub use roi_align::RoiAlign;
pub use scalar::{ScalarPooling, ScalarPoolingMode};
pub use vector::{Pooling, PoolingMode};
