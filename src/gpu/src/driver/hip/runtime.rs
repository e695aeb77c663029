//! The functions of the HIP runtime that we use, loaded at run time and checked against hip-sys's declarations.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use libloading::Library;
use migraphx_ir::{Error, ErrorKind, Result, error};
pub use migraphx_system::vendors::HIP_RUNTIMES as RUNTIMES;
use migraphx_system::vendors::rocm_folders;
use once_cell::sync::OnceCell;

use super::sys::*;
use crate::driver::loading;

/// A `hipError_t`. That is a Rust enum, which the newer codes of a later runtime would make undefined.
pub type Status = u32;

macro_rules! runtime {
    ($($name:ident($($argument:ty),*);)+) => {
        // Naming a function in a constant that nothing uses checks its signature, and links nothing.
        $(#[cfg(feature = "hip")] const _: unsafe extern "C" fn($($argument),*) -> hipError_t = $name;)+

        #[expect(non_snake_case, reason = "the fields are the C symbols")]
        pub struct Runtime {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> Status,)+
            /// hip-sys has only the older form of this, whose structure ROCm 6 replaced.
            pub hipGetDevicePropertiesR0600: unsafe extern "C" fn(*mut Properties, c_int) -> Status,
            hipGetErrorString: unsafe extern "C" fn(Status) -> *const c_char,
            _library: Library,
        }

        impl Runtime {
            fn load(library: Library) -> Result<Self> {
                // SAFETY: the signatures are HIP's documented ones, and the table keeps the library.
                unsafe {
                    Ok(Self {
                        $($name: function(&library, stringify!($name))?,)+
                        hipGetDevicePropertiesR0600: function(&library, "hipGetDevicePropertiesR0600")?,
                        hipGetErrorString: function(&library, "hipGetErrorString")?,
                        _library: library,
                    })
                }
            }
        }
    };
}

runtime! {
    hipRuntimeGetVersion(*mut c_int);
    hipGetLastError();
    hipGetDeviceCount(*mut c_int);
    hipGetDevice(*mut c_int);
    hipSetDevice(c_int);
    hipDeviceGetAttribute(*mut c_int, hipDeviceAttribute_t, c_int);
    hipThreadExchangeStreamCaptureMode(*mut hipStreamCaptureMode);
    hipMalloc(*mut *mut c_void, usize);
    hipFree(*mut c_void);
    hipHostMalloc(*mut *mut c_void, usize, c_uint);
    hipHostFree(*mut c_void);
    hipMemcpyAsync(*mut c_void, *const c_void, usize, hipMemcpyKind, hipStream_t);
    hipMemcpy2DAsync(*mut c_void, usize, *const c_void, usize, usize, usize, hipMemcpyKind, hipStream_t);
    hipPointerGetAttributes(*mut hipPointerAttribute_t, *const c_void);
    hipMemsetAsync(*mut c_void, c_int, usize, hipStream_t);
    hipStreamCreateWithFlags(*mut hipStream_t, c_uint);
    hipStreamDestroy(hipStream_t);
    hipStreamSynchronize(hipStream_t);
    hipStreamWaitEvent(hipStream_t, hipEvent_t, c_uint);
    hipStreamIsCapturing(hipStream_t, *mut hipStreamCaptureStatus);
    hipStreamGetCaptureInfo_v2(
        hipStream_t, *mut hipStreamCaptureStatus, *mut u64, *mut hipGraph_t, *mut *const hipGraphNode_t, *mut usize
    );
    hipEventCreateWithFlags(*mut hipEvent_t, c_uint);
    hipEventDestroy(hipEvent_t);
    hipEventRecord(hipEvent_t, hipStream_t);
    hipEventElapsedTime(*mut f32, hipEvent_t, hipEvent_t);
    hipModuleLoadData(*mut hipModule_t, *const c_void);
    hipModuleUnload(hipModule_t);
    hipModuleGetFunction(*mut hipFunction_t, hipModule_t, *const c_char);
    hipModuleLaunchKernel(
        hipFunction_t, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, hipStream_t, *mut *mut c_void, *mut *mut c_void
    );
    hipGraphCreate(*mut hipGraph_t, c_uint);
    hipGraphDestroy(hipGraph_t);
    hipGraphAddKernelNode(*mut hipGraphNode_t, hipGraph_t, *const hipGraphNode_t, usize, *const hipKernelNodeParams);
    hipGraphInstantiate(*mut hipGraphExec_t, hipGraph_t, *mut hipGraphNode_t, *mut c_char, usize);
    hipGraphExecDestroy(hipGraphExec_t);
    hipGraphExecKernelNodeSetParams(hipGraphExec_t, hipGraphNode_t, *const hipKernelNodeParams);
    hipGraphLaunch(hipGraphExec_t, hipStream_t);
    hipGraphRetainUserObject(hipGraph_t, hipUserObject_t, c_uint, c_uint);
    hipUserObjectCreate(*mut hipUserObject_t, *mut c_void, hipHostFn_t, c_uint, c_uint);
    hipUserObjectRelease(hipUserObject_t, c_uint);
}

