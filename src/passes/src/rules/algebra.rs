//! Identities of elementwise arithmetic.

use migraphx_ir::op::{Cast, Convert, PoolingMode, Where};
use migraphx_ir::{Binary, Builder, Class, DType, Dim, InsId, Op, Reduction, Rewriter, Unary};

use crate::driver::{Rule, rules};
use crate::matching::{first_along, uniform, uniform_scalar, with_uniform};

pub(crate) const RULES: &[Rule] = rules![
    neutral_operand: Pointwise,
    small_power: Pointwise,
    reciprocal: Pointwise,
    decided_choice: Pointwise,
    needless_cast: Pointwise,
    global_pooling: Window,
];

pub(crate) const POOLING_RULES: &[Rule] = rules![global_pooling: Window];

/// op(broadcast(a), broadcast(b)) => broadcast(op(a, b)), on the axes where all operands repeat
pub(crate) fn skip_repeats(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (op, inputs, dims) = (rw[root].op.clone(), rw[root].inputs.clone(), rw.dims_of(root));
    let constants: Vec<_> = inputs.iter().map(|&input| uniform_scalar(rw, input)).collect();
    let repeats = |axis: &usize| {
        let all = inputs
            .iter()
            .zip(&constants)
            .all(|(&x, constant)| constant.is_some() || rw[x].shape.repeats_along(*axis));
        all && dims[*axis].bounds().0 > 0 && !dims[*axis].is(1)
    };
    let axes: Vec<usize> = (0..dims.len()).filter(repeats).collect();
    if axes.is_empty() {
        return None;
    }
    let narrow: Vec<Dim> = (0..dims.len())
        .map(|axis| if axes.contains(&axis) { Dim::ONE } else { dims[axis].clone() })
        .collect();
    let narrow_operand = |(&input, constant): (&InsId, &Option<_>)| match constant {
        Some(value) => {
            rw.scalar(rw.dtype_of(input), *value).and_then(|scalar| rw.broadcast(scalar, &narrow)).ok()
        }
        None => narrowed(rw, input, &axes, &narrow),
    };
    let operands = inputs.iter().zip(&constants).map(narrow_operand).collect::<Option<Vec<_>>>()?;
    let result = rw.add(op, &operands).ok()?;
    rw.broadcast(result, &dims).ok()
}

/// `x`, which repeats along `axes`, with sizes `narrow`. Going behind a broadcast lets fusion see its source.
fn narrowed(rw: &mut Rewriter, x: InsId, axes: &[usize], narrow: &[Dim]) -> Option<InsId> {
    let source = matches!(rw[x].op, Op::Multibroadcast(_)).then(|| rw[x].inputs[0]).filter(|&source| {
        let added = narrow.len() - rw.rank_of(source);
        axes.iter().all(|&axis| axis < added || rw[source].shape.dims()[axis - added].is(1))
    });
    match source {
        Some(source) => rw.broadcast(source, narrow).ok(),
        None => first_along(rw, x, axes),
    }
}

/// x + 0, x - 0, x · 1, x / 1, x ∧ true, x ∨ false => x.
fn neutral_operand(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let Op::Binary(op) = rw[root].op else { return None };
    let is_bool = rw.dtype_of(root) == DType::Bool;
    let neutral = match op {
        Binary::Add | Binary::Sub => 0.0,
        Binary::Mul | Binary::Div | Binary::Pow => 1.0,
        Binary::LogicalAnd if is_bool => 1.0,
        Binary::LogicalOr if is_bool => 0.0,
        _ => return None,
    };
    let (x, constant) = with_uniform(rw, root, op).filter(|&(_, constant)| constant == neutral)?;
    // Adding +0 turns -0 into +0, which decides the sign of the infinity that a later division gives.
    let adds_positive_zero =
        matches!((op, constant.is_sign_positive()), (Binary::Add, true) | (Binary::Sub, false));
    if adds_positive_zero && rw.dtype_of(root).is_float() {
        let is_sum = rw[x].op.class() == Class::Contraction;
        let becomes_integer =
            |user: InsId| matches!(rw[user].op, Op::Cast(_)) && rw.dtype_of(user).is_integer();
        if !is_sum && !rw[root].users.iter().all(becomes_integer) {
            return None;
        }
    }
    Some(x)
}

/// x² => x · x; x³ => x · x · x, which rounds twice
fn small_power(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (x, exponent) =
        with_uniform(rw, root, Binary::Pow).filter(|(_, exponent)| [2.0, 3.0].contains(exponent))?;
    (1..exponent as usize).try_fold(x, |power, _| rw.add(Binary::Mul, &[power, x]).ok())
}

/// 1 / x => recip(x); recip(sqrt(x)) => rsqrt(x), which rounds once
fn reciprocal(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    if !rw.dtype_of(root).is_float() {
        return None;
    }
    if let Some([one, x]) = rw.args_of(root, Binary::Div) {
        return if uniform(rw, one)? == 1.0 { rw.add(Unary::Recip, &[x]).ok() } else { None };
    }
    let [root_of_x] = rw.args_of(root, Unary::Recip)?;
    let [x] = rw.args_of(root_of_x, Unary::Sqrt)?;
    rw.add(Unary::Rsqrt, &[x]).ok()
}

/// where(true, a, b) => a; where(false, a, b) => b
fn decided_choice(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let [condition, a, b] = rw.args_of(root, Where)?;
    Some(if uniform(rw, condition)? != 0.0 { a } else { b })
}

/// cast(x) => x if it has that type; cast(cast(x)) => cast(x) if the inner one loses nothing
fn needless_cast(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let changes_type = |id: InsId| matches!(rw[id].op, Op::Cast(Cast { .. }) | Op::Convert(Convert { .. }));
    let (inner, target) = (*rw[root].inputs.first().filter(|_| changes_type(root))?, rw.dtype_of(root));
    if rw.dtype_of(inner) == target {
        return Some(inner);
    }
    let x = *rw[inner].inputs.first().filter(|_| changes_type(inner))?;
    let (from, between) = (rw.dtype_of(x), rw.dtype_of(inner));
    // An integer that passes through a float saturates where a direct cast would wrap.
    let same_meaning = from.is_float() == between.is_float() || target.is_float() || from.fits_in(target);
    if from.fits_in(between) && same_meaning { rw.add(rw[root].op.clone(), &[x]).ok() } else { None }
}

/// pooling over the whole of each channel => reduce_mean or reduce_max
fn global_pooling(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (Op::Pooling(pooling), &[x]) = (&rw[root].op, rw[root].inputs.as_slice()) else { return None };
    let kind = match pooling.mode {
        PoolingMode::Average => Reduction::Mean,
        PoolingMode::Max => Reduction::Max,
        PoolingMode::LpNorm => return None,
    };
    let window = pooling.symbolic_window(&rw[x].shape).ok()?;
    let whole = window.iter().all(|axis| {
        axis.kernel == axis.input && axis.dilation == 1 && axis.pad_begin.is(0) && axis.pad_end.is(0)
    });
    if whole { rw.reduce(kind, x, &Vec::from_iter(2..2 + window.len())).ok() } else { None }
}
