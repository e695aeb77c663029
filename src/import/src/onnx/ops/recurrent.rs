//! RNN, GRU and LSTM.

use migraphx_ir::Result;

use super::{Node, Outputs, Table};
use crate::builder::Frontend;
use crate::composite::{Activation, Cell, Direction, Recurrent};

/// The layer that the node's attributes describe.
pub(super) fn layer(node: &Node, cell: Cell) -> Result<Recurrent> {
    let given = |name| node.floats(name).map(|values| values.unwrap_or_default().iter().copied());
    let (mut alphas, mut betas) = (given("activation_alpha")?, given("activation_beta")?);
    let activations = match node.texts("activations")? {
        Some(names) => names
            .iter()
            .map(|name| Activation::by_name(name, &mut alphas, &mut betas))
            .collect::<Result<_>>()?,
        None => cell.default_activations().to_vec(),
    };
    Ok(Recurrent {
        cell,
        direction: node.choice("direction", Direction::NAMES)?,
        activations,
        clip: node.optional_float("clip")?.map(f64::from),
        hidden_size: node.optional_int("hidden_size")?,
        batch_first: node.flag("layout", false)?,
    })
}

fn recurrent(node: &mut Node, cell: Cell) -> Outputs {
    let inputs = std::array::from_fn(|index| node.optional_input(index));
    layer(node, cell)?.apply(node.graph(), &inputs)
}

pub(super) const TABLE: Table = &[
    ("GRU", |n| recurrent(n, Cell::Gru { linear_before_reset: n.flag("linear_before_reset", false)? })),
    ("LSTM", |n| recurrent(n, Cell::Lstm { input_forget: n.flag("input_forget", false)? })),
    ("RNN", |n| recurrent(n, Cell::Rnn)),
];
