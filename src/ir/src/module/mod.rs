//! Modules: ordered lists of instructions.
//!
//! The operators are a part of this, as the two are defined by each other: a loop holds a module.

mod builder;
pub mod op;
pub mod print;
mod provenance;
mod rewriter;
mod users;

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Index;
use std::sync::Arc;

pub use self::builder::Builder;
use self::op::{Class, DimensionValues, Op, Parameter};
pub use self::provenance::Provenance;
pub use self::rewriter::Rewriter;
use self::users::Use;
pub use self::users::Users;
use crate::text::joined;
use crate::{Bindings, Literal, Result, Shape, StoredLiteral, Symbol, bail, ensure};

/// Names an instruction of one module. Ids survive cloning and specialising, and only [`Module::compact`] reuses them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct InsId(u32);

impl InsId {
    /// The index into a side table of [`Module::id_limit`] entries.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// An operator applied to earlier instructions.
#[derive(Clone, Debug)]
pub struct Instruction {
    /// What it computes.
    pub op: Op,
    /// Its operands.
    pub inputs: Vec<InsId>,
    /// The shape of its result.
    pub shape: Shape,
    /// The instructions that read it.
    pub users: Users,
    /// Where it came from.
    pub provenance: Provenance,
}

impl Instruction {
    fn unused(op: Op, inputs: Vec<InsId>, shape: Shape) -> Arc<Self> {
        Arc::new(Self { op, inputs, shape, users: Users::default(), provenance: Provenance::default() })
    }
}

#[derive(Clone)]
struct Slot {
    /// Shared with clones until it changes, since a dynamic program is cloned for each new size.
    instruction: Arc<Instruction>,
    live: bool,
    previous: Option<InsId>,
    next: Option<InsId>,
    /// Rises along the list, with gaps, so that order can be compared without walking.
    sequence: i64,
}

const SEQUENCE_GAP: i64 = 1 << 24;

/// An ordered list of instructions with parameters and results. Cloning shares the literals' data.
#[derive(Clone)]
pub struct Module {
    name: String,
    slots: Vec<Slot>,
    first: Option<InsId>,
    last: Option<InsId>,
    parameters: Vec<InsId>,
    parameter_names: Arc<BTreeSet<String>>,
    /// What every erased slot holds, so that the next instruction reuses the erased one's memory.
    tombstone: Arc<Instruction>,
}

impl Builder for Module {
    fn module(&self) -> &Module {
        self
    }

    fn add_op(&mut self, op: Op, inputs: &[InsId]) -> Result<InsId> {
        ensure!(op != Op::Return || self.return_id().is_none(), "module {} has a return already", self.name);
        self.insert(self.return_id(), op, inputs)
    }
}

impl Module {
    /// An empty module.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            slots: Vec::new(),
            first: None,
            last: None,
            parameters: Vec::new(),
            parameter_names: Arc::default(),
            tombstone: Instruction::unused(Op::Return, Vec::new(), Shape::tuple(Vec::new())),
        }
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Adds a parameter.
    pub fn add_parameter(&mut self, name: impl Into<String>, shape: Shape) -> Result<InsId> {
        let name = name.into();
        ensure!(!self.parameter_names.contains(&name), "parameter {name} is declared twice");
        let id = self.add_op(Op::Parameter(Parameter { name: name.clone(), shape }), &[])?;
        Arc::make_mut(&mut self.parameter_names).insert(name);
        self.parameters.push(id);
        Ok(id)
    }

    /// Makes `outputs` the results.
    pub fn add_return(&mut self, outputs: &[InsId]) -> Result<InsId> {
        self.add_op(Op::Return, outputs)
    }

    /// Erases the `@return`, so that another can be added.
    pub fn remove_return(&mut self) {
        if let Some(id) = self.return_id() {
            self.erase(id);
        }
    }

    /// The parameters, in the order declared.
    pub fn parameters(&self) -> impl Iterator<Item = (InsId, &Parameter)> {
        self.parameters.iter().filter_map(|&id| match &self[id].op {
            Op::Parameter(parameter) => Some((id, parameter)),
            _ => None,
        })
    }

