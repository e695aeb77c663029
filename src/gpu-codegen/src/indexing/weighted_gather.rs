//! Weighted sums of gathered elements, with a thread for each sum.

use migraphx_ir::Layout;
use migraphx_ir::op::{WeightedGather, resolve_axis};

use crate::source::{Sequence, Size, offset, stride};
use crate::{Architecture, Problem, Solution};

pub(crate) fn solve(problem: &Problem, op: &WeightedGather, architecture: &Architecture) -> Option<Solution> {
    let [x, places, weights] = problem.inputs.as_slice() else { return None };
    let (lens, mut strides) = (&problem.output.layout.lens, x.layout.strides.clone());
    let axis = resolve_axis(op.axis, lens.len()).ok()?;
    let step = std::mem::take(&mut strides[axis]);
    let entry = |strides: &[usize]| format!("tap * {} + column * {}", stride(strides[0]), stride(strides[1]));
    let body = format!(
        "const Index column = index / {} % {};
const In0* const line = buffers.x0 + ({});
Value<In0> sum = 0;
for (Index tap = 0; tap < {}; tap++) {{
    const u64 place = buffers.x1[{}];
    if (place < (u64){}) sum += load<1>(line + (Index)place * {})[0] * load<1>(buffers.x2 + ({}))[0];
}}
store(buffers.out + index, pack<Out, 1>({{sum}}));
",
        Size(lens[axis + 1..].iter().product::<usize>()),
        Size(lens[axis]),
        offset("index", &Layout { lens: lens.clone(), strides }),
        Size(places.layout.lens[0]),
        entry(&places.layout.strides),
        Size(x.layout.lens[axis]),
        stride(step),
        entry(&weights.layout.strides),
    );
    let mut sequence = Sequence::new(problem, architecture);
    let source = sequence.kernel("weighted_gather", "", &[])?;
    sequence.launches.push(source.launch_each(problem.output.layout.elements(), &body)?);
    Some(sequence.finish())
}
