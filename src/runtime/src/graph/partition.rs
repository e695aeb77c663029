//! Partitions a module at its control operators into segments that a back end can plan.
//!
//! Each segment that the host waits for costs a round trip to the device, so there are as few as the dependencies
//! allow: all the control operators that can follow one segment do so before the next segment starts.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use migraphx_ir::op::{Body, Call, GetTupleElem, Reshape};
use migraphx_ir::{Builder, Class, InsId, Instruction, Module, Op, Result, Symbol};

/// Whether the host, and not the target, reads the input at `position` of `op`.
pub(crate) fn is_read_by_host(op: &Op, position: usize) -> bool {
    match op {
        Op::BindSizes(_) => true,
        Op::If(_) => position == 0,
        Op::While(_) => position < 2,
        _ => false,
    }
}

/// Whether the host knows the result of `op` without running anything.
pub(crate) fn is_constant(op: &Op) -> bool {
    matches!(op, Op::Literal(_) | Op::DimensionValues(_))
}

/// Whether `id` stays in the outer module: a parameter, a control operator, or a member of one's tuple.
fn is_outer(module: &Module, id: InsId) -> bool {
    match &module[id].op {
        Op::Parameter(_) => true,
        Op::GetTupleElem(_) => module[module[id].inputs[0]].op.class() == Class::Control,
        op => op.class() == Class::Control,
    }
}

/// Whether `id` costs nothing to do again in each segment that reads it.
fn is_free(module: &Module, id: InsId) -> bool {
    let instruction = &module[id];
    let views_tensor =
        instruction.op.class() == Class::View && !module[instruction.inputs[0]].shape.is_tuple();
    views_tensor || is_constant(&instruction.op)
}

/// The inputs of the control operator `id` that a segment must compute, or at least make row-major.
fn computed_operands(module: &Module, id: InsId) -> impl Iterator<Item = InsId> {
    let Instruction { op, inputs, .. } = &module[id];
    let is_ready = move |position: usize, input: InsId| {
        let is_known = is_read_by_host(op, position) && is_constant(&module[input].op);
        is_known
            || (is_outer(module, input)
                && (module[input].shape.is_standard() || module[input].shape.is_tuple()))
    };
    inputs
        .iter()
        .copied()
        .enumerate()
        .filter(move |&(position, input)| !is_ready(position, input))
        .map(|(_, input)| input)
}

/// The symbols that `instruction` needs values for, among them some that it binds itself.
fn symbols_of(instruction: &Instruction) -> BTreeSet<Symbol> {
    let mut symbols = instruction.shape.symbols();
    instruction.op.clone().visit_dims(&mut |dim| dim.collect_symbols(&mut symbols));
    if let Op::BindSizes(op) = &instruction.op {
        op.values.iter().for_each(|value| value.collect_symbols(&mut symbols));
    }
    for body in instruction.op.bodies() {
        symbols.extend(body.iter().flat_map(|(_, inner)| symbols_of(inner)));
    }
    symbols
}

/// By instruction, the number of segments that must have run before it can. For one in a segment, that is the
/// position of the first segment that could hold it.
fn earliest_positions(module: &Module) -> Vec<usize> {
    let mut earliest = vec![0; module.id_limit()];
    let mut bound_at: HashMap<Arc<str>, usize> = HashMap::new();
    let mut last_custom = 0;
    for (id, instruction) in module.iter() {
        let symbols = symbols_of(instruction);
        let after_symbols = symbols.iter().filter_map(|symbol| bound_at.get(&symbol.name).copied());
        let after_inputs = instruction.inputs.iter().map(|input| earliest[input.index()]);
        let mut position = after_symbols.chain(after_inputs).max().unwrap_or(0);
        if instruction.op.class() == Class::Control {
            position = computed_operands(module, id)
                .map(|input| earliest[input.index()] + 1)
                .fold(position, usize::max);
        }
        // The application may count on the order in which its operators are called.
        if matches!(instruction.op, Op::Custom(_)) {
            position = position.max(last_custom);
            last_custom = position;
        }
        bound_at.extend(instruction.op.bound_symbols().iter().map(|symbol| (symbol.name.clone(), position)));
        earliest[id.index()] = position;
    }
    earliest
}

