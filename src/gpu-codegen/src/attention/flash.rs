//! FlashAttention: on tensor cores where heads are aligned, and plainly otherwise.

use migraphx_ir::DType;

use super::{Heads, row_access};
use crate::Launch;
use crate::amd::Family;
use crate::source::wgmma::Wgmma;
use crate::source::{emit, is_narrow, template};

/// Each of `warps` takes `bands` of 16 queries, and `resident` blocks share a multiprocessor.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tiling {
    warps: usize,
    bands: usize,
    resident: usize,
    /// Whether four warps multiply as one, which Hopper can do for heads in multiples of 64.
    warpgroups: bool,
}

/// How a block's copies run ahead of its products, in blocks of 64 keys.
struct Pipeline {
    stages: usize,
    lead: usize,
    /// With fewer blocks than tiles, each takes several in turn.
    blocks: usize,
    shared_bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kernel {
    Plain,
    TensorCores(Tiling),
    /// Floats as 3xTF32, with this many warps of 16 queries each.
    Tf32(usize),
    /// AMD's, with this many waves of 16 queries each.
    MatrixCores(Family, usize),
}

impl Kernel {
    pub fn label(&self) -> String {
        match *self {
            Self::Plain => "attention_plain".into(),
            Self::TensorCores(Tiling { warps, bands, resident, warpgroups }) => {
                let kind = if warpgroups { "attention_wgmma" } else { "attention_mma" };
                format!("{kind} {warps}x{} resident={resident}", bands * 16)
            }
            Self::Tf32(warps) => format!("attention_3xtf32 {warps}x16"),
            Self::MatrixCores(family, waves) => format!("attention_{} {waves}x16", family.kernel_name()),
        }
    }
}

impl Heads<'_> {
    /// The kernels on tensor or matrix cores that can be used, most promising first.
    pub(super) fn tiled_kernels(&self) -> Vec<Kernel> {
        let (dtype, widest) = (self.problem.output.dtype, self.depth.max(self.value_depth));
        if dtype == DType::F32
            && self.architecture.has_tf32()
            && self.problem.fast_math
            && self.is_aligned(8)
            && widest <= 128
        {
            return self.warp_counts().map(Kernel::Tf32).collect();
        }
        if !(is_narrow(dtype)
            && self.architecture.has_cores_for(dtype)
            && self.is_aligned(4)
            && widest <= 256)
        {
            return Vec::new();
        }
        match self.architecture.amd_family() {
            None => self.tilings().into_iter().map(Kernel::TensorCores).collect(),
            Some(family) => self.warp_counts().map(|waves| Kernel::MatrixCores(family, waves)).collect(),
        }
    }

    /// For the kernels in which a warp takes 16 queries.
    fn warp_counts(&self) -> impl Iterator<Item = usize> {
        let is_useful =
            |&warps: &usize| if self.has_open_lengths() { warps == 4 } else { warps / 2 * 16 < self.queries };
        [4, 8, 2, 1].into_iter().filter(is_useful)
    }

    fn tilings(&self) -> Vec<Tiling> {
        let mut all = Vec::new();
        for bands in [1, 2] {
            // As few warps as cover the queries in the same number of tiles.
            let needed = self.queries.div_ceil(16 * bands);
            let mut counts = Vec::from([1, 2, 4, 8, 16].map(|most| needed.div_ceil(needed.div_ceil(most))));
            counts.dedup();
            all.extend(counts.into_iter().flat_map(|warps| {
                (1..=4).map(move |resident| Tiling { warps, bands, resident, warpgroups: false })
            }));
        }
        if self.architecture.is_hopper() && (self.depth | self.value_depth).is_multiple_of(64) {
            let counts = [4, 8, 12, 16].into_iter().filter(|warps| (warps - 4) * 16 < self.queries);
            all.extend(counts.flat_map(|warps| {
                (1..=4).map(move |resident| Tiling { warps, bands: 1, resident, warpgroups: true })
            }));
        }
        if self.has_open_lengths() {
            // One kernel for all sizes. The sizes take registers, which the widest heads cannot spare.
            let warpgroups = all.iter().any(|tiling| tiling.warpgroups) && self.value_depth <= 192;
            let shapes = [(4, 3), (4, 2), (4, 1), (2, 1)];
            all = Vec::from(shapes.map(|(warps, resident)| Tiling { warps, bands: 1, resident, warpgroups }));
        }
        all.retain(|tiling| {
            let registers = (512 / (tiling.warps * tiling.resident).div_ceil(4)).min(255);
            let needed = 40 + tiling.bands * (32 + self.depth / 4 + self.value_depth / 2);
            let is_needed = self.has_open_lengths()
                || (tiling.resident - 1) * self.architecture.multiprocessors < self.tiles(*tiling);
            let is_small = (tiling.bands, tiling.resident) == (1, 1) && tiling.warps <= 8;
            let copies_a_row =
                self.is_aligned(8) || self.depth.max(self.value_depth) <= tiling.warps * 32 * 4;
            (needed <= registers || is_small) && copies_a_row && is_needed && self.pipeline(*tiling).is_some()
        });
        if self.has_open_lengths() {
            all.truncate(1);
        }
        all.sort_by_key(|&tiling| self.cost(tiling));
        all
    }

    fn tiles(&self, tiling: Tiling) -> usize {
        self.count * self.queries.div_ceil(tiling.warps * tiling.bands * 16)
    }

    fn blocks(&self, tiling: Tiling) -> usize {
        if self.cached.is_some() {
            return self.tiles(tiling);
        }
        self.tiles(tiling).min(self.architecture.multiprocessors * tiling.resident)
    }

