//! RNN, GRU and LSTM: a product and some pointwise programs for each step of a sequence.
//!
//! A task takes some units of some sequences through one step: all their gates' sums, and then their next states while
//! the sums are in the cache. It meets the same weights at every step, so those stay in its core's cache too.

use std::ops::Range;

use super::{Packing, Right, Strip, TILE_ROWS};
use crate::element::{Element, Operand};
use crate::epilogue::PostOps;
use crate::kernel::{Kernel, MAX_INPUTS, Outcome, Shared};
use crate::left_rows::Segment;
use crate::program::{Evaluation, LineLayout, Program};
use crate::sequence::{Place, Sequence};
use crate::simd::{MAX_LANES, Simd, SimdOp, dispatch};
use crate::tile::{CopyTile, Tile};
use crate::walk::{Axis, Origins, Region, Walk, share};
use crate::{Cpus, Pointwise, parallel_for};

/// The numbers of a cell program's inputs: each gate's projected input and recurrent sum, the states, and each unit's
/// further weights.
const PROJECTED: Range<usize> = 0..4;
const SUMS: Range<usize> = 4..8;
const HIDDEN: usize = 8;
const CELL: usize = 9;
const FURTHER: Range<usize> = 10..13;
const RESULT: usize = 13;

/// The most elements that a program runs on at once.
const BLOCK: usize = 512;
/// The most sequences in a task.
const TASK_ROWS: usize = 8 * TILE_ROWS;

/// How one direction of a [`Recurrent`] layer computes. Its programs give floats.
#[derive(Clone)]
pub struct Direction {
    /// Whether it starts at the end.
    pub reverse: bool,
    /// Gives what the last gate's weights multiply in place of the hidden state. It sees the other gates' sums.
    pub reset: Option<Program>,
    /// Gives the next cell state.
    pub cell: Option<Program>,
    /// Gives the next hidden state. It sees the next cell state.
    pub hidden: Program,
}

/// A recurrent layer on floats, halves or bf16. States are floats from step to step.
///
/// The kernel's inputs are the five operands in this order. Its output starts with the hidden state of every step, dense
/// `[steps, batch, directions, units]`.
#[derive(Clone)]
pub struct Recurrent {
    pub steps: usize,
    pub batch: usize,
    /// 1 to 4.
    pub gates: usize,
    pub units: usize,
    /// Either all have a cell state or none has, and likewise for a reset.
    pub directions: Vec<Direction>,
    /// `[steps, batch, directions, gates, units]`.
    pub projected: Operand,
    /// Strided `[directions, gates, units, summed units]`, or packed as a matrix for each direction and gate.
    pub weights: Right,
    /// `[directions, 3, units]`.
    pub further: Operand,
    /// `[states, directions, batch, units]`.
    pub initial: Operand,
    /// `I32` or `I64` `[batch]`. Past its length, a sequence keeps its states and shows zeros.
    pub lengths: Operand,
    /// Where the last states start in the output. They are dense, with the initial ones' sizes.
    pub last_offset: usize,
}

