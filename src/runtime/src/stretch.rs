//! A module with no control operator, with a plan for each set of sizes that it has run with.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use migraphx_ir::{Bindings, Memory, Module, Result, Shape, Tensor, error};

use crate::observer::GapFiller;
use crate::routine::Run;
use crate::signature::fit;
use crate::{Backend, Kernel, Plan, Planner, Pool, RunOptions, Stage, output_parameter_name};

/// How many sets of sizes keep their plan.
const CACHED_PLANS: usize = 16;

pub(crate) struct SizedPlan {
    sizes: Vec<i64>,
    plan: Box<dyn Plan>,
    input_shapes: Vec<Shape>,
    output_shapes: Vec<Shape>,
}

pub(crate) struct Stretch {
    /// Most recently used first.
    plans: Mutex<VecDeque<Arc<SizedPlan>>>,
    pub module: Arc<Module>,
    symbols: Vec<Arc<str>>,
    planner: Option<Box<dyn Planner>>,
    /// The module at the sizes last planned, which is quicker to adapt than to make again.
    specialized: Pool<Module>,
}

impl Stretch {
    /// Prepares `module` in place. One with no symbols is planned at once.
    pub fn new(backend: &dyn Backend, module: &mut Module) -> Result<Self> {
        backend.prepare(module)?;
        let symbols = module.symbols().into_iter().map(|symbol| symbol.name).collect();
        let mut stretch = Self {
            plans: Mutex::default(),
            module: Arc::new(module.clone()),
            symbols,
            planner: None,
            specialized: Pool::default(),
        };
        if stretch.symbols.is_empty() {
            stretch.plan_for(backend, &Bindings::new())?;
        } else {
            stretch.planner = backend.planner(&stretch.module)?;
        }
        Ok(stretch)
    }

    /// Runs. On a device, a result goes into its entry of `buffers` if there is one.
    pub fn run(
        &self,
        run: &mut Run,
        bindings: &Bindings,
        inputs: &[Tensor],
        buffers: &[Option<&Tensor>],
    ) -> Result<Vec<Tensor>> {
        let sized = self.plan_for(run.backend, bindings)?;
        let mut outputs = Vec::new();
        if run.backend.argument_memory() == Memory::Device {
            for (index, shape) in sized.output_shapes.iter().enumerate() {
                outputs.push(match buffers.get(index).copied().flatten() {
                    Some(buffer) => fit_output(index, shape, buffer)?,
                    None => run.backend.allocate(shape)?,
                });
            }
        }
        // Values from another stretch were sized by other expressions, which a faulty model can set apart.
        let mut refitted = Vec::new();
        if !inputs.iter().map(Tensor::shape).eq(&sized.input_shapes) {
            let pairs = inputs.iter().zip(&sized.input_shapes);
            refitted =
                pairs.map(|(input, shape)| fit(self.module.name(), shape, input)).collect::<Result<_>>()?;
        }
        let inputs = if refitted.is_empty() { inputs } else { &refitted };
        let (plan, stream) = (&*sized.plan, run.stream);
        let Some(observer) = run.observer.as_deref_mut() else {
            return plan.run(inputs, &outputs, &mut RunOptions { stream, observer: None });
        };
        if !observer.follows_all() {
            observer.enter(&Stage { module: &self.module, sized: &self.module, plan: Some(plan) });
            return plan.run(inputs, &outputs, &mut RunOptions { stream, observer: Some(observer) });
        }
        // Arguments are read before the plan starts, so the caller's work on them must be over.
        stream.map_or(Ok(()), |stream| run.backend.wait_for(stream))?;
        let module = Arc::new(self.module.specialize(bindings)?);
        observer.enter(&Stage { module: &self.module, sized: &module, plan: Some(plan) });
        let mut filler = GapFiller::start(observer, run.backend, (&module, plan), inputs)?;
        plan.run(inputs, &outputs, &mut RunOptions { stream, observer: Some(&mut filler) })
    }

    pub fn plan_for(&self, backend: &dyn Backend, bindings: &Bindings) -> Result<Arc<SizedPlan>> {
        let size = |name: &Arc<str>| {
            bindings.get(name).copied().ok_or_else(|| error!(Internal, "nothing gives {name} a value"))
        };
        let sizes = self.symbols.iter().map(size).collect::<Result<Vec<_>>>()?;
        let lock = || self.plans.lock().unwrap_or_else(PoisonError::into_inner);
        {
            let mut plans = lock();
            if let Some(at) = plans.iter().position(|sized| sized.sizes == sizes) {
                plans.make_contiguous()[..=at].rotate_right(1);
                return Ok(plans[0].clone());
            }
        }
        // Planning can be slow, so it holds no lock; two threads may then plan the same sizes.
        migraphx_ir::progress::report("plan", 0, 1)?;
        let earlier = self.specialized.take().unwrap_or_else(|| Module::clone(&self.module));
        let module = self.module.respecialize(earlier, bindings)?;
        let sized = Arc::new(SizedPlan {
            sizes,
            plan: self
                .planner
                .as_ref()
                .map_or_else(|| backend.plan(&module), |planner| planner.plan(bindings, &module))?,
            input_shapes: module.parameters().map(|(_, parameter)| parameter.shape.clone()).collect(),
            output_shapes: module.outputs().iter().map(|&id| module[id].shape.standard()).collect(),
        });
        let mut plans = lock();
        let is_first = plans.is_empty();
        plans.push_front(sized.clone());
        let capacity = self.planner.as_ref().map_or(CACHED_PLANS, |planner| planner.capacity());
        let evicted = (plans.len() > capacity).then(|| plans.pop_back());
        drop(plans);
        drop(evicted);
        if is_first {
            report_fallbacks(&module, &*sized.plan);
        }
        if !self.symbols.is_empty() {
            self.specialized.put(module);
        }
        Ok(sized)
    }
}

/// The caller's buffer as a result of `shape`. With symbolic sizes, callers pass one sized for the maxima.
fn fit_output(index: usize, shape: &Shape, buffer: &Tensor) -> Result<Tensor> {
    let roomy = buffer.dtype() == shape.dtype()
        && buffer.shape().is_standard()
        && buffer.shape().rank() == shape.rank()
        && buffer.lens().iter().zip(&shape.layout()?.lens).all(|(given, needed)| given >= needed);
    let buffer = if roomy { buffer.view(shape.clone(), 0)? } else { buffer.clone() };
    fit(OutputName(index), shape, &buffer)
}

/// Prints as the parameter of a result, but only if an error needs it.
struct OutputName(usize);

impl std::fmt::Display for OutputName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&output_parameter_name(self.0))
    }
}

fn report_fallbacks(module: &Module, plan: &dyn Plan) {
    let mut counts = BTreeMap::<&str, usize>::new();
    for (_, instruction) in module.iter().filter(|(id, _)| plan.kernel(*id) == Some(Kernel::Fallback)) {
        *counts.entry(instruction.op.name()).or_default() += 1;
    }
    if !counts.is_empty() {
        let list: Vec<String> = counts.iter().map(|(name, count)| format!("{name} ({count})")).collect();
        log::info!("No fast kernel, so the reference evaluates: {}", list.join(", "));
    }
}
