//! The operators of the domain `com.microsoft` that stand for several standard ones.

use migraphx_ir::{Binary, Builder, DType, InsId, Reduction, Result, Unary, ensure};

use crate::builder::{Frontend, Shorthand};
use crate::composite::{self, Activation};
use crate::onnx::ops::activation;
use crate::onnx::ops::linear::gemm;
use crate::onnx::ops::normalization::{group_norm, layer_norm};
use crate::onnx::ops::window::{conv, convolution_of, with_bias};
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

fn group_norm_with_activation(node: &mut Node) -> Outputs {
    let y = node.channels_first(node.input(0)?, node.flag("channels_last", true)?, |node, x| {
        Ok(group_norm(node, x, node.positive("groups")?)?[0])
    })?;
    one(if node.flag("activation", false)? {
        Activation::Swish { alpha: 1.0 }.apply(node.graph(), y)
    } else {
        Ok(y)
    })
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

/// The normalised sum of word, position and segment embeddings; the length of each mask; and the sum itself.
fn embedding_norm(node: &mut Node) -> Outputs {
    let words = node.input(0)?;
    let [batch, length] = node.dims(words, "input_ids")?;
    let positions = node.optional_input(8).map_or_else(|| node.iota(DType::I64, &length, 0), Ok)?;
    let mut sum = node.gather(node.input(2)?, 0, words)?;
    for (table, indices) in [(3, Some(positions)), (4, node.optional_input(1))] {
        let Some(indices) = indices else { continue };
        sum = node.gather(node.input(table)?, 0, indices).and_then(|term| node.plus(sum, term))?;
    }
    let y = layer_norm(node, sum, [node.optional_input(5), node.optional_input(6)], true, 1e-12)?[0];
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
    ("EmbedLayerNormalization", embedding_norm),
    ("FastGelu", |n| biased(n, Unary::GeluTanh)),
    ("FusedConv", fused_convolution),
    ("FusedGemm", fused_gemm),
    ("FusedMatMul", fused_matmul),
    ("Gelu", |n| biased(n, Unary::Gelu)),
    ("GroupNorm", group_norm_with_activation),
    ("NhwcConv", |n| one(n.channels_first(n.input(0)?, true, nhwc_convolution))),
    ("QuickGelu", |n| activation::apply(n, Activation::Swish { alpha: n.float("alpha", 1.702)? })),
    ("SkipLayerNormalization", |n| skip_norm(n, true)),
    ("SkipSimplifiedLayerNormalization", |n| skip_norm(n, false)),
];