impl Recurrent {
    /// Plans the layer.
    pub fn plan(mut self, cpus: Cpus) -> Sequence {
        let mut sequence = Sequence::new("recurrent", cpus);
        let Self { batch, gates, units, .. } = self;
        let directions = self.directions.len();
        if batch * units * directions == 0 {
            return sequence;
        }
        let (weights, packing) = self.float_weights(&mut sequence);

        let work = (directions * batch.max(2) * gates * units).saturating_mul(units + 64) / 2;
        let cpus = cpus.for_work(work);
        let row_chunks = batch.div_ceil(TASK_ROWS);
        let unit_chunks =
            (cpus.threads / gcd(cpus.threads, directions * row_chunks)).min(units.div_ceil(packing.width));

        let pitch = units.next_multiple_of(MAX_LANES);
        let state_lens = [1 + usize::from(self.directions[0].cell.is_some()), directions, batch, units];
        let held = Operand::dense(Element::F32, &[state_lens[0], directions, batch, pitch]);
        let last = Operand::dense(self.projected.element, &state_lens);
        let mut thread_bytes = 0;
        for Direction { reset, cell, hidden, .. } in &mut self.directions {
            for program in reset.iter_mut().chain(cell).chain([hidden]) {
                *program = program.clone().optimized(Element::F32);
                thread_bytes = program.scratch_bytes(BLOCK).max(thread_bytes);
            }
        }
        let kernel = Planned {
            cpus,
            walk: self.walk(pitch),
            load_states: Pointwise::copy(cpus, &state_lens, &self.initial, &held),
            store_states: Pointwise::copy(cpus, &state_lens, &held, &last),
            thread_bytes,
            row_offsets: (0..TASK_ROWS).map(|row| row * pitch).collect(),
            packing,
            pitch,
            row_chunks,
            unit_chunks,
            layer: self,
        };
        let inputs = (0..5).map(|index| if index == 1 { weights } else { Place::Input(index, 0) });
        sequence.push(kernel, inputs.collect(), Place::Output(0));
        sequence
    }

    /// The weights as packed floats. Others are converted once in each run, since every step reads them.
    fn float_weights(&self, sequence: &mut Sequence) -> (Place, Packing) {
        let (matrices, units) = (self.directions.len() * self.gates, self.units);
        let floats = Packing::of_matrices(sequence.cpus().isa, Element::F32, matrices, units, units);
        let place = match &self.weights {
            Right::Packed(packing) => {
                let all = [matrices * packing.matrix_elements()];
                sequence.dense_floats(&all, Place::Input(1, 0), &Operand::dense(packing.element, &all))
            }
            Right::Strided(weights) => {
                let lens = [self.directions.len(), self.gates, units, units];
                let dense = sequence.dense_floats(&lens, Place::Input(1, 0), weights);
                let transposed = Operand { element: Element::F32, strides: vec![units * units, 1, units] };
                floats.push_packing(sequence, dense, &transposed)
            }
            Right::LowPrecision(_) => unreachable!("recurrent weights are never packed so"),
        };
        (place, floats)
    }

    /// The inputs and the result of a program, with a row for each sequence and a column for each unit.
    fn walk(&self, pitch: usize) -> Walk {
        let operand = |index: usize| {
            let (element, strides) = if PROJECTED.contains(&index) {
                (self.projected.element, [self.projected.strides[1], self.projected.strides[4]])
            } else if FURTHER.contains(&index) {
                (self.further.element, [0, self.further.strides[2]])
            } else {
                (Element::F32, [pitch, 1])
            };
            Operand { element, strides: strides.to_vec() }
        };
        let (lens, operands) = ([self.batch, self.units], Vec::from_iter((0..=RESULT).map(operand)));
        Walk {
            elements: operands.iter().map(|operand| operand.element).collect(),
            outer: Vec::new(),
            rows: Axis::of(0, &lens, &operands),
            columns: Axis::of(1, &lens, &operands),
        }
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The scratch holds planes of `[batch, pitch]` floats for each direction, and then each thread's own part.
#[derive(Clone, Copy)]
enum Plane {
    /// The hidden (0) or the cell (1) state before the step of this number.
    State {
        step: usize,
        state: usize,
    },
    Reset,
    Sums {
        gate: usize,
    },
}

/// A [`Recurrent`] layer with its division into tasks.
struct Planned {
    layer: Recurrent,
    cpus: Cpus,
    packing: Packing,
    walk: Walk,
    /// The floats from one sequence to the next in a plane.
    pitch: usize,
    row_offsets: Vec<usize>,
    row_chunks: usize,
    unit_chunks: usize,
    thread_bytes: usize,
    load_states: Pointwise,
    store_states: Pointwise,
}

impl Planned {
    /// Where `plane` of `direction` starts in the scratch, in bytes. States alternate between two places, so that
    /// one task does not overwrite what another still reads.
    fn offset(&self, plane: Plane, direction: usize) -> usize {
        let index = match plane {
            Plane::State { step, state } => step % 2 * 2 + state,
            Plane::Reset => 4,
            Plane::Sums { gate } => 5 + gate,
        };
        (index * self.layer.directions.len() + direction) * self.layer.batch * self.pitch * size_of::<f32>()
    }

    fn planes_bytes(&self) -> usize {
        self.offset(Plane::Sums { gate: self.layer.gates }, 0)
    }
}

/// One step of some units of some sequences in one direction.
struct Task<'a> {
    planned: &'a Planned,
    inputs: &'a [*const u8],
    output: *mut u8,
    scratch: *mut u8,
    thread: usize,
    step: usize,
    /// Whether this is the first half of a step that has a reset. All units finish that before any goes on.
    resets: bool,
    direction: usize,
    rows: Range<usize>,
    /// They start at a panel.
    units: Range<usize>,
}

impl Task<'_> {
    #[inline(always)]
    fn plane(&self, plane: Plane) -> Tile {
        let start = self.scratch.wrapping_add(self.planned.offset(plane, self.direction));
        Tile::of_floats(start.cast(), self.planned.pitch)
    }

