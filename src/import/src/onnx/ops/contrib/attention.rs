//! The attention operators of the domain `com.microsoft`.

use migraphx_ir::op::GatherElements;
use migraphx_ir::{Builder, DType, Dim, InsId, Result, bail, ensure};

use super::refuse;
use crate::builder::{Frontend, Shorthand};
use crate::composite::rotate;
use crate::onnx::ops::attention::{Bias, Heads, after_past, key_lead, merge_heads, split_heads};
use crate::onnx::ops::quantization::matmul_steps;
use crate::onnx::ops::{Node, Outputs, Table, one};

/// The scale, for which 0 means the default.
pub(super) fn scale(node: &Node) -> Result<Option<f32>> {
    Ok(node.optional_float("scale")?.filter(|&scale| scale != 0.0))
}

/// Which of `keys` keys `mask` hides, to broadcast with [B, H, S, T].
fn hidden_keys(node: &mut Node, mask: InsId, batch: &Dim, keys: &Dim) -> Result<InsId> {
    let (mask, dims) = (node.cast(mask, DType::I64)?, node.dims_of(mask));
    match dims.len() {
        // Each batch's end, perhaps followed by each batch's start.
        1 => {
            let fits = dims[0].is_equal(batch) + dims[0].is_equal(&(batch * 2));
            node.assume(fits, "a mask of lengths needs one or two values for each batch entry", &dims)?;
            let key = node.iota(DType::I64, keys, 0)?;
            let bounds = node.pad_axis(mask, 0, [Dim::ZERO, batch * 2 - &dims[0]], 0.0)?;
            let bounds = node.reshape(bounds, &[2.into(), batch.clone(), Dim::ONE, Dim::ONE, Dim::ONE])?;
            let (ends, starts) = (node.select(bounds, 0, 0)?, node.select(bounds, 0, 1)?);
            let (early, within) = (node.less(key, starts)?, node.less(key, ends)?);
            node.where_(within, early, 1.0)
        }
        2 | 3 => (dims.len()..4)
            .try_fold(mask, |mask, _| node.unsqueeze(mask, 1))
            .and_then(|mask| node.less(mask, 1.0)),
        _ => bail!(Unsupported, "a mask of sizes {dims:?} is not supported"),
    }
}

/// Attention with the key mask and the bias at those inputs, and the attribute `unidirectional`.
fn masked(node: &mut Node, [q, k, v]: [InsId; 3], [mask, extra]: [usize; 2]) -> Result<InsId> {
    let ([batch, _, queries, _], [_, _, keys, _]) = (node.dims(q, "the queries")?, node.dims(k, "the keys")?);
    let mut bias = Bias::new(node.dtype_of(q));
    if let Some(mask) = node.optional_input(mask) {
        let (hidden, lowest) = (hidden_keys(node, mask, &batch, &keys)?, -node.dtype_of(q).max_finite());
        bias.forbid(node, hidden, node.float("mask_filter_value", -10000.0)?.max(lowest))?;
    }
    node.optional_input(extra).map_or(Ok(()), |extra| bias.add(node, extra))?;
    if node.flag("unidirectional", false)? {
        let lead = node
            .size_value(&keys - &queries, DType::I64)
            .and_then(|offset| key_lead(node, &queries, &keys, offset))?;
        node.greater(lead, 0.0).and_then(|future| bias.forbid(node, future, f64::NEG_INFINITY))?;
    }
    let y = Heads { q, k, v, bias, scale: scale(node)?, softcap: 0.0 }.attend(node)?;
    merge_heads(node, y)
}

fn attention(node: &mut Node) -> Outputs {
    let packed = node.matmul(node.input(0)?, node.input(1)?)?;
    self_attention(node, packed, 4, [3, 5])
}

