//! One vector interface over every instruction set.
//!
//! A kernel is a [`SimdOp`], generic over a [`Simd`] token. Everything beneath `SimdOp::run` is
//! `#[inline(always)]` and uses no closure around vector operations, because only code inlined into
//! [`Simd::call`] is compiled with the token's target features.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod integers;
mod interleaved;
pub(crate) mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
pub(crate) mod peak;
mod portable;
pub(crate) mod trigonometry;

pub(crate) use integers::Integers;
use interleaved::Interleaved;

use crate::host::isa::{Isa, Level};

/// The widest vector of any level, in floats; also one cache line.
pub(crate) const MAX_LANES: usize = 16;

/// Adding this to a small number rounds it to a whole one, `n`, and leaves the exponent field of `2^n` in the sum's
/// low bits.
pub(crate) const EXPONENT_BIAS: f32 = ((3 << 22) + 127) as f32;

/// The side of the square that [`Simd::transpose`] moves.
pub(crate) const TRANSPOSE_SIDE: usize = 8;

/// Code that is compiled once for each instruction set.
pub(crate) trait SimdOp {
    type Output;

    /// # Safety
    /// The pointers that the operation holds must be valid as its type describes.
    unsafe fn run<S: Simd>(self, s: S) -> Self::Output;
}

/// Runs `operation` compiled for `isa`.
///
/// # Safety
/// As for [`SimdOp::run`].
#[inline]
pub(crate) unsafe fn dispatch<R: SimdOp>(isa: Isa, op: R) -> R::Output {
    // SAFETY: an `Isa` exists only for levels that the host has; the caller vouches for the operation.
    unsafe {
        match isa.level() {
            Level::Portable => portable::Portable.call(op),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx2Vnni => avx2::Avx2::assume_supported().call(op),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 | Level::Amx => avx512::Avx512::assume_supported().call(op),
            #[cfg(target_arch = "aarch64")]
            Level::Neon => neon::Neon::detect().call(op),
        }
    }
}

/// The floats in a vector, and the most vectors in a row of a matrix-product tile.
pub(crate) fn geometry(isa: Isa) -> (usize, usize) {
    struct Geometry;
    impl SimdOp for Geometry {
        type Output = (usize, usize);
        #[inline(always)]
        unsafe fn run<S: Simd>(self, _: S) -> (usize, usize) {
            (S::LANES, S::TILE_VECTORS)
        }
    }
    // SAFETY: the operation holds no pointer.
    unsafe { dispatch(isa, Geometry) }
}

/// Asks for the line at `address` in the first-level cache. Any address is allowed.
#[inline(always)]
pub(crate) fn prefetch_near<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and is part of AArch64.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    let _ = address;
}

/// Asks for the line at `address` in the second-level cache. Any address is allowed.
#[inline(always)]
pub(crate) fn prefetch_far<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and is part of AArch64.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    let _ = address;
}

/// Implements two-operand [`Arithmetic`] methods, each by one intrinsic.
macro_rules! binary_intrinsics {
    ($($name:ident -> $result:ident = $intrinsic:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, a: Self::Vector, b: Self::Vector) -> Self::$result {
            // SAFETY: the token proves that the host has the instruction.
            unsafe { $intrinsic(a, b) }
        }
    )*};
}
pub(crate) use binary_intrinsics;

