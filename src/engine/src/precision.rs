//! The precisions that a program can be lowered to.

use migraphx_ir::{Result, error};

/// What a program computes in. Its inputs and results keep the model's types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// `fp32`: the model as it is.
    #[default]
    Float,
    /// `fp16`
    Half,
    /// `bf16`
    BFloat16,
    /// `int8` products.
    Int8,
    /// `fp8` products.
    Fp8,
}

impl Precision {
    /// The precision called `name`.
    pub fn from_name(name: &str) -> Result<Self> {
        let all = [Self::Float, Self::Half, Self::BFloat16, Self::Int8, Self::Fp8];
        all.into_iter().find(|precision| precision.name() == name).ok_or_else(|| {
            error!(
                Invalid,
                "Unknown precision \"{name}\"; the precisions are {}",
                all.map(Self::name).join(", ")
            )
        })
    }

    /// The name in the C interface and in Python.
    pub fn name(self) -> &'static str {
        match self {
            Self::Float => "fp32",
            Self::Half => "fp16",
            Self::BFloat16 => "bf16",
            Self::Int8 => "int8",
            Self::Fp8 => "fp8",
        }
    }

    pub(crate) fn has_eight_bits(self) -> bool {
        matches!(self, Self::Int8 | Self::Fp8)
    }
}
