//! The generator's methods for text.

use migraphx::{Arguments, Result, RunOptions, Tensor};

use super::Text;
use super::template::Message;
use crate::{Generator, Request, SequenceId, invalid};

impl Generator {
    fn text(&self) -> Result<&Text> {
        self.text.as_ref().map_err(Clone::clone)
    }

    /// The tokens of `text`, with any that the tokenizer puts around a whole text.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.text()?.encode(text, true)
    }

    /// The text of `tokens`, without the special ones.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.text()?.decode(tokens)
    }

    /// Adds a message of `role`, such as "system", to the conversation of `sequence`. Any answer stops.
    pub fn add_message(&mut self, sequence: SequenceId, role: &str, content: &str) -> Result<()> {
        let (_, sequence) = self.find(sequence)?;
        sequence.stop();
        sequence.conversation.messages.push(Message::new(role, content));
        Ok(())
    }

    /// Adds a message of the user's to the conversation of `sequence`, and starts the answer, which becomes a message too.
    ///
    /// A model with no chat template continues the messages' text. One with an encoder is given this message alone.
    /// After an error the conversation is as it was.
    pub fn say(&mut self, sequence: SequenceId, content: &str, request: &Request) -> Result<()> {
        let mut messages = self.find(sequence)?.1.conversation.messages.clone();
        messages.push(Message::new("user", content));
        let text = self.text()?;
        let prompt = if self.has_encoder() {
            let start =
                text.start_token.ok_or_else(|| invalid("config.json has no decoder_start_token_id"))?;
            let (tokens, mut inputs) =
                (Vec::from_iter(text.encode(content, true)?.into_iter().map(i64::from)), Arguments::new());
            inputs.insert("input_ids", Tensor::from_slice(&[1, tokens.len()], &tokens)?);
            request.check()?;
            self.set_inputs(sequence, &inputs, &RunOptions::default())?;
            vec![start]
        } else {
            text.prompt(&messages)?
        };
        self.start(sequence, &prompt, request)?;
        messages.push(Message::new("assistant", ""));
        let conversation = &mut self.find(sequence)?.1.conversation;
        (conversation.messages, conversation.is_answering) = (messages, true);
        Ok(())
    }
}
