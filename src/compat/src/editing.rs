//! Adding instructions to a source program. Each is checked, and gets its shape, at once.

use migraphx_ir::{Result, Shape, ensure, error};

use crate::ops::{extension, lowering, operation};
use crate::source::{Operator, SourceInstruction, SourceProgram};

/// Completes the operator of `instruction`, and infers its shape.
fn complete(source: &SourceProgram, instruction: &mut SourceInstruction) -> Result<()> {
    match &mut instruction.operator {
        Operator::Parameter(_) | Operator::Literal(_) => instruction.shape.check()?,
        Operator::Return => {
            let mut shapes: Vec<Shape> =
                instruction.inputs.iter().map(|&input| source.instructions[input].shape.clone()).collect();
            instruction.shape = if shapes.len() == 1 { shapes.remove(0) } else { Shape::tuple(shapes) };
        }
        Operator::Apply(given) => {
            *given = operation(&given.name, &given.attributes)?;
            instruction.shape = lowering::infer(source, instruction)
                .map_err(|error| error.context(instruction.operator.name()))?;
        }
    }
    Ok(())
}

/// Which values another module may read depends on the instruction that runs it, so
// [`lower`](crate::lower) checks those.
fn check_inputs(
    source: &SourceProgram,
    module: usize,
    SourceInstruction { inputs, .. }: &SourceInstruction,
) -> Result<()> {
    ensure!(
        inputs.iter().all(|&input| source.instructions[input].operator != Operator::Return),
        "a return has no value"
    );
    for other in source.modules[1..].iter().filter(|_| module == 0) {
        let name = &other.name;
        ensure!(
            inputs.iter().all(|input| !other.order.contains(input)),
            "the main module cannot read an instruction of module {name}"
        );
    }
    Ok(())
}

/// Checks `instruction` and adds it to `module`: a parameter or a literal at the front, anything else in front of the
/// instruction `before`, or else at the end but before a return. Gives its index.
pub fn add(
    source: &mut SourceProgram,
    module: usize,
    before: Option<usize>,
    mut instruction: SourceInstruction,
) -> Result<usize> {
    let is_body =
        |module: &usize| source.base.as_ref().is_some_and(|base| (1..base.modules).contains(module));
    ensure!(
        !instruction.modules.iter().chain([&module]).any(is_body),
        "the bodies of an imported model cannot be edited or reused"
    );
    let (index, name) = (source.instructions.len(), &source.modules[module].name);
    let has_return = source.return_of(module).is_some();
    ensure!(instruction.operator != Operator::Return || !has_return, "module {name} has a return already");
    ensure!(
        !source.reached_from(instruction.modules.iter().copied()).contains(&module),
        "module {name} would run itself"
    );
    check_inputs(source, module, &instruction)?;
    if let Operator::Parameter(name) = &instruction.operator {
        ensure!(
            source.parameters(module).all(|(_, other)| other != name),
            "parameter {name} is declared twice"
        );
    }
    let order = &source.modules[module].order;
    let place = match before {
        None => order.len() - usize::from(has_return),
        Some(before) => order
            .iter()
            .rposition(|&other| other == before)
            .ok_or_else(|| error!(Invalid, "the place to insert at is not in module {name}"))?,
    };
    let is_source = matches!(instruction.operator, Operator::Parameter(_) | Operator::Literal(_));
    ensure!(
        is_source || order.range(place..).all(|later| !instruction.inputs.contains(later)),
        "an input comes after the place to insert at"
    );
    complete(source, &mut instruction)?;
    let source_module = &mut source.modules[module];
    if matches!(instruction.operator, Operator::Parameter(_)) {
        source_module.parameters.push(index);
    }
    source_module.order.insert(if is_source { 0 } else { place }, index);
    source.instructions.push(instruction);
    Ok(index)
}

/// Makes the inputs of the return `instruction` the results of `module`, whether or not it has a return. Gives the return's index.
pub fn replace_return(
    source: &mut SourceProgram,
    module: usize,
    mut instruction: SourceInstruction,
) -> Result<usize> {
    let Some(old) = source.return_of(module) else { return add(source, module, None, instruction) };
    check_inputs(source, module, &instruction)?;
    let is_run = source.instructions.iter().any(|other| other.modules.contains(&module));
    ensure!(
        !is_run,
        "an instruction runs module {}, so its results cannot change",
        source.modules[module].name
    );
    instruction.provenance.symbols.extend(source.instructions[old].provenance.symbols.iter().cloned());
    complete(source, &mut instruction)?;
    source.instructions[old] = instruction;
    Ok(old)
}

/// Checks every operator of a source program that was read from a file, and infers its shape.
pub fn check(source: &mut SourceProgram) -> Result<()> {
    for index in 0..source.instructions.len() {
        let mut instruction = source.instructions[index].clone();
        complete(source, &mut instruction).map_err(|error| error.context(&source.labels()[index]))?;
        source.instructions[index] = instruction;
    }
    Ok(())
}

impl SourceProgram {
    /// Whether MIGraphX itself has every operator, so that a file of its own versions can hold the program.
    pub fn is_portable(&self) -> bool {
        let is_extension =
            |instruction: &SourceInstruction| instruction.operator.name().starts_with(extension::PREFIX);
        self.base.is_none() && !self.instructions.iter().any(is_extension)
    }
}
