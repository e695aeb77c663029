//! Divides a low-precision product into tasks. The whole of a sum is taken at once, since its terms are small.

use super::LowPrecisionPacking;
use super::epilogue::SumsEpilogue;
#[cfg(target_arch = "x86_64")]
use super::multiply::amx::{TILE_ROWS, TileRows, Tiles};
use super::multiply::{GROUP, PANEL, Strip};
use crate::element::Element;
use crate::kernel::{Kernel, Outcome, Shared};
use crate::left_rows::LeftRows;
use crate::program::Program;
use crate::walk::{Region, Walk, share};
use crate::{Cpus, parallel_for};

/// The most rows in a task: their sums stay in the first-level cache.
const CHUNK_ROWS: usize = 64;
const SUM_BYTES: usize = CHUNK_ROWS * GROUP * size_of::<i32>();

/// The sizes of a task.
#[derive(Clone, Copy)]
struct Blocking {
    most_rows: usize,
    /// Chunks start at multiples of this, so that few tiles are short.
    row_unit: usize,
    /// A task reads about this many bytes of weights, so that the cost of starting it does not matter.
    weight_bytes: usize,
}

const ON_VECTORS: Blocking = Blocking { most_rows: 60, row_unit: 4, weight_bytes: 32 << 10 };
/// For AMX. A task may first copy its rows together, so it takes more weights to repay that.
const ON_TILES: Blocking = Blocking { most_rows: CHUNK_ROWS, row_unit: 16, weight_bytes: 1 << 20 };

/// A stack of products, over a walk such as a [`SumsEpilogue`] has.
pub(crate) struct LowPrecisionGemm {
    cpus: Cpus,
    left: LeftRows,
    packing: LowPrecisionPacking,
    epilogue: SumsEpilogue,
    row_unit: usize,
    chunks: usize,
    /// How many tasks share a chunk's columns.
    spans: usize,
}

impl LowPrecisionGemm {
    pub(crate) fn new(
        cpus: Cpus,
        walk: Walk,
        mut left: LeftRows,
        packing: LowPrecisionPacking,
        epilogue: &Program,
    ) -> Self {
        let (m, n, matrices) = (walk.rows.len, walk.columns.len, walk.matrices());
        let cpus = cpus.for_work((matrices * m.max(4) * n).saturating_mul(packing.depth + 32) / 8);
        left.segments.dedup_by(|next, last| {
            let follows = last.offset + last.len == next.offset;
            last.len += if follows { next.len } else { 0 };
            follows
        });
        let Blocking { most_rows, row_unit, weight_bytes } =
            if packing.method.uses_tiles() { ON_TILES } else { ON_VECTORS };
        let (groups, group_bytes) =
            (n.div_ceil(GROUP), packing.depth.max(1) * packing.element.size() * GROUP);
        let (units, fewest_chunks) = (m.div_ceil(row_unit), m.div_ceil(most_rows));
        let for_every_thread = cpus.threads.div_ceil(matrices * fewest_chunks).min(groups);
        let spans = groups.div_ceil(weight_bytes.div_ceil(group_bytes)).max(for_every_thread);
        let is_even = |chunks: &usize| {
            let tasks = matrices * spans * chunks;
            tasks.next_multiple_of(cpus.threads) * 15 <= tasks * 16
        };
        let chunks = (fewest_chunks..=units).find(is_even).unwrap_or(units);
        let epilogue = SumsEpilogue::new(cpus.isa, walk, packing.sum_element(), epilogue);
        LowPrecisionGemm { cpus, left, packing, epilogue, row_unit, chunks, spans }
    }

    fn thread_bytes(&self) -> usize {
        let bytes = SUM_BYTES + self.epilogue.scratch_bytes();
        #[cfg(target_arch = "x86_64")]
        if self.packing.method.uses_tiles() {
            let rows = self.epilogue.walk.rows.len.min(CHUNK_ROWS);
            return bytes + TileRows::scratch_bytes(rows, self.packing.depth * self.packing.element.size());
        }
        bytes
    }

