//! Fourier transforms, by RustFFT.

use std::sync::Arc;

use rustfft::num_complex::Complex;
use rustfft::num_traits::Float;
use rustfft::{Fft, FftNum, FftPlanner};

use crate::element::{Element, Operand};
use crate::host::memory::CACHE_LINE;
use crate::kernel::{Kernel, Outcome, Shared};
use crate::sequence::{Place, Sequence};
use crate::walk::share;
use crate::{Cpus, parallel_for};

/// The transform of each signal in `[signals, samples, 1 or 2]` floats or doubles, where the last axis holds real and
/// imaginary parts. No length is 0.
#[derive(Clone, Debug)]
pub struct FourierTransform {
    pub lens: [usize; 3],
    pub input: Operand,
    /// Signals are cut, or padded with zeros, to this length.
    pub length: usize,
    /// Whether the exponent is positive and the sums are divided by the length.
    pub inverse: bool,
    /// The dense output is `[signals, written, results]`: the first of the transform's values.
    pub written: usize,
    /// With 1, the input is the first half of a real signal's spectrum, and the output holds real parts alone.
    pub results: usize,
}

impl FourierTransform {
    /// Plans the transform.
    pub fn plan(self, cpus: Cpus) -> Sequence {
        let mut sequence = Sequence::new("fourier", cpus);
        let inputs = vec![sequence.dense(self.input.element, &self.lens, Place::Input(0, 0), &self.input)];
        match self.input.element {
            Element::F64 => sequence.push(Planned::<f64>::new(cpus, self), inputs, Place::Output(0)),
            _ => sequence.push(Planned::<f32>::new(cpus, self), inputs, Place::Output(0)),
        }
        sequence
    }
}

struct Planned<T> {
    problem: FourierTransform,
    cpus: Cpus,
    fft: Arc<dyn Fft<T>>,
}

impl<T: FftNum + Float> Planned<T> {
    fn new(cpus: Cpus, problem: FourierTransform) -> Self {
        let (mut planner, length, signals) = (FftPlanner::new(), problem.length, problem.lens[0]);
        let fft =
            if problem.inverse { planner.plan_fft_inverse(length) } else { planner.plan_fft_forward(length) };
        let cpus = cpus.for_work((signals * length).saturating_mul(64));
        Self { cpus: Cpus { threads: cpus.threads.min(signals), ..cpus }, fft, problem }
    }

    /// A thread's scratch holds one signal, and then what the library needs.
    fn thread_values(&self) -> usize {
        (self.problem.length + self.fft.get_inplace_scratch_len()).next_multiple_of(CACHE_LINE)
    }

    fn transform(&self, input: &[T], output: &mut [T], scratch: &mut [Complex<T>]) {
        let FourierTransform { lens: [_, _, parts], length, inverse, results, .. } = self.problem;
        let (signal, scratch) = scratch.split_at_mut(length);
        signal[length.min(input.len() / parts)..].fill(Complex::from(T::zero()));
        if parts == 1 {
            signal.iter_mut().zip(input).for_each(|(value, &real)| *value = real.into());
        } else {
            signal
                .iter_mut()
                .zip(input.as_chunks().0)
                .for_each(|(value, &[a, b])| *value = Complex::new(a, b));
        }
        if results == 1 {
            for index in length / 2 + 1..length {
                signal[index] = signal[length - index].conj();
            }
        }
        self.fft.process_with_scratch(signal, scratch);
        if parts == 1 {
            signal
                .iter_mut()
                .step_by(if length % 2 == 0 { length / 2 } else { length })
                .for_each(|value| value.im = T::zero());
        }
        let scale = T::from_usize(length).filter(|_| inverse).map_or(T::one(), T::recip);
        if results == 1 {
            output.iter_mut().zip(signal).for_each(|(result, value)| *result = value.re * scale);
        } else {
            for (result, value) in output.as_chunks_mut().0.iter_mut().zip(signal) {
                *result = [value.re * scale, value.im * scale];
            }
        }
    }
}

impl<T: FftNum + Float> Kernel for Planned<T> {
    fn name(&self) -> &'static str {
        "fourier"
    }

    fn scratch_bytes(&self) -> usize {
        self.cpus.threads * self.thread_values() * size_of::<Complex<T>>()
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let FourierTransform { lens: [signals, samples, parts], written, results, .. } = self.problem;
        let (from, to, values) = (samples * parts, written * results, self.thread_values());
        let shared = Shared((inputs[0].cast::<T>(), output.cast::<T>(), scratch.cast::<Complex<T>>()));
        let tasks = self.cpus.tasks_for(signals);
        parallel_for(self.cpus.threads, tasks, &|task, thread| {
            let &(input, output, scratch) = shared.get();
            for signal in share(signals, tasks, task) {
                // SAFETY: each task has its own signals, and each thread its own scratch.
                unsafe {
                    self.transform(
                        std::slice::from_raw_parts(input.add(signal * from), from),
                        std::slice::from_raw_parts_mut(output.add(signal * to), to),
                        std::slice::from_raw_parts_mut(scratch.add(thread * values), values),
                    );
                }
            }
        });
        Ok(())
    }
}
