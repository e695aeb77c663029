//! Attention of fixed lengths on Hopper, with its softmax overlapped with its products.

use std::fmt;

use migraphx_ir::Layout;

use super::{Heads, Named, row_access};
use crate::source::wgmma::Wgmma;
use crate::source::{Pointer, Source, emit, is_narrow, template};
use crate::{Launch, Slot, Solution, TensorMap, TensorMapMode};

const PRODUCER_REGISTERS: usize = 32;
/// Room for the barriers, and for the list of the blocks of keys that a tile visits.
const OTHER_BYTES: usize = 1024;
const MOST_LISTED_BLOCKS: usize = 384;
/// Shorter attention takes less time than surveying its mask would save.
const LEAST_SKIPPING: usize = 1024;
const SURVEY_THREADS: usize = 256;
/// The size of each record of `survey.cuh`.
const RECORD_BYTES: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tiling {
    /// The warpgroups, of 64 queries each. A lone one shares its multiprocessor with a second block.
    consumers: usize,
    /// The keys in a block.
    keys: usize,
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "attention_pipelined {}x{}", self.queries(), self.keys)
    }
}

/// The length and stride of `axis`, of which TMA sees one element if it only repeats.
fn distinct(layout: &Layout, axis: usize) -> (usize, usize) {
    (if layout.strides[axis] == 0 { 1 } else { layout.lens[axis] }, layout.strides[axis])
}

impl Tiling {
    fn queries(&self) -> usize {
        self.consumers * 64
    }

    fn resident(&self) -> usize {
        if self.consumers == 1 { 2 } else { 1 }
    }

    /// Those of a consumer's thread.
    fn registers(&self) -> usize {
        [168, 232, 160][self.consumers - 1]
    }
}

