//! Programs as MIGraphX's interfaces and files describe them.
//!
//! A [`Listing`] holds operators by name, and its modules read each other's values directly. It is never optimised
//! or run: it is lowered to a [`Module`] first. It has no rank 0: a scalar has length 1 and stride 0, and a shape
//! with no axes stands for an omitted value.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::fmt;

use crate::print::{joined, write_operator};
use crate::{Dim, Literal, Module, Op, Provenance, Shape, Value};

/// An operator's name and attributes.
#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    /// The name.
    pub name: String,
    /// The attributes.
    pub attributes: Vec<(String, Value)>,
}

impl Operation {
    /// The attribute `key`.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.attributes.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }
}

impl From<&Op> for Operation {
    fn from(op: &Op) -> Self {
        let attributes = op.attributes().into_iter().map(|(key, value)| (key.to_owned(), value));
        Self { name: op.name().to_owned(), attributes: attributes.collect() }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.name.as_str(), self.attributes.as_slice()) {
            ("@comment", [(_, text)]) => write!(f, "@comment: {text}"),
            ("unknown:", [(_, op)]) => write!(f, "unknown:{op}"),
            ("load", [(_, Value::Shape(shape)), (_, Value::Int(offset))]) => {
                write!(f, "load[offset={offset},end={}]", offset + shape.bytes().unwrap_or(0) as i128)
            }
            (name, attributes) => write_operator(f, name, attributes),
        }
    }
}

/// What an [`Entry`] is.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// `@param`, with its name.
    Parameter(String),
    /// `@literal`
    Literal(Literal),
    /// `@return`
    Return,
    /// Any other operator.
    Apply(Operation),
}

impl Action {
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
pub struct Entry {
    /// What it does.
    pub action: Action,
    /// Its operands, as indices of entries of its own or an enclosing module.
    pub inputs: Vec<usize>,
    /// The modules that it runs, as indices.
    pub modules: Vec<usize>,
    /// The shape of its result.
    pub shape: Shape,
    /// Where it came from.
    pub provenance: Provenance,
    /// The flag of this name in a file. It is only kept, to be written again.
    pub normalized: bool,
}

impl Entry {
    /// An entry that runs no module. An operator's shape is still to be inferred.
    pub fn new(action: Action, inputs: Vec<usize>, shape: Shape) -> Self {
        Self {
            action,
            inputs,
            modules: Vec::new(),
            shape,
            provenance: Provenance::default(),
            normalized: false,
        }
    }
}

/// One module of a [`Listing`].
#[derive(Clone, Debug, Default)]
pub struct Section {
    /// The name, which no other module of the program has.
    pub name: String,
    /// Its entries, in order.
    pub order: VecDeque<usize>,
    /// Its parameters, in the order declared.
    pub parameters: Vec<usize>,
}

/// A program of named modules. Module 0 is the entry.
#[derive(Clone, Debug)]
pub struct Listing {
    /// The instructions of all modules. Indices are never reused.
    pub entries: Vec<Entry>,
    /// The modules.
    pub modules: Vec<Section>,
    /// What the first entries and modules only show, if the listing was made [from a module](Self::of).
    pub base: Option<Base>,
}

/// The module that a [`Listing`] was made from. Later entries may read its values, and replace its return.
#[derive(Clone, Debug)]
pub struct Base {
    /// The module.
    pub module: Module,
    /// The entry of each of its instructions, in order.
    pub entries: Vec<usize>,
    /// How many of the listing's modules show it and its bodies.
    pub modules: usize,
}

impl Default for Listing {
    fn default() -> Self {
        let main = Section { name: "main".into(), ..Section::default() };
        Self { entries: Vec::new(), modules: vec![main], base: None }
    }
}

impl Shape {
    /// This shape as a [`Listing`] holds it.
    #[must_use]
    pub fn listed(&self) -> Shape {
        match self.rank() {
            _ if self.is_tuple() => Shape::tuple(self.members().iter().map(Shape::listed).collect()),
            0 => Shape::strided(self.dtype(), vec![Dim::ONE], vec![Dim::ZERO]),
            _ => self.clone(),
        }
    }

    /// This shape of a [`Listing`], with rank 0 for a scalar.
    #[must_use]
    pub fn unlisted(&self) -> Shape {
        match () {
            () if self.is_tuple() => Shape::tuple(self.members().iter().map(Shape::unlisted).collect()),
            () if self.is_listed_scalar() => Shape::scalar(self.dtype()),
            () => self.clone(),
        }
    }

