//! Windows.

mod access;
pub mod files;
pub mod libraries;
pub mod process;
pub mod vendors;

use std::os::windows::ffi::OsStrExt;
use std::path::Path;

/// `path` in UTF-16, with a zero at its end.
fn wide(path: &Path) -> Vec<u16> {
    path.as_os_str().encode_wide().chain([0]).collect()
}
