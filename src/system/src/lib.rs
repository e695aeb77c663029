//! What differs between Linux and Windows. Other crates ask this one, and test for no operating system themselves.
//!
//! The folders `linux` and `windows` have the same files with the same functions. This crate depends on no other crate
//! of the workspace.

#![warn(missing_docs)]

pub mod folders;
#[cfg(unix)]
mod linux;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use self::linux::{files, libraries, process, vendors};
#[cfg(windows)]
pub use self::windows::{files, libraries, process, vendors};

/// The size of the pages behind some memory.
#[derive(Clone, Copy)]
pub enum PageSize {
    /// The system's ordinary ones.
    Small,
    /// Those of 2 MiB.
    Huge,
}

/// How the file that will replace another is named while it is written.
fn partial_file() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".migraphx-").suffix(".partial");
    builder
}
