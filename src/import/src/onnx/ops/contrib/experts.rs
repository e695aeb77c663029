//! MoE and QMoE: each token goes through a few of many feed-forward networks.
//!
//! Each expert is a branch that runs only if a token chose it, on those tokens alone. So the weights of the others
//! are not read, and 4-bit weights stay packed.

use migraphx_ir::op::{GatherElements, NonZero, ScatterElements, ScatterNd, Softmax, Squeeze, TopK};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Reduction, Result, Unary, bail, ensure};

use super::packed::{PackedWeights, unpack_last_axis};
use super::refuse;
use crate::builder::control::branch;
use crate::builder::{Frontend, Scoped, Shorthand};
use crate::composite::Activation;
use crate::onnx::ops::{Node, Outputs, Table, one};

/// One of the three linear layers of all experts. Each tensor has the expert as its first axis.
struct Layer {
    weights: Scoped,
    bias: Option<Scoped>,
    quantization: Option<Quantization>,
}

struct Quantization {
    bits: usize,
    scales: Scoped,
    zeros: Option<Scoped>,
}

impl Layer {
    /// Layer `number`, counted from 0, if the node has it.
    fn of(node: &mut Node, number: usize, is_quantized: bool) -> Result<Option<Self>> {
        let input = |index: usize| node.optional_input(index).map(|id| node.importer.graph.scoped(id));
        if !is_quantized {
            return Ok(input(2 + 2 * number).map(|weights| Self {
                weights,
                bias: input(3 + 2 * number),
                quantization: None,
            }));
        }
        let Some(weights) = input(2 + 3 * number) else { return Ok(None) };
        let Some(scales) = input(3 + 3 * number) else {
            bail!(Invalid, "fc{}_scales is missing", number + 1)
        };
        let bits =
            node.int(&format!("fc{}_expert_weight_bits", number + 1), node.int("expert_weight_bits", 4)?)?;
        ensure!([2, 4, 8].contains(&bits), "the weights must have 2, 4 or 8 bits");
        let quantization = Some(Quantization { bits: bits as usize, scales, zeros: input(11 + number) });
        Ok(Some(Self { weights, bias: input(4 + 3 * number), quantization }))
    }

    fn apply(&self, node: &mut Node, x: InsId, expert: usize) -> Result<InsId> {
        // A slice is a view, so the experts share the model's one copy of the weights.
        let mut own = |all: Scoped| {
            let all = node.graph().reach(all)?;
            ensure!(node.rank_of(all) >= 2, "weights, scales and biases need an axis of experts");
            let own = node.slice(all, 0, expert, expert + 1)?;
            node.add(Squeeze { axes: vec![0] }, &[own])
        };
        let (weights, bias) = (own(self.weights)?, self.bias.map(&mut own).transpose()?);
        let y = match &self.quantization {
            None => node.matmul_transposed(x, weights)?,
            Some(Quantization { bits, scales, zeros }) => {
                let (scales, zeros) = (own(*scales)?, zeros.map(&mut own).transpose()?);
                let [n, bytes] = node.dims(weights, "an expert's weights")?;
                let k = bytes * (8 / bits);
                let block = k.div_floor(&node.dims_of(scales).get(1).cloned().unwrap_or(Dim::ONE));
                // With one scale for each row, the zero points are packed along the rows.
                let zeros = match zeros {
                    Some(zeros) if node.rank_of(zeros) == 1 => {
                        let zeros = unpack_last_axis(node, zeros, *bits)?;
                        Some(node.slice(zeros, 0, 0, &n)?)
                    }
                    other => other,
                };
                PackedWeights { n, k, bits: *bits, block, codes: weights, scales, zeros, groups: None }
                    .product(node, x)?
            }
        };
        bias.map_or(Ok(y), |bias| node.plus(y, bias))
    }
}

/// The gate and the value that one layer gives together, as the attribute `swiglu_fusion` says.
fn unfused(node: &mut Node, both: InsId) -> Result<[InsId; 2]> {
    if node.int("swiglu_fusion", 0)? == 2 {
        return node.chunk(both, 1);
    }
    let [tokens, width] = node.dims(both, "the first layer's result")?;
    let pairs = node.reshape(both, &[tokens, width.div_floor(&2.into()), 2.into()])?;
    Ok([node.select(pairs, 2, 0)?, node.select(pairs, 2, 1)?])
}

/// The activation of the first layer's result, times that of the third layer if there is one.
fn activated(node: &mut Node, first: InsId, third: Option<InsId>) -> Result<InsId> {
    let name = node.text("activation_type", "relu")?;
    if name == "swiglu" || name == "geglu" {
        let [mut gate, mut value] = third.map_or_else(|| unfused(node, first), |third| Ok([first, third]))?;
        if name == "geglu" {
            return node.add(Unary::GeluTanh, &[gate]).and_then(|gate| node.mul(gate, value));
        }
        if let Some(limit) = node.optional_float("swiglu_limit")?.map(f64::from) {
            (gate, value) = (node.minimum(gate, limit)?, node.clamp(value, -limit, limit)?);
        }
        let gate =
            Activation::Swish { alpha: node.float("activation_alpha", 1.0)? }.apply(node.graph(), gate)?;
        let value = node.plus(value, node.float("activation_beta", 0.0)?)?;
        return node.mul(gate, value);
    }
    let y = match name {
        "identity" => first,
        "relu" => node.add(Unary::Relu, &[first])?,
        "relu2" => node.add(Unary::Relu, &[first]).and_then(|ramp| node.mul(ramp, ramp))?,
        "gelu" => node.add(Unary::GeluTanh, &[first])?,
        "silu" => Activation::Swish { alpha: 1.0 }.apply(node.graph(), first)?,
        _ => bail!(Unsupported, "activation_type \"{name}\" is not supported"),
    };
    third.map_or(Ok(y), |third| node.mul(y, third))
}

