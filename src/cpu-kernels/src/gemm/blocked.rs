//! Divides a matrix product into tasks, cache blocks and tiles.
//!
//! A task owns a chunk of rows and a group of panels. It takes the sum in blocks, whose piece of a panel
//! stays in the cache while every tile of rows passes over it. Between them the tiles prefetch the piece
//! that comes next, so weights stream from memory behind the arithmetic.

use std::ops::Range;

use super::micro::{Strip, TILE_ROWS};
use crate::element::Element;
use crate::epilogue::{Epilogue, PostOps};
use crate::host::cpus::second_level_cache_bytes;
use crate::host::memory::CACHE_LINE;
use crate::kernel::{Kernel, Outcome, Shared};
use crate::left_rows::{LeftRows, Segment};
use crate::program::Program;
use crate::simd::{Simd, SimdOp, dispatch};
use crate::tile::{CopyTile, Tile, clear_padding};
use crate::walk::{Origins, Region, Walk, share};
use crate::{Cpus, parallel_for};

/// The most rows in a chunk.
const CHUNK_ROWS: usize = 48 * TILE_ROWS;

/// How the right factor's panels lie. Strides count elements.
#[derive(Clone, Copy)]
pub(crate) struct Panels {
    pub width: usize,
    pub panel_stride: usize,
    pub row_stride: usize,
    pub column_stride: usize,
    /// Whether tiles read them where they are. Otherwise each block is first copied to scratch as floats.
    pub in_place: bool,
}

impl Panels {
    pub(crate) fn packed(packing: &super::Packing) -> Panels {
        let (width, in_place) = (packing.width, packing.element == Element::F32);
        Panels {
            width,
            panel_stride: packing.panel_elements(),
            row_stride: width,
            column_stride: 1,
            in_place,
        }
    }
}

/// A part of the sum.
struct SumBlock {
    segments: Vec<Segment>,
    start: usize,
    len: usize,
}

/// Divides the segments into nearly equal blocks of at most `limit` elements. There is always one.
fn sum_blocks(LeftRows { segments, terms, .. }: &LeftRows, limit: usize) -> Vec<SumBlock> {
    let total: usize = segments.iter().map(|segment| segment.len).sum();
    let size = total.div_ceil(total.div_ceil(limit).max(1)).next_multiple_of(16);
    let mut blocks = Vec::new();
    let mut block = SumBlock { segments: Vec::new(), start: terms.first().copied().unwrap_or(0), len: 0 };
    for (&(mut segment), &(mut term)) in segments.iter().zip(terms) {
        while segment.len > 0 {
            if block.len == size || block.start + block.len != term {
                let next = SumBlock { segments: Vec::new(), start: term, len: 0 };
                blocks.push(std::mem::replace(&mut block, next));
            }
            let len = segment.len.min(size - block.len);
            match block.segments.last_mut() {
                Some(last) if last.offset + last.len == segment.offset => last.len += len,
                _ => block.segments.push(Segment { len, ..segment }),
            }
            term += len;
            (block.len, segment) =
                (block.len + len, Segment { offset: segment.offset + len, len: segment.len - len });
        }
    }
    blocks.push(block);
    blocks
}

/// A stack of products. The walk's operands are the two factors, the epilogue's inputs and the output;
/// of the factors it gives only where each matrix starts.
pub(crate) struct Gemm {
    cpus: Cpus,
    walk: Walk,
    left: LeftRows,
    blocks: Vec<SumBlock>,
    panels: Panels,
    epilogue: Epilogue,
    chunks: usize,
    groups: usize,

    /// Whether neighbouring tasks share rows, so that threads divide the left factor and not the right.
    splits_rows: bool,
}

