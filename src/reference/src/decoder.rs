//! Attention over a cache, and sampling.

use migraphx_ir::op::{CachedAttention, CachedAttentionInputs, Cast, Pad, Sample, UpdateSlice};
use migraphx_ir::{DType, Dim, Layout, Result, Scalar, Shape, Tensor};

use crate::contraction::softmax;
use crate::evaluate;
use crate::scatter::update_slice;

/// `values`, in row-major order, rounded to a tensor like `like`.
fn rounded(values: &[f64], like: &Shape) -> Result<Tensor> {
    let wide = Tensor::from_slice(&like.layout()?.lens, values)?;
    evaluate(&Cast { target_type: like.dtype() }.into(), &[wide])
}

/// `x` [B, H, S, D] after the rotary embedding by `angles`, the cosines and the sines.
fn rotated(x: &Tensor, angles: &[Tensor], interleaved: bool) -> Result<Tensor> {
    let (heads, tokens, depth, pairs) = (x.lens()[1], x.lens()[2], x.lens()[3], angles[0].lens()[3]);
    let (mut values, cosines, sines) = (x.to_f64()?, angles[0].to_f64()?, angles[1].to_f64()?);
    for (number, row) in values.chunks_mut(depth.max(1)).enumerate() {
        let token = number / (heads * tokens) * tokens + number % tokens;
        for pair in 0..pairs {
            let [first, second] = if interleaved { [2 * pair, 2 * pair + 1] } else { [pair, pairs + pair] };
            let (a, b, angle) = (row[first], row[second], token * 2 * pairs + pair);
            row[first] = a * cosines[angle] - b * sines[angle];
            row[second] = b * cosines[angle + pairs] + a * sines[angle + pairs];
        }
    }
    rounded(&values, x.shape())
}

pub(crate) fn cached_attention(op: &CachedAttention, inputs: &[Tensor], shape: &Shape) -> Result<Tensor> {
    let CachedAttentionInputs { angles, sinks, bias, mask } =
        op.optional_inputs(inputs.iter().map(Tensor::dtype));
    let turned = |x: &Tensor| angles.map_or(Ok(x.clone()), |at| rotated(x, &inputs[at..], op.interleaved));
    let (q, positions) = (turned(&inputs[0])?, &inputs[CachedAttention::POSITIONS]);
    let first_column = Layout { lens: vec![q.lens()[0]], strides: vec![positions.layout().strides[0]] };
    let starts = positions.view(Shape::with_layout(DType::I64, &first_column), 0)?;
    let appended = |past: &Tensor, new: Tensor| {
        let mut pads = vec![Dim::ZERO; 8];
        pads[6] = &op.capacity - past.lens()[2];
        let padded = evaluate(&Pad { pads, ..Pad::default() }.into(), std::slice::from_ref(past))?;
        update_slice(&UpdateSlice { axis: 2 }, &[padded, starts.clone(), new])
    };
    let keys = appended(&inputs[CachedAttention::PAST], turned(&inputs[1])?)?;
    let values = appended(&inputs[CachedAttention::PAST + 1], inputs[2].clone())?;

    let (batch, heads, queries, depth) = (q.lens()[0], q.lens()[1], q.lens()[2], q.lens()[3]);
    let (shared, capacity, width) = (values.lens()[1], values.lens()[2], values.lens()[3]);
    let (q, k, v, positions) = (q.to_f64()?, keys.to_f64()?, values.to_f64()?, positions.to_f64()?);
    let read = |at: Option<usize>| at.map(|at| inputs[at].to_f64()).transpose();
    let (sinks, bias, mask) = (read(sinks)?, read(bias)?, read(mask)?);
    let mut result = crate::contraction::matrix::zeroed::<f64>(batch * queries * heads * width)?;
    for row in 0..batch * heads * queries {
        let (entry, head, query) = (row / (heads * queries), row / queries % heads, row % queries);
        let first_key = (entry * shared + head / (heads / shared)) * capacity;
        let (position, length) = (positions[2 * entry] as usize + query, positions[2 * entry + 1] as usize);
        let end = length.min(if op.causal { position + 1 } else { capacity });
        let visible = if op.window > 0 { (position + 1).saturating_sub(op.window) } else { 0 }..end;
        let score = |key: usize| {
            let terms = q[row * depth..][..depth].iter().zip(&k[(first_key + key) * depth..]);
            let mut score =
                terms.map(|(a, b)| a * b).sum::<f64>() * f64::from(op.query_scale) * f64::from(op.scale);
            if op.softcap > 0.0 {
                score = f64::from(op.softcap) * (score / f64::from(op.softcap)).tanh();
            }
            if mask.as_ref().is_some_and(|mask| mask[row * capacity + key] == 0.0) {
                score = op.fill.into();
            }
            score + bias.as_ref().map_or(0.0, |bias| bias[row * capacity + key])
        };
        let mut weights: Vec<f64> = visible.clone().map(score).collect();
        weights.extend(sinks.as_ref().map(|sinks| sinks[head]));
        softmax(&op.scoring(), &mut weights);
        let sums = &mut result[((entry * queries + query) * heads + head) * width..][..width];
        for (key, weight) in visible.zip(weights) {
            for (sum, value) in sums.iter_mut().zip(&v[(first_key + key) * width..]) {
                *sum += weight * value;
            }
        }
    }
    Ok(Tensor::tuple(vec![rounded(&result, &shape.members()[0])?, keys, values]))
}

