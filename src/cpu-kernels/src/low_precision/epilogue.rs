//! The whole epilogue of a low-precision product: its [`Chain`], and then the rest of its program.

use super::chain::{Application, Chain};
use super::multiply::GROUP;
use crate::element::Element;
use crate::host::isa::Isa;
use crate::program::{Evaluation, LineLayout, Program};
use crate::simd::dispatch;
use crate::tile::Tile;
use crate::walk::{Origins, Region, Walk};

/// The rows that the rest of a program runs on at once.
const REST_ROWS: usize = 16;

/// Turns blocks of 32-bit sums into the output of a low-precision product.
pub(super) struct SumsEpilogue {
    isa: Isa,
    /// The two factors, the epilogue's inputs and the output. Of the factors it gives only where each matrix starts.
    pub walk: Walk,
    /// For the rest of the program: the chain's results, and then the same operands after the factors.
    rest_walk: Walk,
    chain: Chain,
}

impl SumsEpilogue {
    pub(super) fn new(isa: Isa, walk: Walk, sums: Element, epilogue: &Program) -> SumsEpilogue {
        let (chain, mut rest_walk) = (Chain::new(epilogue, &walk, sums), walk.clone());
        rest_walk.outer.clear();
        rest_walk.elements.splice(..2, [chain.element]);
        rest_walk.rows.strides.splice(..2, [GROUP]);
        rest_walk.columns.strides.splice(..2, [1]);
        SumsEpilogue { isa, walk, rest_walk, chain }
    }

    /// The scratch that one thread needs.
    pub(super) fn scratch_bytes(&self) -> usize {
        self.chain.rest.as_ref().map_or(0, |rest| rest.scratch_bytes(REST_ROWS * GROUP))
    }

    /// Writes `region` of the output.
    ///
    /// # Safety
    /// `sums` holds the region's sums as rows of [`GROUP`]. Both they and `scratch` are this thread's.
    pub(super) unsafe fn finish(&self, origins: &Origins, region: Region, sums: *mut i32, scratch: *mut u8) {
        let (SumsEpilogue { walk, chain, .. }, sums) = (self, sums.cast::<f32>());
        let output = walk.matrix(origins, walk.output()).at(region.row, region.column);
        let to = if chain.rest.is_some() { Tile::of_floats(sums, GROUP) } else { output };
        // SAFETY: the region lies inside every operand.
        unsafe { dispatch(self.isa, &Application { chain, walk, origins, region, sums, to }) };
        let Some(program) = &chain.rest else { return };
        let mut shifted = *origins;
        shifted.copy_within(1.., 0);
        shifted[0] = sums.wrapping_sub(region.row * GROUP + region.column).cast();
        for row in (0..region.rows).step_by(REST_ROWS) {
            let evaluation = Evaluation {
                program,
                walk: &self.rest_walk,
                origins: &shifted,
                updates_output: false,
                region: Region { row: region.row + row, rows: REST_ROWS.min(region.rows - row), ..region },
                layout: LineLayout::for_pointwise(region.columns),
                scratch,
            };
            // SAFETY: operand 0 is placed so that the region falls on the sums.
            unsafe { dispatch(self.isa, &evaluation) };
        }
    }
}
