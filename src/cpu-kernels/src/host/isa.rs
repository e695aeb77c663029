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
    Avx512,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

/// An instruction-set level that this host supports. No other can be constructed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Isa(Level);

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
            if is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512vl")
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512dq")
            {
                levels.push(Isa(Level::Avx512));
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
            Level::Avx512 => "avx512",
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
