//! Stopping a run that has started.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use migraphx_ir::{Result, bail};

/// A flag with which any thread stops the runs that were given it. Clones share the flag, and it stays set.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    /// A flag that is not set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the flag. It takes no lock, so a signal handler may call it.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether the flag is set.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// What may end a run early. It is checked between kernels on the host, and between segments on a device.
#[derive(Clone, Default)]
pub struct Interrupt {
    /// The run fails once this is set.
    pub cancellation: Option<Cancellation>,
    /// The run fails once this has passed.
    pub deadline: Option<Instant>,
    /// The run fails once this gives true.
    pub poll: Option<Poll>,
}

/// Is asked whether a run should stop, often and on the thread that started the run.
pub type Poll = Arc<dyn Fn() -> bool + Send + Sync>;

impl Interrupt {
    /// Fails as [`Cancelled`](migraphx_ir::ErrorKind::Cancelled) if the run should stop.
    pub fn check(&self) -> Result<()> {
        if self.cancellation.as_ref().is_some_and(Cancellation::is_cancelled)
            || self.poll.as_ref().is_some_and(|poll| poll())
        {
            bail!(Cancelled, "the run was cancelled");
        }
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            bail!(Cancelled, "the run passed its deadline");
        }
        Ok(())
    }
}
