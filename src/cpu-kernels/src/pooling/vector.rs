//! Max and average pooling, with the channels in a vector's lanes.

use super::PoolingMode;
use super::planar::PlanarPooling;
use crate::element::{Element, Operand};
use crate::kernel::{Kernel, Outcome, Shared};
use crate::sequence::{Place, Sequence};
use crate::simd::{Simd, SimdOp, dispatch};
use crate::window::{SPATIAL_AXES, WindowAxis, image_lens};
use crate::{Cpus, parallel_for};

/// Pooling of floats, halves or bf16, or max pooling of bytes. Axes are `[batch, spatial.., channels]`, with any strides.
#[derive(Clone, Debug)]
pub struct Pooling {
    pub mode: PoolingMode,
    pub batch: usize,
    pub channels: usize,
    /// One to three axes.
    pub window: Vec<WindowAxis>,
    pub input: Operand,
    pub output: Operand,
}

impl Pooling {
    /// Plans the pooling.
    pub fn plan(&self, cpus: Cpus) -> Sequence {
        let mut sequence = Sequence::new("pooling", cpus);
        let input_lens = image_lens(self.batch, self.window.iter().map(|axis| axis.input), self.channels);
        let lens = image_lens(self.batch, self.window.iter().map(|axis| axis.output), self.channels);
        let element = if self.input.element.is_byte() { self.input.element } else { Element::F32 };
        let (elements, taps): (usize, usize) =
            (lens.iter().product(), self.window.iter().map(|axis| axis.kernel).product());
        let cpus = cpus.for_work(elements.saturating_mul(2 * taps + 4));
        let has_planes = element == Element::F32 && self.input.strides[self.window.len()] == 1;
        let planar = PlanarPooling::new(cpus, self.mode, self.batch * self.channels, &self.window);
        if let Some(kernel) = planar.filter(|_| has_planes) {
            let in_planes = |image: &Operand| Operand { strides: channels_first(&image.strides), ..*image };
            let input = sequence.dense_floats(
                &channels_first(&input_lens),
                Place::Input(0, 0),
                &in_planes(&self.input),
            );
            sequence.push_dense(
                kernel,
                vec![input],
                element,
                &channels_first(&lens),
                &in_planes(&self.output),
            );
            return sequence;
        }
        let input = sequence.dense(element, &input_lens, Place::Input(0, 0), &self.input);
        let kernel = DensePooling {
            cpus,
            element,
            mode: self.mode,
            batch: self.batch,
            channels: self.channels,
            window: WindowAxis::in_three_dimensions(&self.window),
        };
        sequence.push_dense(kernel, vec![input], element, &lens, &self.output);
        sequence
    }
}

/// `[batch, spatial.., channels]` as `[batch, channels, spatial..]`.
fn channels_first(axes: &[usize]) -> Vec<usize> {
    let mut axes = axes.to_vec();
    axes[1..].rotate_right(1);
    axes
}

/// A [`Pooling`] whose input and output are dense.
struct DensePooling {
    cpus: Cpus,
    element: Element,
    mode: PoolingMode,
    batch: usize,
    channels: usize,
    window: [WindowAxis; SPATIAL_AXES],
}

/// One line of output pixels.
struct Line<'a> {
    pooling: &'a DensePooling,
    index: usize,
    input: *const f32,
    output: *mut f32,
}

