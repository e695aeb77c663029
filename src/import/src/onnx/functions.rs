//! The functions that a model defines, and the check that every operator it uses is known.

use std::collections::{BTreeMap, HashMap, HashSet};

use migraphx_ir::{Result, bail};

use super::order::{label, subgraphs};
use super::proto::{AttributeProto, FunctionProto, NodeProto};
use super::schema;

/// How many nodes of each unsupported operator an error names.
const NAMED_NODES: usize = 3;

/// A model's functions by domain, name and overload.
pub(super) struct Functions<'m>(HashMap<[&'m str; 3], &'m FunctionProto>);

impl<'m> Functions<'m> {
    pub fn new(functions: &'m [FunctionProto]) -> Self {
        Self(
            functions
                .iter()
                .map(|function| ([function.domain(), function.name(), function.overload()], function))
                .collect(),
        )
    }

    /// The function that `node` calls. A standard operator of the same name wins.
    pub fn called_by(&self, node: &NodeProto) -> Option<&'m FunctionProto> {
        let is_standard =
            schema::is_default_domain(node.domain()) && schema::is_declared(node.domain(), node.op_type());
        // A shorter borrow of the keys lets a node that lives less long than the model be looked up.
        let functions: &HashMap<[&str; 3], &'m FunctionProto> = &self.0;
        functions.get(&[node.domain(), node.op_type(), node.overload()]).copied().filter(|_| !is_standard)
    }

    /// Fails with one message that lists every operator in or under `nodes` that cannot be imported.
    pub fn check_operators(&self, nodes: &'m [NodeProto]) -> Result<()> {
        let mut unknown = BTreeMap::<(&str, &str), Vec<&NodeProto>>::new();
        let (mut pending, mut visited) = (vec![nodes], HashSet::new());
        while let Some(nodes) = pending.pop() {
            for node in nodes {
                pending.extend(subgraphs(node).map(|graph| graph.node.as_slice()));
                match self.called_by(node) {
                    Some(function) => {
                        if visited.insert(std::ptr::from_ref(function)) {
                            pending.push(&function.node);
                        }
                    }
                    None if schema::is_declared(node.domain(), node.op_type()) => {}
                    None => unknown.entry((node.op_type(), node.domain())).or_default().push(node),
                }
            }
        }
        let describe = |((op_type, domain), nodes): (&(&str, &str), &Vec<&NodeProto>)| {
            let domain = if schema::is_default_domain(domain) {
                String::new()
            } else {
                format!(" of domain {domain}")
            };
            let mut labels: Vec<String> = nodes.iter().take(NAMED_NODES).map(|node| label(node)).collect();
            labels.extend(
                (nodes.len() > NAMED_NODES).then(|| format!("and {} more", nodes.len() - NAMED_NODES)),
            );
            format!("Unknown operator: {op_type}{domain} (node {})", labels.join(", "))
        };
        match unknown.is_empty() {
            true => Ok(()),
            false => bail!(Unsupported, "{}", unknown.iter().map(describe).collect::<Vec<_>>().join("; ")),
        }
    }
}

/// The body of `function` with the attributes of `call`, or their defaults, in place of references to them.
pub(super) fn instantiate(function: &FunctionProto, call: &NodeProto) -> Result<Vec<NodeProto>> {
    let defaults = function.attribute_proto.iter().map(AttributeProto::name);
    let declared: Vec<&str> = function.attribute.iter().map(String::as_str).chain(defaults).collect();
    schema::check_attributes(call, &declared)?;
    let mut nodes = function.node.clone();
    resolve(&mut nodes, &|name| {
        call.attribute.iter().chain(&function.attribute_proto).find(|given| given.name() == name)
    });
    Ok(nodes)
}

fn resolve<'a>(nodes: &mut [NodeProto], given: &dyn Fn(&str) -> Option<&'a AttributeProto>) {
    for node in nodes {
        node.attribute.retain_mut(|attribute| {
            if attribute.ref_attr_name().is_empty() {
                for graph in attribute.g.iter_mut() {
                    resolve(&mut graph.node, given);
                }
                return true;
            }
            let value = given(attribute.ref_attr_name());
            value
                .map(|value| *attribute = AttributeProto { name: attribute.name.take(), ..value.clone() })
                .is_some()
        });
    }
}
