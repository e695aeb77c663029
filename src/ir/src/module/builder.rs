//! Adding instructions, with the broadcasts and conversions that operators leave to their callers.

use crate::op::{Cast, Multibroadcast, Reduce, Reshape, Transpose, broadcast_dims};
use crate::{Binary, DType, Dim, InsId, Module, Op, Reduction, Result, Scalar, Shape, Tensor};

/// Something that instructions can be added to: a [`Module`] being built, or a [`Rewriter`](crate::Rewriter).
pub trait Builder {
    /// The module as it stands.
    fn module(&self) -> &Module;

    /// Adds an instruction and infers its shape. Literals and parameters go to the front of the module.
    fn add_op(&mut self, op: Op, inputs: &[InsId]) -> Result<InsId>;

    /// [`add_op`](Self::add_op) for any operator type.
    fn add(&mut self, op: impl Into<Op>, inputs: &[InsId]) -> Result<InsId> {
        self.add_op(op.into(), inputs)
    }

    /// The shape of `id`.
    fn shape_of(&self, id: InsId) -> Shape {
        self.module()[id].shape.clone()
    }

    /// The element type of `id`.
    fn dtype_of(&self, id: InsId) -> DType {
        self.module()[id].shape.dtype()
    }

    /// The sizes of `id`.
    fn dims_of(&self, id: InsId) -> Vec<Dim> {
        self.module()[id].shape.dims().to_vec()
    }

    /// The rank of `id`.
    fn rank_of(&self, id: InsId) -> usize {
        self.module()[id].shape.rank()
    }

    /// Adds a literal.
    fn literal(&mut self, tensor: Tensor) -> Result<InsId> {
        self.add_op(Op::Literal(tensor.into()), &[])
    }

    /// A literal of rank 0.
    fn scalar(&mut self, dtype: DType, value: impl Into<Scalar>) -> Result<InsId> {
        self.literal(Tensor::scalar(dtype, value)?)
    }

    /// `value` with the type and sizes of `x`.
    fn filled_like(&mut self, x: InsId, value: impl Into<Scalar>) -> Result<InsId> {
        let scalar = self.scalar(self.dtype_of(x), value)?;
        self.broadcast(scalar, &self.dims_of(x))
    }

    /// `x` broadcast to `dims` by NumPy's rule.
    fn broadcast(&mut self, x: InsId, dims: &[Dim]) -> Result<InsId> {
        if self.shape_of(x).dims() == dims { Ok(x) } else { self.add(Multibroadcast::to(dims), &[x]) }
    }

    /// `op` on `inputs` broadcast to their common sizes.
    fn elementwise(&mut self, op: impl Into<Op>, inputs: &[InsId]) -> Result<InsId> {
        let dims =
            inputs.iter().try_fold(Vec::new(), |dims, &x| broadcast_dims(&dims, self.shape_of(x).dims()))?;
        let inputs = inputs.iter().map(|&x| self.broadcast(x, &dims)).collect::<Result<Vec<_>>>()?;
        self.add(op, &inputs)
    }

    /// `op` on `x` and a constant.
    fn with_constant(&mut self, op: Binary, x: InsId, constant: impl Into<Scalar>) -> Result<InsId> {
        let constant = self.filled_like(x, constant)?;
        self.add(op, &[x, constant])
    }

    /// `x` as `dtype`, by ONNX's rules.
    fn cast(&mut self, x: InsId, dtype: DType) -> Result<InsId> {
        if self.dtype_of(x) == dtype { Ok(x) } else { self.add(Cast { target_type: dtype }, &[x]) }
    }

    /// `x` with sizes `dims`, in the same row-major order.
    fn reshape(&mut self, x: InsId, dims: &[Dim]) -> Result<InsId> {
        if self.shape_of(x).dims() == dims { Ok(x) } else { self.add(Reshape { dims: dims.to_vec() }, &[x]) }
    }

    /// `x` with axis `permutation[i]` as axis `i`.
    fn transpose(&mut self, x: InsId, permutation: &[usize]) -> Result<InsId> {
        if permutation.iter().copied().eq(0..self.rank_of(x)) {
            return Ok(x);
        }
        self.add(Transpose { permutation: permutation.to_vec() }, &[x])
    }

    /// `x`, of rank 2 or more, with its last two axes swapped.
    fn transpose_matrices(&mut self, x: InsId) -> Result<InsId> {
        let rank = self.rank_of(x);
        crate::ensure!(rank >= 2, "a matrix needs two axes, not {rank}");
        self.transpose(x, &Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2])))
    }

    /// `x` with `axes` reduced to length 1. No axes leave it as it is.
    fn reduce(&mut self, kind: Reduction, x: InsId, axes: &[usize]) -> Result<InsId> {
        if axes.is_empty() {
            return Ok(x);
        }
        self.add(Reduce { kind, axes: axes.iter().map(|&axis| axis as i64).collect() }, &[x])
    }
}
