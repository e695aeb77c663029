//! Element types as C numbers them, which is not how programs and files do.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use migraphx::DType;

use crate::pointers::enum_value;
use crate::status::{Result, bad_parameter};

/// The type of a tensor's elements.
#[repr(C)]
pub enum migraphx_shape_datatype_t {
    migraphx_shape_tuple_type = 0,
    migraphx_shape_fp4x2_type = 1,
    migraphx_shape_bool_type = 2,
    migraphx_shape_half_type = 3,
    migraphx_shape_float_type = 4,
    migraphx_shape_double_type = 5,
    migraphx_shape_uint8_type = 6,
    migraphx_shape_int8_type = 7,
    migraphx_shape_uint16_type = 8,
    migraphx_shape_int16_type = 9,
    migraphx_shape_int32_type = 10,
    migraphx_shape_int64_type = 11,
    migraphx_shape_uint32_type = 12,
    migraphx_shape_uint64_type = 13,
    migraphx_shape_fp8e4m3fnuz_type = 14,
    migraphx_shape_fp8e4m3fn_type = 15,
    migraphx_shape_fp8e5m2_type = 16,
    migraphx_shape_bf16_type = 17,
    migraphx_shape_fp8e5m2fnuz_type = 18,
}

impl From<DType> for migraphx_shape_datatype_t {
    fn from(dtype: DType) -> Self {
        match dtype {
            DType::Tuple => Self::migraphx_shape_tuple_type,
            DType::Fp4x2 => Self::migraphx_shape_fp4x2_type,
            DType::Bool => Self::migraphx_shape_bool_type,
            DType::F16 => Self::migraphx_shape_half_type,
            DType::F32 => Self::migraphx_shape_float_type,
            DType::F64 => Self::migraphx_shape_double_type,
            DType::U8 => Self::migraphx_shape_uint8_type,
            DType::I8 => Self::migraphx_shape_int8_type,
            DType::U16 => Self::migraphx_shape_uint16_type,
            DType::I16 => Self::migraphx_shape_int16_type,
            DType::I32 => Self::migraphx_shape_int32_type,
            DType::I64 => Self::migraphx_shape_int64_type,
            DType::U32 => Self::migraphx_shape_uint32_type,
            DType::U64 => Self::migraphx_shape_uint64_type,
            DType::F8E4M3Fnuz => Self::migraphx_shape_fp8e4m3fnuz_type,
            DType::F8E4M3Fn => Self::migraphx_shape_fp8e4m3fn_type,
            DType::F8E5M2 => Self::migraphx_shape_fp8e5m2_type,
            DType::BF16 => Self::migraphx_shape_bf16_type,
            DType::F8E5M2Fnuz => Self::migraphx_shape_fp8e5m2fnuz_type,
        }
    }
}

/// Reads a type that C passed. It arrives as `MaybeUninit` because C may pass any integer.
///
/// # Safety
/// `given` holds an integer.
pub(crate) unsafe fn element_type(given: MaybeUninit<migraphx_shape_datatype_t>) -> Result<DType> {
    // SAFETY: the caller's promise.
    let code = unsafe { enum_value(given) };
    match DType::ALL.iter().find(|&&dtype| migraphx_shape_datatype_t::from(dtype) as c_int == code) {
        Some(DType::Tuple) => Err(bad_parameter("type", "A tuple is not an element type")),
        Some(&dtype) => Ok(dtype),
        None => Err(bad_parameter("type", format!("Unknown type {code}"))),
    }
}
