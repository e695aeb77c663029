//! Turns a language model into the step of a generator: tokens and a cache go in, and the next tokens come out.
//!
//! Where it can, the step keeps the cache in buffers of a fixed capacity, and takes each sequence's length as data. Its
//! sizes then stay the same from token to token, and sequences of different lengths share a batch. Any other model
//! keeps its own inputs, and each of its results is fed back.

mod fixed_cache;
mod inputs;
mod last_token;
mod merged;
mod probing;

use migraphx_ir::op::{Concat, DimensionValues, GetTupleElem, Sample};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Module, Result, Shape, bail, ensure};

use self::inputs::{Cache, Interface};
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
    /// What each of the model's own parameters is for. With a fixed cache, only those are left that stay the same for
    /// a whole sequence.
    pub roles: Vec<(String, InputRole)>,
    /// With a fixed cache: what computes the parameters that are an encoder's keys and values, and their names.
    pub encoder_caches: Option<(Module, Vec<String>)>,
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
    let tokens = model.shape_of(interface.tokens);
    if tokens.dims().iter().any(|dim| dim.bounds().0 > 1) {
        bail!(
            Unsupported,
            "the model's tokens have the sizes {:?}, but generating needs 1 by 1",
            tokens.dims()
        );
    }
    let in_place = match interface.flag() {
        Some(flag) => merged_step(&model, &interface, flag, names, longest, context),
        None => fixed_step(model.clone(), &interface, longest, usize::MAX),
    };
    in_place.or_else(|why| {
        log::info!("The cache is fed back, and not updated in place: {why}");
        fed_back_step(model, &interface, longest)
    })
}

/// Takes the return off `model`, and gives the logits of its last tokens and the new value of each cache.
fn open_results(model: &mut Module, interface: &Interface) -> Result<(InsId, Vec<InsId>)> {
    let outputs = model.outputs().to_vec();
    model.remove_return();
    let logits = last_token::last_logits(model, outputs[interface.logits])?;
    Ok((logits, interface.caches.iter().map(|cache| outputs[cache.output]).collect()))
}

/// A step that keeps the parameters of `model`.
fn fed_back_step(mut model: Module, interface: &Interface, longest: usize) -> Result<DecoderStep> {
    let (context, count) =
        (longest.min(interface.longest(&model)), model.dims_of(interface.tokens).remove(1));
    let (logits, caches) = open_results(&mut model, interface)?;
    let starts = model.add_parameter(parameters::STARTS, Shape::of(DType::I64, &[1]))?;
    let ends = advanced(&mut model, starts, &count)?;
    let logits = model.reshape(logits, &[Dim::ONE, model.dims_of(logits)[1].clone()])?;
    add_sampling(&mut model, Scored { logits, ends, caches })?;
    Ok(DecoderStep {
        module: model,
        has_fixed_cache: false,
        takes_batches: false,
        caches: interface.cache_names(),
        roles: interface.roles.iter().map(|(_, name, role)| (name.clone(), *role)).collect(),
        encoder_caches: None,
        most_new_tokens: count.bounds().1 as usize,
        context,
    })
}

/// A step with a fixed cache, for at most `most_new_tokens` at a time. The error says why there can be none.
fn fixed_step(
    mut model: Module,
    interface: &Interface,
    longest: usize,
    most_new_tokens: usize,
) -> Result<DecoderStep> {
    let context = longest.min(interface.longest(&model));
    let most_new_tokens = most_new_tokens.min(model.dims_of(interface.tokens)[1].bounds().1 as usize);
    let (logits, presents) = open_results(&mut model, interface)?;
    let fixed_cache::Rebuilt { mut module, scored, takes_batches } =
        fixed_cache::rebuild(&model, interface, logits, &presents, context, most_new_tokens)?;
    add_sampling(&mut module, scored)?;
    let is_kept = |name: &str| module.parameters().any(|(_, parameter)| parameter.name == name);
    let given = interface.roles.iter().filter(|(_, name, role)| *role == InputRole::Given && is_kept(name));
    Ok(DecoderStep {
        roles: given.map(|(_, name, role)| (name.clone(), *role)).collect(),
        module,
        has_fixed_cache: true,
        takes_batches,
        caches: interface.cache_names(),
        encoder_caches: None,
        most_new_tokens,
        context,
    })
}

/// A step with a fixed cache, from the branch of a merged decoder that has a past. That past may be empty, so all that
/// is left for the other branch is an encoder's keys and values.
fn merged_step(
    model: &Module,
    interface: &Interface,
    flag: InsId,
    names: &[String],
    longest: usize,
    context: &Context,
) -> Result<DecoderStep> {
    let (of_encoder, own): (Vec<&Cache>, Vec<&Cache>) =
        interface.caches.iter().partition(|cache| cache.is_encoders);
    let results = Vec::from_iter([interface.logits].into_iter().chain(own.iter().map(|cache| cache.output)));
    let mut cached = merged::with_flag(model, flag, true, &results)?;
    simplify(&mut cached, context)?;
    let inner = Interface::of(&cached, &Vec::from_iter(results.iter().map(|&at| names[at].clone())))?;
    // That branch is traced for one token, so it may lack the mask that several need.
    let mut step = fixed_step(cached.clone(), &inner, longest, usize::MAX)
        .or_else(|_| fixed_step(cached, &inner, longest, 1))?;
    if !of_encoder.is_empty() {
        let results = Vec::from_iter(of_encoder.iter().map(|cache| cache.output));
        let first = merged::with_flag(model, flag, false, &results)?;
        for (_, parameter) in first.parameters() {
            let is_given = |(_, name, role): &(InsId, String, InputRole)| {
                *name == parameter.name && *role == InputRole::Given
            };
            ensure!(interface.roles.iter().any(is_given), "the encoder's keys depend on {}", parameter.name);
        }
        let caches = Vec::from_iter(of_encoder.iter().map(|cache| cache.name.clone()));
        for (_, role) in step.roles.iter_mut().filter(|(name, _)| caches.contains(name)) {
            *role = InputRole::EncoderCache;
        }
        step.encoder_caches = Some((first, caches));
    }
    Ok(step)
}

/// `positions` plus `count`.
fn advanced(module: &mut Module, positions: InsId, count: &Dim) -> Result<InsId> {
    let count = module.add(DimensionValues { values: vec![count.clone()], lens: Vec::new() }, &[])?;
    module.elementwise(Binary::Add, &[positions, count])
}
