//! Lowering a program's precision, before it is compiled.

mod report;
mod search;

use std::collections::BTreeSet;

use migraphx_ir::{self as ir, DType, Module, ensure};
use migraphx_passes::{self as passes, Calibration, Context, EightBits, Selection};
use wildmatch::WildMatch;

pub use self::report::{Candidate, PrecisionReport};
pub use self::search::PrecisionOptions;
use crate::import::suggestion;
use crate::target::pass_context;
use crate::{Arguments, CompileOptions, Program, Result, Target, Tensor};

impl Program {
    /// Makes later quantizing leave `layer` in float. It names a tensor of the model, and so the node that makes
    /// it, or a node if the model was parsed with debug symbols. What is fused into the same kernel stays in float too.
    ///
    /// A `layer` that is neither may be an operator, such as `softmax`, or a pattern of nodes with `*` and `?`.
    pub fn keep_in_float(&mut self, layer: &str) -> Result<()> {
        let module = self.module_mut("keep a layer in float")?;
        if passes::mark_layer(module, layer)? {
            self.float_layers.push(layer.to_owned());
            return Ok(());
        }
        let (modules, pattern) = (module.with_bodies(), WildMatch::new(layer));
        let instructions =
            modules.iter().flat_map(|module| module.iter()).map(|(_, instruction)| instruction);
        let named =
            instructions.flat_map(|each| each.provenance.symbols.iter().map(|node| (&each.op, &**node)));
        let named = Vec::from_iter(named);
        let fitting = named.iter().filter(|(op, node)| op.name() == layer || pattern.matches(node));
        let nodes = BTreeSet::from_iter(fitting.map(|(_, node)| node.to_string()));
        ensure!(
            !nodes.is_empty(),
            "the program has no tensor or node named \"{layer}\" (names are kept only with debug symbols){}",
            suggestion(layer, named.iter().map(|&(_, node)| node))
        );
        self.float_layers.extend(nodes);
        Ok(())
    }

    fn quantize(
        &mut self,
        operators: &[&str],
        pass: impl FnOnce(&mut Module, Selection, &Context) -> Result<()>,
    ) -> Result<()> {
        let kept_layers = &self.float_layers.clone();
        pass(self.module_mut("quantize")?, Selection { operators, kept_layers }, &pass_context(None))
    }

    /// Makes the float `operators` compute in half; all of them if the list is empty or holds `"all"`.
    ///
    /// Parameters and results keep their types. Sums and normalisations still accumulate in float.
    pub fn quantize_fp16(&mut self, operators: &[&str]) -> Result<()> {
        self.quantize(operators, |module, selection, context| {
            passes::quantize_float(module, DType::F16, selection, context)
        })
    }

    /// As [`quantize_fp16`](Self::quantize_fp16), with bfloat16.
    pub fn quantize_bf16(&mut self, operators: &[&str]) -> Result<()> {
        self.quantize(operators, |module, selection, context| {
            passes::quantize_float(module, DType::BF16, selection, context)
        })
    }

    /// Gives the `operators`, `"dot"` or `"convolution"` or by default both, 8-bit integer factors.
    ///
    /// The `samples` run on `target`, and the ranges that they show set the scales. Each must give every parameter,
    /// unless it is empty. With no samples, each run finds its own scales.
    pub fn quantize_int8(&mut self, target: Target, samples: &[Arguments], operators: &[&str]) -> Result<()> {
        for name in operators {
            let is_known = ["dot", "convolution", "all"].contains(name);
            ensure!(is_known, "int8 applies to the operators dot and convolution, not to \"{name}\"");
        }
        self.quantize(operators, |module, selection, context| {
            to_eight_bits(module, int8_for(target), selection, target, samples, context)
        })
    }