    /// The `@return` instruction, if there is one.
    pub fn return_id(&self) -> Option<InsId> {
        self.last.filter(|&id| matches!(self[id].op, Op::Return))
    }

    /// The results: the inputs of `@return`, or without one the last instruction.
    pub fn outputs(&self) -> &[InsId] {
        self.return_id().map_or(self.last.as_slice(), |id| &self[id].inputs)
    }

    /// The instructions, in order.
    pub fn ids(&self) -> impl Iterator<Item = InsId> + '_ {
        std::iter::successors(self.first, |id| self.slots[id.index()].next)
    }

    /// The instructions with their ids, in order.
    pub fn iter(&self) -> impl Iterator<Item = (InsId, &Instruction)> {
        self.ids().map(|id| (id, &self[id]))
    }

    /// One more than the greatest [`InsId::index`] so far.
    pub fn id_limit(&self) -> usize {
        self.slots.len()
    }

    /// The instructions added since [`id_limit`](Self::id_limit) was `limit`.
    pub fn added_since(&self, limit: usize) -> impl Iterator<Item = InsId> + '_ {
        (limit..self.slots.len()).map(|index| InsId(index as u32)).filter(|&id| self.contains(id))
    }

    /// Whether `id` is an instruction that has not been erased.
    pub fn contains(&self, id: InsId) -> bool {
        self.slots.get(id.index()).is_some_and(|slot| slot.live)
    }

    /// A number that rises along the module. It holds until the next insertion.
    pub fn sequence(&self, id: InsId) -> i64 {
        self.slots[id.index()].sequence
    }

    /// By [index](InsId::index), the number of instructions before each.
    pub fn positions(&self) -> Vec<usize> {
        let mut positions = vec![0; self.id_limit()];
        for (position, id) in self.ids().enumerate() {
            positions[id.index()] = position;
        }
        positions
    }

    /// This module, and then all that its instructions run, directly or not.
    pub fn with_bodies(&self) -> Vec<&Module> {
        let bodies = self.iter().flat_map(|(_, instruction)| instruction.op.bodies());
        std::iter::once(self).chain(bodies.flat_map(|body| body.with_bodies())).collect()
    }

    /// The shapes of the operands of `id`.
    pub fn input_shapes(&self, id: InsId) -> Vec<Shape> {
        self[id].inputs.iter().map(|&input| self[input].shape.clone()).collect()
    }

    /// The literal that `id` is, if it is one.
    pub fn as_literal(&self, id: InsId) -> Option<&Literal> {
        if let Op::Literal(literal) = &self[id].op { Some(literal) } else { None }
    }

    /// Hands the data of literal `id` over to a back end, releasing this module's host copy.
    pub fn store_literal(&mut self, id: InsId, stored: Arc<dyn StoredLiteral>) -> Result<()> {
        let Op::Literal(literal) = &mut self.get_mut(id).op else {
            bail!(Internal, "only a literal can be stored")
        };
        *literal = literal.stored_as(stored);
        Ok(())
    }

    /// Takes every literal back from the back end that stores it.
    pub fn restore_literals(&mut self) -> Result<()> {
        for slot in self.slots.iter_mut().filter(|slot| slot.live) {
            if let Op::Literal(literal) = &mut Arc::make_mut(&mut slot.instruction).op {
                *literal = literal.fetch()?.into();
            }
        }
        self.edit_bodies(Self::restore_literals)
    }

    /// Adds a debug symbol to `id`.
    pub fn add_debug_symbol(&mut self, id: InsId, symbol: Arc<str>) {
        self.get_mut(id).provenance.symbols.insert(symbol);
    }

    /// Takes from `id` the debug symbols that one of its users has too.
    pub fn leave_symbols_to_users(&mut self, id: InsId) {
        let mut symbols = std::mem::take(&mut self.get_mut(id).provenance.symbols);
        symbols.retain(|symbol| {
            self[id].users.iter().all(|user| !self[user].provenance.symbols.contains(symbol))
        });
        self.get_mut(id).provenance.symbols = symbols;
    }

    /// Whether any instruction has a debug symbol.
    pub fn has_debug_symbols(&self) -> bool {
        self.iter().any(|(_, instruction)| !instruction.provenance.symbols.is_empty())
    }

    /// Records that the value of `id` is the source tensor `name`.
    pub fn add_source_value(&mut self, id: InsId, name: Arc<str>) {
        self.get_mut(id).provenance.equals.insert(name);
    }

    /// `id` as an error message names it: the operator, and the source nodes if they are known.
    pub fn describe(&self, id: InsId) -> String {
        let Instruction { op, provenance, .. } = &self[id];
        match provenance.symbols.is_empty() {
            true => op.name().to_owned(),
            false => format!("{} (from {})", op.name(), joined(&provenance.symbols, ", ")),
        }
    }

    /// This module with `bindings` put in for the symbols and every shape inferred and checked again.
    ///
    /// Ids stay. Tensors that only depend on sizes become literals.
    pub fn specialize(&self, bindings: &Bindings) -> Result<Module> {
        self.respecialize(self.clone(), bindings)
    }

    /// As [`specialize`](Self::specialize), by changing only what differs in an earlier result, `fixed`.
    pub fn respecialize(&self, mut fixed: Module, bindings: &Bindings) -> Result<Module> {
        let mut changed = vec![false; self.id_limit()];
        for (id, Instruction { op, inputs, .. }) in self.iter() {
            // Fused operators have no symbols, and long bodies.
            let is_fused =
                matches!(op, Op::Pointwise(_) | Op::FusedReduce(_) | Op::FusedDot(_) | Op::Literal(_));
            let mut is_stale = inputs.iter().any(|input| changed[input.index()]);
            if !is_fused {
                let mut bound = op.bind(bindings);
                if let Op::DimensionValues(values) = &bound {
                    bound = Op::Literal(DimensionValues::to_tensor(values)?.into());
                }
                if bound != fixed[id].op {
                    is_stale = true;
                    fixed.get_mut(id).op = bound;
                }
            }
            if is_stale {
                let shape = self.infer_sized(id, &fixed[id].op, &fixed.input_shapes(id))?;
                changed[id.index()] = shape != fixed[id].shape;
                fixed.get_mut(id).shape = shape;
            }
        }
        Ok(fixed)
    }

    /// The shape of `id` at known sizes, at which it is `op` on `inputs`.
    pub fn infer_sized(&self, id: InsId, op: &Op, inputs: &[Shape]) -> Result<Shape> {
        let shape = op.infer_unnamed(inputs).map_err(|error| error.context(self.describe(id)))?;
        // Some operators take their layout from their inputs' strides, which say nothing where a size is 0 or 1. The
        // views that follow were chosen for the symbolic layout, so that one stays.
        let names_its_layout = matches!(op, Op::Pointwise(_) | Op::FusedReduce(_) | Op::FusedDot(_));
        if names_its_layout || matches!(op.class(), Class::View | Class::Builtin) || shape.rank() < 2 {
            return Ok(shape);
        }
        Ok(Shape::packed(shape.dtype(), shape.dims().to_vec(), &self[id].shape.order()))
    }

    /// Whether `id` takes from a tuple the copy of an [updated input](Op::updated_inputs). Unlike other views, that has
    /// memory of its own, apart from the rest of the tuple.
    pub fn is_updated_member(&self, id: InsId) -> bool {
        matches!(&self[id].op, Op::GetTupleElem(member) if member.index > 0)
            && !self[self[id].inputs[0]].op.updated_inputs().is_empty()
    }

    /// Numbers the instructions anew, in order and without gaps. Passes leave many, which every side table
    /// and every copy would pay for.
    pub fn compact(&mut self) {
        let (order, positions): (Vec<InsId>, _) = (self.ids().collect(), self.positions());
        let renumber = |id: &mut InsId| *id = InsId(positions[id.index()] as u32);
        let mut old: Vec<Option<Slot>> = std::mem::take(&mut self.slots).into_iter().map(Some).collect();
        self.slots = order.iter().filter_map(|id| old[id.index()].take()).collect();
        for Slot { instruction, previous, next, .. } in &mut self.slots {
            let Instruction { inputs, users, .. } = Arc::make_mut(instruction);
            inputs.iter_mut().chain(previous).chain(next).for_each(renumber);
            for (mut user, operand) in std::mem::take(users).uses() {
                renumber(&mut user);
                users.insert((user, operand));
            }
        }
        self.parameters.iter_mut().chain(&mut self.first).chain(&mut self.last).for_each(renumber);
    }

    /// The symbols that the module's shapes and attributes depend on.
    pub fn symbols(&self) -> BTreeSet<Symbol> {
        let mut symbols = BTreeSet::new();
        for (_, instruction) in self.iter() {
            symbols.extend(instruction.shape.symbols());
            instruction.op.clone().visit_dims(&mut |dim| dim.collect_symbols(&mut symbols));
        }
        symbols
    }

    /// Lets `change` edit each module that an instruction runs. It must keep their parameters and results.
    pub fn edit_bodies(&mut self, change: impl FnMut(&mut Module) -> Result<()>) -> Result<()> {
        self.bodies_mut().try_for_each(change)
    }

    /// The modules that its instructions run, for edits that keep their parameters and results.
    pub fn bodies_mut(&mut self) -> impl Iterator<Item = &mut Module> {
        let holders =
            self.slots.iter_mut().filter(|slot| slot.live && !slot.instruction.op.bodies().is_empty());
        let bodies = holders.flat_map(|slot| Arc::make_mut(&mut slot.instruction).op.bodies_mut());
        bodies.map(|body| Arc::make_mut(&mut body.0))
    }

    /// Adds `provenance` to that of `id`, for an instruction that is a copy of one in another module.
    pub fn add_provenance(&mut self, id: InsId, provenance: &Provenance) {
        let own = &mut self.get_mut(id).provenance;
        own.symbols.extend(provenance.symbols.iter().cloned());
        own.equals.extend(provenance.equals.iter().cloned());
    }

    /// Erases the instructions that no result depends on, except parameters.
    pub fn remove_dead_code(&mut self) {
        let ids: Vec<InsId> = self.ids().collect();
        for &id in ids.iter().rev().skip(1) {
            if self.is_dead(id) {
                self.erase(id);
            }
        }
    }

    /// Erases the parameters that nothing reads.
    pub fn remove_unused_parameters(&mut self) {
        let unused = self.parameters().map(|(id, _)| id).filter(|&id| self[id].users.is_empty());
        for id in Vec::from_iter(unused) {
            self.parameters.retain(|&other| other != id);
            self.erase(id);
        }
    }

    /// Checks order, use lists and shapes.
    pub fn validate(&self) -> Result<()> {
        for (id, instruction) in self.iter() {
            let is_listed = |(&input, operand): (&InsId, u32)| {
                self.contains(input)
                    && self.sequence(input) < self.sequence(id)
                    && self[input].users.contains((id, operand))
            };
            let is_reader = |(user, operand): Use| {
                self.contains(user) && self[user].inputs.get(operand as usize) == Some(&id)
            };
            if !instruction.inputs.iter().zip(0..).all(is_listed) || !instruction.users.uses().all(is_reader)
            {
                bail!(Internal, "{} is out of order or has a stale use list", self.describe(id));
            }
            if instruction.op.infer(&self.input_shapes(id))? != instruction.shape {
                bail!(Internal, "{} has a stale shape", self.describe(id));
            }
        }
        Ok(())
    }

    pub(crate) fn get_mut(&mut self, id: InsId) -> &mut Instruction {
        Arc::make_mut(&mut self.slots[id.index()].instruction)
    }

    /// Makes `input` the operand that `reader` names.
    pub(crate) fn redirect(&mut self, reader: Use, input: InsId) {
        let old = std::mem::replace(&mut self.get_mut(reader.0).inputs[reader.1 as usize], input);
        self.get_mut(old).users.remove(reader);
        self.get_mut(input).users.insert(reader);
        self.update_result(reader);
    }

    /// Gives `id` another shape. Of its users, only the `@return` follows by itself.
    pub(crate) fn set_shape(&mut self, id: InsId, shape: Shape) {
        self.get_mut(id).shape = shape;
        for reader in Vec::from_iter(self[id].users.uses()) {
            self.update_result(reader);
        }
    }

    /// Changes one member of the `@return`'s shape, since inferring it would visit every result.
    fn update_result(&mut self, (user, operand): Use) {
        if self[user].op == Op::Return {
            let shape = self[self[user].inputs[operand as usize]].shape.clone();
            match self.get_mut(user) {
                only if only.inputs.len() == 1 => only.shape = shape,
                several => several.shape.set_member(operand as usize, shape),
            }
        }
    }

    pub(crate) fn is_unused(&self, id: InsId) -> bool {
        self.contains(id)
            && self[id].users.is_empty()
            && !matches!(self[id].op, Op::Parameter(_) | Op::Return)
    }

    pub(crate) fn is_dead(&self, id: InsId) -> bool {
        self.is_unused(id) && !self[id].op.has_side_effect()
    }

    /// Inserts in front of `before`, or at the end.
    pub(crate) fn insert(&mut self, before: Option<InsId>, op: Op, inputs: &[InsId]) -> Result<InsId> {
        let before = if matches!(op, Op::Literal(_) | Op::Parameter(_)) { self.first } else { before };
        let in_place = |&input: &InsId| {
            self.contains(input) && before.is_none_or(|next| self.sequence(input) < self.sequence(next))
        };
        ensure!(
            inputs.iter().all(in_place),
            "{}: an input is not an earlier instruction of this module",
            op.name()
        );
        let shapes: Vec<Shape> = inputs.iter().map(|&input| self[input].shape.clone()).collect();
        let shape = op.infer(&shapes)?;
        // Most results have an input's shape, and a copy of it would outweigh the instruction.
        let shape = shapes.into_iter().find(|other| *other == shape).unwrap_or(shape);

        let id = InsId(self.slots.len() as u32);
        let previous = before.map_or(self.last, |next| self.slots[next.index()].previous);
        let sequence = match (previous.map(|id| self.sequence(id)), before.map(|id| self.sequence(id))) {
            (Some(low), Some(high)) => low + ((high - low) / 16).max(1),
            (Some(low), None) => low + SEQUENCE_GAP,
            (None, high) => high.unwrap_or_default() - SEQUENCE_GAP,
        };
        let instruction = Instruction::unused(op, inputs.to_vec(), shape);
        self.slots.push(Slot { instruction, live: true, previous, next: before, sequence });
        self.link(previous, Some(id));
        self.link(Some(id), before);
        for (&input, operand) in inputs.iter().zip(0..) {
            self.get_mut(input).users.insert((id, operand));
        }
        self.make_room_after(id);
        Ok(id)
    }

    /// Unlinks `id`, which has no users, and gives what it held.
    pub(crate) fn erase(&mut self, id: InsId) -> Instruction {
        let slot = &mut self.slots[id.index()];
        slot.live = false;
        let (previous, next) = (slot.previous, slot.next);
        let erased = Arc::unwrap_or_clone(std::mem::replace(&mut slot.instruction, self.tombstone.clone()));
        self.link(previous, next);
        for (&input, operand) in erased.inputs.iter().zip(0..) {
            self.get_mut(input).users.remove((id, operand));
        }
        erased
    }

    fn link(&mut self, earlier: Option<InsId>, later: Option<InsId>) {
        *earlier.map_or(&mut self.first, |id| &mut self.slots[id.index()].next) = later;
        *later.map_or(&mut self.last, |id| &mut self.slots[id.index()].previous) = earlier;
    }

    /// Pushes later sequence numbers up until they rise again.
    fn make_room_after(&mut self, mut id: InsId) {
        while let Some(next) =
            self.slots[id.index()].next.filter(|&next| self.sequence(next) <= self.sequence(id))
        {
            self.slots[next.index()].sequence = self.sequence(id) + SEQUENCE_GAP / 256;
            id = next;
        }
    }
}

impl Index<InsId> for Module {
    type Output = Instruction;

    fn index(&self, id: InsId) -> &Instruction {
        debug_assert!(self.contains(id), "{id:?} has been erased");
        &self.slots[id.index()].instruction
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
