//! Slices and ranges whose bounds and steps may be symbolic.

use migraphx_ir::op::{Gather, Iota, Reverse, Slice, Step};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Result, Unary};

use crate::builder::{Frontend, GraphBuilder, SIZE_LIMIT, Shorthand};

/// `start`, `start + step`, … with `len` elements. Both are scalars of one type.
fn progression(graph: &mut GraphBuilder, start: InsId, step: InsId, len: Dim) -> Result<InsId> {
    let dtype = graph.dtype_of(start);
    let counts = graph.add(Iota { len }, &[])?;
    let mut widen = |x: InsId| graph.cast(x, dtype.arithmetic());
    let (counts, start, step) = (widen(counts)?, widen(start)?, widen(step)?);
    let steps = graph.elementwise(Binary::Mul, &[counts, step])?;
    let values = graph.elementwise(Binary::Add, &[steps, start])?;
    graph.cast(values, dtype)
}

/// How many of `start`, `start + step`, … come before `end`, for a step of either sign.
fn step_count(start: &Dim, end: &Dim, step: &Dim) -> Dim {
    let distance = step.is_positive().choose(end - start, start - end);
    distance.greater(&Dim::ZERO).div_ceil(&step.greater(&-step))
}

/// `start`, `start + delta`, … while before `limit`. Each has one element, and all one type.
pub fn range(graph: &mut GraphBuilder, [start, limit, delta]: [InsId; 3]) -> Result<InsId> {
    let (start, limit, delta) =
        (graph.reshape(start, &[])?, graph.reshape(limit, &[])?, graph.reshape(delta, &[])?);
    let dtype = graph.dtype_of(start);
    let mut known = Vec::new();
    if !dtype.is_float() {
        for bound in [start, limit, delta] {
            known.extend(graph.known_sizes(bound)?.into_iter().flatten());
        }
    }
    if let [first, end, step] = known.as_slice() {
        graph.require(step.greater(&-step), "delta must not be 0", &[])?;
        return progression(graph, start, delta, step_count(first, end, step));
    }
    let moves = graph.cast(delta, DType::Bool)?;
    graph.require_all(moves, "delta must not be 0")?;
    // Integers are subtracted exactly before they are rounded to doubles.
    let wide = if dtype.is_float() { DType::F64 } else { DType::I64 };
    let (first, end) = (graph.cast(start, wide)?, graph.cast(limit, wide)?);
    let distance = graph.sub(end, first)?;
    let (distance, step) = (graph.cast(distance, DType::F64)?, graph.cast(delta, DType::F64)?);
    let steps = graph.div(distance, step)?;
    let steps = graph.add(Unary::Ceil, &[steps])?;
    let len = graph.count(steps, &SIZE_LIMIT.into())?.greater(&Dim::ZERO);
    progression(graph, start, delta, len)
}

/// Python's `x[start:end:step]` on one axis.
pub fn slice_axis(
    graph: &mut GraphBuilder,
    x: InsId,
    axis: usize,
    [start, end]: [Dim; 2],
    step: Dim,
) -> Result<InsId> {
    graph.require(step.greater(&-&step), "a step is 0", &[])?;
    let (len, axes) = (graph.dims_of(x)[axis].clone(), vec![axis as i64]);
    let thinned = |graph: &mut GraphBuilder, x: InsId, step: i64| match step {
        1 => Ok(x),
        _ => graph.add(Step { axes: axes.clone(), steps: vec![step] }, &[x]),
    };
    if let Some(step @ 1..) = step.as_const() {
        let range = graph.add(Slice::of_axis(axis, start, end), &[x])?;
        return thinned(graph, range, step);
    }
    // Going backwards, the bounds are clamped to one place lower: the end may be -1, before the first element.
    let backwards = (-&step).is_positive();
    let resolve = |bound: &Dim, lowest: Dim| {
        let bound = bound.greater(&(-&len - 1));
        (&bound + &len * (-&bound).is_positive()).greater(&lowest).lesser(&(&len - &backwards))
    };
    let (start, end) = (resolve(&start, Dim::ZERO), resolve(&end, -&backwards));
    if let Some(step) = step.as_const() {
        let range = graph.add(Slice::of_axis(axis, end + 1, start + 1), &[x])?;
        let reversed = graph.add(Reverse { axes: axes.clone() }, &[range])?;
        return thinned(graph, reversed, step.saturating_neg());
    }
    let step = step.greater(&(-&len - 1)).lesser(&(&len + 1));
    let count = step_count(&start, &end, &step);
    let (start, step) = (graph.sizes_tensor(vec![start], &[])?, graph.sizes_tensor(vec![step], &[])?);
    let indices = progression(graph, start, step, count)?;
    graph.add(Gather { axis: axis as i64 }, &[x, indices])
}
