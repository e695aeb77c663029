//! A pointwise convolution and the depthwise one after it, with the image between them in shared memory.

use std::fmt;

use migraphx_ir::Op;
use migraphx_ir::op::WindowAxis;

use super::{Step, Steps, interleaved, parts_of};
use crate::source::epilogue::{Epilogue, Matrices};
use crate::source::{NARROW_INDEX_LIMIT, Source, emit, is_narrow, template};
use crate::window::{Patch, Window, span};
use crate::{Architecture, Dialect, Launch, Packing, Problem, Slot, Solution, Wanted};

/// The channels that a block takes.
const SLICE: usize = 32;
/// Every card gives a block this much.
const MOST_SHARED_BYTES: usize = 64 << 10;
/// Most tilings are far from the best.
const MOST_TILINGS: usize = 24;
/// It stands between the labels of the two parts.
const THEN: &str = " then ";

#[derive(Clone, Copy, PartialEq)]
struct Tiling {
    /// A block's outputs along y and x.
    tile: [usize; 2],
    patch: Patch,
    warps: usize,
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tile: [y, x], patch, warps } = self;
        write!(f, "pointwise_depthwise {y}x{x} {patch} warps={warps}")
    }
}

/// A problem that the one kernel can take.
struct Chain<'a> {
    problem: &'a Problem,
    architecture: &'a Architecture,
    /// The pixels and channels of the input.
    image: Matrices,
    filters: Packing,
    pointwise: Epilogue<'a>,
    depthwise: Window<'a>,
    depthwise_weights: Slot,
}

impl<'a> Chain<'a> {
    fn of(problem: &'a Problem, steps: &'a [Step], architecture: &'a Architecture) -> Option<Self> {
        let [first, second] = steps else { return None };
        let (Op::FusedConvolution(pointwise), Op::FusedConvolution(depthwise)) =
            (&first.problem.op, &second.problem.op)
        else {
            return None;
        };
        let (x, between) = (&problem.inputs[0], &first.problem.output);
        let image = Matrices::of_image(&x.layout, 1);
        let suits = architecture.dialect == Dialect::Cuda
            && !problem.varies()
            && is_narrow(x.dtype)
            && architecture.has_cores_for(x.dtype)
            && between.dtype == x.dtype
            && image.access(x, 8).whole
            && between.layout.lens[1].is_multiple_of(8)
            && between.layout.elements() < NARROW_INDEX_LIMIT
            && problem.inputs[1].packed
            && second.problem.inputs[1].constant;
        if !suits {
            return None;
        }
        let mut depthwise = Window::depthwise(&second.problem, depthwise, architecture)?;
        depthwise.epilogue.shift_slots(first.inputs.len() - 1);
        Some(Self {
            problem,
            architecture,
            image,
            filters: Packing::of(&problem.op, &problem.inputs[1].shape())?,
            pointwise: Epilogue::new(&first.problem, &pointwise.epilogue, |layout| {
                Matrices::of_image(layout, 1)
            }),
            depthwise,
            depthwise_weights: second.inputs[1],
        })
    }

    /// Whether it is likely to beat two kernels. Every slice reads the input again, which tells once that is deep and large.
    fn is_favourite(&self) -> bool {
        self.image.columns <= 80 || self.image.rows.elements() <= 400
    }

    fn axes(&self) -> [&WindowAxis; 2] {
        [1, 2].map(|axis| &self.depthwise.geometry.axes[axis])
    }

    fn tilings(&self) -> Vec<Tiling> {
        // Each is about one of these lengths, and divides the axis evenly.
        let lengths = |axis: &WindowAxis, step: usize| {
            let even = |most: usize| axis.output.div_ceil(axis.output.div_ceil(most)).next_multiple_of(step);
            let mut lengths = Vec::from([4, 8, 16, 32].map(even));
            lengths.dedup();
            lengths
        };
        let (mut costs, [y, x]) = (Vec::new(), self.axes());
        for patch in self.depthwise.patches().into_iter().filter(|patch| patch.channels > 1) {
            for height in lengths(y, patch.y) {
                for width in lengths(x, patch.x) {
                    let tilings = [4, 8].map(|warps| Tiling { tile: [height, width], patch, warps });
                    costs.extend(tilings.map(|tiling| (self.cost(tiling), tiling)));
                }
            }
        }
        costs.retain(|&(_, tiling)| self.shared_bytes(tiling) <= MOST_SHARED_BYTES);
        costs.sort_by(|a, b| a.0.total_cmp(&b.0));
        costs.into_iter().take(MOST_TILINGS).map(|(_, tiling)| tiling).collect()
    }

    /// The height and width of the pixels under a tile.
    fn region(&self, tiling: Tiling) -> [usize; 2] {
        [0, 1].map(|at| span(self.axes()[at], tiling.tile[at]).min(self.axes()[at].input))
    }

    /// How many bands of 16 those pixels are.
    fn bands(&self, tiling: Tiling) -> usize {
        self.region(tiling).iter().product::<usize>().div_ceil(16)
    }

    /// How many of them a warp loads at once, in 32 registers if that is enough for one.
    fn bands_at_once(&self, tiling: Tiling) -> usize {
        let each = self.bands(tiling).div_ceil(tiling.warps);
        each.div_ceil(each.div_ceil((4 / self.image.columns.div_ceil(32)).max(1)))
    }

