//! Keeps the padding out of the operators that work along it. It may hold anything, NaN included.

use migraphx_ir::op::{AttentionInputs, FusedReduce, Pointwise, Unsqueeze};
use migraphx_ir::{
    Binary, Builder, DType, Dim, Expr, InsId, Node, NodeId, Op, Reduction, Result, Scalar, ensure,
};

use super::Padder;

/// The value that a reduction of `dtype` ignores.
fn neutral(kind: Reduction, dtype: DType) -> Scalar {
    // A constant saturates to its type.
    match kind {
        Reduction::Sum | Reduction::Mean => 0.into(),
        Reduction::Prod => 1.into(),
        Reduction::Max if dtype == DType::Bool => 0.into(),
        Reduction::Max => f64::NEG_INFINITY.into(),
        Reduction::Min => f64::INFINITY.into(),
    }
}

/// `value` where all the inputs at `masks` are true, and `otherwise` elsewhere.
fn select(body: &mut Expr, masks: std::ops::Range<usize>, value: NodeId, otherwise: Scalar) -> NodeId {
    let otherwise = body.constant(otherwise, body.dtype_of(value));
    masks.fold(value, |value, mask| {
        let mask = body.input(mask, DType::Bool);
        body.select(mask, value, otherwise)
    })
}

/// `body`, with reductions that skip the elements at which one of the inputs at `masks` is false.
fn masked_body(body: &Expr, masks: std::ops::Range<usize>) -> Expr {
    Expr::build(|masked| {
        let mut new = Vec::new();
        for &(node, dtype) in body.nodes() {
            let Node::Reduce(kind, operand) = node else {
                new.push(masked.push(node.map_operands(&new), dtype));
                continue;
            };
            let kept = select(masked, masks.clone(), new[operand], neutral(kind, dtype));
            new.push(if kind == Reduction::Mean {
                let one = masked.constant(1, dtype);
                let ones = select(masked, masks.clone(), one, 0.into());
                let [sum, count] = [kept, ones].map(|terms| masked.reduce(Reduction::Sum, terms));
                masked.binary(Binary::Div, sum, count)
            } else {
                masked.reduce(kind, kept)
            });
        }
        new[new.len() - 1]
    })
}

impl Padder {
    /// For each of `axes` along which `like` is padded, a tensor of its sizes that is false in that padding.
    fn masks(&mut self, like: InsId, axes: impl IntoIterator<Item = usize>) -> Result<Vec<InsId>> {
        let (dims, mut masks) = (self.dims_of(like), Vec::new());
        for axis in axes {
            if self.length.plain_axis(&dims[axis])?.is_some() {
                let others = (0..dims.len() as i64).filter(|&other| other != axis as i64);
                let placed = self.add(Unsqueeze::at(others), &[self.mask])?;
                masks.push(self.broadcast(placed, &dims)?);
            }
        }
        Ok(masks)
    }

    fn mask_reductions(&mut self, op: &mut FusedReduce, inputs: &mut Vec<InsId>) -> Result<()> {
        let masks = self.masks(inputs[0], op.axes.iter().copied())?;
        if masks.is_empty() {
            return Ok(());
        }
        // Floats of 8 bits may lack infinities, and a mean of integers has a wider sum than its type.
        let suits = |&(node, dtype): &(Node, DType)| match node {
            Node::Reduce(..) if dtype.is_float() => dtype.size() > 1,
            Node::Reduce(kind, _) => kind != Reduction::Mean,
            _ => true,
        };
        ensure!(op.body.nodes().iter().all(suits), "it has a reduction that cannot be masked");
        op.body = masked_body(&op.body, inputs.len()..inputs.len() + masks.len());
        inputs.extend(masks);
        Ok(())
    }

    fn limit_keys(&mut self, inputs: &mut Vec<InsId>) -> Result<()> {
        let (queries, keys) = (self.dims_of(inputs[0]), self.dims_of(inputs[1]));
        if self.length.plain_axis(&keys[2])?.is_some() {
            let given = AttentionInputs::of(inputs.iter().map(|&input| self.dtype_of(input)));
            ensure!(given.lengths.is_none(), "it has lengths already");
            let heads = [queries[0].clone(), queries[1].clone(), Dim::ONE, Dim::ONE];
            inputs.push(self.broadcast(self.true_length, &heads)?);
        }
        Ok(())
    }

    /// `indices` with 0 in their padding, where anything else might be reported as out of range.
    fn masked_indices(&mut self, indices: InsId) -> Result<InsId> {
        if matches!(self.module[indices].op, Op::Parameter(_)) {
            return Ok(indices);
        }
        let (shape, masks) = (self.shape_of(indices), self.masks(indices, 0..self.rank_of(indices))?);
        if masks.is_empty() {
            return Ok(indices);
        }
        let body = Expr::build(|body| {
            let index = body.input(0, shape.dtype());
            select(body, 1..1 + masks.len(), index, 0.into())
        });
        self.add(Pointwise { body, order: (0..shape.rank()).collect() }, &[&[indices], &masks[..]].concat())
    }

    /// Changes `op` and its `inputs` so that it ignores their padding, if it is of a kind that can.
    pub(super) fn add_masks(&mut self, op: &mut Op, inputs: &mut Vec<InsId>) -> Result<()> {
        match op {
            Op::FusedReduce(op) => self.mask_reductions(op, inputs)?,
            Op::Attention(_) => self.limit_keys(inputs)?,
            Op::Gather(_) | Op::GatherElements(_) => inputs[1] = self.masked_indices(inputs[1])?,
            _ => {}
        }
        Ok(())
    }
}
