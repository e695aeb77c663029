//! Puts nodes in an order in which they can run.

use std::collections::{BTreeSet, HashMap, HashSet};

use migraphx_ir::{Result, bail};

use super::proto::{GraphProto, NodeProto};

/// A node's name, or for an unnamed one its first output.
pub(super) fn label(node: &NodeProto) -> String {
    match node.name() {
        [] => format!("producing \"{}\"", node.output.first().map_or("", String::as_str)),
        name => format!("\"{}\"", String::from_utf8_lossy(name)),
    }
}

pub(super) fn subgraphs(node: &NodeProto) -> impl Iterator<Item = &GraphProto> {
    node.attribute.iter().filter_map(|attribute| attribute.g.as_ref())
}

/// The names from outside that `node` reads, also from within its subgraphs.
fn names_read(node: &NodeProto) -> Vec<&String> {
    let mut names: Vec<&String> = node.input.iter().collect();
    for graph in subgraphs(node) {
        let declared = graph
            .input
            .iter()
            .map(|input| &input.name)
            .chain(graph.initializer.iter().map(|tensor| &tensor.name));
        let own: HashSet<&String> =
            declared.flatten().chain(graph.node.iter().flat_map(|node| &node.output)).collect();
        let read =
            graph.node.iter().flat_map(names_read).chain(graph.output.iter().flat_map(|output| &output.name));
        names.extend(read.filter(|name| !own.contains(name)));
    }
    names
}

/// The nodes' indices with each after its producers, in file order where that allows.
pub(super) fn execution_order(nodes: &[NodeProto]) -> Result<Vec<usize>> {
    let mut producers = HashMap::with_capacity(nodes.len());
    for (index, node) in nodes.iter().enumerate() {
        producers.extend(node.output.iter().filter(|name| !name.is_empty()).map(|name| (name, index)));
    }
    let (mut waiting, mut consumers) = (vec![0usize; nodes.len()], vec![Vec::new(); nodes.len()]);
    for (index, node) in nodes.iter().enumerate() {
        for &producer in names_read(node).into_iter().filter_map(|name| producers.get(name)) {
            waiting[index] += 1;
            consumers[producer].push(index);
        }
    }
    let mut ready: BTreeSet<usize> = (0..nodes.len()).filter(|&index| waiting[index] == 0).collect();
    let mut order = Vec::with_capacity(nodes.len());
    while let Some(index) = ready.pop_first() {
        order.push(index);
        for &consumer in &consumers[index] {
            waiting[consumer] -= 1;
            if waiting[consumer] == 0 {
                ready.insert(consumer);
            }
        }
    }
    match waiting.iter().position(|&count| count > 0) {
        Some(stuck) => bail!(Invalid, "the graph has a cycle at or before node {}", label(&nodes[stuck])),
        None => Ok(order),
    }
}