/// Proof that the host has an instruction set, and that set's operations on vectors of floats.
///
/// The `unsafe` methods that take pointers need them valid for the elements named; no alignment
/// beyond the element's is required.
pub(crate) trait Arithmetic: Copy {
    type Vector: Copy;
    type Mask: Copy;
    const LANES: usize;
    fn splat(self, value: f32) -> Self::Vector;
    unsafe fn load(self, from: *const f32) -> Self::Vector;
    unsafe fn store(self, to: *mut f32, value: Self::Vector);
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn div(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a * b + c`, rounded once where the set has such an instruction.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// The larger operand. A NaN in `b` is returned; one in `a` may be lost.
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// The smaller operand. A NaN in `b` is returned; one in `a` may be lost.
    fn min(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn xor(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sqrt(self, a: Self::Vector) -> Self::Vector;
    fn floor(self, a: Self::Vector) -> Self::Vector;
    /// To the nearest integer, ties to even.
    fn round(self, a: Self::Vector) -> Self::Vector;
    /// `2^n`, from the sum of [`EXPONENT_BIAS`] and a whole `n` from -126 to 127.
    fn power_of_two(self, biased: Self::Vector) -> Self::Vector;
    /// `floor(log2(a))` for positive, normal `a`.
    fn exponent(self, a: Self::Vector) -> Self::Vector;
    fn less(self, a: Self::Vector, b: Self::Vector) -> Self::Mask;
    fn equal(self, a: Self::Vector, b: Self::Vector) -> Self::Mask;
    fn select(self, mask: Self::Mask, yes: Self::Vector, no: Self::Vector) -> Self::Vector;
    /// Whether `mask` is true in every lane.
    fn all(self, mask: Self::Mask) -> bool;

    #[inline(always)]
    fn zero(self) -> Self::Vector {
        self.splat(0.0)
    }

    /// `a * 2^n` for whole `n` from -126 to 127.
    #[inline(always)]
    fn scale(self, a: Self::Vector, n: Self::Vector) -> Self::Vector {
        self.mul(a, self.power_of_two(self.add(n, self.splat(EXPONENT_BIAS))))
    }

    /// `a * 2^n` for whole `n` from -252 to 254. Two steps reach the subnormals and infinity.
    #[inline(always)]
    fn scale_far(self, a: Self::Vector, n: Self::Vector) -> Self::Vector {
        let half = self.floor(self.mul(n, self.splat(0.5)));
        self.scale(self.scale(a, half), self.sub(n, half))
    }

    #[inline(always)]
    fn abs(self, a: Self::Vector) -> Self::Vector {
        self.and(a, self.splat(f32::from_bits(0x7fff_ffff)))
    }

    #[inline(always)]
    fn neg(self, a: Self::Vector) -> Self::Vector {
        self.xor(a, self.splat(-0.0))
    }

    /// The larger operand, or NaN if either is.
    #[inline(always)]
    fn max_or_nan(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        self.select(self.equal(a, a), self.max(a, b), a)
    }

    /// The smaller operand, or NaN if either is.
    #[inline(always)]
    fn min_or_nan(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        self.select(self.equal(a, a), self.min(a, b), a)
    }
}

/// The operations that exist only on single hardware vectors.
pub(crate) trait Simd: Integers {
    /// As many vectors as keep the pipelines full and still fit the registers. They hold a multiple of [`MAX_LANES`].
    type Unrolled: Arithmetic;
    fn unrolled(self) -> Self::Unrolled;
    /// The most vectors in a row of a six-row matrix-product tile that fit the register file.
    const TILE_VECTORS: usize;
    /// Runs `operation` in a function of its own, compiled with this set's features.
    unsafe fn call<R: SimdOp>(self, op: R) -> R::Output;

    /// Loads `min(count, LANES)` floats; other lanes are zero.
    #[inline(always)]
    unsafe fn load_first(self, from: *const f32, count: usize) -> Self::Vector {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: `from` is valid for the floats read, and `lanes` holds a whole vector.
        unsafe {
            if count >= Self::LANES {
                return self.load(from);
            }
            from.copy_to_nonoverlapping(lanes.as_mut_ptr(), count);
            self.load(lanes.as_ptr())
        }
    }

    /// Stores `min(count, LANES)` floats.
    #[inline(always)]
    unsafe fn store_first(self, to: *mut f32, value: Self::Vector, count: usize) {
        // SAFETY: `to` is valid for the floats written.
        unsafe {
            if count >= Self::LANES {
                self.store(to, value);
            } else {
                to.copy_from_nonoverlapping(self.to_array(value).as_ptr(), count);
            }
        }
    }

    /// Loads a vector of IEEE half floats.
    #[inline(always)]
    unsafe fn load_half(self, from: *const u16) -> Self::Vector {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: `from` is valid for a vector of halves, and `lanes` holds a whole vector.
        unsafe {
            for (i, lane) in lanes.iter_mut().enumerate().take(Self::LANES) {
                *lane = half::f16::from_bits(*from.add(i)).to_f32();
            }
            self.load(lanes.as_ptr())
        }
    }

    /// Rounds to the nearest IEEE half floats and stores them.
    #[inline(always)]
    unsafe fn store_half(self, to: *mut u16, value: Self::Vector) {
        for (i, lane) in self.to_array(value).into_iter().enumerate().take(Self::LANES) {
            // SAFETY: `to` is valid for a vector of halves.
            unsafe { *to.add(i) = half::f16::from_f32(lane).to_bits() };
        }
    }

    /// Transposes a square of side [`TRANSPOSE_SIDE`].
    #[inline(always)]
    unsafe fn transpose(self, from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
        for i in 0..TRANSPOSE_SIDE {
            for j in 0..TRANSPOSE_SIDE {
                // SAFETY: both squares are valid.
                unsafe { *to.add(i * to_stride + j) = *from.add(j * from_stride + i) };
            }
        }
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn to_array(self, value: Self::Vector) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: `lanes` holds a whole vector.
        unsafe { self.store(lanes.as_mut_ptr(), value) };
        lanes
    }

    /// The first lanes of `lanes`.
    #[inline(always)]
    fn load_array(self, lanes: &[f32; MAX_LANES]) -> Self::Vector {
        // SAFETY: `lanes` holds a whole vector.
        unsafe { self.load(lanes.as_ptr()) }
    }

    /// A bit for each lane in which `mask` is true.
    #[inline(always)]
    fn lanes_where(self, mask: Self::Mask) -> u32 {
        const BITS: [f32; MAX_LANES] =
            [1., 2., 4., 8., 16., 32., 64., 128., 256., 512., 1024., 2048., 4096., 8192., 16384., 32768.];
        self.sum_lanes(self.select(mask, self.load_array(&BITS), self.zero())) as u32
    }

    /// To the next whole number towards zero.
    #[inline(always)]
    fn truncate(self, a: Self::Vector) -> Self::Vector {
        self.xor(self.floor(self.abs(a)), self.and(a, self.splat(-0.0)))
    }

    /// The sum of the lanes.
    fn sum_lanes(self, a: Self::Vector) -> f32;
    /// The largest lane, unspecified if one is NaN.
    fn max_lane(self, a: Self::Vector) -> f32;

    /// True in the first `count` lanes.
    #[inline(always)]
    fn first_lanes(self, count: usize) -> Self::Mask {
        const POSITIONS: [f32; MAX_LANES] =
            [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        // SAFETY: the table holds a whole vector.
        self.less(unsafe { self.load(POSITIONS.as_ptr()) }, self.splat(count.min(MAX_LANES) as f32))
    }
}
