//! Attention and its relatives, with the pieces that the contributed operators share.

use migraphx_ir::op::{
    Attention, CachedAttention, Convolution, GetTupleElem, ScatterElements, Softmax, UpdateSlice,
};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Reduction, Result, Unary, bail, ensure};

use super::window::with_bias;
use super::{Node, Outputs, Table, one};
use crate::builder::control::scan;
use crate::builder::{Frontend, Shorthand};
use crate::composite::{repeat_each, rotate};
use crate::onnx::tensor::element_type;

/// [B, S, H·D] as [B, H, S, D].
pub(super) fn split_heads(node: &mut Node, x: InsId, heads: usize) -> Result<InsId> {
    let [batch, length, width] = node.dims(x, "an input with packed heads")?;
    let split = node.reshape(x, &[batch, length, heads.into(), width.div_floor(&heads.into())])?;
    node.transpose(split, &[0, 2, 1, 3])
}

/// [B, H, S, D] as [B, S, H·D].
pub(super) fn merge_heads(node: &mut Node, x: InsId) -> Result<InsId> {
    let [batch, heads, length, width] = node.dims(x, "attention")?;
    let moved = node.transpose(x, &[0, 2, 1, 3])?;
    node.reshape(moved, &[batch, length, heads * width])
}

/// What happens to attention's scores before the softmax. Each part broadcasts to [B, H, S, T].
pub(super) struct Bias {
    dtype: DType,
    /// The sum of the terms that are added.
    total: Option<InsId>,
    /// How many keys and values each batch has, [B, 1, 1, 1]. The rest of a cache may hold anything.
    pub lengths: Option<InsId>,
}

impl Bias {
    pub fn new(dtype: DType) -> Self {
        Self { dtype, total: None, lengths: None }
    }

    pub fn add(&mut self, node: &mut Node, term: InsId) -> Result<()> {
        let term = node.cast(term, self.dtype)?;
        self.total = Some(self.total.map_or(Ok(term), |total| node.plus(total, term))?);
        Ok(())
    }

    /// Adds `penalty` where `forbidden` is true.
    pub fn forbid(&mut self, node: &mut Node, forbidden: InsId, penalty: f64) -> Result<()> {
        let penalty = node.scalar(self.dtype, penalty)?;
        let term = node.where_(forbidden, penalty, 0.0)?;
        self.add(node, term)
    }
}

/// How far each key lies after each query, [S, T], where the first query is at position `offset`.
pub(super) fn key_lead(node: &mut Node, queries: &Dim, keys: &Dim, offset: InsId) -> Result<InsId> {
    let (query, key) = (node.iota(DType::I64, queries, 1)?, node.iota(DType::I64, keys, 0)?);
    let query = node.plus(query, offset)?;
    node.sub(key, query)
}

/// Attention over [B, H, S, D] queries, and keys and values that may have fewer heads.
pub(super) struct Heads {
    pub q: InsId,
    pub k: InsId,
    pub v: InsId,
    pub bias: Bias,
    /// 1/√D if absent.
    pub scale: Option<f32>,
    /// Scores are squeezed to within this of 0, if it is positive.
    pub softcap: f64,
}

impl Heads {
    /// Keys or values `x` with a head for each head of the queries.
    fn repeated(&self, node: &mut Node, x: InsId) -> Result<InsId> {
        let [_, heads, _, _] = node.dims(self.q, "the queries")?;
        node.dims::<4>(x, "keys and values")?;
        repeat_each(node.graph(), x, 1, &heads)
    }

    /// `x`, whose keys lie along `axis`, with `fill` past each batch's length.
    fn within_lengths(&self, node: &mut Node, x: InsId, axis: usize, fill: f64) -> Result<InsId> {
        let Some(lengths) = self.bias.lengths else { return Ok(x) };
        let key = node.iota(node.dtype_of(lengths), &node.dims_of(x)[axis], 3 - axis)?;
        let is_valid = node.less(key, lengths)?;
        node.where_(is_valid, x, fill)
    }

    /// The queries, and what is left of the scale.
    fn queries(&self, node: &mut Node) -> Result<(InsId, f32)> {
        let ([_, _, _, width], mut q) = (node.dims(self.q, "the queries")?, self.q);
        let scale = self.scale.or(width.as_const().map(|width| (width as f64).sqrt().recip() as f32));
        if scale.is_none() {
            let width = node.size_value(width, node.dtype_of(q))?;
            let factor = node.add(Unary::Rsqrt, &[width])?;
            q = node.mul(q, factor)?;
        }
        Ok((q, scale.unwrap_or(1.0)))
    }

