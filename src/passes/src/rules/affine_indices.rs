//! Drops gathers whose indices are computed from positions, and select every element in order.
//!
//! Exporters write `mask[arange(batch), arange(length)]` so. With symbolic sizes the indices do not fold to constants.

use migraphx_ir::op::resolve_axis;
use migraphx_ir::{Binary, Builder, DType, Dim, InsId, Op, Rewriter, Scalar};

use crate::driver::{Rule, rules};
use crate::matching::host_literal;

pub(crate) const RULES: &[Rule] = rules![gather_of_positions: Gather, gather_nd_of_positions: Gather];

/// How far back the computation of indices is followed.
const DEPTH: usize = 10;

/// Indices that are `offset` plus each coordinate times its axis's slope. An axis of length 1 has a slope of 0.
#[derive(PartialEq)]
struct Affine {
    offset: Dim,
    slopes: Vec<Dim>,
}

/// The axes whose length is not always 1, with their lengths.
fn long_axes(dims: &[Dim]) -> (Vec<usize>, Vec<&Dim>) {
    dims.iter().enumerate().filter(|(_, len)| !len.is(1)).unzip()
}

impl Affine {
    /// With these `slopes` along the [`long_axes`] of `dims`, and 0 for any that are missing.
    fn new(offset: Dim, dims: &[Dim], slopes: impl IntoIterator<Item = Dim>) -> Self {
        let mut affine = Self { offset, slopes: vec![Dim::ZERO; dims.len()] };
        for (axis, slope) in long_axes(dims).0.into_iter().zip(slopes) {
            affine.slopes[axis] = slope;
        }
        affine
    }

    fn is_uniform(&self) -> bool {
        self.slopes.iter().all(|slope| slope.is(0))
    }

    fn of_literal(rw: &Rewriter, id: InsId) -> Option<Self> {
        let dims = rw[id].shape.dims();
        let literal = host_literal(rw, id).filter(|_| long_axes(dims).0.len() <= 1)?;
        let mut values = literal.scalars().ok()?.map(Scalar::to_i128);
        let first = values.next()?;
        let counts_up = values.zip(first + 1..).all(|(value, next)| value == next);
        counts_up.then(|| Self::new((first as i64).into(), dims, [Dim::ONE]))
    }

    /// The affine form of `id`, following at most `depth` instructions. `None` if one of them could fail at run time
    /// on its sizes, since dropping the gather would drop that error.
    fn of(rw: &Rewriter, id: InsId, depth: usize) -> Option<Self> {
        let dims = rw[id].shape.dims();
        let input = |position: usize| {
            let input = rw[id].inputs[position];
            Some((Self::of(rw, input, depth.checked_sub(1)?)?, rw[input].shape.dims()))
        };
        match &rw[id].op {
            _ if rw.dtype_of(id) != DType::I64 => None,
            Op::Literal(_) => Self::of_literal(rw, id),
            Op::Iota(_) => Some(Self::new(Dim::ZERO, dims, [Dim::ONE])),
            Op::DimensionValues(op) if op.values.len() == 1 => {
                Some(Self::new(op.values[0].clone(), dims, []))
            }
            Op::Reshape(_) => {
                let (x, before) = input(0)?;
                let (axes, lens) = long_axes(before);
                let slopes = axes.into_iter().map(|axis| x.slopes[axis].clone());
                (lens == long_axes(dims).1).then(|| Self::new(x.offset.clone(), dims, slopes))
            }
            Op::Multibroadcast(_) => {
                let (x, before) = input(0)?;
                let added = dims.len() - before.len();
                let repeats = before.iter().zip(&dims[added..]).all(|(from, to)| from.is(1) || from == to);
                repeats.then(|| Self { slopes: [vec![Dim::ZERO; added], x.slopes].concat(), ..x })
            }
            Op::Binary(op @ (Binary::Add | Binary::Mul)) => {
                let ((a, a_dims), (b, b_dims)) = (input(0)?, input(1)?);
                let pairs = a.slopes.iter().zip(&b.slopes);
                match op {
                    _ if a_dims != b_dims => None,
                    Binary::Add => Some(Self {
                        offset: &a.offset + &b.offset,
                        slopes: pairs.map(|(x, y)| x + y).collect(),
                    }),
                    _ if a.is_uniform() || b.is_uniform() => {
                        let slopes = pairs.map(|(x, y)| x * &b.offset + y * &a.offset).collect();
                        Some(Self { offset: &a.offset * &b.offset, slopes })
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

/// gather(x, [0, 1, … to the end of the axis]) => reshape(x)
fn gather_of_positions(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (Op::Gather(gather), &[data, indices]) = (&rw[root].op, rw[root].inputs.as_slice()) else {
        return None;
    };
    let (axis, dims) = (resolve_axis(gather.axis, rw.rank_of(data)).ok()?, rw[indices].shape.dims());
    let strides = long_axes(dims).0.into_iter().map(|axis| Dim::product(&dims[axis + 1..]));
    if Dim::product(dims) != rw[data].shape.dims()[axis]
        || Affine::of(rw, indices, DEPTH)? != Affine::new(Dim::ZERO, dims, strides)
    {
        return None;
    }
    rw.reshape(data, &rw.dims_of(root)).ok()
}

/// gathernd(x, concat(the coordinates along each axis)) => reshape(x)
fn gather_nd_of_positions(rw: &mut Rewriter, root: InsId) -> Option<InsId> {
    let (Op::GatherNd(gather), &[data, indices]) = (&rw[root].op, rw[root].inputs.as_slice()) else {
        return None;
    };
    let (Op::Concat(concat), parts) = (&rw[indices].op, &rw[indices].inputs) else { return None };
    let (dims, indexed) = (rw[parts[0]].shape.dims(), rw[data].shape.dims().get(..parts.len())?);
    let (axes, lens) = long_axes(indexed);
    let joins_coordinates =
        resolve_axis(concat.axis, dims.len()).ok()? + 1 == dims.len() && dims.last()?.is(1);
    if gather.batch_dims != 0 || !joins_coordinates || long_axes(dims).1 != lens {
        return None;
    }
    for (position, &part) in parts.iter().enumerate() {
        let slopes = axes.iter().map(|&axis| Dim::from(usize::from(axis == position)));
        if rw[part].shape.dims() != dims
            || Affine::of(rw, part, DEPTH)? != Affine::new(Dim::ZERO, dims, slopes)
        {
            return None;
        }
    }
    rw.reshape(data, &rw.dims_of(root)).ok()
}
