//! Moving between floats and quantized values.

use migraphx_ir::op::resolve_axis;
use migraphx_ir::{Builder, DType, InsId, Result, Unary, ensure};

use super::shape::repeat_each;
use crate::builder::{GraphBuilder, Shorthand};

/// Which elements share a scale or a zero point, where there is more than one.
pub struct Granularity {
    /// The axis along which they differ.
    pub axis: i64,
    /// How many neighbours on that axis share one. With 0, each whole slice has one.
    pub block_size: usize,
}

impl Granularity {
    /// The scale or zero point `parameter`, made to broadcast with `x`.
    pub fn align(&self, graph: &mut GraphBuilder, parameter: InsId, x: InsId) -> Result<InsId> {
        if graph.shape_of(parameter).elements().is(1) {
            return graph.reshape(parameter, &[]);
        }
        let rank = graph.rank_of(x);
        let axis = resolve_axis(self.axis, rank)?;
        if self.block_size == 0 {
            graph.dims::<1>(parameter, "a scale or zero point for each slice")?;
            return graph.unsqueeze_trailing(parameter, rank - 1 - axis);
        }
        ensure!(graph.rank_of(parameter) == rank, "a scale or zero point for blocks needs the input's rank");
        let covered = &graph.dims_of(parameter)[axis] * self.block_size;
        let repeated = repeat_each(graph, parameter, axis, &covered)?;
        graph.slice(repeated, axis, 0, &graph.dims_of(x)[axis])
    }
}

/// The float `x` as `dtype`: rounded to even and moved by `zero`. Integers always saturate, and floats if asked.
pub fn round_to(
    graph: &mut GraphBuilder,
    x: InsId,
    zero: Option<InsId>,
    dtype: DType,
    saturate: bool,
) -> Result<InsId> {
    let mut value = graph.widen(x)?;
    if !dtype.is_float() {
        value = graph.add(Unary::Nearbyint, &[value])?;
    }
    if let Some(zero) = zero {
        value = graph.cast(zero, graph.dtype_of(value)).and_then(|zero| graph.plus(value, zero))?;
    }
    if dtype.is_float() && saturate {
        value = graph.clamp(value, -dtype.max_finite(), dtype.max_finite())?;
    }
    graph.cast(value, dtype)
}

/// `x - zero` as `dtype`.
pub fn centered(graph: &mut GraphBuilder, x: InsId, zero: Option<InsId>, dtype: DType) -> Result<InsId> {
    let x = graph.cast(x, dtype)?;
    let Some(zero) = zero else { return Ok(x) };
    let zero = graph.cast(zero, dtype)?;
    graph.sub(x, zero)
}
