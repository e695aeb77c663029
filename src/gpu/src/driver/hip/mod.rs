//! AMD GPUs, through the HIP runtime and hiprtc. This has run on a stand-in for those, never on AMD's hardware.

/// Calls the runtime and turns its status into a result.
macro_rules! call {
    ($runtime:expr, $function:ident($($argument:expr),*)) => {
        $runtime.check(stringify!($function), ($runtime.$function)($($argument),*))
    };
}

/// The same with the device current.
macro_rules! call_on {
    ($hip:expr, $($call:tt)+) => {
        $hip.enter().and_then(|_entered| call!($hip.runtime, $($call)+))
    };
}

mod hiprtc;
mod runtime;
#[cfg(any(test, not(feature = "hip")))]
#[cfg_attr(feature = "hip", allow(dead_code, reason = "the tests only compare it with hip-sys"))]
mod types;
mod waiting;

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::null_mut;
use std::sync::Mutex;
use std::time::Duration;

#[cfg(feature = "hip")]
use hip_sys::hiprt as sys;
use migraphx_gpu_codegen::{Architecture, Dialect, Launch};
use migraphx_ir::{Memory, Result, bail, error};

use self::hiprtc::Hiprtc;
pub use self::runtime::RUNTIMES;
use self::runtime::{PointerAttributes, Properties, Runtime, Status};
use self::sys::hipDeviceAttribute_t::*;
use self::sys::{
    dim3, hipError_t, hipEventDefault, hipHostMallocMapped, hipHostMallocPortable, hipKernelNodeParams,
    hipMemcpyKind, hipStreamCaptureMode, hipStreamDefault,
};
#[cfg(not(feature = "hip"))]
use self::types as sys;
use super::user_object::{self, MOVE_REFERENCE, NO_DESTRUCTOR_SYNC, drop_lease};
use super::{Address, Call, Card, Driver, Gpu, Handle, Installation, Lease, Resource, Rows};
use crate::lock;

struct Hip {
    runtime: &'static Runtime,
    hiprtc: &'static Hiprtc,
    number: c_int,
    architecture: Architecture,
    identity: String,
}

pub fn is_installed() -> bool {
    Runtime::get().is_some()
}

/// The runtime, and the number of its devices, which is not 0.
fn runtime_and_count() -> Result<(&'static Runtime, usize)> {
    let runtime =
        Runtime::get().unwrap_or_else(|| Err(error!(Device, "AMD's HIP runtime is not installed")))?;
    let mut count = 0;
    // With no device the count may be left as it was, or hold anything.
    // SAFETY: the pointer is to a live integer.
    let status = unsafe { (runtime.hipGetDeviceCount)(&mut count) };
    let counted = runtime.check("hipGetDeviceCount", status);
    if status == hipError_t::hipErrorNoDevice as Status || (status == 0 && count == 0) {
        bail!(
            Device,
            "AMD's HIP runtime is installed, but it finds no GPU: see that the amdgpu driver is loaded, and that \
             this user may open /dev/kfd"
        );
    }
    counted.map(|()| (runtime, count as usize))
}

fn version_of(runtime: &Runtime) -> Result<u32> {
    let mut version = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { call!(runtime, hipRuntimeGetVersion(&mut version)) }.map(|()| version as u32)
}

fn major_and_minor(version: u32) -> [u32; 2] {
    [version / 10_000_000, version / 100_000 % 100]
}

fn properties_of(runtime: &Runtime, number: c_int) -> Result<Properties> {
    let mut properties = Properties::EMPTY;
    // SAFETY: the structure has the size that this version of the function writes.
    unsafe { call!(runtime, hipGetDevicePropertiesR0600(&mut properties, number)) }.map(|()| properties)
}

pub fn installation() -> Result<Installation> {
    let (runtime, count) = runtime_and_count()?;
    let version @ [major, minor] = major_and_minor(version_of(runtime)?);
    let model = |number| Ok(text_of(&properties_of(runtime, number)?.name));
    Ok(Installation {
        runtime: format!("HIP {major}.{minor}"),
        compiler: Hiprtc::get(version).map(|_| format!("hiprtc of HIP {major}")),
        models: (0..count as c_int).map(model).collect::<Result<_>>()?,
    })
}

