//! Winograd convolution for 3×3 filters of stride 1: 2.25 or 4 times fewer multiplications.
//!
//! The output is divided into square tiles. For a chunk of tiles, the inputs are transformed to
//! `[point][tile][channel]`; then, for one group of filters at a time, each point is a small matrix product,
//! and the results are transformed back while they are in the cache. Tiles that hold `outliers` are convolved directly.

mod filters;
mod outliers;
mod transforms;

use std::ops::Range;
use std::sync::Arc;

use filters::FilterTransform;
use outliers::{DirectTile, SquaredNorms, has_outlier};

use super::PackedFilters;
use crate::epilogue::{Epilogue, PostOps};
use crate::gemm::{Strip, TILE_ROWS};
use crate::host::memory::{CACHE_LINE, Pages};
use crate::kernel::{Kernel, Outcome, Shared};
use crate::left_rows::Segment;
use crate::program::Program;
use crate::simd::{MAX_LANES, Simd, SimdOp, dispatch};
use crate::walk::{Origins, Region, Walk, share};
use crate::window::WindowAxis;
use crate::{Cpus, parallel_for};

/// Fetching a weight from memory takes about as long as this many multiplications by it.
const FETCH_COST: usize = 18;
/// Transforming one value takes about as long as this many multiplications.
const TRANSFORM_COST: usize = 16;
/// Tiles in a chunk: enough to repay reading the weights, few enough to stay in the cache.
const CHUNK_TILES: usize = 4 * TILE_ROWS;
/// Transforming a weight in each run takes about as long as this many multiplications by it, at each point.
const FILTER_COST: usize = 40;
/// The most scratch memory for filters that are transformed in each run.
const MAX_FILTER_BYTES: usize = 64 << 20;

/// What the threads divide among them.
#[derive(Clone, Copy, PartialEq)]
enum Division {
    /// Each takes whole chunks, and so reads all the weights.
    Chunks,
    /// All work on one chunk, and divide the groups of filters.
    Groups,
    /// There are too few of either. All work on the one chunk, and divide the products at the points.
    Points,
}

/// Takes a dense float image.
pub(super) struct Winograd {
    cpus: Cpus,
    /// The side of an input tile, 4 or 6; that of an output tile is 2 less.
    points: usize,
    window: [WindowAxis; 2],
    channels: usize,
    /// For the kernel's second input.
    filter_transform: FilterTransform,
    /// Its result, if the budget had room for that. Otherwise each run makes it in the scratch memory.
    kept_filters: Option<Arc<Pages>>,
    panel_width: usize,
    group_panels: usize,
    input_pixels: usize,
    tiles: usize,
    chunks: usize,
    /// Where each tile of a chunk starts in one point's matrix of inputs.
    row_offsets: Vec<usize>,
    division: Division,
    walk: Walk,
    epilogue: Epilogue,
}

