//! The matrix-vector form, for products with very few rows.

use std::fmt;

use migraphx_ir::Op;

use super::Contraction;
use crate::source::{emit, template};
use crate::{ALIGNMENT, Launch, Slot};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tiling {
    rows: usize,
}

/// How the kernel reads a patch of the right factor.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Packed,
    AlignedColumns,
    AlignedRows,
    FourBitColumns,
    Elements,
}

const FORMS: [&str; 5] = ["PACKED", "ALIGNED_COLUMNS", "ALIGNED_ROWS", "FOUR_BIT_COLUMNS", "ELEMENTS"];
/// The k of a patch of 4-bit codes.
const FOUR_BIT_DEPTH: usize = 16;

impl Tiling {
    pub fn of(contraction: &Contraction) -> Option<Self> {
        let Contraction { problem, m, k, .. } = *contraction;
        // Two kernels serve all the sizes that vary.
        let rows = if problem.varies() && m > 1 { 4 } else { m.min(4) };
        (m <= 16 && k >= 64 && !contraction.right_varies()).then_some(Self { rows })
    }

    /// Whether it is likelier to win than the best tiled kernel.
    pub fn is_favourite(&self, contraction: &Contraction) -> bool {
        contraction.m <= 2 || !contraction.problem.inputs[1].packed
    }

    fn form(contraction: &Contraction) -> Form {
        let (b, right) = (&contraction.problem.inputs[1], &contraction.right);
        let is_aligned =
            |unit: usize, along_k: bool| b.alignment >= ALIGNMENT && right.has_aligned_runs(unit, along_k);
        match &contraction.problem.op {
            _ if b.packed => Form::Packed,
            Op::FusedBlockDot(op) => {
                let (bytes, strides) = (FOUR_BIT_DEPTH / 2, &b.layout.strides);
                let is_whole =
                    [op.product.block, contraction.k].iter().all(|len| len.is_multiple_of(FOUR_BIT_DEPTH));
                let is_aligned = b.alignment >= bytes && strides[0] == 1 && strides[1].is_multiple_of(bytes);
                if is_whole && is_aligned { Form::FourBitColumns } else { Form::Elements }
            }
            _ if is_aligned(contraction.run(), true) => Form::AlignedColumns,
            _ if is_aligned(8, false) => Form::AlignedRows,
            _ => Form::Elements,
        }
    }

    pub fn launch(&self, contraction: &Contraction) -> Option<Launch> {
        let form = Self::form(contraction);
        let depth = if form == Form::FourBitColumns { FOUR_BIT_DEPTH } else { contraction.run() };
        let threads =
            contraction.k.div_ceil(depth).next_multiple_of(64).min(if self.rows == 1 { 512 } else { 256 });
        let mut source = contraction.product_source("matrix_vector", &contraction.left, Slot::Input(1))?;
        source.sizes(&[
            ("ROWS", self.rows),
            ("DEPTH", depth),
            ("THREADS", threads),
            ("LANES", threads),
            ("SPACING", 1),
        ]);
        source.flags(&[(
            "B_EARLY",
            contraction.right_buffers().iter().all(|(.., slot)| contraction.is_constant(*slot)),
        )]);
        FORMS.iter().enumerate().for_each(|(code, name)| emit!(source, "#define {name} {code}"));
        emit!(source, "#define FORM {}", FORMS[form as usize]);
        contraction.write_right_reader(&mut source);
        source.line(template!("contraction/gather_run.cuh"));
        source.line(template!("across_lanes.cuh"));
        source.line(template!("contraction/matrix_vector.cu"));
        source.launch(contraction.tiles(self.rows, 8), threads, 0)
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "matrix_vector {}x8", self.rows)
    }
}
