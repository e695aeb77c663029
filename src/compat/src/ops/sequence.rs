//! Recurrent operators, and those that serve attention over a cache.

use migraphx_import::builder::{Frontend, Shorthand};
use migraphx_import::composite::{self, Activation, Cell, Direction, Recurrent};
use migraphx_ir::op::GatherElements;
use migraphx_ir::{Builder, DType, Dim, InsId, Result, bail, ensure};

use super::Kind::{self, Flag, Float, Int, Operators, Text, Word};
use super::Strides::{LikeInput, Standard};
use super::node::{Lowered, Node, Outcome, one};
use super::{Row, row};
use crate::value::Value;

fn recurrent(node: &mut Node) -> Outcome {
    // MIGraphX has the attributes `clip` and `input_forget`, but gives them no effect.
    let (cell, most_inputs) = match node.operation.name.as_str() {
        "rnn" => (Cell::Rnn, 6),
        "gru" => (Cell::Gru { linear_before_reset: node.flag("linear_before_reset") }, 6),
        _ => (Cell::Lstm { input_forget: false }, 8),
    };
    node.takes(3..=most_inputs)?;
    let mut activations = Vec::new();
    for function in node.list("actv_func") {
        let Value::Operation(function) = function else { return Err(function.is_not("an operator")) };
        let alpha =
            if let Some(&Value::Float(alpha)) = function.get("alpha") { Some(alpha as f32) } else { None };
        activations.push(Activation::by_name(&function.name.replace('_', ""), alpha, None)?);
    }
    let layer = Recurrent {
        cell,
        direction: node.choice("direction", Direction::NAMES)?,
        activations,
        clip: None,
        hidden_size: node.optional_int("hidden_size"),
        batch_first: false,
    };
    let mut inputs = [None; 8];
    for (index, input) in inputs.iter_mut().enumerate() {
        *input = node.optional_input(index)?;
    }
    let results = layer.apply(node.graph(), &inputs)?;
    let states = results[1..].iter().map(|&state| node.graph().scoped(state)).collect();
    node.lowerer.last_states.insert(node.instruction, states);
    Ok(Lowered::Tensor(results[0]))
}

/// `rnn_last_hs_output` and `rnn_last_cell_output`.
fn last_state(node: &mut Node) -> Outcome {
    let ([y], producer) = (node.inputs()?, node.producer(0)?);
    let (index, producers) = if node.operation.name.contains("cell") {
        (1, &["lstm"][..])
    } else {
        (0, &["lstm", "gru", "rnn"][..])
    };
    ensure!(producers.contains(&producer.operator.name()), "its input must be one of {producers:?} itself");
    match node.lowerer.last_states.get(&std::ptr::from_ref(producer)).map(|states| states[index]) {
        Some(state) => one(node.graph().reach(state)),
        None if node.lowerer.infers => one(node.full(node.dtype_of(y), &node.dims_of(y)[1..], 0.0)),
        None => bail!(Internal, "the recurrent instruction has not been expanded"),
    }
}

/// The inputs (x, lengths), the latter as int64 with `trailing` more axes.
fn with_lengths(node: &mut Node, trailing: usize) -> Result<[InsId; 2]> {
    let (x, lengths) = (node.input(0)?, node.input(1)?);
    let lengths = node.flatten(lengths).and_then(|lengths| node.cast(lengths, DType::I64))?;
    Ok([x, node.unsqueeze_trailing(lengths, trailing)?])
}

/// The elements of `x` at `places` on `axis`, which are broadcast to `dims` and kept inside the axis.
fn at_places(node: &mut Node, x: InsId, axis: usize, places: InsId, dims: &[Dim]) -> Result<InsId> {
    let places = node
        .clamp(places, 0.0, &node.dims_of(x)[axis] - 1)
        .and_then(|places| node.broadcast(places, dims))?;
    node.add(GatherElements { axis: axis as i64 }, &[x, places])
}

/// Whether each direction of a result [T, directions, B, hidden] ran backwards.
fn runs_backwards(node: &mut Node, directions: &Dim) -> Result<InsId> {
    let first_backwards = if node.int("direction")? == 1 { 0.0 } else { 1.0 };
    node.iota(DType::I64, directions, 2).and_then(|index| node.greater(index, first_backwards - 1.0))
}

fn last_output(node: &mut Node) -> Outcome {
    let [y, lengths] = with_lengths(node, 1)?;
    let [_, directions, batch, hidden] = node.dims(y, "the input")?;
    let (backwards, last) = (runs_backwards(node, &directions)?, node.sub(lengths, 1.0)?);
    let steps = node.where_(backwards, 0.0, last)?;
    one(at_places(node, y, 0, steps, &[Dim::ONE, directions, batch, hidden])
        .and_then(|y| node.select(y, 0, 0)))
}