    /// The weights of `gate`, from the column of `unit` on.
    #[inline(always)]
    fn weights(&self, gate: usize, unit: usize) -> *const f32 {
        let packing = &self.planned.packing;
        let matrix = (self.direction * self.planned.layer.gates + gate) * packing.matrix_elements();
        let column = unit / packing.width * packing.panel_elements() + unit % packing.width;
        self.inputs[1].cast::<f32>().wrapping_add(matrix + column)
    }

    /// `0..count`, backwards in every other step. Weights that do not all fit a cache then start with those still in it.
    #[inline(always)]
    fn alternating(&self, count: usize) -> impl Iterator<Item = usize> {
        (0..count).map(move |index| if self.step.is_multiple_of(2) { index } else { count - 1 - index })
    }

    /// Sets the sums of `gates` to `state` times their weights.
    ///
    /// # Safety
    /// As for [`SimdOp::run`] on this task. The same goes for the methods below.
    #[inline(always)]
    unsafe fn multiply<S: Simd>(&self, s: S, state: Tile, gates: Range<usize>) {
        let Planned { layer, packing, pitch, row_offsets, .. } = self.planned;
        if self.rows.len() == 1 {
            // SAFETY: as the caller promises.
            return unsafe { self.multiply_row(s, state.row(self.rows.start), gates) };
        }
        for gate in gates {
            for unit in self.units.clone().step_by(packing.width) {
                let right = self.weights(gate, unit);
                let strip = Strip {
                    left: state.row(self.rows.start),
                    rows: &row_offsets[..self.rows.len()],
                    segments: &[Segment { offset: 0, len: layer.units }],
                    columns: packing.width.min(self.units.end - unit),
                    right,
                    right_stride: packing.width,
                    output: self.plane(Plane::Sums { gate }).at(self.rows.start, unit).row(0),
                    output_stride: *pitch,
                    resumes: false,
                    post_ops: PostOps::NONE,
                    upcoming: right.wrapping_add(packing.panel_elements()).cast(),
                    upcoming_bytes: packing.width * size_of::<f32>(),
                };
                // SAFETY: the strip lies inside the planes, and the weights are whole panels.
                unsafe { strip.compute(s) };
            }
        }
    }

