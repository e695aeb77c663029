//! NVIDIA GPUs, through the driver and NVRTC.

/// Calls the driver and turns its status into a result.
macro_rules! call {
    ($driver:expr, $function:ident($($argument:expr),*)) => {
        $driver.check(stringify!($function), ($driver.$function)($($argument),*))
    };
}

/// The same with the device's context current.
macro_rules! call_in {
    ($cuda:expr, $($call:tt)+) => {
        $cuda.context.enter().and_then(|_entered| call!($cuda.driver, $($call)+))
    };
}

mod api;
mod cublaslt;
mod cudnn;
mod library;
mod nvrtc;

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_void};
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use migraphx_gpu_codegen::{
    Architecture, Dialect, Launch, Library, LibraryCall, LibraryWork, TensorMap, TensorMapMode,
};
use migraphx_ir::{Memory, Result, bail, error};

pub use self::api::DRIVER;
use self::api::{
    Api, Copy2d, Edge, EdgeApi, EncodedMap, Extent, KernelNode, LaunchAttribute, LaunchConfig, NOT_READY,
};
use self::cublaslt::CublasLt;
use self::cudnn::Cudnn;
pub use self::nvrtc::Nvrtc;
use super::user_object::{self, MOVE_REFERENCE, NO_DESTRUCTOR_SYNC, drop_lease};
use super::{
    Address, Call, Card, Driver, Gpu, Handle, Installation, Lease, LibraryOperation, Resource, Rows,
};
use crate::lock;

const OLDEST_CAPABILITY: u32 = 75;
const MULTIPROCESSOR_COUNT: u32 = 16;
const CAPABILITY_MAJOR: u32 = 75;
const CAPABILITY_MINOR: u32 = 76;
const SHARED_BYTES_WITH_OPT_IN: u32 = 97;
const MAX_DYNAMIC_SHARED_BYTES: u32 = 8;
const SHARED_MEMORY_PERCENT: u32 = 9;
const CAPTURE_MODE_RELAXED: u32 = 2;
const EVENT_WITHOUT_TIMING: u32 = 2;
const PORTABLE_AND_MAPPED: u32 = 3;
const COOPERATIVE: u32 = 2;
const PROGRAMMATIC_SERIALIZATION: u32 = 6;
const POINTER_MEMORY_TYPE: u32 = 2;
const POINTER_IS_MANAGED: u32 = 8;
const POINTER_DEVICE_ORDINAL: u32 = 9;
const MEMORY_TYPE_DEVICE: u32 = 2;

struct Cuda {
    driver: &'static Api,
    edges: Option<EdgeApi>,
    nvrtc: &'static Nvrtc,
    /// NVRTC's name for what it compiles for.
    target: String,
    context: Context,
    number: usize,
    architecture: Architecture,
    identity: String,
    products: OnceLock<Option<Arc<CublasLt>>>,
    convolutions: OnceLock<Option<Arc<Cudnn>>>,
}

/// The device with this `number`, or the one that is current on this thread, or else the first.
pub fn open(number: Option<usize>) -> Result<Gpu> {
    static DEVICES: Mutex<BTreeMap<i32, Gpu>> = Mutex::new(BTreeMap::new());
    let (driver, mut device, mut count, mut context) = (Api::get()?, 0, 0, 0);
    // SAFETY: the pointers are to live integers.
    unsafe {
        call!(driver, cuDeviceGetCount(&mut count))?;
        call!(driver, cuCtxGetCurrent(&mut context))?;
        match number {
            Some(number) if number >= count as usize => {
                bail!(Device, "there is no GPU number {number}: the driver finds {count}")
            }
            Some(number) => call!(driver, cuDeviceGet(&mut device, number as i32))?,
            // Asking for the device of no context fails, which compute-sanitizer would report in the caller's program.
            None if context == 0 => call!(driver, cuDeviceGet(&mut device, 0))?,
            None => call!(driver, cuCtxGetDevice(&mut device))
                .or_else(|_| call!(driver, cuDeviceGet(&mut device, 0)))?,
        }
    }
    let mut devices = lock(&DEVICES);
    if let Some(&opened) = devices.get(&device) {
        return Ok(opened);
    }
    let opened = Card::open(Cuda::open(driver, device)?);
    devices.insert(device, opened);
    Ok(opened)
}

