//! Reproducible tensors, with the values that MIGraphX generates from the same seed.

mod usage;

use std::collections::BTreeMap;

use migraphx_formats::string_hash;
use migraphx_ir::{self as ir, DType, Op, Scalar};

use self::usage::Usage;
use crate::{Arguments, Dimension, Program, Result, Shape, Tensor};

/// How [`Program::generate_inputs`] makes inputs. Start from the default and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct InputOptions {
    /// The lengths of dynamic inputs, by name.
    pub lens: BTreeMap<String, Vec<usize>>,
    /// The size of any other dynamic dimension. Without it, the least size from 1 up.
    pub batch: Option<usize>,
    /// Inputs whose elements all have one value, by name.
    pub fills: BTreeMap<String, f64>,
}

impl InputOptions {
    fn shape_of(&self, name: &str, declared: Shape) -> Shape {
        if declared.is_fixed() {
            return declared;
        }
        let size =
            |dim: &Dimension| if dim.min == dim.max { dim.min } else { self.batch.unwrap_or(dim.min.max(1)) };
        let sizes: Vec<usize> = declared.dimensions().iter().map(size).collect();
        Shape::of(declared.dtype(), self.lens.get(name).unwrap_or(&sizes))
    }
}

impl Program {
    /// Whether the program, which is not compiled, is of use at its sizes: no window is larger than its image, and any
    /// branches and loops, whose sizes parsing cannot check, run.
    #[doc(hidden)]
    pub fn works_at_its_sizes(&self) -> bool {
        let Ok(module) = self.lowered() else { return false };
        let instructions = || module.iter().map(|(_, instruction)| instruction);
        let is_empty_window = |instruction: &ir::Instruction| {
            matches!(instruction.op, Op::Convolution(_) | Op::QuantConvolution(_) | Op::Pooling(_))
                && instruction.shape.elements().is(0)
        };
        let has_control_flow =
            instructions().any(|instruction| matches!(instruction.op, Op::If(_) | Op::While(_)));
        let run = || self.run(&self.generate_inputs(&InputOptions::default())?);
        !instructions().any(is_empty_window) && (!has_control_flow || run().is_ok())
    }

    /// A host tensor for each input, seeded by its name, with values that suit its use.
    ///
    /// Indices lie inside what they index. A mask, and what an index or a size is computed from, is ones. Otherwise
    /// floats lie in `-1..1`, and integers span most of their type.
    pub fn generate_inputs(&self, options: &InputOptions) -> Result<Arguments> {
        let mut inputs = Arguments::new();
        let module = self.lowered()?;
        for ((_, input), usage) in module.parameters().zip(usage::of_parameters(module)) {
            let Shape(shape) = options.shape_of(&input.name, Shape(input.shape.clone()));
            let tensor = match options.fills.get(&input.name) {
                Some(&value) => filled(shape, value)?,
                None => generate_input(&input.name, shape, usage)?,
            };
            inputs.insert(&input.name, Tensor(tensor));
        }
        Ok(inputs)
    }
}

/// An input of up to this many elements is a list of settings, such as sizes or scales, and not data.
const MOST_SETTINGS: usize = 16;

fn filled(shape: ir::Shape, value: f64) -> Result<ir::Tensor> {
    let values = std::iter::repeat_n(value.into(), shape.layout()?.elements());
    ir::Tensor::from_scalars(shape, values)
}

fn generate_input(name: &str, shape: ir::Shape, usage: Usage) -> Result<ir::Tensor> {
    let seed = string_hash(name);
    let elements = shape.layout()?.elements();
    let is_integer = shape.dtype().is_integer();
    let below = |bound: usize| {
        let bound = (bound as u64).min(1 << (8 * shape.dtype().size() - 1));
        let values = xorshf96(seed).take(elements).map(|draw| Scalar::Int((draw % bound).into()));
        ir::Tensor::from_scalars(shape.clone(), values)
    };
    // Whether a value hides others cannot be told from the graph, but exporters agree on the word.
    let is_mask = name.to_lowercase().contains("mask");
    match usage {
        _ if is_mask => filled(shape, 1.0),
        Usage::Index(len) => below(len),
        Usage::InSize if elements <= MOST_SETTINGS => filled(shape, 1.0),
        Usage::InSize if is_integer => below(4),
        Usage::InIndex if is_integer => filled(shape, 1.0),
        _ => generate(&shape, seed, Spread::Fine),
    }
}

impl Tensor {
    /// A host tensor of small values that depend only on `shape` and `seed`. Floats are sixteenths in `-1..1`.
    pub fn generate(shape: &Shape, seed: u64) -> Result<Self> {
        generate(&shape.0, seed, Spread::Coarse).map(Self)
    }
}

/// How many different values are drawn from.
#[derive(Clone, Copy)]
enum Spread {
    Coarse,
    Fine,
}

/// Draws a value for each storage slot.
fn generate(shape: &ir::Shape, seed: u64, spread: Spread) -> Result<ir::Tensor> {
    if shape.is_tuple() {
        let members = shape.members().iter().map(|member| generate(member, seed, spread));
        return Ok(ir::Tensor::tuple(members.collect::<Result<_>>()?));
    }
    let dtype = shape.dtype();
    let mut tensor = ir::Tensor::zeros(shape.clone())?;
    for (slot, draw) in tensor.bytes_mut()?.chunks_exact_mut(dtype.size()).zip(xorshf96(seed)) {
        slot.copy_from_slice(&value(dtype, spread, draw).to_bits(dtype).to_le_bytes()[..dtype.size()]);
    }
    Ok(tensor)
}

/// Marsaglia's generator, on 64-bit words.
fn xorshf96(seed: u64) -> impl Iterator<Item = u64> {
    let mut state = [123_456_789, 362_436_069, 521_288_629 ^ seed];
    std::iter::repeat_with(move || {
        let [mut oldest, middle, newest] = state;
        oldest ^= oldest << 16;
        oldest ^= oldest >> 5;
        oldest ^= oldest << 1;
        state = [middle, newest, oldest ^ middle ^ newest];
        state[2]
    })
}

fn value(dtype: DType, spread: Spread, draw: u64) -> Scalar {
    let bytes = dtype.size();
    let bits = match spread {
        _ if dtype == DType::Bool => 1,
        Spread::Coarse if dtype.is_float() => 5,
        Spread::Coarse => 5 * bytes,
        Spread::Fine if dtype.is_signed_integer() => 6 * bytes - 1,
        Spread::Fine => 8 * bytes - 1,
    };
    let (kept, half) = (draw & ((1 << bits) - 1), 1u64 << (bits - 1));
    if dtype.is_float() {
        Scalar::Float(kept as f64 / half as f64 - 1.0)
    } else if dtype.is_signed_integer() {
        Scalar::Int(i128::from(half) - i128::from(kept))
    } else {
        Scalar::Int(kept.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // The coarse values are checked through the C interface, in capi-tests/.
    #[test]
    fn fine_values_follow_from_the_name() {
        assert_eq!(string_hash("x"), 13_272_411_544_345_499_535);
        assert_eq!(string_hash("attention_mask"), 10_602_345_453_166_258_175);
        let tensor = generate(&ir::Shape::of(DType::F32, &[2]), string_hash("x"), Spread::Fine).unwrap();
        let printed: Vec<_> = tensor.to_f64().unwrap().iter().map(|value| format!("{value:.6}")).collect();
        assert_eq!(printed, ["-0.950412", "-0.512060"]);
    }
}