/// `hipPointerAttribute_t`. ROCm 6 kept the layout that hip-sys has, but numbered the types of memory anew.
#[repr(C)]
#[derive(Default)]
pub struct PointerAttributes {
    pub memory_type: u32,
    pub device: c_int,
    _pointers: [usize; 2],
    pub is_managed: c_int,
    _flags: c_uint,
}

const _: () = assert!(size_of::<PointerAttributes>() == size_of::<hipPointerAttribute_t>());

impl PointerAttributes {
    pub const UNREGISTERED: u32 = 0;
    pub const DEVICE: u32 = 2;
}

/// `hipDeviceProp_tR0600`, of which we read two strings.
#[repr(C, align(8))]
pub struct Properties {
    pub name: [u8; 256],
    _between: [u8; 904],
    /// Such as `gfx942:sramecc+:xnack-`.
    pub architecture: [u8; 256],
    _rest: [u8; 56],
}

const _: () =
    assert!(size_of::<Properties>() == 1472 && std::mem::offset_of!(Properties, architecture) == 1160);

impl Properties {
    pub const EMPTY: Self =
        Self { name: [0; 256], _between: [0; 904], architecture: [0; 256], _rest: [0; 56] };
}

/// # Safety
/// `T` is the type of the function `name`.
unsafe fn function<T: Copy>(library: &Library, name: &str) -> Result<T> {
    // SAFETY: the caller's promise.
    let found = unsafe { library.get::<T>(name.as_bytes()) };
    found
        .map(|symbol| *symbol)
        .map_err(|_| error!(Device, "AMD's HIP runtime is too old: it lacks {name}, from ROCm 6"))
}

/// The first of `names` that the process has loaded, or that is on the loader's path or in ROCm's folder.
pub fn open_first(names: &[impl AsRef<str>]) -> Option<Library> {
    loading::open_first(names, &rocm_folders())
}

impl Runtime {
    /// `None` if none is installed.
    pub fn get() -> Option<Result<&'static Self>> {
        static LOADED: OnceCell<Result<Runtime>> = OnceCell::new();
        let loaded = LOADED.get_or_try_init(|| open_first(&RUNTIMES).map(Self::load).ok_or(())).ok()?;
        Some(loaded.as_ref().map_err(Clone::clone))
    }

    pub fn check(&self, function: &str, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: neither call takes a pointer, and the text is null or static.
        let reason = unsafe {
            // Clients ask for the thread's last error after their own calls, and must not find ours.
            (self.hipGetLastError)();
            let text = (self.hipGetErrorString)(status);
            if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
        };
        let is_full = status == hipError_t::hipErrorOutOfMemory as Status;
        let kind = if is_full { ErrorKind::OutOfMemory } else { ErrorKind::Device };
        Err(Error::new(kind, format!("HIP: {} ({function}, status {status})", reason.to_string_lossy())))
    }
}
