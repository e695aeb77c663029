//! Shows how far a long stage of a compile is.

use std::time::{Duration, Instant};

use migraphx_ir::{Result, Watcher};

const LOGGED_EVERY: Duration = Duration::from_secs(2);

/// Tells the log and the progress callback how many steps of a stage are done.
pub struct Progress<'a> {
    watcher: &'a Watcher,
    stage: &'static str,
    total: usize,
    logged: Instant,
}

impl<'a> Progress<'a> {
    pub fn new(watcher: &'a Watcher, stage: &'static str, total: usize) -> Self {
        Self { watcher, stage, total, logged: Instant::now() }
    }

    /// Fails if the compile has been cancelled.
    pub fn reach(&mut self, done: usize) -> Result<()> {
        if self.logged.elapsed() >= LOGGED_EVERY {
            log::info!("GPU {}: {done} of {}", self.stage, self.total);
            self.logged = Instant::now();
        }
        self.watcher.report(self.stage, done, self.total)
    }
}