    /// Whether this is a scalar as a [`Listing`] holds it.
    pub fn is_listed_scalar(&self) -> bool {
        self.rank() == 1 && self.dims()[0].is(1) && self.strides()[0].is(0)
    }
}

/// Prints a shape of a [`Listing`].
pub struct Listed<'a>(pub &'a Shape);

impl fmt::Display for Listed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.rank() == 0 && !self.0.is_tuple() {
            true => write!(f, "{}, {{}}, {{}}", self.0.dtype()),
            false => self.0.fmt(f),
        }
    }
}

impl Listing {
    /// `module` and its bodies, operator for operator. It may name operators that only a `Module` can have.
    pub fn of(module: &Module) -> Self {
        let mut listing = Self { entries: Vec::new(), modules: Vec::new(), base: None };
        listing.add_module(module);
        let (entries, modules) = (listing.modules[0].order.clone().into(), listing.modules.len());
        Self { base: Some(Base { module: module.clone(), entries, modules }), ..listing }
    }

    fn add_module(&mut self, module: &Module) -> usize {
        let (index, mut entry_of) = (self.modules.len(), vec![0; module.id_limit()]);
        self.modules.push(Section { name: module.name().to_owned(), ..Section::default() });
        for (id, instruction) in module.iter() {
            let action = match &instruction.op {
                Op::Parameter(parameter) => Action::Parameter(parameter.name.clone()),
                Op::Literal(literal) => Action::Literal(literal.clone()),
                Op::Return => Action::Return,
                op => Action::Apply(op.into()),
            };
            let inputs = instruction.inputs.iter().map(|input| entry_of[input.index()]).collect();
            let mut entry = Entry::new(action, inputs, instruction.shape.listed());
            entry.modules = instruction.op.bodies().iter().map(|body| self.add_module(body)).collect();
            entry.provenance = instruction.provenance.clone();
            entry_of[id.index()] = self.entries.len();
            self.modules[index].order.push_back(self.entries.len());
            self.entries.push(entry);
        }
        self.modules[index].parameters = module.parameters().map(|(id, _)| entry_of[id.index()]).collect();
        index
    }

    /// The `@return` of `module`, if it has one.
    pub fn return_of(&self, module: usize) -> Option<usize> {
        self.modules[module].order.back().copied().filter(|&last| self.entries[last].action == Action::Return)
    }

    /// The results of `module`: the inputs of its `@return`, or without one its last instruction.
    pub fn outputs(&self, module: usize) -> Vec<usize> {
        let last = || Vec::from_iter(self.modules[module].order.back().copied());
        self.return_of(module).map_or_else(last, |returned| self.entries[returned].inputs.clone())
    }

    /// The parameters of `module` with their names, in the order declared.
    pub fn parameters(&self, module: usize) -> impl Iterator<Item = (usize, &str)> {
        self.modules[module].parameters.iter().filter_map(|&entry| match &self.entries[entry].action {
            Action::Parameter(name) => Some((entry, name.as_str())),
            _ => None,
        })
    }

    /// `roots` and the modules that they run, directly or not, each once and in order of use.
    pub fn reached_from(&self, roots: impl DoubleEndedIterator<Item = usize>) -> Vec<usize> {
        let (mut found, mut seen, mut pending) = (Vec::new(), HashSet::new(), Vec::from_iter(roots.rev()));
        while let Some(module) = pending.pop() {
            if seen.insert(module) {
                found.push(module);
                let entries = self.modules[module].order.iter().rev();
                pending.extend(entries.flat_map(|&entry| self.entries[entry].modules.iter().rev()));
            }
        }
        found
    }

    /// Every module: the main one, those that it runs, and then the unused ones.
    pub fn printed_order(&self) -> Vec<usize> {
        self.reached_from(0..self.modules.len())
    }

    /// The entries of other modules that `modules`, or those that they run, read.
    pub fn captured_by(&self, modules: &[usize]) -> BTreeSet<usize> {
        let reached = self.reached_from(modules.iter().copied());
        let own: HashSet<usize> =
            reached.iter().flat_map(|&module| &self.modules[module].order).copied().collect();
        own.iter()
            .flat_map(|&entry| &self.entries[entry].inputs)
            .filter(|input| !own.contains(input))
            .copied()
            .collect()
    }

