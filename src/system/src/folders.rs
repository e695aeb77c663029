//! The folders in which pip and the vendors' installers put libraries.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwapOption;

use crate::libraries;

/// What Python calls its folders of packages, and what Debian's Python does.
const PACKAGE_FOLDER_NAMES: [&str; 2] = ["site-packages", "dist-packages"];

static ADDED: ArcSwapOption<Vec<PathBuf>> = ArcSwapOption::const_empty();

/// Adds a folder of Python packages, such as an entry of `sys.path`, to those that are searched.
pub fn add_package_folder(folder: &Path) {
    ADDED.rcu(|added| {
        let mut folders = added.as_deref().cloned().unwrap_or_default();
        if !folders.iter().any(|known| known == folder) {
            folders.push(folder.to_owned());
        }
        Some(Arc::new(folders))
    });
}

/// Each of `paths` inside each folder of Python packages: those that were added, then those of the environment that
/// this code is installed in.
pub(crate) fn in_packages(paths: &[&str]) -> Vec<PathBuf> {
    let mut folders = ADDED.load().as_deref().cloned().unwrap_or_default();
    folders.extend(libraries::file_of(in_packages as *const ()).iter().flat_map(|own| packages_around(own)));
    folders.iter().flat_map(|folder| paths.iter().map(|path| folder.join(path))).collect()
}

/// The folder of packages that holds `file`, or else those under the prefix whose `bin` or `lib` holds it.
fn packages_around(file: &Path) -> Vec<PathBuf> {
    let holds_packages = |folder: &&Path| PACKAGE_FOLDER_NAMES.iter().any(|name| folder.ends_with(name));
    if let Some(folder) = file.ancestors().find(holds_packages) {
        return vec![folder.to_owned()];
    }
    let is_installed = |folder: &&Path| ["bin", "lib", "Scripts"].iter().any(|name| folder.ends_with(name));
    let Some(lib) = file.parent().filter(is_installed).map(|folder| folder.with_file_name("lib")) else {
        return Vec::new();
    };
    // Linux has a folder for each version of Python, and Windows has none.
    let parents = versions_of(&lib, "python3").into_iter().chain([lib]);
    parents.flat_map(|parent| PACKAGE_FOLDER_NAMES.map(|name| parent.join(name))).collect()
}

/// What lies in `parent` under a name that starts with `stem`, with the highest version number first.
pub(crate) fn versions_of(parent: &Path, stem: &str) -> Vec<PathBuf> {
    let numbered = |entry: std::fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let parts = name.strip_prefix(stem)?.split(|letter: char| !letter.is_ascii_digit());
        Some((Vec::from_iter(parts.filter_map(|part| part.parse::<u32>().ok())), entry.path()))
    };
    let mut found = Vec::from_iter(parent.read_dir().into_iter().flatten().flatten().filter_map(numbered));
    found.sort();
    found.into_iter().rev().map(|(_, path)| path).collect()
}

/// The folders that these environment variables name.
pub(crate) fn named_by(variables: &[&str]) -> Vec<PathBuf> {
    variables
        .iter()
        .filter_map(std::env::var_os)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_ordered_by_number() {
        let root = tempfile::tempdir().unwrap();
        for name in ["rocm-7.2.0", "rocm-7.10.0", "rocm-6.4.1", "other-9"] {
            std::fs::create_dir(root.path().join(name)).unwrap();
        }
        let expected = ["rocm-7.10.0", "rocm-7.2.0", "rocm-6.4.1"].map(|name| root.path().join(name));
        assert_eq!(versions_of(root.path(), "rocm"), expected);
    }

    #[test]
    fn only_an_installed_file_has_packages_around_it() {
        let root = tempfile::tempdir().unwrap();
        let packages = root.path().join("lib/python3.12/site-packages");
        std::fs::create_dir_all(&packages).unwrap();
        assert_eq!(packages_around(&packages.join("migraphx/lib/library")), [packages.as_path()]);
        assert!(packages_around(&root.path().join("bin/driver")).contains(&packages));
        assert!(packages_around(&root.path().join("downloads/driver")).is_empty());
    }
}
