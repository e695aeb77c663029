//! One text that a generator goes on with.

use migraphx::Result;

use crate::Request;

/// Names one of a generator's sequences. No name is given twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SequenceId(pub u64);

/// Why an answer has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The token is one of the model's end tokens, or of the request's stop tokens.
    Stop,
    /// The answer has as many tokens as were asked for.
    MaxNewTokens,
    /// The sequence is as long as the model allows.
    ContextFull,
}

/// A new token.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Token {
    /// The sequence that it continues.
    pub sequence: SequenceId,
    /// Its id.
    pub id: u32,
    /// The text that it completes. That is empty in the middle of a character, for a token that stops the answer, and
    /// for a model with no tokenizer.
    pub text: String,
    /// `Some` for the last token of an answer.
    pub finish: Option<Finish>,
    /// Those that it was chosen from, if the request keeps them.
    pub logits: Vec<f32>,
}

/// An answer that is being generated.
pub(crate) struct Answer {
    pub request: Request,
    /// Tells this answer's tokens from those that were still on their way when an earlier one stopped.
    pub number: u64,
    pub prompt_len: usize,
    /// How many tokens have been queued, and the most that there will be.
    pub queued: usize,
    pub limit: usize,
}

pub(crate) struct Sequence {
    pub id: SequenceId,
    /// The prompt, and the tokens that have arrived since.
    pub tokens: Vec<u32>,
    /// How many tokens the cache holds once the queued work is done. The last may not have arrived yet.
    pub cached: usize,
    pub answer: Option<Answer>,
    #[cfg(feature = "text")]
    pub conversation: crate::text::Conversation,
}

impl Sequence {
    pub fn new(id: SequenceId) -> Self {
        Self {
            id,
            tokens: Vec::new(),
            cached: 0,
            answer: None,
            #[cfg(feature = "text")]
            conversation: Default::default(),
        }
    }

    /// Whether its prompt has been queued, and a further token is wanted.
    pub fn wants_step(&self) -> bool {
        self.answer.as_ref().is_some_and(|answer| (1..answer.limit).contains(&answer.queued))
    }

    pub fn stop(&mut self) {
        self.answer = None;
        self.cached = self.cached.min(self.tokens.len());
    }

    /// Adds the token `id` to the answer, unless that has stopped.
    pub fn receive(&mut self, id: u32, logits: Vec<f32>, end_tokens: &[u32]) -> Result<Option<Token>> {
        let Some(Answer { request, prompt_len, limit, .. }) = &self.answer else { return Ok(None) };
        self.tokens.push(id);
        let count = self.tokens.len() - prompt_len;
        let finish = if request.stop_tokens.contains(&id)
            || (end_tokens.contains(&id) && !request.ignore_end_tokens)
        {
            Some(Finish::Stop)
        } else if count == request.max_new_tokens {
            Some(Finish::MaxNewTokens)
        } else {
            (count == *limit).then_some(Finish::ContextFull)
        };
        let logits = if request.keep_logits { logits } else { Vec::new() };
        if finish.is_some() {
            self.stop();
        }
        #[cfg(feature = "text")]
        let text =
            if finish == Some(Finish::Stop) { String::new() } else { self.conversation.receive(id)? };
        #[cfg(not(feature = "text"))]
        let text = String::new();
        Ok(Some(Token { sequence: self.id, id, text, finish, logits }))
    }
}
