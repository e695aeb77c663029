//! The short way to run a model: open it, and pass tensors by name.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::Path;

use migraphx_ir::{Memory, bail, ensure};

use crate::graph::Device;
use crate::import::suggestion;
use crate::{
    Arguments, CompileOptions, Dimension, FileFormat, OnnxOptions, Precision, Program, Result, RunOptions,
    Shape, Target, Tensor, TfOptions,
};

/// How to open a [`Session`]. The default suits any model.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SessionOptions {
    /// Where the model runs. By default that is the GPU if there is one, and else `cpu`.
    pub target: Option<Target>,
    /// The number of the GPU. By default it is this thread's current one.
    pub device: Option<usize>,
    /// What it computes in. With eight bits, each run finds its own scales.
    pub precision: Precision,
    /// How many threads `cpu` uses. By default `MIGRAPHX_CPU_THREADS`, or one for each core.
    pub threads: Option<usize>,
}

impl SessionOptions {
    fn target(&self) -> Target {
        if let Some(target) = self.target.or(self.device.map(|_| Target::Gpu)) {
            return target;
        }
        let Err(why) = Device::current() else { return Target::Gpu };
        // A machine with no GPU is ordinary. One whose GPU cannot be used is not.
        let level = if why.to_string().contains("no GPU") { log::Level::Info } else { log::Level::Warn };
        log::log!(level, "The session runs on cpu: {why}");
        Target::Cpu
    }
}

/// A model that is ready to run, at any size that it leaves open. Any number of threads may run it.
#[derive(Clone, Debug)]
pub struct Session {
    program: Program,
    inputs: BTreeSet<String>,
    output_names: Vec<String>,
}

pub(crate) fn with_open_dimensions() -> OnnxOptions {
    // Debug symbols let an error in a run name its node.
    OnnxOptions {
        default_dim: Some(Dimension::range(0, usize::MAX)),
        debug_symbols: true,
        ..OnnxOptions::default()
    }
}

impl Session {
    /// Opens a saved program if `path` ends in `.mxr` or `.json`, a TensorFlow graph if in `.pb`, and else an ONNX model.
    pub fn open(path: impl AsRef<Path>, options: &SessionOptions) -> Result<Self> {
        Self::new(Self::read(path, options)?, options)
    }

