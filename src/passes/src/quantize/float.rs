//! Makes a float program compute in half or bfloat16.

use std::collections::{HashMap, HashSet};

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use migraphx_ir::op::{Cast, Convert};
use migraphx_ir::{
    Builder, Class, DType, Element, InsId, Module, Op, Result, Rewriter, Shape, Tensor, ensure,
};

use super::Selection;
use super::boxes::box_processing;
use super::range::out_of_range;
use super::selection::scaling_of_quantized_values;
use crate::context::Context;
use crate::driver::Driver;
use crate::matching::host_literal;
use crate::pipeline::{simplify, simplify_for_quantizing};

/// Makes the selected operators compute in `narrow`.
///
/// Parameters and results keep their types, and so does what reads a constant that `narrow` cannot hold.
pub fn quantize_float(
    module: &mut Module,
    narrow: DType,
    selection: Selection,
    context: &Context,
) -> Result<()> {
    ensure!(matches!(narrow, DType::F16 | DType::BF16), "cannot quantize floats to {narrow}");
    module.edit_bodies(|body| quantize_float(body, narrow, selection, context))?;
    // Recognition must see the model's own arithmetic, and weights must be scaled before they are rounded.
    simplify_for_quantizing(module, context)?;
    Driver::new(module, context).pass("quantize", |module| {
        let mut exact = needing_all_digits(module);
        exact.extend(scaling_of_quantized_values(module));
        exact.extend(selection.kept_with_readers(module));
        exact.extend(out_of_range(module, narrow));
        let mut weights = NarrowedWeights::default();
        for id in module.ids().collect::<Vec<_>>() {
            if module.contains(id) && !exact.contains(&id) && selection.lists(&module[id].op) {
                narrow_instruction(module, id, narrow, &mut weights)?;
            }
        }
        Ok(())
    })?;
    simplify(module, context)
}

fn is_wide(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64)
}

/// The float instructions that work only on converted integers, boxes and constants: positions, sizes and masks.
/// Half has too few digits for those, and they cost little.
///
/// With fixed sizes most of them have been folded in float, and sizes that vary must give the same values.
fn needing_all_digits(module: &Module) -> HashSet<InsId> {
    let (mut exact, mut constant, boxes) = (HashSet::new(), HashSet::new(), box_processing(module));
    // The product of 8-bit values that each value comes from. What joins two is narrowed, since one waits in memory.
    let mut products: HashMap<InsId, InsId> = HashMap::new();
    for (id, instruction) in module.iter() {
        let is_float = |input: &&InsId| module[**input].shape.dtype().is_float();
        let floats: Vec<&InsId> = instruction.inputs.iter().filter(is_float).collect();
        let class = instruction.op.class();
        if module.as_literal(id).is_some()
            || (class == Class::View && constant.contains(&instruction.inputs[0]))
        {
            constant.insert(id);
            continue;
        }
        let is_outer_product = matches!(instruction.op, Op::Dot(_))
            && module[instruction.inputs[0]].shape.dims().last().is_some_and(|depth| depth.is(1));
        let sources =
            HashSet::<InsId>::from_iter(instruction.inputs.iter().filter_map(|x| products.get(x).copied()));
        let is_exact = match instruction.op {
            _ if boxes.contains(&id) => true,
            _ if sources.len() > 1 => false,
            Op::Cast(_) | Op::Convert(_) if floats.is_empty() => true,
            _ if matches!(class, Class::Contraction | Class::Attention) && !is_outer_product => false,
            _ => {
                // With indices it is a lookup, whose table is a weight like any other.
                let awaits_sizes = !floats.is_empty()
                    && !instruction.shape.is_fixed()
                    && instruction.inputs.iter().all(|input| is_float(&input) && constant.contains(input));
                (awaits_sizes || floats.iter().any(|input| exact.contains(*input)))
                    && floats.iter().all(|input| exact.contains(*input) || constant.contains(*input))
            }
        };
        if is_exact {
            exact.insert(id);
        }
        if matches!(instruction.op, Op::QuantDot(_) | Op::QuantConvolution(_)) {
            products.insert(id, id);
        } else if matches!(class, Class::Pointwise | Class::View)
            && instruction.shape.dtype().size() > 1
            && sources.len() == 1
        {
            products.extend(sources.into_iter().map(|product| (id, product)));
        }
    }
    // A view of a constant is narrowed for each reader that wants it so, since others may not.
    exact.extend(constant);
    exact
}

fn narrow_instruction(
    module: &mut Module,
    id: InsId,
    narrow: DType,
    weights: &mut NarrowedWeights,
) -> Result<()> {
    let (op, inputs, dtype) = (module[id].op.clone(), module[id].inputs.clone(), module.dtype_of(id));
    if matches!(op, Op::CachedAttention(_)) {
        return narrow_members(module, id, narrow, weights);
    }
    let keeps_types = op.class() == Class::Builtin || op.has_fixed_types() || module[id].shape.is_tuple();
    // A spectrum spans a wider range than half has.
    let keeps_types = keeps_types || matches!(op, Op::Dft(_));
    if keeps_types || !inputs.iter().any(|&input| is_wide(module.dtype_of(input))) {
        return Ok(());
    }
    let (equals, mut narrowed) = (module[id].provenance.equals.clone(), id);
    module.rewrite(id, |rw| {
        let mut inputs = inputs;
        // Half would move a region's corners by up to a pixel.
        let narrowed_inputs = if matches!(op, Op::RoiAlign(_)) { 1 } else { inputs.len() };
        for input in &mut inputs[..narrowed_inputs] {
            *input = narrow_operand(rw, *input, narrow, weights)?;
        }
        narrowed = rw.add(op, &inputs)?;
        rw.cast(narrowed, dtype).map(Some)
    })?;
    // The widening cast usually goes, and the narrow value is the same tensor but for rounding.
    for name in equals {
        module.add_source_value(narrowed, name);
    }
    Ok(())
}