impl Gemm {
    pub(crate) fn new(cpus: Cpus, walk: Walk, left: LeftRows, panels: Panels, epilogue: &Program) -> Gemm {
        let (m, n, matrices) = (walk.rows.len, walk.columns.len, walk.matrices());
        let k: usize = left.segments.iter().map(|segment| segment.len).sum();
        let cpus = cpus.for_work((matrices * m.max(TILE_ROWS) * n).saturating_mul(k + 8) / 4);
        let threads = cpus.threads;

        // This block, the next one and the rows that pass over them share the cache.
        let block_floats = second_level_cache_bytes() * 3 / 16 / size_of::<f32>();
        let narrowest = 64usize.div_ceil(panels.width);
        let longest = match panels.in_place {
            // Each distant row is a stream for the hardware prefetcher, which tracks only a few. A very long sum keeps
            // its larger blocks, since adding up many small ones would lose digits.
            true if panels.row_stride >= 16 * panels.width && k <= 8192 => 16,
            // A copy that few tiles read must stay in the first-level cache to be worth its cost.
            false if m <= 2 * TILE_ROWS => 64,
            _ => block_floats / 64,
        };
        let blocks = sum_blocks(&left, longest);
        let panel_count = n.div_ceil(panels.width);
        let fitting = (block_floats / (blocks[0].len.max(1) * panels.width)).max(narrowest);
        // Dividing the rows keeps a thread's results in its own cache for the next kernel, but every thread
        // then reads the whole right factor.
        let splits_rows = m > n || (m >= 4 * TILE_ROWS * threads && k * n <= 4 * block_floats);
        let wanted_groups = if splits_rows || threads == 1 { 1 } else { (4 * threads).div_ceil(matrices) };
        let group_panels = (narrowest..=fitting)
            .rfind(|&size| {
                panel_count.div_ceil(size) >= wanted_groups
                    && (splits_rows || panel_count.is_multiple_of(size * threads))
            })
            .unwrap_or(narrowest)
            .min(panel_count);
        let groups = panel_count.div_ceil(group_panels);

        // Each chunk reads the right factor once, which is cheap only while that stays in the cache.
        let tiles = m.div_ceil(TILE_ROWS);
        let most_tiles = if splits_rows && k * n <= 2 * block_floats { 16 } else { CHUNK_ROWS / TILE_ROWS };
        let fewest = tiles.div_ceil(most_tiles);
        let fewest =
            if splits_rows { fewest.next_multiple_of(threads.div_ceil(matrices)).min(tiles) } else { fewest };
        let is_even = |chunks: &usize| {
            let tasks = matrices * groups * chunks;
            tasks.next_multiple_of(threads) * 15 <= tasks * 16
        };
        let chunks = (fewest..=tiles).find(is_even).unwrap_or(tiles);

        let epilogue = Epilogue::new(epilogue, &walk);
        Gemm { cpus, walk, left, blocks, panels, epilogue, chunks, groups, splits_rows }
    }

    fn copied_panel_floats(&self) -> usize {
        if self.panels.in_place {
            0
        } else {
            self.blocks.iter().map(|block| block.len).max().unwrap_or(0) * self.panels.width
        }
    }

    fn thread_bytes(&self) -> usize {
        let copied = self.copied_panel_floats() * size_of::<f32>();
        CHUNK_ROWS * size_of::<usize>() + self.epilogue.scratch_bytes() + copied.next_multiple_of(CACHE_LINE)
    }
}

/// Some rows and some panels of one matrix, which one thread computes.
struct Task<'a> {
    gemm: &'a Gemm,
    origins: &'a Origins,

    rows: Range<usize>,
    panels: Range<usize>,
    scratch: *mut u8,
}

impl Task<'_> {
    /// The right factor from row `k` of a panel on.
    #[inline(always)]
    fn panel(&self, panel: usize, k: usize) -> Tile {
        let (Panels { panel_stride, row_stride, column_stride, .. }, element) =
            (self.gemm.panels, self.gemm.walk.elements[1]);
        let start = self.origins[1].wrapping_add(panel * panel_stride * element.size());
        Tile { start, element, row_stride, column_stride }.at(k, 0)
    }
}

