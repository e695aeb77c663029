//! Attention: on tensor cores where heads are aligned 16-bit floats, and plainly otherwise.

use migraphx_ir::op::{Attention, AttentionInputs};

use crate::source::access::Access;
use crate::source::{NARROW_INDEX_LIMIT, Source, axes, emit, is_narrow, offset, template};
use crate::{Architecture, Dialect, Operand, Problem, Slot, Solution, Wanted};

/// Each of `warps` takes `bands` of 16 queries, and `resident` blocks share a multiprocessor.
#[derive(Clone, Copy, PartialEq)]
struct Tiling {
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
    shared_bytes: usize,
}

struct Heads<'a> {
    problem: &'a Problem,
    op: &'a Attention,
    architecture: &'a Architecture,
    count: usize,
    queries: usize,
    keys: usize,
    depth: usize,
    value_depth: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    Plain,
    TensorCores(Tiling),
    /// AMD's, with this many waves of 16 queries each.
    MatrixCores(usize),
}

impl Kernel {
    fn label(&self) -> String {
        match *self {
            Self::Plain => "attention_plain".into(),
            Self::TensorCores(Tiling { warps, bands, resident, warpgroups }) => {
                let kind = if warpgroups { "attention_wgmma" } else { "attention_mma" };
                format!("{kind} {warps}x{} resident={resident}", bands * 16)
            }
            Self::MatrixCores(waves) => format!("attention_matrix_cores {waves}x16"),
        }
    }
}

/// The access to runs of `width` along the last axis.
fn row_access(operand: &Operand, width: usize) -> Access {
    Access::new(operand, width, operand.layout.strides[3], &[&axes(&operand.layout, 0..3)])
        .within(operand.layout.lens[3])
}

pub(crate) fn solve(
    problem: &Problem,
    op: &Attention,
    architecture: &Architecture,
    wanted: Wanted,
) -> Option<Vec<Solution>> {
    let (q, v) = (&problem.inputs[0].layout.lens, &problem.inputs[2].layout.lens);
    let heads = Heads {
        problem,
        op,
        architecture,
        count: q[0] * q[1],
        queries: q[2],
        keys: v[2],
        depth: q[3],
        value_depth: v[3],
    };
    if problem.output.dtype.size() < 2
        || !(op.scale * op.query_scale).is_finite()
        || heads.count * heads.queries >= NARROW_INDEX_LIMIT
        || heads.value_depth > 2048
    {
        return None;
    }
    let aligned =
        problem.inputs[..3].iter().chain([&problem.output]).all(|operand| row_access(operand, 8).whole);
    let widest = heads.depth.max(heads.value_depth);
    let dtype = problem.output.dtype;
    let ranked = match architecture.dialect {
        _ if !(is_narrow(dtype) && architecture.has_cores_for(dtype) && aligned && widest <= 256) => {
            Vec::new()
        }
        Dialect::Cuda => heads.tilings().into_iter().map(Kernel::TensorCores).collect(),
        Dialect::Hip { .. } if problem.varies() => vec![Kernel::MatrixCores(4)],
        Dialect::Hip { .. } => {
            let has_work = |waves: &usize| waves / 2 * 16 < heads.queries;
            [4, 8, 2, 1].into_iter().filter(has_work).map(Kernel::MatrixCores).collect()
        }
    };
    wanted
        .shortlist(ranked, Kernel::Plain, Kernel::label)
        .into_iter()
        .map(|kernel| heads.solution(kernel))
        .collect()
}

