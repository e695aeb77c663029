//! Decodes a model's file or buffer, and says what it is if it is no model.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use memmap2::Mmap;
use migraphx_ir::{DType, Error, Result, Shape, Tensor, bail, ensure, error};
use migraphx_system::process::discard_pages;
use prost::Message;
use prost::bytes::{Buf, Bytes};

/// Protobuf cannot describe a longer message.
const MAX_MODEL_BYTES: usize = 1 << 31;
/// From this size on, a field of bytes is decoded straight into the memory of a tensor.
const LARGE_FIELD: usize = 16 << 10;
/// How much of a mapped file is copied before its pages are released.
const COPIED_AT_ONCE: usize = 2 << 20;
/// Functions and unrolled loops repeat their constants, which may come to this many bytes beyond the model's own.
const REPEATED_BYTES: usize = 1 << 30;
/// A one-byte varint can stand for an element of eight bytes.
const VARINT_GROWTH: usize = 8;

/// Where a model is.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// In this file.
    File(&'a Path),
    /// In these bytes.
    Buffer(&'a [u8]),
}

/// A kind of model file.
pub(crate) trait ModelMessage: Message + Default {
    /// What errors call it.
    const DESCRIPTION: &str;

    /// Any bytes may decode as a message of unknown fields, so only this shows that the file is of this kind.
    fn has_graph(&self) -> bool;
}

/// Whether decoding keeps a model's weights.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Weights {
    Keep,
    /// Large fields of bytes come out empty, and their pages of the file are never read.
    Skip,
}

/// Makes tensors of the fields of one decoded message.
pub(crate) struct InlineData {
    /// The tensor that holds each large field, by its address.
    large_fields: HashMap<usize, Tensor>,
    bytes_left: Cell<usize>,
}

impl InlineData {
    /// A zeroed tensor, to be filled from fields of the message.
    pub fn allocate(&self, shape: Shape) -> Result<Tensor> {
        let Some(left) = self.bytes_left.get().checked_sub(shape.bytes()?) else {
            bail!(
                Invalid,
                "the model's constants expand to over {REPEATED_BYTES} bytes more than the model holds"
            );
        };
        self.bytes_left.set(left);
        Tensor::zeros(shape)
    }

    /// The tensor whose storage is `field`. A large one is not copied again.
    pub fn tensor(&self, shape: Shape, field: &[u8]) -> Result<Tensor> {
        let needed = shape.bytes()?;
        ensure!(field.len() == needed, "{{{shape}}} needs {needed} bytes of data, not {}", field.len());
        if let Some(holder) = self.large_fields.get(&field.as_ptr().addr()) {
            return holder.view(shape, 0);
        }
        let mut tensor = self.allocate(shape)?;
        tensor.bytes_mut()?.copy_from_slice(field);
        Ok(tensor)
    }
}

impl Source<'_> {
    /// Decodes an `M` and gives it to `import`. Errors name the file, if there is one.
    pub(crate) fn import<M: ModelMessage, T>(
        self,
        weights: Weights,
        import: impl FnOnce(&M, InlineData) -> Result<T>,
    ) -> Result<T> {
        let path = match self {
            Self::Buffer(bytes) => {
                return decode(bytes, None, weights).and_then(|(model, data)| import(&model, data));
            }
            Self::File(path) => path,
        };
        let failure = |cause| error!(Io, "cannot read {}: {cause}", path.display());
        let file = File::open(path).map_err(failure)?;
        // SAFETY: the mapping is only read, and is gone when decoding returns. A file that changes meanwhile is
        // outside what any reader can defend against.
        let decoded = match unsafe { Mmap::map(&file) } {
            Ok(mapping) if !mapping.is_empty() => decode(&mapping, Some(&mapping), weights),
            // Pipes, and file systems that cannot map.
            _ => {
                let mut contents = Vec::new();
                file.take(MAX_MODEL_BYTES as u64 + 1).read_to_end(&mut contents).map_err(failure)?;
                decode(&contents, None, weights)
            }
        };
        decoded.and_then(|(model, data)| import(&model, data)).map_err(|error| error.context(path.display()))
    }
}

/// The input of the decoder. It copies each large field once, into aligned memory that a tensor can keep.
struct Reader<'a> {
    rest: &'a [u8],
    /// The file that `rest` is the end of, if it is mapped.
    mapping: Option<&'a Mmap>,
    weights: Weights,
    large_fields: HashMap<usize, Tensor>,
    /// [`Buf`] cannot report an error, so a failed allocation waits here.
    failure: Option<Error>,
}

struct TensorBytes(Tensor);

impl AsRef<[u8]> for TensorBytes {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes().unwrap_or_default()
    }
}

impl Reader<'_> {
    /// Copies `field`, releasing the file's pages meanwhile so that the weights are never resident twice.
    fn copy_to_tensor(&self, field: &[u8]) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(Shape::of(DType::U8, &[field.len()]))?;
        for (from, to) in field.chunks(COPIED_AT_ONCE).zip(tensor.bytes_mut()?.chunks_mut(COPIED_AT_ONCE)) {
            to.copy_from_slice(from);
            if let Some(mapping) = self.mapping.filter(|_| from.len() >= COPIED_AT_ONCE / 16) {
                // The kernel maps pages around those that are read, so this goes back to the file's start.
                let end = from.as_ptr_range().end.addr() - mapping.as_ptr().addr();
                // SAFETY: the pages of a shared, read-only mapping come back with the same bytes.
                unsafe { discard_pages(mapping.as_ptr(), end) };
            }
        }
        Ok(tensor)
    }
}

impl Buf for Reader<'_> {
    fn remaining(&self) -> usize {
        self.rest.len()
    }

    fn chunk(&self) -> &[u8] {
        self.rest
    }

    fn advance(&mut self, count: usize) {
        self.rest = &self.rest[count..];
    }

    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        let field = &self.rest[..len];
        self.advance(len);
        if len < LARGE_FIELD {
            return Bytes::copy_from_slice(field);
        }
        if self.weights == Weights::Skip {
            return Bytes::new();
        }
        match self.copy_to_tensor(field) {
            Ok(tensor) => {
                self.large_fields.insert(tensor.as_ptr().addr(), tensor.clone());
                Bytes::from_owner(TensorBytes(tensor))
            }
            Err(error) => {
                self.failure = Some(error);
                Bytes::new()
            }
        }
    }
}

fn decode<M: ModelMessage>(
    bytes: &[u8],
    mapping: Option<&Mmap>,
    weights: Weights,
) -> Result<(M, InlineData)> {
    ensure!(!bytes.is_empty(), "the model is empty");
    ensure!(bytes.len() <= MAX_MODEL_BYTES, "the model is over protobuf's limit of 2 GiB");
    migraphx_formats::refuse_failed_download(bytes)?;
    let mut reader = Reader { rest: bytes, mapping, weights, large_fields: HashMap::new(), failure: None };
    let decoded = M::decode(&mut reader);
    if let Some(error) = reader.failure {
        return Err(error);
    }
    let cause = match decoded {
        Ok(message) if message.has_graph() => {
            let bytes_left = Cell::new(REPEATED_BYTES + VARINT_GROWTH * bytes.len());
            return Ok((message, InlineData { large_fields: reader.large_fields, bytes_left }));
        }
        Ok(_) => "it has no graph".to_owned(),
        Err(cause) => cause.to_string(),
    };
    bail!(Invalid, "not {}, or a truncated one: {cause}", M::DESCRIPTION)
}
