//! Turns a source program into a module, and infers an instruction's shape by doing that to it alone.

use std::collections::{BTreeSet, HashMap, HashSet};

use migraphx_import::builder::{GraphBuilder, MAX_DEPTH};
use migraphx_ir::op::{GetTupleElem, custom_operator};
use migraphx_ir::{Builder, DType, Dim, InsId, Module, Provenance, Result, Shape, bail, ensure, error};

use super::node::{Lowered, Lowerer, Node, Outcome};
use super::{Strides, control, find};
use crate::shapes::{ScalarShapes, with_own_symbols};
use crate::source::{Base, Operator, SourceInstruction, SourceProgram};

impl<'l> Lowerer<'l> {
    /// Starts a scratch module, in which parameters stand for the instructions `read`. Each is named by its index.
    pub fn with_placeholders(source: &'l SourceProgram, read: BTreeSet<usize>) -> Result<Self> {
        let mut lowerer = Self::new(source, true);
        for input in read {
            let value = lowerer.placeholder(&input.to_string(), &source.instructions[input].shape)?;
            lowerer.define(input, &value)?;
        }
        Ok(lowerer)
    }

    /// Parameters that stand for a value of `shape`.
    fn placeholder(&mut self, name: &str, shape: &Shape) -> Outcome {
        if shape.is_tuple() {
            let members = shape.members().iter().enumerate();
            let members = members.map(|(index, member)| self.placeholder(&format!("{name}.{index}"), member));
            return members.collect::<Result<_>>().map(Lowered::Tuple);
        }
        if shape.rank() == 0 {
            return Ok(Lowered::Omitted);
        }
        self.graph.module_mut().add_parameter(name, with_own_symbols(shape, name)).map(Lowered::Tensor)
    }

    /// The instructions of `module` that its results need, in order.
    fn needed(&self, module: usize) -> Vec<usize> {
        let mut wanted: HashSet<usize> = self.source.outputs(module).into_iter().collect();
        let mut needed = Vec::new();
        for &index in self.source.modules[module].order.iter().rev() {
            if wanted.contains(&index) {
                let SourceInstruction { inputs, modules, .. } = &self.source.instructions[index];
                wanted.extend(inputs.iter().copied().chain(self.source.captured_by(modules)));
                needed.push(index);
            }
        }
        needed.reverse();
        needed
    }

    /// Adds instruction `index`. A literal is broadcast to `broadcast_dims`, if that is given.
    fn add_instruction(&mut self, index: usize, broadcast_dims: Option<&[Dim]>) -> Result<()> {
        let (instruction, limit) = (&self.source.instructions[index], self.graph.module().id_limit());
        let value = match &instruction.operator {
            Operator::Literal(literal) => {
                let id = self.graph.literal(literal.fetch()?.view(instruction.shape.clone(), 0)?)?;
                Lowered::Tensor(broadcast_dims.map_or(Ok(id), |dims| self.graph.broadcast(id, dims))?)
            }
            Operator::Apply(operation) => {
                let expanded = expand(&mut Node { lowerer: self, instruction, operation });
                expanded.map_err(|error| {
                    error.context(format_args!("{} ({})", self.source.labels()[index], operation.name))
                })?
            }
            Operator::Parameter(_) | Operator::Return => return Ok(()),
        };
        self.define(index, &value)?;
        self.label(instruction, limit);
        if let Lowered::Tensor(id) = value {
            // MIGraphX's files record debug symbols, but not which tensor a value is. Take a layer's last
            // instruction to hold the tensors that its symbols name.
            let Provenance { symbols, equals } = &instruction.provenance;
            let names =
                if equals.is_empty() && self.layer_results.contains(&index) { symbols } else { equals };
            for name in names {
                self.graph.module_mut().add_source_value(id, name.clone());
            }
        }
        Ok(())
    }

    /// Gives the debug symbols of `instruction` to what was added since the module had `limit` ids.
    fn label(&mut self, instruction: &SourceInstruction, limit: usize) {
        for id in self.graph.module().added_since(limit).collect::<Vec<_>>() {
            for symbol in &instruction.provenance.symbols {
                self.graph.module_mut().add_debug_symbol(id, symbol.clone());
            }
        }
    }

