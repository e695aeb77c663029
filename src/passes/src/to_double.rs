//! Makes a module compute in double, for a reference that is more exact than the model itself.

use std::collections::HashMap;

use migraphx_ir::op::{Cast, Convert};
use migraphx_ir::{Binary, Builder, DType, InsId, Module, Op, Result, Rewriter, Unary};

use crate::context::Context;
use crate::driver::{Driver, Rule, rules};

const RULES: &[Rule] = rules![quantized_and_back: Pointwise];

fn converted(module: &Module, id: InsId) -> Option<InsId> {
    matches!(module[id].op, Op::Cast(_) | Op::Convert(_)).then(|| module[id].inputs[0])
}

/// float(int8(round(x) + zero)) => x + zero, and float(fp8(x)) => x
fn quantized_and_back(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (quantized, dtype) = (converted(rw, root)?, rw.dtype_of(root));
    let scaled =
        converted(rw, quantized).filter(|&scaled| dtype.is_float() && rw.dtype_of(scaled).is_float())?;
    let exact = match (rw.dtype_of(quantized), rw.args_of(scaled, Binary::Add)) {
        (narrow, _) if narrow.is_float() => (narrow.size() == 1).then_some(scaled)?,
        (_, Some([rounded, zero])) => {
            let [x] = rw.args_of(rounded, Unary::Nearbyint)?;
            rw.add(Binary::Add, &[x, zero]).ok()?
        }
        (_, None) => rw.args_of::<1>(scaled, Unary::Nearbyint)?[0],
    };
    rw.cast(exact, dtype).ok()
}

/// Makes every float computation double, and removes quantization that is undone at once. Parameters and results
/// keep their types.
pub fn widen_to_double(source: &mut Module, context: &Context) -> Result<()> {
    source.edit_bodies(|body| widen_to_double(body, context))?;
    Driver::new(source, context).apply("remove_quantization", &[RULES])?;
    let (mut module, mut copies) = (Module::new(source.name()), HashMap::<InsId, InsId>::new());
    for (id, parameter) in source.parameters() {
        copies.insert(id, module.add_parameter(&parameter.name, parameter.shape.clone())?);
    }
    if source.return_id().is_none() {
        source.rewrite_outputs(|_, _| Ok(None))?;
    }
    for (id, instruction) in source.iter() {
        let (op, keeps_types) = match &instruction.op {
            Op::Cast(Cast { target_type }) | Op::Convert(Convert { target_type })
                if target_type.is_float() =>
            {
                (Cast { target_type: DType::F64 }.into(), false)
            }
            Op::Cast(_) | Op::Convert(_) => (instruction.op.clone(), false),
            op => (op.clone(), op.has_fixed_types() || *op == Op::Return),
        };
        let operands = |module: &mut Module, keeps_types: bool| -> Result<Vec<InsId>> {
            let operand = |input: &InsId| {
                if keeps_types && source.dtype_of(*input).is_float() {
                    module.cast(copies[input], source.dtype_of(*input))
                } else {
                    Ok(copies[input])
                }
            };
            instruction.inputs.iter().map(operand).collect()
        };
        let mut copy = match copies.get(&id) {
            Some(&parameter) => parameter,
            None => {
                let inputs = operands(&mut module, keeps_types)?;
                // An operator may refuse doubles, as a product of fp8 factors does.
                module
                    .add_op(op.clone(), &inputs)
                    .or_else(|_| operands(&mut module, true).and_then(|inputs| module.add_op(op, &inputs)))?
            }
        };
        if instruction.op != Op::Return && module.dtype_of(copy).is_float() {
            copy = module.cast(copy, DType::F64)?;
        }
        module.add_provenance(copy, &instruction.provenance);
        copies.insert(id, copy);
    }
    *source = module;
    Ok(())
}
