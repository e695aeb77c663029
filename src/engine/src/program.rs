//! Programs: inspecting, transforming and compiling.

use std::fmt;
use std::sync::{Arc, OnceLock};

use migraphx_compat::{self as compat, ScalarShapes, SourceProgram};
use migraphx_formats::TupleStructure;
use migraphx_import::Model;
use migraphx_ir::{Builder, DType, Module, Printer, ProgressCallback, Watcher, bail, ensure};
use migraphx_runtime::{Backend, Executable};

use crate::graph::Identity;
use crate::target::pass_context;
use crate::{CompileOptions, Result, Shape, Target};

/// A model, compiled or not. Any number of threads may run one at once.
///
/// A clone is independent of the original, but shares its weights, which never change.
#[derive(Clone)]
pub struct Program {
    pub(crate) state: State,
    pub(crate) identity: Identity,
    pub(crate) output_names: Vec<String>,
    /// The model's inputs that became constants, because they have an initializer.
    pub(crate) constant_inputs: Vec<String>,
    pub(crate) description: Arc<migraphx_import::Description>,
    /// The layers that quantizing leaves alone.
    pub(crate) float_layers: Vec<String>,
}

/// How far a program has come. It only ever moves down this list, except that an edit makes it a source again.
#[derive(Clone)]
pub(crate) enum State {
    /// As it was built or loaded, in MIGraphX's operators. It is lowered when a module is first needed.
    Source { source: Arc<SourceProgram>, lowered: OnceLock<Result<Module>> },
    /// In the IR: imported, or changed by a pass.
    Lowered { module: Module, view: View },
    Compiled {
        target: Target,
        options: CompileOptions,
        executable: Arc<Executable>,
        view: View,
        /// Only for `ref`, which changes nothing, so that the program can still be saved as it was given.
        source: Option<Arc<SourceProgram>>,
    },
}

/// How a module appears to the caller.
#[derive(Clone, Default)]
pub(crate) struct View {
    /// How its tensors form results. Empty if none of those is a tuple.
    pub tuples: Vec<TupleStructure>,
    /// What walking the instructions shows. It is made from the module when first needed.
    pub instructions: OnceLock<Arc<SourceProgram>>,
}

impl State {
    pub fn source(source: Arc<SourceProgram>) -> Self {
        Self::Source { source, lowered: OnceLock::new() }
    }

    pub fn lowered(module: Module, tuples: Vec<TupleStructure>) -> Self {
        Self::Lowered { module, view: View { tuples, ..View::default() } }
    }
}

impl Default for Program {
    /// A program with no instructions.
    fn default() -> Self {
        Self::new(State::source(Arc::default()))
    }
}

impl Program {
    pub(crate) fn new(state: State) -> Self {
        Self {
            state,
            identity: Identity::default(),
            output_names: Vec::new(),
            constant_inputs: Vec::new(),
            description: Arc::default(),
            float_layers: Vec::new(),
        }
    }

    pub(crate) fn from_module(module: Module, output_names: Vec<String>) -> Self {
        Self { output_names, ..Self::new(State::lowered(module, Vec::new())) }
    }

    pub(crate) fn from_model(Model { module, output_names, constant_inputs, description }: Model) -> Self {
        Self { constant_inputs, description: description.into(), ..Self::from_module(module, output_names) }
    }

    /// The instructions as they were built or loaded, unless a pass has changed them.
    pub(crate) fn source(&self) -> Option<&Arc<SourceProgram>> {
        match &self.state {
            State::Source { source, .. } => Some(source),
            State::Lowered { .. } => None,
            State::Compiled { source, .. } => source.as_ref(),
        }
    }

    /// How the module's tensors form results. Empty if none of those is a tuple.
    pub(crate) fn tuples(&self) -> Vec<TupleStructure> {
        match &self.state {
            State::Source { source, .. } => {
                let outputs = source.outputs(0).into_iter();
                let tuples: Vec<_> =
                    outputs.map(|output| TupleStructure::of(&source.instructions[output].shape)).collect();
                if tuples.iter().all(|result| *result == TupleStructure::Tensor) {
                    Vec::new()
                } else {
                    tuples
                }
            }
            State::Lowered { view, .. } | State::Compiled { view, .. } => view.tuples.clone(),
        }
    }

