//! RNN, GRU and LSTM.

use migraphx_ir::op::Reverse;
use migraphx_ir::{Builder, DType, Dim, InsId, Result, Unary, bail, ensure};

use super::activation::Activation;
use crate::builder::control::{UNROLLED_CELLS, scan_unrolling};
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
}

/// Which way a layer goes through its sequence.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Forward,
    Reverse,
    Bidirectional,
}

impl Direction {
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

/// What one step reads besides the state: the input's share of each gate, and the direction's weights.
struct Step<'a> {
    gates: InsId,
    recurrence: InsId,
    /// The recurrence's bias for a GRU, the peepholes for an LSTM.
    extra: Option<InsId>,
    functions: &'a [Activation],
    clip: Option<f64>,
}

impl Step<'_> {
    fn activate(&self, graph: &mut GraphBuilder, function: usize, mut x: InsId) -> Result<InsId> {
        if let Some(limit) = self.clip {
            x = graph.clamp(x, -limit, limit)?;
        }
        self.functions[function].apply(graph, x)
    }

    fn summed_gates(&self, graph: &mut GraphBuilder, hidden: InsId) -> Result<InsId> {
        let recalled = graph.matmul_transposed(hidden, self.recurrence)?;
        graph.plus(recalled, self.gates)
    }

    fn gru(&self, graph: &mut GraphBuilder, hidden: InsId, linear_first: bool) -> Result<Vec<InsId>> {
        let ([_, size], [update, reset, candidate]) =
            (graph.dims(hidden, "the state")?, graph.chunk(self.gates, 1)?);
        let recall = |graph: &mut GraphBuilder, x: InsId, gates: std::ops::Range<usize>| {
            let rows = graph.slice(self.recurrence, 0, &size * gates.start, &size * gates.end)?;
            let product = graph.matmul_transposed(x, rows)?;
            let bias = self
                .extra
                .map(|bias| graph.slice(bias, 0, &size * gates.start, &size * gates.end))
                .transpose()?;
            bias.map_or(Ok(product), |bias| graph.plus(product, bias))
        };

        let recalled = recall(graph, hidden, 0..if linear_first { 3 } else { 2 })?;
        let mut gate = |own: InsId, index: usize| {
            let sum = graph
                .slice(recalled, 1, &size * index, &size * (index + 1))
                .and_then(|part| graph.plus(own, part))?;
            self.activate(graph, 0, sum)
        };
        let (update, reset) = (gate(update, 0)?, gate(reset, 1)?);
        let remembered = match linear_first {
            true => graph.slice(recalled, 1, &size * 2, &size * 3).and_then(|part| graph.mul(part, reset))?,
            false => graph.mul(hidden, reset).and_then(|kept| recall(graph, kept, 2..3))?,
        };
        let candidate = graph.plus(candidate, remembered).and_then(|sum| self.activate(graph, 1, sum))?;
        let change = graph.sub(hidden, candidate)?;
        Ok(vec![graph.affine(change, update, candidate)?])
    }

    fn lstm(
        &self,
        graph: &mut GraphBuilder,
        hidden: InsId,
        cell: InsId,
        input_forget: bool,
    ) -> Result<Vec<InsId>> {
        let [input, output, forget, candidate] =
            self.summed_gates(graph, hidden).and_then(|gates| graph.chunk(gates, 1))?;
        let peepholes: Option<[InsId; 3]> =
            self.extra.map(|peepholes| graph.chunk(peepholes, 0)).transpose()?;
        let gate = |graph: &mut GraphBuilder, sum: InsId, index: usize, cell: InsId| {
            let sum = peepholes.map_or(Ok(sum), |peepholes| graph.affine(cell, peepholes[index], sum))?;
            self.activate(graph, 0, sum)
        };
        let input = gate(graph, input, 0, cell)?;
        let forget = if input_forget { graph.sub(1.0, input)? } else { gate(graph, forget, 2, cell)? };
        let added = self.activate(graph, 1, candidate).and_then(|candidate| graph.mul(candidate, input))?;
        let cell = graph.affine(cell, forget, added)?;
        let (output, shown) = (gate(graph, output, 1, cell)?, self.functions[2].apply(graph, cell)?);
        Ok(vec![graph.mul(output, shown)?, cell])
    }
}