    /// The rows at `offsets` from `left`: where they are if tiles can load them there, and else copied to `scratch`.
    ///
    /// # Safety
    /// The rows exist, and `scratch` is this thread's room for them.
    #[cfg(target_arch = "x86_64")]
    unsafe fn tile_rows(&self, left: *const u8, offsets: &[usize], scratch: *mut u8) -> TileRows {
        let (element, depth) = (self.epilogue.walk.elements[0], self.packing.depth);
        let (count, size) = (offsets.len(), element.size());
        let rows = TileRows { start: left, element, count, stride_bytes: 0, bytes: depth * size };
        match (&self.left.axes[..], &self.left.segments[..]) {
            (&[(_, stride)], [segment]) if segment.len == depth && count.is_multiple_of(TILE_ROWS) => {
                let start = left.wrapping_add((offsets[0] + segment.offset) * size);
                TileRows { start, stride_bytes: stride * size, ..rows }
            }
            // SAFETY: the caller's guarantees, and a host with AMX has AVX-512.
            (_, segments) => unsafe { rows.gathered(offsets, segments, scratch) },
        }
    }
}

impl Kernel for LowPrecisionGemm {
    fn name(&self) -> &'static str {
        "low_precision_gemm"
    }

    fn scratch_bytes(&self) -> usize {
        self.cpus.threads * self.thread_bytes()
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let (LowPrecisionGemm { epilogue: epilogue @ SumsEpilogue { walk, .. }, packing, .. }, per_matrix) =
            (self, self.chunks * self.spans);
        let (m, n, thread_bytes) = (walk.rows.len, walk.columns.len, self.thread_bytes());
        let shared = Shared((inputs, output, scratch));
        parallel_for(self.cpus.threads, walk.matrices() * per_matrix, &|task, thread| {
            let (&(inputs, output, scratch), part) = (shared.get(), task % per_matrix);
            let (origins, scratch) = (
                &walk.origins(inputs, output, task / per_matrix),
                scratch.wrapping_add(thread * thread_bytes),
            );
            // Threads divide the larger factor, and each reads the whole of the other.
            let (chunk, span) = if m > n {
                (part / self.spans, part % self.spans)
            } else {
                (part % self.chunks, part / self.chunks)
            };
            let units = share(m.div_ceil(self.row_unit), self.chunks, chunk);
            let (row, mut offsets) = (units.start * self.row_unit, [0; CHUNK_ROWS]);
            let rows = &mut offsets[..m.min(units.end * self.row_unit) - row];
            self.left.locate(row, rows);
            #[cfg(target_arch = "x86_64")]
            // SAFETY: this method is chosen only where tiles are allowed, and the thread's scratch ends with room for rows.
            let tiles = packing.method.uses_tiles().then(|| unsafe {
                (
                    Tiles::new(),
                    self.tile_rows(origins[0], rows, scratch.add(SUM_BYTES + epilogue.scratch_bytes())),
                )
            });
            for group in share(n.div_ceil(GROUP), self.spans, span) {
                let (column, columns) = (group * GROUP, GROUP.min(n - group * GROUP));
                let right = origins[1].wrapping_add(column / PANEL * packing.panel_bytes());
                let panel = (right.addr() - inputs[1].addr()) / packing.panel_bytes();
                let strip = Strip {
                    left: origins[0],
                    is_signed: walk.elements[0] == Element::I8,
                    rows,
                    segments: &self.left.segments,
                    right,
                    residuals: packing.residuals.get(panel..).unwrap_or_default(),
                    panels: columns.div_ceil(PANEL),
                    panel_bytes: packing.panel_bytes(),
                    sums: scratch.cast(),
                    prefetches: m > n || chunk == 0 || chunk + 1 == self.chunks,
                };
                // SAFETY: tasks write disjoint parts of the output, and a thread's scratch holds a chunk's sums.
                unsafe {
                    #[cfg(target_arch = "x86_64")]
                    if let Some((tiles, left)) = &tiles {
                        tiles.multiply(*left, right, strip.panels, strip.panel_bytes, strip.sums);
                    }
                    if !packing.method.uses_tiles() {
                        strip.compute(packing.method);
                    }
                    let region = Region { row, column, rows: rows.len(), columns };
                    epilogue.finish(origins, region, strip.sums, scratch.add(SUM_BYTES));
                }
            }
        });
        Ok(())
    }
}
