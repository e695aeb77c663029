//! Steps that involve integer or double lanes, or call a scalar function. They are plain loops over
//! fixed groups of lanes, which the compiler vectorises for each instruction set.

use super::block::{Block, VARIES, each_lane};
use super::{BinaryOp, Number, Opcode, UnaryOp};
use crate::element::Element::{self, Bool, F16, F32, F64, I8, I32, I64, U8};
use crate::simd::{MAX_LANES, Simd, SimdOp};

pub(super) struct WideStep<'a> {
    pub opcode: &'a Opcode,
    pub element: Element,
    /// The operands' lane types.
    pub lanes: [Element; 3],
    pub block: &'a Block<'a>,
}

/// `value` wrapped to the integer type `element`.
#[inline(always)]
pub(super) fn wrap(value: i64, element: Element) -> i64 {
    let unused = 64 - 8 * element.size() as u32;
    if element.is_signed_integer() { value << unused >> unused } else { value & (u64::MAX >> unused) as i64 }
}

#[inline(always)]
pub(super) fn max_or_nan(a: f64, b: f64) -> f64 {
    if a > b || a.is_nan() { a } else { b }
}

#[inline(always)]
pub(super) fn min_or_nan(a: f64, b: f64) -> f64 {
    if a < b || a.is_nan() { a } else { b }
}

/// Few processors convert 64-bit integers on vectors. But a whole number below [`SMALL`] that is added to this lands
/// in the low bits of the sum.
const SHIFT: f64 = (3u64 << 51) as f64;
const SMALL: i64 = 1 << 50;

#[inline(always)]
pub(super) fn small_to_integer(value: f64) -> i64 {
    (value.trunc() + SHIFT).to_bits().wrapping_sub(SHIFT.to_bits()) as i64
}

#[inline(always)]
fn small_to_double(value: i64) -> f64 {
    f64::from_bits(SHIFT.to_bits().wrapping_add(value as u64)) - SHIFT
}

/// `a / b` for numbers below [`SMALL`]. Doubles divide those exactly, and unlike integers they do it on vectors.
#[inline(always)]
fn small_quotient(a: i64, b: i64) -> i64 {
    if b == 0 { 0 } else { small_to_integer(small_to_double(a) / small_to_double(b)) }
}

#[inline(always)]
fn small_remainder(a: i64, b: i64) -> i64 {
    let (dividend, divisor) = (small_to_double(a), small_to_double(b));
    if b == 0 { 0 } else { small_to_integer(dividend - (dividend / divisor).trunc() * divisor) }
}

/// The remainder of a truncating division, as that of a division that rounds down.
#[inline(always)]
fn with_sign_of(divisor: i64, remainder: i64) -> i64 {
    if remainder != 0 && (remainder < 0) != (divisor < 0) { remainder + divisor } else { remainder }
}

impl WideStep<'_> {
    /// Whether an integer result may be outside its type's range, and so has to be wrapped.
    #[inline(always)]
    fn may_leave_range(&self) -> bool {
        use BinaryOp::*;
        match self.opcode {
            Opcode::Binary(Max | Min | Equal | Less | BitAnd | BitOr | BitXor) | Opcode::Select => false,
            // Floats saturate.
            Opcode::Cast => self.lanes[0] == I64,
            _ => true,
        }
    }

    /// Whether `test` holds for every lane of a line of `operand`.
    ///
    /// # Safety
    /// That operand has lanes of `T`.
    #[inline(always)]
    unsafe fn all<T: Copy>(&self, operand: usize, line: usize, test: impl Fn(T) -> bool) -> bool {
        let values = self.block.operands[operand];
        let len = if values.mask == VARIES { self.block.len } else { self.block.len.min(MAX_LANES) };
        // SAFETY: a value that repeats has one group of lanes.
        let lanes = unsafe { std::slice::from_raw_parts(values.at::<T>(line, 0), len) };
        lanes.iter().fold(true, |all, &lane| all & test(lane))
    }

    /// # Safety
    /// Both operands have integer lanes.
    #[inline(always)]
    unsafe fn are_small(&self, line: usize) -> bool {
        let is_small = |a: i64| (-SMALL..SMALL).contains(&a);
        // SAFETY: the caller's guarantee.
        self.element.size() < 8 || unsafe { self.all(0, line, is_small) && self.all(1, line, is_small) }
    }

    /// # Safety
    /// Operand `operand` has the lane type that `lanes` says.
    #[inline(always)]
    unsafe fn number(&self, operand: usize, line: usize, index: usize) -> Number {
        let values = self.block.operands[operand];
        // SAFETY: `index` is below `len`.
        unsafe {
            match self.lanes[operand] {
                F32 => Number::Float(f64::from(*values.at::<f32>(line, index))),
                F64 => Number::Float(*values.at(line, index)),
                _ => Number::Int(*values.at(line, index)),
            }
        }
    }
}

