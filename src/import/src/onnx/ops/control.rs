//! If, Loop and Scan.

use migraphx_ir::op::{Reverse, resolve_axis};
use migraphx_ir::{Builder, DType, Dim, ErrorKind, InsId, Result, bail, ensure};

use super::{Node, Outputs, Table};
use crate::builder::control::{Iteration, Mismatch, repeat, scan, try_branch};
use crate::builder::{Frontend, Shorthand};
use crate::onnx::proto::{GraphProto, ValueInfoProto};

fn choose(node: &mut Node) -> Outputs {
    let condition = node.input(0)?;
    let mut build = |node: &mut Node, taken: bool| {
        let graph = node.subgraph(if taken { "then_branch" } else { "else_branch" })?;
        node.importer.add_subgraph(graph, &[])
    };
    // Where only one branch can be kept, it is built in place, and a run that needs the other fails.
    let (kept, why) = match try_branch(node, condition, &mut build)? {
        Ok(results) => return Ok(results),
        Err(Mismatch::Fails(failed, error)) if error.kind() == ErrorKind::Invalid => {
            (!failed, format!("the run takes a branch that does not fit the sizes: {error}"))
        }
        Err(Mismatch::Fails(_, error)) => return Err(error),
        Err(Mismatch::Ranks([first, second])) => {
            let kept = node.importer.ranks.choose(node.proto, 0);
            let (assumed, other) = if kept { (first, second) } else { (second, first) };
            (
                kept,
                format!(
                    "the run takes the branch whose results have ranks {other:?}, but the model was read for {assumed:?}"
                ),
            )
        }
    };
    let flag = node.cast(condition, DType::Bool)?;
    let is_true = node.count(flag, &Dim::ONE)?;
    node.assume(if kept { is_true } else { Dim::ONE - is_true }, &why, &[])?;
    build(node, kept)
}

/// Whether the body's condition output is its condition input, or the constant true.
fn keeps_condition(node: &mut Node, given: InsId, received: InsId) -> Result<bool> {
    Ok(given == received || node.constant_scalar(given)?.is_some_and(|value| value.to_f64() != 0.0))
}

/// The node's trip count, within the bounds that the caller has chosen.
fn trip_count(node: &mut Node) -> Result<Option<InsId>> {
    let options = node.importer.options;
    match (node.optional_input(0), options.loop_iteration_limit) {
        (Some(given), Some(limit)) => node.with_constant(migraphx_ir::Binary::Min, given, limit).map(Some),
        (Some(given), _) => Ok(Some(given)),
        (None, limit) => {
            let count = options.default_loop_iterations.into_iter().chain(limit).min();
            count.map(|count| node.scalar(DType::I64, count)).transpose()
        }
    }
}