    fn pipeline(&self, tiling: Tiling) -> Option<Pipeline> {
        let pitch = self.depth.max(self.value_depth).next_multiple_of(16) * 2 + 16;
        let (key_blocks, repeats) = if self.has_open_lengths() {
            (1, true)
        } else {
            (self.keys.div_ceil(64), self.tiles(tiling) > self.blocks(tiling))
        };
        let pipeline = |stages: usize, lead: usize, repeats: bool| {
            // A block that takes several tiles fetches the next one's queries while it works.
            let query_rows = tiling.warps * tiling.bands * 16 * (1 + usize::from(repeats));
            let blocks = if repeats { self.blocks(tiling) } else { self.tiles(tiling) };
            Pipeline { stages, lead, blocks, shared_bytes: (query_rows + stages * 128) * pitch }
        };
        let leads = (1..=key_blocks.min(4)).rev();
        let mut pipelines = Vec::from_iter(
            leads.map(|lead| pipeline(lead + usize::from(repeats || lead < key_blocks), lead, repeats)),
        );
        // Where the card cannot hold two stages and two tiles of 64 queries, a block takes one tile, and then one stage.
        if tiling.resident == 1 && (2 * 128 + 2 * 64) * pitch > self.architecture.shared_bytes {
            pipelines.extend([pipeline(2, 1, false), pipeline(1, 0, false)]);
        }
        pipelines
            .into_iter()
            .find(|pipeline| pipeline.shared_bytes <= self.architecture.shared_bytes_each(tiling.resident))
    }

    /// A guess at the cycles for each block of keys on the busiest multiprocessor: copies, products, and the
    /// latency that too few warps leave exposed.
    fn cost(&self, tiling: Tiling) -> usize {
        let (tiles, Tiling { warps, bands, .. }) = (self.tiles(tiling), tiling);
        let (each, rounds) =
            (tiles.div_ceil(self.architecture.multiprocessors), tiles.div_ceil(self.blocks(tiling)));
        let is_overlapped = self.pipeline(tiling).is_some_and(|pipeline| pipeline.lead > 0);
        each * (if is_overlapped { 250 } else { 750 })
            + (each * warps).div_ceil(4) * (if tiling.warpgroups { 400 } else { 150 + 400 * bands })
            + rounds * (400 + 400 / warps)
    }

    pub(super) fn tiled(&self, kernel: Kernel) -> Option<Launch> {
        let mut source = self.source("attention", "", &[])?;
        let [bias, mask] = ["bias", "mask"].map(|name| self.operand(name));
        let wave = self.architecture.wave();
        source.sizes(&[("WIDTH", if self.is_aligned(8) { 8 } else { 4 })]);
        match kernel {
            Kernel::TensorCores(tiling @ Tiling { warps, bands, resident, warpgroups }) => {
                let Pipeline { stages, lead, blocks, shared_bytes } = self.pipeline(tiling)?;
                source.sizes(&[("WARPS", warps), ("BANDS", bands), ("STAGES", stages), ("LEAD", lead)]);
                let rest = if self.problem.varies() { 64 } else { self.keys % 64 };
                source.sizes(&[("RESIDENT_BLOCKS", resident), ("MOST_LEFT_OVER", rest)]);
                // Looking costs each block of keys a wait, which a long causal mask repays with half of the products.
                let is_long = self.queries.min(self.keys) >= 512 && !self.has_open_lengths();
                let varies_by_row = [bias, mask].into_iter().flatten().any(|x| x.layout.strides[2] > 0);
                source.flags(&[
                    ("SKIPS_HIDDEN", is_long && varies_by_row),
                    ("BIAS_ALIGNED", bias.is_some_and(|bias| row_access(bias, 8).whole)),
                    ("MASK_ALIGNED", mask.is_some_and(|mask| row_access(mask, 8).whole)),
                ]);
                source.varying(&[("BLOCKS", blocks)]);
                source.line(template!("cuda/warp_matrix.cuh"));
                emit!(source, "#define WARPGROUPS {}", u8::from(warpgroups));
                if warpgroups {
                    let factors = [self.problem.output.dtype; 2];
                    Wgmma { factors, columns: 64, left_in_registers: true, right_is_transposed: false }
                        .write(&mut source, "multiply_keys")?;
                    self.write_mixing(&mut source)?;
                    source.line(template!("cuda/hopper.cuh"));
                }
                source.line(template!("cuda/attention/online_softmax.cuh"));
                source.line(template!("cuda/attention/mma.cu"));
                source.launch(blocks, warps * wave, shared_bytes)
            }
            Kernel::Tf32(warps) => {
                source.sizes(&[("WARPS", warps)]);
                source.line(template!("cuda/warp_matrix.cuh"));
                source.line(template!("cuda/tf32.cuh"));
                source.line(template!("attention/recompute.cuh"));
                source.line(template!("cuda/attention/tf32.cu"));
                let pitches = (self.depth.div_ceil(16) | 1) * 16 + self.value_depth.next_multiple_of(32) + 4;
                let shared_bytes = 2 * 32 * pitches * size_of::<f32>();
                source.launch(self.count * self.queries.div_ceil(warps * 16), warps * wave, shared_bytes)
            }
            Kernel::MatrixCores(family, waves) => {
                source.sizes(&[("WARPS", waves)]);
                source.alias("Sum", DType::F32)?;
                source.wave_products(family);
                source.line(template!("hip/attention_matrix_cores.cu"));
                source.launch(self.count * self.queries.div_ceil(waves * 16), waves * wave, 0)
            }
            Kernel::Plain => {
                let rows = if self.value_depth <= 256 { 4 } else { 1 };
                source.sizes(&[("WARPS", 4), ("ROWS", rows)]);
                source.line(template!("attention/plain.cu"));
                source.launch(self.count * self.queries.div_ceil(4 * rows), 4 * wave, 0)
            }
        }
    }
}
