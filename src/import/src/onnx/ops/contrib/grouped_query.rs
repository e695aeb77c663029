//! GroupQueryAttention of the domain `com.microsoft`, which published language models use.

use migraphx_ir::op::{CachedAttention, LayerNorm};
use migraphx_ir::{Builder, DType, Dim, InsId, Result, ensure};

use super::attention::scale;
use super::refuse;
use crate::builder::{Frontend, Shorthand};
use crate::onnx::ops::attention::{Bias, Heads, merge_heads, split_heads};
use crate::onnx::ops::{Node, Outputs, Table};

/// The queries, keys and values as [B, H, S, D].
fn projections(node: &mut Node) -> Result<[InsId; 3]> {
    let (heads, shared) = (node.positive("num_heads")?, node.positive("kv_num_heads")?);
    let [q, k, v] = match node.optional_input(1) {
        Some(_) => [(0, heads), (1, shared), (2, shared)]
            .map(|(index, count)| split_heads(node, node.input(index)?, count)),
        None => {
            let all = split_heads(node, node.input(0)?, heads.saturating_add(2 * shared))?;
            [(0, heads), (heads, shared), (heads + shared, shared)]
                .map(|(start, count)| node.slice(all, 1, start, start + count))
        }
    };
    Ok([normalised(node, q?, 14, "q_norm_epsilon")?, normalised(node, k?, 15, "k_norm_epsilon")?, v?])
}

/// `x` after an RMS norm of each head with the weights at input `index`, if those are given.
fn normalised(node: &mut Node, x: InsId, index: usize, epsilon: &str) -> Result<InsId> {
    let Some(weights) = node.optional_input(index) else { return Ok(x) };
    let epsilon = node.float(epsilon, node.float("qk_norm_epsilon", 1e-6)? as f32)? as f32;
    let unit = node.add(LayerNorm { axes: vec![3], epsilon, center: false }, &[x])?;
    node.mul(unit, weights)
}

/// The cosines and the sines of tokens from `starts` [B, 1] on, as [`CachedAttention`] takes them for `q`.
fn angles(node: &mut Node, q: InsId, starts: InsId) -> Result<Vec<InsId>> {
    let [batch, _, queries, _] = node.dims(q, "the queries")?;
    let steps = node.iota(DType::I64, &queries, 0)?;
    let positions = node.optional_input(9).map_or_else(|| node.plus(starts, steps), Ok)?;
    let mut angles = Vec::new();
    for (index, name) in [(7, "cos_cache"), (8, "sin_cache")] {
        let [_, pairs] = node.dims(node.input(index)?, name)?;
        let rows = node.gather(node.input(index)?, 0, positions)?;
        let rows = node.cast(rows, node.dtype_of(q)).and_then(|rows| node.unsqueeze(rows, 2))?;
        angles.push(node.broadcast(rows, &[batch.clone(), queries.clone(), 2.into(), pairs])?);
    }
    Ok(angles)
}

fn grouped_query(node: &mut Node) -> Outputs {
    let quantized = [(12, "k_scale"), (13, "v_scale"), (16, "query_seqlens")];
    refuse(node, &quantized, &["qk_output", "sliding_window_cache", "kv_cache_bit_width"])?;
    let [q, k, v] = projections(node)?;
    let [_, heads, queries, _] = node.dims(q, "the queries")?;
    let longest = node.count(node.input(6)?, &i32::MAX.into())?;
    // Input 5 is each batch's last position. A first prompt starts at 0 however much of it is padding.
    let last = node
        .cast(node.input(5)?, DType::I64)
        .and_then(|last| node.reshape(last, &[Dim::from(-1), Dim::ONE]))?;
    let starts = node.sub(last, &queries - 1).and_then(|starts| node.maximum(starts, 0.0))?;
    let lengths = node.plus(last, 1.0)?;
    let [past_keys, past_values] = [(3, k), (4, v)]
        .map(|(index, new)| node.optional_input(index).map_or_else(|| node.slice(new, 2, 0, 0), Ok));
    let past = [past_keys?, past_values?];

    let rotary = node.flag("do_rotary", false)?;
    let mut learned = if rotary { angles(node, q, starts)? } else { Vec::new() };
    let sinks = match node.optional_input(11) {
        Some(sinks) => Some(node.cast(sinks, node.dtype_of(q))?),
        None if node.int("smooth_softmax", 0)? == 1 => Some(node.full(node.dtype_of(q), &[heads], 0.0)?),
        None => None,
    };
    learned.extend(sinks);
    let op = CachedAttention {
        capacity: node.dims::<4>(past[0], "the cache")?[2].greater(&longest),
        causal: node.flag("causal", true)?,
        window: usize::try_from(node.int("local_window_size", -1)?).unwrap_or(0),
        rotary,
        interleaved: node.flag("rotary_interleaved", false)?,
        sinks: sinks.is_some(),
        ..CachedAttention::default()
    };
    ensure!(op.causal || op.window == 0, "local_window_size needs causal = 1");
    let mut bias = Bias::new(node.dtype_of(q));
    if let Some(extra) = node.optional_input(10) {
        let covered = node.dims::<4>(extra, "attention_bias")?[3].clone();
        node.pad_axis(extra, 3, [Dim::ZERO, &op.capacity - covered], 0.0)
            .and_then(|extra| bias.add(node, extra))?;
    }
    let heads = Heads { q, k, v, bias, scale: scale(node)?, softcap: node.float("softcap", 0.0)? };
    let [y, keys, values] = heads.attend_cached(node, op, past, [starts, lengths], &learned)?;
    Ok(vec![merge_heads(node, y)?, keys, values])
}

pub(in crate::onnx::ops) const TABLE: Table = &[("GroupQueryAttention", grouped_query)];
