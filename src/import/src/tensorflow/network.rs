//! The layers that work on images.

use migraphx_ir::op::{Convolution, PaddingMode, Pooling, PoolingMode};
use migraphx_ir::{Builder, Dim, InsId, Result, bail, ensure, error};

use super::{Node, Outputs, Table, one};
use crate::builder::Shorthand;
use crate::composite::{BatchNorm, add_bias};

/// `layer` applied to input 0 with its channels second. The transposes between layers cancel later.
fn channels_first(node: &mut Node, layer: fn(&mut Node, InsId) -> Result<InsId>) -> Outputs {
    let x = node.input(0)?;
    one(node.channels_first(x, node.is_channels_last(), layer))
}

/// The entries for height and width of a list attribute that has `each` for each of four axes.
fn spatial(node: &Node, name: &str, each: usize, default: usize) -> Result<Vec<usize>> {
    let (list, first) = (node.ints(name), if node.is_channels_last() { 1 } else { 2 });
    if list.is_empty() {
        return Ok(vec![default; 2 * each]);
    }
    let others_neutral = list
        .iter()
        .enumerate()
        .all(|(at, &value)| (first..first + 2).contains(&(at / each)) || value == default as i64);
    ensure!(
        list.len() == 4 * each && others_neutral,
        "{name} = {list:?} must cover four axes, and act only on height and width"
    );
    list[first * each..][..2 * each]
        .iter()
        .map(|&value| usize::try_from(value).map_err(|_| error!(Invalid, "{name} is negative")))
        .collect()
}

fn padding(node: &Node) -> Result<(Vec<usize>, PaddingMode)> {
    let pairs = spatial(node, "explicit_paddings", 2, 0)?;
    match node.text("padding").unwrap_or(b"VALID") {
        b"SAME" => Ok((vec![0; 4], PaddingMode::SameUpper)),
        b"VALID" | b"EXPLICIT" => Ok(([0, 2, 1, 3].map(|at| pairs[at]).into(), PaddingMode::Explicit)),
        other => bail!(Invalid, "padding \"{}\" is not known", String::from_utf8_lossy(other)),
    }
}

/// Convolves with `filters` [height, width, channels of a group, all outputs].
fn convolve(node: &mut Node, x: InsId, filters: InsId) -> Result<InsId> {
    let ([_, channels, ..], [.., depth, _]) =
        (node.dims::<4>(x, "the input")?, node.dims::<4>(filters, "the filter")?);
    let ((padding, padding_mode), group) =
        (padding(node)?, channels.div_floor(&depth).as_usize().unwrap_or(1));
    let op = Convolution {
        padding,
        stride: spatial(node, "strides", 1, 1)?,
        dilation: spatial(node, "dilations", 1, 1)?,
        group,
        padding_mode,
    };
    node.transpose(filters, &[3, 2, 0, 1]).and_then(|w| node.add(op, &[x, w]))
}

fn depthwise(node: &mut Node, x: InsId) -> Result<InsId> {
    let [height, width, channels, multiplier] = node.dims(node.input(1)?, "the filter")?;
    let filters = node.reshape(node.input(1)?, &[height, width, Dim::ONE, channels * multiplier])?;
    convolve(node, x, filters)
}

fn pool(node: &mut Node, x: InsId, mode: PoolingMode) -> Result<InsId> {
    let ((padding, padding_mode), stride, lengths) =
        (padding(node)?, spatial(node, "strides", 1, 1)?, spatial(node, "ksize", 1, 1)?);
    node.add(Pooling { mode, padding, padding_mode, stride, lengths, ..Pooling::default() }, &[x])
}

fn batch_norm(node: &mut Node, input: InsId) -> Result<InsId> {
    if node.flag("is_training") {
        bail!(Unsupported, "is_training is not supported; freeze the graph for inference");
    }
    let layer = BatchNorm {
        scale: node.input(1)?,
        bias: node.input(2)?,
        mean: node.input(3)?,
        variance: node.input(4)?,
        epsilon: node.float("epsilon", 1e-4),
    };
    layer.apply(node.graph, input)
}

pub(super) const TABLE: Table = &[
    ("AvgPool", |n| channels_first(n, |n, x| pool(n, x, PoolingMode::Average))),
    ("BiasAdd", |n| channels_first(n, |n, x| n.input(1).and_then(|bias| add_bias(n.graph, x, Some(bias))))),
    ("Conv2D", |n| channels_first(n, |n, x| convolve(n, x, n.input(1)?))),
    ("DepthwiseConv2dNative", |n| channels_first(n, depthwise)),
    ("FusedBatchNorm", |n| channels_first(n, batch_norm)),
    ("FusedBatchNormV3", |n| channels_first(n, batch_norm)),
    ("MaxPool", |n| channels_first(n, |n, x| pool(n, x, PoolingMode::Max))),
];
