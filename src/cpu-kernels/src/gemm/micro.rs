//! The innermost loops of every matrix product: a strip of tiles, each held in registers.
//!
//! The left factor is read where it lies, one float at a time, so it is never packed; a row may come in
//! several pieces, which is all that a convolution needs. The right factor comes as a panel of rows.

use crate::epilogue::PostOps;
use crate::left_rows::Segment;
use crate::simd::{MAX_LANES, Simd, SimdOp, prefetch_far, prefetch_near};

/// The most rows in a tile.
pub(crate) const TILE_ROWS: usize = 6;

/// `output = left × right` for any number of rows and one panel of columns.
pub(crate) struct Strip<'a> {
    pub left: *const f32,
    /// Where each row starts, from `left`.
    pub rows: &'a [usize],
    pub segments: &'a [Segment],
    pub columns: usize,
    /// One row for each element of the segments, readable up to a whole number of vectors.
    pub right: *const f32,
    pub right_stride: usize,
    pub output: *mut f32,
    pub output_stride: usize,
    /// Whether the sums are added to what the output holds, and not to the bias.
    pub resumes: bool,
    pub post_ops: PostOps,
    /// Memory to fetch meanwhile: `upcoming_bytes` of it for each row of `right`.
    pub upcoming: *const u8,
    pub upcoming_bytes: usize,
}

impl Strip<'_> {
    /// # Safety
    /// The pointers are valid for the sizes. There is a row, and the columns are 1 to a tile's width.
    #[inline(always)]
    pub(crate) unsafe fn compute<S: Simd>(&self, s: S) {
        // SAFETY: each arm has exactly the vectors that hold `columns` columns.
        unsafe {
            match self.columns.div_ceil(S::LANES) {
                1 => self.with_vectors::<S, 1>(s),
                3 if S::TILE_VECTORS >= 3 => self.with_vectors::<S, 3>(s),
                4 if S::TILE_VECTORS >= 4 => self.with_vectors::<S, 4>(s),
                _ => self.with_vectors::<S, 2>(s),
            }
        }
    }

    /// Tiles differ by at most one row, since a very short one would waste most of its time.
    #[inline(always)]
    unsafe fn with_vectors<S: Simd, const VECTORS: usize>(&self, s: S) {
        let tiles = self.rows.len().div_ceil(TILE_ROWS);
        let (short, tall_tiles) = (self.rows.len() / tiles, self.rows.len() % tiles);
        let mut progress = Progress {
            strip: self,
            row: 0,
            upcoming: self.upcoming,
            upcoming_step: self.upcoming_bytes.div_ceil(tiles),
        };
        for (height, count) in [(short + 1, tall_tiles), (short, tiles - tall_tiles)] {
            // SAFETY: the tiles cover exactly the rows.
            unsafe {
                match height {
                    _ if count == 0 => {}
                    1 => s.call(Tiles::<1, VECTORS>(&mut progress, count)),
                    2 => s.call(Tiles::<2, VECTORS>(&mut progress, count)),
                    3 => s.call(Tiles::<3, VECTORS>(&mut progress, count)),
                    4 => s.call(Tiles::<4, VECTORS>(&mut progress, count)),
                    5 => s.call(Tiles::<5, VECTORS>(&mut progress, count)),
                    _ => s.call(Tiles::<6, VECTORS>(&mut progress, count)),
                }
            }
        }
    }
}

/// How far a strip has been computed, and how far the next weights have been prefetched.
struct Progress<'a> {
    strip: &'a Strip<'a>,
    row: usize,
    upcoming: *const u8,
    /// The bytes that each tile fetches for each row of the right factor.
    upcoming_step: usize,
}

/// Computes this many tiles of a strip, from where its progress stands.
struct Tiles<'a, 'b, const ROWS: usize, const VECTORS: usize>(&'a mut Progress<'b>, usize);

type Sums<S, const ROWS: usize, const VECTORS: usize> =
    [[<S as crate::simd::Arithmetic>::Vector; VECTORS]; ROWS];

/// Adds column `k` of the left factor times one row of the right.
#[inline(always)]
unsafe fn accumulate<S: Simd, const ROWS: usize, const VECTORS: usize>(
    s: S,
    sums: &mut Sums<S, ROWS, VECTORS>,
    left: &[*const f32; ROWS],
    k: usize,
    right: *const f32,
) {
    let mut factors = [s.zero(); VECTORS];
    // SAFETY: the caller passes a column and a row that exist.
    unsafe {
        for (v, factor) in factors.iter_mut().enumerate() {
            *factor = s.load(right.add(v * S::LANES));
        }
        for (row, left) in sums.iter_mut().zip(left) {
            let scalar = s.splat(*left.add(k));
            for (sum, &factor) in row.iter_mut().zip(&factors) {
                *sum = s.mul_add(scalar, factor, *sum);
            }
        }
    }
}