    /// The scores, in float at least, after each of: scaling, capping, the bias, softmax.
    pub fn stages(&self, node: &mut Node) -> Result<[InsId; 4]> {
        let (q, scale) = self.queries(node)?;
        let k = self.repeated(node, self.k)?;
        let (q, k) = (node.widen(q)?, node.widen(k)?);
        let product = node.matmul_transposed(q, k)?;
        let scaled = node.mul(product, f64::from(scale))?;
        let mut capped = scaled;
        if self.softcap > 0.0 {
            let ratio = node.div(scaled, self.softcap)?;
            capped = node.add(Unary::Tanh, &[ratio]).and_then(|ratio| node.mul(ratio, self.softcap))?;
        }
        let mut biased = capped;
        if let Some(bias) = self.bias.total {
            biased = node.widen(bias).and_then(|bias| node.plus(biased, bias))?;
        }
        biased = self.within_lengths(node, biased, 3, f64::NEG_INFINITY)?;
        let (weights, largest) =
            (node.add(Softmax { axis: 3 }, &[biased])?, node.reduce(Reduction::Max, biased, &[3])?);
        let all_masked = node.equal(largest, f64::NEG_INFINITY)?;
        Ok([scaled, capped, biased, node.where_(all_masked, 0.0, weights)?])
    }

    /// `weights` applied to the values.
    fn weigh(&self, node: &mut Node, weights: InsId) -> Result<InsId> {
        let v = self.within_lengths(node, self.v, 2, 0.0)?;
        let v = self.repeated(node, v)?;
        let v = node.cast(v, node.dtype_of(weights))?;
        let y = node.matmul(weights, v)?;
        node.cast(y, node.dtype_of(self.q))
    }

    pub fn attend(&self, node: &mut Node) -> Result<InsId> {
        if self.softcap > 0.0 || node.dtype_of(self.v) != node.dtype_of(self.q) {
            let [.., weights] = self.stages(node)?;
            return self.weigh(node, weights);
        }
        let (q, scale) = self.queries(node)?;
        let [batch, heads, queries, _] = node.dims(q, "the queries")?;
        let mut operands = vec![q];
        for x in [self.k, self.v] {
            // The operator shares keys among heads only where it knows both counts.
            let [_, shared, _, _] = node.dims(x, "keys and values")?;
            let are_known = heads.as_const().is_some() && shared.as_const().is_some();
            operands.push(if are_known { x } else { self.repeated(node, x)? });
        }
        let scores = [batch.clone(), heads.clone(), queries, node.dims_of(self.k)[2].clone()];
        if let Some(bias) = self.bias.total {
            operands.push(node.broadcast(bias, &scores)?);
        }
        if let Some(lengths) = self.bias.lengths {
            let lengths = node.cast(lengths, DType::I32)?;
            operands.push(node.broadcast(lengths, &[batch, heads, Dim::ONE, Dim::ONE])?);
        }
        node.add(scoring(scale), &operands)
    }

    /// Attention by `op`, which gets this one's scale, cap and bias, after k and v have been written into the `past`
    /// ones. `positions` are the starts and the lengths, each [B or 1, 1], and `learned` the angles and the sinks.
    /// Gives the result, and the two caches.
    pub fn attend_cached(
        &self,
        node: &mut Node,
        op: CachedAttention,
        past: [InsId; 2],
        positions: [InsId; 2],
        learned: &[InsId],
    ) -> Result<[InsId; 3]> {
        let (q, scale) = self.queries(node)?;
        let [batch, heads, queries, _] = node.dims(q, "the queries")?;
        let [starts, lengths] = positions.map(|column| node.broadcast(column, &[batch.clone(), Dim::ONE]));
        let positions = node.concat(&[starts?, lengths?], 1)?;
        let mut operands = [&[q, self.k, self.v], &past[..], &[positions], learned].concat();
        if let Some(bias) = self.bias.total {
            operands.push(node.broadcast(bias, &[batch, heads, queries, op.capacity.clone()])?);
        }
        let Attention { query_scale, scale, .. } = scoring(scale);
        let softcap = self.softcap.max(0.0) as f32;
        let results = node.add(CachedAttention { query_scale, scale, softcap, ..op }, &operands)?;
        let [y, keys, values] = [0, 1, 2].map(|index| node.add(GetTupleElem { index }, &[results]));
        Ok([node.transpose(y?, &[0, 2, 1, 3])?, keys?, values?])
    }
}

