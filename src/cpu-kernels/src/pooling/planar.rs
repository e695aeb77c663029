//! Max and average pooling of images whose channels are separate planes, with a line's pixels in a vector's lanes.
//!
//! The lines of a window are combined first, and then neighbours along the result.

use super::PoolingMode;
use crate::kernel::{Kernel, Outcome, Shared};
use crate::simd::{Arithmetic, MAX_LANES, Simd, SimdOp, dispatch};
use crate::tile::{CopyTile, Tile};
use crate::walk::share;
use crate::window::{SPATIAL_AXES, WindowAxis};
use crate::{Cpus, parallel_for};

/// Lines go through each pass together, so that no load has to wait for the store just before it.
const LINES: usize = 16;

/// Pools dense `[planes, spatial..]` floats.
pub(super) struct PlanarPooling {
    cpus: Cpus,
    mode: PoolingMode,
    planes: usize,
    window: [WindowAxis; SPATIAL_AXES],
    /// The floats of a line in scratch memory, which holds all that the windows reach.
    pitch: usize,
    /// For each position along a line of the output, the taps that count in an average.
    counts: Vec<f32>,
}

impl PlanarPooling {
    /// Gives `None` for short lines, and for windows that skip so much that computing every position does not pay.
    pub(super) fn new(cpus: Cpus, mode: PoolingMode, planes: usize, window: &[WindowAxis]) -> Option<Self> {
        let window @ [_, _, width] = WindowAxis::in_three_dimensions(window);
        let reach = (width.output - 1) * width.stride + (width.kernel - 1) * width.dilation + 1;
        if width.input.min(width.output) < MAX_LANES || width.stride > 4 || reach > 2 * width.input {
            return None;
        }
        let pitch = reach.max(width.pad_begin + width.input).next_multiple_of(MAX_LANES) + 4 * MAX_LANES;
        let counts = (0..width.output).map(|x| mode.counted_taps(&width, x) as f32).collect();
        Some(Self { cpus, mode, planes, window, pitch, counts })
    }

    fn thread_floats(&self) -> usize {
        LINES * self.pitch
    }
}

/// Up to [`LINES`] lines of the output.
struct Lines<'a, const IS_MAX: bool> {
    pooling: &'a PlanarPooling,
    lines: std::ops::Range<usize>,
    input: *const f32,
    output: *mut f32,
    scratch: *mut f32,
}

impl<const IS_MAX: bool> Lines<'_, IS_MAX> {
    const IDENTITY: f32 = if IS_MAX { f32::NEG_INFINITY } else { 0.0 };

    #[inline(always)]
    fn combine<A: Arithmetic>(a: A, total: A::Vector, value: A::Vector) -> A::Vector {
        if IS_MAX { a.max_or_nan(value, total) } else { a.add(total, value) }
    }

    /// Writes the result of a window at every position to the scratch memory. Gives how many lines of the input count
    /// in each average.
    ///
    /// # Safety
    /// As for [`SimdOp::run`], and a line of the input fills a vector.
    #[inline(always)]
    unsafe fn combine_windows<A: Arithmetic>(&self, a: A) -> [usize; LINES] {
        let &PlanarPooling { mode, window: [depth, height, width], pitch, .. } = self.pooling;
        let (identity, mut counted_lines) = (a.splat(Self::IDENTITY), [0; LINES]);
        let last_start = (width.output - 1) * width.stride;
        let reach = last_start + (width.kernel - 1) * width.dilation + 1;
        // SAFETY: taps lie on the input, and `pitch` leaves room for a last whole vector of any width.
        unsafe {
            for (row, line) in self.lines.clone().enumerate() {
                let (slice, y) = (line / height.output, line % height.output);
                let (plane, z) = (slice / depth.output, slice % depth.output);
                let (deep, down, to) = (depth.taps(z), height.taps(y), self.scratch.add(row * pitch));
                counted_lines[row] = mode.counted_taps(&depth, z) * mode.counted_taps(&height, y);
                for padding in [0..width.pad_begin, width.pad_begin + width.input..reach] {
                    for x in padding.step_by(A::LANES) {
                        a.store(to.add(x), identity);
                    }
                }
                for x in (0..width.input).step_by(A::LANES) {
                    // The last vector overlaps the one before it.
                    let (x, mut total) = (x.min(width.input - A::LANES), identity);
                    for kz in deep.clone() {
                        let slice = (plane * depth.input + depth.position(z, kz)) * height.input;
                        for ky in down.clone() {
                            let from = self.input.add((slice + height.position(y, ky)) * width.input + x);
                            total = Self::combine(a, total, a.load(from));
                        }
                    }
                    a.store(to.add(width.pad_begin + x), total);
                }
            }
            for row in 0..self.lines.len() {
                for x in (0..last_start + 1).step_by(A::LANES) {
                    let at = self.scratch.add(row * pitch + x);
                    let mut total = a.load(at);
                    for kx in 1..width.kernel {
                        total = Self::combine(a, total, a.load(at.add(kx * width.dilation)));
                    }
                    a.store(at, total);
                }
            }
        }
        counted_lines
    }
}

impl<const IS_MAX: bool> SimdOp for Lines<'_, IS_MAX> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let &PlanarPooling { window: [_, _, width], pitch, ref counts, .. } = self.pooling;
        let rows = self.lines.len();
        // SAFETY: the lines are this task's, and one of the input fills a vector.
        unsafe {
            let counted_lines = if width.input >= S::Unrolled::LANES {
                self.combine_windows(s.unrolled())
            } else {
                self.combine_windows(s)
            };
            let from = Tile { column_stride: width.stride, ..Tile::of_floats(self.scratch, pitch) };
            let to = Tile::of_floats(self.output.add(self.lines.start * width.output), width.output);
            s.call(CopyTile { from, to, rows, columns: width.output });
            for (row, &lines) in counted_lines.iter().enumerate().take(if IS_MAX { 0 } else { rows }) {
                for x in (0..width.output).step_by(S::LANES) {
                    let (at, count) = (to.row::<f32>(row).add(x), width.output - x);
                    let taps = s.mul(s.load_first(counts.as_ptr().add(x), count), s.splat(lines as f32));
                    s.store_first(at, s.div(s.load_first(at, count), s.max(taps, s.splat(1.0))), count);
                }
            }
        }
    }
}

impl Kernel for PlanarPooling {
    fn name(&self) -> &'static str {
        "pooling"
    }

    fn scratch_bytes(&self) -> usize {
        self.cpus.threads * self.thread_floats() * size_of::<f32>()
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let all_lines = self.planes * self.window[0].output * self.window[1].output;
        let tasks = all_lines.div_ceil(LINES);
        let shared = Shared((inputs[0].cast::<f32>(), output.cast::<f32>(), scratch.cast::<f32>()));
        parallel_for(self.cpus.threads, tasks, &|task, thread| {
            let &(input, output, scratch) = shared.get();
            let (lines, scratch) =
                (share(all_lines, tasks, task), scratch.wrapping_add(thread * self.thread_floats()));
            // SAFETY: tasks write disjoint lines, and threads have disjoint scratch.
            unsafe {
                if self.mode == PoolingMode::Max {
                    dispatch(self.cpus.isa, Lines::<true> { pooling: self, lines, input, output, scratch })
                } else {
                    dispatch(self.cpus.isa, Lines::<false> { pooling: self, lines, input, output, scratch })
                }
            }
        });
        Ok(())
    }
}