    /// The program that [`open`](Self::open) reads, before it is compiled. It can be saved, and opened on another machine.
    pub fn read(path: impl AsRef<Path>, options: &SessionOptions) -> Result<Program> {
        let path = path.as_ref();
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("mxr") => Program::load_with(path, FileFormat::MessagePack, options.for_compiling()),
            Some("json") => Program::load_with(path, FileFormat::Json, options.for_compiling()),
            Some("pb") => Program::parse_tf(path, &TfOptions { nhwc: false, ..TfOptions::default() }),
            _ => Program::parse_onnx(path, &with_open_dimensions()),
        }
    }

    /// Opens the ONNX model, or the program saved in MessagePack, in `bytes`.
    pub fn open_buffer(bytes: &[u8], options: &SessionOptions) -> Result<Self> {
        let program = match migraphx_formats::Encoding::starts_message_pack(bytes) {
            true => Program::load_buffer_with(bytes, FileFormat::MessagePack, options.for_compiling()),
            false => Program::parse_onnx_buffer(bytes, &with_open_dimensions()),
        };
        Self::new(program?, options)
    }

    /// The session of `program`. One that is compiled already keeps its target and precision.
    pub fn new(mut program: Program, options: &SessionOptions) -> Result<Self> {
        match program.target() {
            Some(target) => ensure!(
                options.target.is_none_or(|asked| asked == target) && options.precision == Precision::Float,
                "the program is compiled for {}, so no other target or precision can be chosen",
                target.name()
            ),
            None => {
                let target = options.quantize(&mut program)?;
                program.compile(target, &CompileOptions { offload_copy: true, ..options.for_compiling() })?;
            }
        }
        let inputs = program.declared_inputs().map(|input| input.name.clone());
        let count = program.output_shapes().len();
        let output_names = match program.output_names() {
            names if names.len() == count => names.to_vec(),
            _ => (0..count).map(|index| format!("output_{index}")).collect(),
        };
        Ok(Self { inputs: inputs.collect(), output_names, program })
    }

    /// The compiled program, which can be saved, timed, and asked for its metadata and the names of its dimensions.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The names and shapes of the inputs, as declared.
    pub fn inputs(&self) -> Vec<(String, Shape)> {
        self.program.parameters().into_iter().filter(|(name, _)| self.inputs.contains(name)).collect()
    }

    /// The names and shapes of the results, in order. If the model names none, they are `output_0` and so on.
    pub fn outputs(&self) -> Vec<(String, Shape)> {
        self.output_names.iter().cloned().zip(self.program.output_shapes()).collect()
    }

    /// The results by name, for `inputs` of any strides. A name that is not an input is an error.
    ///
    /// If the session runs on a GPU and an input is in its memory, so are the results. Work that writes such an input must
    /// have finished.
    pub fn run(&self, inputs: &Arguments) -> Result<Arguments> {
        self.run_with_options(inputs, &RunOptions::default())
    }

    /// As [`run`](Self::run), but it fails as [`Cancelled`](crate::ErrorKind::Cancelled) when `options` say so.
    pub fn run_with_options(&self, inputs: &Arguments, options: &RunOptions) -> Result<Arguments> {
        self.program.check_arguments(inputs)?;
        if let Some(name) = inputs.0.keys().find(|&name| !self.inputs.contains(name)) {
            let known = Vec::from_iter(self.inputs.iter().map(String::as_str));
            let advice = suggestion(name, known.iter().copied());
            bail!(Invalid, "the model has no input named {name}, only {}{advice}", known.join(", "));
        }
        let (inputs, results_on_device) = self.located(inputs)?;
        let options = RunOptions {
            any_strides: true,
            results_on_device: results_on_device || self.program.takes_device_memory(),
            ..options.clone()
        };
        let results = self.program.run_with_options(&inputs, &options)?;
        let mut outputs = Arguments::new();
        for (name, result) in self.output_names.iter().zip(results) {
            outputs
                .insert(name, if results_on_device { result } else { self.program.fetch_result(&result)? });
        }
        Ok(outputs)
    }

    /// `inputs` marked with where they are, and whether any is on a GPU. Only the host can change a tensor's strides, so one
    /// that is not row-major is copied there.
    fn located<'a>(&self, inputs: &'a Arguments) -> Result<(Cow<'a, Arguments>, bool)> {
        let (mut located, mut is_any_on_device) = (Cow::Borrowed(inputs), false);
        let Some(device) = self.program.device() else { return Ok((located, false)) };
        for (name, tensor) in inputs.0.iter().filter(|(_, tensor)| !tensor.shape().is_tuple()) {
            let memory = match tensor.memory() {
                // Callers wrap pointers without saying where they lead.
                Memory::Host if !tensor.as_ptr().is_null() => device.locate(tensor.as_ptr())?,
                memory => memory,
            };
            if matches!(memory, Memory::Device(_)) {
                is_any_on_device = true;
                let is_strided = memory == device.memory() && !tensor.layout().is_standard();
                let usable = if is_strided { device.download(tensor)? } else { tensor.marked_as(memory) };
                located.to_mut().insert(name, Tensor(usable));
            }
        }
        Ok((located, is_any_on_device))
    }
}

impl SessionOptions {
    /// Gives `program` the precision, and gives the target that it is for.
    pub(crate) fn quantize(&self, program: &mut Program) -> Result<Target> {
        let target = self.target();
        match self.precision {
            Precision::Float => {}
            Precision::Half => program.quantize_fp16(&[])?,
            Precision::BFloat16 => program.quantize_bf16(&[])?,
            Precision::Int8 => program.quantize_int8(target, &[], &[])?,
            Precision::Fp8 => program.quantize_fp8(target, &[])?,
        }
        Ok(target)
    }

    pub(crate) fn for_compiling(&self) -> CompileOptions {
        CompileOptions { threads: self.threads, device: self.device, ..CompileOptions::default() }
    }
}
