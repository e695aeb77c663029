//! The general matrix product.

use migraphx_ir::{Builder, DType, InsId, Result};

use crate::builder::{GraphBuilder, Shorthand};

/// alpha · A × B + beta · C.
pub struct Gemm {
    pub alpha: f64,
    pub beta: f64,
    pub transpose_a: bool,
    pub transpose_b: bool,
}

impl Gemm {
    /// The result for the matrix `b`, and a `c` that broadcasts to it.
    pub fn apply(&self, graph: &mut GraphBuilder, a: InsId, b: InsId, c: Option<InsId>) -> Result<InsId> {
        let Self { alpha, beta, transpose_a, transpose_b } = *self;
        graph.dims::<2>(b, "B")?;
        let a = if transpose_a && graph.rank_of(a) > 1 { graph.transpose_matrices(a)? } else { a };
        let product = if transpose_b { graph.matmul_transposed(a, b)? } else { graph.matmul(a, b)? };
        let dtype = graph.dtype_of(product);
        let has_own_factors = dtype.is_float() || (alpha.fract() == 0.0 && beta.fract() == 0.0);
        let scaled = |graph: &mut GraphBuilder, x: InsId, scale: f64| {
            let x = graph.cast(x, if has_own_factors { dtype } else { DType::F64 })?;
            if scale == 1.0 { Ok(x) } else { graph.mul(x, scale) }
        };
        let mut y = scaled(graph, product, alpha)?;
        if let Some(c) = c.filter(|_| beta != 0.0) {
            let c = scaled(graph, c, beta)?;
            let c = graph.broadcast(c, &graph.dims_of(y))?;
            y = graph.plus(y, c)?;
        }
        graph.cast(y, dtype)
    }
}