    /// One row has too few sums in a panel to hide an addition's latency, so this takes several panels side by side.
    #[inline(always)]
    unsafe fn multiply_row<S: Simd>(&self, s: S, state: *const f32, gates: Range<usize>) {
        const VECTORS: usize = 8;
        let (width, in_gate) = (self.planned.packing.width, self.units.len().div_ceil(S::LANES));
        let count = gates.len() * in_gate;
        for group in self.alternating(count.div_ceil(VECTORS)) {
            let (mut sources, mut targets) = ([std::ptr::null(); VECTORS], [std::ptr::null_mut(); VECTORS]);
            for vector in 0..VECTORS {
                // Vectors past the end repeat the last one.
                let index = (group * VECTORS + vector).min(count - 1);
                let (gate, unit) =
                    (gates.start + index / in_gate, self.units.start + index % in_gate * S::LANES);
                sources[vector] = self.weights(gate, unit);
                targets[vector] = self.plane(Plane::Sums { gate }).at(self.rows.start, unit).row::<f32>(0);
            }
            let mut sums = [s.zero(); VECTORS];
            // SAFETY: both the panels and the planes' rows are padded to whole vectors.
            unsafe {
                for k in 0..self.planned.layer.units {
                    let factor = s.splat(*state.add(k));
                    for (sum, source) in sums.iter_mut().zip(sources) {
                        *sum = s.mul_add(factor, s.load(source.add(k * width)), *sum);
                    }
                }
                for (sum, target) in sums.into_iter().zip(targets) {
                    s.store(target, sum);
                }
            }
        }
    }

    /// The inputs of the programs at the sequences' position `time`.
    #[inline(always)]
    fn origins(&self, time: usize) -> Origins {
        let Recurrent { gates, projected, further, .. } = &self.planned.layer;
        let mut origins = [std::ptr::null_mut(); MAX_INPUTS + 1];
        for gate in 0..*gates {
            let offset = time * projected.strides[0]
                + self.direction * projected.strides[2]
                + gate * projected.strides[3];
            origins[PROJECTED.start + gate] =
                self.inputs[0].cast_mut().wrapping_add(offset * projected.element.size());
            origins[SUMS.start + gate] = self.plane(Plane::Sums { gate }).start;
        }
        for (row, origin) in origins[FURTHER].iter_mut().enumerate() {
            let offset = self.direction * further.strides[0] + row * further.strides[1];
            *origin = self.inputs[2].cast_mut().wrapping_add(offset * further.element.size());
        }
        origins[HIDDEN] = self.plane(Plane::State { step: self.step, state: 0 }).start;
        origins[CELL] = self.plane(Plane::State { step: self.step, state: 1 }).start;
        origins
    }

    /// Writes what `program` gives to `result`.
    #[inline(always)]
    unsafe fn evaluate<S: Simd>(&self, s: S, program: &Program, origins: &mut Origins, result: Tile) {
        let Planned { walk, thread_bytes, .. } = self.planned;
        let scratch = self.scratch.wrapping_add(self.planned.planes_bytes() + self.thread * thread_bytes);
        origins[RESULT] = result.start;
        let width = self.units.len().min(BLOCK);
        for row in self.rows.clone().step_by(BLOCK / width) {
            for column in self.units.clone().step_by(width) {
                let (rows, columns) =
                    ((BLOCK / width).min(self.rows.end - row), width.min(self.units.end - column));
                let (region, layout) =
                    (Region { row, column, rows, columns }, LineLayout::for_pointwise(columns));
                // SAFETY: the region is this task's, and no larger than the thread's scratch was sized for.
                unsafe {
                    s.call(&Evaluation {
                        program,
                        walk,
                        origins,
                        updates_output: false,
                        region,
                        layout,
                        scratch,
                    })
                };
            }
        }
    }

