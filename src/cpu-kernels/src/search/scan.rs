//! Kernels that go through each line of a tensor in order: running totals and the search for an extreme.

use std::hint::select_unpredictable;

use super::extreme::Extreme;
use crate::element::{Element, Operand};
use crate::host::memory::CACHE_LINE;
use crate::kernel::{Kernel, Outcome, Shared};
use crate::simd::{MAX_LANES, Simd, SimdOp, dispatch, prefetch_near};
use crate::tile::{CopyTile, Tile};
use crate::walk::{Axis, Walk, share};
use crate::{Cpus, parallel_for};

/// Elements that a thread takes at once, unless a single line is longer.
const BLOCK: usize = 2048;
/// The most lines that are scanned side by side.
const NEIGHBOURS: usize = 1024;
/// A running sum alternates between adding this many elements and prefetching as many for its next step.
const RUN: usize = 64;

/// How a running total takes in each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accumulation {
    Sum,
    Product,
    /// The logarithm of the sum of the exponentials.
    LogSumExp,
}

impl Accumulation {
    fn identity(self) -> f64 {
        match self {
            Self::Sum => 0.0,
            Self::Product => 1.0,
            Self::LogSumExp => f64::NEG_INFINITY,
        }
    }

    #[inline(always)]
    fn of_floats(self, total: f64, x: f64) -> f64 {
        match self {
            Self::Sum => total + x,
            Self::Product => total * x,
            // Equal infinities have no difference.
            Self::LogSumExp if total == x => total + std::f64::consts::LN_2,
            Self::LogSumExp => total.max(x) + (-(total - x).abs()).exp().ln_1p(),
        }
    }

    #[inline(always)]
    fn of_integers(self, total: i64, x: i64) -> i64 {
        if self == Self::Product { total.wrapping_mul(x) } else { total.wrapping_add(x) }
    }
}

/// What is computed along a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanOp {
    /// Running totals: in double for floats, wrapping for integers.
    Total {
        accumulation: Accumulation,
        /// Whether each total leaves its own element out.
        exclusive: bool,
        /// Whether totals run from the end.
        reverse: bool,
    },
    /// The `I64` position of that element.
    Extreme(Extreme),
}

/// A [`ScanOp`] along one axis.
pub struct Scan {
    cpus: Cpus,
    op: ScanOp,
    walk: Walk,
    block_rows: usize,
    /// Whether neighbouring lines take each step together, as suits those that lie side by side in memory.
    is_side_by_side: bool,
}

impl Scan {
    /// Gives `None` for types that `op` cannot compute in lanes. No length may be 0.
    pub fn new(
        cpus: Cpus,
        op: ScanOp,
        lens: &[usize],
        axis: usize,
        input: &Operand,
        output: &Operand,
    ) -> Option<Scan> {
        let fits = match op {
            ScanOp::Extreme(_) => input.element != Element::U64,
            ScanOp::Total { .. } if input.element == Element::Bool => false,
            // Totals of bytes pass through floats, which hold only so much.
            ScanOp::Total { accumulation, .. } if input.element.is_byte() => {
                accumulation == Accumulation::Sum && lens[axis] <= 1 << 14
            }
            ScanOp::Total { accumulation, .. } => {
                accumulation != Accumulation::LogSumExp || input.element.wide_lane() != Element::I64
            }
        };
        let operands = [input.clone(), output.clone()];
        let mut outer = Axis::sorted((0..lens.len()).filter(|&other| other != axis), lens, &operands, 0);
        let (rows, columns) = (outer.pop().unwrap_or_else(|| Axis::unit(2)), Axis::of(axis, lens, &operands));
        // The search of a short line is all overhead and mispredictions.
        let is_short = columns.len < MAX_LANES && matches!(op, ScanOp::Extreme(_));
        let is_side_by_side =
            (rows.strides[0] == 1 || is_short) && rows.len >= 16 && u32::try_from(columns.len).is_ok();
        let block_rows = if is_side_by_side {
            NEIGHBOURS.min(rows.len.div_ceil(cpus.threads).max(256))
        } else {
            BLOCK / columns.len
        }
        .clamp(1, rows.len);
        let walk = Walk { elements: vec![input.element, output.element], outer, rows, columns };
        let cpus = cpus.for_work(lens.iter().product::<usize>().saturating_mul(32));
        fits.then_some(Scan { cpus, op, walk, block_rows, is_side_by_side })
    }

