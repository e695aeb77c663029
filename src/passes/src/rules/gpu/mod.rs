//! Rules that pay only with the GPU's kernels.

pub(crate) mod depthwise;
pub(crate) mod epilogues;
pub(crate) mod heads;
pub(crate) mod norms;
pub(crate) mod projection;
pub(crate) mod resampling;
pub(crate) mod shuffle;
pub(crate) mod upsampling;
