//! The forms that a program can be written in, but not loaded from.

mod graphviz;
mod netron;
mod source_code;

pub use graphviz::graphviz;
pub use netron::netron;
pub use source_code::{cpp, python};
