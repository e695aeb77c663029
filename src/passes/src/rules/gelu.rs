//! Recognises GELU spelt out in primitives, however its products are arranged.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use migraphx_ir::{Binary, Builder, DType, InsId, Op, Rewriter, Unary};

use crate::driver::{Rule, rules};
use crate::matching::{scaled, uniform};

pub(crate) const RULES: &[Rule] = rules![gelu: Pointwise];

/// How many arithmetic steps deep a spelling is followed.
const DEPTH: usize = 6;

/// The coefficient of xⁱ·tʲ at `[j][i]`.
type Polynomial = [[f64; 4]; 2];

/// x·(1 + t)/2 => gelu(x) where t = erf(x/√2), or gelu_tanh(x) where t = tanh(√(2/π)·(x + 0.044715·x³))
///
/// The exact constants replace the model's rounded ones.
fn gelu(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let tolerance = match rw.dtype_of(root) {
        DType::F32 => 1e-5,
        DType::F16 => 2e-3,
        DType::BF16 => 1e-2,
        _ => return None,
    };
    if !matches!(rw[root].op, Op::Binary(Binary::Mul | Binary::Div)) {
        return None;
    }
    let is = |found: Option<Polynomial>, wanted: Polynomial| {
        let close = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance * b.abs();
        found.is_some_and(|found| found.as_flattened().iter().zip(wanted.as_flattened()).all(close))
    };
    let terms = arithmetic_cone(rw, root);
    let (function, x) = terms.iter().find_map(|&t| {
        let (function, argument) = match rw[t].op {
            Op::Unary(Unary::Erf) => (Unary::Gelu, [0.0, FRAC_1_SQRT_2, 0.0, 0.0]),
            Op::Unary(Unary::Tanh) => {
                (Unary::GeluTanh, [0.0, 1.0, 0.0, 0.044715].map(|c| c * FRAC_2_PI.sqrt()))
            }
            _ => return None,
        };
        let fits = |x: &&InsId| {
            is(expand(rw, root, [**x, t], DEPTH), [[0.0, 0.5, 0.0, 0.0]; 2])
                && is(expand(rw, rw[t].inputs[0], [**x, t], DEPTH), [argument, [0.0; 4]])
        };
        Some((function, *terms.iter().find(fits)?))
    })?;
    rw.add(function, &[x]).ok()
}

/// `root` and what it reads through a few sums and products, nearest first.
fn arithmetic_cone(rw: &Rewriter, root: InsId) -> Vec<InsId> {
    let (mut cone, mut level) = (vec![root], 0..1);
    for _ in 0..4 {
        for index in level.clone() {
            if matches!(rw[cone[index]].op, Op::Binary(Binary::Add | Binary::Mul | Binary::Div)) {
                cone.extend(&rw[cone[index]].inputs);
            }
        }
        level = level.end..cone.len();
    }
    cone
}

/// `id` as a polynomial in the two `variables`.
fn expand(rw: &Rewriter, id: InsId, variables: [InsId; 2], depth: usize) -> Option<Polynomial> {
    let mut result = Polynomial::default();
    let operand = |id: InsId| expand(rw, id, variables, depth.checked_sub(1)?);
    if id == variables[0] {
        result[0][1] = 1.0;
    } else if id == variables[1] {
        result[1][0] = 1.0;
    } else if let Some(value) = uniform(rw, id) {
        result[0][0] = value;
    } else if let Some((inner, scale)) = scaled(rw, id) {
        result = operand(inner)?.map(|row| row.map(|coefficient| coefficient * scale));
    } else if let Some([a, b]) = rw.args_of(id, Binary::Add) {
        let (a, b) = (operand(a)?, operand(b)?);
        result = std::array::from_fn(|j| std::array::from_fn(|i| a[j][i] + b[j][i]));
    } else {
        let [a, b] = rw.args_of(id, Binary::Mul)?;
        let terms = |polynomial: Polynomial| {
            (0..8).map(move |at| (at / 4, at % 4, polynomial[at / 4][at % 4])).filter(|term| term.2 != 0.0)
        };
        let (a, b) = (operand(a)?, operand(b)?);
        for (left, right) in terms(a).flat_map(|left| terms(b).map(move |right| (left, right))) {
            *result.get_mut(left.0 + right.0)?.get_mut(left.1 + right.1)? += left.2 * right.2;
        }
    }
    Some(result)
}
