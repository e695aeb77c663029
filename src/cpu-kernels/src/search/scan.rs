//! Kernels that go through each line of a tensor in order: running totals and the search for an extreme.

use crate::element::{Element, Operand};
use crate::host::memory::CACHE_LINE;
use crate::kernel::{Kernel, Outcome, Shared};
use crate::simd::{MAX_LANES, Simd, SimdOp, dispatch};
use crate::tile::{CopyTile, Tile};
use crate::walk::{Axis, Walk, share};
use crate::{Cpus, parallel_for};

/// Elements that a thread takes at once, unless a single line is longer.
const BLOCK: usize = 2048;
/// The most lines whose totals run side by side.
const NEIGHBOURS: usize = 1024;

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
    /// The `I64` position of the greatest or least element. NaN beats any number.
    Extreme { greatest: bool, last_wins: bool },
}

/// A [`ScanOp`] along one axis.
pub struct Scan {
    cpus: Cpus,
    op: ScanOp,
    walk: Walk,
    block_rows: usize,
    /// Whether neighbouring lines lie side by side in memory, and so take each step together.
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
            ScanOp::Extreme { .. } => input.element != Element::U64,
            ScanOp::Total { .. } if input.element == Element::Bool => false,
            // Totals of bytes pass through floats, which hold only so much.
            ScanOp::Total { accumulation, .. } if input.element.is_byte() => {
                accumulation == Accumulation::Sum && lens[axis] <= 1 << 14
            }
            ScanOp::Total { accumulation, .. } => {
                accumulation != Accumulation::LogSumExp || input.element.lane() != Element::I64
            }
        };
        let operands = [input.clone(), output.clone()];
        let mut outer = Axis::sorted((0..lens.len()).filter(|&other| other != axis), lens, &operands, 0);
        let (rows, columns) = (outer.pop().unwrap_or_else(|| Axis::unit(2)), Axis::of(axis, lens, &operands));
        let is_side_by_side = matches!(op, ScanOp::Total { .. }) && rows.strides[0] == 1 && rows.len >= 16;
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
        let columns = if self.is_side_by_side { 1 } else { self.walk.columns.len };
        (self.block_rows * columns * size_of::<u64>()).next_multiple_of(CACHE_LINE)
    }

    /// # Safety
    /// `input` and `output` are the same `rows` lines of both tensors, and `lines` is a thread's scratch, for lanes of `T`.
    #[inline(always)]
    unsafe fn scan<T: Copy + PartialOrd, Total: Copy>(
        &self,
        ([input, lines, output], rows): ([Tile; 3], usize),
        start: impl Fn(f64) -> Total,
        add: impl Fn(Accumulation, Total, T) -> Total,
        round: impl Fn(Total) -> T,
    ) {
        let columns = self.walk.columns.len;
        // SAFETY: the lines are contiguous, and the output has a position or a line for each.
        unsafe {
            if let (true, ScanOp::Total { accumulation, exclusive, reverse }) =
                (self.is_side_by_side, self.op)
            {
                let (mut totals, lanes) =
                    ([start(accumulation.identity()); NEIGHBOURS], Tile { row_stride: 1, ..lines });
                for step in 0..columns {
                    let column = if reverse { columns - 1 - step } else { step };
                    dispatch(
                        self.cpus.isa,
                        CopyTile { from: input.at(0, column), to: lanes, rows, columns: 1 },
                    );
                    let values = std::slice::from_raw_parts_mut(lanes.row::<T>(0), rows);
                    // Constants let the compiler vectorise the common case.
                    if accumulation == Accumulation::Sum && !exclusive {
                        for (value, total) in values.iter_mut().zip(&mut totals) {
                            *total = add(Accumulation::Sum, *total, *value);
                            *value = round(*total);
                        }
                    } else {
                        for (value, total) in values.iter_mut().zip(&mut totals) {
                            let before = std::mem::replace(total, add(accumulation, *total, *value));
                            *value = round(if exclusive { before } else { *total });
                        }
                    }
                    dispatch(
                        self.cpus.isa,
                        CopyTile { from: lanes, to: output.at(0, column), rows, columns: 1 },
                    );
                }
                return;
            }
            dispatch(self.cpus.isa, CopyTile { from: input, to: lines, rows, columns });
            for row in 0..rows {
                let line = std::slice::from_raw_parts_mut(lines.row::<T>(row), columns);
                match self.op {
                    ScanOp::Extreme { greatest, last_wins } => {
                        let best =
                            if greatest { extreme(line, |a, b| a > b) } else { extreme(line, |a, b| a < b) };
                        *output.row(row) = position_of(best, line, last_wins) as i64;
                    }
                    ScanOp::Total { accumulation, exclusive, reverse } => {
                        let mut total = start(accumulation.identity());
                        for step in 0..columns {
                            let (value, before) =
                                (&mut line[if reverse { columns - 1 - step } else { step }], total);
                            total = add(accumulation, total, *value);
                            *value = round(if exclusive { before } else { total });
                        }
                    }
                }
            }
            if matches!(self.op, ScanOp::Total { .. }) {
                dispatch(self.cpus.isa, CopyTile { from: lines, to: output, rows, columns });
            }
        }
    }
}

