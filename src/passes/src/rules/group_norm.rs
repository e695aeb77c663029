//! Group normalisation that leaves an image's channels innermost.

use migraphx_ir::op::{FusedReduce, LayerNorm, Pointwise, Reshape};
use migraphx_ir::{Binary, Builder, Class, Dim, Expr, InsId, NodeId, Op, Reduction, Result, Rewriter, Unary};

use crate::driver::{Rule, rules};
use crate::matching::{most_elements, uniform_scalar};

pub(crate) const RULES: &[Rule] = rules![group_norm: View | Gather];

/// Instance normalisation of half leaves two casts, a scale and a bias around the normalisation.
const MOST_STEPS: usize = 5;
/// A smaller image stays in a cache, where one kernel that reads it group by group is quicker than five.
const LEAST_ELEMENTS: u128 = 1 << 20;

/// reshape(f(layernorm(reshape(x, [N, G, -1])))) => reshape(f(layernorm(reshape(x, [N, G, C / G, pixels…]))))
///
/// PyTorch writes group normalisation so. Joining channels and pixels in one axis would force channels first.
fn group_norm(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    if !matches!(rw[root].op, Op::Reshape(_)) || rw.rank_of(rw[root].inputs[0]) != 3 {
        return None;
    }
    let (mut steps, mut id) = (Vec::new(), rw[root].inputs[0]);
    while !matches!(rw[id].op, Op::Reshape(_)) {
        let is_norm = matches!(rw[id].op, Op::LayerNorm(_)) && rw[id].op.reduced_axes(3)? == [2];
        let is_plain = rw[id].op.class() == Class::Pointwise && !matches!(rw[id].op, Op::Pointwise(_));
        if !(is_norm || is_plain) || !rw.has_one_user(id) || steps.len() == MOST_STEPS {
            return None;
        }
        let mut varying = rw[id].inputs.iter().filter(|&&input| !rw[input].shape.repeats_along(2));
        let (Some(&input), None) = (varying.next(), varying.next()) else { return None };
        steps.push((id, input));
        id = input;
    }
    let (x, flat) = (rw[id].inputs[0], rw.dims_of(id));
    let dims = rw.dims_of(x);
    let [batch, channels, pixels @ ..] = &dims[..] else { return None };
    let (channels, groups) = (channels.as_usize()?, flat[1].as_usize()?);
    let has_norm = steps.iter().any(|&(step, _)| matches!(rw[step].op, Op::LayerNorm(_)));
    if !has_norm || pixels.is_empty() || *batch != flat[0] || groups == 0 || !channels.is_multiple_of(groups)
    {
        return None;
    }

    let grouped = [&[batch.clone(), groups.into(), (channels / groups).into()], pixels].concat();
    let mut value = rw.reshape(x, &grouped).ok()?;
    for (step, input) in steps.into_iter().rev() {
        let op = match rw[step].op.clone() {
            Op::LayerNorm(norm) => LayerNorm { axes: (2..grouped.len() as i64).collect(), ..norm }.into(),
            op => op,
        };
        let mut inputs = rw[step].inputs.clone();
        for operand in &mut inputs {
            *operand = if *operand == input { value } else { regrouped(rw, *operand, &grouped)? };
        }
        value = rw.add(op, &inputs).ok()?;
    }
    rw.add(Reshape { dims: rw.dims_of(root) }, &[value]).ok()
}

/// `x`, which has one value for each group, with the sizes `grouped`.
fn regrouped(rw: &mut Rewriter, x: InsId, grouped: &[Dim]) -> Option<InsId> {
    let Some(value) = uniform_scalar(rw, x) else { return rw.reshape(x, grouped).ok() };
    rw.scalar(rw.dtype_of(x), value).and_then(|scalar| rw.broadcast(scalar, grouped)).ok()
}

/// Whether `norm` is the group normalisation of a large image `x` [N, G, C / G, pixels…] with its channels innermost.
pub(crate) fn is_channels_last(rw: &Rewriter, norm: &LayerNorm, x: InsId) -> bool {
    let (shape, rank) = (&rw[x].shape, rw.rank_of(x));
    norm.center
        && rank > 3
        && norm.axes.iter().map(|axis| axis.rem_euclid(rank as i64)).eq(2..rank as i64)
        && shape.dims()[1..3].iter().all(|dim| dim.bounds().0 > 1)
        && shape.strides()[2].is(1)
        && most_elements(shape.dims()) >= LEAST_ELEMENTS
}

/// That normalisation in fused operators, each of which reads all the channels of a pixel together.
///
/// A group has too few channels to fill a cache line. So each statistic is first taken for every channel of every
/// line of pixels, and those are then averaged in groups.
pub(crate) fn by_channel(rw: &mut Rewriter, norm: &LayerNorm, x: InsId) -> Result<InsId> {
    let (dims, order, dtype) = (rw.dims_of(x), rw[x].shape.order(), rw.dtype_of(x));
    let wide = dtype.arithmetic();
    let widened = |expr: &mut Expr| {
        let x = expr.input(0, dtype);
        expr.cast(x, wide)
    };
    let centered = |expr: &mut Expr| {
        let operands = (widened(expr), expr.input(1, wide));
        expr.binary(Binary::Sub, operands.0, operands.1)
    };
    // `finish` of each group's mean of `term`, at the sizes of `x`.
    let mut statistic = |inputs: &[InsId],
                         term: &dyn Fn(&mut Expr) -> NodeId,
                         finish: &dyn Fn(&mut Expr, NodeId) -> NodeId| {
        let body = Expr::build(|expr| {
            let term = term(expr);
            expr.reduce(Reduction::Mean, term)
        });
        let lines = rw.add(
            FusedReduce { axes: vec![dims.len() - 1], body, collapse: true, order: order.clone() },
            inputs,
        )?;
        let body = Expr::build(|expr| {
            let lines = expr.input(0, wide);
            let mean = expr.reduce(Reduction::Mean, lines);
            finish(expr, mean)
        });
        let axes = (2..dims.len()).collect();
        let groups = rw.add(FusedReduce { axes, body, collapse: false, order: order.clone() }, &[lines])?;
        rw.broadcast(groups, &dims)
    };
    let mean = statistic(&[x], &widened, &|_, mean| mean)?;
    let square = |expr: &mut Expr| {
        let centered = centered(expr);
        expr.binary(Binary::Mul, centered, centered)
    };
    let scale = statistic(&[x, mean], &square, &|expr, variance| {
        let padded = expr.with_constant(Binary::Add, variance, f64::from(norm.epsilon));
        expr.unary(Unary::Rsqrt, padded)
    })?;
    let body = Expr::build(|expr| {
        let (centered, scale) = (centered(expr), expr.input(2, wide));
        let normal = expr.binary(Binary::Mul, centered, scale);
        expr.cast(normal, dtype)
    });
    rw.add(Pointwise { body, order }, &[x, mean, scale])
}
