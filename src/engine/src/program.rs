//! Programs: inspecting, transforming and compiling.

use std::fmt;
use std::sync::{Arc, LazyLock, OnceLock};

use migraphx_import::{Model, named};
use migraphx_ir::listing::{Listing, Nest};
use migraphx_ir::{Builder, DType, Module, Printer, ensure, progress};
use migraphx_runtime::{Backend, Executable};

use crate::graph::Identity;
use crate::target::pass_context;
use crate::{Arguments, CompileOptions, Result, Shape, Target};

/// A model, compiled or not. Any number of threads may run one at once.
///
/// A clone is independent of the original, but shares its weights, which never change.
#[derive(Clone)]
pub struct Program {
    pub(crate) state: State,
    /// The instructions as they were built or loaded, in MIGraphX's operators, until a pass changes them.
    pub(crate) listing: Option<Arc<Listing>>,
    /// What printing and walking show. It is the listing, or is made from the module when first walked.
    pub(crate) shown: OnceLock<Arc<Listing>>,
    pub(crate) identity: Identity,
    /// How the module's tensors form results, if one of those is a tuple.
    pub(crate) nests: Vec<Nest>,
    pub(crate) output_names: Vec<String>,
    /// The model's inputs that became constants, because they have an initializer.
    pub(crate) constant_inputs: Vec<String>,
    /// The layers that quantizing leaves alone.
    pub(crate) float_layers: Vec<String>,
}

#[derive(Clone)]
pub(crate) enum State {
    /// Only the listing is there. It is lowered when a module is first needed.
    Listed(OnceLock<Result<Module>>),
    Source(Module),
    Compiled(Target, CompileOptions, Arc<Executable>),
}

impl Default for Program {
    /// A program with no instructions.
    fn default() -> Self {
        Self::from_listing(Arc::default(), Vec::new())
    }
}

impl Program {
    pub(crate) fn from_module(module: Module, output_names: Vec<String>) -> Self {
        let (shown, identity, nests, float_layers) = Default::default();
        Self {
            state: State::Source(module),
            listing: None,
            shown,
            identity,
            nests,
            output_names,
            constant_inputs: Vec::new(),
            float_layers,
        }
    }

    pub(crate) fn from_model(Model { module, output_names, constant_inputs }: Model) -> Self {
        Self { constant_inputs, ..Self::from_module(module, output_names) }
    }

    /// Refuses a value for an input that became a constant, since the run would not use it.
    pub(crate) fn check_arguments(&self, arguments: &Arguments) -> Result<()> {
        match self.constant_inputs.iter().find(|name| arguments.get(name).is_some()) {
            Some(name) => migraphx_ir::bail!(
                Invalid,
                "input {name} has an initializer, so it is a constant of this program; to pass a value for it, give \
                 its shape in the parse options"
            ),
            None => Ok(()),
        }
    }

    pub(crate) fn from_listing(listing: Arc<Listing>, output_names: Vec<String>) -> Self {
        let mut program = Self::from_module(Module::new("main"), output_names);
        program.set_listing(listing);
        program
    }

    /// Makes the program, which is not compiled, what `listing` says.
    pub(crate) fn set_listing(&mut self, listing: Arc<Listing>) {
        let results = listing.outputs(0).into_iter().map(|output| Nest::of(&listing.entries[output].shape));
        self.nests = results.collect();
        if self.nests.iter().all(|nest| *nest == Nest::Tensor) {
            self.nests.clear();
        }
        (self.state, self.shown) = (State::Listed(OnceLock::new()), listing.clone().into());
        self.listing = Some(listing);
    }

