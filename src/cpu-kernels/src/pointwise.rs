//! Runs a [`Program`] over whole tensors: pointwise operators, copies and fused reductions.

use std::cmp::Reverse;

use crate::element::{Element, Operand};
use crate::kernel::{Kernel, MAX_INPUTS, Outcome, Shared};
use crate::program::{Evaluation, LineLayout, Number, Program, ProgramBuilder};
use crate::simd::{MAX_LANES, dispatch};
use crate::tile::CopyTile;
use crate::walk::{Axis, Region, Walk, share};
use crate::{Cpus, parallel_for};

/// Elements in a block: a few registers of this size stay in the first-level cache.
const BLOCK: usize = 1024;
/// The side of a block that transposes, so that it uses whole cache lines both ways.
const SQUARE: usize = 32;
/// As many as coordinates, colours or the parts of a complex number have.
const FEW_COLUMNS: usize = 4;
/// Shorter reductions run side by side in a vector's lanes.
const SHORT_REDUCTION: usize = 32;
/// Fewer blocks would leave the threads of a server idle.
const FEW_BLOCKS: usize = 16;

/// A program applied to inputs of equal sizes and any strides.
pub struct Pointwise {
    name: &'static str,
    cpus: Cpus,
    program: Program,
    walk: Walk,
    /// `None` for a program with no reduction.
    layout: Option<LineLayout>,
    block_rows: usize,
    block_columns: usize,
    /// This many successive matrices take turns block by block, because their rows alternate in memory.
    interleaved: usize,
}

impl Pointwise {
    /// Plans `program`, which has no reduction and at most [`MAX_INPUTS`] inputs.
    pub fn new(
        cpus: Cpus,
        program: Program,
        lens: &[usize],
        inputs: &[Operand],
        output: &Operand,
    ) -> Pointwise {
        let program = program.optimized(output.element);
        let operands = [inputs, std::slice::from_ref(output)].concat();
        let mut axes = Axis::sorted(0..lens.len(), lens, &operands, inputs.len());
        let unit = || Axis::unit(operands.len());
        let columns = axes.pop().unwrap_or_else(unit);
        let is_contiguous_for_a_strided_input = |axis: &Axis| {
            // Two short rows would make a block that is all overhead.
            let fills_a_block = axis.len > 2 || axis.len * columns.len >= BLOCK / 2;
            fills_a_block
                && (0..inputs.len()).any(|input| axis.strides[input] == 1 && columns.strides[input] > 1)
        };
        let transposed = axes.iter().rposition(is_contiguous_for_a_strided_input);
        let rows = transposed.map(|axis| axes.remove(axis)).or_else(|| axes.pop()).unwrap_or_else(unit);
        let [rows, columns] = with_larger_blocks([rows, columns], &mut axes);
        // With only a few columns, an operand is moved an element at a time unless its rows follow one another. Along
        // the rows, the same holds unless it is contiguous or repeats.
        let count =
            |is_slow: &dyn Fn(usize) -> bool| (0..operands.len()).filter(|&operand| is_slow(operand)).count();
        let swaps = columns.len <= FEW_COLUMNS
            && rows.len >= SQUARE
            && count(&|operand| rows.strides[operand] > 1)
                < count(&|operand| rows.strides[operand] != columns.len * columns.strides[operand]);
        let (rows, columns) = if swaps { (columns, rows) } else { (rows, columns) };

        let interleaved = move_interleaved_axes_last(&mut axes, &rows);

        let elements: usize = lens.iter().product();
        let cpus = cpus.for_work(elements.saturating_mul(program.cost()));
        let is_in_place = columns.len.is_multiple_of(MAX_LANES)
            && columns.strides.iter().all(|&stride| stride <= 1)
            && matches!(output.element, Element::F32 | Element::Bool | Element::U8 | Element::I8);
        let block = match program.is_one_pass() {
            false => BLOCK * size_of::<f32>().div_ceil(program.lane_bytes()),
            // Nothing has to stay in the cache, so it only matters that each thread gets several blocks.
            true if is_in_place => (elements / BLOCK / (8 * cpus.threads)).clamp(4, 32) * BLOCK,
            true => 4 * BLOCK,
        };
        let widest = if transposed.is_some() || swaps {
            block / rows.len.min(SQUARE).next_power_of_two()
        } else {
            block
        };
        let block_columns = columns.len.min(widest);
        let block_rows = rows.len.min(block / block_columns);
        let walk = Walk { elements: elements_of(&operands), outer: axes, rows, columns };
        let name = if program.is_identity() { "copy" } else { "pointwise" };
        Pointwise { name, cpus, program, walk, layout: None, block_rows, block_columns, interleaved }
    }

