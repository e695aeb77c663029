//! Normalisations, and the values that they keep for each channel.

use migraphx_ir::op::{Broadcast, Pooling};
use migraphx_ir::{Binary, Builder, Dim, InsId, Reduction, Result, Unary, ensure};

use crate::builder::{GraphBuilder, Shorthand};

/// The vector `values`, one for each channel, with the type and sizes of `like`.
pub fn per_channel(graph: &mut GraphBuilder, values: InsId, like: InsId) -> Result<InsId> {
    let values = graph.cast(values, graph.dtype_of(like))?;
    // A vector is a batch with a single channel, unless there is a value for each of its elements.
    if graph.rank_of(like) == 1 {
        return graph.broadcast(values, &graph.dims_of(like));
    }
    graph.add(Broadcast { axis: 1, out_lens: graph.dims_of(like), ..Broadcast::default() }, &[values])
}

/// `x` plus a `bias` for each channel, if there is one.
pub fn add_bias(graph: &mut GraphBuilder, x: InsId, bias: Option<InsId>) -> Result<InsId> {
    let Some(bias) = bias else { return Ok(x) };
    let bias = per_channel(graph, bias, x)?;
    graph.plus(x, bias)
}

/// `x` times a `scale` and plus a `bias` for each channel.
pub fn scale_channels(graph: &mut GraphBuilder, x: InsId, scale: InsId, bias: InsId) -> Result<InsId> {
    let (scale, bias) = (per_channel(graph, scale, x)?, per_channel(graph, bias, x)?);
    graph.affine(x, scale, bias)
}

/// The mean and variance of `x` over `axes`, which stay with length 1.
pub fn moments(graph: &mut GraphBuilder, x: InsId, axes: &[usize]) -> Result<[InsId; 2]> {
    let mean = graph.reduce(Reduction::Mean, x, axes)?;
    let squares = graph.elementwise(Binary::SqDiff, &[x, mean])?;
    Ok([mean, graph.reduce(Reduction::Mean, squares, axes)?])
}

/// Batch normalization with given statistics. All four have a value for each channel.
pub struct BatchNorm {
    pub scale: InsId,
    pub bias: InsId,
    pub mean: InsId,
    pub variance: InsId,
    pub epsilon: f64,
}

impl BatchNorm {
    /// The normalised `x` [N, C, …].
    pub fn apply(&self, graph: &mut GraphBuilder, x: InsId) -> Result<InsId> {
        let wide = graph.widen(x)?;
        let dtype = graph.dtype_of(wide);
        let (scale, variance) = (graph.cast(self.scale, dtype)?, graph.cast(self.variance, dtype)?);
        let inverse =
            graph.plus(variance, self.epsilon).and_then(|padded| graph.add(Unary::Rsqrt, &[padded]))?;
        let scale = graph.add(Binary::Mul, &[scale, inverse])?;
        // Subtracting the mean first keeps the digits of data that lies far from zero.
        let mean = per_channel(graph, self.mean, wide)?;
        let centered = graph.sub(wide, mean)?;
        let y = scale_channels(graph, centered, scale, self.bias)?;
        graph.cast(y, graph.dtype_of(x))
    }
}

/// (x - mean) / (deviation + epsilon), over `axes`.
pub fn mean_variance_norm(graph: &mut GraphBuilder, x: InsId, axes: &[usize], epsilon: f64) -> Result<InsId> {
    let wide = graph.widen(x)?;
    let [mean, variance] = moments(graph, wide, axes)?;
    let deviation = graph.add(Unary::Sqrt, &[variance]).and_then(|root| graph.plus(root, epsilon))?;
    let y = graph.sub(wide, mean).and_then(|centered| graph.div(centered, deviation))?;
    graph.cast(y, graph.dtype_of(x))
}

/// Local response normalization: x / (bias + alpha · the mean of x² over `size` channels) ^ beta.
pub struct Lrn {
    pub size: usize,
    pub alpha: f64,
    pub beta: f64,
    pub bias: f64,
}

impl Lrn {
    /// The normalised `x` [N, C, …].
    pub fn apply(&self, graph: &mut GraphBuilder, x: InsId) -> Result<InsId> {
        let (wide, dims) = (graph.widen(x)?, graph.dims_of(x));
        ensure!(dims.len() >= 2, "the input needs a channel axis");
        ensure!(self.size > 0, "size must be positive");
        // The channels become the one spatial axis that is pooled, and the pixels become channels.
        let squares = graph.mul(wide, wide)?;
        let squares = graph.shaped(squares, &[&dims[0], &dims[1], &Dim::ONE, &Dim::product(&dims[2..])])?;
        let squares = graph.transpose(squares, &[0, 3, 1, 2])?;
        let window = Pooling {
            lengths: vec![self.size, 1],
            padding: vec![(self.size - 1) / 2, 0, self.size / 2, 0],
            count_include_pad: true,
            ..Pooling::default()
        };
        let means = graph
            .add(window, &[squares])
            .and_then(|means| graph.transpose(means, &[0, 2, 3, 1]))
            .and_then(|means| graph.reshape(means, &dims))?;
        let base = graph.affine(means, self.alpha, self.bias)?;
        let y = graph.pow(base, self.beta).and_then(|divisor| graph.div(wide, divisor))?;
        graph.cast(y, graph.dtype_of(x))
    }
}