impl Heads<'_> {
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
        if self.problem.varies() {
            // One kernel for all sizes. The sizes take registers, which the widest heads cannot spare.
            let warpgroups = all.iter().any(|tiling| tiling.warpgroups) && self.value_depth <= 192;
            all = Vec::from([3, 2, 1].map(|resident| Tiling { warps: 4, bands: 1, resident, warpgroups }));
        }
        all.retain(|tiling| {
            let registers = (512 / (tiling.warps * tiling.resident).div_ceil(4)).min(255);
            let needed = 40 + tiling.bands * (32 + self.depth / 4 + self.value_depth / 2);
            let is_needed = self.problem.varies()
                || (tiling.resident - 1) * self.architecture.multiprocessors < self.tiles(*tiling);
            let is_small = (tiling.bands, tiling.resident) == (1, 1) && tiling.warps <= 8;
            (needed <= registers || is_small) && is_needed && self.pipeline(*tiling).is_some()
        });
        if self.problem.varies() {
            all.truncate(1);
        }
        all.sort_by_key(|&tiling| self.cost(tiling));
        all
    }

    fn tiles(&self, tiling: Tiling) -> usize {
        self.count * self.queries.div_ceil(tiling.warps * tiling.bands * 16)
    }

    fn blocks(&self, tiling: Tiling) -> usize {
        self.tiles(tiling).min(self.architecture.multiprocessors * tiling.resident)
    }

    fn pipeline(&self, tiling: Tiling) -> Option<Pipeline> {
        let pitch = self.depth.max(self.value_depth).next_multiple_of(16) * 2 + 16;
        let (key_blocks, repeats) = match self.problem.varies() {
            true => (1, true),
            false => (self.keys.div_ceil(64), self.tiles(tiling) > self.blocks(tiling)),
        };
        let query_rows = tiling.warps * tiling.bands * 16 * (1 + usize::from(repeats));
        let pipelines = (1..=key_blocks.min(4)).rev().map(|lead| {
            let stages = lead + usize::from(repeats || lead < key_blocks);
            Pipeline { stages, lead, shared_bytes: (query_rows + stages * 128) * pitch }
        });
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
        each * 250
            + (each * warps).div_ceil(4) * (if tiling.warpgroups { 400 } else { 150 + 400 * bands })
            + rounds * (400 + 400 / warps)
    }

    fn solution(&self, kernel: Kernel) -> Option<Solution> {
        let Problem { inputs, output, .. } = self.problem;
        let mut source = Source::new("attention", self.architecture, self.problem.operands());
        let optional = AttentionInputs::of(inputs.iter().map(|input| input.dtype));
        let [bias, mask] = [optional.bias, optional.mask].map(|at| Some(&inputs[at?]));
        let extras = [("bias", optional.bias), ("mask", optional.mask), ("lengths", optional.lengths)];
        let mut names = vec!["q", "k", "v"];
        names.extend(extras.into_iter().filter(|(_, at)| at.is_some()).map(|(name, _)| name));
        let buffers: Vec<_> =
            (0..inputs.len()).map(|i| (names[i].into(), inputs[i].dtype, Slot::Input(i))).collect();
        source.alias("In", output.dtype)?;
        source.buffers(&buffers, (output.dtype, Slot::Output))?;
        for (name, operand) in names.into_iter().zip(inputs).chain([("out", output)]) {
            let (prefix, strides) = (name.to_uppercase(), &operand.layout.strides);
            let across = if matches!(name, "bias" | "mask") { "KEY" } else { "DEPTH" };
            source.strides(&[
                (&format!("{prefix}_ROW_STRIDE"), strides[2]),
                (&format!("{prefix}_{across}_STRIDE"), strides[3]),
            ]);
            // Heads of queries that share their keys and values step through those by 0.
            let mut heads = axes(&operand.layout, 0..2);
            heads.lens.push(output.layout.lens[1] / heads.lens[1].max(1));
            heads.strides.push(0);
            emit!(source, "DEVICE Index {name}_offset(int head) {{ return {}; }}", offset("head", &heads));
        }
        source.varying(&[("QUERIES", self.queries), ("KEYS", self.keys)]);
        source.sizes(&[("DEPTH", self.depth), ("VALUE_DEPTH", self.value_depth)]);
        let &Attention { query_scale, scale, fill, zero_masked_rows, zero_nan_rows, .. } = self.op;
        source.flags(&[
            ("MASKED_ROWS_ARE_ZERO", zero_masked_rows || zero_nan_rows),
            ("NAN_ROWS_ARE_ZERO", zero_nan_rows),
            ("BIAS_ALIGNED", bias.is_some_and(|bias| row_access(bias, 8).whole)),
            ("MASK_ALIGNED", mask.is_some_and(|mask| row_access(mask, 8).whole)),
        ]);
        for (name, at) in
            [("BIASED", optional.bias), ("MASKED", optional.mask), ("LIMITED", optional.lengths)]
        {
            emit!(source, "#define {name} {}", u8::from(at.is_some()));
        }
        emit!(source, "constexpr float QUERY_SCALE = {query_scale:e}f, SCALE = {scale:e}f;");
        emit!(source, "#define FILL __uint_as_float({:#x}u)", fill.to_bits());
        source.line(template!("attention.cuh"));

        let wave = self.architecture.wave();
        let launch = match kernel {
            Kernel::TensorCores(tiling @ Tiling { warps, bands, resident, warpgroups }) => {
                let (Pipeline { stages, lead, shared_bytes }, blocks) =
                    (self.pipeline(tiling)?, self.blocks(tiling));
                source.sizes(&[("WARPS", warps), ("BANDS", bands), ("STAGES", stages), ("LEAD", lead)]);
                let rest = if self.problem.varies() { 64 } else { self.keys % 64 };
                source.sizes(&[("RESIDENT_BLOCKS", resident), ("MOST_LEFT_OVER", rest)]);
                // Looking costs each block of keys a wait, which a long causal mask repays with half of the products.
                let is_long = self.queries.min(self.keys) >= 512 && !self.problem.varies();
                let varies_by_row = [bias, mask].into_iter().flatten().any(|x| x.layout.strides[2] > 0);
                source.flags(&[("SKIPS_HIDDEN", is_long && varies_by_row)]);
                source.varying(&[("HEADS", self.count), ("BLOCKS", blocks)]);
                source.line(template!("cuda/warp_matrix.cuh"));
                emit!(source, "#define WARPGROUPS {}", u8::from(warpgroups));
                source.line(if warpgroups { template!("cuda/hopper.cuh") } else { "" });
                source.line(template!("cuda/attention_mma.cu"));
                source.launch(blocks, warps * wave, shared_bytes)
            }
            Kernel::MatrixCores(waves) => {
                source.sizes(&[("WARPS", waves)]);
                source.line(template!("hip/matrix_cores.cuh"));
                source.line(template!("hip/attention_matrix_cores.cu"));
                source.launch(self.count * self.queries.div_ceil(waves * 16), waves * wave, 0)
            }
            Kernel::Plain => {
                let rows = if self.value_depth <= 256 { 4 } else { 1 };
                source.sizes(&[("WARPS", 4), ("ROWS", rows)]);
                source.line(template!("attention_plain.cu"));
                source.launch(self.count * self.queries.div_ceil(4 * rows), 4 * wave, 0)
            }
        };
        Some(Solution::single(kernel.label(), launch?))
    }
}
