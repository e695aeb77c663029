//! Owners for what a driver hands out.

use std::time::Duration;

use migraphx_gpu_codegen::Launch;
use migraphx_ir::Result;

use super::{Address, Call, Gpu, Handle, Resource};

/// A handle that is given back when dropped.
pub struct Owned {
    gpu: Gpu,
    resource: Resource,
    pub handle: Handle,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this is the handle's one owner.
        unsafe { self.gpu.release(self.resource, self.handle) };
    }
}

impl Owned {
    pub fn memory(gpu: Gpu, bytes: usize) -> Result<Self> {
        Ok(Self { gpu, resource: Resource::Memory, handle: gpu.allocate(bytes.max(1))? })
    }

    pub fn pinned(gpu: Gpu, bytes: usize) -> Result<Self> {
        Ok(Self { gpu, resource: Resource::Pinned, handle: gpu.allocate_pinned(bytes.max(1))? })
    }

    pub fn stream(gpu: Gpu) -> Result<Self> {
        Ok(Self { gpu, resource: Resource::Stream, handle: gpu.create_stream()? })
    }

    pub fn event(gpu: Gpu, timed: bool) -> Result<Self> {
        Ok(Self { gpu, resource: Resource::Event, handle: gpu.create_event(timed)? })
    }

    pub fn address(&self) -> Address {
        self.handle as Address
    }
}

/// A loaded kernel.
pub struct Function {
    _module: Owned,
    pub handle: Handle,
}

impl Function {
    pub fn load(gpu: Gpu, binary: &[u8], launch: &Launch) -> Result<Self> {
        let (module, handle) = gpu.load(binary, launch)?;
        Ok(Self { _module: Owned { gpu, resource: Resource::Module, handle: module }, handle })
    }
}

/// The dependencies with which each of `kernels` kernels waits for the one before it.
pub fn chain(kernels: usize) -> Vec<Vec<usize>> {
    (0..kernels).map(|position| position.checked_sub(1).into_iter().collect()).collect()
}

/// Kernels that run with one launch.
pub struct Graph {
    executable: Owned,
    // Updates name nodes of the original, so it must stay.
    _original: Owned,
    nodes: Vec<Handle>,
    updates: usize,
}

impl Graph {
    pub fn new(gpu: Gpu, calls: &[Call], after: &[Vec<usize>]) -> Result<Self> {
        let (graph, executable, nodes) = gpu.create_graph(calls, after)?;
        Ok(Self {
            executable: Owned { gpu, resource: Resource::Executable, handle: executable },
            _original: Owned { gpu, resource: Resource::Graph, handle: graph },
            nodes,
            updates: 0,
        })
    }

    pub fn update(&mut self, position: usize, call: &Call) -> Result<()> {
        self.updates += 1;
        self.executable.gpu.update_graph(self.executable.handle, self.nodes[position], call)
    }

    pub fn upload(&self, stream: Handle) -> Result<()> {
        self.executable.gpu.upload_graph(self.executable.handle, stream)
    }

    /// Whether its updates have taken so much memory that a new graph should take its place.
    pub fn needs_rebuilding(&self) -> bool {
        // An update takes a few hundred bytes. A large graph is allowed more of them, since it costs more to build.
        self.executable.gpu.graph_updates_take_memory() && self.updates >= 2048.max(32 * self.nodes.len())
    }

    /// # Safety
    /// As for [`Driver::launch_graph`](super::Driver::launch_graph).
    pub unsafe fn launch(&self, stream: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.executable.gpu.launch_graph(self.executable.handle, stream) }
    }
}

/// Times work on the device.
pub struct Stopwatch {
    start: Owned,
    end: Owned,
}

impl Stopwatch {
    pub fn new(gpu: Gpu) -> Result<Self> {
        Ok(Self { start: Owned::event(gpu, true)?, end: Owned::event(gpu, true)? })
    }

    /// Waits for what `queue` puts on `stream`, and gives the time that it took.
    pub fn time(&self, stream: Handle, queue: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let gpu = self.start.gpu;
        gpu.event_record(self.start.handle, stream)?;
        queue()?;
        gpu.event_record(self.end.handle, stream)?;
        gpu.event_synchronize(self.end.handle)?;
        gpu.event_elapsed(self.start.handle, self.end.handle)
    }
}