/// The device `number`, or the one that is current on this thread.
pub fn open(number: Option<usize>) -> Result<Gpu> {
    static DEVICES: Mutex<BTreeMap<c_int, Gpu>> = Mutex::new(BTreeMap::new());
    let ((runtime, count), mut device) = (runtime_and_count()?, 0);
    match number {
        Some(number) if number >= count => {
            bail!(Device, "there is no GPU number {number}: HIP finds {count}")
        }
        Some(number) => device = number as c_int,
        // SAFETY: the pointer is to a live integer.
        None => unsafe { call!(runtime, hipGetDevice(&mut device))? },
    }
    let mut devices = lock(&DEVICES);
    if let Some(&opened) = devices.get(&device) {
        return Ok(opened);
    }
    let opened = Card::open(Hip::open(runtime, device)?);
    devices.insert(device, opened);
    Ok(opened)
}

/// The compiler of the newest ROCm that is installed, for `processor`.
pub fn compiler(processor: String) -> Result<super::Compiler> {
    // Within ROCm 6, the name of the library behind hiprtc changed with 6.4.
    let hiprtc = Hiprtc::get([7, 0])
        .or_else(|why| Hiprtc::get([6, 4]).or_else(|_| Hiprtc::get([6, 0])).or(Err(why)))?;
    hiprtc.check_knows(&processor)?;
    Ok(Box::new(move |source| hiprtc.compile(source, &processor)))
}

/// Puts the thread's device and capture mode back when dropped.
struct Entered {
    runtime: &'static Runtime,
    other_device: Option<c_int>,
    capture_mode: u32,
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: this undoes `Hip::enter` on the same thread, with a pointer to a live integer of the enum's size.
        unsafe {
            (self.runtime.hipThreadExchangeStreamCaptureMode)((&raw mut self.capture_mode).cast());
            self.other_device.map(|device| (self.runtime.hipSetDevice)(device));
        }
    }
}

fn pointer<T>(handle: Handle) -> *mut T {
    handle as *mut T
}

/// Runs a call that writes one handle.
fn created<T>(create: impl FnOnce(*mut *mut T) -> Result<()>) -> Result<Handle> {
    let mut handle = null_mut();
    create(&mut handle).map(|()| handle as Handle)
}

fn text_of(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
}

/// Describes `call` to `consume`. The description's pointers last only that long.
fn describe<T>(call: &Call, consume: impl FnOnce(&hipKernelNodeParams) -> Result<T>) -> Result<T> {
    // HIP counts a grid's threads in 32 bits.
    if call.blocks.checked_mul(call.threads).is_none() {
        bail!(Unsupported, "{} blocks of {} threads are more than HIP can launch", call.blocks, call.threads);
    }
    let mut parameters = [call.words.as_ptr().cast_mut().cast::<c_void>()];
    consume(&hipKernelNodeParams {
        blockDim: dim3 { x: call.threads, y: 1, z: 1 },
        extra: null_mut(),
        // Since ROCm 6 a node takes a module's function where it would take a host symbol.
        func: pointer(call.function),
        gridDim: dim3 { x: call.blocks, y: 1, z: 1 },
        kernelParams: parameters.as_mut_ptr(),
        sharedMemBytes: call.shared_bytes,
    })
}

