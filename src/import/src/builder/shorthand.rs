//! Short forms that keep decompositions readable. Operands are broadcast, and numbers take the other's type.

use migraphx_ir::op::{Concat, Gather, GetTupleElem, Iota, Pad, PadMode, Slice, Unsqueeze, Where};
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Op, Reduction, Result, Shape, Tensor, Unary, error};

use super::frontend::Frontend;

/// A value, or a number or size that can become one.
#[derive(Clone)]
pub enum Operand {
    Value(InsId),
    Number(f64),
    Size(Dim),
}

impl From<InsId> for Operand {
    fn from(id: InsId) -> Self {
        Self::Value(id)
    }
}

impl From<f64> for Operand {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl From<&Dim> for Operand {
    fn from(size: &Dim) -> Self {
        Self::Size(size.clone())
    }
}

impl From<Dim> for Operand {
    fn from(size: Dim) -> Self {
        Self::Size(size)
    }
}

/// Defines binary shorthands, whose result is a bool where they are marked `test`.
macro_rules! binary_forms {
    ($($name:ident = $op:ident $($test:ident)?),+) => {$(
        fn $name(&mut self, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<InsId> {
            let result = self.apply(Binary::$op, a.into(), b.into());
            $(let result = result.and_then(|$test| self.cast($test, DType::Bool));)?
            result
        }
    )+};
}

/// The operations that decompositions are written in.
pub trait Shorthand: Frontend {
    /// Both operands as instructions. A number or a size takes the type of the other.
    fn pair(&mut self, a: Operand, b: Operand) -> Result<[InsId; 2]> {
        let typed = [&a, &b]
            .into_iter()
            .find_map(|operand| if let Operand::Value(id) = operand { Some(*id) } else { None });
        let dtype = typed.map_or(DType::F32, |id| self.dtype_of(id));
        let mut value = |operand| match operand {
            Operand::Value(id) => Ok(id),
            Operand::Number(number) => self.scalar(dtype, number),
            Operand::Size(size) => self.size_value(size, dtype),
        };
        Ok([value(a)?, value(b)?])
    }

    fn apply(&mut self, op: Binary, a: Operand, b: Operand) -> Result<InsId> {
        let operands = self.pair(a, b)?;
        self.elementwise(op, &operands)
    }

    binary_forms!(
        plus = Add,
        sub = Sub,
        mul = Mul,
        div = Div,
        pow = Pow,
        modulo = Mod,
        maximum = Max,
        minimum = Min
    );
    binary_forms!(less = Less test, greater = Greater test, equal = Equal test, and = LogicalAnd, or = LogicalOr);

    /// `x` after each of `functions` in turn.
    fn map(&mut self, x: InsId, functions: &[Unary]) -> Result<InsId> {
        functions.iter().try_fold(x, |y, &function| self.add(function, &[y]))
    }

    /// x·scale + shift.
    fn affine(&mut self, x: InsId, scale: impl Into<Operand>, shift: impl Into<Operand>) -> Result<InsId> {
        let scaled = self.mul(x, scale)?;
        self.plus(scaled, shift)
    }

    fn clamp(&mut self, x: InsId, low: impl Into<Operand>, high: impl Into<Operand>) -> Result<InsId> {
        let raised = self.maximum(x, low)?;
        self.minimum(raised, high)
    }

    fn where_(&mut self, condition: InsId, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<InsId> {
        let [a, b] = self.pair(a.into(), b.into())?;
        self.elementwise(Where, &[condition, a, b])
    }

    /// The members of the tuple that `op` gives.
    fn members<const N: usize>(&mut self, op: impl Into<Op>, inputs: &[InsId]) -> Result<[InsId; N]> {
        let tuple = self.add(op, inputs)?;
        let mut members = [tuple; N];
        for (index, member) in members.iter_mut().enumerate() {
            *member = self.add(GetTupleElem { index }, &[tuple])?;
        }
        Ok(members)
    }

    /// `x` in the type that its arithmetic is done in.
    fn widen(&mut self, x: InsId) -> Result<InsId> {
        self.cast(x, self.dtype_of(x).arithmetic())
    }

    fn full(&mut self, dtype: DType, dims: &[Dim], value: f64) -> Result<InsId> {
        let scalar = self.scalar(dtype, value)?;
        self.broadcast(scalar, dims)
    }

    /// A constant vector.
    fn vector(&mut self, dtype: DType, values: impl IntoIterator<Item = f64>) -> Result<InsId> {
        let values: Vec<f64> = values.into_iter().collect();
        self.literal(Tensor::from_scalars(
            Shape::of(dtype, &[values.len()]),
            values.into_iter().map(Into::into),
        )?)
    }

    /// 0, 1, 2, … as `dtype`, followed by `trailing` axes of length 1.
    fn iota(&mut self, dtype: DType, len: &Dim, trailing: usize) -> Result<InsId> {
        let counts = self.add(Iota { len: len.clone() }, &[])?;
        let counts = self.cast(counts, dtype)?;
        self.unsqueeze_trailing(counts, trailing)
    }

    /// `x` with `count` more axes of length 1 at its end.
    fn unsqueeze_trailing(&mut self, x: InsId, count: usize) -> Result<InsId> {
        self.reshape(x, &[self.dims_of(x), vec![Dim::ONE; count]].concat())
    }

    fn unsqueeze(&mut self, x: InsId, axis: i64) -> Result<InsId> {
        self.add(Unsqueeze::at([axis]), &[x])
    }

    /// `x` with sizes given as references.
    fn shaped(&mut self, x: InsId, dims: &[&Dim]) -> Result<InsId> {
        self.reshape(x, &Vec::from_iter(dims.iter().map(|&dim| dim.clone())))
    }

    fn flatten(&mut self, x: InsId) -> Result<InsId> {
        self.reshape(x, &[self.shape_of(x).elements()])
    }

    /// The sizes of `x`, which `what` names and which must have rank `N`.
    fn dims<const N: usize>(&self, x: InsId, what: &str) -> Result<[Dim; N]> {
        self.dims_of(x)
            .try_into()
            .map_err(|dims| error!(Invalid, "{what} must have rank {N}, not sizes {dims:?}"))
    }

    fn slice(&mut self, x: InsId, axis: usize, start: impl Into<Dim>, end: impl Into<Dim>) -> Result<InsId> {
        self.add(Slice::of_axis(axis, start, end), &[x])
    }

    /// Element `index` of `axis`, without that axis.
    fn select(&mut self, x: InsId, axis: usize, index: impl Into<Dim>) -> Result<InsId> {
        let index = self.size_value(index, DType::I64)?;
        self.gather(x, axis, index)
    }

    /// `x` split into `N` equal parts along `axis`.
    fn chunk<const N: usize>(&mut self, x: InsId, axis: usize) -> Result<[InsId; N]> {
        let len = self.dims_of(x).get(axis).cloned().unwrap_or(Dim::ZERO);
        let (part, mut parts) = (len.div_floor(&N.into()), [x; N]);
        migraphx_ir::ensure!(len.may_equal(&(&part * N)), "a length of {len} does not divide into {N} parts");
        for (index, slot) in parts.iter_mut().enumerate() {
            *slot = self.slice(x, axis, &part * index, &part * (index + 1))?;
        }
        Ok(parts)
    }

    fn gather(&mut self, x: InsId, axis: usize, indices: InsId) -> Result<InsId> {
        self.add(Gather { axis: axis as i64 }, &[x, indices])
    }

    fn concat(&mut self, pieces: &[InsId], axis: usize) -> Result<InsId> {
        self.add(Concat { axis: axis as i64 }, pieces)
    }

    /// `pieces` along a new `axis`.
    fn stack(&mut self, pieces: &[InsId], axis: usize) -> Result<InsId> {
        let pieces =
            pieces.iter().map(|&piece| self.unsqueeze(piece, axis as i64)).collect::<Result<Vec<_>>>()?;
        self.concat(&pieces, axis)
    }

    /// `x` padded with `value` on one axis. Negative amounts crop.
    fn pad_axis(&mut self, x: InsId, axis: usize, [begin, end]: [Dim; 2], value: f32) -> Result<InsId> {
        let rank = self.rank_of(x);
        let mut pads = vec![Dim::ZERO; 2 * rank];
        migraphx_ir::ensure!(axis < rank, "there is no axis {axis} in {:?}", self.dims_of(x));
        match (begin.bounds().1 <= 0, end.bounds().1 <= 0) {
            (true, true) => self.slice(x, axis, -&begin, &self.dims_of(x)[axis] + end),
            _ => {
                (pads[axis], pads[rank + axis]) = (begin, end);
                self.add(Pad { mode: PadMode::Constant, pads, value }, &[x])
            }
        }
    }

    /// `x` with axis `from` moved to be axis `to`.
    fn move_axis(&mut self, x: InsId, from: usize, to: usize) -> Result<InsId> {
        let mut order = Vec::from_iter((0..self.rank_of(x)).filter(|&axis| axis != from));
        order.insert(to.min(order.len()), from);
        self.transpose(x, &order)
    }

    /// `layer` applied to `x` with its channels, which are last if `channels_last`, moved second.
    fn channels_first(
        &mut self,
        x: InsId,
        channels_last: bool,
        layer: impl FnOnce(&mut Self, InsId) -> Result<InsId>,
    ) -> Result<InsId> {
        migraphx_ir::ensure!(self.rank_of(x) >= 2, "the input needs a channel axis");
        let channels = if channels_last { self.rank_of(x) - 1 } else { 1 };
        let y = self.move_axis(x, channels, 1).and_then(|x| layer(self, x))?;
        self.move_axis(y, 1, channels)
    }

    /// `x` reduced over `axes`, which are then dropped.
    fn reduce_squeezed(&mut self, kind: Reduction, x: InsId, axes: &[usize]) -> Result<InsId> {
        let reduced = self.reduce(kind, x, axes)?;
        let kept = self.dims_of(x).into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        self.reshape(reduced, &Vec::from_iter(kept.map(|(_, dim)| dim)))
    }

    /// Whether each position on a new `axis` of length `depth` is the one that the int64 `indices` name.
    fn one_hot_mask(&mut self, indices: InsId, axis: usize, depth: &Dim) -> Result<InsId> {
        let spread = self.unsqueeze(indices, axis as i64)?;
        let positions = self.iota(DType::I64, depth, self.rank_of(indices) - axis)?;
        self.equal(spread, positions)
    }

    /// Two stacks of matrices, with all axes but the last two broadcast together.
    fn broadcast_batches(&mut self, a: InsId, b: InsId) -> Result<[InsId; 2]> {
        let (a_dims, b_dims) = (self.dims_of(a), self.dims_of(b));
        let (Some((a_batch, a_matrix)), Some((b_batch, b_matrix))) =
            (a_dims.split_last_chunk::<2>(), b_dims.split_last_chunk::<2>())
        else {
            migraphx_ir::bail!(Invalid, "needs inputs of rank 2 or more");
        };
        let batch = migraphx_ir::op::broadcast_dims(a_batch, b_batch)?;
        Ok([
            self.broadcast(a, &[&batch[..], a_matrix].concat())?,
            self.broadcast(b, &[&batch[..], b_matrix].concat())?,
        ])
    }

    /// NumPy's `matmul`: vectors become matrices for the product, and batch axes are broadcast.
    fn matmul(&mut self, mut a: InsId, mut b: InsId) -> Result<InsId> {
        migraphx_ir::ensure!(
            self.rank_of(a) > 0 && self.rank_of(b) > 0,
            "scalars cannot be multiplied as matrices"
        );
        let mut added = Vec::new();
        if self.rank_of(a) == 1 {
            a = self.unsqueeze(a, 0)?;
            added.push(-2);
        }
        if self.rank_of(b) == 1 {
            b = self.unsqueeze(b, 1)?;
            added.push(-1);
        }
        let factors = self.broadcast_batches(a, b)?;
        let product = self.add(migraphx_ir::op::Dot, &factors)?;
        if added.is_empty() {
            Ok(product)
        } else {
            self.add(migraphx_ir::op::Squeeze { axes: added }, &[product])
        }
    }

    /// a × bᵀ.
    fn matmul_transposed(&mut self, a: InsId, b: InsId) -> Result<InsId> {
        let b = self.transpose_matrices(b)?;
        self.matmul(a, b)
    }
}

impl<T: Frontend + Builder> Shorthand for T {}
