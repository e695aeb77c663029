//! Constant folding.

use migraphx_ir::op::reshaped_view;
use migraphx_ir::{Builder, InsId, Op, Rewriter, Tensor};

use crate::algebra::skip_repeats;
use crate::driver::{Rule, rules};
use crate::matching::host_literal;

/// Working on broadcast constants at their own size comes first, so that folding does not spread them out.
pub(crate) const RULES: &[Rule] = rules![
    skip_repeats: Pointwise,
    fold_view: View | Gather,
    fold_constant: Pointwise | Reduce | Contraction | Attention | Window | Gather | Scan,
];

pub(crate) const VIEW_RULES: &[Rule] = rules![fold_view: View];

/// A result may be this much larger than its operands; beyond that, computing it each run saves memory.
const GROWTH: usize = 8;
const ALWAYS_FOLDED_BYTES: usize = 16 << 20;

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
fn fold_constant(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let instruction = Some(&rw[root]).filter(|instruction| instruction.op.is_pure())?;
    let operands: Vec<Tensor> =
        instruction.inputs.iter().map(|&id| host_literal(rw, id).cloned()).collect::<Option<_>>()?;
    let operand_bytes: usize = operands.iter().filter_map(|operand| operand.shape().bytes().ok()).sum();
    if instruction.shape.bytes().ok()? > ALWAYS_FOLDED_BYTES + GROWTH * operand_bytes
        || instruction.op.has_symbols()
    {
        return None;
    }
    let value = migraphx_reference::evaluate(&instruction.op, &operands).ok()?;
    if crate::switches::SWITCHES.trace_folding {
        migraphx_env::trace(format_args!("Constant replace: {} -> {}", instruction.op, instruction.shape));
    }
    rw.literal(value).ok()
}
