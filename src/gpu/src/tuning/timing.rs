//! Times work on a program's benchmark stream.

use std::sync::{MutexGuard, PoisonError, RwLockWriteGuard};
use std::time::Duration;

use migraphx_ir::Result;

use crate::driver::Stopwatch;
use crate::lock;
use crate::run::Program;

/// For the few milliseconds of one timing, holds back what would spoil it and is ours to hold back: other benchmarks
/// on the card, and the program's own runs. Other programs' runs go on.
pub struct TimingLock<'a> {
    guards: Option<(MutexGuard<'a, ()>, RwLockWriteGuard<'a, ()>)>,
    is_in_background: bool,
}

impl<'a> TimingLock<'a> {
    pub fn take(program: &'a Program) -> Result<Self> {
        let card = lock(program.gpu.benchmarking);
        let runs = program.benchmarking.write().unwrap_or_else(PoisonError::into_inner);
        program.scratch.synchronize(program.gpu)?;
        Ok(Self { guards: Some((card, runs)), is_in_background: !program.is_compiling() })
    }
}

impl Drop for TimingLock<'_> {
    fn drop(&mut self) {
        self.guards = None;
        // Tuning in the background leaves the device to the program's runs for most of the time.
        if self.is_in_background {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

/// `count` times of what `queue` puts on the benchmark stream, ascending.
pub fn times(program: &Program, queue: &dyn Fn() -> Result<()>, count: usize) -> Result<Vec<Duration>> {
    let (stopwatch, stream) = (Stopwatch::new(program.gpu)?, program.benchmark_stream.handle);
    // The first round keeps the device busy while the host queues the timed one.
    let sample = |_| queue().and_then(|()| stopwatch.time(stream, queue));
    let mut times = (0..count.max(1)).map(sample).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times)
}
