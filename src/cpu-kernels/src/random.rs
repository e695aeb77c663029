//! Random numbers.

use std::hash::{BuildHasher, RandomState};

use crate::kernel::{Kernel, Outcome, Shared};
use crate::walk::share;
use crate::{Cpus, parallel_for};

/// Writes doubles drawn evenly from between 0 and 1, both left out. It has no input.
///
/// Each draw is SplitMix64's hash of its position, so a seed gives the same draws with any number of threads.
pub struct RandomUniform {
    cpus: Cpus,
    count: usize,
    seed: Option<u64>,
}

impl RandomUniform {
    /// Plans `count` draws. Without a seed, each run draws afresh.
    pub fn new(cpus: Cpus, count: usize, seed: Option<u64>) -> RandomUniform {
        RandomUniform { cpus: cpus.for_work(count.saturating_mul(16)), count, seed }
    }
}

fn draw(seed: u64, position: u64) -> f64 {
    let mut bits = seed.wrapping_add((position + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    for (shift, factor) in [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)] {
        bits = (bits ^ (bits >> shift)).wrapping_mul(factor);
    }
    ((bits >> 12) as f64 + 0.5) * f64::EPSILON
}

impl Kernel for RandomUniform {
    fn name(&self) -> &'static str {
        "random_uniform"
    }

    unsafe fn run(&self, _: &[*const u8], output: *mut u8, _: *mut u8) -> Outcome {
        // Forked workers inherit the hasher's keys, so the process's number keeps their draws apart.
        let seed = self.seed.unwrap_or_else(|| RandomState::new().hash_one(std::process::id()));
        let (tasks, shared) = (self.cpus.tasks_for(self.count), Shared(output.cast::<f64>()));
        parallel_for(self.cpus.threads, tasks, &|task, _| {
            for position in share(self.count, tasks, task) {
                // SAFETY: the output has `count` doubles, and each task its own.
                unsafe { *shared.get().add(position) = draw(seed, position as u64) };
            }
        });
        Ok(())
    }
}
