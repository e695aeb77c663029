//! The forms that a program is shown in.

use std::path::Path;
use std::sync::Arc;

use migraphx_compat::{self as compat, SourceProgram, export};
use migraphx_formats as formats;
use migraphx_ir::bail;

use crate::{Program, Result};

/// A form that a program can be written in, but not loaded from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The printed text.
    Text,
    /// A Graphviz graph, with names only if it is brief.
    Graphviz { brief: bool },
    /// An ONNX file for Netron.
    Netron,
    /// A Python script that builds it.
    Python,
    /// A C++ function that builds it.
    Cpp,
}

impl Program {
    /// The program as instructions that builder calls can add.
    fn buildable(&self) -> Result<Arc<SourceProgram>> {
        if let Some(source) = self.source().filter(|source| source.base.is_none()) {
            return Ok(source.clone());
        }
        let refusal = "the program cannot be written as source code";
        if self.is_compiled_for_hardware() || !self.tuples().is_empty() {
            bail!(Unsupported, "{refusal}: it is compiled, or passes have run and a result is a tuple");
        }
        compat::raise(self.lowered()?).map(Arc::new).map_err(|error| error.context(refusal))
    }

    /// The program in `form`.
    #[doc(hidden)]
    pub fn render(&self, form: Form) -> Result<Vec<u8>> {
        Ok(match form {
            Form::Text => format!("{self}\n").into(),
            Form::Graphviz { brief } => export::graphviz(self.shown(), brief).into(),
            Form::Netron => export::netron(self.shown()),
            Form::Python => export::python(&*self.buildable()?)?.into(),
            Form::Cpp => export::cpp(&*self.buildable()?)?.into(),
        })
    }
}

/// Makes `path` hold `contents`. After a failure it is as it was.
pub fn write_file(path: &Path, contents: &[u8]) -> Result<()> {
    formats::write_file(path, |out| out.write_all(contents))
}
