//! The modules of a file of version 7 or 8.

use std::collections::HashMap;

use migraphx_ir::listing::{Action, Entry, Listing, Operation, Section};
use migraphx_ir::{Result, Shape, ensure, error};

use crate::values::{
    read_operation, read_provenance, read_shape, read_tensor, write_attributes, write_literal,
    write_operation, write_provenance, write_shape,
};
use crate::{Tree, map};

const MAX_NESTING: usize = 32;

/// The operators that MIGraphX's `ref` target has under their own names. It wraps the others in `ref::op`.
const UNWRAPPED: [&str; 6] =
    ["softmax", "logsoftmax", "lrn", "quant_dot", "im2col", "rnn_var_sl_last_output"];

struct Reader<'t> {
    modules: &'t Tree,
    listing: Listing,
    /// The module and the entry that each label names.
    labels: HashMap<&'t str, (usize, usize)>,
    /// The modules that are being read, outermost first.
    open: Vec<usize>,
}

/// The listing in `modules`. Its operators have the attributes and shapes that the file gives, unchecked.
pub(crate) fn read(modules: &Tree) -> Result<Listing> {
    let listing = Listing { entries: Vec::new(), modules: Vec::new(), base: None };
    let mut reader = Reader { modules, listing, labels: HashMap::new(), open: Vec::new() };
    reader.module("main")?;
    Ok(reader.listing)
}

impl<'t> Reader<'t> {
    fn module(&mut self, name: &str) -> Result<usize> {
        if let Some(known) = self.listing.modules.iter().position(|module| module.name == name) {
            ensure!(!self.open.contains(&known), "module {name} runs itself");
            return Ok(known);
        }
        ensure!(self.open.len() <= MAX_NESTING, "modules nest more than {MAX_NESTING} deep");
        let (tree, index) = (self.modules.get(name), self.listing.modules.len());
        ensure!(*tree != Tree::Null, "there is no module {name}");
        self.listing.modules.push(Section { name: name.to_owned(), ..Section::default() });
        self.open.push(index);
        for (position, node) in tree.get("nodes").items()?.iter().enumerate() {
            self.node(index, node)
                .map_err(|error| error.context(format_args!("node {position} of module {name}")))?;
        }
        self.open.pop();

        let declared = tree.each("parameter_order", Tree::text)?;
        let mut parameters = Vec::from_iter(self.listing.parameters(index));
        parameters.sort_by_key(|(_, name)| declared.iter().position(|other| other == name));
        self.listing.modules[index].parameters = parameters.into_iter().map(|(entry, _)| entry).collect();
        Ok(index)
    }

    fn node(&mut self, module: usize, node: &'t Tree) -> Result<()> {
        ensure!(self.listing.return_of(module).is_none(), "it follows the return");
        let input = |label: &Tree| {
            let label = label.text()?;
            let &(owner, entry) =
                self.labels.get(label).ok_or_else(|| error!(Invalid, "no earlier node is {label}"))?;
            let name = &self.listing.modules[owner].name;
            ensure!(self.open.contains(&owner), "it reads {label} from outside its module, {name}");
            Ok(entry)
        };
        let inputs = node.each("inputs", input)?;
        let mut entry = match node.field("name", Tree::text)? {
            "@param" => {
                let name = node.get("operator").field("parameter", Tree::string)?;
                self.listing.modules[module].parameters.push(self.listing.entries.len());
                Entry::new(Action::Parameter(name), Vec::new(), node.field("shape", read_shape)?)
            }
            "@literal" => {
                let tensor = node.field("literal", read_tensor)?;
                Entry::new(Action::Literal(tensor.clone().into()), Vec::new(), tensor.shape().clone())
            }
            "@return" => Entry::new(Action::Return, inputs, Shape::tuple(Vec::new())),
            name => {
                let operation = read_operation(if name == "ref::op" { node.get("operator") } else { node })?;
                let name = operation.name.strip_prefix("ref::").unwrap_or(&operation.name).to_owned();
                Entry::new(Action::Apply(Operation { name, ..operation }), inputs, Shape::tuple(Vec::new()))
            }
        };
        entry.modules = node.each("module_inputs", |name| self.module(name.text()?))?;
        entry.provenance = read_provenance(node)?;
        entry.normalized = node.get("normalized").flag()?;
        self.labels.insert(node.field("output", Tree::text)?, (module, self.listing.entries.len()));
        self.listing.modules[module].order.push_back(self.listing.entries.len());
        self.listing.entries.push(entry);
        Ok(())
    }
}

/// The modules of `listing`, with the operators as `ref` has them if it is `for_ref`.
pub(crate) fn write(listing: &Listing, for_ref: bool) -> Tree {
    let mut labels = listing.labels();
    // A parameter may be named like another instruction's label.
    let mut taken = std::collections::HashSet::new();
    for label in &mut labels {
        while !label.is_empty() && !taken.insert(label.clone()) {
            label.push('\'');
        }
    }
    let module = |index: usize| {
        let Section { name, order, parameters } = &listing.modules[index];
        let nodes = order.iter().map(|&entry| write_node(listing, entry, &labels, for_ref));
        let mut tree = map! {"name": name, "nodes": Tree::list(nodes)};
        let placed =
            order.iter().filter(|&&entry| matches!(listing.entries[entry].action, Action::Parameter(_)));
        if !placed.eq(parameters) {
            tree.add_unless_empty(
                "parameter_order",
                Tree::list(listing.parameters(index).map(|(_, name)| name)),
            );
        }
        (name.clone(), tree)
    };
    Tree::Map(listing.printed_order().into_iter().map(module).collect())
}

fn write_node(listing: &Listing, index: usize, labels: &[String], for_ref: bool) -> Tree {
    let entry = &listing.entries[index];
    let (mut name, mut literal) = (entry.action.name().to_owned(), Tree::List(Vec::new()));
    let operator = match &entry.action {
        Action::Parameter(name) => map! {"parameter": name},
        Action::Literal(value) => {
            literal = write_literal(value);
            map! {}
        }
        Action::Return => map! {},
        Action::Apply(operation) if !for_ref || !listing.takes_prefix(index) => {
            write_attributes(&operation.attributes)
        }
        Action::Apply(operation) if UNWRAPPED.contains(&name.as_str()) => {
            name.insert_str(0, "ref::");
            write_attributes(&operation.attributes)
        }
        Action::Apply(operation) => {
            name = "ref::op".into();
            write_operation(operation)
        }
    };
    let mut node = map! {
        "output": &labels[index],
        "name": &name,
        "shape": write_shape(&entry.shape),
        "normalized": entry.normalized,
    };
    node.add_unless_empty("literal", literal);
    if let Tree::Map(entries) = &mut node {
        entries.push(("operator".into(), operator));
        entries.push(("inputs".into(), Tree::list(entry.inputs.iter().map(|&input| &labels[input]))));
    }
    node.add_unless_empty(
        "module_inputs",
        Tree::list(entry.modules.iter().map(|&at| &listing.modules[at].name)),
    );
    write_provenance(&mut node, &entry.provenance);
    node
}
