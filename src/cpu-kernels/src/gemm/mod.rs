//! Matrix products.

mod blocked;
mod four_bit;
mod micro;
mod packing;
mod recurrent;
mod single_row;
mod wide;

pub(crate) use blocked::{Gemm, Panels};
pub use four_bit::{FourBitProduct, ROUNDED_TERMS};
pub(crate) use micro::{Strip, TILE_ROWS};
pub(crate) use packing::panel_width;
pub use packing::{PackedWeights, Packing};
pub use recurrent::{Direction, Recurrent};

use std::sync::Arc;

use single_row::SingleRow;

use crate::Cpus;
use crate::element::{Element, Operand};
use crate::epilogue::PendingEpilogue;
use crate::left_rows::LeftRows;
use crate::low_precision::{LowPrecisionGemm, LowPrecisionWeights, PackedLowPrecision, PlainLayout};
use crate::program::Program;
use crate::sequence::{Place, Sequence};
use crate::simd::geometry;
use crate::walk::Walk;

/// The right factor of a [`MatrixProduct`].
#[derive(Clone, Debug)]
pub enum Right {
    /// One matrix for the whole batch.
    Packed(Packing),
    /// One matrix of `I8` or `BF16` weights for the whole batch.
    LowPrecision(Arc<PackedLowPrecision>),
    /// `[batch.., k, n]`.
    Strided(Operand),
}

/// `output = epilogue(a × b, extras..)` on any floats, on 32- or 64-bit integers, or on bytes times `I8`, whose sums
/// are `I32`. The kernel's inputs are a, b and the extras.
#[derive(Clone)]
pub struct MatrixProduct {
    /// The output's lengths, `[batch.., m, n]`.
    pub lens: Vec<usize>,
    /// The length of each sum.
    pub k: usize,
    /// `[batch.., m, k]`.
    pub a: Operand,
    pub b: Right,
    /// Input 0 is the sum, and input `i` is `extras[i - 1]`.
    pub epilogue: Program,
    pub extras: Vec<Operand>,
    pub output: Operand,
}

impl MatrixProduct {
    /// Plans the product.
    pub fn plan(&self, cpus: Cpus) -> Sequence {
        if self.a.element.is_byte() || matches!(self.b, Right::LowPrecision(_)) {
            return self.plan_in_low_precision(cpus);
        }
        if !self.a.element.widens_to_f32() {
            return self.plan_on_wide_types(cpus);
        }
        let mut sequence = Sequence::new("gemm", cpus);
        let rows = self.lens.len() - 2;
        let (m, n, k) = (self.lens[rows], self.lens[rows + 1], self.k);
        let (a_place, a) = self.contiguous_rows(&mut sequence, Element::F32, k);
        let (b, panels) = match &self.b {
            Right::Packed(packing) => {
                (Operand { element: packing.element, strides: vec![0; rows + 2] }, Panels::packed(packing))
            }
            Right::LowPrecision(_) => unreachable!("such weights have kernels of their own"),
            Right::Strided(b) => {
                let (width, row_stride, column_stride) =
                    (panel_width(cpus.isa, n), b.strides[rows], b.strides[rows + 1]);
                let has_whole_vectors = column_stride == 1 && n.is_multiple_of(geometry(cpus.isa).0);
                // A copy pays only if several tiles then read it.
                let in_place = b.element == Element::F32
                    && has_whole_vectors
                    && (m <= 2 * TILE_ROWS || row_stride == width);
                (
                    b.clone(),
                    Panels {
                        width,
                        panel_stride: width * column_stride,
                        row_stride,
                        column_stride,
                        in_place,
                    },
                )
            }
        };
        let left = LeftRows::of_matrix(m, k, a.strides[rows]);
        let pending = PendingEpilogue {
            program: &self.epilogue,
            lens: &self.lens,
            extras: &self.extras,
            output: &self.output,
        };
        pending.plan(&mut sequence, true, |sequence, pending, extras, output| {
            let operands = [&[a, b], pending.extras, std::slice::from_ref(pending.output)].concat();
            let (walk, inputs) = (
                Walk::of_matrices(&self.lens, &operands),
                [vec![a_place, Place::Input(1, 0)], extras].concat(),
            );
            match &self.b {
                Right::Packed(packing) if m * walk.matrices() == 1 && packing.element != Element::BF16 => {
                    sequence.push(
                        SingleRow::new(cpus, walk, packing.clone(), pending.program),
                        inputs,
                        output,
                    );
                }
                _ => sequence.push(Gemm::new(cpus, walk, left, panels, pending.program), inputs, output),
            }
        });
        sequence
    }

