//! Sequences and optionals.

use migraphx_ir::op::{PrefixScanSum, resolve_axis};
use migraphx_ir::{Builder, DType, Dim, InsId, Reduction, Result, bail, ensure};

use super::{Node, Outputs, Table, one};
use crate::builder::aggregate::{Aggregate, Packed};
use crate::builder::control::{Iteration, repeat};
use crate::builder::{Frontend, Shorthand};
use crate::onnx::proto::TypeProto;
use crate::onnx::tensor::element_type;

/// A longer sequence is packed, rather than an instruction being added for each of its tensors.
const LISTED: usize = 4096;

fn give(node: &mut Node, aggregate: Aggregate) -> Outputs {
    one(node.graph().add_aggregate(aggregate))
}

fn length(node: &mut Node, sequence: InsId) -> Result<Dim> {
    match node.graph().aggregate(sequence).cloned() {
        Some(Aggregate::List(_, items)) => Ok(items.len().into()),
        _ => Ok(node.graph().packed(sequence)?.len(node.graph())),
    }
}

/// Input `index` as a position counted from the front, which may be up to `beyond` past the last tensor.
fn position(node: &mut Node, sequence: InsId, index: usize, beyond: i64) -> Result<Dim> {
    let len = length(node, sequence)?;
    let Some(given) = node.optional_input(index) else { return Ok(len + (beyond - 1)) };
    let given = node.size(given)?;
    let position = &given + &len * (-&given).is_positive();
    let inside = (&position + 1).lesser(&(&len + beyond - &position));
    node.require(inside, "the position must be inside the sequence", &[given])?;
    Ok(position)
}

/// The tensors of `sequence` with `position` as an index, if both are known now.
fn listed(node: &mut Node, sequence: InsId, position: &Dim) -> Option<(DType, Vec<InsId>, usize)> {
    let Aggregate::List(dtype, items) = node.graph().aggregate(sequence)?.clone() else { return None };
    Some((dtype, items, position.as_usize()?))
}

fn element(node: &mut Node, sequence: InsId, at: &Dim) -> Result<InsId> {
    match listed(node, sequence, at) {
        Some((_, items, at)) if at < items.len() => Ok(items[at]),
        _ => node.graph().packed(sequence)?.at(node.graph(), at),
    }
}

fn inserted(node: &mut Node, sequence: InsId, x: InsId, at: &Dim) -> Result<InsId> {
    ensure!(node.graph().aggregate(x).is_none(), "only tensors can be put in a sequence");
    if let Some((dtype, mut items, at)) = listed(node, sequence, at) {
        ensure!(node.dtype_of(x) == dtype, "a {} tensor cannot join a sequence of {dtype}", node.dtype_of(x));
        items.insert(at, x);
        return node.graph().add_aggregate(Aggregate::List(dtype, items));
    }
    let (dtype, graph) = (node.dtype_of(x), node.graph());
    let (packed, new) = (graph.packed(sequence)?, Packed::of(graph, dtype, &[x])?);
    let parts = match *at == packed.len(graph) {
        true => vec![packed, new],
        false => packed.split_at(graph, at).map(|[before, after]| vec![before, new, after])?,
    };
    let concatenated = Packed::chained(graph, &parts)?;
    graph.add_aggregate(Aggregate::Packed(concatenated))
}

fn erase(node: &mut Node) -> Outputs {
    let sequence = node.input(0)?;
    let at = position(node, sequence, 1, 0)?;
    ensure!(!length(node, sequence)?.is(0), "the sequence is empty");
    if let Some((dtype, mut items, at)) = listed(node, sequence, &at) {
        items.remove(at);
        return give(node, Aggregate::List(dtype, items));
    }
    let graph = node.graph();
    let packed = graph.packed(sequence)?;
    let ([before, _], [_, after]) = (packed.split_at(graph, &at)?, packed.split_at(graph, &(at + 1))?);
    let concatenated = Packed::chained(graph, &[before, after])?;
    give(node, Aggregate::Packed(concatenated))
}

fn construct(node: &mut Node) -> Outputs {
    let items = node.all_inputs()?;
    let dtype = node.dtype_of(items[0]);
    let fits = items
        .iter()
        .all(|&item| node.dtype_of(item) == dtype && node.importer.graph.aggregate(item).is_none());
    ensure!(fits, "the inputs must be tensors of one type");
    give(node, Aggregate::List(dtype, items))
}

