//! Products with 4-bit weights whose left factor is first rounded to bytes, so that the sums are of integers.
//!
//! The codes are packed as 32-bit words, each with eight terms of one column.

use super::FourBitProduct;
use crate::element::Operand;
use crate::kernel::{Kernel, Outcome, Shared};
use crate::simd::{MAX_LANES, Simd, SimdOp, dispatch, prefetch_near};
use crate::tile::{CopyTile, Tile, clear_padding};
use crate::walk::share;
use crate::{Cpus, parallel_for};

/// How many neighbours in a row of the left factor share a scale.
pub const ROUNDED_TERMS: usize = 32;
const WORDS: usize = ROUNDED_TERMS / 8;
/// The rows of a tile. With two vectors of columns, their partial sums leave just enough of AVX2's registers.
const TILE_ROWS: usize = 3;
/// This many rows stay in the second-level cache while the panels pass.
const CACHED_ROWS: usize = 32 * TILE_ROWS;
/// How far ahead of a single row's reading the codes are fetched.
const PREFETCH_BYTES: usize = 1024;

/// [`ROUNDED_TERMS`] values of the left factor.
#[repr(C)]
struct Rounded {
    /// For each eight values, the bytes of the even ones and those of the odd ones, as codes lie in their word.
    bytes: [[u32; 2]; WORDS],
    scale: f32,
    /// The sum of the bytes, negated, which the weights' zero multiplies.
    negated_sum: f32,
}

/// Rounds some rows of a dense left factor.
struct Rounding<'a> {
    from: &'a [[f32; ROUNDED_TERMS]],
    to: &'a mut [Rounded],
}

impl SimdOp for Rounding<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, _: S) {
        // Adding this leaves the nearest integer in a float's last bits.
        const SHIFT: f32 = 12_582_912.0;
        for (values, rounded) in self.from.iter().zip(self.to) {
            // Magnitudes are ordered as their bits are, with NaN above all.
            let largest =
                f32::from_bits(values.iter().fold(0, |largest, value| largest.max(value.abs().to_bits())));
            let factor = if largest > 0.0 { (127.0 / largest).min(f32::MAX) } else { 0.0 };
            let mut bytes = [0; ROUNDED_TERMS];
            for (byte, value) in bytes.iter_mut().zip(values) {
                *byte = (value * factor + SHIFT).to_bits() as u8;
            }
            for (words, eight) in rounded.bytes.iter_mut().zip(bytes.as_chunks::<8>().0) {
                words[0] = u32::from_le_bytes([eight[0], eight[2], eight[4], eight[6]]);
                words[1] = u32::from_le_bytes([eight[1], eight[3], eight[5], eight[7]]);
            }
            rounded.scale = if largest.is_finite() { largest / 127.0 } else { f32::NAN };
            rounded.negated_sum = -bytes.iter().map(|&byte| i32::from(byte as i8)).sum::<i32>() as f32;
        }
    }
}

/// The kernel's inputs are dense floats, the packed codes, the scales and the zeros. It gives dense floats.
pub(super) struct ByteProduct {
    pub problem: FourBitProduct,
    pub cpus: Cpus,
    pub width: usize,
}

impl ByteProduct {
    /// The floats that a panel's scales take, as do its zeros.
    fn parameter_floats(&self) -> usize {
        (self.problem.k.div_ceil(self.problem.block) * self.width).next_multiple_of(MAX_LANES)
    }

    fn rounded_bytes(&self) -> usize {
        (self.problem.m * self.problem.k / ROUNDED_TERMS * size_of::<Rounded>())
            .next_multiple_of(4 * MAX_LANES)
    }
}

/// Some rows by some panels of columns.
struct Task<'a> {
    kernel: &'a ByteProduct,
    inputs: &'a [*const u8],
    left: *const Rounded,
    output: *mut f32,
    rows: std::ops::Range<usize>,
    panels: std::ops::Range<usize>,
    /// Room for a panel's scales and zeros.
    scratch: *mut f32,
}

