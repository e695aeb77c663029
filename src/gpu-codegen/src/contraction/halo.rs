//! Tilings of Hopper's convolution for few filters, which fetches patches of pixels with their halos.

use std::fmt;

use super::{Contraction, overlapped, wgmma};
use crate::source::template;
use crate::window::{self, Geometry};
use crate::{Launch, Slot};

/// Room for the barriers.
const BARRIER_BYTES: usize = 1024;
const MOST_STAGES: usize = 32;
/// With more filters, fetching each tap anew is hidden behind the products.
const MOST_FILTERS: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tiling {
    /// The warpgroups that multiply. Each has `bands` patches of 64 outputs.
    consumers: usize,
    bands: usize,
    columns: usize,
}

/// The outputs of a patch along y and x.
fn patch(geometry: &Geometry) -> [usize; 2] {
    if geometry.axes[1].output == 1 { [1, 64] } else { [8, 8] }
}

/// Its pixels, with the halo.
fn span(geometry: &Geometry) -> [usize; 2] {
    [1, 2].map(|at| window::span(&geometry.axes[at], patch(geometry)[at - 1]))
}

/// The blocks of channels of all the planes that a patch reads.
fn slices(contraction: &Contraction, geometry: &Geometry) -> usize {
    contraction.right.tap_depth / contraction.right.block_depth() * geometry.axes[0].kernel
}

impl Tiling {
    pub fn all(contraction: &Contraction) -> Vec<Self> {
        let Some(geometry) = contraction.left.geometry() else { return Vec::new() };
        let [_, y, x] = &geometry.axes;
        let suits = (y.stride, x.stride) == (1, 1)
            && (contraction.batches == 1 || contraction.left.has_phases())
            && y.kernel * x.kernel > 1
            && contraction.n <= MOST_FILTERS
            && contraction.right.tap_depth.is_multiple_of(contraction.right.block_depth())
            && span(geometry).iter().all(|&len| len <= 256)
            && !(contraction.in_tf32 || contraction.problem.varies());
        let mut all = Vec::new();
        for (consumers, bands) in [(1, 1), (2, 1), (3, 1), (4, 1), (2, 2)].into_iter().filter(|_| suits) {
            let whole = contraction.right.padded_columns();
            let columns = [whole].into_iter().chain((whole > 32).then(|| (whole / 2).next_multiple_of(32)));
            all.extend(columns.map(|columns| Self { consumers, bands, columns }));
        }
        all.retain(|tiling| {
            let registers = (512 / (tiling.consumers + 1)).min(255) / 8 * 8;
            tiling.bands * tiling.columns / 2 + contraction.epilogue.words(2 * tiling.bands) + 44 <= registers
                && tiling.stages(contraction, geometry).is_some()
        });
        all
    }

    fn tiles(&self, contraction: &Contraction, geometry: &Geometry) -> usize {
        let ([z, y, x], [height, width]) = (&geometry.axes, patch(geometry));
        let patches = geometry.images * z.output * y.output.div_ceil(height) * x.output.div_ceil(width);
        contraction.batches
            * patches.div_ceil(self.consumers * self.bands)
            * contraction.n.div_ceil(self.columns)
    }

    /// A multiple of the phases, so that each block keeps to one, and to its weights.
    fn blocks(&self, contraction: &Contraction, geometry: &Geometry) -> usize {
        let each = (contraction.architecture.multiprocessors / contraction.batches).max(1);
        self.tiles(contraction, geometry).min(each * contraction.batches)
    }

    fn rounds(&self, contraction: &Contraction, geometry: &Geometry) -> usize {
        self.tiles(contraction, geometry).div_ceil(self.blocks(contraction, geometry))
    }

    /// The bytes of a stage of weights, and of one of all the warpgroups' patches.
    fn stage_bytes(&self, geometry: &Geometry) -> [usize; 2] {
        let patch_bytes = (span(geometry).iter().product::<usize>() * 128).next_multiple_of(1024);
        [geometry.axes[2].kernel * self.columns * 128, self.consumers * self.bands * patch_bytes]
    }

