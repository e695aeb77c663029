//! Runs control operators on the host, and the stretches between them on the target.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use migraphx_ir::op::{BindSizes, Body, While};
use migraphx_ir::{
    Bindings, Builder, Class, DType, Dim, InsId, Module, Op, Result, Shape, Symbol, Tensor, bail, ensure,
    error,
};

use crate::observer::on_host;
use crate::staging::outline;
use crate::stretch::Stretch;
use crate::{Backend, Observer, Stage, Stream, custom};

/// What stays the same through one run.
pub(crate) struct Run<'a, 'o> {
    pub backend: &'a dyn Backend,
    pub stream: Option<Stream>,
    pub observer: Option<&'a mut (dyn Observer + 'o)>,
}

/// A compiled module.
pub(crate) enum Routine {
    Straight(Stretch),
    /// A module of control operators, with the routine of each of their bodies.
    Staged(Arc<Module>, HashMap<InsId, Vec<Routine>>),
}

impl Routine {
    /// Compiles `module`. If it has no control operator it is prepared in place, else it is left as it is.
    pub fn new(backend: &dyn Backend, module: &mut Module) -> Result<Self> {
        module.remove_dead_code();
        if let Some(id) = module.ids().find(|&id| matches!(module[id].op, Op::Unknown(_))) {
            bail!(Unsupported, "{} is a placeholder, and cannot be evaluated", module[id].op);
        }
        if module.iter().all(|(_, instruction)| instruction.op.class() != Class::Control) {
            return Stretch::new(backend, module).map(Self::Straight);
        }
        let (mut staged, mut routines) = (outline(module)?, HashMap::new());
        for id in staged.ids().collect::<Vec<_>>() {
            let mut op = staged[id].op.clone();
            let mut compiled = Vec::new();
            for body in op.bodies_mut() {
                let routine = Self::new(backend, Arc::make_mut(&mut body.0))?;
                *body = Body(routine.module().clone());
                compiled.push(routine);
            }
            if !compiled.is_empty() {
                let inputs = staged[id].inputs.clone();
                let id = staged.rewrite(id, |rewriter| rewriter.add_op(op, &inputs).map(Some))?.unwrap_or(id);
                routines.insert(id, compiled);
            }
        }
        Ok(Self::Staged(Arc::new(staged), routines))
    }

    pub fn module(&self) -> &Arc<Module> {
        match self {
            Self::Straight(stretch) => &stretch.module,
            Self::Staged(module, _) => module,
        }
    }

    /// Runs. On a device, a result goes into its entry of `buffers` if there is one.
    pub fn run(
        &self,
        run: &mut Run,
        bindings: &Bindings,
        inputs: &[Tensor],
        buffers: &[Option<&Tensor>],
    ) -> Result<Vec<Tensor>> {
        let (module, routines) = match self {
            Self::Straight(stretch) => return stretch.run(run, bindings, inputs, buffers),
            Self::Staged(module, routines) => (module, routines),
        };
        let mut bindings = bindings.clone();
        let mut values: Vec<Option<Tensor>> = vec![None; module.id_limit()];
        module.parameters().zip(inputs).for_each(|((id, _), input)| values[id.index()] = Some(input.clone()));
        let last_call = module.outputs().first().map(|&result| module[result].inputs[0]);
        for (id, instruction) in module.iter() {
            if instruction.op != Op::Return {
                run.begin(module, id);
            }
            if let Some(argument) = &values[id.index()] {
                run.report(module, id, argument)?;
                continue;
            }
            let operands = instruction
                .inputs
                .iter()
                .map(|input| values[input.index()].clone())
                .collect::<Option<Vec<_>>>();
            let operands = operands.ok_or_else(|| error!(Internal, "a value is missing"))?;
            for input in &instruction.inputs {
                if module[*input].users.iter().rev().all(|user| module.sequence(user) <= module.sequence(id))
                {
                    values[input.index()] = None;
                }
            }
            let bodies = routines.get(&id).map_or(&[][..], Vec::as_slice);
            let results = match &instruction.op {
                Op::Return => return Ok(operands),
                Op::GetTupleElem(member) => {
                    run.report(
                        module,
                        id,
                        values[id.index()].insert(operands[0].members()[member.index].clone()),
                    )?;
                    continue;
                }
                Op::Assert(op) => op.check(&bindings).map(|()| Vec::new()),
                Op::BindSizes(op) => bind_sizes(run, op, &operands, &mut bindings).map(|()| Vec::new()),
                Op::Call(_) => bodies[0].run(
                    run,
                    &bindings,
                    &operands,
                    if Some(id) == last_call { buffers } else { &[] },
                ),
                Op::If(op) => {
                    let (first, second) = operands[1..].split_at(op.branches[0].parameters().count());
                    let (branch, inputs) =
                        if run.read(&operands[0])? != 0 { (0, first) } else { (1, second) };
                    bodies[branch].run(run, &bindings, inputs, &[])
                }
                Op::While(op) => repeat(run, op, &bodies[0], operands, &bindings),
                Op::Custom(op) => {
                    custom::call(run.backend, op, &operands, &bindings).map(|result| vec![result])
                }
                op => bail!(Internal, "{} is outside every stretch", op.name()),
            }?;
            read_sizes(instruction.op.bound_symbols(), instruction.shape.members(), &results, &mut bindings);
            run.report(module, id, values[id.index()].insert(Tensor::tuple(results)))?;
        }
        bail!(Internal, "module {} has no return", module.name())
    }
}

