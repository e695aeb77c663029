//! Makes products and convolutions work on int8 or fp8 factors.
//!
//! Weights get a scale for each output channel. Other factors get one from calibration, or where that saw
//! nothing, one for each row or image from its own values in each run.

use std::collections::{HashMap, HashSet};

use migraphx_ir::op::PoolingMode;
use migraphx_ir::{
    Binary, Builder, DType, Dim, InsId, Module, Op, Reduction, Result, Rewriter, Scalar, Shape, Tensor, Unary,
};

use super::calibration::Ranges;
use super::selection::products;
use super::weight_rounding::{EightBits, Sums};
use super::{Calibration, ScaledValue, Selection};
use crate::constants::{Magnitudes, copyable_literal};
use crate::context::Context;
use crate::driver::Driver;
use crate::matching::host_literal;
use crate::pipeline::{simplify, simplify_for_quantizing};
use crate::quantized::{Quantized, max_terms, product, with_rank};

/// fp8 loses no digits to spare range, so it leaves this much room for values beyond the calibrated ones.
const FP8_HEADROOM: f64 = 4.0;
/// Images get twice their calibrated range. That costs one bit, where clipping a large feature would cost far more.
const IMAGE_MARGIN: f64 = 2.0;
/// An image that reaches below 0 by at most this share of its height, as after SiLU or LeakyRelu, gets a zero point.
const LOPSIDED: f64 = 0.25;
/// The most products of two bytes that a 32-bit sum can hold.
const MAX_INTEGER_TERMS: f64 = 65_536.0;
/// Channels below this share of the largest are not told apart when outliers are evened out.
const SMALLEST_CHANNEL: f64 = 1.0 / 256.0;

/// Gives the selected products of the simplified `module` 8-bit factors.
pub fn quantize_products(
    module: &mut Module,
    scheme: EightBits,
    selection: Selection,
    calibration: &Calibration,
    context: &Context,
) -> Result<()> {
    let dtype = if scheme == EightBits::Fp8 { DType::F8E4M3Fn } else { DType::I8 };
    module.edit_bodies(|body| {
        simplify_for_quantizing(body, context)?;
        quantize_products(body, scheme, selection, &Calibration::default(), context)
    })?;
    Driver::new(module, context).pass("quantize", |module| {
        let mut quantizer =
            Quantizer { scheme, dtype, kept: selection.kept(module), calibration, done: HashMap::new() };
        products(module, selection).into_iter().try_for_each(|id| quantizer.quantize(module, id))
    })?;
    simplify(module, context)
}

/// The place of a factor in its product.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    /// The left matrix of a dot; true if the right one is a single constant matrix.
    Rows(bool),
    Columns,
    /// The input or the filters of a convolution.
    Images,
}

impl Role {
    /// The axes that a sum runs over.
    fn summed_axes(self, rank: usize) -> Vec<usize> {
        match self {
            Role::Rows(_) => vec![rank - 1],
            Role::Columns => vec![rank - 2],
            Role::Images => (1..rank).collect(),
        }
    }
}

#[derive(Clone)]
struct Factor {
    quantized: Quantized,
    /// What each column was divided by first, and so each row of the weights must be multiplied by.
    divisors: Option<Vec<f64>>,
    /// The mean in each channel, up to a common factor, if it was calibrated.
    means: Option<Vec<f64>>,
}

/// Rewrites the products of one module, and quantizes each tensor once for all the products that read it.
struct Quantizer<'a> {
    scheme: EightBits,
    dtype: DType,
    kept: HashSet<InsId>,
    calibration: &'a Calibration,
    done: HashMap<(InsId, Role), Factor>,
}

