//! Products on AMX, whose eight registers are tiles of 16 rows of 64 bytes.
//!
//! Tiles 0 to 3 hold the sums of 32 rows and two panels, 4 and 5 the left factor, and 6 and 7 the right. The compiler
//! never uses these registers, so they keep their values from one `asm!` to the next.

use std::arch::asm;

use super::{GROUP, PANEL};
use crate::element::Element;
use crate::host::memory::CACHE_LINE;
use crate::left_rows::Segment;

pub(crate) const TILE_ROWS: usize = 16;
pub(crate) const ROW_BYTES: usize = 64;

/// The operand of `ldtilecfg`.
#[repr(C, align(64))]
struct Configuration {
    palette: u8,
    reserved: [u8; 15],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

static WHOLE_TILES: Configuration = Configuration {
    palette: 1,
    reserved: [0; 15],
    row_bytes: [64, 64, 64, 64, 64, 64, 64, 64, 0, 0, 0, 0, 0, 0, 0, 0],
    rows: [16, 16, 16, 16, 16, 16, 16, 16, 0, 0, 0, 0, 0, 0, 0, 0],
};

/// This thread's tiles, set up for as long as it lives.
pub(crate) struct Tiles(());

impl Drop for Tiles {
    /// Tiles in use are saved at each context switch, and keep the core out of its deeper sleep.
    fn drop(&mut self) {
        // SAFETY: a `Tiles` proves that the process may use AMX.
        unsafe { asm!("tilerelease", options(nostack, preserves_flags)) };
    }
}

/// Rows of the left factor that a tile can load: evenly spaced, and readable up to whole tiles in both directions.
#[derive(Clone, Copy)]
pub(crate) struct TileRows {
    pub start: *const u8,
    pub element: Element,
    pub count: usize,
    pub stride_bytes: usize,
    /// A multiple of [`ROW_BYTES`].
    pub bytes: usize,
}

impl TileRows {
    /// The room that [`gathered`](Self::gathered) needs for `count` rows of `bytes`.
    pub(crate) fn scratch_bytes(count: usize, bytes: usize) -> usize {
        count.next_multiple_of(TILE_ROWS) * (bytes + CACHE_LINE)
    }

