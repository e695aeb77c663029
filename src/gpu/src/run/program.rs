//! What all the plans and runs of one program share.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, RwLock};
use std::time::Duration;

use migraphx_ir::{Result, error};
use migraphx_runtime::{CompileOptions, HostMemory};

use super::scratch::ScratchPool;
use super::status::Fault;
use crate::cache::Store;
use crate::device::GpuDevice;
use crate::driver::{Gpu, Owned};
use crate::lock;
use crate::settings::Settings;

/// One program's device, options, caches and scratch memory.
pub struct Program {
    // The scratch comes first, because dropping it waits for the runs that are still queued.
    pub scratch: ScratchPool,
    pub gpu: Gpu,
    /// Its stream is the one that runs use when the caller gives none.
    pub device: GpuDevice,
    pub options: CompileOptions,
    pub settings: Settings,
    pub store: Store,
    /// The results of runs with offload copy.
    pub host_memory: HostMemory,
    pub benchmark_stream: Owned,
    /// Written while one of this program's kernels is timed, which its own runs would spoil. Runs wait to read it.
    pub benchmarking: RwLock<()>,
    pub is_compiled: AtomicBool,
    pub has_dumped: AtomicBool,
    /// The time that the compile has spent on end-to-end tuning.
    pub end_to_end_time: Mutex<Duration>,
    /// How errors name each instruction that has been given a number.
    instructions: Mutex<Vec<String>>,
}

impl Program {
    pub fn new(gpu: Gpu, options: &CompileOptions, settings: Settings) -> Result<Self> {
        Ok(Self {
            scratch: ScratchPool::default(),
            gpu,
            device: GpuDevice::on(gpu)?,
            options: options.clone(),
            store: Store::new(settings.cache.clone()),
            settings,
            host_memory: HostMemory::default(),
            benchmark_stream: Owned::stream(gpu)?,
            benchmarking: RwLock::default(),
            is_compiled: AtomicBool::new(false),
            has_dumped: AtomicBool::new(false),
            end_to_end_time: Mutex::default(),
            instructions: Mutex::default(),
        })
    }

    pub fn is_compiling(&self) -> bool {
        !self.is_compiled.load(Ordering::Relaxed)
    }

    pub fn dump_folder(&self) -> Option<&Path> {
        self.settings.dump_folder.as_deref().filter(|_| self.is_compiling())
    }

    /// A number, never 0, under which the kernels of the instruction with this `description` report a fault.
    pub fn number_instruction(&self, description: String) -> u32 {
        let mut instructions = lock(&self.instructions);
        instructions.push(description);
        instructions.len() as u32
    }

    /// Fails with the error that `cpu` gives for the same `fault`, if there is one.
    pub fn report_fault(&self, fault: Option<Fault>) -> Result<()> {
        let Some(Fault { instruction, index, len }) = fault else { return Ok(()) };
        let error = error!(Invalid, "index {index} is out of range for an axis of length {len}");
        Err(match lock(&self.instructions).get(instruction as usize - 1) {
            Some(description) => error.context(description),
            None => error,
        })
    }
}
