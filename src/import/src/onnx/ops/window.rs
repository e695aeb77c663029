//! Convolution and pooling.

use migraphx_ir::op::{Convolution, PaddingMode, Pooling, PoolingIndices, PoolingMode, Slice};
use migraphx_ir::{Binary, Builder, Dim, InsId, Reduction, Result, Unary, bail, ensure, error};

use super::{Node, Outputs, Table, one};
use crate::builder::Frontend;
use crate::composite::{self, ConvTranspose};

/// The attributes that place windows.
pub(super) struct Placement {
    /// All beginnings, then all ends.
    pub padding: Vec<usize>,
    pub padding_mode: PaddingMode,
    pub stride: Vec<usize>,
    pub dilation: Vec<usize>,
}

fn spatial_axes(node: &Node, x: InsId) -> Result<usize> {
    ensure!(
        node.rank_of(x) >= 3,
        "the input needs batch, channel and spatial axes, not {:?}",
        node.dims_of(x)
    );
    Ok(node.rank_of(x) - 2)
}

pub(super) fn placement(node: &Node, axes: usize) -> Result<Placement> {
    let list = |name: &str, default: Vec<usize>| -> Result<Vec<usize>> {
        let values = node.counts(name)?.filter(|values| !values.is_empty()).unwrap_or(default.clone());
        ensure!(values.len() == default.len(), "{name} needs {} values, not {}", default.len(), values.len());
        Ok(values)
    };
    let none = vec![0; 2 * axes];
    let (padding, padding_mode) = match node.text("auto_pad", "NOTSET")? {
        "NOTSET" | "" => (list("pads", none)?, PaddingMode::Explicit),
        "VALID" => (none, PaddingMode::Explicit),
        "SAME_UPPER" => (none, PaddingMode::SameUpper),
        "SAME_LOWER" => (none, PaddingMode::SameLower),
        other => bail!(Invalid, "auto_pad \"{other}\" is not known"),
    };
    Ok(Placement {
        padding,
        padding_mode,
        stride: list("strides", vec![1; axes])?,
        dilation: list("dilations", vec![1; axes])?,
    })
}

/// The convolution of `x` that the node's attributes describe.
pub(super) fn convolution_of(node: &Node, x: InsId) -> Result<Convolution> {
    let Placement { padding, padding_mode, stride, dilation } = placement(node, spatial_axes(node, x)?)?;
    let group = if node.attribute("group").is_some() { node.positive("group")? } else { 1 };
    Ok(Convolution { padding, stride, dilation, group, padding_mode })
}

/// `y` plus input `index`, a bias for each channel, if there is one.
pub(super) fn with_bias(node: &mut Node, y: InsId, index: usize) -> Result<InsId> {
    let bias = node.optional_input(index);
    composite::add_bias(node.graph(), y, bias)
}

pub(super) fn conv(node: &mut Node) -> Outputs {
    let (x, w) = (node.input(0)?, node.input(1)?);
    let y = node.add(convolution_of(node, x)?, &[x, w])?;
    if let Some(stated) = node.counts("kernel_shape")?.filter(|stated| !stated.is_empty()) {
        let kernel = &node.dims_of(w)[2..];
        let agree =
            stated.len() == kernel.len() && kernel.iter().zip(&stated).all(|(a, &b)| a.may_equal(&b.into()));
        ensure!(agree, "kernel_shape {stated:?} is not the weights' {kernel:?}");
    }
    one(with_bias(node, y, 2))
}

fn conv_transpose(node: &mut Node) -> Outputs {
    let (x, w) = (node.input(0)?, node.input(1)?);
    let options = ConvTranspose {
        convolution: convolution_of(node, x)?,
        output_padding: node.counts("output_padding")?.unwrap_or_default(),
        output_shape: node.counts("output_shape")?.unwrap_or_default(),
    };
    let y = options.apply(node.graph(), x, w)?;
    one(with_bias(node, y, 2))
}