    /// Writes the new hidden states to the output. A sequence that is too short to have `time` gets zeros there, and
    /// its states are put back.
    #[inline(always)]
    unsafe fn write_output<S: Simd>(&self, s: S, time: usize) {
        let Recurrent { batch, units, directions, projected, lengths, .. } = &self.planned.layer;
        let state = |step: usize, state: usize, row: usize| {
            self.plane(Plane::State { step, state }).at(row, self.units.start)
        };
        let all = Tile {
            start: self.output,
            element: projected.element,
            row_stride: directions.len() * units,
            column_stride: 1,
        };
        let output = all.at(time * batch, self.direction * units + self.units.start);
        let (first, columns) = (self.rows.start, self.units.len());
        // SAFETY: these rows and units belong to this task, and each sequence has a length of the type named.
        unsafe {
            s.call(CopyTile {
                from: state(self.step + 1, 0, first),
                to: output.at(first, 0),
                rows: self.rows.len(),
                columns,
            });
            for row in self.rows.clone() {
                let length = match lengths.element {
                    Element::I32 => (*self.inputs[4].cast::<i32>().add(row * lengths.strides[0])).into(),
                    _ => *self.inputs[4].cast::<i64>().add(row * lengths.strides[0]),
                };
                if time as i64 >= length {
                    output.at(row, 0).start.write_bytes(0, columns * projected.element.size());
                    for which in 0..2 {
                        let kept = state(self.step, which, row).row::<f32>(0);
                        state(self.step + 1, which, row)
                            .row::<f32>(0)
                            .copy_from_nonoverlapping(kept, columns);
                    }
                }
            }
        }
    }
}

impl SimdOp for Task<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let Recurrent { steps, gates, ref directions, .. } = self.planned.layer;
        let Direction { reverse, reset, cell, hidden } = &directions[self.direction];
        let time = if *reverse { steps - 1 - self.step } else { self.step };
        let mut origins = self.origins(time);
        let previous = self.plane(Plane::State { step: self.step, state: 0 });
        let next = |state: usize| self.plane(Plane::State { step: self.step + 1, state });
        let (factor, multiplied) = match reset {
            None => (previous, 0..gates),
            Some(_) if self.resets => (previous, 0..gates - 1),
            Some(_) => (self.plane(Plane::Reset), gates - 1..gates),
        };
        // SAFETY: the caller's guarantees carry over.
        unsafe {
            self.multiply(s, factor, multiplied);
            if let Some(reset) = reset.as_ref().filter(|_| self.resets) {
                return self.evaluate(s, reset, &mut origins, self.plane(Plane::Reset));
            }
            if let Some(cell) = cell {
                self.evaluate(s, cell, &mut origins, next(1));
                origins[CELL] = next(1).start;
            }
            self.evaluate(s, hidden, &mut origins, next(0));
            self.write_output(s, time);
        }
    }
}

impl Kernel for Planned {
    fn name(&self) -> &'static str {
        "recurrent"
    }

    fn scratch_bytes(&self) -> usize {
        self.planes_bytes() + self.cpus.threads * self.thread_bytes
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let Recurrent { steps, batch, units, ref directions, last_offset, .. } = self.layer;
        let states = |step: usize| scratch.wrapping_add(self.offset(Plane::State { step, state: 0 }, 0));
        let halves: &[bool] = if directions[0].reset.is_some() { &[true, false] } else { &[false] };
        let (width, in_direction) = (self.packing.width, self.row_chunks * self.unit_chunks);
        let shared = Shared((inputs, output, scratch));
        // SAFETY: the copies were planned for the planes of the states, and need no scratch. In one job, tasks write
        // disjoint rows and units, and of the others' they read only what an earlier job wrote.
        unsafe {
            self.load_states.run(&inputs[3..4], states(0), scratch)?;
            for step in 0..steps {
                for &resets in halves {
                    parallel_for(self.cpus.threads, directions.len() * in_direction, &|task, thread| {
                        let &(inputs, output, scratch) = shared.get();
                        let panels = share(
                            units.div_ceil(width),
                            self.unit_chunks,
                            task % in_direction / self.row_chunks,
                        );
                        let task = Task {
                            planned: self,
                            inputs,
                            output,
                            scratch,
                            thread,
                            step,
                            resets,
                            direction: task / in_direction,
                            rows: share(batch, self.row_chunks, task % self.row_chunks),
                            units: panels.start * width..units.min(panels.end * width),
                        };
                        dispatch(self.cpus.isa, task);
                    });
                }
            }
            self.store_states.run(&[states(steps).cast_const()], output.add(last_offset), scratch)
        }
    }
}
