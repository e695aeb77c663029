//! Runs a model's step over the caches of numbered slots.

mod fed_back;
mod fixed;
mod given;

use migraphx::decoder::{DecoderStep, Event};
use migraphx::{Arguments, Program, Result, RunOptions, Shape, Tensor};

use crate::{Request, invalid};

/// The positions of a step's results. The caches follow.
const NEXT: usize = 0;
const SEEN: usize = 1;
const LOGITS: usize = 2;
const CACHES: usize = 3;

/// Runs that have been queued, and that choose a token for some slots.
pub(crate) struct Queued {
    done: Event,
    /// Pinned, with a start and a token for each slot.
    starts: Tensor,
    tokens: Tensor,
    /// By slot, if they are wanted.
    logits: Vec<Option<Tensor>>,
}

impl Queued {
    /// Waits, and gives the token of `slot`, or -1 if its logits are not finite; and those logits, if they are wanted.
    pub fn result(&self, slot: usize) -> Result<(i64, Vec<f32>)> {
        self.done.synchronize()?;
        let logits = self.logits.get(slot).and_then(Option::as_ref).map(Tensor::to_f64).transpose()?;
        Ok((
            self.tokens.as_slice::<i64>()?[slot],
            logits.into_iter().flatten().map(|logit| logit as f32).collect(),
        ))
    }
}

/// One slot's part in a step.
#[derive(Clone, Copy, Default)]
pub(crate) struct Row {
    /// How many tokens its cache holds.
    pub start: usize,
    /// Whether it wants a token. A batch may compute other rows too, whose results mean nothing.
    pub is_active: bool,
    pub keeps_logits: bool,
}

pub(crate) trait Runner: Send {
    /// Whether a cache can go back to any of its earlier lengths, and not just to none.
    fn can_rewind(&self) -> bool;

    /// Whether work is queued, so that a step can be started before the one before has given its tokens.
    fn runs_ahead(&self) -> bool;

    /// Makes room for `slots` slots of `positions` tokens each, and keeps what those hold.
    fn reserve(&mut self, slots: usize, positions: usize) -> Result<()>;

    /// Forgets the cache and the inputs of `slot`.
    fn clear(&mut self, slot: usize);

    /// Gives `slot` the host tensors that the model needs besides its tokens.
    fn set_inputs(&mut self, slot: usize, inputs: &Arguments) -> Result<()>;

    /// Says how the tokens of `slot` are chosen from now on, and which tokens its text has so far.
    fn set_sampling(&mut self, slot: usize, request: &Request, text: &[u32]) -> Result<()>;

    /// Queues the reading of `tokens` into the cache of `slot`, and the choice of the next.
    fn read(&mut self, slot: usize, row: Row, tokens: &[u32], options: &RunOptions) -> Result<Queued>;

    /// Queues a step in which each active one of `rows` reads the token that was last chosen for it.
    fn advance(&mut self, rows: &[Row], options: &RunOptions) -> Result<Queued>;

    /// Takes back the memory of `queued`, whose results have been read.
    fn recycle(&mut self, queued: Queued);
}

pub(crate) fn runner(step: &DecoderStep) -> Result<Box<dyn Runner>> {
    Ok(if step.has_fixed_cache {
        Box::new(fixed::Fixed::new(step)?)
    } else {
        Box::new(fed_back::FedBack::new(step)?)
    })
}

pub(crate) fn vocabulary(program: &Program) -> usize {
    program.output_shapes()[LOGITS].dimensions()[1].max
}

fn parameter(program: &Program, name: &str) -> Result<Shape> {
    let found = program.parameters().into_iter().find(|(other, _)| other == name);
    found.map(|(_, shape)| shape).ok_or_else(|| invalid(format!("the model has no input named {name}")))
}

/// A byte for each token of the `vocabulary`, which is 1 for those of `text`.
fn marks(text: &[u32], vocabulary: usize) -> Result<Tensor> {
    let mut marks = vec![0; vocabulary];
    for &token in text {
        marks[token as usize] = 1;
    }
    Tensor::from_bytes(Shape::of(migraphx::DType::Bool, &[1, vocabulary]), &marks)
}

fn token_row(tokens: &[u32]) -> Result<Tensor> {
    Tensor::from_slice(&[1, tokens.len()], &Vec::from_iter(tokens.iter().map(|&token| i64::from(token))))
}
