//! Weighted sums of elements that are gathered along one axis: interpolation, and the adding up of windows.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::consecutive_places::ConsecutivePlaces;
use crate::element::{Element, Operand};
use crate::kernel::{Kernel, Outcome, Shared};
use crate::primitive::{Primitive, with_primitive};
use crate::sequence::{Place, Sequence};
use crate::simd::{Simd, SimdOp, dispatch};
use crate::walk::share;
use crate::{Cpus, parallel_for};

/// Rows that are shorter do not fill a vector.
const SHORT_ROW: usize = 8;
/// This many sums stay in the first-level cache while all their taps are added.
const PIECE: usize = 1024;

/// `output[.., i, ..] = Σ weights[t, i] · data[.., places[t, i], ..]`, leaving out places that the data lacks.
///
/// The kernel's inputs are the data, the `I64` places and the weights. No length is 0.
#[derive(Clone, Debug)]
pub struct WeightedGather {
    /// The data's lengths.
    pub lens: Vec<usize>,
    pub axis: usize,
    /// The lengths of the places and the weights.
    pub table: [usize; 2],
    pub inputs: [Operand; 3],
    pub output: Operand,
}

impl WeightedGather {
    /// Plans the sums. `constant_places` are the places in row-major order, if they are the same in every run.
    pub fn plan(&self, cpus: Cpus, constant_places: Option<&[i64]>) -> Sequence {
        let (mut sequence, [data, places, weights]) = (Sequence::new("weighted_gather", cpus), &self.inputs);
        let element = if data.element.widens_to_f32() { Element::F32 } else { data.element };
        let size = |axes: &Range<usize>| self.lens[axes.clone()].iter().product::<usize>();
        let (mut outer, mut inner) = (0..self.axis, self.axis + 1..self.lens.len());
        let [taps, count] = self.table;
        let cpus = cpus.for_work((size(&outer) * count * size(&inner)).saturating_mul(4 * taps + 4));
        let is_innermost = size(&inner) == 1 && data.strides[self.axis] == 1;
        let consecutive =
            constant_places.filter(|_| is_innermost && element == Element::F32).and_then(|places| {
                ConsecutivePlaces::new(cpus, [size(&outer), self.lens[self.axis]], places, count)
            });
        if consecutive.is_none() && size(&inner) < SHORT_ROW && size(&outer) > size(&inner) {
            (outer, inner) = (inner, outer);
        }
        let order = || outer.clone().chain([self.axis]).chain(inner.clone());
        let reordered = |operand: &Operand| Operand {
            element: operand.element,
            strides: order().map(|axis| operand.strides[axis]).collect(),
        };
        let mut lens: Vec<usize> = order().map(|axis| self.lens[axis]).collect();
        let inputs = vec![
            sequence.dense(element, &lens, Place::Input(0, 0), &reordered(data)),
            sequence.dense(Element::I64, &self.table, Place::Input(1, 0), places),
            sequence.dense(element, &self.table, Place::Input(2, 0), weights),
        ];
        lens[outer.len()] = count;
        let output = &reordered(&self.output);
        if let Some(kernel) = consecutive {
            sequence.push_dense(kernel, inputs, element, &lens, output);
        } else {
            let kernel = Planned {
                cpus,
                element,
                lens: [size(&outer), self.lens[self.axis], size(&inner)],
                taps,
                count,
            };
            sequence.push_dense(kernel, inputs, element, &lens, output);
        }
        sequence
    }
}

/// A [`WeightedGather`] along the middle axis of dense data.
struct Planned {
    cpus: Cpus,
    element: Element,
    lens: [usize; 3],
    taps: usize,
    count: usize,
}

/// Some rows of the output.
struct Rows<'a, T> {
    problem: &'a Planned,
    rows: Range<usize>,
    inputs: &'a [*const u8],
    output: *mut u8,
    element: PhantomData<T>,
}

