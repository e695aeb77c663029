//! The geometry of sliding windows.

use std::ops::Range;

/// The most spatial axes of a convolution or pooling.
pub(crate) const SPATIAL_AXES: usize = 3;

/// Tap `k` of output `o` reads input `o * stride + k * dilation - pad_begin`, where that exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowAxis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pad_begin: usize,
    pub pad_end: usize,
}

impl WindowAxis {
    const UNIT: WindowAxis =
        WindowAxis { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, pad_begin: 0, pad_end: 0 };

    /// `axes` with unit axes in front.
    pub(crate) fn in_three_dimensions(axes: &[WindowAxis]) -> [WindowAxis; SPATIAL_AXES] {
        let mut all = [WindowAxis::UNIT; SPATIAL_AXES];
        all[SPATIAL_AXES - axes.len()..].copy_from_slice(axes);
        all
    }

    /// The inputs from a window's first tap to its last.
    pub(crate) fn extent(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// The input that a tap reads. One before the input wraps to a huge number.
    #[inline(always)]
    pub(crate) fn position(&self, output: usize, tap: usize) -> usize {
        (output * self.stride + tap * self.dilation).wrapping_sub(self.pad_begin)
    }

    /// The taps of `output` that fall on the input.
    #[inline(always)]
    pub(crate) fn taps(&self, output: usize) -> Range<usize> {
        self.taps_before(output, self.pad_begin)..self.taps_before(output, self.pad_begin + self.input)
    }

    /// How many taps of `output` fall before `limit`, counted from the start of the padding.
    #[inline(always)]
    pub(crate) fn taps_before(&self, output: usize, limit: usize) -> usize {
        let room = limit.saturating_sub(output * self.stride);
        self.kernel.min(if self.dilation == 1 { room } else { room.div_ceil(self.dilation) })
    }
}

/// The sizes of a convolution's weights. None is 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilterShape {
    pub groups: usize,
    /// Output channels, over all groups.
    pub filters: usize,
    /// Input channels in one group.
    pub channels: usize,
    pub kernel: Vec<usize>,
}

/// `[batch, spatial.., channels]`.
pub(crate) fn image_lens(
    batch: usize,
    spatial: impl IntoIterator<Item = usize>,
    channels: usize,
) -> Vec<usize> {
    [batch].into_iter().chain(spatial).chain([channels]).collect()
}
