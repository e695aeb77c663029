//! Exact Winograd convolution of bytes for AVX2: F(4, 3) at 0, ±1, ±2 and infinity, in integers.
//!
//! Transformed inputs and filters fit 16 bits. Their products wrap in 32, and come out as 576 = 9 · 64 times
//! the sums. Nine has an inverse modulo 2³², so a sum is recovered exactly if it fits the other 26 bits, and
//! the filters are checked for that beforehand.

use std::arch::x86_64::*;
use std::ops::Range;
use std::sync::Arc;

use super::PackedLowPrecision;
use super::epilogue::SumsEpilogue;
use super::multiply::{GROUP, Method, PANEL, Strip};
use crate::element::Element;
use crate::host::memory::{CACHE_LINE, Pages};
use crate::kernel::{Kernel, Outcome, Shared};
use crate::left_rows::Segment;
use crate::program::Program;
use crate::walk::{Origins, Region, Walk, share};
use crate::window::WindowAxis;
use crate::{Cpus, parallel_for};

/// The side of a tile of outputs, and of its inputs.
const SIDE: usize = 4;
const POINTS: usize = 6;
/// Tiles in a chunk: enough to repay reading the weights, few enough to stay in the cache.
const CHUNK_TILES: usize = 24;
/// Neighbouring tiles whose sums are finished together.
const RUN_TILES: usize = 7;
/// Transformed filters are eight times as large, so only small ones get them.
const MOST_BYTES: usize = 5 << 20;
const INVERSE_OF_NINE: i32 = 0x38e3_8e39;
/// 24 times the usual matrix, but for a factor of 4 in the last row, which the outputs' transform has.
const FILTER_POINTS: [[i16; 3]; POINTS] =
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]];

/// The filters as `[group][point][panel][pair of channels][filter][2]`, unless a sum could outgrow 26 bits.
pub(super) fn transformed_filters(
    packed: &PackedLowPrecision,
    channels: usize,
    filters: usize,
) -> Option<Pages> {
    let panel_len = channels * PANEL;
    let pages = Pages::new(2 * POINTS * POINTS * channels * filters.next_multiple_of(GROUP)).ok()?;
    for filter in 0..filters {
        let mut totals = [0i32; 2];
        for channel in 0..channels {
            let taps: [i16; 9] = std::array::from_fn(|tap| packed.weight(tap, channel, filter).into());
            for tap in taps {
                totals[usize::from(tap < 0)] += i32::from(tap.abs());
            }
            let rows = FILTER_POINTS
                .map(|down| [0, 1, 2].map(|x| (0..3).map(|y| down[y] * taps[3 * y + x]).sum::<i16>()));
            let within =
                filter % GROUP / PANEL * panel_len + (channel / 2 * PANEL + filter % PANEL) * 2 + channel % 2;
            for point in 0..POINTS * POINTS {
                let value = (0..3).map(|x| FILTER_POINTS[point % POINTS][x] * rows[point / POINTS][x]).sum();
                let matrix = (filter / GROUP * POINTS * POINTS + point) * channels * GROUP;
                // SAFETY: the pages hold a matrix for each point of each group.
                unsafe { *pages.as_ptr().cast::<i16>().add(matrix + within) = value };
            }
        }
        if totals[0].max(totals[1]) >= 1 << 17 {
            return None;
        }
    }
    Some(pages)
}

/// Takes a dense image of bytes.
pub(crate) struct IntegerWinograd {
    cpus: Cpus,
    window: [WindowAxis; 2],
    channels: usize,
    weights: Arc<Pages>,
    tiles: usize,
    chunks: usize,
    /// How many tasks share a chunk's filters. Each transforms the inputs for itself, which costs little.
    spans: usize,
    epilogue: SumsEpilogue,
}

