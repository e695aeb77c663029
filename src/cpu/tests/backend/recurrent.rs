//! Recurrent layers. The cells are made up, so that each reads every kind of input.

use migraphx_ir::op::{CellInput, GetTupleElem, Recurrent};
use migraphx_ir::{Binary, Builder, DType, Expr, Tensor, Unary};
use migraphx_runtime::Kernel;

use crate::support::Case;

/// tanh of the alternating sum of `inputs`, scaled so that it does not saturate.
fn unit(inputs: impl IntoIterator<Item = CellInput>) -> Expr {
    Expr::build(|expr| {
        let mut total = expr.constant(0.0, DType::F32);
        for input in inputs {
            let index = CellInput::ALL.iter().position(|&other| other == input).unwrap();
            let term = expr.input(index, DType::F32);
            total = expr.binary(Binary::Sub, term, total);
        }
        let scaled = expr.with_constant(Binary::Mul, total, 0.05);
        expr.unary(Unary::Tanh, scaled)
    })
}

fn layer(reverse: &[bool], gates: usize, has_cell: bool, has_reset: bool) -> Recurrent {
    let of_gates =
        |count: usize| (0..count).flat_map(|gate| [CellInput::Projected(gate), CellInput::Recalled(gate)]);
    let others = [CellInput::Hidden, CellInput::Further(0), CellInput::Further(2)];
    let all = unit(of_gates(gates).chain(others).chain(has_cell.then_some(CellInput::Cell)));
    let each = |expr: Expr, is_wanted: bool| vec![expr; if is_wanted { reverse.len() } else { 0 }];
    Recurrent {
        reverse: reverse.to_vec(),
        hidden: each(all.clone(), true),
        cell: each(all, has_cell),
        reset: each(unit(of_gates(gates - 1).chain(others)), has_reset),
    }
}

#[test]
fn layers_of_any_size_direction_and_lengths() {
    let layers =
        [(&[false][..], 1, false, false), (&[true], 3, false, true), (&[false, true], 4, true, false)];
    for (reverse, gates, has_cell, has_reset) in layers {
        for (steps, batch, units) in [(5, 1, 3), (4, 1, 200), (3, 7, 70), (2, 50, 16), (0, 2, 5), (2, 0, 5)] {
            for (dtype, is_constant) in [(DType::F32, true), (DType::F32, false), (DType::F16, true)] {
                let (mut case, directions) = (Case::new(), reverse.len());
                let weights = [directions, gates, units, units];
                let lengths = Vec::from_iter((0..batch as i32).map(|row| steps as i32 - row % 4));
                let inputs = [
                    case.input(dtype, &[steps, batch, directions, gates, units]),
                    if is_constant { case.weights(dtype, &weights) } else { case.input(dtype, &weights) },
                    case.weights(dtype, &[directions, 3, units]),
                    case.input(dtype, &[1 + usize::from(has_cell), directions, batch, units]),
                    case.module.literal(Tensor::from_slice(&[batch], &lengths).unwrap()).unwrap(),
                ];
                let both = case.add(layer(reverse, gates, has_cell, has_reset), &inputs);
                let results = [0, 1].map(|index| case.add(GetTupleElem { index }, &[both]));
                assert!(case.returning(&results).check().contains(&Kernel::Native("cpu::recurrent".into())));
            }
        }
    }
}