impl Task<'_> {
    /// `ROWS` rows from `row` on, by `VECTORS` vectors of the columns from `first` on in `panel`.
    #[inline(always)]
    unsafe fn tile<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        s: S,
        row: usize,
        panel: usize,
        first: usize,
    ) {
        let (&FourBitProduct { n, k, block, .. }, width) = (&self.kernel.problem, self.kernel.width);
        let (groups, zeros) = (k / ROUNDED_TERMS, self.kernel.parameter_floats());
        let mut totals = [[s.zero(); VECTORS]; ROWS];
        // SAFETY: codes, scales and zeros have whole vectors, and only columns that exist are written.
        unsafe {
            let mut codes = self.inputs[1].cast::<f32>().add(panel * (k / 8) * width + first);
            let (mut scales, mut left_in_block) = (self.scratch.add(first), block);
            for group in 0..groups {
                let mut sums = [[s.zero(); VECTORS]; ROWS];
                for word in 0..WORDS {
                    prefetch_near(codes.wrapping_byte_add(PREFETCH_BYTES));
                    let mut nibbles = [[s.zero(); 2]; VECTORS];
                    for (v, nibbles) in nibbles.iter_mut().enumerate() {
                        *nibbles = s.split_nibbles(s.load(codes.add(v * S::LANES)));
                    }
                    for (r, sums) in sums.iter_mut().enumerate() {
                        let bytes = (*self.left.add((row + r) * groups + group)).bytes[word];
                        for half in 0..2 {
                            let factors = s.splat(f32::from_bits(bytes[half]));
                            for (sum, nibbles) in sums.iter_mut().zip(&nibbles) {
                                *sum = s.add_byte_products(*sum, nibbles[half], factors);
                            }
                        }
                    }
                    codes = codes.add(width);
                }
                for r in 0..ROWS {
                    let left = &*self.left.add((row + r) * groups + group);
                    for v in 0..VECTORS {
                        let (scale, zero) =
                            (s.load(scales.add(v * S::LANES)), s.load(scales.add(zeros + v * S::LANES)));
                        let sum =
                            s.mul_add(zero, s.splat(left.negated_sum), s.total_of_byte_products(sums[r][v]));
                        totals[r][v] = s.mul_add(sum, s.mul(scale, s.splat(left.scale)), totals[r][v]);
                    }
                }
                left_in_block -= ROUNDED_TERMS;
                if left_in_block == 0 {
                    (scales, left_in_block) = (scales.add(width), block);
                }
            }
            for (r, totals) in totals.iter().enumerate() {
                for (v, &total) in totals.iter().enumerate() {
                    let column = panel * width + first + v * S::LANES;
                    s.store_first(self.output.add((row + r) * n + column), total, n - column);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn rows<S: Simd, const VECTORS: usize>(&self, s: S, panel: usize, first: usize) {
        let mut row = self.rows.start;
        // SAFETY: the caller's promise, for rows that exist.
        unsafe {
            while row + TILE_ROWS <= self.rows.end {
                self.tile::<S, TILE_ROWS, VECTORS>(s, row, panel, first);
                row += TILE_ROWS;
            }
            for row in row..self.rows.end {
                self.tile::<S, 1, VECTORS>(s, row, panel, first);
            }
        }
    }
}

impl SimdOp for Task<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let ByteProduct { problem, width, .. } = self.kernel;
        let blocks = problem.k.div_ceil(problem.block);
        for panel in self.panels.clone() {
            let columns = (problem.n - panel * width).min(*width);
            // SAFETY: the scratch holds a panel's scales and zeros, and the region is this task's.
            unsafe {
                for (index, Operand { element, strides }) in
                    [&problem.scales, &problem.zeros].into_iter().enumerate()
                {
                    // Most weights have one zero for all, which the first panel has left in the scratch.
                    if strides[1] == 0 && panel > self.panels.start {
                        continue;
                    }
                    let start = self.inputs[2 + index].cast_mut();
                    let from =
                        Tile { start, element: *element, row_stride: strides[0], column_stride: strides[1] };
                    let to =
                        Tile::of_floats(self.scratch.add(index * self.kernel.parameter_floats()), *width);
                    s.call(CopyTile { from: from.at(0, panel * width), to, rows: blocks, columns });
                    clear_padding(s, to, blocks, columns);
                }
                for first in (0..columns).step_by(2 * S::LANES) {
                    if columns - first > S::LANES {
                        self.rows::<S, 2>(s, panel, first);
                    } else {
                        self.rows::<S, 1>(s, panel, first);
                    }
                }
            }
        }
    }
}

impl Kernel for ByteProduct {
    fn name(&self) -> &'static str {
        "four_bit_gemm"
    }

    fn scratch_bytes(&self) -> usize {
        self.rounded_bytes() + self.cpus.threads * 2 * self.parameter_floats() * size_of::<f32>()
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let (&FourBitProduct { m, n, k, .. }, Cpus { isa, threads }) = (&self.problem, self.cpus);
        let (groups, shared) = (k / ROUNDED_TERMS, Shared((inputs, output.cast::<f32>(), scratch)));
        let rounding = self.cpus.for_work(2 * m * k);
        let tasks = rounding.tasks_for(m);
        parallel_for(rounding.threads, tasks, &|task, _| {
            let (&(inputs, _, scratch), rows) = (shared.get(), share(m, tasks, task));
            let (first, count) = (rows.start * groups, rows.len() * groups);
            // SAFETY: the left factor is dense, and tasks write disjoint rows of the scratch.
            unsafe {
                let from =
                    std::slice::from_raw_parts(inputs[0].cast::<[f32; ROUNDED_TERMS]>().add(first), count);
                let to = std::slice::from_raw_parts_mut(scratch.cast::<Rounded>().add(first), count);
                dispatch(isa, Rounding { from, to });
            }
        });
        let (panels, bands) = (n.div_ceil(self.width), m.div_ceil(CACHED_ROWS));
        let parts = self.cpus.tasks_for(panels);
        parallel_for(threads, bands * parts, &|task, thread| {
            let &(inputs, output, scratch) = shared.get();
            let (band, own) = (task / parts, scratch.wrapping_add(self.rounded_bytes()).cast::<f32>());
            let task = Task {
                kernel: self,
                inputs,
                left: scratch.cast(),
                output,
                rows: band * CACHED_ROWS..m.min((band + 1) * CACHED_ROWS),
                panels: share(panels, parts, task % parts),
                scratch: own.wrapping_add(thread * 2 * self.parameter_floats()),
            };
            // SAFETY: tasks write disjoint regions, and threads have disjoint scratch.
            unsafe { dispatch(isa, task) };
        });
        Ok(())
    }
}
