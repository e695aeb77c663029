//! Cuts a module at its control operators into stretches that a back end can plan.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use migraphx_ir::op::{Body, Call, GetTupleElem};
use migraphx_ir::{Builder, Class, InsId, Module, Op, Result};

/// A module that computes the same as `source` with nothing but control operators and their tuples' members.
///
/// Each other instruction goes into the last `call` that can hold it, which keeps the most together for
/// fusion. The last `call` gives all the results, so that it can write them into the caller's buffers.
pub(crate) fn outline(source: &Module) -> Result<Module> {
    let mut outliner = Outliner {
        source,
        outer: Module::new(source.name()),
        values: HashMap::new(),
        done: HashSet::new(),
        stages: 0,
    };
    for (id, parameter) in source.parameters() {
        let copy = outliner.outer.add_parameter(parameter.name.clone(), parameter.shape.clone())?;
        outliner.values.insert(id, copy);
    }
    for (id, instruction) in source.iter() {
        let is_member = matches!(instruction.op, Op::GetTupleElem(_))
            && source[instruction.inputs[0]].op.class() == Class::Control;
        if instruction.op.class() == Class::Control || is_member {
            let inputs = if is_member {
                vec![outliner.values[&instruction.inputs[0]]]
            } else {
                outliner.operands(&instruction.inputs)?
            };
            let copy = outliner.outer.add_op(instruction.op.clone(), &inputs)?;
            outliner.outer.add_provenance(copy, &instruction.provenance);
            outliner.values.insert(id, copy);
            outliner.done.insert(id);
        }
    }
    let results = outliner.stage(source.outputs(), false)?;
    let returned = outliner.outer.add_return(&results)?;
    source
        .return_id()
        .into_iter()
        .for_each(|id| outliner.outer.add_provenance(returned, &source[id].provenance));
    Ok(outliner.outer)
}

struct Outliner<'a> {
    source: &'a Module,
    outer: Module,
    /// The instruction of `outer` for each value of `source` that it holds.
    values: HashMap<InsId, InsId>,
    /// The instructions of `source` that have been placed.
    done: HashSet<InsId>,
    stages: usize,
}

impl Outliner<'_> {
    /// `inputs` as row-major values of the outer module.
    fn operands(&mut self, inputs: &[InsId]) -> Result<Vec<InsId>> {
        let is_ready =
            |id: &InsId| self.values.get(id).is_some_and(|&value| self.outer[value].shape.is_standard());
        let missing: Vec<InsId> = inputs.iter().copied().filter(|id| !is_ready(id)).collect();
        if !missing.is_empty() {
            self.stage(&missing, true)?;
        }
        Ok(inputs.iter().map(|id| self.values[id]).collect())
    }

    /// Whether `id` costs nothing to do again in each stretch that reads it.
    fn is_free(&self, id: InsId) -> bool {
        let instruction = &self.source[id];
        let views_tensor =
            instruction.op.class() == Class::View && !self.source[instruction.inputs[0]].shape.is_tuple();
        views_tensor || matches!(instruction.op, Op::Literal(_) | Op::DimensionValues(_))
    }

    /// The instructions that `wanted` still needs, in order.
    fn cone(&self, wanted: &[InsId]) -> Vec<InsId> {
        let (mut members, mut pending) = (HashSet::new(), wanted.to_vec());
        while let Some(id) = pending.pop() {
            let is_literal = self.source.as_literal(id).is_some();
            if (is_literal || !self.values.contains_key(&id)) && members.insert(id) {
                pending.extend(&self.source[id].inputs);
                // A tuple cannot leave its stretch, so all its members do.
                pending.extend(self.source[id].users.iter().filter(|_| self.source[id].shape.is_tuple()));
            }
        }
        let mut members = Vec::from_iter(members);
        members.sort_by_key(|&id| self.source.sequence(id));
        members
    }

    /// Adds a `call` that gives `wanted`, and with `more_follow` all else of its work that is read later.
    fn stage(&mut self, wanted: &[InsId], more_follow: bool) -> Result<Vec<InsId>> {
        let (source, members) = (self.source, self.cone(wanted));
        let mut body = Module::new(format!("{}:stage{}", source.name(), self.stages));
        self.stages += 1;
        let (mut inner, mut arguments) = (HashMap::new(), Vec::new());
        let member_set: HashSet<InsId> = members.iter().copied().collect();
        for &id in members.iter().flat_map(|&id| &source[id].inputs).chain(wanted) {
            if !member_set.contains(&id) && !inner.contains_key(&id) {
                let argument = self.values[&id];
                inner.insert(
                    id,
                    body.add_parameter(format!("x{}", arguments.len()), self.outer.shape_of(argument))?,
                );
                arguments.push(argument);
            }
        }
        for &id in &members {
            let op = match &source[id].op {
                // Whether a view is possible depends on strides, and those of a parameter are new.
                Op::ReshapeLazy(view) => migraphx_ir::op::Reshape { dims: view.dims.clone() }.into(),
                op => op.clone(),
            };
            let copy =
                body.add_op(op, &Vec::from_iter(source[id].inputs.iter().map(|input| inner[input])))?;
            body.add_provenance(copy, &source[id].provenance);
            inner.insert(id, copy);
        }

        let working: Vec<InsId> = members.into_iter().filter(|&id| !self.is_free(id)).collect();
        self.done.extend(working.iter().chain(wanted));
        let is_read_later = |id: &&InsId| {
            let mut readers = Vec::from_iter(source[**id].users.iter());
            while let Some(reader) = readers.pop() {
                match self.done.contains(&reader) {
                    true => {}
                    false if self.is_free(reader) => readers.extend(source[reader].users.iter()),
                    false => return true,
                }
            }
            false
        };
        let extra = working.iter().filter(|id| more_follow && !wanted.contains(id)).filter(is_read_later);
        let results: Vec<InsId> = wanted.iter().chain(extra).copied().collect();
        body.add_return(&Vec::from_iter(results.iter().map(|id| inner[id])))?;

        let call = self.outer.add(Call { body: Body(Arc::new(body)) }, &arguments)?;
        let mut members = Vec::new();
        for (index, id) in results.into_iter().enumerate() {
            members.push(self.outer.add(GetTupleElem { index }, &[call])?);
            self.values.insert(id, members[index]);
        }
        Ok(members)
    }
}
