//! The token loop.

use std::collections::VecDeque;
use std::path::Path;

use migraphx::decoder::{DecoderStep, InputRole};
use migraphx::{Arguments, Error, ErrorKind, Program, Result, RunOptions, Session, SessionOptions, Target};

use crate::encoder::encode;
use crate::folder::Folder;
use crate::runner::{self, Queued, Row, Runner};
use crate::sequence::{Answer, Sequence};
use crate::{Request, SequenceId, Token, invalid};

/// The most tokens of a prompt that one run reads, on a GPU and on the host. More would only take more memory.
const GPU_CHUNK: usize = 2048;
const HOST_CHUNK: usize = 512;

/// A step whose tokens have not been read.
struct Pending {
    queued: Queued,
    /// Each slot that gets a token, with the number of its answer.
    answers: Vec<(usize, u64)>,
    is_prompt: bool,
}

/// A language model with the caches of its sequences.
pub struct Generator {
    // The runner comes before the pending steps, because dropping it waits for the work that writes to their memory.
    runner: Box<dyn Runner>,
    pending: VecDeque<Pending>,
    program: Program,
    encoder: Option<Session>,
    slots: Vec<Option<Sequence>>,
    /// How many sequences and answers there have been.
    numbered: u64,
    vocabulary: usize,
    context: usize,
    chunk: usize,
    end_tokens: Vec<u32>,
    #[cfg(feature = "text")]
    pub(crate) text: Result<crate::text::Text>,
}

impl Generator {
    /// Opens the model in the folder `path`, or the ONNX decoder `path` with the other files of its folder.
    pub fn open(path: impl AsRef<Path>, options: &SessionOptions) -> Result<Self> {
        let folder = Folder::open(path.as_ref())?;
        let step = DecoderStep::open(&folder.decoder, folder.context(), options)?;
        let has_other_inputs =
            step.inputs.iter().any(|(_, role)| matches!(role, InputRole::Given | InputRole::EncoderCache));
        let encoder = folder.encoder().filter(|_| has_other_inputs).map(|path| Session::open(path, options));
        let mut end_tokens = folder.end_tokens();
        #[cfg(feature = "text")]
        let text = crate::text::Text::open(&folder);
        #[cfg(feature = "text")]
        end_tokens.extend(text.as_ref().ok().and_then(|text| text.end_token()));
        end_tokens.sort_unstable();
        end_tokens.dedup();
        let chunk = if step.program.target() == Some(Target::Gpu) { GPU_CHUNK } else { HOST_CHUNK };
        Ok(Self {
            runner: runner::runner(&step)?,
            pending: VecDeque::new(),
            encoder: encoder.transpose()?,
            slots: Vec::new(),
            numbered: 0,
            vocabulary: runner::vocabulary(&step.program),
            context: step.context,
            chunk: chunk.min(step.most_new_tokens),
            program: step.program,
            end_tokens,
            #[cfg(feature = "text")]
            text,
        })
    }

    /// The most tokens that a sequence can have.
    pub fn context(&self) -> usize {
        self.context
    }

    /// The tokens with which the model ends its text.
    pub fn end_tokens(&self) -> &[u32] {
        &self.end_tokens
    }

    /// The compiled step, which can be printed and asked for its target.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// A new, empty sequence.
    pub fn add_sequence(&mut self) -> SequenceId {
        self.numbered += 1;
        let sequence = Some(Sequence::new(SequenceId(self.numbered)));
        match self.slots.iter_mut().find(|slot| slot.is_none()) {
            Some(free) => *free = sequence,
            None => self.slots.push(sequence),
        }
        SequenceId(self.numbered)
    }

    /// Ends `sequence`, and leaves its cache to the next that is added.
    pub fn remove_sequence(&mut self, sequence: SequenceId) -> Result<()> {
        let (slot, _) = self.find(sequence)?;
        self.slots[slot] = None;
        self.runner.clear(slot);
        Ok(())
    }

    pub(crate) fn find(&mut self, id: SequenceId) -> Result<(usize, &mut Sequence)> {
        let mut sequences =
            self.slots.iter_mut().enumerate().filter_map(|(slot, sequence)| Some((slot, sequence.as_mut()?)));
        sequences
            .find(|(_, sequence)| sequence.id == id)
            .ok_or_else(|| invalid(format!("there is no sequence {}", id.0)))
    }

    /// The prompt of `sequence`, and the tokens that have been generated for it since.
    pub fn sequence_tokens(&mut self, sequence: SequenceId) -> Result<&[u32]> {
        Ok(&self.find(sequence)?.1.tokens)
    }

