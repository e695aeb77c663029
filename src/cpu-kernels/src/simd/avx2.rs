//! AVX2 with FMA and F16C.

use std::arch::x86_64::*;

use super::{Arithmetic, Interleaved, Simd, SimdOp, binary_intrinsics};

#[derive(Clone, Copy)]
pub(super) struct Avx2(());

impl Avx2 {
    /// # Safety
    /// The host must have the features that `enter` enables.
    #[inline(always)]
    pub(super) unsafe fn assume_supported() -> Avx2 {
        Avx2(())
    }
}

#[inline(never)]
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn enter<R: SimdOp>(token: Avx2, op: R) -> R::Output {
    // SAFETY: the caller vouches for the operation.
    unsafe { op.run(token) }
}

impl Avx2 {
    #[inline(always)]
    fn lanes_below(self, count: usize) -> __m256i {
        // SAFETY: the token proves that the host has the instructions.
        unsafe {
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
        }
    }
}

impl Arithmetic for Avx2 {
    type Vector = __m256;
    type Mask = __m256;
    const LANES: usize = 8;

    binary_intrinsics! {
        add -> Vector = _mm256_add_ps;
        sub -> Vector = _mm256_sub_ps;
        mul -> Vector = _mm256_mul_ps;
        div -> Vector = _mm256_div_ps;
        max -> Vector = _mm256_max_ps;
        min -> Vector = _mm256_min_ps;
        and -> Vector = _mm256_and_ps;
        xor -> Vector = _mm256_xor_ps;
        less -> Mask = _mm256_cmp_ps::<_CMP_LT_OQ>;
        equal -> Mask = _mm256_cmp_ps::<_CMP_EQ_OQ>;
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m256 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm256_set1_ps(value) }
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> __m256 {
        // SAFETY: the token proves the instructions, and the caller the memory.
        unsafe { _mm256_loadu_ps(from) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: __m256) {
        // SAFETY: the token proves the instructions, and the caller the memory.
        unsafe { _mm256_storeu_ps(to, value) }
    }

    #[inline(always)]
    fn mul_add(self, a: __m256, b: __m256, c: __m256) -> __m256 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm256_fmadd_ps(a, b, c) }
    }

    #[inline(always)]
    fn sqrt(self, a: __m256) -> __m256 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm256_sqrt_ps(a) }
    }

    #[inline(always)]
    fn floor(self, a: __m256) -> __m256 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm256_floor_ps(a) }
    }

    #[inline(always)]
    fn round(self, a: __m256) -> __m256 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(a) }
    }

    #[inline(always)]
    fn power_of_two(self, biased: __m256) -> __m256 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(biased))) }
    }

    #[inline(always)]
    fn exponent(self, a: __m256) -> __m256 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe {
            let biased = _mm256_srli_epi32::<23>(_mm256_castps_si256(a));
            self.sub(_mm256_cvtepi32_ps(biased), self.splat(127.0))
        }
    }

    #[inline(always)]
    fn all(self, mask: __m256) -> bool {
        self.lanes_where(mask) == 0xff
    }

    #[inline(always)]
    fn select(self, mask: __m256, yes: __m256, no: __m256) -> __m256 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm256_blendv_ps(no, yes, mask) }
    }
}

#[inline(always)]
unsafe fn pack_bytes<const SIGNED: bool>(to: *mut u8, [a, b, c, d]: [__m256i; 4]) {
    // SAFETY: the caller holds the token, and vouches for the memory.
    unsafe {
        let (low, high) = (_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
        let bytes = if SIGNED { _mm256_packs_epi16(low, high) } else { _mm256_packus_epi16(low, high) };
        _mm256_storeu_si256(
            to.cast(),
            _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)),
        );
    }
}

super::integers::x86_integers! {
    Avx2, _mm256_castps_si256, _mm256_castsi256_ps, _mm256_add_epi32, _mm256_sub_epi32, _mm256_cvtepi32_ps,
    _mm256_cvtps_epi32, _mm256_srli_epi32, _mm_loadl_epi64, _mm256_cvtepi8_epi32, _mm256_cvtepu8_epi32, pack_bytes,
    _mm256_maddubs_epi16, _mm256_add_epi16, _mm256_madd_epi16
}

impl Simd for Avx2 {
    type Unrolled = Interleaved<Self, 4>;
    const TILE_VECTORS: usize = 2;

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
    unsafe fn load_first(self, from: *const f32, count: usize) -> __m256 {
        // SAFETY: the token proves the instructions, and the caller the memory.
        unsafe {
            if count >= 8 { self.load(from) } else { _mm256_maskload_ps(from, self.lanes_below(count)) }
        }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, value: __m256, count: usize) {
        // SAFETY: the token proves the instructions, and the caller the memory.
        unsafe {
            if count >= 8 {
                self.store(to, value)
            } else {
                _mm256_maskstore_ps(to, self.lanes_below(count), value)
            }
        }
    }

    #[inline(always)]
    unsafe fn load_half(self, from: *const u16) -> __m256 {
        // SAFETY: the token proves the instructions, and the caller the memory.
        unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn store_half(self, to: *mut u16, value: __m256) {
        // SAFETY: the token proves the instructions, and the caller the memory.
        unsafe { _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value)) }
    }

    #[inline(always)]
    unsafe fn transpose(self, from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
        // SAFETY: the token proves the instructions, and the caller the memory.
        unsafe {
            for half in [0, 4] {
                let mut rows = [self.zero(); 4];
                for (i, row) in rows.iter_mut().enumerate() {
                    *row = _mm256_loadu2_m128(
                        from.add((i + 4) * from_stride + half),
                        from.add(i * from_stride + half),
                    );
                }
                let low = [_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3])];
                let high = [_mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3])];
                for (i, [a, b]) in [(half, low), (half + 2, high)] {
                    self.store(to.add(i * to_stride), _mm256_shuffle_ps::<0x44>(a, b));
                    self.store(to.add((i + 1) * to_stride), _mm256_shuffle_ps::<0xee>(a, b));
                }
            }
        }
    }

    #[inline(always)]
    fn lanes_where(self, mask: __m256) -> u32 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm256_movemask_ps(mask) as u32 }
    }

    #[inline(always)]
    fn truncate(self, a: __m256) -> __m256 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe { _mm256_round_ps::<{ _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC }>(a) }
    }

    #[inline(always)]
    fn sum_lanes(self, a: __m256) -> f32 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe {
            let four = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }

    #[inline(always)]
    fn max_lane(self, a: __m256) -> f32 {
        // SAFETY: the token proves that the host has the instructions.
        unsafe {
            let four = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }
    }
}
