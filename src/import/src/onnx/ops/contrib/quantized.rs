//! The quantized operators of the domain `com.microsoft`.

use migraphx_ir::op::{Concat, LeakyRelu, PoolingMode, Reverse, Softmax, Where};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Op, Reduction, Result, Unary};

use crate::builder::control::scan;
use crate::builder::{Frontend, Shorthand};
use crate::composite::{Cell, Direction, Recurrent, centered};
use crate::onnx::ops::quantization::{
    dequantize, dynamic_quantize, matmul_steps, parameter, quantize, quantized_convolution, round_to,
};
use crate::onnx::ops::recurrent::layer;
use crate::onnx::ops::window::pool;
use crate::onnx::ops::{Node, Outputs, Table, one};

/// The floats that input `index` stands for, by the scale and zero point after it.
fn dequantized(node: &mut Node, index: usize) -> Result<InsId> {
    let (x, zero) = (node.input(index)?, parameter(node, index + 2, 0)?);
    let steps = centered(node.graph(), x, zero, DType::F32)?;
    node.reshape(node.input(index + 1)?, &[]).and_then(|scale| node.mul(steps, scale))
}

/// `y` in the type of input `like`, by the scale at input `index` and the zero point after it.
fn quantized(node: &mut Node, y: InsId, index: usize, like: usize) -> Outputs {
    let (ratio, zero) = (
        node.reshape(node.input(index)?, &[]).and_then(|scale| node.div(y, scale))?,
        parameter(node, index + 1, 0)?,
    );
    one(round_to(node, ratio, zero, node.dtype_of(node.input(like)?)))
}

fn binary(node: &mut Node, op: Binary) -> Outputs {
    let operands = [dequantized(node, 0)?, dequantized(node, 3)?];
    node.elementwise(op, &operands).and_then(|y| quantized(node, y, 6, 0))
}

fn unary(node: &mut Node, op: Op) -> Outputs {
    dequantized(node, 0).and_then(|x| node.add(op, &[x])).and_then(|y| quantized(node, y, 3, 0))
}

fn pooled(node: &mut Node, layer: fn(&mut Node, InsId) -> Result<InsId>) -> Outputs {
    let x = dequantized(node, 0)?;
    node.channels_first(x, node.flag("channels_last", false)?, layer).and_then(|y| quantized(node, y, 3, 0))
}

fn concat(node: &mut Node) -> Outputs {
    let pieces =
        (2..node.input_count()).step_by(3).map(|index| dequantized(node, index)).collect::<Outputs>()?;
    node.add(Concat { axis: node.required_int("axis")? }, &pieces).and_then(|y| quantized(node, y, 0, 1))
}

/// `QGemm`: the bias is in the units of the sums, and without an output scale the result is float.
fn gemm(node: &mut Node) -> Outputs {
    let mut factors = [node.input(0)?, node.input(3)?];
    for (index, (factor, flag)) in factors.iter_mut().zip(["transA", "transB"]).enumerate() {
        node.dims::<2>(*factor, "a factor")?;
        if node.flag(flag, false)? {
            *factor = node.transpose_matrices(*factor)?;
        }
        let zero = parameter(node, 3 * index + 2, 0)?;
        *factor = centered(node.graph(), *factor, zero, DType::I32)?;
    }
    let mut sums = node.matmul(factors[0], factors[1])?;
    if let Some(bias) = node.optional_input(6) {
        sums = node.plus(sums, bias)?;
    }
    let alpha = node.float("alpha", 1.0)?;
    let scale = node.mul(node.input(1)?, node.input(4)?).and_then(|scale| node.mul(scale, alpha))?;
    let y = node.cast(sums, DType::F32).and_then(|sums| node.mul(sums, scale))?;
    if node.optional_input(7).is_some() { quantized(node, y, 7, 0) } else { Ok(vec![y]) }
}

