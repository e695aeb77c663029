//! Processes that share the caches, and are killed while they write.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::cache::DiskCache;
use crate::cache::Key;
use crate::cache::problems;

/// Set for a copy of this test that is to write: its name, then its folder.
const WRITER: &str = "CACHE_TEST_WRITER";
const STORED: &str = "stored ";

fn compile_cache(folder: &Path) -> DiskCache {
    DiskCache::new(folder.to_owned(), 1 << 30)
}

fn problem(entry: &str) -> String {
    json!({"name": entry}).to_string()
}

/// Stores entries in both caches, and prints each once it is stored.
fn write_until_killed(name: &str, folder: &Path) {
    for number in 0.. {
        let entry = format!("{name}{number}");
        for key in [entry.as_str(), "shared"] {
            compile_cache(folder).put(&Key::of(&[key]), key.repeat(9000).as_bytes());
        }
        problems::save(&folder.join("problems.json"), &[(problem(&entry), entry.clone())].into()).unwrap();
        println!("\n{STORED}{entry}");
    }
}

#[test]
fn killed_writers_lose_nothing_that_was_stored() {
    if let Some((name, folder)) = std::env::var(WRITER).unwrap_or_default().split_once(' ') {
        return write_until_killed(name, Path::new(folder));
    }
    let (folder, mut stored) = (tempfile::tempdir().unwrap(), Vec::new());
    for round in 0..4 {
        let start = |name: &str| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args(["killed_writers_lose_nothing", "--nocapture"]).stdout(Stdio::piped());
            command.env(WRITER, format!("{round}{name} {}", folder.path().display())).spawn().unwrap()
        };
        for mut writer in ["a", "b"].map(start) {
            let lines = BufReader::new(writer.stdout.as_mut().unwrap()).lines();
            stored.extend(lines.filter_map(|line| Some(line.ok()?.strip_prefix(STORED)?.to_owned())).take(5));
            writer.kill().and_then(|()| writer.wait()).unwrap();
        }
    }
    let choices = problems::load(&folder.path().join("problems.json")).unwrap();
    assert!(stored.len() == 40 && stored.iter().all(|entry| choices[&problem(entry)] == *entry));
    for key in stored.iter().map(String::as_str).chain(["shared"]) {
        assert_eq!(compile_cache(folder.path()).get(&Key::of(&[key])), Some(key.repeat(9000).into()));
    }
}
