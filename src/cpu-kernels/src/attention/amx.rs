//! The two products of bf16 attention on AMX. Scores and the softmax stay in float.

use std::arch::x86_64::*;

use super::QUERY_BLOCK;
use super::packed::Packed;
use crate::element::Element;
use crate::host::memory::CACHE_LINE;
use crate::low_precision::amx::{ROW_BYTES, TILE_ROWS, TileRows, Tiles};
use crate::low_precision::{GROUP, PANEL};
use crate::tile::{Tile, narrow_bf16};

/// The terms that one instruction takes.
const STEP: usize = ROW_BYTES / size_of::<u16>();
const ROWS: usize = QUERY_BLOCK.next_multiple_of(TILE_ROWS);
const SUM_BYTES: usize = ROWS * GROUP * size_of::<f32>();
/// AMX takes a subnormal factor as 0. Beside one below this, that loses nothing that a float would keep.
const LARGEST: f32 = (1u64 << 32) as f32;

fn panel_bytes(rows: usize) -> usize {
    rows.next_multiple_of(STEP) * PANEL * size_of::<u16>()
}

/// A right factor as panels of pairs of rows, with the scratch that its products need.
#[derive(Clone, Copy)]
pub(super) struct RightFactor<'a> {
    tiles: &'a Tiles,
    panels: *const u8,
    panel_bytes: usize,
    sums: *mut f32,
    left: *mut u8,
}

impl<'a> RightFactor<'a> {
    /// The room for one of up to these sizes. It is a multiple of a cache line.
    pub(super) fn scratch_bytes(rows: usize, columns: usize) -> usize {
        let left = TileRows::scratch_bytes(ROWS, rows.next_multiple_of(STEP) * size_of::<u16>());
        SUM_BYTES + columns.div_ceil(PANEL) * panel_bytes(rows) + left
    }

    /// `matrix` in `scratch`. Gives `None` if it holds a NaN, an infinity, or a subnormal or huge number.
    ///
    /// # Safety
    /// The matrix has been filled with floats that bf16 holds exactly, and `scratch` has room for it.
    #[target_feature(enable = "avx512f")]
    pub(super) unsafe fn new(tiles: &'a Tiles, matrix: Packed, scratch: *mut u8) -> Option<Self> {
        let (panels, panel_bytes) = (scratch.wrapping_add(SUM_BYTES), panel_bytes(matrix.rows));
        let mut unusual = 0;
        for column in (0..matrix.columns).step_by(PANEL) {
            let (from, to) = (matrix.panel_from(column), panels.wrapping_add(column / PANEL * panel_bytes));
            let mut bits_of = |row: usize| {
                let x = if row < matrix.rows {
                    // SAFETY: the matrix's rows are padded with zeros to whole vectors.
                    unsafe { _mm512_loadu_ps(from.row(row)) }
                } else {
                    _mm512_setzero_ps()
                };
                let size = _mm512_abs_ps(x);
                let is_nonzero = _mm512_cmp_ps_mask::<_CMP_NEQ_UQ>(size, _mm512_setzero_ps());
                unusual |= _mm512_mask_cmp_ps_mask::<_CMP_LT_OQ>(
                    is_nonzero,
                    size,
                    _mm512_set1_ps(f32::MIN_POSITIVE),
                ) | _mm512_cmp_ps_mask::<_CMP_NLT_UQ>(size, _mm512_set1_ps(LARGEST));
                _mm512_castps_si512(x)
            };
            for pair in 0..panel_bytes / ROW_BYTES {
                let both = _mm512_or_si512(_mm512_srli_epi32::<16>(bits_of(2 * pair)), bits_of(2 * pair + 1));
                // SAFETY: the pair lies inside the panel.
                unsafe { _mm512_storeu_si512(to.add(pair * ROW_BYTES).cast(), both) };
            }
        }
        let left = panels.wrapping_add(matrix.columns.div_ceil(PANEL) * panel_bytes);
        (unusual == 0).then_some(Self { tiles, panels, panel_bytes, sums: scratch.cast(), left })
    }

    /// As [`Packed::multiply`], with `left` rounded to bf16.
    #[target_feature(enable = "avx512f,avx512bw,avx512vl")]
    pub(super) unsafe fn multiply(self, left: Tile, [rows, sum, columns]: [usize; 3], output: Tile) {
        let bytes = sum.next_multiple_of(STEP) * size_of::<u16>();
        let narrowed = TileRows {
            start: self.left,
            element: Element::BF16,
            count: rows,
            stride_bytes: bytes + CACHE_LINE,
            bytes,
        };
        // SAFETY: the scratch has room for whole tiles of the left factor and of the sums, and masks keep to the columns.
        unsafe {
            for row in 0..rows {
                let to = std::slice::from_raw_parts_mut(
                    self.left.add(row * narrowed.stride_bytes).cast(),
                    bytes / 2,
                );
                for (to, &x) in to.iter_mut().zip(std::slice::from_raw_parts(left.row::<f32>(row), sum)) {
                    *to = narrow_bf16(x);
                }
                to[sum..].fill(0);
            }
            for first in (0..columns).step_by(GROUP) {
                let (right, count) =
                    (self.panels.add(first / PANEL * self.panel_bytes), GROUP.min(columns - first));
                self.tiles.multiply(
                    narrowed,
                    right,
                    count.div_ceil(PANEL),
                    self.panel_bytes,
                    self.sums.cast(),
                );
                for row in 0..rows {
                    for column in (0..count).step_by(PANEL) {
                        let sums = _mm512_loadu_ps(self.sums.add(row * GROUP + column));
                        let mask = u16::MAX >> (column + PANEL).saturating_sub(count);
                        _mm512_mask_storeu_ps(output.row::<f32>(row).add(first + column), mask, sums);
                    }
                }
            }
        }
    }
}
