//! Saving and loading programs and tensors.

use std::path::Path;
use std::sync::Arc;

use migraphx_compat::{self as compat, SourceProgram, files};
use migraphx_formats::{self as formats, Compilation, Encoding, Graph, Saved};
use migraphx_ir::error;

use crate::program::State;
use crate::{CompileOptions, Program, Result, Target, Tensor};

/// How a saved program is encoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileFormat {
    /// MessagePack, as in `.mxr` files.
    #[default]
    MessagePack,
    /// JSON, which is several times larger.
    Json,
}

impl FileFormat {
    /// The format called `"msgpack"` or `"json"`.
    pub fn from_name(name: &str) -> Result<Self> {
        match name {
            "msgpack" => Ok(Self::MessagePack),
            "json" => Ok(Self::Json),
            _ => Err(error!(Invalid, "Unknown format \"{name}\"; the formats are msgpack and json")),
        }
    }

    fn encoding(self) -> Encoding {
        match self {
            Self::MessagePack => Encoding::MessagePack,
            Self::Json => Encoding::Json,
        }
    }
}

/// The options that a file keeps, by their names there. Threads and devices are the loading machine's.
fn switches(options: &mut CompileOptions) -> [(&'static str, &mut bool); 4] {
    let CompileOptions { offload_copy, fast_math, exhaustive_tune, eager, .. } = options;
    [
        ("offload_copy", offload_copy),
        ("fast_math", fast_math),
        ("exhaustive_tune", exhaustive_tune),
        ("eager", eager),
    ]
}

impl Program {
    /// Reads a program that this library or MIGraphX saved. One that was compiled comes back ready to run.
    pub fn load(path: impl AsRef<Path>, format: FileFormat) -> Result<Self> {
        Self::load_with(path.as_ref(), format, CompileOptions::default())
    }

    /// A compiled program gets the threads and the device of `options`, which no file holds.
    pub(crate) fn load_with(path: &Path, format: FileFormat, options: CompileOptions) -> Result<Self> {
        Self::from_saved(formats::load(path, format.encoding())?, options)
            .map_err(|error| error.context(path.display()))
    }

    /// As [`load`](Self::load), from the file's contents.
    pub fn load_buffer(bytes: &[u8], format: FileFormat) -> Result<Self> {
        Self::load_buffer_with(bytes, format, CompileOptions::default())
    }

    pub(crate) fn load_buffer_with(
        bytes: &[u8],
        format: FileFormat,
        options: CompileOptions,
    ) -> Result<Self> {
        Self::from_saved(formats::read(bytes, format.encoding())?, options)
    }

    /// As [`load`](Self::load), but as a program that is not compiled, so that its target need not be here.
    #[doc(hidden)]
    pub fn load_uncompiled(path: &Path, format: FileFormat) -> Result<Self> {
        let saved = Saved { compilation: None, ..formats::load(path, format.encoding())? };
        Self::from_saved(saved, CompileOptions::default()).map_err(|error| error.context(path.display()))
    }

    /// Writes the program to `path`. After a failure, any file there is as it was.
    pub fn save(&self, path: impl AsRef<Path>, format: FileFormat) -> Result<()> {
        let saved = self.to_saved()?;
        formats::write_file(path.as_ref(), |out| formats::write(&saved, format.encoding(), out))
    }

    /// What [`save`](Self::save) writes.
    pub fn save_buffer(&self, format: FileFormat) -> Result<Vec<u8>> {
        formats::write_buffer(&self.to_saved()?, format.encoding())
    }

    /// Whether the program has operators that a target chose, which no builder call or file of MIGraphX's can name.
    pub(crate) fn is_compiled_for_hardware(&self) -> bool {
        self.target().is_some_and(|target| target != Target::Ref)
    }

    /// The program in operators that MIGraphX itself has, if it can be put that way with the same values.
    pub(crate) fn portable_source(&self) -> Option<Arc<SourceProgram>> {
        if let Some(source) = self.source().filter(|source| source.is_portable()) {
            return Some(source.clone());
        }
        if self.is_compiled_for_hardware() || !self.tuples().is_empty() {
            return None;
        }
        compat::raise_exactly(self.lowered().ok()?).map(Arc::new)
    }

    fn to_saved(&self) -> Result<Saved> {
        let graph = match self.portable_source() {
            Some(source) => Graph::Migraphx(files::write_modules(&source, self.target().is_some())),
            None => Graph::Module(self.lowered()?.clone(), self.tuples()),
        };
        let mut compilation = None;
        if let State::Compiled { target, options, executable, .. } = &self.state {
            let mut options = options.clone();
            let options =
                switches(&mut options).into_iter().filter(|(_, on)| **on).map(|(name, _)| name.into());
            let state = executable.backend().export_state()?;
            compilation =
                Some(Compilation { target: target.name().into(), options: options.collect(), state });
        }
        Ok(Saved {
            graph,
            compilation,
            output_names: self.output_names.clone(),
            constant_inputs: self.constant_inputs.clone(),
        })
    }

    fn from_saved(saved: Saved, mut options: CompileOptions) -> Result<Self> {
        let Saved { graph, compilation, output_names, constant_inputs } = saved;
        let state = match graph {
            Graph::Migraphx(modules) => {
                let mut source = files::read_modules(&modules).map_err(|error| error.context("modules"))?;
                compat::check(&mut source)?;
                State::source(source.into())
            }
            Graph::Module(module, tuples) => State::lowered(module, tuples),
        };
        let mut program = Self { output_names, constant_inputs, ..Self::new(state) };
        if let Some(Compilation { target, options: chosen, state }) = compilation {
            let target = Target::from_name(&target)?;
            switches(&mut options)
                .into_iter()
                .for_each(|(name, on)| *on = chosen.iter().any(|other| other == name));
            migraphx_ir::ensure!(!program.lowered()?.outputs().is_empty(), "the program has no results");
            program.compile_on(
                target.backend(&options, &state, migraphx_ir::Watcher::default())?,
                target,
                &options,
            )?;
            if let State::Compiled { view, source: Some(source), .. } = &mut program.state {
                view.instructions = source.clone().into();
            }
        }
        Ok(program)
    }
}

impl Tensor {
    /// Saves a host tensor, or a tuple of them, in MIGraphX's format for arguments.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        files::save_argument(&self.0, path.as_ref())
    }

    /// Loads what [`save`](Self::save) or MIGraphX saved.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        files::load_argument(path.as_ref()).map(Self)
    }

    /// The arrays of a NumPy `.npz` file with their names, or the one of a `.npy` file with an empty name. Members
    /// that hold no numbers, such as labels, are left out.
    pub fn load_numpy(path: impl AsRef<Path>) -> Result<Vec<(String, Self)>> {
        let arrays =
            formats::read_file(path.as_ref(), |input| formats::numeric_arrays(formats::read_numpy(input)?))?;
        Ok(arrays.into_iter().map(|(name, tensor)| (name, Self(tensor))).collect())
    }

    /// Every member of a NumPy file, with its array or the reason why it has none.
    #[doc(hidden)]
    pub fn load_numpy_members(path: &Path) -> Result<Vec<(String, Result<Self>)>> {
        let members = formats::read_file(path, formats::read_numpy)?.into_iter();
        Ok(members
            .map(|(name, array)| (name, array.map(Self).map_err(|why| why.context(path.display()))))
            .collect())
    }

    /// Saves one host tensor if `path` ends in `.npy`, and otherwise any number as a `.npz` file. Float types
    /// that NumPy lacks are saved as float.
    pub fn save_numpy(arrays: &[(String, Self)], path: impl AsRef<Path>) -> Result<()> {
        let arrays = Vec::from_iter(arrays.iter().map(|(name, tensor)| (name.clone(), tensor.0.clone())));
        formats::save_numpy(&arrays, path.as_ref())
    }
}
