//! Runs loops. Carried and scan values stay in the target's memory, and a counted loop never waits for the target.

use migraphx_ir::op::{Body, While};
use migraphx_ir::{Bindings, Builder, DType, Dim, InsId, Literal, Module, Op, Result, Shape, Tensor, error};

use super::stack::Stack;
use super::{CompiledGraph, Destination, Step, read, read_sizes};
use crate::{Device, Run, RunContext};

/// How many iterations find their number in a table on the device. Later ones have it uploaded.
const TABLED_ITERATIONS: usize = 1 << 16;
/// The table's numbers lie this many elements apart, which keeps each as aligned as any plan wants.
const TABLE_STRIDE: usize = 2;

/// A counted loop of this many iterations has its launches batched.
const BATCHED_FROM: usize = 16;

/// What a loop's body takes besides the loop's own inputs, in the target's memory.
pub(crate) struct LoopConstants {
    /// The condition, which is true whenever the body runs.
    condition: Tensor,
    /// The first iterations' numbers, or only a 0 if the body does not read them.
    numbers: Tensor,
    reads_number: bool,
}

impl LoopConstants {
    /// The constants of `id`, if it is a loop.
    pub fn of(device: Option<&dyn Device>, module: &Module, id: InsId) -> Result<Option<Self>> {
        let Op::While(op) = &module[id].op else { return Ok(None) };
        let reads_number =
            op.body.parameters().next().is_some_and(|(number, _)| !op.body[number].users.is_empty());
        let most_trips = match &module[module[id].inputs[0]].op {
            Op::Literal(trips) => trips.uniform_value().map_or(i128::MAX, |trips| trips.to_i128()),
            Op::DimensionValues(trips) => trips.values[0].bounds().1.into(),
            _ => i128::MAX,
        };
        let is_tabled = reads_number && device.is_some();
        let count = if is_tabled { most_trips.clamp(1, TABLED_ITERATIONS as i128) as i64 } else { 1 };
        let numbers: Vec<i64> = (0..count).flat_map(|number| [number; TABLE_STRIDE]).collect();
        let place = |tensor: Tensor| device.map_or(Ok(tensor.clone()), |device| device.upload(&tensor));
        Ok(Some(Self {
            condition: place(Tensor::scalar(DType::Bool, 1)?)?,
            numbers: place(Tensor::from_slice(&[numbers.len()], &numbers)?)?,
            reads_number,
        }))
    }

    /// The number of `iteration` as a tensor of the scalar `shape`.
    fn number(&self, context: &mut dyn RunContext, shape: &Shape, iteration: usize) -> Result<Tensor> {
        let position = if self.reads_number { iteration * TABLE_STRIDE } else { 0 };
        if position < self.numbers.lens()[0] {
            self.numbers.view(shape.clone(), position * size_of::<i64>())
        } else {
            context.upload(&Tensor::scalar(DType::I64, iteration as i64)?)
        }
    }
}

/// Makes a counted loop of each loop in `module` whose body only hands its condition on, or gives the constant true.
pub(super) fn drop_constant_conditions(module: &mut Module) -> Result<()> {
    for id in Vec::from_iter(module.ids()) {
        let Op::While(op) = &module[id].op else { continue };
        // A module needs a result, so a body that gives nothing else keeps its condition.
        if !op.has_condition() || op.results.is_empty() {
            continue;
        }
        let mut condition = op.body.outputs()[0];
        while op.body[condition].op.copies_elements() {
            condition = op.body[condition].inputs[0];
        }
        let value = op.body.as_literal(condition).and_then(Literal::uniform_value);
        let is_handed_on = op.body.parameters().nth(1).is_some_and(|(received, _)| received == condition);
        if !is_handed_on && value.is_none_or(|value| value.to_i128() == 0) {
            continue;
        }
        let mut body = Module::clone(&op.body);
        body.remove_return();
        let returned = body.add_return(&op.body.outputs()[1..])?;
        if let Some(old) = op.body.return_id() {
            body.add_provenance(returned, &op.body[old].provenance);
        }
        let counted = While { body: Body(body.into()), ..op.clone() };
        let inputs = module[id].inputs.clone();
        module.rewrite(id, |rewriter| rewriter.add(counted, &inputs).map(Some))?;
    }
    Ok(())
}