pub(super) fn pool(node: &mut Node, x: InsId, mode: PoolingMode) -> Outputs {
    let Placement { padding, padding_mode, stride, dilation } = placement(node, spatial_axes(node, x)?)?;
    let pooling = Pooling {
        mode,
        padding,
        padding_mode,
        stride,
        lengths: node
            .counts("kernel_shape")?
            .ok_or_else(|| error!(Invalid, "attribute kernel_shape is missing"))?,
        dilations: dilation,
        ceil_mode: node.flag("ceil_mode", false)?,
        count_include_pad: node.flag("count_include_pad", false)?,
        lp_order: norm_order(node)?.ceil() as i64,
        dyn_global: false,
    };
    // Rounding up may not add a window that starts in the end padding.
    let mut kept = Slice::default();
    for (index, axis) in pooling.symbolic_window(&node.shape_of(x))?.into_iter().enumerate() {
        let starting_inside = (axis.input + axis.pad_begin).div_ceil(&axis.stride.into());
        if pooling.ceil_mode && !axis.output.never_exceeds(&starting_inside) {
            kept.axes.push(index as i64 + 2);
            kept.starts.push(Dim::ZERO);
            kept.ends.push(starting_inside.greater(&(axis.output - 1)));
        }
    }
    let mut results = vec![node.add(pooling.clone(), &[x])?];
    if mode == PoolingMode::Max && node.wants_output(1) {
        results.push(
            node.add(PoolingIndices { pooling, column_major: node.flag("storage_order", false)? }, &[x])?,
        );
    }
    results
        .into_iter()
        .map(|y| if kept.axes.is_empty() { Ok(y) } else { node.add(kept.clone(), &[y]) })
        .collect()
}

/// The attribute `p`, which is a float in opset 1 and an integer later.
fn norm_order(node: &Node) -> Result<f64> {
    let is_float = node.attribute("p").is_some_and(|order| order.f.is_some());
    let order = if is_float { node.float("p", 2.0)? } else { node.int("p", 2)? as f64 };
    ensure!(order > 0.0, "p = {order} is not positive");
    Ok(order)
}

fn lp_pool(node: &mut Node) -> Outputs {
    let (x, order) = (node.input(0)?, norm_order(node)?);
    if order.fract() == 0.0 {
        return pool(node, x, PoolingMode::LpNorm);
    }
    // The IR's norm has a whole order q. With r = p / q, the p-norm of x is the q-norm of |x|^r, to the power 1 / r.
    let exponent = order / order.ceil();
    let magnitudes = node.add(Unary::Abs, &[x])?;
    let powers = node.with_constant(Binary::Pow, magnitudes, exponent)?;
    let norms = pool(node, powers, PoolingMode::LpNorm)?[0];
    one(node.with_constant(Binary::Pow, norms, exponent.recip()))
}

fn over_space(node: &mut Node, kind: Reduction, x: InsId) -> Result<InsId> {
    node.reduce(kind, x, &Vec::from_iter(2..node.rank_of(x)))
}

fn global_lp_pool(node: &mut Node) -> Outputs {
    let order = norm_order(node)?;
    let magnitudes = node.add(Unary::Abs, &[node.input(0)?])?;
    let powers = node.with_constant(Binary::Pow, magnitudes, order)?;
    let sum = over_space(node, Reduction::Sum, powers)?;
    one(node.with_constant(Binary::Pow, sum, order.recip()))
}

pub(super) const TABLE: Table = &[
    ("AveragePool", |n| pool(n, n.input(0)?, PoolingMode::Average)),
    ("Conv", conv),
    ("ConvTranspose", conv_transpose),
    ("GlobalAveragePool", |n| one(over_space(n, Reduction::Mean, n.input(0)?))),
    ("GlobalLpPool", global_lp_pool),
    ("GlobalMaxPool", |n| one(over_space(n, Reduction::Max, n.input(0)?))),
    ("LpPool", lp_pool),
    ("MaxPool", |n| pool(n, n.input(0)?, PoolingMode::Max)),
];