impl Quantizer<'_> {
    fn quantize(&mut self, module: &mut Module, id: InsId) -> Result<()> {
        let (op, dtype, [a, b]) =
            (module[id].op.clone(), module.dtype_of(id), [0, 1].map(|i| module[id].inputs[i]));
        let roles = match op {
            Op::Dot(_) => {
                [Role::Rows(module.rank_of(b) == 2 && host_literal(module, b).is_some()), Role::Columns]
            }
            _ => [Role::Images; 2],
        };
        let is_unfit_constant = |&x: &InsId| {
            let sizes = copyable_literal(module, x).and_then(Magnitudes::of);
            module.as_literal(x).is_some() && !sizes.is_some_and(|sizes| sizes.are_finite)
        };
        let could_overflow = self.dtype == DType::I8 && max_terms(&op, &module[b].shape) > MAX_INTEGER_TERMS;
        if could_overflow || [a, b].iter().any(is_unfit_constant) {
            return Ok(());
        }
        module.rewrite(id, |rw| {
            let left = self.factor(rw, (id, 0), roles[0], None)?;
            let right = self.factor(rw, (id, 1), roles[1], Some(&left))?;
            product(rw, &op, [left.quantized, right.quantized], dtype)
        })?;
        match self.done.get(&(a, Role::Images)) {
            Some(input) if input.means.is_some() && self.dtype == DType::I8 => {
                self.share_with_shortcuts(module, a, input.quantized)
            }
            _ => Ok(()),
        }
    }

    /// Lets later sums read the quantized form of `x`, so that a residual network stores no floats between layers.
    fn share_with_shortcuts(&self, module: &mut Module, x: InsId, quantized: Quantized) -> Result<()> {
        for user in if module.contains(x) { module[x].users.iter().collect() } else { Vec::new() } {
            let is_shortcut = module.contains(user)
                && module[user].op == Binary::Add.into()
                && module.sequence(user) > module.sequence(quantized.values)
                && !self.kept.contains(&user);
            if is_shortcut {
                module.rewrite(user, |rw| {
                    let restored =
                        quantized.dequantize(rw).and_then(|restored| rw.cast(restored, rw.dtype_of(x)))?;
                    let inputs =
                        Vec::from_iter(rw[user].inputs.iter().map(|&y| if y == x { restored } else { y }));
                    rw.add(Binary::Add, &inputs).map(Some)
                })?;
            }
        }
        Ok(())
    }

    fn factor(
        &mut self,
        rw: &mut Rewriter,
        (product, position): (InsId, usize),
        role: Role,
        left: Option<&Factor>,
    ) -> Result<Factor> {
        let x = rw[product].inputs[position];
        if let Some(weights) = host_literal(rw, x).cloned() {
            let quantized = self.constant(rw, &weights, role, left)?;
            return Ok(Factor { quantized, divisors: None, means: None });
        }
        if let Some(factor) = self.done.get(&(x, role)) {
            return Ok(factor.clone());
        }
        let factor = match self.calibration.ranges(product, position) {
            Some(ranges) => self.calibrated(rw, x, role, ranges)?,
            None => {
                Factor { quantized: self.dynamically_quantized(rw, x, role)?, divisors: None, means: None }
            }
        };
        self.done.insert((x, role), factor.clone());
        Ok(factor)
    }

    fn constant(
        &self,
        rw: &mut Rewriter,
        weights: &Tensor,
        role: Role,
        left: Option<&Factor>,
    ) -> Result<Quantized> {
        let (lens, mut values) = (weights.lens(), weights.to_f64()?);
        if let Some(factors) = left.and_then(|left| left.divisors.as_ref()) {
            for (row, factor) in values.chunks_mut(lens[1]).zip(factors) {
                for value in row {
                    *value *= factor;
                }
            }
        }
        let (summed, mut scale_lens) = (role.summed_axes(lens.len()), lens.to_vec());
        for &axis in &summed {
            scale_lens[axis] = 1;
        }
        // Uncalibrated images are taken to be alike in all channels, and not centred: most follow a ReLU.
        let alike = || vec![1.0; if role == Role::Images { lens[1] } else { 0 }];
        let sums = Sums {
            means: left.and_then(|left| left.means.clone()).unwrap_or_else(alike),
            channels: lens[summed[0]],
            taps: summed[1..].iter().map(|&axis| lens[axis]).product(),
            interleaved: lens[summed[summed.len() - 1] + 1..].iter().product(),
        };
        let scales = sums.round_to(&mut values, self.scheme);
        let values = values.into_iter().map(Scalar::Float);
        let values = rw.literal(Tensor::from_scalars(Shape::of(self.dtype, lens), values)?)?;
        Ok(Quantized {
            scale: Some(rw.literal(Tensor::from_slice(&scale_lens, &scales)?)?),
            ..Quantized::plain(values)
        })
    }

    fn calibrated(&self, rw: &mut Rewriter, x: InsId, role: Role, ranges: &Ranges) -> Result<Factor> {
        let evens_out = role == Role::Rows(true) && self.dtype == DType::I8 && ranges.low.len() > 1;
        let divisors = evens_out.then(|| outlier_divisors(ranges));
        let divisor = |channel: usize| divisors.as_ref().map_or(1.0, |divisors| divisors[channel]);
        let extreme = |values: &[f64]| {
            values
                .iter()
                .enumerate()
                .fold(0.0, |most: f64, (channel, x)| most.max(x.abs() / divisor(channel)))
        };
        let is_int8_image = role == Role::Images && self.dtype == DType::I8;
        let margin = if is_int8_image { IMAGE_MARGIN } else { self.calibration.margin() };
        let [below, above] = [&ranges.low, &ranges.high].map(|values| extreme(values) * margin);
        let (dtype, scale) = match role {
            _ if self.dtype.is_float() => {
                (self.dtype, below.max(above) * FP8_HEADROOM / self.dtype.max_finite())
            }
            Role::Rows(_) => (DType::U8, (below + above) / 255.0),
            // A zero point other than 0 makes a convolution spell out its padding, so it must gain most of a bit.
            Role::Images if below <= above * LOPSIDED => (DType::U8, (below + above) / 255.0),
            _ => (DType::I8, below.max(above) / 127.0),
        };
        let zero = if dtype == DType::U8 { (below / scale).round() } else { 0.0 };

        let channels = divisors.as_ref().map_or(1, Vec::len);
        let multipliers =
            Vec::from_iter((0..channels).map(|channel| (scale * divisor(channel)).recip() as f32));
        // Rounding keeps order, so it can come before a max pooling, in the epilogue of the layer before.
        let pools = matches!(&rw[x].op, Op::Pooling(pooling) if pooling.mode == PoolingMode::Max)
            && dtype.is_integer()
            && rw[x].users.iter().all(|user| matches!(rw[user].op, Op::Convolution(_)));
        let record = |rw: &mut Rewriter, values: InsId, original: InsId| {
            for source in rw[original].provenance.equals.clone() {
                let scales = multipliers.iter().map(|multiplier| multiplier.recip()).collect();
                let scaled = ScaledValue { source: source.to_string(), zero_point: zero, scales };
                rw.add_source_value(values, scaled.to_string().into());
            }
        };
        let original = if pools { rw[x].inputs[0] } else { x };
        let (wide, multipliers) =
            (rw.cast(original, DType::F32)?, rw.literal(Tensor::from_slice(&[channels], &multipliers)?)?);
        let ratio = rw.elementwise(Binary::Mul, &[wide, multipliers])?;
        let (values, rank) = (round_to(rw, ratio, zero, dtype)?, rw.rank_of(x));
        record(rw, values, original);
        let values = if pools { rw.add(rw[x].op.clone(), &[values])? } else { values };
        record(rw, values, x);
        let mut single =
            |dtype: DType, value: f64| rw.scalar(dtype, value).and_then(|x| with_rank(rw, x, rank));
        let zero = (zero != 0.0).then(|| single(DType::I32, zero)).transpose()?;
        let quantized = Quantized { values, zero_point: zero, scale: Some(single(DType::F32, scale)?) };
        let means = ranges.means.iter().enumerate().map(|(channel, mean)| mean / divisor(channel)).collect();
        Ok(Factor { quantized, divisors, means: Some(means) })
    }

    fn dynamically_quantized(&self, rw: &mut Rewriter, x: InsId, role: Role) -> Result<Quantized> {
        let is_unsigned = self.dtype == DType::I8 && role != Role::Columns && rw[x].op == Unary::Relu.into();
        let (dtype, wide) = (if is_unsigned { DType::U8 } else { self.dtype }, rw.cast(x, DType::F32)?);
        let sizes = rw.add(Unary::Abs, &[wide])?;
        let largest = rw.reduce(Reduction::Max, sizes, &role.summed_axes(rw.rank_of(x)))?;
        let scale = rw.with_constant(Binary::Mul, largest, dtype.max_finite().recip())?;
        let scale = rw.with_constant(Binary::Max, scale, f64::from(f32::MIN_POSITIVE))?;
        let dims: Vec<Dim> = rw.dims_of(x);
        let ratio = rw.broadcast(scale, &dims).and_then(|scale| rw.add(Binary::Div, &[wide, scale]))?;
        Ok(Quantized { values: round_to(rw, ratio, 0.0, dtype)?, zero_point: None, scale: Some(scale) })
    }
}

