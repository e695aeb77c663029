//! HIP's types and constants, for a build without hip-sys.
//!
//! That crate's build script wants ROCm's headers unless cargo's configuration skips it, and a crate that depends on
//! ours does not inherit that configuration.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals, reason = "these are HIP's names")]

use std::ffi::{c_uint, c_void};

pub type hipStream_t = *mut c_void;
pub type hipEvent_t = *mut c_void;
pub type hipModule_t = *mut c_void;
pub type hipFunction_t = *mut c_void;
pub type hipGraph_t = *mut c_void;
pub type hipGraphNode_t = *mut c_void;
pub type hipGraphExec_t = *mut c_void;
pub type hipUserObject_t = *mut c_void;
pub type hipHostFn_t = Option<unsafe extern "C" fn(*mut c_void)>;
/// We pass an integer in place of this.
pub type hipStreamCaptureStatus = u32;
/// We pass a structure of our own in place of this.
pub type hipPointerAttribute_t = [u64; 4];

pub const hipStreamDefault: c_uint = 0;
pub const hipEventDefault: c_uint = 0;
pub const hipHostMallocPortable: c_uint = 1;
pub const hipHostMallocMapped: c_uint = 2;

/// Declares the members of HIP's enumerations that we use, with a test that hip-sys gives them the same values.
macro_rules! enumerations {
    ($($name:ident { $($member:ident = $value:literal),+ })+) => {
        $(
            #[repr(u32)]
            #[derive(Clone, Copy)]
            #[allow(clippy::enum_variant_names, reason = "these are HIP's names")]
            pub enum $name { $($member = $value),+ }
        )+

        #[cfg(all(test, feature = "hip"))]
        #[test]
        fn enumerations_are_those_of_hip_sys() {
            $($(assert_eq!($name::$member as u32, hip_sys::hiprt::$name::$member as u32);)+)+
        }
    };
}

enumerations! {
    hipError_t { hipErrorOutOfMemory = 2, hipErrorNoDevice = 100, hipErrorInvalidHandle = 400, hipErrorNotReady = 600 }
    hipDeviceAttribute_t {
        hipDeviceAttributeMultiprocessorCount = 63,
        hipDeviceAttributeMaxSharedMemoryPerBlock = 74,
        hipDeviceAttributeWarpSize = 87
    }
    hipMemcpyKind { hipMemcpyDefault = 4 }
    hipStreamCaptureMode { hipStreamCaptureModeRelaxed = 2 }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct dim3 {
    pub x: u32,
    pub y: u32,
    pub z: u32,
}

#[repr(C)]
pub struct hipKernelNodeParams {
    pub blockDim: dim3,
    pub extra: *mut *mut c_void,
    pub func: *mut c_void,
    pub gridDim: dim3,
    pub kernelParams: *mut *mut c_void,
    pub sharedMemBytes: c_uint,
}

#[cfg(all(test, feature = "hip"))]
mod tests {
    use std::mem::offset_of;

    use hip_sys::hiprt;

    use super::*;

    #[test]
    fn structures_and_flags_are_those_of_hip_sys() {
        macro_rules! assert_same_layout {
            ($name:ident: $($field:ident),*) => {
                assert_eq!(size_of::<$name>(), size_of::<hiprt::$name>());
                $(assert_eq!(offset_of!($name, $field), offset_of!(hiprt::$name, $field));)*
            };
        }
        assert_same_layout!(dim3: x, y, z);
        assert_same_layout!(hipKernelNodeParams: blockDim, extra, func, gridDim, kernelParams, sharedMemBytes);
        assert_same_layout!(hipPointerAttribute_t:);
        assert_eq!(
            [hipStreamDefault, hipEventDefault, hipHostMallocPortable, hipHostMallocMapped],
            [
                hiprt::hipStreamDefault,
                hiprt::hipEventDefault,
                hiprt::hipHostMallocPortable,
                hiprt::hipHostMallocMapped
            ]
        );
    }
}