    /// Adds the instructions of `module` to the open one, with these values for its parameters. Gives its results.
    pub fn inline(
        &mut self,
        module: usize,
        arguments: &[(usize, InsId)],
        broadcast_dims: Option<&[Dim]>,
    ) -> Result<Vec<InsId>> {
        ensure!(self.depth < MAX_DEPTH, "modules nest more than {MAX_DEPTH} deep");
        self.depth += 1;
        for &(parameter, id) in arguments {
            let (wanted, given) = (&self.source.instructions[parameter].shape, self.graph.shape_of(id));
            let fits = broadcast_dims.is_some()
                || given.to_migraphx().may_have_dims(with_own_symbols(wanted, "").dims());
            ensure!(fits && wanted.dtype() == given.dtype(), "a module takes {{{wanted}}}, not {{{given}}}");
            self.define(parameter, &Lowered::Tensor(id))?;
        }
        self.needed(module).into_iter().try_for_each(|index| self.add_instruction(index, broadcast_dims))?;
        let results =
            self.source.outputs(module).into_iter().map(|output| self.value(output)?.tensor()).collect();
        for instruction in &self.source.modules[module].order {
            self.values.remove(instruction);
        }
        self.depth -= 1;
        results
    }

    /// Adds the tensors of `value`, whose shape in the source program is `shape`, to `results`.
    fn flatten(&mut self, value: &Lowered, shape: &Shape, results: &mut Vec<InsId>) -> Result<()> {
        if let Lowered::Tuple(members) = value {
            return members
                .iter()
                .zip(shape.members())
                .try_for_each(|(member, shape)| self.flatten(member, shape, results));
        }
        let id = value.tensor().map_err(|error| error.context("a result"))?;
        results.push(if shape.is_migraphx_scalar() { self.graph.reshape(id, &[])? } else { id });
        Ok(())
    }

    fn shape_of(&self, value: &Lowered) -> Shape {
        match value {
            Lowered::Tensor(id) => self.graph.shape_of(*id).to_migraphx(),
            Lowered::Tuple(members) => {
                Shape::tuple(members.iter().map(|member| self.shape_of(member)).collect())
            }
            Lowered::Omitted => Shape::scalar(DType::F32),
        }
    }
}

fn expand(node: &mut Node) -> Outcome {
    match custom_operator(&node.operation.name) {
        Some(registered) => control::custom(node, registered),
        None => {
            let row = find(&node.operation.name)?;
            let runs_modules = control::ROWS.iter().any(|other| other.names == row.names);
            ensure!(runs_modules || node.instruction.modules.is_empty(), "takes no modules");
            (row.expand)(node)
        }
    }
}

/// The shape of `instruction`, which applies an operator to instructions of `source`.
pub(crate) fn infer(source: &SourceProgram, instruction: &SourceInstruction) -> Result<Shape> {
    let Operator::Apply(operation) = &instruction.operator else { return Ok(instruction.shape.clone()) };
    if let Some(registered) = custom_operator(&operation.name) {
        ensure!(instruction.modules.is_empty(), "takes no modules");
        let shapes =
            Vec::from_iter(instruction.inputs.iter().map(|&input| source.instructions[input].shape.to_ir()));
        return Ok(registered.operator.shape(&shapes)?.to_migraphx());
    }
    let mut read = source.captured_by(&instruction.modules);
    read.extend(&instruction.inputs);
    let mut lowerer = Lowerer::with_placeholders(source, read)?;
    let mut node = Node { lowerer: &mut lowerer, instruction, operation };
    let value = expand(&mut node)?;
    let built = with_own_symbols(&node.lowerer.shape_of(&value), "");
    match find(&operation.name)?.strides {
        _ if !built.is_fixed() && !built.is_tuple() => Ok(built),
        Strides::AsBuilt => Ok(built),
        Strides::Standard => Ok(built.standard()),
        Strides::LikeInput => Ok(Shape::packed(
            built.dtype(),
            built.dims().to_vec(),
            &Shape::common_order(built.rank(), [node.input_shape(0)?]),
        )),
        Strides::By(rule) => rule(&node, built),
    }
}