impl Line<'_> {
    /// The greatest bytes of all channels at output position `at`.
    #[inline(always)]
    unsafe fn pool_bytes<T: Copy + Ord>(&self, [image, z, y, x]: [usize; 4], lowest: T) {
        const RUN: usize = 32;
        let &DensePooling { channels, window: [depth, height, width], .. } = self.pooling;
        let pixel = self.output.cast::<T>().wrapping_add((self.index * width.output + x) * channels);
        // SAFETY: the pixel is this task's.
        let greatest = unsafe { std::slice::from_raw_parts_mut(pixel, channels) };
        greatest.fill(lowest);
        let (runs, rest) = greatest.as_chunks_mut::<RUN>();
        for kz in depth.taps(z) {
            for ky in height.taps(y) {
                let line =
                    (image * depth.input + depth.position(z, kz)) * height.input + height.position(y, ky);
                for kx in width.taps(x) {
                    let start = (line * width.input + width.position(x, kx)) * channels;
                    // SAFETY: the tap is on the input.
                    let tap =
                        unsafe { std::slice::from_raw_parts(self.input.cast::<T>().add(start), channels) };
                    let (tap_runs, tap_rest) = tap.as_chunks::<RUN>();
                    for (run, tap) in runs.iter_mut().zip(tap_runs) {
                        *run = std::array::from_fn(|i| run[i].max(tap[i]));
                    }
                    for (value, &tap) in rest.iter_mut().zip(tap_rest) {
                        *value = tap.max(*value);
                    }
                }
            }
        }
    }

    /// Pools `VECTORS` vectors of channels, the last of which may be partial, at output position `at`.
    #[inline(always)]
    unsafe fn pool<S: Simd, const VECTORS: usize>(&self, s: S, at: [usize; 4], channel: usize) {
        let &DensePooling { mode, channels, window: [depth, height, width], .. } = self.pooling;
        let [image, z, y, x] = at;
        let is_max = mode == PoolingMode::Max;
        let last_count = channels - channel - (VECTORS - 1) * S::LANES;
        let mut totals = [s.splat(if is_max { f32::NEG_INFINITY } else { 0.0 }); VECTORS];
        for kz in depth.taps(z) {
            for ky in height.taps(y) {
                let line =
                    (image * depth.input + depth.position(z, kz)) * height.input + height.position(y, ky);
                for kx in width.taps(x) {
                    let pixel = self
                        .input
                        .wrapping_add((line * width.input + width.position(x, kx)) * channels + channel);
                    for (v, total) in totals.iter_mut().enumerate() {
                        let count = if v + 1 == VECTORS { last_count } else { S::LANES };
                        // SAFETY: the tap is on the input, and only channels that exist are read.
                        let value = unsafe { s.load_first(pixel.add(v * S::LANES), count) };
                        *total = if is_max { s.max_or_nan(value, *total) } else { s.add(*total, value) };
                    }
                }
            }
        }
        if !is_max {
            let taps =
                mode.counted_taps(&depth, z) * mode.counted_taps(&height, y) * mode.counted_taps(&width, x);
            let divisor = s.splat(taps.max(1) as f32);
            for total in &mut totals {
                *total = s.div(*total, divisor);
            }
        }
        let pixel = self.output.wrapping_add((self.index * width.output + x) * channels + channel);
        for (v, &total) in totals.iter().enumerate() {
            // SAFETY: only channels that exist are written.
            unsafe { s.store_first(pixel.add(v * S::LANES), total, channels - channel - v * S::LANES) };
        }
    }
}

impl SimdOp for Line<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let &DensePooling { window: [depth, height, width], .. } = self.pooling;
        let (plane, y) = (self.index / height.output, self.index % height.output);
        for x in 0..width.output {
            let at = [plane / depth.output, plane % depth.output, y, x];
            // SAFETY: the position exists, and each arm names the images' type.
            unsafe {
                match self.pooling.element {
                    Element::U8 => self.pool_bytes(at, u8::MIN),
                    Element::I8 => self.pool_bytes(at, i8::MIN),
                    _ => self.pool_floats(s, at),
                }
            }
        }
    }
}

impl Line<'_> {
    #[inline(always)]
    unsafe fn pool_floats<S: Simd>(&self, s: S, at: [usize; 4]) {
        let (channels, mut channel) = (self.pooling.channels, 0);
        // SAFETY: each call starts every one of its vectors on a channel that exists.
        unsafe {
            while channel + 3 * S::LANES < channels {
                self.pool::<S, 4>(s, at, channel);
                channel += 4 * S::LANES;
            }
            while channel < channels {
                self.pool::<S, 1>(s, at, channel);
                channel += S::LANES;
            }
        }
    }
}

impl Kernel for DensePooling {
    fn name(&self) -> &'static str {
        "pooling"
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, _: *mut u8) -> Outcome {
        let shared = Shared((inputs[0].cast::<f32>(), output.cast::<f32>()));
        parallel_for(
            self.cpus.threads,
            self.batch * self.window[0].output * self.window[1].output,
            &|index, _| {
                let &(input, output) = shared.get();
                // SAFETY: each task writes its own line.
                unsafe { dispatch(self.cpus.isa, Line { pooling: self, index, input, output }) };
            },
        );
        Ok(())
    }
}
