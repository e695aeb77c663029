//! Running programs.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;
use std::time::Instant;

use migraphx_ir as ir;
use migraphx_runtime::{self as runtime, Cancellation, Device, Executable, Interrupt, Observer, Stream};

use crate::reference_target::ReferenceBackend;
use crate::trace::EvalPrinter;
use crate::{Program, Result, Tensor};

/// The tensors for one run, by parameter name. Names that a program does not have are ignored.
#[derive(Clone, Debug, Default)]
pub struct Arguments(pub(crate) BTreeMap<String, ir::Tensor>);

impl Arguments {
    /// No arguments.
    pub fn new() -> Self {
        Self::default()
    }

    /// Binds `name`, replacing any earlier tensor of that name.
    pub fn insert(&mut self, name: impl Into<String>, tensor: Tensor) {
        self.0.insert(name.into(), tensor.0);
    }

    /// The names that are bound, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The tensor bound to `name`. Fails if there is none.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        self.get(name).cloned().map(Tensor).ok_or_else(|| {
            let known = Vec::from_iter(self.names());
            ir::error!(Invalid, "there is no tensor named {name}, only {}", known.join(", "))
        })
    }

    pub(crate) fn get(&self, name: &str) -> Option<&ir::Tensor> {
        self.0.get(name)
    }
}

/// The options of a run. Start from the default and set fields.
///
/// A run looks for a reason to stop between kernels on the host, and on a GPU between loop iterations and wherever it waits.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// The run fails once this is cancelled.
    pub cancellation: Option<Cancellation>,
    /// The run fails once this has passed.
    pub deadline: Option<Instant>,
    /// The run fails once this gives true. It is called often, on the thread that started the run.
    pub poll: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    /// Whether a host argument with other strides than its parameter's is copied, rather than refused.
    pub any_strides: bool,
    pub(crate) results_on_device: bool,
}

