//! The seam between the back end and a vendor's driver. Only this folder knows a vendor.

pub mod cuda;
mod handles;
mod hip;
pub mod loading;
mod named;
mod user_object;
pub mod vendor;

use std::ops::Deref;
use std::sync::Mutex;
use std::time::Duration;

use migraphx_gpu_codegen::{Architecture, Launch, Library, LibraryCall, TensorMap};
use migraphx_ir::{Memory, Result, bail};

pub use self::handles::{Function, Graph, Owned, Stopwatch, chain};
pub use self::named::NamedGpu;
pub use self::user_object::Lease;

/// Turns a kernel's source into a binary.
pub type Compiler = Box<dyn Fn(&str) -> Result<Vec<u8>> + Send + Sync>;

/// A driver's name for a stream, event, function or graph.
pub type Handle = usize;
/// A place in the address space that the host and the devices share.
pub type Address = u64;

/// What a vendor's driver says of itself, with no device opened.
pub struct Installation {
    pub runtime: String,
    pub compiler: Result<String>,
    /// Of each device.
    pub models: Vec<String>,
}

/// What must be given back to the driver.
#[derive(Clone, Copy)]
pub enum Resource {
    Memory,
    Pinned,
    Stream,
    Event,
    Module,
    Graph,
    Executable,
}

/// One end of a copy of rows: where the first starts, and the bytes from each to the next.
#[derive(Clone, Copy)]
pub struct Rows {
    pub start: Address,
    pub pitch: usize,
}

/// A kernel with its arguments.
pub struct Call<'a> {
    pub function: Handle,
    pub blocks: u32,
    pub threads: u32,
    pub shared_bytes: u32,
    /// Whether its blocks wait for each other, so that they must all be resident at once.
    pub cooperative: bool,
    /// The first parameter: pointers, hints, then sizes.
    pub words: Vec<u64>,
    /// The tensors that TMA reads, and where each starts.
    pub maps: Vec<(&'a TensorMap, Address)>,
}

/// An operation of a vendor's library, with its algorithm chosen.
///
/// It is never part of our graphs. Only a stream capture could put it there, and while one is open any thread's wait
/// for the whole device fails.
pub trait LibraryOperation: Send + Sync {
    /// Queues it.
    ///
    /// # Safety
    /// `buffers` are the addresses of [`LibraryCall::buffers`], which stay valid until it has run.
    unsafe fn queue(&self, buffers: &[Address], stream: Handle) -> Result<()>;
}

/// A vendor's driver, opened on one GPU. Any thread may call any method, and finds its own current device unchanged
/// afterwards.
pub trait Driver: Send + Sync {
    /// The GPU's number among those that the driver finds.
    fn number(&self) -> usize;
    fn architecture(&self) -> &Architecture;
    /// The model of the device and the version of its compiler.
    fn identity(&self) -> &str;
    /// Fails if there is no device behind it.
    fn check_present(&self) -> Result<()> {
        Ok(())
    }
    fn compile(&self, source: &str) -> Result<Vec<u8>>;
    /// Loads the binary of `launch`. Gives the module and its function.
    fn load(&self, binary: &[u8], launch: &Launch) -> Result<(Handle, Handle)>;

    /// Memory aligned to 256 bytes.
    fn allocate(&self, bytes: usize) -> Result<Handle>;
    /// Host memory that kernels can reach at the same address.
    fn allocate_pinned(&self, bytes: usize) -> Result<Handle>;
    /// The kind of memory at `address`, on whichever GPU. What the driver does not know is pageable host memory.
    fn locate(&self, address: Address) -> Result<Memory>;
    fn create_stream(&self) -> Result<Handle>;
    fn create_event(&self, timed: bool) -> Result<Handle>;
    /// # Safety
    /// `handle` is a live `resource` of this driver, and is not used again.
    unsafe fn release(&self, resource: Resource, handle: Handle);

