//! Convolution as a matrix product whose left rows are read straight from the (padded) image, one segment
//! for each run of taps.

use std::ops::Range;

use super::{Convolution, FilterShape, Filters, walk_over};
use crate::element::{Element, Operand};
use crate::epilogue::PendingEpilogue;
use crate::gemm::{Gemm, Packing, Panels};
use crate::left_rows::{LeftRows, Segment};
use crate::low_precision::{LowPrecisionGemm, LowPrecisionWeights, PlainLayout};
use crate::sequence::{Place, Sequence};
use crate::walk::Axis;
use crate::window::WindowAxis;

/// Each band reads its weights again, which takes about as long as this many pixels.
const BAND_COST: usize = 16;

/// Some outputs along an axis, and the taps that they take. Their other taps fall in the padding.
#[derive(Clone)]
struct Span {
    outputs: Range<usize>,
    taps: Range<usize>,
}

impl Span {
    fn whole(axis: &WindowAxis) -> Span {
        Span { outputs: 0..axis.output, taps: 0..axis.kernel }
    }

    /// All outputs, without the taps that none of them uses. Wide dilations leave many such.
    fn trimmed(axis: &WindowAxis) -> Span {
        Span { outputs: 0..axis.output, taps: axis.taps(axis.output - 1).start..axis.taps(0).end }
    }

    /// The spans in which every tap is on the input, if computing them apart pays. An output is a line of
    /// so many `pixels`.
    fn bands(axis: &WindowAxis, pixels: usize) -> Vec<Span> {
        let mut bands: Vec<Span> = Vec::new();
        for output in 0..axis.output {
            match bands.last_mut() {
                Some(last) if last.taps == axis.taps(output) => last.outputs.end += 1,
                _ => bands.push(Span { outputs: output..output + 1, taps: axis.taps(output) }),
            }
        }
        let cost = |span: &Span| (span.outputs.len() * pixels + BAND_COST) * span.taps.len();
        let pays = bands.iter().map(cost).sum::<usize>() * 10 < cost(&Span::trimmed(axis)) * 9;
        if pays { bands } else { vec![Span::trimmed(axis)] }
    }

    /// The padding that the span reads before and after the input.
    fn padding(&self, axis: &WindowAxis) -> [usize; 2] {
        let reach = |output: usize, tap: usize| output * axis.stride + tap * axis.dilation;
        match self.taps.is_empty() {
            true => [0; 2],
            false => [
                axis.pad_begin.saturating_sub(reach(self.outputs.start, self.taps.start)),
                (reach(self.outputs.end - 1, self.taps.end - 1) + 1)
                    .saturating_sub(axis.pad_begin + axis.input),
            ],
        }
    }
}

/// The input as `[batch, spatial.., groups, channels]`, with contiguous channels.
struct Image {
    place: Place,
    operand: Operand,
    /// The elements from one tap's channels to their end, padding included.
    pitch: usize,
    /// The padding before and after each spatial axis.
    pads: Vec<[usize; 2]>,
}

impl Convolution {
    pub(super) fn push_on_floats(
        &self,
        sequence: &mut Sequence,
        pending: &PendingEpilogue,
        (weights, packing): (Place, &Packing),
        extras: Vec<Place>,
        output: Place,
    ) {
        let mut spans: Vec<Span> = self.window.iter().map(Span::trimmed).collect();
        let line: usize = self.window[1..].iter().map(|axis| axis.output).product();
        let bands = Span::bands(&self.window[0], line);
        let mut pads: Vec<[usize; 2]> =
            spans.iter().zip(&self.window).map(|(span, axis)| span.padding(axis)).collect();
        pads[0] = bands[0].padding(&self.window[0]);
        let image = self.padded_input(sequence, Element::F32, self.shape().channels, pads);
        let is_banded = bands.len() > 1;
        for band in bands {
            let mut walk = walk_over(pending, self.shape().groups);
            walk.elements[1] = packing.element;
            walk.outer[0].strides[..2]
                .copy_from_slice(&[image.operand.strides[self.window.len() + 1], packing.matrix_elements()]);
            if is_banded {
                // A band's pixels follow one another only within an image.
                let mut strides = Vec::from_iter(
                    walk.rows.strides.iter().map(|stride| stride * line * self.window[0].output),
                );
                strides[0] = image.operand.strides[0];
                walk.outer.push(Axis { len: self.batch, strides });
                walk.rows.len = band.outputs.len() * line;
            }
            let moved = |place: Place, operand: usize| {
                place.advanced(
                    band.outputs.start * line * walk.rows.strides[operand] * walk.elements[operand].size(),
                )
            };
            let extras = extras.iter().enumerate().map(|(index, &extra)| moved(extra, 2 + index));
            let (inputs, output) =
                ([image.place, weights].into_iter().chain(extras).collect(), moved(output, walk.output()));
            spans[0] = band;
            let left = self.left_rows(&image, if is_banded { 1 } else { self.batch }, &spans);
            sequence.push(
                Gemm::new(sequence.cpus(), walk, left, Panels::packed(packing), pending.program),
                inputs,
                output,
            );
        }
    }