/// As [`narrow_instruction`], for an instruction whose inputs and whose tuple's members have one float type.
fn narrow_members(
    module: &mut Module,
    id: InsId,
    narrow: DType,
    weights: &mut NarrowedWeights,
) -> Result<()> {
    let mut members: Vec<InsId> = module[id].users.iter().collect();
    members.sort_by_key(|&member| module.sequence(member));
    let Some(&first) = members.first().filter(|&&first| is_wide(module.dtype_of(first))) else {
        return Ok(());
    };
    module.rewrite(first, |rw| {
        let operands = rw[id].inputs.clone().into_iter();
        let inputs =
            operands.map(|input| narrow_operand(rw, input, narrow, weights)).collect::<Result<Vec<_>>>()?;
        let narrowed = rw.add(rw[id].op.clone(), &inputs)?;
        let widened = |rw: &mut Rewriter, member: InsId| {
            rw.add(rw[member].op.clone(), &[narrowed]).and_then(|value| rw.cast(value, rw.dtype_of(member)))
        };
        for &member in &members[1..] {
            let value = widened(rw, member)?;
            rw.also_replace(member, value);
        }
        widened(rw, first).map(Some)
    })?;
    Ok(())
}

fn narrow_operand(
    rw: &mut Rewriter,
    x: InsId,
    narrow: DType,
    weights: &mut NarrowedWeights,
) -> Result<InsId> {
    if !is_wide(rw.dtype_of(x)) {
        return Ok(x);
    }
    if matches!(rw[x].op, Op::Cast(Cast { .. })) && rw.dtype_of(rw[x].inputs[0]) == narrow {
        return Ok(rw[x].inputs[0]);
    }
    let (mut source, mut views) = (x, Vec::new());
    while let (Class::View, &[viewed]) = (rw[source].op.class(), &rw[source].inputs[..]) {
        views.push(rw[source].op.clone());
        source = viewed;
    }
    let spreads = |view: &Op| matches!(view, Op::Broadcast(_) | Op::Multibroadcast(_));
    let narrowed = match host_literal(rw, source).filter(|tensor| is_wide(tensor.dtype())) {
        Some(tensor) if tensor.dtype() == DType::F32 => {
            weights.narrow(tensor, narrow).and_then(|narrowed| rw.literal(narrowed))?
        }
        Some(_) => rw.add(Convert { target_type: narrow }, &[source])?,
        None if views.iter().all(spreads) => {
            // Fusion may leave only the narrow value, which verification can then still compare.
            let narrowed = rw.add(Convert { target_type: narrow }, &[source])?;
            for name in rw[source].provenance.equals.clone() {
                rw.add_source_value(narrowed, name);
            }
            narrowed
        }
        None => return rw.add(Convert { target_type: narrow }, &[x]),
    };
    views.into_iter().rev().try_fold(narrowed, |viewed, view| rw.add(view, &[viewed]))
}

/// Narrowed storage by the address and length of the original, so that tied weights stay tied.
///
/// The originals are all older than the pass, so an address cannot come to mean another one.
#[derive(Default)]
struct NarrowedWeights(HashMap<(usize, usize), Tensor>);

impl NarrowedWeights {
    fn narrow(&mut self, tensor: &Tensor, narrow: DType) -> Result<Tensor> {
        let values = tensor.as_slice::<f32>()?;
        let key = (tensor.as_ptr().addr(), values.len());
        let storage = match self.0.get(&key) {
            Some(storage) => storage.clone(),
            None if narrow == DType::F16 => saturate::<f16>(values)?,
            None => saturate::<bf16>(values)?,
        };
        self.0.insert(key, storage.clone());
        storage.view(tensor.shape().with_dtype(narrow), 0)
    }
}

/// `values` rounded to `T`. Finite ones, such as mask values, stay finite.
fn saturate<T: Element>(values: &[f32]) -> Result<Tensor>
where
    [T]: HalfFloatSliceExt,
{
    const BLOCK: usize = 4096;
    let limit = T::DTYPE.max_finite() as f32;
    let mut narrowed = Tensor::zeros(Shape::of(T::DTYPE, &[values.len()]))?;
    let mut clamped = Vec::with_capacity(BLOCK);
    for (to, from) in narrowed.as_mut_slice::<T>()?.chunks_mut(BLOCK).zip(values.chunks(BLOCK)) {
        clamped.clear();
        clamped.extend(from.iter().map(|&x| if x.is_finite() { x.clamp(-limit, limit) } else { x }));
        to.convert_from_f32_slice(&clamped);
    }
    Ok(narrowed)
}
