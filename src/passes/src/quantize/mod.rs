//! Lowers a module's precision. Parameters and results keep their types.

mod boxes;
mod calibration;
mod eight_bit;
mod float;
mod four_bit;
mod range;
mod scaled_value;
mod selection;
mod weight_rounding;

pub use calibration::Calibration;
pub use eight_bit::quantize_products;
pub use float::quantize_float;
pub use four_bit::quantize_int4_weights;
pub use scaled_value::ScaledValue;
pub use selection::{Selection, mark_layer};
pub use weight_rounding::EightBits;
