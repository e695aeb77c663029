//! Finds the tiles that Winograd's method would get wrong, and convolves those directly.
//!
//! The transforms mix all the inputs of a tile into all its outputs, and rely on the unwanted terms to cancel. A NaN or
//! an infinity does not cancel, and a huge value leaves its rounding error behind, in outputs whose window does not
//! hold it.

use std::ops::Range;

use super::{Winograd, transforms::MAX_POINTS};
use crate::element::Element;
use crate::epilogue::PostOps;
use crate::gemm::Strip;
use crate::left_rows::Segment;
use crate::simd::{Simd, SimdOp};
use crate::tile::{CopyTile, Tile};
use crate::walk::Origins;

/// How many times larger than all of some window a pixel of the same tile may be. The error that it leaves in that
/// window's output then stays below about 3e-5 of the output's size.
const MAX_RATIO: f32 = 32.0;

/// Writes the squared norm of the channels of these pixels. It is infinite for values that could overflow the
/// transforms.
pub(super) struct SquaredNorms {
    pub image: *const f32,
    pub channels: usize,
    pub pixels: Range<usize>,
    pub norms: *mut f32,
}

impl SimdOp for SquaredNorms {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let whole = self.channels / S::LANES * S::LANES;
        for pixel in self.pixels {
            // SAFETY: the pixel exists, has a norm, and only its channels are read.
            unsafe {
                let start = self.image.add(pixel * self.channels);
                let mut sum = s.zero();
                for channel in (0..whole).step_by(S::LANES) {
                    let x = s.load(start.add(channel));
                    sum = s.mul_add(x, x, sum);
                }
                if whole < self.channels {
                    let x = s.load_first(start.add(whole), self.channels - whole);
                    sum = s.mul_add(x, x, sum);
                }
                let norm = s.sum_lanes(sum);
                *self.norms.add(pixel) = if norm.is_nan() { f32::INFINITY } else { norm };
            }
        }
    }
}

/// Whether a tile whose pixels have these squared `norms` must be convolved directly. Of its outputs, so many `lines`
/// of so many `pixels` exist.
#[inline(always)]
pub(super) fn has_outlier<const POINTS: usize>(
    norms: &[[f32; POINTS]; POINTS],
    lines: usize,
    pixels: usize,
) -> bool {
    let larger = |a: f32, b: f32| if a > b { a } else { b };
    let (mut least, mut greatest) = (f32::INFINITY, 0.0);
    for y in 0..lines {
        let columns: [f32; POINTS] =
            std::array::from_fn(|x| larger(larger(norms[y][x], norms[y + 1][x]), norms[y + 2][x]));
        for x in 0..pixels {
            let window = larger(larger(columns[x], columns[x + 1]), columns[x + 2]);
            least = if window < least { window } else { least };
            greatest = larger(greatest, window);
        }
    }
    greatest == f32::INFINITY || greatest > least * (MAX_RATIO * MAX_RATIO)
}

impl Winograd {
    /// The scratch floats of a [`DirectTile`]: its padded inputs, and a panel of the filters if those need widening.
    pub(super) fn direct_floats(&self) -> usize {
        let panel = if self.filter_transform.element == Element::F32 { 0 } else { 9 * self.panel_width };
        (MAX_POINTS * MAX_POINTS + panel) * self.channels
    }
}

/// Computes some `filters` of one tile from their untransformed weights, up to and including the [`PostOps`].
pub(super) struct DirectTile<'a> {
    pub winograd: &'a Winograd,
    pub origins: &'a Origins,
    pub tile: usize,
    /// They start at a panel.
    pub filters: Range<usize>,
    pub post_ops: PostOps,
    pub scratch: *mut f32,
}

impl SimdOp for DirectTile<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let winograd @ &Winograd { points, channels, panel_width, .. } = self.winograd;
        let filter_element = winograd.filter_transform.element;
        let place = winograd.place(self.tile);
        let (patch, widened) = (self.scratch, self.scratch.wrapping_add(MAX_POINTS * MAX_POINTS * channels));
        let all_filters = winograd.walk.columns.len;
        let rows: [usize; MAX_POINTS] = std::array::from_fn(|x| x * channels);
        let segments = [0, 1, 2].map(|y| Segment { offset: y * points * channels, len: 3 * channels });
        // SAFETY: the scratch has `direct_floats`, the filters are whole panels of nine taps, and only the pixels and
        // filters that exist are written.
        unsafe {
            for point in 0..points * points {
                let to = patch.add(point * channels);
                match winograd.input_pixel(&place, point / points, point % points) {
                    Some(pixel) => to.copy_from_nonoverlapping(
                        self.origins[0].cast::<f32>().add(pixel * channels),
                        channels,
                    ),
                    None => to.write_bytes(0, channels),
                }
            }
            for filter in self.filters.clone().step_by(panel_width) {
                let packed = Tile {
                    start: self.origins[1],
                    element: filter_element,
                    row_stride: panel_width,
                    column_stride: 1,
                };
                let mut panel = packed.at(filter / panel_width * 9 * channels, 0);
                if filter_element != Element::F32 {
                    let to = Tile::of_floats(widened, panel_width);
                    s.call(CopyTile { from: panel, to, rows: 9 * channels, columns: panel_width });
                    panel = to;
                }
                for line in 0..place.lines {
                    let pixel = place.first_output + line * winograd.window[1].output;
                    let strip = Strip {
                        left: patch.add(line * points * channels),
                        rows: &rows[..place.pixels],
                        segments: &segments,
                        columns: panel_width.min(self.filters.end - filter),
                        right: panel.row(0),
                        right_stride: panel_width,
                        output: self.origins[winograd.walk.output()]
                            .cast::<f32>()
                            .add(pixel * all_filters + filter),
                        output_stride: all_filters,
                        resumes: false,
                        post_ops: self.post_ops.at(pixel, filter),
                        upcoming: panel.start,
                        upcoming_bytes: 0,
                    };
                    strip.compute(s);
                }
            }
        }
    }
}
