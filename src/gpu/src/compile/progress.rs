//! Shows how far a long stage of a compile is.

use std::time::{Duration, Instant};

use migraphx_ir::{Result, progress};

const LOGGED_EVERY: Duration = Duration::from_secs(2);

/// Tells the log and the progress callback how many steps of a stage are done.
pub struct Progress {
    stage: &'static str,
    total: usize,
    logged: Instant,
}

impl Progress {
    pub fn new(stage: &'static str, total: usize) -> Self {
        Self { stage, total, logged: Instant::now() }
    }

    /// Fails if the compile has been cancelled.
    pub fn reach(&mut self, done: usize) -> Result<()> {
        if self.logged.elapsed() >= LOGGED_EVERY {
            log::info!("GPU {}: {done} of {}", self.stage, self.total);
            self.logged = Instant::now();
        }
        progress::report(self.stage, done, self.total)
    }
}