/// For each token and expert: whether the token chose it, as int64, and its share of the token's result.
fn routes(node: &mut Node, given_shares: Option<InsId>) -> Result<[InsId; 2]> {
    let logits = node.widen(node.input(1)?)?;
    let dims: [Dim; 2] = node.dims(logits, "router_probs")?;
    let [_, chosen] =
        node.members(TopK { k: node.int("k", 1)?.into(), axis: 1, largest: true }, &[logits])?;
    let all = given_shares.map_or_else(|| node.add(Softmax { axis: 1 }, &[logits]), Ok)?;
    let mut shares = node.widen(all).and_then(|all| node.add(GatherElements { axis: 1 }, &[all, chosen]))?;
    if node.flag("normalize_routing_weights", false)? {
        shares = node.reduce(Reduction::Sum, shares, &[1]).and_then(|total| node.div(shares, total))?;
    }
    let ones = node.filled_like(chosen, 1)?;
    let mut spread = |values: InsId| {
        let zeros = node.full(node.dtype_of(values), &dims, 0.0)?;
        node.add(
            ScatterElements { combine: None, axis: 1, skip_out_of_bounds: false },
            &[zeros, chosen, values],
        )
    };
    Ok([spread(ones)?, spread(shares)?])
}

fn mixture(node: &mut Node, is_quantized: bool) -> Outputs {
    let float_scales: Vec<(usize, &str)> =
        (15..21).map(|index| (index, "a scale for float weights or activations")).collect();
    refuse(node, &float_scales, &["use_sparse_mixer", "swiglu_limit_after_activation"])?;
    if node.text("quant_type", "int")? != "int" || node.int("weights_prepacked", 0)? > 0 {
        bail!(Unsupported, "only integer weights that are not prepacked for a device are supported");
    }
    let [Some(first), Some(second), third] = [
        Layer::of(node, 0, is_quantized)?,
        Layer::of(node, 1, is_quantized)?,
        Layer::of(node, 2, is_quantized)?,
    ] else {
        bail!(Invalid, "the weights of the first two layers are required")
    };
    let input = node.input(0)?;
    let [is_chosen, shares] = routes(node, node.optional_input(14))?;
    let ([tokens, _], width) =
        (node.dims(shares, "router_probs")?, node.dims_of(input).pop().unwrap_or(Dim::ONE));
    let x = node.reshape(input, &[tokens.clone(), width])?;
    let counts = node.reduce_squeezed(Reduction::Sum, is_chosen, &[0])?;
    let counts = node.graph().read_sizes(counts, 0, tokens.bounds().1)?;
    let mut sum = node.full(node.dtype_of(shares), &node.dims_of(x), 0.0)?;
    let shared = [x, is_chosen, shares].map(|id| node.graph().scoped(id));
    for (expert, count) in counts.iter().enumerate() {
        let (is_used, so_far) = (node.size_value(count, DType::I64)?, node.graph().scoped(sum));
        sum = branch(node, is_used, &mut |node, is_used| {
            let so_far = node.graph().reach(so_far)?;
            if !is_used {
                return Ok(vec![so_far]);
            }
            let [x, is_chosen, shares] = shared.map(|value| node.graph().reach(value));
            let (is_chosen, shares) = (node.select(is_chosen?, 1, expert)?, node.select(shares?, 1, expert)?);
            let rows = node.cast(is_chosen, DType::Bool).and_then(|flags| node.add(NonZero, &[flags]))?;
            let rows = node
                .slice(rows, 1, 0, count)
                .and_then(|rows| node.reshape(rows, std::slice::from_ref(count)))?;
            let x = node.gather(x?, 0, rows)?;
            let hidden = first.apply(node, x, expert)?;
            let gate = third.as_ref().map(|third| third.apply(node, x, expert)).transpose()?;
            let hidden = activated(node, hidden, gate)?;
            let y = second.apply(node, hidden, expert).and_then(|y| node.widen(y))?;
            let column = node.unsqueeze_trailing(rows, 1)?;
            let y = node.gather(shares, 0, column).and_then(|shares| node.mul(y, shares))?;
            Ok(vec![node.add(ScatterNd { combine: Some(Binary::Add) }, &[so_far, column, y])?])
        })?[0];
    }
    let y = node.reshape(sum, &node.dims_of(input))?;
    one(node.cast(y, node.dtype_of(input)))
}

pub(in crate::onnx::ops) const TABLE: Table =
    &[("MoE", |n| mixture(n, false)), ("QMoE", |n| mixture(n, true))];
