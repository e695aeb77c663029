//! The functions and structures of the CUDA driver that we use. Handles are pointer-sized integers.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null;

use migraphx_ir::{Error, ErrorKind, Result, bail, error};
pub use migraphx_system::vendors::CUDA_DRIVER as DRIVER;
use once_cell::sync::OnceCell;

use super::library::{function_table, open};
use crate::driver::{Address, Handle, Rows};

const OUT_OF_MEMORY: i32 = 2;
const NO_DEVICE: i32 = 100;
pub const NOT_READY: i32 = 600;

/// The 128 opaque bytes of a tensor map.
#[repr(C, align(64))]
pub struct EncodedMap(pub [u64; 16]);

/// The sizes of a launch, as both graph nodes and plain launches take them.
#[repr(C)]
pub struct Extent {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

#[repr(C)]
pub struct KernelNode {
    pub function: Handle,
    pub extent: Extent,
    pub parameters: *const *const c_void,
    /// Packed parameters, a library kernel and its context: all unused.
    pub alternatives: [usize; 3],
}

#[repr(C)]
pub struct LaunchAttribute {
    pub id: u32,
    pub value: [u64; 8],
}

impl LaunchAttribute {
    /// The attribute `id`, whose value is a flag, turned on.
    pub fn switch(id: u32) -> Self {
        Self { id, value: [1, 0, 0, 0, 0, 0, 0, 0] }
    }
}

/// One end of a [`Copy2d`].
#[repr(C)]
pub struct CopyEnd {
    /// The byte and the row at which the copy starts.
    pub corner: [usize; 2],
    pub memory_type: u32,
    pub host: usize,
    pub address: Address,
    pub array: Handle,
    pub pitch: usize,
}

impl From<Rows> for CopyEnd {
    fn from(Rows { start, pitch }: Rows) -> Self {
        const UNIFIED: u32 = 4;
        Self { corner: [0; 2], memory_type: UNIFIED, host: 0, address: start, array: 0, pitch }
    }
}

#[repr(C)]
pub struct Copy2d {
    pub from: CopyEnd,
    pub to: CopyEnd,
    pub bytes: usize,
    pub count: usize,
}

#[repr(C)]
pub struct LaunchConfig {
    pub extent: Extent,
    pub stream: Handle,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: u32,
}

#[repr(C)]
pub struct Edge {
    pub from_port: u8,
    pub to_port: u8,
    pub kind: u8,
    pub reserved: [u8; 5],
}

impl Edge {
    /// The later kernel may start once the earlier one has released it.
    pub const PROGRAMMATIC: Self = Self { from_port: 1, to_port: 0, kind: 1, reserved: [0; 5] };
}

function_table! {
    /// The driver of CUDA 12.0 or later.
    struct Api {
        cuInit(u32);
        cuDriverGetVersion(*mut i32);
        cuGetErrorString(i32, *mut *const c_char);
        cuDeviceGetCount(*mut i32);
        cuDeviceGet(*mut i32, i32);
        cuDeviceGetName(*mut u8, i32, i32);
        cuDeviceGetAttribute(*mut i32, u32, i32);
        cuDevicePrimaryCtxRetain(*mut Handle, i32);
        cuCtxGetCurrent(*mut Handle);
        cuCtxGetDevice(*mut i32);
        cuCtxSynchronize();
        cuCtxPushCurrent_v2(Handle);
        cuCtxPopCurrent_v2(*mut Handle);
        cuThreadExchangeStreamCaptureMode(*mut u32);
        cuModuleLoadData(*mut Handle, *const u8);
        cuModuleGetFunction(*mut Handle, Handle, *const c_char);
        cuModuleUnload(Handle);
        cuFuncSetAttribute(Handle, u32, i32);
        cuMemAlloc_v2(*mut Handle, usize);
        cuMemFree_v2(Handle);
        cuMemHostAlloc(*mut Handle, usize, u32);
        cuMemFreeHost(Handle);
        cuMemcpyAsync(Address, Address, usize, Handle);
        cuMemcpy2DAsync_v2(*const Copy2d, Handle);
        cuPointerGetAttributes(u32, *const u32, *const *mut c_void, Address);
        cuMemsetD8Async(Address, u8, usize, Handle);
        cuLaunchKernelEx(*const LaunchConfig, Handle, *const *const c_void, *const *const c_void);
        cuStreamCreate(*mut Handle, u32);
        cuStreamDestroy_v2(Handle);
        cuStreamSynchronize(Handle);
        cuStreamIsCapturing(Handle, *mut u32);
        cuStreamGetCaptureInfo_v2(Handle, *mut u32, *mut u64, *mut Handle, *mut *const Handle, *mut usize);
        cuStreamWaitEvent(Handle, Handle, u32);
        cuEventCreate(*mut Handle, u32);
        cuEventDestroy_v2(Handle);
        cuEventRecord(Handle, Handle);
        cuEventQuery(Handle);
        cuEventSynchronize(Handle);
        cuEventElapsedTime(*mut f32, Handle, Handle);
        cuGraphCreate(*mut Handle, u32);
        cuGraphDestroy(Handle);
        cuGraphAddKernelNode_v2(*mut Handle, Handle, *const Handle, usize, *const KernelNode);
        cuGraphKernelNodeSetAttribute(Handle, u32, *const [u64; 8]);
        cuGraphInstantiateWithFlags(*mut Handle, Handle, u64);
        cuGraphExecKernelNodeSetParams_v2(Handle, Handle, *const KernelNode);
        cuGraphExecDestroy(Handle);
        cuGraphUpload(Handle, Handle);
        cuGraphLaunch(Handle, Handle);
        cuGraphRetainUserObject(Handle, Handle, u32, u32);
        cuUserObjectCreate(*mut Handle, *mut c_void, unsafe extern "C" fn(*mut c_void), u32, u32);
        cuUserObjectRelease(Handle, u32);
        cuTensorMapEncodeTiled(
            *mut EncodedMap, u32, u32, Address, *const u64, *const u64, *const u32, *const u32, u32, u32, u32, u32
        );
        cuTensorMapEncodeIm2col(
            *mut EncodedMap, u32, u32, Address, *const u64, *const u64, *const i32, *const i32, u32, u32, *const u32,
            u32, u32, u32, u32
        );
    }
}

function_table! {
    /// What CUDA 12.3 (driver 545) added, without which no kernel of a graph starts early.
    struct EdgeApi {
        cuGraphAddDependencies_v2(Handle, *const Handle, *const Handle, *const Edge, usize);
    }
}

impl EdgeApi {
    pub fn open() -> Option<Self> {
        Self::load(open(DRIVER).ok()?).ok()
    }
}

impl Api {
    /// The initialised driver.
    pub fn get() -> Result<&'static Self> {
        static LOADED: OnceCell<Api> = OnceCell::new();
        LOADED.get_or_try_init(|| {
            let library =
                open(DRIVER).map_err(|why| error!(Device, "the NVIDIA driver cannot be loaded: {why}"))?;
            let driver = Self::load(library).map_err(|name| {
                error!(Device, "the NVIDIA driver is too old: it lacks {name}, from CUDA 12.0 (driver 525)")
            })?;
            // SAFETY: the call takes no pointers.
            match unsafe { (driver.cuInit)(0) } {
                NO_DEVICE => bail!(Device, "the NVIDIA driver is installed, but it finds no GPU"),
                status => driver.check("cuInit", status).map(|()| driver),
            }
        })
    }

