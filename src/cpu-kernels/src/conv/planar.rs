//! Convolution with too few filters to fill a vector, such as a blur or a decoder's last layer. Pixels take the lanes.
//!
//! Each channel is copied to a padded plane. With strides of 1 a tap is then one offset for the whole plane, whose lines
//! are taken as a single one. The sums that fall between two lines are computed, and never read.

use std::ops::Range;

use super::Convolution;
use crate::element::{Element, Operand};
use crate::epilogue::PendingEpilogue;
use crate::gemm::Packing;
use crate::kernel::{Kernel, Outcome, Shared};
use crate::sequence::{Place, Sequence};
use crate::simd::{MAX_LANES, Simd, SimdOp, dispatch, prefetch_near};
use crate::walk::share;
use crate::window::{FilterShape, WindowAxis};
use crate::{Cpus, parallel_for};

const MOST_FILTERS: usize = 3;
/// The depthwise kernel puts groups in the lanes, and so needs more than this many.
const MOST_DEPTHWISE_GROUPS: usize = 4;
/// A sum is taken in one piece, and a longer one would lose digits.
const MOST_TERMS: usize = 2048;
/// The pixels that a task is a multiple of: eight vectors at any level.
const STRIP: usize = 8 * MAX_LANES;

/// Takes padded planes and packed float weights, and gives planes of the same size.
struct Planar {
    cpus: Cpus,
    images: usize,
    shape: FilterShape,
    plane: usize,
    /// From the first sum in a plane to its last.
    len: usize,
    /// The offset of each tap in a plane.
    taps: Vec<usize>,
    /// The weights from one term to the next.
    weight_stride: usize,
    /// The weights from one group to the next.
    group_stride: usize,
}

impl FilterShape {
    /// Whether the other kernels would leave most lanes idle.
    pub(super) fn has_few_filters(&self) -> bool {
        if self.is_depthwise() {
            self.groups <= MOST_DEPTHWISE_GROUPS
        } else {
            self.filters / self.groups <= MOST_FILTERS
        }
    }
}

impl Convolution {
    /// Adds the kernels of the convolution and its epilogue. Gives false, and adds nothing, if another method suits better.
    pub(super) fn push_on_planes(
        &self,
        sequence: &mut Sequence,
        pending: &PendingEpilogue,
        weights: Place,
        packing: &Packing,
    ) -> bool {
        let (shape, padded_len) =
            (self.shape(), |axis: &WindowAxis| axis.pad_begin + axis.input + axis.pad_end);
        let plane = self.window.iter().map(padded_len).fold(1, usize::saturating_mul);
        let pixels: usize = self.window.iter().map(|axis| axis.output).product();
        let taps: usize = shape.kernel.iter().product();
        let applies = shape.has_few_filters()
            && self
                .window
                .iter()
                .all(|axis| axis.stride == 1 && axis.output + axis.extent() == padded_len(axis) + 1)
            && (3..=MOST_TERMS / shape.channels).contains(&taps)
            && pixels >= STRIP
            && plane <= 2 * pixels;
        if !applies {
            return false;
        }
        let planes = |channels: usize| {
            let lens = [self.batch, channels].into_iter().chain(self.window.iter().map(padded_len));
            let mut operand = Operand::dense(Element::F32, &Vec::from_iter(lens));
            operand.strides[1..].rotate_left(1);
            operand
        };
        let (channels, cpus) = (shape.groups * shape.channels, sequence.cpus());
        let (input, sums) = (planes(channels), planes(shape.filters));
        let [input_place, sums_place] =
            [channels, shape.filters].map(|count| sequence.temporary(self.batch * count * plane));
        let pads = self.window.iter().map(|axis| [axis.pad_begin, axis.pad_end]);
        let pads = Vec::from_iter([[0; 2]].into_iter().chain(pads).chain([[0; 2]]));
        sequence.push_padded_copy(
            &self.input_lens(),
            &pads,
            (Place::Input(0, 0), &self.input),
            (input_place, &input),
        );

        let (mut offsets, mut len) = (vec![0], 1);
        for (axis, &stride) in self.window.iter().zip(&input.strides[1..]) {
            let along =
                |offset: usize| (0..axis.kernel).map(move |tap| offset + tap * axis.dilation * stride);
            offsets = offsets.into_iter().flat_map(along).collect();
            len += (axis.output - 1) * stride;
        }
        let all = [packing.matrices * packing.matrix_elements()];
        let weights = sequence.dense_floats(&all, weights, &Operand::dense(packing.element, &all));
        let kernel = Planar {
            cpus: cpus.for_work((self.batch * len * shape.filters).saturating_mul(shape.channels * taps)),
            images: self.batch,
            shape: shape.clone(),
            plane,
            len,
            taps: offsets,
            weight_stride: packing.width,
            group_stride: if shape.is_depthwise() { 1 } else { packing.matrix_elements() },
        };
        sequence.push(kernel, vec![input_place, weights], sums_place);
        pending.push_after(sequence, sums_place, &sums);
        sequence.rename("planar_convolution");
        true
    }
}

