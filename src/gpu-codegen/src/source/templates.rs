//! The files of `kernels/`, which are built into the library.
//!
//! Generated source names them in `#include` lines. That keeps it short, so that a run with new sizes can write it and
//! look its kernel up in a few microseconds. They are put in only for the compiler.

use include_dir::{Dir, include_dir};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/kernels");

/// The line that includes a file of `kernels/`.
macro_rules! template {
    ($path:literal) => {{
        // This fails the build if there is no such file.
        const _: &str = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $path));
        concat!("#include \"", $path, "\"")
    }};
}
pub(crate) use template;

/// `source` with each `#include` line replaced by its file.
pub(crate) fn expand(source: &str) -> String {
    let mut text = String::new();
    for line in source.lines() {
        let path = line.strip_prefix("#include \"").and_then(|rest| rest.strip_suffix('"'));
        text += path.and_then(|path| FILES.get_file(path)?.contents_utf8()).unwrap_or(line);
        text.push('\n');
    }
    text
}
