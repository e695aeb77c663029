//! Operators that make tensors from attributes and sizes.

use migraphx_ir::{Builder, DType, Dim, InsId, Shape, Tensor, bail, ensure};

use super::{Node, Outputs, Table, one};
use crate::graph_builder::{Host, SIZE_LIMIT};
use crate::onnx::tensor::element_type;
use crate::shorthand::Shorthand;
use crate::slicing::{progression, step_count};

fn constant(node: &mut Node) -> Outputs {
    let tensor = if let Some(tensor) = node.tensor("value")?.or(node.tensor("sparse_value")?) {
        tensor
    } else if let Some(value) = node.optional_float("value_float")? {
        Tensor::from_slice(&[], &[value])?
    } else if let Some(values) = node.floats("value_floats")? {
        Tensor::from_slice(&[values.len()], values)?
    } else if let Some(value) = node.optional_int("value_int")? {
        Tensor::from_slice(&[], &[value])?
    } else if let Some(values) = node.ints("value_ints")? {
        Tensor::from_slice(&[values.len()], values)?
    } else {
        bail!(Unsupported, "it has no numeric value, and strings are not supported");
    };
    one(node.literal(tensor))
}

fn constant_of_shape(node: &mut Node) -> Outputs {
    let dims = node.lengths(node.input(0)?)?;
    let value = node.tensor("value")?.map_or_else(|| Tensor::scalar(DType::F32, 0.0), Ok)?;
    ensure!(value.layout().elements() == 1, "value must have one element, not sizes {:?}", value.lens());
    let value = node.literal(value.view(Shape::scalar(value.dtype()), 0)?)?;
    one(node.broadcast(value, &dims))
}

fn eye_like(node: &mut Node) -> Outputs {
    let [rows, columns] = node.dims(node.input(0)?, "the input")?;
    let (row, column) = (node.iota(DType::I64, &rows, 1)?, node.iota(DType::I64, &columns, 0)?);
    let on_diagonal =
        node.sub(column, row).and_then(|diagonal| node.equal(diagonal, node.int("k", 0)? as f64))?;
    one(node.cast(
        on_diagonal,
        node.optional_int("dtype")?.map_or(Ok(node.dtype_of(node.input(0)?)), element_type)?,
    ))
}

fn shape(node: &mut Node) -> Outputs {
    let dims = node.dims_of(node.input(0)?);
    let rank = dims.len() as i64;
    let clamp = |bound: i64| (if bound < 0 { bound + rank } else { bound }).clamp(0, rank) as usize;
    let (start, end) = (clamp(node.int("start", 0)?), clamp(node.int("end", rank)?));
    let kept = dims[start..end.max(start)].to_vec();
    let len = kept.len();
    one(node.graph().sizes_tensor(kept, &[len]))
}

fn size(node: &mut Node) -> Outputs {
    let elements = node.shape_of(node.input(0)?).elements();
    one(node.graph().sizes_tensor(vec![elements], &[]))
}

fn range(node: &mut Node) -> Outputs {
    let mut scalar = |index: usize| node.reshape(node.input(index)?, &[]);
    let (start, limit, delta) = (scalar(0)?, scalar(1)?, scalar(2)?);
    let dtype = node.dtype_of(start);
    ensure!(node.constant_scalar(delta)?.is_none_or(|delta| delta.to_f64() != 0.0), "delta must not be 0");
    let mut known = Vec::new();
    for bound in [start, limit, delta].into_iter().filter(|_| !dtype.is_float()) {
        known.extend(node.graph().known_sizes(bound)?.into_iter().flatten());
    }
    let len = if let [start, limit, delta] = known.as_slice() {
        step_count(start, limit, delta)
    } else {
        // Integers are subtracted exactly before they are rounded to doubles.
        let mut widen = |x: InsId| node.cast(x, if dtype.is_float() { DType::F64 } else { DType::I64 });
        let (start, limit) = (widen(start)?, widen(limit)?);
        let (distance, delta) = (
            node.sub(limit, start).and_then(|distance| node.cast(distance, DType::F64))?,
            node.cast(delta, DType::F64)?,
        );
        let steps =
            node.div(distance, delta).and_then(|steps| node.add(migraphx_ir::Unary::Ceil, &[steps]))?;
        node.count(steps, &SIZE_LIMIT.into())?.greater(&Dim::ZERO)
    };
    one(progression(node, start, delta, len))
}

pub(super) const TABLE: Table = &[
    ("Constant", constant),
    ("ConstantOfShape", constant_of_shape),
    ("EyeLike", eye_like),
    ("Range", range),
    ("Shape", shape),
    ("Size", size),
];
