//! The functions of floats that are long enough for a pass of their own.
//!
//! Inside a [fused step](super::fused) they would wait for their own latency, which a long loop hides.

use super::block::{Block, joined};
use super::{BinaryOp, Opcode, Step, UnaryOp};
use crate::element::Element;
use crate::simd::{Arithmetic, MAX_LANES, Simd, SimdOp, prefetch_near};
use crate::simd::{math, trigonometry};
use crate::tile::{narrow_bf16, widen_bf16};

/// Steps that usually go together, as one. Each still rounds its result.
#[derive(Clone, Copy)]
pub(crate) enum Compound {
    /// `a` where it is above 0, and otherwise `a * b`
    LeakyRelu,
    /// `a >= b`
    GreaterOrEqual,
    /// `exp(a - b)`
    SubExp,
    /// `a * sigmoid(a)`
    Silu,
}

pub(super) struct FunctionStep<'a> {
    pub step: &'a Step,
    pub block: &'a Block<'a>,
    /// Memory that is fetched meanwhile, and how many bytes of it for each lane.
    pub upcoming: (*const u8, usize),
}

#[inline(always)]
fn silu_from<S: Arithmetic>(s: S, x: S::Vector, denominator: S::Vector) -> S::Vector {
    s.mul(x, math::sigmoid_from(s, x, denominator))
}

impl SimdOp for FunctionStep<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let &Block { operands, to: &to, .. } = self.block;
        let (lines, len) = joined(operands.into_iter(), &to, self.block.lines, self.block.len);
        let unrolled = s.unrolled();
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
            // Software pipelining, for a function that ends in a division: each iteration divides the previous one's
            // values, so that the division overlaps with the next polynomial.
            macro_rules! each_pipelined {
                ($series:path, $quotient:path) => {
                    for line in 0..lines {
                        let (from, to, step) =
                            (operands[0].at::<f32>(line, 0), to.at::<f32>(line, 0), S::Unrolled::LANES);
                        let whole = len - len % step;
                        if whole > 0 {
                            let (mut pending, mut i) = ($series(unrolled, unrolled.load(from)), 0);
                            while i + step < whole {
                                (0..step / MAX_LANES).for_each(|_| fetch_group());
                                let next = $series(unrolled, unrolled.load(from.add(i + step)));
                                unrolled.store(
                                    to.add(i),
                                    $quotient(unrolled, unrolled.load(from.add(i)), pending),
                                );
                                (pending, i) = (next, i + step);
                            }
                            unrolled
                                .store(to.add(i), $quotient(unrolled, unrolled.load(from.add(i)), pending));
                        }
                        for i in (whole..len).step_by(S::LANES) {
                            let x = s.load(from.add(i));
                            s.store(to.add(i), $quotient(s, x, $series(s, x)));
                        }
                    }
                };
            }
            match &self.step.opcode {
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
                Opcode::Unary(UnaryOp::Tanh) => each_pipelined!(math::tanh_numerator, math::tanh_from),
                Opcode::Unary(UnaryOp::Sigmoid) => {
                    each_pipelined!(math::sigmoid_denominator, math::sigmoid_from)
                }
                Opcode::Unary(UnaryOp::Gelu) => each_unrolled!(math::gelu),
                Opcode::Unary(UnaryOp::GeluTanh) => each_unrolled!(math::gelu_tanh),
                Opcode::Binary(BinaryOp::Pow) => each!(|a, b| math::pow(s, a, b)),
                Opcode::Binary(BinaryOp::Rem) => each!(|a, b| {
                    let mut lanes = s.to_array(a);
                    for (lane, divisor) in lanes.iter_mut().zip(s.to_array(b)).take(S::LANES) {
                        *lane %= divisor;
                    }
                    s.load_array(&lanes)
                }),
                Opcode::Compound(Compound::SubExp) => each!(|a, b| math::exp(s, s.sub(a, b))),
                Opcode::Compound(Compound::Silu) => each_pipelined!(math::sigmoid_denominator, silu_from),
                Opcode::Cast if self.step.element == Element::F16 => each!(|a| {
                    let mut halves = [0; MAX_LANES];
                    s.store_half(halves.as_mut_ptr(), a);
                    s.load_half(halves.as_ptr())
                }),
                Opcode::Cast => each!(|a| {
                    let mut lanes = s.to_array(a);
                    for lane in &mut lanes {
                        *lane = widen_bf16(narrow_bf16(*lane));
                    }
                    s.load_array(&lanes)
                }),
                _ => unreachable!("every other step on floats is fused"),
            }
        }
    }
}
