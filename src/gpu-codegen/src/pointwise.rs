//! Element-wise kernels, which also do every copy, transpose and conversion.

use migraphx_ir::{Expr, Layout, coalesce};

use crate::source::access::{Access, into_runs};
use crate::source::expression::Statements;
use crate::source::{Source, numbered, offset, opaque_type};
use crate::{Architecture, Operand, Problem, Slot, Solution};

/// The layouts of `operands` over `picked` axes, merged wherever all of them allow.
pub(crate) fn merged_together<'a>(
    operands: impl Iterator<Item = &'a Operand>,
    picked: &[usize],
) -> Vec<Layout> {
    let layouts: Vec<Layout> = operands.map(|operand| operand.layout.permuted(picked)).collect();
    let strides: Vec<&[usize]> = layouts.iter().map(|layout| layout.strides.as_slice()).collect();
    let (lens, strides) = coalesce(&layouts[0].lens, &strides);
    strides.into_iter().map(|strides| Layout { lens: lens.clone(), strides }).collect()
}

/// Makes threads step along the axis in which a transposed input is contiguous, `together` runs at a time, so that
/// reads as well as writes cover whole 32-byte sectors.
fn walk_transposed(runs: &Layout, contiguous: usize, together: usize) -> Layout {
    let last = runs.lens.len() - 1;
    let (split, step) = into_runs(runs, together);
    let order: Vec<usize> = (0..=last).filter(|&axis| axis != contiguous).chain([contiguous]).collect();
    let mut walk = split.permuted(&order);
    walk.lens.push(together);
    walk.strides.push(step);
    walk
}

pub(crate) fn solve(problem: &Problem, body: &Expr, architecture: &Architecture) -> Option<Solution> {
    let output = &problem.output;
    let layouts = merged_together(problem.operands(), &output.shape().order());
    let len = layouts[0].lens.last().copied().unwrap_or(1);
    let width = problem.run_width(len, problem.operands().map(|operand| operand.dtype.size()).min()?);
    let transposed = layouts.iter().filter(|layout| layout.strides.last().is_some_and(|&step| step > 1));
    let contiguous =
        transposed.filter_map(|layout| layout.strides.iter().position(|&stride| stride == 1)).next();
    let most_together = if problem.varies() { 1 } else { 1 << (len / width).trailing_zeros().min(3) };
    let together = (32 / (width * output.dtype.size())).clamp(1, most_together);

    let mut places = Vec::new();
    for (operand, layout) in problem.operands().zip(&layouts) {
        let (runs, step) = into_runs(layout, width);
        let walk = contiguous.map_or_else(|| runs.clone(), |axis| walk_transposed(&runs, axis, together));
        places.push((Access::new(operand, width, step, &[&runs]), offset("index", &walk)));
    }
    let (out, out_offset) = places.pop()?;

    // A plain copy moves bits, and so serves types that kernels cannot compute with.
    let (mut inputs, mut body) = (numbered(&problem.inputs), body.clone());
    if body.is_identity() {
        inputs.iter_mut().for_each(|(_, dtype, _)| *dtype = opaque_type(*dtype));
        body = Expr::identity(inputs[0].1);
    }
    let mut source = Source::new("pointwise", architecture, problem.operands());
    source.buffers(&inputs, (body.dtype(), Slot::Output))?;
    let mut text = String::new();
    for (i, (access, offset)) in places.iter().enumerate() {
        text += &format!("const auto x{i} = {};\n", access.load(&format!("buffers.x{i} + ({offset})")));
    }
    text += &Statements::new(&body, problem.fast_math)
        .compute_run(width, &|i| places[i].0.element(&format!("x{i}")))?;
    text += &out.store(&format!("buffers.out + ({out_offset})"), "results");
    Some(Solution::single("pointwise", source.launch_each(output.layout.elements() / width, &text)?))
}

/// Numbers the elements of a vector.
pub(crate) fn count(problem: &Problem, architecture: &Architecture) -> Option<Solution> {
    let mut source = Source::new("iota", architecture, problem.operands());
    source.buffers(&[], (problem.output.dtype, Slot::Output))?;
    let body = "store(buffers.out + index, pack<Out, 1>({convert<Out>((i64)index)}));";
    Some(Solution::single("iota", source.launch_each(problem.output.layout.elements(), body)?))
}
