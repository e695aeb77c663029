//! Finds the depthwise convolutions that can run together with their neighbours.

use migraphx_cpu_kernels::{ConvolutionChain, Cpus};
use migraphx_ir::{Class, InsId, Module, Op};

use crate::lower::Lowered;

/// The most convolutions in a chain.
pub(crate) const LONGEST: usize = 3;

/// Each depthwise convolution with the convolution before it, the one after it, or both. They run one after another,
/// and only the next reads each result but the last. Sizes play no part, so this holds for every plan of a segment.
pub(crate) fn candidates(module: &Module) -> Vec<Vec<InsId>> {
    let mut readers = vec![0; module.id_limit()];
    for input in module.iter().flat_map(|(_, instruction)| &instruction.inputs) {
        readers[input.index()] += 1;
    }
    let is_convolution = |id: InsId| matches!(module[id].op, Op::FusedConvolution(_));
    let is_depthwise = |id: InsId| match &module[id].op {
        Op::FusedConvolution(fused) => {
            fused.convolution.group > 1 && module[module[id].inputs[1]].shape.dims()[1].is(1)
        }
        _ => false,
    };
    let feeds = |&a: &InsId, &b: &InsId| {
        is_convolution(a) && is_convolution(b) && module[b].inputs[0] == a && readers[a.index()] == 1
    };
    let working: Vec<InsId> =
        module.ids().filter(|&id| !matches!(module[id].op.class(), Class::Builtin | Class::View)).collect();
    let mut chains = Vec::new();
    for mut run in working.chunk_by(feeds) {
        while let Some(depthwise) = run.iter().position(|&id| is_depthwise(id)) {
            // A convolution between two depthwise ones goes with the one that it feeds, as in a separable network.
            let feeds_depthwise = run.get(depthwise + 2).is_some_and(|&id| is_depthwise(id));
            let (before, rest) = run.split_at(run.len().min(depthwise + 2 - usize::from(feeds_depthwise)));
            chains.push(before[depthwise.saturating_sub(1)..].to_vec());
            run = rest;
        }
    }
    chains.retain(|chain| chain.len() > 1);
    chains
}

/// The one kernel for a candidate, if that pays at these sizes.
pub(crate) fn plan(cpus: Cpus, members: &[InsId], lowered: &[Option<Lowered>]) -> Option<ConvolutionChain> {
    let layers = members.iter().map(|id| lowered[id.index()].as_ref()?.convolution.as_deref());
    ConvolutionChain::new(cpus, &layers.collect::<Option<Vec<_>>>()?)
}
