//! Checks that shape rules share.

use crate::{Dim, Result, Shape, bail, ensure, error};

/// `axis`, which counts from the end if negative, as an index below `rank`.
pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let resolved = if axis < 0 { axis + rank as i64 } else { axis };
    let in_range = usize::try_from(resolved).ok().filter(|&index| index < rank);
    in_range.ok_or_else(|| error!(Invalid, "axis {axis} is out of range for rank {rank}"))
}

/// [`resolve_axis`] for each of `axes`, which must be distinct.
pub fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut resolved = Vec::new();
    for &axis in axes {
        let index = resolve_axis(axis, rank)?;
        ensure!(!resolved.contains(&index), "axis {index} is named twice in {axes:?}");
        resolved.push(index);
    }
    Ok(resolved)
}

/// The sizes that NumPy broadcasting gives for `a` with `b`.
pub fn broadcast_dims(a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
    let rank = a.len().max(b.len());
    let at = |dims: &[Dim], axis: usize| {
        (axis + dims.len()).checked_sub(rank).map_or(Dim::ONE, |i| dims[i].clone())
    };
    let common = |axis: usize| {
        let (x, y) = (at(a, axis), at(b, axis));
        let (x_may_be_one, y_may_be_one) = (x.may_equal(&Dim::ONE), y.may_equal(&Dim::ONE));
        Ok(match () {
            () if x == y || y.is(1) => x,
            () if x.is(1) => y,
            () if !(x_may_be_one || y_may_be_one || x.may_equal(&y)) => {
                bail!(Invalid, "sizes {a:?} and {b:?} cannot be broadcast together")
            }
            () if y.as_const().is_some() || (x_may_be_one && !y_may_be_one) => y,
            () if !x_may_be_one => x,
            () => x.broadcast_with(&y),
        })
    };
    (0..rank).map(common).collect()
}

/// The inputs, which must number `N`.
pub(super) fn exactly<const N: usize>(inputs: &[Shape]) -> Result<&[Shape; N]> {
    inputs.try_into().map_err(|_| error!(Invalid, "takes {N} inputs, not {}", inputs.len()))
}

pub(super) fn same_type(inputs: &[Shape]) -> Result<()> {
    match inputs.windows(2).find(|pair| pair[0].dtype() != pair[1].dtype()) {
        Some(pair) => bail!(Invalid, "input types differ: {} and {}", pair[0].dtype(), pair[1].dtype()),
        None => Ok(()),
    }
}

pub(super) fn have_dims(inputs: &[Shape], dims: &[Dim]) -> Result<()> {
    match inputs.iter().find(|input| !input.may_have_dims(dims)) {
        Some(input) => bail!(Invalid, "input sizes differ: {dims:?} and {:?}", input.dims()),
        None => Ok(()),
    }
}

pub(super) fn is_permutation(order: &[usize], rank: usize) -> Result<()> {
    let complete = order.len() == rank && (0..rank).all(|axis| order.contains(&axis));
    ensure!(complete, "{order:?} is not a permutation of {rank} axes");
    Ok(())
}
