//! Steps that involve other lanes than floats, or call a scalar function. They are plain loops over fixed groups of
//! lanes, which the compiler vectorises for each instruction set.

mod cast;
mod integers;

use super::block::{Block, VARIES, each_lane};
use super::{BinaryOp, Number, Opcode, UnaryOp};
use crate::element::Element::{self, Bool, F32, F64};
use crate::simd::{MAX_LANES, Simd, SimdOp};

/// One such step on one block.
pub(super) struct LoopStep<'a> {
    pub opcode: &'a Opcode,
    pub element: Element,
    /// The lane types of the result and of the operands.
    pub lane: Element,
    pub operand_lanes: [Element; 3],
    pub block: &'a Block<'a>,
}

/// Evaluates `$body` with `$type` as the Rust type of the integer lanes `$lane`.
macro_rules! with_integer {
    ($lane:expr, |$type:ident| $body:expr) => {
        with_integer!($lane, $type, $body, U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32, U64 u64, I64 i64)
    };
    ($lane:expr, $type:ident, $body:expr, $($element:ident $integer:ty),+) => {
        match $lane {
            $($crate::element::Element::$element => {
                type $type = $integer;
                $body
            })+
            other => unreachable!("{other:?} is no integer"),
        }
    };
}
pub(super) use with_integer;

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
fn small_to_integer(value: f64) -> i64 {
    (value.trunc() + SHIFT).to_bits().wrapping_sub(SHIFT.to_bits()) as i64
}

#[inline(always)]
fn small_to_double(value: i64) -> f64 {
    f64::from_bits(SHIFT.to_bits().wrapping_add(value as u64)) - SHIFT
}

impl LoopStep<'_> {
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
    /// The lane exists. The same goes for the line in the methods below.
    #[inline(always)]
    unsafe fn number(&self, operand: usize, line: usize, index: usize) -> Number {
        let values = self.block.operands[operand];
        // SAFETY: each arm names the operand's lane type.
        unsafe {
            match self.operand_lanes[operand] {
                F32 => Number::Float(f64::from(*values.at::<f32>(line, index))),
                F64 => Number::Float(*values.at(line, index)),
                lane => with_integer!(lane, |T| Number::Int(i128::from(*values.at::<T>(line, index)) as i64)),
            }
        }
    }

    #[inline(always)]
    unsafe fn call(&self, function: &super::Function, line: usize) {
        let to = self.block.to;
        // SAFETY: each lane is below `len`, and each arm names the result's lane type.
        unsafe {
            for i in 0..self.block.len {
                let result = function(self.number(0, line, i), self.number(1, line, i));
                match self.lane {
                    F32 => *to.at::<f32>(line, i) = result.float() as f32,
                    F64 => *to.at::<f64>(line, i) = result.float(),
                    lane => with_integer!(lane, |T| *to.at::<T>(line, i) = result.int() as T),
                }
            }
        }
    }

    /// Selects by a condition in lanes of `C`.
    #[inline(always)]
    unsafe fn select<C: Copy + Default + PartialEq>(&self, line: usize) {
        macro_rules! each {
            ($type:ty, $normalize:expr) => {
                // SAFETY: both values and the result have lanes of this size.
                unsafe {
                    each_lane!(self.block, line, |condition: C, yes: $type, no: $type| -> $type {
                        $normalize(if condition == C::default() { no } else { yes })
                    })
                }
            };
        }
        match self.lane.size() {
            1 if self.lane == Bool => each!(u8, |value: u8| value.min(1)),
            1 => each!(u8, std::convert::identity),
            2 => each!(u16, std::convert::identity),
            4 => each!(u32, std::convert::identity),
            _ => each!(u64, std::convert::identity),
        }
    }

    #[inline(always)]
    unsafe fn on_doubles(&self, line: usize) {
        macro_rules! each {
            (|$($name:ident),+| $value:expr) => {
                // SAFETY: the operands and the result all have lanes of doubles.
                unsafe { each_lane!(self.block, line, |$($name: f64),+| -> f64 { $value }) }
            };
        }
        match self.opcode {
            Opcode::Unary(UnaryOp::Abs) => each!(|a| a.abs()),
            Opcode::Unary(UnaryOp::Neg) => each!(|a| -a),
            Opcode::Unary(UnaryOp::Sqrt) => each!(|a| a.sqrt()),
            Opcode::Unary(UnaryOp::Floor) => each!(|a| a.floor()),
            Opcode::Unary(UnaryOp::Round) => each!(|a| a.round_ties_even()),
            Opcode::Binary(BinaryOp::Add) => each!(|a, b| a + b),
            Opcode::Binary(BinaryOp::Sub) => each!(|a, b| a - b),
            Opcode::Binary(BinaryOp::Mul) => each!(|a, b| a * b),
            Opcode::Binary(BinaryOp::Div) => each!(|a, b| a / b),
            Opcode::Binary(BinaryOp::Max) => each!(|a, b| max_or_nan(a, b)),
            Opcode::Binary(BinaryOp::Min) => each!(|a, b| min_or_nan(a, b)),
            Opcode::Binary(BinaryOp::Equal) => each!(|a, b| f64::from(a == b)),
            Opcode::Binary(BinaryOp::Less) => each!(|a, b| f64::from(a < b)),
            _ => unreachable!("the builder makes no such step on doubles"),
        }
    }
}

impl SimdOp for &LoopStep<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let lines = 0..self.block.lines;
        // SAFETY: the lines exist, and the lanes have the types that the step says.
        unsafe {
            match (self.opcode, self.operand_lanes[0]) {
                (Opcode::Cast, _) => s.call(cast::Cast(self)),
                (Opcode::Call(function), _) => lines.for_each(|line| self.call(function.as_ref(), line)),
                (Opcode::Select, F32) => {
                    for line in lines {
                        self.select::<f32>(line);
                    }
                }
                (Opcode::Select, _) => {
                    for line in lines {
                        self.select::<u8>(line);
                    }
                }
                (_, F64) => {
                    for line in lines {
                        self.on_doubles(line);
                    }
                }
                (&Opcode::Binary(op), Bool) => s.call(integers::OnBooleans(op, self.block)),
                (_, lane) => with_integer!(lane, |T| s.call(integers::OnIntegers::<T>::new(self))),
            }
        }
    }
}
