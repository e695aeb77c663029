//! Turns a language model into the step of a generator: tokens and a cache go in, and the next tokens come out.
//!
//! Where it can, the step keeps the cache in buffers of a fixed capacity, and takes each sequence's length as data. Its
//! sizes then stay the same from token to token, and sequences of different lengths share a batch. Any other model
//! keeps its own inputs, and each of its results is fed back.

mod fixed_cache;
mod inputs;
mod last_token;
mod probing;

use migraphx_ir::op::{Concat, DimensionValues, GetTupleElem, Sample};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Module, Result, Shape, bail};

use self::inputs::Interface;
pub use self::inputs::{InputRole, names_a_cache};
use crate::{Context, simplify};

/// The names of the parameters that a step has besides its model's.
pub mod parameters {
    /// `I64` [B, S]: the new tokens. Only a step with a fixed cache has it.
    pub const TOKENS: &str = "step.tokens";
    /// `I64` `[B]`: how many tokens each sequence has in the cache.
    pub const STARTS: &str = "step.starts";
    /// `Bool` [B, V]: the tokens that the repetition penalty applies to.
    pub const SEEN: &str = "step.seen";
    /// `F32` [B, 4]: temperature, top-k, top-p and the repetition penalty.
    pub const SETTINGS: &str = "step.settings";
    /// `I64` `[B]`: each sequence's seed.
    pub const SEEDS: &str = "step.seeds";
}

/// One step of a generator.
///
/// The module's results are the next tokens `[B]`, the tokens that have been seen, the last token's logits [B, V], and
/// then the new value of each of `caches`.
pub struct DecoderStep {
    /// The step.
    pub module: Module,
    /// Whether the caches are [B, heads, capacity, width], and updated in place.
    pub has_fixed_cache: bool,
    /// Whether sequences of different lengths can share a run.
    pub takes_batches: bool,
    /// The parameters that hold the cache.
    pub caches: Vec<String>,
    /// What each of the model's own parameters is for. With a fixed cache none of them is left.
    pub roles: Vec<(String, InputRole)>,
    /// The most tokens that one run takes for a sequence.
    pub most_new_tokens: usize,
    /// The most tokens that a sequence can have.
    pub context: usize,
}

/// The values of a step that sampling needs.
struct Scored {
    /// [B, V]
    logits: InsId,
    /// `I64` `[B]`: the position of the token that is to be chosen.
    ends: InsId,
    caches: Vec<InsId>,
}

/// Ends `module` with the choice of the next tokens.
fn add_sampling(module: &mut Module, Scored { logits, ends, caches }: Scored) -> Result<()> {
    let [batch, vocabulary] = [0, 1].map(|axis| module.dims_of(logits)[axis].clone());
    let seen =
        module.add_parameter(parameters::SEEN, Shape::new(DType::Bool, [batch.clone(), vocabulary]))?;
    let settings =
        module.add_parameter(parameters::SETTINGS, Shape::new(DType::F32, [batch.clone(), 4.into()]))?;
    let seeds = module.add_parameter(parameters::SEEDS, Shape::new(DType::I64, [batch.clone()]))?;
    let keys = side_by_side(module, [seeds, ends], &batch)?;
    let sampled = module.add(Sample, &[logits, seen, settings, keys])?;
    let [tokens, seen] = [0, 1].map(|index| module.add(GetTupleElem { index }, &[sampled]));
    module.add_return(&[&[tokens?, seen?, logits], &caches[..]].concat())?;
    module.remove_dead_code();
    Ok(())
}

/// Two vectors of `rows` elements as the columns of a matrix.
fn side_by_side(module: &mut Module, vectors: [InsId; 2], rows: &Dim) -> Result<InsId> {
    let [first, second] = vectors.map(|vector| module.reshape(vector, &[rows.clone(), Dim::ONE]));
    module.add(Concat { axis: 1 }, &[first?, second?])
}

/// The step of `model`, whose results have these `names`, for sequences of at most `longest` tokens.
///
/// Fails if the model is not a decoder with a cache.
pub fn decoder_step(
    mut model: Module,
    names: &[String],
    longest: usize,
    context: &Context,
) -> Result<DecoderStep> {
    simplify(&mut model, context)?;
    let interface = Interface::of(&model, names)?;
    let longest = longest.min(interface.longest(&model));
    let outputs = model.outputs().to_vec();
    model.remove_return();
    let logits = last_token::last_logits(&mut model, outputs[interface.logits])?;
    let presents: Vec<InsId> = interface.caches.iter().map(|cache| outputs[cache.output]).collect();
    let tokens = model.shape_of(interface.tokens);
    let [(fewest_rows, most_rows), (fewest_tokens, most_tokens)] =
        [0, 1].map(|axis| tokens.dims()[axis].bounds());
    if fewest_rows > 1 || fewest_tokens > 1 {
        bail!(
            Unsupported,
            "the model's tokens have the sizes {:?}, but generating needs 1 by 1",
            tokens.dims()
        );
    }
    let mut step = DecoderStep {
        module: Module::new("main"),
        has_fixed_cache: false,
        takes_batches: false,
        caches: interface.caches.iter().map(|cache| cache.name.clone()).collect(),
        roles: Vec::new(),
        most_new_tokens: most_tokens as usize,
        context: longest,
    };
    let scored = match fixed_cache::rebuild(&model, &interface, logits, &presents, longest) {
        Ok(fixed) => {
            step.module = fixed.module;
            step.has_fixed_cache = true;
            step.takes_batches = fixed.takes_batches && most_rows > 1;
            fixed.scored
        }
        Err(why) => {
            log::info!("The cache is fed back, and not updated in place: {why}");
            let starts = model.add_parameter(parameters::STARTS, Shape::of(DType::I64, &[1]))?;
            let ends = advanced(&mut model, starts, &tokens.dims()[1])?;
            let logits = model.reshape(logits, &[Dim::ONE, model.dims_of(logits)[1].clone()])?;
            step.roles = interface.roles.iter().map(|(_, name, role)| (name.clone(), *role)).collect();
            step.module = model;
            Scored { logits, ends, caches: presents }
        }
    };
    add_sampling(&mut step.module, scored)?;
    Ok(step)
}

/// `positions` plus `count`.
fn advanced(module: &mut Module, positions: InsId, count: &Dim) -> Result<InsId> {
    let count = module.add(DimensionValues { values: vec![count.clone()], lens: Vec::new() }, &[])?;
    module.elementwise(Binary::Add, &[positions, count])
}
