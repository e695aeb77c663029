//! A product of few rows with weights, together with the small operators around it.

use std::ops::Range;

use super::{BlockDot, FusedBlockDot, FusedDot, FusedReduce, Rule};
use crate::{DType, Expr, Op, Result, Shape, ensure};

operator! {
    /// (a [M, K], weights…, the prologue's further inputs…, extras…): epilogue(prologue(a) × weights), row-major.
    ///
    /// With few rows the launches of a layer's small kernels take as long as its products, so a GPU makes them one.
    /// [`parts`](Self::parts) says what it means.
    struct Projection = "projection", Contraction {
        /// A body that reduces the last axis, as that of a [`FusedReduce`] does. Its input 0 is a.
        prologue: Expr = Expr::identity(DType::F32),
        /// How many inputs that body has, or 0 if it does not apply.
        prologue_inputs: usize = 0,
        /// 0 for plain weights. Otherwise they are the codes, scales and zeros of a [`BlockDot`] with this block.
        block: usize = 0,
        /// Whether there is a second set of weights, for a gate.
        gated: bool = false,
        /// Its inputs are the product, the gate's product if there is one, and the extras.
        epilogue: Expr = Expr::identity(DType::F32),
    }
}

/// One operator of a [`Projection`].
pub struct ProjectionPart {
    /// The operator.
    pub op: Op,
    /// Positions in a list of the projection's inputs, followed by the results of the parts.
    pub inputs: Vec<usize>,
}

impl Projection {
    /// How many products there are.
    pub fn products(&self) -> usize {
        1 + usize::from(self.gated)
    }

    /// The inputs that are the weights of `product`.
    pub fn weights(&self, product: usize) -> Range<usize> {
        let each = if self.block > 0 { 3 } else { 1 };
        1 + product * each..1 + (product + 1) * each
    }

    /// The prologue's inputs after a. The extras follow them.
    pub fn further_inputs(&self) -> Range<usize> {
        let first = self.weights(self.products()).start;
        first..first.saturating_add(self.prologue_inputs.saturating_sub(1))
    }

    /// The plainer operators that compute the same from inputs of `dtypes`, in order. The last gives the result.
    pub fn parts(&self, dtypes: &[DType]) -> Vec<ProjectionPart> {
        let mut parts = Vec::new();
        let mut push = |op: Op, inputs: Vec<usize>| {
            parts.push(ProjectionPart { op, inputs });
            dtypes.len() + parts.len() - 1
        };
        let mut left = 0;
        if self.prologue_inputs > 0 {
            let op = FusedReduce {
                axes: vec![1],
                body: self.prologue.clone(),
                collapse: false,
                order: vec![0, 1],
            };
            left = push(op.into(), [0].into_iter().chain(self.further_inputs()).collect());
        }
        let factors = |product: usize| Vec::from_iter([left].into_iter().chain(self.weights(product)));
        let product = |epilogue: Expr| match self.block {
            0 => Op::from(FusedDot { epilogue }),
            block => FusedBlockDot { product: BlockDot { block, rounds_left: false }, epilogue }.into(),
        };
        let factor_type = if self.prologue_inputs > 0 { self.prologue.dtype() } else { dtypes[0] };
        let gate = self.gated.then(|| push(product(Expr::identity(factor_type)), factors(1)));
        let extras = gate.into_iter().chain(self.further_inputs().end..dtypes.len());
        push(product(self.epilogue.clone()), factors(0).into_iter().chain(extras).collect());
        parts
    }
}

impl Rule for Projection {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let needed = self.further_inputs().end;
        ensure!(inputs.len() >= needed, "takes {needed} inputs or more, not {}", inputs.len());
        ensure!(inputs.iter().all(|input| input.rank() == 2), "needs inputs of rank 2");
        let mut values = inputs.to_vec();
        for part in self.parts(&Vec::from_iter(inputs.iter().map(Shape::dtype))) {
            values.push(
                part.op.infer(&Vec::from_iter(part.inputs.iter().map(|&input| values[input].clone())))?,
            );
        }
        Ok(values.swap_remove(values.len() - 1))
    }
}
