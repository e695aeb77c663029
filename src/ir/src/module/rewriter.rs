//! The one way to change a built module.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Deref;

use super::provenance::absorb;
use super::users::Use;
use crate::op::Concat;
use crate::{Builder, Class, DType, InsId, Module, Op, Result, Shape, bail};

/// An edit in preparation. It reads as the module, and adds instructions in front of the edit's root.
pub struct Rewriter<'m> {
    module: &'m mut Module,
    root: InsId,
    further: Vec<(InsId, InsId)>,
}

/// A copy or a view does none of its layer's work. When it goes, the symbols that a neighbour has too are not passed
/// on, or each would spread through the whole program.
fn does_no_work(op: &Op) -> bool {
    op.copies_elements() || op.class() == Class::View
}

impl Module {
    /// Lets `rule` build a replacement for `root`, and puts it in place. Gives the replacement.
    ///
    /// The replacement has the type and sizes of `root`; its strides may differ, and shapes downstream are
    /// inferred again. What becomes dead is erased, and its debug symbols pass to all that the rule added. If
    /// the rule declines with `None`, or anything fails, the module is as it was.
    pub fn rewrite(
        &mut self,
        root: InsId,
        rule: impl FnOnce(&mut Rewriter) -> Result<Option<InsId>>,
    ) -> Result<Option<InsId>> {
        let limit = self.id_limit();
        let mut rewriter = Rewriter { module: self, root, further: Vec::new() };
        let proposal = rule(&mut rewriter).map(|new| new.filter(|&new| new != root));
        let mut replacements = rewriter.further;
        let outcome = proposal.and_then(|new| {
            let Some(new) = new else { return Ok(None) };
            replacements.push((root, new));
            let shapes = self.shapes_after(&replacements, limit)?;
            self.commit(&replacements, shapes, limit);
            Ok(Some(new))
        });
        if !matches!(outcome, Ok(Some(_))) {
            let added: Vec<InsId> = self.added_since(limit).collect();
            for id in added.into_iter().rev() {
                self.erase(id);
            }
        }
        outcome
    }