impl Heads<'_> {
    /// Whether it is worth finding the blocks of keys that the mask hides: it is long, and all heads share a whole matrix.
    pub(super) fn skips_hidden_blocks(&self) -> bool {
        let terms = || ["bias", "mask"].into_iter().filter_map(|name| self.operand(name));
        self.queries.min(self.keys) >= LEAST_SKIPPING
            && terms().any(|term| distinct(&term.layout, 2).0 > 1)
            && terms().all(|term| distinct(&term.layout, 1).0 == 1 && row_access(term, 8).whole)
    }

    pub(super) fn pipelined_tilings(&self) -> Vec<Tiling> {
        let has_rows =
            |name: &str| self.operand(name).is_some_and(|x| distinct(&x.layout, 2).0 == x.layout.lens[2]);
        let suits = self.architecture.is_hopper()
            && is_narrow(self.problem.output.dtype)
            && !self.has_open_lengths()
            && self.is_aligned(8)
            && self.depth.max(self.value_depth) <= 256
            && ["q", "k", "v"].into_iter().all(has_rows)
            && self.operand("lengths").is_none()
            && self.operand("bias").is_none_or(|bias| row_access(bias, 8).whole)
            // A mask is read slowly, which is fine only for the few blocks that its edge crosses.
            && (self.operand("mask").is_none() || self.skips_hidden_blocks());
        if !suits {
            return Vec::new();
        }
        let mut all = Vec::new();
        for most_keys in [64, 96, 128] {
            let even = self.keys.div_ceil(self.keys.div_ceil(most_keys)).next_multiple_of(16);
            let keys = if self.skips_hidden_blocks() { most_keys / 64 * 64 } else { even };
            let counts = (1..=3).filter(|consumers| (consumers - 1) * 64 < self.queries);
            all.extend(counts.map(|consumers| Tiling { consumers, keys }));
        }
        all.retain(|tiling| {
            tiling.keys * 3 / 4 + self.value_depth / 2 + 54 <= tiling.registers()
                && self.stages(*tiling).is_some()
                && !(self.skips_hidden_blocks() && self.keys.div_ceil(tiling.keys) > MOST_LISTED_BLOCKS)
        });
        all.sort_by_key(|&tiling| (self.pipelined_cost(tiling), tiling.consumers, tiling.keys));
        all.dedup();
        all
    }

    fn pipelined_tiles(&self, tiling: Tiling) -> usize {
        self.count * self.queries.div_ceil(tiling.queries())
    }

    fn pipelined_blocks(&self, tiling: Tiling) -> usize {
        let places = self.architecture.multiprocessors * tiling.resident();
        self.pipelined_tiles(tiling).min(if self.skips_hidden_blocks() { usize::MAX } else { places })
    }

    /// A guess at the cycles taken on the busiest multiprocessor.
    fn pipelined_cost(&self, tiling: Tiling) -> usize {
        let tiles = self.pipelined_tiles(tiling).div_ceil(self.architecture.multiprocessors);
        let features = self.depth.next_multiple_of(16) + self.value_depth;
        // Exponentials take as long as the products of 128 features, and mostly hide behind them.
        let work = tiling.keys * (features.max(128) + features.min(128) / 3) / 32 + 100;
        let copies = tiling.keys * features / 16;
        // A third warpgroup fills more of the gaps.
        let block = ([10, 20, 26][tiling.consumers - 1] * work / 10).max(copies);
        tiles * (self.keys.div_ceil(tiling.keys) * block + 1200 / tiling.resident())
    }

    /// The rows of the bias that a tile fetches.
    fn bias_rows(&self, tiling: Tiling) -> usize {
        self.operand("bias")
            .map_or(0, |bias| if distinct(&bias.layout, 2).0 > 1 { tiling.queries() } else { 1 })
    }

    /// The bytes of a stage of keys, values and bias, and of one of queries.
    fn stage_bytes(&self, tiling: Tiling) -> [usize; 2] {
        let panels = [self.depth, self.value_depth].map(|depth| depth.div_ceil(64));
        let bias_rows = tiling.keys.div_ceil(64) * self.bias_rows(tiling).next_multiple_of(8);
        [
            ((panels[0] + panels[1]) * tiling.keys + bias_rows) * 128,
            panels[0].max(panels[1]) * tiling.queries() * 128,
        ]
    }

    /// How many of each there are.
    fn stages(&self, tiling: Tiling) -> Option<[usize; 2]> {
        let [bytes, query_bytes] = self.stage_bytes(tiling);
        let room = self.architecture.shared_bytes_each(tiling.resident()) - OTHER_BYTES;
        let repeats = self.pipelined_tiles(tiling) > self.pipelined_blocks(tiling);
        let query_stages = if repeats && 2 * (bytes + query_bytes) <= room { 2 } else { 1 };
        let useful = if repeats { 4 } else { self.keys.div_ceil(tiling.keys).clamp(2, 4) };
        let stages = (room.checked_sub(query_stages * query_bytes)? / bytes).min(useful);
        (stages >= 2).then_some([stages, query_stages])
    }

    /// Gives the description of the operand `name` for TMA, and defines the function that finds a head in it.
    fn tensor_map(&self, source: &mut Source, name: &str, rows: usize) -> Option<TensorMap> {
        let Named { operand, slot, .. } = self.operands.iter().find(|named| named.name == name)?;
        let (layout, heads) = (&operand.layout, self.operands[0].operand.layout.lens[1]);
        let outer = [2, 1, 0].map(|axis| distinct(layout, axis));
        let (sharing, batches) = (heads / outer[1].0, outer[2].0);
        emit!(
            source,
            "DEVICE int2 {name}_place(u32 head) {{ return make_int2(head % {heads} / {sharing}, head / {heads} % {batches}); }}"
        );
        TensorMap::new(*slot, 2, layout.lens[3], &outer, rows, TensorMapMode::Tiles { height: 1 })
    }

    pub(super) fn pipelined(&self, tiling: Tiling) -> Option<Solution> {
        let (skips, dtype) = (self.skips_hidden_blocks(), self.problem.output.dtype);
        let mut terms = ["bias", "mask"].into_iter().filter_map(|name| self.operand(name));
        let batches = if terms.any(|term| distinct(&term.layout, 0).0 > 1) {
            self.problem.output.layout.lens[0]
        } else {
            1
        };
        let term_records =
            batches * self.queries.div_ceil(tiling.queries()) * self.keys.div_ceil(tiling.keys);
        let records = term_records + self.count * self.queries.max(self.keys).div_ceil(tiling.keys);
        let survey = [
            Pointer::new("terms", "float", Slot::Workspace(0)),
            Pointer::new("magnitudes", "float", Slot::Workspace(term_records * RECORD_BYTES)),
        ];
        let open = |name: &'static str, threads: usize| {
            let mut source = self.source(name, "", if skips { &survey } else { &[] })?;
            source.sizes(&[
                ("THREADS", threads),
                ("TILE_QUERIES", tiling.queries()),
                ("BLOCK_KEYS", tiling.keys),
            ]);
            if skips {
                source.sizes(&[("BATCH_HEADS", self.count / batches)]);
                source.line(template!("attention/survey.cuh"));
            }
            Some(source)
        };
        let mut solution = Solution { label: tiling.to_string(), ..Solution::default() };
        if skips {
            let mut source = open("survey_attention", SURVEY_THREADS)?;
            source.line(template!("attention/survey.cu"));
            solution.launches.push(source.launch(records, SURVEY_THREADS, 0)?);
            solution.workspace = records * RECORD_BYTES;
        }

        let threads = tiling.consumers * 128 + if tiling.consumers > 1 { 128 } else { 32 };
        let ([stages, query_stages], [bytes, query_bytes]) = (self.stages(tiling)?, self.stage_bytes(tiling));
        let mut source = open("attention_pipelined", threads)?;
        source.sizes(&[
            ("CONSUMERS", tiling.consumers),
            ("RESIDENT_BLOCKS", tiling.resident()),
            ("BLOCKS", self.pipelined_blocks(tiling)),
            ("STAGES", stages),
            ("QUERY_STAGES", query_stages),
            ("BIAS_ROWS", self.bias_rows(tiling)),
            ("WIDTH", 8),
            ("PRODUCER_REGISTERS", PRODUCER_REGISTERS),
            ("CONSUMER_REGISTERS", tiling.registers()),
        ]);
        emit!(source, "#define SKIPS {}", u8::from(skips));
        let fetched = [
            ("q", tiling.queries()),
            ("k", tiling.keys),
            ("v", tiling.keys),
            ("bias", self.bias_rows(tiling)),
        ];
        let maps = fetched
            .into_iter()
            .filter(|&(_, rows)| rows > 0)
            .map(|(name, rows)| self.tensor_map(&mut source, name, rows));
        let maps = maps.collect::<Option<_>>()?;
        let scoring = Wgmma {
            factors: [dtype; 2],
            columns: tiling.keys,
            left_in_registers: false,
            right_is_transposed: false,
        };
        scoring.write(&mut source, "multiply_keys")?;
        self.write_mixing(&mut source)?;
        source.line(template!("cuda/warp_matrix.cuh"));
        source.line(template!("cuda/hopper.cuh"));
        source.line(template!("cuda/attention/online_softmax.cuh"));
        source.line(template!("cuda/attention/pipelined.cu"));
        let shared_bytes = stages * bytes + query_stages * query_bytes + OTHER_BYTES;
        solution
            .launches
            .push(Launch { maps, ..source.launch(self.pipelined_blocks(tiling), threads, shared_bytes)? });
        Some(solution)
    }

    /// Defines `multiply_values`, the warpgroup's product of weights and values.
    pub(super) fn write_mixing(&self, source: &mut Source) -> Option<()> {
        let factors = [self.problem.output.dtype; 2];
        Wgmma { factors, columns: self.value_depth, left_in_registers: true, right_is_transposed: true }
            .write(source, "multiply_values")
    }
}