/// The token of one row, whose logits have had their penalty.
fn choose(logits: &[f64], [temperature, top_k, top_p]: [f64; 3], keys: [i64; 2]) -> Option<usize> {
    let mut ranked: Vec<usize> = (0..logits.len()).collect();
    if logits.iter().any(|logit| logit.is_nan()) {
        return None;
    }
    // Adding 0 makes the two zeros equal.
    ranked.sort_by(|&a, &b| (logits[b] + 0.0).total_cmp(&(logits[a] + 0.0)));
    let largest = Some(logits[*ranked.first()?]).filter(|largest| largest.is_finite())?;
    if temperature <= 0.0 {
        return Some(ranked[0]);
    }
    if let Some(&last) = (top_k as usize).checked_sub(1).and_then(|rank| ranked.get(rank)) {
        ranked.retain(|&token| logits[token] >= logits[last]);
    }
    let exponent = |token: usize| (logits[token] - largest) / temperature;
    let limit = top_p * ranked.iter().map(|&token| exponent(token).exp()).sum::<f64>();
    let (mut kept, mut above) = (Vec::new(), 0.0);
    for tied in ranked.chunk_by(|&a, &b| logits[a] == logits[b]) {
        if top_p >= 1.0 || above < limit || kept.is_empty() {
            kept.extend(tied);
        }
        above += tied.len() as f64 * exponent(tied[0]).exp();
    }
    let noisy = |token: usize| exponent(token) - (-f64::from(Sample::uniform(keys, token)).ln()).ln();
    kept.into_iter().min_by(|&a, &b| noisy(b).total_cmp(&noisy(a)).then(a.cmp(&b)))
}

pub(crate) fn sample(inputs: &[Tensor], shape: &Shape) -> Result<Tensor> {
    let (rows, vocabulary) = (inputs[0].lens()[0], inputs[0].lens()[1]);
    let (mut logits, settings) = (inputs[0].to_f64()?, inputs[2].to_f64()?);
    let keys: Vec<i64> = inputs[3].scalars()?.map(|key| key.to_i128() as i64).collect();
    let mut seen = inputs[1].copy_as(&shape.members()[1])?;
    let mut tokens = Vec::new();
    for row in 0..rows {
        let logits = &mut logits[row * vocabulary..][..vocabulary];
        let marks = &mut seen.bytes_mut()?[row * vocabulary..][..vocabulary];
        let [temperature, top_k, top_p, penalty] = [0, 1, 2, 3].map(|column| settings[4 * row + column]);
        for (logit, _) in logits.iter_mut().zip(&*marks).filter(|&(_, &mark)| mark != 0) {
            *logit = if *logit > 0.0 { *logit / penalty } else { *logit * penalty };
        }
        let token = choose(logits, [temperature, top_k, top_p], [keys[2 * row], keys[2 * row + 1]]);
        if let Some(token) = token {
            marks[token] = 1;
        }
        tokens.push(Scalar::Int(token.map_or(-1, |token| token as i128)));
    }
    Ok(Tensor::tuple(vec![Tensor::from_scalars(shape.members()[0].clone(), tokens)?, seen]))
}
