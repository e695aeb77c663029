//! Divides an integer product into tasks. The whole of a sum is taken at once, since bytes are small.

use super::Int8Packing;
use super::epilogue::IntegerEpilogue;
use super::multiply::{GROUP, PANEL, Strip};
use crate::element::Element;
use crate::kernel::{Kernel, Outcome, Shared};
use crate::left_rows::LeftRows;
use crate::program::Program;
use crate::walk::{Region, Walk, share};
use crate::{Cpus, parallel_for};

/// The most rows in a task: their sums stay in the first-level cache.
const CHUNK_ROWS: usize = 60;
const SUM_BYTES: usize = CHUNK_ROWS * GROUP * size_of::<i32>();
/// Chunks start at multiples of this, so that few tiles are short.
const ROW_UNIT: usize = 4;
/// A task reads at least this many bytes of weights, so that the cost of starting it does not matter.
const TASK_WEIGHTS: usize = 32 << 10;

/// A stack of products, over a walk such as an [`IntegerEpilogue`] has.
pub(crate) struct IntegerGemm {
    cpus: Cpus,
    left: LeftRows,
    packing: Int8Packing,
    epilogue: IntegerEpilogue,
    chunks: usize,
    /// How many tasks share a chunk's columns.
    spans: usize,
}

impl IntegerGemm {
    pub(crate) fn new(
        cpus: Cpus,
        walk: Walk,
        mut left: LeftRows,
        packing: Int8Packing,
        epilogue: &Program,
    ) -> Self {
        let (m, n, matrices) = (walk.rows.len, walk.columns.len, walk.matrices());
        let cpus = cpus.for_work((matrices * m.max(ROW_UNIT) * n).saturating_mul(packing.depth + 32) / 8);
        left.segments.dedup_by(|next, last| {
            let follows = last.offset + last.len == next.offset;
            last.len += if follows { next.len } else { 0 };
            follows
        });
        let groups = n.div_ceil(GROUP);
        let spans = groups.div_ceil(TASK_WEIGHTS.div_ceil(packing.depth.max(1) * GROUP));
        let units = m.div_ceil(ROW_UNIT);
        let is_even = |chunks: &usize| {
            let tasks = matrices * spans * chunks;
            tasks.next_multiple_of(cpus.threads) * 15 <= tasks * 16
        };
        let chunks = (m.div_ceil(CHUNK_ROWS)..=units).find(is_even).unwrap_or(units);
        IntegerGemm {
            cpus,
            left,
            packing,
            epilogue: IntegerEpilogue::new(cpus.isa, walk, epilogue),
            chunks,
            spans,
        }
    }

    fn thread_bytes(&self) -> usize {
        SUM_BYTES + self.epilogue.scratch_bytes()
    }
}

impl Kernel for IntegerGemm {
    fn name(&self) -> &'static str {
        "integer_gemm"
    }

    fn scratch_bytes(&self) -> usize {
        self.cpus.threads * self.thread_bytes()
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let (IntegerGemm { epilogue: epilogue @ IntegerEpilogue { walk, .. }, packing, .. }, per_matrix) =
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
            let units = share(m.div_ceil(ROW_UNIT), self.chunks, chunk);
            let (row, mut offsets) = (units.start * ROW_UNIT, [0; CHUNK_ROWS]);
            let rows = &mut offsets[..m.min(units.end * ROW_UNIT) - row];
            self.left.locate(row, rows);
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
                    strip.compute(packing.method);
                    let region = Region { row, column, rows: rows.len(), columns };
                    epilogue.finish(origins, region, strip.sums, scratch.add(SUM_BYTES));
                }
            }
        });
        Ok(())
    }
}