    /// Plans a copy between tensors of one type, between `f32` and a narrower float, or from bytes to `I16`.
    pub fn copy(cpus: Cpus, lens: &[usize], from: &Operand, to: &Operand) -> Pointwise {
        let converts = [from, to].map(|side| side.element.widens_to_f32()) == [true; 2]
            && [from.element, to.element].contains(&Element::F32);
        assert!(
            from.element == to.element || converts || (from.element.is_byte() && to.element == Element::I16)
        );
        Pointwise::new(cpus, Program::identity(from.element), lens, std::slice::from_ref(from), to)
    }

    pub(crate) fn zeros(cpus: Cpus, lens: &[usize], to: &Operand) -> Pointwise {
        let mut builder = ProgramBuilder::default();
        let value = builder.constant(Number::Int(0), to.element);
        Pointwise::new(cpus, builder.finish(value), lens, &[], to)
    }

    /// Plans `program`, whose reductions run over `reduced`. An output that collapses those axes has
    /// stride 0 on them. No length may be 0.
    ///
    /// Gives `None` if the reduced axes do not merge into two.
    pub fn reducing(
        cpus: Cpus,
        program: Program,
        lens: &[usize],
        reduced: &[usize],
        inputs: &[Operand],
        output: &Operand,
    ) -> Option<Pointwise> {
        let program = program.optimized(output.element);
        let operands = [inputs, std::slice::from_ref(output)].concat();
        let main = main_input(lens, inputs)?;
        let mut inner = Axis::sorted(reduced.iter().copied(), lens, &operands, main);
        let mut outer =
            Axis::sorted((0..lens.len()).filter(|axis| !reduced.contains(axis)), lens, &operands, main);
        let unit = || Axis::unit(operands.len());
        let last = inner.pop().unwrap_or_else(unit);

        let side_by_side = inner.is_empty()
            && outer.last().is_some_and(|kept| {
                let is_strided = last.strides[main] > 1 && kept.strides[main] == 1;
                kept.len >= 4 && (is_strided || last.len <= SHORT_REDUCTION)
            });
        let crosses_rows = side_by_side
            && program.can_reduce_across_rows()
            && outer.last().is_some_and(|kept| {
                kept.len >= MAX_LANES && (kept.strides[main] == 1 || last.len <= FEW_COLUMNS)
            });
        let (layout, rows, columns) = match inner.pop() {
            None if crosses_rows => (LineLayout::AcrossRows, last, outer.pop()?),
            None if side_by_side => (LineLayout::Columns, last, outer.pop()?),
            None => (LineLayout::Rows, outer.pop().unwrap_or_else(unit), last),
            Some(second) => (LineLayout::Block, second, last),
        };
        let is_one_pass = program.is_one_reduction() && columns.len.is_multiple_of(MAX_LANES);
        let block = if is_one_pass { 16 * BLOCK } else { 2 * BLOCK };
        let block_rows =
            if layout == LineLayout::Rows { (block / columns.len).clamp(1, rows.len) } else { rows.len };
        let block_columns = match layout {
            LineLayout::Columns => MAX_LANES,
            LineLayout::AcrossRows => {
                let is_in_place = program.is_one_reduction() && columns.strides[main] == 1;
                let fitting = if is_in_place { 32 * BLOCK } else { 2 * BLOCK } / rows.len;
                (1 << fitting.clamp(MAX_LANES, BLOCK).ilog2()).min(columns.len / MAX_LANES * MAX_LANES)
            }
            _ => columns.len,
        };
        let layout = Some(layout);
        let walk = Walk { elements: elements_of(&operands), outer, rows, columns };
        let cpus = cpus.for_work(lens.iter().product::<usize>().saturating_mul(program.cost()));
        inner.is_empty().then_some(Pointwise {
            name: "reduce",
            cpus,
            program,
            walk,
            layout,
            block_rows,
            block_columns,
            interleaved: 1,
        })
    }

    /// Whether its lines are so long that they are too few to occupy many threads, or that their copies outgrow the
    /// second-level cache. The thread count plays no part, so that results do not depend on it.
    pub fn has_long_lines(&self) -> bool {
        let elements = self.block_rows * self.block_columns;
        let is_copied = matches!(self.layout, Some(LineLayout::Columns | LineLayout::AcrossRows))
            || !self.program.is_one_pass();
        (elements >= 64 * BLOCK && self.blocks() < FEW_BLOCKS) || (elements >= 128 * BLOCK && is_copied)
    }

    fn blocks_in_matrix(&self) -> [usize; 2] {
        [self.walk.rows.len.div_ceil(self.block_rows), self.walk.columns.len.div_ceil(self.block_columns)]
    }

    fn blocks(&self) -> usize {
        self.walk.matrices() * self.blocks_in_matrix().iter().product::<usize>()
    }

    fn thread_bytes(&self) -> usize {
        let pitch = if self.layout.is_some_and(LineLayout::has_rows_as_lines) {
            self.block_columns.next_multiple_of(MAX_LANES)
        } else {
            self.block_columns
        };
        if self.program.is_identity() { 0 } else { self.program.scratch_bytes(self.block_rows * pitch) }
    }

