//! One element at a time: the functions and types that have no vector form.

use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

use migraphx_cpu_kernels::Number;
use migraphx_ir::{Binary, DType, Scalar, Unary};

/// `value`, which a `dtype` can hold, as kernels pass it.
pub(crate) fn to_number(value: Scalar, dtype: DType) -> Number {
    if dtype.is_integer() { Number::Int(value.to_i128() as i64) } else { Number::Float(value.to_f64()) }
}

/// The value of a `dtype` that kernels pass as `number`.
pub(crate) fn from_number(number: Number, dtype: DType) -> Scalar {
    match number {
        Number::Int(bits) if dtype == DType::U64 => Scalar::Int((bits as u64).into()),
        Number::Int(value) => Scalar::Int(value.into()),
        Number::Float(value) if dtype == DType::Bool => Scalar::Int((value != 0.0).into()),
        Number::Float(value) => Scalar::Float(value),
    }
}

/// `op(x)`, which the caller casts to the result's type.
pub(crate) fn unary(op: Unary, x: Scalar) -> Scalar {
    use Unary::*;
    match (op, x) {
        (Ceil | Floor | Nearbyint, Scalar::Int(_)) => x,
        _ => Scalar::Float(unary_on_doubles(op)(x.to_f64())),
    }
}

pub(crate) fn unary_on_doubles(op: Unary) -> fn(f64) -> f64 {
    use Unary::*;
    match op {
        Abs => f64::abs,
        Acos => f64::acos,
        // The library gives numbers for some negative arguments.
        Acosh => |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        Asin => f64::asin,
        Asinh => libm::asinh,
        Atan => f64::atan,
        Atanh => libm::atanh,
        Ceil => f64::ceil,
        Cos => f64::cos,
        Cosh => f64::cosh,
        Erf => libm::erf,
        Exp => f64::exp,
        Expm1 => f64::exp_m1,
        Floor => f64::floor,
        Gelu => |x| x * libm::erfc(-x / SQRT_2) / 2.0,
        GeluTanh => |x| x / (1.0 + (-SQRT_2 * FRAC_2_SQRT_PI * x * (1.0 + 0.044715 * x * x)).exp()),
        IsInf => |x| x.is_infinite().into(),
        IsNan => |x| x.is_nan().into(),
        Log => f64::ln,
        Log1p => f64::ln_1p,
        Log2 => f64::log2,
        Nearbyint => f64::round_ties_even,
        Neg => |x| -x,
        Not => |x| (x == 0.0).into(),
        Recip => f64::recip,
        Relu => |x| binary_on_doubles(Binary::Max, x, 0.0),
        Rsqrt => |x| 1.0 / x.sqrt(),
        Sigmoid => |x| 1.0 / (1.0 + (-x).exp()),
        Sign => |x| if x == 0.0 { 0.0 } else { x.signum() },
        Sin => f64::sin,
        Sinh => f64::sinh,
        Sqrt => f64::sqrt,
        Tan => f64::tan,
        Tanh => f64::tanh,
    }
}

/// `op(a, b)`, which the caller casts to the operands' type.
pub(crate) fn binary(op: Binary, a: Scalar, b: Scalar) -> Scalar {
    let truth = |value: Scalar| value.to_f64() != 0.0;
    match (op, a, b) {
        (Binary::LogicalAnd, ..) => Scalar::Int((truth(a) & truth(b)).into()),
        (Binary::LogicalOr, ..) => Scalar::Int((truth(a) | truth(b)).into()),
        (Binary::LogicalXor, ..) => Scalar::Int((truth(a) ^ truth(b)).into()),
        (_, Scalar::Int(a), Scalar::Int(b)) => Scalar::Int(on_integers(op, a, b)),
        _ => Scalar::Float(binary_on_doubles(op, a.to_f64(), b.to_f64())),
    }
}

pub(crate) fn binary_on_doubles(op: Binary, a: f64, b: f64) -> f64 {
    use Binary::*;
    match op {
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        Pow => a.powf(b),
        Max if a > b || a.is_nan() => a,
        Min if a < b || a.is_nan() => a,
        Max | Min => b,
        SqDiff => (a - b).powi(2),
        PRelu => a * if a < 0.0 { b } else { 1.0 },
        Mod if a % b != 0.0 && (a < 0.0) != (b < 0.0) => a % b + b,
        Mod => (a % b).copysign(b),
        FMod => a % b,
        Equal => (a == b).into(),
        Greater => (a > b).into(),
        Less => (a < b).into(),
        _ => unreachable!("{} takes no floats here", op.name()),
    }
}

/// The operands fit in 64 bits, and only that many bits of the result matter.
fn on_integers(op: Binary, a: i128, b: i128) -> i128 {
    use Binary::*;
    let count = if (0..64).contains(&b) { b } else { 64 };
    match op {
        Div | Mod | FMod if b == 0 => 0,
        Add => a + b,
        Sub => a - b,
        Mul => a.wrapping_mul(b),
        Div => a / b,
        Pow if b < 0 && a.abs() != 1 => 0,
        Pow => {
            let (mut power, mut square, mut exponent) = (1i128, a, b.unsigned_abs());
            while exponent > 0 {
                power = power.wrapping_mul(if exponent % 2 == 1 { square } else { 1 });
                (square, exponent) = (square.wrapping_mul(square), exponent / 2);
            }
            power
        }
        Max => a.max(b),
        Min => a.min(b),
        SqDiff => (a - b).wrapping_pow(2),
        PRelu => a.wrapping_mul(if a < 0 { b } else { 1 }),
        Mod if a % b != 0 && (a < 0) != (b < 0) => a % b + b,
        Mod | FMod => a % b,
        Equal => (a == b).into(),
        Greater => (a > b).into(),
        Less => (a < b).into(),
        BitwiseAnd => a & b,
        BitwiseOr => a | b,
        BitwiseXor => a ^ b,
        ShiftLeft => a << count,
        ShiftRight => a >> count,
        LogicalAnd | LogicalOr | LogicalXor => unreachable!("`binary` handles these"),
    }
}