/// The first device, with kernels made for the older `architecture`. The driver translates their PTX.
#[cfg(test)]
pub fn open_as(architecture: &Architecture) -> Result<Gpu> {
    let real = Cuda::open(Api::get()?, 0)?;
    let multiprocessors = architecture.multiprocessors.min(real.architecture.multiprocessors);
    let target = format!("compute_{}", architecture.capability);
    Ok(Card::open(Cuda {
        architecture: Architecture { multiprocessors, ..architecture.clone() },
        target,
        ..real
    }))
}

/// A device's primary context, which is the one that callers' pointers and streams belong to.
#[derive(Clone, Copy)]
struct Context {
    driver: &'static Api,
    handle: Handle,
}

impl Context {
    /// Makes it current. The relaxed mode keeps our allocations and queries from spoiling a stream capture that the
    /// caller, or any other thread, has open.
    fn enter(&self) -> Result<Entered> {
        // SAFETY: the context is retained for good, and the pointer is to a live integer.
        unsafe {
            call!(self.driver, cuCtxPushCurrent_v2(self.handle))?;
            let mut entered = Entered { driver: self.driver, capture_mode: CAPTURE_MODE_RELAXED };
            (self.driver.cuThreadExchangeStreamCaptureMode)(&mut entered.capture_mode);
            Ok(entered)
        }
    }
}

pub fn installation() -> Result<Installation> {
    let (driver, mut version, mut count) = (Api::get()?, 0, 0);
    // SAFETY: the pointers are to live integers.
    unsafe {
        call!(driver, cuDriverGetVersion(&mut version))?;
        call!(driver, cuDeviceGetCount(&mut count))?;
    }
    let model = |number| {
        let mut device = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(driver, cuDeviceGet(&mut device, number))? };
        model_of(driver, device)
    };
    Ok(Installation {
        runtime: format!("CUDA {}.{}", version / 1000, version % 1000 / 10),
        compiler: Nvrtc::get(version / 1000).map(|nvrtc| format!("NVRTC {}", nvrtc.version())),
        models: (0..count).map(model).collect::<Result<_>>()?,
    })
}

fn model_of(driver: &Api, device: i32) -> Result<String> {
    let mut name = [0u8; 256];
    // SAFETY: the buffer is longer than the length given.
    unsafe { call!(driver, cuDeviceGetName(name.as_mut_ptr(), 255, device))? };
    Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
}

pub fn is_installed() -> bool {
    Api::get().is_ok() || library::open(DRIVER).is_ok()
}

/// Puts the thread's context and capture mode back when dropped.
struct Entered {
    driver: &'static Api,
    capture_mode: u32,
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: this undoes `Context::enter` on the same thread, with pointers to live integers.
        unsafe {
            (self.driver.cuThreadExchangeStreamCaptureMode)(&mut self.capture_mode);
            (self.driver.cuCtxPopCurrent_v2)(&mut 0);
        }
    }
}

