//! Operators that find or mark elements.

use migraphx_ir::op::{Unique, resolve_axis};
use migraphx_ir::{Builder, DType, Dim, InsId, Result};

use crate::builder::{Frontend, GraphBuilder, Shorthand};

/// `x` with its `axis` resolved, or without one flattened, with axis 0.
pub fn along_optional_axis(graph: &mut GraphBuilder, x: InsId, axis: Option<i64>) -> Result<(InsId, usize)> {
    match axis {
        Some(axis) => Ok((x, resolve_axis(axis, graph.rank_of(x))?)),
        None => Ok((graph.flatten(x)?, 0)),
    }
}

/// The distinct slices of `x` along `axis`, where each first occurs, which of them each slice is, and their counts.
pub fn unique(graph: &mut GraphBuilder, x: InsId, axis: Option<i64>, sorted: bool) -> Result<Vec<InsId>> {
    let (x, axis) = along_optional_axis(graph, x, axis)?;
    let rows = graph.move_axis(x, axis, 0)?;
    let dims = graph.dims_of(rows);
    let rows = graph.reshape(rows, &[dims[0].clone(), Dim::product(&dims[1..])])?;
    let [firsts, inverse, counts, number] = graph.members(Unique { sorted }, &[rows])?;
    let number = graph.count(number, &dims[0])?;
    let firsts = graph.slice(firsts, 0, 0, &number)?;
    Ok(vec![graph.gather(x, axis, firsts)?, firsts, inverse, graph.slice(counts, 0, 0, number)?])
}

/// Along a new `axis` of length `depth`: `values[1]` where `indices` point, and `values[0]` elsewhere.
pub fn one_hot(
    graph: &mut GraphBuilder,
    indices: InsId,
    depth: &Dim,
    values: InsId,
    axis: i64,
) -> Result<InsId> {
    let (indices, axis) = (graph.cast(indices, DType::I64)?, resolve_axis(axis, graph.rank_of(indices) + 1)?);
    let (is_negative, wrapped) = (graph.less(indices, 0.0)?, graph.plus(indices, depth)?);
    let indices = graph.where_(is_negative, wrapped, indices)?;
    let hot = graph.one_hot_mask(indices, axis, depth)?;
    let (off, on) = (graph.select(values, 0, 0)?, graph.select(values, 0, 1)?);
    graph.where_(hot, on, off)
}
