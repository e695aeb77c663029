//! Chat templates, which are Jinja as the `transformers` package runs it.

use std::collections::BTreeMap;
use std::path::Path;

use migraphx::Result;
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value};

use super::special_token;
use crate::folder::read_text;
use crate::invalid;

#[derive(Clone)]
pub(super) struct Message {
    role: String,
    pub content: String,
}

impl Message {
    pub fn new(role: &str, content: &str) -> Self {
        Self { role: role.into(), content: content.into() }
    }
}

pub(super) struct ChatTemplate {
    source: String,
    special_tokens: BTreeMap<&'static str, Value>,
}

impl ChatTemplate {
    /// The template of the model in `folder`, whose tokenizer_config.json is `config`.
    pub fn of(folder: &Path, config: &serde_json::Value) -> Result<Option<Self>> {
        let listed =
            config["chat_template"].as_array().into_iter().flatten().find(|named| named["name"] == "default");
        let inline =
            listed.map_or(&config["chat_template"], |named| &named["template"]).as_str().map(str::to_owned);
        let keys = ["bos_token", "eos_token", "unk_token", "pad_token"];
        let special_tokens =
            keys.into_iter().filter_map(|key| Some((key, special_token(config, key)?.into()))).collect();
        Ok(read_text(&folder.join("chat_template.jinja"))?
            .or(inline)
            .map(|source| Self { source, special_tokens }))
    }

    /// The text after which the model writes its answer to `messages`.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let mut environment = Environment::new();
        let failed = |why| invalid(format!("the chat template failed: {why}"));
        // Templates are written for the whitespace rules that Transformers sets.
        environment.set_syntax(
            SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(failed)?,
        );
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| {
            Err::<Value, _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        let fields = |Message { role, content }: &Message| {
            Value::from(BTreeMap::from([("role", role.clone()), ("content", content.clone())]))
        };
        let mut variables = self.special_tokens.clone();
        variables.insert("messages", Value::from(Vec::from_iter(messages.iter().map(fields))));
        variables.insert("add_generation_prompt", true.into());
        // These two mark the assistant's text for training, and print nothing.
        let mut source = self.source.clone();
        for (mark, neutral) in [("endgeneration", "endif"), ("generation", "if true")] {
            for close in ["%}", "-%}"] {
                source = source.replace(&format!(" {mark} {close}"), &format!(" {neutral} {close}"));
            }
        }
        environment.render_str(&source, Value::from(variables)).map_err(failed)
    }
}
