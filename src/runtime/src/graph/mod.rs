//! A compiled module: control operators that the host steps through, over segments that the target runs.

mod custom;
mod destination;
mod gap_filler;
mod loops;
mod partition;
mod segment;
mod stack;

use std::sync::Arc;
use std::time::Duration;

use migraphx_ir::op::BindSizes;
use migraphx_ir::{Bindings, Class, InsId, Module, Op, Result, Shape, Symbol, Tensor, bail, ensure, error};

pub(crate) use self::destination::Destination;
use self::gap_filler::on_host;
use self::loops::LoopConstants;
use self::partition::{is_read_by_host, partition};
use self::segment::Segment;
use crate::{Backend, Device, ObservedModule, Observer, Run};

/// A module that is ready to run.
pub(crate) enum CompiledGraph {
    Segment(Segment),
    Control(ControlGraph),
}

/// A module of control operators, the members of their tuples, and constants that the host reads.
pub(crate) struct ControlGraph {
    module: Arc<Module>,
    steps: Vec<Step>,
}

struct Step {
    id: InsId,
    bodies: Vec<CompiledGraph>,
    /// For each member of its result, where that goes.
    members: Vec<Member>,
    /// The values that nothing reads afterwards.
    last_reads: Vec<InsId>,
    loop_constants: Option<LoopConstants>,
}

#[derive(Clone, Copy)]
enum Member {
    Scratch,
    /// Only the host reads it.
    ReadByHost,
    /// It is the module's result at this position.
    Result(usize),
}

fn has_control(module: &Module) -> bool {
    module.iter().any(|(_, instruction)| instruction.op.class() == Class::Control)
}

/// Partitions `module` and its bodies in place, and optimises each segment.
fn optimize(backend: &dyn Backend, module: &mut Module) -> Result<()> {
    module.remove_dead_code();
    if let Some(id) = module.ids().find(|&id| matches!(module[id].op, Op::Unknown(_))) {
        bail!(Unsupported, "{} is a placeholder, and cannot be evaluated", module[id].op);
    }
    if has_control(module) {
        backend.simplify(module)?;
    }
    if !has_control(module) {
        return backend.optimize(module);
    }
    loops::drop_constant_conditions(module)?;
    *module = partition(module)?;
    module.edit_bodies(|body| optimize(backend, body))
}

fn segments_of<'a>(module: &'a mut Module, segments: &mut Vec<&'a mut Module>) {
    if has_control(module) {
        module.bodies_mut().for_each(|body| segments_of(body, segments));
    } else {
        segments.push(module);
    }
}

impl CompiledGraph {
    /// Compiles `module` in place, so that no weight is held twice. After a failure it still computes the same.
    pub fn new(backend: &dyn Backend, module: &mut Module) -> Result<Self> {
        optimize(backend, module)?;
        let mut segments = Vec::new();
        segments_of(module, &mut segments);
        backend.store_weights(&mut segments)?;
        Self::plan(backend, &Arc::new(module.clone()))
    }

    fn plan(backend: &dyn Backend, module: &Arc<Module>) -> Result<Self> {
        if !has_control(module) {
            return Segment::new(backend, module).map(Self::Segment);
        }
        let steps = module.ids().map(|id| Step::new(backend, module, id)).collect::<Result<_>>()?;
        Ok(Self::Control(ControlGraph { module: module.clone(), steps }))
    }

    pub fn module(&self) -> &Arc<Module> {
        match self {
            Self::Segment(segment) => &segment.module,
            Self::Control(graph) => &graph.module,
        }
    }