    fn shared_bytes(&self, tiling: Tiling) -> usize {
        (self.filters.blocks() * 128 + self.bands(tiling) * 32) * SLICE
    }

    fn blocks(&self, tiling: Tiling) -> usize {
        let tiles = [0, 1].map(|at| self.axes()[at].output.div_ceil(tiling.tile[at]));
        self.depthwise.geometry.images * tiles[0] * tiles[1] * self.filters.padded_columns() / SLICE
    }

    /// A guess at the cycles taken: the instructions of the busiest multiprocessor, and the waits of each wave of blocks.
    fn cost(&self, tiling @ Tiling { tile, patch, warps }: Tiling) -> f64 {
        let (taps, outputs) = (self.depthwise.geometry.taps(), patch.y * patch.x);
        let band = 30 + 24 * self.image.columns.div_ceil(32) + 16 * self.pointwise.effort();
        let per_output = 6 + patch.channels * (taps + self.depthwise.epilogue.effort());
        let per_patch = 40 + self.depthwise.span(patch) * (3 + patch.channels) + outputs * per_output;
        let setup = 100 + taps * (2 + patch.channels);
        // A warp computes 32 threads' patches at a time.
        let (bands, turns) = (self.bands(tiling), (tile[0] * tile[1] / outputs).div_ceil(patch.channels));
        let instructions = warps * setup + bands * band + turns * per_patch;
        let in_a_warp = setup + bands.div_ceil(warps) * band + turns.div_ceil(warps) * per_patch;
        let loads = bands.div_ceil(warps * self.bands_at_once(tiling));

        let share = self.blocks(tiling).div_ceil(self.architecture.multiprocessors);
        let by_registers = 2048 / (warps * (40 + self.depthwise.held(patch)));
        let resident = by_registers.min(self.architecture.shared_bytes / self.shared_bytes(tiling)).max(1);
        let waits = share.div_ceil(resident) * (600 + 700 * loads + 2 * in_a_warp);
        ((share * instructions) as f64 / 3.5).hypot(waits as f64)
    }

    fn launch(&self, tiling: Tiling) -> Option<Launch> {
        let Self { problem, filters, pointwise, depthwise, .. } = self;
        let mut source = Source::new("pointwise_depthwise", self.architecture, problem.operands());
        let factors = [("a", Slot::Input(0)), ("filters", Slot::Input(1)), ("b", self.depthwise_weights)];
        let mut buffers = Vec::from(factors.map(|(name, slot)| (name.into(), problem.inputs[0].dtype, slot)));
        buffers.extend(pointwise.buffers());
        depthwise.write(&mut source, &buffers, tiling.patch)?;
        source.line("namespace pointwise {\ntypedef In Out;");
        pointwise.write_functions(&mut source, 8)?;
        source.line("}");
        emit!(source, "DEVICE Index a_offset(int batch, int row) {{ return {}; }}", self.image.row_offset());
        let [region_y, region_x] = self.region(tiling);
        source.sizes(&[
            ("WARPS", tiling.warps),
            ("K", self.image.columns),
            ("PACKED_N", filters.padded_columns()),
            ("TILE_Y", tiling.tile[0]),
            ("TILE_X", tiling.tile[1]),
            ("REGION_Y", region_y),
            ("REGION_X", region_x),
            ("AT_ONCE", self.bands_at_once(tiling)),
        ]);
        source.line(template!("cuda/warp_matrix.cuh"));
        source.line(template!("cuda/pointwise_depthwise.cu"));
        source.launch(self.blocks(tiling), 32 * tiling.warps, self.shared_bytes(tiling))
    }
}

/// Each solution of the first step with the second's of the same rank.
fn in_parts(steps: &Steps, architecture: &Architecture, wanted: Wanted) -> Vec<Solution> {
    let wanted = match wanted {
        Wanted::Labelled(label) => {
            <[&str; 2]>::from(label.split_once(THEN).unwrap_or_default()).map(Wanted::Labelled)
        }
        best => [best; 2],
    };
    let [firsts, seconds] = [0, 1].map(|at| crate::solve(&steps.each[at].problem, architecture, wanted[at]));
    let pair = |rank: usize| {
        let of = |all: &[Solution]| all.get(rank).or(all.last()).cloned();
        let (first, second) = (of(&firsts)?, of(&seconds)?);
        Some(Solution { label: [&*first.label, &second.label].join(THEN), ..steps.joined([first, second]) })
    };
    (0..firsts.len().max(seconds.len())).filter_map(pair).collect()
}

pub(crate) fn solve(problem: &Problem, architecture: &Architecture, wanted: Wanted) -> Option<Vec<Solution>> {
    let steps = Steps::new(problem, parts_of(problem)?)?;
    let chain = Chain::of(problem, &steps.each, architecture);
    let is_favourite = chain.as_ref().is_some_and(Chain::is_favourite);
    let whole = chain.and_then(|chain| {
        let tilings = wanted.among(chain.tilings(), Tiling::to_string).into_iter();
        tilings.map(|tiling| Some(Solution::single(tiling.to_string(), chain.launch(tiling)?))).collect()
    });
    Some(interleaved(whole.unwrap_or_default(), in_parts(&steps, architecture, wanted), is_favourite, wanted))
}