/// The scalar `x` with as many axes as the body's `input` declares.
fn with_declared_rank(node: &mut Node, x: InsId, input: Option<&ValueInfoProto>) -> Result<InsId> {
    let declared = input.and_then(|input| input.r#type.as_ref()?.tensor_type.as_ref()?.shape.as_ref());
    node.reshape(x, &vec![Dim::ONE; declared.map_or(0, |shape| shape.dim.len())])
}

fn run_loop(node: &mut Node) -> Outputs {
    let body = node.subgraph("body")?;
    let initial = (2..node.input_count()).map(|index| node.input(index)).collect::<Result<Vec<_>>>()?;
    let (limit, start) = (trip_count(node)?, node.optional_input(1));
    let mut scalar = |given: Option<InsId>, dtype: DType, default: i64| match given {
        Some(given) => node.reshape(given, &[]).and_then(|given| node.cast(given, dtype)),
        None => node.scalar(dtype, default),
    };
    let limits = [scalar(limit, DType::I64, i64::MAX)?, scalar(start, DType::Bool, 1)?];
    let starts = node.constant_scalar(limits[1])?.is_some_and(|value| value.to_f64() != 0.0);
    let trips =
        node.graph().known_sizes(limits[0])?.filter(|_| starts).map(|trips| trips[0].greater(&Dim::ZERO));

    repeat(node, limits, trips, &initial, &mut |node, number, going, carried| {
        let number = with_declared_rank(node, number, body.input.first())?;
        let going = with_declared_rank(node, going, body.input.get(1))?;
        let mut outputs = node.importer.add_subgraph(body, &[&[number, going], carried].concat())?;
        ensure!(
            outputs.len() > carried.len(),
            "the body must give a condition and {} carried values",
            carried.len()
        );
        let scanned = outputs.split_off(1 + carried.len());
        // The specification ignores the body's condition if the node has none. Every runtime obeys it.
        let ends_early = !keeps_condition(node, outputs[0], going)?;
        ensure!(
            ends_early || limit.is_some() || start.is_some(),
            "with neither a trip count nor a condition, the loop never ends"
        );
        Ok(Iteration { condition: ends_early.then_some(outputs[0]), carried: outputs.split_off(1), scanned })
    })
}

fn reversed_if(node: &mut Node, x: InsId, directions: &str, index: usize) -> Result<InsId> {
    match node.ints(directions)?.and_then(|directions| directions.get(index)) {
        Some(1..) => node.add(Reverse { axes: vec![0] }, &[x]),
        _ => Ok(x),
    }
}

fn scan_rows(node: &mut Node, body: &GraphProto, initial: &[InsId], sequences: &[InsId]) -> Outputs {
    scan(node, initial, sequences, &mut |node, carried, rows| {
        let mut outputs = node.importer.add_subgraph(body, &[carried, rows].concat())?;
        ensure!(outputs.len() >= carried.len(), "the body must give {} carried values", carried.len());
        let scanned = outputs.split_off(carried.len());
        Ok((outputs, scanned))
    })
}

fn run_scan(node: &mut Node) -> Outputs {
    let (body, scanned) = (node.subgraph("body")?, node.positive("num_scan_inputs")?);
    let first = usize::from(node.opset < 9);
    let inputs = (first..node.input_count()).map(|index| node.input(index)).collect::<Result<Vec<_>>>()?;
    let Some(carried) = inputs.len().checked_sub(scanned) else {
        bail!(Invalid, "there are not {scanned} inputs to scan")
    };
    let other_opsets: &[&str] = match node.opset {
        ..9 => &["scan_input_axes", "scan_input_directions", "scan_output_axes", "scan_output_directions"],
        _ => &["directions"],
    };
    if let Some(name) = other_opsets.iter().find(|name| node.attribute(name).is_some()) {
        bail!(Invalid, "attribute {name} does not exist in opset {}", node.opset);
    }
    if node.opset < 9 {
        return scan_batches(node, body, &inputs, carried);
    }
    let axis = |node: &Node, axes: &str, index: usize, x: InsId| {
        resolve_axis(node.ints(axes)?.and_then(|axes| axes.get(index).copied()).unwrap_or(0), node.rank_of(x))
    };
    let mut sequences = Vec::new();
    for (index, &x) in inputs[carried..].iter().enumerate() {
        let rows = node.move_axis(x, axis(node, "scan_input_axes", index, x)?, 0)?;
        sequences.push(reversed_if(node, rows, "scan_input_directions", index)?);
    }
    let mut outputs = scan_rows(node, body, &inputs[..carried], &sequences)?;
    for (index, stack) in outputs[carried..].iter_mut().enumerate() {
        let rows = reversed_if(node, *stack, "scan_output_directions", index)?;
        *stack = node.move_axis(rows, 0, axis(node, "scan_output_axes", index, rows)?)?;
    }
    Ok(outputs)
}

/// Opset 8's Scan: every input has a batch axis in front, and each batch its own length.
fn scan_batches(node: &mut Node, body: &GraphProto, inputs: &[InsId], carried: usize) -> Outputs {
    let all: Vec<InsId> = inputs.iter().copied().chain(node.optional_input(0)).collect();
    scan(node, &[], &all, &mut |node, _, rows| {
        let longest = node.dims_of(rows[carried]).first().cloned().unwrap_or(Dim::ZERO);
        let length = rows.get(inputs.len()).map_or(Ok(longest.clone()), |&length| node.length(length))?;
        node.require(&longest - &length + 1, "a sequence must fit its input", std::slice::from_ref(&length))?;
        let mut sequences = Vec::new();
        for (index, &x) in rows[carried..inputs.len()].iter().enumerate() {
            let used = node.slice(x, 0, 0, &length)?;
            sequences.push(reversed_if(node, used, "directions", index)?);
        }
        let mut outputs = scan_rows(node, body, &rows[..carried], &sequences)?;
        for stack in &mut outputs[carried..] {
            *stack = node.pad_axis(*stack, 0, [Dim::ZERO, &longest - &node.dims_of(*stack)[0]], 0.0)?;
        }
        Ok((Vec::new(), outputs))
    })
}

pub(super) const TABLE: Table = &[("If", choose), ("Loop", run_loop), ("Scan", run_scan)];
