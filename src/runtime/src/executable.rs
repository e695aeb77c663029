//! A compiled program: checks a run's arguments, and copies them to and from the device where that is asked for.

use std::collections::{BTreeMap, BTreeSet};

use migraphx_ir::{Bindings, Memory, Module, Result, Shape, Symbol, Tensor, bail};

use crate::graph::{CompiledGraph, Destination};
use crate::{Backend, Interrupt, Observer, Run, Signature, Stream, output_parameter_name};

/// Gives the argument of the parameter with a name.
pub type Lookup<'l, 't> = &'l dyn Fn(&str) -> Option<&'t Tensor>;

/// The caller's choices for one run.
#[derive(Default)]
pub struct RunOptions<'a> {
    /// Queue the work on this stream and do not wait. Without one, a run returns when its results are ready.
    /// Host targets ignore it.
    pub stream: Option<Stream>,
    /// Report each instruction. It changes neither the kernels nor the results.
    pub observer: Option<&'a mut dyn Observer>,
    /// What may end the run early.
    pub interrupt: Interrupt,
    /// Give results in new device memory, and take each input from wherever it is, with or without offload copy.
    pub results_on_device: bool,
}

/// The parameter for a result's buffer.
struct OutputParameter {
    name: String,
    /// The other spelling that callers may use.
    padded_name: String,
    shape: Shape,
}

/// A module compiled for one target. Any number of threads may run it.
pub struct Executable {
    // The graph is declared first so that its plans are dropped before the back end that made them.
    graph: CompiledGraph,
    backend: Box<dyn Backend>,
    signature: Signature,
    /// For each result: its parameter, unless the data decides its size or there is offload copy. A host target needs
    /// none of these, but uses those that it is given.
    outputs: Vec<Option<OutputParameter>>,
    /// Why a run cannot be recorded into a caller's graph, if it cannot.
    reason_to_wait: Option<&'static str>,
}

fn log_fallbacks(operators: &[&str]) {
    let mut counts = BTreeMap::<&str, usize>::new();
    for operator in operators {
        *counts.entry(operator).or_default() += 1;
    }
    if !counts.is_empty() {
        let list: Vec<String> = counts.iter().map(|(name, count)| format!("{name} ({count})")).collect();
        log::info!("No fast kernel, so the reference evaluates: {}", list.join(", "));
    }
}

impl Executable {
    /// Compiles `module`. What has no symbols is planned at once, the rest at the first run of each size.
    ///
    /// `module` is compiled in place, so that no weight is held twice. After a failure it still computes the same.
    pub fn new(backend: Box<dyn Backend>, module: &mut Module) -> Result<Self> {
        let graph = CompiledGraph::new(&*backend, module)?;
        backend.finish_compile()?;
        let fallbacks = graph.fallbacks();
        log_fallbacks(&fallbacks);

        let module = graph.module();
        let given: BTreeSet<Symbol> =
            module.parameters().flat_map(|(_, parameter)| parameter.shape.symbols()).collect();
        let parameter = |(index, &id): (usize, &migraphx_ir::InsId)| {
            let shape = module[id].shape.standard();
            let (name, padded_name) = (output_parameter_name(index), format!("main:#output_:{index:05}"));
            shape.symbols().is_subset(&given).then_some(OutputParameter { name, padded_name, shape })
        };
        let is_offloaded = backend.device().is_some() && !backend.takes_device_memory();
        let (outputs, reason_to_wait) = if is_offloaded {
            (Vec::new(), Some("was compiled with offload copy"))
        } else {
            let falls_back = (!fallbacks.is_empty()).then_some("has operators that run on the host");
            (
                module.outputs().iter().enumerate().map(parameter).collect(),
                graph.reason_to_wait().or(falls_back),
            )
        };
        Ok(Self { signature: Signature::of(module), graph, backend, outputs, reason_to_wait })
    }

    /// The compiled module.
    pub fn module(&self) -> &Module {
        self.graph.module()
    }

    /// The target's back end.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// The parameters that compiling added for result buffers, with their shapes.
    pub fn output_parameters(&self) -> impl Iterator<Item = (&str, Shape)> {
        let needed = self.outputs.iter().flatten().filter(|_| self.backend.takes_device_memory());
        needed.map(|output| (output.name.as_str(), output.shape.clone()))
    }

    /// [`output_parameters`](Self::output_parameters) with the sizes that these inputs give them.
    pub fn output_parameters_for(&self, lookup: Lookup) -> Result<Vec<(&str, Shape)>> {
        let (_, bindings) = self.signature.bind(lookup)?;
        Ok(self.output_parameters().map(|(name, shape)| (name, shape.bind(&bindings))).collect())
    }

