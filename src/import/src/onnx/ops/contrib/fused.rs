//! The operators of the domain `com.microsoft` that stand for several standard ones.

use migraphx_ir::op::PoolingMode;
use migraphx_ir::{Binary, Builder, DType, InsId, Reduction, Result, Unary, ensure};

use crate::builder::{Frontend, Shorthand};
use crate::composite::{self, Activation};
use crate::onnx::ops::activation;
use crate::onnx::ops::linear::gemm;
use crate::onnx::ops::normalization::{group_norm, layer_norm};
use crate::onnx::ops::window::{conv, convolution_of, pool, with_bias};
use crate::onnx::ops::{Node, Outputs, Table, one};

/// Input 0 plus those of `others` that are given.
fn sum_of(node: &mut Node, others: &[usize]) -> Result<InsId> {
    let given = Vec::from_iter(others.iter().filter_map(|&index| node.optional_input(index)));
    given.into_iter().try_fold(node.input(0)?, |sum, term| node.plus(sum, term))
}

fn biased(node: &mut Node, function: Unary) -> Outputs {
    one(sum_of(node, &[1]).and_then(|x| node.add(function, &[x])))
}

fn split_gelu(node: &mut Node) -> Outputs {
    let x = sum_of(node, &[1])?;
    one(composite::split_gelu(node.graph(), x))
}

fn gemm_gelu(node: &mut Node) -> Outputs {
    let product = node.matmul(node.input(0)?, node.input(1)?)?;
    let x = node.optional_input(2).map_or(Ok(product), |bias| node.plus(product, bias))?;
    one(node.add(Unary::GeluTanh, &[x]))
}

fn group_norm_with_activation(node: &mut Node, x: InsId) -> Result<InsId> {
    let y = node.channels_first(x, node.flag("channels_last", true)?, |node, x| {
        Ok(group_norm(node, x, node.positive("groups")?)?[0])
    })?;
    if node.flag("activation", false)? {
        Activation::Swish { alpha: 1.0 }.apply(node.graph(), y)
    } else {
        Ok(y)
    }
}

/// GroupNorm of the input plus a bias and a skip connection, and that sum.
fn skip_group_norm(node: &mut Node) -> Outputs {
    ensure!(node.flag("channels_last", true)?, "the channels must be last");
    let mut skip = node.input(3)?;
    if let [batch, channels] = &node.dims_of(skip)[..] {
        skip = node.shaped(skip, &[batch, &1.into(), &1.into(), channels])?;
    }
    let sum = sum_of(node, &[4]).and_then(|x| node.plus(x, skip))?;
    Ok(vec![group_norm_with_activation(node, sum)?, sum])
}

fn nhwc_convolution(node: &mut Node, x: InsId) -> Result<InsId> {
    let w = node.move_axis(node.input(1)?, node.rank_of(x) - 1, 1)?;
    node.add(convolution_of(node, x)?, &[x, w]).and_then(|y| with_bias(node, y, 2))
}

fn skip_norm(node: &mut Node, center: bool) -> Outputs {
    let (shift, bias) = if center { (node.optional_input(3), 4) } else { (None, 3) };
    let sum = sum_of(node, &[1, bias])?;
    let mut outputs = layer_norm(node, sum, [node.optional_input(2), shift], center, 1e-12)?;
    outputs.resize(3, sum);
    Ok([outputs, vec![sum]].concat())
}

/// The function of `x` that the attribute `activation` names, with its two parameters where they are given.
fn activated(node: &mut Node, x: InsId, [alpha, beta]: [Option<f32>; 2]) -> Result<InsId> {
    match node.text("activation", "")? {
        "" => Ok(x),
        name => Activation::by_name(name, alpha, beta)?.apply(node.graph(), x),
    }
}

fn fused_convolution(node: &mut Node) -> Outputs {
    let y = conv(node)?[0];
    let y = node.optional_input(3).map_or(Ok(y), |residual| node.plus(y, residual))?;
    let parameters = node.floats("activation_params")?.unwrap_or_default();
    one(activated(node, y, [0, 1].map(|at| parameters.get(at).copied())))
}

fn fused_gemm(node: &mut Node) -> Outputs {
    let y = gemm(node)?[0];
    one(activated(
        node,
        y,
        [node.optional_float("activation_alpha")?, node.optional_float("activation_beta")?],
    ))
}

