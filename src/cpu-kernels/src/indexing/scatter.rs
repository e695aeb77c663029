//! Scatters: every form in which an update's place is strides plus looked-up indices.

use super::indices::Indices;
use crate::element::{Element, Operand};
use crate::kernel::{Kernel, Outcome};
use crate::primitive::{Primitive, with_primitive};
use crate::tile::Tile;
use crate::walk::Walk;
use crate::{Cpus, Pointwise};

/// How an update meets the element that is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    Replace,
    Add,
    Mul,
    /// NaN if either is.
    Min,
    /// NaN if either is.
    Max,
}

/// A copy of the data with `output[p + indices[p]]` combined with `updates[p]`. The kernel's inputs are the data, the
/// indices and the updates.
///
/// The output may be the data's own memory, with the same strides, and then nothing is copied.
pub struct Scatter {
    /// The lengths of the data and the output.
    pub lens: Vec<usize>,
    pub data: Operand,
    pub output: Operand,
    pub update_lens: Vec<usize>,
    pub updates: Operand,
    /// Its strides, like `target_strides`, are along the axes of the updates.
    pub indices: Indices,
    /// How far each axis of the updates moves the place in the output.
    pub target_strides: Vec<usize>,
    pub combine: Combine,
    /// Whether an update whose index is out of range is dropped. Otherwise it is an error.
    pub skips_out_of_range: bool,
}

impl Scatter {
    /// Plans the scatter.
    pub fn plan(mut self, cpus: Cpus) -> impl Kernel {
        if self.data.element == Element::Bool && self.combine == Combine::Add {
            self.combine = Combine::Max;
        }
        let target = Operand { element: self.output.element, strides: self.target_strides.clone() };
        let operands = [self.indices.operand.clone(), self.updates.clone(), target];
        Planned {
            copy: Pointwise::copy(cpus, &self.lens, &self.data, &self.output),
            walk: Walk::in_order(&self.update_lens, &operands),
            problem: self,
        }
    }
}

struct Planned {
    problem: Scatter,
    copy: Pointwise,
    /// Over the indices, the updates and the output.
    walk: Walk,
}

impl Planned {
    /// # Safety
    /// As for [`Kernel::run`], with the indices and the updates as `inputs`. `T` is the data's type.
    unsafe fn update<T: Primitive>(&self, inputs: &[*const u8], output: *mut u8) -> Outcome {
        // SAFETY: the caller's guarantees carry over.
        unsafe {
            match self.problem.combine {
                Combine::Replace => self.update_with(inputs, output, |_, new: T| new),
                Combine::Add => self.update_with(inputs, output, T::plus),
                Combine::Mul => self.update_with(inputs, output, T::times),
                Combine::Min => {
                    self.update_with(
                        inputs,
                        output,
                        |old: T, new| if old < new || old.is_nan() { old } else { new },
                    )
                }
                Combine::Max => {
                    self.update_with(
                        inputs,
                        output,
                        |old: T, new| if old > new || old.is_nan() { old } else { new },
                    )
                }
            }
        }
    }

    /// One thread applies all the updates in order, because several may name the same element.
    ///
    /// # Safety
    /// As for [`update`](Self::update).
    unsafe fn update_with<T: Copy>(
        &self,
        inputs: &[*const u8],
        output: *mut u8,
        combine: impl Fn(T, T) -> T,
    ) -> Outcome {
        let (walk, columns) = (&self.walk, self.walk.columns.len);
        // Neighbours that share their indices are updated together.
        let run = if walk.columns.strides[0] == 0 { columns } else { 1 };
        for matrix in 0..walk.matrices() {
            let origins = walk.origins(inputs, output, matrix);
            let [indices, updates, target] = [0, 1, 2].map(|operand| walk.matrix(&origins, operand));
            for row in 0..walk.rows.len {
                // The usual case of the general one below, with its choices made outside the loop.
                if let (1, &[axis], Element::I64) = (run, &self.problem.indices.axes[..], indices.element) {
                    let (list, from, to) =
                        (indices.row::<i64>(row), updates.row::<T>(row), target.row::<T>(row));
                    for column in 0..columns {
                        // SAFETY: the walk lies inside the indices and the updates, and a checked offset in the output.
                        unsafe {
                            let place = match axis.offset_of_i64(*list.add(column * indices.column_stride)) {
                                Ok(offset) => to.add(column * target.column_stride + offset),
                                Err(_) if self.problem.skips_out_of_range => continue,
                                Err(error) => return Err(error),
                            };
                            *place = combine(*place, *from.add(column * updates.column_stride));
                        }
                    }
                    continue;
                }
                for column in (0..columns).step_by(run) {
                    // SAFETY: the walk lies inside the indices.
                    let offset = match unsafe { self.problem.indices.offset(indices.at(row, column)) } {
                        Ok(offset) => offset,
                        Err(_) if self.problem.skips_out_of_range => continue,
                        Err(error) => return Err(error),
                    };
                    let at = |tile: Tile, step: usize| {
                        tile.row::<T>(row).wrapping_add((column + step) * tile.column_stride)
                    };
                    for step in 0..run {
                        // SAFETY: the walk lies inside the updates, and with a checked offset inside the output.
                        unsafe {
                            let place = at(target, step).add(offset);
                            *place = combine(*place, *at(updates, step));
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

impl Kernel for Planned {
    fn name(&self) -> &'static str {
        "scatter"
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        // SAFETY: the copy was planned for the data and the output, and needs no scratch. The type is the data's.
        unsafe {
            if inputs[0] != output.cast_const() {
                self.copy.run(&inputs[..1], output, scratch)?;
            }
            if self.problem.update_lens.contains(&0) {
                return Ok(());
            }
            with_primitive!(self.problem.data.element, self.update(&inputs[1..], output))
        }
    }
}
