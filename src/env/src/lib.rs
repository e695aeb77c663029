//! The `MIGRAPHX_*` environment variables, and the output of the traces that they turn on.
//!
//! Nothing here takes a lock, so a child that is forked while other threads use it can use it too. This crate
//! may depend on `system`.

#![warn(missing_docs)]

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use migraphx_system::files::{Stream, write_to_stream};

/// The variables that are set and have been read.
static READ: ArcSwapOption<BTreeSet<String>> = ArcSwapOption::const_empty();

/// The value of `MIGRAPHX_<name>`, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    path_variable(name)?.into_os_string().into_string().ok()
}

/// As [`variable`], for a value that need not be UTF-8.
pub fn path_variable(name: &str) -> Option<PathBuf> {
    let name = format!("MIGRAPHX_{name}");
    let value = std::env::var_os(&name)?;
    if !was_read(&name) {
        READ.rcu(|read| {
            let mut names = read.as_deref().cloned().unwrap_or_default();
            names.insert(name.clone());
            Some(Arc::new(names))
        });
    }
    (!value.is_empty()).then(|| value.into())
}

/// Whether the switch `MIGRAPHX_<name>` is on.
pub fn switch(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "enable", "enabled", "yes", "true"].contains(&value.as_str()))
}

/// Whether the variable of this whole name is set and has been read.
pub fn was_read(name: &str) -> bool {
    READ.load().as_ref().is_some_and(|names| names.contains(name))
}

/// Prints a line of a `MIGRAPHX_TRACE_*` trace to standard output.
pub fn trace(line: impl Display) {
    write_line(io::stdout(), line);
}

/// Writes `line` to a standard stream in one piece, so that processes that share it do not cut into each other's lines.
///
/// A closed stream is no failure.
pub fn write_line(stream: impl Stream, line: impl Display) {
    let _ = write_to_stream(stream, &format!("{line}\n"));
}
