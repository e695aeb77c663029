//! NEON, which every AArch64 processor has.

use std::arch::aarch64::*;

use super::{Arithmetic, Interleaved, Simd, SimdOp, binary_intrinsics};

#[derive(Clone, Copy)]
pub(super) struct Neon;

impl Arithmetic for Neon {
    type Vector = float32x4_t;
    type Mask = uint32x4_t;
    const LANES: usize = 4;

    binary_intrinsics! {
        add -> Vector = vaddq_f32;
        sub -> Vector = vsubq_f32;
        mul -> Vector = vmulq_f32;
        div -> Vector = vdivq_f32;
        max -> Vector = vmaxq_f32;
        min -> Vector = vminq_f32;
        less -> Mask = vcltq_f32;
        equal -> Mask = vceqq_f32;
    }

    #[inline(always)]
    fn splat(self, value: f32) -> float32x4_t {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { vdupq_n_f32(value) }
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> float32x4_t {
        // SAFETY: the token proves the instructions, and the caller the memory.
        unsafe { vld1q_f32(from) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: float32x4_t) {
        // SAFETY: the token proves the instructions, and the caller the memory.
        unsafe { vst1q_f32(to, value) }
    }

    #[inline(always)]
    fn mul_add(self, a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { vfmaq_f32(c, a, b) }
    }

    #[inline(always)]
    fn and(self, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { vreinterpretq_f32_u32(vandq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b))) }
    }

    #[inline(always)]
    fn xor(self, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { vreinterpretq_f32_u32(veorq_u32(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b))) }
    }

    #[inline(always)]
    fn sqrt(self, a: float32x4_t) -> float32x4_t {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { vsqrtq_f32(a) }
    }

    #[inline(always)]
    fn floor(self, a: float32x4_t) -> float32x4_t {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { vrndmq_f32(a) }
    }

    #[inline(always)]
    fn round(self, a: float32x4_t) -> float32x4_t {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { vrndnq_f32(a) }
    }

    #[inline(always)]
    fn scale(self, a: float32x4_t, n: float32x4_t) -> float32x4_t {
        // SAFETY: the token proves that the host has the instructions.
        unsafe {
            let biased = vaddq_s32(vcvtq_s32_f32(n), vdupq_n_s32(127));
            vmulq_f32(a, vreinterpretq_f32_s32(vshlq_n_s32::<23>(biased)))
        }
    }

    #[inline(always)]
    fn exponent(self, a: float32x4_t) -> float32x4_t {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { vsubq_f32(vcvtq_f32_u32(vshrq_n_u32::<23>(vreinterpretq_u32_f32(a))), vdupq_n_f32(127.0)) }
    }

    #[inline(always)]
    fn select(self, mask: uint32x4_t, yes: float32x4_t, no: float32x4_t) -> float32x4_t {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { vbslq_f32(mask, yes, no) }
    }
}

impl super::Integers for Neon {}

impl Simd for Neon {
    type Unrolled = Interleaved<Self, 4>;
    const TILE_VECTORS: usize = 4;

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
    fn sum_lanes(self, a: float32x4_t) -> f32 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { vaddvq_f32(a) }
    }

    #[inline(always)]
    fn max_lane(self, a: float32x4_t) -> f32 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { vmaxvq_f32(a) }
    }
}
