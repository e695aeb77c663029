//! Overwrites a range of each entry of a batch.

use migraphx_ir::Layout;
use migraphx_ir::op::UpdateSlice;

use super::scatter::copy_of_input;
use super::status_pointer;
use crate::source::{Sequence, Size, emit, offset, stride, template};
use crate::{Architecture, Problem, Solution};

pub(crate) fn solve(problem: &Problem, op: &UpdateSlice, architecture: &Architecture) -> Option<Solution> {
    let (starts, update, output) =
        (&problem.inputs[1].layout, &problem.inputs[2].layout, &problem.output.layout);
    let mut sequence = Sequence::new(problem, architecture);
    sequence.launches.push(copy_of_input(problem, architecture)?);
    if update.elements() == 0 {
        return Some(sequence.finish());
    }
    let mut source = sequence.kernel("update_slice", template!("status.cuh"), &[&status_pointer()])?;
    emit!(source, "#define LEN {}\n#define COUNT {}", Size(output.lens[op.axis]), Size(update.lens[op.axis]));
    let mut entries = Layout { lens: update.lens.clone(), strides: vec![0; update.lens.len()] };
    entries.strides[0] = starts.strides[0];
    let target = Layout { lens: update.lens.clone(), strides: output.strides.clone() };
    let body = format!(
        "const i64 start = buffers.x1[{}];
if (start < 0 || start > LEN - COUNT)
    return report_bad_index(buffers.status, buffers.hints, start < 0 || start >= LEN ? start : start + COUNT - 1, LEN);
store(buffers.out + ({} + (Index)start * {}), load<1>(buffers.x2 + ({})));",
        offset("index", &entries),
        offset("index", &target),
        stride(output.strides[op.axis]),
        offset("index", update),
    );
    sequence.launches.push(source.launch_each(update.elements(), &body)?);
    Some(sequence.finish())
}
