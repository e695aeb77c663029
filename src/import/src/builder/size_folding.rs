//! Folds arithmetic on tensors of symbolic sizes into expressions.

use migraphx_ir::{
    Binary, Builder, Class, DType, Dim, InsId, Op, Reduction, Result, Scalar, Shape, Tensor, Unary,
};

use super::GraphBuilder;

/// Larger tensors are data, not sizes.
const MAX_ELEMENTS: usize = 256;

/// The result of `op`, if it reads symbolic sizes and its elements can be written as expressions too.
pub(crate) fn fold(builder: &mut GraphBuilder, op: &Op, inputs: &[InsId]) -> Result<Option<InsId>> {
    if !inputs.iter().any(|&input| sizes_behind(builder, input).is_some()) || op.has_symbols() {
        return Ok(None);
    }
    // Sizes that pass through int32 and back are the same sizes.
    if let (Op::Cast(cast), Some(sizes)) = (op, sizes_behind(builder, inputs[0])) {
        return Ok((cast.target_type == DType::I64).then_some(sizes));
    }
    let shapes: Vec<Shape> = inputs.iter().map(|&input| builder.shape_of(input)).collect();
    let shape = op.infer(&shapes)?;
    let is_size_type = |shape: &Shape| matches!(shape.dtype(), DType::I64 | DType::I32 | DType::Bool);
    let is_small = |shape: &Shape| shape.layout().is_ok_and(|layout| layout.elements() <= MAX_ELEMENTS);
    if !is_small(&shape) || !shapes.iter().all(is_small) || !shapes.iter().chain([&shape]).all(is_size_type) {
        return Ok(None);
    }
    let mut operands = Vec::new();
    for &input in inputs {
        let Some(sizes) = builder.known_sizes(input)? else { return Ok(None) };
        operands.push(sizes);
    }
    let count = shape.layout()?.elements();
    let values = match op {
        Op::Reduce(reduce) if reduce.kind == Reduction::Prod && count == 1 => {
            Some(vec![Dim::product(&operands[0])])
        }
        Op::Gather(_) | Op::GatherElements(_) => moved(op, &shapes, &operands, 1)?,
        Op::Concat(_) | Op::Reshape(_) | Op::Reverse(_) => moved(op, &shapes, &operands, inputs.len())?,
        _ if op.class() == Class::View => moved(op, &shapes, &operands, inputs.len())?,
        _ if op.class() == Class::Pointwise => (0..count).map(|at| element(op, &operands, at)).collect(),
        _ => None,
    };
    let Some(values) = values else { return Ok(None) };
    let sizes = builder.sizes_tensor(values, &shape.layout()?.lens)?;
    builder.cast(sizes, shape.dtype()).map(Some)
}

/// The `dimension_values` instruction that `id` is, or is an exact int32 or bool copy of.
pub(crate) fn sizes_behind(builder: &GraphBuilder, id: InsId) -> Option<InsId> {
    let copy = &builder.module()[id];
    let source = if matches!(copy.op, Op::Cast(_)) { copy.inputs[0] } else { id };
    let Op::DimensionValues(sizes) = &builder.module()[source].op else { return None };
    let is_flag = |value: &Dim| value.bounds().0 >= 0 && value.bounds().1 <= 1;
    match copy.shape.dtype() {
        DType::I64 | DType::I32 => Some(source),
        DType::Bool if sizes.values.iter().all(is_flag) => Some(source),
        _ => None,
    }
}

/// Folds an operator that only moves the elements of its first `carried` inputs. It is evaluated on their indices
/// in one table of all their sizes, and the result says which size goes where.
fn moved(op: &Op, shapes: &[Shape], operands: &[Vec<Dim>], carried: usize) -> Result<Option<Vec<Dim>>> {
    let (mut table, mut tensors) = (Vec::new(), Vec::new());
    for (index, (shape, values)) in shapes.iter().zip(operands).enumerate() {
        let numbers: Option<Vec<i64>> = match index < carried {
            true => Some((table.len() as i64..).take(values.len()).collect()),
            false => values.iter().map(Dim::as_const).collect(),
        };
        let Some(numbers) = numbers else { return Ok(None) };
        table.extend(values);
        tensors.push(Tensor::from_slice(&shape.layout()?.lens, &numbers)?);
    }
    let positions = migraphx_reference::evaluate(op, &tensors)?;
    let size_at = |position: Scalar| table.get(position.to_i128() as usize).map(|&dim| dim.clone());
    Ok(positions.scalars()?.map(size_at).collect())
}

fn element(op: &Op, operands: &[Vec<Dim>], at: usize) -> Option<Dim> {
    let operand = |index: usize| &operands[index][at];
    let never_negative = || operand(0).bounds().0 >= 0 && operand(1).bounds().0 >= 0;
    Some(match op {
        Op::Unary(Unary::Neg) => -operand(0),
        Op::Unary(Unary::Abs) => operand(0).greater(&-operand(0)),
        Op::Binary(Binary::Add) => operand(0) + operand(1),
        Op::Binary(Binary::Sub) => operand(0) - operand(1),
        Op::Binary(Binary::Mul) => operand(0) * operand(1),
        Op::Binary(Binary::Div) if never_negative() => operand(0).div_floor(operand(1)),
        Op::Binary(Binary::Div) if operand(1).bounds().0 > 0 => {
            let quotient = |value: &Dim| value.greater(&Dim::ZERO).div_floor(operand(1));
            quotient(operand(0)) - quotient(&-operand(0))
        }
        Op::Binary(Binary::Mod) if operand(1).bounds().0 > 0 => {
            operand(0) - operand(0).div_floor(operand(1)) * operand(1)
        }
        Op::Binary(Binary::Min) => operand(0).lesser(operand(1)),
        Op::Binary(Binary::Max) => operand(0).greater(operand(1)),
        Op::Binary(Binary::Equal) => operand(0).is_equal(operand(1)),
        Op::Binary(Binary::Greater) => (operand(0) - operand(1)).is_positive(),
        Op::Binary(Binary::Less) => (operand(1) - operand(0)).is_positive(),
        Op::Where(_) => operand(0).is_equal(&Dim::ZERO).choose(operand(2), operand(1)),
        _ => return None,
    })
}
