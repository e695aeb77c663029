//! Saved programs: the versions, and what surrounds the modules.

use std::io::{self, Write};
use std::path::Path;

use migraphx_ir::{Module, Result, bail, ensure, error};

use crate::own::{self, OLDEST_OWN_VERSION, OWN_VERSION};
use crate::{Encoding, Tree, TupleStructure, disk, map};

/// The newest of MIGraphX's versions, and the one of them that is written.
const MIGRAPHX_VERSION: i64 = 8;
const OLDEST_VERSION: i64 = 7;

/// The instructions of a saved program.
pub enum Graph {
    /// The modules of versions 7 and 8, in MIGraphX's operators, which the `compat` crate reads and writes.
    Migraphx(Tree),
    /// Those of [`OWN_VERSION`], with how the module's tensors are grouped if a result is a tuple.
    Module(Module, Vec<TupleStructure>),
}

/// What a saved program was compiled for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Compilation {
    /// The target's name.
    pub target: String,
    /// The options that were on. Only [`OWN_VERSION`] keeps them.
    pub options: Vec<String>,
    /// What the target kept of its work, in its own form. Only [`OWN_VERSION`] keeps it.
    pub state: Vec<u8>,
}

/// A program as a file holds it.
pub struct Saved {
    /// Its instructions.
    pub graph: Graph,
    /// What it was compiled for, if it was.
    pub compilation: Option<Compilation>,
    /// The names of its results, if they have any.
    pub output_names: Vec<String>,
    /// The inputs of its model that became constants.
    pub constant_inputs: Vec<String>,
}

/// Writes `saved` in the version that its graph needs.
pub fn write(saved: &Saved, encoding: Encoding, out: &mut dyn Write) -> io::Result<()> {
    let compilation = saved.compilation.as_ref();
    let mut file = map! {
        "version": if matches!(saved.graph, Graph::Migraphx(_)) { MIGRAPHX_VERSION } else { OWN_VERSION },
        "migraphx_version": "2.16.0",
        "targets": Tree::list(compilation.map(|compilation| map! {"name": &compilation.target})),
        "contexts": Tree::list(compilation.map(|_| Tree::Null)),
    };
    match &saved.graph {
        Graph::Migraphx(modules) => file.add_unless_empty("modules", modules.clone()),
        Graph::Module(module, tuples) => {
            file.add_unless_empty(
                "options",
                Tree::list(compilation.iter().flat_map(|compiled| &compiled.options)),
            );
            if let Some(Compilation { state, .. }) = compilation
                && !state.is_empty()
            {
                file.add_unless_empty("target_state", Tree::from_bytes(state).map_err(io::Error::other)?);
            }
            own::write(&mut file, module, tuples).map_err(io::Error::other)?;
        }
    }
    file.add_unless_empty("output_names", Tree::list(&saved.output_names));
    file.add_unless_empty("constant_inputs", Tree::list(&saved.constant_inputs));
    encoding.encode(&file, out)
}

/// What [`write`] writes, with room for a terminator. Running out of memory is an error.
pub fn write_buffer(saved: &Saved, encoding: Encoding) -> Result<Vec<u8>> {
    struct Growing(Vec<u8>);
    impl Write for Growing {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.try_reserve(bytes.len() + 1)?;
            self.0.write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut out = Growing(Vec::new());
    write(saved, encoding, &mut out).map(|()| out.0).map_err(|cause| match cause.kind() {
        io::ErrorKind::OutOfMemory => error!(OutOfMemory, "cannot save the program: {cause}"),
        _ => error!(Invalid, "cannot save the program: {cause}"),
    })
}

/// Reads the program at `path`, which owns its weights.
pub fn load(path: &Path, encoding: Encoding) -> Result<Saved> {
    disk::read_file(path, |input| read_tree(&encoding.decode(input)?))
}

/// Reads the program in `bytes`.
pub fn read(mut bytes: &[u8], encoding: Encoding) -> Result<Saved> {
    read_tree(&encoding.decode(&mut bytes)?)
}

fn read_tree(file: &Tree) -> Result<Saved> {
    let is_program = ["version", "migraphx_version"].iter().all(|key| *file.get(key) != Tree::Null);
    ensure!(is_program, "this is not a saved program: it has no version and migraphx_version");
    let target = file.each("targets", |target| target.field("name", Tree::string))?.into_iter().next();
    let graph = match file.field("version", Tree::integer::<i64>)? {
        OLDEST_VERSION..=MIGRAPHX_VERSION => {
            if let Some(target) = target.as_ref().filter(|target| *target != "ref") {
                bail!(
                    Unsupported,
                    "AMD's MIGraphX compiled this program for {target}, and its kernels cannot run here; \
                     supply the ONNX model, or a program saved before compiling"
                );
            }
            Graph::Migraphx(file.get("modules").clone())
        }
        version @ OLDEST_OWN_VERSION..=OWN_VERSION => {
            let (module, tuples) = own::read(file, version)?;
            Graph::Module(module, tuples)
        }
        version => bail!(
            Unsupported,
            "the file has version {version}, which is {} than this library reads: {OLDEST_VERSION}, \
             {MIGRAPHX_VERSION}, {OLDEST_OWN_VERSION} and {OWN_VERSION}",
            if version < OLDEST_VERSION { "older" } else { "newer" }
        ),
    };
    let options = file.each("options", Tree::string)?;
    let state = file.get("target_state").bytes()?.to_vec();
    let compilation = target.map(|target| Compilation { target, options, state });
    Ok(Saved {
        graph,
        compilation,
        output_names: file.each("output_names", Tree::string)?,
        constant_inputs: file.each("constant_inputs", Tree::string)?,
    })
}
