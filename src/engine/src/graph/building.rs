//! Adding modules and instructions.

use std::collections::HashMap;
use std::sync::Arc;

use migraphx_compat::{
    self as compat, Operator, ScalarShapes, SourceInstruction, SourceModule, SourceProgram, Value,
};
use migraphx_ir::{self as ir, ensure, error};

use super::{Instruction, Operation};
use crate::program::State;
use crate::{Program, Result, Shape, Tensor};

/// What a new instruction does.
#[derive(Clone, Debug)]
pub enum Step {
    /// An operator, on inputs, with the modules of these names.
    Apply(Operation, Vec<Instruction>, Vec<String>),
    /// A copy of a host tensor.
    Literal(Tensor),
    /// A parameter.
    Parameter(String, Shape),
    /// A buffer for a custom operator.
    Allocation(Shape),
    /// The module's results.
    Return(Vec<Instruction>),
    /// The module's results, in place of any that it has.
    ReplaceReturn(Vec<Instruction>),
}

/// A new instruction.
#[derive(Clone, Debug)]
pub struct Addition {
    /// What it does.
    pub step: Step,
    /// The instruction to put it in front of, if not the return.
    pub before: Option<Instruction>,
    /// Its debug symbols.
    pub symbols: Vec<String>,
}

impl From<Step> for Addition {
    fn from(step: Step) -> Self {
        Self { step, before: None, symbols: Vec::new() }
    }
}

/// Adds the module `name`, unless it is there. Gives its index.
fn module_named(source: &mut SourceProgram, name: &str) -> usize {
    source.modules.iter().position(|module| module.name == name).unwrap_or_else(|| {
        source.modules.push(SourceModule { name: name.to_owned(), ..SourceModule::default() });
        source.modules.len() - 1
    })
}

impl Program {
    /// Lets `change` edit the source program, which it must leave as it was if it fails.
    pub(super) fn edit<T>(&mut self, change: impl FnOnce(&mut SourceProgram) -> Result<T>) -> Result<T> {
        self.check_uncompiled("change the instructions")?;
        ensure!(
            self.is_editable(),
            "cannot change the instructions: a result is a tuple, and passes have run"
        );
        // With no other reference to it left, the source program is not copied.
        let mut source = self.shown().clone();
        self.state = State::source(Arc::default());
        let outcome = change(Arc::make_mut(&mut source));
        self.state = State::source(source);
        outcome
    }

    fn is_editable(&self) -> bool {
        match &self.state {
            State::Source { .. } => true,
            State::Lowered { view, .. } => view.tuples.is_empty(),
            State::Compiled { .. } => false,
        }
    }

    /// Adds an empty module, unless there is one of that name.
    #[doc(hidden)]
    pub fn create_module(&mut self, name: &str) -> Result<()> {
        self.edit(|source| Ok(module_named(source, name))).map(drop)
    }

    /// The instruction that `step` describes, with `symbols`. Its shape is still to be inferred.
    fn describe(&self, step: &Step, symbols: &[String]) -> Result<SourceInstruction> {
        let unshaped = |operator: Operator, inputs: &[Instruction]| {
            let inputs = inputs.iter().map(|&input| self.index_of(input)).collect::<Result<_>>()?;
            Ok::<_, crate::Error>(SourceInstruction::new(operator, inputs, ir::Shape::tuple(Vec::new())))
        };
        let mut instruction = match step {
            Step::Apply(operation, inputs, modules) => SourceInstruction {
                modules: modules.iter().map(|name| self.module_index(name)).collect::<Result<_>>()?,
                ..unshaped(Operator::Apply(operation.0.clone()), inputs)?
            },
            Step::Literal(Tensor(tensor)) => {
                let copy = ir::Tensor::from_bytes(tensor.shape().to_migraphx(), tensor.bytes()?)?;
                SourceInstruction::new(
                    Operator::Literal(copy.into()),
                    Vec::new(),
                    tensor.shape().to_migraphx(),
                )
            }
            Step::Parameter(name, shape) => {
                SourceInstruction::new(Operator::Parameter(name.clone()), Vec::new(), shape.0.to_migraphx())
            }
            Step::Allocation(shape) => {
                let attributes = [("shape", Value::Shape(shape.0.to_migraphx()))];
                unshaped(Operator::Apply(compat::Operation::new("allocate", attributes)), &[])?
            }
            Step::Return(results) | Step::ReplaceReturn(results) => unshaped(Operator::Return, results)?,
        };
        instruction.provenance.symbols.extend(symbols.iter().map(|symbol| symbol.as_str().into()));
        Ok(instruction)
    }

