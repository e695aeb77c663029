//! Recurrent layers.

use super::Rule;
use super::rules::exactly;
use crate::{DType, Dim, Expr, Node, Result, Shape, bail, ensure};

operator! {
    /// RNN, GRU and LSTM over a whole sequence, in one direction or two.
    ///
    /// The inputs are, for T steps, B sequences, D directions, G gates and H units:
    ///
    /// 1. each step's projected input [T, B, D, G, H];
    /// 2. the recurrent weights [D, G, H, H], whose last axis is summed over;
    /// 3. further weights of each unit [D, 3, H], such as biases or peepholes;
    /// 4. the initial states [S, D, B, H]: the hidden one, and with `cell` that too;
    /// 5. the length of each sequence [B]. Past it, a sequence keeps its states and shows zeros.
    ///
    /// It gives a tuple: every step's hidden state [T, B, D, H], and the last states. Each expression computes one
    /// unit of one step from its [`CellInput`]s, in the arithmetic type, which the states keep between steps.
    struct Recurrent = "recurrent", Scan {
        /// For each direction, whether it starts at the end.
        reverse: Vec<bool> = Vec::new(),
        /// For each direction, the next hidden state. It sees the next cell state, not the last.
        hidden: Vec<Expr> = Vec::new(),
        /// For each direction the next cell state, or none if there is no such state.
        cell: Vec<Expr> = Vec::new(),
        /// For each direction, what the last gate's weights multiply in place of the hidden state; or none. It sees
        /// the other gates' sums only.
        reset: Vec<Expr> = Vec::new(),
    }
}

/// A value that the expressions of [`Recurrent`] may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellInput {
    /// The projected input of this gate.
    Projected(usize),
    /// The product of this gate's recurrent weights and the hidden state.
    Recalled(usize),
    /// The hidden state.
    Hidden,
    /// The cell state.
    Cell,
    /// This one of the unit's further weights.
    Further(usize),
}

impl CellInput {
    /// All of them, each at its index among an expression's inputs.
    pub const ALL: [Self; 13] = {
        use CellInput::*;
        let [a, b, c, d] = [Projected(0), Projected(1), Projected(2), Projected(3)];
        [
            a,
            b,
            c,
            d,
            Recalled(0),
            Recalled(1),
            Recalled(2),
            Recalled(3),
            Hidden,
            Cell,
            Further(0),
            Further(1),
            Further(2),
        ]
    };
}

impl Recurrent {
    /// The most gates that a layer may have.
    pub const MOST_GATES: usize = 4;

    /// Whether `expr` computes in `dtype`, from the inputs that there are and the first `recalled` gates' sums.
    fn accepts(&self, expr: &Expr, dtype: DType, gates: usize, recalled: usize) -> bool {
        let is_sound = |&(node, own): &(Node, DType)| match node {
            Node::Input(index) if own == dtype => match CellInput::ALL.get(index) {
                Some(&CellInput::Projected(gate)) => gate < gates,
                Some(&CellInput::Recalled(gate)) => gate < recalled,
                Some(CellInput::Cell) => !self.cell.is_empty(),
                other => other.is_some(),
            },
            Node::Input(_) | Node::Reduce(..) => false,
            _ => true,
        };
        expr.dtype() == dtype && expr.nodes().iter().all(is_sound)
    }
}

impl Rule for Recurrent {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [projected, weights, further, initial, lengths] = exactly(inputs)?;
        let [steps, batch, directions, gates, units] = projected.dims() else {
            bail!(Invalid, "the projected input needs rank 5, not {:?}", projected.dims())
        };
        let dtype = projected.dtype();
        let is_typed = dtype.is_float() && inputs[..4].iter().all(|input| input.dtype() == dtype);
        ensure!(is_typed && lengths.dtype().is_integer(), "needs floats of one type, and integer lengths");

        let states = Dim::from(1 + usize::from(!self.cell.is_empty()));
        let expected = [
            ("recurrent weights", weights, vec![directions, gates, units, units]),
            ("further weights", further, vec![directions, &Dim::from(3), units]),
            ("initial states", initial, vec![&states, directions, batch, units]),
            ("sequence lengths", lengths, vec![batch]),
        ]
        .map(|(name, given, dims)| (name, given, Vec::from_iter(dims.into_iter().cloned())));
        for (name, given, dims) in &expected {
            ensure!(given.may_have_dims(dims), "the {name} need sizes {dims:?}, not {:?}", given.dims());
        }

        let count = self.reverse.len();
        let gates = gates.as_usize().filter(|gates| (1..=Self::MOST_GATES).contains(gates)).unwrap_or(0);
        let is_counted = directions.is(count as i64)
            && self.hidden.len() == count
            && [&self.cell, &self.reset].iter().all(|exprs| [0, count].contains(&exprs.len()));
        let accepts = |exprs: &[Expr], recalled| {
            exprs.iter().all(|expr| self.accepts(expr, dtype.arithmetic(), gates, recalled))
        };
        let is_sound = gates > 0
            && accepts(&self.hidden, gates)
            && accepts(&self.cell, gates)
            && accepts(&self.reset, gates - 1);
        ensure!(
            is_counted && is_sound,
            "its expressions do not fit {directions} directions of {gates} gates"
        );
        Ok(Shape::tuple(vec![
            Shape::new(dtype, [steps, batch, directions, units]),
            Shape::new(dtype, [&states, directions, batch, units]),
        ]))
    }
}
