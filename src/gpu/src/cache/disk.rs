//! The compile cache: one file for each entry, named by its key. No failure here is more than a miss.
//!
//! A file is renamed into place and holds a checksum, so processes need no lock. Entries are code that this user will
//! run, so none is read from a place that another user could have written to.

use std::fs;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use migraphx_system::files::{create_private_folder, is_private_folder, open_private};
use tempfile::NamedTempFile;

use super::key::{Key, seal, unseal};

/// The folder of this format's entries. Only files named as entries are ever deleted from it.
const FOLDER: &str = "gpu-1";
/// A hit renews an entry that is older than this, which keeps it from being evicted.
const RENEWAL: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct DiskCache {
    folder: PathBuf,
    most_bytes: u64,
}

impl DiskCache {
    pub fn new(root: PathBuf, most_bytes: u64) -> Self {
        Self { folder: root.join(FOLDER), most_bytes }
    }

    pub fn get(&self, key: &Key) -> Option<Vec<u8>> {
        let file = open_private(&self.folder.join(key.to_string()))?;
        let metadata = file.metadata().ok()?;
        if metadata.len() > self.most_bytes || !is_private_folder(&self.folder) {
            return None;
        }
        let mut sealed = Vec::new();
        (&file).read_to_end(&mut sealed).ok()?;
        let value = unseal(key, &sealed)?.to_vec();
        if metadata.modified().ok()?.elapsed().is_ok_and(|age| age > RENEWAL) {
            // A read-only cache still serves.
            let _ = file.set_modified(SystemTime::now());
        }
        Some(value)
    }

    pub fn put(&self, key: &Key, value: &[u8]) {
        if let Err(why) = self.write(key, value) {
            log::debug!("cannot write to the cache {}: {why}", self.folder.display());
        }
    }

    fn write(&self, key: &Key, value: &[u8]) -> io::Result<()> {
        create_private_folder(&self.folder)?;
        if !is_private_folder(&self.folder) {
            return Err(io::Error::other("other users can write to it"));
        }
        // With the key in its name, a file that a killed process leaves behind is trimmed in time.
        let mut partial = NamedTempFile::with_prefix_in(key.to_string(), &self.folder)?;
        partial.write_all(&seal(key, value))?;
        partial.persist(self.folder.join(key.to_string()))?;
        Ok(())
    }

    /// If the cache is over its size, deletes the entries that were used longest ago, to leave a quarter free.
    pub fn trim(&self) {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry.ok()?;
            let name = entry.file_name().into_string().ok()?;
            let is_ours = name.get(..Key::DIGITS)?.bytes().all(|digit| digit.is_ascii_hexdigit());
            let metadata = entry.metadata().ok().filter(|_| is_ours)?;
            // Even a small file takes a block.
            Some((metadata.modified().ok()?, metadata.len().next_multiple_of(4096), entry.path()))
        };
        let mut entries: Vec<_> =
            fs::read_dir(&self.folder).into_iter().flatten().filter_map(describe).collect();
        let mut total: u64 = entries.iter().map(|(_, bytes, _)| bytes).sum();
        if total <= self.most_bytes {
            return;
        }
        entries.sort();
        for (_, bytes, path) in entries {
            if total > self.most_bytes / 4 * 3 {
                // Another process may have been quicker.
                let _ = fs::remove_file(path);
                total -= bytes;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: usize) -> Key {
        Key::of(&[&number.to_string()])
    }

    #[test]
    fn a_damaged_or_misplaced_entry_is_a_miss() {
        let root = tempfile::tempdir().unwrap();
        let cache = DiskCache::new(root.path().join("not yet made"), 1 << 20);
        cache.put(&key(1), b"first");
        assert_eq!(cache.get(&key(1)).unwrap(), b"first");
        let [first, second] = [1, 2].map(|number| cache.folder.join(key(number).to_string()));
        let whole = fs::read(&first).unwrap();
        fs::write(second, &whole).unwrap();
        assert_eq!(cache.get(&key(2)), None);
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped[..], &whole[..at]] {
                fs::write(&first, damaged).unwrap();
                assert_eq!(cache.get(&key(1)), None);
            }
        }
        cache.put(&key(1), b"again");
        assert_eq!(cache.get(&key(1)).unwrap(), b"again");
    }

    #[test]
    #[cfg(unix)]
    fn nothing_is_read_from_where_other_users_can_write() {
        use std::os::unix::fs::PermissionsExt;
        let root = tempfile::tempdir().unwrap();
        let cache = DiskCache::new(root.path().to_owned(), 1 << 20);
        cache.put(&key(1), b"code");
        let entry = cache.folder.join(key(1).to_string());
        for (path, open, closed) in
            [(&cache.folder, 0o777, 0o755), (&cache.folder, 0o770, 0o700), (&entry, 0o666, 0o644)]
        {
            fs::set_permissions(path, fs::Permissions::from_mode(open)).unwrap();
            assert_eq!(cache.get(&key(1)), None);
            fs::set_permissions(path, fs::Permissions::from_mode(closed)).unwrap();
            assert_eq!(cache.get(&key(1)).unwrap(), b"code");
        }
    }

    #[test]
    fn a_folder_that_cannot_be_made_is_a_miss() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("file"), "text").unwrap();
        let cache = DiskCache::new(root.path().join("file"), 1 << 20);
        cache.put(&key(1), b"value");
        cache.trim();
        assert_eq!(cache.get(&key(1)), None);
    }

    #[test]
    fn trimming_drops_the_least_recently_used_entries_and_nothing_else() {
        let root = tempfile::tempdir().unwrap();
        let cache = DiskCache::new(root.path().to_owned(), 8 * 4096);
        for number in 0..10 {
            cache.put(&key(number), &[7; 3000]);
            let time = SystemTime::now() - RENEWAL * (20 - number as u32);
            open_private(&cache.folder.join(key(number).to_string())).unwrap().set_modified(time).unwrap();
        }
        fs::write(cache.folder.join("notes.txt"), [0; 100_000]).unwrap();
        cache.get(&key(0)).unwrap();
        cache.trim();
        let left: Vec<usize> = (0..10).filter(|&number| cache.get(&key(number)).is_some()).collect();
        assert_eq!(left, [0, 5, 6, 7, 8, 9]);
        assert!(cache.folder.join("notes.txt").exists());
    }

    #[test]
    fn a_reader_never_sees_half_of_a_write() {
        let root = tempfile::tempdir().unwrap();
        let cache = &DiskCache::new(root.path().to_owned(), 1 << 20);
        std::thread::scope(|scope| {
            for byte in 0..4 {
                scope.spawn(move || {
                    for _ in 0..30 {
                        cache.put(&key(1), &[byte; 9000]);
                        assert_eq!(cache.get(&key(1)).unwrap().len(), 9000);
                    }
                });
            }
        });
    }
}