fn concat(node: &mut Node) -> Outputs {
    let (sequence, new_axis) = (node.input(0)?, node.flag("new_axis", false)?);
    let crate::builder::aggregate::Kind::Sequence { rank: Some(rank) } = node.graph().kind_of(sequence)
    else {
        bail!(Invalid, "needs a sequence that is not empty");
    };
    let axis = resolve_axis(node.required_int("axis")?, rank + usize::from(new_axis))?;
    one(match (listed(node, sequence, &Dim::ZERO), new_axis) {
        (Some((_, items, _)), true) => node.stack(&items, axis),
        (Some((_, items, _)), false) => node.concat(&items, axis),
        (None, true) => node.graph().packed(sequence)?.stacked(node.graph(), axis),
        (None, false) => node.graph().packed(sequence)?.concatenated(node.graph(), axis),
    })
}

/// The sequences that `make(node, position)` gives the tensors of, for `count` positions.
fn tabulate(
    node: &mut Node,
    count: &Dim,
    dtypes: &[DType],
    make: &mut dyn FnMut(&mut Node, Dim) -> Outputs,
) -> Outputs {
    let mut append = |node: &mut Node, position: Dim, sequences: &[InsId]| -> Outputs {
        let tensors = make(node, position)?;
        ensure!(
            tensors.len() == sequences.len(),
            "expected {} tensors, not {}",
            sequences.len(),
            tensors.len()
        );
        let extend =
            |(&sequence, x)| length(node, sequence).and_then(|end| inserted(node, sequence, x, &end));
        sequences.iter().zip(tensors).map(extend).collect()
    };
    let empty = dtypes
        .iter()
        .map(|&dtype| node.graph().add_aggregate(Aggregate::List(dtype, Vec::new())))
        .collect::<Outputs>()?;
    if let Some(count @ ..=LISTED) = count.as_usize()
        && node.graph().may_unroll()
    {
        return (0..count).try_fold(empty, |sequences, position| append(node, position.into(), &sequences));
    }
    let limits = [node.size_value(count, DType::I64)?, node.scalar(DType::Bool, 1)?];
    repeat(node, limits, None, &empty, &mut |node, number, _, sequences| {
        let position = node.count(number, count)?;
        Ok(Iteration { condition: None, carried: append(node, position, sequences)?, scanned: Vec::new() })
    })
}

fn split(node: &mut Node) -> Outputs {
    let x = node.input(0)?;
    let (axis, given, dtype) = (node.axis(x, 0)?, node.optional_input(1), node.dtype_of(x));
    let (len, whole) = (node.dims_of(x)[axis].clone(), node.graph().scoped(x));
    if let Some(lengths) = given.filter(|&given| node.rank_of(given) > 0) {
        let [count] = node.dims(lengths, "split")?;
        let ends = node.add(PrefixScanSum::default(), &[lengths])?;
        let starts = node.sub(ends, lengths)?;
        let total = node.reduce_squeezed(Reduction::Sum, lengths, &[0])?;
        let are_lengths = node.greater(lengths, -1.0)?;
        node.require_all(are_lengths, "the pieces' sizes must be 0 or more")?;
        let total = node.size(total)?;
        node.require(
            total.is_equal(&len),
            "the pieces' sizes must add up to the length of the axis",
            &[total],
        )?;
        let bounds = node.stack(&[starts, ends], 1)?;
        let bounds = node.graph().scoped(bounds);
        return tabulate(node, &count, &[dtype], &mut |node, position| {
            let (x, bounds) = (node.graph().reach(whole)?, node.graph().reach(bounds)?);
            let pair = node.select(bounds, 0, position)?;
            let pair = node.sizes(pair)?;
            one(node.slice(x, axis, &pair[0], &pair[1]))
        });
    }
    let chunk = given.map_or(Ok(Dim::ONE), |chunk| node.size(chunk))?;
    node.require(chunk.clone(), "split must be positive", std::slice::from_ref(&chunk))?;
    let squeezed = given.is_none() && !node.flag("keepdims", true)?;
    tabulate(node, &len.div_ceil(&chunk), &[dtype], &mut |node, position| {
        let x = node.graph().reach(whole)?;
        one(if squeezed {
            node.select(x, axis, position)
        } else {
            node.slice(x, axis, &position * &chunk, (position + 1) * &chunk)
        })
    })
}

