//! Reading frozen TensorFlow graphs.

use std::collections::BTreeMap;
use std::path::Path;

use migraphx_import::{Source, tensorflow};

use crate::{Program, Result};

/// How to read a frozen TensorFlow graph. Start from the default and set fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TfOptions {
    /// Whether the graph's images are NHWC and the program is to take and give them as NCHW: inputs and results of
    /// rank 4 are then transposed. Off by default. It also stands for a `data_format` that a node leaves out.
    pub nhwc: bool,
    /// The size of each unknown dimension of a placeholder; 1 by default.
    pub default_dim: usize,
    /// The program's parameter shapes by placeholder name, so in NCHW order with `nhwc`.
    pub input_dims: BTreeMap<String, Vec<usize>>,
    /// The nodes to give as results; `name:1` is a node's second. If empty, those that nothing reads, by name.
    pub output_names: Vec<String>,
}

impl Default for TfOptions {
    fn default() -> Self {
        Self { nhwc: false, default_dim: 1, input_dims: BTreeMap::new(), output_names: Vec::new() }
    }
}

/// The TensorFlow operators that can be read, sorted.
pub fn tf_operators() -> Vec<&'static str> {
    tensorflow::operator_names()
}

impl Program {
    /// Reads the binary, frozen `GraphDef` at `path`.
    pub fn parse_tf(path: impl AsRef<Path>, options: &TfOptions) -> Result<Self> {
        Self::from_tf(Source::File(path.as_ref()), options)
    }

    /// Reads the binary, frozen `GraphDef` in `bytes`.
    pub fn parse_tf_buffer(bytes: &[u8], options: &TfOptions) -> Result<Self> {
        Self::from_tf(Source::Buffer(bytes), options)
    }

    fn from_tf(source: Source, options: &TfOptions) -> Result<Self> {
        let TfOptions { nhwc, default_dim, input_dims, output_names } = options;
        let options =
            tensorflow::Options { nhwc: *nhwc, default_dim: *default_dim, input_dims, output_names };
        tensorflow::parse(source, &options).map(Self::from_model)
    }
}
