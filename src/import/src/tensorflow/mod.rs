//! Frozen TensorFlow graphs. Operators mean what they do in TensorFlow.

mod arrays;
mod math;
mod network;
mod node;

/// The messages of `proto/tensorflow.proto`.
mod proto {
    include!(concat!(env!("OUT_DIR"), "/tensorflow.rs"));
}

use std::collections::{BTreeMap, HashMap, HashSet};

use migraphx_ir::{Builder, InsId, Result, Shape, bail, ensure, error};

use self::node::Node;
use self::proto::{GraphDef, NodeDef};
use crate::builder::GraphBuilder;
use crate::protobuf::{InlineData, ModelMessage, Weights};
use crate::{Model, Source};

const TO_NCHW: [usize; 4] = [0, 3, 1, 2];
const TO_NHWC: [usize; 4] = [0, 2, 3, 1];

/// A node's results.
type Outputs = Result<Vec<InsId>>;
type Import = fn(&mut Node) -> Outputs;
type Table = &'static [(&'static str, Import)];

fn one(result: Result<InsId>) -> Outputs {
    Ok(vec![result?])
}

fn imports() -> impl Iterator<Item = &'static (&'static str, Import)> {
    [arrays::TABLE, math::TABLE, network::TABLE].into_iter().flatten()
}

/// How to read a graph.
pub struct Options<'a> {
    /// Whether inputs and results of rank 4 are NCHW outside the graph and NHWC inside.
    pub nhwc: bool,
    /// The size of each unknown dimension of a placeholder.
    pub default_dim: usize,
    /// Parameter shapes by placeholder name.
    pub input_dims: &'a BTreeMap<String, Vec<usize>>,
    /// The results; if empty, the nodes that nothing reads.
    pub output_names: &'a [String],
}

/// The operators that can be read, sorted.
pub fn operator_names() -> Vec<&'static str> {
    let mut names = Vec::from_iter(imports().map(|&(name, _)| name));
    names.sort_unstable();
    names
}

/// Reads a binary `GraphDef`.
pub fn parse(source: Source, options: &Options) -> Result<Model> {
    source.import(Weights::Keep, |graph, data| import(graph, &data, options))
}

impl ModelMessage for GraphDef {
    const DESCRIPTION: &str = "a frozen TensorFlow graph";

    fn has_graph(&self) -> bool {
        self.node.iter().any(|node| !node.op().is_empty())
    }
}

/// The node and the result of it that `reference` names.
fn split_reference(reference: &str) -> (&str, usize) {
    let numbered = reference.rsplit_once(':').and_then(|(name, index)| Some((name, index.parse().ok()?)));
    numbered.unwrap_or((reference.trim_start_matches('^'), 0))
}

fn data_inputs(node: &NodeDef) -> impl Iterator<Item = &String> {
    node.input.iter().filter(|input| !input.starts_with('^'))
}

fn unread_nodes(graph: &GraphDef) -> Vec<String> {
    let read: HashSet<&str> =
        graph.node.iter().flat_map(|node| &node.input).map(|input| split_reference(input).0).collect();
    let is_result =
        |node: &&NodeDef| !read.contains(node.name()) && !["Const", "NoOp", "Assert"].contains(&node.op());
    let mut names = Vec::from_iter(graph.node.iter().filter(is_result).map(|node| node.name().to_owned()));
    names.sort_unstable();
    names
}

/// The nodes that `results` depend on, each after its inputs.
fn needed_nodes<'g>(graph: &'g GraphDef, results: &[String]) -> Result<Vec<&'g NodeDef>> {
    let nodes: HashMap<&str, &NodeDef> = graph.node.iter().map(|node| (node.name(), node)).collect();
    let find = |reference: &String| {
        nodes
            .get(split_reference(reference).0)
            .copied()
            .ok_or_else(|| error!(Invalid, "there is no node \"{reference}\""))
    };
    let (mut order, mut finished) = (Vec::new(), HashMap::new());
    let mut pending =
        results.iter().rev().map(|name| Ok((find(name)?, false))).collect::<Result<Vec<_>>>()?;
    while let Some((node, inputs_done)) = pending.pop() {
        match (finished.get(node.name()), inputs_done) {
            (Some(true), _) => continue,
            (Some(false), false) => bail!(Invalid, "the graph has a cycle through node \"{}\"", node.name()),
            (_, true) => order.push(node),
            (None, false) => {
                pending.push((node, true));
                data_inputs(node)
                    .try_for_each(|input| find(input).map(|input| pending.push((input, false))))?;
            }
        }
        finished.insert(node.name(), inputs_done);
    }
    Ok(order)
}

