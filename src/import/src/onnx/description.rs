//! What a model says about itself, beside its graph.

use std::collections::{BTreeMap, HashMap};

use super::proto::{GraphProto, ModelProto, ValueInfoProto};

/// A model's notes on where it comes from. None of them affects its results.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The tool that wrote it.
    pub producer_name: String,
    /// The name of its graph.
    pub graph_name: String,
    /// Its namespace, such as `com.example`.
    pub domain: String,
    /// Its documentation.
    pub description: String,
    /// Its graph's documentation.
    pub graph_description: String,
    /// Its own version.
    pub version: i64,
    /// Whatever else its maker stored, such as the names of its classes.
    pub custom: BTreeMap<String, String>,
}

/// A dimension of an input or an output, as the model declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeclaredDim {
    /// It has a size.
    Fixed,
    /// It is left open, under this name unless that is empty.
    Open(String),
}

/// What a model declares that its module does not hold.
#[derive(Clone, Debug, Default)]
pub struct Description {
    /// Its notes.
    pub metadata: Metadata,
    /// The dimensions of each input and output, by its name.
    pub dims: HashMap<String, Vec<DeclaredDim>>,
}

/// Exporters write these for dimensions that have nothing to do with each other.
pub(super) const NO_NAMES: [&str; 4] = ["", "?", "None", "-1"];

fn declared_dims(value: &ValueInfoProto) -> Option<(String, Vec<DeclaredDim>)> {
    let dims = &value.r#type.as_ref()?.tensor_type.as_ref()?.shape.as_ref()?.dim;
    let dims = dims.iter().map(|dim| match dim.dim_value {
        Some(1..) => DeclaredDim::Fixed,
        _ if NO_NAMES.contains(&dim.dim_param()) => DeclaredDim::Open(String::new()),
        _ => DeclaredDim::Open(dim.dim_param().to_owned()),
    });
    Some((value.name().to_owned(), dims.collect()))
}

pub(super) fn describe(model: &ModelProto, graph: &GraphProto) -> Description {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let metadata = Metadata {
        producer_name: text(model.producer_name()),
        graph_name: text(graph.name()),
        domain: text(model.domain()),
        description: text(model.doc_string()),
        graph_description: text(graph.doc_string()),
        version: model.model_version(),
        custom: model.metadata_props.iter().map(|entry| (text(entry.key()), text(entry.value()))).collect(),
    };
    Description {
        metadata,
        dims: graph.output.iter().chain(&graph.input).filter_map(declared_dims).collect(),
    }
}
