//! Computes the logits of each sequence's last token alone.

use migraphx_ir::op::{LayerNorm, Slice};
use migraphx_ir::{Builder, Class, Dim, InsId, Module, Op, Result};

/// How many operators may lie between the last norm and the logits.
const DEPTH: usize = 16;

/// [B, V] for the `logits` [B, S, V] of `module`, which has no return.
pub(super) fn last_logits(module: &mut Module, logits: InsId) -> Result<InsId> {
    match module.dims_of(logits).as_slice() {
        [batch, tokens, _] => {
            LastRows { module, batch: batch.clone(), tokens: tokens.clone() }.of(logits, DEPTH)
        }
        _ => Ok(logits),
    }
}

/// Rebuilds values that have a row for each token, with only each sequence's last.
struct LastRows<'m> {
    module: &'m mut Module,
    batch: Dim,
    tokens: Dim,
}

impl LastRows<'_> {
    /// Operators that treat each row alone are applied to the last rows of their inputs, back to the first norm.
    fn of(&mut self, id: InsId, depth: usize) -> Result<InsId> {
        let (op, mut inputs) = (self.module[id].op.clone(), self.module[id].inputs.clone());
        let keeps_width =
            |input: InsId| self.module[input].shape.dims().last() == self.module[id].shape.dims().last();
        let has_weights = || inputs[1..].iter().all(|&input| self.module.as_literal(input).is_some());
        let rebuilt = match &op {
            _ if depth == 0 || self.module[id].users.len() > 1 => return self.sliced(id),
            Op::Reshape(_) if keeps_width(inputs[0]) => return self.of(inputs[0], depth - 1),
            Op::LayerNorm(norm)
                if op.reduced_axes(self.module.rank_of(id)) == Some(vec![self.module.rank_of(id) - 1]) =>
            {
                inputs[0] = self.sliced(inputs[0])?;
                self.module.add(LayerNorm { axes: vec![1], ..norm.clone() }, &inputs)?
            }
            Op::Dot(_) | Op::BlockDot(_) if self.module.rank_of(id) == 2 && has_weights() => {
                inputs[0] = self.of(inputs[0], depth - 1)?;
                self.module.add(op, &inputs)?
            }
            Op::Unary(_) | Op::Binary(_) | Op::Cast(_) | Op::Convert(_) if op.class() == Class::Pointwise => {
                for input in &mut inputs {
                    *input = self.of(*input, depth - 1)?;
                }
                self.module.add(op, &inputs)?
            }
            _ => return self.sliced(id),
        };
        let provenance = self.module[id].provenance.symbols.clone();
        provenance.iter().for_each(|symbol| self.module.add_debug_symbol(rebuilt, symbol.clone()));
        Ok(rebuilt)
    }

    fn sliced(&mut self, id: InsId) -> Result<InsId> {
        let width = self.module.dims_of(id).pop().unwrap_or(Dim::ONE);
        let rows = self.module.reshape(id, &[self.batch.clone(), self.tokens.clone(), width.clone()])?;
        let last = self.module.add(Slice::of_axis(1, &self.tokens - 1, &self.tokens), &[rows])?;
        self.module.reshape(last, &[self.batch.clone(), width])
    }
}
