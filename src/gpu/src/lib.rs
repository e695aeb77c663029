//! The gpu target: lowering, kernel choice and execution.
//!
//! Invariants:
//! - Nothing of a vendor is linked. The driver and the run-time compiler are loaded when a program is first compiled.
//! - Only the `cuda` and `hip` modules know a vendor; the rest goes through the `Device` trait.
//! - A plan is immutable. A run borrows scratch, which is lent again only in stream order or once that run is done.
//!
//! This crate may depend on `ir`, `reference`, `runtime`, `formats`, `passes` and `gpu-codegen`.

mod background;
mod cuda;
mod device;
mod disk_cache;
mod dumps;
mod family;
mod groups;
#[cfg(feature = "hip")]
mod hip;
mod kernels;
mod loading;
mod lowering;
mod meter;
mod parallel;
mod plan;
mod playoff;
mod problem_cache;
mod recycler;
mod rehearsal;
mod run;
mod schedule;
mod scratch;
mod settings;
mod store;
#[cfg(test)]
mod tests;
mod transfer;
mod trial;
mod tuner;
mod vendor;
mod weights;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use migraphx_ir::{Memory, Module, Result, Shape, Tensor, bail};
use migraphx_runtime::{Backend, CompileOptions, Plan, Planner, Stream};

use crate::device::{Address, Gpu, Handle, Owned};
use crate::family::Family;
use crate::lowering::Lowered;
use crate::plan::GpuPlan;
use crate::playoff::Lineup;
pub use crate::problem_cache::parse as read_problem_cache;
use crate::recycler::Recycler;
use crate::scratch::ScratchPool;
use crate::settings::Settings;
use crate::store::Store;
pub use crate::trial::Sampling;

/// No invariant here spans a panic, so a poisoned lock is as good as any.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How far the compile has come.
#[derive(Default)]
struct State {
    is_finished: AtomicBool,
    has_dumped: AtomicBool,
    playoff_time: Mutex<Duration>,
}

/// One compile for one GPU. Its plans hold clones, which share everything.
#[derive(Clone)]
pub struct GpuBackend {
    device: Gpu,
    scratch: Arc<ScratchPool>,
    stream: Arc<Owned>,
    options: CompileOptions,
    passes: migraphx_passes::Context,
    settings: Arc<Settings>,
    store: Arc<Store>,
    recycler: Arc<Recycler>,
    state: Arc<State>,
}

impl GpuBackend {
    /// Binds the device that `options` names, or the one that is current on this thread, or else the first.
    ///
    /// Fails with a message that says whether the driver, a device or the run-time compiler is missing.
    pub fn new(options: &CompileOptions) -> Result<Self> {
        Self::on(vendor::open(options.device)?, options, Settings::from_environment())
    }

    /// This back end, with its passes run under `passes`.
    #[must_use]
    pub fn with_passes(self, passes: migraphx_passes::Context) -> Self {
        Self { passes, ..self }
    }

    fn on(device: Gpu, options: &CompileOptions, settings: Settings) -> Result<Self> {
        Ok(Self {
            device,
            scratch: Arc::default(),
            stream: Arc::new(Owned::stream(device)?),
            options: options.clone(),
            passes: Default::default(),
            store: Arc::new(Store::new(settings.cache.clone())),
            settings: Arc::new(settings),
            recycler: Arc::default(),
            state: Arc::default(),
        })
    }

    fn is_compiling(&self) -> bool {
        !self.state.is_finished.load(Ordering::Relaxed)
    }

    fn dump_folder(&self) -> Option<&Path> {
        self.settings.dump_folder.as_deref().filter(|_| self.is_compiling())
    }

    /// A plan whose kernels have the sizes of `module` as constants.
    fn tuned_plan(&self, module: &Module, lowered: &Lowered) -> Result<GpuPlan> {
        let plan = |lineup: &Lineup, linger| GpuPlan::new(self, module, lowered, lineup, linger);
        let chosen = tuner::choose(self, &lowered.tasks, Some(&|lineup| plan(lineup, 0)))?;
        schedule::choose(self, chosen.any_timed, |linger| plan(&chosen.solutions, linger))
    }

    fn gpu_plan(&self, module: &Module) -> Result<GpuPlan> {
        self.tuned_plan(module, &Lowered::new(self, module)?)
    }
}

impl Backend for GpuBackend {
    fn argument_memory(&self) -> Memory {
        if self.options.offload_copy { Memory::Host } else { Memory::Device }
    }

    fn prepare(&self, module: &mut Module) -> Result<()> {
        migraphx_passes::optimize(module, &self.passes)?;
        groups::join_all(self, module)?;
        weights::store_all(self, module)
    }

    fn plan(&self, module: &Module) -> Result<Box<dyn Plan>> {
        Ok(Box::new(self.gpu_plan(module)?))
    }

    fn planner(&self, module: &Arc<Module>) -> Result<Option<Box<dyn Planner>>> {
        Ok(Some(Box::new(Family::new(self, module)?)))
    }

    fn finish_compile(&self) -> Result<()> {
        if let Some(folder) = self.dump_folder().filter(|_| self.state.has_dumped.load(Ordering::Relaxed)) {
            bail!(
                Cancelled,
                "Benchmark MXR files dumped to {}. Run the MXR files to create a problem cache, then recompile with the cache.",
                folder.display()
            );
        }
        self.state.is_finished.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn own_stream(&self) -> Result<Stream> {
        Ok(Stream(self.stream.handle as *mut _))
    }

    fn finish(&self) -> Result<()> {
        self.device.finish(self.stream.handle)
    }

    fn finish_device(&self) -> Result<()> {
        self.device.finish_all()
    }

    fn wait_for(&self, stream: Stream) -> Result<()> {
        if self.device.is_capturing(stream.0 as Handle)? {
            bail!(
                Unsupported,
                "the stream is being captured, but this program must wait for it: the host reads values"
            );
        }
        self.device.finish(stream.0 as Handle)
    }

    fn allocate(&self, shape: &Shape) -> Result<Tensor> {
        if self.options.offload_copy {
            Tensor::zeros(shape.clone())
        } else {
            self.recycler.allocate(self.device, shape)
        }
    }

    fn upload(&self, tensor: &Tensor) -> Result<Tensor> {
        if self.options.offload_copy { Ok(tensor.clone()) } else { self.copy_to_device(tensor) }
    }

    fn copy_to_device(&self, tensor: &Tensor) -> Result<Tensor> {
        let copy = self.recycler.allocate(self.device, tensor.shape())?;
        transfer::send(self.device, tensor, copy.as_ptr() as Address, self.stream.handle)?;
        self.finish().map(|()| copy)
    }

    fn copy_to_pinned(&self, tensor: &Tensor) -> Result<Tensor> {
        transfer::pin(self.device, tensor)
    }

    fn download(&self, tensor: &Tensor) -> Result<Tensor> {
        if self.options.offload_copy { Ok(tensor.clone()) } else { self.copy_from_device(tensor) }
    }

    fn copy_from_device(&self, tensor: &Tensor) -> Result<Tensor> {
        transfer::download(self.device, tensor.shape(), tensor.as_ptr() as Address, self.stream.handle)
    }

    fn export_state(&self) -> Result<Vec<u8>> {
        Ok(self.store.export())
    }

    fn import_state(&self, state: &[u8]) {
        self.store.import(state);
    }
}