/// A module that computes the same as `source` with nothing but control operators, their tuples' members, and
/// constants that the host reads.
///
/// Each other instruction goes into the last segment that can hold it, which keeps the most together for fusion. All
/// the results come from the last control operator, so that it can write them into the caller's buffers.
pub(crate) fn partition(source: &Module) -> Result<Module> {
    let mut partitioner = Partitioner {
        source,
        outer: Module::new(source.name()),
        values: HashMap::new(),
        members: HashMap::new(),
        placed: HashSet::new(),
        segments: 0,
    };
    for (id, parameter) in source.parameters() {
        let copy = partitioner.outer.add_parameter(parameter.name.clone(), parameter.shape.clone())?;
        partitioner.values.insert(id, copy);
    }
    let earliest = earliest_positions(source);
    let mut rounds: BTreeMap<usize, Vec<InsId>> = BTreeMap::new();
    for id in source.ids().filter(|&id| is_outer(source, id) && !matches!(source[id].op, Op::Parameter(_))) {
        rounds.entry(earliest[id.index()]).or_default().push(id);
    }
    let mut last_control = None;
    for round in rounds.values() {
        let mut wanted: Vec<InsId> = round.iter().flat_map(|&id| computed_operands(source, id)).collect();
        let mut seen = HashSet::new();
        wanted.retain(|id| !partitioner.has_row_major(*id) && seen.insert(*id));
        if !wanted.is_empty() {
            partitioner.add_segment(&wanted, true)?;
        }
        for &id in round {
            partitioner.add_outer(id)?;
            if source[id].op.class() == Class::Control {
                last_control = Some(id);
            }
        }
    }

    let outputs = source.outputs();
    let is_last_member = |&output: &InsId| {
        matches!(source[output].op, Op::GetTupleElem(_)) && Some(source[output].inputs[0]) == last_control
    };
    let takes_destinations = last_control.is_some_and(|id| matches!(source[id].op, Op::Call(_) | Op::If(_)));
    let members: HashSet<InsId> = outputs
        .iter()
        .filter(|output| is_last_member(output))
        .map(|output| partitioner.values[output])
        .collect();
    let results = if takes_destinations && members.len() == outputs.len() {
        outputs.iter().map(|output| partitioner.values[output]).collect()
    } else {
        partitioner.add_segment(outputs, false)?
    };
    let returned = partitioner.outer.add_return(&results)?;
    if let Some(id) = source.return_id() {
        partitioner.outer.add_provenance(returned, &source[id].provenance);
    }
    Ok(partitioner.outer)
}

struct Partitioner<'a> {
    source: &'a Module,
    outer: Module,
    /// The instruction of `outer` for each value of `source` that it holds in the target's memory.
    values: HashMap<InsId, InsId>,
    /// The one instruction of `outer` that takes each member of each tuple.
    members: HashMap<(InsId, usize), InsId>,
    /// The instructions of `source` that have their place.
    placed: HashSet<InsId>,
    segments: usize,
}

