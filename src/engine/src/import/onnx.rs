//! Reading ONNX models.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use migraphx_import::Source;
use migraphx_import::onnx::{self, Range};

use crate::{Dimension, Program, Result, Shape};

/// How to read an ONNX model. Start from the default and set fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OnnxOptions {
    /// Whole shapes by input name. They win over everything else; names that are not inputs are ignored. An input
    /// that has an initializer is a parameter if it is named here, and otherwise a constant.
    pub input_dims: BTreeMap<String, Vec<Dimension>>,
    /// Sizes by the name of a symbolic dimension.
    pub named_dims: BTreeMap<String, Dimension>,
    /// The sizes of any other unknown dimension; 1 if absent.
    pub default_dim: Option<Dimension>,
    /// The folder of external data. By default it is the model's. A model in a buffer has none by default.
    pub external_data_path: Option<PathBuf>,
    /// Whether instructions carry the names of the nodes that they come from.
    pub debug_symbols: bool,
    /// Whether a node of an unknown operator becomes a placeholder, which can be printed but not compiled.
    pub skip_unknown_operators: bool,
    /// Whether a node that cannot be read first logs the instructions made before it.
    pub log_program_on_error: bool,
    /// The trip count of a Loop that has none. By default only its condition ends it.
    pub default_loop_iterations: Option<i64>,
    /// The most iterations of any Loop. By default there is no limit.
    pub loop_iteration_limit: Option<i64>,
}

impl OnnxOptions {
    fn for_importer(&self) -> onnx::Options {
        let range = |dim: &Dimension| Range { min: dim.min, max: dim.max, optimals: dim.optimals.clone() };
        let ranges = |dims: &[Dimension]| dims.iter().map(range).collect();
        onnx::Options {
            input_dims: self.input_dims.iter().map(|(name, dims)| (name.clone(), ranges(dims))).collect(),
            named_dims: self.named_dims.iter().map(|(name, dim)| (name.clone(), range(dim))).collect(),
            default_dim: self.default_dim.as_ref().map(range),
            external_data_folder: self.external_data_path.clone(),
            debug_symbols: self.debug_symbols,
            skip_unknown_operators: self.skip_unknown_operators,
            log_program_on_error: self.log_program_on_error,
            default_loop_iterations: self.default_loop_iterations,
            loop_iteration_limit: self.loop_iteration_limit,
        }
    }
}

/// The ONNX operators that can be read, sorted.
pub fn onnx_operators() -> Vec<&'static str> {
    onnx::operator_names()
}

impl Program {
    /// Reads the ONNX model at `path`. The program owns its weights: the files may then change or go.
    pub fn parse_onnx(path: impl AsRef<Path>, options: &OnnxOptions) -> Result<Self> {
        Self::from_onnx(Source::File(path.as_ref()), options)
    }

    /// The [`parameters`](Self::parameters) that the ONNX model at `path` would have. Its nodes are not read.
    #[doc(hidden)]
    pub fn onnx_parameters(path: impl AsRef<Path>, options: &OnnxOptions) -> Result<Vec<(String, Shape)>> {
        let module = onnx::parse_inputs(Source::File(path.as_ref()), &options.for_importer())?;
        Ok(module.parameters().map(|(_, input)| (input.name.clone(), Shape(input.shape.clone()))).collect())
    }

    /// Reads the ONNX model in `bytes`.
    pub fn parse_onnx_buffer(bytes: &[u8], options: &OnnxOptions) -> Result<Self> {
        Self::from_onnx(Source::Buffer(bytes), options)
    }

    fn from_onnx(source: Source, options: &OnnxOptions) -> Result<Self> {
        let program = Self::from_model(onnx::parse(source, &options.for_importer())?);
        program.warn_of_misspelt_names(options.named_dims.keys(), options.input_dims.keys());
        Ok(program)
    }
}
