//! RNN, GRU and LSTM.

use migraphx_ir::op::{self, CellInput, GetTupleElem};
use migraphx_ir::{
    Builder, Class, DType, Dim, Expr, InsId, NodeId, Op, Result, Shape, Unary, bail, ensure, error,
};

use super::activation::Activation;
use crate::builder::{GraphBuilder, Shorthand};

/// The kind of a recurrent layer.
#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Rnn,
    Gru { linear_before_reset: bool },
    Lstm { input_forget: bool },
}

impl Cell {
    /// The activations that one direction has unless the model names others.
    pub fn default_activations(self) -> &'static [Activation] {
        const SIGMOID: Activation = Activation::Plain(Unary::Sigmoid);
        const TANH: Activation = Activation::Plain(Unary::Tanh);
        match self {
            Self::Rnn => &[TANH],
            Self::Gru { .. } => &[SIGMOID, TANH],
            Self::Lstm { .. } => &[SIGMOID, TANH, TANH],
        }
    }

    fn gates(self) -> usize {
        match self {
            Self::Rnn => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }
}

/// Which way a layer goes through its sequence.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Forward,
    Reverse,
    Bidirectional,
}

impl Direction {
    /// For each direction that the layer runs in, whether it starts at the end.
    pub fn runs_backwards(self) -> &'static [bool] {
        match self {
            Self::Forward => &[false],
            Self::Reverse => &[true],
            Self::Bidirectional => &[false, true],
        }
    }

    /// The names that models give the directions.
    pub const NAMES: &[(&str, Self)] =
        &[("forward", Self::Forward), ("reverse", Self::Reverse), ("bidirectional", Self::Bidirectional)];
}

/// The options of a recurrent layer.
pub struct Recurrent {
    pub cell: Cell,
    pub direction: Direction,
    /// Those of each direction in turn, or one direction's for both.
    pub activations: Vec<Activation>,
    /// The bound on each activation's input.
    pub clip: Option<f64>,
    /// Checked against the weights, if it is given.
    pub hidden_size: Option<i64>,
    /// Whether the batch axis comes before the time and direction axes.
    pub batch_first: bool,
}

/// The inputs in ONNX's order: X, W, R, and the optional B, sequence_lens, initial_h, initial_c and P.
pub type RecurrentInputs = [Option<InsId>; 8];

/// The formulas of one unit for one direction, written on scalars.
struct Unit<'a> {
    graph: GraphBuilder,
    /// The parameter for each of [`CellInput::ALL`].
    parameters: Vec<InsId>,
    functions: &'a [Activation],
    clip: Option<f64>,
    /// Whether there are further weights: the recurrence's bias for a GRU, the peepholes for an LSTM.
    has_further: bool,
}

impl<'a> Unit<'a> {
    fn new(dtype: DType, functions: &'a [Activation], clip: Option<f64>, has_further: bool) -> Result<Self> {
        let mut graph = GraphBuilder::default();
        let parameters =
            CellInput::ALL.iter().map(|_| graph.parameter(Shape::scalar(dtype))).collect::<Result<_>>()?;
        Ok(Self { graph, parameters, functions, clip, has_further })
    }

    fn input(&self, input: CellInput) -> InsId {
        self.parameters[CellInput::ALL.iter().take_while(|&&other| other != input).count()]
    }

    fn activate(&mut self, function: usize, mut x: InsId) -> Result<InsId> {
        if let Some(limit) = self.clip {
            x = self.graph.clamp(x, -limit, limit)?;
        }
        self.functions[function].apply(&mut self.graph, x)
    }

    fn sum(&mut self, gate: usize) -> Result<InsId> {
        self.graph.plus(self.input(CellInput::Recalled(gate)), self.input(CellInput::Projected(gate)))
    }

    /// The recurrence's share of a GRU's gate, with its bias.
    fn recalled(&mut self, gate: usize) -> Result<InsId> {
        let product = self.input(CellInput::Recalled(gate));
        if self.has_further {
            self.graph.plus(product, self.input(CellInput::Further(gate)))
        } else {
            Ok(product)
        }
    }

