//! One head's keys or values as the right factor of a product.

use super::QUERY_BLOCK;
use crate::epilogue::PostOps;
use crate::gemm::Strip;
use crate::left_rows::Segment;
use crate::simd::Simd;
use crate::tile::{CopyTile, Tile, clear_padding};

/// A matrix in scratch memory, as panels of `width` columns.
#[derive(Clone, Copy)]
pub(super) struct Packed {
    pub start: *mut f32,
    pub rows: usize,
    pub columns: usize,
    pub width: usize,
}

impl Packed {
    /// The rest of the panel that holds `column`.
    #[inline(always)]
    pub(super) fn panel_from(self, column: usize) -> Tile {
        let within = column % self.width;
        Tile::of_floats(self.start.wrapping_add((column - within) * self.rows + within), self.width)
    }

    /// # Safety
    /// `from` has this matrix's sizes, and `start` has room for whole panels.
    #[inline(always)]
    pub(super) unsafe fn fill<S: Simd>(self, s: S, from: Tile) {
        for column in (0..self.columns).step_by(self.width).filter(|_| self.rows > 0) {
            let (panel, columns) =
                (self.start.wrapping_add(column * self.rows), self.width.min(self.columns - column));
            // SAFETY: the panel lies inside both matrices.
            unsafe {
                let to = Tile::of_floats(panel, self.width);
                s.call(CopyTile { from: from.at(0, column), to, rows: self.rows, columns });
                clear_padding(s, to, self.rows, columns);
            }
        }
    }

    /// The largest magnitude in the matrix, or NaN if it holds one.
    ///
    /// # Safety
    /// The matrix has been filled.
    #[inline(always)]
    pub(super) unsafe fn magnitude<S: Simd>(self, s: S) -> f32 {
        let mut largest = 0.0;
        for column in (0..self.columns).step_by(self.width) {
            let panel = self.panel_from(column);
            // SAFETY: `fill` wrote these rows and columns.
            let found = unsafe { magnitude(s, panel, [self.rows, self.width.min(self.columns - column)]) };
            if found > largest || found.is_nan() {
                largest = found;
            }
        }
        largest
    }

    /// `output = left × self[..sum, ..columns]` for `rows` rows of floats.
    ///
    /// # Safety
    /// Both tiles have contiguous rows of the right lengths.
    #[inline(always)]
    pub(super) unsafe fn multiply<S: Simd>(
        self,
        s: S,
        left: Tile,
        [rows, sum, columns]: [usize; 3],
        output: Tile,
    ) {
        let offsets: [usize; QUERY_BLOCK] = std::array::from_fn(|row| row * left.row_stride);
        for column in (0..columns).step_by(self.width) {
            let right = self.start.wrapping_add(column * self.rows);
            let strip = Strip {
                left: left.row(0),
                rows: &offsets[..rows],
                segments: &[Segment { offset: 0, len: sum }],
                columns: self.width.min(columns - column),
                right,
                right_stride: self.width,
                output: output.at(0, column).row(0),
                output_stride: output.row_stride,
                resumes: false,
                post_ops: PostOps::NONE,
                upcoming: right.cast(),
                upcoming_bytes: 0,
            };
            // SAFETY: the strip lies inside all three matrices.
            unsafe { strip.compute(s) };
        }
    }
}

/// The largest magnitude in a matrix, or NaN if it holds one.
///
/// # Safety
/// The tile has `rows` contiguous rows of `columns` floats.
#[inline(always)]
pub(super) unsafe fn magnitude<S: Simd>(s: S, tile: Tile, [rows, columns]: [usize; 2]) -> f32 {
    let (mut largest, mut sum) = (s.zero(), s.zero());
    for row in 0..rows {
        for column in (0..columns).step_by(S::LANES) {
            // SAFETY: only `columns` floats of the row are read.
            let x = s.abs(unsafe { s.load_first(tile.row::<f32>(row).add(column), columns - column) });
            largest = s.max(largest, x);
            sum = s.add(sum, x);
        }
    }
    if s.sum_lanes(sum).is_nan() { f32::NAN } else { s.max_lane(largest) }
}
