//! Reading files, and writing them whole or not at all.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use migraphx_ir::{Error, Result, error};

const BUFFER_BYTES: usize = 1 << 16;

pub fn unreadable(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::OutOfMemory => error!(OutOfMemory, "the file does not fit in memory"),
        _ => error!(Io, "cannot read it: {cause}"),
    }
}

/// What `parse` makes of the contents of `path`. Its errors name the file.
pub fn read_file<T>(path: &Path, parse: impl FnOnce(&mut dyn BufRead) -> Result<T>) -> Result<T> {
    let file = File::open(path).map_err(|cause| error!(Io, "cannot read {}: {cause}", path.display()))?;
    parse(&mut BufReader::with_capacity(BUFFER_BYTES, file)).map_err(|error| error.context(path.display()))
}

/// Makes `path` hold what `fill` writes, with the owner and permissions that it had. If `fill` fails, it is as it was.
pub fn write_file(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    replace(path, fill).map_err(|cause| error!(Io, "cannot write {}: {cause}", path.display()))
}

/// Where `path` leads, even if the last link's target is not there yet. The links must not form a loop.
fn link_target(path: &Path) -> PathBuf {
    match path.read_link() {
        Ok(next) => link_target(&path.with_file_name(next)),
        Err(_) => path.to_owned(),
    }
}

fn replace(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let write = |file: &File| {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, file);
        fill(&mut out).and_then(|()| out.flush())
    };
    let existing = match path.metadata() {
        // Renaming would replace a device or a pipe rather than write to it.
        Ok(existing) if !existing.is_file() => return write(&File::create(path)?),
        Ok(existing) => Some(existing),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
        Err(cause) => return Err(cause),
    };
    migraphx_system::files::replace(&link_target(path), existing, write)
}
