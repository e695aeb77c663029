//! Turns the GPU's benchmark dumps into a problem cache.

use std::path::{Path, PathBuf};
use std::time::Duration;

use migraphx_gpu::{GpuBackend, Sampling};

use crate::Result;

/// How [`tune_dumps`] times a file. Start from the default and set fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TuneOptions {
    /// The runs in one sample. By default `MIGRAPHX_BENCHMARKING_BUNDLE`, or 4.
    pub bundle: usize,
    /// The samples, of which the trimmed mean counts. By default `MIGRAPHX_BENCHMARKING_NRUNS`, or 40.
    pub samples: usize,
    /// The seed of the first input. Later inputs take the next numbers.
    pub seed: u64,
}

impl Default for TuneOptions {
    fn default() -> Self {
        let number = |name: &str| migraphx_env::variable(name)?.trim().parse().ok();
        Self {
            bundle: number("BENCHMARKING_BUNDLE").unwrap_or(4),
            samples: number("BENCHMARKING_NRUNS").unwrap_or(40),
            seed: 0,
        }
    }
}

/// Times `files`, which a compile wrote under `MIGRAPHX_GPU_DUMP_BENCHMARK_MXR`, and adds the fastest solution of each
/// problem to the problem cache at `output`. Gives the number of problems.
///
/// `report` is told each file's time, or why it is left out. It is an error if all are.
pub fn tune_dumps(
    files: &[PathBuf],
    output: &Path,
    options: &TuneOptions,
    mut report: impl FnMut(&Path, Result<Duration>),
) -> Result<usize> {
    let sampling = Sampling { bundle: options.bundle, samples: options.samples, seed: options.seed };
    GpuBackend::new(&Default::default())?.tune_dumps(files, sampling, output, &mut report)
}
