//! Programs as MIGraphX's interfaces and files describe them.
//!
//! A [`SourceProgram`] holds operators by name, and its modules read each other's values directly. It is what a user
//! built or loaded, and is never optimised or run: it is lowered to a [`Module`] first.

use std::collections::{BTreeSet, HashSet, VecDeque};

use migraphx_ir::{Literal, Module, Op, Provenance, Shape};

use crate::shapes::ScalarShapes;
use crate::value::Operation;

/// What a [`SourceInstruction`] is.
#[derive(Clone, Debug, PartialEq)]
pub enum Operator {
    /// `@param`, with its name.
    Parameter(String),
    /// `@literal`
    Literal(Literal),
    /// `@return`
    Return,
    /// Any other operator.
    Apply(Operation),
}

impl Operator {
    /// The operator's name.
    pub fn name(&self) -> &str {
        match self {
            Self::Parameter(_) => "@param",
            Self::Literal(_) => "@literal",
            Self::Return => "@return",
            Self::Apply(operation) => &operation.name,
        }
    }
}

/// One instruction.
#[derive(Clone, Debug)]
pub struct SourceInstruction {
    /// What it does.
    pub operator: Operator,
    /// Its operands, as indices of instructions of its own or an enclosing module.
    pub inputs: Vec<usize>,
    /// The modules that it runs, as indices.
    pub modules: Vec<usize>,
    /// The shape of its result.
    pub shape: Shape,
    /// Where it came from.
    pub provenance: Provenance,
    /// A flag of MIGraphX's files. It has no effect here, and is kept so that saving writes it again.
    pub normalized: bool,
}

impl SourceInstruction {
    /// An instruction that runs no module. An operator's shape is still to be inferred.
    pub fn new(operator: Operator, inputs: Vec<usize>, shape: Shape) -> Self {
        Self {
            operator,
            inputs,
            modules: Vec::new(),
            shape,
            provenance: Provenance::default(),
            normalized: false,
        }
    }
}

/// One module of a [`SourceProgram`].
#[derive(Clone, Debug, Default)]
pub struct SourceModule {
    /// The name, which no other module of the program has.
    pub name: String,
    /// Its instructions, in order.
    pub order: VecDeque<usize>,
    /// Its parameters, in the order declared.
    pub parameters: Vec<usize>,
}

/// A program of named modules. Module 0 is the main one.
#[derive(Clone, Debug)]
pub struct SourceProgram {
    /// The instructions of all modules. Indices are never reused.
    pub instructions: Vec<SourceInstruction>,
    /// The modules.
    pub modules: Vec<SourceModule>,
    /// The IR that the first instructions and modules describe, if this was made [from a module](Self::of). They are
    /// never lowered, since the module exists already.
    pub base: Option<Base>,
}

/// The module that a [`SourceProgram`] was made from. Later instructions may read its values, and replace its return.
#[derive(Clone, Debug)]
pub struct Base {
    /// The module.
    pub module: Module,
    /// For each of its instructions in order, the index of the source instruction that describes it.
    pub instructions: Vec<usize>,
    /// How many of the source program's modules describe it and its bodies.
    pub modules: usize,
}

impl Default for SourceProgram {
    fn default() -> Self {
        let main = SourceModule { name: "main".into(), ..SourceModule::default() };
        Self { instructions: Vec::new(), modules: vec![main], base: None }
    }
}

impl SourceProgram {
    /// `module` and its bodies, operator for operator. It may name operators that only a `Module` can have.
    pub fn of(module: &Module) -> Self {
        let mut source = Self { instructions: Vec::new(), modules: Vec::new(), base: None };
        source.add_module(module);
        let (instructions, modules) = (source.modules[0].order.clone().into(), source.modules.len());
        Self { base: Some(Base { module: module.clone(), instructions, modules }), ..source }
    }

