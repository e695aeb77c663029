//! Products of 8-bit integers. Their sums are exact on every instruction set.

mod chain;
mod epilogue;
mod multiply;
mod product;
mod residuals;
mod weights;
#[cfg(target_arch = "x86_64")]
mod winograd;

pub(crate) use product::IntegerGemm;
pub use weights::{Int8Layout, PackedInt8};
pub(crate) use weights::{Int8Packing, Int8Weights};
#[cfg(target_arch = "x86_64")]
pub(crate) use winograd::IntegerWinograd;