    fn gru_gate(&mut self, gate: usize) -> Result<InsId> {
        let recalled = self.recalled(gate)?;
        let sum = self.graph.plus(self.input(CellInput::Projected(gate)), recalled)?;
        self.activate(0, sum)
    }

    fn lstm_gate(&mut self, gate: usize) -> Result<InsId> {
        let mut sum = self.sum(gate)?;
        if self.has_further {
            sum =
                self.graph.affine(self.input(CellInput::Cell), self.input(CellInput::Further(gate)), sum)?;
        }
        self.activate(0, sum)
    }

    /// Adds this direction's expressions to `layer`. The gates are in ONNX's order.
    fn add_to(mut self, layer: &mut op::Recurrent, cell: Cell) -> Result<()> {
        let hidden = match cell {
            Cell::Rnn => self.sum(0).and_then(|sum| self.activate(0, sum))?,
            Cell::Gru { linear_before_reset } => {
                let (update, reset, mut remembered) =
                    (self.gru_gate(0)?, self.gru_gate(1)?, self.recalled(2)?);
                let previous = self.input(CellInput::Hidden);
                if linear_before_reset {
                    remembered = self.graph.mul(remembered, reset)?;
                } else {
                    let kept = self.graph.mul(previous, reset)?;
                    layer.reset.push(self.expression(kept)?);
                }
                let sum = self.graph.plus(self.input(CellInput::Projected(2)), remembered)?;
                let candidate = self.activate(1, sum)?;
                let change = self.graph.sub(previous, candidate)?;
                self.graph.affine(change, update, candidate)?
            }
            Cell::Lstm { input_forget } => {
                let (input, state) = (self.lstm_gate(0)?, self.input(CellInput::Cell));
                let forget = if input_forget { self.graph.sub(1.0, input)? } else { self.lstm_gate(2)? };
                let candidate = self.sum(3).and_then(|sum| self.activate(1, sum))?;
                let added = self.graph.mul(candidate, input)?;
                let next = self.graph.affine(state, forget, added)?;
                layer.cell.push(self.expression(next)?);
                let (output, shown) = (self.lstm_gate(1)?, self.functions[2].apply(&mut self.graph, state)?);
                self.graph.mul(output, shown)?
            }
        };
        layer.hidden.push(self.expression(hidden)?);
        Ok(())
    }

    fn expression(&self, result: InsId) -> Result<Expr> {
        let mut failure = None;
        let expr = Expr::build(|expr| {
            self.inline(expr, result).unwrap_or_else(|why| {
                failure = Some(why);
                expr.constant(0, DType::Bool)
            })
        });
        failure.map_or(Ok(expr), Err)
    }

    fn inline(&self, expr: &mut Expr, id: InsId) -> Result<NodeId> {
        let module = self.graph.module();
        let (instruction, dtype) = (&module[id], module.dtype_of(id));
        let not_scalar = || error!(Internal, "{} is not a function of one element", instruction.op.name());
        if let Some(index) = self.parameters.iter().position(|&parameter| parameter == id) {
            return Ok(expr.input(index, dtype));
        }
        if let Op::Literal(literal) = &instruction.op {
            return Ok(expr.constant(literal.uniform_value().ok_or_else(not_scalar)?, dtype));
        }
        let operands =
            instruction.inputs.iter().map(|&input| self.inline(expr, input)).collect::<Result<Vec<_>>>()?;
        if instruction.op.class() == Class::View {
            return Ok(operands[0]);
        }
        let own = instruction.op.expr(&module.input_shapes(id)).ok_or_else(not_scalar)?;
        Ok(expr.inline(&own, |_, index, _| operands[index]))
    }
}

