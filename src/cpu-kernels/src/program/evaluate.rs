//! Runs a program on one block of elements.

use super::across_lines::AcrossLines;
use super::block::{Block, Lanes, LineLayout, REPEATS, VARIES};
use super::functions::FunctionStep;
use super::fused::FusedStep;
use super::loops::LoopStep;
use super::normalize::Normalization;
use super::reduce::Reduction;
use super::softmax::Softmax;
use super::{Opcode, Program};
use crate::element::Element;
use crate::simd::{MAX_LANES, Simd, SimdOp};
use crate::tile::{CopyTile, Tile};
use crate::walk::{Origins, Region, Walk};

/// What is fetched more bytes ahead than this may leave the first-level cache before it is used.
const FARTHEST_FETCH: usize = 6 << 10;

/// One block's worth of a program: reads the inputs of `walk` in `region` and writes its output there.
pub(crate) struct Evaluation<'a> {
    pub program: &'a Program,
    pub walk: &'a Walk,
    pub origins: &'a Origins,
    /// Where set, input 0 is what the output holds, and input `i` is operand `i + 1`.
    pub updates_output: bool,
    pub region: Region,
    pub layout: LineLayout,
    /// [`Program::scratch_bytes`] for this block's padded lanes, aligned to a cache line.
    pub scratch: *mut u8,
}

impl Evaluation<'_> {
    #[inline(always)]
    fn tile(&self, operand: usize) -> Tile {
        self.walk.matrix(self.origins, operand).at(self.region.row, self.region.column)
    }

    /// The distance between rows in a register.
    #[inline(always)]
    fn pitch(&self) -> usize {
        match self.layout {
            LineLayout::Block => self.region.columns,
            _ => self.region.columns.next_multiple_of(MAX_LANES),
        }
    }

    /// What the arithmetic step of this number fetches: this block of the output, and then the next block of each
    /// input. Otherwise memory would be idle in all steps but the first and the last.
    #[inline(always)]
    fn upcoming(&self, number: usize) -> (*const u8, usize) {
        let (Region { rows, columns, .. }, output) = (self.region, self.walk.output());
        let operand = number.checked_sub(1).unwrap_or(output);
        if number <= output && !self.updates_output {
            let tile = self.tile(operand);
            let size = tile.element.size();
            let ahead = FARTHEST_FETCH.min(rows * columns * size);
            let repeats = tile.row_stride == 0 && self.walk.rows.len > 1;
            if tile.column_stride == 1 && (rows == 1 || tile.row_stride == columns) && !repeats {
                return (tile.start.wrapping_add(if number == 0 { 0 } else { ahead }), size);
            }
        }
        (self.scratch, 0)
    }

    /// `tile` itself, if it holds `element` and lies as lanes do, padding included.
    #[inline(always)]
    fn in_place(&self, tile: Tile, element: Element) -> Option<Lanes> {
        let Region { rows, columns, .. } = self.region;
        let has_lines = self.layout.has_rows_as_lines();
        let fits = tile.element == element
            && tile.column_stride == 1
            && columns == self.pitch()
            && (has_lines || rows == 1 || tile.row_stride == columns)
            && (rows * columns).is_multiple_of(MAX_LANES);
        let line_stride = if has_lines && rows > 1 { tile.row_stride } else { 0 };
        fits.then_some(Lanes { start: tile.start, line_stride, mask: VARIES })
    }

    /// # Safety
    /// `tile` is valid for the region, and `register` is one of this block's.
    #[inline(always)]
    unsafe fn load<S: Simd>(&self, s: S, tile: Tile, lane: Element, register: *mut u8) -> Lanes {
        debug_assert!(lane == tile.element || lane == tile.element.lane());
        if let Some(lanes) = self.in_place(tile, lane) {
            return lanes;
        }
        let (Region { rows, columns, .. }, pitch) = (self.region, self.pitch());
        let (rows_repeat, columns_repeat) =
            (rows == 1 || tile.row_stride == 0, columns == 1 || tile.column_stride == 0);
        let (has_lines, splat) = (self.layout.has_rows_as_lines(), Tile { column_stride: 0, ..tile });
        let distinct_rows = if rows_repeat { 1 } else { rows };
        let (from, rows, columns, mask) = match self.layout {
            _ if columns_repeat && (rows_repeat || has_lines) => (splat, distinct_rows, MAX_LANES, REPEATS),
            LineLayout::Columns if rows_repeat => (tile, 1, columns, REPEATS),
            _ if has_lines => (tile, distinct_rows, columns, VARIES),
            _ => (tile, rows, columns, VARIES),
        };
        let to = Tile { start: register, element: lane, row_stride: pitch, column_stride: 1 };
        // SAFETY: a register holds the block, and never less than `MAX_LANES` lanes for a line.
        unsafe { s.call(CopyTile { from, to, rows, columns }) };
        Lanes { start: register, line_stride: if has_lines && rows > 1 { pitch } else { 0 }, mask }
    }

    /// # Safety
    /// `result` holds the last step's values.
    #[inline(always)]
    unsafe fn store<S: Simd>(&self, s: S, result: &Lanes, output: Tile) {
        let varies = result.mask == VARIES;
        let row_stride =
            if !self.layout.has_rows_as_lines() && varies { self.pitch() } else { result.line_stride };
        let column_stride = usize::from(varies || self.layout == LineLayout::Columns);
        let from = Tile {
            start: result.start,
            element: self.program.lane_of(output.element),
            row_stride,
            column_stride,
        };
        // The output of a collapsing reduction repeats along the reduced axes.
        let rows = if output.row_stride == 0 { 1 } else { self.region.rows };
        let columns = if output.column_stride == 0 { 1 } else { self.region.columns };
        // SAFETY: both tiles are valid for the region.
        unsafe { s.call(CopyTile { from, to: output, rows, columns }) };
    }
}

