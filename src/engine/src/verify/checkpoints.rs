//! Keeps the values that a target computes and that equal some value of the source program.
//!
//! Debug symbols spread to neighbours, so they cannot say which layer's value an instruction holds.
//! [`Provenance::equals`](migraphx_ir::Provenance::equals) does.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use migraphx_ir::{Class, DType, InsId, Module, Op, Result, Scalar, Shape, Tensor};
use migraphx_passes::ScaledValue;
use migraphx_runtime::{ObservedModule, Observer};

use crate::trace::PerModule;

/// How many iterations of a loop are compared.
const ITERATIONS: usize = 64;

/// The names under which the value of `id` is known. A parameter of the main module is its own.
pub(super) fn names_of(module: &Module, id: InsId, is_main: bool) -> Vec<Arc<str>> {
    let mut names = Vec::from_iter(module[id].provenance.equals.iter().cloned());
    if let (Op::Parameter(parameter), true) = (&module[id].op, is_main) {
        names.push(format!("@param:{}", parameter.name).into());
    }
    names
}

/// The kernel whose result a checkpoint is, or is a view of.
#[derive(Debug)]
pub(super) struct Site {
    pub module: Arc<Module>,
    pub kernel: InsId,
    pub position: usize,
}

/// An instruction whose result is compared.
pub(super) struct Checkpoint {
    pub site: Arc<Site>,
    /// The source value that it equals.
    pub name: Arc<str>,
    /// How it stores that value, if in eight bits.
    pub scaled: Option<ScaledValue>,
    /// For each time that it ran: its step, and its value until that has been compared.
    pub values: Vec<(usize, Option<Tensor>)>,
}

/// `source` stored as `stored` is, and `stored`, both scaled back.
///
/// What eight bits lose of a tensor is the fault of the product that reads it, and so shows only in that one's result.
pub(super) fn scaled_back(scaled: &ScaledValue, source: &Tensor, stored: &Tensor) -> Result<[Tensor; 2]> {
    let (dtype, zero) = (stored.dtype(), scaled.zero_point);
    let scales = || scaled.scales.iter().map(|&scale| f64::from(scale)).cycle();
    let most = dtype.max_finite();
    let store = |(value, scale): (f64, f64)| match dtype {
        DType::U8 => ((value / scale).round_ties_even() + zero).clamp(0.0, most),
        DType::I8 => (value / scale).round_ties_even().clamp(-most - 1.0, most),
        _ => (value / scale).clamp(-most, most),
    };
    let values = source.to_f64()?.into_iter().zip(scales()).map(store).map(Scalar::Float);
    let restore = |tensor: &Tensor| {
        let values = tensor.to_f64()?.into_iter().zip(scales()).map(|(value, scale)| (value - zero) * scale);
        Tensor::from_slice(tensor.lens(), &Vec::from_iter(values))
    };
    Ok([restore(&Tensor::from_scalars(Shape::of(dtype, source.lens()), values)?)?, restore(stored)?])
}

/// The earlier steps that one execution of an instruction reads.
pub(super) enum Reads {
    Steps(Vec<usize>),
    /// It crosses into or out of a body, where it is not followed further.
    Anything,
}

struct Study {
    module: Arc<Module>,
    checkpoints: HashMap<InsId, usize>,
    kernels: HashMap<InsId, Arc<Site>>,
}

pub(super) struct Recorder<'a> {
    /// The order in which the source program gives its values.
    ranks: &'a HashMap<Arc<str>, usize>,
    modules: PerModule<Study>,
    main: Option<*const Module>,
    latest_step: HashMap<(*const Module, InsId), usize>,
    pub checkpoints: Vec<Checkpoint>,
    pub steps: Vec<Reads>,
    /// The kernels that ran, each once.
    pub kernels: Vec<Arc<Site>>,
}

impl<'a> Recorder<'a> {
    pub fn new(ranks: &'a HashMap<Arc<str>, usize>) -> Self {
        let (modules, latest_step, checkpoints, steps, kernels) = Default::default();
        Self { ranks, modules, main: None, latest_step, checkpoints, steps, kernels }
    }
}