    /// A copy in `scratch` of the rows that start at `offsets` and are made of `segments`, each padded with zeros.
    ///
    /// # Safety
    /// Those elements exist, and `scratch` has room for them.
    #[target_feature(enable = "avx512f,avx512bw")]
    pub(crate) unsafe fn gathered(
        self,
        offsets: &[usize],
        segments: &[Segment],
        scratch: *mut u8,
    ) -> TileRows {
        use std::arch::x86_64::{_mm512_maskz_loadu_epi8, _mm512_storeu_epi8};
        // The spare line takes what the last store writes too much, and spreads the rows over the cache's sets.
        let (size, stride_bytes) = (self.element.size(), self.bytes + CACHE_LINE);
        for (row, offset) in offsets.iter().enumerate() {
            let mut to = scratch.wrapping_add(row * stride_bytes);
            // SAFETY: the masks keep each load inside its segment, and each store starts inside the row.
            unsafe {
                for segment in segments {
                    let (from, bytes) =
                        (self.start.add((offset + segment.offset) * size), segment.len * size);
                    for at in (0..bytes).step_by(ROW_BYTES) {
                        let mask = u64::MAX >> (at + ROW_BYTES).saturating_sub(bytes);
                        _mm512_storeu_epi8(
                            to.add(at).cast(),
                            _mm512_maskz_loadu_epi8(mask, from.add(at).cast()),
                        );
                    }
                    to = to.add(bytes);
                }
                _mm512_storeu_epi8(to.cast(), std::arch::x86_64::_mm512_setzero_si512());
            }
        }
        // A single row stands for all the rows of its tile, and so stays in the first-level cache.
        TileRows { start: scratch, stride_bytes: if offsets.len() == 1 { 0 } else { stride_bytes }, ..self }
    }
}

/// Defines the function for the sums of one or two tiles of rows (`TALL`) and one or two panels (`WIDE`).
macro_rules! block {
    ($name:ident, $instruction:literal) => {
        /// # Safety
        /// As for [`Tiles::multiply`].
        unsafe fn $name<const TALL: u8, const WIDE: u8>(
            left: TileRows,
            right: *const u8,
            panel_bytes: usize,
            sums: *mut i32,
        ) {
            // SAFETY: the caller vouches for the tiles that `TALL` and `WIDE` name, and the others are not touched.
            unsafe {
                asm!(
                    "tilezero tmm0",
                    "tilezero tmm1",
                    "tilezero tmm2",
                    "tilezero tmm3",
                    options(nostack, preserves_flags),
                );
                for at in (0..left.bytes).step_by(ROW_BYTES) {
                    asm!(
                        "tileloadd tmm4, [{upper} + {stride}]",
                        "tileloaddt1 tmm6, [{first} + {line}]",
                        concat!($instruction, " tmm0, tmm4, tmm6"),
                        ".if {wide}",
                        "tileloaddt1 tmm7, [{second} + {line}]",
                        concat!($instruction, " tmm1, tmm4, tmm7"),
                        ".endif",
                        ".if {tall}",
                        "tileloadd tmm5, [{lower} + {stride}]",
                        concat!($instruction, " tmm2, tmm5, tmm6"),
                        ".if {wide}",
                        concat!($instruction, " tmm3, tmm5, tmm7"),
                        ".endif",
                        ".endif",
                        upper = in(reg) left.start.add(at),
                        lower = in(reg) left.start.wrapping_add(at + TILE_ROWS * left.stride_bytes),
                        stride = in(reg) left.stride_bytes,
                        first = in(reg) right.add(at * PANEL),
                        second = in(reg) right.wrapping_add(at * PANEL + panel_bytes),
                        line = in(reg) ROW_BYTES,
                        tall = const TALL,
                        wide = const WIDE,
                        options(nostack, preserves_flags),
                    );
                }
                asm!(
                    "tilestored [{upper} + {stride}], tmm0",
                    ".if {wide}",
                    "tilestored [{upper} + {stride} + 64], tmm1",
                    ".endif",
                    ".if {tall}",
                    "tilestored [{lower} + {stride}], tmm2",
                    ".if {wide}",
                    "tilestored [{lower} + {stride} + 64], tmm3",
                    ".endif",
                    ".endif",
                    upper = in(reg) sums,
                    lower = in(reg) sums.wrapping_add(TILE_ROWS * GROUP),
                    stride = in(reg) GROUP * size_of::<i32>(),
                    tall = const TALL,
                    wide = const WIDE,
                    options(nostack, preserves_flags),
                );
            }
        }
    };
}

block!(unsigned_block, "tdpbusd");
block!(signed_block, "tdpbssd");
block!(bf16_block, "tdpbf16ps");

impl Tiles {
    /// # Safety
    /// The process may use AMX, and this thread has no other `Tiles`.
    pub(crate) unsafe fn new() -> Tiles {
        // SAFETY: the caller's guarantee, and the instruction only reads the configuration.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &raw const WHOLE_TILES, options(nostack, preserves_flags)) };
        Tiles(())
    }

    /// `sums = left × right`, for up to a [`GROUP`] of columns.
    ///
    /// # Safety
    /// `right` has `panels` panels with as many terms as `left`, and `sums` has rows of [`GROUP`] for whole tiles.
    pub(crate) unsafe fn multiply(
        &self,
        left: TileRows,
        right: *const u8,
        panels: usize,
        panel_bytes: usize,
        sums: *mut i32,
    ) {
        macro_rules! by_size {
            ($block:ident) => {
                [[$block::<0, 0>, $block::<0, 1>], [$block::<1, 0>, $block::<1, 1>]]
            };
        }
        type Block = unsafe fn(TileRows, *const u8, usize, *mut i32);
        let blocks: [[Block; 2]; 2] = match left.element {
            Element::U8 => by_size!(unsigned_block),
            Element::I8 => by_size!(signed_block),
            _ => by_size!(bf16_block),
        };
        for row in (0..left.count).step_by(2 * TILE_ROWS) {
            let rows = TileRows { start: left.start.wrapping_add(row * left.stride_bytes), ..left };
            for panel in (0..panels).step_by(2) {
                let block =
                    blocks[usize::from(left.count - row > TILE_ROWS)][usize::from(panels - panel > 1)];
                // SAFETY: the block takes only tiles that exist.
                unsafe {
                    block(
                        rows,
                        right.add(panel * panel_bytes),
                        panel_bytes,
                        sums.add(row * GROUP + panel * PANEL),
                    );
                }
            }
        }
    }
}