impl IntegerWinograd {
    /// Gives `None` where the method does not apply or would not pay. There is one group.
    pub(crate) fn new(
        cpus: Cpus,
        packed: &PackedLowPrecision,
        window: &[WindowAxis],
        channels: usize,
        walk: Walk,
        epilogue: &Program,
    ) -> Option<Self> {
        let window @ [height, width] = <[WindowAxis; 2]>::try_from(window).ok()?;
        let (pixels, filters) = (walk.rows.len, walk.columns.len);
        let tiles = pixels / (height.output * width.output)
            * height.output.div_ceil(SIDE)
            * width.output.div_ceil(SIDE);
        let applies = window.iter().all(|axis| (axis.kernel, axis.stride, axis.dilation) == (3, 1, 1))
            && matches!(packed.method(), Method::Words | Method::Pairs | Method::Quads)
            && channels.is_multiple_of(16)
            && 2 * POINTS * POINTS * channels * filters.next_multiple_of(GROUP) <= MOST_BYTES;
        // A product of words takes about 1.6 times as long as one of bytes.
        if !(applies && 2 * POINTS * POINTS * tiles.max(12) <= 9 * pixels) {
            return None;
        }
        let weights = packed.transformed(|| transformed_filters(packed, channels, filters))?;

        let (cpus, groups) =
            (cpus.for_work((tiles * filters).saturating_mul(8 * channels)), filters.div_ceil(GROUP));
        let fewest = tiles.div_ceil(CHUNK_TILES);
        let spans = if fewest < 2 * cpus.threads { groups.min(cpus.threads) } else { 1 };
        let chunks = fewest.next_multiple_of(cpus.threads.div_ceil(spans)).min(tiles);
        Some(Self {
            cpus,
            window,
            channels,
            weights,
            tiles,
            chunks,
            spans,
            epilogue: SumsEpilogue::new(cpus.isa, walk, Element::I32, epilogue),
        })
    }

    /// The bytes from one point's matrix, whose rows have `row_bytes`, to the next: an odd number of cache lines,
    /// so that the points fall on different cache sets.
    fn point_bytes(&self, row_bytes: usize) -> usize {
        (self.tiles.div_ceil(self.chunks) * row_bytes).next_multiple_of(2 * CACHE_LINE) + CACHE_LINE
    }

    /// The sizes of a thread's transformed inputs, products, sums and registers.
    fn scratch_parts(&self) -> [usize; 4] {
        let [inputs, products] =
            [2 * self.channels, 4 * GROUP].map(|row| POINTS * POINTS * self.point_bytes(row));
        [inputs, products, RUN_TILES * SIDE * SIDE * 4 * GROUP, self.epilogue.scratch_bytes()]
    }

    /// The image, and the first output row and column, of a tile.
    fn place(&self, tile: usize) -> [usize; 3] {
        let [down, across] = self.window.map(|axis| axis.output.div_ceil(SIDE));
        [tile / (down * across), tile / across % down * SIDE, tile % across * SIDE]
    }

    /// # Safety
    /// The host has AVX2, `image` is the input, and `to` has room for a chunk.
    #[target_feature(enable = "avx2")]
    #[expect(clippy::needless_range_loop, reason = "rows and columns are transposed")]
    unsafe fn transform_inputs<const SIGNED: bool>(
        &self,
        image: *const u8,
        tiles: Range<usize>,
        to: *mut u8,
    ) {
        static ZEROS: [u8; 16] = [0; 16];
        let ([height, width], channels, point_bytes) =
            (self.window, self.channels, self.point_bytes(2 * self.channels));
        for (row, tile) in tiles.enumerate() {
            let [index, top, left] = self.place(tile);
            // Each pixel as its address and a mask for the channel; padding reads the same zeros every time.
            let pixels: [[_; POINTS]; POINTS] = std::array::from_fn(|j| {
                std::array::from_fn(|i| match (height.position(top, i), width.position(left, j)) {
                    (y, x) if y < height.input && x < width.input => (
                        image.wrapping_add(((index * height.input + y) * width.input + x) * channels),
                        usize::MAX,
                    ),
                    _ => (ZEROS.as_ptr(), 0),
                })
            });
            for channel in (0..channels).step_by(16) {
                let mut columns = [[_mm256_setzero_si256(); POINTS]; POINTS];
                for (column, pixels) in columns.iter_mut().zip(&pixels) {
                    for (value, (pixel, mask)) in column.iter_mut().zip(pixels) {
                        // SAFETY: sixteen channels exist at each pixel.
                        let bytes = unsafe { _mm_loadu_si128(pixel.add(channel & mask).cast()) };
                        *value =
                            if SIGNED { _mm256_cvtepi8_epi16(bytes) } else { _mm256_cvtepu8_epi16(bytes) };
                    }
                    *column = to_points(*column);
                }
                let mut to = to.wrapping_add(2 * (row * channels + channel));
                for i in 0..POINTS {
                    for value in to_points(std::array::from_fn(|j| columns[j][i])) {
                        // SAFETY: each point's matrix has a row for this tile.
                        unsafe { _mm256_storeu_si256(to.cast(), value) };
                        to = to.wrapping_add(point_bytes);
                    }
                }
            }
        }
    }