impl Winograd {
    /// Gives `None` where the method is not allowed, does not apply or would not pay.
    pub(super) fn new(
        cpus: Cpus,
        filters: &PackedFilters,
        batch: usize,
        window: &[WindowAxis],
        walk: Walk,
        epilogue: &Program,
    ) -> Option<Winograd> {
        let window @ [height, width] = <[WindowAxis; 2]>::try_from(window).ok()?;
        let (channels, outputs) = (filters.shape().channels, filters.shape().filters);
        let is_plain = |axis: &WindowAxis| (axis.kernel, axis.stride, axis.dilation) == (3, 1, 1);
        if filters.shape().groups != 1 || channels < MAX_LANES || !window.iter().all(is_plain) {
            return None;
        }
        let tiles =
            |points: usize| batch * height.output.div_ceil(points - 2) * width.output.div_ceil(points - 2);
        let cost = |points: usize| {
            let transforms = tiles(points) * (channels + outputs) * TRANSFORM_COST;
            points * points * (channels * outputs * tiles(points).max(FETCH_COST) + transforms)
        };
        let direct_cost = 9 * channels * outputs * walk.rows.len.max(FETCH_COST);
        let full_cost = |&(points, is_kept): &(usize, bool)| {
            cost(points) + if is_kept { 0 } else { points * points * channels * outputs * FILTER_COST }
        };
        let mut candidates = vec![(4, true), (6, true), (4, false), (6, false)];
        candidates.retain(|candidate| full_cost(candidate) * 5 <= direct_cost * 4);
        candidates.sort_by_key(full_cost);
        let (points, filter_transform, kept_filters) =
            candidates.into_iter().find_map(|(points, is_kept)| {
                let (transform, packed) = (FilterTransform::new(filters, points), filters.as_ptr());
                // SAFETY: the transform was made for these filters.
                if !filters.allow_winograd(|| unsafe { transform.suits(cpus, packed) }) {
                    return None;
                }
                if !is_kept {
                    return (transform.bytes() <= MAX_FILTER_BYTES).then_some((points, transform, None));
                }
                // SAFETY: as above, and the memory has the size that is asked for.
                let kept = filters.transformed(points - 2, transform.bytes(), |to| unsafe {
                    transform.run(cpus, packed, to)
                })?;
                Some((points, transform, Some(kept)))
            })?;

        let (tiles, panel_width) = (tiles(points), filters.weights().packing().width);
        let cpus = cpus.for_work(cost(points) / 4);
        let group_panels = (64 / panel_width).max(1);
        let groups = outputs.div_ceil(group_panels * panel_width);
        let (division, chunks) = if tiles < cpus.threads * CHUNK_TILES && groups >= cpus.threads {
            (Division::Groups, tiles.div_ceil(3 * CHUNK_TILES))
        } else if tiles < cpus.threads * FETCH_COST {
            (Division::Points, 1)
        } else {
            (Division::Chunks, (tiles / CHUNK_TILES).max(1).next_multiple_of(cpus.threads))
        };
        let epilogue = Epilogue::new(epilogue, &walk);
        Some(Winograd {
            cpus,
            points,
            window,
            channels,
            filter_transform,
            kept_filters,
            panel_width,
            group_panels,
            input_pixels: batch * height.input * width.input,
            tiles,
            chunks,
            row_offsets: (0..tiles.div_ceil(chunks)).map(|tile| tile * channels).collect(),
            division,
            walk,
            epilogue,
        })
    }

    fn group_width(&self) -> usize {
        self.group_panels * self.panel_width
    }

    fn groups(&self) -> usize {
        self.walk.columns.len.div_ceil(self.group_width())
    }

    fn columns_of(&self, group: usize) -> Range<usize> {
        group * self.group_width()..self.walk.columns.len.min((group + 1) * self.group_width())
    }

    /// The floats from one point's matrix to the next: an odd number of cache lines, so that the points
    /// fall on different cache sets.
    fn point_stride(&self, row: usize) -> usize {
        (self.tiles.div_ceil(self.chunks) * row).next_multiple_of(2 * MAX_LANES) + MAX_LANES
    }

    fn matrices_bytes(&self, row: usize) -> usize {
        self.points * self.points * self.point_stride(row) * size_of::<f32>()
    }

    fn thread_bytes(&self) -> usize {
        self.direct_offset() + self.direct_floats().next_multiple_of(MAX_LANES) * size_of::<f32>()
    }

    /// Where the scratch for a [`DirectTile`] starts in a thread's, after that for the epilogue.
    fn direct_offset(&self) -> usize {
        self.epilogue.scratch_bytes()
    }

    /// Where the products start in the scratch, after the threads' parts and the transformed inputs.
    fn products_offset(&self) -> usize {
        let input_buffers = if self.division == Division::Chunks { self.cpus.threads } else { 1 };
        self.cpus.threads * self.thread_bytes() + input_buffers * self.matrices_bytes(self.channels)
    }

    /// Where the pixels' norms start, after the products. A flag for each tile follows them.
    fn norms_offset(&self) -> usize {
        let product_buffers =
            if self.division == Division::Points { self.groups() } else { self.cpus.threads };
        self.products_offset() + product_buffers * self.matrices_bytes(self.group_width())
    }

    /// Where filters that are not kept lie in the scratch, after the flags.
    fn filters_offset(&self) -> usize {
        (self.norms_offset() + self.input_pixels * size_of::<f32>() + self.tiles).next_multiple_of(CACHE_LINE)
    }

    #[inline(always)]
    fn place(&self, tile: usize) -> TilePlace {
        let (side, [height, width]) = (self.points - 2, self.window);
        let [down, across] = self.window.map(|axis| axis.output.div_ceil(side));
        let (image, top, left) = (tile / (down * across), tile / across % down * side, tile % across * side);
        TilePlace {
            image,
            top,
            left,
            lines: side.min(height.output - top),
            pixels: side.min(width.output - left),
            first_output: (image * height.output + top) * width.output + left,
        }
    }

