//! Rotary position embedding.

use migraphx_ir::{Builder, Dim, InsId, Result, Unary};

use crate::builder::{GraphBuilder, Shorthand};

/// `x` [B, H, S, D] with pairs of its first features turned by `cos` and `sin`, which are [B or 1, S, pairs].
pub fn rotate(
    graph: &mut GraphBuilder,
    x: InsId,
    [cos, sin]: [InsId; 2],
    interleaved: bool,
) -> Result<InsId> {
    let ([batch, heads, length, width], [_, _, pairs]) =
        (graph.dims(x, "the input")?, graph.dims(cos, "the angles")?);
    let (turned, two) = (&pairs * 2, Dim::from(2));
    let (front, rest) = (graph.slice(x, 3, 0, &turned)?, graph.slice(x, 3, &turned, width)?);
    let (axis, inner) = if interleaved { (4, [&pairs, &two]) } else { (3, [&two, &pairs]) };
    let paired = graph
        .widen(front)
        .and_then(|front| graph.shaped(front, &[&batch, &heads, &length, inner[0], inner[1]]))?;
    let (a, b) = (graph.slice(paired, axis, 0, 1)?, graph.slice(paired, axis, 1, 2)?);
    let mut spread =
        |angles: InsId| graph.unsqueeze(angles, 1).and_then(|angles| graph.cast(angles, graph.dtype_of(a)));
    let (cos, sin) = (spread(cos)?, spread(sin)?);
    // The columns of each rotation's matrix are shared by all heads and layers, and leave one pass over `x`.
    let negated = graph.add(Unary::Neg, &[sin])?;
    let columns = [graph.stack(&[cos, sin], axis)?, graph.stack(&[negated, cos], axis)?];
    let (first, second) = (graph.mul(a, columns[0])?, graph.mul(b, columns[1])?);
    let front =
        graph.plus(first, second).and_then(|front| graph.reshape(front, &[batch, heads, length, turned]))?;
    let front = graph.cast(front, graph.dtype_of(x))?;
    graph.concat(&[front, rest], 3)
}
