//! Kernels that combine the pixels of a window or a region.

mod planar;
mod roi_align;
mod scalar;
mod vector;

pub use roi_align::RoiAlign;
pub use scalar::{ScalarPooling, ScalarPoolingMode};
pub use vector::Pooling;

use crate::window::WindowAxis;

/// How a window is combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolingMode {
    /// Padding is ignored, and NaN wins.
    Max,
    /// A window with nothing to count gives 0.
    Average {
        /// Whether the divisor counts taps in the padding.
        counts_padding: bool,
    },
}

impl PoolingMode {
    /// How many taps of the window at `output` count in an average.
    #[inline(always)]
    fn counted_taps(self, axis: &WindowAxis, output: usize) -> usize {
        if self == (Self::Average { counts_padding: true }) {
            axis.taps_before(output, axis.pad_begin + axis.input + axis.pad_end)
        } else {
            axis.taps(output).len()
        }
    }
}
