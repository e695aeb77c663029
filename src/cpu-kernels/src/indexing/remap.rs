//! Copies in which each axis is rearranged by a fixed table: padding, cropping and reversal.

use std::ops::Range;

use crate::element::{Element, Operand};
use crate::kernel::{Kernel, Outcome, Shared};
use crate::simd::dispatch;
use crate::tile::{CopyTile, Tile};
use crate::walk::share;
use crate::{Cpus, parallel_for};

/// One axis of the output.
struct MappedAxis {
    /// The input position of each output position; `None` takes the fill value.
    sources: Vec<Option<usize>>,
    from_stride: usize,
    to_stride: usize,
}

/// An address in the input, unless it is in the padding, and one in the output.
type Places<T> = (Option<*const T>, *mut T);

impl MappedAxis {
    fn unit() -> MappedAxis {
        MappedAxis { sources: vec![Some(0)], from_stride: 0, to_stride: 0 }
    }

    /// The longest run of positions whose sources follow one another.
    fn longest_run(&self) -> Range<usize> {
        let (mut longest, mut start) = (0..0, 0);
        for run in self.sources.chunk_by(|&a, &b| a.is_some() && a.map(|a| a + 1) == b) {
            if run[0].is_some() && run.len() > longest.len() {
                longest = start..start + run.len();
            }
            start += run.len();
        }
        longest
    }

    #[inline(always)]
    fn moved<T>(&self, (from, to): Places<T>, position: usize) -> Places<T> {
        let from =
            from.zip(self.sources[position]).map(|(from, at)| from.wrapping_add(at * self.from_stride));
        (from, to.wrapping_add(position * self.to_stride))
    }
}

/// `output[p] = input[sources(p)]`, for elements of any type.
pub struct Remap {
    cpus: Cpus,
    element: Element,
    fill: u64,
    outer: Vec<MappedAxis>,
    rows: MappedAxis,
    inner: MappedAxis,
    /// The longest run of the inner axis that is a plain copy.
    straight: Range<usize>,
    /// Rows that together are one plain copy.
    straight_rows: Range<usize>,
}

impl Remap {
    /// `sources` gives, for each axis, the input position of each output position. Where one is `None`,
    /// the element has the low bits of `fill`.
    pub fn new(
        cpus: Cpus,
        sources: Vec<Vec<Option<usize>>>,
        fill: u64,
        from: &Operand,
        to: &Operand,
    ) -> Remap {
        let cpus = cpus.for_work(sources.iter().map(Vec::len).product::<usize>().saturating_mul(8));
        let axis = |(axis, sources)| MappedAxis {
            sources,
            from_stride: from.strides[axis],
            to_stride: to.strides[axis],
        };
        let mut outer: Vec<MappedAxis> = sources.into_iter().enumerate().map(axis).collect();
        outer.sort_by_key(|axis| (axis.sources.len() > 1, std::cmp::Reverse(axis.to_stride)));
        let inner = outer.pop().unwrap_or_else(MappedAxis::unit);
        let rows = outer.pop().unwrap_or_else(MappedAxis::unit);
        let (straight, width) = (inner.longest_run(), inner.sources.len());
        let rows_follow = straight.len() == width
            && [inner.from_stride, inner.to_stride, rows.from_stride, rows.to_stride] == [1, 1, width, width]
            && inner.sources.first() == Some(&Some(0));
        let straight_rows = if rows_follow { rows.longest_run() } else { 0..0 };
        Remap { cpus, element: from.element, fill, outer, rows, inner, straight, straight_rows }
    }

    /// # Safety
    /// As for [`Kernel::run`]; `T` has the elements' size, and `fill` is the fill value.
    unsafe fn copy_lines<T: Copy>(
        &self,
        mut lines: Range<usize>,
        input: *const u8,
        output: *mut u8,
        fill: T,
    ) {
        let (rows, per_matrix) = (&self.rows, self.rows.sources.len());
        while !lines.is_empty() {
            let (mut rest, first) = (lines.start / per_matrix, lines.start % per_matrix);
            let mut matrix = (Some(input.cast::<T>()), output.cast::<T>());
            for axis in self.outer.iter().rev() {
                matrix = axis.moved(matrix, rest % axis.sources.len());
                rest /= axis.sources.len();
            }
            let end = per_matrix.min(first + lines.len());
            let mut row = first;
            while row < end {
                let (places, mut count) = (rows.moved(matrix, row), 1);
                // SAFETY: the caller's guarantees, and the tables hold only positions that the input has.
                unsafe {
                    if let Some(from) = places.0.filter(|_| self.straight_rows.contains(&row)) {
                        count = end.min(self.straight_rows.end) - row;
                        places.1.copy_from_nonoverlapping(from, count * rows.to_stride);
                    } else {
                        self.copy_line(places, fill);
                    }
                }
                row += count;
            }
            lines.start += end - first;
        }
    }

    /// # Safety
    /// These are the starts of a line of the input and of the output.
    #[inline(always)]
    unsafe fn copy_line<T: Copy>(&self, (from, to): Places<T>, fill: T) {
        let inner = &self.inner;
        let source = |position: usize| inner.moved((from, to), position).0;
        let straight = if from.is_some() { self.straight.clone() } else { 0..0 };
        // SAFETY: the tables hold only positions that the input has.
        unsafe {
            if from.is_none() && inner.to_stride == 1 {
                return (0..inner.sources.len()).for_each(|position| to.add(position).write(fill));
            }
            for position in (0..straight.start).chain(straight.end..inner.sources.len()) {
                *to.add(position * inner.to_stride) = source(position).map_or(fill, |source| *source);
            }
            let first = straight.clone().next().and_then(source);
            if let (Some(first), 1, 1) = (first, inner.from_stride, inner.to_stride) {
                to.add(straight.start).copy_from_nonoverlapping(first, straight.len());
            } else if let Some(first) = first {
                let tile = |start: *const T, column_stride| Tile {
                    start: start.cast_mut().cast(),
                    element: self.element,
                    row_stride: 0,
                    column_stride,
                };
                let (from, to) = (
                    tile(first, inner.from_stride),
                    tile(to.add(straight.start * inner.to_stride), inner.to_stride),
                );
                dispatch(self.cpus.isa, CopyTile { from, to, rows: 1, columns: straight.len() });
            }
        }
    }
}

impl Kernel for Remap {
    fn name(&self) -> &'static str {
        "remap"
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, _: *mut u8) -> Outcome {
        let lines: usize = self.outer.iter().chain([&self.rows]).map(|axis| axis.sources.len()).product();
        let (tasks, shared) = (self.cpus.tasks_for(lines), Shared((inputs[0], output)));
        parallel_for(self.cpus.threads, tasks, &|task, _| {
            let &(input, output) = shared.get();
            let lines = share(lines, tasks, task);
            // SAFETY: each task has its own lines, and each arm has the elements' size.
            unsafe {
                match self.element.size() {
                    1 => self.copy_lines(lines, input, output, self.fill as u8),
                    2 => self.copy_lines(lines, input, output, self.fill as u16),
                    4 => self.copy_lines(lines, input, output, self.fill as u32),
                    _ => self.copy_lines(lines, input, output, self.fill),
                }
            }
        });
        Ok(())
    }
}
