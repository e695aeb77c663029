//! The choice between the ways to multiply.

use crate::host::isa::Isa;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::host::isa::Level;

/// A way to multiply. Only the two functions that choose make one, so the host has its instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// Plain Rust on a left factor widened to 16 bits.
    Portable,
    /// AVX2 on a left factor widened to 16 bits, which is exact for any weights.
    #[cfg(target_arch = "x86_64")]
    Words,
    /// AVX2 on bytes. Terms {0, 1, 4, 5} and {2, 3, 6, 7} of each eight are added in 16 bits, so what
    /// could saturate those sums is moved into [`Residual`](super::Residual)s.
    #[cfg(target_arch = "x86_64")]
    Quads,
    /// AVX2 on bytes, with neighbouring terms added in 16 bits. That is exact for weights of seven bits, which other
    /// tools give when told to reduce the range.
    #[cfg(target_arch = "x86_64")]
    Pairs,
    /// AVX-VNNI on bytes.
    #[cfg(target_arch = "x86_64")]
    AvxVnni,
    /// AVX-512 VNNI on bytes.
    #[cfg(target_arch = "x86_64")]
    Vnni,
    /// AVX-512's dot products of two bf16.
    #[cfg(target_arch = "x86_64")]
    Bf16,
    #[cfg(target_arch = "x86_64")]
    AmxBytes,
    #[cfg(target_arch = "x86_64")]
    AmxBf16,
    /// Arm's dot products of four bytes.
    #[cfg(target_arch = "aarch64")]
    Dot,
    /// Arm's products of 2 by 8 and 8 by 2 matrices of bytes.
    #[cfg(target_arch = "aarch64")]
    Matrix,
}

/// The tiles make every signal stack of the process larger, so they are asked for only once a product wants them.
#[cfg(target_arch = "x86_64")]
pub(crate) fn may_use_tiles(isa: Isa) -> bool {
    isa.level() == Level::Amx && migraphx_system::process::allow_tiles()
}

impl Method {
    /// `suits_weights` is asked about the methods that not all weights allow.
    pub(crate) fn for_bytes(isa: Isa, suits_weights: impl Fn(Method) -> bool) -> Method {
        #[cfg(target_arch = "x86_64")]
        match isa.level() {
            Level::Portable => {}
            _ if may_use_tiles(isa) => return Method::AmxBytes,
            Level::Avx512 | Level::Amx if is_x86_feature_detected!("avx512vnni") => return Method::Vnni,
            Level::Avx2Vnni => return Method::AvxVnni,
            _ if suits_weights(Method::Quads) => return Method::Quads,
            _ if suits_weights(Method::Pairs) => return Method::Pairs,
            _ => return Method::Words,
        }
        #[cfg(target_arch = "aarch64")]
        if isa.level() == Level::Neon {
            if std::arch::is_aarch64_feature_detected!("i8mm") {
                return Method::Matrix;
            } else if std::arch::is_aarch64_feature_detected!("dotprod") {
                return Method::Dot;
            }
        }
        let _ = (isa, &suits_weights);
        Method::Portable
    }

    /// `None` where widening to float is as quick, as it is on Intel's processors without AMX.
    pub(crate) fn for_bf16(isa: Isa) -> Option<Method> {
        #[cfg(target_arch = "x86_64")]
        if may_use_tiles(isa) {
            return Some(Method::AmxBf16);
        } else if isa.level() == Level::Avx512
            && is_x86_feature_detected!("avx512bf16")
            && crate::host::isa::is_made_by_amd()
        {
            return Some(Method::Bf16);
        }
        let _ = isa;
        None
    }

    pub(crate) fn takes_residuals(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return self == Method::Quads;
        #[cfg(not(target_arch = "x86_64"))]
        false
    }

    pub(crate) fn uses_tiles(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return matches!(self, Method::AmxBytes | Method::AmxBf16);
        #[cfg(not(target_arch = "x86_64"))]
        false
    }

    /// The terms of one column that lie together.
    pub(crate) fn bundle(self) -> usize {
        match self {
            #[cfg(target_arch = "x86_64")]
            Method::Quads | Method::AmxBytes => 4,
            #[cfg(target_arch = "x86_64")]
            Method::AmxBf16 => 2,
            _ => self.depth(),
        }
    }

    /// The terms in a step.
    pub(crate) fn depth(self) -> usize {
        match self {
            Method::Portable => 2,
            #[cfg(target_arch = "x86_64")]
            Method::Words | Method::Bf16 => 2,
            #[cfg(target_arch = "x86_64")]
            Method::Quads => super::STEP_TERMS,
            #[cfg(target_arch = "x86_64")]
            Method::Pairs | Method::AvxVnni | Method::Vnni => 4,
            #[cfg(target_arch = "x86_64")]
            Method::AmxBytes => super::amx::ROW_BYTES,
            #[cfg(target_arch = "x86_64")]
            Method::AmxBf16 => super::amx::ROW_BYTES / 2,
            #[cfg(target_arch = "aarch64")]
            Method::Dot => 4,
            #[cfg(target_arch = "aarch64")]
            Method::Matrix => 8,
        }
    }
}
