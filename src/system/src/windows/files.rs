//! File names, owners and permissions.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;
use std::ptr::null;

use windows_sys::Win32::Foundation::GENERIC_READ;
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OPEN_REPARSE_POINT, FILE_WRITE_ATTRIBUTES, ReplaceFileW,
};

use super::access::is_private;
use super::wide;

/// The path that a C program means by `bytes`. Here they must be UTF-8, whatever the code page.
pub fn path_from_bytes(bytes: &[u8]) -> Option<&Path> {
    str::from_utf8(bytes).ok().map(Path::new)
}

/// Writes to a standard stream. Rust's own converts the text for a console.
pub fn write_to_stream(mut stream: impl Stream, text: &str) -> io::Result<()> {
    stream.write_all(text.as_bytes()).and_then(|()| stream.flush())
}

/// Standard output or standard error.
pub trait Stream: Write {}
impl Stream for io::Stdout {}
impl Stream for io::Stderr {}

/// Makes `folder` and its parents. They inherit their access rights, so they are private inside the user's profile.
pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    std::fs::create_dir_all(folder)
}

/// Whether only this user, or an administrator, can write to `folder`.
pub fn is_private_folder(folder: &Path) -> bool {
    let opened = File::options().read(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(folder);
    opened.is_ok_and(|folder| is_private(&folder))
}

/// Opens `path` for reading, if it is a plain file that only this user, or an administrator, can have written.
pub fn open_private(path: &Path) -> Option<File> {
    let open =
        |access| File::options().access_mode(access).custom_flags(FILE_FLAG_OPEN_REPARSE_POINT).open(path);
    // Setting the file's time takes a right of its own, which a read-only file withholds.
    let file = open(GENERIC_READ | FILE_WRITE_ATTRIBUTES).or_else(|_| open(GENERIC_READ)).ok()?;
    (file.metadata().ok()?.is_file() && is_private(&file)).then_some(file)
}

/// Puts a file that `write` fills at `destination`, with the access rights of the `existing` one there.
pub fn replace(
    destination: &Path,
    existing: Option<Metadata>,
    write: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    // Nobody else can open it while it is written.
    let create = |path: &Path| File::options().write(true).create_new(true).share_mode(0).open(path);
    let partial = crate::partial_file().make_in(destination.parent().unwrap_or(Path::new("")), create)?;
    write(partial.as_file())?;
    partial.as_file().sync_data()?;
    let partial = partial.into_temp_path();
    if existing.is_some() {
        // Canonical paths may be longer than 260 characters.
        let [old, new] = [wide(&destination.canonicalize()?), wide(&partial.canonicalize()?)];
        // SAFETY: both names end with a zero, and outlive the call.
        if unsafe { ReplaceFileW(old.as_ptr(), new.as_ptr(), null(), 0, null(), null()) } != 0 {
            return Ok(());
        }
        // The call can fail after it has removed the old file. Then the new one must still take its place.
        let cause = io::Error::last_os_error();
        if destination.exists() {
            return Err(cause);
        }
    }
    Ok(partial.persist(destination)?)
}
