//! RNN, GRU and LSTM.

use migraphx_ir::op::Reverse;
use migraphx_ir::{Builder, DType, Dim, InsId, Result, bail, ensure};

use super::activation::NamedActivation;
use super::{Node, Outputs, Table};
use crate::control::{UNROLLED_CELLS, scan_unrolling};
use crate::graph_builder::Host;
use crate::shorthand::Shorthand;

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Plain,
    Gru,
    Lstm,
}

/// The node's activations for all directions.
fn activations(node: &Node, defaults: &[&str], directions: usize) -> Result<Vec<NamedActivation>> {
    let mut names =
        node.texts("activations")?.unwrap_or_else(|| defaults.iter().map(|&name| name.to_owned()).collect());
    if names.len() == defaults.len() && directions == 2 {
        names.extend_from_within(..);
    }
    ensure!(names.len() >= defaults.len() * directions, "{} activations are too few", names.len());
    let given = |name| node.floats(name).map(|values| values.unwrap_or_default().iter().copied());
    let (mut alphas, mut betas) = (given("activation_alpha")?, given("activation_beta")?);
    Ok(names.iter().map(|name| NamedActivation::new(name, &mut alphas, &mut betas)).collect())
}

fn clip_and_apply(node: &mut Node, function: &NamedActivation, mut x: InsId) -> Result<InsId> {
    if let Some(limit) = node.optional_float("clip")?.map(f64::from) {
        x = node.clamp(x, -limit, limit)?;
    }
    function.apply(node, x)
}

/// What one step reads besides the state: the input's share of each gate, and the direction's weights.
struct Step<'a> {
    gates: InsId,
    recurrence: InsId,
    /// The recurrence's bias for a GRU, the peepholes for an LSTM.
    extra: Option<InsId>,
    functions: &'a [NamedActivation],
}

impl Step<'_> {
    fn summed_gates(&self, node: &mut Node, hidden: InsId) -> Result<InsId> {
        let recalled = node.matmul_transposed(hidden, self.recurrence)?;
        node.plus(recalled, self.gates)
    }

    fn gru(&self, node: &mut Node, hidden: InsId) -> Result<Vec<InsId>> {
        let ([_, size], [update, reset, candidate]) =
            (node.dims(hidden, "the state")?, node.chunk(self.gates, 1)?);
        let recall = |node: &mut Node, x: InsId, gates: std::ops::Range<usize>| {
            let rows = node.slice(self.recurrence, 0, &size * gates.start, &size * gates.end)?;
            let product = node.matmul_transposed(x, rows)?;
            let bias = self
                .extra
                .map(|bias| node.slice(bias, 0, &size * gates.start, &size * gates.end))
                .transpose()?;
            bias.map_or(Ok(product), |bias| node.plus(product, bias))
        };
        let linear_first = node.flag("linear_before_reset", false)?;
        let recalled = recall(node, hidden, 0..if linear_first { 3 } else { 2 })?;
        let mut gate = |own: InsId, index: usize| {
            let sum = node
                .slice(recalled, 1, &size * index, &size * (index + 1))
                .and_then(|part| node.plus(own, part))?;
            clip_and_apply(node, &self.functions[0], sum)
        };
        let (update, reset) = (gate(update, 0)?, gate(reset, 1)?);
        let remembered = match linear_first {
            true => node.slice(recalled, 1, &size * 2, &size * 3).and_then(|part| node.mul(part, reset))?,
            false => node.mul(hidden, reset).and_then(|kept| recall(node, kept, 2..3))?,
        };
        let candidate =
            node.plus(candidate, remembered).and_then(|sum| clip_and_apply(node, &self.functions[1], sum))?;
        let change = node.sub(hidden, candidate)?;
        Ok(vec![node.affine(change, update, candidate)?])
    }

    fn lstm(&self, node: &mut Node, hidden: InsId, cell: InsId) -> Result<Vec<InsId>> {
        let [input, output, forget, candidate] =
            self.summed_gates(node, hidden).and_then(|gates| node.chunk(gates, 1))?;
        let peepholes: Option<[InsId; 3]> =
            self.extra.map(|peepholes| node.chunk(peepholes, 0)).transpose()?;
        let gate = |node: &mut Node, sum: InsId, index: usize, cell: InsId| {
            let sum = peepholes.map_or(Ok(sum), |peepholes| node.affine(cell, peepholes[index], sum))?;
            clip_and_apply(node, &self.functions[0], sum)
        };
        let input = gate(node, input, 0, cell)?;
        let forget = if node.flag("input_forget", false)? {
            node.sub(1.0, input)?
        } else {
            gate(node, forget, 2, cell)?
        };
        let added = clip_and_apply(node, &self.functions[1], candidate)
            .and_then(|candidate| node.mul(candidate, input))?;
        let cell = node.affine(cell, forget, added)?;
        let (output, shown) = (gate(node, output, 1, cell)?, self.functions[2].apply(node, cell)?);
        Ok(vec![node.mul(output, shown)?, cell])
    }
}