    /// Whether the model has an encoder.
    #[cfg(feature = "text")]
    pub(crate) fn has_encoder(&self) -> bool {
        self.encoder.is_some()
    }

    /// Gives `sequence` the host tensors that the model needs besides its tokens, and empties its cache.
    ///
    /// If an encoder lies beside the decoder, these are that one's inputs, and it runs now. They have a batch of 1.
    pub fn set_inputs(
        &mut self,
        sequence: SequenceId,
        inputs: &Arguments,
        options: &RunOptions,
    ) -> Result<()> {
        let (slot, _) = self.find(sequence)?;
        let encoded = self.encoder.as_ref().map(|encoder| encode(encoder, inputs, options)).transpose()?;
        self.runner.reserve(slot + 1, 1)?;
        self.runner.set_inputs(slot, encoded.as_ref().unwrap_or(inputs))?;
        let (_, sequence) = self.find(sequence)?;
        sequence.stop();
        sequence.cached = 0;
        Ok(())
    }

    /// Makes `sequence` the text `prompt`, which the next steps continue. Any answer that it was giving stops.
    ///
    /// The tokens with which the sequence began already are not read again. After an error it is as it was.
    pub fn start(&mut self, sequence: SequenceId, prompt: &[u32], request: &Request) -> Result<()> {
        let (slot, _) = self.find(sequence)?;
        request.check()?;
        let (context, vocabulary) = (self.context, self.vocabulary);
        if prompt.is_empty() {
            return Err(invalid("the prompt is empty"));
        }
        if prompt.len() >= context {
            let message = format!(
                "the prompt has {} tokens, which leaves no room in the model's context of {context}",
                prompt.len()
            );
            return Err(invalid(message));
        }
        if let Some(token) = prompt.iter().find(|&&token| token as usize >= vocabulary) {
            return Err(invalid(format!(
                "the token {token} is outside the model's vocabulary of {vocabulary}"
            )));
        }
        self.runner.reserve(slot + 1, prompt.len() + 1)?;
        self.numbered += 1;
        let (number, can_rewind) = (self.numbered, self.runner.can_rewind());
        #[cfg(feature = "text")]
        let stream = self.text.as_ref().ok().map(|text| text.stream_after(prompt));
        let (_, sequence) = self.find(sequence)?;
        sequence.stop();
        // The last token is always read, because its logits are needed.
        let same = sequence.tokens[..sequence.cached]
            .iter()
            .zip(&prompt[..prompt.len() - 1])
            .take_while(|(a, b)| a == b)
            .count();
        sequence.cached = if can_rewind || same == sequence.cached { same } else { 0 };
        sequence.tokens = prompt.to_vec();
        let limit = request.max_new_tokens.min(context - prompt.len());
        let answer = Answer { request: request.clone(), number, prompt_len: prompt.len(), queued: 0, limit };
        sequence.answer = (limit > 0).then_some(answer);
        #[cfg(feature = "text")]
        sequence.conversation.begin(stream);
        Ok(())
    }

    /// Ends the answer of `sequence`, which keeps the tokens that it has.
    pub fn stop(&mut self, sequence: SequenceId) -> Result<()> {
        self.find(sequence).map(|(_, sequence)| sequence.stop())
    }

    /// The next tokens of the sequences that are running, or none if no sequence is.
    ///
    /// A sequence that has just been started first reads its prompt, and the others wait for that. When `options` cancel
    /// the step, nothing is lost, and the next call goes on from there.
    pub fn step(&mut self, options: &RunOptions) -> Result<Vec<Token>> {
        loop {
            if self.pending.is_empty() && !self.queue_prompt(options)? && !self.queue_step(options)? {
                return Ok(Vec::new());
            }
            // With the next step queued, the device need not wait for the host. A first token is not held up for it.
            let is_waiting = self.answers().any(|answer| answer.queued == 0 || answer.request.keep_logits);
            if self.runner.runs_ahead()
                && !is_waiting
                && matches!(self.pending.make_contiguous(), [only] if !only.is_prompt)
            {
                self.queue_step(options)?;
            }
            let tokens = self.receive()?;
            if !tokens.is_empty() {
                return Ok(tokens);
            }
        }
    }

    /// The tokens of [`step`](Self::step) after step, until no sequence is running or a step fails.
    pub fn tokens(&mut self) -> impl Iterator<Item = Result<Token>> {
        let mut has_failed = false;
        let steps =
            std::iter::from_fn(move || match (!has_failed).then(|| self.step(&RunOptions::default()))? {
                Ok(tokens) => (!tokens.is_empty()).then(|| tokens.into_iter().map(Ok).collect()),
                Err(error) => {
                    has_failed = true;
                    Some(vec![Err(error)])
                }
            });
        steps.flatten()
    }