impl<T: Primitive> Rows<'_, T> {
    /// For rows as short as a pixel's colours. Each tap is added to many rows in turn, so that their loads overlap.
    ///
    /// # Safety
    /// As for [`SimdOp::run`], with rows of `WIDTH`.
    #[inline(always)]
    unsafe fn sum_narrow<const WIDTH: usize>(&self) {
        let Planned { lens: [_, len, _], taps, count, .. } = *self.problem;
        let mut row = self.rows.start;
        while row < self.rows.end {
            let (matrix, column) = (row / count, row % count);
            let rows = (PIECE / WIDTH).min(count - column).min(self.rows.end - row);
            // SAFETY: the rows are this task's, and lie in one matrix. Each has an entry for each tap.
            unsafe {
                let data = from_raw_parts(self.inputs[0].cast::<[T; WIDTH]>().add(matrix * len), len);
                let sums = from_raw_parts_mut(self.output.cast::<[T; WIDTH]>().add(row), rows);
                sums.fill([T::default(); WIDTH]);
                for entry in (0..taps).map(|tap| tap * count + column) {
                    let places = from_raw_parts(self.inputs[1].cast::<i64>().add(entry), rows);
                    let weights = from_raw_parts(self.inputs[2].cast::<T>().add(entry), rows);
                    for ((sums, &place), &weight) in sums.iter_mut().zip(places).zip(weights) {
                        if let Some(values) = data.get(place as usize) {
                            add_scaled(sums, values, weight, false);
                        }
                    }
                }
            }
            row += rows;
        }
    }
}

impl<T: Primitive> SimdOp for Rows<'_, T> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, _: S) {
        let Planned { lens: [_, len, width], taps, count, .. } = *self.problem;
        let [data, weights] = [self.inputs[0].cast::<T>(), self.inputs[2].cast()];
        // SAFETY: each arm has the rows' width.
        unsafe {
            match width {
                1 => return self.sum_narrow::<1>(),
                2 => return self.sum_narrow::<2>(),
                3 => return self.sum_narrow::<3>(),
                4 => return self.sum_narrow::<4>(),
                _ => {}
            }
        }
        let (mut matrix, mut column) = (self.rows.start / count, self.rows.start % count);
        for row in self.rows {
            for start in (0..width).step_by(PIECE) {
                let piece = PIECE.min(width - start);
                // SAFETY: the row is this task's, and each place is checked before the data is read.
                unsafe {
                    let sums = self.output.cast::<T>().add(row * width + start);
                    let mut is_first = true;
                    for tap in 0..taps {
                        let entry = tap * count + column;
                        let place = *self.inputs[1].cast::<i64>().add(entry) as usize;
                        if place < len {
                            let values = data.add((matrix * len + place) * width + start);
                            let (values, weight) = (from_raw_parts(values, piece), *weights.add(entry));
                            add_scaled(from_raw_parts_mut(sums, piece), values, weight, is_first);
                            is_first = false;
                        }
                    }
                    if is_first {
                        sums.write_bytes(0, piece);
                    }
                }
            }
            (matrix, column) = if column + 1 == count { (matrix + 1, 0) } else { (matrix, column + 1) };
        }
    }
}

#[inline(always)]
fn add_scaled<T: Primitive>(sums: &mut [T], values: &[T], weight: T, is_first: bool) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum = value.times(weight).plus(if is_first { T::default() } else { *sum });
    }
}

impl Planned {
    /// # Safety
    /// As for [`Kernel::run`], with data of `T`. No other task has these rows.
    unsafe fn sum_rows<T: Primitive>(&self, rows: Range<usize>, inputs: &[*const u8], output: *mut u8) {
        // SAFETY: the caller's guarantees carry over.
        unsafe {
            dispatch(self.cpus.isa, Rows::<T> { problem: self, rows, inputs, output, element: PhantomData })
        }
    }
}

impl Kernel for Planned {
    fn name(&self) -> &'static str {
        "weighted_gather"
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, _: *mut u8) -> Outcome {
        let rows = self.lens[0] * self.count;
        let (tasks, shared) = (self.cpus.tasks_for(rows), Shared((inputs, output)));
        parallel_for(self.cpus.threads, tasks, &|task, _| {
            let &(inputs, output) = shared.get();
            // SAFETY: each task has its own rows, and the type is the data's.
            unsafe { with_primitive!(self.element, self.sum_rows(share(rows, tasks, task), inputs, output)) };
        });
        Ok(())
    }
}