impl Cuda {
    fn open(driver: &'static Api, device: i32) -> Result<Self> {
        let attribute = |which: u32| {
            let mut value = 0;
            // SAFETY: the pointer is to a live integer.
            unsafe { call!(driver, cuDeviceGetAttribute(&mut value, which, device)) }.map(|()| value as usize)
        };
        let (name, mut version, mut context) = (model_of(driver, device)?, 0, 0);
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(driver, cuDriverGetVersion(&mut version))? };
        let capability = (attribute(CAPABILITY_MAJOR)? * 10 + attribute(CAPABILITY_MINOR)?) as u32;
        if capability < OLDEST_CAPABILITY {
            bail!(
                Unsupported,
                "the {name} is sm_{capability}, and the gpu target needs sm_{OLDEST_CAPABILITY} or later"
            );
        }
        let (multiprocessors, shared_bytes) =
            (attribute(MULTIPROCESSOR_COUNT)?, attribute(SHARED_BYTES_WITH_OPT_IN)?);
        let architecture = Architecture { dialect: Dialect::Cuda, capability, multiprocessors, shared_bytes };
        let nvrtc = Nvrtc::get(version / 1000)?;
        // SAFETY: the pointer is to a live handle.
        unsafe { call!(driver, cuDevicePrimaryCtxRetain(&mut context, device))? };
        Ok(Self {
            driver,
            edges: EdgeApi::open(),
            nvrtc,
            target: nvrtc.target_for(&architecture)?,
            context: Context { driver, handle: context },
            number: device as usize,
            architecture,
            products: OnceLock::new(),
            convolutions: OnceLock::new(),
            identity: format!("{name}, NVRTC {}", nvrtc.version()),
        })
    }

    fn products(&self) -> Option<&Arc<CublasLt>> {
        self.products.get_or_init(|| CublasLt::open(self.context)).as_ref()
    }

    fn convolutions(&self) -> Option<&Arc<Cudnn>> {
        self.convolutions.get_or_init(|| Cudnn::open(self.context)).as_ref()
    }

    fn encode(&self, map: &TensorMap, address: Address) -> Result<EncodedMap> {
        // Unsigned elements; no interleaving; the 128-byte swizzle; 128-byte L2 requests; zeros outside the tensor.
        let (kind, interleave, swizzle, promotion, fill) = (map.element_bytes.ilog2(), 0, 3, 2, 0);
        let depth = 128 / map.element_bytes;
        let (mut encoded, rank) = (EncodedMap([0; 16]), map.lens.len() as u32);
        let (lens, strides) = (map.lens.as_ptr(), map.strides.as_ptr());
        let driver = self.driver;
        // SAFETY: the rank is at most 5. Windows have corners and steps for all axes but the first and the last.
        #[rustfmt::skip]
        unsafe {
            match &map.mode {
                TensorMapMode::Tiles { height } => call!(driver, cuTensorMapEncodeTiled(
                    &mut encoded, kind, rank, address, lens, strides, [depth, map.rows, *height, 1, 1].as_ptr(), [1; 5].as_ptr(),
                    interleave, swizzle, promotion, fill
                )),
                TensorMapMode::Windows { lower, upper, steps } => call!(driver, cuTensorMapEncodeIm2col(
                    &mut encoded, kind, rank, address, lens, strides, lower.as_ptr(), upper.as_ptr(), depth, map.rows,
                    [&[1], &steps[..], &[1]].concat().as_ptr(), interleave, swizzle, promotion, fill
                )),
            }?
        };
        Ok(encoded)
    }

    /// Describes `call` to `consume`, inside our context. The description's pointers last only that long.
    fn describe(&self, call: &Call, consume: impl FnOnce(KernelNode) -> Result<()>) -> Result<()> {
        let _entered = self.context.enter()?;
        let maps = call.maps.iter().map(|&(map, address)| self.encode(map, address));
        let maps = maps.collect::<Result<Vec<_>>>()?;
        // The second parameter is an array of all the maps.
        let parameters: [*const c_void; 2] = [call.words.as_ptr().cast(), maps.as_ptr().cast()];
        let extent = Extent {
            grid: [call.blocks, 1, 1],
            block: [call.threads, 1, 1],
            shared_bytes: call.shared_bytes,
        };
        consume(KernelNode {
            function: call.function,
            extent,
            parameters: parameters.as_ptr(),
            alternatives: [0; 3],
        })
    }

    /// Adds `calls` to the empty `graph`, and instantiates it.
    fn fill_graph(
        &self,
        graph: Handle,
        calls: &[Call],
        after: &[Vec<usize>],
    ) -> Result<(Handle, Handle, Vec<Handle>)> {
        let (mut nodes, mut executable) = (Vec::with_capacity(calls.len()), 0);
        // SAFETY: the graph and its nodes are live, and the driver copies what the pointers lead to.
        unsafe {
            for (call, waits) in calls.iter().zip(after) {
                let (earlier, mut node) = (Vec::from_iter(waits.iter().map(|&index| nodes[index])), 0);
                // Only a kernel with one kernel before it starts early, and not one that needs the whole device.
                let may_start_early =
                    waits.len() == 1 && !call.cooperative && self.architecture.overlaps_launches();
                let edges = self.edges.as_ref().filter(|_| may_start_early);
                let (awaited, count) = if edges.is_some() || earlier.is_empty() {
                    (null(), 0)
                } else {
                    (earlier.as_ptr(), earlier.len())
                };
                self.describe(call, |kernel| {
                    call!(self.driver, cuGraphAddKernelNode_v2(&mut node, graph, awaited, count, &kernel))
                })?;
                if call.cooperative {
                    let attribute = LaunchAttribute::switch(COOPERATIVE);
                    call_in!(self, cuGraphKernelNodeSetAttribute(node, attribute.id, &attribute.value))?;
                }
                if let Some(edges) = edges {
                    let _entered = self.context.enter()?;
                    let status =
                        (edges.cuGraphAddDependencies_v2)(graph, &earlier[0], &node, &Edge::PROGRAMMATIC, 1);
                    self.driver.check("cuGraphAddDependencies_v2", status)?;
                }
                nodes.push(node);
            }
            call_in!(self, cuGraphInstantiateWithFlags(&mut executable, graph, 0))?;
        }
        Ok((graph, executable, nodes))
    }
}

