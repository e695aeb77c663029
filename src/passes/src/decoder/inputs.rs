//! Finds what each input and result of a language model is for, by the names that exporters give them.

use std::collections::HashSet;

use migraphx_ir::op::resolve_axis;
use migraphx_ir::{Builder, InsId, Module, Op, Result, Scalar, Shape, Tensor, bail, ensure, error};

/// What a generator passes for one input of a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InputRole {
    /// The new tokens.
    Tokens,
    /// A one for each token, past and new.
    Mask,
    /// The position of each new token.
    Positions,
    /// The position of the first new token.
    Start,
    /// The position of the last new token.
    Last,
    /// The number of tokens, past and new.
    Length,
    /// Whether there are past tokens.
    HasPast,
    /// Keys or values of the past tokens, or any other state.
    Cache,
    /// Keys or values of an encoder's output, which the first run computes for all the others.
    EncoderCache,
    /// Only the caller knows it, as with an encoder's output.
    Given,
}

impl InputRole {
    fn of(name: &str) -> Self {
        match name {
            "input_ids" | "decoder_input_ids" | "tokens" => Self::Tokens,
            "attention_mask" | "decoder_attention_mask" => Self::Mask,
            "position_ids" | "cache_position" => Self::Positions,
            "write_indices" | "past_sequence_length" => Self::Start,
            "seqlens_k" => Self::Last,
            "nonpad_kv_seqlen" | "total_seq_len" | "total_sequence_length" => Self::Length,
            "use_cache_branch" => Self::HasPast,
            _ => Self::Given,
        }
    }

    /// Its value, with the type and rank of `like`, for one sequence with `count` new tokens after `past` others.
    /// `None` if those two numbers do not decide it.
    pub fn value(self, like: &Shape, past: usize, count: usize) -> Option<Result<Tensor>> {
        let values: Vec<usize> = match self {
            Self::Mask => vec![1; past + count],
            Self::Positions => (past..past + count).collect(),
            Self::Start => vec![past],
            Self::Last => vec![past + count - 1],
            Self::Length => vec![past + count],
            Self::HasPast => vec![usize::from(past > 0)],
            Self::Tokens | Self::Cache | Self::EncoderCache | Self::Given => return None,
        };
        let mut lens = vec![1; like.rank()];
        if let Some(last) = lens.last_mut() {
            *last = values.len();
        }
        let values = values.into_iter().map(|value| Scalar::Int(value as i128));
        Some(Tensor::from_scalars(Shape::of(like.dtype(), &lens), values))
    }
}

/// A parameter that takes what a result of the run before gave.
pub(super) struct Cache {
    pub name: String,
    pub parameter: InsId,
    pub output: usize,
    pub is_encoders: bool,
}

pub(super) struct Interface {
    pub roles: Vec<(InsId, String, InputRole)>,
    pub tokens: InsId,
    /// The position of the logits among the results.
    pub logits: usize,
    pub caches: Vec<Cache>,
}

/// What is left of a name without the words that tell a cache's input from its result.
fn cache_key(name: &str) -> Option<String> {
    const MARKS: [&str; 8] = ["past", "present", "updated", "new", "in", "out", "input", "output"];
    let name = name.replace("key_values", "");
    let words: Vec<&str> = name.split(['.', '_', '/']).filter(|word| !word.is_empty()).collect();
    let is_cache = words.iter().any(|word| ["past", "present", "cache", "state"].contains(word));
    is_cache.then(|| Vec::from_iter(words.into_iter().filter(|word| !MARKS.contains(word))).join("."))
}

/// Whether exporters give `name` to an input that holds a cache.
pub fn names_a_cache(name: &str) -> bool {
    InputRole::of(name) == InputRole::Given && cache_key(name).is_some()
}

