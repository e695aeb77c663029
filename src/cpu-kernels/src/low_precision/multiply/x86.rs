//! Tiles of sums for AVX2, both kinds of VNNI, and AVX-512's bf16.
//!
//! The byte instructions take an unsigned left factor. A signed one is moved up by 128 as it is loaded, and
//! the sums start from -128 times each column's total.

use std::arch::x86_64::*;

use super::{GROUP, PANEL, Run, STEP_TERMS, Tile};

const SIGN_BITS: i32 = 0x8080_8080u32 as i32;

#[inline(always)]
unsafe fn store_pairs<const ROWS: usize>(tile: &[[__m256i; 2]; ROWS], sums: *mut i32) {
    for (row, vectors) in tile.iter().enumerate() {
        // SAFETY: the caller passes room for the tile.
        unsafe { sums.add(row * GROUP).cast::<[__m256i; 2]>().write_unaligned(*vectors) };
    }
}

/// `WIDE` says that the right factor is 16 bits wide already.
struct Words<const ROWS: usize, const WIDE: bool>([[__m256i; 2]; ROWS]);

impl<const ROWS: usize, const WIDE: bool> Tile<ROWS> for Words<ROWS, WIDE> {
    type Left = i16;
    const DEPTH: usize = 2;
    const STEP_BYTES: usize = if WIDE { 4 * PANEL } else { 2 * PANEL };

    #[inline(always)]
    unsafe fn start(_: *const i32, _: usize) -> Self {
        // SAFETY: the host has AVX2.
        Self([[unsafe { _mm256_setzero_si256() }; 2]; ROWS])
    }

    #[inline(always)]
    unsafe fn step(&mut self, left: &[*const i16; ROWS], k: usize, right: *const u8, _: usize) {
        // SAFETY: the host has AVX2, and the caller passes a step that exists.
        unsafe {
            let [low, high] = match WIDE {
                true => right.cast::<[__m256i; 2]>().read_unaligned(),
                false => [
                    _mm256_cvtepi8_epi16(_mm_loadu_si128(right.cast())),
                    _mm256_cvtepi8_epi16(_mm_loadu_si128(right.add(16).cast())),
                ],
            };
            for (sums, left) in self.0.iter_mut().zip(left) {
                let pair = _mm256_set1_epi32(left.add(k).cast::<i32>().read_unaligned());
                sums[0] = add_in_place(sums[0], _mm256_madd_epi16(pair, low));
                sums[1] = add_in_place(sums[1], _mm256_madd_epi16(pair, high));
            }
        }
    }

    #[inline(always)]
    unsafe fn store(&self, sums: *mut i32) {
        // SAFETY: the caller's guarantee.
        unsafe { store_pairs(&self.0, sums) }
    }
}

/// `sum + terms`. As an intrinsic, the compiler would gather all the products first and run out of registers.
#[inline]
#[target_feature(enable = "avx2")]
fn add_in_place(mut sum: __m256i, terms: __m256i) -> __m256i {
    // SAFETY: the instruction is part of AVX2, and touches only its operands.
    unsafe {
        std::arch::asm!("vpaddd {0}, {0}, {1}", inout(ymm_reg) sum, in(ymm_reg) terms, options(nostack, preserves_flags));
    }
    sum
}

