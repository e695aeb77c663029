//! Compiling for an AMD GPU that is named, and need not be present.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use migraphx_gpu_codegen::{Architecture, Dialect, Launch};
use migraphx_ir::{DType, Memory, Result, Shape, Tensor, bail, ensure};

use super::{Address, Call, Card, Driver, Gpu, Handle, Resource, Rows, vendor};
use crate::lock;

/// Every processor that ROCm supports has at least this much.
const SHARED_BYTES: usize = 64 << 10;
const MAX_COMPUTE_UNITS: usize = 4096;

/// A GPU as the options `gpu_arch` and `gpu_num_cu` describe it.
#[derive(Clone)]
pub struct NamedGpu {
    pub(super) architecture: Architecture,
    /// The processor and its number of compute units.
    pub identity: String,
}

/// The card for `key`, which is made only once, since cards are never freed.
fn card_for(key: (usize, &str), make: impl FnOnce() -> Result<Gpu>) -> Result<Gpu> {
    static CARDS: Mutex<BTreeMap<(usize, String), Gpu>> = Mutex::new(BTreeMap::new());
    let (mut cards, key) = (lock(&CARDS), (key.0, key.1.to_owned()));
    let card = cards.get(&key).copied().map_or_else(make, Ok)?;
    Ok(*cards.entry(key).or_insert(card))
}

impl NamedGpu {
    /// `name` may list features after a colon, as in `gfx942:xnack-`.
    pub fn new(name: &str, compute_units: usize) -> Result<Self> {
        let digits = name.split(':').next().and_then(|processor| processor.strip_prefix("gfx"));
        let Some(processor) = digits.and_then(|digits| u32::from_str_radix(digits, 16).ok()) else {
            bail!(Invalid, "gpu_arch must be one of AMD's, such as gfx942, not {name:?}");
        };
        ensure!(
            (1..=MAX_COMPUTE_UNITS).contains(&compute_units),
            "gpu_num_cu must be from 1 to {MAX_COMPUTE_UNITS}"
        );
        let architecture = Architecture {
            dialect: Dialect::Hip { processor },
            capability: 0,
            multiprocessors: compute_units,
            shared_bytes: SHARED_BYTES,
        };
        Ok(Self { identity: format!("{} {compute_units}", architecture.name()), architecture })
    }

    pub fn from_identity(identity: &[u8]) -> Option<Self> {
        let (name, compute_units) = str::from_utf8(identity).ok()?.split_once(' ')?;
        Self::new(name, compute_units.parse().ok()?).ok()
    }

    /// A card that compiles kernels and holds weights, but runs nothing.
    pub fn absent(&self) -> Result<Gpu> {
        card_for((0, &self.identity), || {
            let compiler = vendor::amd_compiler(self.architecture.name())?;
            Ok(Card::open(Absent { named: self.clone(), compiler, memory: Mutex::default() }))
        })
    }

    /// `gpu`, asking for the kernels that were compiled for this one, if it can run them. They suit any number of
    /// compute units.
    pub fn played_by(&self, gpu: Gpu) -> Result<Gpu> {
        let own = gpu.architecture();
        if own.dialect != self.architecture.dialect || own.shared_bytes < SHARED_BYTES {
            return Ok(gpu);
        }
        let card = Card { named: Some(self.clone()), ..*gpu };
        card_for((std::ptr::from_ref(gpu).addr(), &self.identity), || Ok(Box::leak(Box::new(card))))
    }
}

struct Absent {
    named: NamedGpu,
    compiler: super::Compiler,
    /// Host memory in place of the device's, by its address.
    memory: Mutex<BTreeMap<Handle, Tensor>>,
}

impl Absent {
    fn refuse<T>(&self) -> Result<T> {
        let name = self.named.architecture.name();
        bail!(
            Device,
            "the program was compiled for {name} with no device; save it, and load it where there is one"
        )
    }
}

impl Driver for Absent {
    fn number(&self) -> usize {
        0
    }

    fn architecture(&self) -> &Architecture {
        &self.named.architecture
    }

    fn identity(&self) -> &str {
        &self.named.identity
    }

    fn check_present(&self) -> Result<()> {
        self.refuse()
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        (self.compiler)(source)
    }

    fn load(&self, _: &[u8], _: &Launch) -> Result<(Handle, Handle)> {
        Ok((0, 0))
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        const ALIGNMENT: usize = 256;
        let memory = Tensor::zeros(Shape::of(DType::U8, &[bytes.saturating_add(ALIGNMENT)]))?;
        let handle = (memory.as_ptr() as Handle).next_multiple_of(ALIGNMENT);
        lock(&self.memory).insert(handle, memory);
        Ok(handle)
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Handle> {
        self.allocate(bytes)
    }

    fn locate(&self, _: Address) -> Result<Memory> {
        self.refuse()
    }

    fn create_stream(&self) -> Result<Handle> {
        Ok(0)
    }

    fn create_event(&self, _: bool) -> Result<Handle> {
        self.refuse()
    }

    unsafe fn release(&self, _: Resource, handle: Handle) {
        lock(&self.memory).remove(&handle);
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize, _: Handle) -> Result<()> {
        // SAFETY: the caller's promise, and all memory is the host's.
        unsafe { (to as *mut u8).copy_from(from as *const u8, bytes) };
        Ok(())
    }

    unsafe fn copy_rows(&self, _: Rows, _: Rows, _: usize, _: usize, _: Handle) -> Result<()> {
        self.refuse()
    }

    unsafe fn memset(&self, _: Address, _: u8, _: usize, _: Handle) -> Result<()> {
        self.refuse()
    }

    unsafe fn launch(&self, _: &Call, _: bool, _: Handle) -> Result<()> {
        self.refuse()
    }

    fn create_graph(&self, _: &[Call], _: &[Vec<usize>]) -> Result<(Handle, Handle, Vec<Handle>)> {
        self.refuse()
    }

    fn update_graph(&self, _: Handle, _: Handle, _: &Call) -> Result<()> {
        self.refuse()
    }

    unsafe fn launch_graph(&self, _: Handle, _: Handle) -> Result<()> {
        self.refuse()
    }

    fn is_capturing(&self, _: Handle) -> Result<bool> {
        self.refuse()
    }

    fn stream_synchronize(&self, _: Handle) -> Result<()> {
        Ok(())
    }

    fn stream_wait_event(&self, _: Handle, _: Handle) -> Result<()> {
        self.refuse()
    }

    fn device_synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn event_record(&self, _: Handle, _: Handle) -> Result<()> {
        self.refuse()
    }

    fn event_query(&self, _: Handle) -> Result<bool> {
        self.refuse()
    }

    fn event_synchronize(&self, _: Handle) -> Result<()> {
        self.refuse()
    }

    fn event_elapsed(&self, _: Handle, _: Handle) -> Result<Duration> {
        self.refuse()
    }
}