fn study(
    observed: &ObservedModule,
    is_main: bool,
    ranks: &HashMap<Arc<str>, usize>,
    all: &mut Vec<Checkpoint>,
) -> Study {
    let module = observed.module;
    let (mut checkpoints, mut kernels) = (HashMap::new(), HashMap::new());
    let mut names = HashMap::<InsId, (Arc<str>, Option<ScaledValue>)>::new();
    // For each kernel's result or view of one that no checkpoint covers yet, that kernel.
    let mut uncovered = HashMap::<InsId, Arc<Site>>::new();
    let mut constants = HashSet::new();
    for (position, (id, instruction)) in module.iter().enumerate() {
        let (op, first) = (&instruction.op, instruction.inputs.first());
        let with_scales = |name: Arc<str>| match ScaledValue::from_name(&name) {
            Some(scaled) if !ranks.contains_key(&name) => (scaled.source.as_str().into(), Some(scaled)),
            _ => (name, None),
        };
        let own = names_of(module, id, is_main).into_iter().map(with_scales);
        let own = own.filter(|(name, _)| ranks.contains_key(name));
        let copied = || names.get(first.filter(|_| op.copies_elements())?).cloned();
        if let Some(name) = own.min_by_key(|(name, _)| ranks[name]).or_else(copied) {
            names.insert(id, name);
        }
        if matches!(op, Op::Literal(_))
            || (op.class() == Class::View && first.is_some_and(|id| constants.contains(id)))
        {
            constants.insert(id);
        }
        let works =
            observed.plan.is_some_and(|plan| plan.kernel(id).is_some()) || op.class() == Class::Control;
        let site = match op.class() {
            Class::View => first.and_then(|source| uncovered.get(source)).cloned(),
            _ if works && !constants.contains(&id) => {
                let site = Arc::new(Site { module: module.clone(), kernel: id, position });
                kernels.extend(Some((id, site.clone())).filter(|_| op.class() != Class::Control));
                Some(site)
            }
            _ => None,
        };
        match (site, names.get(&id).filter(|_| !instruction.shape.is_tuple())) {
            (Some(site), Some((name, scaled))) => {
                checkpoints.insert(id, all.len());
                all.push(Checkpoint { site, name: name.clone(), scaled: scaled.clone(), values: Vec::new() });
            }
            (Some(site), None) => drop(uncovered.insert(id, site)),
            (None, _) => {}
        }
    }
    Study { module: module.clone(), checkpoints, kernels }
}

impl Observer for Recorder<'_> {
    fn follows_all(&self) -> bool {
        true
    }

    fn enter(&mut self, observed: &ObservedModule) {
        let address = Arc::as_ptr(observed.module);
        let is_main = *self.main.get_or_insert(address) == address;
        self.modules.enter(observed.module, || study(observed, is_main, self.ranks, &mut self.checkpoints));
    }

    fn wants_result(&self, id: InsId) -> bool {
        let checkpoint = self.modules.current().and_then(|study| study.checkpoints.get(&id));
        checkpoint.is_some_and(|&index| self.checkpoints[index].values.len() < ITERATIONS)
    }

    fn observe(&mut self, id: InsId, _elapsed: Duration, result: Option<&Tensor>) -> Result<()> {
        let Some(study) = self.modules.current() else { return Ok(()) };
        let (address, instruction, step) = (Arc::as_ptr(&study.module), &study.module[id], self.steps.len());
        let is_first_time = !self.latest_step.contains_key(&(address, id));
        // The iterations of a long loop that are not compared leave no record.
        if !is_first_time && self.steps.len() > ITERATIONS * self.latest_step.len() && result.is_none() {
            return Ok(());
        }
        let crosses = instruction.op.class() == Class::Control
            || (matches!(instruction.op, Op::Parameter(_)) && self.main != Some(address));
        let inputs = instruction.inputs.iter().filter_map(|&input| self.latest_step.get(&(address, input)));
        self.steps.push(if crosses { Reads::Anything } else { Reads::Steps(inputs.copied().collect()) });
        self.latest_step.insert((address, id), step);
        self.kernels.extend(study.kernels.get(&id).filter(|_| is_first_time).cloned());
        if let Some(result) = result {
            let copy = result.copy_as(result.shape())?;
            self.checkpoints[study.checkpoints[&id]].values.push((step, Some(copy)));
        }
        Ok(())
    }
}
