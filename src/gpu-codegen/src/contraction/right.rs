//! The right factor of a contraction: a tensor, or 4-bit codes with their scales and zeros.

use migraphx_ir::op::FusedDot;
use migraphx_ir::{DType, Op, Shape};

use super::{Contraction, HELPER_THREADS};
use crate::source::{Size, Source, emit, offset, template};
use crate::{Launch, Packing, Problem, Slot};

/// How the values of the right factor of `problem` are packed, whether or not they will be.
pub(super) fn packing(problem: &Problem) -> Option<Packing> {
    let [a, b] = [0, 1].map(|position| &problem.inputs[position]);
    match problem.op {
        Op::FusedBlockDot(_) => Packing::describe(
            &FusedDot::default().into(),
            &Shape::of(a.dtype, &[a.layout.lens[1], b.layout.lens[1]]),
        ),
        _ => Packing::describe(&problem.op, &b.shape()),
    }
}

impl Contraction<'_> {
    pub(super) fn is_four_bit(&self) -> bool {
        matches!(self.problem.op, Op::FusedBlockDot(_))
    }

    /// The type of the factor's values.
    pub(super) fn right_type(&self) -> DType {
        self.problem.inputs[usize::from(!self.is_four_bit())].dtype
    }

    /// How many copies the packed form has of each element: for floats, a high and a low part.
    pub(super) fn parts(&self) -> usize {
        1 + usize::from(self.in_tf32)
    }

    /// Whether n or k differs between runs, which only the plain kernel allows.
    pub(super) fn right_varies(&self) -> bool {
        let b = &self.problem.inputs[1];
        let rank = b.layout.lens.len();
        b.varies_along(if matches!(self.problem.op, Op::FusedDot(_)) { rank - 2 } else { 0 }..rank)
    }

    /// The buffers that hold the factor as it was given.
    pub(super) fn right_buffers(&self) -> Vec<(String, DType, Slot)> {
        let names = &["b", "scales", "zeros"][..if self.is_four_bit() { 3 } else { 1 }];
        (1..)
            .zip(names)
            .map(|(at, &name)| (name.into(), self.problem.inputs[at].dtype, Slot::Input(at)))
            .collect()
    }

    pub(super) fn is_constant(&self, slot: Slot) -> bool {
        matches!(slot, Slot::Input(at) if self.problem.inputs[at].constant)
    }

    /// Defines `b_has` and `b_element`, which read those buffers.
    pub(super) fn write_right_reader(&self, source: &mut Source) {
        let Op::FusedBlockDot(op) = &self.problem.op else { return self.right.write_reader(source) };
        source.sizes(&[("CODE_BLOCK", op.product.block.min(self.k))]);
        for (name, input) in ["CODE", "SCALE", "ZERO"].iter().zip(&self.problem.inputs[1..]) {
            let strides = &input.layout.strides;
            source.strides(&[
                (&format!("{name}_ROW_STRIDE"), strides[0]),
                (&format!("{name}_COLUMN_STRIDE"), strides[1]),
            ]);
        }
        source.line(template!("contraction/four_bit.cuh"));
    }

    /// The kernel that packs the factor into the workspace at `to`.
    pub(super) fn pack(&self, to: usize) -> Option<Launch> {
        i32::try_from(self.right.len() * self.parts()).ok()?;
        let mut source = self.helper_source("pack_factor", &self.right_buffers(), self.right_type(), to)?;
        source.varying(&[("B_BATCHES", self.right.batches())]);
        self.write_right_reader(&mut source);
        source.line(template!("contraction/pack.cu"));
        source.launch((self.right.len() / self.run()).div_ceil(HELPER_THREADS), HELPER_THREADS, 0)
    }
}

impl Packing {
    /// Defines `b_has`, `b_offset` and `b_element`, which read the factor where it lies, for distinct matrix number `batch`.
    pub(crate) fn write_reader(&self, source: &mut Source) {
        let (depth, channels) = (Size(self.tap_depth), Size(self.channels.elements()));
        emit!(
            source,
            "DEVICE bool b_has(u32 k) {{ return k < {} && k % {depth} < {channels}; }}",
            Size(self.depth())
        );
        let parts = [
            offset("batch", &self.batch),
            offset(&format!("k / {depth}"), &self.taps),
            offset(&format!("k % {depth}"), &self.channels),
            offset("column", &self.columns),
        ];
        emit!(
            source,
            "DEVICE Index b_offset(int batch, u32 k, int column) {{ return {}; }}",
            parts.join(" + ")
        );
        source.line("DEVICE Vec<Right, 1> b_element(const Buffers& buffers, int batch, u32 k, int column) {");
        source.line("    return load<1>(buffers.b + b_offset(batch, k, column));\n}");
    }
}
