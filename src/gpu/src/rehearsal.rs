//! Times whole plans of one module on inputs of zeros.

use std::time::Duration;

use migraphx_ir::Result;

use crate::device::{Graph, Owned};
use crate::kernels::{self, Bound};
use crate::plan::{GpuPlan, Spot};
use crate::run::Places;
use crate::{GpuBackend, schedule, trial};

/// The memory that the plans share, so that none is favoured by where its own lies.
pub struct Stage<'a> {
    backend: &'a GpuBackend,
    places: Places,
    _memory: Vec<Owned>,
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        // If the wait fails, the context is lost and nothing uses the memory any more.
        let _ = self.backend.device.finish(self.backend.stream.handle);
    }
}

impl<'a> Stage<'a> {
    pub fn new(backend: &'a GpuBackend, plans: [&GpuPlan; 2]) -> Result<Self> {
        let arena_bytes = plans[0].arena_bytes.max(plans[1].arena_bytes);
        let sizes = || [arena_bytes].into_iter().chain(plans[0].argument_bytes.iter().copied());
        let memory = sizes().map(|bytes| Owned::memory(backend.device, bytes)).collect::<Result<Vec<_>>>()?;
        let addresses = Vec::from_iter(memory.iter().map(Owned::address));
        let places = Places { arena: addresses[0], arguments: addresses[1..].to_vec() };
        let stage = Self { backend, places, _memory: memory };
        for (address, bytes) in addresses.into_iter().zip(sizes()) {
            backend.device.fill(address, 0, bytes.max(1), backend.stream.handle)?;
        }
        Ok(stage)
    }

    /// `plan` as a run queues it, but without its fallbacks.
    pub fn rehearse(&'a self, plan: &'a GpuPlan) -> Result<Rehearsal<'a>> {
        let stretch = |parts: &'a [Bound<Spot>]| {
            let calls =
                Vec::from_iter(parts.iter().filter_map(|part| part.call(|at| self.places.address(at))));
            if calls.is_empty() {
                return Ok(Stretch::Library(parts));
            }
            let order = plan.branches.clone().unwrap_or_else(|| schedule::chain(calls.len()));
            Graph::new(self.backend.device, &calls, &order).map(Stretch::Kernels)
        };
        let stretches = plan.kernels.chunk_by(|a, b| a.is_kernel() && b.is_kernel()).map(stretch);
        Ok(Rehearsal { stage: self, stretches: stretches.collect::<Result<_>>()? })
    }
}

enum Stretch<'a> {
    Kernels(Graph),
    Library(&'a [Bound<Spot>]),
}

pub struct Rehearsal<'a> {
    stage: &'a Stage<'a>,
    stretches: Vec<Stretch<'a>>,
}

impl Rehearsal<'_> {
    /// The least of `samples` times. The caller holds a [`trial::Turn`].
    pub fn time(&self, samples: usize) -> Result<Duration> {
        let Stage { backend, places, .. } = self.stage;
        let queue = |stretch: &Stretch| match stretch {
            Stretch::Kernels(graph) => graph.replay(backend.stream.handle),
            Stretch::Library(call) => {
                kernels::queue(backend.device, call, |at| places.address(at), backend.stream.handle)
            }
        };
        Ok(trial::times(backend, &|| self.stretches.iter().try_for_each(queue), samples)?[0])
    }
}
