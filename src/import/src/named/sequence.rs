//! Recurrent operators, and those that serve attention over a cache.

use migraphx_ir::op::GatherElements;
use migraphx_ir::{Builder, DType, Dim, InsId, Result, Value, bail, ensure};

use super::catalog::Kind::{self, Flag, Float, Int, Operators, Text, Word};
use super::catalog::Strides::{LikeInput, Standard};
use super::catalog::{Row, row};
use super::site::{Held, Outcome, Site, one};
use crate::builder::{Frontend, Shorthand};
use crate::composite::{self, Activation, Cell, Direction, Recurrent};

fn recurrent(site: &mut Site) -> Outcome {
    // MIGraphX has the attributes `clip` and `input_forget`, but gives them no effect.
    let (cell, most_inputs) = match site.operation.name.as_str() {
        "rnn" => (Cell::Rnn, 6),
        "gru" => (Cell::Gru { linear_before_reset: site.flag("linear_before_reset") }, 6),
        _ => (Cell::Lstm { input_forget: false }, 8),
    };
    site.takes(3..=most_inputs)?;
    let mut activations = Vec::new();
    for function in site.list("actv_func") {
        let Value::Operation(function) = function else { return Err(function.is_not("an operator")) };
        let alpha =
            if let Some(&Value::Float(alpha)) = function.get("alpha") { Some(alpha as f32) } else { None };
        activations.push(Activation::by_name(&function.name.replace('_', ""), alpha, None)?);
    }
    let layer = Recurrent {
        cell,
        direction: site.choice("direction", Direction::NAMES)?,
        activations,
        clip: None,
        hidden_size: site.optional_int("hidden_size"),
        batch_first: false,
    };
    let mut inputs = [None; 8];
    for (index, input) in inputs.iter_mut().enumerate() {
        *input = site.optional_input(index)?;
    }
    let results = layer.apply(site.graph(), &inputs)?;
    let states = results[1..].iter().map(|&state| site.graph().scoped(state)).collect();
    site.lowerer.last_states.insert(site.entry, states);
    Ok(Held::Tensor(results[0]))
}

/// `rnn_last_hs_output` and `rnn_last_cell_output`.
fn last_state(site: &mut Site) -> Outcome {
    let ([y], producer) = (site.inputs()?, site.producer(0)?);
    let (index, producers) = if site.operation.name.contains("cell") {
        (1, &["lstm"][..])
    } else {
        (0, &["lstm", "gru", "rnn"][..])
    };
    ensure!(producers.contains(&producer.action.name()), "its input must be one of {producers:?} itself");
    match site.lowerer.last_states.get(&std::ptr::from_ref(producer)).map(|states| states[index]) {
        Some(state) => one(site.graph().reach(state)),
        None if site.lowerer.infers => one(site.full(site.dtype_of(y), &site.dims_of(y)[1..], 0.0)),
        None => bail!(Internal, "the recurrent instruction has not been expanded"),
    }
}

/// The inputs (x, lengths), the latter as int64 with `trailing` more axes.
fn with_lengths(site: &mut Site, trailing: usize) -> Result<[InsId; 2]> {
    let (x, lengths) = (site.input(0)?, site.input(1)?);
    let lengths = site.flatten(lengths).and_then(|lengths| site.cast(lengths, DType::I64))?;
    Ok([x, site.unsqueeze_trailing(lengths, trailing)?])
}

/// The elements of `x` at `places` on `axis`, which are broadcast to `dims` and kept inside the axis.
fn at_places(site: &mut Site, x: InsId, axis: usize, places: InsId, dims: &[Dim]) -> Result<InsId> {
    let places = site
        .clamp(places, 0.0, &site.dims_of(x)[axis] - 1)
        .and_then(|places| site.broadcast(places, dims))?;
    site.add(GatherElements { axis: axis as i64 }, &[x, places])
}

