//! Tilings of the kernel for AMD's matrix and dot instructions.

use std::fmt;

use super::{Contraction, Left};
use crate::amd::Family;
use crate::source::template;
use crate::{Launch, Slot};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tiling {
    family: Family,
    rows: usize,
    columns: usize,
    /// How many waves lie one below the other, and how many side by side.
    waves: [usize; 2],
}

impl Tiling {
    pub fn simplest(contraction: &Contraction, family: Family) -> Self {
        let (columns, waves) = if contraction.n <= 32 { (32, [4, 1]) } else { (64, [2, 2]) };
        Self { family, rows: 64, columns, waves }
    }

    pub fn all(contraction: &Contraction, family: Family) -> Vec<Self> {
        if contraction.problem.varies() {
            return vec![Self::simplest(contraction, family)];
        }
        // A lane holds at most 64 sums, so the largest tile takes eight waves where they are narrow.
        let largest = if contraction.architecture.wave() == 64 { [2, 2] } else { [4, 2] };
        let all = [
            (128, 128, largest),
            (128, 64, [2, 2]),
            (128, 32, [4, 1]),
            (64, 128, [2, 2]),
            (64, 64, [2, 2]),
            (64, 32, [4, 1]),
            (32, 64, [2, 2]),
        ];
        let all = all.map(|(rows, columns, waves)| Self { family, rows, columns, waves });
        all.into_iter().filter(|tiling| tiling.columns <= contraction.right.padded_columns()).collect()
    }

    /// The busiest compute unit's products, plus loads that weigh more in a small tile. It has been fitted to no device.
    pub fn cost(&self, contraction: &Contraction) -> usize {
        let rounds =
            contraction.tiles(self.rows, self.columns).div_ceil(contraction.architecture.multiprocessors);
        rounds * (self.rows * self.columns + 64 * (self.rows + self.columns))
    }

    pub fn launch(&self, contraction: &Contraction, left: &Left, right: Slot) -> Option<Launch> {
        let [down, across] = self.waves;
        let mut source = contraction.product_source("contraction_matrix_cores", left, right)?;
        source.sizes(&[("TILE_M", self.rows), ("TILE_N", self.columns)]);
        source.sizes(&[("WAVES_M", down), ("WAVES_N", across)]);
        source.line(template!("contraction/gather_run.cuh"));
        source.wave_products(self.family);
        source.line(template!("hip/contraction_matrix_cores.cu"));
        let threads = down * across * contraction.architecture.wave();
        source.launch(contraction.tiles(self.rows, self.columns), threads, 0)
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}x{}", self.family.kernel_name(), self.rows, self.columns)
    }
}
