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

/// `output[p] = input[sources(p)]`, for elements of any type.
pub struct Remap {
    cpus: Cpus,
    element: Element,
    fill: u64,
    outer: Vec<MappedAxis>,
    inner: MappedAxis,
    /// The longest run of the inner axis that is a plain copy.
    straight: Range<usize>,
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
        let inner =
            outer.pop().unwrap_or(MappedAxis { sources: vec![Some(0)], from_stride: 0, to_stride: 0 });
        let (mut straight, mut start) = (0..0, 0);
        for run in inner.sources.chunk_by(|&a, &b| a.is_some() && a.map(|a| a + 1) == b) {
            if run[0].is_some() && run.len() > straight.len() {
                straight = start..start + run.len();
            }
            start += run.len();
        }
        Remap { cpus, element: from.element, fill, outer, inner, straight }
    }

    /// # Safety
    /// As for [`Kernel::run`]; `T` has the elements' size, and `fill` is the fill value.
    unsafe fn copy_line<T: Copy>(&self, mut line: usize, input: *const u8, output: *mut u8, fill: T) {
        let (mut from, mut to, inner) = (Some(input.cast::<T>()), output.cast::<T>(), &self.inner);
        for axis in self.outer.iter().rev() {
            let position = line % axis.sources.len();
            line /= axis.sources.len();
            from = from
                .zip(axis.sources[position])
                .map(|(from, source)| from.wrapping_add(source * axis.from_stride));
            to = to.wrapping_add(position * axis.to_stride);
        }
        let source = |position: usize| {
            from.zip(inner.sources[position]).map(|(from, at)| from.wrapping_add(at * inner.from_stride))
        };
        let straight = if from.is_some() { self.straight.clone() } else { 0..0 };
        // SAFETY: the tables hold only positions that the input has.
        unsafe {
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
        let lines: usize = self.outer.iter().map(|axis| axis.sources.len()).product();
        let (tasks, shared) = (self.cpus.tasks_for(lines), Shared((inputs[0], output)));
        parallel_for(self.cpus.threads, tasks, &|task, _| {
            let &(input, output) = shared.get();
            for line in share(lines, tasks, task) {
                // SAFETY: each task has its own lines, and each arm has the elements' size.
                unsafe {
                    match self.element.size() {
                        1 => self.copy_line(line, input, output, self.fill as u8),
                        2 => self.copy_line(line, input, output, self.fill as u16),
                        4 => self.copy_line(line, input, output, self.fill as u32),
                        _ => self.copy_line(line, input, output, self.fill),
                    }
                }
            }
        });
        Ok(())
    }
}