    /// The uses that a replacement of `old` redirects: all but those that the rule itself added.
    fn redirected(&self, old: InsId, limit: usize) -> impl Iterator<Item = Use> + '_ {
        self[old].users.uses().filter(move |(user, _)| user.index() < limit)
    }

    /// Those of `readers` to infer again when their operand goes from `before` to `after`, by sequence.
    fn affected(
        &self,
        readers: impl Iterator<Item = Use>,
        before: &Shape,
        after: &Shape,
    ) -> impl Iterator<Item = (i64, InsId)> {
        let is_affected = move |&(user, operand): &Use| match self[user].op {
            Op::Return => false,
            Op::Concat(_) => (operand as usize) < Concat::VOTERS || before.dims() != after.dims(),
            _ => true,
        };
        readers.filter(is_affected).map(|(user, _)| (self.sequence(user), user))
    }

    /// The shapes that change, worked out before anything is touched.
    fn shapes_after(&self, replacements: &[(InsId, InsId)], limit: usize) -> Result<HashMap<InsId, Shape>> {
        let mut pending = BTreeMap::new();
        for &(old, new) in replacements {
            let (before, after) = (&self[old].shape, &self[new].shape);
            if before.dtype() != after.dtype() || !after.may_have_dims(before.dims()) {
                bail!(Internal, "{} of {before:?} cannot be replaced by {after:?}", self.describe(old));
            }
            if self.redirected(old, limit).any(|(user, _)| self.sequence(user) <= self.sequence(new)) {
                bail!(Internal, "the replacement of {} comes after one of its users", self.describe(old));
            }
            if before != after {
                pending.extend(self.affected(self.redirected(old, limit), before, after));
            }
        }
        let mut shapes: HashMap<InsId, Shape> = HashMap::new();
        if pending.is_empty() {
            return Ok(shapes);
        }
        let replacements: HashMap<InsId, InsId> = replacements.iter().copied().collect();
        while let Some((_, id)) = pending.pop_first() {
            let inputs = self[id].inputs.iter().map(|&input| {
                let input = *replacements.get(&input).filter(|_| id.index() < limit).unwrap_or(&input);
                shapes.get(&input).unwrap_or(&self[input].shape).clone()
            });
            let shape = self[id].op.infer(&inputs.collect::<Vec<_>>())?;
            if shape != self[id].shape {
                pending.extend(self.affected(self[id].users.uses(), &self[id].shape, &shape));
                shapes.insert(id, shape);
            }
        }
        Ok(shapes)
    }

    fn commit(&mut self, replacements: &[(InsId, InsId)], shapes: HashMap<InsId, Shape>, limit: usize) {
        let mut symbols = BTreeSet::new();
        for &(old, new) in replacements {
            if does_no_work(&self[old].op) && new.index() < limit {
                self.leave_symbols_to_users(old);
            }
            for reader in self.redirected(old, limit).collect::<Vec<_>>() {
                self.redirect(reader, new);
            }
            let equals = std::mem::take(&mut self.get_mut(old).provenance.equals);
            absorb(&mut self.get_mut(new).provenance.equals, equals);
            symbols.extend(self[old].provenance.symbols.iter().cloned());
        }
        for (id, shape) in shapes {
            self.set_shape(id, shape);
        }

        let (olds, news): (BTreeSet<InsId>, BTreeSet<InsId>) = replacements.iter().copied().unzip();
        let mut doomed: Vec<InsId> =
            self.added_since(limit).chain(replacements.iter().map(|&(old, _)| old)).collect();
        while let Some(id) = doomed.pop() {
            // The replacement of an instruction that binds symbols binds them in its place.
            let is_superseded = olds.contains(&id) && self.is_unused(id);
            if (is_superseded || self.is_dead(id)) && !news.contains(&id) {
                let mut erased = self.erase(id);
                if let Some(&input) = erased.inputs.first().filter(|_| does_no_work(&erased.op)) {
                    erased
                        .provenance
                        .symbols
                        .retain(|symbol| !self[input].provenance.symbols.contains(symbol));
                }
                absorb(&mut symbols, erased.provenance.symbols);
                if let Some(source) = self.passed_through(&erased.op, &erased.inputs, erased.shape.dtype()) {
                    absorb(&mut self.get_mut(source).provenance.equals, erased.provenance.equals);
                }
                doomed.extend(erased.inputs);
            }
        }
        // A new constant operand does none of the old work, so it inherits nothing.
        let added = self.added_since(limit).filter(|&id| self.as_literal(id).is_none());
        let heirs: BTreeSet<InsId> = added.chain(news).collect();
        let copies = std::iter::repeat_n(symbols, heirs.len());
        for (id, symbols) in heirs.into_iter().zip(copies) {
            absorb(&mut self.get_mut(id).provenance.symbols, symbols);
        }
    }

    /// The input whose elements `op` gives in the same order, as `dtype`, with nothing lost.
    fn passed_through(&self, op: &Op, inputs: &[InsId], dtype: DType) -> Option<InsId> {
        let &[source] = inputs else { return None };
        match op {
            Op::Reshape(_) | Op::ReshapeLazy(_) | Op::Squeeze(_) | Op::Unsqueeze(_) => Some(source),
            Op::Cast(_) | Op::Convert(_) => self[source].shape.dtype().fits_in(dtype).then_some(source),
            _ => None,
        }
    }

    /// Lets `rule` give each result a replacement of the same type and sizes, without touching other users.
    pub fn rewrite_outputs(
        &mut self,
        mut rule: impl FnMut(&mut Rewriter, InsId) -> Result<Option<InsId>>,
    ) -> Result<()> {
        let outputs = self.outputs().to_vec();
        let root = self.return_id().map_or_else(|| self.add_return(&outputs), Ok)?;
        for (position, old) in outputs.into_iter().enumerate() {
            let limit = self.id_limit();
            let mut rewriter = Rewriter { module: self, root, further: Vec::new() };
            let Some(new) = rule(&mut rewriter, old)? else { continue };
            let provenance = self[old].provenance.clone();
            for id in self.added_since(limit).collect::<Vec<_>>() {
                self.get_mut(id).provenance.symbols.extend(provenance.symbols.iter().cloned());
            }
            self.get_mut(new).provenance.equals.extend(provenance.equals);
            self.redirect((root, position as u32), new);
        }
        Ok(())
    }
}

impl Rewriter<'_> {
    /// Also replaces `old`, which comes after the root, by `new` in the same edit.
    pub fn also_replace(&mut self, old: InsId, new: InsId) {
        self.further.push((old, new));
    }

    /// As [`Module::add_source_value`].
    pub fn add_source_value(&mut self, id: InsId, name: std::sync::Arc<str>) {
        self.module.add_source_value(id, name);
    }

    /// The operands of `id`, if it applies `op` to exactly `N` of them.
    pub fn args_of<const N: usize>(&self, id: InsId, op: impl Into<Op>) -> Option<[InsId; N]> {
        (self[id].op == op.into()).then(|| self[id].inputs.as_slice().try_into().ok()).flatten()
    }

    /// Whether `id` has exactly one user, which may read it several times.
    pub fn has_one_user(&self, id: InsId) -> bool {
        let mut users = self[id].users.iter();
        users.next().is_some_and(|first| users.next_back().is_none_or(|last| last == first))
    }
}

impl Builder for Rewriter<'_> {
    fn module(&self) -> &Module {
        self.module
    }

    fn add_op(&mut self, op: Op, inputs: &[InsId]) -> Result<InsId> {
        self.module.insert(Some(self.root), op, inputs)
    }
}

impl Deref for Rewriter<'_> {
    type Target = Module;

    fn deref(&self) -> &Module {
        self.module
    }
}
