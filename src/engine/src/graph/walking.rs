//! Reading a program's modules and instructions.

use migraphx_compat::{self as compat, Operator, ScalarShapes, SourceProgram, Value};
use migraphx_ir::{ensure, error};

use super::{Instruction, Operation};
use crate::{Program, Result, Shape, Tensor};

/// What one instruction is.
#[derive(Clone, Debug)]
pub struct Inspected {
    /// Its operator, which may be `@param`, `@literal` or `@return`.
    pub operation: Operation,
    /// The shape of its result.
    pub shape: Shape,
    /// Its operands.
    pub inputs: Vec<Instruction>,
    /// The names of the modules that it runs.
    pub modules: Vec<String>,
    /// Its debug symbols, sorted.
    pub symbols: Vec<String>,
}

impl Program {
    pub(super) fn module_index(&self, name: &str) -> Result<usize> {
        let found = self.shown().modules.iter().position(|module| module.name == name);
        found.ok_or_else(|| error!(Invalid, "the program has no module {name}"))
    }

    pub(super) fn instruction_at(&self, instruction: usize) -> Instruction {
        Instruction { program: self.identity.0, instruction }
    }

    /// Whether `instruction` is one of this program's, and no pass has run since it was taken.
    #[doc(hidden)]
    pub fn holds(&self, instruction: Instruction) -> bool {
        instruction.program == self.identity.0
    }

    pub(super) fn index_of(&self, instruction: Instruction) -> Result<usize> {
        ensure!(self.holds(instruction), "the instruction is not in this program, or no longer is");
        Ok(instruction.instruction)
    }

    /// The instructions of `module`, in order.
    #[doc(hidden)]
    pub fn instructions(&self, module: &str) -> Result<Vec<Instruction>> {
        let order = &self.shown().modules[self.module_index(module)?].order;
        Ok(order.iter().map(|&instruction| self.instruction_at(instruction)).collect())
    }

    /// What `instruction` is.
    #[doc(hidden)]
    pub fn inspect(&self, instruction: Instruction) -> Result<Inspected> {
        let source = self.shown();
        let instruction = &source.instructions[self.index_of(instruction)?];
        let builtin = |attributes| compat::Operation { name: instruction.operator.name().into(), attributes };
        Ok(Inspected {
            operation: Operation(match &instruction.operator {
                Operator::Apply(operation) => operation.clone(),
                Operator::Parameter(name) => builtin(vec![("parameter".into(), Value::Text(name.clone()))]),
                Operator::Literal(_) | Operator::Return => builtin(Vec::new()),
            }),
            shape: Shape(instruction.shape.to_ir()),
            inputs: instruction.inputs.iter().map(|&input| self.instruction_at(input)).collect(),
            modules: instruction.modules.iter().map(|&module| source.modules[module].name.clone()).collect(),
            symbols: instruction.provenance.symbols.iter().map(ToString::to_string).collect(),
        })
    }

    /// The instructions that read `instruction`, each once.
    #[doc(hidden)]
    pub fn users(&self, instruction: Instruction) -> Result<Vec<Instruction>> {
        let (source, read) = (self.shown(), self.index_of(instruction)?);
        let placed = source.modules.iter().flat_map(|module| &module.order);
        let users = placed.filter(|&&instruction| source.instructions[instruction].inputs.contains(&read));
        Ok(users.map(|&instruction| self.instruction_at(instruction)).collect())
    }

    /// A copy of the values of the literal `instruction`.
    #[doc(hidden)]
    pub fn literal(&self, instruction: Instruction) -> Result<Tensor> {
        match &self.shown().instructions[self.index_of(instruction)?].operator {
            Operator::Literal(literal) => {
                migraphx_ir::Tensor::from_bytes(literal.shape().to_ir(), literal.fetch()?.bytes()?)
                    .map(Tensor)
            }
            other => Err(error!(Invalid, "{} is not a literal", other.name())),
        }
    }

    /// The instructions of `module`, one to a line.
    #[doc(hidden)]
    pub fn module_text(&self, module: &str) -> Result<String> {
        let source = self.shown();
        Ok(source.lines(self.module_index(module)?, &source.labels(), self.operator_prefix()))
    }

    /// Whether the two print the same, or would if they were saved and loaded.
    #[doc(hidden)]
    pub fn prints_like(&self, other: &Program) -> bool {
        let as_saved = |program: &Program| {
            let mut source = SourceProgram::clone(&*program.portable_source()?);
            source.sort();
            Some(source.text(program.operator_prefix()))
        };
        let is_imported = |program: &Program| program.source().is_none_or(|source| source.base.is_some());
        self.to_string() == other.to_string()
            || (is_imported(self) != is_imported(other)
                && as_saved(self).is_some_and(|text| Some(text) == as_saved(other)))
    }
}
