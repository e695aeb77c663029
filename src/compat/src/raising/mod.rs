//! Writes the IR in MIGraphX's operators: the reverse of lowering.

mod raiser;
mod spelling;

use std::collections::HashMap;

use migraphx_ir::op::{PadMode, custom_operator};
use migraphx_ir::{Class, Module, Op, Result, error};

use self::raiser::Raiser;
use crate::editing::{add, check};
use crate::ops::macros;
use crate::shapes::ScalarShapes;
use crate::source::{Operator, SourceInstruction, SourceProgram};
use crate::value::Operation;

/// Whether an operator of MIGraphX's that has the name of `op` can mean the same.
fn has_same_meaning(op: &Op) -> bool {
    let wraps = matches!(op, Op::Pad(pad) if pad.mode == PadMode::Wrap);
    !wraps && op.class() != Class::Control && !op.has_symbols() && custom_operator(op.name()).is_none()
}

/// `module` instruction for instruction, if MIGraphX has each of its operators.
fn one_to_one(module: &Module) -> Option<SourceProgram> {
    if !module
        .iter()
        .all(|(_, instruction)| has_same_meaning(&instruction.op) && instruction.shape.is_fixed())
    {
        return None;
    }
    let mut source = SourceProgram { base: None, ..SourceProgram::of(module) };
    check(&mut source).ok()?;
    // MIGraphX has no rank 0, so an operator of the same name may give a scalar another shape.
    let mut pairs = source.instructions.iter().zip(module.iter());
    let agrees =
        pairs.all(|(instruction, (_, own))| instruction.shape.to_ir().standard() == own.shape.standard());
    agrees.then_some(source)
}

/// `module` in a form that MIGraphX itself can load, if there is one that gives the same values to the bit.
pub fn raise_exactly(module: &Module) -> Option<SourceProgram> {
    let mut module = module.clone();
    spelling::spell(&mut module, false).ok()?;
    one_to_one(&module)
}

/// `module` as instructions that builder calls can add. Results may be rounded differently, and casts saturate.
pub fn raise(module: &Module) -> Result<SourceProgram> {
    let mut module = module.clone();
    spelling::spell(&mut module, true)?;
    if let Some(source) = one_to_one(&module) {
        return Ok(source);
    }
    let mut source = SourceProgram::default();
    let mut raiser = Raiser::new(&mut source, 0, None);
    let parameters = raiser.parameters(&module)?;
    let results = raiser.inline(&module, &parameters)?;
    raiser.add(Operator::Return, &results, Vec::new())?;
    Ok(source)
}

/// As [`add`], but the operator of `instruction` may name a macro. Gives the results. All that is added gets the debug
/// symbols of `instruction`.
pub fn add_macro(
    source: &mut SourceProgram,
    module: usize,
    before: Option<usize>,
    instruction: SourceInstruction,
) -> Result<Vec<usize>> {
    let Operator::Apply(given) = &instruction.operator else {
        return Err(error!(Internal, "a macro needs a name"));
    };
    let expanded = macros::expand(source, given, &instruction).map_err(|error| error.context(&given.name))?;
    let Some((mut scratch, macros::Expansion { values, operation })) = expanded else {
        return Ok(vec![add(source, module, before, instruction)?]);
    };
    scratch.add_return(&values)?;
    scratch.remove_dead_code();
    spelling::spell(&mut scratch, true)?;
    let by_name: HashMap<String, usize> =
        instruction.inputs.iter().map(|&input| (input.to_string(), input)).collect();
    let inputs: Option<Vec<usize>> =
        scratch.parameters().map(|(_, parameter)| by_name.get(&parameter.name).copied()).collect();
    let inputs = inputs.ok_or_else(|| error!(Invalid, "{}: needs tensors, not a tuple", given.name))?;

    let count = source.instructions.len();
    let mut raiser = Raiser::new(source, module, before);
    raiser.symbols = instruction.provenance.symbols.clone();
    let mut add_all = |operation: Option<Operation>| {
        let results = raiser.inline(&scratch, &inputs)?;
        match operation {
            Some(operation) => Ok(vec![raiser.add(Operator::Apply(operation), &results, Vec::new())?]),
            None => Ok(results),
        }
    };
    let results = add_all(operation);
    if results.is_err() {
        source.modules[module].order.retain(|&added| added < count);
        source.instructions.truncate(count);
    }
    results
}