/// Runs a driver call that writes one handle.
fn created(create: impl FnOnce(*mut Handle) -> Result<()>) -> Result<Handle> {
    let mut handle = 0;
    create(&mut handle).map(|()| handle)
}

impl Driver for Cuda {
    fn number(&self) -> usize {
        self.number
    }

    fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        let compiled = self.nvrtc.compile(source, &self.target)?;
        if !compiled.log.is_empty() {
            log::debug!("{}", compiled.log);
        }
        Ok(compiled.binary)
    }

    fn load(&self, binary: &[u8], launch: &Launch) -> Result<(Handle, Handle)> {
        let name =
            CString::new(launch.name).map_err(|_| error!(Internal, "a kernel's name holds a zero byte"))?;
        // SAFETY: the binary is a whole image from NVRTC, and the name outlives the call.
        unsafe {
            let module = created(|module| call_in!(self, cuModuleLoadData(module, binary.as_ptr())))?;
            let function = created(|function| {
                call_in!(self, cuModuleGetFunction(function, module, name.as_ptr()))?;
                // Kernels share a multiprocessor only if they agree on how much of its cache is shared memory.
                call_in!(self, cuFuncSetAttribute(*function, SHARED_MEMORY_PERCENT, 100))?;
                call_in!(
                    self,
                    cuFuncSetAttribute(*function, MAX_DYNAMIC_SHARED_BYTES, launch.shared_bytes as i32)
                )
            });
            Ok((module, function.inspect_err(|_| self.release(Resource::Module, module))?))
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        // SAFETY: `created` gives a pointer to a live handle.
        created(|memory| unsafe { call_in!(self, cuMemAlloc_v2(memory, bytes)) })
            .map_err(|error| error.context(format_args!("allocating {bytes} bytes on the GPU")))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Handle> {
        // SAFETY: `created` gives a pointer to a live handle.
        created(|memory| unsafe { call_in!(self, cuMemHostAlloc(memory, bytes, PORTABLE_AND_MAPPED)) })
    }

    fn locate(&self, address: Address) -> Result<Memory> {
        let (mut kind, mut is_managed, mut number) = (0u32, 0u32, 0u32);
        let attributes = [POINTER_MEMORY_TYPE, POINTER_IS_MANAGED, POINTER_DEVICE_ORDINAL];
        let values = [&raw mut kind, &raw mut is_managed, &raw mut number];
        // SAFETY: each attribute is at most 32 bits, and has a live integer. An unknown address leaves zeros there.
        unsafe {
            call_in!(self, cuPointerGetAttributes(3, attributes.as_ptr(), values.as_ptr().cast(), address))?
        };
        Ok(match kind {
            0 => Memory::Host,
            MEMORY_TYPE_DEVICE if is_managed == 0 => Memory::Device(number as usize),
            _ => Memory::Pinned,
        })
    }

    fn create_stream(&self) -> Result<Handle> {
        // A blocking stream, so that it follows what callers have queued on the default stream.
        // SAFETY: `created` gives a pointer to a live handle.
        created(|stream| unsafe { call_in!(self, cuStreamCreate(stream, 0)) })
    }

    fn create_event(&self, timed: bool) -> Result<Handle> {
        // SAFETY: `created` gives a pointer to a live handle.
        created(|event| unsafe {
            call_in!(self, cuEventCreate(event, if timed { 0 } else { EVENT_WITHOUT_TIMING }))
        })
    }

    unsafe fn release(&self, resource: Resource, handle: Handle) {
        let destroy = match resource {
            Resource::Memory => self.driver.cuMemFree_v2,
            Resource::Pinned => self.driver.cuMemFreeHost,
            Resource::Stream => self.driver.cuStreamDestroy_v2,
            Resource::Event => self.driver.cuEventDestroy_v2,
            Resource::Module => self.driver.cuModuleUnload,
            Resource::Graph => self.driver.cuGraphDestroy,
            Resource::Executable => self.driver.cuGraphExecDestroy,
        };
        // This fails only when the driver has shut down or the context is lost, and the resource with it.
        if let Ok(_entered) = self.context.enter() {
            // SAFETY: the handle's one owner gives it back once.
            unsafe { destroy(handle) };
        }
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize, stream: Handle) -> Result<()> {
        // SAFETY: the caller vouches for both ends, which the driver tells apart by address.
        if bytes == 0 { Ok(()) } else { unsafe { call_in!(self, cuMemcpyAsync(to, from, bytes, stream)) } }
    }

    unsafe fn copy_rows(
        &self,
        to: Rows,
        from: Rows,
        bytes: usize,
        count: usize,
        stream: Handle,
    ) -> Result<()> {
        let copy = Copy2d { from: from.into(), to: to.into(), bytes, count };
        // SAFETY: the caller vouches for both ends, and the driver copies the description.
        unsafe { call_in!(self, cuMemcpy2DAsync_v2(&copy, stream)) }
    }

    unsafe fn memset(&self, to: Address, byte: u8, bytes: usize, stream: Handle) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        unsafe { call_in!(self, cuMemsetD8Async(to, byte, bytes, stream)) }
    }

    unsafe fn launch(&self, call: &Call, overlap: bool, stream: Handle) -> Result<()> {
        let attribute =
            LaunchAttribute::switch(if call.cooperative { COOPERATIVE } else { PROGRAMMATIC_SERIALIZATION });
        let attribute_count =
            u32::from(call.cooperative || (overlap && self.architecture.overlaps_launches()));
        self.describe(call, |KernelNode { function, extent, parameters, .. }| {
            let config = LaunchConfig { extent, stream, attributes: &attribute, attribute_count };
            // SAFETY: the parameters are those that the kernel was generated with, and the driver copies them.
            unsafe { call!(self.driver, cuLaunchKernelEx(&config, function, parameters, null())) }
        })
    }

    fn has_library(&self, library: Library) -> bool {
        match library {
            Library::Products => self.products().is_some(),
            Library::Convolutions => self.convolutions().is_some(),
        }
    }

    fn library_operation(&self, call: &LibraryCall) -> Result<Box<dyn LibraryOperation>> {
        let operation = match &call.work {
            LibraryWork::Product(work) => self.products().map(|library| library.operation(work, call.method)),
            LibraryWork::Convolution(work) => {
                self.convolutions().map(|library| library.operation(work, call.method))
            }
        };
        operation.unwrap_or_else(|| bail!(Unsupported, "the library is not installed"))
    }

    fn create_graph(&self, calls: &[Call], after: &[Vec<usize>]) -> Result<(Handle, Handle, Vec<Handle>)> {
        // SAFETY: `created` gives a pointer to a live handle.
        let graph = created(|graph| unsafe { call_in!(self, cuGraphCreate(graph, 0)) })?;
        // SAFETY: after a failure nothing else knows of the graph.
        self.fill_graph(graph, calls, after).inspect_err(|_| unsafe { self.release(Resource::Graph, graph) })
    }

    fn update_graph(&self, executable: Handle, node: Handle, call: &Call) -> Result<()> {
        // SAFETY: as for a launch.
        self.describe(call, |kernel| unsafe {
            call!(self.driver, cuGraphExecKernelNodeSetParams_v2(executable, node, &kernel))
        })
    }

    fn upload_graph(&self, executable: Handle, stream: Handle) -> Result<()> {
        // SAFETY: both handles are live, and nothing runs.
        unsafe { call_in!(self, cuGraphUpload(executable, stream)) }
    }

    unsafe fn launch_graph(&self, executable: Handle, stream: Handle) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { call_in!(self, cuGraphLaunch(executable, stream)) }
    }

    fn is_capturing(&self, stream: Handle) -> Result<bool> {
        let mut status = 0;
        // SAFETY: the stream is live, and the pointer is to a live integer.
        unsafe { call_in!(self, cuStreamIsCapturing(stream, &mut status)) }.map(|()| status != 0)
    }

    fn keep_with_capture(&self, stream: Handle, lease: Lease) -> Result<()> {
        let (_entered, driver) = (self.context.enter()?, self.driver);
        let (mut graph, mut object) = (0, 0);
        // SAFETY: the stream is live, and the pointers are to live integers or are optional outputs. The lease is
        // dropped once: here if there is no object, and otherwise by the object, whose one reference the graph takes.
        unsafe {
            call!(
                driver,
                cuStreamGetCaptureInfo_v2(stream, &mut 0, null_mut(), &mut graph, null_mut(), null_mut())
            )?;
            let data = user_object::into_data(lease);
            call!(driver, cuUserObjectCreate(&mut object, data, drop_lease, 1, NO_DESTRUCTOR_SYNC))
                .inspect_err(|_| drop_lease(data))?;
            call!(driver, cuGraphRetainUserObject(graph, object, 1, MOVE_REFERENCE))
                .inspect_err(|_| drop(call!(driver, cuUserObjectRelease(object, 1))))
        }
    }

    fn stream_synchronize(&self, stream: Handle) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { call_in!(self, cuStreamSynchronize(stream)) }
    }

    fn device_synchronize(&self) -> Result<()> {
        // SAFETY: the call takes no arguments.
        unsafe { call_in!(self, cuCtxSynchronize()) }
    }

    fn event_record(&self, event: Handle, stream: Handle) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { call_in!(self, cuEventRecord(event, stream)) }
    }

    fn stream_wait_event(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { call_in!(self, cuStreamWaitEvent(stream, event, 0)) }
    }

    fn event_query(&self, event: Handle) -> Result<bool> {
        let _entered = self.context.enter()?;
        // SAFETY: the event is live.
        match unsafe { (self.driver.cuEventQuery)(event) } {
            NOT_READY => Ok(false),
            status => self.driver.check("cuEventQuery", status).map(|()| true),
        }
    }

    fn event_synchronize(&self, event: Handle) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { call_in!(self, cuEventSynchronize(event)) }
    }

    fn event_elapsed(&self, start: Handle, end: Handle) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // SAFETY: the events are live, and the pointer is to a live float.
        unsafe { call_in!(self, cuEventElapsedTime(&mut milliseconds, start, end))? };
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}
