//! Binaries and tuning choices, by a digest of all that they depend on: in a saved program, in the process and on disk.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use lru::LruCache;

use super::disk::DiskCache;
use super::key::{DIGEST_BYTES, Key, seal, unseal};
use crate::lock;

/// What the process has made lately, and its size. It serves callers that compile again where the disk cannot.
struct Recent {
    entries: LruCache<Key, Arc<[u8]>>,
    bytes: usize,
}

const RECENT_BYTES: usize = 32 << 20;

static RECENT: LazyLock<Mutex<Recent>> =
    LazyLock::new(|| Mutex::new(Recent { entries: LruCache::unbounded(), bytes: 0 }));

impl Recent {
    fn put(&mut self, key: Key, value: Arc<[u8]>) {
        let size = |value: &[u8]| value.len() + 2 * DIGEST_BYTES;
        self.bytes += size(&value);
        self.bytes -= self.entries.put(key, value).map_or(0, |replaced| size(&replaced));
        while self.bytes > RECENT_BYTES
            && let Some((_, evicted)) = self.entries.pop_lru()
        {
            self.bytes -= size(&evicted);
        }
    }
}

#[cfg(test)]
pub fn forget_recent<T>(work: impl FnOnce() -> T) -> T {
    *lock(&RECENT) = Recent { entries: LruCache::unbounded(), bytes: 0 };
    work()
}

/// One program's view of the caches.
pub struct Store {
    disk: Option<DiskCache>,
    has_written: AtomicBool,
    /// What a saved program holds. Entries that came from one are not passed on to the other caches.
    kept: Mutex<BTreeMap<Key, Arc<[u8]>>>,
}

impl Store {
    pub fn new(disk: Option<DiskCache>) -> Self {
        Self { disk, has_written: AtomicBool::new(false), kept: Mutex::default() }
    }

    pub fn kept(&self, key: &Key) -> Option<Arc<[u8]>> {
        lock(&self.kept).get(key).cloned()
    }

    pub fn get(&self, key: &Key) -> Option<Arc<[u8]>> {
        let recent = || lock(&RECENT).entries.get(key).cloned();
        self.kept(key).or_else(|| self.disk.as_ref()?.get(key).map(Into::into)).or_else(recent)
    }

    pub fn put(&self, key: Key, value: &Arc<[u8]>) {
        if let Some(disk) = &self.disk {
            disk.put(&key, value);
            self.has_written.store(true, Ordering::Relaxed);
        }
        lock(&RECENT).put(key, value.clone());
    }

    pub fn keep(&self, key: Key, value: Arc<[u8]>) {
        lock(&self.kept).insert(key, value);
    }

    /// Brings the disk back within its size. It reads the whole folder, so it follows a batch of writes.
    pub fn trim(&self) {
        if let Some(disk) = self.disk.as_ref().filter(|_| self.has_written.swap(false, Ordering::Relaxed)) {
            disk.trim();
        }
    }

    /// Each kept entry as its key, a 32-bit little-endian length, and that many sealed bytes.
    pub fn export(&self) -> Vec<u8> {
        let entry = |(key, value): (&Key, &Arc<[u8]>)| {
            let sealed = seal(key, value);
            [&key.0[..], &(sealed.len() as u32).to_le_bytes(), &sealed].concat()
        };
        lock(&self.kept).iter().flat_map(entry).collect()
    }

    /// Keeps the sound entries of what [`export`](Self::export) gave.
    pub fn import(&self, mut bytes: &[u8]) {
        while let Some((&key, rest)) = bytes.split_first_chunk()
            && let Some((&len, rest)) = rest.split_first_chunk()
            && let Some((sealed, rest)) = rest.split_at_checked(u32::from_le_bytes(len) as usize)
        {
            if let Some(value) = unseal(&Key(key), sealed) {
                self.keep(Key(key), value.into());
            }
            bytes = rest;
        }
    }
}
