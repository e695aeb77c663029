//! How the threads of a reduction share its rows.

use crate::Architecture;

/// One multiprocessor reads this much in about the time of a launch, so a block with less is not worth splitting.
const SPLIT_BYTES: usize = 128 << 10;
const SPLIT_THREADS: usize = 512;
/// The fewest runs that a thread of a split row takes.
const SPLIT_ITEMS: usize = 2;

/// Runs of `width` lie along the reduced axes if `along_row`, else across rows.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Division {
    pub along_row: bool,
    pub width: usize,
    /// The runs that one row's lanes walk.
    pub steps: usize,
    pub rows: usize,
    /// The threads of one block that share a row.
    pub lanes: usize,
    pub rows_per_block: usize,
    /// The blocks that share a row.
    pub parts: usize,
}

impl Division {
    pub fn new(
        along_row: bool,
        width: usize,
        rows: usize,
        steps: usize,
        architecture: &Architecture,
    ) -> Self {
        let most = steps.next_power_of_two();
        let (lanes, rows_per_block);
        if along_row {
            // A single warp needs no barrier, so more are used only for long rows.
            lanes = most.min(architecture.wave()).max((most / 4).min(1024));
            let spread = (rows / architecture.multiprocessors).max(1).next_power_of_two();
            rows_per_block = (128 / lanes).min(spread).max(architecture.wave() / lanes).max(1);
        } else {
            let wanted = (architecture.multiprocessors * 512 / rows).max(1).next_power_of_two();
            lanes = wanted.min(most.div_ceil(2)).min(128);
            rows_per_block = (128 / lanes).clamp(4, 32).max(architecture.wave() / lanes);
        }
        Self { along_row, width, steps, rows, lanes, rows_per_block, parts: 1 }
    }

    /// With several blocks to a row, if there are too few long rows to fill the device.
    ///
    /// Elements have `size` bytes, and `neighbours` rows lie side by side.
    pub fn split(&self, size: usize, neighbours: usize, architecture: &Architecture) -> Option<Self> {
        let block_bytes = self.rows_per_block.min(self.rows) * self.steps * self.width * size;
        (self.row_blocks() < architecture.multiprocessors && block_bytes >= SPLIT_BYTES).then_some(())?;
        let rows_per_block = if self.along_row { 1 } else { neighbours.next_power_of_two().min(16) };
        let whole = Self { lanes: SPLIT_THREADS / rows_per_block, rows_per_block, ..*self };
        let parts = (2 * architecture.multiprocessors / whole.row_blocks()).min(whole.items() / SPLIT_ITEMS);
        (parts > 1).then_some(Self { parts, ..whole })
    }

    pub fn items(&self) -> usize {
        self.steps.div_ceil(self.lanes * self.parts)
    }

    pub fn threads(&self) -> usize {
        self.lanes * self.rows_per_block
    }

    /// The blocks that take one part of every row.
    pub fn row_blocks(&self) -> usize {
        self.rows.div_ceil(self.rows_per_block)
    }

    /// The results that a thread holds for each reduction.
    pub fn kept(&self) -> usize {
        if self.along_row { 1 } else { self.width }
    }

    pub fn label(&self) -> String {
        if self.parts > 1 { "reduce split" } else { "reduce" }.into()
    }
}