    pub fn check(&self, function: &str, status: i32) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut text = null();
        // SAFETY: the driver leaves `text` null or points it to a static string.
        let reason = unsafe {
            (self.cuGetErrorString)(status, &mut text);
            if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
        };
        let kind = if status == OUT_OF_MEMORY { ErrorKind::OutOfMemory } else { ErrorKind::Device };
        Err(Error::new(kind, format!("CUDA: {} ({function}, status {status})", reason.to_string_lossy())))
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use cudarc::driver::sys::*;

    use super::*;

    macro_rules! assert_same_layout {
        ($ours:ty, $theirs:ty; $($($field:ident).+ => $other:ident),*) => {
            assert_eq!(size_of::<$ours>(), size_of::<$theirs>());
            assert!(align_of::<$ours>() >= align_of::<$theirs>());
            $(assert_eq!(offset_of!($ours, $($field).+), offset_of!($theirs, $other), stringify!($other));)*
        };
    }

    #[test]
    fn structures_and_codes_are_those_that_cudarc_declares() {
        assert_same_layout!(EncodedMap, CUtensorMap;);
        assert_same_layout!(KernelNode, CUDA_KERNEL_NODE_PARAMS;
            function => func, extent.grid => gridDimX, extent.block => blockDimX, extent.shared_bytes => sharedMemBytes,
            parameters => kernelParams, alternatives => extra);
        assert_same_layout!(LaunchAttribute, CUlaunchAttribute; id => id, value => value);
        assert_same_layout!(LaunchConfig, CUlaunchConfig;
            extent.grid => gridDimX, extent.block => blockDimX, extent.shared_bytes => sharedMemBytes,
            stream => hStream, attributes => attrs, attribute_count => numAttrs);
        assert_same_layout!(Edge, CUgraphEdgeData; from_port => from_port, to_port => to_port, kind => type_);
        assert_same_layout!(Copy2d, CUDA_MEMCPY2D;
            from.corner => srcXInBytes, from.memory_type => srcMemoryType, from.host => srcHost,
            from.address => srcDevice, from.array => srcArray, from.pitch => srcPitch,
            to.corner => dstXInBytes, to.memory_type => dstMemoryType, to.address => dstDevice, to.pitch => dstPitch,
            bytes => WidthInBytes, count => Height);
        let codes = [
            CUresult::CUDA_ERROR_OUT_OF_MEMORY,
            CUresult::CUDA_ERROR_NO_DEVICE,
            CUresult::CUDA_ERROR_NOT_READY,
        ];
        assert_eq!([OUT_OF_MEMORY, NO_DEVICE, NOT_READY], codes.map(|code| code as i32));
    }
}
