//! The processors that kernels run on: their instruction set and how many to use.

use std::num::NonZero;

use migraphx_system::process;

use crate::host::isa::{ISA_VARIABLE, Isa};

/// The environment variable that sets the number of threads.
pub const THREADS_VARIABLE: &str = "MIGRAPHX_CPU_THREADS";

/// The most threads that one kernel uses.
pub const MAX_THREADS: usize = 256;

/// What a kernel is planned for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpus {
    /// The instruction set.
    pub isa: Isa,
    /// Threads that share a kernel's work, the caller among them: 1 to [`MAX_THREADS`].
    pub threads: usize,
}

impl Cpus {
    /// The fastest level and one thread for each usable core, unless the environment says otherwise.
    pub fn from_environment() -> Result<Cpus, String> {
        let read = |name: &str| {
            std::env::var_os(name)
                .filter(|text| !text.is_empty())
                .map(|text| text.to_string_lossy().into_owned())
        };
        Cpus::from_settings(read(ISA_VARIABLE).as_deref(), read(THREADS_VARIABLE).as_deref())
    }

    /// As [`Cpus::from_environment`], given the two variables' values.
    pub fn from_settings(isa: Option<&str>, threads: Option<&str>) -> Result<Cpus, String> {
        let threads = match threads {
            None => usable_cores().min(MAX_THREADS),
            Some(text) => {
                text.trim().parse().ok().filter(|n| (1..=MAX_THREADS).contains(n)).ok_or_else(|| {
                    format!("{THREADS_VARIABLE} is {text:?}, but must be a number from 1 to {MAX_THREADS}")
                })?
            }
        };
        Ok(Cpus { isa: Isa::select(isa)?, threads })
    }

    /// How many tasks to split `items` equal pieces of work into: enough to even out the threads' speeds.
    pub(crate) fn tasks_for(self, items: usize) -> usize {
        if self.threads == 1 { 1 } else { items.min(4 * self.threads) }
    }

    /// The same processors, with no more threads than `work` repays. Its unit is roughly one vector
    /// operation on one element.
    pub(crate) fn for_work(self, work: usize) -> Cpus {
        const WORK_PER_THREAD: usize = 1 << 16;
        Cpus { threads: self.threads.min(work / WORK_PER_THREAD).clamp(1, MAX_THREADS), ..self }
    }
}

/// The standard library's count honours the affinity mask and cgroup quotas. Sibling hardware threads
/// share their core's vector units, so they count once.
pub(super) fn usable_cores() -> usize {
    let logical = std::thread::available_parallelism().map_or(1, NonZero::get);
    process::physical_cores().map_or(logical, |physical| physical.clamp(1, logical))
}

/// One core's second-level cache, within the range that the blocking is designed for.
pub(crate) fn second_level_cache_bytes() -> usize {
    process::second_level_cache_bytes().map_or(512 << 10, |bytes| bytes.clamp(256 << 10, 1 << 20))
}
