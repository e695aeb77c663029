//! Constant folding.

use migraphx_ir::op::reshaped_view;
use migraphx_ir::{Builder, InsId, Instruction, Op, Rewriter, Tensor};

use super::algebra::skip_repeats;
use crate::constants::ConstantFolder;
use crate::driver::{Rule, rules};
use crate::matching::host_literal;

/// Working on broadcast constants at their own size comes first, so that folding does not expand them.
pub(crate) const RULES: &[Rule] = rules![
    skip_repeats: Pointwise,
    fold_view: View | Gather,
    fold_constant(folder): Pointwise | Reduce | Contraction | Attention | Window | Gather | Scan,
];

pub(crate) const VIEW_RULES: &[Rule] = rules![fold_view: View];

/// view(literal) => literal, sharing its memory
fn fold_view(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let instruction = &rw[root];
    let source = host_literal(rw, *instruction.inputs.first()?).filter(|_| instruction.shape.is_fixed())?;
    let view = match &instruction.op {
        Op::Reshape(_) => source.view(reshaped_view(source.shape(), instruction.shape.dims())?, 0),
        op if op.class() == migraphx_ir::Class::View && !op.has_symbols() => {
            migraphx_reference::evaluate(op, std::slice::from_ref(source))
        }
        _ => return None,
    };
    rw.literal(view.ok()?).ok()
}

/// op(literals…) => literal. An operator that fails is left to fail when it runs.
fn fold_constant(rw: &mut Rewriter, root: InsId, folder: &mut ConstantFolder) -> Option<InsId> {
    let Instruction { op, inputs, .. } = &rw[root];
    let operands: Vec<Tensor> =
        inputs.iter().map(|&id| host_literal(rw, id).cloned()).collect::<Option<_>>()?;
    if !op.is_pure() || op.has_symbols() {
        return None;
    }
    let value = folder.fold(rw, op, &operands)?;
    rw.literal(value).ok()
}
