//! Recurrent layers, a sequence and a step at a time.

use migraphx_ir::op::{CellInput, Recurrent};
use migraphx_ir::{DType, Expr, Result, Scalar, Shape, Tensor};

use crate::scalar_program;

/// The values that one step's expressions read, each with an element for every unit.
struct Step<'a> {
    projected: &'a [f64],
    recalled: Vec<f64>,
    further: &'a [f64],
    hidden: Vec<f64>,
    cell: Vec<f64>,
}

impl Step<'_> {
    fn evaluate(&self, expr: &Expr) -> Result<Vec<f64>> {
        let units = self.hidden.len();
        let shape = Shape::of(expr.dtype(), &[units]);
        let input = |input: CellInput| {
            let (values, row) = match input {
                CellInput::Projected(gate) => (self.projected, gate),
                CellInput::Recalled(gate) => (self.recalled.as_slice(), gate),
                CellInput::Hidden => (self.hidden.as_slice(), 0),
                CellInput::Cell => (self.cell.as_slice(), 0),
                CellInput::Further(which) => (self.further, which),
            };
            // The expression does not read what the layer lacks.
            let values = values.iter().skip(row * units).copied().chain(std::iter::repeat(0.0)).take(units);
            Tensor::from_scalars(shape.clone(), values.map(Scalar::Float))
        };
        let inputs = CellInput::ALL.into_iter().map(input).collect::<Result<Vec<_>>>()?;
        scalar_program::run(expr, &inputs, None, &shape)?.to_f64()
    }

    /// Advances the states of `direction`, whose recurrent `weights` these are.
    fn advance(&mut self, op: &Recurrent, direction: usize, weights: &[f64]) -> Result<()> {
        let units = self.hidden.len();
        let product =
            |row: &[f64], state: &[f64]| row.iter().zip(state).map(|(weight, value)| weight * value).sum();
        self.recalled = weights.chunks(units).map(|row| product(row, &self.hidden)).collect();
        if let Some(reset) = op.reset.get(direction) {
            let reset = self.evaluate(reset)?;
            let last_gate = self.recalled.len() - units;
            for (sum, row) in self.recalled.iter_mut().zip(weights.chunks(units)).skip(last_gate) {
                *sum = product(row, &reset);
            }
        }
        if let Some(cell) = op.cell.get(direction) {
            self.cell = self.evaluate(cell)?;
        }
        self.hidden = self.evaluate(&op.hidden[direction])?;
        Ok(())
    }
}

pub(crate) fn recurrent(op: &Recurrent, inputs: &[Tensor], shape: &Shape) -> Result<Tensor> {
    let [steps, batch, directions, gates, units] = std::array::from_fn(|axis| inputs[0].lens()[axis]);
    let (projected, weights, further) = (inputs[0].to_f64()?, inputs[1].to_f64()?, inputs[2].to_f64()?);
    let mut states = inputs[3].to_f64()?;
    let mut shown = Tensor::zeros(shape.members()[0].with_dtype(DType::F64))?;
    for (sequence, length) in inputs[4].scalars()?.enumerate().filter(|_| units > 0) {
        let length = length.to_i128().clamp(0, steps as i128) as usize;
        for direction in 0..directions {
            let state = |which: usize| ((which * directions + direction) * batch + sequence) * units;
            let mut step = Step {
                projected: &[],
                recalled: Vec::new(),
                further: &further[direction * 3 * units..][..3 * units],
                hidden: states[state(0)..][..units].to_vec(),
                cell: if op.cell.is_empty() { Vec::new() } else { states[state(1)..][..units].to_vec() },
            };
            let weights = &weights[direction * gates * units * units..][..gates * units * units];
            for count in 0..length {
                let time = if op.reverse[direction] { length - 1 - count } else { count };
                let row = (time * batch + sequence) * directions + direction;
                step.projected = &projected[row * gates * units..][..gates * units];
                step.advance(op, direction, weights)?;
                shown.as_mut_slice::<f64>()?[row * units..][..units].copy_from_slice(&step.hidden);
            }
            states[state(0)..][..units].copy_from_slice(&step.hidden);
            if !op.cell.is_empty() {
                states[state(1)..][..units].copy_from_slice(&step.cell);
            }
        }
    }
    Ok(Tensor::tuple(vec![
        Tensor::from_scalars(shape.members()[0].clone(), shown.scalars()?)?,
        Tensor::from_scalars(shape.members()[1].clone(), states.into_iter().map(Scalar::Float))?,
    ]))
}
