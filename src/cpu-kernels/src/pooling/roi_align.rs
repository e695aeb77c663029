//! Bilinear pooling of regions of channels-last images, with the channels in the lanes.

use crate::element::{Element, Operand};
use crate::kernel::{IndexOutOfRange, Kernel, Outcome, Shared};
use crate::sequence::{Place, Sequence};
use crate::simd::{MAX_LANES, Simd, SimdOp, dispatch};
use crate::tile::{CopyTile, Tile};
use crate::{Cpus, parallel_for};

/// The pixels that are added to a bin in one pass over its channels: those of four samples.
const PIXELS_PER_PASS: usize = 16;

/// ONNX's RoiAlign on floats, halves or bf16.
///
/// The kernel's inputs are the images, the regions `[regions, 4]`, and the `I64` image of each region. The output is
/// dense `[regions, channels, bins down, bins across]`, of the images' type.
#[derive(Clone, Debug)]
pub struct RoiAlign {
    /// `[images, height, width, channels]`. None is 0.
    pub lens: [usize; 4],
    pub images: Operand,
    pub regions: usize,
    pub corners: Operand,
    pub index_stride: usize,
    /// Down and across a region.
    pub bins: [usize; 2],
    /// The samples along each side of a bin. With 0, it is the bin's size in pixels, rounded up.
    pub sampling_ratio: usize,
    pub spatial_scale: f32,
    /// Whether pixel centres lie at half coordinates. Otherwise a region is at least one pixel on each side.
    pub half_pixel: bool,
    /// Whether a bin is its largest weighted pixel, and not the mean of its samples.
    pub takes_max: bool,
}

impl RoiAlign {
    /// Plans the pooling.
    pub fn plan(self, cpus: Cpus) -> Sequence {
        let mut sequence = Sequence::new("roi_align", cpus);
        let images = sequence.dense_floats(&self.lens, Place::Input(0, 0), &self.images);
        let corners = sequence.dense_floats(&[self.regions, 4], Place::Input(1, 0), &self.corners);
        let outputs = self.regions * self.lens[3] * self.bins[0] * self.bins[1];
        let kernel = Planned { cpus: cpus.for_work(outputs.saturating_mul(32)), problem: self };
        sequence.push(kernel, vec![images, corners, Place::Input(2, 0)], Place::Output(0));
        sequence
    }

    /// How a region's `edges` on the images' spatial `axis` divide into bins and samples.
    fn grid(&self, axis: usize, edges: [f32; 2]) -> Grid {
        let [start, end] =
            edges.map(|edge| edge * self.spatial_scale - if self.half_pixel { 0.5 } else { 0.0 });
        let extent = if self.half_pixel { end - start } else { (end - start).max(1.0) };
        let bin_size = extent / self.bins[axis] as f32;
        let is_adaptive = self.sampling_ratio == 0;
        let samples = if is_adaptive { bin_size.ceil().max(0.0) } else { self.sampling_ratio as f32 };
        Grid { len: self.lens[1 + axis], start, bin_size, samples, is_adaptive }
    }
}

/// The samples of a region along one axis of `len` pixels.
#[derive(Clone, Copy)]
struct Grid {
    len: usize,
    start: f32,
    bin_size: f32,
    /// In each bin.
    samples: f32,
    is_adaptive: bool,
}

impl Grid {
    /// The two pixels of each sample of `bin` that touches the image, with their weights.
    #[inline(always)]
    fn pixels(self, bin: usize) -> impl Iterator<Item = (usize, f32)> {
        let origin = self.start + bin as f32 * self.bin_size;
        let mut samples = 0..self.samples as usize;
        if self.is_adaptive {
            // These are half a pixel to a pixel apart, so few of a huge bin's samples are near the image.
            samples.start = ((-2.0 - f64::from(origin)) * f64::from(self.samples) / f64::from(self.bin_size)
                - 1.0) as usize;
            samples.end = samples.end.min(samples.start.saturating_add(2 * self.len + 10));
        }
        samples
            .map(move |sample| origin + (sample as f32 + 0.5) * self.bin_size / self.samples)
            .filter(move |position| (-1.0..=self.len as f32).contains(position))
            .flat_map(move |position| {
                let low = (position as usize).min(self.len - 1);
                let high = (low + 1).min(self.len - 1);
                let fraction = if high == low { 0.0 } else { position.max(0.0) - low as f32 };
                [(low, 1.0 - fraction), (high, fraction)]
            })
    }
}

struct Planned {
    problem: RoiAlign,
    cpus: Cpus,
}

/// Takes weighted pixels into the `channels` floats of one bin.
struct Accumulate<'a> {
    pixels: &'a [(*const f32, f32)],
    bin: *mut f32,
    channels: usize,
    takes_max: bool,
}

