//! Weighted sums of gathered elements. A thread makes a run of neighbouring sums.

use migraphx_ir::op::{WeightedGather, resolve_axis};
use migraphx_ir::{Layout, coalesce};

use crate::source::access::{Access, into_runs};
use crate::source::{Size, Source, numbered, offset, stride};
use crate::{Architecture, Problem, Slot, Solution};

pub(crate) fn solve(problem: &Problem, op: &WeightedGather, architecture: &Architecture) -> Option<Solution> {
    let ([x, places, weights], output) = (problem.inputs.as_slice(), &problem.output) else { return None };
    let (lens, mut strides) = (&output.layout.lens, x.layout.strides.clone());
    let axis = resolve_axis(op.axis, lens.len()).ok()?;
    let step = std::mem::take(&mut strides[axis]);
    // The offsets in x, the column of the tables, and the offsets in the result. A run has one column.
    let columns = Vec::from_iter((0..lens.len()).map(|other| usize::from(other == axis)));
    let (lens, strides) = coalesce(lens, &[&strides, &columns, &output.layout.strides]);
    let len = lens.last().filter(|_| strides[1].last() == Some(&0)).copied().unwrap_or(1);
    let width = problem.run_width(len, x.dtype.size());
    let [(lines, along), (columns, _), (results, result_step)] =
        [0, 1, 2].map(|at| into_runs(&Layout { lens: lens.clone(), strides: strides[at].clone() }, width));
    let gathered = Layout { lens: vec![x.layout.lens[axis]], strides: vec![step] };
    let reading = Access::new(x, width, along, &[&lines, &gathered]);

    let entry = |strides: &[usize]| format!("tap * {} + column * {}", stride(strides[0]), stride(strides[1]));
    let body = format!(
        "const Index column = {}, line = {};
Value<Out> sums[{width}] = {{}};
#pragma unroll 4
for (Index tap = 0; tap < {}; tap++) {{
    const u64 place = buffers.x1[{}];
    const auto weight = load<1>(buffers.x2 + ({}))[0];
    if (place >= (u64){}) continue;
    const auto run = {};
#pragma unroll
    for (int i = 0; i < {width}; i++) sums[i] += {} * weight;
}}
{}
",
        offset("index", &columns),
        offset("index", &lines),
        Size(places.layout.lens[0]),
        entry(&places.layout.strides),
        entry(&weights.layout.strides),
        Size(x.layout.lens[axis]),
        reading.load(&format!("buffers.x0 + (line + (Index)place * {})", stride(step))),
        reading.element("run"),
        Access::new(output, width, result_step, &[&results])
            .store(&format!("buffers.out + ({})", offset("index", &results)), "pack<Out>(sums)"),
    );
    let mut source = Source::new("weighted_gather", architecture, problem.operands());
    source.buffers(&numbered(&problem.inputs), (output.dtype, Slot::Output))?;
    Some(Solution::single(problem.op.name(), source.launch_each(output.layout.elements() / width, &body)?))
}