    /// The module's `results` as the program gives them.
    pub(crate) fn grouped<T>(&self, results: Vec<T>, tuple: fn(Vec<T>) -> T) -> Vec<T> {
        if self.nests.is_empty() {
            return results;
        }
        let mut results = results.into_iter();
        self.nests.iter().map_while(|nest| nest.group(&mut results, tuple)).collect()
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
            State::Listed(module) => {
                module.get_or_init(|| named::lower(self.shown())).as_ref().map_err(Clone::clone)
            }
            State::Source(module) => Ok(module),
            State::Compiled(.., executable) => Ok(executable.module()),
        }
    }

    /// The module; an empty one where [`lowered`](Self::lowered) fails, as any run then does.
    pub(crate) fn module(&self) -> &Module {
        static EMPTY: LazyLock<Module> = LazyLock::new(|| Module::new("main"));
        self.lowered().unwrap_or(&EMPTY)
    }

    pub(crate) fn shown(&self) -> &Arc<Listing> {
        self.shown.get_or_init(|| Listing::of(self.module()).into())
    }

    pub(crate) fn compiled(&self) -> Option<&Arc<Executable>> {
        if let State::Compiled(.., executable) = &self.state { Some(executable) } else { None }
    }

    /// Refuses a change that `action` names, if the program is compiled.
    pub(crate) fn check_uncompiled(&self, action: &str) -> Result<()> {
        self.target().map_or(Ok(()), |target| {
            migraphx_ir::bail!(
                Invalid,
                "cannot {action}: the program is already compiled for {}",
                target.name()
            )
        })
    }

    /// The module, for a change that `action` names and that must come before compiling.
    pub(crate) fn source(&mut self, action: &str) -> Result<&mut Module> {
        self.check_uncompiled(action)?;
        if let State::Listed(_) = self.state {
            self.state = State::Source(self.lowered()?.clone());
        }
        (self.listing, self.shown, self.identity) = Default::default();
        match &mut self.state {
            State::Source(module) => Ok(module),
            _ => migraphx_ir::bail!(Internal, "the program has no module to change"),
        }
    }

    /// The target that the program is compiled for, if it is compiled.
    pub fn target(&self) -> Option<Target> {
        if let State::Compiled(target, ..) = self.state { Some(target) } else { None }
    }

    /// Whether arguments and results are in device memory: the program is compiled for `gpu` without offload copy.
    pub fn takes_device_memory(&self) -> bool {
        self.compiled().is_some_and(|compiled| compiled.backend().takes_device_memory())
    }

    /// The names and shapes of the parameters: any `main:#output_N` first, then the inputs as declared.
    pub fn parameters(&self) -> Vec<(String, Shape)> {
        if let (State::Listed(_), Some(listing)) = (&self.state, &self.listing) {
            let shape = |entry: usize| Shape(listing.entries[entry].shape.unlisted());
            return listing.parameters(0).map(|(entry, name)| (name.to_owned(), shape(entry))).collect();
        }
        let buffers = self.compiled().into_iter().flat_map(|executable| executable.output_parameters());
        let inputs = self.module().parameters().map(|(_, input)| (input.name.as_str(), input.shape.clone()));
        buffers.chain(inputs).map(|(name, shape)| (name.to_owned(), Shape(shape))).collect()
    }

    /// The shapes of the results, which are dense and row-major.
    pub fn output_shapes(&self) -> Vec<Shape> {
        let shapes = match (&self.state, &self.listing) {
            (State::Listed(_), Some(listing)) => {
                listing.outputs(0).into_iter().map(|entry| listing.entries[entry].shape.unlisted()).collect()
            }
            _ => {
                let shapes = self.module().outputs().iter().map(|&id| self.module().shape_of(id));
                self.grouped(shapes.collect(), migraphx_ir::Shape::tuple)
            }
        };
        shapes.iter().map(|shape| Shape(shape.standard())).collect()
    }

    /// The names that the model gives its results; none if it gives none.
    pub fn output_names(&self) -> &[String] {
        &self.output_names
    }

    /// Applies the simplifications that suit every target. Compiling does this by itself.
    pub fn optimize(&mut self) -> Result<()> {
        migraphx_passes::simplify(self.source("optimize")?, &pass_context(None))
    }

    /// Compiles for `target`, once. After a failure the program still computes the same, and can be compiled.
    pub fn compile(&mut self, target: Target, options: &CompileOptions) -> Result<()> {
        self.check_uncompiled("compile")?;
        ensure!(!self.lowered()?.outputs().is_empty(), "the program has no results");
        self.compile_on(target.backend(options)?, target, options)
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
        progress::watched(Some(Arc::new(watcher)), || self.compile(target, options))
    }

    pub(crate) fn compile_on(
        &mut self,
        backend: Box<dyn Backend>,
        target: Target,
        options: &CompileOptions,
    ) -> Result<()> {
        // `ref` changes nothing, so its program can still be saved as it was listed.
        let listing = self.listing.take().filter(|_| target == Target::Ref);
        let module = self.source("compile")?;
        if migraphx_env::switch("TRACE_COMPILE") {
            migraphx_env::trace(&module);
        }
        match Executable::new(backend, module) {
            Ok(executable) => self.state = State::Compiled(target, options.clone(), Arc::new(executable)),
            Err(error) => return module.restore_literals().and(Err(error)),
        }
        self.listing = listing;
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
        match self.shown.get() {
            Some(listing) => f.write_str(&listing.text(self.operator_prefix())),
            None => Printer::new(self.module(), self.operator_prefix()).fmt(f),
        }
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