impl SimdOp for Task<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let Gemm { walk, panels, epilogue, blocks, .. } = self.gemm;
        let (width, n, origins) = (panels.width, walk.columns.len, self.origins);
        let (output, all_post_ops) = (walk.matrix(origins, walk.output()), epilogue.post_ops(walk, origins));
        // SAFETY: a thread's scratch starts with room for a chunk's offsets.
        let rows = unsafe { std::slice::from_raw_parts_mut(self.scratch.cast::<usize>(), self.rows.len()) };
        let registers = self.scratch.wrapping_add(CHUNK_ROWS * size_of::<usize>());
        let copy = Tile::of_floats(registers.wrapping_add(epilogue.scratch_bytes()).cast(), width);
        self.gemm.left.locate(self.rows.start, rows);
        let is_packed = panels.row_stride == width && panels.column_stride == 1;
        let next_group =
            if self.gemm.splits_rows && self.panels.end * width >= n { 0 } else { self.panels.end };

        for (index, block) in blocks.iter().enumerate() {
            let is_last = index + 1 == blocks.len();
            let post_ops =
                if is_last { all_post_ops } else { PostOps { bias: all_post_ops.bias, ..PostOps::NONE } };
            for panel in self.panels.clone() {
                let (upcoming, upcoming_rows) = match panel + 1 {
                    next if next < self.panels.end => (self.panel(next, block.start), block.len),
                    _ if is_last => (self.panel(next_group, blocks[0].start), blocks[0].len),
                    _ => (self.panel(self.panels.start, blocks[index + 1].start), blocks[index + 1].len),
                };
                let upcoming_bytes =
                    if is_packed { upcoming_rows * width * upcoming.element.size() } else { 0 };
                let (row, column, columns) = (self.rows.start, panel * width, width.min(n - panel * width));
                let mut right = self.panel(panel, block.start);
                // SAFETY: the scratch holds a block of one panel, and the strip lies inside this task's part
                // of the output.
                unsafe {
                    if !panels.in_place && block.len > 0 {
                        s.call(CopyTile { from: right, to: copy, rows: block.len, columns });
                        clear_padding(s, copy, block.len, columns);
                        right = copy;
                    }
                    let strip = Strip {
                        left: origins[0].cast(),
                        rows,
                        segments: &block.segments,
                        columns,
                        right: right.row(0),
                        right_stride: right.row_stride,
                        output: output.row::<f32>(row).wrapping_add(column),
                        output_stride: output.row_stride,
                        resumes: index > 0,
                        post_ops: post_ops.at(row, column),
                        upcoming: upcoming.start,
                        upcoming_bytes: upcoming_bytes.div_ceil(block.len.max(1)),
                    };
                    strip.compute(s);
                }
            }
        }
        // All the panels together make longer lines than one.
        let column = self.panels.start * width;
        let columns = n.min(self.panels.end * width) - column;
        let region = Region { row: self.rows.start, column, rows: rows.len(), columns };
        // SAFETY: that is this task's part of the output.
        unsafe { epilogue.run_rest(s, walk, origins, region, registers) };
    }
}

/// Where each thread's last task is cut, in eighths of its rows. Cores rarely run at quite the same speed,
/// and the small pieces let one that is ahead help to the end.
fn tail_cuts(threads: usize, rows: usize) -> &'static [usize] {
    match rows / TILE_ROWS {
        _ if threads == 1 => &[0, 8],
        16.. => &[0, 4, 6, 7, 8],
        8.. => &[0, 4, 6, 8],
        _ => &[0, 8],
    }
}

impl Kernel for Gemm {
    fn name(&self) -> &'static str {
        "gemm"
    }

    fn scratch_bytes(&self) -> usize {
        self.cpus.threads * self.thread_bytes()
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let (per_matrix, thread_bytes) = (self.chunks * self.groups, self.thread_bytes());
        let (m, panel_count) = (self.walk.rows.len, self.walk.columns.len.div_ceil(self.panels.width));
        let shared = Shared((inputs, output, scratch));
        let (threads, tasks) = (self.cpus.threads, self.walk.matrices() * per_matrix);
        let cuts = tail_cuts(threads, m / self.chunks);
        let slots = tasks.div_ceil(threads) + cuts.len() - 2;
        parallel_for(threads, threads * slots, &|slot, thread| {
            let &(inputs, output, scratch) = shared.get();
            let (own, slot) = (share(tasks, threads, slot / slots), slot % slots);
            let Some(whole_tasks) = own.len().checked_sub(1) else { return };
            let (task, eighths) = match slot.checked_sub(whole_tasks) {
                None => (own.start + slot, [0, 8]),
                Some(piece) if piece + 1 < cuts.len() => (own.end - 1, [cuts[piece], cuts[piece + 1]]),
                Some(_) => return,
            };
            let part = task % per_matrix;
            let (chunk, group) = if self.splits_rows {
                (part / self.groups, part % self.groups)
            } else {
                (part % self.chunks, part / self.chunks)
            };
            let rows = share(m, self.chunks, chunk);
            let tiles = rows.len().div_ceil(TILE_ROWS);
            let [start, end] = eighths.map(|eighths| rows.start + eighths * tiles / 8 * rows.len() / tiles);
            let task = Task {
                gemm: self,
                origins: &self.walk.origins(inputs, output, task / per_matrix),
                rows: start..end,
                panels: share(panel_count, self.groups, group),
                scratch: scratch.wrapping_add(thread * thread_bytes),
            };
            // SAFETY: tasks write disjoint parts of the output, and threads have disjoint scratch.
            unsafe { dispatch(self.cpus.isa, task) };
        });
        Ok(())
    }
}
