//! Our own version of a saved program: any operator of the IR, symbolic sizes, and each weight once.
//!
//! The structures here declare the file. They convert to and from the IR, which is therefore free to change.

mod fields;
mod operators;
mod version_1001;

use std::sync::Arc;

use crate::tuples::TupleStructure;
use migraphx_ir::op::Body;
use migraphx_ir::{self as ir, Builder, InsId, Op, Provenance, Result, ensure, error};
use serde::{Deserialize, Serialize};

use self::fields::{Expression, Field, LoadedTables, SavedTables, Symbol, item};
use self::operators::Operator;
use crate::{Tree, map};

/// The version that is written. It is far from MIGraphX's, so that the two never meet.
pub const OWN_VERSION: i64 = 1002;
pub(crate) const OLDEST_OWN_VERSION: i64 = 1001;

/// Subgraphs nest 32 deep, and compiling wraps parts of each in a body of their own.
const MAX_NESTING: usize = 80;

/// `expr` in JSON, as a file holds it.
pub fn expression_to_json(expr: &ir::Expr) -> Result<String> {
    let saved = Expression::save(expr, &mut SavedTables::default())?;
    serde_json::to_string(&saved).map_err(|error| error!(Invalid, "{error}"))
}

/// The expression that [`expression_to_json`] wrote.
pub fn expression_from_json(text: &str) -> Result<ir::Expr> {
    let saved: Expression = serde_json::from_str(text).map_err(|error| error!(Invalid, "{error}"))?;
    saved.load(&LoadedTables::default())
}

/// The keys of a file that hold its instructions. `buffers`, which holds the weights, stands beside them.
#[derive(Serialize, Deserialize)]
struct Graph {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    symbols: Vec<Symbol>,
    /// The branches and loop bodies, each before the module that runs it. They are not nested, so that reading them
    /// needs little stack.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    bodies: Vec<Module>,
    module: Module,
    /// How the module's tensors make up each result, if any result is a tuple.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    results: Vec<ResultStructure>,
}

/// Null for the next tensor, or the members of a tuple.
#[derive(Serialize, Deserialize)]
struct ResultStructure(Option<Vec<ResultStructure>>);

impl ResultStructure {
    fn save(structure: &TupleStructure) -> Self {
        match structure {
            TupleStructure::Tensor => Self(None),
            TupleStructure::Tuple(members) => Self(Some(members.iter().map(Self::save).collect())),
        }
    }

