//! One compile for one GPU.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use migraphx_gpu_codegen::Dialect;
use migraphx_ir::{Module, Result, bail};
use migraphx_passes::{Chains, Context};
use migraphx_runtime::{Backend, CompileOptions, Device, Planner, RunContext, Stream};

use crate::cache::{Key, Store};
use crate::compile::{groups, weights};
use crate::driver::{Gpu, NamedGpu, vendor};
use crate::options::BackendOptions;
use crate::planner::GpuPlanner;
use crate::run::{GpuContext, Program};
use crate::settings::{Sampling, Settings};
use crate::tuning::dumps;

/// Compiles one program for one GPU, and starts its runs.
pub struct GpuBackend {
    pub(crate) program: Arc<Program>,
    passes: Context,
}

impl GpuBackend {
    /// Binds the device that `options` names, or the one that is current on this thread, or else the first.
    ///
    /// Fails with a message that says whether the driver, a device or the run-time compiler is missing.
    pub fn new(options: &CompileOptions) -> Result<Self> {
        Self::with_state(options, &[])
    }

    /// As [`new`](Self::new), with the `state` that a saved program holds, if it is not empty.
    pub fn with_state(options: &CompileOptions, state: &[u8]) -> Result<Self> {
        let (keys, mut settings) =
            (BackendOptions::new(&options.backend_options)?, Settings::from_environment());
        keys.apply_to(&mut settings)?;
        settings.skip_benchmarking |= options.eager;
        settings.builds_on_demand = options.eager;

        let (saved, named_key) = (Store::new(None), Key::of(&["named gpu"]));
        saved.import(state);
        let named = match state {
            [] => keys.named_gpu()?,
            _ => saved.kept(&named_key).and_then(|identity| NamedGpu::from_identity(&identity)),
        };
        let gpu = match &named {
            Some(named) if state.is_empty() => {
                (settings.skip_benchmarking, settings.builds_on_demand) = (true, false);
                named.absent()?
            }
            Some(named) => named.played_by(vendor::open(options.device)?)?,
            None => vendor::open(options.device)?,
        };
        let identity = named.map(|named| named.identity).filter(|identity| identity == gpu.identity());
        // Such an identity does not say which compiler made a binary, so the disk must not keep any.
        settings.cache.take_if(|_| identity.is_some());
        let backend = Self::on(gpu, options, settings)?;
        backend.import_state(state);
        if let Some(identity) = identity {
            backend.program.store.keep(named_key, identity.as_bytes().into());
        }
        Ok(backend)
    }

    /// Takes what [`export_state`](Backend::export_state) gave. It comes from a file: whatever is damaged, or is for
    /// another build or device, is ignored.
    pub(crate) fn import_state(&self, state: &[u8]) {
        self.program.store.import(state);
    }

    pub(crate) fn on(gpu: Gpu, options: &CompileOptions, settings: Settings) -> Result<Self> {
        Ok(Self { program: Arc::new(Program::new(gpu, options, settings)?), passes: Context::default() })
    }

    /// This back end, with its passes run under `passes`.
    #[must_use]
    pub fn with_passes(self, passes: Context) -> Self {
        Self { passes, ..self }
    }

    /// Times the benchmark dumps `files`, tells `report` of each, and adds the fastest solution of each problem to the
    /// problem cache at `output`. Gives the number of problems. Fails if no file could be timed.
    pub fn tune_dumps(
        &self,
        files: &[PathBuf],
        sampling: Sampling,
        output: &Path,
        report: &mut dyn FnMut(&Path, Result<Duration>),
    ) -> Result<usize> {
        dumps::tune(&self.program, files, sampling, output, report)
    }
}

impl Backend for GpuBackend {
    fn device(&self) -> Option<&dyn Device> {
        Some(&self.program.device)
    }

    fn takes_device_memory(&self) -> bool {
        !self.program.options.offload_copy
    }

    fn simplify(&self, module: &mut Module) -> Result<()> {
        migraphx_passes::simplify(module, &self.passes)
    }

    fn optimize(&self, segment: &mut Module) -> Result<()> {
        let (architecture, fast_math) = (self.program.gpu.architecture(), self.program.options.fast_math);
        let chains = Chains {
            upsampled_convolution: fast_math,
            normalized_dot: fast_math && architecture.is_hopper(),
            pointwise_depthwise: architecture.dialect == Dialect::Cuda,
        };
        migraphx_passes::optimize_for_gpu(segment, &self.passes, chains)?;
        migraphx_passes::fuse_projections(segment, &self.passes)?;
        groups::join_all(&self.program, segment)
    }

    fn store_weights(&self, segments: &mut [&mut Module]) -> Result<()> {
        weights::store_all(&self.program.device, segments)
    }

    fn planner(&self, segment: &Arc<Module>) -> Result<Box<dyn Planner>> {
        let watcher = self.passes.watcher();
        watcher.report("plan", 0, 1)?;
        Ok(Box::new(GpuPlanner::new(&self.program, segment, watcher)?))
    }

    fn finish_compile(&self) -> Result<()> {
        let program = &self.program;
        if let Some(folder) = program.dump_folder().filter(|_| program.has_dumped.load(Ordering::Relaxed)) {
            bail!(
                Cancelled,
                "Benchmark MXR files dumped to {}. Run the MXR files to create a problem cache, then recompile with the cache.",
                folder.display()
            );
        }
        program.is_compiled.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn begin_run(&self, stream: Option<Stream>) -> Result<Box<dyn RunContext>> {
        self.program.gpu.check_present()?;
        Ok(Box::new(GpuContext::begin(&self.program, stream)?))
    }

    fn own_stream(&self) -> Stream {
        Stream(self.program.device.stream() as *mut _)
    }

    fn synchronize(&self) -> Result<()> {
        self.program.gpu.stream_synchronize(self.program.device.stream())?;
        self.program.report_fault(self.program.scratch.take_fault())
    }

    fn export_state(&self) -> Result<Vec<u8>> {
        Ok(self.program.store.export())
    }
}
