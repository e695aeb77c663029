//! Reductions, searches and running totals.

use migraphx_ir::op::{ArgMax, ArgMin, PrefixScan, PrefixScanSum, ScanKind, Squeeze, Where};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Op, Reduction, Result, Unary};

use super::{Node, Outputs, Table, one};
use crate::builder::Frontend;
use crate::composite::Axes;

/// Reduces `x` over `axes`, keeping them with length 1.
type Reducer = fn(&mut Node, InsId, &[usize]) -> Result<InsId>;

fn reduce_with(node: &mut Node, reducer: Reducer) -> Outputs {
    let x = node.input(0)?;
    let dims = node.dims_of(x);
    let listed = node.sizes_from("axes", 1)?.filter(|axes| !axes.is_empty());
    let unlisted = if node.flag("noop_with_empty_axes", false)? { 0 } else { dims.len() };
    let axes = Axes::or_leading(node.graph(), listed, unlisted, dims.len())?;
    let kept: Vec<Dim> =
        dims.iter().enumerate().map(|(axis, dim)| axes.contains(axis).choose(1, dim)).collect();
    let y = match axes.fixed() {
        Some(fixed) => reducer(node, x, &fixed)?,
        None => {
            // Each axis becomes a kept one and a reduced one, of which one has length 1.
            let pair = |axis: usize| [kept[axis].clone(), axes.contains(axis).choose(&dims[axis], 1)];
            let paired = node.reshape(x, &Vec::from_iter((0..dims.len()).flat_map(pair)))?;
            reducer(node, paired, &Vec::from_iter((1..2 * dims.len()).step_by(2)))?
        }
    };
    let dims = if node.flag("keepdims", true)? { kept } else { axes.removed_from(node.graph(), &dims)? };
    one(node.reshape(y, &dims))
}

/// `after(sum(before(x)))`, in float where the terms could overflow a narrow one.
fn summed(node: &mut Node, x: InsId, axes: &[usize], square: bool, after: Option<Unary>) -> Result<InsId> {
    let mut terms = node.cast(x, node.dtype_of(x).arithmetic())?;
    if square {
        terms = node.add(Binary::Mul, &[terms, terms])?;
    }
    let sum = node.reduce(Reduction::Sum, terms, axes)?;
    let y = after.map_or(Ok(sum), |function| node.add(function, &[sum]))?;
    node.cast(y, node.dtype_of(x))
}

fn l1(node: &mut Node, x: InsId, axes: &[usize]) -> Result<InsId> {
    let magnitudes = node.add(Unary::Abs, &[x])?;
    node.reduce(Reduction::Sum, magnitudes, axes)
}

fn log_sum_exp(node: &mut Node, input: InsId, axes: &[usize]) -> Result<InsId> {
    let dtype = node.dtype_of(input);
    let x = node.cast(input, if dtype.is_float() { dtype.arithmetic() } else { DType::F64 })?;
    let largest = node.reduce(Reduction::Max, x, axes)?;
    let (infinite, zero) = (node.add(Unary::IsInf, &[largest])?, node.filled_like(largest, 0.0)?);
    let shift = node.add(Where, &[infinite, zero, largest])?;
    let shifted = node.elementwise(Binary::Sub, &[x, shift])?;
    let powers = node.add(Unary::Exp, &[shifted])?;
    let log_sum = summed(node, powers, axes, false, Some(Unary::Log))?;
    let y = node.add(Binary::Add, &[log_sum, shift])?;
    node.cast(y, dtype)
}

fn search(node: &mut Node, op: fn(i64, bool) -> Op) -> Outputs {
    let axis = node.int("axis", 0)?;
    let index = node.add(op(axis, node.flag("select_last_index", false)?), &[node.input(0)?])?;
    one(if node.flag("keepdims", true)? {
        Ok(index)
    } else {
        node.add(Squeeze { axes: vec![axis] }, &[index])
    })
}

/// Running totals along the axis that input 1 gives; with `kind`, other than sums.
fn cumulative(node: &mut Node, kind: Option<ScanKind>) -> Outputs {
    let x = node.input(0)?;
    let axis = if kind == Some(ScanKind::LogSumExp) {
        node.int("axis", 0)?.into()
    } else {
        node.size(node.input(1)?)?
    };
    let (dims, exclusive, reverse) =
        (node.dims_of(x), node.flag("exclusive", false)?, node.flag("reverse", false)?);
    let along = |axis: i64| -> Op {
        let scan = PrefixScanSum { axis, exclusive, reverse };
        kind.map_or(scan.clone().into(), |kind| PrefixScan { scan, kind }.into())
    };
    if let Some(axis) = axis.as_const() {
        return one(node.add(along(axis), &[x]));
    }
    // With the axes around the chosen one merged, it is always the middle one of three.
    let merged = Axes::new(node.graph(), &[axis], dims.len())?.around(node.graph(), &dims)?;
    let merged = node.reshape(x, &merged)?;
    one(node.add(along(1), &[merged]).and_then(|totals| node.reshape(totals, &dims)))
}

pub(super) const TABLE: Table = &[
    ("ArgMax", |n| search(n, |axis, select_last_index| ArgMax { axis, select_last_index }.into())),
    ("ArgMin", |n| search(n, |axis, select_last_index| ArgMin { axis, select_last_index }.into())),
    ("CumProd", |n| cumulative(n, Some(ScanKind::Product))),
    ("CumSum", |n| cumulative(n, None)),
    ("LogCumSumExp", |n| cumulative(n, Some(ScanKind::LogSumExp))),
    ("ReduceL1", |n| reduce_with(n, l1)),
    ("ReduceL2", |n| reduce_with(n, |n, x, axes| summed(n, x, axes, true, Some(Unary::Sqrt)))),
    ("ReduceLogSum", |n| reduce_with(n, |n, x, axes| summed(n, x, axes, false, Some(Unary::Log)))),
    ("ReduceLogSumExp", |n| reduce_with(n, log_sum_exp)),
    ("ReduceMax", |n| reduce_with(n, |n, x, axes| n.reduce(Reduction::Max, x, axes))),
    ("ReduceMean", |n| reduce_with(n, |n, x, axes| n.reduce(Reduction::Mean, x, axes))),
    ("ReduceMin", |n| reduce_with(n, |n, x, axes| n.reduce(Reduction::Min, x, axes))),
    ("ReduceProd", |n| reduce_with(n, |n, x, axes| n.reduce(Reduction::Prod, x, axes))),
    ("ReduceSum", |n| reduce_with(n, |n, x, axes| n.reduce(Reduction::Sum, x, axes))),
    ("ReduceSumSquare", |n| reduce_with(n, |n, x, axes| summed(n, x, axes, true, None))),
];
