//! The inputs that stay the same for a whole sequence, such as an encoder's output.

use std::collections::HashMap;

use migraphx::decoder::{DecoderStep, InputRole};
use migraphx::{Arguments, Error, Program, Result, Tensor};

use crate::invalid;

/// A copy of the host tensor `name` of `inputs`, in the memory that `program` reads.
pub(super) fn placed(program: &Program, inputs: &Arguments, name: &str) -> Result<Tensor> {
    // On the host an upload copies nothing, and the caller's memory need not outlive this call.
    let given = inputs.tensor(name)?.to_row_major()?;
    program.upload(&Tensor::from_bytes(given.shape(), given.bytes()?)?)
}

pub(super) fn missing(name: &str) -> Error {
    invalid(format!("the model needs the input {name}: give the sequence its inputs first"))
}

/// Such inputs of a step with a fixed cache.
pub(super) struct GivenInputs {
    /// Those that the step reads as the caller gives them.
    names: Vec<String>,
    encoder_caches: Option<(Program, Vec<String>)>,
    by_slot: HashMap<usize, Arguments>,
}

/// The names of the parameters of `program` that are not buffers for its results.
fn input_names(program: &Program) -> impl Iterator<Item = String> {
    program.parameters().into_iter().map(|(name, _)| name).filter(|name| !name.starts_with("main:#output_"))
}

impl GivenInputs {
    pub fn new(step: &DecoderStep) -> Self {
        let given = step.inputs.iter().filter(|(_, role)| *role == InputRole::Given);
        Self {
            names: given.map(|(name, _)| name.clone()).collect(),
            encoder_caches: step.encoder_caches.clone(),
            by_slot: HashMap::new(),
        }
    }

    /// One of the inputs that the caller must give, if there are any.
    fn first_name(&self) -> Option<String> {
        let of_caches = self.encoder_caches.iter().flat_map(|(program, _)| input_names(program));
        of_caches.chain(self.names.iter().cloned()).next()
    }

    pub fn has(&self, slot: usize) -> bool {
        self.by_slot.contains_key(&slot)
    }

    /// The arguments of the step for `slot`.
    pub fn of(&self, slot: usize) -> Result<Arguments> {
        match self.by_slot.get(&slot) {
            Some(arguments) => Ok(arguments.clone()),
            None => self.first_name().map_or(Ok(Arguments::new()), |name| Err(missing(&name))),
        }
    }

    pub fn clear(&mut self, slot: usize) {
        self.by_slot.remove(&slot);
    }

    /// Keeps what `step` needs of the host tensors `inputs` for `slot`.
    pub fn set(&mut self, step: &Program, slot: usize, inputs: &Arguments) -> Result<()> {
        if let (None, Some(name)) = (self.first_name(), inputs.names().next()) {
            return Err(invalid(format!("the model takes no {name}, only its tokens")));
        }
        let mut kept = Arguments::new();
        for name in &self.names {
            kept.insert(name, placed(step, inputs, name)?);
        }
        if let Some((program, caches)) = &self.encoder_caches {
            let mut arguments = Arguments::new();
            for name in input_names(program) {
                arguments.insert(&name, placed(program, inputs, &name)?);
            }
            program.allocate_results(&mut arguments)?;
            for (name, cache) in caches.iter().zip(program.run(&arguments)?) {
                kept.insert(name, cache);
            }
        }
        self.by_slot.insert(slot, kept);
        Ok(())
    }
}
