//! MessagePack, as MIGraphX uses it: bytes are arrays of `bin` chunks, and an empty map is an empty array.
//!
//! This drives `rmp` directly, because `rmp-serde` copies each `bin` through a buffer of its own. Here a weight goes
//! from the file straight into its tensor, so that loading holds it once.

use std::io::{self, BufRead, Read, Write};

use migraphx_ir::{DType, Error, Result, Shape, Tensor, bail, ensure, error};
use rmp::Marker;
use rmp::{decode as read, encode as write};

use super::tree::{MAX_DEPTH, Tree, push};
use crate::disk::unreadable;

const CHUNK_BYTES: usize = (1 << 32) - 2;

pub fn decode(input: &mut dyn BufRead) -> Result<Tree> {
    let tree = value(input, 0)?;
    let extra = io::copy(input, &mut io::sink()).map_err(unreadable)?;
    ensure!(extra == 0, "the file is damaged: {extra} bytes follow its end");
    Ok(tree)
}

/// Each value's marker is looked at before it is read, so reading can fail only for lack of bytes.
fn truncated<E>(_cause: E) -> Error {
    error!(Invalid, "the file is truncated")
}

fn value(mut input: &mut dyn BufRead, depth: usize) -> Result<Tree> {
    use Marker::*;
    ensure!(depth < MAX_DEPTH, "the file nests more than {MAX_DEPTH} deep");
    let first = *input.fill_buf().map_err(unreadable)?.first().ok_or_else(|| truncated(()))?;
    Ok(match Marker::from_u8(first) {
        Null => read::read_nil(&mut input).map(|()| Tree::Null).map_err(truncated)?,
        True | False => Tree::Bool(read::read_bool(&mut input).map_err(truncated)?),
        FixPos(_) | FixNeg(_) | U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64 => {
            Tree::Int(read::read_int(&mut input).map_err(truncated)?)
        }
        F32 => Tree::Float(read::read_f32(&mut input).map_err(truncated)?.into()),
        F64 => Tree::Float(read::read_f64(&mut input).map_err(truncated)?),
        FixStr(_) | Str8 | Str16 | Str32 => {
            let len = read::read_str_len(&mut input).map_err(truncated)?;
            let mut bytes = Vec::new();
            input.take(len.into()).read_to_end(&mut bytes).map_err(unreadable)?;
            if bytes.len() < len as usize {
                return Err(truncated(()));
            }
            Tree::Text(String::from_utf8_lossy(&bytes).into_owned())
        }
        Bin8 | Bin16 | Bin32 => {
            let mut data = zeroed(read::read_bin_len(&mut input).map_err(truncated)? as usize)?;
            input.read_exact(data.bytes_mut()?).map_err(truncated)?;
            Tree::Bytes(data.into())
        }
        FixArray(_) | Array16 | Array32 => {
            let mut items = Vec::new();
            for _ in 0..read::read_array_len(&mut input).map_err(truncated)? {
                push(&mut items, value(input, depth + 1)?)?;
            }
            if matches!(items.first(), Some(Tree::Bytes(_))) { joined(items)? } else { Tree::List(items) }
        }
        FixMap(_) | Map16 | Map32 => {
            let mut entries = Vec::new();
            for _ in 0..read::read_map_len(&mut input).map_err(truncated)? {
                let key = match value(input, depth + 1)? {
                    Tree::Text(key) => key,
                    other => return Err(other.is_not("text as a key").context("the file is damaged")),
                };
                push(&mut entries, (key, value(input, depth + 1)?))?;
            }
            Tree::Map(entries)
        }
        _ => bail!(Invalid, "the file is damaged: no value starts with byte {first:#x}"),
    })
}

fn zeroed(len: usize) -> Result<Tensor> {
    Tensor::zeros(Shape::of(DType::U8, &[len]))
}

/// Each chunk is freed as soon as it is copied.
fn joined(mut chunks: Vec<Tree>) -> Result<Tree> {
    if chunks.len() == 1 {
        return Ok(chunks.remove(0));
    }
    let len = chunks.iter().map(|chunk| Ok(chunk.bytes()?.len())).sum::<Result<usize>>()?;
    let mut whole = zeroed(len)?;
    let mut rest = whole.bytes_mut()?;
    for chunk in chunks {
        rest.write_all(chunk.bytes()?).map_err(unreadable)?;
    }
    Ok(Tree::Bytes(whole.into()))
}

pub fn encode(tree: &Tree, mut out: &mut dyn Write) -> io::Result<()> {
    let count = |len: usize| u32::try_from(len).map_err(io::Error::other);
    match tree {
        Tree::Null => write::write_nil(&mut out)?,
        Tree::Bool(value) => write::write_bool(&mut out, *value)?,
        Tree::Int(value @ 0..) => {
            write::write_uint(&mut out, u64::try_from(*value).map_err(io::Error::other)?)?;
        }
        Tree::Int(value) => {
            write::write_sint(&mut out, i64::try_from(*value).map_err(io::Error::other)?)?;
        }
        // MIGraphX writes a whole value as an integer. The comparison of bits keeps -0 a float.
        Tree::Float(value) if (*value as i32 as f64).to_bits() == value.to_bits() => {
            write::write_sint(&mut out, *value as i64)?;
        }
        Tree::Float(value) => write::write_f64(&mut out, *value)?,
        Tree::Text(text) => write::write_str(&mut out, text)?,
        Tree::Bytes(literal) => {
            let tensor = literal.fetch().map_err(io::Error::other)?;
            let bytes = tensor.bytes().map_err(io::Error::other)?;
            let chunks = if bytes.is_empty() { vec![bytes] } else { bytes.chunks(CHUNK_BYTES).collect() };
            write::write_array_len(&mut out, count(chunks.len())?)?;
            for chunk in chunks {
                write::write_bin_len(&mut out, count(chunk.len())?)?;
                out.write_all(chunk)?;
            }
        }
        Tree::List(items) => {
            write::write_array_len(&mut out, count(items.len())?)?;
            items.iter().try_for_each(|item| encode(item, out))?;
        }
        Tree::Map(entries) if entries.is_empty() => encode(&Tree::List(Vec::new()), out)?,
        Tree::Map(entries) => {
            write::write_map_len(&mut out, count(entries.len())?)?;
            for (key, value) in entries {
                write::write_str(&mut out, key)?;
                encode(value, out)?;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(mut bytes: &[u8]) -> Result<Tree> {
        decode(&mut bytes)
    }

    #[test]
    fn the_widest_integers_come_back() {
        for value in [u64::MAX.into(), i64::MIN.into(), 0, -1] {
            let mut bytes = Vec::new();
            encode(&Tree::Int(value), &mut bytes).unwrap();
            assert_eq!(decoded(&bytes).unwrap(), Tree::Int(value));
        }
    }

    #[test]
    fn chunks_are_joined_and_bare_bytes_accepted() {
        for file in [&[0x92, 0xc4, 1, 1, 0xc4, 2, 2, 3][..], &[0xc4, 3, 1, 2, 3]] {
            assert_eq!(decoded(file).unwrap().bytes().unwrap(), [1, 2, 3]);
        }
    }

    #[test]
    fn absurd_lengths_and_depths_are_refused() {
        for marker in [0xc6, 0xdb, 0xdd] {
            assert!(decoded(&[marker, 255, 255, 255, 255, 1]).unwrap_err().to_string().contains("truncated"));
        }
        assert!(decoded(&[0x91; 100_000]).unwrap_err().to_string().contains("nests"));
    }
}
