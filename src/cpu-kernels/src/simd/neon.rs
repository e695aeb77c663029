//! NEON, which every AArch64 processor has.

use std::arch::aarch64::*;
use std::arch::asm;

use super::{Arithmetic, Interleaved, Simd, SimdOp, TRANSPOSE_SIDE, binary_intrinsics};

#[derive(Clone, Copy)]
pub(super) struct Neon {
    has_dot_products: bool,
}

impl Neon {
    #[inline(always)]
    pub(super) fn detect() -> Neon {
        Neon { has_dot_products: std::arch::is_aarch64_feature_detected!("dotprod") }
    }
}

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
    fn power_of_two(self, biased: float32x4_t) -> float32x4_t {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(biased))) }
    }

    #[inline(always)]
    fn exponent(self, a: float32x4_t) -> float32x4_t {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { vsubq_f32(vcvtq_f32_u32(vshrq_n_u32::<23>(vreinterpretq_u32_f32(a))), vdupq_n_f32(127.0)) }
    }

    #[inline(always)]
    fn all(self, mask: uint32x4_t) -> bool {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { vminvq_u32(mask) != 0 }
    }

    #[inline(always)]
    fn select(self, mask: uint32x4_t, yes: float32x4_t, no: float32x4_t) -> float32x4_t {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { vbslq_f32(mask, yes, no) }
    }
}

impl super::Integers for Neon {
    #[inline(always)]
    fn add_integers(self, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { vreinterpretq_f32_s32(vaddq_s32(vreinterpretq_s32_f32(a), vreinterpretq_s32_f32(b))) }
    }

    #[inline(always)]
    fn sub_integers(self, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { vreinterpretq_f32_s32(vsubq_s32(vreinterpretq_s32_f32(a), vreinterpretq_s32_f32(b))) }
    }

    #[inline(always)]
    fn integers_to_floats(self, a: float32x4_t) -> float32x4_t {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { vcvtq_f32_s32(vreinterpretq_s32_f32(a)) }
    }

    #[inline(always)]
    unsafe fn load_bytes<const SIGNED: bool>(self, from: *const u8) -> float32x4_t {
        // SAFETY: the token proves the instructions, and the caller the memory.
        unsafe {
            let bytes = vdup_n_u32(from.cast::<u32>().read_unaligned());
            if SIGNED {
                vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u32(bytes)))))
            } else {
                vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vreinterpret_u8_u32(bytes)))))
            }
        }
    }

    #[inline(always)]
    unsafe fn store_bytes<const SIGNED: bool>(self, to: *mut u8, values: [float32x4_t; 4]) {
        // SAFETY: the token proves the instructions, and the caller the memory.
        unsafe {
            // The conversion rounds to even and takes NaN to 0, and each narrowing saturates.
            let [a, b, c, d] = values.map(|x| vqmovn_s32(vcvtnq_s32_f32(x)));
            let (low, high) = (vcombine_s16(a, b), vcombine_s16(c, d));
            if SIGNED {
                vst1q_s8(to.cast(), vqmovn_high_s16(vqmovn_s16(low), high));
            } else {
                vst1q_u8(to, vqmovun_high_s16(vqmovun_s16(low), high));
            }
        }
    }

    #[inline(always)]
    fn split_nibbles(self, words: float32x4_t) -> [float32x4_t; 2] {
        // SAFETY: the token proves that the host has the instructions.
        unsafe {
            let bytes = vreinterpretq_u8_f32(words);
            [
                vreinterpretq_f32_u8(vandq_u8(bytes, vdupq_n_u8(15))),
                vreinterpretq_f32_u8(vshrq_n_u8::<4>(bytes)),
            ]
        }
    }

    #[inline(always)]
    fn add_byte_products(
        self,
        mut sums: float32x4_t,
        nibbles: float32x4_t,
        bytes: float32x4_t,
    ) -> float32x4_t {
        // SAFETY: the token proves that the host has the instructions, which touch only their operands.
        unsafe {
            if self.has_dot_products {
                asm!(".arch_extension dotprod", "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sums,
                    in(vreg) nibbles, in(vreg) bytes, options(nomem, nostack, preserves_flags));
                return sums;
            }
            let (a, b) = (vreinterpretq_s8_f32(nibbles), vreinterpretq_s8_f32(bytes));
            let pairs = vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
            vreinterpretq_f32_s32(vpadalq_s16(vreinterpretq_s32_f32(sums), pairs))
        }
    }
}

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
    unsafe fn load_half(self, from: *const u16) -> float32x4_t {
        let floats;
        // SAFETY: the instruction is part of NEON, and the caller vouches for the memory.
        unsafe {
            asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) floats, in(vreg) vld1_u16(from),
                options(pure, nomem, nostack, preserves_flags));
        }
        floats
    }

    #[inline(always)]
    unsafe fn store_half(self, to: *mut u16, value: float32x4_t) {
        let halves;
        // SAFETY: the instruction is part of NEON, and the caller vouches for the memory.
        unsafe {
            asm!("fcvtn {0:v}.4h, {1:v}.4s", lateout(vreg) halves, in(vreg) value, options(pure, nomem, nostack));
            vst1_u16(to, halves);
        }
    }

    #[inline(always)]
    unsafe fn transpose(self, from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
        for row in (0..TRANSPOSE_SIDE).step_by(4) {
            for column in (0..TRANSPOSE_SIDE).step_by(4) {
                // SAFETY: each quarter lies inside both squares.
                unsafe {
                    let [a, b, c, d] =
                        [0, 1, 2, 3].map(|i| vld1q_f32(from.add((row + i) * from_stride + column)));
                    let (even, odd) = (vzipq_f32(a, c), vzipq_f32(b, d));
                    let (first, second) = (vzipq_f32(even.0, odd.0), vzipq_f32(even.1, odd.1));
                    for (i, line) in [first.0, first.1, second.0, second.1].into_iter().enumerate() {
                        vst1q_f32(to.add((column + i) * to_stride + row), line);
                    }
                }
            }
        }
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
