//! Attention for few queries, with the keys split among blocks.

use migraphx_ir::DType;

use super::Heads;
use crate::source::{Pointer, Source, template};
use crate::{Slot, Solution};

pub(super) const LABEL: &str = "attention_split_keys";
/// Each query reads the keys for itself, so more are better served by tiles.
const MOST_QUERIES: usize = 4;
const THREADS: usize = 256;
/// The most heads that a thread has registers for.
const MOST_ROWS: usize = 4;
const MOST_SPLITS: usize = 32;

impl Heads<'_> {
    pub(super) fn can_split_keys(&self) -> bool {
        self.queries <= MOST_QUERIES
            && self.depth.max(self.value_depth) <= 256
            && self.problem.output.dtype != DType::F64
            && self.is_aligned(8)
    }

    /// The one kernel writes the caches too, if there are any.
    pub(super) fn split_keys(&self) -> Option<Solution> {
        let lanes = (self.depth.max(self.value_depth) / 8).next_power_of_two();
        let (teams, most_blocks) = (THREADS / lanes, 2 * self.architecture.multiprocessors);
        let tiles_of = |rows: usize| self.count / self.group() * self.group().div_ceil(rows) * self.queries;
        // Heads share a block only once there are enough of them to fill the device.
        let most_rows = [1, 2].into_iter().find(|&rows| tiles_of(rows) <= most_blocks).unwrap_or(MOST_ROWS);
        let rows = self.group().div_ceil(self.group().div_ceil(most_rows));
        let (tiles, at_once) = (tiles_of(rows), teams * 8 / self.problem.output.dtype.size());
        let wanted = (most_blocks / tiles).min(self.keys.div_ceil(at_once));
        let splits = wanted.clamp(1, MOST_SPLITS);
        let partials = Pointer::new("partials", "float", Slot::Workspace(0));
        let divided = |mut source: Source| {
            source.sizes(&[("LANES", lanes), ("TEAMS", teams), ("AT_ONCE", at_once), ("ROWS", rows)]);
            source.varying(&[("SPLITS", splits)]);
            source.line(template!("attention/partials.cuh"));
            source
        };
        let mut first = divided(self.writing_source("attention_split_keys", THREADS, partials.clone())?);
        first.line(template!("attention/split_keys.cu"));
        let mut second = divided(self.source("merge_splits", "", &[partials])?);
        second.sizes(&[("THREADS", 64)]);
        second.line(template!("attention/merge_splits.cu"));

        let mut solution = Solution::single(LABEL, first.launch(tiles * splits, THREADS, 0)?);
        let merging = second.launch((self.count * self.queries * self.value_depth).div_ceil(64), 64, 0)?;
        if splits > 1 {
            solution.launches.push(merging);
            solution.workspace =
                self.count * self.queries * splits * (self.value_depth + 2) * size_of::<f32>();
        } else if self.problem.varies() {
            solution.spare_launches.push(merging);
        }
        Some(solution)
    }
}