impl SimdOp for &Evaluation<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let (program, layout, Region { rows, columns, .. }) = (self.program, self.layout, self.region);
        let (pitch, output) = (self.pitch(), self.walk.output());
        let (all_lines, full_len) =
            if layout.has_rows_as_lines() { (rows, columns) } else { (1, rows * pitch) };
        let (table, registers) =
            (self.scratch.cast::<Lanes>(), self.scratch.wrapping_add(program.table_bytes()));
        let register_bytes = program.register_bytes(rows * pitch);
        let mut float_steps = 0;
        // SAFETY: the scratch holds the table and every register. A step reads only entries of earlier steps,
        // whose registers are not reused before it, with the lane types that the builder checked.
        unsafe {
            for (index, step) in program.steps.iter().enumerate() {
                let (entry, start) =
                    (table.add(index), registers.wrapping_add(step.register * register_bytes));
                let opcode = match &step.opcode {
                    &Opcode::Input(input) => {
                        let operand = if !self.updates_output {
                            input
                        } else if input == 0 {
                            output
                        } else {
                            input + 1
                        };
                        *entry = self.load(s, self.tile(operand), step.lane(), start);
                        continue;
                    }
                    Opcode::Constant(_, repeated) => {
                        *entry = Lanes {
                            start: repeated.0.as_ptr().cast_mut().cast(),
                            line_stride: 0,
                            mask: REPEATS,
                        };
                        continue;
                    }
                    opcode => opcode,
                };
                let operand = |i: usize| step.operands[i.min(step.operands.len() - 1)];
                let operands = [&*table.add(operand(0)), &*table.add(operand(1)), &*table.add(operand(2))];
                let read = step.operands.iter().map(|&operand| &*table.add(operand));
                let joins_lines = layout == LineLayout::AcrossRows && matches!(opcode, Opcode::Reduce(_));
                let differs = !joins_lines && read.clone().any(|lanes| lanes.line_stride != 0);
                let lines = if differs { all_lines } else { 1 };
                let mask = match opcode {
                    Opcode::Reduce(_) if joins_lines => VARIES,
                    Opcode::Reduce(_) => REPEATS,
                    Opcode::Normalize { .. } | Opcode::Softmax { .. } => VARIES,
                    _ => read.fold(0, |mask, lanes| mask | lanes.mask),
                };
                let fills_output = index + 1 == program.steps.len() && mask == VARIES && lines == all_lines;
                let stored = match self.walk.elements[output] {
                    narrow if narrow.size() == 1 && matches!(opcode, Opcode::Fused(_)) => narrow,
                    other => program.lane_of(other),
                };
                let in_output = if fills_output { self.in_place(self.tile(output), stored) } else { None };
                *entry = in_output.unwrap_or(Lanes {
                    start,
                    line_stride: if lines > 1 { pitch } else { 0 },
                    mask,
                });
                let len =
                    if mask == VARIES || matches!(opcode, Opcode::Reduce(_)) { full_len } else { MAX_LANES };
                let (block, element) = (&Block { operands, to: &*entry, lines, len }, step.element);
                let lane = |i: usize| program.steps[operand(i)].lane();
                match *opcode {
                    Opcode::Reduce(op) if joins_lines => {
                        s.call(AcrossLines { op, block: &Block { lines: all_lines, ..*block } })
                    }
                    Opcode::Reduce(op) => {
                        s.call(Reduction { op, element, operand_lane: lane(0), layout, block })
                    }
                    Opcode::Normalize { epsilon, centers } => {
                        s.call(Normalization { epsilon, centers, layout, block })
                    }
                    Opcode::Softmax { takes_logarithm } => s.call(Softmax { takes_logarithm, layout, block }),
                    _ if step.is_on_floats => {
                        let upcoming = if mask == VARIES {
                            // The step that writes the output has no need to fetch it first.
                            self.upcoming(float_steps.max(usize::from(in_output.is_some())))
                        } else {
                            (self.scratch.cast_const(), 0)
                        };
                        float_steps += usize::from(mask == VARIES);
                        let Opcode::Fused(fused) = opcode else {
                            s.call(FunctionStep { step, block, upcoming });
                            continue;
                        };
                        let (table, operands) = (std::slice::from_raw_parts(table, index), &step.operands);
                        let element = if in_output.is_some() { stored } else { Element::F32 };
                        s.call(&FusedStep {
                            fused,
                            table,
                            operands,
                            to: *entry,
                            element,
                            lines,
                            len,
                            upcoming,
                        })
                    }
                    _ => {
                        let operand_lanes = [lane(0), lane(1), lane(2)];
                        s.call(&LoopStep { opcode, element, lane: step.lane(), operand_lanes, block })
                    }
                }
            }
            let (result, output) = (&*table.add(program.steps.len() - 1), self.tile(output));
            if result.start != output.start {
                self.store(s, result, output);
            }
        }
    }
}
