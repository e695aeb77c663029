//! Finds the 8-bit products in a model that arrives quantized. It must come before constant folding, which
//! would turn the weights into floats.

use migraphx_ir::op::{Dot, sum_type};
use migraphx_ir::{Binary, Builder, Class, DType, InsId, Op, Rewriter};

use crate::constants::{Magnitudes, constant_value, is_constant};
use crate::driver::{Rule, rules};
use crate::matching::operand_orders;
use crate::quantized::{Quantized, compact, product, with_rank};

pub(crate) const RULES: &[Rule] = rules![quantized_product: Contraction, unsigned_weights: Contraction];

/// How many instructions may lie between the 8-bit values and the product.
const DEPTH: usize = 10;

fn is_view(op: &Op) -> bool {
    (op.class() == Class::View && !matches!(op, Op::GetTupleElem(_))) || matches!(op, Op::Reshape(_))
}

/// Whether `id` is a view of 8-bit integers that have been given another type.
fn is_widened_bytes(rw: &Rewriter, mut id: InsId) -> bool {
    while is_view(&rw[id].op) {
        id = rw[id].inputs[0];
    }
    let changes_type = matches!(rw[id].op, Op::Cast(_) | Op::Convert(_));
    changes_type && sum_type(rw.dtype_of(rw[id].inputs[0])) == Some(DType::I32)
}

/// The quantized tensor behind `id`, if it is a view of `(cast(values) - zero) · scale`, or of a part of that.
fn quantized_behind(rw: &mut Rewriter, id: InsId, depth: usize) -> Option<Quantized> {
    let (op, depth, dtype) = (rw[id].op.clone(), depth.checked_sub(1)?, rw.dtype_of(id));
    let first = *rw[id].inputs.first()?;
    if !matches!(dtype, DType::F32 | DType::F16 | DType::BF16 | DType::I32) {
        return None;
    }
    match op {
        Op::Cast(_) | Op::Convert(_) => match sum_type(rw.dtype_of(first)) {
            Some(sums) => (dtype.is_float() || sums == dtype).then_some(Quantized::plain(first)),
            None if dtype.is_float() => {
                quantized_behind(rw, first, depth).filter(|inner| stays_in_range(rw, inner, dtype))
            }
            None => None,
        },
        Op::Binary(Binary::Sub) => {
            let zero = rw[id].inputs[1];
            let inner =
                quantized_behind(rw, first, depth).filter(|x| x.zero_point.is_none() && x.scale.is_none())?;
            let zero = compact(rw, zero).filter(|_| is_widened_bytes(rw, zero) || is_zero(rw, zero))?;
            if rw.dtype_of(inner.values).is_float() {
                is_zero(rw, zero).then_some(inner)
            } else {
                Some(Quantized { zero_point: Some(rw.cast(zero, DType::I32).ok()?), ..inner })
            }
        }
        Op::Binary(Binary::Mul) if dtype.is_float() => {
            operand_orders(rw, id, Binary::Mul).find_map(|[x, by]| {
                let inner = quantized_behind(rw, x, depth).filter(|inner| inner.scale.is_none())?;
                let scale = compact(rw, by)?;
                let scaled = Quantized { scale: Some(rw.cast(scale, DType::F32).ok()?), ..inner };
                stays_in_range(rw, &scaled, dtype).then_some(scaled)
            })
        }
        _ if is_view(&op) => {
            let (inner, rank) = (quantized_behind(rw, first, depth)?, rw.rank_of(id));
            let mut carry = |parameter: Option<InsId>| match (parameter, &op) {
                (None, _) => Some(None),
                (Some(x), Op::Transpose(_)) => rw.add(op.clone(), &[x]).ok().map(Some),
                (Some(x), Op::Multibroadcast(_)) => with_rank(rw, x, rank).ok().map(Some),
                (Some(x), _) => rw.reshape(x, &vec![1usize.into(); rank]).ok().map(Some),
            };
            let (zero, scale) = (carry(inner.zero_point)?, carry(inner.scale)?);
            Some(Quantized { values: rw.add(op, &[inner.values]).ok()?, zero_point: zero, scale })
        }
        _ => None,
    }
}

/// Whether dequantizing `x` to `dtype` cannot overflow, nor the product of two such scales overflow or vanish. Applying
/// the scale to the sums would change where that happens. A scale that is computed in each run is taken to be sound.
fn stays_in_range(rw: &Rewriter, x: &Quantized, dtype: DType) -> bool {
    const SAFE_SCALES: std::ops::RangeInclusive<f64> = 1e-19..=1e9;
    let Some(scales) = x.scale.and_then(|scale| Magnitudes::of(&constant_value(rw, scale)?)) else {
        return true;
    };
    let stored = rw.dtype_of(x.values);
    let largest_value = if stored.is_float() { stored.max_finite() } else { 255.0 };
    scales.are_finite
        && SAFE_SCALES.contains(&scales.greatest)
        && scales.greatest * largest_value <= dtype.max_finite()
}

fn is_zero(rw: &Rewriter, mut id: InsId) -> bool {
    while is_view(&rw[id].op) || matches!(rw[id].op, Op::Cast(_)) {
        id = rw[id].inputs[0];
    }
    crate::matching::uniform(rw, id) == Some(0.0)
}

/// product((a - p) · s, (b - q) · t) => (quant_product(a, b) - terms in p and q) · s · t
///
/// The sums become exact. Depthwise convolutions and attention's products are quicker in float, and stay so.
fn quantized_product(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (op, dtype) = (rw[root].op.clone(), rw.dtype_of(root));
    let [a, b] = rw[root].inputs.as_slice().try_into().ok()?;
    let pays = match &op {
        Op::Dot(_) => rw.rank_of(b) == 2 || is_constant(rw, b),
        Op::Convolution(convolution) => convolution.group == 1 || !rw[b].shape.dims()[1].is(1),
        _ => return None,
    };
    if !(pays || dtype.is_integer()) {
        return None;
    }
    let factors = [quantized_behind(rw, a, DEPTH)?, quantized_behind(rw, b, DEPTH)?];
    // A convolution pads its input with the zero point, which must therefore have the input's type.
    let pads = |x: &Quantized| x.zero_point.is_none() || op == Dot.into() || zero_has_own_type(rw, x);
    if !pads(&factors[0]) {
        return None;
    }
    product(rw, &op, factors, dtype).ok()?
}

fn zero_has_own_type(rw: &Rewriter, x: &Quantized) -> bool {
    let Some(mut zero) = x.zero_point else { return true };
    while is_view(&rw[zero].op) || (rw.dtype_of(zero).size() > 1 && !rw[zero].inputs.is_empty()) {
        zero = rw[zero].inputs[0];
    }
    rw.dtype_of(zero) == rw.dtype_of(x.values) || is_zero(rw, zero)
}

/// quant_product(a, b of uint8) => quant_product(a, b - 128) + 128 · Σa
fn unsigned_weights(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let [a, b] = rw[root].inputs.as_slice().try_into().ok()?;
    let op = match &rw[root].op {
        Op::QuantDot(_) => Dot.into(),
        Op::QuantConvolution(quantized) => quantized.convolution.clone().into(),
        _ => return None,
    };
    if rw.dtype_of(b) != DType::U8 {
        return None;
    }
    product(rw, &op, [a, b].map(Quantized::plain), DType::I32).ok()?
}