/// The last instruction of each layer: one that no instruction with the same debug symbols reads. Empty if the
/// program records which source tensor each value is, since no guess is needed then.
fn layer_results(source: &SourceProgram) -> HashSet<usize> {
    let instructions = &source.instructions;
    if instructions.iter().any(|instruction| !instruction.provenance.equals.is_empty()) {
        return HashSet::new();
    }
    let mut results: HashSet<usize> = (0..instructions.len()).collect();
    for instruction in instructions {
        let inner = instruction
            .inputs
            .iter()
            .filter(|&&input| instructions[input].provenance.symbols == instruction.provenance.symbols);
        for input in inner {
            results.remove(input);
        }
    }
    results
}

impl Lowerer<'_> {
    /// Continues the imported module that the user has added to. The `needed` instructions may read its values.
    fn resume(&mut self, base: &Base, needed: &[usize]) -> Result<()> {
        let mut module = base.module.clone();
        module.remove_return();
        self.graph = GraphBuilder::resume(module);
        let source = self.source;
        let added = needed.iter().map(|&index| &source.instructions[index]);
        let reads = added.flat_map(|instruction| {
            instruction.inputs.iter().copied().chain(source.captured_by(&instruction.modules))
        });
        let read: HashSet<usize> = reads.chain(source.outputs(0)).collect();
        for (&instruction, id) in base
            .instructions
            .iter()
            .zip(base.module.ids())
            .filter(|(instruction, _)| read.contains(instruction))
        {
            let shape = &base.module[id].shape;
            let members =
                (0..shape.members().len()).map(|index| self.graph.add(GetTupleElem { index }, &[id]));
            let value = if shape.is_tuple() {
                Lowered::tuple(members.collect::<Result<_>>()?)
            } else {
                Lowered::Tensor(id)
            };
            self.define(instruction, &value)?;
        }
        Ok(())
    }
}

/// A module that computes what `source` does. The tensors of a result that is a tuple are results of their own.
pub fn lower(source: &SourceProgram) -> Result<Module> {
    let mut lowerer = Lowerer { layer_results: layer_results(source), ..Lowerer::new(source, false) };
    let first_own = source.base.as_ref().and_then(|base| base.instructions.last()).map_or(0, |last| last + 1);
    let mut declared = source.parameters(0).filter(|&(index, _)| index >= first_own);
    let mut needed = lowerer.needed(0);
    needed.retain(|&index| {
        index >= first_own && !matches!(source.instructions[index].operator, Operator::Parameter(_))
    });
    if let Some(base) = &source.base {
        lowerer.resume(base, &needed)?;
    }
    // Literals and parameters go to the front, so adding them last to first keeps their positions.
    let (mut sources, others): (Vec<usize>, Vec<usize>) = needed
        .into_iter()
        .partition(|&index| matches!(source.instructions[index].operator, Operator::Literal(_)));
    sources.extend(source.modules[0].parameters.iter().filter(|&&index| index >= first_own));
    let positions: HashMap<usize, usize> = source.modules[0].order.iter().copied().zip(0..).collect();
    sources.sort_unstable_by_key(|index| std::cmp::Reverse(positions.get(index)));
    for index in sources.into_iter().chain(others) {
        if !matches!(source.instructions[index].operator, Operator::Parameter(_)) {
            lowerer.add_instruction(index, None)?;
        } else {
            let (index, name) =
                declared.next().ok_or_else(|| error!(Internal, "a parameter is not declared"))?;
            let (instruction, limit) = (&source.instructions[index], lowerer.graph.module().id_limit());
            if instruction.shape.is_tuple() || instruction.shape.rank() == 0 {
                bail!(Unsupported, "parameter {name} must be a tensor");
            }
            let id = lowerer
                .graph
                .module_mut()
                .add_parameter(name, with_own_symbols(&instruction.shape, name).to_ir())?;
            lowerer.define(index, &Lowered::Tensor(id))?;
            lowerer.label(instruction, limit);
        }
    }
    let mut results = Vec::new();
    for output in source.outputs(0) {
        let value = lowerer.value(output)?;
        lowerer.flatten(&value, &source.instructions[output].shape, &mut results)?;
    }
    if source.return_of(0).is_some() || results != lowerer.graph.module().outputs() {
        let limit = lowerer.graph.module().id_limit();
        lowerer.graph.module_mut().add_return(&results)?;
        if let Some(returned) = source.return_of(0) {
            lowerer.label(&source.instructions[returned], limit);
        }
    }
    Ok(lowerer.graph.into_module())
}
