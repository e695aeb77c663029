//! Questions that rules ask of a module.

use migraphx_ir::op::Slice;
use migraphx_ir::{Binary, Builder, Class, Dim, InsId, Layout, Module, Op, Rewriter, Scalar, Shape, Tensor};

/// The value of every element of `id`, if it is a constant whose elements are all equal.
pub(crate) fn uniform_scalar(module: &Module, mut id: InsId) -> Option<Scalar> {
    while module[id].op.class() == Class::View || matches!(module[id].op, Op::Reshape(_)) {
        id = module[id].inputs[0];
    }
    module.as_literal(id)?.uniform_value()
}

/// [`uniform_scalar`] as a double.
pub(crate) fn uniform(module: &Module, id: InsId) -> Option<f64> {
    uniform_scalar(module, id).map(Scalar::to_f64)
}

/// The data of `id`, if it is a literal on the host.
pub(crate) fn host_literal(module: &Module, id: InsId) -> Option<&Tensor> {
    module.as_literal(id)?.host()
}

/// The operands of `id` in each order that `op` allows, if it applies `op`.
pub(crate) fn operand_orders(
    rw: &Rewriter,
    id: InsId,
    op: Binary,
) -> impl Iterator<Item = [InsId; 2]> + use<> {
    let operands = rw.args_of(id, op);
    operands.into_iter().chain(operands.filter(|_| op.commutes()).map(|[a, b]| [b, a]))
}

/// (x, c), if `id` is `op(x, c)` with a uniform constant c.
pub(crate) fn with_uniform(rw: &Rewriter, id: InsId, op: Binary) -> Option<(InsId, f64)> {
    operand_orders(rw, id, op).find_map(|[x, constant]| Some((x, uniform(rw, constant)?)))
}

/// (x, s), if `id` is x times a finite constant s that is not zero, or x divided by its reciprocal.
pub(crate) fn scaled(rw: &Rewriter, id: InsId) -> Option<(InsId, f64)> {
    let divided = || with_uniform(rw, id, Binary::Div).map(|(x, divisor)| (x, divisor.recip()));
    with_uniform(rw, id, Binary::Mul).or_else(divided).filter(|(_, scale)| (*scale as f32).is_normal())
}

/// What `id` broadcasts without adding axes, or `id` itself.
pub(crate) fn unbroadcast(module: &Module, id: InsId) -> InsId {
    match (&module[id].op, module[id].inputs.as_slice()) {
        (Op::Multibroadcast(_), &[x]) if module[x].shape.rank() == module[id].shape.rank() => x,
        _ => id,
    }
}

/// What `id` is a broadcast of: with symbolic sizes those are not folded into their literal.
///
/// The strides of `id` index the source's storage, from its start.
pub(crate) fn behind_broadcasts(module: &Module, mut id: InsId) -> InsId {
    while matches!(module[id].op, Op::Broadcast(_) | Op::Multibroadcast(_) | Op::ReshapeLazy(_)) {
        id = module[id].inputs[0];
    }
    id
}

/// The one row of `id` as a matrix, if it is a constant that varies only along its last axis.
pub(crate) fn constant_row(module: &Module, id: InsId) -> Option<Tensor> {
    let shape = &module[id].shape;
    let last = shape.rank().checked_sub(1)?;
    if !(0..last).all(|axis| shape.dims()[axis].is(1) || shape.strides()[axis].is(0)) {
        return None;
    }
    let row = Layout {
        lens: vec![1, shape.dims()[last].as_usize()?],
        strides: vec![0, shape.strides()[last].as_usize()?],
    };
    host_literal(module, behind_broadcasts(module, id))?.view(Shape::with_layout(shape.dtype(), &row), 0).ok()
}

/// `x` sliced to its first element on each of `axes`.
pub(crate) fn first_along(rw: &mut Rewriter, x: InsId, axes: &[usize]) -> Option<InsId> {
    let count = axes.len();
    let axes = axes.iter().map(|&axis| axis as i64).collect();
    rw.add(Slice { axes, starts: vec![Dim::ZERO; count], ends: vec![Dim::ONE; count] }, &[x]).ok()
}

/// Whether two shapes of one rank put the same elements in the same places.
pub(crate) fn same_placement(a: &Shape, b: &Shape) -> bool {
    a.dims() == b.dims()
        && (0..a.rank()).all(|axis| a.dims()[axis].is(1) || a.strides()[axis] == b.strides()[axis])
}

/// The most elements that these sizes can have.
pub(crate) fn most_elements(dims: &[Dim]) -> u128 {
    dims.iter().fold(1, |product, dim| product.saturating_mul(dim.bounds().1.max(0) as u128))
}

/// The permutation that undoes `permutation`.
pub(crate) fn inverse(permutation: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; permutation.len()];
    for (position, &axis) in permutation.iter().enumerate() {
        inverse[axis] = position;
    }
    inverse
}
