//! Kernels whose work is to find the right element.
//!
//! A bad index is reported through the run's `Status`. For a caller who does not wait to hear of it, the elements that
//! it stood for are NaN, or 0 where the type has no NaN.

pub(crate) mod constants;
pub(crate) mod movement;
pub(crate) mod pooling_indices;
pub(crate) mod roi_align;
pub(crate) mod row_copies;
pub(crate) mod scatter;
pub(crate) mod update_slice;
pub(crate) mod weighted_gather;

use migraphx_ir::{DType, Scalar};

use crate::Slot;
use crate::source::Pointer;

fn status_pointer() -> Pointer {
    Pointer::new("status", "Status", Slot::Status)
}

/// The bits of an element whose index is bad.
fn invalid_bits(dtype: DType) -> u64 {
    if dtype.is_float() { Scalar::Float(f64::NAN).to_bits(dtype) } else { 0 }
}