    fn load(self) -> TupleStructure {
        match self.0 {
            None => TupleStructure::Tensor,
            Some(members) => TupleStructure::Tuple(members.into_iter().map(Self::load).collect()),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Module {
    name: String,
    #[serde(default)]
    nodes: Vec<Node>,
}

#[derive(Serialize, Deserialize)]
struct Node {
    operator: Operator,
    /// The positions of earlier nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    inputs: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    debug_symbols: Vec<String>,
    /// The source tensors whose value the node holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    equals: Vec<String>,
}

impl Node {
    /// Adds the node to `module`, where the file's earlier nodes have the ids `known`.
    fn add_to(self, module: &mut ir::Module, known: &[InsId], tables: &LoadedTables) -> Result<InsId> {
        let inputs = self.inputs.iter().map(|&input| item(known, input).copied());
        let id = match self.operator.load(tables)? {
            Op::Parameter(parameter) => module.add_parameter(parameter.name, parameter.shape)?,
            op => module.add_op(op, &inputs.collect::<Result<Vec<_>>>()?)?,
        };
        let provenance = Provenance {
            symbols: self.debug_symbols.into_iter().map(Into::into).collect(),
            equals: self.equals.into_iter().map(Into::into).collect(),
        };
        module.add_provenance(id, &provenance);
        Ok(id)
    }
}

impl Module {
    fn of(module: &ir::Module, tables: &mut SavedTables) -> Result<Self> {
        let positions = module.positions();
        let mut nodes = Vec::new();
        for (_, instruction) in module.iter() {
            nodes.push(Node {
                operator: Operator::save(&instruction.op, tables)?,
                inputs: instruction.inputs.iter().map(|input| positions[input.index()]).collect(),
                debug_symbols: instruction.provenance.symbols.iter().map(ToString::to_string).collect(),
                equals: instruction.provenance.equals.iter().map(ToString::to_string).collect(),
            });
        }
        Ok(Self { name: module.name().to_owned(), nodes })
    }

    fn build(self, tables: &LoadedTables) -> Result<ir::Module> {
        let Self { name, nodes: mut sources } = self;
        let is_source = |node: &&Node| matches!(node.operator, Operator::Parameter(_) | Operator::Literal(_));
        let rest = sources.split_off(sources.iter().take_while(is_source).count());
        let mut module = ir::Module::new(&*name);
        let at = |position: usize, error: ir::Error| {
            error.context(format_args!("node {position} of module {name}"))
        };
        let mut known = Vec::new();
        // A module puts each new parameter or literal at its front, so adding them last to first restores their order.
        for (position, node) in sources.into_iter().enumerate().rev() {
            known.push(node.add_to(&mut module, &[], tables).map_err(|error| at(position, error))?);
        }
        known.reverse();
        for node in rest {
            known.push(node.add_to(&mut module, &known, tables).map_err(|error| at(known.len(), error))?);
        }
        Ok(module)
    }
}

/// A position in the file's bodies.
#[derive(Default, Serialize, Deserialize)]
struct BodyIndex(usize);

impl Field for BodyIndex {
    type Ir = Body;

    fn save(body: &Body, tables: &mut SavedTables) -> Result<Self> {
        let module = Module::of(body, tables)?;
        tables.bodies.push(module);
        Ok(Self(tables.bodies.len() - 1))
    }

    /// A body that two nodes shared would let a small file describe a program of any size.
    fn load(self, tables: &LoadedTables) -> Result<Body> {
        item(&tables.bodies, self.0)?.take().ok_or_else(|| error!(Invalid, "body {} is used twice", self.0))
    }
}

/// How many levels of bodies lie inside `module`.
fn nesting(module: &ir::Module) -> usize {
    let bodies = module.iter().flat_map(|(_, instruction)| instruction.op.bodies());
    bodies.map(|body| 1 + nesting(body)).max().unwrap_or(0)
}

/// Adds the keys that hold `module` and the structure of its `results` to `file`.
pub(crate) fn write(file: &mut Tree, module: &ir::Module, results: &[TupleStructure]) -> Result<()> {
    let mut tables = SavedTables::default();
    let module = Module::of(module, &mut tables)?;
    let graph = Graph {
        symbols: tables.symbols,
        bodies: tables.bodies,
        module,
        results: results.iter().map(ResultStructure::save).collect(),
    };
    let mut keys = serde_json::to_value(graph).map_err(|cause| error!(Internal, "{cause}"))?;
    for key in GRAPH_KEYS {
        if let Some(value) = keys.get_mut(key) {
            file.add_unless_empty(key, Tree::from_json(value.take()));
        }
    }
    let buffers = tables.buffers.into_iter().map(|literal| map! {"data": Tree::Bytes(literal)});
    file.add_unless_empty("buffers", Tree::list(buffers));
    Ok(())
}

const GRAPH_KEYS: [&str; 4] = ["symbols", "bodies", "module", "results"];

/// The checked module of `file`, which has this `version`, and the structure of its results.
pub(crate) fn read(file: &Tree, version: i64) -> Result<(ir::Module, Vec<TupleStructure>)> {
    let present = GRAPH_KEYS.into_iter().filter(|key| *file.get(key) != Tree::Null);
    let mut keys = serde_json::Value::from_iter(present.map(|key| (key, file.get(key).to_json())));
    if version == 1001 {
        version_1001::migrate(&mut keys);
    }
    let graph: Graph = serde_path_to_error::deserialize(keys).map_err(|cause| error!(Invalid, "{cause}"))?;
    let mut tables = LoadedTables {
        bodies: Vec::new(),
        symbols: graph.symbols.into_iter().map(Symbol::load).collect::<Result<_>>()?,
        buffers: file.each("buffers", |buffer| buffer.get("data").tensor())?,
    };
    for body in graph.bodies {
        let body = body.build(&tables)?;
        ensure!(nesting(&body) < MAX_NESTING, "modules nest more than {MAX_NESTING} deep");
        tables.bodies.push(Some(Body(Arc::new(body))).into());
    }
    let module = graph.module.build(&tables)?;
    ensure!(module.name() == "main", "the outermost module is named {:?}, not main", module.name());
    Ok((module, graph.results.into_iter().map(ResultStructure::load).collect()))
}
