//! Attention over a key/value cache. With few queries one kernel does it all; otherwise the caches are written first.

use migraphx_ir::Layout;
use migraphx_ir::op::{CachedAttention, CachedAttentionInputs};

use super::{Heads, Named, flash};
use crate::source::{Pointer, template};
use crate::{Architecture, Operand, Problem, Slot, Solution};

const THREADS: usize = 256;

/// The operands of `problem` under their names. The caches that it gives are k and v.
fn operands(problem: &Problem, op: &CachedAttention) -> Vec<Named> {
    let input = |name, at: usize| Named { name, operand: problem.inputs[at].clone(), slot: Slot::Input(at) };
    // An input whose axes are those of `picked`, with one of length 1 for each `None`.
    let viewed = |name, at: usize, picked: [Option<usize>; 4]| {
        let Layout { lens, strides } = &problem.inputs[at].layout;
        let mut named = input(name, at);
        named.operand.layout = Layout {
            lens: picked.iter().map(|axis| axis.map_or(1, |axis| lens[axis])).collect(),
            strides: picked.iter().map(|axis| axis.map_or(0, |axis| strides[axis])).collect(),
        };
        named
    };
    let cache = |name, at: usize| Named {
        name,
        operand: problem.further_outputs[at].clone(),
        slot: Slot::FurtherOutput(at),
    };
    let result = Operand { layout: problem.output.layout.permuted(&[0, 2, 1, 3]), ..problem.output };
    let mut operands = vec![
        input("q", 0),
        cache("k", 0),
        cache("v", 1),
        Named { name: "out", operand: result, slot: Slot::Output },
        input("new_k", 1),
        input("new_v", 2),
        input("past_k", CachedAttention::PAST),
        input("past_v", CachedAttention::PAST + 1),
        viewed("positions", CachedAttention::POSITIONS, [Some(0), None, None, Some(1)]),
    ];
    let CachedAttentionInputs { angles, sinks, bias, mask } =
        op.optional_inputs(problem.inputs.iter().map(|input| input.dtype));
    for (name, at) in ["cosines", "sines"].into_iter().zip(angles.into_iter().flat_map(|at| at..at + 2)) {
        operands.push(viewed(name, at, [Some(0), None, Some(1), Some(3)]));
    }
    if let Some(at) = sinks {
        let mut sinks = viewed("sinks", at, [None, Some(0), None, None]);
        sinks.operand.layout.lens[0] = problem.inputs[0].layout.lens[0];
        operands.push(sinks);
    }
    operands
        .extend([("bias", bias), ("mask", mask)].into_iter().filter_map(|(name, at)| Some(input(name, at?))));
    operands
}

/// There is one solution, because timing others would take positions that made-up inputs lack.
pub(crate) fn solve(
    problem: &Problem,
    op: &CachedAttention,
    architecture: &Architecture,
) -> Option<Solution> {
    let mut heads = Heads::new(problem, architecture, op.scoring(), Some(op), operands(problem, op))?;
    if heads.queries > 0 && heads.can_split_keys() {
        return heads.split_keys();
    }
    let (width, widest) = (heads.run_width(), heads.depth.max(heads.value_depth));
    let mut source = heads.writing_source(
        "append_to_cache",
        THREADS,
        Pointer::new("rotated_q", "In", Slot::Workspace(0)),
    )?;
    source.line(template!("attention/append.cu"));
    let runs = heads.count * heads.queries.max(heads.keys / heads.group()) * widest / width;
    let append =
        source.launch(runs.div_ceil(THREADS).clamp(1, 16 * architecture.multiprocessors), THREADS, 0)?;
    if heads.queries == 0 {
        return Some(Solution::single("append_to_cache", append));
    }

    let mut workspace = 0;
    if op.rotary {
        let Named { operand, slot, .. } = &mut heads.operands[0];
        let dense = Operand::new(operand.dtype, Layout::row_major(&operand.layout.lens));
        (*operand, *slot) = (Operand { varying: operand.varying, ..dense }, Slot::Workspace(0));
        workspace = operand.layout.elements() * operand.dtype.size();
    }
    let only_for_writing = ["new_k", "new_v", "past_k", "past_v", "cosines", "sines"];
    heads.operands.retain(|named| !only_for_writing.contains(&named.name));
    let kernel = heads.tiled_kernels().first().copied().unwrap_or(flash::Kernel::Plain);
    let mut source = heads.source("repair_attention", "", &[])?;
    source.sizes(&[("THREADS", THREADS), ("WIDTH", width)]);
    source.line(template!("attention/recompute.cuh"));
    source.line(template!("attention/repair.cu"));
    let repair = source.launch(
        (heads.count * heads.queries * heads.value_depth / width).div_ceil(THREADS),
        THREADS,
        0,
    )?;
    Some(Solution {
        label: kernel.label(),
        launches: vec![append, heads.tiled(kernel)?, repair],
        workspace,
        ..Solution::default()
    })
}