    /// The name of the operator of each instruction that a run may leave to the reference evaluator.
    pub fn fallbacks(&self) -> Vec<&'static str> {
        match self {
            Self::Segment(segment) => segment.fallbacks(),
            Self::Control(graph) => {
                graph.steps.iter().flat_map(|step| &step.bodies).flat_map(Self::fallbacks).collect()
            }
        }
    }

    /// Why the host must wait for the device in the middle of a run, if it must.
    pub fn reason_to_wait(&self) -> Option<&'static str> {
        let Self::Control(ControlGraph { module, steps }) = self else { return None };
        steps.iter().find_map(|step| {
            let instruction = &module[step.id];
            let mut operands = instruction.inputs.iter().enumerate();
            let reads = operands.any(|(position, &input)| {
                is_read_by_host(&instruction.op, position) && !partition::is_constant(&module[input].op)
            });
            match &instruction.op {
                Op::Custom(_) => Some("has custom operators"),
                Op::While(op) if op.has_condition() => Some("has a loop whose body decides when it ends"),
                _ if reads => Some("has sizes, conditions or trip counts that the data decides"),
                _ => step.bodies.iter().find_map(Self::reason_to_wait),
            }
        })
    }

    /// Finds the plan for `bindings` as a run does, where those are enough.
    pub fn find_plan(&self, bindings: &Bindings) -> Result<()> {
        match self {
            Self::Segment(segment) => segment.plan_for(bindings).map(drop),
            Self::Control(_) => Ok(()),
        }
    }

    /// Queues the work on `inputs`, which are in the target's memory, and gives the results. Each has an entry in
    /// `destinations`. The symbols that the module binds are added to `bindings`.
    pub fn run(
        &self,
        run: &mut Run,
        device: Option<&dyn Device>,
        bindings: &mut Bindings,
        inputs: Vec<Tensor>,
        destinations: &[Destination],
    ) -> Result<Vec<Tensor>> {
        match self {
            Self::Segment(segment) => segment
                .run(run, device, bindings, inputs, destinations)
                .inspect_err(|why| segment.recover_from(why)),
            Self::Control(graph) => graph.run(run, device, bindings, inputs, destinations),
        }
    }
}

impl Step {
    fn new(backend: &dyn Backend, module: &Module, id: InsId) -> Result<Self> {
        let instruction = &module[id];
        let bodies = instruction.op.bodies().iter().map(|body| CompiledGraph::plan(backend, &body.0));
        let mut members = vec![Member::Scratch; instruction.shape.members().len()];
        let mut readers = vec![0; members.len()];
        for user in instruction.users.iter() {
            let Op::GetTupleElem(member) = &module[user].op else { continue };
            let is_host_read = |reader: InsId| {
                let mut operands = module[reader].inputs.iter().enumerate();
                operands
                    .all(|(position, &input)| input != user || is_read_by_host(&module[reader].op, position))
            };
            readers[member.index] += 1;
            members[member.index] = match module.outputs().iter().position(|&output| output == user) {
                Some(position) => Member::Result(position),
                None if !module[user].users.is_empty() && module[user].users.iter().all(is_host_read) => {
                    Member::ReadByHost
                }
                None => Member::Scratch,
            };
        }
        if readers.iter().any(|&count| count > 1) {
            bail!(Internal, "a member of {} is taken twice", module.describe(id));
        }
        let is_last_read = |input: &InsId| {
            module[*input].users.iter().all(|user| module.sequence(user) <= module.sequence(id))
        };
        Ok(Self {
            id,
            bodies: bodies.collect::<Result<_>>()?,
            members,
            last_reads: instruction.inputs.iter().copied().filter(is_last_read).collect(),
            loop_constants: LoopConstants::of(backend.device(), module, id)?,
        })
    }
}

