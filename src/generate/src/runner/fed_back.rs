//! Runs a step that keeps the model's own inputs, one sequence at a time. Each cache is what the run before gave.

use migraphx::decoder::{DecoderStep, InputRole, input_value, parameters};
use migraphx::{Arguments, Program, Result, RunOptions, Shape, Tensor};

use super::{
    CACHES, LOGITS, NEXT, Queued, Row, Runner, SEEN, given, marks, parameter, token_row, vocabulary,
};
use crate::Request;

#[derive(Clone, Default)]
struct Slot {
    /// All that stays from one run to the next: the caller's inputs, the caches and what sampling needs.
    arguments: Arguments,
    next: i64,
}

pub(super) struct FedBack {
    program: Program,
    inputs: Vec<(String, InputRole, Shape)>,
    caches: Vec<String>,
    slots: Vec<Slot>,
}

impl FedBack {
    pub fn new(step: &DecoderStep) -> Result<Self> {
        let described =
            |(name, role): &(String, InputRole)| Ok((name.clone(), *role, parameter(&step.program, name)?));
        let inputs = step.inputs.iter().map(described).collect::<Result<_>>()?;
        Ok(Self { program: step.program.clone(), inputs, caches: step.caches.clone(), slots: Vec::new() })
    }

    /// Runs `slot` on `tokens`. Gives the logits if the row keeps them.
    fn run(&mut self, slot: usize, row: Row, tokens: &[u32], options: &RunOptions) -> Result<Option<Tensor>> {
        let (program, mut arguments) = (&self.program, self.slots[slot].arguments.clone());
        arguments
            .insert(parameters::STARTS, program.upload(&Tensor::from_slice(&[1], &[row.start as i64])?)?);
        for (name, role, shape) in &self.inputs {
            let value = match (role, input_value(*role, shape, row.start, tokens.len())) {
                (_, Some(value)) => value?,
                (InputRole::Tokens, _) => token_row(tokens)?.converted(shape.dtype())?,
                (InputRole::Cache | InputRole::EncoderCache, _) if row.start == 0 => {
                    let mut lens = Vec::from_iter(shape.dimensions().iter().map(|dimension| dimension.min));
                    if let Some(batch) = lens.first_mut() {
                        *batch = (*batch).max(1);
                    }
                    Tensor::zeros(Shape::of(shape.dtype(), &lens))?
                }
                _ if arguments.tensor(name).is_ok() => continue,
                _ => return Err(given::missing(name)),
            };
            arguments.insert(name, program.upload(&value)?);
        }
        program.allocate_results(&mut arguments)?;
        let results = program.run_with_options(&arguments, options)?;

        let next = program.fetch_result(&results[NEXT])?.as_slice::<i64>()?[0];
        let logits = row.keeps_logits.then(|| program.fetch_result(&results[LOGITS])).transpose()?;
        let kept = &mut self.slots[slot];
        kept.next = next;
        kept.arguments.insert(parameters::SEEN, results[SEEN].clone());
        for (name, cache) in self.caches.iter().zip(&results[CACHES..]) {
            // A merged decoder gives these only in its first run, and placeholders afterwards.
            let is_encoders =
                self.inputs.iter().any(|(other, role, _)| other == name && *role == InputRole::EncoderCache);
            if row.start == 0 || !is_encoders {
                kept.arguments.insert(name, cache.clone());
            }
        }
        Ok(logits)
    }

    fn done(&self, logits: Vec<Option<Tensor>>) -> Result<Queued> {
        let tokens = Tensor::from_slice(
            &[self.slots.len()],
            &Vec::from_iter(self.slots.iter().map(|slot| slot.next)),
        )?;
        Ok(Queued { done: self.program.record_event()?, starts: tokens.clone(), tokens, logits })
    }
}

impl Runner for FedBack {
    fn can_rewind(&self) -> bool {
        false
    }

    fn runs_ahead(&self) -> bool {
        false
    }

    fn reserve(&mut self, slots: usize, _positions: usize) -> Result<()> {
        self.slots.resize(slots.max(self.slots.len()), Slot::default());
        Ok(())
    }

    fn clear(&mut self, slot: usize) {
        if let Some(slot) = self.slots.get_mut(slot) {
            *slot = Slot::default();
        }
    }

    fn set_inputs(&mut self, slot: usize, inputs: &Arguments) -> Result<()> {
        let mut placed = Arguments::new();
        for (name, _, _) in self.inputs.iter().filter(|(_, role, _)| *role == InputRole::Given) {
            placed.insert(name, given::placed(&self.program, inputs, name)?);
        }
        self.slots[slot] = Slot { arguments: placed, next: 0 };
        Ok(())
    }

    fn set_sampling(&mut self, slot: usize, request: &Request, text: &[u32]) -> Result<()> {
        let values = [
            (parameters::SEEN, marks(text, vocabulary(&self.program))?),
            (parameters::SETTINGS, Tensor::from_slice(&[1, 4], &request.settings())?),
            (parameters::SEEDS, Tensor::from_slice(&[1], &[request.chosen_seed()])?),
        ];
        for (name, value) in values {
            self.slots[slot].arguments.insert(name, self.program.upload(&value)?);
        }
        Ok(())
    }

    fn read(&mut self, slot: usize, row: Row, tokens: &[u32], options: &RunOptions) -> Result<Queued> {
        // The cached branch of a merged decoder is traced for one token.
        let is_merged = self.inputs.iter().any(|(_, role, _)| *role == InputRole::HasPast);
        let (mut logits, each) =
            (vec![None; slot + 1], if is_merged && row.start > 0 { 1 } else { tokens.len() });
        let before = self.slots[slot].clone();
        for (start, tokens) in (row.start..).step_by(each).zip(tokens.chunks(each)) {
            self.slots[slot].arguments.insert(parameters::SEEN, before.arguments.tensor(parameters::SEEN)?);
            logits[slot] = self
                .run(slot, Row { start, ..row }, tokens, options)
                .inspect_err(|_| self.slots[slot] = before.clone())?;
        }
        self.done(logits)
    }

    fn advance(&mut self, rows: &[Row], options: &RunOptions) -> Result<Queued> {
        // A failure must leave all slots as they were, since none of them gets its token.
        let (before, mut logits) = (self.slots.clone(), vec![None; rows.len()]);
        for (slot, &row) in rows.iter().enumerate().filter(|(_, row)| row.is_active) {
            let token = self.slots[slot].next as u32;
            logits[slot] =
                self.run(slot, row, &[token], options).inspect_err(|_| self.slots.clone_from(&before))?;
        }
        self.done(logits)
    }

    fn recycle(&mut self, _queued: Queued) {}
}