impl Partitioner<'_> {
    fn has_row_major(&self, id: InsId) -> bool {
        self.values.get(&id).is_some_and(|&value| self.outer[value].shape.is_standard())
    }

    fn member(&mut self, tuple: InsId, index: usize) -> Result<InsId> {
        if let Some(&member) = self.members.get(&(tuple, index)) {
            return Ok(member);
        }
        let member = self.outer.add(GetTupleElem { index }, &[tuple])?;
        self.members.insert((tuple, index), member);
        Ok(member)
    }

    /// Copies a control operator or a member of one's tuple, whose inputs are ready.
    fn add_outer(&mut self, id: InsId) -> Result<()> {
        let instruction = &self.source[id];
        let mut inputs = Vec::new();
        for (position, &input) in instruction.inputs.iter().enumerate() {
            let op = &self.source[input].op;
            inputs.push(if is_read_by_host(&instruction.op, position) && is_constant(op) {
                self.outer.add_op(op.clone(), &[])?
            } else {
                self.values[&input]
            });
        }
        let copy = match &instruction.op {
            Op::GetTupleElem(member) => self.member(inputs[0], member.index)?,
            op => self.outer.add_op(op.clone(), &inputs)?,
        };
        self.outer.add_provenance(copy, &instruction.provenance);
        self.values.insert(id, copy);
        self.placed.insert(id);
        Ok(())
    }

    /// The instructions that `wanted` still needs, in order.
    fn dependencies(&self, wanted: &[InsId]) -> Vec<InsId> {
        let (mut found, mut pending) = (HashSet::new(), wanted.to_vec());
        while let Some(id) = pending.pop() {
            let instruction = &self.source[id];
            let is_literal = matches!(instruction.op, Op::Literal(_));
            if (is_literal || !self.values.contains_key(&id)) && found.insert(id) {
                pending.extend(&instruction.inputs);
                // A tuple cannot leave its segment, so all its members do.
                if instruction.shape.is_tuple() {
                    pending.extend(instruction.users.iter());
                }
            }
        }
        let mut found = Vec::from_iter(found);
        found.sort_by_key(|&id| self.source.sequence(id));
        found
    }

    /// Whether an instruction that has no place yet reads `id`, directly or through views.
    fn is_read_later(&self, id: InsId) -> bool {
        let mut readers = Vec::from_iter(self.source[id].users.iter());
        while let Some(reader) = readers.pop() {
            if self.placed.contains(&reader) {
                continue;
            }
            if !is_free(self.source, reader) {
                return true;
            }
            readers.extend(self.source[reader].users.iter());
        }
        false
    }

    /// Adds a `call` that gives `wanted`, and with `more_follow` all else of its work that is read later.
    fn add_segment(&mut self, wanted: &[InsId], more_follow: bool) -> Result<Vec<InsId>> {
        let source = self.source;
        let contents = self.dependencies(wanted);
        let contained: HashSet<InsId> = contents.iter().copied().collect();
        let mut body = Module::new(format!("{}:segment{}", source.name(), self.segments));
        self.segments += 1;
        let (mut inner, mut arguments) = (HashMap::new(), Vec::new());
        for &id in contents.iter().flat_map(|&id| &source[id].inputs).chain(wanted) {
            if !contained.contains(&id) && !inner.contains_key(&id) {
                let argument = self.values[&id];
                let name = format!("x{}", arguments.len());
                inner.insert(id, body.add_parameter(name, self.outer.shape_of(argument))?);
                arguments.push(argument);
            }
        }
        for &id in &contents {
            let op = match &source[id].op {
                // Whether a view is possible depends on strides, and those of a parameter are new.
                Op::ReshapeLazy(view) => Reshape { dims: view.dims.clone() }.into(),
                op => op.clone(),
            };
            let inputs: Vec<InsId> = source[id].inputs.iter().map(|input| inner[input]).collect();
            let copy = body.add_op(op, &inputs)?;
            body.add_provenance(copy, &source[id].provenance);
            inner.insert(id, copy);
        }

        let working: Vec<InsId> = contents.into_iter().filter(|&id| !is_free(source, id)).collect();
        self.placed.extend(working.iter().chain(wanted));
        let mut results = wanted.to_vec();
        if more_follow {
            let wanted: HashSet<&InsId> = wanted.iter().collect();
            results.extend(working.iter().filter(|&id| !wanted.contains(id) && self.is_read_later(*id)));
        }
        body.add_return(&Vec::from_iter(results.iter().map(|id| inner[id])))?;

        let call = self.outer.add(Call { body: Body(Arc::new(body)) }, &arguments)?;
        let mut members = Vec::new();
        for (index, id) in results.into_iter().enumerate() {
            members.push(self.member(call, index)?);
            self.values.insert(id, members[index]);
        }
        Ok(members)
    }
}
