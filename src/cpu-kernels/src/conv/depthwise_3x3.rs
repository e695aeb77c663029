//! Depthwise 3×3 convolution of stride 1 or 2. The nine weights stay in registers while a window slides
//! along a few output lines at once, so each input is loaded about once.

use crate::epilogue::{Epilogue, PostOps};
use crate::kernel::{Kernel, Outcome, Shared};
use crate::program::Program;
use crate::simd::{Simd, SimdOp, dispatch, geometry};
use crate::walk::{Origins, Region, Walk, share};
use crate::window::WindowAxis;
use crate::{Cpus, parallel_for};

const TAPS: usize = 3;
/// The most output lines in a band, and the input lines that those can need.
const MOST_LINES: usize = 4;
const MOST_INPUT_LINES: usize = 2 * MOST_LINES + 1;

/// Takes a dense float image, and float weights with one row of `weight_stride` for each tap.
pub(super) struct Depthwise3x3 {
    cpus: Cpus,
    batch: usize,
    window: [WindowAxis; 2],
    weight_stride: usize,
    /// The bands of output lines in one image.
    bands: usize,
    /// Stands in for a line of padding.
    zeros: Vec<f32>,
    walk: Walk,
    epilogue: Epilogue,
}

impl Depthwise3x3 {
    /// Gives `None` where this kernel does not apply.
    pub(super) fn new(
        cpus: Cpus,
        batch: usize,
        window: &[WindowAxis],
        weight_stride: usize,
        walk: Walk,
        epilogue: &Program,
    ) -> Option<Self> {
        let window @ [height, width] = <[WindowAxis; 2]>::try_from(window).ok()?;
        // A matrix-product tile is as many vectors wide as a band is lines high: both follow the register count.
        let ((lanes, most_lines), channels) = (geometry(cpus.isa), walk.columns.len);
        let fits = |axis: &WindowAxis| (axis.kernel, axis.stride, axis.dilation) == (TAPS, width.stride, 1);
        let epilogue = Epilogue::new(epilogue, &walk);
        if width.stride > 2 || !window.iter().all(fits) || channels < lanes || epilogue.has_residual() {
            return None;
        }
        let cpus = cpus.for_work((walk.rows.len * channels).saturating_mul(12));
        let bands = height
            .output
            .div_ceil(most_lines)
            .next_multiple_of(cpus.threads.div_ceil(batch))
            .min(height.output);
        Some(Self {
            cpus,
            batch,
            window,
            weight_stride,
            bands,
            zeros: vec![0.0; width.input * channels],
            walk,
            epilogue,
        })
    }
}

/// Some output lines of one image.
struct Band<'a> {
    kernel: &'a Depthwise3x3,
    inputs: [*const f32; MOST_INPUT_LINES],
    weights: *const f32,
    output: *mut f32,
    post_ops: PostOps,
}

struct Slide<'a, const LINES: usize, const STRIDE: usize>(&'a Band<'a>);

