//! Convolutions that follow one another, computed together a band of lines at a time.
//!
//! A depthwise convolution and its pointwise neighbours do little work for each value that passes between them, so
//! large images make them wait for memory. Here only a few lines of those values exist at once, and stay in the
//! second-level cache. Each band runs the ordinary kernels, planned for its lines and one thread.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::{Convolution, Filters};
use crate::element::{Element, Operand};
use crate::host::cpus::second_level_cache_bytes;
use crate::kernel::{Kernel, MAX_INPUTS, Outcome, Shared};
use crate::sequence::{Place, Sequence};
use crate::walk::share;
use crate::window::WindowAxis;
use crate::{Cpus, parallel_for};

/// Neighbouring tasks both compute the lines at their border, which is a small cost only for tasks this tall.
const FEWEST_TASK_LINES: usize = 7;

/// Two-dimensional convolutions, each of whose outputs is the input of the next and is needed nowhere else.
///
/// The kernel's inputs are those of each convolution in turn. It ignores the images that lie between them.
pub struct ConvolutionChain {
    threads: usize,
    batch: usize,
    /// Between them they compute one image.
    tasks: Vec<Sequence>,
    /// The bytes from one image to the next in each input, and in the output.
    input_steps: Vec<usize>,
    output_step: usize,
}

impl WindowAxis {
    /// The inputs that `outputs` read, and this axis cut down to both.
    fn part(&self, outputs: &Range<usize>) -> (Range<usize>, WindowAxis) {
        let (start, end) = (outputs.start * self.stride, (outputs.end - 1) * self.stride + self.extent());
        let inputs = start.saturating_sub(self.pad_begin)..self.input.min(end - self.pad_begin);
        let part = WindowAxis {
            input: inputs.len(),
            output: outputs.len(),
            pad_begin: self.pad_begin.saturating_sub(start),
            pad_end: end - self.pad_begin - inputs.end,
            ..*self
        };
        (inputs, part)
    }
}

impl Convolution {
    /// The floats in a line of the output.
    fn line_floats(&self) -> usize {
        self.window[1].output * self.shape().filters
    }

    /// Whether its kernel is as quick on a few lines as on many. Winograd's is not, nor one that converts its weights.
    fn suits_bands(&self) -> bool {
        let (Filters::Packed(filters), [height, _]) = (&self.filters, &self.window[..]) else { return false };
        let is_direct = self.shape().is_depthwise() || height.kernel == 1 || height.stride > 1;
        let every_line_reads = height.pad_begin.max(height.pad_end) < height.extent();
        is_direct && every_line_reads && filters.weights().packing().element == Element::F32
    }
}

/// How many lines of each layer's output a band of `lines` needs.
fn band_heights(layers: &[&Convolution], mut lines: usize) -> Vec<usize> {
    let mut heights = vec![0; layers.len()];
    for (height, layer) in heights.iter_mut().zip(layers).rev() {
        *height = lines;
        lines = (lines - 1) * layer.window[0].stride + layer.window[0].extent();
    }
    heights
}

impl ConvolutionChain {
    /// Gives `None` where the layers are as quick apart.
    pub fn new(cpus: Cpus, layers: &[&Convolution]) -> Option<Self> {
        let (last, inner) = layers.split_last()?;
        let inputs: usize = layers.iter().map(|layer| 2 + layer.extras.len()).sum();
        if inputs > MAX_INPUTS
            || !layers.iter().all(|layer| layer.suits_bands())
            // The size of a band, and so the thread count, would decide which kernel rounds such a layer's sums.
            || layers.iter().any(|layer| layer.shape().has_few_filters())
            || inner.iter().any(|layer| layer.output.element != Element::F32)
        {
            return None;
        }
        let (batch, lines, cache_floats) =
            (last.batch, last.window[0].output, second_level_cache_bytes() / 4);
        let held = |heights: Vec<usize>| -> usize {
            inner.iter().zip(heights).map(|(layer, height)| layer.line_floats() * height).sum()
        };
        let weights = |layer: &&Convolution| {
            let shape = layer.shape();
            shape.filters * shape.channels * shape.kernel.iter().product::<usize>()
        };
        let fewest_tasks = cpus.threads.div_ceil(batch);
        let whole = held(layers.iter().map(|layer| layer.window[0].output).collect());
        if batch.saturating_mul(whole) / cpus.threads <= cache_floats
            || layers.iter().map(weights).sum::<usize>() > cache_floats / 4
            || lines < fewest_tasks * FEWEST_TASK_LINES
        {
            return None;
        }
        let band =
            [16, 8, 4, 2].into_iter().find(|&band| held(band_heights(layers, band)) <= cache_floats / 2)?;

        let mut planner =
            Planner { layers, cpus: Cpus { threads: 1, ..cpus }, band, kernels: HashMap::new() };
        // Further tasks let a core that is ahead take over some of another's lines.
        let has_spare = cpus.threads > 1 && lines >= 4 * fewest_tasks * FEWEST_TASK_LINES;
        let tasks = fewest_tasks * if has_spare { 2 } else { 1 };
        let step = |image: &Operand| image.strides[0] * image.element.size();
        let steps = |layer: &&Convolution| {
            [vec![step(&layer.input), 0], layer.extras.iter().map(step).collect()].concat()
        };
        Some(Self {
            threads: cpus.threads,
            batch,
            tasks: (0..tasks).map(|task| planner.task(share(lines, tasks, task))).collect(),
            input_steps: layers.iter().flat_map(steps).collect(),
            output_step: step(&last.output),
        })
    }

