//! Operators that select, concatenate and pad.

use migraphx_ir::op::{Concat, Gather, GatherElements, GatherNd, Iota, Pad, PadMode, Unsqueeze, Where};
use migraphx_ir::{Binary, Builder, DType, Dim, bail, ensure, error};

use super::{Node, Outputs, Table, one};
use crate::builder::{Frontend, Shorthand};
use crate::composite::{self, Axes, slice_axis};

fn concat(node: &mut Node) -> Outputs {
    let mut inputs = node.all_inputs()?;
    // Older exporters write an empty piece as a vector whatever the rank of the others.
    let rank = inputs.iter().map(|&x| node.rank_of(x)).max().unwrap_or(0);
    inputs.retain(|&x| node.rank_of(x) == rank || node.dims_of(x) != [Dim::ZERO]);
    let axis = if node.opset < 4 { node.int("axis", 1)? } else { node.required_int("axis")? };
    one(node.add(Concat { axis }, &inputs))
}

fn split(node: &mut Node) -> Outputs {
    let x = node.input(0)?;
    let (axis, count) = (node.axis(x, 0)?, node.output_count());
    let len = node.dims_of(x)[axis].clone();
    ensure!(
        node.int("num_outputs", count as i64)? == count as i64,
        "num_outputs is not the {count} outputs it has"
    );
    let sizes = node.sizes_from("split", 1)?.filter(|sizes| !sizes.is_empty()).unwrap_or_else(|| {
        let chunk = len.div_ceil(&count.into());
        (0..count).map(|part| (&len - &chunk * part).greater(&Dim::ZERO).lesser(&chunk)).collect()
    });
    ensure!(sizes.len() == count, "{} sizes do not match {count} outputs", sizes.len());
    composite::split(node.graph(), x, axis, &sizes)
}

pub(super) fn slice(node: &mut Node) -> Outputs {
    let mut x = node.input(0)?;
    let dims = node.dims_of(x);
    // The lists have one length, so any whose length is fixed gives that of the others.
    let lists: Vec<usize> = (1..5).filter(|&index| node.optional_input(index).is_some()).collect();
    let length_of =
        |node: &Node, index: usize| node.shape_of(node.optional_input(index)?).elements().as_usize();
    if let Some(count) = lists.iter().find_map(|&index| length_of(node, index)) {
        for index in lists {
            if length_of(node, index).is_none() {
                let list = node.input(index)?;
                node.inputs[index] = Some(node.graph().with_count(list, count)?);
            }
        }
    }
    let (starts, ends) = (node.required_sizes("starts", 1)?, node.required_sizes("ends", 2)?);
    let axes = node.sizes_from("axes", 3)?;
    let axes = Axes::or_leading(node.graph(), axes, starts.len(), dims.len())?;
    let steps = node.sizes_from("steps", 4)?.unwrap_or(vec![Dim::ONE; starts.len()]);
    let agree = [ends.len(), axes.count(), steps.len()] == [starts.len(); 3];
    ensure!(agree, "starts, ends, axes and steps differ in number");
    for (axis, len) in dims.iter().enumerate().filter(|(axis, _)| !axes.contains(*axis).is(0)) {
        let (start, end) =
            (axes.value_for(axis, &starts, Dim::ZERO), axes.value_for(axis, &ends, len.clone()));
        x = slice_axis(node.graph(), x, axis, [start, end], axes.value_for(axis, &steps, Dim::ONE))?;
    }
    Ok(vec![x])
}

