//! Steps on booleans and 32-bit integers as they are stored, for a program that has no other type.

use super::BinaryOp;
use super::block::{Block, VARIES, each_lane};
use super::wide::small_to_integer;
use crate::element::Element;
use crate::simd::{Simd, SimdOp};

pub(super) struct NarrowStep<'a> {
    pub op: BinaryOp,
    pub element: Element,
    pub block: &'a Block<'a>,
}

impl SimdOp for NarrowStep<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, _: S) {
        let (block, len) = (self.block, self.block.len);
        for line in 0..block.lines {
            macro_rules! each {
                ($type:ty, |$a:ident, $b:ident| $value:expr) => {
                    // SAFETY: the line exists, and the operands and the result all have lanes of this type.
                    unsafe { each_lane!(block, line, |$a: $type, $b: $type| -> $type { $value }) }
                };
            }
            // A group of bytes is only a short vector, so whole lines go to the compiler where they can.
            macro_rules! booleans {
                (|$a:ident, $b:ident| $value:expr) => {{
                    let ([a, b, _], to) = (block.operands, block.to.at::<u8>(line, 0));
                    let (first, second) = (a.at::<u8>(line, 0), b.at::<u8>(line, 0));
                    let compute = |$a: u8, $b: u8| $value;
                    // SAFETY: an operand that varies has `len` lanes, as then does the result.
                    unsafe {
                        match (a.mask, b.mask, *second) {
                            (VARIES, VARIES, _) => {
                                (0..len).for_each(|i| *to.add(i) = compute(*first.add(i), *second.add(i)))
                            }
                            (VARIES, _, b) => (0..len).for_each(|i| *to.add(i) = compute(*first.add(i), b)),
                            _ => each_lane!(block, line, |a: u8, b: u8| -> u8 { compute(a, b) }),
                        }
                    }
                }};
            }
            macro_rules! integers {
                ($type:ty) => {{
                    // Doubles divide these exactly, and unlike integers they do it on vectors.
                    let quotient =
                        |a: $type, b: $type| small_to_integer(f64::from(a) / f64::from(b)) as $type;
                    // A mask, since the compiler would branch around a division, and then not vectorise.
                    let unless_zero = |b: $type, value: $type| value & <$type>::from(b != 0).wrapping_neg();
                    let remainder =
                        |a: $type, b: $type| unless_zero(b, a.wrapping_sub(quotient(a, b).wrapping_mul(b)));
                    match self.op {
                        BinaryOp::Add => each!($type, |a, b| a.wrapping_add(b)),
                        BinaryOp::Sub => each!($type, |a, b| a.wrapping_sub(b)),
                        BinaryOp::Mul => each!($type, |a, b| a.wrapping_mul(b)),
                        BinaryOp::Div => each!($type, |a, b| unless_zero(b, quotient(a, b))),
                        BinaryOp::Rem => each!($type, |a, b| remainder(a, b)),
                        BinaryOp::Mod => each!($type, |a, b| match remainder(a, b) {
                            rest if rest != 0 && (rest > 0) != (b > 0) => rest.wrapping_add(b),
                            rest => rest,
                        }),
                        BinaryOp::Max => each!($type, |a, b| a.max(b)),
                        BinaryOp::Min => each!($type, |a, b| a.min(b)),
                        BinaryOp::Equal => each!($type, |a, b| (a == b).into()),
                        BinaryOp::Less => each!($type, |a, b| (a < b).into()),
                        BinaryOp::BitAnd => each!($type, |a, b| a & b),
                        BinaryOp::BitOr => each!($type, |a, b| a | b),
                        BinaryOp::BitXor => each!($type, |a, b| a ^ b),
                        BinaryOp::ShiftLeft => each!($type, |a, b| a.unbounded_shl(b as _)),
                        BinaryOp::ShiftRight => each!($type, |a, b| a.unbounded_shr(b as _)),
                        BinaryOp::Pow | BinaryOp::NotEqual => {
                            unreachable!("the builder makes no such step on integers")
                        }
                    }
                }};
            }
            match (self.element, self.op) {
                (Element::I32, _) => integers!(i32),
                (Element::U32, _) => integers!(u32),
                (_, BinaryOp::Mul | BinaryOp::Min) => booleans!(|a, b| a.min(b).min(1)),
                (_, BinaryOp::Max) => booleans!(|a, b| (a | b).min(1)),
                (_, BinaryOp::Equal) => booleans!(|a, b| a.min(1) ^ b.min(1) ^ 1),
                (_, BinaryOp::NotEqual) => booleans!(|a, b| a.min(1) ^ b.min(1)),
                (_, BinaryOp::Less) => booleans!(|a, b| b.min(1).saturating_sub(a)),
                _ => unreachable!("the builder makes no such step on booleans"),
            }
        }
    }
}