/// Whether each direction of a result [T, directions, B, hidden] ran backwards.
fn runs_backwards(site: &mut Site, directions: &Dim) -> Result<InsId> {
    let first_backwards = if site.int("direction")? == 1 { 0.0 } else { 1.0 };
    site.iota(DType::I64, directions, 2).and_then(|index| site.greater(index, first_backwards - 1.0))
}

fn last_output(site: &mut Site) -> Outcome {
    let [y, lengths] = with_lengths(site, 1)?;
    let [_, directions, batch, hidden] = site.dims(y, "the input")?;
    let (backwards, last) = (runs_backwards(site, &directions)?, site.sub(lengths, 1.0)?);
    let steps = site.where_(backwards, 0.0, last)?;
    one(at_places(site, y, 0, steps, &[Dim::ONE, directions, batch, hidden])
        .and_then(|y| site.select(y, 0, 0)))
}

fn shift_sequence(site: &mut Site) -> Outcome {
    let [x, lengths] = with_lengths(site, 1)?;
    let dims: [Dim; 3] = site.dims(x, "the input")?;
    let slack = site.sub(&dims[0], lengths)?;
    let source = site.iota(DType::I64, &dims[0], 2).and_then(|step| site.sub(step, slack))?;
    let (early, moved) = (site.less(source, 0.0)?, at_places(site, x, 0, source, &dims)?);
    one(site.where_(early, 0.0, moved))
}

fn shift_output(site: &mut Site) -> Outcome {
    let [y, lengths] = with_lengths(site, 1)?;
    let dims: [Dim; 4] = site.dims(y, "the input")?;
    let (step, slack) = (site.iota(DType::I64, &dims[0], 3)?, site.sub(&dims[0], lengths)?);
    let shift = runs_backwards(site, &dims[1]).and_then(|backwards| site.where_(backwards, slack, 0.0))?;
    let moved = site.plus(step, shift).and_then(|source| at_places(site, y, 0, source, &dims))?;
    one(site.less(step, lengths).and_then(|within| site.where_(within, moved, 0.0)))
}

/// Where each sequence's new steps start: at its length if there is one step, and else at 0.
fn first_positions(site: &mut Site, lengths: InsId, steps: &Dim) -> Result<InsId> {
    site.mul(lengths, steps.is_equal(&Dim::ONE))
}

fn rotary_embedding(site: &mut Site) -> Outcome {
    let ([_, _, cos, sin], [qkv, lengths]) = (site.inputs()?, with_lengths(site, 1)?);
    let [_, heads, steps, _] = site.dims(qkv, "qkv")?;
    let (first, step) = (first_positions(site, lengths, &steps)?, site.iota(DType::I64, &steps, 0)?);
    let (positions, turning) =
        (site.plus(first, step)?, Dim::from(site.int("num_heads")?) + site.int("kv_num_heads")?);
    let (turned, kept) = (site.slice(qkv, 1, 0, &turning)?, site.slice(qkv, 1, &turning, &heads)?);
    let (angles, interleaved) =
        ([site.gather(cos, 0, positions)?, site.gather(sin, 0, positions)?], site.flag("interleaved"));
    let turned = composite::rotate(site.graph(), turned, angles, interleaved)?;
    one(site.concat(&[turned, kept], 1))
}

fn concat_past_present(site: &mut Site) -> Outcome {
    let ([_, _, cache], [new, lengths]) = (site.inputs()?, with_lengths(site, 3)?);
    let ([_, _, steps, _], dims) = (site.dims(new, "the new steps")?, site.dims::<4>(cache, "the cache")?);
    let first = first_positions(site, lengths, &steps)?;
    let source = site.iota(DType::I64, &dims[2], 1).and_then(|place| site.sub(place, first))?;
    let is_new = site.clamp(source, 0.0, steps - 1).and_then(|inside| site.equal(inside, source))?;
    one(at_places(site, new, 2, source, &dims).and_then(|moved| site.where_(is_new, moved, cache)))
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
