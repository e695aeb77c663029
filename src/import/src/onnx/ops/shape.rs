//! Operators that change sizes and the order of axes, but not values.

use migraphx_ir::op::{Squeeze, Unsqueeze, resolve_axis};
use migraphx_ir::{Builder, Dim, MAX_RANK, bail, ensure};

use super::{Node, Outputs, Table, one};
use crate::builder::Frontend;
use crate::composite::{self, Axes};

/// Whether `size` is an open factor of the number of elements `total`.
fn is_zero_only_when_empty(size: &Dim, total: &Dim) -> bool {
    size.as_const().is_none() && size.bounds().0 >= 0 && total.div_floor(size) * size == *total
}

fn reshape(node: &mut Node) -> Outputs {
    let x = node.input(0)?;
    let (old, mut dims) = (node.dims_of(x), node.required_sizes("shape", 1)?);
    let total = Dim::product(&old);
    if !node.flag("allowzero", false)? {
        for (axis, dim) in dims.iter_mut().enumerate() {
            match old.get(axis) {
                Some(kept) if dim == kept => {}
                Some(kept) if is_zero_only_when_empty(dim, &total) => {
                    // The formula below would hide that the sizes are the input's own, which prevents fusion.
                    let copies_nothing = dim.is_positive() + 1 - kept.is_positive();
                    node.assume(
                        copies_nothing,
                        "a size of an empty tensor is 0, which would copy another size",
                        &[],
                    )?;
                }
                Some(kept) => *dim = &*dim + dim.is_equal(&Dim::ZERO) * kept,
                None if dim.is(0) => {
                    bail!(Invalid, "a 0 at axis {axis} copies a size that {old:?} does not have")
                }
                _ => {}
            }
        }
    }
    one(composite::reshape(node.graph(), x, dims))
}

fn flatten(node: &mut Node) -> Outputs {
    let x = node.input(0)?;
    let (dims, axis) = (node.dims_of(x), node.int("axis", 1)?);
    let axis = if axis == dims.len() as i64 { dims.len() } else { resolve_axis(axis, dims.len())? };
    one(node.reshape(x, &[Dim::product(&dims[..axis]), Dim::product(&dims[axis..])]))
}

fn constants(dims: &[Dim]) -> Option<Vec<i64>> {
    dims.iter().map(Dim::as_const).collect()
}

fn squeeze(node: &mut Node) -> Outputs {
    let (x, axes) = (node.input(0)?, node.sizes_from("axes", 1)?.unwrap_or_default());
    let dims = node.dims_of(x);
    if axes.is_empty() {
        let mut kept = Vec::new();
        for (axis, dim) in dims.into_iter().enumerate().filter(|(_, dim)| !dim.is(1)) {
            let stays = !dim.may_equal(&Dim::ONE) || node.importer.ranks.choose(node.proto, axis);
            let (is_one, verb) = (dim.is_equal(&Dim::ONE), if stays { "keep" } else { "drop" });
            let message = format!(
                "the rank depends on whether axis {axis} has length 1, and the model was read to {verb} it"
            );
            node.assume(if stays { Dim::ONE - is_one } else { is_one }, &message, &[])?;
            if stays {
                kept.push(dim);
            }
        }
        return one(node.reshape(x, &kept));
    }
    one(match constants(&axes) {
        Some(axes) => node.add(Squeeze { axes }, &[x]),
        None => {
            let axes = Axes::new(node.graph(), &axes, dims.len())?;
            let units =
                dims.iter().enumerate().map(|(axis, len)| axes.contains(axis) * len.is_equal(&Dim::ONE));
            let dropped = units.fold(Dim::ZERO, |count, is_unit| count + is_unit);
            node.require(
                dropped.is_equal(&axes.count().into()),
                "only axes of length 1 can be squeezed",
                &[],
            )?;
            let kept = axes.removed_from(node.graph(), &dims)?;
            node.reshape(x, &kept)
        }
    })
}

