//! Which matrix and dot instructions each of AMD's processors has.

use migraphx_ir::DType;

use crate::packing::suits_tensor_cores;

/// The processors that share those instructions, by generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    /// MFMA.
    Cdna(u8),
    /// Packed dot products in generation 2, and WMMA after it.
    Rdna(u8),
}

impl Family {
    /// Only processors that are listed get these kernels, because another's instructions can abort the compiler.
    pub fn of(processor: u32) -> Option<Self> {
        Some(match processor {
            0x908 => Self::Cdna(1),
            0x90a => Self::Cdna(2),
            0x942 => Self::Cdna(3),
            0x950 => Self::Cdna(4),
            0x1030..=0x1036 => Self::Rdna(2),
            0x1100..=0x1103 | 0x1150..=0x1153 => Self::Rdna(3),
            0x1200 | 0x1201 => Self::Rdna(4),
            _ => return None,
        })
    }

    pub fn has_matrix_cores(self) -> bool {
        self != Self::Rdna(2)
    }

    /// Whether the kernels take factors of `dtype`. They widen 8-bit floats that have no instruction to halves.
    pub fn multiplies(self, dtype: DType) -> bool {
        if self.has_matrix_cores() {
            suits_tensor_cores(dtype)
        } else {
            matches!(dtype, DType::F16 | DType::I8 | DType::U8)
        }
    }

    /// The name of its kernels in labels and reports.
    pub fn kernel_name(self) -> &'static str {
        if self.has_matrix_cores() { "matrix_cores" } else { "dot_products" }
    }
}
