//! Evaluates and measures constants, within limits on time and memory.
//!
//! A model of a few bytes can describe a constant of any size, by broadcasting or by doubling it again and again. So
//! every limit here is a fixed allowance plus a multiple of the data that the model really holds. What exceeds one is
//! left for each run to compute.

use std::collections::HashMap;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use migraphx_ir::{DType, InsId, Module, Op, Result, Scalar, Shape, Tensor};

use crate::context::Context;

/// Any operand or result may have this many elements, plus [`GROWTH`] times those that the operands hold.
const FREE_ELEMENTS: usize = 1 << 22;
const GROWTH: usize = 8;
/// One fold may take this many multiplications, plus [`WORK_PER_ELEMENT`] for each element that the operands hold.
const FREE_WORK: usize = 1 << 28;
const WORK_PER_ELEMENT: usize = 64;
/// The constants of a module may double, and grow by this many elements more.
const FREE_MODULE_ELEMENTS: usize = 1 << 25;
/// A result this small takes about as much memory as its instruction does, and is not counted.
const UNCOUNTED_ELEMENTS: usize = 64;
/// Below this much work, planning a fast kernel is not worth its time.
const FAST_WORK: usize = 1 << 16;

/// The distinct elements that `tensor` has in memory, at most.
fn held_elements(tensor: &Tensor) -> usize {
    tensor.shape().layout().map_or(0, |layout| layout.span().min(layout.elements()))
}

/// The distinct elements of the constants of `module`. Views that start at one address count once.
fn held_by_module(module: &Module) -> usize {
    let mut blocks = HashMap::new();
    for tensor in module.ids().filter_map(|id| module.as_literal(id)?.host()) {
        let held = blocks.entry(tensor.as_ptr()).or_insert(0);
        *held = held_elements(tensor).max(*held);
    }
    blocks.values().sum()
}

/// The data of `id`, if it is a literal on the host that can be copied or walked element by element. A huge broadcast
/// cannot.
pub(crate) fn copyable_literal(module: &Module, id: InsId) -> Option<&Tensor> {
    let tensor = module.as_literal(id)?.host()?;
    (tensor.shape().layout().ok()?.elements() <= FREE_ELEMENTS + GROWTH * held_elements(tensor))
        .then_some(tensor)
}

/// The work of `op` on `operands`, and the elements of its result, if those are within the limits for one fold.
fn cost_within_limits(op: &Op, operands: &[Tensor]) -> Option<(usize, usize)> {
    let shapes = Vec::from_iter(operands.iter().map(|operand| operand.shape().clone()));
    let result = op.infer(&shapes).ok()?;
    let elements = |shape: &Shape| {
        let tensors = if shape.is_tuple() { shape.members() } else { std::slice::from_ref(shape) };
        tensors.iter().try_fold(0usize, |total, tensor| total.checked_add(tensor.elements().as_usize()?))
    };
    let held: usize = operands.iter().map(held_elements).sum();
    for shape in shapes.iter().chain([&result]) {
        if elements(shape)? > FREE_ELEMENTS + GROWTH * held {
            return None;
        }
    }
    let work = usize::try_from(migraphx_reference::work(op, &shapes, &result)).ok()?;
    (work <= FREE_WORK + WORK_PER_ELEMENT * held).then_some((work, elements(&result)?))
}

/// Computes the constants of one module, and keeps count of the memory that they take.
pub(crate) struct ConstantFolder<'c> {
    context: &'c Context,
    /// The most elements that the module's constants may hold.
    limit: usize,
    /// At least as many as they hold now. Operands that were freed are taken off only by counting again.
    estimate: usize,
    is_full: bool,
}

impl<'c> ConstantFolder<'c> {
    pub fn new(context: &'c Context, module: &Module) -> Self {
        let held = held_by_module(module);
        Self { context, limit: FREE_MODULE_ELEMENTS + 2 * held, estimate: held, is_full: false }
    }

    /// `op` on `operands`, to become a constant of `module`. Gives `None` if that fails or exceeds a limit.
    pub fn fold(&mut self, module: &Module, op: &Op, operands: &[Tensor]) -> Option<Tensor> {
        let (work, elements) = cost_within_limits(op, operands)?;
        if elements > UNCOUNTED_ELEMENTS {
            if self.estimate > self.limit && !self.is_full {
                self.estimate = held_by_module(module);
                self.is_full = self.estimate > self.limit;
            }
            if self.is_full {
                return None;
            }
            self.estimate += elements;
        }
        let fast = match &self.context.evaluator {
            Some(evaluate) if work >= FAST_WORK => evaluate(op, operands).ok()?,
            _ => None,
        };
        let value = fast.or_else(|| migraphx_reference::evaluate(op, operands).ok())?;
        if self.context.trace_folding {
            migraphx_env::trace(format_args!("Constant replace: {op} -> {}", value.shape()));
        }
        Some(value)
    }
}

/// Whether `id` follows from literals alone, through a few instructions.
pub(crate) fn is_constant(module: &Module, id: InsId) -> bool {
    const MAX_VISITS: usize = 64;
    let mut pending = vec![id];
    for _ in 0..MAX_VISITS {
        let Some(id) = pending.pop() else { return true };
        let instruction = &module[id];
        if module.as_literal(id).is_none() && (!instruction.op.is_pure() || instruction.inputs.is_empty()) {
            return false;
        }
        pending.extend(&instruction.inputs);
    }
    false
}