fn pad(node: &mut Node) -> Outputs {
    let x = node.input(0)?;
    let (rank, mode) = (node.rank_of(x), node.text("mode", "constant")?);
    let Some(&mode) = PadMode::ALL.iter().find(|known| known.name() == mode) else {
        bail!(Invalid, "mode \"{mode}\" is not known");
    };
    let amounts = node.required_sizes(
        if node.attribute("pads").is_none() && node.attribute("paddings").is_some() {
            "paddings"
        } else {
            "pads"
        },
        1,
    )?;
    let axes = node.sizes_from("axes", 3)?;
    let axes = Axes::or_leading(node.graph(), axes, rank, rank)?;
    ensure!(amounts.len() == 2 * axes.count(), "{} pads do not match {} axes", amounts.len(), axes.count());
    let (begins, ends) = amounts.split_at(axes.count());
    let side =
        |amounts: &[Dim]| Vec::from_iter((0..rank).map(|axis| axes.value_for(axis, amounts, Dim::ZERO)));
    let pads = [side(begins), side(ends)].concat();

    let given = node
        .input_instead_of("value", 2)?
        .filter(|&value| mode == PadMode::Constant && !node.shape_of(value).elements().is(0));
    let Some(given) = given else {
        return one(node.add(Pad { mode, pads, value: node.float("value", 0.0)? as f32 }, &[x]));
    };
    let is_exact =
        |value: &f64| f64::from(*value as f32) == *value && (value.abs() < 1e9 || value.is_infinite());
    if let Some(value) = node.constant_scalar(given)?.map(|value| value.to_f64()).filter(is_exact) {
        return one(node.add(Pad { mode, pads, value: value as f32 }, &[x]));
    }
    // The operator's own constant is a float, so any other value is put in afterwards.
    let inside = node.scalar(DType::Bool, 1)?;
    let inside = node.broadcast(inside, &node.dims_of(x))?;
    let zero_padded = Pad { mode, pads, value: 0.0 };
    let operands =
        [node.add(zero_padded.clone(), &[inside])?, node.add(zero_padded, &[x])?, node.reshape(given, &[])?];
    one(node.elementwise(Where, &operands))
}

fn center_crop_pad(node: &mut Node) -> Outputs {
    let (x, wanted) = (node.input(0)?, node.lengths(node.input(1)?)?);
    let dims = node.dims_of(x);
    let axes = node
        .ints("axes")?
        .map_or(Ok(Vec::from_iter(0..dims.len())), |axes| migraphx_ir::op::resolve_axes(axes, dims.len()))?;
    ensure!(axes.len() == wanted.len(), "{} sizes do not match {} axes", wanted.len(), axes.len());
    one(axes.into_iter().zip(wanted).try_fold(x, |y, (axis, wanted)| {
        let (growth, half) =
            (wanted - &dims[axis], |amount: &Dim| amount.greater(&Dim::ZERO).div_floor(&2.into()));
        let begin = half(&growth) - half(&-&growth);
        node.pad_axis(y, axis, [begin.clone(), growth - begin], 0.0)
    }))
}

fn triangle(node: &mut Node) -> Outputs {
    let x = node.input(0)?;
    let [.., rows, columns] = &node.dims_of(x)[..] else { bail!(Invalid, "the input needs two axes") };
    let (row, column) =
        (node.add(Iota { len: rows.clone() }, &[])?, node.add(Iota { len: columns.clone() }, &[])?);
    let row = node.add(Unsqueeze::at([1]), &[row])?;
    let diagonal = node.elementwise(Binary::Sub, &[column, row])?;
    let k = match node.optional_input(1) {
        Some(k) => node.reshape(k, &[])?,
        None => node.scalar(DType::I64, 0)?,
    };
    let outside = node.elementwise(
        if node.flag("upper", true)? { Binary::Less } else { Binary::Greater },
        &[diagonal, k],
    )?;
    let (outside, zero) = (node.cast(outside, DType::Bool)?, node.filled_like(x, 0)?);
    one(node.elementwise(Where, &[outside, zero, x]))
}

fn gather_nd(node: &mut Node) -> Outputs {
    let batch_dims =
        usize::try_from(node.int("batch_dims", 0)?).map_err(|_| error!(Invalid, "batch_dims is negative"))?;
    one(node.add(GatherNd { batch_dims }, &[node.input(0)?, node.input(1)?]))
}

pub(super) const TABLE: Table = &[
    ("CenterCropPad", center_crop_pad),
    ("Concat", concat),
    ("Gather", |n| one(n.add(Gather { axis: n.int("axis", 0)? }, &[n.input(0)?, n.input(1)?]))),
    ("GatherElements", |n| {
        one(n.add(GatherElements { axis: n.int("axis", 0)? }, &[n.input(0)?, n.input(1)?]))
    }),
    ("GatherND", gather_nd),
    ("Pad", pad),
    ("Slice", slice),
    ("Split", split),
    ("Trilu", triangle),
];