impl SimdOp for Accumulate<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        for channel in (0..self.channels).step_by(S::LANES) {
            // SAFETY: the bin is padded to whole vectors, and only the channels of each pixel are read.
            unsafe {
                let mut total = s.load(self.bin.add(channel));
                for &(pixel, weight) in self.pixels {
                    let term =
                        s.mul(s.load_first(pixel.add(channel), self.channels - channel), s.splat(weight));
                    total = if self.takes_max { s.max_or_nan(total, term) } else { s.add(total, term) };
                }
                s.store(self.bin.add(channel), total);
            }
        }
    }
}

impl Planned {
    /// The floats from one bin to the next in a thread's scratch.
    fn pitch(&self) -> usize {
        self.problem.lens[3].next_multiple_of(MAX_LANES)
    }

    fn thread_floats(&self) -> usize {
        self.problem.bins[0] * self.problem.bins[1] * self.pitch()
    }

    /// # Safety
    /// `image` is one dense image, and `bin` has [`pitch`](Self::pitch) floats.
    unsafe fn pool(
        &self,
        image: *const f32,
        [down, across]: [Grid; 2],
        [row, column]: [usize; 2],
        bin: &mut [f32],
    ) {
        let RoiAlign { lens: [_, _, width, channels], takes_max, .. } = self.problem;
        let samples = down.samples * across.samples;
        // A sample outside the image is 0, which a maximum must then start from.
        let is_all_inside = || {
            let pixels = down.pixels(row).count() * across.pixels(column).count();
            pixels > 0 && pixels as f32 == 4.0 * samples
        };
        bin.fill(if takes_max && is_all_inside() { f32::NEG_INFINITY } else { 0.0 });
        let share = if takes_max { 1.0 } else { samples.recip() };
        let bin = bin.as_mut_ptr();
        // SAFETY: the grids give only pixels of the image.
        let accumulate = |pixels: &[_]| unsafe {
            dispatch(self.cpus.isa, Accumulate { pixels, bin, channels, takes_max })
        };
        let mut pixels = [(image, 0.0); PIXELS_PER_PASS];
        let mut count = 0;
        for (y, row_weight) in down.pixels(row) {
            for (x, weight) in across.pixels(column) {
                if count == PIXELS_PER_PASS {
                    accumulate(&pixels);
                    count = 0;
                }
                pixels[count] = (image.wrapping_add((y * width + x) * channels), row_weight * weight * share);
                count += 1;
            }
        }
        accumulate(&pixels[..count]);
    }
}

impl Kernel for Planned {
    fn name(&self) -> &'static str {
        "roi_align"
    }

    fn scratch_bytes(&self) -> usize {
        self.thread_floats().saturating_mul(self.cpus.threads * size_of::<f32>())
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let problem @ &RoiAlign { lens: [images, height, width, channels], regions, bins, .. } =
            &self.problem;
        // SAFETY: there is an index for each region.
        let image_of = |inputs: &[*const u8], region: usize| unsafe {
            *inputs[2].cast::<i64>().add(region * problem.index_stride)
        };
        if let Some(index) =
            (0..regions).map(|region| image_of(inputs, region)).find(|&index| index as usize >= images)
        {
            return Err(IndexOutOfRange { index: index.into(), len: images });
        }
        let (element, count): (Element, usize) = (problem.images.element, bins[0] * bins[1]);
        let shared = Shared((inputs, output, scratch.cast::<f32>()));
        parallel_for(self.cpus.threads, regions, &|region, thread| {
            let &(inputs, output, scratch) = shared.get();
            // SAFETY: the image's index was checked, each task writes its own region, and each thread has its own scratch.
            unsafe {
                let image = inputs[0]
                    .cast::<f32>()
                    .add(image_of(inputs, region) as usize * height * width * channels);
                let [left, top, right, bottom] = *inputs[1].cast::<[f32; 4]>().add(region);
                let grids = [problem.grid(0, [top, bottom]), problem.grid(1, [left, right])];
                let pooled = std::slice::from_raw_parts_mut(
                    scratch.add(thread * self.thread_floats()),
                    self.thread_floats(),
                );
                for (index, bin) in pooled.chunks_mut(self.pitch()).enumerate() {
                    self.pool(image, grids, [index / bins[1], index % bins[1]], bin);
                }
                let from = Tile::of_floats(pooled.as_mut_ptr(), self.pitch()).transposed();
                let to = Tile { start: output, element, row_stride: count, column_stride: 1 }
                    .at(region * channels, 0);
                dispatch(self.cpus.isa, CopyTile { from, to, rows: channels, columns: count });
            }
        });
        Ok(())
    }
}