    /// Turns one tile's products, a row in each point's matrix, into its sums: four lines, `line` sums apart.
    ///
    /// # Safety
    /// The host has AVX2, and both have whole groups of columns.
    #[target_feature(enable = "avx2")]
    #[expect(clippy::needless_range_loop, reason = "rows and columns are transposed")]
    unsafe fn transform_outputs(&self, products: *const i32, columns: usize, sums: *mut i32, line: usize) {
        let point_bytes = self.point_bytes(4 * GROUP);
        for column in (0..columns).step_by(8) {
            let (mut rows, mut from) =
                ([[_mm256_setzero_si256(); SIDE]; POINTS], products.wrapping_add(column));
            for row in &mut rows {
                let mut values = [_mm256_setzero_si256(); POINTS];
                for value in &mut values {
                    // SAFETY: the caller's guarantee.
                    (*value, from) =
                        (unsafe { _mm256_loadu_si256(from.cast()) }, from.wrapping_byte_add(point_bytes));
                }
                *row = from_points(values);
            }
            for x in 0..SIDE {
                for (y, multiple) in from_points(std::array::from_fn(|i| rows[i][x])).into_iter().enumerate()
                {
                    let sum = _mm256_srai_epi32::<6>(_mm256_mullo_epi32(
                        multiple,
                        _mm256_set1_epi32(INVERSE_OF_NINE),
                    ));
                    // SAFETY: the caller's guarantee.
                    unsafe { _mm256_storeu_si256(sums.add(y * line + x * GROUP + column).cast(), sum) };
                }
            }
        }
    }

    /// # Safety
    /// `origins` are the kernel's operands, and `scratch` is this thread's.
    unsafe fn compute(&self, origins: &Origins, tiles: Range<usize>, groups: Range<usize>, scratch: *mut u8) {
        let (&Self { window: [height, width], channels, .. }, walk) = (self, &self.epilogue.walk);
        let parts = self.scratch_parts();
        let [inputs, products, sums, registers] =
            std::array::from_fn(|part| scratch.wrapping_add(parts[..part].iter().sum()));
        let (rows, line): ([usize; CHUNK_TILES], _) =
            (std::array::from_fn(|row| row * channels), RUN_TILES * SIDE * GROUP);
        // SAFETY: the weights' method proves AVX2, the scratch has these parts, and only pixels that exist are finished.
        unsafe {
            match walk.elements[0] {
                Element::I8 => self.transform_inputs::<true>(origins[0], tiles.clone(), inputs),
                _ => self.transform_inputs::<false>(origins[0], tiles.clone(), inputs),
            }
            for group in groups {
                let (column, columns) = (group * GROUP, GROUP.min(walk.columns.len - group * GROUP));
                for point in 0..POINTS * POINTS {
                    let strip = Strip {
                        left: inputs.add(point * self.point_bytes(2 * channels)),
                        is_signed: true,
                        rows: &rows[..tiles.len()],
                        segments: &[Segment { offset: 0, len: channels }],
                        right: self
                            .weights
                            .as_ptr()
                            .add((group * POINTS * POINTS + point) * 2 * channels * GROUP),
                        panels: columns.div_ceil(PANEL),
                        panel_bytes: 2 * channels * PANEL,
                        sums: products.add(point * self.point_bytes(4 * GROUP)).cast(),
                        residuals: &[],
                        prefetches: true,
                    };
                    strip.compute_on_words();
                }
                let mut first = tiles.start;
                while first < tiles.end {
                    let [image, top, left] = self.place(first);
                    let count = (width.output - left).div_ceil(SIDE).min(RUN_TILES).min(tiles.end - first);
                    for index in 0..count {
                        let products = products.cast::<i32>().add((first - tiles.start + index) * GROUP);
                        self.transform_outputs(
                            products,
                            columns,
                            sums.cast::<i32>().add(index * SIDE * GROUP),
                            line,
                        );
                    }
                    for y in 0..SIDE.min(height.output - top) {
                        let row = (image * height.output + top + y) * width.output + left;
                        let region =
                            Region { row, column, rows: (count * SIDE).min(width.output - left), columns };
                        self.epilogue.finish(origins, region, sums.cast::<i32>().add(y * line), registers);
                    }
                    first += count;
                }
            }
        }
    }
}