impl<'o> Run<'_, 'o> {
    /// The observer, if it hears of control operators, told that the ids to come are those of `module`.
    fn follower(&mut self, module: &Arc<Module>) -> Option<&mut (dyn Observer + 'o)> {
        let observer = self.observer.as_deref_mut().filter(|observer| observer.follows_all())?;
        observer.enter(&Stage { module, sized: module, plan: None });
        Some(observer)
    }

    fn begin(&mut self, module: &Arc<Module>, id: InsId) {
        self.follower(module).into_iter().for_each(|observer| observer.begin(id));
    }

    fn report(&mut self, module: &Arc<Module>, id: InsId, result: &Tensor) -> Result<()> {
        let backend = self.backend;
        let Some(observer) = self.follower(module) else { return Ok(()) };
        let result = observer.wants_result(id).then(|| on_host(backend, result)).transpose()?;
        observer.observe(id, Duration::ZERO, result.as_ref())
    }

    /// The one element of `tensor`, which is where the target's arguments are.
    fn read(&self, tensor: &Tensor) -> Result<i128> {
        let host = self.backend.download(tensor)?;
        let mut values = host.scalars()?;
        ensure!(values.len() == 1, "a condition or a trip count has {} elements", values.len());
        Ok(values.next().map_or(0, |value| value.to_i128()))
    }
}

/// Gives each of `symbols` that is a size of `shapes` the length that `tensors` have there.
fn read_sizes(symbols: &[Symbol], shapes: &[Shape], tensors: &[Tensor], bindings: &mut Bindings) {
    for (dim, &len) in
        shapes.iter().zip(tensors).flat_map(|(shape, tensor)| shape.dims().iter().zip(tensor.lens()))
    {
        if let Some(symbol) = dim.as_symbol().filter(|symbol| symbols.contains(symbol)) {
            bindings.insert(symbol.name.clone(), len as i64);
        }
    }
}

fn bind_sizes(run: &Run, op: &BindSizes, operands: &[Tensor], bindings: &mut Bindings) -> Result<()> {
    let values: Option<Vec<i128>> = match operands.first() {
        Some(tensor) => Some(run.backend.download(tensor)?.scalars()?.map(|value| value.to_i128()).collect()),
        None => op.values.iter().map(|value| value.bind(bindings).as_const().map(i128::from)).collect(),
    };
    let values = values.ok_or_else(|| error!(Internal, "nothing gives {:?} a value", op.values))?;
    for (symbol, value) in op.binds.iter().zip(values) {
        bindings.insert(symbol.name.clone(), value.clamp(symbol.min.into(), symbol.max.into()) as i64);
    }
    Ok(())
}

fn repeat(
    run: &mut Run,
    op: &While,
    body: &Routine,
    mut state: Vec<Tensor>,
    outer: &Bindings,
) -> Result<Vec<Tensor>> {
    let parameters: Vec<Shape> = op.body.parameters().map(|(_, parameter)| parameter.shape.clone()).collect();
    let (trips, mut bindings) = (run.read(&state[0])?, outer.clone());
    let mut scans = vec![Vec::new(); op.results.len() - op.carried];
    let mut iteration = 0i64;
    while i128::from(iteration) < trips && run.read(&state[1])? != 0 {
        state[0] = run.backend.upload(&Tensor::scalar(DType::I64, iteration)?)?;
        read_sizes(&op.binds, &parameters, &state, &mut bindings);
        let mut results = body.run(run, &bindings, &state, &[])?.into_iter();
        state[1..2 + op.carried].iter_mut().zip(&mut results).for_each(|(slot, next)| *slot = next);
        for (rows, row) in scans.iter_mut().zip(results) {
            rows.push(run.backend.download(&row)?);
        }
        iteration += 1;
    }
    let stacks = scans
        .iter()
        .zip(&op.results[op.carried..])
        .map(|(rows, shape)| run.backend.upload(&stack(rows, &shape.bind(outer))?));
    state[2..2 + op.carried].iter().cloned().map(Ok).chain(stacks).collect()
}

/// The host tensors `rows` along a new first axis. With none, the other sizes are those known of `shape`.
fn stack(rows: &[Tensor], shape: &Shape) -> Result<Tensor> {
    let known = || shape.dims()[1..].iter().map(|dim| Dim::as_usize(dim).unwrap_or(0)).collect();
    let lens: Vec<usize> = rows.first().map_or_else(known, |row| row.lens().to_vec());
    let mut stacked = Tensor::zeros(Shape::of(shape.dtype(), &[&[rows.len()], lens.as_slice()].concat()))?;
    let bytes = stacked.bytes_mut()?;
    for (index, row) in rows.iter().enumerate() {
        ensure!(
            row.lens() == lens,
            "a loop's scan value changes its sizes from {lens:?} to {:?}",
            row.lens()
        );
        let row = row.bytes()?;
        bytes[index * row.len()..][..row.len()].copy_from_slice(row);
    }
    Ok(stacked)
}