impl ControlGraph {
    fn run(
        &self,
        run: &mut Run,
        device: Option<&dyn Device>,
        bindings: &mut Bindings,
        inputs: Vec<Tensor>,
        destinations: &[Destination],
    ) -> Result<Vec<Tensor>> {
        let module = &self.module;
        let mut values: Vec<Option<Tensor>> = vec![None; module.id_limit()];
        for ((id, _), input) in module.parameters().zip(inputs) {
            values[id.index()] = Some(input);
        }
        for step in &self.steps {
            let (id, instruction) = (step.id, &module[step.id]);
            let operands: Option<Vec<Tensor>> =
                instruction.inputs.iter().map(|input| values[input.index()].clone()).collect();
            let mut operands = operands.ok_or_else(|| error!(Internal, "a value is missing"))?;
            if matches!(instruction.op, Op::Return) {
                return Ok(operands);
            }
            for input in &step.last_reads {
                values[input.index()] = None;
            }
            if let Some(observer) = observer_of(run, module) {
                observer.begin(id);
            }
            let value = match &instruction.op {
                Op::Parameter(_) => {
                    values[id.index()].take().ok_or_else(|| error!(Internal, "an input is missing"))?
                }
                Op::Literal(literal) => literal.fetch()?,
                op @ Op::DimensionValues(_) => match op.bind(bindings) {
                    Op::DimensionValues(values) => values.to_tensor()?,
                    _ => bail!(Internal, "binding changed an operator"),
                },
                Op::GetTupleElem(member) => operands[0].members()[member.index].clone(),
                op => {
                    let destination = |member: &Member| match *member {
                        Member::Scratch => Destination::Scratch,
                        Member::ReadByHost => Destination::Pinned,
                        Member::Result(position) => destinations[position],
                    };
                    let destinations: Vec<Destination> = step.members.iter().map(destination).collect();
                    let results = match op {
                        Op::BindSizes(op) => bind_sizes(run, op, &operands, bindings).map(|()| Vec::new()),
                        Op::Assert(op) => op.check(bindings).map(|()| Vec::new()),
                        Op::Call(_) => step.bodies[0].run(run, device, bindings, operands, &destinations),
                        Op::If(op) => {
                            let second = operands.split_off(1 + op.branches[0].parameters().count());
                            let first = operands.split_off(1);
                            let (branch, inputs) =
                                if read(run, &operands[0])? != 0 { (0, first) } else { (1, second) };
                            step.bodies[branch].run(run, device, bindings, inputs, &destinations)
                        }
                        Op::While(op) => loops::repeat(run, device, op, step, operands, bindings),
                        Op::Custom(op) => {
                            custom::call(run.context, device.is_some(), op, &operands, bindings)
                                .map(|result| vec![result])
                        }
                        op => bail!(Internal, "{} is outside every segment", op.name()),
                    }?;
                    read_sizes(op.bound_symbols(), instruction.shape.members(), &results, bindings);
                    Tensor::tuple(results)
                }
            };
            if observer_of(run, module).is_some_and(|observer| observer.wants_result(id)) {
                let result = on_host(run.context, &value)?;
                run.observer
                    .as_mut()
                    .map_or(Ok(()), |observer| observer.observe(id, Duration::ZERO, Some(&result)))?;
            } else if let Some(observer) = observer_of(run, module) {
                observer.observe(id, Duration::ZERO, None)?;
            }
            values[id.index()] = Some(value);
        }
        bail!(Internal, "module {} has no return", module.name())
    }
}

/// The observer, if it hears of control operators, told that the ids to come are those of `module`.
fn observer_of<'r, 'o>(
    run: &'r mut Run<'_, 'o>,
    module: &Arc<Module>,
) -> Option<&'r mut (dyn Observer + 'o)> {
    let observer = run.observer.as_deref_mut().filter(|observer| observer.follows_all())?;
    observer.enter(&ObservedModule { module, sized: module, plan: None });
    Some(observer)
}

/// The elements of `tensor` as integers. Unless it is a constant, that waits for the work so far.
fn read_all(run: &mut Run, tensor: &Tensor) -> Result<Vec<i128>> {
    Ok(on_host(run.context, tensor)?.scalars()?.map(|value| value.to_i128()).collect())
}

/// The one element of a condition or a trip count.
fn read(run: &mut Run, tensor: &Tensor) -> Result<i128> {
    let values = read_all(run, tensor)?;
    ensure!(values.len() == 1, "a condition or a trip count has {} elements", values.len());
    Ok(values[0])
}

/// Gives each of `symbols` that is a size of `shapes` the length that `tensors` have there.
fn read_sizes(symbols: &[Symbol], shapes: &[Shape], tensors: &[Tensor], bindings: &mut Bindings) {
    if symbols.is_empty() {
        return;
    }
    for (shape, tensor) in shapes.iter().zip(tensors) {
        for (dim, &len) in shape.dims().iter().zip(tensor.lens()) {
            if let Some(symbol) = dim.as_symbol().filter(|symbol| symbols.contains(symbol)) {
                bindings.insert(symbol.name.clone(), len as i64);
            }
        }
    }
}

fn bind_sizes(run: &mut Run, op: &BindSizes, operands: &[Tensor], bindings: &mut Bindings) -> Result<()> {
    let values: Option<Vec<i128>> = match operands.first() {
        Some(tensor) => Some(read_all(run, tensor)?),
        None => op.values.iter().map(|value| value.bind(bindings).as_const().map(i128::from)).collect(),
    };
    let values = values.ok_or_else(|| error!(Internal, "nothing gives {:?} a value", op.values))?;
    for (symbol, value) in op.binds.iter().zip(values) {
        bindings.insert(symbol.name.clone(), value.clamp(symbol.min.into(), symbol.max.into()) as i64);
    }
    Ok(())
}