/// Adds the eight terms from `left + k` to one row of sums. The compiler would keep the constants in registers,
/// and then lack one for the sums.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn add_quads<const SIGNED: bool>(
    sums: &mut [__m256i; 2],
    left: *const u8,
    k: usize,
    weights: [[__m256i; 2]; 2],
) {
    #[repr(align(64))]
    struct Constants(#[expect(dead_code, reason = "the assembly reads it")] [[i32; 8]; 2]);
    static ONES_AND_SIGNS: Constants = Constants([[0x0001_0001; 8], [SIGN_BITS; 8]]);
    // SAFETY: the instructions are part of AVX2, and read only the constants and the caller's eight bytes.
    unsafe {
        std::arch::asm!(
            "vpbroadcastd {a}, dword ptr [{left} + {k}]",
            "vpbroadcastd {b}, dword ptr [{left} + {k} + 4]",
            ".if {signed}",
            "vpxor {a}, {a}, [{constants} + 32]",
            "vpxor {b}, {b}, [{constants} + 32]",
            ".endif",
            "vpmaddubsw {c}, {a}, {first_low}",
            "vpmaddubsw {d}, {b}, {second_low}",
            "vpmaddubsw {a}, {a}, {first_high}",
            "vpmaddubsw {b}, {b}, {second_high}",
            "vpaddw {c}, {c}, {d}",
            "vpaddw {a}, {a}, {b}",
            "vpmaddwd {c}, {c}, [{constants}]",
            "vpmaddwd {a}, {a}, [{constants}]",
            "vpaddd {low}, {low}, {c}",
            "vpaddd {high}, {high}, {a}",
            low = inout(ymm_reg) sums[0],
            high = inout(ymm_reg) sums[1],
            first_low = in(ymm_reg) weights[0][0],
            first_high = in(ymm_reg) weights[0][1],
            second_low = in(ymm_reg) weights[1][0],
            second_high = in(ymm_reg) weights[1][1],
            a = out(ymm_reg) _,
            b = out(ymm_reg) _,
            c = out(ymm_reg) _,
            d = out(ymm_reg) _,
            left = in(reg) left,
            k = in(reg) k,
            constants = in(reg) &raw const ONES_AND_SIGNS,
            signed = const SIGNED as u8,
            options(nostack, preserves_flags, readonly),
        );
    }
}

#[inline(always)]
unsafe fn first_sums<const SIGNED: bool>(totals: *const i32) -> [__m256i; 2] {
    // SAFETY: the caller has AVX2, and passes two vectors of totals.
    unsafe {
        let mut row = [_mm256_setzero_si256(); 2];
        for (half, sums) in row.iter_mut().enumerate().filter(|_| SIGNED) {
            let excess = _mm256_slli_epi32::<7>(_mm256_loadu_si256(totals.add(8 * half).cast()));
            *sums = _mm256_sub_epi32(*sums, excess);
        }
        row
    }
}

struct Quads<const ROWS: usize, const SIGNED: bool>([[__m256i; 2]; ROWS]);

impl<const ROWS: usize, const SIGNED: bool> Tile<ROWS> for Quads<ROWS, SIGNED> {
    type Left = u8;
    const DEPTH: usize = STEP_TERMS;
    const TAKES_RESIDUALS: bool = true;

    #[inline(always)]
    unsafe fn start(totals: *const i32, _: usize) -> Self {
        // SAFETY: the host has AVX2, and a panel has two vectors of totals.
        Self([unsafe { first_sums::<SIGNED>(totals) }; ROWS])
    }

    #[inline(always)]
    unsafe fn step(&mut self, left: &[*const u8; ROWS], k: usize, right: *const u8, _: usize) {
        // SAFETY: the host has AVX2, and the caller passes a step that exists.
        unsafe {
            let weights = right.cast::<[[__m256i; 2]; 2]>().read_unaligned();
            for (sums, left) in self.0.iter_mut().zip(left) {
                add_quads::<SIGNED>(sums, *left, k, weights);
            }
        }
    }

    #[inline(always)]
    unsafe fn store(&self, sums: *mut i32) {
        // SAFETY: the caller's guarantee.
        unsafe { store_pairs(&self.0, sums) }
    }
}

/// Adds four terms at a time, with AVX-VNNI's instruction if `HAS_VNNI`, and otherwise with three of AVX2's.
struct Fours<const ROWS: usize, const SIGNED: bool, const HAS_VNNI: bool>([[__m256i; 2]; ROWS]);

impl<const ROWS: usize, const SIGNED: bool, const HAS_VNNI: bool> Tile<ROWS>
    for Fours<ROWS, SIGNED, HAS_VNNI>
{
    type Left = u8;
    const DEPTH: usize = 4;

    #[inline(always)]
    unsafe fn start(totals: *const i32, _: usize) -> Self {
        // SAFETY: the host has AVX2, and a panel has two vectors of totals.
        Self([unsafe { first_sums::<SIGNED>(totals) }; ROWS])
    }

    #[inline(always)]
    unsafe fn step(&mut self, left: &[*const u8; ROWS], k: usize, right: *const u8, _: usize) {
        // SAFETY: the host has the instructions, and the caller passes a step that exists.
        unsafe {
            let weights = right.cast::<[__m256i; 2]>().read_unaligned();
            for (sums, left) in self.0.iter_mut().zip(left) {
                let four = _mm256_set1_epi32(left.add(k).cast::<i32>().read_unaligned());
                let four = _mm256_xor_si256(four, _mm256_set1_epi32(if SIGNED { SIGN_BITS } else { 0 }));
                for (sum, &vector) in sums.iter_mut().zip(&weights) {
                    *sum = if HAS_VNNI {
                        _mm256_dpbusd_avx_epi32(*sum, four, vector)
                    } else {
                        let pairs = _mm256_maddubs_epi16(four, vector);
                        add_in_place(*sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
                    };
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store(&self, sums: *mut i32) {
        // SAFETY: the caller's guarantee.
        unsafe { store_pairs(&self.0, sums) }
    }
}

struct Vnni<const ROWS: usize, const PANELS: usize, const SIGNED: bool>([[__m512i; PANELS]; ROWS]);

impl<const ROWS: usize, const PANELS: usize, const SIGNED: bool> Tile<ROWS> for Vnni<ROWS, PANELS, SIGNED> {
    type Left = u8;
    const DEPTH: usize = 4;
    const PANELS: usize = PANELS;

    #[inline(always)]
    unsafe fn start(totals: *const i32, panel_bytes: usize) -> Self {
        // SAFETY: the host has AVX-512, and each panel has a vector of totals.
        unsafe {
            let mut row = [_mm512_setzero_si512(); PANELS];
            for (panel, sums) in row.iter_mut().enumerate().filter(|_| SIGNED) {
                let excess =
                    _mm512_slli_epi32::<7>(_mm512_loadu_si512(totals.byte_add(panel * panel_bytes).cast()));
                *sums = _mm512_sub_epi32(*sums, excess);
            }
            Self([row; ROWS])
        }
    }

    #[inline(always)]
    unsafe fn step(&mut self, left: &[*const u8; ROWS], k: usize, right: *const u8, panel_bytes: usize) {
        // SAFETY: the host has VNNI, and the caller passes a step that exists.
        unsafe {
            let mut weights = [_mm512_setzero_si512(); PANELS];
            for (panel, vector) in weights.iter_mut().enumerate() {
                *vector = _mm512_loadu_si512(right.add(panel * panel_bytes).cast());
            }
            for (sums, left) in self.0.iter_mut().zip(left) {
                let four = _mm512_set1_epi32(left.add(k).cast::<i32>().read_unaligned());
                let four = _mm512_xor_si512(four, _mm512_set1_epi32(if SIGNED { SIGN_BITS } else { 0 }));
                for (sum, &vector) in sums.iter_mut().zip(&weights) {
                    *sum = _mm512_dpbusd_epi32(*sum, four, vector);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store(&self, sums: *mut i32) {
        const { assert!(PANELS * PANEL <= GROUP) };
        for (row, vectors) in self.0.iter().enumerate() {
            // SAFETY: the caller passes room for the tile.
            unsafe { sums.add(row * GROUP).cast::<[__m512i; PANELS]>().write_unaligned(*vectors) };
        }
    }
}

struct Bf16<const ROWS: usize, const PANELS: usize>([[__m512; PANELS]; ROWS]);

impl<const ROWS: usize, const PANELS: usize> Tile<ROWS> for Bf16<ROWS, PANELS> {
    type Left = u16;
    const DEPTH: usize = 2;
    const PANELS: usize = PANELS;
    const STEP_BYTES: usize = 4 * PANEL;

    #[inline(always)]
    unsafe fn start(_: *const i32, _: usize) -> Self {
        // SAFETY: the host has AVX-512.
        Self([[unsafe { _mm512_setzero_ps() }; PANELS]; ROWS])
    }

    #[inline(always)]
    unsafe fn step(&mut self, left: &[*const u16; ROWS], k: usize, right: *const u8, panel_bytes: usize) {
        // SAFETY: the host has the instructions, the caller passes a step that exists, and any bits are a bf16.
        unsafe {
            for (sums, left) in self.0.iter_mut().zip(left) {
                let pair = _mm512_set1_ps(left.add(k).cast::<f32>().read_unaligned());
                for (panel, sum) in sums.iter_mut().enumerate() {
                    let weights = right.add(panel * panel_bytes).cast::<__m512bh>().read_unaligned();
                    *sum = _mm512_dpbf16_ps(*sum, std::mem::transmute::<__m512, __m512bh>(pair), weights);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store(&self, sums: *mut i32) {
        for (row, vectors) in self.0.iter().enumerate() {
            // SAFETY: the caller passes room for the tile.
            unsafe { sums.add(row * GROUP).cast::<[__m512; PANELS]>().write_unaligned(*vectors) };
        }
    }
}

#[target_feature(enable = "avx2")]
unsafe fn run_words<const ROWS: usize, const WIDE: bool>(run: &Run) {
    // SAFETY: the caller's guarantees.
    unsafe { run.compute::<ROWS, Words<ROWS, WIDE>>() }
}

#[target_feature(enable = "avx2")]
unsafe fn run_quads<const ROWS: usize, const SIGNED: bool>(run: &Run) {
    // SAFETY: the caller's guarantees.
    unsafe { run.compute::<ROWS, Quads<ROWS, SIGNED>>() }
}

#[target_feature(enable = "avx2")]
unsafe fn run_pairs<const ROWS: usize, const SIGNED: bool>(run: &Run) {
    // SAFETY: the caller's guarantees.
    unsafe { run.compute::<ROWS, Fours<ROWS, SIGNED, false>>() }
}

#[target_feature(enable = "avx512f,avx512vnni")]
unsafe fn run_vnni<const ROWS: usize, const SIGNED: bool>(run: &Run) {
    // SAFETY: the caller's guarantees, and each arm has the strip's panels.
    unsafe {
        match run.strip.panels {
            1 => run.compute::<ROWS, Vnni<ROWS, 1, SIGNED>>(),
            2 => run.compute::<ROWS, Vnni<ROWS, 2, SIGNED>>(),
            3 => run.compute::<ROWS, Vnni<ROWS, 3, SIGNED>>(),
            _ => run.compute::<ROWS, Vnni<ROWS, 4, SIGNED>>(),
        }
    }
}

#[target_feature(enable = "avx2,avxvnni")]
unsafe fn run_avx_vnni<const ROWS: usize, const SIGNED: bool>(run: &Run) {
    // SAFETY: the caller's guarantees.
    unsafe { run.compute::<ROWS, Fours<ROWS, SIGNED, true>>() }
}

#[target_feature(enable = "avx512f,avx512bf16")]
unsafe fn run_bf16<const ROWS: usize>(run: &Run) {
    // SAFETY: the caller's guarantees, and each arm has the strip's panels.
    unsafe {
        match run.strip.panels {
            1 => run.compute::<ROWS, Bf16<ROWS, 1>>(),
            2 => run.compute::<ROWS, Bf16<ROWS, 2>>(),
            3 => run.compute::<ROWS, Bf16<ROWS, 3>>(),
            _ => run.compute::<ROWS, Bf16<ROWS, 4>>(),
        }
    }
}

/// # Safety
/// As for [`Run::compute`], on a host with the method's instructions. The same goes for those that follow.
pub(super) unsafe fn words<const WIDE: bool>(height: usize, run: &Run) {
    // SAFETY: the caller's guarantees.
    unsafe { by_height!(height in 1 2 3 4 5 6, run_words[WIDE], run) }
}

pub(super) unsafe fn quads(height: usize, run: &Run) {
    // SAFETY: the caller's guarantees.
    unsafe { by_height!(height in 1 2 3 4, run_quads[SIGNED], run) }
}

pub(super) unsafe fn pairs(height: usize, run: &Run) {
    // SAFETY: the caller's guarantees.
    unsafe { by_height!(height in 1 2 3 4, run_pairs[SIGNED], run) }
}

pub(super) unsafe fn vnni(height: usize, run: &Run) {
    // SAFETY: the caller's guarantees.
    unsafe { by_height!(height in 1 2 3 4 5 6, run_vnni[SIGNED], run) }
}

pub(super) unsafe fn avx_vnni(height: usize, run: &Run) {
    // SAFETY: the caller's guarantees.
    unsafe { by_height!(height in 1 2 3 4 5 6, run_avx_vnni[SIGNED], run) }
}

pub(super) unsafe fn bf16(height: usize, run: &Run) {
    // SAFETY: the caller's guarantees.
    unsafe { by_height!(height in 1 2 3 4 5 6, run_bf16[], run) }
}