    /// The number, among the pixels of all images, of a tile's input in `row` and `column`. Padding has none.
    #[inline(always)]
    fn input_pixel(&self, place: &TilePlace, row: usize, column: usize) -> Option<usize> {
        let [height, width] = &self.window;
        let (y, x) = (height.position(place.top, row), width.position(place.left, column));
        (y < height.input && x < width.input).then(|| (place.image * height.input + y) * width.input + x)
    }
}

/// Where a tile lies in the output.
struct TilePlace {
    image: usize,
    top: usize,
    left: usize,
    /// The lines that exist, and the pixels of each. Tiles at the image's far edges are incomplete.
    lines: usize,
    pixels: usize,
    /// The number of its first pixel among those of all images.
    first_output: usize,
}

/// The memory of one chunk of tiles.
#[derive(Clone)]
struct Chunk<'a> {
    winograd: &'a Winograd,
    origins: &'a Origins,
    tiles: Range<usize>,
    inputs: *mut f32,
    filters: *const f32,
    /// The squared norm of each pixel of the input.
    norms: *const f32,
    /// For each of all tiles, whether it is convolved directly. Transforming its inputs decides that.
    is_direct: *mut bool,
}

/// Transforms the inputs of these tiles of a chunk.
struct TransformInputs<'a, const POINTS: usize>(&'a Chunk<'a>, Range<usize>);

impl<const POINTS: usize> SimdOp for TransformInputs<'_, POINTS> {
    type Output = ();

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "rows and columns are transposed")]
    unsafe fn run<S: Simd>(self, s: S) {
        static ZEROS: [f32; MAX_LANES] = [0.0; MAX_LANES];
        let TransformInputs(chunk, tiles) = self;
        let channels = chunk.winograd.channels;
        let point_stride = chunk.winograd.point_stride(channels);
        for tile in tiles {
            let place = chunk.winograd.place(tile);
            let mut norms = [[0.0; POINTS]; POINTS];
            // Each pixel as its address and a mask for the channel; padding reads the same zeros every time.
            let mut pixels = [[(ZEROS.as_ptr(), 0); POINTS]; POINTS];
            for i in 0..POINTS {
                for j in 0..POINTS {
                    if let Some(pixel) = chunk.winograd.input_pixel(&place, i, j) {
                        pixels[j][i] =
                            (chunk.origins[0].cast::<f32>().wrapping_add(pixel * channels), usize::MAX);
                        // SAFETY: every pixel has a norm.
                        norms[i][j] = unsafe { *chunk.norms.add(pixel) };
                    }
                }
            }
            // SAFETY: every tile has a flag, and one task transforms this tile.
            unsafe { *chunk.is_direct.add(tile) = has_outlier(&norms, place.lines, place.pixels) };
            for channel in (0..channels).step_by(S::LANES) {
                // A last vector that would be partial overlaps the one before.
                let channel = channel.min(channels - S::LANES);
                let mut to = chunk.inputs.wrapping_add((tile - chunk.tiles.start) * channels + channel);
                let mut columns = [[s.zero(); POINTS]; POINTS];
                // SAFETY: a whole vector of channels exists at each pixel, and the chunk has a row for this tile.
                unsafe {
                    for j in 0..POINTS {
                        for i in 0..POINTS {
                            columns[j][i] = s.load(pixels[j][i].0.add(channel & pixels[j][i].1));
                        }
                        columns[j] = transforms::input(s, columns[j]);
                    }
                    for i in 0..POINTS {
                        let mut row = [s.zero(); POINTS];
                        for j in 0..POINTS {
                            row[j] = columns[j][i];
                        }
                        for value in transforms::input(s, row) {
                            s.store(to, value);
                            to = to.wrapping_add(point_stride);
                        }
                    }
                }
            }
        }
    }
}

/// Multiplies a chunk's transformed inputs by one group of filters, at some of the points.
struct Multiply<'a> {
    chunk: &'a Chunk<'a>,
    group: usize,
    points: Range<usize>,
    products: *mut f32,
}

