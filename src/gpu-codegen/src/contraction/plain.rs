//! Tilings of the kernel that uses no tensor cores.

use std::fmt;

use super::Contraction;
use crate::source::template;
use crate::{Launch, Slot};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tiling {
    rows: usize,
    columns: usize,
    /// A thread sums this many rows by eight columns.
    thread_rows: usize,
}

impl Tiling {
    pub const SIMPLEST: Self = Self { rows: 32, columns: 32, thread_rows: 1 };

    pub fn ranked(contraction: &Contraction) -> Vec<Self> {
        let mut all = Vec::from(
            [(128, 128, 8), (128, 64, 8), (64, 64, 4), (32, 64, 2), (64, 32, 2), (32, 32, 1), (128, 8, 1)]
                .map(|(rows, columns, thread_rows)| Self { rows, columns, thread_rows }),
        );
        all.retain(|tiling| tiling.thread_rows <= 4 || contraction.problem.inputs[0].dtype.size() == 4);
        all.retain(|tiling| !contraction.problem.varies() || (tiling.rows, tiling.columns) == (64, 64));
        // The busiest multiprocessor's products, plus loads that weigh more in a small tile.
        all.sort_by_key(|Self { rows, columns, .. }| {
            let rounds =
                contraction.tiles(*rows, *columns).div_ceil(contraction.architecture.multiprocessors);
            rounds * (rows * columns + 32 * (rows + columns))
        });
        all
    }

    pub fn launch(&self, contraction: &Contraction) -> Option<Launch> {
        let left = &contraction.left;
        let mut source = contraction.product_source("contraction_plain", left, Slot::Input(1))?;

        source.sizes(&[("TILE_M", self.rows), ("TILE_N", self.columns), ("THREAD_ROWS", self.thread_rows)]);
        source.flags(&[
            ("A_ALONG_K", left.is_contiguous_along_k()),
            ("B_ALONG_K", contraction.right.is_contiguous_along_k()),
        ]);
        contraction.write_right_reader(&mut source);
        source.line(template!("contraction/plain.cu"));
        source.launch(
            contraction.tiles(self.rows, self.columns),
            self.rows / self.thread_rows * self.columns / 8,
            0,
        )
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "plain {}x{}", self.rows, self.columns)
    }
}