    /// # Safety
    /// As for [`Kernel::run`], with one thread's scratch.
    unsafe fn run_blocks(
        &self,
        blocks: std::ops::Range<usize>,
        inputs: &[*const u8],
        output: *mut u8,
        scratch: *mut u8,
    ) {
        let (walk, [down, across]) = (&self.walk, self.blocks_in_matrix());
        let (place, mut turn) = (blocks.start / self.interleaved, blocks.start % self.interleaved);
        let mut matrix = place / (down * across) * self.interleaved;
        let mut row = place / across % down * self.block_rows;
        let mut column = place % across * self.block_columns;
        let mut origins = walk.origins(inputs, output, matrix);
        for _ in blocks {
            if turn == self.interleaved {
                (column, turn) = (column + self.block_columns, 0);
            }
            if column >= walk.columns.len {
                (row, column) = (row + self.block_rows, 0);
            }
            let starts_matrix = row >= walk.rows.len;
            if starts_matrix {
                (matrix, row) = (matrix + self.interleaved, 0);
            }
            if starts_matrix || self.interleaved > 1 {
                origins = walk.origins(inputs, output, matrix + turn);
            }
            let rows = self.block_rows.min(walk.rows.len - row);
            let columns = self.block_columns.min(walk.columns.len - column);
            // SAFETY: the block lies inside every operand, and no other task writes it.
            unsafe {
                if self.program.is_identity() {
                    let from = walk.matrix(&origins, 0).at(row, column);
                    let to = walk.matrix(&origins, walk.output()).at(row, column);
                    dispatch(self.cpus.isa, CopyTile { from, to, rows, columns });
                } else {
                    let (program, origins, region) =
                        (&self.program, &origins, Region { row, column, rows, columns });
                    let layout = self.layout.unwrap_or(LineLayout::for_pointwise(columns));
                    let block = &Evaluation {
                        program,
                        walk,
                        origins,
                        updates_output: false,
                        region,
                        layout,
                        scratch,
                    };
                    dispatch(self.cpus.isa, block);
                }
            }
            turn += 1;
        }
    }
}

/// A block of few elements is all overhead, so a very short side of it changes places with a long `outer` axis.
fn with_larger_blocks(mut sides: [Axis; 2], outer: &mut [Axis]) -> [Axis; 2] {
    let shorter = usize::from(sides[1].len < sides[0].len);
    let is_contiguous = shorter == 1 && sides[1].strides.iter().all(|&stride| stride == 1);
    if sides[shorter].len <= FEW_COLUMNS
        && !is_contiguous
        && sides[0].len * sides[1].len <= BLOCK / 8
        && let Some(long) = outer.iter_mut().rfind(|axis| axis.len >= 4 * FEW_COLUMNS)
    {
        std::mem::swap(&mut sides[shorter], long);
    }
    sides
}

/// Makes innermost the short `outer` axes along which some operand has a smaller stride than along `rows`, so that cache
/// lines are used whole before they are evicted. Gives the product of those axes' lengths.
fn move_interleaved_axes_last(outer: &mut [Axis], rows: &Axis) -> usize {
    let is_interleaved = |axis: &Axis| {
        let is_inside = |(stride, &row_stride): (&usize, &usize)| (1..row_stride).contains(stride);
        axis.len <= FEW_COLUMNS && axis.strides.iter().zip(&rows.strides).any(is_inside)
    };
    outer.sort_by_key(is_interleaved);
    outer.iter().filter(|axis| is_interleaved(axis)).map(|axis| axis.len).product()
}

/// The input that varies most, which decides the order of a walk.
pub(crate) fn main_input(lens: &[usize], inputs: &[Operand]) -> Option<usize> {
    let extent = |input: &Operand| -> usize {
        lens.iter().zip(&input.strides).filter(|&(_, &stride)| stride != 0).map(|(len, _)| len).product()
    };
    (0..inputs.len()).min_by_key(|&input| Reverse(extent(&inputs[input])))
}

fn elements_of(operands: &[Operand]) -> Vec<Element> {
    assert!(operands.len() <= MAX_INPUTS + 1);
    operands.iter().map(|operand| operand.element).collect()
}

impl Kernel for Pointwise {
    fn name(&self) -> &'static str {
        self.name
    }

    fn scratch_bytes(&self) -> usize {
        self.cpus.threads.min(self.blocks()) * self.thread_bytes()
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let (threads, blocks, thread_bytes) = (self.cpus.threads, self.blocks(), self.thread_bytes());
        let tasks = self.cpus.tasks_for(blocks);
        let shared = Shared((inputs, output, scratch));
        parallel_for(threads, tasks, &|task, thread| {
            let &(inputs, output, scratch) = shared.get();
            // SAFETY: tasks have disjoint blocks, and threads disjoint scratch.
            unsafe {
                self.run_blocks(
                    share(blocks, tasks, task),
                    inputs,
                    output,
                    scratch.wrapping_add(thread * thread_bytes),
                )
            };
        });
        Ok(())
    }
}
