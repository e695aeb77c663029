//! Runs a step whose caches are updated in place.
//!
//! Every buffer has a row for each slot, and stays where it is. The device feeds the chosen tokens to the next step
//! itself, so the host can queue that step before it has seen them.

use std::ops::Range;

use migraphx::decoder::{DecoderStep, parameters};
use migraphx::{Arguments, DType, Layout, Program, Result, RunOptions, Shape, Tensor};

use super::given::GivenInputs;
use super::{CACHES, LOGITS, NEXT, Queued, Row, Runner, SEEN, marks, parameter, token_row, vocabulary};
use crate::Request;

/// A cache starts with this many positions, and doubles until a step would be more than four times that.
const LEAST_CAPACITY: usize = 1024;

/// What a step reads and writes besides its caches.
struct Buffers {
    tokens: Tensor,
    starts: Tensor,
    seen: Tensor,
    settings: Tensor,
    seeds: Tensor,
    next: Tensor,
    logits: Tensor,
}

pub(super) struct Fixed {
    program: Program,
    takes_batches: bool,
    context: usize,
    slots: usize,
    capacity: usize,
    buffers: Buffers,
    /// Each with its parameter's name. They are [slots, heads, capacity, width].
    caches: Vec<(String, Tensor)>,
    given: GivenInputs,
    /// Those of the last step, with its slots.
    last_arguments: Option<(Range<usize>, Arguments)>,
    /// Pinned starts and tokens that no queued work uses.
    idle: Vec<[Tensor; 2]>,
    /// Holds the prompt's tokens, and grows as needed.
    prompt: Tensor,
}

/// The rows `slots` of `tensor`.
fn rows(tensor: &Tensor, slots: &Range<usize>) -> Result<Tensor> {
    let (mut lens, dtype) = (tensor.layout().lens.clone(), tensor.shape().dtype());
    let row_bytes = lens[1..].iter().product::<usize>() * dtype.size();
    lens[0] = slots.len();
    tensor.view(Shape::of(dtype, &lens), slots.start * row_bytes)
}

/// The first `columns` elements of `count` rows of `tensor`, which lie `pitch` apart.
fn matrix(tensor: &Tensor, count: usize, columns: usize, pitch: usize) -> Result<Tensor> {
    let layout = Layout { lens: vec![count, columns], strides: vec![pitch, 1] };
    tensor.view(Shape::with_layout(tensor.shape().dtype(), &layout)?, 0)
}

impl Buffers {
    fn new(program: &Program, slots: usize) -> Result<Self> {
        let zeros = |dtype, lens: &[usize]| program.upload(&Tensor::zeros(Shape::of(dtype, lens))?);
        let vocabulary = vocabulary(program);
        Ok(Self {
            tokens: zeros(DType::I64, &[slots, 1])?,
            starts: zeros(DType::I64, &[slots])?,
            seen: zeros(DType::Bool, &[slots, vocabulary])?,
            settings: zeros(DType::F32, &[slots, 4])?,
            seeds: zeros(DType::I64, &[slots])?,
            next: zeros(DType::I64, &[slots, 1])?,
            logits: program
                .allocate(&Shape::of(program.output_shapes()[LOGITS].dtype(), &[slots, vocabulary]))?,
        })
    }

    /// Those that one step leaves for the next.
    fn lasting(&self) -> [&Tensor; 4] {
        [&self.tokens, &self.seen, &self.settings, &self.seeds]
    }
}

impl Fixed {
    pub fn new(step: &DecoderStep) -> Result<Self> {
        let empty = |name: &String| {
            let shape = parameter(&step.program, name)?;
            let lens = [0, shape.dimensions()[1].max, 0, shape.dimensions()[3].max];
            Ok((name.clone(), Tensor::zeros(Shape::of(shape.dtype(), &lens))?))
        };
        Ok(Self {
            program: step.program.clone(),
            takes_batches: step.takes_batches,
            context: step.context,
            slots: 0,
            capacity: 0,
            buffers: Buffers::new(&step.program, 1)?,
            caches: step.caches.iter().map(empty).collect::<Result<_>>()?,
            given: GivenInputs::new(step),
            last_arguments: None,
            idle: Vec::new(),
            prompt: step.program.allocate(&Shape::of(DType::I64, &[1, 1]))?,
        })
    }

