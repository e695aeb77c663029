//! Convolution on channels-last images.
//!
//! The general form is `direct`. Depthwise, planar and Winograd kernels take over where they apply.

mod chain;
mod depthwise;
mod depthwise_3x3;
mod direct;
mod filters;
mod planar;
mod winograd;

use std::sync::Arc;

pub use chain::ConvolutionChain;
use depthwise::Depthwise;
use depthwise_3x3::Depthwise3x3;
pub use filters::{PackedFilters, TransformBudget};
use winograd::Winograd;

use crate::Cpus;
use crate::element::{Element, Operand};
use crate::epilogue::PendingEpilogue;
use crate::gemm::Packing;
use crate::low_precision::PackedLowPrecision;
use crate::program::Program;
use crate::sequence::{Place, Sequence};
use crate::walk::{Axis, Walk};
use crate::window::{FilterShape, WindowAxis, image_lens};

/// A convolution's weights.
#[derive(Clone)]
pub enum Filters {
    /// Packed beforehand for the same instruction set; the kernel's input is [`PackedFilters::as_ptr`].
    Packed(Arc<PackedFilters>),
    /// `I8` or `BF16` weights, likewise.
    LowPrecision(FilterShape, Arc<PackedLowPrecision>),
    /// `[filters, channels in a group, kernel..]`, packed in every run.
    Strided(FilterShape, Operand),
}

/// `output = epilogue(convolve(input, filters), extras..)` on floats, halves or bf16, or on bytes times `I8`,
/// whose sums are `I32`. The kernel's inputs are the input, the filters and the extras.
/// Images are `[batch, spatial.., channels]` with any strides.
#[derive(Clone)]
pub struct Convolution {
    pub batch: usize,
    /// One to three axes.
    pub window: Vec<WindowAxis>,
    pub input: Operand,
    pub filters: Filters,
    /// Input 0 is the sum, and input `i` is `extras[i - 1]`.
    pub epilogue: Program,
    pub extras: Vec<Operand>,
    pub output: Operand,
}

impl Convolution {
    fn shape(&self) -> &FilterShape {
        match &self.filters {
            Filters::Packed(packed) => packed.shape(),
            Filters::Strided(shape, _) | Filters::LowPrecision(shape, _) => shape,
        }
    }

    fn input_lens(&self) -> Vec<usize> {
        image_lens(
            self.batch,
            self.window.iter().map(|axis| axis.input),
            self.shape().groups * self.shape().channels,
        )
    }

    /// Plans the convolution.
    pub fn plan(&self, cpus: Cpus) -> Sequence {
        let mut sequence = Sequence::new("convolution", cpus);
        let shape = self.shape();
        let lens = image_lens(self.batch, self.window.iter().map(|axis| axis.output), shape.filters);
        let pixel_lens = &lens[..lens.len() - 1];
        let fusable = self.extras.iter().all(|extra| extra.merged_stride(pixel_lens).is_some());
        let pending = PendingEpilogue {
            program: &self.epilogue,
            lens: &lens,
            extras: &self.extras,
            output: &self.output,
        };
        let low_precision_sums = match &self.filters {
            Filters::LowPrecision(_, packed) => Some(packed.sum_element()),
            _ => self.input.element.is_byte().then_some(Element::I32),
        };
        if let Some(sums) = low_precision_sums {
            let is_even = fusable && self.output.merged_stride(pixel_lens).is_some();
            pending.plan_on(sums, &mut sequence, is_even, |sequence, pending, extras, output| {
                self.push_in_low_precision(sequence, pending, extras, output);
            });
            return sequence;
        }
        let (weights, packing) = self.packed_filters(&mut sequence);
        if self.push_on_planes(&mut sequence, &pending, weights, &packing) {
            return sequence;
        }
        pending.plan(&mut sequence, fusable, |sequence, pending, extras, output| {
            let places = |input: Place, weights: Place| [&[input, weights], &extras[..]].concat();
            let winograd = match &self.filters {
                Filters::Packed(packed) => Winograd::new(
                    cpus,
                    packed,
                    self.batch,
                    &self.window,
                    walk_over(pending, 1),
                    pending.program,
                ),
                _ => None,
            };
            if let Some(kernel) = winograd {
                sequence.rename("winograd_convolution");
                let input = sequence.dense_floats(&self.input_lens(), Place::Input(0, 0), &self.input);
                sequence.push(kernel, places(input, weights), output);
            } else if shape.is_depthwise() {
                sequence.rename("depthwise_convolution");
                let input = sequence.dense_floats(&self.input_lens(), Place::Input(0, 0), &self.input);
                let all = [packing.matrix_elements()];
                let weights = sequence.dense_floats(&all, weights, &Operand::dense(packing.element, &all));
                let (walk, inputs) = (walk_over(pending, 1), places(input, weights));
                match Depthwise3x3::new(
                    cpus,
                    self.batch,
                    &self.window,
                    packing.width,
                    walk.clone(),
                    pending.program,
                ) {
                    Some(kernel) => sequence.push(kernel, inputs, output),
                    None => sequence.push(
                        Depthwise::new(cpus, self.batch, &self.window, packing.width, walk, pending.program),
                        inputs,
                        output,
                    ),
                }
            } else {
                self.push_on_floats(sequence, pending, (weights, &packing), extras, output);
            }
        });
        sequence
    }

    fn packed_filters(&self, sequence: &mut Sequence) -> (Place, Packing) {
        let (shape, filters) = match &self.filters {
            Filters::Packed(packed) => return (Place::Input(1, 0), packed.weights().packing().clone()),
            Filters::Strided(shape, filters) => (shape, filters),
            Filters::LowPrecision(..) => unreachable!("such weights have kernels of their own"),
        };
        let packing = shape.packing(sequence.cpus().isa, Element::F32);
        let plain =
            Operand { element: filters.element, strides: shape.strides_for_packing(&filters.strides) };
        (packing.push_packing(sequence, Place::Input(1, 0), &plain), packing)
    }
}

/// The output and the extras as `[groups, pixels, channels in a group]`, after two operands of stride 0
/// that stand for the factors.
fn walk_over(pending: &PendingEpilogue, groups: usize) -> Walk {
    let (pixel_lens, last) = (&pending.lens[..pending.lens.len() - 1], pending.lens.len() - 1);
    let columns = pending.lens[last] / groups;
    let factor = Operand { element: Element::F32, strides: vec![0; last + 1] };
    let operands: Vec<&Operand> =
        [&factor; 2].into_iter().chain(pending.extras).chain([pending.output]).collect();
    let axis = |len: usize, stride: &dyn Fn(&Operand) -> usize| Axis {
        len,
        strides: operands.iter().map(|operand| stride(operand)).collect(),
    };
    Walk {
        elements: operands.iter().map(|operand| operand.element).collect(),
        outer: vec![axis(groups, &|operand| operand.strides[last] * columns)],
        rows: axis(pixel_lens.iter().product(), &|operand| {
            operand.merged_stride(pixel_lens).expect("only such extras are fused")
        }),
        columns: axis(columns, &|operand| operand.strides[last]),
    }
}
