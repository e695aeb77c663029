//! Saved programs and arguments, and the forms for viewing a program.
//!
//! A file is one [`Tree`] in MessagePack or JSON. Versions 7 and 8 are MIGraphX's and hold a
//! [`Listing`](migraphx_ir::listing::Listing); [`OWN_VERSION`] holds a [`Module`](migraphx_ir::Module).
//! `docs/file-format.md` describes both. Whatever a release has written, every later one must read.
//!
//! This crate may depend on `ir` alone.

mod disk;
mod download;
mod encoding;
mod graphviz;
mod hash;
mod listed;
mod netron;
mod numpy;
mod own;
mod program;
mod source_code;
mod values;

pub use disk::{read_file, write_file};
pub use download::refuse_failed_download;
pub use encoding::{Encoding, Tree, strict_json, text_of};
pub use graphviz::graphviz;
pub use hash::string_hash;
pub use netron::netron;
pub use numpy::{NumpyMember, numeric_arrays, read_numpy, save_numpy};
pub use own::OWN_VERSION;
pub use program::{Compilation, Graph, Saved, load, read, write, write_buffer};
pub use source_code::{cpp, python};
pub use values::{attributes_as_json, load_argument, parse_attributes, save_argument};