/// Six neighbouring inputs to their values at the points, in 16-bit lanes.
#[inline]
#[target_feature(enable = "avx2")]
fn to_points(d: [__m256i; POINTS]) -> [__m256i; POINTS] {
    let (add, sub) = (_mm256_add_epi16, _mm256_sub_epi16);
    let (even, odd) = (sub(d[4], d[2]), sub(d[3], d[1]));
    let (near_even, near_odd) =
        (sub(d[4], _mm256_slli_epi16::<2>(d[2])), sub(d[3], _mm256_slli_epi16::<2>(d[1])));
    [
        add(even, _mm256_slli_epi16::<2>(sub(d[0], d[2]))),
        add(near_even, near_odd),
        sub(near_even, near_odd),
        add(even, add(odd, odd)),
        sub(even, add(odd, odd)),
        sub(sub(d[5], d[3]), _mm256_slli_epi16::<2>(odd)),
    ]
}

/// The products at the points to 24 times four neighbouring outputs, in 32-bit lanes.
#[inline]
#[target_feature(enable = "avx2")]
fn from_points(m: [__m256i; POINTS]) -> [__m256i; SIDE] {
    let (add, sub) = (_mm256_add_epi32, _mm256_sub_epi32);
    let (near_even, near_odd, even, odd) =
        (add(m[1], m[2]), sub(m[1], m[2]), add(m[3], m[4]), sub(m[3], m[4]));
    [
        add(add(m[0], near_even), even),
        add(near_odd, add(odd, odd)),
        add(near_even, _mm256_slli_epi32::<2>(even)),
        add(near_odd, _mm256_slli_epi32::<2>(add(add(odd, odd), m[5]))),
    ]
}

impl Kernel for IntegerWinograd {
    fn name(&self) -> &'static str {
        "integer_winograd"
    }

    fn scratch_bytes(&self) -> usize {
        self.cpus.threads * self.scratch_parts().iter().sum::<usize>()
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let (walk, thread_bytes) = (&self.epilogue.walk, self.scratch_bytes() / self.cpus.threads);
        let shared = Shared((walk.origins(inputs, output, 0), scratch));
        parallel_for(self.cpus.threads, self.spans * self.chunks, &|task, thread| {
            let (origins, scratch) = shared.get();
            let tiles = share(self.tiles, self.chunks, task % self.chunks);
            let groups = share(walk.columns.len.div_ceil(GROUP), self.spans, task / self.chunks);
            // SAFETY: tasks write disjoint tiles or filters, and threads have disjoint scratch.
            unsafe { self.compute(origins, tiles, groups, scratch.wrapping_add(thread * thread_bytes)) };
        });
        Ok(())
    }
}