fn quantized_attention(node: &mut Node) -> Outputs {
    let (input_scale, weight_scale) = (node.input(3)?, node.input(4)?);
    let sums = matmul_steps(node, [0, 6, 1, 7], DType::I32).and_then(|sums| node.cast(sums, DType::F32))?;
    let scale = node.mul(input_scale, weight_scale).and_then(|scale| node.cast(scale, DType::F32))?;
    let packed = node.mul(sums, scale).and_then(|packed| node.cast(packed, node.dtype_of(input_scale)))?;
    // It has no input for a bias on the scores.
    self_attention(node, packed, 8, [5, usize::MAX])
}

/// Attention over the projections `packed`, before their bias, with the cache and the two masks at those inputs.
fn self_attention(node: &mut Node, mut packed: InsId, past: usize, masks: [usize; 2]) -> Outputs {
    refuse(node, &[], &["do_rotary", "past_present_share_buffer"])?;
    if let Some(bias) = node.optional_input(2) {
        packed = node.plus(packed, bias)?;
    }
    let parts = match node.counts("qkv_hidden_sizes")?.as_deref() {
        None | Some([]) => node.chunk(packed, 2)?.map(Ok),
        Some(&[q, k, v]) => [(0, q), (q, k), (q + k, v)]
            .map(|(start, len)| node.slice(packed, 2, start, Dim::from(start) + len)),
        Some(sizes) => bail!(Invalid, "qkv_hidden_sizes needs three values, not {sizes:?}"),
    };
    let [q, k, v] = parts.map(|part| split_heads(node, part?, node.positive("num_heads")?));
    let mut cache = [k?, v?];
    if let Some(past) = node.optional_input(past) {
        for (index, part) in cache.iter_mut().enumerate() {
            *part = node.select(past, 0, index).and_then(|past| node.concat(&[past, *part], 2))?;
        }
    }
    let y = masked(node, [q?, cache[0], cache[1]], masks);
    [y].into_iter().chain(node.wants_output(1).then(|| node.stack(&cache, 0))).collect()
}

/// `new` after the first `used` positions of the cache at input `index`, and the whole cache with it written in.
fn in_buffer(node: &mut Node, index: usize, new: InsId, used: &Dim) -> Result<[InsId; 2]> {
    let cache = node.input(index)?;
    let ([batch, _, capacity, _], [_, _, steps, _]) =
        (node.dims(cache, "the cache")?, node.dims(new, "the new steps")?);
    node.require(
        &capacity - used - &steps + 1,
        "past_sequence_length must leave room in the cache",
        std::slice::from_ref(used),
    )?;
    let (mut past, unused) = (node.slice(cache, 2, 0, used)?, node.slice(cache, 2, used + steps, capacity)?);
    let whole =
        node.concat(&[past, new, unused], 2).and_then(|whole| node.reshape(whole, &node.dims_of(cache)))?;
    // In a beam search, each earlier position is read from the beam that this one descends from.
    if let Some(beams) = node.optional_input(9) {
        let [prompts, width, _] = node.dims(beams, "cache_indirection")?;
        let beams = node.slice(beams, 2, 0, used).and_then(|beams| node.cast(beams, DType::I64))?;
        let rows = node.iota(DType::I64, &prompts, 2).and_then(|prompt| node.affine(prompt, width, beams))?;
        let rows = node.reshape(rows, &[batch, Dim::ONE, node.dims_of(past)[2].clone(), Dim::ONE])?;
        let rows = node.broadcast(rows, &node.dims_of(past))?;
        past = node.add(GatherElements { axis: 0 }, &[past, rows])?;
    }
    Ok([node.concat(&[past, new], 2)?, whole])
}