    /// The module's `results` as the program gives them.
    pub(crate) fn grouped<T>(&self, results: Vec<T>, tuple: fn(Vec<T>) -> T) -> Vec<T> {
        let tuples = self.tuples();
        if tuples.is_empty() {
            return results;
        }
        let mut results = results.into_iter();
        tuples.iter().map_while(|structure| structure.group(&mut results, tuple)).collect()
    }

    /// The product of float parameters `a` (4 × 5) and `b` (5 × 3): the driver's `--test` program.
    #[doc(hidden)]
    pub fn sample() -> Result<Self> {
        let mut module = Module::new("main");
        let a = module.add_parameter("a", migraphx_ir::Shape::of(DType::F32, &[4, 5]))?;
        let b = module.add_parameter("b", migraphx_ir::Shape::of(DType::F32, &[5, 3]))?;
        module.add(migraphx_ir::op::Dot, &[a, b])?;
        Ok(Self::from_module(module, Vec::new()))
    }

    /// The module. Fails for a program that was built or loaded with something that cannot be evaluated.
    pub(crate) fn lowered(&self) -> Result<&Module> {
        match &self.state {
            State::Source { source, lowered } => {
                lowered.get_or_init(|| compat::lower(source)).as_ref().map_err(Clone::clone)
            }
            State::Lowered { module, .. } => Ok(module),
            State::Compiled { executable, .. } => Ok(executable.module()),
        }
    }

    /// The instructions that printing and walking show.
    pub(crate) fn shown(&self) -> &Arc<SourceProgram> {
        let (module, view) = match &self.state {
            State::Source { source, .. } => return source,
            State::Lowered { module, view } => (module, view),
            State::Compiled { executable, view, .. } => (executable.module(), view),
        };
        view.instructions.get_or_init(|| SourceProgram::of(module).into())
    }

    pub(crate) fn compiled(&self) -> Option<&Arc<Executable>> {
        if let State::Compiled { executable, .. } = &self.state { Some(executable) } else { None }
    }

    /// Refuses a change that `action` names, if the program is compiled.
    pub(crate) fn check_uncompiled(&self, action: &str) -> Result<()> {
        self.target().map_or(Ok(()), |target| {
            bail!(Invalid, "cannot {action}: the program is already compiled for {}", target.name())
        })
    }

    /// The module, for a change that `action` names and that must come before compiling.
    pub(crate) fn module_mut(&mut self, action: &str) -> Result<&mut Module> {
        self.check_uncompiled(action)?;
        if let State::Source { .. } = self.state {
            self.state = State::lowered(self.lowered()?.clone(), self.tuples());
        }
        let State::Lowered { module, view } = &mut self.state else {
            bail!(Internal, "the program has no module to change")
        };
        view.instructions.take();
        self.identity = Identity::default();
        Ok(module)
    }

    /// The target that the program is compiled for, if it is compiled.
    pub fn target(&self) -> Option<Target> {
        if let State::Compiled { target, .. } = self.state { Some(target) } else { None }
    }

    /// Whether arguments and results are in device memory: the program is compiled for `gpu` without offload copy.
    pub fn takes_device_memory(&self) -> bool {
        self.compiled().is_some_and(|compiled| compiled.backend().takes_device_memory())
    }

    /// The names and shapes of the parameters: any `main:#output_N` first, then the inputs as declared.
    pub fn parameters(&self) -> Vec<(String, Shape)> {
        let module = match &self.state {
            State::Source { source, .. } => {
                let shape = |instruction: usize| Shape(source.instructions[instruction].shape.to_ir());
                return source
                    .parameters(0)
                    .map(|(instruction, name)| (name.to_owned(), shape(instruction)))
                    .collect();
            }
            State::Lowered { module, .. } => module,
            State::Compiled { executable, .. } => executable.module(),
        };
        let buffers = self.compiled().into_iter().flat_map(|executable| executable.output_parameters());
        let inputs = module.parameters().map(|(_, input)| (input.name.as_str(), input.shape.clone()));
        buffers.chain(inputs).map(|(name, shape)| (name.to_owned(), Shape(shape))).collect()
    }

