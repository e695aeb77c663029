//! The positions that max pooling picks, with a thread for each window.

use migraphx_ir::Layout;
use migraphx_ir::op::PoolingIndices;

use crate::source::{Sequence, Size, axes, offset, stride};
use crate::{Architecture, Problem, Solution};

pub(crate) fn solve(problem: &Problem, op: &PoolingIndices, architecture: &Architecture) -> Option<Solution> {
    let input = problem.inputs.first()?;
    let (window, lens) = (op.pooling.window(&input.shape()).ok()?, &input.layout.lens);
    let mut numbering = Layout::row_major(&lens[2..]).strides;
    if op.column_major {
        numbering = (2..lens.len()).map(|axis| lens[2..axis].iter().product()).collect();
    }
    let outputs: Vec<usize> = window.iter().map(|axis| axis.output).collect();
    let mut body = format!(
        "const Count plane = index / {};\ni64 picked = -1;\nValue<In0> best = 0;\n",
        Size(outputs.iter().product::<usize>())
    );
    let mut at = offset("plane", &axes(&input.layout, [0, 1]));
    let mut number = format!("(i64)plane * {}", Size(lens[2..].iter().product::<usize>()));
    for (position, axis) in window.iter().enumerate() {
        let own = format!(
            "index / {} % {}",
            Size(outputs[position + 1..].iter().product::<usize>()),
            Size(axis.output)
        );
        let (tap, cell) = (format!("tap{position}"), format!("c{position}"));
        body += &format!(
            "for (Index {tap} = 0, {cell} = (Index)({own}) * {} - {}; {tap} < {}; {tap}++, {cell} += {})\n\
             if ((Count){cell} < (Count){})\n",
            axis.stride,
            Size(axis.pad_begin),
            Size(axis.kernel),
            axis.dilation,
            Size(axis.input),
        );
        at += &format!(" + {cell} * {}", stride(input.layout.strides[2 + position]));
        number += &format!(" + {cell} * {}", stride(numbering[position]));
    }
    // The first of equals wins, and NaN counts as the greatest.
    body += &format!(
        "{{\nconst Value<In0> value = load<1>(buffers.x0 + ({at}))[0];\n\
         if (picked < 0 || (best == best && (value != value || value > best))) best = value, picked = {number};\n}}\n\
         buffers.out[index] = picked;\n"
    );
    let mut sequence = Sequence::new(problem, architecture);
    let launch =
        sequence.kernel("pooling_indices", "", &[])?.launch_each(problem.output.layout.elements(), &body)?;
    sequence.launches.push(launch);
    Some(sequence.finish())
}