    /// Queues a copy between any two kinds of memory.
    ///
    /// # Safety
    /// Both ends hold `bytes` bytes until the copy is done.
    unsafe fn copy(&self, to: Address, from: Address, bytes: usize, stream: Handle) -> Result<()>;
    /// Queues a copy of `count` rows of `bytes` bytes.
    ///
    /// # Safety
    /// Both ends hold those rows until the copy is done.
    unsafe fn copy_rows(
        &self,
        to: Rows,
        from: Rows,
        bytes: usize,
        count: usize,
        stream: Handle,
    ) -> Result<()>;
    /// # Safety
    /// `to` is `bytes` bytes of device memory until they have been set.
    unsafe fn memset(&self, to: Address, byte: u8, bytes: usize, stream: Handle) -> Result<()>;
    /// Queues `call`. With `overlap`, it may start while the kernel before it still runs.
    ///
    /// # Safety
    /// The call's function stays loaded, and its pointers lead to the buffers that the kernel was generated for, until
    /// it has run.
    unsafe fn launch(&self, call: &Call, overlap: bool, stream: Handle) -> Result<()>;

    /// Whether the vendor's `library` is installed. Asking loads it.
    fn has_library(&self, _library: Library) -> bool {
        false
    }
    /// Fails as `Unsupported` if the library has no such algorithm for the work.
    fn library_operation(&self, _call: &LibraryCall) -> Result<Box<dyn LibraryOperation>> {
        bail!(Unsupported, "this device has no libraries")
    }

    /// A graph that runs each of `calls` after the earlier ones that `after` lists for it: the graph, its executable
    /// form, and a node for each call.
    fn create_graph(&self, calls: &[Call], after: &[Vec<usize>]) -> Result<(Handle, Handle, Vec<Handle>)>;
    /// Changes the arguments of `node` for later launches.
    fn update_graph(&self, executable: Handle, node: Handle, call: &Call) -> Result<()>;
    /// Does on `stream` what the graph's first launch would otherwise have to do first.
    fn upload_graph(&self, _executable: Handle, _stream: Handle) -> Result<()> {
        Ok(())
    }
    /// Whether each update takes memory that is freed only with the executable.
    fn graph_updates_take_memory(&self) -> bool {
        false
    }
    /// # Safety
    /// As for [`launch`](Self::launch), for each call that the graph now holds.
    unsafe fn launch_graph(&self, executable: Handle, stream: Handle) -> Result<()>;

    fn is_capturing(&self, stream: Handle) -> Result<bool>;
    /// Holds `lease` until the graph that `stream` is capturing, all made from it, and their launches are gone.
    fn keep_with_capture(&self, _stream: Handle, _lease: Lease) -> Result<()> {
        bail!(Unsupported, "this device has no stream capture")
    }
    fn stream_synchronize(&self, stream: Handle) -> Result<()>;
    /// Makes later work on `stream` wait for `event`.
    fn stream_wait_event(&self, stream: Handle, event: Handle) -> Result<()>;
    /// Waits for the work on every stream.
    fn device_synchronize(&self) -> Result<()>;
    fn event_record(&self, event: Handle, stream: Handle) -> Result<()>;
    /// Whether the work before the event's last record is done.
    fn event_query(&self, event: Handle) -> Result<bool>;
    fn event_synchronize(&self, event: Handle) -> Result<()>;
    fn event_elapsed(&self, start: Handle, end: Handle) -> Result<Duration>;
}

/// One GPU, with what all the programs on it share.
pub struct Card {
    driver: &'static dyn Driver,
    /// What kernels are generated for and cached under, if not the driver's own device.
    named: Option<NamedGpu>,
    /// Held while a kernel is timed, since two benchmarks on one card would spoil each other.
    pub benchmarking: &'static Mutex<()>,
}

/// Cards live as long as the process.
pub type Gpu = &'static Card;

impl Card {
    pub fn open(driver: impl Driver + 'static) -> Gpu {
        let (driver, benchmarking) = (Box::leak(Box::new(driver)), Box::leak(Box::default()));
        Box::leak(Box::new(Self { driver, named: None, benchmarking }))
    }

    pub fn architecture(&self) -> &Architecture {
        self.named.as_ref().map_or(self.driver.architecture(), |named| &named.architecture)
    }

    pub fn identity(&self) -> &str {
        self.named.as_ref().map_or(self.driver.identity(), |named| &named.identity)
    }
}

impl Deref for Card {
    type Target = dyn Driver;

    fn deref(&self) -> &Self::Target {
        self.driver
    }
}
