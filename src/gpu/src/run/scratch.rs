//! The memory that one run at a time may use. All plans of a program share it.

use std::any::Any;
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use migraphx_ir::{Memory, Result};

use super::batch::Batch;
use super::heap::{Block, Heap};
use super::status::{Fault, Status};
use crate::driver::{Gpu, Handle, Lease, Owned};
use crate::lock;

/// The kernels and weights that a plan's queued work points into.
pub type Holdings = Arc<dyn Any + Send + Sync>;

/// What queued work still needs, and which is let go once that work is known to be done.
#[derive(Default)]
pub struct InFlight {
    /// By their address.
    pub holdings: HashMap<usize, Holdings>,
    pub staging: Vec<Block>,
    pub staged_bytes: usize,
}

impl InFlight {
    pub fn clear(&mut self) {
        self.holdings.clear();
        self.staging.clear();
        self.staged_bytes = 0;
    }
}

/// Everything on the device that belongs to one run.
pub struct Scratch {
    gpu: Gpu,
    /// Tells it from the others of its pool.
    pub number: usize,
    pub device: Heap,
    pub pinned: Heap,
    /// Made when a plan first needs it.
    pub status: Option<Status>,
    pub in_flight: InFlight,
    pub batch: Batch<Holdings>,
    /// Marks the end of the last run, which was on `stream`.
    done: Arc<Owned>,
    stream: Handle,
}

impl Scratch {
    pub fn take_fault(&self) -> Option<Fault> {
        self.status.as_ref()?.take_fault()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // If the wait fails, the context is lost and nothing runs any more.
        let _ = self.gpu.event_synchronize(self.done.handle);
    }
}

/// Grows to the number of streams that have had runs in flight, and of captured runs that have existed, at once.
#[derive(Default)]
pub struct ScratchPool {
    made: AtomicUsize,
    idle: Mutex<Vec<Scratch>>,
    /// Those that a caller's graph points into. It may be launched at any time, for as long as it holds the lease.
    captured: Mutex<Vec<(Scratch, Lease)>>,
}

impl ScratchPool {
    /// Scratch that work queued on `stream` from now on may use.
    pub fn take(&self, gpu: Gpu, stream: Handle, capturing: bool) -> Result<Scratch> {
        let mut idle = lock(&self.idle);
        let is_released = |(_, lease): &mut (Scratch, Lease)| Lease::get_mut(lease).is_some();
        idle.extend(lock(&self.captured).extract_if(.., is_released).map(|(scratch, _)| scratch));
        // A captured graph may run on any stream, so stream order does not protect it from earlier runs.
        let in_order = idle.iter().rposition(|scratch| scratch.stream == stream && !capturing);
        let is_done = |scratch: &Scratch| gpu.event_query(scratch.done.handle).unwrap_or(false);
        let found = in_order.or_else(|| idle.iter().rposition(is_done)).map(|position| idle.remove(position));
        drop(idle);
        let Some(mut scratch) = found else {
            return Ok(Scratch {
                gpu,
                number: self.made.fetch_add(1, Ordering::Relaxed),
                device: Heap::new(gpu, Memory::Device(gpu.number())),
                pinned: Heap::new(gpu, Memory::Pinned),
                status: None,
                in_flight: InFlight::default(),
                batch: Batch::default(),
                done: Arc::new(Owned::event(gpu, false)?),
                stream,
            });
        };
        // A caller who never waits through us must not make this grow for ever.
        let has_grown = scratch.in_flight.holdings.len() > 1 || !scratch.in_flight.staging.is_empty();
        if in_order.is_none() || (has_grown && is_done(&scratch)) {
            scratch.in_flight.clear();
        }
        if in_order.is_some() {
            // One handle can name different streams: the per-thread default, or a stream destroyed and made anew.
            gpu.stream_wait_event(stream, scratch.done.handle)?;
        }
        scratch.stream = stream;
        Ok(scratch)
    }

    /// Takes `scratch` back once its run has queued all its work. `is_done` says that the run has waited for it too.
    pub fn put(&self, scratch: Scratch, is_done: bool) -> Result<()> {
        if !is_done {
            scratch.gpu.event_record(scratch.done.handle, scratch.stream)?;
        }
        lock(&self.idle).push(scratch);
        Ok(())
    }

    /// Takes back `scratch`, whose run was captured. It is lent again once the caller has destroyed that graph.
    pub fn put_captured(&self, scratch: Scratch) -> Result<()> {
        let lease = Lease::default();
        let kept = scratch.gpu.keep_with_capture(scratch.stream, lease.clone());
        lock(&self.captured).push((scratch, lease));
        kept
    }

    /// A fault that a kernel has found in a run which did not wait for it.
    pub fn take_fault(&self) -> Option<Fault> {
        let in_idle = lock(&self.idle).iter().find_map(Scratch::take_fault);
        in_idle.or_else(|| lock(&self.captured).iter().find_map(|(scratch, _)| scratch.take_fault()))
    }

    /// Waits for the runs that have been queued.
    pub fn synchronize(&self, gpu: Gpu) -> Result<()> {
        let events: Vec<_> = lock(&self.idle).iter().map(|scratch| scratch.done.clone()).collect();
        events.iter().try_for_each(|done| gpu.event_synchronize(done.handle))
    }

    #[cfg(test)]
    pub fn idle_count(&self) -> usize {
        lock(&self.idle).len()
    }
}
