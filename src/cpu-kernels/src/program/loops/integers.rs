//! Arithmetic and comparisons on integer lanes, and on booleans that are held as bytes.

use std::marker::PhantomData;

use super::{LoopStep, SMALL, small_to_double, small_to_integer};
use crate::element::Element;
use crate::program::block::{Block, VARIES, each_lane};
use crate::program::{BinaryOp, Opcode, UnaryOp};
use crate::simd::{MAX_LANES, Simd, SimdOp};

/// Any byte but 0 is true, and the results are 0 or 1.
pub(super) struct OnBooleans<'a>(pub BinaryOp, pub &'a Block<'a>);

/// A group of bytes is only a short vector, so this gives the compiler whole lines where it can.
///
/// # Safety
/// The operands and the result have lanes of one byte.
#[inline(always)]
unsafe fn each_byte(block: &Block, compute: impl Fn(u8, u8) -> u8) {
    let [a, b, _] = block.operands;
    for line in 0..block.lines {
        let (first, second, to) = (a.at::<u8>(line, 0), b.at::<u8>(line, 0), block.to.at::<u8>(line, 0));
        // SAFETY: an operand that varies has `len` lanes, as then does the result. One that repeats has a group.
        unsafe {
            if a.mask == VARIES && b.mask == VARIES {
                for i in 0..block.len {
                    *to.add(i) = compute(*first.add(i), *second.add(i));
                }
            } else if a.mask == VARIES && *second.cast::<[u8; MAX_LANES]>() == [*second; MAX_LANES] {
                let b = *second;
                for i in 0..block.len {
                    *to.add(i) = compute(*first.add(i), b);
                }
            } else {
                each_lane!(block, line, |a: u8, b: u8| -> u8 { compute(a, b) })
            }
        }
    }
}

impl SimdOp for OnBooleans<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, _: S) {
        let Self(op, block) = self;
        // SAFETY: booleans are bytes.
        unsafe {
            match op {
                BinaryOp::Mul | BinaryOp::Min => each_byte(block, |a, b| a.min(b).min(1)),
                BinaryOp::Max => each_byte(block, |a, b| (a | b).min(1)),
                BinaryOp::Equal => each_byte(block, |a, b| a.min(1) ^ b.min(1) ^ 1),
                BinaryOp::NotEqual => each_byte(block, |a, b| a.min(1) ^ b.min(1)),
                BinaryOp::Less => each_byte(block, |a, b| b.min(1).saturating_sub(a)),
                _ => unreachable!("the builder makes no such step on booleans"),
            }
        }
    }
}

/// A step whose operands have lanes of `T`. So has its result, unless it is a comparison that gives booleans.
pub(super) struct OnIntegers<'a, T>(&'a LoopStep<'a>, PhantomData<T>);

impl<'a, T> OnIntegers<'a, T> {
    pub(super) fn new(step: &'a LoopStep<'a>) -> Self {
        Self(step, PhantomData)
    }
}

macro_rules! on_integers {
    ($($type:ty),+) => {$(
        impl SimdOp for OnIntegers<'_, $type> {
            type Output = ();

            #[inline(always)]
            unsafe fn run<S: Simd>(self, _: S) {
                type T = $type;
                let (step, gives_booleans) = (self.0, self.0.lane == Element::Bool);
                let is_negative = |a: T| i128::from(a) < 0;
                let is_small = |a: T| (-i128::from(SMALL)..i128::from(SMALL)).contains(&a.into());
                let to_double = |a: T| if T::BITS < 64 { a as f64 } else { small_to_double(a as i64) };
                // A mask, since the compiler would branch around a division, and then not vectorise.
                let unless_zero = |b: T, value: T| value & T::from(b != 0).wrapping_neg();
                // Doubles divide small numbers exactly, and unlike integers they do it on vectors.
                let quotient = |a: T, b: T| unless_zero(b, small_to_integer(to_double(a) / to_double(b)) as T);
                let remainder = |a: T, b: T| unless_zero(b, a.wrapping_sub(quotient(a, b).wrapping_mul(b)));
                let with_sign_of = |b: T, rest: T| {
                    if rest != 0 && is_negative(rest) != is_negative(b) { rest.wrapping_add(b) } else { rest }
                };
                let count = |b: T| u32::try_from(i128::from(b)).unwrap_or(u32::MAX);
                for line in 0..step.block.lines {
                    // SAFETY: the line exists, and each arm names the lane types of the operands and the result.
                    unsafe {
                        let are_small =
                            || T::BITS < 64 || (step.all(0, line, is_small) && step.all(1, line, is_small));
                        let op = match *step.opcode {
                            Opcode::Binary(op) => op,
                            Opcode::Unary(UnaryOp::Neg) => {
                                each_lane!(step.block, line, |a: T| -> T { a.wrapping_neg() });
                                continue;
                            }
                            Opcode::Unary(UnaryOp::Abs) => {
                                each_lane!(step.block, line, |a: T| -> T {
                                    if is_negative(a) { a.wrapping_neg() } else { a }
                                });
                                continue;
                            }
                            _ => unreachable!("the builder makes no such step on integers"),
                        };
                        macro_rules! each {
                            (|$a:ident, $b:ident| $value:expr) => {
                                each_lane!(step.block, line, |$a: T, $b: T| -> _ { $value })
                            };
                        }
                        match op {
                            BinaryOp::Add => each!(|a, b| a.wrapping_add(b)),
                            BinaryOp::Sub => each!(|a, b| a.wrapping_sub(b)),
                            BinaryOp::Mul => each!(|a, b| a.wrapping_mul(b)),
                            BinaryOp::Div if are_small() => each!(|a, b| quotient(a, b)),
                            BinaryOp::Div => each!(|a, b| if b == 0 { 0 } else { a.wrapping_div(b) }),
                            BinaryOp::Rem if are_small() => each!(|a, b| remainder(a, b)),
                            BinaryOp::Rem => each!(|a, b| a.checked_rem(b).unwrap_or(0)),
                            BinaryOp::Mod if are_small() => each!(|a, b| with_sign_of(b, remainder(a, b))),
                            BinaryOp::Mod => each!(|a, b| with_sign_of(b, a.checked_rem(b).unwrap_or(0))),
                            BinaryOp::Max => each!(|a, b| a.max(b)),
                            BinaryOp::Min => each!(|a, b| a.min(b)),
                            BinaryOp::Equal if gives_booleans => each!(|a, b| u8::from(a == b)),
                            BinaryOp::Equal => each!(|a, b| T::from(a == b)),
                            BinaryOp::Less if gives_booleans => each!(|a, b| u8::from(a < b)),
                            BinaryOp::Less => each!(|a, b| T::from(a < b)),
                            BinaryOp::BitAnd => each!(|a, b| a & b),
                            BinaryOp::BitOr => each!(|a, b| a | b),
                            BinaryOp::BitXor => each!(|a, b| a ^ b),
                            BinaryOp::ShiftLeft => each!(|a, b| a.unbounded_shl(count(b))),
                            BinaryOp::ShiftRight => each!(|a, b| a.unbounded_shr(count(b))),
                            BinaryOp::Pow | BinaryOp::NotEqual => {
                                unreachable!("the builder makes no such step on integers")
                            }
                        }
                    }
                }
            }
        }
    )+};
}
on_integers!(u8, i8, u16, i16, u32, i32, u64, i64);
