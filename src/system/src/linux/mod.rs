//! Linux.

pub mod files;
pub mod libraries;
pub mod process;
pub mod vendors;
