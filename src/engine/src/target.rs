//! The targets, and the options of a compile.

use migraphx_ir::{Watcher, error};
use migraphx_runtime::{self as runtime, Backend};

use crate::Result;
use crate::reference_target::ReferenceBackend;

/// What a program is compiled for. Choosing one touches no device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// `ref`: plain, unoptimised evaluation with wide accumulators. It is the oracle for the others.
    Ref,
    /// `cpu`: the host's cores and vector units.
    Cpu,
    /// `gpu`: an NVIDIA GPU, or with the feature `hip` an AMD one.
    Gpu,
}

impl Target {
    /// The target called `name`.
    pub fn from_name(name: &str) -> Result<Self> {
        let known = [Self::Ref, Self::Cpu, Self::Gpu].into_iter().find(|target| target.name() == name);
        known.ok_or_else(|| error!(Invalid, "Unknown target \"{name}\"; the targets are ref, cpu and gpu"))
    }

    /// The name in the C API and the driver.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ref => "ref",
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
        }
    }

    /// `state` is what the back end of a saved program exported; a new compile has none.
    pub(crate) fn backend(
        self,
        options: &CompileOptions,
        state: &[u8],
        watcher: Watcher,
    ) -> Result<Box<dyn Backend>> {
        let CompileOptions { offload_copy, fast_math, exhaustive_tune, eager, threads, device, .. } =
            *options;
        let backend_options = options.backend_options.clone();
        let options = runtime::CompileOptions {
            offload_copy,
            fast_math,
            exhaustive_tune,
            eager,
            device,
            backend_options,
        };
        let passes = || pass_context(threads).for_compiling(watcher.clone());
        match self {
            Self::Ref => Ok(Box::new(ReferenceBackend { watcher })),
            Self::Cpu => Ok(Box::new(migraphx_cpu::CpuBackend::new(threads, fast_math, passes())?)),
            Self::Gpu => {
                Ok(Box::new(migraphx_gpu::GpuBackend::with_state(&options, state)?.with_passes(passes())))
            }
        }
    }
}

/// The settings of passes as the environment gives them now, with large constants folded on this many threads.
pub(crate) fn pass_context(threads: Option<usize>) -> migraphx_passes::Context {
    let context = migraphx_passes::Context::from_environment();
    match migraphx_cpu::constant_evaluator(threads) {
        Ok(evaluator) => context.with_evaluator(evaluator),
        // A bad setting for `cpu` is reported when compiling for it, and must not stop another target.
        Err(_) => context,
    }
}

/// The options of a compile. Start from the default and set fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompileOptions {
    /// Whether a `gpu` program takes and gives host memory. Off by default: it then takes device memory, and
    /// one more parameter, `main:#output_N`, for the buffer of each result.
    pub offload_copy: bool,
    /// Whether results may be rounded a little more for speed, as by Winograd's convolution. On by default.
    pub fast_math: bool,
    /// Whether the tuner tries many kernels rather than a few. Off by default.
    pub exhaustive_tune: bool,
    /// Whether a `gpu` program is made ready as soon as can be: nothing is tuned, and only the kernels that run are
    /// built. Off by default.
    pub eager: bool,
    /// How many threads a `cpu` program uses, 1 to 256. By default `MIGRAPHX_CPU_THREADS`, or one for each core.
    pub threads: Option<usize>,
    /// The number of the device that a `gpu` program uses. By default it is this thread's current one.
    pub device: Option<usize>,
    pub(crate) backend_options: Vec<String>,
}

impl CompileOptions {
    /// Adds the keys of a JSON object, in which words need no quotes, in place of earlier values for them. Those that
    /// mean nothing to the target are ignored. `docs/gpu-tuning.md` lists the keys, such as `{gpu_arch: gfx1100}`.
    pub fn add_backend_options(&mut self, json: &str) -> Result<()> {
        if !json.is_empty() {
            migraphx_gpu::parse_options(json)?;
            self.backend_options.push(json.to_owned());
        }
        Ok(())
    }

    /// Applies one of MIGraphX's compile modes: 0 is eager, 50 the default and 100 exhaustive. Another value counts
    /// as the nearest, with a warning.
    #[doc(hidden)]
    pub fn apply_compile_mode(&mut self, mode: i8) {
        let nearest = match mode {
            0..=25 => 0,
            26..=75 => 50,
            _ => 100,
        };
        if nearest != mode {
            log::warn!("There is no compile mode {mode}; using {nearest}");
        }
        self.eager |= nearest == 0;
        self.exhaustive_tune |= nearest == 100;
    }
}

impl Default for CompileOptions {
    fn default() -> Self {
        let runtime::CompileOptions {
            offload_copy,
            fast_math,
            exhaustive_tune,
            eager,
            device,
            backend_options,
        } = Default::default();
        Self { offload_copy, fast_math, exhaustive_tune, eager, threads: None, device, backend_options }
    }
}