/// The shape of one row of the scan value `stacked`. A size that no iteration has decided counts as 0.
fn row_shape(stacked: &Shape, bindings: &Bindings) -> Shape {
    let len = |dim: &Dim| dim.bind(bindings).as_usize().unwrap_or(0);
    Shape::new(stacked.dtype(), stacked.dims()[1..].iter().map(len))
}

/// The results of `op`, which is that of `step`, on `operands`.
pub(super) fn repeat(
    run: &mut Run,
    device: Option<&dyn Device>,
    op: &While,
    step: &Step,
    mut operands: Vec<Tensor>,
    bindings: &mut Bindings,
) -> Result<Vec<Tensor>> {
    let constants =
        step.loop_constants.as_ref().ok_or_else(|| error!(Internal, "a loop has no constants"))?;
    let parameters: Vec<Shape> = op.body.parameters().map(|(_, parameter)| parameter.shape.clone()).collect();
    let invariants = operands.split_off(2 + op.carried);
    let mut carried = operands.split_off(2);
    let trips = usize::try_from(read(run, &operands[0])?.max(0)).unwrap_or(usize::MAX);
    let mut goes_on = read(run, &operands[1])? != 0;

    // An enclosing loop may have run this one before.
    for symbol in &op.binds {
        bindings.remove(&symbol.name);
    }
    let known_count = (!op.has_condition()).then_some(trips);
    // Where a row's sizes are known now, the body writes it in place.
    let mut stacks = Vec::new();
    for stacked in &op.results[op.carried..] {
        let is_known = stacked.dims()[1..].iter().all(|dim| dim.bind(bindings).as_const().is_some());
        let stack = is_known.then(|| Stack::new(run.context, row_shape(stacked, bindings), known_count));
        stacks.push((stack.transpose()?, is_known));
    }

    let is_batched = known_count.is_some_and(|trips| trips >= BATCHED_FROM)
        && matches!(step.bodies[0], CompiledGraph::Segment(_));
    run.context.set_batching(is_batched)?;
    let mut iteration = 0;
    while goes_on && iteration < trips {
        let mut inputs = Vec::with_capacity(parameters.len());
        inputs.push(constants.number(run.context, &parameters[0], iteration)?);
        inputs.push(constants.condition.clone());
        inputs.append(&mut carried);
        inputs.extend_from_slice(&invariants);
        read_sizes(&op.binds, &parameters, &inputs, bindings);

        let mut rows = Vec::with_capacity(stacks.len());
        for (stack, is_known) in &mut stacks {
            rows.push(
                stack.as_mut().filter(|_| *is_known).map(|stack| stack.next_row(run.context)).transpose()?,
            );
        }
        let mut destinations = Vec::with_capacity(1 + op.results.len());
        destinations.extend(op.has_condition().then_some(Destination::Pinned));
        destinations.extend(std::iter::repeat_n(Destination::Scratch, op.carried));
        destinations.extend(
            rows.iter()
                .map(|row| row.as_ref().map_or(Destination::Scratch, |row| Destination::Buffer(row, None))),
        );

        let mut results = step.bodies[0].run(run, device, bindings, inputs, &destinations)?.into_iter();
        let condition = if op.has_condition() { results.next() } else { None };
        carried.extend(results.by_ref().take(op.carried));
        for ((stack, _), row) in stacks.iter_mut().zip(results).filter(|((_, is_known), _)| !is_known) {
            let stack = match stack {
                Some(stack) => stack,
                None => stack.insert(Stack::new(run.context, row.shape().clone(), known_count)?),
            };
            stack.push(run.context, &row)?;
        }
        if let Some(condition) = condition {
            goes_on = read(run, &condition)? != 0;
        }
        iteration += 1;
    }

    run.context.set_batching(false)?;

    for ((stack, _), stacked) in stacks.into_iter().zip(&op.results[op.carried..]) {
        let stack = stack.map_or_else(|| Stack::new(run.context, row_shape(stacked, bindings), None), Ok)?;
        carried.push(stack.finish(run.context)?);
    }
    Ok(carried)
}