fn softmax(node: &mut Node) -> Outputs {
    let x = dequantized(node, 0)?;
    let (dims, axis) = (node.dims_of(x), node.axis(x, -1)?);
    // Before opset 13, all axes from `axis` on are normalised together.
    let merged = match node.required_int("opset")? < 13 {
        true => node.reshape(x, &[&dims[..axis], &[Dim::product(&dims[axis..])]].concat())?,
        false => x,
    };
    let y = node.add(Softmax { axis: axis as i64 }, &[merged]).and_then(|y| node.reshape(y, &dims))?;
    quantized(node, y, 3, 0)
}

fn choose(node: &mut Node) -> Outputs {
    let operands = [node.input(0)?, dequantized(node, 1)?, dequantized(node, 4)?];
    node.elementwise(Where, &operands).and_then(|y| quantized(node, y, 7, 1))
}

fn matmul_to_float(node: &mut Node) -> Outputs {
    let mut y = matmul_steps(node, [0, 4, 1, 5], DType::I32).and_then(|sums| node.cast(sums, DType::F32))?;
    for (index, trailing, op) in [(2, 1, Binary::Mul), (3, 0, Binary::Mul), (6, 0, Binary::Add)] {
        if let Some(operand) = parameter(node, index, trailing)? {
            y = node.cast(operand, DType::F32).and_then(|operand| node.elementwise(op, &[y, operand]))?;
        }
    }
    one(node.cast(y, node.dtype_of(node.input(2)?)))
}

fn dynamic_matmul(node: &mut Node) -> Outputs {
    let [a, a_scale, a_zero] = dynamic_quantize(node, node.input(0)?)?;
    let (b, b_scale, b_zero) = (node.input(1)?, node.input(2)?, parameter(node, 3, 0)?);
    let (a, b) = (
        centered(node.graph(), a, Some(a_zero), DType::I32)?,
        centered(node.graph(), b, b_zero, DType::I32)?,
    );
    let sums = node.matmul(a, b).and_then(|sums| node.cast(sums, DType::F32))?;
    let y = node.mul(a_scale, b_scale).and_then(|scale| node.mul(sums, scale))?;
    one(node.optional_input(4).map_or(Ok(y), |bias| node.plus(y, bias)))
}

/// `x` rounded to the 256 values that span it.
fn requantized(node: &mut Node, x: InsId) -> Result<InsId> {
    let [quantized, scale, zero] = dynamic_quantize(node, x)?;
    let steps = centered(node.graph(), quantized, Some(zero), DType::F32)?;
    node.mul(steps, scale)
}

/// The float weights [directions, gates · units, inputs] that input `index` stands for, by the scale at input `scale`
/// and the zero point after it.
fn lstm_weights(node: &mut Node, index: usize, scale: usize) -> Result<InsId> {
    let [directions, _, _] = node.dims(node.input(index)?, "the weights")?;
    let mut per_row =
        |index: usize| node.reshape(node.input(index)?, &[directions.clone(), Dim::from(-1), Dim::ONE]);
    let (scale, zero) = (per_row(scale)?, per_row(scale + 1)?);
    let rows = node.transpose_matrices(node.input(index)?)?;
    let steps = centered(node.graph(), rows, Some(zero), DType::F32)?;
    node.mul(steps, scale)
}

