//! Operators that sort, select and scatter, some with sizes that the data decides.

use migraphx_ir::op::{
    ArgMax, GatherElements, NonMaxSuppression, NonZero, ScatterElements, ScatterNd, TopK, resolve_axis,
};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Op, Reduction, Result, ensure};

use super::normalization::along_axis;
use super::{Node, Outputs, Table, one};
use crate::builder::{Frontend, Shorthand};
use crate::composite;

fn top_k(node: &mut Node) -> Outputs {
    let k = match node.input_instead_of("k", 1)? {
        Some(k) => node.length(k)?,
        None => node.required_int("k")?.into(),
    };
    let op = TopK { k, axis: node.int("axis", -1)?, largest: node.flag("largest", true)? };
    Ok(node.members::<2>(op, &[node.input(0)?])?.into())
}

/// The indices [rank, count] of the elements of `x` that are not zero.
fn non_zero(node: &mut Node, x: InsId) -> Result<InsId> {
    let flags = node.cast(x, DType::Bool)?;
    let (padded, ones) = (node.add(NonZero, &[flags])?, node.cast(flags, DType::I64)?);
    let count = node.reduce_squeezed(Reduction::Sum, ones, &Vec::from_iter(0..node.rank_of(x)))?;
    let count = node.count(count, &node.shape_of(x).elements())?;
    node.slice(padded, 1, 0, count)
}

fn compress(node: &mut Node) -> Outputs {
    let (x, axis) = (node.input(0)?, node.optional_int("axis")?);
    let (x, axis) = composite::along_optional_axis(node.graph(), x, axis)?;
    let condition = node
        .flatten(node.input(1)?)
        .and_then(|condition| node.slice(condition, 0, 0, &node.dims_of(x)[axis]))?;
    let kept = non_zero(node, condition).and_then(|kept| node.select(kept, 0, 0))?;
    one(node.gather(x, axis, kept))
}

fn unique(node: &mut Node) -> Outputs {
    let (x, axis, sorted) = (node.input(0)?, node.optional_int("axis")?, node.flag("sorted", true)?);
    composite::unique(node.graph(), x, axis, sorted)
}

fn suppress(node: &mut Node) -> Outputs {
    let given = |node: &Node, index: usize| {
        node.optional_input(index).filter(|&input| !node.shape_of(input).elements().is(0))
    };
    let limit = given(node, 2).map_or(Ok(Dim::ZERO), |limit| node.size(limit))?;
    let overlap = given(node, 3).map_or_else(|| node.scalar(DType::F32, 0.0), Ok)?;
    let operands =
        Vec::from_iter([node.input(0)?, node.input(1)?, overlap].into_iter().chain(given(node, 4)));
    let [selected, number] = node.members(
        NonMaxSuppression { center_point_box: node.flag("center_point_box", false)?, limit },
        &operands,
    )?;
    let number = node.count(number, &node.dims_of(selected)[0])?;
    one(node.slice(selected, 0, 0, number))
}

fn scatter(node: &mut Node, operator: fn(&Node, Option<Binary>) -> Result<Op>) -> Outputs {
    let (data, indices, updates) = (node.input(0)?, node.input(1)?, node.input(2)?);
    if node.text("reduction", "")? != "mean" {
        let [add, mul, min, max] = [Binary::Add, Binary::Mul, Binary::Min, Binary::Max].map(Some);
        let combine = node
            .choice("reduction", &[("none", None), ("add", add), ("mul", mul), ("min", min), ("max", max)])?;
        return one(node.add(operator(node, combine)?, &[data, indices, updates]));
    }
    let (dtype, add) = (node.dtype_of(data), operator(node, Some(Binary::Add))?);
    let wide = if dtype.is_float() {
        DType::F64
    } else if dtype == DType::U64 {
        dtype
    } else {
        DType::I64
    };
    let (data, updates) = (node.cast(data, wide)?, node.cast(updates, wide)?);
    let ones = [node.filled_like(data, 1)?, indices, node.filled_like(updates, 1)?];
    let (mut sums, counts) = (node.add(add.clone(), &[data, indices, updates])?, node.add(add, &ones)?);
    if !dtype.is_float() {
        // Integer means round down.
        sums = node.modulo(sums, counts).and_then(|rest| node.sub(sums, rest))?;
    }
    one(node.div(sums, counts).and_then(|means| node.cast(means, dtype)))
}

fn scatter_elements(node: &mut Node) -> Outputs {
    scatter(node, |node, combine| {
        Ok(ScatterElements { combine, axis: node.int("axis", 0)?, skip_out_of_bounds: false }.into())
    })
}

fn one_hot(node: &mut Node) -> Outputs {
    let (indices, values, axis) = (node.input(0)?, node.input(2)?, node.int("axis", -1)?);
    let depth = node.length(node.input(1)?)?;
    node.require(depth.clone(), "depth must be positive", std::slice::from_ref(&depth))?;
    one(composite::one_hot(node.graph(), indices, &depth, values, axis))
}

fn hardmax(node: &mut Node, x: InsId, axis: usize) -> Result<InsId> {
    let best = node
        .add(ArgMax { axis: axis as i64, select_last_index: false }, &[x])
        .and_then(|best| node.select(best, axis, 0))?;
    let hot = node.one_hot_mask(best, axis, &node.dims_of(x)[axis])?;
    node.cast(hot, node.dtype_of(x))
}

fn reverse_sequence(node: &mut Node) -> Outputs {
    let (x, dims) = (node.input(0)?, node.dims_of(node.input(0)?));
    let (batch, time) = (
        resolve_axis(node.int("batch_axis", 1)?, dims.len())?,
        resolve_axis(node.int("time_axis", 0)?, dims.len())?,
    );
    ensure!(batch != time, "batch_axis and time_axis must differ");
    let lengths = node
        .cast(node.input(1)?, DType::I64)
        .and_then(|lengths| node.unsqueeze_trailing(lengths, dims.len() - 1 - batch))?;
    let step = node.iota(DType::I64, &dims[time], dims.len() - 1 - time)?;
    let (within, mirrored) =
        (node.less(step, lengths)?, node.sub(lengths, step).and_then(|after| node.sub(after, 1.0))?);
    let source = node.where_(within, mirrored, step).and_then(|source| node.broadcast(source, &dims))?;
    one(node.add(GatherElements { axis: time as i64 }, &[x, source]))
}

pub(super) const TABLE: Table = &[
    ("Compress", compress),
    ("Hardmax", |n| along_axis(n, hardmax)),
    ("NonMaxSuppression", suppress),
    ("NonZero", |n| one(non_zero(n, n.input(0)?))),
    ("OneHot", one_hot),
    ("ReverseSequence", reverse_sequence),
    ("Scatter", scatter_elements),
    ("ScatterElements", scatter_elements),
    ("ScatterND", |n| scatter(n, |_, combine| Ok(ScatterNd { combine }.into()))),
    ("TopK", top_k),
    ("Unique", unique),
];
