//! Products on the instructions that take several narrow terms at once: of 8-bit integers, whose sums are exact on every
//! instruction set, and of bf16, whose sums are floats.

mod chain;
mod epilogue;
mod multiply;
mod product;
mod residuals;
mod weights;
#[cfg(target_arch = "x86_64")]
mod winograd;

#[cfg(target_arch = "x86_64")]
pub(crate) use multiply::{GROUP, PANEL, amx, may_use_tiles};
pub(crate) use product::LowPrecisionGemm;
pub(crate) use weights::{LowPrecisionPacking, LowPrecisionWeights};
pub use weights::{PackedLowPrecision, PlainLayout};
#[cfg(target_arch = "x86_64")]
pub(crate) use winograd::IntegerWinograd;