/// One direction of [`dynamic_lstm`]: the last hidden and cell states, then every step's hidden state.
fn dynamic_lstm_direction(
    node: &mut Node,
    step: &Recurrent,
    [x, w, r]: [InsId; 3],
    direction: usize,
    backwards: bool,
) -> Outputs {
    let ([steps, batch, _], [_, _, units]) = (node.dims(x, "X")?, node.dims(r, "R")?);
    let given: [Option<InsId>; 8] = std::array::from_fn(|index| node.optional_input(index));
    let mut own =
        |all: Option<InsId>| all.map(|all| node.slice(all, 0, direction, direction + 1)).transpose();
    let [w, r, bias, peepholes, hidden, cell] =
        [own(Some(w))?, own(Some(r))?, own(given[3])?, own(given[7])?, own(given[5])?, own(given[6])?];
    let zeros = node.full(DType::F32, &[Dim::ONE, batch.clone(), units], 0.0)?;
    let lengths = match given[4] {
        Some(lengths) => node.cast(lengths, DType::I64)?,
        None => node.size_value(&steps, DType::I64).and_then(|all| node.broadcast(all, &[batch]))?,
    };
    let (time, lengths) = (node.iota(DType::I64, &steps, 2)?, node.unsqueeze_trailing(lengths, 1)?);
    let ordered =
        |node: &mut Node, x: InsId| if backwards { node.add(Reverse { axes: vec![0] }, &[x]) } else { Ok(x) };
    let is_active = node.less(time, lengths)?;
    let sequences = [ordered(node, x)?, ordered(node, is_active)?];
    let weights = [w, r, bias, peepholes].map(|weights| weights.map(|weights| node.graph().scoped(weights)));
    let mut results = scan(
        node,
        &[hidden.unwrap_or(zeros), cell.unwrap_or(zeros)],
        &sequences,
        &mut |node, state, rows| {
            let [w, r, bias, peepholes] =
                weights.map(|weights| weights.map(|weights| node.graph().reach(weights)).transpose());
            let (x, hidden) = (node.unsqueeze(rows[0], 0)?, requantized(node, state[0])?);
            let next = step.apply(
                node.graph(),
                &[Some(x), w?, r?, bias?, None, Some(hidden), Some(state[1]), peepholes?],
            )?;
            let kept =
                vec![node.where_(rows[1], next[1], state[0])?, node.where_(rows[1], next[2], state[1])?];
            Ok((kept, vec![node.where_(rows[1], next[1], 0.0)?]))
        },
    )?;
    results[2] = ordered(node, results[2])?;
    Ok(results)
}

/// An LSTM that rounds its input, and its hidden state at every step, to 8 bits before the products.
fn dynamic_lstm(node: &mut Node) -> Outputs {
    let whole = layer(node, Cell::Lstm { input_forget: node.flag("input_forget", false)? })?;
    let operands =
        [requantized(node, node.input(0)?)?, lstm_weights(node, 1, 8)?, lstm_weights(node, 2, 10)?];
    let mut runs = Vec::new();
    for (direction, &backwards) in whole.direction.runs_backwards().iter().enumerate() {
        let activations = whole.activations.chunks(3).nth(direction).unwrap_or(&whole.activations).to_vec();
        let step = Recurrent { direction: Direction::Forward, activations, ..whole };
        runs.push(dynamic_lstm_direction(node, &step, operands, direction, backwards)?);
    }
    let mut concatenated =
        |index: usize, axis: usize| node.concat(&Vec::from_iter(runs.iter().map(|run| run[index])), axis);
    Ok(vec![concatenated(2, 1)?, concatenated(0, 0)?, concatenated(1, 0)?])
}

pub(in crate::onnx::ops) const TABLE: Table = &[
    ("DequantizeLinear", dequantize),
    ("DynamicQuantizeLSTM", dynamic_lstm),
    ("DynamicQuantizeMatMul", dynamic_matmul),
    ("MatMulIntegerToFloat", matmul_to_float),
    ("QGemm", gemm),
    ("QLinearAdd", |n| binary(n, Binary::Add)),
    ("QLinearAveragePool", |n| pooled(n, |n, x| Ok(pool(n, x, PoolingMode::Average)?[0]))),
    ("QLinearConcat", concat),
    ("QLinearConv", quantized_convolution),
    ("QLinearGlobalAveragePool", |n| {
        pooled(n, |n, x| n.reduce(Reduction::Mean, x, &Vec::from_iter(2..n.rank_of(x))))
    }),
    ("QLinearLeakyRelu", |n| unary(n, LeakyRelu { alpha: n.float("alpha", 0.01)? as f32 }.into())),
    ("QLinearMul", |n| binary(n, Binary::Mul)),
    ("QLinearSigmoid", |n| unary(n, Unary::Sigmoid.into())),
    ("QLinearSoftmax", softmax),
    ("QLinearWhere", choose),
    ("QuantizeLinear", quantize),
];