#[inline(always)]
fn is_nan<T: PartialOrd>(x: T) -> bool {
    x.partial_cmp(&x).is_none()
}

/// The value that no other `beats`, or NaN if there is one. The line is taken a vector at a time.
#[inline(always)]
fn extreme<T: Copy + PartialOrd>(line: &[T], beats: impl Fn(T, T) -> bool) -> T {
    let better = |best: T, x: T| if beats(x, best) | is_nan(x) { x } else { best };
    let (groups, rest) = line.as_chunks::<MAX_LANES>();
    let mut best = line[0];
    if let Some((&(mut lanes), others)) = groups.split_first() {
        for group in others {
            for (lane, &x) in lanes.iter_mut().zip(group) {
                *lane = better(*lane, x);
            }
        }
        best = lanes.into_iter().fold(best, better);
    }
    rest.iter().copied().fold(best, better)
}

/// Where `best`, which is the line's [`extreme`], first or last stands.
#[inline(always)]
fn position_of<T: Copy + PartialOrd>(best: T, line: &[T], last_wins: bool) -> usize {
    let is_best = |&x: &T| (x == best) | is_nan(x);
    let holds_best = |group: &[T; MAX_LANES]| group.iter().fold(false, |any, x| any | is_best(x));
    if last_wins {
        let skipped = line.as_rchunks().1.iter().rev().take_while(|group| !holds_best(group)).count();
        line[..line.len() - skipped * MAX_LANES].iter().rposition(is_best).unwrap_or(0)
    } else {
        let start = line.as_chunks().0.iter().take_while(|group| !holds_best(group)).count() * MAX_LANES;
        start + line[start..].iter().position(is_best).unwrap_or(0)
    }
}

/// Some lines of the input, room for them in lanes, and the same lines of the output.
struct Lines<'a> {
    scan: &'a Scan,
    tiles: [Tile; 3],
    rows: usize,
}

impl SimdOp for Lines<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, _: S) {
        let (scan, lines) = (self.scan, (self.tiles, self.rows));
        // SAFETY: each arm names the type of the lanes.
        unsafe {
            match self.tiles[1].element {
                Element::F32 => scan.scan(
                    lines,
                    |start| start,
                    |accumulation, total, x: f32| accumulation.of_floats(total, x.into()),
                    |total| total as f32,
                ),
                Element::F64 => scan.scan(lines, |start| start, Accumulation::of_floats, |total| total),
                _ => scan.scan(lines, |start| start as i64, Accumulation::of_integers, |total| total),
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
            (walk.matrices() * per_matrix, walk.columns.len, walk.elements[0].lane());
        let (tasks, shared) = (self.cpus.tasks_for(blocks), Shared((inputs, output, scratch)));
        parallel_for(self.cpus.threads, tasks, &|task, thread| {
            let &(inputs, output, scratch) = shared.get();
            let lines = Tile {
                start: scratch.wrapping_add(thread * self.thread_bytes()),
                element,
                row_stride: columns,
                column_stride: 1,
            };
            for block in share(blocks, tasks, task) {
                let (origins, row) =
                    (walk.origins(inputs, output, block / per_matrix), block % per_matrix * self.block_rows);
                let [from, to] = [0, 1].map(|operand| walk.matrix(&origins, operand).at(row, 0));
                let rows = self.block_rows.min(walk.rows.len - row);
                // SAFETY: the scratch holds a block, and no other task has these lines.
                unsafe { dispatch(self.cpus.isa, Lines { scan: self, tiles: [from, lines, to], rows }) };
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