impl Recurrent {
    /// The hidden state of every step, then the last hidden state, and for an LSTM the last cell state.
    pub fn apply(&self, graph: &mut GraphBuilder, inputs: &RecurrentInputs) -> Result<Vec<InsId>> {
        let [Some(mut x), Some(weights), Some(recurrence), biases, lengths, hidden, cell, peepholes] =
            *inputs
        else {
            bail!(Invalid, "X, W and R are required")
        };
        let reverse = self.direction.runs_backwards().to_vec();
        if self.batch_first {
            x = graph.transpose(x, &[1, 0, 2])?;
        }
        let ([steps, batch, _], [_, _, units]) = (graph.dims(x, "X")?, graph.dims(recurrence, "R")?);
        let (dtype, directions, gates) =
            (graph.dtype_of(x), Dim::from(reverse.len()), Dim::from(self.cell.gates()));
        let [given_directions, rows, width] = graph.dims(weights, "W")?;
        ensure!(given_directions == directions, "W must have {directions} directions");
        ensure!(
            units.may_equal(&self.hidden_size.map_or(units.clone(), Dim::from)),
            "hidden_size is not R's {units}"
        );
        ensure!(rows.may_equal(&(&gates * &units)), "W has {rows} rows, not {gates} gates of {units} units");
        let dims = |dims: &[&Dim]| Vec::from_iter(dims.iter().copied().cloned());

        // The input's share of every step, direction and gate is one product.
        let weights = graph.reshape(weights, &[&directions * &rows, width])?;
        let (mut projected, mut further) = (graph.matmul_transposed(x, weights)?, peepholes);
        if let Some(biases) = biases {
            let [mut bias, recurrent] = graph.chunk(biases, 1)?;
            match self.cell {
                Cell::Gru { .. } => further = Some(recurrent),
                _ => bias = graph.plus(bias, recurrent)?,
            }
            projected = graph.flatten(bias).and_then(|bias| graph.plus(projected, bias))?;
        }

        let each = self.cell.default_activations().len();
        let functions = if self.activations.len() == each {
            self.activations.repeat(reverse.len())
        } else {
            self.activations.clone()
        };
        ensure!(functions.len() >= each * reverse.len(), "{} activations are too few", functions.len());
        let mut layer = op::Recurrent { reverse, ..op::Recurrent::default() };
        for functions in functions.chunks(each).take(layer.reverse.len()) {
            Unit::new(dtype.arithmetic(), functions, self.clip, further.is_some())?
                .add_to(&mut layer, self.cell)?;
        }

        let mut states = Vec::new();
        for given in [hidden, cell].into_iter().take(if layer.cell.is_empty() { 1 } else { 2 }) {
            states.push(match given {
                Some(given) if self.batch_first => graph.transpose(given, &[1, 0, 2])?,
                Some(given) => given,
                None => graph.full(dtype, &dims(&[&directions, &batch, &units]), 0.0)?,
            });
        }
        let further_dims = dims(&[&directions, &Dim::from(3), &units]);
        let operands = [
            graph.reshape(projected, &dims(&[&steps, &batch, &directions, &gates, &units]))?,
            graph.reshape(recurrence, &dims(&[&directions, &gates, &units, &units]))?,
            match further {
                Some(further) => graph.reshape(further, &further_dims)?,
                None => graph.full(dtype, &further_dims, 0.0)?,
            },
            graph.stack(&states, 0)?,
            lengths.map_or_else(|| graph.full(DType::I32, &[batch], f64::from(i32::MAX)), Ok)?,
        ];
        let results = graph.add(layer, &operands)?;
        let [shown, last] = [0, 1].map(|index| graph.add(GetTupleElem { index }, &[results]));
        let mut outputs =
            vec![graph.transpose(shown?, if self.batch_first { &[1, 0, 2, 3] } else { &[0, 2, 1, 3] })?];
        let last = if self.batch_first { graph.transpose(last?, &[0, 2, 1, 3])? } else { last? };
        for index in 0..states.len() {
            outputs.push(graph.select(last, 0, index)?);
        }
        Ok(outputs)
    }
}
