//! Steps whose operands and result are all in `f32` lanes.

use super::block::Block;
use super::peephole::Fused;
use super::{BinaryOp, Opcode, Step, UnaryOp};
use crate::element::Element;
use crate::simd::{Arithmetic, MAX_LANES, Simd, SimdOp, prefetch_near};
use crate::simd::{math, trigonometry};
use crate::tile::{narrow_bf16, widen_bf16};

pub(super) struct FloatStep<'a> {
    pub step: &'a Step,
    pub block: &'a Block<'a>,
    /// Memory that is fetched meanwhile, and how many bytes of it for each lane.
    pub upcoming: (*const u8, usize),
}

#[inline(always)]
fn byte_range<S: Simd>(s: S, element: Element) -> [S::Vector; 2] {
    let low = if element == Element::U8 { 0.0 } else { -128.0 };
    [s.splat(low), s.splat(low + 255.0)]
}

/// `a` truncated and held within the range, with 0 for NaN.
#[inline(always)]
fn saturated<S: Simd>(s: S, a: S::Vector, [low, high]: [S::Vector; 2]) -> S::Vector {
    let held = s.select(s.equal(a, a), s.min(high, s.max(low, a)), s.zero());
    let size = s.floor(s.abs(held));
    s.select(s.less(held, s.zero()), s.sub(s.zero(), size), size)
}