impl Interface {
    pub fn of(model: &Module, output_names: &[String]) -> Result<Self> {
        let output_keys: Vec<Option<String>> = output_names.iter().map(|name| cache_key(name)).collect();
        let (mut roles, mut caches) = (Vec::new(), Vec::new());
        for (parameter, declared) in model.parameters() {
            let (name, key) = (declared.name.clone(), cache_key(&declared.name));
            let mut role = InputRole::of(&name);
            if let Some(output) = output_keys.iter().position(|other| other.is_some() && *other == key) {
                let is_encoders = name.contains("encoder") || name.contains("cross");
                role = if is_encoders { InputRole::EncoderCache } else { InputRole::Cache };
                caches.push(Cache { name: name.clone(), parameter, output, is_encoders });
            }
            roles.push((parameter, name, role));
        }
        let is_tokens = |&&(id, _, role): &&(InsId, String, InputRole)| {
            role == InputRole::Tokens && model.rank_of(id) == 2 && !model.dtype_of(id).is_float()
        };
        let Some(&(tokens, ..)) = roles.iter().find(is_tokens) else {
            let names = Vec::from_iter(roles.iter().map(|(_, name, _)| name.as_str()));
            bail!(Invalid, "the model is not a decoder: it has no input_ids, only {}", names.join(", "));
        };
        let logits = output_names.iter().position(|name| name.contains("logits"));
        let logits = logits.ok_or_else(|| {
            error!(
                Invalid,
                "the model is not a decoder: it gives no logits, only {}",
                output_names.join(", ")
            )
        })?;
        ensure!(
            !caches.is_empty(),
            "the model is not a decoder with a cache: it has no past_key_values inputs with present results. Export it \
             with its cache, as Optimum does for the task text-generation-with-past"
        );
        let dims = model.dims_of(model.outputs()[logits]);
        let has_vocabulary = matches!(dims.len(), 2 | 3) && dims[dims.len() - 1].as_const().is_some();
        ensure!(has_vocabulary, "the logits have the sizes {dims:?}, whose last is not a fixed vocabulary");
        Ok(Self { roles, tokens, logits, caches })
    }

    /// The parameter that chooses the branch of a merged decoder.
    pub fn flag(&self) -> Option<InsId> {
        self.roles.iter().find(|(.., role)| *role == InputRole::HasPast).map(|&(id, ..)| id)
    }

    pub fn cache_names(&self) -> Vec<String> {
        self.caches.iter().map(|cache| cache.name.clone()).collect()
    }

    /// The most tokens that the model's caches and its tables of positions have room for.
    pub fn longest(&self, model: &Module) -> usize {
        let mut longest = usize::MAX;
        // The values that depend on the tokens or a cache, and those that depend on anything that varies.
        let (mut of_data, mut varying) = (HashSet::new(), HashSet::new());
        for &(id, _, role) in &self.roles {
            if matches!(
                role,
                InputRole::Tokens | InputRole::Cache | InputRole::EncoderCache | InputRole::Given
            ) {
                of_data.insert(id);
            }
            if let (InputRole::Cache, [_, _, len, _]) = (role, model[id].shape.dims()) {
                longest = longest.min(len.as_usize().filter(|&len| len > 0).unwrap_or(usize::MAX));
            }
            varying.insert(id);
        }
        for (id, instruction) in model.iter() {
            if instruction.inputs.iter().any(|input| of_data.contains(input)) {
                of_data.insert(id);
            } else if let (Op::Gather(gather), &[table, positions]) =
                (&instruction.op, instruction.inputs.as_slice())
                && model.as_literal(table).is_some()
                && model.rank_of(table) == 2
                && resolve_axis(gather.axis, 2).is_ok_and(|axis| axis == 0)
                && varying.contains(&positions)
            {
                longest = longest.min(model.dims_of(table)[0].as_usize().unwrap_or(usize::MAX));
            }
            if instruction.inputs.iter().any(|input| varying.contains(input)) {
                varying.insert(id);
            }
        }
        longest
    }
}
