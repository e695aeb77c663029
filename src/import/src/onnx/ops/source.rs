//! Operators that make tensors from attributes and sizes.

use migraphx_ir::{Builder, DType, Shape, Tensor, bail, ensure};

use super::{Node, Outputs, Table, one};
use crate::builder::{Frontend, Shorthand};
use crate::composite;
use crate::onnx::tensor::element_type;

fn constant(node: &mut Node) -> Outputs {
    let values = node.proto.attribute.iter().filter(|attribute| attribute.name().contains("value"));
    ensure!(values.count() <= 1, "it has more than one value");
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
    let bounds = [node.input(0)?, node.input(1)?, node.input(2)?];
    one(composite::range(node.graph(), bounds))
}

pub(super) const TABLE: Table = &[
    ("Constant", constant),
    ("ConstantOfShape", constant_of_shape),
    ("EyeLike", eye_like),
    ("Range", range),
    ("Shape", shape),
    ("Size", size),
];