    /// As [`quantize_int8`](Self::quantize_int8), with `fp8e4m3fn` factors.
    pub fn quantize_fp8(&mut self, target: Target, samples: &[Arguments]) -> Result<()> {
        self.quantize(&[], |module, selection, context| {
            to_eight_bits(module, EightBits::Fp8, selection, target, samples, context)
        })
    }

    /// Stores the constant right factor of each matrix product in four bits.
    pub fn quantize_int4_weights(&mut self) -> Result<()> {
        self.quantize(&[], passes::quantize_int4_weights)
    }
}

fn int8_for(target: Target) -> EightBits {
    if target == Target::Cpu { EightBits::Int8WithHeadroom } else { EightBits::Int8 }
}

fn to_eight_bits(
    module: &mut Module,
    scheme: EightBits,
    selection: Selection,
    target: Target,
    samples: &[Arguments],
    context: &Context,
) -> Result<()> {
    let calibration = calibrated(module, selection, target, samples, context)?;
    passes::quantize_products(module, scheme, selection, &calibration, context)
}

/// Simplifies `module`, and measures the factors of its products on the `samples`.
fn calibrated(
    module: &mut Module,
    selection: Selection,
    target: Target,
    samples: &[Arguments],
    context: &Context,
) -> Result<Calibration> {
    let in_sample =
        |index: usize| move |error: ir::Error| error.context(format_args!("calibration sample {index}"));
    let mut complete = Vec::new();
    for (index, sample) in samples.iter().enumerate() {
        if let Some(inputs) = inputs_of_sample(module, sample).map_err(in_sample(index))? {
            complete.push((index, inputs));
        }
    }
    passes::simplify_for_quantizing(module, context)?;
    let (mut calibration, probe) = Calibration::new(module, selection)?;
    if let Some(probe) = probe.filter(|_| !complete.is_empty()) {
        let mut probe = Program::from_module(probe, Vec::new());
        probe.compile(target, &CompileOptions::default())?;
        // The caller may still be writing samples in device memory, on a stream that we do not know.
        probe.synchronize_device()?;
        for (index, inputs) in &complete {
            measure(&probe, inputs, &mut calibration).map_err(in_sample(*index))?;
        }
    }
    Ok(calibration)
}

fn measure(probe: &Program, inputs: &Arguments, calibration: &mut Calibration) -> Result<()> {
    let results = probe.run(&probe.place_arguments(inputs)?)?;
    let on_host = results.iter().map(|result| Ok(probe.fetch_result(result)?.0));
    calibration.record(&on_host.collect::<Result<Vec<_>>>()?)
}

/// The arguments of `sample` for the parameters of `module`, or `None` if it holds no data to calibrate with.
///
/// ONNX Runtime's provider sends an empty sample, or its calibration table: one float for each tensor name. That table
/// may come beside a run's real inputs, and then takes the place of those that it names.
fn inputs_of_sample(module: &Module, sample: &Arguments) -> Result<Option<Arguments>> {
    let is_one_float = |tensor: &ir::Tensor| tensor.dtype() == DType::F32 && tensor.shape().elements().is(1);
    let (mut inputs, mut missing) = (Arguments::new(), Vec::new());
    for (_, parameter) in module.parameters() {
        let may_be_one_float = parameter.shape.dtype() == DType::F32
            && parameter.shape.dims().iter().all(|dim| dim.bounds().0 <= 1);
        match sample.get(&parameter.name) {
            Some(tensor)
                if is_one_float(tensor)
                    && (!may_be_one_float || tensor.lens().len() < parameter.shape.rank()) =>
            {
                return Ok(None);
            }
            Some(tensor) => inputs.insert(&parameter.name, Tensor(tensor.clone())),
            None => missing.push(parameter.name.as_str()),
        }
    }
    if missing.is_empty() {
        return Ok(Some(inputs));
    }
    let given = Vec::from_iter(sample.0.keys());
    ensure!(
        sample.0.values().all(is_one_float),
        "no data is given for the parameters {missing:?}; the sample has {given:?}"
    );
    Ok(None)
}
