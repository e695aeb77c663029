//! The modules of a file of version 7 or 8.

use std::collections::HashMap;

use migraphx_formats::{Tree, map};
use migraphx_ir::{Result, Shape, ensure, error};

use super::values::{
    read_operation, read_provenance, read_shape, read_tensor, write_attributes, write_literal,
    write_operation, write_provenance, write_shape,
};
use crate::source::{Operator, SourceInstruction, SourceModule, SourceProgram};
use crate::value::Operation;

const MAX_NESTING: usize = 32;

/// The operators that MIGraphX's `ref` target has under their own names. It wraps the others in `ref::op`.
const UNWRAPPED: [&str; 6] =
    ["softmax", "logsoftmax", "lrn", "quant_dot", "im2col", "rnn_var_sl_last_output"];

struct Reader<'t> {
    modules: &'t Tree,
    source: SourceProgram,
    /// The module and the instruction that each label names.
    labels: HashMap<&'t str, (usize, usize)>,
    /// The modules that are being read, outermost first.
    open: Vec<usize>,
}

/// The source program in `modules`. Its operators have the attributes and shapes that the file gives, unchecked.
pub fn read_modules(modules: &Tree) -> Result<SourceProgram> {
    let source = SourceProgram { instructions: Vec::new(), modules: Vec::new(), base: None };
    let mut reader = Reader { modules, source, labels: HashMap::new(), open: Vec::new() };
    reader.module("main")?;
    Ok(reader.source)
}

impl<'t> Reader<'t> {
    fn module(&mut self, name: &str) -> Result<usize> {
        if let Some(known) = self.source.modules.iter().position(|module| module.name == name) {
            ensure!(!self.open.contains(&known), "module {name} runs itself");
            return Ok(known);
        }
        ensure!(self.open.len() <= MAX_NESTING, "modules nest more than {MAX_NESTING} deep");
        let (tree, index) = (self.modules.get(name), self.source.modules.len());
        ensure!(*tree != Tree::Null, "there is no module {name}");
        self.source.modules.push(SourceModule { name: name.to_owned(), ..SourceModule::default() });
        self.open.push(index);
        for (position, node) in tree.get("nodes").items()?.iter().enumerate() {
            self.node(index, node)
                .map_err(|error| error.context(format_args!("node {position} of module {name}")))?;
        }
        self.open.pop();

        let declared = tree.each("parameter_order", Tree::text)?;
        let mut parameters = Vec::from_iter(self.source.parameters(index));
        parameters.sort_by_key(|(_, name)| declared.iter().position(|other| other == name));
        self.source.modules[index].parameters =
            parameters.into_iter().map(|(instruction, _)| instruction).collect();
        Ok(index)
    }

    fn node(&mut self, module: usize, node: &'t Tree) -> Result<()> {
        ensure!(self.source.return_of(module).is_none(), "it follows the return");
        let input = |label: &Tree| {
            let label = label.text()?;
            let &(owner, instruction) =
                self.labels.get(label).ok_or_else(|| error!(Invalid, "no earlier node is {label}"))?;
            let name = &self.source.modules[owner].name;
            ensure!(self.open.contains(&owner), "it reads {label} from outside its module, {name}");
            Ok(instruction)
        };
        let inputs = node.each("inputs", input)?;
        let mut instruction = match node.field("name", Tree::text)? {
            "@param" => {
                let name = node.get("operator").field("parameter", Tree::string)?;
                self.source.modules[module].parameters.push(self.source.instructions.len());
                SourceInstruction::new(
                    Operator::Parameter(name),
                    Vec::new(),
                    node.field("shape", read_shape)?,
                )
            }
            "@literal" => {
                let tensor = node.field("literal", read_tensor)?;
                SourceInstruction::new(
                    Operator::Literal(tensor.clone().into()),
                    Vec::new(),
                    tensor.shape().clone(),
                )
            }
            "@return" => SourceInstruction::new(Operator::Return, inputs, Shape::tuple(Vec::new())),
            name => {
                let operation = read_operation(if name == "ref::op" { node.get("operator") } else { node })?;
                let name = operation.name.strip_prefix("ref::").unwrap_or(&operation.name).to_owned();
                SourceInstruction::new(
                    Operator::Apply(Operation { name, ..operation }),
                    inputs,
                    Shape::tuple(Vec::new()),
                )
            }
        };
        instruction.modules = node.each("module_inputs", |name| self.module(name.text()?))?;
        instruction.provenance = read_provenance(node)?;
        instruction.normalized = node.get("normalized").flag()?;
        self.labels.insert(node.field("output", Tree::text)?, (module, self.source.instructions.len()));
        self.source.modules[module].order.push_back(self.source.instructions.len());
        self.source.instructions.push(instruction);
        Ok(())
    }
}

/// The modules of `source`, with the operators as `ref` has them if it is `for_ref`.
pub fn write_modules(source: &SourceProgram, for_ref: bool) -> Tree {
    let mut labels = source.labels();
    // A parameter may be named like another instruction's label.
    let mut taken = std::collections::HashSet::new();
    for label in &mut labels {
        while !label.is_empty() && !taken.insert(label.clone()) {
            label.push('\'');
        }
    }
    let module = |index: usize| {
        let SourceModule { name, order, parameters } = &source.modules[index];
        let nodes = order.iter().map(|&instruction| write_node(source, instruction, &labels, for_ref));
        let mut tree = map! {"name": name, "nodes": Tree::list(nodes)};
        let placed = order.iter().filter(|&&instruction| {
            matches!(source.instructions[instruction].operator, Operator::Parameter(_))
        });
        if !placed.eq(parameters) {
            tree.add_unless_empty(
                "parameter_order",
                Tree::list(source.parameters(index).map(|(_, name)| name)),
            );
        }
        (name.clone(), tree)
    };
    Tree::Map(source.printed_order().into_iter().map(module).collect())
}

fn write_node(source: &SourceProgram, index: usize, labels: &[String], for_ref: bool) -> Tree {
    let instruction = &source.instructions[index];
    let (mut name, mut literal) = (instruction.operator.name().to_owned(), Tree::List(Vec::new()));
    let operator = match &instruction.operator {
        Operator::Parameter(name) => map! {"parameter": name},
        Operator::Literal(value) => {
            literal = write_literal(value);
            map! {}
        }
        Operator::Return => map! {},
        Operator::Apply(operation) if !for_ref || !source.takes_prefix(index) => {
            write_attributes(&operation.attributes)
        }
        Operator::Apply(operation) if UNWRAPPED.contains(&name.as_str()) => {
            name.insert_str(0, "ref::");
            write_attributes(&operation.attributes)
        }
        Operator::Apply(operation) => {
            name = "ref::op".into();
            write_operation(operation)
        }
    };
    let mut node = map! {
        "output": &labels[index],
        "name": &name,
        "shape": write_shape(&instruction.shape),
        "normalized": instruction.normalized,
    };
    node.add_unless_empty("literal", literal);
    if let Tree::Map(instructions) = &mut node {
        instructions.push(("operator".into(), operator));
        instructions
            .push(("inputs".into(), Tree::list(instruction.inputs.iter().map(|&input| &labels[input]))));
    }
    node.add_unless_empty(
        "module_inputs",
        Tree::list(instruction.modules.iter().map(|&at| &source.modules[at].name)),
    );
    write_provenance(&mut node, &instruction.provenance);
    node
}