    /// `argument`, marked with where it really is. Fails if the program cannot use that memory.
    fn locate(&self, name: &str, argument: &Tensor, needs_device_memory: bool) -> Result<Tensor> {
        let Some(device) = self.backend.device() else {
            if let Memory::Device(number) = argument.memory() {
                bail!(
                    Invalid,
                    "parameter {name} is in the memory of GPU {number}, but the program runs on the host"
                );
            }
            return Ok(argument.clone());
        };
        let memory = match argument.memory() {
            // No byte of an empty tensor is used, so its pointer may be anything.
            _ if argument.layout().span() == 0 => device.memory(),
            // Callers wrap pointers without saying where they lead.
            Memory::Host => device.locate(argument.as_ptr())?,
            memory => memory,
        };
        match (memory, device.memory()) {
            (Memory::Host, _) if needs_device_memory => bail!(
                Invalid,
                "parameter {name} is in host memory, but the program takes device memory: copy it to the GPU, or \
                 compile with offload copy"
            ),
            (Memory::Device(given), Memory::Device(own)) if given != own => {
                bail!(
                    Invalid,
                    "parameter {name} is in the memory of GPU {given}, but the program runs on GPU {own}"
                )
            }
            _ => Ok(argument.marked_as(memory)),
        }
    }

    /// Runs with the arguments that `lookup` gives.
    pub fn run(&self, lookup: Lookup, options: &mut RunOptions) -> Result<Vec<Tensor>> {
        let (mut inputs, mut bindings) = self.signature.bind(lookup)?;
        let needs_device_memory = self.backend.takes_device_memory() && !options.results_on_device;
        for (input, parameter) in inputs.iter_mut().zip(self.signature.parameters()) {
            *input = self.locate(&parameter.name, input, needs_device_memory)?;
        }
        let buffer = |output: &OutputParameter| {
            match lookup(&output.name).or_else(|| lookup(&output.padded_name)) {
                None if needs_device_memory => {
                    bail!(Invalid, "Parameter not found: {}", output.name)
                }
                // Checking the buffer against its result's shape says best what is wrong with a null pointer.
                Some(argument) if !argument.as_ptr().is_null() => {
                    self.locate(&output.name, argument, needs_device_memory).map(Some)
                }
                argument => Ok(argument.cloned()),
            }
        };
        let buffers = self.outputs.iter().map(|output| output.as_ref().map_or(Ok(None), buffer));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;

        let mut context = self.backend.begin_run(options.stream)?;
        let mut run = Run {
            context: &mut *context,
            observer: options.observer.as_deref_mut(),
            interrupt: &options.interrupt,
        };
        let results = self.queue(&mut run, &mut bindings, &inputs, &buffers, options.results_on_device);
        // A run that has failed waits too, since its caller may then free the arguments.
        let must_wait = options.stream.is_none() || (results.is_err() && !context.is_capturing());
        let waited = if must_wait { context.synchronize() } else { Ok(()) };
        let ended = context.end();
        results.and_then(|results| waited.and(ended).map(|()| results))
    }

    fn queue(
        &self,
        run: &mut Run,
        bindings: &mut Bindings,
        inputs: &[Tensor],
        buffers: &[Option<Tensor>],
        results_on_device: bool,
    ) -> Result<Vec<Tensor>> {
        let is_traced = run.observer.is_some().then_some("is being traced");
        if let Some(reason) = self.reason_to_wait.or(is_traced).filter(|_| run.context.is_capturing()) {
            bail!(
                Unsupported,
                "the stream is being captured, but this program must wait for it: it {reason}"
            );
        }
        let device = self.backend.device();
        // The graph gets clones of the caller's tensors, so none of those looks like scratch that it may overwrite.
        if !results_on_device && (buffers.iter().any(Option::is_some) || self.backend.takes_device_memory()) {
            let destination = |(index, buffer)| {
                Option::as_ref(buffer)
                    .map_or(Destination::Owned, |buffer| Destination::Buffer(buffer, Some(index)))
            };
            let destinations: Vec<Destination> = buffers.iter().enumerate().map(destination).collect();
            return self.graph.run(run, device, bindings, inputs.to_vec(), &destinations);
        }
        let uploaded = inputs.iter().map(|input| run.context.upload(input)).collect::<Result<_>>()?;
        let destination = if results_on_device { Destination::Owned } else { Destination::Scratch };
        let destinations = vec![destination; self.module().outputs().len()];
        let results = self.graph.run(run, device, bindings, uploaded, &destinations)?;
        if results_on_device { Ok(results) } else { run.context.download(&results) }
    }

    /// Checks the inputs and finds their plan, as a run does, but computes nothing.
    pub fn dry_run(&self, lookup: Lookup) -> Result<()> {
        let (_, bindings) = self.signature.bind(lookup)?;
        self.graph.find_plan(&bindings)
    }
}
