//! Decodes a model's file or buffer, and says what it is if it is no model.

use std::cell::RefCell;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Weak};

use memmap2::{Mmap, UncheckedAdvice};
use migraphx_ir::{Result, bail, ensure, error};
use prost::Message;
use prost::bytes::Bytes;

use crate::Model;

/// Protobuf cannot describe a longer message.
const MAX_MODEL_BYTES: usize = 1 << 31;

/// Where a model is.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// In this file.
    File(&'a Path),
    /// In these bytes.
    Buffer(&'a [u8]),
}

impl Source<'_> {
    /// Decodes an `M`, which `what` names, and gives it to `import` if it `has_graph`.
    ///
    /// The message points into the source, which is gone afterwards: `import` copies what it keeps.
    pub(crate) fn import<M: Message + Default>(
        self,
        what: &str,
        has_graph: fn(&M) -> bool,
        import: impl FnOnce(&M) -> Result<Model>,
    ) -> Result<Model> {
        match self {
            Self::File(path) => {
                let bytes =
                    read(path).map_err(|cause| error!(Io, "cannot read {}: {cause}", path.display()))?;
                decode(bytes, what, has_graph)
                    .and_then(|message| import(&message))
                    .map_err(|error| error.context(path.display()))
            }
            Self::Buffer(bytes) => {
                // SAFETY: the message is dropped before this returns, and a `Model` holds no `Bytes`.
                let lasting: &'static [u8] =
                    unsafe { std::slice::from_raw_parts(bytes.as_ptr(), bytes.len()) };
                import(&decode(Bytes::from_static(lasting), what, has_graph)?)
            }
        }
    }
}

thread_local! {
    /// The file that this thread is importing.
    static MAPPING: RefCell<Weak<Mmap>> = const { RefCell::new(Weak::new()) };
}

struct SharedMapping(Arc<Mmap>);

impl AsRef<[u8]> for SharedMapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Copies bytes of a message. Where they are in a mapped file, its pages are let go meanwhile, so that the
/// weights are never resident twice.
pub(crate) fn copy_out(from: &[u8], to: &mut [u8]) {
    const PIECE: usize = 2 << 20;
    let mapping =
        MAPPING.with_borrow(Weak::upgrade).filter(|file| file.as_ptr_range().contains(&from.as_ptr()));
    for (from, to) in from.chunks(PIECE).zip(to.chunks_mut(PIECE)) {
        to.copy_from_slice(from);
        if let Some(mapping) = mapping.as_ref().filter(|_| from.len() >= PIECE / 16) {
            // The kernel maps pages around those that are read, so this goes back to the file's start.
            let end = from.as_ptr_range().end.addr() - mapping.as_ptr().addr();
            // SAFETY: the pages of a shared, read-only mapping come back with the same bytes. It is only advice.
            drop(unsafe { mapping.unchecked_advise_range(UncheckedAdvice::DontNeed, 0, end) });
        }
    }
}

fn read(path: &Path) -> std::io::Result<Bytes> {
    let file = File::open(path)?;
    if file.metadata()?.is_file() {
        // SAFETY: the mapping is only read, and is gone when parsing returns. A file that changes meanwhile
        // is outside what any reader can defend against.
        if let Ok(mapping) = unsafe { Mmap::map(&file) }.map(Arc::new) {
            MAPPING.set(Arc::downgrade(&mapping));
            return Ok(Bytes::from_owner(SharedMapping(mapping)));
        }
    }
    // Pipes, and file systems that cannot map.
    let mut contents = Vec::new();
    file.take(MAX_MODEL_BYTES as u64 + 1).read_to_end(&mut contents)?;
    Ok(contents.into())
}

fn decode<M: Message + Default>(bytes: Bytes, what: &str, has_graph: fn(&M) -> bool) -> Result<M> {
    ensure!(!bytes.is_empty(), "the model is empty");
    ensure!(bytes.len() <= MAX_MODEL_BYTES, "the model is over protobuf's limit of 2 GiB");
    migraphx_formats::refuse_failed_download(&bytes)?;
    let cause = match M::decode(bytes) {
        Ok(message) if has_graph(&message) => return Ok(message),
        Ok(_) => "it has no graph".to_owned(),
        Err(cause) => cause.to_string(),
    };

    bail!(Invalid, "not {what}, or a truncated one: {cause}")
}