    /// How many of each there are. Weights get what two stages of patches leave, and patches get the rest.
    fn stages(&self, contraction: &Contraction, geometry: &Geometry) -> Option<[usize; 2]> {
        let [line_bytes, patch_bytes] = self.stage_bytes(geometry);
        let other_bytes = BARRIER_BYTES + contraction.staging_bytes(4 * self.consumers, self.columns);
        let (room, slices) =
            (contraction.architecture.shared_bytes - other_bytes, slices(contraction, geometry));
        let (lines, all_slices) =
            (slices * geometry.axes[1].kernel, slices * self.rounds(contraction, geometry));
        let stages =
            (room.checked_sub(all_slices.min(2) * patch_bytes)? / line_bytes).min(lines).min(MOST_STAGES);
        let patch_stages = ((room - stages * line_bytes) / patch_bytes).min(all_slices).min(3);
        (stages >= lines.min(2)).then_some([stages, patch_stages])
    }

    /// A guess at the cycles taken on the busiest multiprocessor.
    pub fn cost(&self, contraction: &Contraction) -> f64 {
        let Some(geometry) = contraction.left.geometry() else { return f64::INFINITY };
        let Some([stages, _]) = self.stages(contraction, geometry) else { return f64::INFINITY };
        let (rounds, slices) = (self.rounds(contraction, geometry), slices(contraction, geometry));
        let ([line_bytes, patch_bytes], lines) =
            (self.stage_bytes(geometry), slices * geometry.axes[1].kernel);
        let steps = geometry.taps() * contraction.right.channels().div_ceil(2 * contraction.run());
        // A narrow product waits for shared memory.
        let products =
            rounds * self.consumers * self.bands * steps * (self.columns / 2).max(16 + self.columns / 4);
        let keeps_weights = stages == lines && contraction.n <= self.columns;
        let bytes =
            rounds * slices * patch_bytes + lines * line_bytes * if keeps_weights { 1 } else { rounds };
        let waits = rounds * (lines * 40 + slices * 200) / self.consumers;
        let multiply = overlapped(&[(products + waits) as f64, bytes as f64 / 40.0]);
        let epilogue = 160.0 + contraction.epilogue_cycles(self.consumers * self.bands * 64, self.columns);
        2300.0
            + match keeps_weights && self.consumers > 1 {
                true => overlapped(&[multiply, epilogue * (rounds - 1) as f64]) + epilogue,
                false => multiply + epilogue * rounds as f64,
            }
    }

    pub fn launch(&self, contraction: &Contraction, right: Slot) -> Option<Launch> {
        let (left, geometry) = (&contraction.left, contraction.left.geometry()?);
        let ([stages, patch_stages], [line_bytes, patch_bytes]) =
            (self.stages(contraction, geometry)?, self.stage_bytes(geometry));
        let blocks = self.blocks(contraction, geometry);
        let mut source = contraction.product_source("convolution_halo", left, right)?;
        source.sizes(&[
            ("CONSUMERS", self.consumers),
            ("BANDS", self.bands),
            ("TILE_N", self.columns),
            ("PATCH_X", patch(geometry)[1]),
            ("STAGES", stages),
            ("PATCH_STAGES", patch_stages),
            ("BLOCKS", blocks),
        ]);
        wgmma::write_instruction(&mut source, contraction, self.columns)?;
        source.line(template!("cuda/warp_matrix.cuh"));
        source.line(template!("cuda/hopper.cuh"));
        source.line(template!("cuda/tile_writer.cuh"));
        source.line(template!("cuda/convolution_halo.cu"));
        let shared_bytes = stages * line_bytes + patch_stages * patch_bytes + BARRIER_BYTES;
        let launch = source.launch(blocks, self.consumers * 128 + 32, shared_bytes)?;
        Some(Launch { maps: vec![left.patch_map(span(geometry))?], ..launch })
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "halo {}x{} together={}", self.consumers * self.bands * 64, self.columns, self.consumers)
    }
}