    /// Copies `source` to `target`, and waits.
    fn copy(&self, target: &Tensor, source: &Tensor) -> Result<()> {
        // SAFETY: the two are apart, only this program's stream uses them, and both are borrowed until the wait is over.
        let queued = unsafe { self.program.copy_async(target, source) };
        self.program.finish().and(queued)
    }

    /// The arguments of a run for `slots`, with the tokens that were last chosen.
    fn arguments(&self, slots: &Range<usize>) -> Result<Arguments> {
        let Buffers { tokens, starts, seen, settings, seeds, next, logits } = &self.buffers;
        let mut arguments = self.given.of(slots.start)?;
        let inputs = [
            parameters::TOKENS,
            parameters::STARTS,
            parameters::SEEN,
            parameters::SETTINGS,
            parameters::SEEDS,
        ];
        for (name, buffer) in inputs.into_iter().zip([tokens, starts, seen, settings, seeds]) {
            arguments.insert(name, rows(buffer, slots)?);
        }
        let mut give =
            |position: usize, buffer: Tensor| arguments.insert(format!("main:#output_{position}"), buffer);
        give(NEXT, rows(next, slots)?.view(Shape::of(DType::I64, &[slots.len()]), 0)?);
        give(SEEN, rows(seen, slots)?);
        give(LOGITS, rows(logits, slots)?);
        for (position, (_, cache)) in self.caches.iter().enumerate() {
            give(CACHES + position, rows(cache, slots)?);
        }
        for (name, cache) in &self.caches {
            arguments.insert(name, rows(cache, slots)?);
        }
        Ok(arguments)
    }

    /// Queues one run for each of `batches`, with `prompt` if there is one. `given` has a row for each slot up to the last.
    fn queue(
        &mut self,
        batches: &[Range<usize>],
        given: &[Row],
        prompt: Option<Tensor>,
        options: &RunOptions,
    ) -> Result<Queued> {
        let pinned = || self.program.allocate_pinned(&Shape::of(DType::I64, &[self.slots]));
        let [starts, tokens] = match self.idle.pop() {
            Some(pair) => pair,
            None => [pinned()?, pinned()?],
        };
        let values = Vec::from_iter(given.iter().map(|row| row.start as i64));
        // SAFETY: the pinned tensor has a start for each slot, and no queued work uses it.
        unsafe { starts.as_ptr().cast::<i64>().copy_from_nonoverlapping(values.as_ptr(), values.len()) };
        let queued = batches
            .iter()
            .try_for_each(|slots| self.queue_run(slots, [&starts, &tokens], prompt.clone(), options));
        if let Err(error) = queued {
            // The pinned memory must outlive whatever was queued.
            return self.program.finish().and(Err(error));
        }
        let mut logits = vec![None; given.len()];
        for (slot, _) in given.iter().enumerate().filter(|(_, row)| row.keeps_logits) {
            let row = rows(&self.buffers.logits, &(slot..slot + 1))?;
            let copy = Tensor::zeros(row.shape())?;
            self.copy(&copy, &row)?;
            logits[slot] = Some(copy);
        }
        Ok(Queued { done: self.program.record_event()?, starts, tokens, logits })
    }

    fn queue_run(
        &mut self,
        slots: &Range<usize>,
        [starts, tokens]: [&Tensor; 2],
        prompt: Option<Tensor>,
        options: &RunOptions,
    ) -> Result<()> {
        let mut arguments = match self.last_arguments.take() {
            Some((same, arguments)) if same == *slots => arguments,
            _ => self.arguments(slots)?,
        };
        let is_prompt = prompt.is_some();
        if let Some(prompt) = prompt {
            arguments.insert(parameters::TOKENS, prompt);
        }
        let (program, next) = (&self.program, rows(&self.buffers.next, slots)?);
        // SAFETY: only the program's stream uses these buffers, and each is freed only after a wait for that stream. The
        // host reads the pinned tokens only after the event that follows.
        unsafe {
            program.copy_async(&rows(&self.buffers.starts, slots)?, &rows(starts, slots)?)?;
            program.run_async_with_options(&arguments, program.stream()?, options)?;
            let next = next.view(Shape::of(DType::I64, &[slots.len()]), 0)?;
            program.copy_async(&rows(&self.buffers.tokens, slots)?.view(next.shape(), 0)?, &next)?;
            program.copy_async(&rows(tokens, slots)?, &next)?;
        }
        self.last_arguments = (!is_prompt).then_some((slots.clone(), arguments));
        Ok(())
    }
}

