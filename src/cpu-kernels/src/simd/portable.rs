//! Plain Rust on arrays of four, which the compiler maps to whatever the target's baseline has.

use std::array::from_fn;

use super::{Arithmetic, Interleaved, Simd, SimdOp};

#[derive(Clone, Copy)]
pub(super) struct Portable;

impl Arithmetic for Portable {
    type Vector = [f32; 4];
    type Mask = [bool; 4];
    const LANES: usize = 4;

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> [f32; 4] {
        // SAFETY: the caller vouches for four floats.
        unsafe { from.cast::<[f32; 4]>().read() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: [f32; 4]) {
        // SAFETY: the caller vouches for four floats.
        unsafe { to.cast::<[f32; 4]>().write(value) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> [f32; 4] {
        [value; 4]
    }

    #[inline(always)]
    fn add(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        from_fn(|i| a[i] + b[i])
    }

    #[inline(always)]
    fn sub(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        from_fn(|i| a[i] - b[i])
    }

    #[inline(always)]
    fn mul(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        from_fn(|i| a[i] * b[i])
    }

    #[inline(always)]
    fn div(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        from_fn(|i| a[i] / b[i])
    }

    #[inline(always)]
    fn mul_add(self, a: [f32; 4], b: [f32; 4], c: [f32; 4]) -> [f32; 4] {
        from_fn(|i| a[i] * b[i] + c[i])
    }

    #[inline(always)]
    fn max(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        from_fn(|i| if a[i] > b[i] { a[i] } else { b[i] })
    }

    #[inline(always)]
    fn min(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        from_fn(|i| if a[i] < b[i] { a[i] } else { b[i] })
    }

    #[inline(always)]
    fn and(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        from_fn(|i| f32::from_bits(a[i].to_bits() & b[i].to_bits()))
    }

    #[inline(always)]
    fn xor(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        from_fn(|i| f32::from_bits(a[i].to_bits() ^ b[i].to_bits()))
    }

    #[inline(always)]
    fn sqrt(self, a: [f32; 4]) -> [f32; 4] {
        a.map(f32::sqrt)
    }

    #[inline(always)]
    fn floor(self, a: [f32; 4]) -> [f32; 4] {
        a.map(f32::floor)
    }

    #[inline(always)]
    fn round(self, a: [f32; 4]) -> [f32; 4] {
        a.map(f32::round_ties_even)
    }

    #[inline(always)]
    fn power_of_two(self, biased: [f32; 4]) -> [f32; 4] {
        from_fn(|i| f32::from_bits(biased[i].to_bits() << 23))
    }

    #[inline(always)]
    fn exponent(self, a: [f32; 4]) -> [f32; 4] {
        from_fn(|i| (a[i].to_bits() >> 23) as f32 - 127.0)
    }

    #[inline(always)]
    fn less(self, a: [f32; 4], b: [f32; 4]) -> [bool; 4] {
        from_fn(|i| a[i] < b[i])
    }

    #[inline(always)]
    fn equal(self, a: [f32; 4], b: [f32; 4]) -> [bool; 4] {
        from_fn(|i| a[i] == b[i])
    }

    #[inline(always)]
    fn all(self, mask: [bool; 4]) -> bool {
        mask == [true; 4]
    }

    #[inline(always)]
    fn select(self, mask: [bool; 4], yes: [f32; 4], no: [f32; 4]) -> [f32; 4] {
        from_fn(|i| if mask[i] { yes[i] } else { no[i] })
    }
}

impl super::Integers for Portable {}

impl Simd for Portable {
    type Unrolled = Interleaved<Self, 4>;
    const TILE_VECTORS: usize = 2;

    #[inline(always)]
    fn unrolled(self) -> Self::Unrolled {
        Interleaved(self)
    }

    #[inline(never)]
    unsafe fn call<R: SimdOp>(self, op: R) -> R::Output {
        // SAFETY: the caller vouches for the operation.
        unsafe { op.run(self) }
    }

    #[inline(always)]
    fn sum_lanes(self, a: [f32; 4]) -> f32 {
        (a[0] + a[2]) + (a[1] + a[3])
    }

    #[inline(always)]
    fn max_lane(self, a: [f32; 4]) -> f32 {
        a[0].max(a[2]).max(a[1].max(a[3]))
    }
}
