//! The keys of cache entries, and the checksums that tie an entry to its key.

use std::fmt;

use sha2::{Digest, Sha256};

pub const DIGEST_BYTES: usize = 32;

/// A digest of all that an entry depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(pub(super) [u8; DIGEST_BYTES]);

impl Key {
    pub const DIGITS: usize = 2 * DIGEST_BYTES;

    /// The key of `parts` in this release.
    pub fn of(parts: &[&str]) -> Self {
        let mut digest = Sha256::new();
        for part in [env!("CARGO_PKG_VERSION")].iter().chain(parts) {
            digest.update((part.len() as u64).to_le_bytes());
            digest.update(part);
        }
        Self(digest.finalize().into())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

fn checksum(key: &Key, value: &[u8]) -> [u8; DIGEST_BYTES] {
    Sha256::new().chain_update(key.0).chain_update(value).finalize().into()
}

/// `value` behind a checksum that ties it to `key`.
pub fn seal(key: &Key, value: &[u8]) -> Vec<u8> {
    [&checksum(key, value), value].concat()
}

pub fn unseal<'a>(key: &Key, sealed: &'a [u8]) -> Option<&'a [u8]> {
    let (sum, value) = sealed.split_first_chunk()?;
    (*sum == checksum(key, value)).then_some(value)
}