impl SimdOp for FloatStep<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let (zero, one) = (s.zero(), s.splat(1.0));
        let &Block { operands, to: &to, .. } = self.block;
        let ((lines, len), unrolled) = (self.block.joined(), s.unrolled());
        let (mut upcoming, group_bytes) = (self.upcoming.0, self.upcoming.1 * MAX_LANES);
        let mut fetch_group = || {
            prefetch_near(upcoming);
            upcoming = upcoming.wrapping_add(group_bytes);
        };
        // SAFETY: every vector lies within the padded lines. A value that repeats is read a vector at a time.
        unsafe {
            macro_rules! each {
                (|$($name:ident),+| $value:expr) => {{
                    let [$(&$name),+, ..] = operands;
                    for line in 0..lines {
                        let (to, mut i) = (to.at::<f32>(line, 0), 0);
                        while i < len {
                            fetch_group();
                            for lane in (0..MAX_LANES).step_by(S::LANES) {
                                $(let $name = s.load($name.at::<f32>(line, i).add(lane));)+
                                s.store(to.add(i + lane), $value);
                            }
                            i += MAX_LANES;
                        }
                    }
                }};
            }
            // With one operand, `len` exceeds a single group only if that operand varies along the line.
            macro_rules! each_unrolled {
                ($function:path) => {
                    for line in 0..lines {
                        let (from, to, mut i) = (operands[0].at::<f32>(line, 0), to.at::<f32>(line, 0), 0);
                        while i + S::Unrolled::LANES <= len {
                            (0..S::Unrolled::LANES / MAX_LANES).for_each(|_| fetch_group());
                            unrolled.store(to.add(i), $function(unrolled, unrolled.load(from.add(i))));
                            i += S::Unrolled::LANES;
                        }
                        while S::Unrolled::LANES > MAX_LANES && i < len {
                            s.store(to.add(i), $function(s, s.load(from.add(i))));
                            i += S::LANES;
                        }
                    }
                };
            }
            match &self.step.opcode {
                Opcode::Unary(UnaryOp::Abs) => each!(|a| s.abs(a)),
                Opcode::Unary(UnaryOp::Neg) => each!(|a| s.neg(a)),
                Opcode::Unary(UnaryOp::Floor) => each!(|a| s.floor(a)),
                Opcode::Unary(UnaryOp::Round) => each!(|a| s.round(a)),
                Opcode::Unary(UnaryOp::Sqrt) => each!(|a| s.sqrt(a)),
                Opcode::Unary(UnaryOp::Exp) => each_unrolled!(math::exp),
                Opcode::Unary(UnaryOp::Expm1) => each_unrolled!(math::expm1),
                Opcode::Unary(UnaryOp::Log) => each_unrolled!(math::log),
                Opcode::Unary(UnaryOp::Log1p) => each_unrolled!(math::log1p),
                Opcode::Unary(UnaryOp::Log2) => each!(|a| math::log2(s, a)),
                Opcode::Unary(UnaryOp::Sin) => each!(|a| trigonometry::sin(s, a)),
                Opcode::Unary(UnaryOp::Cos) => each!(|a| trigonometry::cos(s, a)),
                Opcode::Unary(UnaryOp::Tan) => each!(|a| trigonometry::tan(s, a)),
                Opcode::Unary(UnaryOp::Asin) => each_unrolled!(trigonometry::asin),
                Opcode::Unary(UnaryOp::Acos) => each_unrolled!(trigonometry::acos),
                Opcode::Unary(UnaryOp::Atan) => each_unrolled!(trigonometry::atan),
                Opcode::Unary(UnaryOp::Sinh) => each!(|a| trigonometry::sinh(s, a)),
                Opcode::Unary(UnaryOp::Cosh) => each!(|a| trigonometry::cosh(s, a)),
                Opcode::Unary(UnaryOp::Asinh) => each!(|a| trigonometry::asinh(s, a)),
                Opcode::Unary(UnaryOp::Acosh) => each!(|a| trigonometry::acosh(s, a)),
                Opcode::Unary(UnaryOp::Atanh) => each!(|a| trigonometry::atanh(s, a)),
                Opcode::Unary(UnaryOp::Erf) => each_unrolled!(math::erf),
                Opcode::Unary(UnaryOp::Tanh) => each_unrolled!(math::tanh),
                Opcode::Unary(UnaryOp::Sigmoid) => each_unrolled!(math::sigmoid),
                Opcode::Unary(UnaryOp::Gelu) => each_unrolled!(math::gelu),
                Opcode::Unary(UnaryOp::GeluTanh) => each_unrolled!(math::gelu_tanh),
                Opcode::Binary(BinaryOp::Add) => each!(|a, b| s.add(a, b)),
                Opcode::Binary(BinaryOp::Sub) => each!(|a, b| s.sub(a, b)),
                Opcode::Binary(BinaryOp::Mul) => each!(|a, b| s.mul(a, b)),
                Opcode::Binary(BinaryOp::Div) => each!(|a, b| s.div(a, b)),
                Opcode::Binary(BinaryOp::Pow) => each!(|a, b| math::pow(s, a, b)),
                Opcode::Binary(BinaryOp::Rem) => each!(|a, b| {
                    let mut lanes = s.to_array(a);
                    for (lane, divisor) in lanes.iter_mut().zip(s.to_array(b)).take(S::LANES) {
                        *lane %= divisor;
                    }
                    s.load_array(&lanes)
                }),
                Opcode::Binary(BinaryOp::Max) => each!(|a, b| s.max_or_nan(a, b)),
                Opcode::Binary(BinaryOp::Min) => each!(|a, b| s.min_or_nan(a, b)),
                Opcode::Binary(BinaryOp::Equal) => each!(|a, b| s.select(s.equal(a, b), one, zero)),
                Opcode::Binary(BinaryOp::NotEqual) => each!(|a, b| s.select(s.equal(a, b), zero, one)),
                Opcode::Binary(BinaryOp::Less) => each!(|a, b| s.select(s.less(a, b), one, zero)),
                Opcode::Fused(Fused::MulAdd) => each!(|a, b, c| s.add(s.mul(a, b), c)),
                Opcode::Fused(Fused::SubMul) => each!(|a, b, c| s.mul(s.sub(a, b), c)),
                Opcode::Fused(Fused::Clamp) => each!(|a, b, c| s.min_or_nan(s.max_or_nan(a, b), c)),
                Opcode::Fused(Fused::SubExp) => each!(|a, b| math::exp(s, s.sub(a, b))),
                Opcode::Fused(Fused::LessOrEqual) => {
                    each!(|a, b| s.select(s.less(a, b), one, s.select(s.equal(a, b), one, zero)))
                }
                Opcode::Fused(Fused::Quantize) => {
                    let range = byte_range(s, self.step.element);
                    each!(|a, b, c| saturated(s, s.add(s.round(s.div(a, b)), c), range))
                }
                Opcode::Select => each!(|condition, yes, no| s.select(s.equal(condition, zero), no, yes)),
                Opcode::Cast => match self.step.element {
                    Element::Bool => each!(|a| s.select(s.equal(a, zero), zero, one)),
                    element @ (Element::U8 | Element::I8) => {
                        let range = byte_range(s, element);
                        each!(|a| saturated(s, a, range))
                    }
                    Element::F16 => each!(|a| {
                        let mut halves = [0; MAX_LANES];
                        s.store_half(halves.as_mut_ptr(), a);
                        s.load_half(halves.as_ptr())
                    }),
                    Element::BF16 => each!(|a| {
                        let mut lanes = s.to_array(a);
                        for lane in &mut lanes {
                            *lane = widen_bf16(narrow_bf16(*lane));
                        }
                        s.load_array(&lanes)
                    }),
                    _ => each!(|a| a),
                },
                _ => unreachable!("the builder makes no such step on floats"),
            }
        }
    }
}
