//! The fastest arithmetic that an instruction set allows: the yardstick for the kernels.

use std::hint::black_box;

use crate::host::isa::Isa;
use crate::simd::{Simd, SimdOp, dispatch};

/// Enough independent sums to fill the pipelines, and few enough for sixteen registers.
const CHAINS: usize = 12;

struct Burst(usize);

impl SimdOp for Burst {
    type Output = usize;

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) -> usize {
        let (mut sums, [a, b]) = (black_box([s.zero(); CHAINS]), black_box([s.splat(0.37), s.splat(1.3e-3)]));
        for _ in 0..self.0 {
            for sum in &mut sums {
                *sum = s.mul_add(a, b, *sum);
            }
        }
        for sum in sums {
            black_box(s.sum_lanes(sum));
        }
        2 * S::LANES * CHAINS * self.0
    }
}

/// Runs `rounds` rounds of multiply-adds on registers alone, and gives the number of operations.
pub fn fma_burst(isa: Isa, rounds: usize) -> usize {
    // SAFETY: the operation holds no pointer.
    unsafe { dispatch(isa, Burst(rounds)) }
}
