//! Kernels that sort, select, or go through a tensor in order.
//!
//! Where the data decides the number of results, the rest of the output is set to zero. A kernel with several results
//! is told how many bytes into its output each one starts.

mod extreme;
mod non_max_suppression;
mod non_zero;
mod sample;
mod scan;
mod top_k;
mod trees;
mod unique;

pub use extreme::Extreme;
pub use non_max_suppression::NonMaxSuppression;
pub use non_zero::NonZero;
pub use sample::Sample;
pub use scan::{Accumulation, Iota, Scan, ScanOp};
pub use top_k::TopK;
pub use trees::{Aggregate, TreeEnsemble};
pub use unique::UniqueRows;