    /// As [`add`](Self::add), but the operator may name a macro. Gives the results.
    #[doc(hidden)]
    pub fn add_macro(
        &mut self,
        module: &str,
        Addition { step, before, symbols }: Addition,
    ) -> Result<Vec<Instruction>> {
        self.check_uncompiled("add a macro")?;
        let (module, instruction) = (self.module_index(module)?, self.describe(&step, &symbols)?);
        let before = before.map(|place| self.index_of(place)).transpose()?;
        let results = self.edit(|source| compat::add_macro(source, module, before, instruction))?;
        Ok(results.into_iter().map(|result| self.instruction_at(result)).collect())
    }

    /// Checks `addition`, and adds it to `module`.
    #[doc(hidden)]
    pub fn add(&mut self, module: &str, Addition { step, before, symbols }: Addition) -> Result<Instruction> {
        self.check_uncompiled("add an instruction")?;
        let (module, instruction) = (self.module_index(module)?, self.describe(&step, &symbols)?);
        let before = before.map(|place| self.index_of(place)).transpose()?;
        let instruction = self.edit(|source| match step {
            Step::ReplaceReturn(_) => compat::replace_return(source, module, instruction),
            _ => compat::add(source, module, before, instruction),
        })?;
        if module == 0 && matches!(step, Step::ReplaceReturn(_)) {
            self.output_names.clear();
        }
        Ok(self.instruction_at(instruction))
    }

    /// Copies the module `name` of `other`, which reads and runs nothing outside itself, unless it has been copied.
    #[doc(hidden)]
    pub fn adopt_module(&mut self, other: &Program, name: &str) -> Result<()> {
        let (from, source) = (other.shown(), other.module_index(name)?);
        let own = &from.modules[source];
        if let Ok(known) = self.module_index(name) {
            let lines = |source: &SourceProgram, module| source.lines(module, &source.labels(), "");
            ensure!(
                lines(self.shown(), known) == lines(from, source),
                "the program has another module named {name}"
            );
            return Ok(());
        }
        let copies: HashMap<usize, usize> =
            own.order.iter().copied().zip(self.shown().instructions.len()..).collect();
        let copy_of = |instructions: &[usize]| {
            instructions
                .iter()
                .map(|instruction| copies.get(instruction).copied())
                .collect::<Option<Vec<_>>>()
        };
        let copy = |&instruction: &usize| {
            let instruction =
                Some(&from.instructions[instruction]).filter(|instruction| instruction.modules.is_empty())?;
            Some(SourceInstruction { inputs: copy_of(&instruction.inputs)?, ..instruction.clone() })
        };
        let parts = own.order.iter().map(copy).collect::<Option<Vec<_>>>().zip(copy_of(&own.parameters));
        let (instructions, parameters) = parts.ok_or_else(|| {
            error!(Unsupported, "module {name} belongs to no program, so it cannot run other modules")
        })?;
        self.edit(|source| {
            let order = (source.instructions.len()..).take(instructions.len()).collect();
            source.instructions.extend(instructions);
            source.modules.push(SourceModule { name: name.to_owned(), order, parameters });
            Ok(())
        })
    }

    /// Puts every module in depth-first order from its results. That changes only how the program is shown and saved.
    #[doc(hidden)]
    pub fn sort(&mut self) -> Result<()> {
        if self.is_editable() {
            return self.edit(|source| {
                source.sort();
                Ok(())
            });
        }
        let mut sorted = SourceProgram::clone(self.shown());
        sorted.sort();
        if let State::Lowered { view, .. } | State::Compiled { view, .. } = &mut self.state {
            view.instructions = Arc::new(sorted).into();
        }
        Ok(())
    }
}
