//! A device that runs no kernel, and counts what it is asked to do.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use migraphx_gpu_codegen::{Architecture, Dialect, Launch};
use migraphx_ir::Result;

use crate::device::{Address, Call, Device, End, Handle, Resource};
use crate::lock;

#[derive(Clone, Default)]
pub struct Counts {
    pub compiles: usize,
    pub timings: usize,
    pub allocations: usize,
    pub graphs: usize,
    /// The nodes that the last graph's nodes wait for.
    pub order: Vec<Vec<usize>>,
    /// The handles that have not been given back, of any kind.
    pub live: usize,
    pub live_bytes: usize,
}

/// The time of a graph, from the names of its kernels.
pub type Clock = fn(&[&'static str]) -> Duration;

#[derive(Default)]
struct History {
    /// A kernel's or a graph's handle is its position here.
    kernels: Vec<&'static str>,
    graphs: Vec<Vec<&'static str>>,
    replayed: Option<Handle>,
}

pub struct Mock {
    clock: Option<Clock>,
    history: Mutex<History>,
    architecture: Architecture,
    identity: String,
    counts: Mutex<Counts>,
    memory: Mutex<HashMap<Handle, Vec<u128>>>,
}

impl Mock {
    /// A device of a model of its own, so that it finds nothing in the process's cache.
    pub fn new() -> &'static Self {
        Self::timed_by(None)
    }

    pub fn timed_by(clock: Option<Clock>) -> &'static Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let architecture = Architecture {
            dialect: Dialect::Cuda,
            capability: 90,
            multiprocessors: 132,
            shared_bytes: 227 << 10,
        };
        let identity = format!("mock {}", MADE.fetch_add(1, Ordering::Relaxed));
        Box::leak(Box::new(Self {
            clock,
            history: Mutex::default(),
            architecture,
            identity,
            counts: Mutex::default(),
            memory: Mutex::default(),
        }))
    }

    pub fn counts(&self) -> Counts {
        lock(&self.counts).clone()
    }

    fn handle(&self) -> Handle {
        lock(&self.counts).live += 1;
        1
    }
}

fn pointer(end: End) -> *mut u8 {
    match end {
        End::Host(pointer) => pointer,
        End::Device(address) => address as *mut u8,
    }
}

impl Device for Mock {
    fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        lock(&self.counts).compiles += 1;
        Ok(source.len().to_le_bytes().into())
    }

    fn load(&self, binary: &[u8], launch: &Launch) -> Result<(Handle, Handle)> {
        assert_eq!(binary, launch.source.len().to_le_bytes(), "the binary is another kernel's");
        let kernels = &mut lock(&self.history).kernels;
        kernels.push(launch.name);
        Ok((self.handle(), kernels.len() - 1))
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        let (mut memory, mut counts) = (vec![0u128; bytes.div_ceil(16)], lock(&self.counts));
        counts.allocations += 1;
        counts.live += 1;
        counts.live_bytes += memory.len() * 16;
        let handle = memory.as_mut_ptr() as Handle;
        lock(&self.memory).insert(handle, memory);
        Ok(handle)
    }

    fn create_stream(&self) -> Result<Handle> {
        Ok(self.handle())
    }

    fn create_event(&self, _: bool) -> Result<Handle> {
        Ok(self.handle())
    }

    fn release(&self, resource: Resource, handle: Handle) {
        let mut counts = lock(&self.counts);
        counts.live -= 1;
        if let Resource::Memory = resource {
            counts.live_bytes -= lock(&self.memory).remove(&handle).unwrap().len() * 16;
        }
    }

    unsafe fn copy(&self, to: End, from: End, bytes: usize, _: Handle) -> Result<()> {
        // SAFETY: this device's memory is the host's, and the caller vouches for both ends.
        unsafe { pointer(to).copy_from(pointer(from), bytes) };
        Ok(())
    }

    fn fill(&self, to: Address, byte: u8, bytes: usize, _: Handle) -> Result<()> {
        // SAFETY: the back end fills only what it has allocated.
        unsafe { (to as *mut u8).write_bytes(byte, bytes) };
        Ok(())
    }

    fn launch(&self, _: &Call, _: bool, _: Handle) -> Result<()> {
        Ok(())
    }

    fn create_graph(&self, calls: &[Call], after: &[Vec<usize>]) -> Result<(Handle, Handle, Vec<Handle>)> {
        lock(&self.counts).graphs += 1;
        lock(&self.counts).order = after.to_vec();
        let History { kernels, graphs, .. } = &mut *lock(&self.history);
        graphs.push(calls.iter().map(|call| kernels[call.function]).collect());
        lock(&self.counts).live += 1;
        Ok((self.handle(), graphs.len() - 1, vec![1; calls.len()]))
    }

    fn update_graph(&self, _: Handle, _: Handle, _: &Call) -> Result<()> {
        Ok(())
    }

    fn replay(&self, graph: Handle, _: Handle) -> Result<()> {
        lock(&self.history).replayed = Some(graph);
        Ok(())
    }

    fn is_capturing(&self, _: Handle) -> Result<bool> {
        Ok(false)
    }

    fn finish(&self, _: Handle) -> Result<()> {
        Ok(())
    }

    fn finish_all(&self) -> Result<()> {
        Ok(())
    }

    fn record(&self, _: Handle, _: Handle) -> Result<()> {
        Ok(())
    }

    fn follow(&self, _: Handle, _: Handle) -> Result<()> {
        Ok(())
    }

    fn has_happened(&self, _: Handle) -> Result<bool> {
        Ok(true)
    }

    fn wait_for(&self, _: Handle) -> Result<()> {
        Ok(())
    }

    /// Without a clock, each time is shorter than the one before, so whatever is timed last wins.
    fn elapsed(&self, _: Handle, _: Handle) -> Result<Duration> {
        let mut counts = lock(&self.counts);
        counts.timings += 1;
        let History { graphs, replayed, .. } = &mut *lock(&self.history);
        Ok(match self.clock.zip(replayed.take()) {
            Some((clock, graph)) => clock(&graphs[graph]),
            None => Duration::from_secs(1000) / counts.timings as u32,
        })
    }
}
