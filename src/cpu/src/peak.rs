//! The most that the processors can compute and move in a second: the yardstick for a kernel's speed.

use std::hint::black_box;
use std::sync::Barrier;
use std::time::Instant;

use migraphx_cpu_kernels::{Cpus, fma_burst};

/// Far more than the caches of one core hold.
const COPIED_BYTES: usize = 32 << 20;
const TRIES: usize = 3;

/// The sum over the threads of the best rate at which each does its work. `prepare` gives that work, which counts what
/// it has done.
fn rate<W: FnMut() -> usize>(cpus: Cpus, prepare: impl Fn() -> W + Sync) -> f64 {
    let together = Barrier::new(cpus.threads);
    let best_rate = || {
        let mut work = prepare();
        let rates = (0..TRIES).map(|_| {
            together.wait();
            let started = Instant::now();
            work() as f64 / started.elapsed().as_secs_f64()
        });
        rates.fold(0.0, f64::max)
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..cpus.threads).map(|_| scope.spawn(best_rate)));
        threads.into_iter().filter_map(|thread| thread.join().ok()).sum()
    })
}

/// Float operations in a second, in a loop of bare multiply-adds.
pub fn peak_operations(cpus: Cpus) -> f64 {
    rate(cpus, || || fma_burst(cpus.isa, 1 << 19))
}

/// Bytes read and written in a second, in a large copy.
pub fn peak_bytes(cpus: Cpus) -> f64 {
    let share = (4 * COPIED_BYTES / cpus.threads).min(COPIED_BYTES);
    rate(cpus, || {
        let source = vec![1u8; share];
        let mut destination = vec![0; share];
        move || {
            black_box(&mut destination).copy_from_slice(&source);
            2 * share
        }
    })
}