    fn answers(&self) -> impl Iterator<Item = &Answer> {
        self.slots.iter().flatten().filter_map(|sequence| sequence.answer.as_ref())
    }

    /// Queues the prompt that has waited longest. False if there is none.
    fn queue_prompt(&mut self, options: &RunOptions) -> Result<bool> {
        let waiting = self.slots.iter_mut().enumerate().filter_map(|(slot, sequence)| {
            let Sequence { tokens, cached, answer, .. } = sequence.as_mut()?;
            Some((slot, &*tokens, cached, answer.as_mut().filter(|answer| answer.queued == 0)?))
        });
        let Some((slot, tokens, cached, answer)) = waiting.min_by_key(|(.., answer)| answer.number) else {
            return Ok(false);
        };
        let mut read_all = || loop {
            let end = tokens.len().min(*cached + self.chunk);
            // Each chunk marks a token as seen, though only the last one's is used.
            self.runner.set_sampling(slot, &answer.request, tokens)?;
            let row = Row {
                start: *cached,
                is_active: true,
                keeps_logits: answer.request.keep_logits && end == tokens.len(),
            };
            let queued = self.runner.read(slot, row, &tokens[*cached..end], options)?;
            *cached = end;
            if end == tokens.len() {
                return Ok(queued);
            }
            queued.result(slot)?;
            self.runner.recycle(queued);
        };
        match read_all() {
            Ok(queued) => {
                answer.queued = 1;
                self.pending.push_back(Pending {
                    queued,
                    answers: vec![(slot, answer.number)],
                    is_prompt: true,
                });
                Ok(true)
            }
            Err(error) => Err(self.failed(slot, error)),
        }
    }

    /// Stops the answer in `slot` after `error`, so that it does not hold up the others, unless that only cancelled it.
    fn failed(&mut self, slot: usize, error: Error) -> Error {
        if let Some(sequence) = self.slots[slot].as_mut().filter(|_| error.kind() != ErrorKind::Cancelled) {
            sequence.stop();
        }
        error
    }

    /// Queues a token for each sequence that wants one. False if none does.
    fn queue_step(&mut self, options: &RunOptions) -> Result<bool> {
        let row = |sequence: &Option<Sequence>| {
            let Some(sequence) = sequence else { return Row::default() };
            let is_active = sequence.wants_step();
            let keeps_logits =
                is_active && sequence.answer.as_ref().is_some_and(|answer| answer.request.keep_logits);
            Row { start: sequence.cached, is_active, keeps_logits }
        };
        let mut rows = Vec::from_iter(self.slots.iter().map(row));
        let Some(last) = rows.iter().rposition(|row| row.is_active) else { return Ok(false) };
        rows.truncate(last + 1);
        self.runner.reserve(rows.len(), rows.iter().map(|row| row.start + 1).max().unwrap_or(1))?;
        let (queued, mut answers) = (self.runner.advance(&rows, options)?, Vec::new());
        for (slot, _) in rows.iter().enumerate().filter(|(_, row)| row.is_active) {
            if let Some(Sequence { cached, answer: Some(answer), .. }) = &mut self.slots[slot] {
                *cached += 1;
                answer.queued += 1;
                answers.push((slot, answer.number));
            }
        }
        self.pending.push_back(Pending { queued, answers, is_prompt: false });
        Ok(true)
    }

    /// Waits for the oldest step, and gives the tokens of the answers that are still running.
    fn receive(&mut self) -> Result<Vec<Token>> {
        let Some(step) = self.pending.front() else { return Ok(Vec::new()) };
        let mut results = Vec::new();
        for &(slot, number) in &step.answers {
            let (id, logits) = step.queued.result(slot)?;
            if self.slots[slot]
                .as_ref()
                .and_then(|sequence| sequence.answer.as_ref())
                .is_none_or(|answer| answer.number != number)
            {
                continue;
            }
            let Ok(id) = u32::try_from(id) else {
                let cause = self.program.finish().err();
                let not_finite =
                    || invalid("the model's logits are not finite; it may need more than half's range");
                return Err(self.failed(slot, cause.unwrap_or_else(not_finite)));
            };
            results.push((slot, id, logits));
        }
        if let Some(step) = self.pending.pop_front() {
            self.runner.recycle(step.queued);
        }
        let mut tokens = Vec::new();
        for (slot, id, logits) in results {
            if let Some(sequence) = &mut self.slots[slot] {
                tokens.extend(sequence.receive(id, logits, &self.end_tokens)?);
            }
        }
        Ok(tokens)
    }
}
