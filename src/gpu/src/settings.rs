//! What the environment asks of a compile.

use std::path::PathBuf;

use etcetera::BaseStrategy;
use migraphx_env::{path_variable, switch, variable};
use migraphx_gpu_codegen::Library;

use crate::cache::DiskCache;

const DEFAULT_CACHE_MEGABYTES: usize = 512;

/// How a solution is timed where the user says so: the trimmed mean of `samples` times of `bundle` runs.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// The runs in one sample.
    pub bundle: usize,
    /// The number of samples.
    pub samples: usize,
    /// The seed of the first input.
    pub seed: u64,
}

#[derive(Clone, Default)]
pub struct Settings {
    pub cache: Option<DiskCache>,
    pub problem_cache: Option<PathBuf>,
    /// Searched in turn after `problem_cache`.
    pub read_only_problem_caches: Vec<PathBuf>,
    /// Whether sizes that keep returning stay on generic kernels.
    pub generic_only: bool,
    /// Whether a generic kernel is built only when sizes that need it arrive.
    pub builds_on_demand: bool,
    /// Where candidates are written in place of being timed.
    pub dump_folder: Option<PathBuf>,
    pub skip_benchmarking: bool,
    pub trace_benchmarking: usize,
    pub sampling: Option<Sampling>,
    pub disabled_libraries: Vec<Library>,
    /// Whether a graph must be one chain, even where branches could run side by side.
    pub single_chain: bool,
    /// Whether a run waits after each instruction, so that a fault is blamed on the right one.
    pub debug: bool,
    pub print_source: bool,
    /// Whether the compiler must see every kernel, since it has been asked to print or add something.
    pub always_compile: bool,
    /// How many kernels are compiled at once; 0 is one for each core.
    pub compile_threads: usize,
}

fn number(name: &str) -> Option<usize> {
    variable(name)?.trim().parse().ok()
}

/// The size of the disk cache, unless it is turned off.
pub fn cache_bytes() -> Option<u64> {
    let megabytes = number("CACHE_SIZE_MB").unwrap_or(DEFAULT_CACHE_MEGABYTES) as u64;
    (megabytes > 0 && !switch("DISABLE_CACHE")).then(|| megabytes.saturating_mul(1 << 20))
}

fn disk_cache() -> Option<DiskCache> {
    let of_user = || Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("migraphx-rs"));
    Some(DiskCache::new(path_variable("CACHE_DIR").or_else(of_user)?, cache_bytes()?))
}

impl Settings {
    pub fn from_environment() -> Self {
        let (bundle, samples) = (number("BENCHMARKING_BUNDLE"), number("BENCHMARKING_NRUNS"));
        let libraries = [("DISABLE_CUBLASLT", Library::Products), ("DISABLE_CUDNN", Library::Convolutions)];
        Self {
            cache: disk_cache(),
            problem_cache: path_variable("PROBLEM_CACHE"),
            read_only_problem_caches: Vec::new(),
            generic_only: false,
            builds_on_demand: false,
            dump_folder: path_variable("GPU_DUMP_BENCHMARK_MXR"),
            skip_benchmarking: switch("SKIP_BENCHMARKING"),
            trace_benchmarking: number("TRACE_BENCHMARKING").unwrap_or(switch("TRACE_BENCHMARKING").into()),
            sampling: bundle.or(samples).map(|_| Sampling {
                bundle: bundle.unwrap_or(10),
                samples: samples.unwrap_or(20),
                seed: 0,
            }),
            disabled_libraries: libraries
                .into_iter()
                .filter(|(name, _)| switch(name))
                .map(|(_, library)| library)
                .collect(),
            single_chain: switch("DISABLE_SCHEDULE_PASS") || number("NSTREAMS") == Some(1),
            debug: switch("GPU_DEBUG"),
            print_source: switch("GPU_DUMP_SRC"),
            always_compile: switch("GPU_DUMP_ASM") || switch("GPU_DEBUG_SYM"),
            compile_threads: number("GPU_COMPILE_PARALLEL").unwrap_or(0),
        }
    }
}
