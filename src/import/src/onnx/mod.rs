//! ONNX.

pub(crate) mod description;
mod external_data;
mod functions;
mod graph;
mod importer;
mod inputs;
mod node;
mod ops;
mod order;
mod ranks;
mod schema;
mod shared_dims;
mod tensor;
#[cfg(test)]
mod tests;
mod tracing;

/// The messages of `proto/onnx.proto`.
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/onnx.rs"));
}

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use migraphx_ir::{Module, Result, bail};

use self::external_data::ExternalData;
use self::tensor::Storage;
use crate::protobuf::{ModelMessage, Weights};
use crate::{Model, Source};

/// The sizes that an input dimension may take.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Range {
    /// The least size.
    pub min: usize,
    /// The greatest size.
    pub max: usize,
    /// Sizes worth optimising for, ascending.
    pub optimals: Vec<usize>,
}

/// How to read a model.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Whole shapes by input name. They win over everything else; unknown names are ignored. An input that has an
    /// initializer is a parameter only if it is named here.
    pub input_dims: BTreeMap<String, Vec<Range>>,
    /// Ranges by the name of a symbolic dimension.
    pub named_dims: BTreeMap<String, Range>,
    /// The range of any other unknown dimension; 1 if absent.
    pub default_dim: Option<Range>,
    /// The folder of external data, if it is not the model's own.
    pub external_data_folder: Option<PathBuf>,
    /// Whether instructions record the nodes and tensors that they stand for.
    pub debug_symbols: bool,
    /// Whether a node of an unknown operator becomes a placeholder rather than an error.
    pub skip_unknown_operators: bool,
    /// Whether a node that cannot be read first logs the instructions made before it.
    pub log_program_on_error: bool,
    /// The trip count of a Loop that has none.
    pub default_loop_iterations: Option<i64>,
    /// The most iterations of any Loop.
    pub loop_iteration_limit: Option<i64>,
}

/// The operators that can be read, sorted.
pub fn operator_names() -> Vec<&'static str> {
    let names: BTreeSet<&str> = ops::all().map(|(_, name)| name).collect();
    names.into_iter().collect()
}

/// Reads a model.
pub fn parse(source: Source, options: &Options) -> Result<Model> {
    let external = ExternalData::new(source, options.external_data_folder.as_deref());
    source.import(Weights::Keep, |model, inline| graph::import(model, &Storage { inline, external }, options))
}

/// Reads only the inputs of a model, which works even where its nodes do not accept their sizes.
pub fn parse_inputs(source: Source, options: &Options) -> Result<Module> {
    source.import(Weights::Skip, |model: &proto::ModelProto, _| {
        let Some(graph) = &model.graph else { bail!(Invalid, "the model has no graph") };
        let (inputs, mut module) =
            (inputs::Inputs::new(graph, options, inputs::Zero::Open)?, Module::new("main"));
        let shared = inputs.shared_dims();
        for input in &inputs.parameters {
            input.add_to(&mut module, &shared)?;
        }
        Ok(module)
    })
}

impl ModelMessage for proto::ModelProto {
    const DESCRIPTION: &str = "an ONNX model";

    fn has_graph(&self) -> bool {
        self.graph.is_some()
    }
}