fn add_placeholder(node: &mut Node, options: &Options) -> Result<InsId> {
    let name = node.proto.name();
    let lens = match (
        options.input_dims.get(name),
        node.attribute("shape").and_then(|shape| shape.shape.as_ref()),
    ) {
        (Some(lens), _) => lens.clone(),
        (None, Some(shape)) if !shape.unknown_rank() => {
            let known = |dim: &proto::tensor_shape_proto::Dim| {
                usize::try_from(dim.size()).ok().filter(|&len| len > 0)
            };
            let lens = Vec::from_iter(shape.dim.iter().map(|dim| known(dim).unwrap_or(options.default_dim)));
            if options.nhwc && lens.len() == 4 { TO_NCHW.map(|axis| lens[axis]).into() } else { lens }
        }
        _ => bail!(Invalid, "its shape is not in the file, so it must be given"),
    };
    let shape = Shape::of(node.dtype("dtype")?, &lens);
    let parameter = node.graph.module_mut().add_parameter(name, shape)?;
    if options.nhwc && lens.len() == 4 { node.transpose(parameter, &TO_NHWC) } else { Ok(parameter) }
}

fn import(graph: &GraphDef, data: &InlineData, options: &Options) -> Result<Model> {
    let output_names =
        if options.output_names.is_empty() { unread_nodes(graph) } else { options.output_names.to_vec() };
    ensure!(!output_names.is_empty(), "the graph has no outputs");
    let is_placeholder = |node: &&NodeDef| node.op() == "Placeholder";
    let needed =
        Vec::from_iter(needed_nodes(graph, &output_names)?.into_iter().filter(|node| !is_placeholder(node)));
    let import_of =
        |node: &NodeDef| imports().find(|(name, _)| *name == node.op()).map(|&(_, import)| import);
    let unknown: BTreeMap<&str, &str> = needed
        .iter()
        .rev()
        .filter(|node| import_of(node).is_none())
        .map(|node| (node.op(), node.name()))
        .collect();
    if !unknown.is_empty() {
        let list = Vec::from_iter(
            unknown.iter().map(|(op, name)| format!("Unknown operator: {op} (node \"{name}\")")),
        );
        bail!(Unsupported, "{}", list.join("; "));
    }

    let (mut builder, mut values) = (GraphBuilder::default(), HashMap::<&str, Vec<InsId>>::new());
    let value = |values: &HashMap<&str, Vec<InsId>>, reference: &str| {
        let (name, index) = split_reference(reference);
        values
            .get(name)
            .and_then(|results| results.get(index).copied())
            .ok_or_else(|| error!(Invalid, "node \"{name}\" has no output {index}"))
    };
    for proto in graph.node.iter().filter(is_placeholder).chain(needed) {
        let place = format!("{} node \"{}\"", proto.op(), proto.name());
        builder.place = Some(place.clone());
        let results =
            data_inputs(proto).map(|input| value(&values, input)).collect::<Outputs>().and_then(|inputs| {
                let mut node = Node { graph: &mut builder, proto, data, inputs, nhwc: options.nhwc };
                match import_of(proto) {
                    Some(import) => import(&mut node),
                    None => one(add_placeholder(&mut node, options)),
                }
            });
        values.insert(proto.name(), results.map_err(|error| error.context(place))?);
    }
    let result = |name: &String| {
        let y = value(&values, name)?;
        if options.nhwc && builder.rank_of(y) == 4 { builder.transpose(y, &TO_NCHW) } else { Ok(y) }
    };
    let results = output_names.iter().map(result).collect::<Outputs>()?;
    let mut module = builder.into_module();
    module.add_return(&results)?;
    Ok(Model { module, output_names, constant_inputs: Vec::new(), description: Default::default() })
}
