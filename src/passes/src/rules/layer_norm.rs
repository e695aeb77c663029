//! Recognises layer and RMS normalisation spelt out in primitives.

use migraphx_ir::op::LayerNorm;
use migraphx_ir::{Binary, Builder, DType, InsId, Op, Reduction, Rewriter, Unary};

use crate::driver::{Rule, rules};
use crate::matching::{operand_orders, unbroadcast, with_uniform};

pub(crate) const RULES: &[Rule] = rules![layer_norm: Pointwise];

/// (x, axes), if `id` is the mean of x over axes.
fn mean_of(rw: &Rewriter, id: InsId) -> Option<(InsId, Vec<usize>)> {
    let Op::Reduce(reduce) = &rw[id].op else { return None };
    (reduce.kind == Reduction::Mean).then_some((rw[id].inputs[0], rw[id].op.reduced_axes(rw.rank_of(id))?))
}

/// c / √(mean(c²) + ε) => layernorm(x) where c = x - mean(x), and otherwise the RMS normalisation of c
///
/// The statistics are then kept in float whatever the type.
fn layer_norm(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let spellings = [(Binary::Div, Unary::Sqrt), (Binary::Mul, Unary::Rsqrt)];
    let (x, op) = spellings.into_iter().find_map(|(combine, root_of)| {
        operand_orders(rw, root, combine).find_map(|[centered, deviation]| {
            let [padded] = rw.args_of(unbroadcast(rw, deviation), root_of)?;
            normalization_of(rw, centered, padded)
        })
    })?;
    rw.add(op, &[x]).ok()
}

/// The normalisation that scales `centered` by the variance plus epsilon in `padded`, with its input.
fn normalization_of(rw: &Rewriter, centered: InsId, padded: InsId) -> Option<(InsId, LayerNorm)> {
    let (variance, epsilon) = with_uniform(rw, padded, Binary::Add)?;
    let (squares, axes) = mean_of(rw, variance)?;
    let difference: Option<[InsId; 2]> = rw.args_of(centered, Binary::Sub);
    let squared = rw.args_of(squares, Binary::Mul) == Some([centered; 2])
        || (difference.is_some() && rw.args_of(squares, Binary::SqDiff) == difference);
    // The attribute is a float, which would change a double's epsilon.
    if !(squared && rw.dtype_of(centered).is_float() && rw.dtype_of(centered) != DType::F64) {
        return None;
    }
    let uncentered =
        difference.filter(|&[x, mean]| mean_of(rw, unbroadcast(rw, mean)) == Some((x, axes.clone())));
    let axes = axes.iter().map(|&axis| axis as i64).collect();
    let op = LayerNorm { axes, epsilon: epsilon as f32, center: uncentered.is_some() };
    Some((uncentered.map_or(centered, |[x, _]| x), op))
}
