//! The printed form of programs.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::sync::Arc;

pub use crate::text::joined;
use crate::{Class, InsId, Literal, Module, Op, printable};

/// Literals with more elements print as `...`.
const PRINTED_ELEMENTS: usize = 10;

fn literal_values(literal: &Literal) -> Option<String> {
    if literal.shape().layout().ok()?.elements() > PRINTED_ELEMENTS {
        return None;
    }
    Some(joined(literal.fetch().ok()?.scalars().ok()?, ", "))
}

impl Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Op::Parameter(parameter) => write!(f, "@param:{}", parameter.name),
            Op::Literal(literal) => {
                write!(f, "@literal{{{}}}", literal_values(literal).unwrap_or(" ... ".into()))
            }
            Op::Unknown(unknown) => write!(f, "unknown:{}", unknown.op),
            _ => write_operator(f, self.name(), &self.attributes()),
        }
    }
}

/// Writes `name[key=value,…]`.
pub fn write_operator(
    f: &mut fmt::Formatter<'_>,
    name: &str,
    attributes: &[(impl Display, impl Display)],
) -> fmt::Result {
    match joined(attributes.iter().map(|(key, value)| format!("{key}={value}")), ",") {
        attributes if attributes.is_empty() => f.write_str(name),
        attributes => write!(f, "{name}[{attributes}]"),
    }
}

/// An instruction's line from its parts, leaving out those that are empty.
pub fn line(
    [label, operator]: [&str; 2],
    inputs: &str,
    modules: &str,
    shape: Option<&dyn Display>,
    symbols: &BTreeSet<Arc<str>>,
) -> String {
    let shape = shape.map(ToString::to_string).unwrap_or_default();
    let parts = [
        ("(", inputs, ")"),
        (", [", modules, "]"),
        (" -> ", &shape, ""),
        (" # ", &joined(symbols, ", "), ""),
    ];
    let present = parts.into_iter().filter(|(_, part, _)| !part.is_empty());
    let line =
        present.fold(format!("{label} = {operator}"), |line, (open, part, close)| line + open + part + close);
    printable(&line).into()
}

impl Op {
    /// The operator with its attributes, after `prefix` unless the runtime itself carries it out.
    pub fn printed(&self, prefix: &str) -> String {
        format!("{}{self}", if matches!(self.class(), Class::Builtin | Class::Control) { "" } else { prefix })
    }
}

/// Prints the instructions of one module, and when displayed then the modules that they run.
pub struct Printer<'m> {
    module: &'m Module,
    prefix: &'m str,
    positions: Vec<usize>,
    /// What labels start with: outside the main module, its name.
    scope: String,
}

impl<'m> Printer<'m> {
    /// A printer that puts `prefix`, such as `ref::`, before the name of every operator that is not built in.
    pub fn new(module: &'m Module, prefix: &'m str) -> Self {
        let positions = module.positions();
        let scope = if module.name() == "main" { String::new() } else { format!("{}:", module.name()) };
        Self { module, prefix, positions, scope }
    }

    /// The number of instructions before `id`.
    pub fn position(&self, id: InsId) -> usize {
        self.positions[id.index()]
    }

    /// How other instructions refer to `id`.
    pub fn label(&self, id: InsId) -> String {
        match &self.module[id].op {
            Op::Parameter(parameter) => format!("{}{}", self.scope, parameter.name),
            _ => format!("{}@{}", self.scope, self.position(id)),
        }
    }

    /// The operator of `id` with its attributes.
    pub fn operator(&self, id: InsId) -> String {
        self.module[id].op.printed(self.prefix)
    }

    /// The line of `id`, with no newline.
    pub fn line(&self, id: InsId) -> String {
        let instruction = &self.module[id];
        line(
            [&self.label(id), &self.operator(id)],
            &joined(instruction.inputs.iter().map(|&input| self.label(input)), ","),
            &joined(instruction.op.bodies().iter().map(|body| body.name()), ", "),
            (!matches!(instruction.op, Op::Return)).then_some(&instruction.shape),
            &instruction.provenance.symbols,
        )
    }
}

impl Display for Printer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "module: \"{}\"", printable(self.module.name()))?;
        self.module.ids().try_for_each(|id| writeln!(f, "{}", self.line(id)))?;
        writeln!(f)?;
        let mut bodies = self.module.iter().flat_map(|(_, instruction)| instruction.op.bodies());
        bodies.try_for_each(|body| Printer::new(body, self.prefix).fmt(f))
    }
}

impl Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printer::new(self, "").fmt(f)
    }
}
