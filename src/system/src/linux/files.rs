//! File names, owners and permissions.

use std::ffi::OsStr;
use std::fs::{DirBuilder, File, Metadata, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

/// The path that a C program means by `bytes`. Here any bytes will do.
pub fn path_from_bytes(bytes: &[u8]) -> Option<&Path> {
    Some(Path::new(OsStr::from_bytes(bytes)))
}

/// Writes to a standard stream without Rust's lock on it, which a forked child may find held.
pub fn write_to_stream(stream: impl Stream, text: &str) -> io::Result<()> {
    io::Write::write_all(&mut File::from(stream.as_fd().try_clone_to_owned()?), text.as_bytes())
}

/// Standard output or standard error.
pub trait Stream: AsFd {}
impl Stream for io::Stdout {}
impl Stream for io::Stderr {}

/// Makes `folder` and its parents, closed to other users.
pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn is_private(metadata: &Metadata) -> bool {
    // SAFETY: the call takes nothing and cannot fail.
    let user = unsafe { libc::geteuid() };
    [user, 0].contains(&metadata.uid()) && metadata.mode() & 0o022 == 0
}

/// Whether only this user, or the administrator, can write to `folder`.
pub fn is_private_folder(folder: &Path) -> bool {
    folder.metadata().is_ok_and(|metadata| is_private(&metadata))
}

/// Opens `path` for reading, if it is a plain file that only this user, or the administrator, can have written.
pub fn open_private(path: &Path) -> Option<File> {
    // Judging the file that was opened leaves no moment in which another could be put in its place.
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path).ok()?;
    file.metadata().is_ok_and(|metadata| metadata.is_file() && is_private(&metadata)).then_some(file)
}

/// Puts a file that `write` fills at `destination`, with the owner and permissions of the `existing` one there.
pub fn replace(
    destination: &Path,
    existing: Option<Metadata>,
    write: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    // A new file gets what the umask allows. A replacement is private until it has the old file's owner.
    let mode = if existing.is_some() { 0o600 } else { 0o666 };
    let partial = crate::partial_file()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(destination.parent().unwrap_or(Path::new("")))?;
    write(partial.as_file())?;
    if let Some(existing) = existing {
        // Only root may give a file away, so anyone else keeps another's ownership by writing into their file.
        if fchown(partial.as_file(), Some(existing.uid()), Some(existing.gid())).is_err() {
            let mut kept = File::create(destination)?;
            io::copy(&mut partial.reopen()?, &mut kept)?;
            return kept.sync_data();
        }
        partial.as_file().set_permissions(existing.permissions())?;
    }
    partial.as_file().sync_data()?;
    partial.persist(destination)?;
    Ok(())
}