fn map(node: &mut Node) -> Outputs {
    let (body, inputs) = (node.subgraph("body")?, node.all_inputs()?);
    let count = length(node, inputs[0])?;
    let declared =
        |output: &crate::onnx::proto::ValueInfoProto| output.r#type.as_ref()?.tensor_type.as_ref()?.elem_type;
    let dtypes = body
        .output
        .iter()
        .map(|output| element_type(declared(output).unwrap_or(0).into()))
        .collect::<Result<Vec<_>>>()?;
    let inputs = Vec::from_iter(inputs.into_iter().map(|input| node.graph().scoped(input)));
    tabulate(node, &count, &dtypes, &mut |node, position| {
        let argument = |&input| {
            let input = node.graph().reach(input)?;
            if node.graph().aggregate(input).is_some() { element(node, input, &position) } else { Ok(input) }
        };
        let arguments = inputs.iter().map(argument).collect::<Outputs>()?;
        node.importer.add_subgraph(body, &arguments)
    })
}

/// A value of `declared` type to stand where an optional has none.
fn placeholder(node: &mut Node, declared: Option<&TypeProto>) -> Result<InsId> {
    let tensor_of = |declared: Option<&TypeProto>| declared.and_then(|declared| declared.tensor_type.clone());
    if let Some(tensor) = tensor_of(declared) {
        let dims =
            tensor.shape.iter().flat_map(|shape| &shape.dim).map(|dim| Dim::from(dim.dim_value().max(0)));
        return node.full(element_type(tensor.elem_type().into())?, &Vec::from_iter(dims), 0.0);
    }
    let member = declared.and_then(|declared| declared.sequence_type.as_ref()?.elem_type.as_deref());
    let Some(tensor) = tensor_of(member) else {
        bail!(Invalid, "the type must be a tensor or a sequence of tensors")
    };
    node.graph().add_aggregate(Aggregate::List(element_type(tensor.elem_type().into())?, Vec::new()))
}

fn optional(node: &mut Node) -> Outputs {
    let (given, declared) =
        (node.optional_input(0), node.attribute("type").and_then(|attribute| attribute.tp.as_ref()));
    let value = given.map_or_else(|| placeholder(node, declared), Ok)?;
    let present = node.scalar(DType::Bool, i64::from(given.is_some()))?;
    give(node, Aggregate::Optional { present, value })
}

fn has_element(node: &mut Node) -> Outputs {
    let given = node.optional_input(0);
    match given.and_then(|given| node.graph().aggregate(given)) {
        Some(&Aggregate::Optional { present, .. }) => Ok(vec![present]),
        _ => one(node.scalar(DType::Bool, i64::from(given.is_some()))),
    }
}

fn get_element(node: &mut Node) -> Outputs {
    let given = node.input(0)?;
    match node.graph().aggregate(given) {
        Some(&Aggregate::Optional { present, value }) => {
            node.require_all(present, "the optional is empty")?;
            Ok(vec![value])
        }
        _ => Ok(vec![given]),
    }
}

pub(super) const TABLE: Table = &[
    ("ConcatFromSequence", concat),
    ("Optional", optional),
    ("OptionalGetElement", get_element),
    ("OptionalHasElement", has_element),
    ("SequenceAt", |n| one(position(n, n.input(0)?, 1, 0).and_then(|at| element(n, n.input(0)?, &at)))),
    ("SequenceConstruct", construct),
    ("SequenceEmpty", |n| give(n, Aggregate::List(element_type(n.int("dtype", 1)?)?, Vec::new()))),
    ("SequenceErase", erase),
    ("SequenceInsert", |n| {
        one(position(n, n.input(0)?, 2, 1).and_then(|at| inserted(n, n.input(0)?, n.input(1)?, &at)))
    }),
    ("SequenceLength", |n| one(length(n, n.input(0)?).and_then(|len| n.size_value(len, DType::I64)))),
    ("SequenceMap", map),
    ("SplitToSequence", split),
];
