//! Lets a module run at a greater length than its inputs have, so that one plan serves a bucket of lengths.
//!
//! The padded module takes the true length as data. Most operators need no change, since padding in their inputs reaches
//! only the padding of their results. Reductions, attention and gathers are given masks. A module with any other operator that
//! could read the padding is refused.

mod axes;
mod masks;

use std::collections::HashMap;
use std::sync::Arc;

use migraphx_ir::{Bindings, Builder, DType, Dim, InsId, Module, Op, Result, Shape, Symbol, Tensor, ensure};

use self::axes::{Length, Padded};

/// A module with the results of another, for inputs that are padded with zeros up to any greater value of one symbol.
pub struct PaddedModule {
    /// After the other's parameters it has the true length, one `I32`, and then a `Bool` for each position along the
    /// padded length, which is true before the padding. The padding of its results holds anything.
    pub module: Arc<Module>,
    /// The length that is padded, with the range in which both the true and the padded one must be.
    pub length: Symbol,
    /// For each of the other's inputs and then its results: the bytes from one position to the next, if it is padded.
    pub steps: Vec<Option<Dim>>,
    /// For each of the other's instructions but the return, its padded form here. The rest make masks.
    pub counterparts: HashMap<InsId, InsId>,
    values: HashMap<InsId, Vec<Padded>>,
}

impl PaddedModule {
    /// The `result` of `id` here, which is on the host, without its padding. That has `shape` at the true `sizes`.
    pub fn crop(&self, id: InsId, result: &Tensor, shape: &Shape, sizes: &Bindings) -> Result<Tensor> {
        let (values, length) = (&self.values[&id], Dim::from(self.length.clone()).bind(sizes));
        if !shape.is_tuple() {
            return values[0].crop(result, shape, &length, sizes);
        }
        let members = values.iter().zip(result.members()).zip(shape.members());
        let cropped = members.map(|((value, member), shape)| value.crop(member, shape, &length, sizes));
        cropped.collect::<Result<_>>().map(Tensor::tuple)
    }
}

/// A padded module in the making.
struct Padder {
    module: Module,
    length: Length,
    true_length: InsId,
    mask: InsId,
    /// Each instruction's result, or the members of that.
    values: HashMap<InsId, Vec<Padded>>,
}

/// The result of `shape`, or its members, with no padding.
fn whole(shape: &Shape) -> Vec<Padded> {
    let members = if shape.is_tuple() { shape.members() } else { std::slice::from_ref(shape) };
    members.iter().map(|shape| Padded { shape: shape.clone(), axes: vec![None; shape.rank()] }).collect()
}

impl Padder {
    /// Finds the padding of `id` from that of its inputs.
    fn follow(&mut self, id: InsId) -> Result<()> {
        let instruction = &self.module[id];
        let inputs = instruction.inputs.iter().flat_map(|input| self.values[input].iter().cloned());
        let inputs = Vec::from_iter(inputs);
        let mut involves_length = instruction.shape.symbols().contains(&self.length.0)
            || inputs.iter().flat_map(|input| &input.axes).any(Option::is_some);
        instruction.op.clone().visit_dims(&mut |dim| involves_length |= self.length.occurs_in(dim));
        let results = match &instruction.op {
            Op::GetTupleElem(member) if involves_length => inputs[member.index..=member.index].to_vec(),
            op if involves_length => self.length.results(op, &inputs)?,
            _ => whole(&instruction.shape),
        };
        self.values.insert(id, results);
        Ok(())
    }

    /// As [`PaddedModule::steps`].
    fn step(&self, argument: InsId) -> Result<Option<Dim>> {
        let value = &self.values[&argument][0];
        let steps = Vec::from_iter(value.steps());
        ensure!(steps.len() <= 1, "an argument has several padded axes");
        ensure!(steps.is_empty() || value.shape.is_standard(), "a padded input is not row-major");
        Ok(steps.first().map(|step| step * value.shape.dtype().size()))
    }
}

impl Builder for Padder {
    fn module(&self) -> &Module {
        &self.module
    }

    fn add_op(&mut self, op: Op, inputs: &[InsId]) -> Result<InsId> {
        let id = self.module.add_op(op, inputs)?;
        self.follow(id).map(|()| id)
    }
}

/// The optimised `module`, padded along `length`. That is one of its symbols, perhaps with a narrower range, and its least
/// value is at least 1. The error says why this cannot be done.
pub fn pad_length(module: &Module, length: &Symbol) -> Result<PaddedModule> {
    let narrow =
        |dim: &Dim| dim.replace(&|symbol| (symbol.name == length.name).then(|| length.clone().into()));
    let (mut padded, mut counterparts) = (Module::new(module.name()), HashMap::new());
    for (id, parameter) in module.parameters() {
        let shape = parameter.shape.map_sizes(&narrow);
        ensure!(!shape.is_tuple(), "parameter {} is a tuple", parameter.name);
        counterparts.insert(id, padded.add_parameter(parameter.name.clone(), shape)?);
    }
    let mut arguments = Vec::from_iter(padded.parameters().map(|(id, _)| id));
    let true_length = padded.add_parameter("#length", Shape::of(DType::I32, &[1]))?;
    let mask = padded.add_parameter("#mask", Shape::new(DType::Bool, [Dim::from(length.clone())]))?;
    let parameters = [&arguments[..], &[true_length, mask]].concat();
    let mut padder =
        Padder { module: padded, length: Length(length.clone()), true_length, mask, values: HashMap::new() };
    parameters.into_iter().try_for_each(|id| padder.follow(id))?;

    for (id, instruction) in module.iter() {
        let mut inputs = Vec::from_iter(instruction.inputs.iter().map(|input| counterparts[input]));
        match &instruction.op {
            Op::Parameter(_) => {}
            Op::Return => {
                // With a narrower range, an operator might choose another layout.
                let is_dense = |&result: &InsId| padder.module[result].shape.is_standard();
                ensure!(inputs.iter().all(is_dense), "a result is not row-major");
                padder.module.add_return(&inputs)?;
                arguments.extend(inputs);
            }
            op => {
                let mut op = op.map_sizes(&narrow);
                let added = padder.add_masks(&mut op, &mut inputs).and_then(|()| padder.add_op(op, &inputs));
                let added = added.map_err(|why| why.context(module.describe(id)))?;
                padder.module.add_provenance(added, &instruction.provenance);
                counterparts.insert(id, added);
            }
        }
    }
    let steps = arguments.into_iter().map(|argument| padder.step(argument)).collect::<Result<_>>()?;
    Ok(PaddedModule {
        module: padder.module.into(),
        length: length.clone(),
        steps,
        counterparts,
        values: padder.values,
    })
}
