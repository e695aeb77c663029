//! Integer tiles for Arm's dot-product and matrix instructions. Six rows of a panel take 24 of the 32 registers.
//!
//! The instructions are written in assembly, because their intrinsics are not in stable Rust.

use std::arch::aarch64::*;
use std::arch::asm;

use super::{GROUP, PANEL, Run, Tile};

/// Adds to each lane the dot product of four signed bytes from each factor.
#[inline]
#[target_feature(enable = "dotprod")]
fn add_dots(mut sums: int32x4_t, left: int8x16_t, right: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction is part of this feature, and touches only its operands.
    unsafe {
        asm!("sdot {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sums, in(vreg) left, in(vreg) right,
            options(pure, nomem, nostack, preserves_flags));
    }
    sums
}

/// Adds the 2 by 2 products of two rows and two columns of eight bytes. The columns are signed.
#[inline]
#[target_feature(enable = "i8mm")]
fn add_products<const SIGNED: bool>(mut sums: int32x4_t, rows: uint8x16_t, columns: int8x16_t) -> int32x4_t {
    // SAFETY: the instructions are part of this feature, and touch only their operands.
    unsafe {
        if SIGNED {
            asm!("smmla {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sums, in(vreg) rows, in(vreg) columns,
                options(pure, nomem, nostack, preserves_flags));
        } else {
            asm!("usmmla {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sums, in(vreg) rows, in(vreg) columns,
                options(pure, nomem, nostack, preserves_flags));
        }
    }
    sums
}

/// An unsigned left factor is moved down by 128 as it is loaded, and the sums start from 128 times each column's total.
struct Dot<const ROWS: usize, const SIGNED: bool>([[int32x4_t; PANEL / 4]; ROWS]);

impl<const ROWS: usize, const SIGNED: bool> Tile<ROWS> for Dot<ROWS, SIGNED> {
    type Left = u8;
    const DEPTH: usize = 4;

    #[inline(always)]
    unsafe fn start(totals: *const i32, _: usize) -> Self {
        // SAFETY: a panel has a total for each column.
        let first =
            |vector| unsafe { vmulq_n_s32(vld1q_s32(totals.add(4 * vector)), if SIGNED { 0 } else { 128 }) };
        Self([std::array::from_fn(first); ROWS])
    }

    #[inline(always)]
    unsafe fn step(&mut self, left: &[*const u8; ROWS], k: usize, right: *const u8, _: usize) {
        // SAFETY: the host has dot products, and the caller passes a step that exists.
        unsafe {
            let weights = right.cast::<[int8x16_t; PANEL / 4]>().read_unaligned();
            for (sums, left) in self.0.iter_mut().zip(left) {
                let four = vreinterpretq_s8_u32(vdupq_n_u32(left.add(k).cast::<u32>().read_unaligned()));
                let four = if SIGNED { four } else { veorq_s8(four, vdupq_n_s8(i8::MIN)) };
                for (sum, &columns) in sums.iter_mut().zip(&weights) {
                    *sum = add_dots(*sum, four, columns);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store(&self, sums: *mut i32) {
        for (row, vectors) in self.0.iter().enumerate() {
            // SAFETY: the caller passes room for the tile.
            unsafe { sums.add(row * GROUP).cast::<[int32x4_t; PANEL / 4]>().write_unaligned(*vectors) };
        }
    }
}

/// Each vector holds two rows of two columns. An odd last row is paired with itself.
struct Matrix<const ROWS: usize, const SIGNED: bool>([[int32x4_t; PANEL / 2]; 3]);

impl<const ROWS: usize, const SIGNED: bool> Tile<ROWS> for Matrix<ROWS, SIGNED> {
    type Left = u8;
    const DEPTH: usize = 8;

    #[inline(always)]
    unsafe fn start(_: *const i32, _: usize) -> Self {
        // SAFETY: every AArch64 processor has NEON.
        Self([[unsafe { vdupq_n_s32(0) }; PANEL / 2]; 3])
    }

    #[inline(always)]
    unsafe fn step(&mut self, left: &[*const u8; ROWS], k: usize, right: *const u8, _: usize) {
        // SAFETY: the host has the matrix instructions, and the caller passes a step that exists.
        unsafe {
            let terms = |row: usize| vld1_u8(left[row.min(ROWS - 1)].add(k));
            let pairs = [0, 2, 4].map(|row| vcombine_u8(terms(row), terms(row + 1)));
            for vector in 0..PANEL / 2 {
                let columns = vld1q_s8(right.add(16 * vector).cast());
                for (sums, &rows) in self.0.iter_mut().zip(&pairs).take(ROWS.div_ceil(2)) {
                    sums[vector] = add_products::<SIGNED>(sums[vector], rows, columns);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store(&self, sums: *mut i32) {
        for row in 0..ROWS {
            for (vector, &square) in self.0[row / 2].iter().enumerate() {
                // SAFETY: the caller passes room for the tile.
                unsafe {
                    let half = if row % 2 == 0 { vget_low_s32(square) } else { vget_high_s32(square) };
                    vst1_s32(sums.add(row * GROUP + 2 * vector), half);
                }
            }
        }
    }
}

#[target_feature(enable = "dotprod")]
unsafe fn run_dot<const ROWS: usize, const SIGNED: bool>(run: &Run) {
    // SAFETY: the caller's guarantees.
    unsafe { run.compute::<ROWS, Dot<ROWS, SIGNED>>() }
}

#[target_feature(enable = "i8mm")]
unsafe fn run_matrix<const ROWS: usize, const SIGNED: bool>(run: &Run) {
    // SAFETY: the caller's guarantees.
    unsafe { run.compute::<ROWS, Matrix<ROWS, SIGNED>>() }
}

/// # Safety
/// As for [`Run::compute`], on a host with the method's instructions. The same goes for the next one.
pub(super) unsafe fn dot(height: usize, run: &Run) {
    // SAFETY: the caller's guarantees.
    unsafe { by_height!(height in 1 2 3 4 5 6, run_dot[SIGNED], run) }
}

pub(super) unsafe fn matrix(height: usize, run: &Run) {
    // SAFETY: the caller's guarantees.
    unsafe { by_height!(height in 1 2 3 4 5 6, run_matrix[SIGNED], run) }
}