    pub(super) fn push_in_low_precision(
        &self,
        sequence: &mut Sequence,
        pending: &PendingEpilogue,
        extras: Vec<Place>,
        output: Place,
    ) {
        sequence.rename(if self.input.element.is_byte() {
            "integer_convolution"
        } else {
            "bf16_convolution"
        });
        #[cfg(target_arch = "x86_64")]
        if let Filters::LowPrecision(FilterShape { groups: 1, channels, .. }, weights) = &self.filters {
            let (mut walk, element) = (walk_over(pending, 1), self.input.element);
            walk.elements[0] = element;
            let cpus = sequence.cpus();
            if let Some(kernel) = crate::low_precision::IntegerWinograd::new(
                cpus,
                weights,
                &self.window,
                *channels,
                walk,
                pending.program,
            ) {
                sequence.rename("integer_winograd_convolution");
                let input = sequence.dense(element, &self.input_lens(), Place::Input(0, 0), &self.input);
                return sequence.push(kernel, [vec![input, Place::Input(1, 0)], extras].concat(), output);
            }
        }
        let weights = match &self.filters {
            Filters::LowPrecision(_, packed) => LowPrecisionWeights::Packed(packed),
            Filters::Strided(shape, filters) => {
                LowPrecisionWeights::Plain(PlainLayout::of_filters(Element::I8, shape, &filters.strides))
            }
            Filters::Packed(_) => unreachable!("bytes are multiplied by int8 weights"),
        };
        let (weights, packing) = weights.packed(sequence);
        let spans: Vec<Span> = self.window.iter().map(Span::whole).collect();
        let pads = spans.iter().zip(&self.window).map(|(span, axis)| span.padding(axis)).collect();
        let image =
            self.padded_input(sequence, packing.left_element(self.input.element), packing.channels, pads);
        let mut walk = walk_over(pending, self.shape().groups);
        walk.elements[..2].copy_from_slice(&[image.operand.element, Element::I8]);
        walk.outer[0].strides[..2]
            .copy_from_slice(&[image.operand.strides[self.window.len() + 1], packing.matrix_bytes()]);
        let kernel = LowPrecisionGemm::new(
            sequence.cpus(),
            walk,
            self.left_rows(&image, self.batch, &spans),
            packing,
            pending.program,
        );
        sequence.push(kernel, [vec![image.place, weights], extras].concat(), output);
    }

    /// Room beyond the channels, up to `pitch`, is left as it is: only integers have any, with weights of 0.
    fn padded_input(
        &self,
        sequence: &mut Sequence,
        element: Element,
        pitch: usize,
        pads: Vec<[usize; 2]>,
    ) -> Image {
        let (&FilterShape { groups, channels, .. }, group_axis) = (self.shape(), self.window.len() + 1);
        let (mut lens, mut input) = (self.input_lens(), self.input.clone());
        lens.splice(group_axis.., [groups, channels]);
        input.strides.insert(group_axis, input.strides[group_axis] * channels);
        let has_contiguous_channels = input.strides[group_axis + 1] == 1 || channels == 1;
        let is_unpadded = pitch == channels && pads.iter().all(|&pad| pad == [0; 2]);
        if input.element == element && has_contiguous_channels && is_unpadded {
            return Image { place: Place::Input(0, 0), operand: input, pitch, pads };
        }
        // Each group gets an image of its own, so that its taps lie together.
        let all_pads = [&[[0; 2]], &pads[..], &[[0; 2]; 2]].concat();
        let mut group_lens: Vec<usize> =
            lens.iter().zip(&all_pads).map(|(len, [before, after])| before + len + after).collect();
        group_lens[group_axis..].copy_from_slice(&[1, pitch]);
        let group_len = group_lens.iter().fold(1usize, |product, &len| product.saturating_mul(len));
        let (place, mut operand) = (
            sequence.temporary_of(element, group_len.saturating_mul(groups)),
            Operand::dense(element, &group_lens),
        );
        operand.strides[group_axis] = group_len;
        sequence.push_padded_copy(&lens, &all_pads, (Place::Input(0, 0), &input), (place, &operand));
        Image { place, operand, pitch, pads }
    }

    /// The rows for the outputs of `spans` in so many images.
    fn left_rows(&self, image: &Image, images: usize, spans: &[Span]) -> LeftRows {
        let mut pixels = vec![Axis { len: images, strides: vec![image.operand.strides[0]] }];
        // Each tap's number among all taps, and its offset for the first output.
        let mut taps = vec![(0, 0)];
        for (index, (axis, span)) in self.window.iter().zip(spans).enumerate() {
            let stride = image.operand.strides[1 + index];
            pixels.push(Axis { len: span.outputs.len(), strides: vec![axis.stride * stride] });
            let position =
                |tap: usize| axis.position(span.outputs.start, tap).wrapping_add(image.pads[index][0]);
            let inner = |&(number, offset): &(usize, usize)| {
                span.taps
                    .clone()
                    .map(move |tap| (number * axis.kernel + tap, offset + position(tap) * stride))
            };
            taps = taps.iter().flat_map(inner).collect();
        }
        LeftRows {
            axes: Axis::merge(pixels).iter().map(|axis| (axis.len, axis.strides[0])).collect(),
            segments: taps.iter().map(|&(_, offset)| Segment { offset, len: image.pitch }).collect(),
            terms: taps.iter().map(|&(number, _)| number * image.pitch).collect(),
        }
    }
}
