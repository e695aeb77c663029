//! Gathers: every form in which an element's place is strides plus looked-up indices.

use std::ops::Range;
use std::sync::OnceLock;

use super::indices::Indices;
use crate::element::{Element, Operand};
use crate::kernel::{Kernel, Outcome, Shared};
use crate::tile::Tile;
use crate::walk::{Walk, share};
use crate::{Cpus, parallel_for};

/// `output[p] = data[p + indices[p]]`. The kernel's inputs are the data and the indices.
pub struct Gather {
    cpus: Cpus,
    walk: Walk,
    indices: Indices,
}

impl Gather {
    /// Plans a gather with a dense row-major output of lengths `lens`. `data` has a stride for each axis of the output.
    pub fn new(cpus: Cpus, lens: &[usize], data: Operand, indices: Indices) -> Gather {
        assert!(indices.operand.element.is_integer());
        let output = Operand::dense(data.element, lens);
        let walk = Walk::in_order(lens, &[data, indices.operand.clone(), output]);
        let is_row_copy = walk.columns.strides[..2] == [1, 0];
        let cpus =
            cpus.for_work(lens.iter().product::<usize>().saturating_mul(if is_row_copy { 6 } else { 64 }));
        Gather { cpus, walk, indices }
    }

    /// # Safety
    /// The tiles are the same matrix of the three operands, and `T` has the data's size.
    unsafe fn gather_rows<T: Copy>(&self, [data, indices, output]: [Tile; 3], rows: Range<usize>) -> Outcome {
        let columns = self.walk.columns.len;
        // Where all rows have the same indices, as in resizing, those are checked once.
        if let (0, 1, 0, &[axis], Element::I64) =
            (indices.row_stride, indices.column_stride, data.column_stride, &self.indices.axes[..], indices.element)
            // SAFETY: a row has `columns` indices.
            && let list = unsafe { std::slice::from_raw_parts(indices.row::<i64>(0), columns) }
            && list.iter().all(|&index| axis.is_own_offset(index))
        {
            for (from, to) in rows.map(|row| (data.row::<T>(row), output.row::<T>(row))) {
                for (column, &index) in list.iter().enumerate() {
                    // SAFETY: the index has been checked, and the row is inside the output.
                    unsafe { *to.add(column) = *from.add(index as usize) };
                }
            }
            return Ok(());
        }
        for row in rows {
            let (from, indices, to) = (data.row::<T>(row), indices.at(row, 0), output.row::<T>(row));
            // SAFETY: every index is checked before the data is read.
            unsafe {
                match (indices.column_stride, &self.indices.axes[..], indices.element) {
                    (0, ..) => {
                        let from = from.add(self.indices.offset(indices)?);
                        match data.column_stride {
                            1 => to.copy_from_nonoverlapping(from, columns),
                            stride => {
                                for column in 0..columns {
                                    *to.add(column) = *from.add(column * stride);
                                }
                            }
                        }
                    }
                    // The usual case of the general one below, with its choices made outside the loop.
                    (1, &[axis], Element::I64) => {
                        for column in 0..columns {
                            let offset = axis.offset_of_i64(*indices.row::<i64>(0).add(column))?;
                            *to.add(column) = *from.add(column * data.column_stride + offset);
                        }
                    }
                    _ => {
                        for column in 0..columns {
                            let offset = self.indices.offset(indices.at(0, column))?;
                            *to.add(column) = *from.add(column * data.column_stride + offset);
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

impl Kernel for Gather {
    fn name(&self) -> &'static str {
        "gather"
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, _: *mut u8) -> Outcome {
        let (walk, failure) = (&self.walk, OnceLock::new());
        let rows = walk.matrices() * walk.rows.len;
        let tasks = self.cpus.tasks_for(rows);
        let shared = Shared((inputs, output));
        parallel_for(self.cpus.threads, tasks, &|task, _| {
            let &(inputs, output) = shared.get();
            let own = share(rows, tasks, task);
            let outcome =
                (own.start / walk.rows.len..own.end.div_ceil(walk.rows.len)).try_for_each(|matrix| {
                    let (origins, first) = (walk.origins(inputs, output, matrix), matrix * walk.rows.len);
                    let tiles = [0, 1, 2].map(|operand| walk.matrix(&origins, operand));
                    let rows = own.start.saturating_sub(first)..walk.rows.len.min(own.end - first);
                    // SAFETY: each task has its own rows, and each arm has the data's size.
                    unsafe {
                        match walk.elements[0].size() {
                            1 => self.gather_rows::<u8>(tiles, rows),
                            2 => self.gather_rows::<u16>(tiles, rows),
                            4 => self.gather_rows::<u32>(tiles, rows),
                            _ => self.gather_rows::<u64>(tiles, rows),
                        }
                    }
                });
            if let Err(error) = outcome {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}