fn fused_matmul(node: &mut Node) -> Outputs {
    let mut factor = |index: usize, name: &str| {
        let mut x = node.input(index)?;
        let rank = node.rank_of(x);
        if node.flag(&format!("transBatch{name}"), false)? {
            ensure!(rank > 2, "transBatch{name} needs three axes or more, not {rank}");
            x = node.move_axis(x, 0, rank - 2)?;
        }
        if node.flag(&format!("trans{name}"), false)? && rank > 1 {
            node.transpose_matrices(x)
        } else {
            Ok(x)
        }
    };
    let (a, b) = (factor(0, "A")?, factor(1, "B")?);
    let (product, alpha) = (node.matmul(a, b)?, node.float("alpha", 1.0)?);
    one(if alpha == 1.0 { Ok(product) } else { node.mul(product, alpha) })
}

/// Input `index` of QEmbedLayerNormalization as floats, by its scale and zero point among the later inputs.
fn dequantized_embedding(node: &mut Node, values: InsId, index: usize) -> Result<InsId> {
    let (scale, zero) = (node.input(index + 6)?, node.input(index + 11)?);
    let steps = composite::centered(node.graph(), values, Some(zero), DType::F32)?;
    node.mul(steps, scale)
}

/// The normalised sum of word, position and segment embeddings; the length of each mask; and the sum itself.
fn embedding_norm(node: &mut Node, is_quantized: bool) -> Outputs {
    let floats = |node: &mut Node, values: InsId, index: usize| match is_quantized {
        true => dequantized_embedding(node, values, index),
        false => Ok(values),
    };
    let words = node.input(0)?;
    let [batch, length] = node.dims(words, "input_ids")?;
    let positions = node.optional_input(8).filter(|_| !is_quantized);
    let positions = positions.map_or_else(|| node.iota(DType::I64, &length, 0), Ok)?;
    let mut sum = node.gather(node.input(2)?, 0, words).and_then(|rows| floats(node, rows, 2))?;
    for (table, indices) in [(3, Some(positions)), (4, node.optional_input(1))] {
        let Some(indices) = indices else { continue };
        let term = node.gather(node.input(table)?, 0, indices).and_then(|rows| floats(node, rows, table))?;
        sum = node.plus(sum, term)?;
    }
    let [gamma, beta] =
        [5, 6].map(|index| node.optional_input(index).map(|values| floats(node, values, index)).transpose());
    let y = layer_norm(node, sum, [gamma?, beta?], true, 1e-12)?[0];
    let lengths = match node.optional_input(7) {
        Some(mask) => {
            node.dims::<2>(mask, "the mask")?;
            let ones =
                node.with_constant(Binary::Equal, mask, 1.0).and_then(|ones| node.cast(ones, DType::I32))?;
            node.reduce_squeezed(Reduction::Sum, ones, &[1])
                .and_then(|counts| node.reshape(counts, &[batch]))?
        }
        None => node.full(DType::I32, &[batch], 0.0)?,
    };
    Ok(vec![y, lengths, sum])
}

pub(in crate::onnx::ops) const TABLE: Table = &[
    ("BiasAdd", |n| one(sum_of(n, &[1, 2]))),
    ("BiasGelu", |n| biased(n, Unary::Gelu)),
    ("BiasSplitGelu", split_gelu),
    ("EmbedLayerNormalization", |n| embedding_norm(n, false)),
    ("FastGelu", |n| biased(n, Unary::GeluTanh)),
    ("FusedConv", fused_convolution),
    ("FusedGemm", fused_gemm),
    ("FusedMatMul", fused_matmul),
    ("Gelu", |n| biased(n, Unary::Gelu)),
    ("GemmFastGelu", gemm_gelu),
    ("GroupNorm", |n| one(group_norm_with_activation(n, n.input(0)?))),
    ("NhwcConv", |n| one(n.channels_first(n.input(0)?, true, nhwc_convolution))),
    ("NhwcMaxPool", |n| {
        one(n.channels_first(n.input(0)?, true, |n, x| Ok(pool(n, x, PoolingMode::Max)?[0])))
    }),
    ("QEmbedLayerNormalization", |n| embedding_norm(n, true)),
    ("QuickGelu", |n| activation::apply(n, Activation::Swish { alpha: n.float("alpha", 1.702)? })),
    ("SkipGroupNorm", skip_group_norm),
    ("SkipLayerNormalization", |n| skip_norm(n, true)),
    ("SkipSimplifiedLayerNormalization", |n| skip_norm(n, false)),
];
