//! Times whole plans of one segment on inputs of zeros.

use std::time::Duration;

use migraphx_ir::Result;

use super::timing;
use crate::compile::kernels::{self, Bound};
use crate::driver::{Graph, Owned, chain};
use crate::plan::{Addresses, GpuPlan, Spot};
use crate::run::{Program, STATUS_BYTES};

/// A plan's kernels as a run queues them.
enum Piece<'a> {
    Graph(Graph),
    LibraryCall(&'a [Bound<Spot>]),
}

/// Two plans of one segment at the same sizes, without their fallbacks. They share their memory, so that neither is
/// favoured by where its own lies.
pub struct PlanBenchmark<'a> {
    program: &'a Program,
    plans: Vec<Vec<Piece<'a>>>,
    addresses: Addresses,
    memory: Vec<Owned>,
}

impl Drop for PlanBenchmark<'_> {
    fn drop(&mut self) {
        // If the wait fails, the context is lost and nothing uses the memory any more.
        let _ = self.program.gpu.stream_synchronize(self.program.benchmark_stream.handle);
    }
}

impl<'a> PlanBenchmark<'a> {
    pub fn new(program: &'a Program, plans: [&'a GpuPlan; 2]) -> Result<Self> {
        let mut benchmark =
            Self { program, plans: Vec::new(), addresses: Addresses::default(), memory: Vec::new() };
        let mut zeros = |bytes: usize| {
            let memory = Owned::memory(program.gpu, bytes)?;
            let address = memory.address();
            benchmark.memory.push(memory);
            // SAFETY: the memory is new, and is freed only after a wait.
            unsafe { program.gpu.memset(address, 0, bytes.max(1), program.benchmark_stream.handle)? };
            Ok(address)
        };
        let addresses = Addresses {
            arena: zeros(plans[0].memory.arena_bytes().max(plans[1].memory.arena_bytes()))?,
            status: zeros(STATUS_BYTES)?,
            arguments: plans[0].arguments().map(|shape| zeros(shape.bytes()?)).collect::<Result<_>>()?,
        };
        for plan in plans {
            let piece = |parts: &'a [Bound<Spot>]| {
                let calls =
                    Vec::from_iter(parts.iter().filter_map(|part| part.call(|spot| addresses.of(spot))));
                if calls.is_empty() {
                    return Ok(Piece::LibraryCall(parts));
                }
                let order = plan.branches.clone().unwrap_or_else(|| chain(calls.len()));
                Graph::new(program.gpu, &calls, &order).map(Piece::Graph)
            };
            let pieces = plan.kernels.chunk_by(|a, b| a.is_kernel() && b.is_kernel()).map(piece);
            benchmark.plans.push(pieces.collect::<Result<_>>()?);
        }
        benchmark.addresses = addresses;
        Ok(benchmark)
    }

    /// The least of `samples` times of the plan at position `which`. The caller holds a [`timing::TimingLock`].
    pub fn time(&self, which: usize, samples: usize) -> Result<Duration> {
        let (gpu, stream) = (self.program.gpu, self.program.benchmark_stream.handle);
        // SAFETY: the memory has the sizes of the plans' buffers, and outlives the work, as the plans do.
        let queue = |piece: &Piece| unsafe {
            match piece {
                Piece::Graph(graph) => graph.launch(stream),
                Piece::LibraryCall(call) => {
                    kernels::queue(gpu, call, |spot| self.addresses.of(spot), stream, false)
                }
            }
        };
        Ok(timing::times(self.program, &|| self.plans[which].iter().try_for_each(queue), samples)?[0])
    }
}
