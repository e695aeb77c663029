//! Binaries and tuning results, kept so that a later compile need not make them again.

mod disk;
mod key;
pub mod problems;
mod store;

pub use self::disk::DiskCache;
pub use self::key::Key;
pub use self::store::Store;
#[cfg(test)]
pub use self::store::forget_recent;