/// Runs one direction over `x` [T, B, I]. Gives the last states, then every step's hidden state.
fn run_direction(
    node: &mut Node,
    cell: Cell,
    x: InsId,
    direction: usize,
    backwards: bool,
    functions: &[NamedActivation],
) -> Outputs {
    let batch_first = node.flag("layout", false)?;
    let own = |node: &mut Node, index: usize, axis: usize| {
        node.optional_input(index).map(|all| node.select(all, axis, direction)).transpose()
    };
    let (Some(weights), Some(recurrence)) = (own(node, 1, 0)?, own(node, 2, 0)?) else {
        bail!(Invalid, "W and R are required")
    };
    let ([steps, batch, _], [_, size]) = (node.dims(x, "X")?, node.dims(recurrence, "a direction of R")?);
    ensure!(
        size.may_equal(&node.optional_int("hidden_size")?.map_or(size.clone(), Dim::from)),
        "hidden_size is not R's {size}"
    );
    let (mut gates, mut extra) = (node.matmul_transposed(x, weights)?, own(node, 7, 0)?);
    if let Some(biases) = own(node, 3, 0)? {
        let [mut bias, recurrent] = node.chunk(biases, 0)?;
        match cell {
            Cell::Gru => extra = Some(recurrent),
            _ => bias = node.plus(bias, recurrent)?,
        }
        gates = node.plus(gates, bias)?;
    }
    let mut state = |index: usize| match own(node, index, usize::from(batch_first))? {
        Some(given) => Ok(given),
        None => node.full(node.dtype_of(x), &[batch.clone(), size.clone()], 0.0),
    };
    let initial = [5, 6]
        .into_iter()
        .take(if cell == Cell::Lstm { 2 } else { 1 })
        .map(&mut state)
        .collect::<Outputs>()?;
    let mut sequences = vec![gates];
    if let Some(lengths) = node.optional_input(4) {
        let (time, lengths) = (node.iota(DType::I64, &steps, 2)?, node.cast(lengths, DType::I64)?);
        sequences.push(node.unsqueeze_trailing(lengths, 1).and_then(|lengths| node.less(time, lengths))?);
    }
    let ordered =
        |node: &mut Node, x: InsId| if backwards { node.add(Reverse { axes: vec![0] }, &[x]) } else { Ok(x) };
    let sequences = sequences.into_iter().map(|sequence| ordered(node, sequence)).collect::<Outputs>()?;
    let (recurrence, extra) =
        (node.graph().scoped(recurrence), extra.map(|extra| node.graph().scoped(extra)));
    let mut results =
        scan_unrolling(UNROLLED_CELLS, node, &initial, &sequences, &mut |node, state, rows| {
            let (recurrence, extra) =
                (node.graph().reach(recurrence)?, extra.map(|extra| node.graph().reach(extra)).transpose()?);
            let step = Step { gates: rows[0], recurrence, extra, functions };
            let next = match cell {
                Cell::Plain => {
                    vec![
                        step.summed_gates(node, state[0])
                            .and_then(|sum| clip_and_apply(node, &functions[0], sum))?,
                    ]
                }
                Cell::Gru => step.gru(node, state[0])?,
                Cell::Lstm => step.lstm(node, state[0], state[1])?,
            };
            // Past its length a sequence keeps its state and shows zeros.
            let Some(&active) = rows.get(1) else { return Ok((next.clone(), vec![next[0]])) };
            let shown = node.where_(active, next[0], 0.0)?;
            Ok((
                next.iter()
                    .zip(state)
                    .map(|(&new, &old)| node.where_(active, new, old))
                    .collect::<Outputs>()?,
                vec![shown],
            ))
        })?;
    results[initial.len()] = ordered(node, results[initial.len()])?;
    Ok(results)
}

fn recurrent(node: &mut Node, cell: Cell, defaults: &[&str]) -> Outputs {
    let ways: &[bool] = node.choice(
        "direction",
        &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])],
    )?;
    let (functions, batch_first) = (activations(node, defaults, ways.len())?, node.flag("layout", false)?);
    let x = if batch_first { node.transpose(node.input(0)?, &[1, 0, 2])? } else { node.input(0)? };
    ensure!(
        node.dims_of(node.input(1)?).first() == Some(&ways.len().into()),
        "W must have {} directions",
        ways.len()
    );
    let run = |(direction, &backwards): (usize, &bool)| {
        run_direction(node, cell, x, direction, backwards, &functions[direction * defaults.len()..])
    };
    let runs = ways.iter().enumerate().map(run).collect::<Result<Vec<_>>>()?;
    let states = runs[0].len() - 1;
    let mut across =
        |index: usize, axis: usize| node.stack(&Vec::from_iter(runs.iter().map(|run| run[index])), axis);
    let mut outputs = [(states, 1)]
        .into_iter()
        .chain((0..states).map(|index| (index, usize::from(batch_first))))
        .map(|(index, axis)| across(index, axis))
        .collect::<Outputs>()?;
    if batch_first {
        outputs[0] = node.move_axis(outputs[0], 2, 0)?;
    }
    Ok(outputs)
}

pub(super) const TABLE: Table = &[
    ("GRU", |n| recurrent(n, Cell::Gru, &["Sigmoid", "Tanh"])),
    ("LSTM", |n| recurrent(n, Cell::Lstm, &["Sigmoid", "Tanh", "Tanh"])),
    ("RNN", |n| recurrent(n, Cell::Plain, &["Tanh"])),
];