    /// Puts every module in depth-first order from its results, inputs left to right. Unused entries come first.
    pub fn sort(&mut self) {
        for module in 0..self.modules.len() {
            let order = &self.modules[module].order;
            let mut unplaced: HashSet<usize> = order.iter().copied().collect();
            let needs = |entry: usize| {
                let Entry { inputs, modules, .. } = &self.entries[entry];
                inputs.iter().copied().chain(self.captured_by(modules)).collect::<Vec<_>>()
            };
            let read: HashSet<usize> = order.iter().flat_map(|&entry| needs(entry)).collect();
            let roots = order.iter().rev().filter(|entry| !read.contains(entry));
            let (mut sorted, mut pending) =
                (VecDeque::new(), Vec::from_iter(roots.map(|&root| (root, false))));
            while let Some((entry, is_ready)) = pending.pop() {
                if is_ready {
                    sorted.push_back(entry);
                } else if unplaced.remove(&entry) {
                    pending.push((entry, true));
                    pending.extend(needs(entry).into_iter().rev().map(|input| (input, false)));
                }
            }
            self.modules[module].order = sorted;
        }
    }

    /// By entry, how other instructions refer to it.
    pub fn labels(&self) -> Vec<String> {
        let mut labels = vec![String::new(); self.entries.len()];
        for (index, module) in self.modules.iter().enumerate() {
            let scope = if index == 0 { String::new() } else { format!("{}:", module.name) };
            for (position, &entry) in module.order.iter().enumerate() {
                labels[entry] = match &self.entries[entry].action {
                    Action::Parameter(name) => format!("{scope}{name}"),
                    _ => format!("{scope}@{position}"),
                };
            }
        }
        labels
    }

    /// Whether `entry` carries the `ref::` prefix in a program compiled for `ref`.
    pub fn takes_prefix(&self, entry: usize) -> bool {
        let Entry { action, modules, .. } = &self.entries[entry];
        modules.is_empty()
            && !action.name().starts_with('@')
            && crate::op::custom_operator(action.name()).is_none()
    }

    /// The operator of `entry` with its attributes, after `prefix`.
    pub fn operator(&self, entry: usize, prefix: &str) -> String {
        match &self.entries[entry].action {
            Action::Parameter(name) => format!("@param:{name}"),
            Action::Literal(literal) => Op::Literal(literal.clone()).to_string(),
            Action::Return => "@return".into(),
            Action::Apply(operation) => {
                format!("{}{operation}", if self.takes_prefix(entry) { prefix } else { "" })
            }
        }
    }

    /// The instructions of `module`, one to a line, given the [`labels`](Self::labels).
    pub fn lines(&self, module: usize, labels: &[String], prefix: &str) -> String {
        let mut text = String::new();
        for &index in &self.modules[module].order {
            let Entry { action, inputs, modules, shape, provenance, .. } = &self.entries[index];
            text += &crate::print::line(
                [&labels[index], &self.operator(index, prefix)],
                &joined(inputs.iter().map(|&input| &labels[input]), ","),
                &joined(modules.iter().map(|&module| &self.modules[module].name), ", "),
                (*action != Action::Return).then_some(&Listed(shape)),
                &provenance.symbols,
            );
            text.push('\n');
        }
        text
    }

    /// The printed program, with `prefix` before the names of operators.
    pub fn text(&self, prefix: &str) -> String {
        let labels = self.labels();
        let module = |index: usize| {
            format!(
                "module: \"{}\"\n{}\n",
                crate::printable(&self.modules[index].name),
                self.lines(index, &labels, prefix)
            )
        };
        self.printed_order().into_iter().map(module).collect()
    }
}

/// How a program's tensors are grouped into one of its results.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Nest {
    /// The next tensor.
    Tensor,
    /// A tuple.
    Tuple(Vec<Nest>),
}

impl Nest {
    /// The grouping of a value of `shape`.
    pub fn of(shape: &Shape) -> Self {
        if shape.is_tuple() {
            Self::Tuple(shape.members().iter().map(Self::of).collect())
        } else {
            Self::Tensor
        }
    }

    /// Groups the next of `parts`, making each tuple with `tuple`. `None` if they are too few.
    pub fn group<T>(&self, parts: &mut dyn Iterator<Item = T>, tuple: fn(Vec<T>) -> T) -> Option<T> {
        match self {
            Self::Tensor => parts.next(),
            Self::Tuple(nests) => {
                nests.iter().map(|nest| nest.group(parts, tuple)).collect::<Option<_>>().map(tuple)
            }
        }
    }
}
