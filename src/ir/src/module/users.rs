//! Use lists.

use std::collections::BTreeSet;

use crate::InsId;

/// A reader, and which of its operands this is.
pub(crate) type Use = (InsId, u32);

/// The instructions that read a value, in order of id, once for each operand that does.
///
/// A change takes logarithmic time, since one weight may be read by every layer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Users {
    /// Apart from the rest, so that the usual single reader needs no allocation.
    least: Option<Use>,
    rest: BTreeSet<Use>,
}

impl Users {
    /// The readers.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = InsId> + '_ {
        self.uses().map(|(user, _)| user)
    }

    /// How many operands read the value.
    pub fn len(&self) -> usize {
        usize::from(self.least.is_some()) + self.rest.len()
    }

    /// Whether nothing reads the value.
    pub fn is_empty(&self) -> bool {
        self.least.is_none()
    }

    pub(crate) fn uses(&self) -> impl DoubleEndedIterator<Item = Use> + '_ {
        self.least.into_iter().chain(self.rest.iter().copied())
    }

    pub(crate) fn contains(&self, wanted: Use) -> bool {
        self.least == Some(wanted) || self.rest.contains(&wanted)
    }

    pub(crate) fn insert(&mut self, new: Use) {
        if let Some(least) = self.least.replace(new) {
            self.least = Some(least.min(new));
            self.rest.insert(least.max(new));
        }
    }

    pub(crate) fn remove(&mut self, old: Use) {
        if self.least == Some(old) {
            self.least = self.rest.pop_first();
        } else {
            self.rest.remove(&old);
        }
        if self.rest.is_empty() {
            // An emptied set keeps its node.
            self.rest = BTreeSet::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Binary, Builder, DType, Module, Shape, Unary};

    #[test]
    fn use_lists_follow_edits() -> crate::Result<()> {
        let mut module = Module::new("main");
        let x = module.add_parameter("x", Shape::of(DType::F32, &[2]))?;
        let (a, b) = (module.add(Unary::Neg, &[x])?, module.add(Unary::Neg, &[x])?);
        let (square, sum) = (module.add(Binary::Mul, &[b, b])?, module.add(Binary::Add, &[a, x])?);
        module.add_return(&[square, sum])?;
        let users = |module: &Module, id| Vec::from_iter(module[id].users.iter());
        assert_eq!(users(&module, x), [a, b, sum]);

        module.rewrite(b, |_| Ok(Some(a)))?;
        assert_eq!((users(&module, x), users(&module, a)), (vec![a, sum], vec![square, square, sum]));
        module.rewrite(a, |_| Ok(Some(x)))?;
        assert_eq!((users(&module, x), module[x].users.len()), (vec![square, square, sum, sum], 4));
        module.compact();
        assert_eq!(module[module.outputs()[0]].users.len(), 1);
        module.validate()
    }
}
