//! One row times packed weights, which is all that a decoder does for a token.
//!
//! Memory bandwidth limits its speed, which is highest with several panels read side by side and no prefetching.

use super::Packing;
use crate::element::Element;
use crate::epilogue::Epilogue;
use crate::kernel::{Kernel, Outcome, Shared};
use crate::program::Program;
use crate::simd::{Simd, SimdOp, dispatch, geometry};
use crate::walk::{Origins, Region, Walk, share};
use crate::{Cpus, parallel_for};

/// The vectors of columns that are summed together.
const VECTORS: usize = 8;

/// A long sum is taken in blocks of this many terms, because terms that are added to a large total lose their digits.
const BLOCK_TERMS: usize = 1024;

/// The walk is as for a [`Gemm`](super::Gemm), with one matrix of one row. The weights are floats or halves.
pub(super) struct SingleRow {
    cpus: Cpus,
    walk: Walk,
    packing: Packing,
    epilogue: Epilogue,
}

impl SingleRow {
    pub(super) fn new(cpus: Cpus, walk: Walk, packing: Packing, epilogue: &Program) -> SingleRow {
        let (cpus, epilogue) = (cpus.for_work(2 * packing.matrix_elements()), Epilogue::new(epilogue, &walk));
        SingleRow { cpus, walk, packing, epilogue }
    }
}

/// Some columns of the result, which one thread computes.
struct Task<'a, const HALVES: bool> {
    kernel: &'a SingleRow,
    origins: &'a Origins,
    columns: std::ops::Range<usize>,
    scratch: *mut u8,
}

impl<const HALVES: bool> SimdOp for Task<'_, HALVES> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let (SingleRow { walk, packing, epilogue, .. }, origins) = (self.kernel, self.origins);
        let (n, width, panel) = (walk.columns.len, packing.width, packing.panel_elements());
        let (post_ops, output) = (epilogue.post_ops(walk, origins), origins[walk.output()].cast::<f32>());
        // SAFETY: panels are padded to whole vectors, and only this task's columns are written.
        unsafe {
            for first in self.columns.clone().step_by(VECTORS * S::LANES) {
                // Vectors past the end repeat the last one.
                let columns: [usize; VECTORS] =
                    std::array::from_fn(|v| (first + v * S::LANES).min((n - 1) / S::LANES * S::LANES));
                let starts = columns.map(|column| {
                    origins[1].add((column / width * panel + column % width) * packing.element.size())
                });
                let mut sums = [s.zero(); VECTORS];
                for block in (0..panel / width).step_by(BLOCK_TERMS) {
                    let mut partial_sums = [s.zero(); VECTORS];
                    for k in block..(block + BLOCK_TERMS).min(panel / width) {
                        let factor = s.splat(*origins[0].cast::<f32>().add(k));
                        for (sum, start) in partial_sums.iter_mut().zip(starts) {
                            let weights = if HALVES {
                                s.load_half(start.cast::<u16>().add(k * width))
                            } else {
                                s.load(start.cast::<f32>().add(k * width))
                            };
                            *sum = s.mul_add(factor, weights, *sum);
                        }
                    }
                    for (sum, partial_sum) in sums.iter_mut().zip(partial_sums) {
                        *sum = s.add(*sum, partial_sum);
                    }
                }
                for (sum, column) in sums.into_iter().zip(columns) {
                    let biased = s.add(sum, post_ops.start(s, column, n - column));
                    s.store_first(
                        output.add(column),
                        post_ops.finish(s, biased, 0, column, n - column),
                        n - column,
                    );
                }
            }
            let region = Region { row: 0, column: self.columns.start, rows: 1, columns: self.columns.len() };
            epilogue.run_rest(s, walk, origins, region, self.scratch);
        }
    }
}

impl Kernel for SingleRow {
    fn name(&self) -> &'static str {
        "single_row"
    }

    fn scratch_bytes(&self) -> usize {
        self.cpus.threads * self.epilogue.scratch_bytes()
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let (Cpus { isa, threads }, n) = (self.cpus, self.walk.columns.len);
        let (step, shared) =
            (VECTORS * geometry(isa).0, Shared((self.walk.origins(inputs, output, 0), scratch)));
        let tasks = n.div_ceil(step).min(16 * threads);
        parallel_for(threads, tasks, &|task, thread| {
            let (origins, scratch) =
                (&shared.get().0, shared.get().1.wrapping_add(thread * self.epilogue.scratch_bytes()));
            let steps = share(n.div_ceil(step), tasks, task);
            let columns = steps.start * step..n.min(steps.end * step);
            // SAFETY: tasks write disjoint columns, threads have disjoint scratch, and each arm names the weights' type.
            unsafe {
                match self.packing.element {
                    Element::F16 => dispatch(isa, Task::<true> { kernel: self, origins, columns, scratch }),
                    _ => dispatch(isa, Task::<false> { kernel: self, origins, columns, scratch }),
                }
            }
        });
        Ok(())
    }
}