/// Runs one direction over `x` [T, B, I]. Gives the last states, then every step's hidden state.
fn run_direction(
    graph: &mut GraphBuilder,
    layer: &Recurrent,
    inputs: &RecurrentInputs,
    x: InsId,
    direction: usize,
    backwards: bool,
    functions: &[Activation],
) -> Result<Vec<InsId>> {
    let Recurrent { cell, batch_first, clip, hidden_size, .. } = *layer;
    let own = |graph: &mut GraphBuilder, index: usize, axis: usize| {
        inputs[index].map(|all| graph.select(all, axis, direction)).transpose()
    };
    let (Some(weights), Some(recurrence)) = (own(graph, 1, 0)?, own(graph, 2, 0)?) else {
        bail!(Invalid, "W and R are required")
    };
    let ([steps, batch, _], [_, size]) = (graph.dims(x, "X")?, graph.dims(recurrence, "a direction of R")?);
    ensure!(size.may_equal(&hidden_size.map_or(size.clone(), Dim::from)), "hidden_size is not R's {size}");
    let (mut gates, mut extra) = (graph.matmul_transposed(x, weights)?, own(graph, 7, 0)?);
    if let Some(biases) = own(graph, 3, 0)? {
        let [mut bias, recurrent] = graph.chunk(biases, 0)?;
        match cell {
            Cell::Gru { .. } => extra = Some(recurrent),
            _ => bias = graph.plus(bias, recurrent)?,
        }
        gates = graph.plus(gates, bias)?;
    }
    let mut state = |index: usize| match own(graph, index, usize::from(batch_first))? {
        Some(given) => Ok(given),
        None => graph.full(graph.dtype_of(x), &[batch.clone(), size.clone()], 0.0),
    };
    let initial = [5, 6]
        .into_iter()
        .take(if matches!(cell, Cell::Lstm { .. }) { 2 } else { 1 })
        .map(&mut state)
        .collect::<Result<Vec<_>>>()?;
    let mut sequences = vec![gates];
    if let Some(lengths) = inputs[4] {
        let (time, lengths) = (graph.iota(DType::I64, &steps, 2)?, graph.cast(lengths, DType::I64)?);
        sequences.push(graph.unsqueeze_trailing(lengths, 1).and_then(|lengths| graph.less(time, lengths))?);
    }
    let ordered = |graph: &mut GraphBuilder, x: InsId| {
        if backwards { graph.add(Reverse { axes: vec![0] }, &[x]) } else { Ok(x) }
    };
    let sequences =
        sequences.into_iter().map(|sequence| ordered(graph, sequence)).collect::<Result<Vec<_>>>()?;
    let (recurrence, extra) = (graph.scoped(recurrence), extra.map(|extra| graph.scoped(extra)));
    let mut results =
        scan_unrolling(UNROLLED_CELLS, graph, &initial, &sequences, &mut |graph, state, rows| {
            let (recurrence, extra) =
                (graph.reach(recurrence)?, extra.map(|extra| graph.reach(extra)).transpose()?);
            let step = Step { gates: rows[0], recurrence, extra, functions, clip };
            let next = match cell {
                Cell::Rnn => {
                    vec![step.summed_gates(graph, state[0]).and_then(|sum| step.activate(graph, 0, sum))?]
                }
                Cell::Gru { linear_before_reset } => step.gru(graph, state[0], linear_before_reset)?,
                Cell::Lstm { input_forget } => step.lstm(graph, state[0], state[1], input_forget)?,
            };
            // Past its length a sequence keeps its state and shows zeros.
            let Some(&active) = rows.get(1) else { return Ok((next.clone(), vec![next[0]])) };
            let shown = graph.where_(active, next[0], 0.0)?;
            Ok((
                next.iter()
                    .zip(state)
                    .map(|(&new, &old)| graph.where_(active, new, old))
                    .collect::<Result<Vec<_>>>()?,
                vec![shown],
            ))
        })?;
    results[initial.len()] = ordered(graph, results[initial.len()])?;
    Ok(results)
}

impl Recurrent {
    /// The hidden state of every step, then the last hidden state, and for an LSTM the last cell state.
    pub fn apply(&self, graph: &mut GraphBuilder, inputs: &RecurrentInputs) -> Result<Vec<InsId>> {
        let [Some(mut x), Some(weights), ..] = *inputs else { bail!(Invalid, "X, W and R are required") };
        let runs_backwards: &[bool] = match self.direction {
            Direction::Forward => &[false],
            Direction::Reverse => &[true],
            Direction::Bidirectional => &[false, true],
        };
        let (directions, each) = (runs_backwards.len(), self.cell.default_activations().len());
        let functions = if self.activations.len() == each {
            self.activations.repeat(directions)
        } else {
            self.activations.clone()
        };
        ensure!(functions.len() >= each * directions, "{} activations are too few", functions.len());
        ensure!(
            graph.dims_of(weights).first() == Some(&directions.into()),
            "W must have {directions} directions"
        );
        if self.batch_first {
            x = graph.transpose(x, &[1, 0, 2])?;
        }
        let mut runs = Vec::new();
        for (direction, &backwards) in runs_backwards.iter().enumerate() {
            runs.push(run_direction(
                graph,
                self,
                inputs,
                x,
                direction,
                backwards,
                &functions[direction * each..],
            )?);
        }
        let states = runs[0].len() - 1;
        let of_all_runs = |index: usize| Vec::from_iter(runs.iter().map(|run| run[index]));
        let steps = graph.stack(&of_all_runs(states), 1)?;
        let mut outputs = vec![if self.batch_first { graph.move_axis(steps, 2, 0)? } else { steps }];
        for index in 0..states {
            outputs.push(graph.stack(&of_all_runs(index), usize::from(self.batch_first))?);
        }
        Ok(outputs)
    }
}
