//! Spells operators that MIGraphX lacks in those that it has, for files and source code that name only those.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use migraphx_ir::op::{Convert, LayerNorm};
use migraphx_ir::{Binary, Builder, Class, DType, InsId, Module, Op, Reduction, Result, Rewriter, Unary};

/// Rewrites what can be. Unless `may_round`, every value stays the same to the bit.
pub(super) fn spell(module: &mut Module, may_round: bool) -> Result<()> {
    for id in
        Vec::from_iter(module.iter().filter(|(_, each)| each.op.class() != Class::Builtin).map(|(id, _)| id))
    {
        module.rewrite(id, |rw| match rw[id].op.clone() {
            Op::Iota(_) if rw[id].shape.is_fixed() => {
                rw.literal(migraphx_reference::evaluate(&rw[id].op, &[])?).map(Some)
            }
            Op::Cast(cast) => convert(rw, id, cast.target_type, may_round),
            Op::Unary(Unary::Log1p) if may_round => {
                let sum = rw.with_constant(Binary::Add, rw[id].inputs[0], 1.0)?;
                rw.add(Unary::Log, &[sum]).map(Some)
            }
            Op::Unary(Unary::Expm1) if may_round => {
                let power = rw.add(Unary::Exp, &[rw[id].inputs[0]])?;
                rw.with_constant(Binary::Sub, power, 1.0).map(Some)
            }
            Op::LayerNorm(op) if may_round => layer_norm(rw, id, &op).map(Some),
            Op::Unary(function @ (Unary::Gelu | Unary::GeluTanh)) if may_round => {
                gelu(rw, rw[id].inputs[0], function).map(Some)
            }
            _ => Ok(None),
        })?;
    }
    module.edit_bodies(|body| spell(body, may_round))
}

/// cast(x) => convert(x), which saturates where the cast wraps or overflows
fn convert(rw: &mut Rewriter, root: InsId, target_type: DType, may_saturate: bool) -> Result<Option<InsId>> {
    let (op, shapes, mut x) = (Op::from(Convert { target_type }), rw.input_shapes(root), rw[root].inputs[0]);
    if !may_saturate && op.expr(&shapes) != rw[root].op.expr(&shapes) {
        return Ok(None);
    }
    // MIGraphX's convert leaves numbers other than 0 and 1 in a bool.
    if target_type == DType::Bool {
        x = rw.add(Unary::Not, &[x]).and_then(|is_zero| rw.add(Unary::Not, &[is_zero]))?;
    }
    rw.add(op, &[x]).map(Some)
}

fn layer_norm(rw: &mut Rewriter, root: InsId, op: &LayerNorm) -> Result<InsId> {
    let (dtype, axes) = (rw.dtype_of(root), rw[root].op.reduced_axes(rw.rank_of(root)).unwrap_or_default());
    let converted = |rw: &mut Rewriter, x: InsId, target_type: DType| {
        if rw.dtype_of(x) == target_type { Ok(x) } else { rw.add(Convert { target_type }, &[x]) }
    };
    let mut x = converted(rw, rw[root].inputs[0], dtype.arithmetic())?;
    if op.center {
        x = rw.reduce(Reduction::Mean, x, &axes).and_then(|mean| rw.elementwise(Binary::Sub, &[x, mean]))?;
    }
    let variance =
        rw.add(Binary::Mul, &[x, x]).and_then(|squares| rw.reduce(Reduction::Mean, squares, &axes))?;
    let padded = rw.with_constant(Binary::Add, variance, f64::from(op.epsilon))?;
    let y = rw.add(Unary::Rsqrt, &[padded]).and_then(|scale| rw.elementwise(Binary::Mul, &[x, scale]))?;
    converted(rw, y, dtype)
}

fn gelu(rw: &mut Rewriter, x: InsId, function: Unary) -> Result<InsId> {
    let gate = if function == Unary::Gelu {
        rw.with_constant(Binary::Mul, x, FRAC_1_SQRT_2).and_then(|scaled| rw.add(Unary::Erf, &[scaled]))?
    } else {
        let square = rw.add(Binary::Mul, &[x, x])?;
        let curve = rw.with_constant(Binary::Mul, square, 0.044715 * FRAC_2_PI.sqrt())?;
        let slope = rw.with_constant(Binary::Add, curve, FRAC_2_PI.sqrt())?;
        rw.add(Binary::Mul, &[x, slope]).and_then(|inner| rw.add(Unary::Tanh, &[inner]))?
    };
    let (half, opening) = (rw.with_constant(Binary::Mul, x, 0.5)?, rw.with_constant(Binary::Add, gate, 1.0)?);
    rw.add(Binary::Mul, &[half, opening])
}