    fn add_module(&mut self, module: &Module) -> usize {
        let (index, mut index_of) = (self.modules.len(), vec![0; module.id_limit()]);
        self.modules.push(SourceModule { name: module.name().to_owned(), ..SourceModule::default() });
        for (id, original) in module.iter() {
            let operator = match &original.op {
                Op::Parameter(parameter) => Operator::Parameter(parameter.name.clone()),
                Op::Literal(literal) => Operator::Literal(literal.clone()),
                Op::Return => Operator::Return,
                op => Operator::Apply(op.into()),
            };
            let inputs = original.inputs.iter().map(|input| index_of[input.index()]).collect();
            let mut instruction = SourceInstruction::new(operator, inputs, original.shape.to_migraphx());
            instruction.modules = original.op.bodies().iter().map(|body| self.add_module(body)).collect();
            instruction.provenance = original.provenance.clone();
            index_of[id.index()] = self.instructions.len();
            self.modules[index].order.push_back(self.instructions.len());
            self.instructions.push(instruction);
        }
        self.modules[index].parameters = module.parameters().map(|(id, _)| index_of[id.index()]).collect();
        index
    }

    /// The `@return` of `module`, if it has one.
    pub fn return_of(&self, module: usize) -> Option<usize> {
        self.modules[module]
            .order
            .back()
            .copied()
            .filter(|&last| self.instructions[last].operator == Operator::Return)
    }

    /// The results of `module`: the inputs of its `@return`, or without one its last instruction.
    pub fn outputs(&self, module: usize) -> Vec<usize> {
        let last = || Vec::from_iter(self.modules[module].order.back().copied());
        self.return_of(module).map_or_else(last, |returned| self.instructions[returned].inputs.clone())
    }

    /// The parameters of `module` with their names, in the order declared.
    pub fn parameters(&self, module: usize) -> impl Iterator<Item = (usize, &str)> {
        self.modules[module].parameters.iter().filter_map(|&instruction| {
            match &self.instructions[instruction].operator {
                Operator::Parameter(name) => Some((instruction, name.as_str())),
                _ => None,
            }
        })
    }

    /// `roots` and the modules that they run, directly or not, each once and in order of use.
    pub fn reached_from(&self, roots: impl DoubleEndedIterator<Item = usize>) -> Vec<usize> {
        let (mut found, mut seen, mut pending) = (Vec::new(), HashSet::new(), Vec::from_iter(roots.rev()));
        while let Some(module) = pending.pop() {
            if seen.insert(module) {
                found.push(module);
                let instructions = self.modules[module].order.iter().rev();
                pending.extend(
                    instructions.flat_map(|&instruction| self.instructions[instruction].modules.iter().rev()),
                );
            }
        }
        found
    }

    /// Every module: the main one, those that it runs, and then the unused ones.
    pub fn printed_order(&self) -> Vec<usize> {
        self.reached_from(0..self.modules.len())
    }

    /// The instructions of other modules that `modules`, or those that they run, read.
    pub fn captured_by(&self, modules: &[usize]) -> BTreeSet<usize> {
        let reached = self.reached_from(modules.iter().copied());
        let own: HashSet<usize> =
            reached.iter().flat_map(|&module| &self.modules[module].order).copied().collect();
        own.iter()
            .flat_map(|&instruction| &self.instructions[instruction].inputs)
            .filter(|input| !own.contains(input))
            .copied()
            .collect()
    }

    /// Puts every module in depth-first order from its results, inputs left to right. Unused instructions come first.
    pub fn sort(&mut self) {
        for module in 0..self.modules.len() {
            let order = &self.modules[module].order;
            let mut unplaced: HashSet<usize> = order.iter().copied().collect();
            let needs = |instruction: usize| {
                let SourceInstruction { inputs, modules, .. } = &self.instructions[instruction];
                inputs.iter().copied().chain(self.captured_by(modules)).collect::<Vec<_>>()
            };
            let read: HashSet<usize> = order.iter().flat_map(|&instruction| needs(instruction)).collect();
            let roots = order.iter().rev().filter(|instruction| !read.contains(instruction));
            let (mut sorted, mut pending) =
                (VecDeque::new(), Vec::from_iter(roots.map(|&root| (root, false))));
            while let Some((instruction, is_ready)) = pending.pop() {
                if is_ready {
                    sorted.push_back(instruction);
                } else if unplaced.remove(&instruction) {
                    pending.push((instruction, true));
                    pending.extend(needs(instruction).into_iter().rev().map(|input| (input, false)));
                }
            }
            self.modules[module].order = sorted;
        }
    }
}
