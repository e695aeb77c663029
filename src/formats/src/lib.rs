//! Saved programs and arguments, and the forms for viewing a program.
//!
//! A file is one [tree](tree::Tree) in MessagePack or JSON. Versions 7 and 8 are MIGraphX's and hold a
//! [`Listing`](migraphx_ir::listing::Listing); [`OWN_VERSION`] holds a [`Module`](migraphx_ir::Module).
//! `docs/file-format.md` describes both. Whatever a release has written, every later one must read.
//!
//! This crate may depend on `ir` alone.

mod disk;
mod download;
mod graphviz;
mod hash;
mod json;
mod listed;
mod msgpack;
mod netron;
mod numpy;
mod own;
mod program;
mod relaxed_json;
mod source_code;
mod tree;
mod values;
mod zip;

pub use disk::write_file;
pub use download::refuse_failed_download;
pub use graphviz::graphviz;
pub use hash::string_hash;
pub use netron::netron;
pub use numpy::{load_numpy, read_numpy, save_numpy};
pub use program::{
    Compilation, Encoding, Graph, OWN_VERSION, Saved, load, read, text_of, write, write_buffer,
};
pub use relaxed_json::strict_json;
pub use source_code::{cpp, python};
pub use values::{attributes_as_json, load_argument, parse_attributes, save_argument};