/// The operator whose scores are multiplied by `scale`.
fn scoring(scale: f32) -> Attention {
    // Shrinking before the product, and growing after it, keeps it from overflowing.
    let (query_scale, scale) = if scale.abs() < 1.0 { (scale, 1.0) } else { (1.0, scale) };
    Attention { query_scale, scale, fill: f32::NEG_INFINITY, zero_masked_rows: true, ..Attention::default() }
}

/// `x` after input `index`, a cache of earlier positions, if there is one.
pub(super) fn after_past(node: &mut Node, index: usize, x: InsId) -> Result<InsId> {
    node.optional_input(index).map_or(Ok(x), |past| node.concat(&[past, x], 2))
}

fn attention(node: &mut Node) -> Outputs {
    let packed = node.rank_of(node.input(0)?) == 3;
    let mut headed = |index: usize, count: &str| match packed {
        true => split_heads(node, node.input(index)?, node.positive(count)?),
        false => node.input(index),
    };
    let (q, new_keys, new_values) =
        (headed(0, "q_num_heads")?, headed(1, "kv_num_heads")?, headed(2, "kv_num_heads")?);
    let (k, v) = (after_past(node, 4, new_keys)?, after_past(node, 5, new_values)?);
    let ([_, _, queries, _], [_, _, keys, _]) = (node.dims(q, "Q")?, node.dims(k, "K")?);

    let (mut bias, never) = (Bias::new(node.dtype_of(q)), f64::NEG_INFINITY);
    if let Some(mut mask) = node.optional_input(3) {
        if node.dtype_of(mask) == DType::Bool {
            let zero = node.scalar(bias.dtype, 0.0)?;
            mask = node.where_(mask, zero, never)?;
        }
        // A mask may stop short of the last keys, which it then forbids.
        if let Some(covered) = node.dims_of(mask).last().filter(|&covered| *covered != keys) {
            mask =
                node.pad_axis(mask, node.rank_of(mask) - 1, [Dim::ZERO, &keys - covered], f32::NEG_INFINITY)?;
        }
        bias.add(node, mask)?;
    }
    let offset = match node.optional_input(6) {
        Some(valid) => {
            let valid = node.unsqueeze_trailing(valid, 3)?;
            bias.lengths = Some(valid);
            node.sub(valid, &queries)?
        }
        None => node.size_value(&keys - &node.dims_of(new_keys)[2], DType::I64)?,
    };
    let lead = key_lead(node, &queries, &keys, offset)?;
    let ahead = if node.flag("is_causal", false)? { 0 } else { node.int("right_window_size", -1)? };
    for (reach, test, sign) in
        [(ahead, Binary::Greater, 1), (node.int("left_window_size", -1)?, Binary::Less, -1)]
    {
        if reach >= 0 {
            let outside = node.with_constant(test, lead, sign * reach)?;
            node.cast(outside, DType::Bool).and_then(|outside| bias.forbid(node, outside, never))?;
        }
    }

    let heads =
        Heads { q, k, v, bias, scale: node.optional_float("scale")?, softcap: node.float("softcap", 0.0)? };
    // Passes find the cache of any other attention by themselves, but a cap has no operator without one.
    let is_capped =
        heads.softcap > 0.0 && heads.bias.lengths.is_none() && node.dtype_of(v) == node.dtype_of(q);
    let adds_queries = node.dims_of(new_keys)[2] == queries
        && [q, k].iter().all(|&x| node.dims_of(x)[1].as_const().is_some());
    if let (Some(past_keys), Some(past_values)) = (node.optional_input(4), node.optional_input(5))
        && is_capped
        && adds_queries
        && !node.wants_output(3)
    {
        let positions = [offset, node.size_value(&keys, DType::I64)?];
        let (op, heads) = (
            CachedAttention { capacity: keys, ..CachedAttention::default() },
            Heads { k: new_keys, v: new_values, ..heads },
        );
        let [y, k, v] = heads.attend_cached(node, op, [past_keys, past_values], positions, &[])?;
        return Ok(vec![if packed { merge_heads(node, y)? } else { y }, k, v]);
    }
    let y = heads.attend(node)?;
    let mut outputs = vec![if packed { merge_heads(node, y)? } else { y }, k, v];
    if node.wants_output(3) {
        let (stages, mode) = (heads.stages(node)?, node.int("qk_matmul_output_mode", 0)?);
        let Some(&stage) = stages.get(mode as usize) else {
            bail!(Invalid, "qk_matmul_output_mode {mode} is not known")
        };
        outputs.push(node.cast(stage, node.dtype_of(q))?);
    }
    Ok(outputs)
}

