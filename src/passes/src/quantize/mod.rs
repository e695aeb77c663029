//! Lowers a module's precision. Parameters and results keep their types.

mod calibration;
mod eight_bit;
mod float;
mod four_bit;
mod kept;
mod range;
mod weight_rounding;

pub use calibration::Calibration;
pub use eight_bit::{EightBits, quantize_products};
pub use float::quantize_float;
pub use four_bit::quantize_int4_weights;
pub use kept::{Selection, mark_layer};
