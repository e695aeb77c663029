//! Overwrites a range of each entry of a batch.

use crate::element::Operand;
use crate::kernel::{IndexOutOfRange, Kernel, Outcome};
use crate::{Cpus, Pointwise};

/// Checks that `count` positions from `start` on lie within `len`.
pub(crate) fn checked_start(start: i64, count: usize, len: usize) -> Result<usize, IndexOutOfRange> {
    let ends = [i128::from(start), i128::from(start) + count as i128 - 1];
    match ends.into_iter().find(|index| count > 0 && !(0..len as i128).contains(index)) {
        Some(index) => Err(IndexOutOfRange { index, len }),
        None => Ok(start as usize),
    }
}

/// A copy of the data with each entry of its first axis updated from that entry's start on `axis`. The kernel's inputs
/// are the data, the `I64` starts and the update.
///
/// The output may be the data's own memory, with the same strides, and then nothing is copied.
pub struct UpdateSlice {
    whole: Pointwise,
    /// Copies one entry of the update, unless that is empty.
    entry: Option<Pointwise>,
    lens: Vec<usize>,
    axis: usize,
    count: usize,
    start_stride: usize,
    update: Operand,
    output: Operand,
}

impl UpdateSlice {
    /// For data of `lens`, and an update of `count` positions on `axis`.
    pub fn new(
        cpus: Cpus,
        lens: &[usize],
        axis: usize,
        count: usize,
        inputs: &[Operand],
        output: &Operand,
    ) -> Self {
        let mut entry = lens.to_vec();
        (entry[0], entry[axis]) = (1, count);
        Self {
            whole: Pointwise::copy(cpus, lens, &inputs[0], output),
            entry: (count > 0).then(|| Pointwise::copy(cpus, &entry, &inputs[2], output)),
            lens: lens.to_vec(),
            axis,
            count,
            start_stride: inputs[1].strides[0],
            update: inputs[2].clone(),
            output: output.clone(),
        }
    }
}

impl Kernel for UpdateSlice {
    fn name(&self) -> &'static str {
        "update_slice"
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let size = self.output.element.size();
        // SAFETY: the copies were planned for these tensors and need no scratch, and each start is checked.
        unsafe {
            if inputs[0] != output.cast_const() {
                self.whole.run(&inputs[..1], output, scratch)?;
            }
            let Some(copy) = &self.entry else { return Ok(()) };
            for entry in 0..self.lens[0] {
                let start = *inputs[1].cast::<i64>().add(entry * self.start_stride);
                let start = checked_start(start, self.count, self.lens[self.axis])?;
                let to = output
                    .add((entry * self.output.strides[0] + start * self.output.strides[self.axis]) * size);
                copy.run(&[inputs[2].add(entry * self.update.strides[0] * size)], to, scratch)?;
            }
        }
        Ok(())
    }
}