fn unsqueeze(node: &mut Node) -> Outputs {
    let (x, axes) = (node.input(0)?, node.required_sizes("axes", 1)?);
    let dims = node.dims_of(x);
    one(match constants(&axes) {
        Some(axes) => node.add(Unsqueeze::at(axes), &[x]),
        None => {
            let rank = dims.len() + axes.len();
            ensure!(rank <= MAX_RANK, "rank {rank} is above the limit of {MAX_RANK}");
            let sizes = Axes::new(node.graph(), &axes, rank)?.inserted_in(node.graph(), &dims)?;
            node.reshape(x, &sizes)
        }
    })
}

fn transpose(node: &mut Node) -> Outputs {
    let x = node.input(0)?;
    let rank = node.rank_of(x);
    let permutation = match node.ints("perm")? {
        Some(axes) => migraphx_ir::op::resolve_axes(axes, rank)?,
        None => (0..rank).rev().collect(),
    };
    one(node.transpose(x, &permutation))
}

fn expand(node: &mut Node) -> Outputs {
    let (x, dims) = (node.input(0)?, node.sizes(node.input(1)?)?);
    one(composite::expand(node.graph(), x, &dims))
}

fn tile(node: &mut Node) -> Outputs {
    let (x, mut repeats) = (node.input(0)?, node.sizes(node.input(1)?)?);
    // Before opset 6, one count goes with one axis.
    if let Some(axis) = node.optional_input(2) {
        let (axis, rank) = (node.sizes(axis)?, node.rank_of(x));
        ensure!(axis.len() == 1 && repeats.len() == 1, "tiles and axis must have one element each");
        let axis = Axes::new(node.graph(), &axis, rank)?;
        repeats = (0..rank).map(|each| axis.value_for(each, &repeats, Dim::ONE)).collect();
    }
    one(composite::tile(node.graph(), x, &repeats))
}

/// DepthToSpace, or with `to_depth` SpaceToDepth.
fn shuffle_blocks(node: &mut Node, to_depth: bool) -> Outputs {
    let (x, block) = (node.input(0)?, Dim::from(node.required_int("blocksize")?));
    let Ok([n, c, h, w]) = <[Dim; 4]>::try_from(node.dims_of(x)) else {
        bail!(Invalid, "the input must have rank 4")
    };
    ensure!(block.bounds().0 > 0, "blocksize must be positive");
    let blocks_outermost = match node.text("mode", "DCR")? {
        "DCR" => true,
        "CRD" => false,
        other => bail!(Invalid, "mode \"{other}\" is neither DCR nor CRD"),
    };
    let area = &block * &block;
    let (split, permutation, merged) = if to_depth {
        let (rows, columns) = (h.div_floor(&block), w.div_floor(&block));
        let permutation = if blocks_outermost { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
        ([&n, &c, &rows, &block, &columns, &block].map(Dim::clone), permutation, [n, c * area, rows, columns])
    } else {
        let depth = c.div_floor(&area);
        let (split, permutation) = match blocks_outermost {
            true => ([&n, &block, &block, &depth, &h, &w], [0, 3, 4, 1, 5, 2]),
            false => ([&n, &depth, &block, &block, &h, &w], [0, 1, 4, 2, 5, 3]),
        };
        (split.map(Dim::clone), permutation, [n, depth, h * &block, w * &block])
    };
    let split = node.reshape(x, &split)?;
    let moved = node.transpose(split, &permutation)?;
    one(node.reshape(moved, &merged))
}

pub(super) const TABLE: Table = &[
    ("DepthToSpace", |n| shuffle_blocks(n, false)),
    ("Expand", expand),
    ("Flatten", flatten),
    ("Identity", |n| one(n.input(0))),
    ("Reshape", reshape),
    ("SpaceToDepth", |n| shuffle_blocks(n, true)),
    ("Squeeze", squeeze),
    ("Tile", tile),
    ("Transpose", transpose),
    ("Unsqueeze", unsqueeze),
];