/// The nearest values of `dtype`, saturating.
fn round_to(rw: &mut Rewriter, ratio: InsId, zero: f64, dtype: DType) -> Result<InsId> {
    let rounded = if dtype.is_float() {
        let raised = rw.with_constant(Binary::Max, ratio, -dtype.max_finite())?;
        rw.with_constant(Binary::Min, raised, dtype.max_finite())?
    } else {
        rw.add(Unary::Nearbyint, &[ratio]).and_then(|whole| rw.with_constant(Binary::Add, whole, zero))?
    };
    rw.cast(rounded, dtype)
}

/// Transformers keep huge values in a few channels, which would leave the others a few steps of the scale. Half of each
/// channel's excess over the median, in the logarithm, moves to the weights (as in SmoothQuant, Xiao et al.).
fn outlier_divisors(ranges: &Ranges) -> Vec<f64> {
    let sizes: Vec<f64> = ranges.low.iter().zip(&ranges.high).map(|(low, high)| high.max(-low)).collect();
    let mut sorted = sizes.clone();
    sorted.sort_by(f64::total_cmp);
    let usual = sorted[sorted.len() / 2].max(sorted[sorted.len() - 1] * SMALLEST_CHANNEL);
    sizes.iter().map(|size| (size / usual).max(1.0).sqrt()).collect()
}