    fn thread_bytes(&self) -> usize {
        self.tasks.iter().map(Kernel::scratch_bytes).max().unwrap_or(0)
    }
}

struct Planner<'a> {
    layers: &'a [&'a Convolution],
    cpus: Cpus,
    /// The most lines of the last output in a band.
    band: usize,
    /// By layer and lines. Most bands are alike.
    kernels: HashMap<(usize, WindowAxis), Arc<Sequence>>,
}

/// Scratch memory that holds some lines of a layer's output.
struct HeldLines {
    place: Place,
    lines: Range<usize>,
}

impl Planner<'_> {
    /// The kernels for these lines of the last output.
    fn task(&mut self, lines: Range<usize>) -> Sequence {
        let (mut sequence, last) = (Sequence::new("bands", self.cpus), self.layers.len() - 1);
        let mut held = Vec::new();
        for (layer, height) in self.layers[..last].iter().zip(band_heights(self.layers, self.band)) {
            held.push(HeldLines { place: sequence.temporary(layer.line_floats() * height), lines: 0..0 });
        }
        for start in lines.clone().step_by(self.band) {
            let line_bytes = self.layers[last].output.strides[1] * self.layers[last].output.element.size();
            let band = start..lines.end.min(start + self.band);
            self.compute(&mut sequence, &mut held, last, band, Place::Output(start * line_bytes));
        }
        sequence
    }

    /// Adds the kernels that write `lines` of a layer's output at `to`. `held` is for the layers before it.
    fn compute(
        &mut self,
        sequence: &mut Sequence,
        held: &mut [HeldLines],
        index: usize,
        lines: Range<usize>,
        to: Place,
    ) {
        let layer = self.layers[index];
        let (read, height) = layer.window[0].part(&lines);
        let first_input: usize = self.layers[..index].iter().map(|layer| 2 + layer.extras.len()).sum();
        let at_line = |input: usize, image: &Operand, line: usize| {
            Place::Input(first_input + input, line * image.strides[1] * image.element.size())
        };
        let image =
            if index == 0 { at_line(0, &layer.input, read.start) } else { self.hold(sequence, held, read) };
        let extras =
            layer.extras.iter().enumerate().map(|(extra, image)| at_line(2 + extra, image, lines.start));
        let inputs = [image, Place::Input(first_input + 1, 0)].into_iter().chain(extras).collect();
        sequence.push_shared(self.kernel(index, height), inputs, to);
    }

    /// Makes the last of `held` hold `lines`. Those that the band before left there are moved, and not computed again.
    fn hold(&mut self, sequence: &mut Sequence, held: &mut [HeldLines], lines: Range<usize>) -> Place {
        let (own, earlier) = held.split_last_mut().expect("every layer but the last has its lines");
        let (line_floats, dropped) =
            (self.layers[earlier.len()].line_floats(), lines.start - own.lines.start);
        let line = |offset: usize| own.place.advanced(offset * line_floats * size_of::<f32>());
        let kept = own.lines.end.saturating_sub(lines.start);
        // A line at a time, since the old and the new places of all of them may overlap.
        let floats = Operand::dense(Element::F32, &[line_floats]);
        for offset in (0..kept).filter(|_| dropped > 0) {
            sequence.push_copy(&[line_floats], (line(dropped + offset), &floats), (line(offset), &floats));
        }
        if kept < lines.len() {
            self.compute(sequence, earlier, earlier.len(), lines.start + kept..lines.end, line(kept));
        }
        own.lines = lines;
        own.place
    }

    fn kernel(&mut self, index: usize, height: WindowAxis) -> Arc<Sequence> {
        let plan = || {
            let mut part = Convolution { batch: 1, ..self.layers[index].clone() };
            part.window[0] = height;
            if index > 0 {
                part.input = Operand::dense(Element::F32, &part.input_lens());
            }
            if index + 1 < self.layers.len() {
                let lens = [1, height.output, part.window[1].output, part.shape().filters];
                part.output = Operand::dense(Element::F32, &lens);
            }
            Arc::new(part.plan(self.cpus))
        };
        self.kernels.entry((index, height)).or_insert_with(plan).clone()
    }
}

impl Kernel for ConvolutionChain {
    fn name(&self) -> &'static str {
        "convolution_chain"
    }

    fn scratch_bytes(&self) -> usize {
        self.threads * self.thread_bytes()
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let (shared, thread_bytes) = (Shared((inputs, output, scratch)), self.thread_bytes());
        parallel_for(self.threads, self.batch * self.tasks.len(), &|task, thread| {
            let &(inputs, output, scratch) = shared.get();
            let (image, mut own) = (task / self.tasks.len(), [std::ptr::null(); MAX_INPUTS]);
            for ((own, input), step) in own.iter_mut().zip(inputs).zip(&self.input_steps) {
                *own = input.wrapping_add(image * step);
            }
            let (output, scratch) =
                (output.wrapping_add(image * self.output_step), scratch.wrapping_add(thread * thread_bytes));
            // SAFETY: tasks write disjoint lines, and threads have disjoint scratch.
            unsafe { self.tasks[task % self.tasks.len()].run(&own, output, scratch) }
                .expect("a convolution takes no indices");
        });
        Ok(())
    }
}