    fn plan_in_low_precision(&self, cpus: Cpus) -> Sequence {
        let name = if self.a.element.is_byte() { "integer_gemm" } else { "bf16_gemm" };
        let (mut sequence, rows) = (Sequence::new(name, cpus), self.lens.len() - 2);
        let mut b_strides = vec![0; rows + 2];
        let weights = match &self.b {
            Right::LowPrecision(packed) => LowPrecisionWeights::Packed(packed),
            Right::Packed(_) => unreachable!("bytes are multiplied by int8 weights"),
            Right::Strided(b) => {
                let b_lens;
                (b_lens, b_strides) = self.distinct(b, [self.k, self.lens[rows + 1]], [1, 1]);
                LowPrecisionWeights::Plain(PlainLayout::of_matrices(Element::I8, &b_lens, &b.strides))
            }
        };
        let (b_place, packing) = weights.packed(&mut sequence);
        for stride in &mut b_strides {
            *stride *= packing.matrix_bytes();
        }
        let (a_place, a) =
            self.contiguous_rows(&mut sequence, packing.left_element(self.a.element), packing.channels);
        let left = LeftRows::of_matrix(self.lens[rows], packing.channels, a.strides[rows]);
        let factors = [a, Operand { element: Element::I8, strides: b_strides }];
        let walk = Walk::of_matrices(
            &self.lens,
            &[&factors, &self.extras[..], std::slice::from_ref(&self.output)].concat(),
        );
        let extras = (2..2 + self.extras.len()).map(|index| Place::Input(index, 0));
        let kernel = LowPrecisionGemm::new(cpus, walk, left, packing, &self.epilogue);
        sequence.push(kernel, [a_place, b_place].into_iter().chain(extras).collect(), Place::Output(0));
        sequence
    }

    /// The lengths of `factor`, whose matrices are `matrix`, without the batch axes that it repeats along; and
    /// the strides of a dense copy of that whose matrices are `padded`.
    fn distinct(&self, factor: &Operand, matrix: [usize; 2], padded: [usize; 2]) -> (Vec<usize>, Vec<usize>) {
        let batch = self.lens.iter().zip(&factor.strides).take(self.lens.len() - 2);
        let batch: Vec<usize> = batch.map(|(&len, &stride)| if stride == 0 { 1 } else { len }).collect();
        let mut strides = Operand::dense(factor.element, &[&batch[..], &padded].concat()).strides;
        for (stride, &len) in strides.iter_mut().zip(&batch) {
            if len == 1 {
                *stride = 0;
            }
        }
        ([&batch[..], &matrix].concat(), strides)
    }

    /// The left factor as contiguous rows of `len` elements, copied if it is something else. What follows
    /// the `k` of a row is left as it is, since only integers are padded and their weights there are 0.
    fn contiguous_rows(&self, sequence: &mut Sequence, element: Element, len: usize) -> (Place, Operand) {
        let m = self.lens[self.lens.len() - 2];
        if self.a.element == element && len == self.k && (self.a.strides.last() == Some(&1) || len <= 1) {
            return (Place::Input(0, 0), self.a.clone());
        }
        let (lens, strides) = self.distinct(&self.a, [m, self.k], [m, len]);
        let elements = lens[..lens.len() - 1].iter().product::<usize>().saturating_mul(len);
        let (place, copy) = (sequence.temporary_of(element, elements), Operand { element, strides });
        sequence.push_copy(&lens, (Place::Input(0, 0), &self.a), (place, &copy));
        (place, copy)
    }
}