/// Some sums of one group of one image, at least a [`STRIP`] of them, for `FILTERS` filters.
struct Task<'a, const FILTERS: usize, const VECTORS: usize> {
    kernel: &'a Planar,
    sums: Range<usize>,
    input: *const f32,
    weights: *const f32,
    output: *mut f32,
}

impl<const FILTERS: usize, const VECTORS: usize> SimdOp for Task<'_, FILTERS, VECTORS> {
    type Output = ();

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
    unsafe fn run<S: Simd>(self, s: S) {
        let &Planar { plane, weight_stride, ref taps, shape: FilterShape { channels, .. }, .. } = self.kernel;
        let (width, farthest) = (VECTORS * S::LANES, taps[taps.len() - 1]);
        for first in self.sums.clone().step_by(width) {
            // The last vectors overlap those before them.
            let first = first.min(self.sums.end - width);
            let mut sums = [[s.zero(); VECTORS]; FILTERS];
            // SAFETY: a tap of any sum of the plane lies in the plane, and the weights have a row for each term.
            unsafe {
                for channel in 0..channels {
                    let pixels = self.input.add(channel * plane + first);
                    // The hardware prefetcher tracks fewer streams than an image has planes.
                    for lane in (0..width).step_by(MAX_LANES) {
                        prefetch_near(pixels.wrapping_add(farthest + width + lane));
                    }
                    for (tap, &offset) in taps.iter().enumerate() {
                        let weights = self.weights.add((tap * channels + channel) * weight_stride);
                        let mut factors = [s.zero(); FILTERS];
                        for filter in 0..FILTERS {
                            factors[filter] = s.splat(*weights.add(filter));
                        }
                        for v in 0..VECTORS {
                            let values = s.load(pixels.add(offset + v * S::LANES));
                            for filter in 0..FILTERS {
                                sums[filter][v] = s.mul_add(values, factors[filter], sums[filter][v]);
                            }
                        }
                    }
                }
                for filter in 0..FILTERS {
                    for v in 0..VECTORS {
                        s.store(self.output.add(filter * plane + first + v * S::LANES), sums[filter][v]);
                    }
                }
            }
        }
    }
}

impl Kernel for Planar {
    fn name(&self) -> &'static str {
        "planar_convolution"
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, _: *mut u8) -> Outcome {
        let FilterShape { groups, channels, filters, .. } = self.shape;
        let (filters, strips) = (filters / groups, self.len / STRIP);
        let parts = self.cpus.tasks_for(strips);
        let shared = Shared((inputs[0].cast::<f32>(), inputs[1].cast::<f32>(), output.cast::<f32>()));
        parallel_for(self.cpus.threads, self.images * groups * parts, &|task, _| {
            let (&(input, weights, output), group, own) =
                (shared.get(), task / parts, share(strips, parts, task % parts));
            let sums = own.start * STRIP..if own.end == strips { self.len } else { own.end * STRIP };
            let input = input.wrapping_add(group * channels * self.plane);
            let (weights, output) = (
                weights.wrapping_add(group % groups * self.group_stride),
                output.wrapping_add(group * filters * self.plane),
            );
            // SAFETY: each task has its own sums, and each arm has the filters of a group.
            unsafe {
                match filters {
                    1 => dispatch(self.cpus.isa, Task::<1, 8> { kernel: self, sums, input, weights, output }),
                    2 => dispatch(self.cpus.isa, Task::<2, 4> { kernel: self, sums, input, weights, output }),
                    _ => dispatch(self.cpus.isa, Task::<3, 4> { kernel: self, sums, input, weights, output }),
                }
            }
        });
        Ok(())
    }
}
