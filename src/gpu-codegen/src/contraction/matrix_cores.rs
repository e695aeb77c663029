//! Tilings of the kernel for AMD's matrix cores.

use std::fmt;

use super::{Contraction, Left};
use crate::source::template;
use crate::{Launch, Slot};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tiling {
    rows: usize,
    columns: usize,
    /// How many of the four waves lie side by side.
    waves_across: usize,
}

impl Tiling {
    pub fn simplest(contraction: &Contraction) -> Self {
        Self { rows: 64, columns: if contraction.n <= 32 { 32 } else { 64 }, waves_across: 1 }
    }

    pub fn all(contraction: &Contraction) -> Vec<Self> {
        if contraction.problem.varies() {
            return vec![Self::simplest(contraction)];
        }
        let all =
            [(128, 128, 2), (128, 64, 1), (128, 32, 1), (64, 128, 2), (64, 64, 1), (64, 32, 1), (32, 64, 2)];
        let all = all.map(|(rows, columns, waves_across)| Self { rows, columns, waves_across });
        // Waves of 32 lanes have too few registers for the largest tile.
        let most = contraction.architecture.wave() * 256;
        let fits = |tiling: &Self| {
            tiling.columns <= contraction.right.padded_columns() && tiling.rows * tiling.columns <= most
        };
        all.into_iter().filter(fits).collect()
    }

    /// The busiest compute unit's products, plus loads that weigh more in a small tile. It has been fitted to no device.
    pub fn cost(&self, contraction: &Contraction) -> usize {
        let rounds =
            contraction.tiles(self.rows, self.columns).div_ceil(contraction.architecture.multiprocessors);
        rounds * (self.rows * self.columns + 64 * (self.rows + self.columns))
    }

    pub fn launch(&self, contraction: &Contraction, left: &Left, right: Slot) -> Option<Launch> {
        let mut source = contraction.product_source("contraction_matrix_cores", left, right)?;
        source.sizes(&[("TILE_M", self.rows), ("TILE_N", self.columns)]);
        source.sizes(&[("WAVES_M", 4 / self.waves_across), ("WAVES_N", self.waves_across)]);
        source.line(template!("contraction/gather_run.cuh"));
        source.line(template!("hip/matrix_cores.cuh"));
        source.line(template!("hip/contraction_matrix_cores.cu"));
        source.launch(contraction.tiles(self.rows, self.columns), 4 * contraction.architecture.wave(), 0)
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "matrix_cores {}x{}", self.rows, self.columns)
    }
}