impl<const LINES: usize, const STRIDE: usize> SimdOp for Slide<'_, LINES, STRIDE> {
    type Output = ();

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    unsafe fn run<S: Simd>(self, s: S) {
        let &Band { kernel, ref inputs, weights, output, post_ops } = self.0;
        let (WindowAxis { input: input_width, output: width, pad_begin, .. }, channels) =
            (kernel.window[1], kernel.walk.columns.len);
        let [low, high] = post_ops.clamp.unwrap_or([f32::NEG_INFINITY, f32::INFINITY]);
        let (low, high, line_len) = (s.splat(low), s.splat(high), width * channels);
        for channel in (0..channels).step_by(S::LANES) {
            // A last vector that would be partial overlaps the one before.
            let channel = channel.min(channels - S::LANES);
            // SAFETY: a whole vector of channels exists, and columns are checked against the image.
            unsafe {
                let mut factors = [[s.zero(); TAPS]; TAPS];
                for tap in 0..TAPS * TAPS {
                    factors[tap / TAPS][tap % TAPS] =
                        s.load(weights.add(tap * kernel.weight_stride + channel));
                }
                let bias = post_ops.start(s, channel, S::LANES);
                // The sums of the current pixel and of the two after it, on each line.
                let mut sums = [[bias; LINES]; TAPS];
                let mut column = pad_begin.wrapping_neg();
                // Adds the next input column, which is tap `$tap` of the current pixel.
                macro_rules! add_column {
                    ($tap:expr) => {
                        if column < input_width {
                            let offset = column * channels + channel;
                            for y in 0..TAPS {
                                for line in 0..LINES {
                                    let value = s.load(inputs[line * STRIDE + y].add(offset));
                                    for pixel in 0..$tap / STRIDE + 1 {
                                        sums[pixel][line] = s.mul_add(
                                            value,
                                            factors[y][$tap - pixel * STRIDE],
                                            sums[pixel][line],
                                        );
                                    }
                                }
                            }
                        }
                        column = column.wrapping_add(1);
                    };
                }
                add_column!(0usize);
                if STRIDE == 1 {
                    add_column!(1);
                }
                let mut to = output.add(channel);
                for _ in 0..width {
                    if STRIDE == 2 {
                        add_column!(1);
                    }
                    add_column!(2);
                    if !post_ops.scale.is_null() {
                        for line in 0..LINES {
                            sums[0][line] = post_ops.rescale(s, sums[0][line], channel, S::LANES);
                        }
                    }
                    for line in 0..LINES {
                        s.store(to.add(line * line_len), s.min(high, s.max(low, sums[0][line])));
                    }
                    (sums, to) = ([sums[1], sums[2], [bias; LINES]], to.wrapping_add(channels));
                }
            }
        }
    }
}

struct Task<'a> {
    kernel: &'a Depthwise3x3,
    origins: &'a Origins,
    band: usize,
    scratch: *mut u8,
}

impl SimdOp for Task<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let (kernel @ Depthwise3x3 { window: [height, width], walk, epilogue, .. }, origins) =
            (self.kernel, self.origins);
        let (image, lines) =
            (self.band / kernel.bands, share(height.output, kernel.bands, self.band % kernel.bands));
        let (channels, row) = (walk.columns.len, (image * height.output + lines.start) * width.output);
        let input_line = |offset: usize| match height.position(lines.start, offset) {
            y if y < height.input => {
                origins[0].cast::<f32>().wrapping_add((image * height.input + y) * width.input * channels)
            }
            _ => kernel.zeros.as_ptr(),
        };
        let band = &Band {
            kernel,
            inputs: std::array::from_fn(input_line),
            weights: origins[1].cast(),
            output: origins[walk.output()].cast::<f32>().wrapping_add(row * channels),
            post_ops: epilogue.post_ops(walk, origins),
        };
        // SAFETY: each arm matches the band, which belongs to this task.
        unsafe {
            match (lines.len(), width.stride) {
                (1, 1) => s.call(Slide::<1, 1>(band)),
                (1, _) => s.call(Slide::<1, 2>(band)),
                (3, 1) if S::TILE_VECTORS > 2 => s.call(Slide::<3, 1>(band)),
                (3, _) if S::TILE_VECTORS > 2 => s.call(Slide::<3, 2>(band)),
                (4, 1) if S::TILE_VECTORS > 2 => s.call(Slide::<4, 1>(band)),
                (4, _) if S::TILE_VECTORS > 2 => s.call(Slide::<4, 2>(band)),
                (_, 1) => s.call(Slide::<2, 1>(band)),
                _ => s.call(Slide::<2, 2>(band)),
            }
            let region = Region { row, column: 0, rows: lines.len() * width.output, columns: channels };
            epilogue.run_rest(s, walk, origins, region, self.scratch);
        }
    }
}

impl Kernel for Depthwise3x3 {
    fn name(&self) -> &'static str {
        "depthwise_3x3"
    }

    fn scratch_bytes(&self) -> usize {
        self.cpus.threads * self.epilogue.scratch_bytes()
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let shared = Shared((self.walk.origins(inputs, output, 0), scratch));
        parallel_for(self.cpus.threads, self.batch * self.bands, &|band, thread| {
            let (origins, scratch) =
                (&shared.get().0, shared.get().1.wrapping_add(thread * self.epilogue.scratch_bytes()));
            // SAFETY: tasks write disjoint lines, and threads have disjoint scratch.
            unsafe { dispatch(self.cpus.isa, Task { kernel: self, origins, band, scratch }) };
        });
        Ok(())
    }
}