pub(super) fn flex_attention(node: &mut Node) -> Outputs {
    let (q, k, v) = (node.input(0)?, node.input(1)?, node.input(2)?);
    let heads = Heads {
        q,
        k,
        v,
        bias: Bias::new(node.dtype_of(q)),
        scale: node.optional_float("scale")?,
        softcap: 0.0,
    };
    let [mut scores, ..] = heads.stages(node)?;
    if let Some(precision) = node.optional_int("softmax_precision")? {
        scores = node.cast(scores, element_type(precision)?)?;
    }
    let modified = |node: &mut Node, name: &str, x: InsId| match node.attribute(name) {
        Some(_) => node
            .importer
            .add_subgraph(node.subgraph(name)?, &[x])
            .map(|outputs| outputs.first().copied().unwrap_or(x)),
        None => Ok(x),
    };
    let scores = modified(node, "score_mod", scores)?;
    let weights = node.add(Softmax { axis: 3 }, &[scores])?;
    let weights = modified(node, "prob_mod", weights)?;
    one(heads.weigh(node, weights))
}

fn rotary_embedding(node: &mut Node) -> Outputs {
    let input = node.input(0)?;
    let packed = node.rank_of(input) == 3;
    let x = if packed { split_heads(node, input, node.positive("num_heads")?)? } else { input };
    let [.., width] = node.dims::<4>(x, "the input")?;
    let turned =
        Some(node.int("rotary_embedding_dim", 0)?).filter(|&turned| turned > 0).map_or(width, Dim::from);
    let mut angles = |index: usize| {
        let table = node.input(index)?;
        let rows = node.optional_input(3).map_or(Ok(table), |positions| node.gather(table, 0, positions))?;
        node.slice(rows, 2, 0, turned.div_floor(&2.into()))
    };
    let angles = [angles(1)?, angles(2)?];
    let interleaved = node.flag("interleaved", false)?;
    let y = rotate(node.graph(), x, angles, interleaved)?;
    one(if packed { merge_heads(node, y) } else { Ok(y) })
}

fn tensor_scatter(node: &mut Node) -> Outputs {
    let (cache, update) = (node.input(0)?, node.input(1)?);
    let (dims, axis) = (node.dims_of(update), node.axis(cache, -2)?);
    ensure!(
        axis > 0 && dims.len() == node.rank_of(cache),
        "the update needs the cache's rank, and a batch axis first"
    );
    let starts = node.optional_input(2).map_or_else(|| node.vector(DType::I64, [0.0]), Ok)?;
    if !node.choice("mode", &[("linear", false), ("circular", true)])? {
        let starts = node.broadcast(starts, &dims[..1])?;
        return one(node.add(UpdateSlice { axis }, &[cache, starts, update]));
    }
    let steps = node.iota(DType::I64, &dims[axis], dims.len() - 1 - axis)?;
    let starts = node.unsqueeze_trailing(starts, dims.len() - 1)?;
    let positions = node.plus(starts, steps)?;
    let positions = node.modulo(positions, &node.dims_of(cache)[axis])?;
    let positions = node.broadcast(positions, &dims)?;
    let scatter = ScatterElements { combine: None, axis: axis as i64, skip_out_of_bounds: false };
    one(node.add(scatter, &[cache, positions, update]))
}

