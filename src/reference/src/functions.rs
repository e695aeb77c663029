//! What each elementwise function and reduction means, on doubles and on exact integers.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use migraphx_ir::{Binary, DType, Reduction, Scalar, Unary};

#[inline]
pub(crate) fn unary_float(op: Unary, x: f64) -> f64 {
    match op {
        Unary::Abs => x.abs(),
        Unary::Acos => x.acos(),
        // The library gives numbers for some negative arguments.
        Unary::Acosh if x < 1.0 => f64::NAN,
        Unary::Acosh => libm::acosh(x),
        Unary::Asin => x.asin(),
        Unary::Asinh => libm::asinh(x),
        Unary::Atan => x.atan(),
        Unary::Atanh => libm::atanh(x),
        Unary::Ceil => x.ceil(),
        Unary::Cos => x.cos(),
        Unary::Cosh => x.cosh(),
        Unary::Erf => libm::erf(x),
        Unary::Exp => x.exp(),
        Unary::Expm1 => x.exp_m1(),
        Unary::Floor => x.floor(),
        Unary::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
        Unary::GeluTanh => 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)).tanh()),
        Unary::IsInf => x.is_infinite().into(),
        Unary::IsNan => x.is_nan().into(),
        Unary::Log => x.ln(),
        Unary::Log1p => x.ln_1p(),
        Unary::Log2 => x.log2(),
        Unary::Nearbyint => x.round_ties_even(),
        Unary::Neg => -x,
        Unary::Not => (x == 0.0).into(),
        Unary::Recip => x.recip(),
        Unary::Relu => binary_float(Binary::Max, x, 0.0),
        Unary::Rsqrt => x.sqrt().recip(),
        Unary::Sigmoid => (1.0 + (-x).exp()).recip(),
        Unary::Sign if x == 0.0 => 0.0,
        Unary::Sign => x.signum(),
        Unary::Sin => x.sin(),
        Unary::Sinh => x.sinh(),
        Unary::Sqrt => x.sqrt(),
        Unary::Tan => x.tan(),
        Unary::Tanh => x.tanh(),
    }
}

/// The caller wraps the result to `dtype`.
pub(crate) fn unary_integer(op: Unary, x: i128, dtype: DType) -> i128 {
    match op {
        Unary::Abs => x.abs(),
        Unary::Ceil | Unary::Floor | Unary::Nearbyint => x,
        Unary::Neg => -x,
        Unary::Relu => x.max(0),
        _ => Scalar::Float(unary_float(op, x as f64)).cast(dtype).to_i128(),
    }
}

#[inline]
pub(crate) fn binary_float(op: Binary, a: f64, b: f64) -> f64 {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Pow => a.powf(b),
        Binary::Max | Binary::Min if a.is_nan() || b.is_nan() => f64::NAN,
        Binary::Max => a.max(b),
        Binary::Min => a.min(b),
        Binary::SqDiff => (a - b) * (a - b),
        Binary::PRelu if a >= 0.0 => a,
        Binary::PRelu => a * b,
        Binary::Mod => match a % b {
            0.0 => 0f64.copysign(b),
            rest if (rest < 0.0) != (b < 0.0) => rest + b,
            rest => rest,
        },
        Binary::FMod => a % b,
        Binary::Equal => (a == b).into(),
        Binary::Greater => (a > b).into(),
        Binary::Less => (a < b).into(),
        Binary::LogicalAnd => (a != 0.0 && b != 0.0).into(),
        Binary::LogicalOr => (a != 0.0 || b != 0.0).into(),
        Binary::LogicalXor => ((a != 0.0) != (b != 0.0)).into(),
        // The shape rule refuses these on floats.
        Binary::BitwiseAnd
        | Binary::BitwiseOr
        | Binary::BitwiseXor
        | Binary::ShiftLeft
        | Binary::ShiftRight => f64::NAN,
    }
}

/// The caller wraps the result to the operands' type, which has at most 64 bits.
pub(crate) fn binary_integer(op: Binary, a: i128, b: i128) -> i128 {
    let shift = || u32::try_from(b).map_or(64, |count| count.min(64));
    match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div => a.checked_div(b).unwrap_or(0),
        Binary::Pow if b < 0 && a.abs() != 1 => 0,
        Binary::Pow => (0..64).rev().fold(1i128, |power, bit| {
            power.wrapping_mul(power).wrapping_mul(if (b.abs() >> bit) & 1 == 1 { a } else { 1 })
        }),
        Binary::Max => a.max(b),
        Binary::Min => a.min(b),
        Binary::SqDiff => (a - b).wrapping_mul(a - b),
        Binary::PRelu if a >= 0 => a,
        Binary::PRelu => a.wrapping_mul(b),
        Binary::Mod => a.checked_rem(b).map_or(0, |rest| (rest + b) % b),
        Binary::FMod => a.checked_rem(b).unwrap_or(0),
        Binary::Equal => (a == b).into(),
        Binary::Greater => (a > b).into(),
        Binary::Less => (a < b).into(),
        Binary::LogicalAnd => (a != 0 && b != 0).into(),
        Binary::LogicalOr => (a != 0 || b != 0).into(),
        Binary::LogicalXor => ((a != 0) != (b != 0)).into(),
        Binary::BitwiseAnd => a & b,
        Binary::BitwiseOr => a | b,
        Binary::BitwiseXor => a ^ b,
        Binary::ShiftLeft => a << shift(),
        Binary::ShiftRight => a >> shift(),
    }
}

/// `op` on integers if both are, and otherwise on doubles.
pub(crate) fn binary(op: Binary, a: Scalar, b: Scalar) -> Scalar {
    match (a, b) {
        (Scalar::Int(a), Scalar::Int(b)) => Scalar::Int(binary_integer(op, a, b)),
        _ => Scalar::Float(binary_float(op, a.to_f64(), b.to_f64())),
    }
}

pub(crate) fn reduce_float(op: Reduction, values: &[f64]) -> f64 {
    let fold = |start: f64, step: Binary| values.iter().fold(start, |total, &x| binary_float(step, total, x));
    match op {
        Reduction::Sum => fold(0.0, Binary::Add),
        Reduction::Mean => fold(0.0, Binary::Add) / values.len() as f64,
        Reduction::Prod => fold(1.0, Binary::Mul),
        Reduction::Max => fold(f64::NEG_INFINITY, Binary::Max),
        Reduction::Min => fold(f64::INFINITY, Binary::Min),
    }
}

/// The caller wraps the result to `dtype`.
pub(crate) fn reduce_integer(op: Reduction, values: &[i128], dtype: DType) -> i128 {
    let fold =
        |start: i128, step: Binary| values.iter().fold(start, |total, &x| binary_integer(step, total, x));
    match op {
        Reduction::Sum => fold(0, Binary::Add),
        Reduction::Mean => binary_integer(Binary::Div, fold(0, Binary::Add), values.len() as i128),
        Reduction::Prod => fold(1, Binary::Mul),
        Reduction::Max => fold(dtype.integer_range().0, Binary::Max),
        Reduction::Min => fold(dtype.integer_range().1, Binary::Min),
    }
}

/// Whether `a` beats `b` in a search for the greatest or the least. NaN beats any number.
pub(crate) fn beats(a: Scalar, b: Scalar, greatest: bool) -> bool {
    match (a, b) {
        (Scalar::Int(a), Scalar::Int(b)) => a != b && (a > b) == greatest,
        _ => {
            let (a, b) = (a.to_f64(), b.to_f64());
            !b.is_nan() && (a.is_nan() || (a != b && (a > b) == greatest))
        }
    }
}
