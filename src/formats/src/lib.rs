//! Files: their encodings, this library's own form of a module, and NumPy's arrays.
//!
//! A saved program is one [`Tree`] in MessagePack or JSON. [`OWN_VERSION`] holds a [`Module`](migraphx_ir::Module);
//! the modules of MIGraphX's versions 7 and 8 are left to the `compat` crate. `docs/file-format.md` describes both.
//! Whatever a release has written, every later one must read.
//!
//! This crate may depend on `system` and `ir`.

mod disk;
mod download;
mod encoding;
mod hash;
mod numpy;
mod own;
mod program;
mod tuples;

pub use disk::{read_file, unreadable, write_file};
pub use download::refuse_failed_download;
pub use encoding::{Encoding, Tree, json, msgpack, strict_json, text_of};
pub use hash::string_hash;
pub use numpy::{NumpyMember, is_numpy, numeric_arrays, read_numpy, save_numpy};
pub use own::{OWN_VERSION, expression_from_json, expression_to_json};
pub use program::{Compilation, Graph, Saved, load, read, write, write_buffer};
pub use tuples::TupleStructure;
