//! Evaluates an [`Expr`] over tensors, one block of elements at a time.

use migraphx_ir::{DType, Expr, Node, Offsets, Result, Scalar, Shape, Tensor, bail};

use crate::functions::{
    binary_float, binary_integer, reduce_float, reduce_integer, unary_float, unary_integer,
};

/// How many elements a pointwise block has.
const BLOCK: usize = 1024;

/// One node's values over a block.
#[derive(Clone)]
enum Column {
    Float(Vec<f64>),
    Int(Vec<i128>),
}

impl Column {
    fn collect(dtype: DType, values: impl Iterator<Item = Scalar>) -> Self {
        match dtype.is_float() {
            true => Self::Float(values.map(Scalar::to_f64).collect()),
            false => Self::Int(values.map(Scalar::to_i128).collect()),
        }
    }

    fn get(&self, index: usize) -> Scalar {
        match self {
            Self::Float(values) => Scalar::Float(values[index]),
            Self::Int(values) => Scalar::Int(values[index]),
        }
    }

    /// Rounds or wraps as a node of `dtype` does.
    fn narrowed(mut self, dtype: DType) -> Self {
        match &mut self {
            Self::Float(_) if dtype == DType::F64 => {}
            Self::Float(values) => {
                for x in values.iter_mut() {
                    *x = f64::from(*x as f32);
                }
            }
            Self::Int(values) => {
                for x in values.iter_mut() {
                    *x = Scalar::Int(*x).cast(dtype).to_i128();
                }
            }
        }
        self
    }
}

/// Applies `body` to `inputs`, which have equal lengths. Its reductions run over `axes`.
///
/// An input may be wider than the body says, as the unrounded sum of a product is.
pub(crate) fn run(body: &Expr, inputs: &[Tensor], axes: Option<&[usize]>, shape: &Shape) -> Result<Tensor> {
    let lens = inputs[0].lens();
    // Walking the reduced axes innermost makes each block one whole reduction.
    let (order, block) = match axes {
        Some(axes) => {
            let kept = (0..lens.len()).filter(|axis| !axes.contains(axis));
            (kept.chain(axes.iter().copied()).collect(), axes.iter().map(|&axis| lens[axis]).product())
        }
        None => (shape.order(), BLOCK),
    };
    let results_per_block = if shape.layout()?.lens == lens { block } else { 1 };
    let mut cursors: Vec<Offsets> =
        inputs.iter().map(|input| input.layout().permuted(&order).offsets()).collect();
    let mut targets = shape.layout()?.permuted(&order).offsets();
    let mut output = Tensor::zeros(shape.clone())?;
    let (bytes, dtype) = (output.bytes_mut()?, shape.dtype());
    while targets.len() > 0 {
        let count = block.min(cursors[0].len());
        let loaded = inputs.iter().zip(&mut cursors).map(|(input, cursor)| load(input, cursor, count));
        let result = evaluate_block(body, &loaded.collect::<Result<Vec<_>>>()?, count)?;
        for (index, offset) in targets.by_ref().take(results_per_block).enumerate() {
            let bits = result.get(index).to_bits(dtype).to_le_bytes();
            match dtype.size() {
                4 => bytes[offset * 4..][..4].copy_from_slice(&bits[..4]),
                size => bytes[offset * size..][..size].copy_from_slice(&bits[..size]),
            }
        }
    }
    Ok(output)
}

/// The next `count` elements. An empty reduction gets one more, so that its result has a slot.
fn load(input: &Tensor, cursor: &mut Offsets, count: usize) -> Result<Column> {
    if count == 0 {
        return Ok(Column::collect(input.dtype(), [Scalar::Int(0)].into_iter()));
    }
    if input.dtype() == DType::F32 {
        let values = input.as_slice::<f32>()?;
        return Ok(Column::Float(cursor.take(count).map(|offset| values[offset].into()).collect()));
    }
    let (bytes, dtype) = (input.bytes()?, input.dtype());
    Ok(Column::collect(dtype, cursor.take(count).map(|offset| Scalar::read(dtype, bytes, offset))))
}

fn evaluate_block(body: &Expr, inputs: &[Column], count: usize) -> Result<Column> {
    let slots = count.max(1);
    let mut columns: Vec<Column> = Vec::with_capacity(body.nodes().len());
    for &(node, dtype) in body.nodes() {
        let from_each = |value: &dyn Fn(usize) -> Scalar| Column::collect(dtype, (0..slots).map(value));
        let column = match node {
            Node::Input(index) => inputs[index].clone(),
            Node::Const(value) => Column::collect(dtype, std::iter::repeat_n(value, slots)),
            Node::Cast(a) => from_each(&|index| columns[a].get(index).cast(dtype)),
            Node::Select(c, a, b) => from_each(&|index| {
                columns[if columns[c].get(index).to_f64() != 0.0 { a } else { b }].get(index)
            }),
            Node::Unary(op, a) => match &columns[a] {
                Column::Float(x) => Column::collect(dtype, x.iter().map(|&x| unary_float(op, x).into())),
                Column::Int(x) => Column::Int(x.iter().map(|&x| unary_integer(op, x, dtype)).collect()),
            },
            Node::Binary(op, a, b) => match (&columns[a], &columns[b]) {
                (Column::Float(x), Column::Float(y)) => {
                    Column::Float(x.iter().zip(y).map(|(&x, &y)| binary_float(op, x, y)).collect())
                }
                (Column::Int(x), Column::Int(y)) => {
                    Column::Int(x.iter().zip(y).map(|(&x, &y)| binary_integer(op, x, y)).collect())
                }
                _ => bail!(Internal, "{} mixes integers and floats", op.name()),
            },
            Node::Reduce(op, a) => match &columns[a] {
                Column::Float(x) => Column::Float(vec![reduce_float(op, &x[..count]); slots]),
                Column::Int(x) => Column::Int(vec![reduce_integer(op, &x[..count], dtype); slots]),
            },
        };
        columns.push(if matches!(node, Node::Input(_)) { column } else { column.narrowed(dtype) });
    }
    columns.pop().ok_or_else(|| migraphx_ir::error!(Internal, "the body is empty"))
}