impl Drop for Fixed {
    fn drop(&mut self) {
        // If the wait fails, the device is lost and nothing uses the buffers any more.
        let _ = self.program.finish();
    }
}

impl Runner for Fixed {
    fn can_rewind(&self) -> bool {
        true
    }

    fn runs_ahead(&self) -> bool {
        self.program.takes_device_memory()
    }

    fn reserve(&mut self, slots: usize, positions: usize) -> Result<()> {
        if slots <= self.slots && positions <= self.capacity {
            return Ok(());
        }
        let rounded = positions.next_power_of_two().min(positions.next_multiple_of(4 * LEAST_CAPACITY));
        let capacity = rounded.max(LEAST_CAPACITY).min(self.context).max(self.capacity);
        let slots = slots.next_power_of_two().min(slots.next_multiple_of(8)).max(self.slots);
        // Everything is allocated before anything changes, so that running out of memory loses nothing.
        let (buffers, mut caches) = (Buffers::new(&self.program, slots)?, Vec::new());
        for (name, old) in &self.caches {
            let (heads, width) = (old.layout().lens[1], old.layout().lens[3]);
            let new =
                self.program.allocate(&Shape::of(old.shape().dtype(), &[slots, heads, capacity, width]))?;
            let (count, used) = (self.slots * heads, self.capacity * width);
            if count > 0 {
                self.copy(&matrix(&new, count, used, capacity * width)?, &matrix(old, count, used, used)?)?;
            }
            caches.push((name.clone(), new));
        }
        for (new, old) in buffers.lasting().into_iter().zip(self.buffers.lasting()) {
            self.copy(&rows(new, &(0..old.layout().lens[0]))?, old)?;
        }
        (self.slots, self.capacity, self.buffers, self.caches) = (slots, capacity, buffers, caches);
        self.last_arguments = None;
        self.idle.clear();
        Ok(())
    }

    fn clear(&mut self, slot: usize) {
        // Queued steps may still read the inputs. If the wait fails, the device is lost and they do not.
        if self.given.has(slot) {
            let _ = self.program.finish();
            self.given.clear(slot);
            self.last_arguments = None;
        }
    }

    fn set_inputs(&mut self, slot: usize, inputs: &Arguments) -> Result<()> {
        self.program.finish()?;
        self.last_arguments = None;
        self.given.set(&self.program, slot, inputs)
    }

    fn set_sampling(&mut self, slot: usize, request: &Request, text: &[u32]) -> Result<()> {
        let (Buffers { seen, settings, seeds, .. }, slot) = (&self.buffers, slot..slot + 1);
        if request.repetition_penalty != 1.0 {
            self.copy(&rows(seen, &slot)?, &marks(text, seen.layout().lens[1])?)?;
        }
        self.copy(&rows(settings, &slot)?, &Tensor::from_slice(&[1, 4], &request.settings())?)?;
        self.copy(&rows(seeds, &slot)?, &Tensor::from_slice(&[1], &[request.chosen_seed()])?)
    }

    fn read(&mut self, slot: usize, row: Row, tokens: &[u32], options: &RunOptions) -> Result<Queued> {
        let tokens = token_row(tokens)?;
        if self.prompt.layout().elements() < tokens.layout().elements() {
            self.program.finish()?;
            self.prompt = self
                .program
                .allocate(&Shape::of(DType::I64, &[1, tokens.layout().elements().next_power_of_two()]))?;
        }
        let prompt = self.prompt.view(tokens.shape(), 0)?;
        self.copy(&prompt, &tokens)?;
        let mut given = vec![Row::default(); slot];
        given.push(row);
        self.queue(std::slice::from_ref(&(slot..slot + 1)), &given, Some(prompt), options)
    }

    fn advance(&mut self, rows: &[Row], options: &RunOptions) -> Result<Queued> {
        let active = (0..rows.len()).filter(|&slot| rows[slot].is_active);
        let mut batches = Vec::from_iter(active.map(|slot| slot..slot + 1));
        if let (true, [first, .., last]) = (self.takes_batches, batches.as_slice()) {
            // From an even slot on, the rows of 64-bit numbers are as aligned as kernels want them.
            let all = first.start / 2 * 2..last.end;
            batches = vec![all];
        }
        self.queue(&batches, rows, None, options)
    }

    fn recycle(&mut self, Queued { starts, tokens, .. }: Queued) {
        if tokens.layout().elements() == self.slots {
            self.idle.push([starts, tokens]);
        }
    }
}
