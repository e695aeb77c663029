//! Operators that change sizes, but not values.

use migraphx_ir::op::{Reshape, broadcast_dims};
use migraphx_ir::{Builder, Dim, InsId, Result, ensure};

use crate::builder::{Frontend, GraphBuilder, Shorthand};

/// `x` with sizes `dims`, of which one may be -1 for the rest. A 0 is an empty axis.
pub fn reshape(graph: &mut GraphBuilder, x: InsId, mut dims: Vec<Dim>) -> Result<InsId> {
    let (old, total) = (graph.dims_of(x), graph.shape_of(x).elements());
    graph.require_at_least(-1, &dims, "sizes must be -1 or more")?;
    let free = dims.iter().fold(Dim::ZERO, |count, dim| count + (-dim).is_positive());
    graph.require(Dim::from(2) - free, "at most one size may be -1", &dims)?;
    let asked = dims.clone();
    if dims.iter().any(|dim| dim.as_const().is_none() && dim.bounds().0 < 0) {
        // Which size is -1 shows only at run time.
        let magnitudes: Vec<Dim> = dims.iter().map(|dim| dim.greater(&-dim)).collect();
        let inferred = total.div_floor(&Dim::product(&magnitudes));
        dims =
            dims.iter().map(|dim| (-dim).is_positive().choose(&inferred, dim).greater(&Dim::ZERO)).collect();
    }
    let y = graph.add(Reshape { dims: dims.clone() }, &[x])?;
    // The IR's operator lets a 0 keep the input's size where the number of elements would otherwise differ.
    let new = graph.dims_of(y);
    let zeros_kept = dims.iter().zip(&new).all(|(asked, got)| !asked.is(0) || got.is(0));
    ensure!(zeros_kept, "{old:?} cannot be reshaped to {dims:?}");
    let keeps_count = Dim::product(&new).is_equal(&total);
    graph.require(keeps_count, "the new sizes must hold as many elements as the input", &asked)?;
    Ok(y)
}

/// `x` and the sizes `dims` broadcast together.
pub fn expand(graph: &mut GraphBuilder, x: InsId, dims: &[Dim]) -> Result<InsId> {
    let common = broadcast_dims(&graph.dims_of(x), dims)?;
    for (wanted, size) in dims.iter().rev().zip(common.iter().rev()) {
        let fits = wanted.is_equal(size) + wanted.is_equal(&Dim::ONE);
        graph.require(fits, "the sizes must broadcast with those of the input", dims)?;
    }
    graph.broadcast(x, &common)
}

/// `x` repeated along each axis as often as `repeats` says.
pub fn tile(graph: &mut GraphBuilder, mut x: InsId, repeats: &[Dim]) -> Result<InsId> {
    let rank = graph.rank_of(x);
    ensure!(repeats.len() == rank, "{} repeats do not match rank {rank}", repeats.len());
    graph.require_at_least(0, repeats, "repeats must be 0 or more")?;
    for (axis, count) in repeats.iter().enumerate().filter(|(_, count)| !count.is(1)) {
        let mut sizes = graph.dims_of(x);
        let spread = graph.unsqueeze(x, axis as i64)?;
        let copies = graph
            .broadcast(spread, &[&sizes[..axis], std::slice::from_ref(count), &sizes[axis..]].concat())?;
        sizes[axis] = &sizes[axis] * count;
        x = graph.reshape(copies, &sizes)?;
    }
    Ok(x)
}

/// `x` in pieces of `sizes` along `axis`.
pub fn split(graph: &mut GraphBuilder, x: InsId, axis: usize, sizes: &[Dim]) -> Result<Vec<InsId>> {
    let len = graph.dims_of(x)[axis].clone();
    let total = Dim::sum(sizes);
    graph.require_at_least(0, sizes, "the pieces' sizes must be 0 or more")?;
    graph.require(total.is_equal(&len), "the pieces' sizes must add up to the length of the axis", sizes)?;
    let mut start = Dim::ZERO;
    let mut pieces = Vec::new();
    for size in sizes {
        let end = &start + size;
        pieces.push(graph.slice(x, axis, start, &end)?);
        start = end;
    }
    Ok(pieces)
}

/// `x` with each element of `axis` repeated until there are `len`.
pub fn repeat_each(graph: &mut GraphBuilder, x: InsId, axis: usize, len: &Dim) -> Result<InsId> {
    let mut dims = graph.dims_of(x);
    if dims[axis] == *len {
        return Ok(x);
    }
    let spread = graph.unsqueeze(x, axis as i64 + 1)?;
    let copies = graph
        .broadcast(spread, &[&dims[..=axis], &[len.div_floor(&dims[axis])], &dims[axis + 1..]].concat())?;
    dims[axis] = len.clone();
    graph.reshape(copies, &dims)
}
