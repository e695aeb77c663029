//! Common-subexpression elimination.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use migraphx_ir::{InsId, Instruction, Module, Op};

use crate::matching::behind_broadcasts;

/// The inputs, with those that commute in order.
fn operands(instruction: &Instruction) -> impl Iterator<Item = InsId> + '_ {
    let inputs = &instruction.inputs;
    let swapped = matches!(instruction.op, Op::Binary(op) if op.commutes()) && inputs[1] < inputs[0];
    (0..inputs.len()).map(move |position| inputs[position ^ usize::from(swapped)])
}

fn are_equivalent(a: &Instruction, b: &Instruction) -> bool {
    a.op == b.op && operands(a).eq(operands(b)) && a.shape == b.shape
}

/// Equivalent instructions have equal digests. An instruction that must not be merged has none.
fn digest(instruction: &Instruction) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    match &instruction.op {
        op if !op.is_pure() => return None,
        Op::Literal(literal) => {
            match literal.compared_bytes() {
                Some(bytes) => bytes.hash(&mut hasher),
                None => literal.host()?.as_ptr().hash(&mut hasher),
            }
            literal.shape().dims().hash(&mut hasher);
        }
        op => op.to_string().hash(&mut hasher),
    }
    for input in operands(instruction) {
        input.hash(&mut hasher);
    }
    Some(hasher.finish())
}

/// Replaces each instruction by an earlier one that computes the same.
pub(crate) fn eliminate_common_subexpressions(module: &mut Module) {
    let ids: Vec<InsId> = module.ids().collect();
    // Flat tables: a key and a list on the heap for each instruction would take most of the pass's time.
    let mut latest: HashMap<u64, InsId> = HashMap::with_capacity(ids.len());
    let mut earlier: Vec<Option<InsId>> = vec![None; module.id_limit()];
    for id in ids {
        if !module.contains(id) {
            continue;
        }
        let Some(digest) = digest(&module[id]) else { continue };
        let equivalent = std::iter::successors(latest.get(&digest).copied(), |other| earlier[other.index()])
            .find(|&other| module.contains(other) && are_equivalent(&module[other], &module[id]));
        // A constant that many layers share would carry all their symbols into whichever kernel absorbs it last.
        if equivalent.is_some() && module.as_literal(behind_broadcasts(module, id)).is_some() {
            module.leave_symbols_to_users(id);
        }
        if !matches!(module.rewrite(id, |_| Ok(equivalent)), Ok(Some(_))) {
            earlier[id.index()] = latest.insert(digest, id);
        }
    }
}