impl Hip {
    fn open(runtime: &'static Runtime, number: c_int) -> Result<Self> {
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: the pointer is to a live integer.
            unsafe { call!(runtime, hipDeviceGetAttribute(&mut value, which, number)) }
                .map(|()| value as usize)
        };
        let (properties, version) = (properties_of(runtime, number)?, version_of(runtime)?);
        let (name, target) = (text_of(&properties.name), text_of(&properties.architecture));
        // Code for a processor alone runs whichever features follow its name.
        let processor_name = target.split(':').next().unwrap_or_default();
        let Some(processor) =
            processor_name.strip_prefix("gfx").and_then(|digits| u32::from_str_radix(digits, 16).ok())
        else {
            bail!(
                Unsupported,
                "the {name} is a \"{target}\", which is not an architecture of AMD's that we know"
            );
        };
        let hiprtc = Hiprtc::get(major_and_minor(version))?;
        hiprtc.check_knows(processor_name)?;
        let architecture = Architecture {
            dialect: Dialect::Hip { processor },
            capability: 0,
            multiprocessors: attribute(hipDeviceAttributeMultiprocessorCount)?.max(1),
            shared_bytes: attribute(hipDeviceAttributeMaxSharedMemoryPerBlock)?,
        };
        let wave = attribute(hipDeviceAttributeWarpSize)?;
        if wave != architecture.wave() {
            bail!(
                Unsupported,
                "the {name} has waves of {wave} lanes, where {} were expected",
                architecture.wave()
            );
        }
        let identity = format!("{name}, {processor_name}, HIP {version}");
        Ok(Self { runtime, hiprtc, number, architecture, identity })
    }

    /// Makes our device current. The relaxed mode keeps our allocations and queries from spoiling a stream capture
    /// that the caller, or any other thread, has open.
    fn enter(&self) -> Result<Entered> {
        let (runtime, mut current) = (self.runtime, 0);
        let mut capture_mode = hipStreamCaptureMode::hipStreamCaptureModeRelaxed as u32;
        // SAFETY: the pointers are to live integers, of which the mode has the enum's size.
        unsafe {
            call!(runtime, hipGetDevice(&mut current))?;
            if current != self.number {
                call!(runtime, hipSetDevice(self.number))?;
            }
            (runtime.hipThreadExchangeStreamCaptureMode)((&raw mut capture_mode).cast());
        }
        Ok(Entered { runtime, other_device: (current != self.number).then_some(current), capture_mode })
    }

    fn fill_graph(
        &self,
        graph: Handle,
        calls: &[Call],
        after: &[Vec<usize>],
    ) -> Result<(Handle, Handle, Vec<Handle>)> {
        let (_entered, mut handles) = (self.enter()?, Vec::<Handle>::new());
        for (call, earlier) in calls.iter().zip(after) {
            let earlier = Vec::from_iter(earlier.iter().map(|&position| pointer(handles[position])));
            // SAFETY: the graph and its nodes are live, and the runtime copies what the pointers lead to.
            handles.push(describe(call, |kernel| unsafe {
                let first = if earlier.is_empty() { std::ptr::null() } else { earlier.as_ptr() };
                created(|node| {
                    call!(
                        self.runtime,
                        hipGraphAddKernelNode(node, pointer(graph), first, earlier.len(), kernel)
                    )
                })
            })?);
        }
        // SAFETY: the graph is live, and the outputs for errors are optional.
        let executable = created(|executable| unsafe {
            call!(self.runtime, hipGraphInstantiate(executable, pointer(graph), null_mut(), null_mut(), 0))
        });
        Ok((graph, executable?, handles))
    }
}

impl Driver for Hip {
    fn number(&self) -> usize {
        self.number as usize
    }

    fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        self.hiprtc.compile(source, &self.architecture.name())
    }

    fn load(&self, binary: &[u8], launch: &Launch) -> Result<(Handle, Handle)> {
        let name =
            CString::new(launch.name).map_err(|_| error!(Internal, "a kernel's name holds a zero byte"))?;
        // SAFETY: the binary is a whole code object, which its holder keeps for as long as the module.
        unsafe {
            let module = created(|module| call_on!(self, hipModuleLoadData(module, binary.as_ptr().cast())))?;
            let function = created(|function| {
                call_on!(self, hipModuleGetFunction(function, pointer(module), name.as_ptr()))
            });
            Ok((module, function.inspect_err(|_| self.release(Resource::Module, module))?))
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        // SAFETY: `created` gives a pointer to a live handle.
        created(|memory| unsafe { call_on!(self, hipMalloc(memory, bytes)) })
            .map_err(|error| error.context(format_args!("allocating {bytes} bytes on the GPU")))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Handle> {
        // SAFETY: `created` gives a pointer to a live handle.
        created(|memory| unsafe {
            call_on!(self, hipHostMalloc(memory, bytes, hipHostMallocPortable | hipHostMallocMapped))
        })
    }

    fn locate(&self, address: Address) -> Result<Memory> {
        let mut found = PointerAttributes::default();
        let address = pointer::<c_void>(address as Handle);
        // SAFETY: the structure has the layout that the runtime writes, and the address is only looked up.
        let asked = unsafe { call_on!(self, hipPointerGetAttributes((&raw mut found).cast(), address)) };
        // Some releases refuse an address that they do not know, and others call it unregistered.
        Ok(match found.memory_type {
            _ if asked.is_err() => Memory::Host,
            PointerAttributes::UNREGISTERED => Memory::Host,
            PointerAttributes::DEVICE if found.is_managed == 0 => Memory::Device(found.device as usize),
            _ => Memory::Pinned,
        })
    }

    fn create_stream(&self) -> Result<Handle> {
        // A blocking stream, so that it follows what callers have queued on the default stream.
        // SAFETY: `created` gives a pointer to a live handle.
        created(|stream| unsafe { call_on!(self, hipStreamCreateWithFlags(stream, hipStreamDefault)) })
    }

    fn create_event(&self, _timed: bool) -> Result<Handle> {
        // All are timed, because that is how they are queried.
        // SAFETY: `created` gives a pointer to a live handle.
        created(|event| unsafe { call_on!(self, hipEventCreateWithFlags(event, hipEventDefault)) })
    }

    unsafe fn release(&self, resource: Resource, handle: Handle) {
        // This fails only when the runtime has shut down or the device is lost, and the resource with it.
        // SAFETY: the handle's one owner gives it back once.
        drop(unsafe {
            match resource {
                Resource::Memory => call_on!(self, hipFree(pointer(handle))),
                Resource::Pinned => call_on!(self, hipHostFree(pointer(handle))),
                Resource::Stream => call_on!(self, hipStreamDestroy(pointer(handle))),
                Resource::Event => call_on!(self, hipEventDestroy(pointer(handle))),
                Resource::Graph => call_on!(self, hipGraphDestroy(pointer(handle))),
                // HIP does not promise, as CUDA does, that these outlive the work that is still queued for them.
                Resource::Module => {
                    self.device_synchronize().and_then(|()| call_on!(self, hipModuleUnload(pointer(handle))))
                }
                Resource::Executable => self
                    .device_synchronize()
                    .and_then(|()| call_on!(self, hipGraphExecDestroy(pointer(handle)))),
            }
        });
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize, stream: Handle) -> Result<()> {
        let [to, from] = [to, from].map(|address| pointer::<c_void>(address as Handle));
        if bytes == 0 {
            return Ok(());
        }
        // The runtime knows its own addresses, which matters where a caller's "device" memory is pinned host memory.
        // SAFETY: the caller vouches for both ends.
        unsafe {
            call_on!(self, hipMemcpyAsync(to, from, bytes, hipMemcpyKind::hipMemcpyDefault, pointer(stream)))
        }
    }

    unsafe fn copy_rows(
        &self,
        to: Rows,
        from: Rows,
        bytes: usize,
        count: usize,
        stream: Handle,
    ) -> Result<()> {
        let [target, source] = [to, from].map(|rows| pointer::<c_void>(rows.start as Handle));
        let (kind, stream) = (hipMemcpyKind::hipMemcpyDefault, pointer(stream));
        // SAFETY: the caller vouches for both ends.
        unsafe {
            call_on!(self, hipMemcpy2DAsync(target, to.pitch, source, from.pitch, bytes, count, kind, stream))
        }
    }

    unsafe fn memset(&self, to: Address, byte: u8, bytes: usize, stream: Handle) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        unsafe { call_on!(self, hipMemsetAsync(pointer(to as Handle), byte.into(), bytes, pointer(stream))) }
    }

    unsafe fn launch(&self, call: &Call, _overlap: bool, stream: Handle) -> Result<()> {
        let &Call { function, blocks, threads, shared_bytes, .. } = call;
        let (function, stream) = (pointer(function), pointer(stream));
        // SAFETY: the parameters are those that the kernel was generated with, and the runtime copies them.
        describe(call, |kernel| unsafe {
            call_on!(
                self,
                hipModuleLaunchKernel(
                    function,
                    blocks,
                    1,
                    1,
                    threads,
                    1,
                    1,
                    shared_bytes,
                    stream,
                    kernel.kernelParams,
                    null_mut()
                )
            )
        })
    }

    fn create_graph(&self, calls: &[Call], after: &[Vec<usize>]) -> Result<(Handle, Handle, Vec<Handle>)> {
        // SAFETY: `created` gives a pointer to a live handle.
        let graph = created(|graph| unsafe { call_on!(self, hipGraphCreate(graph, 0)) })?;
        // SAFETY: after a failure nothing else knows of the graph.
        self.fill_graph(graph, calls, after).inspect_err(|_| unsafe { self.release(Resource::Graph, graph) })
    }

    fn update_graph(&self, executable: Handle, node: Handle, call: &Call) -> Result<()> {
        // SAFETY: as for a launch.
        describe(call, |kernel| unsafe {
            call_on!(self, hipGraphExecKernelNodeSetParams(pointer(executable), pointer(node), kernel))
        })
    }

    fn graph_updates_take_memory(&self) -> bool {
        true
    }

    unsafe fn launch_graph(&self, executable: Handle, stream: Handle) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { call_on!(self, hipGraphLaunch(pointer(executable), pointer(stream))) }
    }

    fn is_capturing(&self, stream: Handle) -> Result<bool> {
        let mut status = 0u32;
        // SAFETY: the stream is live, and the pointer is to a live integer of the enum's size.
        unsafe { call_on!(self, hipStreamIsCapturing(pointer(stream), (&raw mut status).cast())) }
            .map(|()| status != 0)
    }

    fn keep_with_capture(&self, stream: Handle, lease: Lease) -> Result<()> {
        let (_entered, runtime) = (self.enter()?, self.runtime);
        let (stream, mut status) = (pointer(stream), 0u32);
        let status = (&raw mut status).cast();
        // SAFETY: the stream is live, the status has the enum's size, and the other outputs are optional. The lease is
        // dropped once: here if there is no object, and otherwise by the object, whose one reference the graph takes.
        unsafe {
            let graph = created(|graph| {
                call!(
                    runtime,
                    hipStreamGetCaptureInfo_v2(stream, status, null_mut(), graph, null_mut(), null_mut())
                )
            })?;
            let data = user_object::into_data(lease);
            let object = created(|object| {
                call!(runtime, hipUserObjectCreate(object, data, Some(drop_lease), 1, NO_DESTRUCTOR_SYNC))
            });
            let object = pointer(object.inspect_err(|_| drop_lease(data))?);
            call!(runtime, hipGraphRetainUserObject(pointer(graph), object, 1, MOVE_REFERENCE))
                .inspect_err(|_| drop(call!(runtime, hipUserObjectRelease(object, 1))))
        }
    }

    fn stream_synchronize(&self, stream: Handle) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { call_on!(self, hipStreamSynchronize(pointer(stream))) }
    }

    fn device_synchronize(&self) -> Result<()> {
        self.wait_for_device()
    }

    fn event_record(&self, event: Handle, stream: Handle) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { call_on!(self, hipEventRecord(pointer(event), pointer(stream))) }
    }

    fn stream_wait_event(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { call_on!(self, hipStreamWaitEvent(pointer(stream), pointer(event), 0)) }
    }

    fn event_query(&self, event: Handle) -> Result<bool> {
        self.is_done(event)
    }

    fn event_synchronize(&self, event: Handle) -> Result<()> {
        self.wait_for_event(event)
    }

    fn event_elapsed(&self, start: Handle, end: Handle) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // SAFETY: the events are live, and the pointer is to a live float.
        unsafe { call_on!(self, hipEventElapsedTime(&mut milliseconds, pointer(start), pointer(end)))? };
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}