impl SimdOp for WideStep<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, _: S) {
        for line in 0..self.block.lines {
            // SAFETY: the line exists.
            unsafe { self.run_line(line) };
        }
    }
}

impl WideStep<'_> {
    #[inline(always)]
    unsafe fn run_line(&self, line: usize) {
        let (element, to, len) = (self.element, self.block.to, self.block.len);
        // SAFETY: every group lies within `len` lanes, and each arm names the operands' lane types.
        unsafe {
            macro_rules! each {
                ($($function:tt)+) => {
                    each_lane!(self.block, line, $($function)+)
                };
            }
            match (self.opcode, self.lanes[0]) {
                (Opcode::Call(function), _) => {
                    for i in 0..len {
                        let result = function(self.number(0, line, i), self.number(1, line, i));
                        match element.lane() {
                            F32 => *to.at::<f32>(line, i) = result.float() as f32,
                            F64 => *to.at::<f64>(line, i) = result.float(),
                            _ => *to.at::<i64>(line, i) = result.int(),
                        }
                    }
                }
                (Opcode::Select, _) => {
                    each!(|c: f32, yes: u64, no: u64| -> u64 { if c == 0.0 { no } else { yes } })
                }
                (Opcode::Unary(UnaryOp::Abs), F64) => each!(|a: f64| -> f64 { a.abs() }),
                (Opcode::Unary(UnaryOp::Neg), F64) => each!(|a: f64| -> f64 { -a }),
                (Opcode::Unary(UnaryOp::Sqrt), F64) => each!(|a: f64| -> f64 { a.sqrt() }),
                (Opcode::Unary(UnaryOp::Floor), F64) => each!(|a: f64| -> f64 { a.floor() }),
                (Opcode::Unary(UnaryOp::Round), F64) => each!(|a: f64| -> f64 { a.round_ties_even() }),
                (Opcode::Unary(UnaryOp::Abs), I64) => each!(|a: i64| -> i64 { a.wrapping_abs() }),
                (Opcode::Unary(UnaryOp::Neg), I64) => each!(|a: i64| -> i64 { a.wrapping_neg() }),
                (Opcode::Binary(op), F64) => match op {
                    BinaryOp::Add => each!(|a: f64, b: f64| -> f64 { a + b }),
                    BinaryOp::Sub => each!(|a: f64, b: f64| -> f64 { a - b }),
                    BinaryOp::Mul => each!(|a: f64, b: f64| -> f64 { a * b }),
                    BinaryOp::Div => each!(|a: f64, b: f64| -> f64 { a / b }),
                    BinaryOp::Max => each!(|a: f64, b: f64| -> f64 { max_or_nan(a, b) }),
                    BinaryOp::Min => each!(|a: f64, b: f64| -> f64 { min_or_nan(a, b) }),
                    BinaryOp::Equal => each!(|a: f64, b: f64| -> f64 { f64::from(a == b) }),
                    BinaryOp::Less => each!(|a: f64, b: f64| -> f64 { f64::from(a < b) }),
                    _ => unreachable!("the builder makes no such step on doubles"),
                },
                (Opcode::Binary(op), I64) => match op {
                    BinaryOp::Add => each!(|a: i64, b: i64| -> i64 { a.wrapping_add(b) }),
                    BinaryOp::Sub => each!(|a: i64, b: i64| -> i64 { a.wrapping_sub(b) }),
                    BinaryOp::Mul => each!(|a: i64, b: i64| -> i64 { a.wrapping_mul(b) }),
                    BinaryOp::Max => each!(|a: i64, b: i64| -> i64 { a.max(b) }),
                    BinaryOp::Min => each!(|a: i64, b: i64| -> i64 { a.min(b) }),
                    BinaryOp::Equal => each!(|a: i64, b: i64| -> i64 { i64::from(a == b) }),
                    BinaryOp::Less => each!(|a: i64, b: i64| -> i64 { i64::from(a < b) }),
                    BinaryOp::BitAnd => each!(|a: i64, b: i64| -> i64 { a & b }),
                    BinaryOp::BitOr => each!(|a: i64, b: i64| -> i64 { a | b }),
                    BinaryOp::BitXor => each!(|a: i64, b: i64| -> i64 { a ^ b }),
                    BinaryOp::Div if self.are_small(line) => {
                        each!(|a: i64, b: i64| -> i64 { small_quotient(a, b) })
                    }
                    BinaryOp::Div => {
                        each!(|a: i64, b: i64| -> i64 { if b == 0 { 0 } else { a.wrapping_div(b) } })
                    }
                    BinaryOp::Rem if self.are_small(line) => {
                        each!(|a: i64, b: i64| -> i64 { small_remainder(a, b) })
                    }
                    BinaryOp::Rem => each!(|a: i64, b: i64| -> i64 { a.checked_rem(b).unwrap_or(0) }),
                    BinaryOp::Mod if self.are_small(line) => {
                        each!(|a: i64, b: i64| -> i64 { with_sign_of(b, small_remainder(a, b)) })
                    }
                    BinaryOp::Mod => {
                        each!(|a: i64, b: i64| -> i64 { with_sign_of(b, a.checked_rem(b).unwrap_or(0)) })
                    }
                    BinaryOp::ShiftLeft => {
                        each!(|a: i64, b: i64| -> i64 { if (b as u64) < 64 { a << b } else { 0 } })
                    }
                    BinaryOp::ShiftRight => each!(|a: i64, b: i64| -> i64 { a >> (b as u64).min(63) }),
                    BinaryOp::Pow | BinaryOp::NotEqual => {
                        unreachable!("the builder makes no such step on integers")
                    }
                },
                (Opcode::Cast, from) => {
                    let bits = 8 * element.size() as u32 - u32::from(element.is_signed_integer());
                    let high = (u64::MAX >> (64 - bits)) as i64;
                    let low = if element.is_signed_integer() { !high } else { 0 };
                    match (from, element) {
                        (F32, F64) => each!(|a: f32| -> f64 { f64::from(a) }),
                        (F32, I32) if self.all(0, line, |a: f32| a.abs() < i32::MAX as f32) => {
                            // The test skips the padding lanes, so the clamp is what makes their conversion defined.
                            let limit = (i32::MAX as f32).next_down();
                            each!(|a: f32| -> i64 {
                                a.max(-limit).min(limit).to_int_unchecked::<i32>().into()
                            })
                        }
                        (F32, _) if self.all(0, line, |a: f32| a.abs() < SMALL as f32) => {
                            each!(|a: f32| -> i64 { small_to_integer(a.into()).max(low).min(high) })
                        }
                        (F32, _) => each!(|a: f32| -> i64 { (a as i64).max(low).min(high) }),
                        (F64, Bool) => each!(|a: f64| -> f32 { f32::from(a != 0.0) }),
                        (F64, F32) => each!(|a: f64| -> f32 { a as f32 }),
                        (F64, U8 | I8) => each!(|a: f64| -> f32 { (a as i64).max(low).min(high) as f32 }),
                        (F64, _) => each!(|a: f64| -> i64 { (a as i64).max(low).min(high) }),
                        (_, Bool) => each!(|a: i64| -> f32 { f32::from(a != 0) }),
                        (_, U8) => each!(|a: i64| -> f32 { f32::from(a as u8) }),
                        (_, I8) => each!(|a: i64| -> f32 { f32::from(a as i8) }),
                        (_, F16) => each!(|a: i64| -> f32 { half::f16::from_f32(a as f32).to_f32() }),
                        (_, F32) if self.all(0, line, |a: i64| (-SMALL..SMALL).contains(&a)) => {
                            each!(|a: i64| -> f32 { small_to_double(a) as f32 })
                        }
                        (_, F32) => each!(|a: i64| -> f32 { a as f32 }),
                        (_, F64) => each!(|a: i64| -> f64 { a as f64 }),
                        _ => each!(|a: i64| -> i64 { a }),
                    }
                }
                _ => unreachable!("the builder makes no such step on wide lanes"),
            }
            if element.lane() == I64 && element.size() < 8 && self.may_leave_range() {
                let values = std::slice::from_raw_parts_mut(to.at::<i64>(line, 0), len).iter_mut();
                // AVX2 has no arithmetic shift of 64 bits, but does extend a sign.
                match element {
                    I32 => values.for_each(|value| *value = (*value as i32).into()),
                    _ => values.for_each(|value| *value = wrap(*value, element)),
                }
            }
        }
    }
}