impl Program {
    /// The compiled program, or for one that is not compiled its evaluation by `ref`.
    pub(crate) fn executable(&self) -> Result<Cow<'_, Arc<Executable>>> {
        match self.compiled() {
            Some(executable) => Ok(Cow::Borrowed(executable)),
            None => Ok(Cow::Owned(Arc::new(Executable::new(
                Box::new(ReferenceBackend::default()),
                &mut self.lowered()?.clone(),
            )?))),
        }
    }

    /// Refuses a value for an input that became a constant, since the run would not use it.
    pub(crate) fn check_arguments(&self, arguments: &Arguments) -> Result<()> {
        match self.constant_inputs.iter().find(|name| arguments.get(name).is_some()) {
            Some(name) => ir::bail!(
                Invalid,
                "input {name} has an initializer, so it is a constant of this program; to pass a value for it, give \
                 its shape in the parse options"
            ),
            None => Ok(()),
        }
    }

    pub(crate) fn run_with(
        &self,
        arguments: &Arguments,
        options: &mut runtime::RunOptions,
    ) -> Result<Vec<Tensor>> {
        self.check_arguments(arguments)?;
        let results = self.executable()?.run(&|name| arguments.get(name), options);
        let results = results.map_err(|error| self.with_advice(error, |name| arguments.get(name)))?;
        Ok(self.grouped(results, ir::Tensor::tuple).into_iter().map(Tensor).collect())
    }

    /// A run that a caller asked for, which `MIGRAPHX_TRACE_EVAL` watches in place of any other observer.
    pub(crate) fn run_for_caller(
        &self,
        arguments: &Arguments,
        stream: Option<*mut c_void>,
        observer: Option<&mut dyn Observer>,
        options: &RunOptions,
    ) -> Result<Vec<Tensor>> {
        let RunOptions { cancellation, deadline, poll, any_strides, results_on_device } = options.clone();
        let arguments = if any_strides { &self.with_parameter_strides(arguments)? } else { arguments };
        let mut printer = EvalPrinter::requested(self.operator_prefix());
        let observer = match &mut printer {
            Some(printer) => Some(printer as &mut dyn Observer),
            None => observer.map(|observer| observer as &mut dyn Observer),
        };
        let interrupt = Interrupt { cancellation, deadline, poll };
        let stream = stream.map(Stream);
        self.run_with(arguments, &mut runtime::RunOptions { stream, observer, interrupt, results_on_device })
    }

    /// `arguments`, with a copy in place of each host tensor that only has the wrong strides. A run reports other faults.
    fn with_parameter_strides<'a>(&self, arguments: &'a Arguments) -> Result<Cow<'a, Arguments>> {
        let mut fitted = Cow::Borrowed(arguments);
        for ir::op::Parameter { name, shape } in self.declared_inputs() {
            let Some(tensor) = arguments.get(name).filter(|tensor| tensor.shape() != shape) else { continue };
            let Ok(given) = tensor.shape().layout() else { continue };
            let fixed =
                shape.layout().ok().filter(|wanted| !wanted.is_standard() && wanted.lens == given.lens);
            if (fixed.is_none() && given.is_standard())
                || tensor.dtype() != shape.dtype()
                || tensor.as_ptr().is_null()
            {
                continue;
            }
            let memory =
                self.device().map_or(Ok(tensor.memory()), |device| device.locate(tensor.as_ptr()))?;
            if memory.is_readable() {
                let copy = if fixed.is_some() { tensor.with_layout_of(shape) } else { tensor.to_standard() };
                fitted.to_mut().insert(name, Tensor(copy?));
            }
        }
        Ok(fitted)
    }

    /// Runs, and returns when the results are ready. A program that is not compiled runs as on `ref`.
    pub fn run(&self, arguments: &Arguments) -> Result<Vec<Tensor>> {
        self.run_with_options(arguments, &RunOptions::default())
    }

    /// Queues the run on `stream` and does not wait. Host targets ignore the stream and finish first.
    ///
    /// # Safety
    /// `stream` is null or a live stream of the program's device, and the arguments' memory stays valid until
    /// the queued work has finished.
    pub unsafe fn run_async(&self, arguments: &Arguments, stream: *mut c_void) -> Result<Vec<Tensor>> {
        // SAFETY: the caller's promise.
        unsafe { self.run_async_with_options(arguments, stream, &RunOptions::default()) }
    }

    /// As [`run`](Self::run), but it fails as [`Cancelled`](crate::ErrorKind::Cancelled) when `options` say so. The
    /// program can be run again afterwards.
    pub fn run_with_options(&self, arguments: &Arguments, options: &RunOptions) -> Result<Vec<Tensor>> {
        self.run_for_caller(arguments, None, None, options)
    }

    /// As [`run_async`](Self::run_async). `options` can stop the queueing, but not the work that has been queued.
    ///
    /// # Safety
    /// As for [`run_async`](Self::run_async).
    pub unsafe fn run_async_with_options(
        &self,
        arguments: &Arguments,
        stream: *mut c_void,
        options: &RunOptions,
    ) -> Result<Vec<Tensor>> {
        self.run_for_caller(arguments, Some(stream), None, options)
    }

    /// The stream that [`run`](Self::run) uses; null on a host target.
    pub fn stream(&self) -> Result<*mut c_void> {
        Ok(self.compiled().map_or(std::ptr::null_mut(), |compiled| compiled.backend().own_stream().0))
    }

    /// Waits for the work queued on [`stream`](Self::stream). Fails if a kernel of a run that did not wait has found
    /// a bad index.
    pub fn finish(&self) -> Result<()> {
        self.compiled().map_or(Ok(()), |compiled| compiled.backend().synchronize())
    }

    /// Waits for all the work on the program's GPU, on any stream. On a host target it does nothing.
    pub fn synchronize_device(&self) -> Result<()> {
        self.device().map_or(Ok(()), Device::synchronize)
    }

    /// Whether `stream` is being captured. On a host target it is not.
    ///
    /// # Safety
    /// `stream` is null or a live stream of the program's device.
    pub unsafe fn is_capturing(&self, stream: *mut c_void) -> Result<bool> {
        self.device().map_or(Ok(false), |device| device.is_capturing(Stream(stream)))
    }

    /// Makes later work on `stream` wait for the work that is on `producer` now. On a host target it does nothing.
    ///
    /// # Safety
    /// Each is null or a live stream of the program's device.
    pub unsafe fn stream_wait(&self, stream: *mut c_void, producer: *mut c_void) -> Result<()> {
        self.device().map_or(Ok(()), |device| device.stream_wait(Stream(stream), Stream(producer)))
    }

    pub(crate) fn device(&self) -> Option<&dyn Device> {
        self.compiled()?.backend().device()
    }

    /// The device that the program's arguments and results are on, unless they are on the host.
    pub(crate) fn argument_device(&self) -> Option<&dyn Device> {
        self.device().filter(|_| self.takes_device_memory())
    }

    /// The host `inputs` as this program takes them: with its parameters' strides, and on its device, with buffers for its
    /// results, if it is compiled for `gpu` without offload copy.
    pub fn place_arguments(&self, inputs: &Arguments) -> Result<Arguments> {
        let inputs = self.with_parameter_strides(inputs)?;
        let Some((compiled, device)) = self.compiled().zip(self.argument_device()) else {
            return Ok(inputs.into_owned());
        };
        let mut placed = Arguments::new();
        for (name, tensor) in &inputs.0 {
            placed.insert(name, Tensor(device.upload(tensor)?));
        }
        for (name, shape) in compiled.output_parameters_for(&|name| inputs.get(name))? {
            placed.insert(name, Tensor(device.allocate(&shape)?));
        }
        Ok(placed)
    }

    /// One of this program's results in host memory.
    pub fn fetch_result(&self, result: &Tensor) -> Result<Tensor> {
        self.argument_device().map_or(Ok(result.clone()), |device| device.download(&result.0).map(Tensor))
    }
}