fn multi_head(node: &mut Node) -> Outputs {
    let (query, heads) = (node.input(0)?, node.positive("num_heads")?);
    // Projections are [B, S, H·D], or [B, H, S, D], or several packed as [B, S, H, n, D].
    let sources = match (node.optional_input(1), node.optional_input(2)) {
        (Some(key), Some(value)) => [(query, 0), (key, 0), (value, 0)],
        (Some(pairs), None) => [(query, 0), (pairs, 0), (pairs, 1)],
        _ => [(query, 0), (query, 1), (query, 2)],
    };
    let (mut projections, mut start) = ([query; 3], Dim::ZERO);
    for (slot, (source, index)) in projections.iter_mut().zip(sources) {
        *slot = match node.rank_of(source) {
            5 => node.select(source, 3, index).and_then(|x| node.transpose(x, &[0, 2, 1, 3]))?,
            4 => source,
            _ => split_heads(node, source, heads)?,
        };
        let width = node.dims_of(*slot)[3].clone();
        let end = &start + &width * heads;
        if let Some(bias) = node.optional_input(3).filter(|_| node.rank_of(source) != 4) {
            let bias = node
                .slice(bias, 0, start, &end)
                .and_then(|bias| node.reshape(bias, &[heads.into(), Dim::ONE, width]))?;
            *slot = node.plus(*slot, bias)?;
        }
        start = end;
    }
    if let Some(used) = node.optional_input(8) {
        let used = node.length(used)?;
        let ([k, keys], [v, values]) =
            (in_buffer(node, 6, projections[1], &used)?, in_buffer(node, 7, projections[2], &used)?);
        return Ok(vec![masked(node, [projections[0], k, v], [4, 5])?, keys, values]);
    }
    let (k, v) = (after_past(node, 6, projections[1])?, after_past(node, 7, projections[2])?);
    Ok(vec![masked(node, [projections[0], k, v], [4, 5])?, k, v])
}

fn rotary_embedding(node: &mut Node) -> Outputs {
    refuse(node, &[], &["is_packed_batching"])?;
    let (input, mut positions, [_, pairs]) =
        (node.input(0)?, node.input(1)?, node.dims(node.input(2)?, "cos_cache")?);
    let turned = node.int("rotary_embedding_dim", 0)?;
    ensure!(
        turned <= 0 || node.rank_of(input) == 4 || node.int("num_heads", 0)? > 0,
        "rotary_embedding_dim needs num_heads"
    );
    let used = if turned > 0 { Dim::from(turned / 2) } else { pairs.clone() };
    node.require(&pairs - &used + 1, "cos_cache must cover half of rotary_embedding_dim", &[])?;
    let x = match (node.dims_of(input).as_slice(), node.int("num_heads", 0)?) {
        ([_, _, width], 0) => {
            split_heads(node, input, width.div_floor(&(pairs * 2)).as_usize().unwrap_or(1).max(1))?
        }
        ([_, _, _], _) => split_heads(node, input, node.positive("num_heads")?)?,
        _ => input,
    };
    // A single position is that of the first token.
    if node.rank_of(positions) < 2 {
        let steps = node
            .dims::<4>(x, "the input")
            .and_then(|dims| node.iota(node.dtype_of(positions), &dims[2], 0))?;
        positions = node.plus(steps, positions).and_then(|positions| node.unsqueeze(positions, 0))?;
    }
    // ONNX Runtime, which defines this operator, reads a wider table as consecutive rows of the width in use.
    let mut rows = |index: usize| {
        let table = node.flatten(node.input(index)?)?;
        let count = node.dims_of(table)[0].div_floor(&used);
        let table = node.slice(table, 0, 0, &count * &used)?;
        let table = node.reshape(table, &[count, used.clone()])?;
        node.gather(table, 0, positions)
    };
    let angles = [rows(2)?, rows(3)?];
    let interleaved = node.flag("interleaved", false)?;
    let y = rotate(node.graph(), x, angles, interleaved)?;
    one(if x == input { Ok(y) } else { merge_heads(node, y) })
}

pub(in crate::onnx::ops) const TABLE: Table = &[
    ("Attention", attention),
    ("MultiHeadAttention", multi_head),
    ("QAttention", quantized_attention),
    ("RotaryEmbedding", rotary_embedding),
];