    fn thread_bytes(&self) -> usize {
        // Side by side, there is one step's input and one step's output.
        let columns = if self.is_side_by_side { 2 } else { self.walk.columns.len };
        (self.block_rows * columns * size_of::<u64>()).next_multiple_of(CACHE_LINE)
    }
}

/// Some lines of the input, a thread's scratch as lines of lanes, and the same lines of the output.
struct Lines<'a> {
    scan: &'a Scan,
    input: Tile,
    lanes: Tile,
    output: Tile,
    rows: usize,
}

// In each method, `T` is the type of the lanes, and the tiles are valid and this task's.
impl Lines<'_> {
    /// One element of each of the lines, as lanes. They hold until the next call.
    #[inline(always)]
    unsafe fn step<S: Simd, T>(&self, s: S, column: usize) -> &[T] {
        let mut from = self.input.at(0, column).transposed();
        // SAFETY: the elements exist, and the scratch has room for them.
        unsafe {
            if from.element != self.lanes.element || from.column_stride != 1 {
                s.call(CopyTile { from, to: self.lanes, rows: 1, columns: self.rows });
                from = self.lanes;
            }
            std::slice::from_raw_parts(from.row(0), self.rows)
        }
    }

    #[inline(always)]
    unsafe fn find<S: Simd, T: Copy + PartialOrd>(&self, s: S, extreme: Extreme) {
        let (&Lines { scan, input, lanes, output, rows }, columns) = (self, self.scan.walk.columns.len);
        // SAFETY: the output has a position for each line, and the scratch has room for the block or for a step.
        unsafe {
            if scan.is_side_by_side {
                let first = self.step::<S, T>(s, 0);
                let (mut best, mut positions) = ([first[0]; NEIGHBOURS], [0; NEIGHBOURS]);
                best[..rows].copy_from_slice(first);
                for column in 1..columns {
                    let values = self.step::<S, T>(s, column);
                    for ((&x, best), position) in values.iter().zip(&mut best).zip(&mut positions) {
                        let wins = extreme.prefers(x, *best);
                        *best = select_unpredictable(wins, x, *best);
                        *position = select_unpredictable(wins, column as u32, *position);
                    }
                }
                for (row, &position) in positions[..rows].iter().enumerate() {
                    *output.row(row) = i64::from(position);
                }
                return;
            }
            let is_in_lanes = input.element == lanes.element && input.column_stride == 1;
            if !is_in_lanes {
                s.call(CopyTile { from: input, to: lanes, rows, columns });
            }
            for row in 0..rows {
                let line = if is_in_lanes { input } else { lanes }.row::<T>(row);
                *output.row(row) = if lanes.element == Element::F32 {
                    extreme.position_in_floats(s, std::slice::from_raw_parts(line.cast(), columns))
                } else {
                    extreme.position(std::slice::from_raw_parts(line, columns))
                } as i64;
            }
        }
    }

    /// `start` makes a total of a number, `add` takes in a lane, and `round` makes a lane of a total.
    #[inline(always)]
    unsafe fn scan<S: Simd, T: Copy + PartialOrd, Total: Copy>(
        &self,
        s: S,
        start: impl Fn(f64) -> Total,
        add: impl Fn(Accumulation, Total, T) -> Total,
        round: impl Fn(Total) -> T,
    ) {
        let (&Lines { scan, input, lanes, output, rows }, columns) = (self, self.scan.walk.columns.len);
        // SAFETY: the output has a line for each line, and the scratch has room for the block or for two steps.
        unsafe {
            let (accumulation, exclusive, reverse) = match scan.op {
                ScanOp::Total { accumulation, exclusive, reverse } => (accumulation, exclusive, reverse),
                ScanOp::Extreme(extreme) => return self.find::<S, T>(s, extreme),
            };
            let column_at = |step: usize| if reverse { columns - 1 - step } else { step };
            if scan.is_side_by_side {
                // Stores limit this loop, and one that crosses a cache line counts twice.
                #[repr(align(64))]
                struct Aligned<T>(T);
                let Aligned(totals) = &mut Aligned([start(accumulation.identity()); NEIGHBOURS]);
                let is_in_lanes = output.element == lanes.element && output.row_stride == 1;
                for step in 0..columns {
                    let (values, to) = (self.step::<S, T>(s, column_at(step)), output.at(0, column_at(step)));
                    let from = if is_in_lanes { to } else { Tile { row_stride: 1, ..lanes.at(0, rows) } };
                    let results = std::slice::from_raw_parts_mut(from.row::<T>(0), rows);
                    // Constants let the compiler vectorise the common case.
                    if accumulation == Accumulation::Sum && !exclusive {
                        // Each step starts in another page, where the hardware prefetcher would start late.
                        let next = column_at((step + 1).min(columns - 1));
                        let upcoming = [input, output].map(|tile| tile.at(0, next).row::<T>(0));
                        let runs =
                            values.chunks(RUN).zip(results.chunks_mut(RUN)).zip(totals.chunks_mut(RUN));
                        for (run, ((values, results), totals)) in runs.enumerate() {
                            for at in (0..RUN).step_by(CACHE_LINE / size_of::<T>()) {
                                upcoming
                                    .iter()
                                    .for_each(|row| prefetch_near(row.wrapping_add(run * RUN + at)));
                            }
                            for ((&value, result), total) in values.iter().zip(results).zip(totals) {
                                *total = add(Accumulation::Sum, *total, value);
                                *result = round(*total);
                            }
                        }
                    } else {
                        for ((&value, result), total) in values.iter().zip(results).zip(totals.iter_mut()) {
                            let before = std::mem::replace(total, add(accumulation, *total, value));
                            *result = round(if exclusive { before } else { *total });
                        }
                    }
                    if !is_in_lanes {
                        s.call(CopyTile { from, to, rows, columns: 1 });
                    }
                }
                return;
            }
            s.call(CopyTile { from: input, to: lanes, rows, columns });
            for row in 0..rows {
                let line = std::slice::from_raw_parts_mut(lanes.row::<T>(row), columns);
                let mut total = start(accumulation.identity());
                for step in 0..columns {
                    let (value, before) = (&mut line[column_at(step)], total);
                    total = add(accumulation, total, *value);
                    *value = round(if exclusive { before } else { total });
                }
            }
            s.call(CopyTile { from: lanes, to: output, rows, columns });
        }
    }
}

