//! How to generate.

use std::hash::{BuildHasher, RandomState};

use migraphx::Result;

use crate::invalid;

/// How the tokens of one answer are chosen, and when it ends. Start from the default and set fields.
///
/// The default takes the likeliest token each time, until the model ends its text or the context is full.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Request {
    /// The most tokens to generate.
    pub max_new_tokens: usize,
    /// 0 takes the likeliest token. Any other divides the logits, and a token is drawn.
    pub temperature: f32,
    /// If positive, only this many of the likeliest tokens can be drawn.
    pub top_k: usize,
    /// Of those, only the likeliest that together have this probability can be drawn. 1 keeps all.
    pub top_p: f32,
    /// Divides the positive logits of tokens that are in the text already, and multiplies their negative ones.
    pub repetition_penalty: f32,
    /// The same seed and text give the same draws. By default each request has another.
    pub seed: Option<u64>,
    /// Tokens that end the answer, besides the model's own.
    pub stop_tokens: Vec<u32>,
    /// Whether to go on past the model's own end tokens.
    pub ignore_end_tokens: bool,
    /// Whether each token comes with the logits that it was chosen from. On a GPU that slows each step.
    pub keep_logits: bool,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            max_new_tokens: usize::MAX,
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            repetition_penalty: 1.0,
            seed: None,
            stop_tokens: Vec::new(),
            ignore_end_tokens: false,
            keep_logits: false,
        }
    }
}

impl Request {
    pub(crate) fn check(&self) -> Result<()> {
        let Self { temperature, top_p, repetition_penalty: penalty, .. } = *self;
        if !(temperature >= 0.0 && temperature.is_finite()) {
            return Err(invalid(format!("the temperature must be 0 or more, not {temperature}")));
        }
        if !(top_p > 0.0 && top_p <= 1.0) {
            return Err(invalid(format!("top_p must be above 0 and at most 1, not {top_p}")));
        }
        if !(penalty > 0.0 && penalty.is_finite()) {
            return Err(invalid(format!("the repetition penalty must be above 0, not {penalty}")));
        }
        Ok(())
    }

    /// As the step's parameter has them.
    pub(crate) fn settings(&self) -> [f32; 4] {
        [self.temperature, self.top_k as f32, self.top_p, self.repetition_penalty]
    }

    pub(crate) fn chosen_seed(&self) -> i64 {
        self.seed.unwrap_or_else(|| RandomState::new().hash_one(0)).cast_signed()
    }
}
