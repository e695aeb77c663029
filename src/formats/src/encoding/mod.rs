//! The two encodings of a saved file, and the tree of values that both hold.

pub mod json;
pub mod msgpack;
mod relaxed_json;
mod tree;

use std::borrow::Cow;
use std::io::{self, BufRead, Write};

use migraphx_ir::{Result, bail, ensure, error};

pub use self::relaxed_json::strict_json;
pub use self::tree::Tree;
use crate::disk::unreadable;
use crate::download::refuse_failed_download;

/// How a file's values are spelt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// MessagePack, as in `.mxr` files.
    MessagePack,
    /// JSON.
    Json,
}

impl Encoding {
    /// Whether a file opens with a MessagePack map, as a saved program does and a model never.
    pub fn starts_message_pack(opening: &[u8]) -> bool {
        matches!(opening, [0x81..=0x8f | 0xde, ..])
    }

    /// Writes `tree`.
    pub fn encode(self, tree: &Tree, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::MessagePack => msgpack::encode(tree, out),
            Self::Json => json::encode(tree, false, out),
        }
    }

    /// The tree of the saved program in `input`. An error for another kind of file says what it looks like.
    pub fn decode(self, input: &mut dyn BufRead) -> Result<Tree> {
        let opening = input.fill_buf().map_err(unreadable)?;
        refuse_failed_download(opening)?;
        match opening {
            [] => bail!(Invalid, "the file is empty"),
            [0x08, ..] => bail!(Invalid, "this is not a saved program; it looks like an ONNX model"),
            _ if Self::starts_message_pack(opening) => {
                ensure!(
                    self == Self::MessagePack,
                    "the file is not JSON; it looks like MessagePack, the format \"msgpack\""
                );
                return msgpack::decode(input);
            }
            _ => {}
        }
        let mut bytes = Vec::new();
        input.read_to_end(&mut bytes).map_err(unreadable)?;
        let text = text_of(&bytes).filter(|text| text.trim_start().starts_with(['{', '#', '/']));
        let text = text.ok_or_else(|| error!(Invalid, "this is not a saved program"))?;
        ensure!(self == Self::Json, "the file is not MessagePack; it looks like JSON, the format \"json\"");
        json::decode(&text)
    }
}

/// `bytes` as text: UTF-8, or what a byte order mark says, as editors and shells on Windows write.
pub fn text_of(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then_some(text)
}