impl<const ROWS: usize, const VECTORS: usize> Tiles<'_, '_, ROWS, VECTORS> {
    /// Adds the whole product for the tile that starts at `row`.
    #[inline(always)]
    unsafe fn multiply<S: Simd>(&mut self, s: S, sums: &mut Sums<S, ROWS, VECTORS>, row: usize) {
        let strip = self.0.strip;
        let (mut right, right_stride, mut upcoming) = (strip.right, strip.right_stride, self.0.upcoming);
        // Narrow vectors leave fewer issue slots for the loop's own instructions.
        let unroll = if S::LANES == MAX_LANES { 1 } else { 4 };
        let upcoming_step = (unroll * self.0.upcoming_step).min(64);
        // SAFETY: the tile's rows exist, and the segments name the elements that they have.
        unsafe {
            let left: [*const f32; ROWS] =
                std::array::from_fn(|r| strip.left.add(*strip.rows.get_unchecked(row + r)));
            for segment in strip.segments {
                let (mut k, end) = (segment.offset, segment.offset + segment.len);
                while k + unroll <= end {
                    prefetch_far(upcoming);
                    upcoming = upcoming.wrapping_add(upcoming_step);
                    for _ in 0..unroll {
                        accumulate(s, sums, &left, k, right);
                        (k, right) = (k + 1, right.wrapping_add(right_stride));
                    }
                }
                while unroll > 1 && k < end {
                    accumulate(s, sums, &left, k, right);
                    (k, right) = (k + 1, right.wrapping_add(right_stride));
                }
            }
        }
        self.0.upcoming = upcoming;
    }
}

impl<const ROWS: usize, const VECTORS: usize> SimdOp for Tiles<'_, '_, ROWS, VECTORS> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(mut self, s: S) {
        let strip @ &Strip { ref post_ops, output_stride, .. } = self.0.strip;
        let last_count = strip.columns - (VECTORS - 1) * S::LANES;
        for _ in 0..self.1 {
            let row = self.0.row;
            let mut sums = [[s.zero(); VECTORS]; ROWS];
            // Runs `body` for each sum, with its address in the matrix at `start` and its number of columns.
            macro_rules! each_sum {
                ($start:expr, $stride:expr, |$sum:ident, $at:ident, $count:ident| $body:expr) => {{
                    let mut line = $start.wrapping_add(row * $stride);
                    for r in 0..ROWS {
                        for v in 0..VECTORS {
                            let ($sum, $at) = (&mut sums[r][v], line.wrapping_add(v * S::LANES));
                            let $count = if v + 1 == VECTORS { last_count } else { S::LANES };
                            $body;
                        }
                        line = line.wrapping_add($stride);
                    }
                }};
            }
            // SAFETY: ROWS and VECTORS fit the strip, and the counts keep to the columns that exist.
            unsafe {
                if strip.resumes {
                    each_sum!(strip.output, output_stride, |_sum, at, _count| prefetch_near(at));
                } else if !post_ops.bias.is_null() {
                    each_sum!(post_ops.bias, 0, |sum, at, count| *sum = s.load_first(at, count));
                }
                if !post_ops.residual.is_null() {
                    each_sum!(post_ops.residual, post_ops.residual_stride, |_sum, at, _count| prefetch_near(
                        at
                    ));
                }
                self.multiply(s, &mut sums, row);
                // Each block is summed from zero, because terms that are added to a large total lose their digits.
                if strip.resumes {
                    each_sum!(strip.output, output_stride, |sum, at, count| *sum =
                        s.add(*sum, s.load_first(at, count)));
                }
                if !post_ops.scale.is_null() {
                    each_sum!(post_ops.scale, 0, |sum, at, count| *sum =
                        s.mul(*sum, s.load_first(at, count)));
                    each_sum!(post_ops.shift, 0, |sum, at, count| *sum =
                        s.add(*sum, s.load_first(at, count)));
                }
                if !post_ops.residual.is_null() {
                    each_sum!(post_ops.residual, post_ops.residual_stride, |sum, at, count| *sum =
                        s.add(*sum, s.load_first(at, count)));
                }
                if let Some([low, high]) = post_ops.clamp {
                    let (low, high) = (s.splat(low), s.splat(high));
                    each_sum!(strip.output, 0, |sum, _at, _count| *sum = s.min(high, s.max(low, *sum)));
                }
                each_sum!(strip.output, output_stride, |sum, at, count| s.store_first(at, *sum, count));
            }
            self.0.row = row + ROWS;
        }
    }
}