fn shift_sequence(node: &mut Node) -> Outcome {
    let [x, lengths] = with_lengths(node, 1)?;
    let dims: [Dim; 3] = node.dims(x, "the input")?;
    let slack = node.sub(&dims[0], lengths)?;
    let source = node.iota(DType::I64, &dims[0], 2).and_then(|step| node.sub(step, slack))?;
    let (early, moved) = (node.less(source, 0.0)?, at_places(node, x, 0, source, &dims)?);
    one(node.where_(early, 0.0, moved))
}

fn shift_output(node: &mut Node) -> Outcome {
    let [y, lengths] = with_lengths(node, 1)?;
    let dims: [Dim; 4] = node.dims(y, "the input")?;
    let (step, slack) = (node.iota(DType::I64, &dims[0], 3)?, node.sub(&dims[0], lengths)?);
    let shift = runs_backwards(node, &dims[1]).and_then(|backwards| node.where_(backwards, slack, 0.0))?;
    let moved = node.plus(step, shift).and_then(|source| at_places(node, y, 0, source, &dims))?;
    one(node.less(step, lengths).and_then(|within| node.where_(within, moved, 0.0)))
}

/// Where each sequence's new steps start: at its length if there is one step, and else at 0.
fn first_positions(node: &mut Node, lengths: InsId, steps: &Dim) -> Result<InsId> {
    node.mul(lengths, steps.is_equal(&Dim::ONE))
}

fn rotary_embedding(node: &mut Node) -> Outcome {
    let ([_, _, cos, sin], [qkv, lengths]) = (node.inputs()?, with_lengths(node, 1)?);
    let [_, heads, steps, _] = node.dims(qkv, "qkv")?;
    let (first, step) = (first_positions(node, lengths, &steps)?, node.iota(DType::I64, &steps, 0)?);
    let (positions, turning) =
        (node.plus(first, step)?, Dim::from(node.int("num_heads")?) + node.int("kv_num_heads")?);
    let (turned, kept) = (node.slice(qkv, 1, 0, &turning)?, node.slice(qkv, 1, &turning, &heads)?);
    let (angles, interleaved) =
        ([node.gather(cos, 0, positions)?, node.gather(sin, 0, positions)?], node.flag("interleaved"));
    let turned = composite::rotate(node.graph(), turned, angles, interleaved)?;
    one(node.concat(&[turned, kept], 1))
}

fn concat_past_present(node: &mut Node) -> Outcome {
    let ([_, _, cache], [new, lengths]) = (node.inputs()?, with_lengths(node, 3)?);
    let ([_, _, steps, _], dims) = (node.dims(new, "the new steps")?, node.dims::<4>(cache, "the cache")?);
    let first = first_positions(node, lengths, &steps)?;
    let source = node.iota(DType::I64, &dims[2], 1).and_then(|place| node.sub(place, first))?;
    let is_new = node.clamp(source, 0.0, steps - 1).and_then(|inside| node.equal(inside, source))?;
    one(at_places(node, new, 2, source, &dims).and_then(|moved| node.where_(is_new, moved, cache)))
}

const DIRECTION: (&str, Kind) = ("direction", Word(&["forward", "reverse", "bidirectional"]));
const HIDDEN: (&str, Kind) = ("hidden_size", Int(1));
const CLIP: (&str, Kind) = ("clip", Float(0.0));
const ROTARY: &[(&str, Kind)] =
    &[("num_heads", Int(1)), ("kv_num_heads", Int(1)), ("interleaved", Flag(false))];

pub(super) const ROWS: &[Row] = &[
    row("rnn", &[HIDDEN, ("actv_func", Operators(&["tanh", "tanh"])), DIRECTION, CLIP], recurrent, Standard),
    row(
        "gru",
        &[
            HIDDEN,
            ("actv_func", Operators(&["sigmoid", "tanh"])),
            DIRECTION,
            CLIP,
            ("linear_before_reset", Int(0)),
        ],
        recurrent,
        Standard,
    ),
    row(
        "lstm",
        &[
            HIDDEN,
            ("actv_func", Operators(&["sigmoid", "tanh", "tanh"])),
            DIRECTION,
            CLIP,
            ("input_forget", Int(0)),
        ],
        recurrent,
        Standard,
    ),
    row("rnn_last_hs_output rnn_last_cell_output", &[], last_state, Standard),
    row("rnn_var_sl_last_output", &[DIRECTION], last_output, Standard),
    row("rnn_var_sl_shift_sequence", &[], shift_sequence, LikeInput),
    row(
        "rnn_var_sl_shift_output",
        &[("output_name", Text("hidden_states")), DIRECTION],
        shift_output,
        LikeInput,
    ),
    row("gqa_rotary_embedding", ROTARY, rotary_embedding, LikeInput),
    row("concat_past_present", &[("kv_num_heads", Int(0))], concat_past_present, Standard),
];
