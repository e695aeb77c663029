//! Tilings of the tensor-core kernel for sm_75 and later.

use std::fmt;

use super::{Contraction, Left, overlapped};
use crate::source::{Source, emit, template};
use crate::{Architecture, Launch, Problem, Slot};

/// What Ampere's and Ada's smaller chips give a block. More would leave a larger chip room for only one.
pub(super) const MOST_SHARED_BYTES: usize = 99 << 10;

/// Defines `mma` for every pair of factors, with the copies and loads that feed it.
pub(super) fn write_instructions(source: &mut Source, problem: &Problem, architecture: &Architecture) {
    // Hopper's `mma` sums 8-bit floats in float. Ada's keeps about 13 bits, so there they are multiplied as halves.
    emit!(source, "#define FP8_MMA {}", u8::from(architecture.is_hopper() || problem.may_approximate()));
    source.line(template!("cuda/warp_matrix.cuh"));
    source.line(template!("cuda/eight_bit_matrix.cuh"));
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tiling {
    rows: usize,
    columns: usize,
    /// How many of the four warps lie side by side.
    warps_across: usize,
}

impl Tiling {
    pub fn simplest(contraction: &Contraction) -> Self {
        Self { rows: 64, columns: if contraction.n <= 32 { 32 } else { 64 }, warps_across: 1 }
    }

    pub fn all<'a>(contraction: &'a Contraction, left: &'a Left) -> impl Iterator<Item = Self> + 'a {
        [
            (128, 128, 2),
            (128, 96, 1),
            (128, 64, 1),
            (128, 32, 1),
            (64, 128, 2),
            (64, 96, 1),
            (64, 64, 1),
            (64, 32, 1),
            (32, 64, 2),
        ]
        .map(|(rows, columns, warps_across)| Self { rows, columns, warps_across })
        .into_iter()
        .filter(|tiling| !contraction.problem.varies() || *tiling == Self::simplest(contraction))
        .filter(|tiling| {
            tiling.columns <= contraction.right.padded_columns() && (left.is_aligned() || tiling.rows >= 64)
        })
        .filter(|tiling| tiling.most_stages(contraction) >= contraction.right.blocks().min(2))
    }

    fn stage_bytes(&self) -> usize {
        (self.rows + self.columns) * 128
    }

    /// How many blocks of k fit into shared memory.
    fn most_stages(&self, contraction: &Contraction) -> usize {
        let room = contraction.architecture.shared_bytes.min(MOST_SHARED_BYTES);
        (room - contraction.staging_bytes(4, self.columns / self.warps_across)) / self.stage_bytes()
    }

    /// A guess at the cycles taken.
    pub fn cost(&self, contraction: &Contraction, left: &Left) -> f64 {
        let rounds = contraction
            .tiles(self.rows, self.columns)
            .div_ceil(contraction.architecture.multiprocessors) as f64;
        let (rows, columns, blocks) = (
            self.rows as f64,
            self.columns as f64,
            contraction.k as f64 / contraction.right.block_depth() as f64,
        );
        let gather = match (left.is_aligned(), self.rows) {
            (true, _) => 0.0,
            (false, 128) => rows * 4.0,
            (false, _) => rows * 12.0,
        };
        let block = overlapped(&[rows * columns / 15.0, (rows + columns) * 2.0]) + gather;
        let epilogue = contraction.epilogue_cycles(self.rows, self.columns);
        1750.0 + rounds * (blocks * block + epilogue + 60.0) + blocks.ceil() * (300.0 + gather)
    }

    pub fn launch(&self, contraction: &Contraction, left: &Left, right: Slot) -> Option<Launch> {
        let (architecture, tiles) = (contraction.architecture, contraction.tiles(self.rows, self.columns));
        // With few tiles there are no other blocks to hide the latency of loads.
        let are_few = tiles <= architecture.multiprocessors && !contraction.problem.varies();
        let wanted = match (architecture.copies_asynchronously(), are_few) {
            (true, true) => 6,
            (true, false) => 3,
            // Copies through registers cannot run further ahead, so the memory is better spent on a second block.
            (false, _) => 2,
        };
        let stages = contraction.right.blocks().min(wanted).min(self.most_stages(contraction));
        let mut source = contraction.product_source("contraction_mma", left, right)?;
        source.sizes(&[("TILE_M", self.rows), ("TILE_N", self.columns), ("STAGES", stages)]);
        source.sizes(&[("WARPS_M", 4 / self.warps_across), ("WARPS_N", self.warps_across)]);
        source.line(template!("contraction/gather_run.cuh"));
        write_instructions(&mut source, contraction.problem, architecture);
        source.line(template!("cuda/tile_writer.cuh"));
        source.line(template!("cuda/contraction_mma.cu"));
        source.launch(tiles, 128, stages * self.stage_bytes())
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "mma {}x{}", self.rows, self.columns)
    }
}
