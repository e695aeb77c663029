//! Text in and out, through the model's tokenizer and chat template.

mod chat;
mod template;

use migraphx::{Error, Result};
use serde_json::Value;
use tokenizers::{DecodeOptions, DecodeStream, EncodeOptions, Tokenizer};

use self::template::{ChatTemplate, Message};
use crate::folder::{Folder, read_json, read_text};
use crate::invalid;

/// How many tokens before an answer tell how its first piece of text starts, as with a space.
const LEADING_TOKENS: usize = 8;
/// No token spans this character, which Unicode reserves for a program's own use.
const BREAK: char = '\u{fdd0}';

fn tokenizer_error(why: tokenizers::Error) -> Error {
    invalid(format!("the tokenizer failed: {why}"))
}

pub(crate) struct Text {
    tokenizer: Tokenizer,
    template: Option<ChatTemplate>,
    end_token: Option<String>,
    start_token: Option<u32>,
    /// The text of each token that controls the model, such as the one that ends a turn.
    special_tokens: Vec<String>,
}

/// The text of the special token `key` in tokenizer_config.json.
fn special_token<'a>(config: &'a Value, key: &str) -> Option<&'a str> {
    config[key].as_str().or(config[key]["content"].as_str())
}

impl Text {
    pub fn open(folder: &Folder) -> Result<Self> {
        let path = folder.root.join("tokenizer.json");
        let source = read_text(&path)?
            .ok_or_else(|| invalid(format!("text needs {}, which is missing", path.display())))?;
        let tokenizer =
            tokenizers::from_str(&source).map_err(|why| invalid(format!("{}: {why}", path.display())))?;
        let config = read_json(&folder.root.join("tokenizer_config.json"))?;
        let added = serde_json::from_str::<Value>(&source).unwrap_or_default()["added_tokens"].take();
        let special = added.as_array().into_iter().flatten().filter(|token| token["special"] == true);
        Ok(Self {
            special_tokens: special.filter_map(|token| Some(token["content"].as_str()?.to_owned())).collect(),
            tokenizer,
            template: ChatTemplate::of(&folder.root, &config)?,
            end_token: special_token(&config, "eos_token").map(str::to_owned),
            start_token: folder.start_token(),
        })
    }

    pub fn end_token(&self) -> Option<u32> {
        self.tokenizer.token_to_id(self.end_token.as_ref()?)
    }

    /// With `is_whole`, the tokenizer adds what begins or ends a text.
    fn encode(&self, text: &str, is_whole: bool) -> Result<Vec<u32>> {
        let options =
            EncodeOptions::default().with_add_special_tokens(is_whole).without_truncation().without_padding();
        let encodings = self.tokenizer.encode(text, &options).wait().map_err(tokenizer_error)?;
        Ok(encodings.iter().flat_map(|encoding| encoding.ids()).copied().collect())
    }

    /// The prompt for an answer to `messages`. A special token's name in a message stays text, so that no user can
    /// end a turn and speak as another.
    fn prompt(&self, messages: &[Message]) -> Result<Vec<u32>> {
        let mut messages = messages.to_vec();
        for Message { content, .. } in &mut messages {
            for token in &self.special_tokens {
                let (first, rest) = token.split_at(token.chars().next().map_or(0, char::len_utf8));
                *content = content.replace(token, &format!("{first}{BREAK}{rest}"));
            }
        }
        let text = match &self.template {
            Some(template) => template.render(&messages)?,
            None => messages.iter().map(|message| message.content.as_str()).collect(),
        };
        let mut tokens = Vec::new();
        for (at, piece) in text.split(BREAK).enumerate() {
            tokens.extend(self.encode(piece, at == 0 && self.template.is_none())?);
        }
        Ok(tokens)
    }

    fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer
            .decode(tokens, &DecodeOptions::default().with_skip_special_tokens(true))
            .map_err(tokenizer_error)
    }

    /// What turns the tokens after `prompt` into text.
    pub fn stream_after(&self, prompt: &[u32]) -> DecodeStream {
        let leading = prompt[prompt.len().saturating_sub(LEADING_TOKENS)..].to_vec();
        self.tokenizer.decode_stream(leading, DecodeOptions::default().with_skip_special_tokens(true))
    }
}

/// The text of a sequence.
#[derive(Default)]
pub(crate) struct Conversation {
    messages: Vec<Message>,
    stream: Option<DecodeStream>,
    /// Whether the tokens that arrive belong to the last message.
    is_answering: bool,
}

impl Conversation {
    pub fn begin(&mut self, stream: Option<DecodeStream>) {
        (self.stream, self.is_answering) = (stream, false);
    }

    /// The text that `token` completes.
    pub fn receive(&mut self, token: u32) -> Result<String> {
        let Some(stream) = &mut self.stream else { return Ok(String::new()) };
        let piece = stream.step(&[token]).map_err(tokenizer_error)?.unwrap_or_default();
        if let Some(answer) = self.messages.last_mut().filter(|_| self.is_answering) {
            answer.content += &piece;
        }
        Ok(piece)
    }
}
