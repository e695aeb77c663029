//! Tilings of the tensor-core convolution for groups of few channels.

use std::fmt;

use migraphx_ir::Op;

use super::{Contraction, mma, overlapped};
use crate::source::epilogue::{Epilogue, Matrices};
use crate::source::template;
use crate::window::{Geometry, span};
use crate::{Launch, Slot};

const WARPS: usize = 4;
/// With this many channels, a tap fills enough of a row of the other kernels' tiles.
const MANY_CHANNELS: usize = 32;
/// Up to this many elements, a window of one group is gathered from memory as quickly.
const SHORT_WINDOW: usize = 160;
/// Offsets among a block's pixels have 16 bits.
const MOST_PIXEL_ELEMENTS: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tiling {
    /// A block's outputs along y and x.
    y: usize,
    x: usize,
    /// A warp has this many bands of 16 of them.
    bands: usize,
    /// A block takes this many groups, and this many filters of each.
    groups: usize,
    filters: usize,
}

impl Tiling {
    pub fn all(contraction: &Contraction) -> Vec<Self> {
        let channels = contraction.right.channels();
        let is_due = channels < MANY_CHANNELS
            && (contraction.batches > 1 || contraction.k > SHORT_WINDOW)
            && !contraction.in_tf32
            && !contraction.left.has_phases()
            && contraction.problem.output.moments.is_none()
            && !contraction.problem.varies();
        let Some(geometry) = contraction.left.geometry().filter(|_| is_due) else { return Vec::new() };
        let (groups, filters) = (contraction.batches, contraction.n);
        // A block's columns must be whole runs of eight, unless it has them all.
        let shares = match groups {
            1 => vec![(1, filters.div_ceil(filters.div_ceil(64)).next_multiple_of(8).min(filters))],
            _ => {
                let fits = |count: &usize| {
                    groups.is_multiple_of(*count)
                        && count * filters.next_multiple_of(8) <= 96
                        && (*count == groups || (count * filters).is_multiple_of(8))
                };
                (1..=groups.min(12)).rev().filter(fits).take(2).map(|count| (count, filters)).collect()
            }
        };
        let [_, height, width] = geometry.axes.map(|axis| axis.output);
        let mut all = Vec::new();
        for ((groups, filters), bands) in
            shares.into_iter().flat_map(|share| [1, 2, 4].map(|bands| (share, bands)))
        {
            let outputs = WARPS * bands * 16;
            let shapes = (width.min(8)..=width.min(outputs)).map(|x| {
                let y = height.div_ceil(height.div_ceil(outputs / x));
                Self { y, x: width.div_ceil(width.div_ceil(x)), bands, groups, filters }
            });
            let shapes = shapes.filter(|tiling| tiling.fits(contraction, geometry));
            all.extend(shapes.min_by_key(|tiling| tiling.cost(contraction) as u64));
        }
        all
    }

    fn fits(&self, contraction: &Contraction, geometry: &Geometry) -> bool {
        self.bands * self.products() * 4 <= 128
            && self.pixels(geometry) * self.pitch(contraction) <= MOST_PIXEL_ELEMENTS
            && self.shared_bytes(contraction, geometry) + 2 * contraction.k + 64
                <= contraction.architecture.shared_bytes.min(mma::MOST_SHARED_BYTES)
    }

    /// Of eight filters each, for one band.
    fn products(&self) -> usize {
        self.groups * self.filters.div_ceil(8)
    }

    fn pixels(&self, geometry: &Geometry) -> usize {
        let [z, y, x] = &geometry.axes;
        z.kernel * span(y, self.y) * span(x, self.x)
    }

    /// Whether the channels of a block are aligned runs of 16 bytes.
    fn copies_runs(&self, contraction: &Contraction) -> bool {
        let image = &contraction.problem.inputs[0];
        Matrices::of_image(&image.layout, contraction.batches / self.groups)
            .access(image, contraction.run())
            .whole
    }

