//! MIGraphX's own files: the modules of a program of version 7 or 8, saved arguments, and attributes as JSON.

mod modules;
mod values;

pub use modules::{read_modules, write_modules};
pub use values::{attributes_as_json, load_argument, parse_attributes, save_argument};
