//! What a generator of text is built from: a language model as one step, and work that is queued without waiting.
//!
//! The `migraphx-generate` crate is such a generator, and most programs need nothing from here.

mod queue;

use std::path::Path;

pub use migraphx_passes::decoder::{InputRole, parameters};
use migraphx_passes::decoder::{decoder_step, names_a_cache};

pub use self::queue::Event;
use crate::session::with_open_dimensions;
use crate::target::pass_context;
use crate::{Dimension, OnnxOptions, Program, Result, SessionOptions, Shape, Tensor};

/// A language model, compiled to choose the next token of each sequence.
///
/// The program takes the [`parameters`], the `caches` and the `inputs`, in its target's memory. It gives the next tokens
/// `[B]`, the marks of the tokens that have been seen, the last token's logits [B, V], and the new value of each cache.
/// On every target, a buffer that is passed as `main:#output_N` receives result N.
#[non_exhaustive]
pub struct DecoderStep {
    /// The compiled step.
    pub program: Program,
    /// Whether each cache is [B, heads, capacity, width] for any capacity, and can be its own result's buffer. Otherwise
    /// a run takes one sequence, and the caches that the run before gave.
    pub has_fixed_cache: bool,
    /// Whether sequences of different lengths can share a run.
    pub takes_batches: bool,
    /// The names of the parameters that hold the cache.
    pub caches: Vec<String>,
    /// What each of the model's own parameters is for. With a fixed cache, only those are left that stay the same for
    /// a whole sequence.
    pub inputs: Vec<(String, InputRole)>,
    /// With a fixed cache: a program whose results are the inputs with these names, an encoder's keys and values. Its
    /// own parameters are the caller's to give.
    pub encoder_caches: Option<(Program, Vec<String>)>,
    /// The most tokens that one run takes for a sequence.
    pub most_new_tokens: usize,
    /// The most tokens that a sequence can have.
    pub context: usize,
}

/// Only a cache may be empty. Knowing that of the other sizes lets the importer follow them through each Reshape, to
/// which a size of 0 means something else.
fn reading_options(path: &Path) -> Result<OnnxOptions> {
    let mut options =
        OnnxOptions { default_dim: Some(Dimension::range(1, usize::MAX)), ..with_open_dimensions() };
    for (name, shape) in Program::onnx_parameters(path, &options)? {
        if names_a_cache(&name) {
            let mut dims = shape.dimensions();
            dims.iter_mut().skip(1).filter(|dim| dim.min != dim.max).for_each(|dim| dim.min = 0);
            options.input_dims.insert(name, dims);
        }
    }
    Ok(options)
}

impl DecoderStep {
    /// Reads and compiles the ONNX decoder at `path`, for sequences of at most `longest` tokens.
    ///
    /// Fails, and says why, if it is not a decoder with a cache.
    pub fn open(path: impl AsRef<Path>, longest: usize, options: &SessionOptions) -> Result<Self> {
        let mut model = Program::parse_onnx(&path, &reading_options(path.as_ref())?)?;
        let target = options.quantize(&mut model)?;
        let module = std::mem::replace(model.module_mut("generate")?, migraphx_ir::Module::new("main"));
        let step = decoder_step(module, model.output_names(), longest, &pass_context(options.threads));
        let step = step.map_err(|error| error.context(path.as_ref().display()))?;
        let compiled = |module| {
            let mut program = Program::from_module(module, Vec::new());
            program.compile(target, &options.for_compiling()).map(|()| program)
        };
        let encoder_caches =
            step.encoder_caches.map(|(module, names)| compiled(module).map(|program| (program, names)));
        Ok(Self {
            program: compiled(step.module)?,
            encoder_caches: encoder_caches.transpose()?,
            has_fixed_cache: step.has_fixed_cache,
            takes_batches: step.takes_batches,
            caches: step.caches,
            inputs: step.roles,
            most_new_tokens: step.most_new_tokens,
            context: step.context,
        })
    }
}

/// The host tensor for an input of `shape` with `role`, for one sequence with `count` new tokens after `past` others.
/// `None` if those two numbers do not decide it.
pub fn input_value(role: InputRole, shape: &Shape, past: usize, count: usize) -> Option<Result<Tensor>> {
    Some(role.value(&shape.0, past, count)?.map(Tensor))
}
