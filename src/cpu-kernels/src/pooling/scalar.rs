//! Pooling that takes one value at a time: norms, which are summed in double, and the positions of maxima.

use std::hint::select_unpredictable;

use crate::element::{Element, Operand};
use crate::kernel::{Kernel, Outcome, Shared};
use crate::primitive::{Primitive, with_primitive};
use crate::sequence::{Place, Sequence};
use crate::walk::share;
use crate::window::{SPATIAL_AXES, WindowAxis};
use crate::{Cpus, parallel_for};

/// What a window gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScalarPoolingMode {
    /// The norm of this order, of floats, halves or bf16.
    Norm(i32),
    /// The `I64` number of the first greatest element in the whole input, or -1 for an empty window. NaN wins.
    Position {
        /// Whether the first spatial axis counts fastest.
        column_major: bool,
    },
}

/// Pooling over `[batch, channels, spatial..]`, with any strides. No length is 0.
#[derive(Clone, Debug)]
pub struct ScalarPooling {
    pub mode: ScalarPoolingMode,
    /// The batch and the channels.
    pub planes: [usize; 2],
    /// One to three axes.
    pub window: Vec<WindowAxis>,
    pub input: Operand,
    pub output: Operand,
}

impl ScalarPooling {
    /// Plans the pooling.
    pub fn plan(&self, cpus: Cpus) -> Sequence {
        let mut sequence = Sequence::new("pooling", cpus);
        let lens_by = |len: fn(&WindowAxis) -> usize| -> Vec<usize> {
            self.planes.into_iter().chain(self.window.iter().map(len)).collect()
        };
        let (element, result) = match self.mode {
            ScalarPoolingMode::Norm(_) => (Element::F32, Element::F32),
            _ if self.input.element.widens_to_f32() => (Element::F32, Element::I64),
            _ => (self.input.element, Element::I64),
        };
        let input = sequence.dense(element, &lens_by(|axis| axis.input), Place::Input(0, 0), &self.input);
        let lens = lens_by(|axis| axis.output);
        let work = lens.iter().chain(self.window.iter().map(|axis| &axis.kernel));
        let kernel = Planned {
            cpus: cpus.for_work(work.fold(32, |work, &len| len.saturating_mul(work))),
            mode: self.mode,
            element,
            planes: self.planes.iter().product(),
            window: WindowAxis::in_three_dimensions(&self.window),
        };
        sequence.push_dense(kernel, vec![input], result, &lens, &self.output);
        sequence
    }
}

/// A [`ScalarPooling`] whose input and output are dense.
struct Planned {
    cpus: Cpus,
    mode: ScalarPoolingMode,
    element: Element,
    planes: usize,
    window: [WindowAxis; SPATIAL_AXES],
}

impl Planned {
    /// Folds each window with `take`, which also gets each element's row-major number.
    ///
    /// # Safety
    /// As for [`Kernel::run`], with an input of `T` and an output of `R`.
    unsafe fn fold<T: Copy, Total: Default, R>(
        &self,
        (input, output): (*const u8, *mut u8),
        take: impl Fn(Total, T, usize) -> Total + Sync,
        finish: impl Fn(Total) -> R + Sync,
    ) {
        let [depth, height, width] = self.window;
        let lines = self.planes * depth.output * height.output;
        let (tasks, shared) = (self.cpus.tasks_for(lines), Shared((input.cast::<T>(), output.cast::<R>())));
        parallel_for(self.cpus.threads, tasks, &|task, _| {
            let &(input, output) = shared.get();
            for line in share(lines, tasks, task) {
                let (slice, y) = (line / height.output, line % height.output);
                let (plane, z) = (slice / depth.output, slice % depth.output);
                let (deep, down) = (depth.taps(z), height.taps(y));
                for x in 0..width.output {
                    let (mut total, across) = (Total::default(), width.taps(x));
                    for kz in deep.clone() {
                        for ky in down.clone() {
                            let slice = plane * depth.input + depth.position(z, kz);
                            let row = slice * height.input + height.position(y, ky);
                            for kx in across.clone() {
                                let number = row * width.input + width.position(x, kx);
                                // SAFETY: the tap is on the input.
                                total = take(total, unsafe { *input.add(number) }, number);
                            }
                        }
                    }
                    // SAFETY: the line is this task's.
                    unsafe { output.add(line * width.output + x).write(finish(total)) };
                }
            }
        });
    }

    /// # Safety
    /// As for [`Kernel::run`], with an input of `T`.
    unsafe fn find_maxima<T: Primitive>(&self, tensors: (*const u8, *mut u8), column_major: bool) {
        let [depth, height, width] = self.window.map(|axis| axis.input);
        // Numbers count from 1 here, so that 0 stands for an empty window.
        let take = |(best, place): (u64, usize), value: T, number: usize| {
            // Integer keys, because a choice between floats would be compiled to a branch.
            let key = value.sort_key();
            (best.max(key), select_unpredictable((place > 0) & (key <= best), place, number + 1))
        };
        let renumbered = |number: usize| {
            let (x, y, z) = (number % width, number / width % height, number / (width * height) % depth);
            number - number % (depth * height * width) + (x * height + y) * depth + z
        };
        let finish = |(_, place): (u64, usize)| {
            place
                .checked_sub(1)
                .map_or(-1, |number| (if column_major { renumbered(number) } else { number }) as i64)
        };
        // SAFETY: the output is `I64`.
        unsafe { self.fold(tensors, take, finish) }
    }
}

impl Kernel for Planned {
    fn name(&self) -> &'static str {
        "pooling"
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, _: *mut u8) -> Outcome {
        let tensors = (inputs[0], output);
        // SAFETY: norms take floats and give floats, and `element` is the input's type.
        unsafe {
            match self.mode {
                ScalarPoolingMode::Norm(2) => self.fold(
                    tensors,
                    |sum: f64, x: f32, _| sum + f64::from(x).powi(2),
                    |sum| sum.sqrt() as f32,
                ),
                ScalarPoolingMode::Norm(order) => self.fold(
                    tensors,
                    |sum: f64, x: f32, _| sum + f64::from(x.abs()).powi(order),
                    |sum| sum.powf(f64::from(order).recip()) as f32,
                ),
                ScalarPoolingMode::Position { column_major } => {
                    with_primitive!(self.element, self.find_maxima(tensors, column_major))
                }
            }
        }
        Ok(())
    }
}