    /// The shapes of the results, which are dense and row-major.
    pub fn output_shapes(&self) -> Vec<Shape> {
        let of_module = |module: &Module| {
            let shapes = module.outputs().iter().map(|&id| module.shape_of(id));
            self.grouped(shapes.collect(), migraphx_ir::Shape::tuple)
        };
        let shapes = match &self.state {
            State::Source { source, .. } => source
                .outputs(0)
                .into_iter()
                .map(|instruction| source.instructions[instruction].shape.to_ir())
                .collect(),
            State::Lowered { module, .. } => of_module(module),
            State::Compiled { executable, .. } => of_module(executable.module()),
        };
        shapes.iter().map(|shape| Shape(shape.standard())).collect()
    }

    /// The names that the model gives its results; none if it gives none.
    pub fn output_names(&self) -> &[String] {
        &self.output_names
    }

    /// Applies the simplifications that suit every target. Compiling does this by itself.
    pub fn optimize(&mut self) -> Result<()> {
        migraphx_passes::simplify(self.module_mut("optimize")?, &pass_context(None))
    }

    /// Compiles for `target`, once. After a failure the program still computes the same, and can be compiled.
    pub fn compile(&mut self, target: Target, options: &CompileOptions) -> Result<()> {
        self.compile_watched(target, options, |_, _, _| true)
    }

    /// As [`compile`](Self::compile), and calls `watcher` on this thread with the name of each stage, and how
    /// many of how many of its steps are done. If that gives false, compiling fails with
    /// [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    pub fn compile_watched(
        &mut self,
        target: Target,
        options: &CompileOptions,
        watcher: impl Fn(&str, usize, usize) -> bool + Send + Sync + 'static,
    ) -> Result<()> {
        self.check_uncompiled("compile")?;
        ensure!(!self.lowered()?.outputs().is_empty(), "the program has no results");
        let callback: Arc<ProgressCallback> = Arc::new(watcher);
        self.compile_on(target.backend(options, &[], Watcher::new(&callback))?, target, options)
    }

    pub(crate) fn compile_on(
        &mut self,
        backend: Box<dyn Backend>,
        target: Target,
        options: &CompileOptions,
    ) -> Result<()> {
        let source = self.source().filter(|_| target == Target::Ref).cloned();
        let view = View { tuples: self.tuples(), ..View::default() };
        let module = self.module_mut("compile")?;
        if migraphx_env::switch("TRACE_COMPILE") {
            migraphx_env::trace(&module);
        }
        match Executable::new(backend, module) {
            Ok(executable) => {
                self.state = State::Compiled {
                    target,
                    options: options.clone(),
                    executable: Arc::new(executable),
                    view,
                    source,
                }
            }
            Err(error) => return module.restore_literals().and(Err(error)),
        }

        if migraphx_env::switch("TRACE_FINALIZE") {
            let text = self.to_string();
            let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with("module: "));
            lines.for_each(|line| migraphx_env::trace(format_args!("Finalize: {line}")));
        }
        Ok(())
    }

    /// What the printed names of operators start with.
    pub(crate) fn operator_prefix(&self) -> &'static str {
        if self.target() == Some(Target::Ref) { "ref::" } else { "" }
    }
}

impl fmt::Display for Program {
    /// Each module's name, its instructions one to a line, and an empty line.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = self.operator_prefix();
        // A module prints directly, which saves making the instructions that walking shows.
        match &self.state {
            State::Lowered { module, view } if view.instructions.get().is_none() => {
                Printer::new(module, prefix).fmt(f)
            }
            State::Compiled { executable, view, .. } if view.instructions.get().is_none() => {
                Printer::new(executable.module(), prefix).fmt(f)
            }
            _ => f.write_str(&self.shown().text(prefix)),
        }
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
