//! A device that runs no kernel, and counts what it is asked to do.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use migraphx_gpu_codegen::{Architecture, Dialect, Launch};
use migraphx_ir::{Memory, Result};

use crate::driver::{Address, Call, Card, Driver, Gpu, Handle, Resource, Rows};
use crate::lock;

#[derive(Clone, Default)]
pub struct Counts {
    pub compiles: usize,
    pub timings: usize,
    pub allocations: usize,
    pub graphs: usize,
    pub graph_updates: usize,
    /// Kernels that were launched outside a graph.
    pub launches: usize,
    /// The times that the host waited for a stream.
    pub waits: usize,
    pub copied_bytes: usize,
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
    memory: Mutex<BTreeMap<Handle, (Vec<u128>, Memory)>>,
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

    /// A card that this stands for.
    pub fn gpu(&'static self) -> Gpu {
        Card::open(self)
    }

    fn allocate_as(&self, bytes: usize, kind: Memory) -> Result<Handle> {
        let (mut memory, mut counts) = (vec![0u128; bytes.div_ceil(16)], lock(&self.counts));
        counts.allocations += 1;
        counts.live += 1;
        counts.live_bytes += memory.len() * 16;
        let handle = memory.as_mut_ptr() as Handle;
        lock(&self.memory).insert(handle, (memory, kind));
        Ok(handle)
    }

    pub fn counts(&self) -> Counts {
        lock(&self.counts).clone()
    }

    fn handle(&self) -> Handle {
        lock(&self.counts).live += 1;
        1
    }
}

impl Driver for &'static Mock {
    fn number(&self) -> usize {
        0
    }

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
        assert_eq!(binary, launch.text().len().to_le_bytes(), "the binary is another kernel's");
        let kernels = &mut lock(&self.history).kernels;
        kernels.push(launch.name);
        Ok((self.handle(), kernels.len() - 1))
    }

    fn allocate(&self, bytes: usize) -> Result<Handle> {
        self.allocate_as(bytes, Memory::Device(0))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Handle> {
        self.allocate_as(bytes, Memory::Pinned)
    }

    fn locate(&self, address: Address) -> Result<Memory> {
        let (address, memory) = (address as Handle, lock(&self.memory));
        let below = memory.range(..=address).next_back();
        let found = below.filter(|(start, (words, _))| address < *start + words.len() * 16);
        Ok(found.map_or(Memory::Host, |(_, (_, kind))| *kind))
    }

    fn create_stream(&self) -> Result<Handle> {
        Ok(self.handle())
    }

    fn create_event(&self, _: bool) -> Result<Handle> {
        Ok(self.handle())
    }

    unsafe fn release(&self, resource: Resource, handle: Handle) {
        let mut counts = lock(&self.counts);
        counts.live -= 1;
        if let Resource::Memory | Resource::Pinned = resource {
            counts.live_bytes -= lock(&self.memory).remove(&handle).unwrap().0.len() * 16;
        }
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize, _: Handle) -> Result<()> {
        // SAFETY: this device's memory is the host's, and the caller vouches for both ends.
        unsafe { (to as *mut u8).copy_from(from as *const u8, bytes) };
        lock(&self.counts).copied_bytes += bytes;
        Ok(())
    }

    unsafe fn copy_rows(
        &self,
        to: Rows,
        from: Rows,
        bytes: usize,
        count: usize,
        stream: Handle,
    ) -> Result<()> {
        let row = |rows: Rows, number: usize| rows.start + (number * rows.pitch) as Address;
        // SAFETY: the caller vouches for each row.
        (0..count)
            .try_for_each(|number| unsafe { self.copy(row(to, number), row(from, number), bytes, stream) })
    }

    unsafe fn memset(&self, to: Address, byte: u8, bytes: usize, _: Handle) -> Result<()> {
        // SAFETY: the back end fills only what it has allocated.
        unsafe { (to as *mut u8).write_bytes(byte, bytes) };
        Ok(())
    }

    unsafe fn launch(&self, _: &Call, _: bool, _: Handle) -> Result<()> {
        lock(&self.counts).launches += 1;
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
        lock(&self.counts).graph_updates += 1;
        Ok(())
    }

    unsafe fn launch_graph(&self, graph: Handle, _: Handle) -> Result<()> {
        lock(&self.history).replayed = Some(graph);
        Ok(())
    }

    fn is_capturing(&self, _: Handle) -> Result<bool> {
        Ok(false)
    }

    fn stream_synchronize(&self, _: Handle) -> Result<()> {
        lock(&self.counts).waits += 1;
        Ok(())
    }

    fn device_synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn event_record(&self, _: Handle, _: Handle) -> Result<()> {
        Ok(())
    }

    fn stream_wait_event(&self, _: Handle, _: Handle) -> Result<()> {
        Ok(())
    }

    fn event_query(&self, _: Handle) -> Result<bool> {
        Ok(true)
    }

    fn event_synchronize(&self, _: Handle) -> Result<()> {
        Ok(())
    }

    /// Without a clock, each time is shorter than the one before, so whatever is timed last wins.
    fn event_elapsed(&self, _: Handle, _: Handle) -> Result<Duration> {
        let mut counts = lock(&self.counts);
        counts.timings += 1;
        let History { graphs, replayed, .. } = &mut *lock(&self.history);
        Ok(match self.clock.zip(replayed.take()) {
            Some((clock, graph)) => clock(&graphs[graph]),
            None => Duration::from_secs(1000).mul_f64(0.992f64.powi(counts.timings as i32)),
        })
    }
}
