//! Products of doubles and of 32- and 64-bit integers, as plain loops over a tile that the compiler keeps in registers.

use super::{MatrixProduct, Right};
use crate::element::{Element, Operand};
use crate::epilogue::PendingEpilogue;
use crate::kernel::{Kernel, Outcome, Shared};
use crate::sequence::{Place, Sequence};
use crate::simd::{Simd, SimdOp, dispatch};
use crate::tile::{CopyTile, Tile};
use crate::walk::{Origins, Walk};
use crate::{Cpus, parallel_for};

const TILE_ROWS: usize = 6;
/// A task copies this many columns of this many rows of the right factor at a time, and passes every tile over them.
const PANEL_COLUMNS: usize = 32;
const BLOCK_TERMS: usize = 128;

/// A type that is multiplied. Unsigned integers wrap as the signed ones of their size do.
trait Term: Copy + Default {
    /// `sum + self · other`
    fn add_product<S: Simd>(self, other: Self, sum: Self) -> Self;
    fn plus(self, other: Self) -> Self;
}

impl Term for f64 {
    #[inline(always)]
    fn add_product<S: Simd>(self, other: f64, sum: f64) -> f64 {
        // Only the levels with wide vectors are sure to have a fused instruction.
        if S::LANES >= 8 { self.mul_add(other, sum) } else { self * other + sum }
    }

    #[inline(always)]
    fn plus(self, other: f64) -> f64 {
        self + other
    }
}

macro_rules! integer_terms {
    ($($integer:ty),+) => {$(
        impl Term for $integer {
            #[inline(always)]
            fn add_product<S: Simd>(self, other: Self, sum: Self) -> Self {
                self.wrapping_mul(other).wrapping_add(sum)
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }
        }
    )+};
}
integer_terms!(i32, i64);

impl MatrixProduct {
    pub(super) fn plan_on_wide_types(&self, cpus: Cpus) -> Sequence {
        let Right::Strided(b) = &self.b else { unreachable!("only narrower weights are packed") };
        let (mut sequence, element) = (Sequence::new("wide_gemm", cpus), self.a.element);
        let (a_place, a) = self.contiguous_rows(&mut sequence, element, self.k);
        let dense = Operand::dense(element, &self.lens);
        let fuses = self.epilogue.is_identity() && self.output.lies_as(&dense, &self.lens);
        let pending = PendingEpilogue {
            program: &self.epilogue,
            lens: &self.lens,
            extras: &self.extras,
            output: &self.output,
        };
        pending.plan_on(element, &mut sequence, fuses, |sequence, _, _, output| {
            let cpus = cpus.for_work(self.lens.iter().product::<usize>().saturating_mul(self.k));
            let kernel =
                WideGemm { cpus, walk: Walk::of_matrices(&self.lens, &[a, b.clone(), dense]), k: self.k };
            sequence.push(kernel, vec![a_place, Place::Input(1, 0)], output);
        });
        sequence
    }
}

/// A stack of products. The walk's operands are a left factor with contiguous rows, any right one, and a dense output.
struct WideGemm {
    cpus: Cpus,
    walk: Walk,
    k: usize,
}

/// One panel of the columns of one matrix.
struct Task<'a> {
    gemm: &'a WideGemm,
    origins: Origins,
    column: usize,
    /// Room for a block of the right factor.
    scratch: *mut u8,
}

impl Task<'_> {
    /// # Safety
    /// As for [`SimdOp::run`]. `T` has the elements' size, and `WIDTH` divides [`PANEL_COLUMNS`].
    #[inline(always)]
    unsafe fn multiply<S: Simd, T: Term, const WIDTH: usize>(&self, s: S) {
        let WideGemm { walk, k, .. } = self.gemm;
        let [a, b, output] = [0, 1, 2].map(|operand| walk.matrix(&self.origins, operand));
        let (m, columns) = (walk.rows.len, PANEL_COLUMNS.min(walk.columns.len - self.column));
        let panel = Tile { start: self.scratch, row_stride: PANEL_COLUMNS, column_stride: 1, ..b };
        for first in (0..*k).step_by(BLOCK_TERMS) {
            let terms = BLOCK_TERMS.min(k - first);
            // SAFETY: the block lies inside the right factor, and fits the scratch.
            unsafe { s.call(CopyTile { from: b.at(first, self.column), to: panel, rows: terms, columns }) };
            for row in (0..m).step_by(TILE_ROWS) {
                // Rows past the end repeat the last one.
                let left: [*const T; TILE_ROWS] = std::array::from_fn(|r| {
                    a.row::<T>((row + r).min(m - 1)).wrapping_add(first).cast_const()
                });
                for start in (0..columns).step_by(WIDTH) {
                    let mut sums = [[T::default(); WIDTH]; TILE_ROWS];
                    // SAFETY: the scratch has whole rows, and only the rows and columns that exist are written.
                    unsafe {
                        for term in 0..terms {
                            let right = *panel.row::<T>(term).add(start).cast::<[T; WIDTH]>();
                            for (sums, left) in sums.iter_mut().zip(left) {
                                let factor = *left.add(term);
                                for (sum, other) in sums.iter_mut().zip(right) {
                                    *sum = factor.add_product::<S>(other, *sum);
                                }
                            }
                        }
                        // A copy is indexed by varying amounts, so that the sums themselves can stay in registers.
                        let finished = sums;
                        for (r, sums) in finished.iter().enumerate().take(m - row) {
                            let to = output.row::<T>(row + r).add(self.column + start);
                            for (at, &sum) in sums.iter().enumerate().take(columns - start) {
                                *to.add(at) = if first == 0 { sum } else { sum.plus(*to.add(at)) };
                            }
                        }
                    }
                }
            }
        }
    }
}

impl SimdOp for Task<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        // SAFETY: each arm has the elements' size. A row of its tile is two vectors.
        unsafe {
            match (self.gemm.walk.elements[0], S::LANES) {
                (Element::F64, 16) => self.multiply::<S, f64, 16>(s),
                (Element::F64, _) => self.multiply::<S, f64, 8>(s),
                (Element::I32 | Element::U32, _) => self.multiply::<S, i32, 16>(s),
                _ => self.multiply::<S, i64, 8>(s),
            }
        }
    }
}

const THREAD_BYTES: usize = BLOCK_TERMS * PANEL_COLUMNS * size_of::<u64>();

impl Kernel for WideGemm {
    fn name(&self) -> &'static str {
        "wide_gemm"
    }

    fn scratch_bytes(&self) -> usize {
        self.cpus.threads * THREAD_BYTES
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let (panels, shared) =
            (self.walk.columns.len.div_ceil(PANEL_COLUMNS), Shared((inputs, output, scratch)));
        parallel_for(self.cpus.threads, self.walk.matrices() * panels, &|task, thread| {
            let &(inputs, output, scratch) = shared.get();
            let task = Task {
                gemm: self,
                origins: self.walk.origins(inputs, output, task / panels),
                column: task % panels * PANEL_COLUMNS,
                scratch: scratch.wrapping_add(thread * THREAD_BYTES),
            };
            // SAFETY: tasks write disjoint columns, and threads have disjoint scratch.
            unsafe { dispatch(self.cpus.isa, task) };
        });
        Ok(())
    }
}
