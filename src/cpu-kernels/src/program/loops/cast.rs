//! Casts in which one side at least is not in float lanes.

use super::{LoopStep, SMALL, small_to_double, small_to_integer, with_integer};
use crate::element::Element::{self, BF16, Bool, F16, F32, F64, I8, I32, I64, U8, U64};
use crate::program::block::each_lane;
use crate::simd::{Simd, SimdOp};

pub(super) struct Cast<'a>(pub &'a LoopStep<'a>);

/// The least and the greatest value of an integer type of at most 32 bits.
#[inline(always)]
fn range_of(element: Element) -> [f64; 2] {
    let bits = 8 * element.size() as u32 - u32::from(element.is_signed_integer());
    let high = (u64::MAX >> (64 - bits)) as i64;
    let low = if element.is_signed_integer() { !high } else { 0 };
    [low as f64, high as f64]
}

/// `a` truncated to a float, with the last bit set if that loses anything. Rounding it to a narrower float then gives
/// what rounding `a` would.
#[inline(always)]
fn round_to_odd(a: f64) -> f32 {
    let nearest = a as f32;
    let truncated = nearest.to_bits() - u32::from(f64::from(nearest).abs() > a.abs());
    f32::from_bits(truncated | u32::from(f64::from(nearest) != a))
}

// In each method the line exists, and the operand has lanes of `T`.
impl Cast<'_> {
    /// Stores the low bits of what `convert` gives in integer lanes.
    #[inline(always)]
    unsafe fn wrap<T: Copy>(&self, line: usize, convert: impl Fn(T) -> i64) {
        let block = self.0.block;
        // SAFETY: each arm names a type of the result's size.
        unsafe {
            match self.0.lane.size() {
                1 => each_lane!(block, line, |a: T| -> u8 { convert(a) as u8 }),
                2 => each_lane!(block, line, |a: T| -> u16 { convert(a) as u16 }),
                4 => each_lane!(block, line, |a: T| -> u32 { convert(a) as u32 }),
                _ => each_lane!(block, line, |a: T| -> i64 { convert(a) }),
            }
        }
    }

    /// `widen` gives a lane's value, or the bits of a `U64`.
    #[inline(always)]
    unsafe fn of_integers<T: Copy>(&self, line: usize, widen: impl Fn(T) -> i64 + Copy) {
        let step = self.0;
        macro_rules! each {
            (|$a:ident| $value:expr) => {
                each_lane!(step.block, line, |$a: T| -> _ {
                    {
                        let $a = widen($a);
                        $value
                    }
                })
            };
        }
        // SAFETY: each arm gives the result's lane type.
        unsafe {
            match (step.element, step.lane) {
                (Bool, Bool) => each!(|a| u8::from(a != 0)),
                (Bool, _) => each!(|a| f32::from(a != 0)),
                (U8, F32) => each!(|a| f32::from(a as u8)),
                (I8, F32) => each!(|a| f32::from(a as i8)),
                (F16, _) => each!(|a| half::f16::from_f32(a as f32).to_f32()),
                (F32, _)
                    if size_of::<T>() == 8 && step.all(0, line, |a| (-SMALL..SMALL).contains(&widen(a))) =>
                {
                    each!(|a| small_to_double(a) as f32)
                }
                (F32, _) => each!(|a| a as f32),
                (F64, _) => each!(|a| a as f64),
                _ => self.wrap(line, widen),
            }
        }
    }

    /// Truncates and saturates into integer lanes.
    #[inline(always)]
    unsafe fn saturate<T: Copy + Into<f64>>(&self, line: usize) {
        // SAFETY: the caller's guarantees carry over.
        unsafe {
            if self.0.lane == U64 {
                each_lane!(self.0.block, line, |a: T| -> u64 { a.into() as u64 })
            } else if self.0.lane != I64 {
                let [low, high] = range_of(self.0.element);
                // Plain comparisons, since `max` and `min` spend further instructions on NaNs.
                let at_least = |a: f64| if a > low { a } else { low };
                let at_most = |a: f64| if a < high { a } else { high };
                let clamp = |a: f64| if a.is_nan() { 0.0 } else { at_most(at_least(a)) };
                self.wrap(line, |a: T| small_to_integer(clamp(a.into())));
            } else if self.0.all(0, line, |a: T| a.into().abs() < SMALL as f64) {
                each_lane!(self.0.block, line, |a: T| -> i64 { small_to_integer(a.into()) })
            } else {
                each_lane!(self.0.block, line, |a: T| -> i64 { a.into() as i64 })
            }
        }
    }
}

impl SimdOp for Cast<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, _: S) {
        let step = self.0;
        for line in 0..step.block.lines {
            macro_rules! each {
                ($($function:tt)+) => {
                    each_lane!(step.block, line, $($function)+)
                };
            }
            // SAFETY: the line exists, and each arm names the lane types of the operand and the result.
            unsafe {
                match (step.operand_lanes[0], step.element) {
                    (F32, F64) => each!(|a: f32| -> f64 { f64::from(a) }),
                    (F32, I32) if step.all(0, line, |a: f32| a.abs() < i32::MAX as f32) => {
                        // The test skips the padding lanes, so the clamp is what makes their conversion defined.
                        let limit = (i32::MAX as f32).next_down();
                        each!(|a: f32| -> i32 { a.max(-limit).min(limit).to_int_unchecked() })
                    }
                    (F32, _) => self.saturate::<f32>(line),
                    (F64, Bool) => each!(|a: f64| -> f32 { f32::from(a != 0.0) }),
                    (F64, F32) => each!(|a: f64| -> f32 { a as f32 }),
                    (F64, F16 | BF16) => each!(|a: f64| -> f32 { round_to_odd(a) }),
                    (F64, U8) => each!(|a: f64| -> f32 { f32::from(a as u8) }),
                    (F64, I8) => each!(|a: f64| -> f32 { f32::from(a as i8) }),
                    (F64, _) => self.saturate::<f64>(line),
                    (U64, F16) => each!(|a: u64| -> f32 { half::f16::from_f32(a as f32).to_f32() }),
                    (U64, F32) => each!(|a: u64| -> f32 { a as f32 }),
                    (U64, F64) => each!(|a: u64| -> f64 { a as f64 }),
                    (Bool, _) => self.of_integers(line, |a: u8| a.min(1).into()),
                    (lane, _) => with_integer!(lane, |T| self.of_integers(line, |a: T| i128::from(a) as i64)),
                }
            }
        }
    }
}