    /// The elements between pixels in shared memory. An odd number of runs puts eight pixels into different banks.
    fn pitch(&self, contraction: &Contraction) -> usize {
        let (channels, run) = (self.groups * contraction.right.channels(), contraction.run());
        if channels.is_multiple_of(run) { ((channels / run) | 1) * run } else { channels }
    }

    fn weight_bytes(&self, contraction: &Contraction) -> usize {
        contraction.right.blocks() * self.products() * 1024
    }

    fn shared_bytes(&self, contraction: &Contraction, geometry: &Geometry) -> usize {
        let pixel_bytes = self.pixels(geometry) * self.pitch(contraction) * contraction.right_type().size();
        let staged_sums = WARPS * 16 * ((self.groups * self.filters).next_multiple_of(16) + 8);
        (self.weight_bytes(contraction) + pixel_bytes).max(4 * staged_sums)
    }

    fn blocks(&self, contraction: &Contraction, geometry: &Geometry) -> usize {
        let [z, y, x] = &geometry.axes;
        let tiles = geometry.images * z.output * y.output.div_ceil(self.y) * x.output.div_ceil(self.x);
        tiles * (contraction.batches * contraction.n).div_ceil(self.groups * self.filters)
    }

    /// A guess at the cycles taken.
    pub fn cost(&self, contraction: &Contraction) -> f64 {
        let Some(geometry) = contraction.left.geometry() else { return f64::INFINITY };
        let (run, channels) = (contraction.run(), contraction.right.channels());
        let (steps, bands) = (contraction.k.div_ceil(2 * run), WARPS * self.bands);
        let loads_in_word = if channels.is_multiple_of(run / 4) { 1 } else { run / 4 };
        let products = steps * bands * self.products() * 3 / 2;
        let reads = steps * (bands * self.groups * 4 * loads_in_word + WARPS * self.products() * 2);
        let elements_in_copy = if self.copies_runs(contraction) { 3 * run } else { 6 };
        let copies = self.weight_bytes(contraction) / 48
            + self.pixels(geometry) * self.groups * channels / elements_in_copy;
        let epilogue = bands * 16 * self.groups * self.filters / 10;
        let rounds = self.blocks(contraction, geometry).div_ceil(contraction.architecture.multiprocessors);
        let block = overlapped(&[products as f64, reads as f64]) + (copies + epilogue) as f64;
        1200.0 + (rounds as f64 + 0.5) * block * 0.5
    }

    pub fn launch(&self, contraction: &Contraction, right: Slot) -> Option<Launch> {
        let (problem, geometry) = (contraction.problem, contraction.left.geometry()?);
        let Op::FusedConvolution(op) = &problem.op else { return None };
        // The result is written with the filters of all groups as the columns of one matrix.
        let whole = Contraction {
            epilogue: Epilogue::new(problem, &op.epilogue, |layout| Matrices::of_image(layout, 1)),
            n: contraction.batches * contraction.n,
            ..Contraction::new(problem, contraction.architecture)?
        };
        let mut source = whole.product_source("convolution_few_channels", &whole.left, right)?;
        source.sizes(&[
            ("WARPS", WARPS),
            ("BANDS", self.bands),
            ("TILE_Y", self.y),
            ("TILE_X", self.x),
            ("FILTERS", contraction.n),
            ("BLOCK_GROUPS", self.groups),
            ("BLOCK_FILTERS", self.filters),
            ("PITCH", self.pitch(contraction)),
        ]);
        source.flags(&[("COPIES_RUNS", self.copies_runs(contraction))]);
        mma::write_instructions(&mut source, problem, contraction.architecture);
        source.line(template!("cuda/convolution_few_channels.cu"));
        source.launch(
            self.blocks(contraction, geometry),
            WARPS * 32,
            self.shared_bytes(contraction, geometry),
        )
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "few_channels {}x{} bands={} groups={}", self.y, self.x, self.bands, self.groups)
    }
}
