//! Depthwise convolution, with the channels in a vector's lanes and a run of pixels in registers.

use crate::epilogue::{Epilogue, PostOps};
use crate::kernel::{Kernel, Outcome, Shared};
use crate::program::Program;
use crate::simd::{Simd, SimdOp, dispatch};
use crate::walk::{Origins, Region, Walk, share};
use crate::window::{SPATIAL_AXES, WindowAxis};
use crate::{Cpus, parallel_for};

/// Output pixels computed together, so that they share the loads of the inputs that they overlap on.
const RUN: usize = 8;

/// Takes a dense float image, and float weights with one row of `weight_stride` for each tap.
pub(super) struct Depthwise {
    cpus: Cpus,
    batch: usize,
    window: [WindowAxis; SPATIAL_AXES],
    weight_stride: usize,
    walk: Walk,
    epilogue: Epilogue,
}

impl Depthwise {
    pub(super) fn new(
        cpus: Cpus,
        batch: usize,
        window: &[WindowAxis],
        weight_stride: usize,
        walk: Walk,
        epilogue: &Program,
    ) -> Depthwise {
        let taps: usize = window.iter().map(|axis| axis.kernel).product();
        let cpus = cpus.for_work((walk.rows.len * walk.columns.len).saturating_mul(taps + 4));
        let (window, epilogue) = (WindowAxis::in_three_dimensions(window), Epilogue::new(epilogue, &walk));
        Depthwise { cpus, batch, window, weight_stride, walk, epilogue }
    }

    fn runs_in_line(&self) -> usize {
        self.window[2].output.div_ceil(RUN)
    }
}

/// Some runs of pixels, numbered along the lines of the output.
struct Task<'a> {
    depthwise: &'a Depthwise,
    origins: Origins,
    runs: std::ops::Range<usize>,
    scratch: *mut u8,
}

/// One run, in all channels. `TAPS` and `STRIDE` are those of the last axis; `TAPS == 1` stands for any
/// geometry, taken a tap at a time.
struct Run<'a, const TAPS: usize, const STRIDE: usize>(&'a RunAt<'a>);

struct RunAt<'a> {
    depthwise: &'a Depthwise,
    image: *const f32,
    weights: *const f32,
    /// The first output pixel's position.
    at: [usize; SPATIAL_AXES],
    pixels: usize,
    output: *mut f32,
    post_ops: PostOps,
}

impl<const TAPS: usize, const STRIDE: usize> Run<'_, TAPS, STRIDE> {
    /// `count` channels from `channel` on. Without `AT_EDGE`, the run is whole and none of its taps along
    /// the line falls in the padding.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    unsafe fn convolve<S: Simd, const AT_EDGE: bool>(
        &self,
        s: S,
        taps: &[std::ops::Range<usize>; 2],
        channel: usize,
        count: usize,
    ) {
        let &RunAt { depthwise, image, weights, at: [z, y, x], pixels, output, post_ops } = self.0;
        let ([depth, height, width], weight_stride) = (&depthwise.window, depthwise.weight_stride);
        let channels = depthwise.walk.columns.len;
        // SAFETY: taps are checked against the image or known to be on it, only `count` channels are touched,
        // and rows of weights are padded to whole vectors.
        unsafe {
            let mut sums = [post_ops.start(s, channel, count); RUN];
            for kz in taps[0].clone() {
                for ky in taps[1].clone() {
                    let line = image.add(
                        (depth.position(z, kz) * height.input + height.position(y, ky))
                            * width.input
                            * channels
                            + channel,
                    );
                    let weights =
                        weights.add((kz * height.kernel + ky) * width.kernel * weight_stride + channel);
                    for first_tap in 0..if TAPS == 1 { width.kernel } else { 1 } {
                        let mut factors = [s.zero(); TAPS];
                        for tap in 0..TAPS {
                            factors[tap] = s.load(weights.add((first_tap + tap) * weight_stride));
                        }
                        let (first, step) =
                            (width.position(x, first_tap), if TAPS == 1 { width.stride } else { 1 });
                        let mut from = line.wrapping_add(first.wrapping_mul(channels));
                        // Spelled out, because the sums stay in registers only if every index is a constant.
                        macro_rules! inputs {
                            ($($i:literal)+) => {$(
                                if $i < (RUN - 1) * STRIDE + TAPS {
                                    if !AT_EDGE || first.wrapping_add(step.wrapping_mul($i)) < width.input {
                                        let value = s.load_first(from, count);
                                        for tap in 0..TAPS {
                                            let reach = usize::wrapping_sub($i, tap);
                                            if reach.is_multiple_of(STRIDE) && reach / STRIDE < RUN {
                                                sums[reach / STRIDE] = s.mul_add(value, factors[tap], sums[reach / STRIDE]);
                                            }
                                        }
                                    }
                                    from = from.wrapping_add(step * channels);
                                }
                            )+};
                        }
                        inputs!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
                        const { assert!((RUN - 1) * STRIDE + TAPS <= 19) };
                        let _ = from;
                    }
                }
            }
            for pixel in 0..RUN {
                if !AT_EDGE || pixel < pixels {
                    s.store_first(
                        output.add(pixel * channels + channel),
                        post_ops.finish(s, sums[pixel], pixel, channel, count),
                        count,
                    );
                }
            }
        }
    }
}

