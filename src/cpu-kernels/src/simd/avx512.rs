//! AVX-512 (F, VL, BW and DQ).

use std::arch::x86_64::*;

use super::{Arithmetic, Interleaved, Simd, SimdOp, binary_intrinsics};

#[derive(Clone, Copy)]
pub(super) struct Avx512(());

impl Avx512 {
    /// # Safety
    /// The host must have the features that `enter` enables.
    #[inline(always)]
    pub(super) unsafe fn assume_supported() -> Avx512 {
        Avx512(())
    }
}

#[inline(never)]
#[target_feature(enable = "avx2,fma,f16c,avx512f,avx512vl,avx512bw,avx512dq")]
unsafe fn enter<R: SimdOp>(token: Avx512, op: R) -> R::Output {
    // SAFETY: the caller vouches for the operation.
    unsafe { op.run(token) }
}

#[inline(always)]
fn lanes_below(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

impl Arithmetic for Avx512 {
    type Vector = __m512;
    type Mask = __mmask16;
    const LANES: usize = 16;

    binary_intrinsics! {
        add -> Vector = _mm512_add_ps;
        sub -> Vector = _mm512_sub_ps;
        mul -> Vector = _mm512_mul_ps;
        div -> Vector = _mm512_div_ps;
        max -> Vector = _mm512_max_ps;
        min -> Vector = _mm512_min_ps;
        and -> Vector = _mm512_and_ps;
        scale_far -> Vector = _mm512_scalef_ps;
        xor -> Vector = _mm512_xor_ps;
        less -> Mask = _mm512_cmp_ps_mask::<_CMP_LT_OQ>;
        equal -> Mask = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>;
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m512 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm512_set1_ps(value) }
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> __m512 {
        // SAFETY: the token proves the instructions, and the caller the memory.
        unsafe { _mm512_loadu_ps(from) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: __m512) {
        // SAFETY: the token proves the instructions, and the caller the memory.
        unsafe { _mm512_storeu_ps(to, value) }
    }

    #[inline(always)]
    fn mul_add(self, a: __m512, b: __m512, c: __m512) -> __m512 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm512_fmadd_ps(a, b, c) }
    }

    #[inline(always)]
    fn sqrt(self, a: __m512) -> __m512 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm512_sqrt_ps(a) }
    }

    #[inline(always)]
    fn floor(self, a: __m512) -> __m512 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm512_roundscale_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(a) }
    }

    #[inline(always)]
    fn round(self, a: __m512) -> __m512 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm512_roundscale_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(a) }
    }

    #[inline(always)]
    fn power_of_two(self, biased: __m512) -> __m512 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(biased))) }
    }

    #[inline(always)]
    fn scale(self, a: __m512, n: __m512) -> __m512 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm512_scalef_ps(a, n) }
    }

    #[inline(always)]
    fn exponent(self, a: __m512) -> __m512 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm512_getexp_ps(a) }
    }

    #[inline(always)]
    fn all(self, mask: __mmask16) -> bool {
        mask == u16::MAX
    }

    #[inline(always)]
    fn select(self, mask: __mmask16, yes: __m512, no: __m512) -> __m512 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm512_mask_blend_ps(mask, no, yes) }
    }
}

#[inline(always)]
unsafe fn pack_bytes<const SIGNED: bool>(to: *mut u8, [a, b, c, d]: [__m512i; 4]) {
    // SAFETY: the caller holds the token, and vouches for the memory.
    unsafe {
        let (low, high) = (_mm512_packs_epi32(a, b), _mm512_packs_epi32(c, d));
        let bytes = if SIGNED { _mm512_packs_epi16(low, high) } else { _mm512_packus_epi16(low, high) };
        let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
        _mm512_storeu_si512(to.cast(), _mm512_permutexvar_epi32(order, bytes));
    }
}

super::integers::x86_integers! {
    Avx512, _mm512_castps_si512, _mm512_castsi512_ps, _mm512_add_epi32, _mm512_sub_epi32, _mm512_cvtepi32_ps,
    _mm512_cvtps_epi32, _mm512_srli_epi32, _mm_loadu_si128, _mm512_cvtepi8_epi32, _mm512_cvtepu8_epi32, pack_bytes,
    _mm512_maddubs_epi16, _mm512_add_epi16, _mm512_madd_epi16
}

impl Simd for Avx512 {
    type Unrolled = Interleaved<Self, 4>;
    const TILE_VECTORS: usize = 4;

    #[inline(always)]
    fn unrolled(self) -> Self::Unrolled {
        Interleaved(self)
    }

    #[inline(always)]
    unsafe fn call<R: SimdOp>(self, op: R) -> R::Output {
        // SAFETY: the token proves the instructions, and the caller the memory.
        unsafe { enter(self, op) }
    }

    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> __m512 {
        // SAFETY: the token proves the instructions, and the caller the memory.
        unsafe { if count >= 16 { self.load(from) } else { _mm512_maskz_loadu_ps(lanes_below(count), from) } }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, value: __m512, count: usize) {
        // SAFETY: the token proves the instructions, and the caller the memory.
        unsafe {
            if count >= 16 {
                self.store(to, value)
            } else {
                _mm512_mask_storeu_ps(to, lanes_below(count), value)
            }
        }
    }

    #[inline(always)]
    unsafe fn load_half(self, from: *const u16) -> __m512 {
        // SAFETY: the token proves the instructions, and the caller the memory.
        unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
    }

    #[inline(always)]
    unsafe fn store_half(self, to: *mut u16, value: __m512) {
        // SAFETY: the token proves the instructions, and the caller the memory.
        unsafe { _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value)) }
    }

    #[inline(always)]
    unsafe fn transpose(self, from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
        // SAFETY: the token proves the instructions, and the caller the memory.
        unsafe { super::avx2::Avx2::assume_supported().transpose(from, from_stride, to, to_stride) }
    }

    #[inline(always)]
    fn lanes_where(self, mask: __mmask16) -> u32 {
        mask.into()
    }

    #[inline(always)]
    fn truncate(self, a: __m512) -> __m512 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm512_roundscale_ps::<{ _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC }>(a) }
    }

    #[inline(always)]
    fn sum_lanes(self, a: __m512) -> f32 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm512_reduce_add_ps(a) }
    }

    #[inline(always)]
    fn max_lane(self, a: __m512) -> f32 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm512_reduce_max_ps(a) }
    }
}
