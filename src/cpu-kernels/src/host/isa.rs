//! Instruction-set levels: which the host has, and which one to use.

use std::fmt;

/// The environment variable that forces a level.
pub const ISA_VARIABLE: &str = "MIGRAPHX_CPU_ISA";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx2Vnni,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Amx,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

/// An instruction-set level that this host supports. No other can be constructed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Isa(Level);

/// The standard library detects AMX only on nightly.
#[cfg(target_arch = "x86_64")]
fn has_amx() -> bool {
    const BF16_TILE_AND_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
    cpuid(7).edx & BF16_TILE_AND_INT8 == BF16_TILE_AND_INT8
}

#[cfg(target_arch = "x86_64")]
pub(crate) fn is_made_by_amd() -> bool {
    cpuid(0).ebx.to_le_bytes() == *b"Auth"
}

#[cfg(target_arch = "x86_64")]
#[allow(unused_unsafe, reason = "the call is safe only from Rust 1.94 on")]
fn cpuid(leaf: u32) -> std::arch::x86_64::CpuidResult {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::__cpuid_count(leaf, 0) }
}

impl Isa {
    /// Every level that the host supports, slowest first.
    pub fn available() -> Vec<Isa> {
        let mut levels = vec![Isa(Level::Portable)];
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
        {
            levels.push(Isa(Level::Avx2));
            if is_x86_feature_detected!("avxvnni") {
                levels.push(Isa(Level::Avx2Vnni));
            }
            if is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512vl")
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512dq")
            {
                levels.push(Isa(Level::Avx512));
                if has_amx() {
                    levels.push(Isa(Level::Amx));
                }
            }
        }
        #[cfg(target_arch = "aarch64")]
        levels.push(Isa(Level::Neon));
        levels
    }

    /// The level of this name, or the fastest one for `None`.
    pub fn select(name: Option<&str>) -> Result<Isa, String> {
        let levels = Isa::available();
        let wanted = |isa: &&Isa| name.is_none_or(|name| isa.name().eq_ignore_ascii_case(name.trim()));
        levels.iter().rfind(wanted).copied().ok_or_else(|| {
            let names: Vec<&str> = levels.iter().map(|isa| isa.name()).collect();
            format!("{ISA_VARIABLE} is {:?}, but this CPU has only: {}", name.unwrap_or(""), names.join(", "))
        })
    }

    /// The name that [`ISA_VARIABLE`] takes.
    pub fn name(self) -> &'static str {
        match self.0 {
            Level::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2Vnni => "avx2_vnni",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => "avx512",
            #[cfg(target_arch = "x86_64")]
            Level::Amx => "amx",
            #[cfg(target_arch = "aarch64")]
            Level::Neon => "neon",
        }
    }

    pub(crate) fn level(self) -> Level {
        self.0
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