impl<const TAPS: usize, const STRIDE: usize> SimdOp for Run<'_, TAPS, STRIDE> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let &RunAt { depthwise, at: [z, y, x], pixels, .. } = self.0;
        let ([depth, height, width], channels) = (&depthwise.window, depthwise.walk.columns.len);
        let taps = &[depth.taps(z), height.taps(y)];
        let is_inside = |output: usize, tap: usize| width.position(output, tap) < width.input;
        let is_interior = pixels == RUN && is_inside(x, 0) && is_inside(x + RUN - 1, width.kernel - 1);
        let whole = channels / S::LANES * S::LANES;
        // SAFETY: the channels exist, and the unchecked form is used only inside the image.
        unsafe {
            if is_interior {
                for channel in (0..whole).step_by(S::LANES) {
                    self.convolve::<S, false>(s, taps, channel, S::LANES);
                }
            } else {
                for channel in (0..whole).step_by(S::LANES) {
                    self.convolve::<S, true>(s, taps, channel, S::LANES);
                }
            }
            if whole < channels {
                s.call(Remainder(self.0, whole));
            }
        }
    }
}

/// The channels of a run from this one on, which do not fill a vector.
struct Remainder<'a>(&'a RunAt<'a>, usize);

impl SimdOp for Remainder<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let Remainder(run, channel) = self;
        let (window, channels) = (&run.depthwise.window, run.depthwise.walk.columns.len);
        let taps = [window[0].taps(run.at[0]), window[1].taps(run.at[1])];
        // SAFETY: the general form takes any geometry.
        unsafe { Run::<1, 1>(run).convolve::<S, true>(s, &taps, channel, channels - channel) }
    }
}

impl SimdOp for Task<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let depthwise @ Depthwise { window: [depth, height, width], walk, epilogue, .. } = self.depthwise;
        let (origins, channels, runs_in_line) = (&self.origins, walk.columns.len, depthwise.runs_in_line());
        let post_ops = epilogue.post_ops(walk, origins);
        for run in self.runs {
            let (line, x) = (run / runs_in_line, run % runs_in_line * RUN);
            let (plane, y) = (line / height.output, line % height.output);
            let (row, pixels) = (line * width.output + x, RUN.min(width.output - x));
            let image = plane / depth.output * depth.input * height.input * width.input * channels;
            let run = &RunAt {
                depthwise,
                image: origins[0].cast::<f32>().wrapping_add(image),
                weights: origins[1].cast(),
                at: [plane % depth.output, y, x],
                pixels,
                output: origins[walk.output()].cast::<f32>().wrapping_add(row * channels),
                post_ops: post_ops.at(row, 0),
            };
            // SAFETY: each arm matches the geometry, and the run belongs to this task.
            unsafe {
                match (width.kernel, width.stride, width.dilation) {
                    (3, 1, 1) => s.call(Run::<3, 1>(run)),
                    (3, 2, 1) => s.call(Run::<3, 2>(run)),
                    (5, 1, 1) => s.call(Run::<5, 1>(run)),
                    (5, 2, 1) => s.call(Run::<5, 2>(run)),
                    (7, 1, 1) => s.call(Run::<7, 1>(run)),
                    _ => s.call(Run::<1, 1>(run)),
                }
                epilogue.run_rest(
                    s,
                    walk,
                    origins,
                    Region { row, column: 0, rows: pixels, columns: channels },
                    self.scratch,
                );
            }
        }
    }
}

impl Kernel for Depthwise {
    fn name(&self) -> &'static str {
        "depthwise"
    }

    fn scratch_bytes(&self) -> usize {
        self.cpus.threads * self.epilogue.scratch_bytes()
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let runs = self.batch * self.window[0].output * self.window[1].output * self.runs_in_line();
        let tasks = self.cpus.tasks_for(runs);
        let shared = Shared((inputs, output, scratch));
        parallel_for(self.cpus.threads, tasks, &|task, thread| {
            let &(inputs, output, scratch) = shared.get();
            let (origins, scratch) = (
                self.walk.origins(inputs, output, 0),
                scratch.wrapping_add(thread * self.epilogue.scratch_bytes()),
            );
            // SAFETY: tasks write disjoint pixels, and threads have disjoint scratch.
            unsafe {
                dispatch(
                    self.cpus.isa,
                    Task { depthwise: self, origins, runs: share(runs, tasks, task), scratch },
                )
            };
        });
        Ok(())
    }
}