impl SimdOp for Multiply<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let winograd @ &Winograd { channels, panel_width, points, .. } = self.chunk.winograd;
        let (group_width, count) = (winograd.group_width(), self.chunk.tiles.len());
        let (input_stride, product_stride) =
            (winograd.point_stride(channels), winograd.point_stride(group_width));
        let (columns, products, matrix) =
            (winograd.columns_of(self.group), self.products, channels * panel_width);
        for column in columns.clone().step_by(panel_width) {
            for point in self.points.clone() {
                let right =
                    self.chunk.filters.wrapping_add(column * points * points * channels + point * matrix);
                let strip = Strip {
                    left: self.chunk.inputs.wrapping_add(point * input_stride),
                    rows: &winograd.row_offsets[..count],
                    segments: &[Segment { offset: 0, len: channels }],
                    columns: panel_width.min(columns.end - column).next_multiple_of(S::LANES),
                    right,
                    right_stride: panel_width,
                    output: products.wrapping_add(point * product_stride + column - columns.start),
                    output_stride: group_width,
                    resumes: false,
                    post_ops: PostOps::NONE,
                    upcoming: right.wrapping_add(matrix).cast(),
                    upcoming_bytes: panel_width * size_of::<f32>(),
                };
                // SAFETY: the rows are tiles of the chunk, and both the weights and the products have whole panels.
                unsafe { strip.compute(s) };
            }
        }
    }
}

/// Turns the products of one group of filters into the results of some tiles of a chunk.
struct FinishGroup<'a, const POINTS: usize> {
    chunk: &'a Chunk<'a>,
    group: usize,
    tiles: Range<usize>,
    products: *const f32,
    scratch: *mut u8,
}

impl<const POINTS: usize> SimdOp for FinishGroup<'_, POINTS> {
    type Output = ();

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "rows and columns are transposed")]
    unsafe fn run<S: Simd>(self, s: S) {
        let (winograd, origins) = (self.chunk.winograd, self.chunk.origins);
        let Winograd { window: [_, width], walk, epilogue, .. } = winograd;
        let (filters, group_width, side) = (walk.columns.len, winograd.group_width(), POINTS - 2);
        let (columns, products) = (winograd.columns_of(self.group), self.products);
        let (point_stride, post_ops) = (winograd.point_stride(group_width), epilogue.post_ops(walk, origins));
        let output = origins[walk.output()].cast::<f32>();
        // SAFETY: the products are complete, and only pixels and filters that exist are written.
        unsafe {
            for tile in self.tiles {
                let TilePlace { lines, pixels, first_output: corner, .. } = winograd.place(tile);
                let mut transformed = columns.clone();
                if *self.chunk.is_direct.add(tile) {
                    let (filters, scratch) =
                        (std::mem::take(&mut transformed), self.scratch.add(winograd.direct_offset()).cast());
                    s.call(DirectTile { winograd, origins, tile, filters, post_ops, scratch });
                }
                for column in transformed.step_by(S::LANES) {
                    let mut from =
                        products.add((tile - self.chunk.tiles.start) * group_width + column - columns.start);
                    let mut rows = [[s.zero(); POINTS]; POINTS];
                    for i in 0..POINTS {
                        for j in 0..POINTS {
                            rows[i][j] = s.load(from);
                            from = from.wrapping_add(point_stride);
                        }
                        rows[i] = transforms::output(s, rows[i]);
                    }
                    let count = filters - column;
                    let bias = post_ops.start(s, column, count);
                    for x in (0..side).take_while(|&x| x < pixels) {
                        let mut values = [s.zero(); POINTS];
                        for i in 0..POINTS {
                            values[i] = rows[i][x];
                        }
                        let values = transforms::output(s, values);
                        for y in 0..side {
                            if y < lines {
                                let pixel = corner + y * width.output + x;
                                let value = post_ops.finish(s, s.add(values[y], bias), pixel, column, count);
                                s.store_first(output.add(pixel * filters + column), value, count);
                            }
                        }
                    }
                }
                for y in 0..lines {
                    let region = Region {
                        row: corner + y * width.output,
                        column: columns.start,
                        rows: pixels,
                        columns: columns.len(),
                    };
                    epilogue.run_rest(s, walk, origins, region, self.scratch);
                }
            }
        }
    }
}