/// The value of `id`, if it is a constant of known sizes that folding has not reached yet, such as a zero point.
pub(crate) fn constant_value(module: &Module, id: InsId) -> Option<Tensor> {
    if module.as_literal(id).is_some() {
        return copyable_literal(module, id).cloned();
    }
    if !is_constant(module, id) || !module[id].shape.is_fixed() {
        return None;
    }
    let operands: Vec<Tensor> =
        module[id].inputs.iter().map(|&x| constant_value(module, x)).collect::<Option<_>>()?;
    cost_within_limits(&module[id].op, &operands)?;
    migraphx_reference::evaluate(&module[id].op, &operands).ok()
}

/// The elements of a tensor of floats, halves or bf16, in row-major order.
pub(crate) fn floats_of(tensor: &Tensor) -> Result<Vec<f32>> {
    let tensor = tensor.with_layout_of(&tensor.shape().standard())?;
    Ok(match tensor.dtype() {
        DType::F16 => tensor.as_slice::<f16>()?.to_f32_vec(),
        DType::BF16 => tensor.as_slice::<bf16>()?.to_f32_vec(),
        _ => tensor.as_slice::<f32>()?.to_vec(),
    })
}

/// The reverse of [`floats_of`].
pub(crate) fn rounded_to(shape: Shape, values: &[f32]) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(shape)?;
    match tensor.dtype() {
        DType::F16 => tensor.as_mut_slice::<f16>()?.convert_from_f32_slice(values),
        DType::BF16 => tensor.as_mut_slice::<bf16>()?.convert_from_f32_slice(values),
        _ => tensor.as_mut_slice::<f32>()?.copy_from_slice(values),
    }
    Ok(tensor)
}

/// How large and how small the elements of a float tensor are, signs aside.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Magnitudes {
    pub are_finite: bool,
    /// The greatest that is finite, or 0.
    pub greatest: f64,
    /// The least that is not 0, or infinity.
    pub least: f64,
}

impl Magnitudes {
    /// Reads each element in memory once, however often a broadcast repeats it.
    pub fn of(tensor: &Tensor) -> Option<Self> {
        let mut layout = tensor.shape().layout().ok()?.clone();
        for (len, _) in layout.lens.iter_mut().zip(&layout.strides).filter(|(_, stride)| **stride == 0) {
            *len = 1.min(*len);
        }
        let mut distinct = tensor.view(Shape::with_layout(tensor.dtype(), &layout), 0).ok()?;
        if layout.span() > layout.elements() {
            distinct = distinct.to_standard().ok()?;
        }
        Some(match tensor.dtype() {
            dtype @ DType::F32 => Self::by_bits(
                dtype,
                distinct.as_slice::<f32>().ok()?.iter().map(|x| x.abs().to_bits() as i32),
            ),
            dtype @ DType::F16 => Self::by_bits(
                dtype,
                distinct.as_slice::<f16>().ok()?.iter().map(|x| (x.to_bits() & 0x7fff).into()),
            ),
            dtype @ DType::BF16 => Self::by_bits(
                dtype,
                distinct.as_slice::<bf16>().ok()?.iter().map(|x| (x.to_bits() & 0x7fff).into()),
            ),
            _ => Self::among(distinct.scalars().ok()?.map(|x| x.to_f64())),
        })
    }

    /// `sizes` are the bits of floats without their signs. Those are in the order of the floats, with NaNs after infinity,
    /// and unlike the floats they can be compared on vectors.
    fn by_bits(dtype: DType, sizes: impl Iterator<Item = i32>) -> Self {
        let infinity = Scalar::Float(f64::INFINITY).to_bits(dtype) as i32;
        let (mut are_finite, mut greatest, mut least) = (true, 0, infinity);
        for size in sizes {
            are_finite &= size < infinity;
            greatest = greatest.max(if size < infinity { size } else { 0 });
            least = least.min(if size == 0 { infinity } else { size });
        }
        let value = |bits: i32| Scalar::from_bits(dtype, bits as u64).to_f64();
        Self { are_finite, greatest: value(greatest), least: value(least) }
    }

    fn among(values: impl Iterator<Item = f64>) -> Self {
        let mut found = Self { are_finite: true, greatest: 0.0, least: f64::INFINITY };
        for size in values.map(f64::abs) {
            if !size.is_finite() {
                found.are_finite = false;
            } else if size > found.greatest {
                found.greatest = size;
            }
            if size < found.least && size != 0.0 {
                found.least = size;
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn magnitudes_leave_out_zeros_and_what_is_not_finite() {
        for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
            for (values, expected) in [
                (&[0.5, -3.0, -0.0, -0.25][..], (true, 3.0, 0.25)),
                (&[f64::NEG_INFINITY, 2.0], (false, 2.0, 2.0)),
                (&[f64::NAN, 0.0], (false, 0.0, f64::INFINITY)),
            ] {
                let scalars = values.iter().map(|&value| Scalar::Float(value));
                let tensor = Tensor::from_scalars(Shape::of(dtype, &[values.len()]), scalars).unwrap();
                let found = Magnitudes::of(&tensor).unwrap();
                assert_eq!((found.are_finite, found.greatest, found.least), expected, "{dtype}");
            }
        }
    }
}