fn linear_attention(node: &mut Node) -> Outputs {
    let rules = [
        ("gated_delta", (true, true)),
        ("linear", (false, false)),
        ("gated", (true, false)),
        ("delta", (false, true)),
    ];
    let ((gated, corrected), dtype) = (node.choice("update_rule", &rules)?, node.dtype_of(node.input(0)?));
    let (query_heads, key_heads) = (node.positive("q_num_heads")?, node.positive("kv_num_heads")?);
    let heads = if node.int("v_num_heads", 0)? == 0 { key_heads } else { node.positive("v_num_heads")? };
    // Each input as [T, B, H, D], in float.
    let steps = |node: &mut Node, index: usize, own_heads: usize, wanted: usize| {
        let x = node.cast(node.input(index)?, DType::F32).and_then(|x| split_heads(node, x, own_heads))?;
        let x = repeat_each(node.graph(), x, 1, &wanted.into())?;
        node.move_axis(x, 2, 0)
    };
    let output_heads = query_heads.max(heads);
    let mut sequences = vec![
        steps(node, 0, query_heads, output_heads)?,
        steps(node, 1, key_heads, heads)?,
        steps(node, 2, heads, heads)?,
    ];
    let ([_, batch, _, key_width], [.., value_width]) =
        (node.dims(sequences[1], "key")?, node.dims::<4>(sequences[2], "value")?);
    sequences.extend(gated.then(|| steps(node, 4, heads, heads)).transpose()?);
    if corrected {
        let shared = node.dims_of(node.input(5)?).last().is_some_and(|rates| rates.is(1));
        sequences.push(steps(node, 5, if shared { 1 } else { heads }, heads)?);
    }
    let state_type = node.optional_input(3).map_or(dtype, |past| node.dtype_of(past));
    let start = match node.optional_input(3) {
        Some(past) => node.cast(past, DType::F32)?,
        None => node.full(DType::F32, &[batch, heads.into(), key_width.clone(), value_width], 0.0)?,
    };
    let wants_states = node.wants_output(2);
    let results = scan(node, &[start], &sequences, &mut |node, state, rows| {
        let (mut state, mut update) = (state[0], node.unsqueeze(rows[2], 2)?);
        let (query, key) = (node.unsqueeze(rows[0], 2)?, node.unsqueeze(rows[1], 3)?);
        if gated {
            let decay = node.unsqueeze(rows[3], 3).and_then(|decay| node.add(Unary::Exp, &[decay]))?;
            state = node.mul(state, decay)?;
        }
        if corrected {
            let recalled = node.transpose_matrices(key).and_then(|key| node.matmul(key, state))?;
            let (error, rate) = (node.sub(update, recalled)?, node.unsqueeze(rows[rows.len() - 1], 3)?);
            update = node.mul(error, rate)?;
        }
        let state = node.affine(key, update, state)?;
        let read = repeat_each(node.graph(), state, 1, &output_heads.into())
            .and_then(|state| node.matmul(query, state))?;
        Ok((
            vec![state],
            [node.select(read, 2, 0)?].into_iter().chain(wants_states.then_some(state)).collect(),
        ))
    })?;
    let scale = match node.float("scale", 0.0)? {
        0.0 => node.size_value(key_width, DType::F32).and_then(|width| node.add(Unary::Rsqrt, &[width]))?,
        scale => node.scalar(DType::F32, scale)?,
    };
    let y = node
        .mul(results[1], scale)
        .and_then(|y| node.move_axis(y, 0, 2))
        .and_then(|y| merge_heads(node, y))?;
    let states = results
        .get(2)
        .map(|&states| node.move_axis(states, 0, 1).and_then(|states| node.cast(states, state_type)));
    [node.cast(y, dtype), node.cast(results[0], state_type)].into_iter().chain(states).collect()
}

fn causal_convolution(node: &mut Node) -> Outputs {
    let (x, w) = (node.input(0)?, node.input(1)?);
    let ([batch, channels, length], [group, _, taps]) =
        (node.dims(x, "the input")?, node.dims(w, "the weights")?);
    let dilation = if node.attribute("dilation").is_some() { node.positive("dilation")? } else { 1 };
    let history = (taps - 1) * dilation;
    let past = node
        .optional_input(3)
        .map_or_else(|| node.full(node.dtype_of(x), &[batch, channels, history.clone()], 0.0), Ok)?;
    let whole = node.concat(&[past, x], 2)?;
    let Some(group) = group.as_usize() else { bail!(Unsupported, "the number of channels must be fixed") };
    let convolution = Convolution {
        padding: vec![0],
        stride: vec![1],
        dilation: vec![dilation],
        group: group.max(1),
        ..Convolution::default()
    };
    let operands = [node.widen(whole)?, node.widen(w)?];
    let mut y = node.add(convolution, &operands)?;
    y = with_bias(node, y, 2)?;
    if node.choice("activation", &[("none", false), ("silu", true), ("swish", true)])? {
        y = node.add(Unary::Sigmoid, &[y]).and_then(|gate| node.mul(y, gate))?;
    }
    Ok(vec![node.cast(y, node.dtype_of(x))?, node.slice(whole, 2, &length, &length + history)?])
}

pub(super) const TABLE: Table = &[
    ("Attention", attention),
    ("CausalConvWithState", causal_convolution),
    ("LinearAttention", linear_attention),
    ("RotaryEmbedding", rotary_embedding),
    ("TensorScatter", tensor_scatter),
];
