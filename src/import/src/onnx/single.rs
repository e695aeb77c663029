//! One ONNX operator outside any model, for the named operators that mean the same.

use migraphx_ir::{InsId, Result, Value, error};

use super::graph::Importer;
use super::node::Node;
use super::proto::{AttributeProto, NodeProto};
use super::{Options, ops};
use crate::graph_builder::GraphBuilder;

const OPSET: i64 = 23;

/// The attribute has no type, so that it reads as whichever its operator expects.
fn attribute(&(name, value): &(&str, &Value)) -> AttributeProto {
    let mut proto = AttributeProto { name: Some(name.into()), ..AttributeProto::default() };
    for item in if let Value::List(items) = value { items } else { std::slice::from_ref(value) } {
        match item {
            Value::Float(number) => proto.floats.push(*number as f32),
            Value::Text(text) => proto.strings.push(text.clone().into()),
            other => proto.ints.extend(other.integer().map(|whole| whole as i64)),
        }
    }
    (proto.f, proto.i) = (proto.floats.first().copied(), proto.ints.first().copied());
    AttributeProto { s: proto.strings.first().cloned(), ..proto }
}

/// Adds the operator `op_type` to `graph`. Gives all its results.
pub(crate) fn apply(
    graph: &mut GraphBuilder,
    op_type: &str,
    attributes: &[(&str, &Value)],
    inputs: &[Option<InsId>],
) -> Result<Vec<InsId>> {
    let import = ops::find("", op_type).ok_or_else(|| error!(Internal, "ONNX has no {op_type}"))?;
    let proto = NodeProto {
        op_type: Some(op_type.into()),
        attribute: attributes.iter().map(attribute).collect(),
        // No operator has more results than these.
        output: vec!["result".into(); 4],
        ..NodeProto::default()
    };
    let options = Options::default();
    let storage = super::tensor::Storage {
        inline: crate::protobuf::InlineData::default(),
        external: super::external_data::ExternalData::new(crate::Source::Buffer(&[]), None),
    };
    let mut importer = Importer::new(&[], &[], &storage, &options);
    std::mem::swap(graph, &mut importer.graph);
    let results = import(&mut Node::new(&mut importer, &proto, inputs.to_vec(), OPSET));
    std::mem::swap(graph, &mut importer.graph);
    results
}
