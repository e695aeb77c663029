//! Where an instruction came from.

use std::collections::BTreeSet;
use std::sync::Arc;

/// Where an instruction came from. It never affects results or optimisation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Provenance {
    /// The debug symbols: names of the source nodes whose work this instruction does, in whole or part.
    pub symbols: BTreeSet<Arc<str>>,
    /// The source tensors whose elements this instruction's value has, in row-major order, rounding aside.
    pub equals: BTreeSet<Arc<str>>,
}

/// Adds `more` to `names`. The smaller set is the one moved, so that folding a long chain does not copy its names at
/// each step.
pub(crate) fn absorb(names: &mut BTreeSet<Arc<str>>, mut more: BTreeSet<Arc<str>>) {
    if more.len() > names.len() {
        std::mem::swap(names, &mut more);
    }
    names.extend(more);
}