impl SimdOp for Lines<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        // SAFETY: each arm names the type of the lanes.
        unsafe {
            match self.lanes.element {
                Element::F32 => self.scan(
                    s,
                    |start| start,
                    |accumulation, total, x: f32| accumulation.of_floats(total, x.into()),
                    |total| total as f32,
                ),
                Element::F64 => self.scan(s, |start| start, Accumulation::of_floats, |total| total),
                _ => self.scan(s, |start| start as i64, Accumulation::of_integers, |total| total),
            }
        }
    }
}

impl Kernel for Scan {
    fn name(&self) -> &'static str {
        "scan"
    }

    fn scratch_bytes(&self) -> usize {
        self.cpus.threads * self.thread_bytes()
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let (walk, per_matrix) = (&self.walk, self.walk.rows.len.div_ceil(self.block_rows));
        let (blocks, columns, element) =
            (walk.matrices() * per_matrix, walk.columns.len, walk.elements[0].wide_lane());
        let (tasks, shared) = (self.cpus.tasks_for(blocks), Shared((inputs, output, scratch)));
        parallel_for(self.cpus.threads, tasks, &|task, thread| {
            let &(inputs, output, scratch) = shared.get();
            let lanes = Tile {
                start: scratch.wrapping_add(thread * self.thread_bytes()),
                element,
                row_stride: columns,
                column_stride: 1,
            };
            for block in share(blocks, tasks, task) {
                let (origins, row) =
                    (walk.origins(inputs, output, block / per_matrix), block % per_matrix * self.block_rows);
                let [input, output] = [0, 1].map(|operand| walk.matrix(&origins, operand).at(row, 0));
                let rows = self.block_rows.min(walk.rows.len - row);
                // SAFETY: the scratch holds a block, and no other task has these lines.
                unsafe { dispatch(self.cpus.isa, Lines { scan: self, input, lanes, output, rows }) };
            }
        });
        Ok(())
    }
}

/// Writes the `I64` numbers from 0 to just below this one. It has no input.
pub struct Iota(pub usize);

impl Kernel for Iota {
    fn name(&self) -> &'static str {
        "iota"
    }

    unsafe fn run(&self, _: &[*const u8], output: *mut u8, _: *mut u8) -> Outcome {
        for number in 0..self.0 {
            // SAFETY: the output has that many elements.
            unsafe { *output.cast::<i64>().add(number) = number as i64 };
        }
        Ok(())
    }
}