impl Winograd {
    /// # Safety
    /// As for [`Kernel::run`]; `POINTS` is `self.points`.
    unsafe fn run_with<const POINTS: usize>(&self, origins: &Origins, scratch: *mut u8) {
        let (Cpus { isa, threads }, groups) = (self.cpus, self.groups());
        let shared = Shared((*origins, scratch));
        let scratch_of = |thread: usize| shared.get().1.wrapping_add(thread * self.thread_bytes());
        let norms = || shared.get().1.wrapping_add(self.norms_offset()).cast::<f32>();
        let filters = || match &self.kept_filters {
            Some(kept) => kept.as_ptr().cast::<f32>(),
            None => shared.get().1.wrapping_add(self.filters_offset()).cast(),
        };
        let chunk_at = |index: usize, buffer: usize| Chunk {
            winograd: self,
            origins: &shared.get().0,
            tiles: share(self.tiles, self.chunks, index),
            inputs: scratch_of(threads).wrapping_add(buffer * self.matrices_bytes(self.channels)).cast(),
            filters: filters(),
            norms: norms(),
            is_direct: norms().wrapping_add(self.input_pixels).cast(),
        };
        let products_at = |buffer: usize| {
            let offset = self.products_offset() + buffer * self.matrices_bytes(self.group_width());
            shared.get().1.wrapping_add(offset).cast::<f32>()
        };
        // SAFETY: tasks write disjoint pixels, tiles, points or filters. The filters, the norms, a chunk's inputs and its
        // products are complete before they are read.
        unsafe {
            let compute_group = |chunk: &Chunk, group: usize, thread: usize| {
                let (products, tiles, scratch) =
                    (products_at(thread), chunk.tiles.clone(), scratch_of(thread));
                dispatch(isa, Multiply { chunk, group, points: 0..POINTS * POINTS, products });
                dispatch(isa, FinishGroup::<POINTS> { chunk, group, tiles, products, scratch });
            };
            if self.kept_filters.is_none() {
                self.filter_transform.run(self.cpus, origins[1], filters());
            }
            let tasks = self.cpus.tasks_for(self.input_pixels);
            parallel_for(threads, tasks, &|task, _| {
                let (image, pixels) = (shared.get().0[0].cast(), share(self.input_pixels, tasks, task));
                dispatch(isa, SquaredNorms { image, channels: self.channels, pixels, norms: norms() });
            });
            if self.division == Division::Chunks {
                return parallel_for(threads, self.chunks, &|index, thread| {
                    let chunk = &chunk_at(index, thread);
                    dispatch(isa, TransformInputs::<POINTS>(chunk, chunk.tiles.clone()));
                    for group in 0..groups {
                        compute_group(chunk, group, thread);
                    }
                });
            }
            for index in 0..self.chunks {
                let tiles = share(self.tiles, self.chunks, index);
                parallel_for(threads, tiles.len(), &|task, _| {
                    dispatch(
                        isa,
                        TransformInputs::<POINTS>(
                            &chunk_at(index, 0),
                            tiles.start + task..tiles.start + task + 1,
                        ),
                    );
                });
                if self.division == Division::Groups {
                    parallel_for(threads, groups, &|group, thread| {
                        compute_group(&chunk_at(index, 0), group, thread)
                    });
                    continue;
                }
                let parts = self.cpus.tasks_for(groups * POINTS * POINTS).div_ceil(groups);
                parallel_for(threads, groups * parts, &|task, _| {
                    let (group, points) = (task / parts, share(POINTS * POINTS, parts, task % parts));
                    dispatch(
                        isa,
                        Multiply { chunk: &chunk_at(index, 0), group, points, products: products_at(group) },
                    );
                });
                let parts = self.cpus.tasks_for(tiles.len()).div_ceil(groups);
                parallel_for(threads, groups * parts, &|task, thread| {
                    let (chunk, group, tiles) =
                        (&chunk_at(index, 0), task / parts, share(tiles.len(), parts, task % parts));
                    let (products, scratch) = (products_at(group), scratch_of(thread));
                    dispatch(isa, FinishGroup::<POINTS> { chunk, group, tiles, products, scratch });
                });
            }
        }
    }
}

impl Kernel for Winograd {
    fn name(&self) -> &'static str {
        "winograd"
    }

    fn scratch_bytes(&self) -> usize {
        self.filters_offset() + if self.kept_filters.is_some() { 0 } else { self.filter_transform.bytes() }
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let origins = &self.walk.origins(inputs, output, 0);
        // SAFETY: the caller's guarantees carry over.
        unsafe {
            if self.points == 4 {
                self.run_with::<4>(origins, scratch)
            } else {
                self.run_with::<6>(origins, scratch)
            }
        };
        Ok(())
    }
}
