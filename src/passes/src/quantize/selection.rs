//! Which instructions are quantized, and which are left in float.

use std::collections::{HashMap, HashSet};

use migraphx_ir::op::sum_type;
use migraphx_ir::{Binary, Class, DType, InsId, Instruction, Module, Op, Result, Unary};

/// What to quantize.
#[derive(Clone, Copy, Debug, Default)]
pub struct Selection<'a> {
    /// Operator names. An empty list, like one that holds `"all"`, means every operator.
    pub operators: &'a [&'a str],
    /// The [marked](mark_layer) layers, whose instructions stay as they are.
    pub kept_layers: &'a [String],
}

impl Selection<'_> {
    pub(super) fn lists(&self, op: &Op) -> bool {
        let multiplies_matrices = matches!(op, Op::Attention(_) | Op::CachedAttention(_) | Op::BlockDot(_));
        let names =
            |&name: &&str| name == "all" || name == op.name() || (name == "dot" && multiplies_matrices);
        self.operators.is_empty() || self.operators.iter().any(names)
    }

    /// The instructions of the kept layers, and those before them that are fused into the same kernels.
    ///
    /// `verify` sees only whole kernels, and names each by its last layer. So the name that it blames may be that of an
    /// activation, while the error comes from the product before it.
    pub(super) fn kept(&self, module: &Module) -> HashSet<InsId> {
        let mut kept = HashSet::new();
        // Those that a kernel computes after its product, if it has one.
        let mut epilogues = HashSet::new();
        for id in module.ids().collect::<Vec<_>>().into_iter().rev() {
            let Instruction { op, provenance, users, .. } = &module[id];
            let is_named = self.kept_layers.iter().any(|name| provenance.symbols.contains(name.as_str()));
            let is_fusable = is_elementwise(op) || matches!(op.class(), Class::Contraction | Class::Reduce);
            let feeds_epilogue = !users.is_empty() && users.iter().all(|user| epilogues.contains(&user));
            if is_named || (is_fusable && feeds_epilogue) {
                kept.insert(id);
                if is_elementwise(op) {
                    epilogues.insert(id);
                }
            }
        }
        kept
    }

    /// The kept layers, and what reads them up to the next product or normalisation, that included. A value
    /// too large for half would otherwise overflow in its reader.
    pub(super) fn kept_with_readers(&self, module: &Module) -> HashSet<InsId> {
        let named = self.kept(module);
        let (mut kept, mut unbounded) = (HashSet::new(), HashSet::new());
        for (id, instruction) in module.iter().filter(|(id, _)| module.as_literal(*id).is_none()) {
            let is_named = named.contains(&id);
            if is_named || instruction.inputs.iter().any(|input| unbounded.contains(input)) {
                kept.insert(id);
                let is_product = matches!(instruction.op.class(), Class::Contraction | Class::Attention);
                let is_float = instruction.shape.dtype().is_float();
                if is_float && !normalises(module, id) && (is_named || !is_product) {
                    unbounded.insert(id);
                }
            }
        }
        kept
    }
}

/// The selected products of floats. Depthwise convolutions gain no speed and lose much accuracy.
pub(super) fn products(module: &Module, selection: Selection) -> Vec<InsId> {
    let kept = selection.kept(module);
    let qualifies = |&id: &InsId| {
        let instruction = &module[id];
        let is_product = match &instruction.op {
            Op::Dot(_) => true,
            Op::Convolution(op) => op.group == 1 || !module[instruction.inputs[1]].shape.dims()[1].is(1),
            _ => false,
        };
        is_product
            && matches!(instruction.shape.dtype(), DType::F32 | DType::F16 | DType::BF16)
            && instruction.inputs.iter().all(|&x| !module[x].shape.elements().is(0))
            && selection.lists(&instruction.op)
            && !kept.contains(&id)
    };
    module.ids().filter(qualifies).collect()
}

/// Gives the instructions of the source node `name`, or of the node that makes the tensor `name`, that name as
/// a debug symbol, which unlike a tensor's name survives every rewrite. Says whether there are any.
pub fn mark_layer(module: &mut Module, name: &str) -> Result<bool> {
    let mut found = module.iter().any(|(_, instruction)| instruction.provenance.symbols.contains(name));
    let mut pending: Vec<InsId> =
        module.ids().filter(|&id| module[id].provenance.equals.contains(name)).collect();
    while let Some(id) = pending.pop() {
        found = true;
        module.add_debug_symbol(id, name.into());
        // What has no tensor name of its own is a step inside the same node.
        pending.extend(module[id].inputs.iter().filter(|&&input| {
            let Instruction { op, provenance, .. } = &module[input];
            op.class() != Class::Builtin && provenance.equals.is_empty() && !provenance.symbols.contains(name)
        }));
    }
    module.edit_bodies(|body| mark_layer(body, name).map(|inside| found |= inside))?;
    Ok(found)
}

/// Whether the result of `id` is small however large its input is.
pub(super) fn normalises(module: &Module, id: InsId) -> bool {
    let reads = |function: Unary| {
        module[id]
            .inputs
            .iter()
            .any(|&x| module[crate::matching::behind_broadcasts(module, x)].op == function.into())
    };
    match module[id].op {
        Op::LayerNorm(_) | Op::Softmax(_) | Op::Unary(Unary::Sigmoid | Unary::Tanh) => true,
        Op::Binary(Binary::Mul) => reads(Unary::Rsqrt),
        Op::Binary(Binary::Div) => reads(Unary::Sqrt),
        _ => false,
    }
}

fn is_elementwise(op: &Op) -> bool {
    matches!(op.class(), Class::Pointwise | Class::View) || matches!(op, Op::Reshape(_))
}

/// The instructions that scale floats to 8-bit values, or sums of those back. Neither the sums nor the scales
/// fit half.
pub(super) fn scaling_of_quantized_values(module: &Module) -> HashSet<InsId> {
    let (mut kept, mut scales) = (HashSet::new(), Vec::new());
    // For each sum on its way back to floats: whether a scale has been applied.
    let mut sums: HashMap<InsId, bool> = HashMap::new();
    for (id, Instruction { op, inputs, shape, .. }) in module.iter() {
        let (sum, is_product) = (inputs.iter().find_map(|x| sums.get(x).copied()), *op == Binary::Mul.into());
        if matches!(op, Op::QuantDot(_) | Op::QuantConvolution(_)) {
            sums.insert(id, false);
        } else if is_elementwise(op) && sum.is_some_and(|is_scaled| is_product || !is_scaled) {
            sums.insert(id, is_product);
            scales.extend(inputs.iter().filter(|x| !sums.contains_key(x)));
        } else if matches!(op, Op::Cast(_)) && sum_type(shape.dtype()).is_some() {
            let mut step = inputs[0];
            while matches!(
                module[step].op,
                Op::Binary(Binary::Add | Binary::Min | Binary::Max)
                    | Op::Unary(Unary::Nearbyint)
                    | Op::Clip(_)
            ) {
                kept.insert(step);
                step = module[step].inputs[0];
            }
            if matches!(module[step].op, Op::Binary(Binary::Mul | Binary::Div)) {
                kept.insert(step);
                scales.push(module[step].inputs[1]);
            }
        }
    }
    while let Some(id) = scales.pop() {
        if is_elementwise(&module[id].op) && kept.insert(id) {
            scales.extend(&module[id].inputs);
        }
    }
    kept.extend(sums.into_keys());
    kept
}
