//! Operators that select, sample or count elements.

use migraphx_import::builder::{Frontend, Shorthand};
use migraphx_import::composite::{
    self, AspectRatio, CoordinateTransform, Filter, NearestMode, OutputSize, Resize,
};
use migraphx_ir::op::{Convolution, GatherElements, NonMaxSuppression, Pad, PadMode, RoiAlign};
use migraphx_ir::{Builder, DType, Dim, InsId, Result, bail, ensure};

use super::Kind::{self, Flag, Float, Floats, Int, Ints, OptionalInt, Text, Word};
use super::Strides::{AsBuilt, By, Standard};
use super::node::{Lowered, Node, Outcome, one};
use super::{Row, row, shared};
use crate::shapes::ScalarShapes;
use crate::value::Value;

/// A condition of one element selects a whole input.
fn select(node: &mut Node) -> Outcome {
    let [mut condition, a, b] = node.inputs()?;
    if node.shape_of(condition).elements().is(1) {
        condition =
            node.reshape(condition, &[]).and_then(|single| node.broadcast(single, &node.dims_of(a)))?;
    }
    one(node.add_op(node.op()?, &[condition, a, b]))
}

/// A scalar index removes the axis.
fn gather(node: &mut Node) -> Outcome {
    let [data, indices] = node.inputs()?;
    let indices =
        if node.input_shape(1)?.is_migraphx_scalar() { node.reshape(indices, &[])? } else { indices };
    one(node.add_op(node.op()?, &[data, indices]))
}

/// As in PyTorch, the updates may be larger than the indices, whose sizes decide how many are used.
fn scatter(node: &mut Node) -> Outcome {
    let [data, mut indices, mut updates] = node.inputs()?;
    if node.dtype_of(indices).is_float() {
        indices = node.cast(indices, DType::I64)?;
    }
    for (axis, (used, len)) in node.dims_of(indices).into_iter().zip(node.dims_of(updates)).enumerate() {
        if used != len {
            updates = node.slice(updates, axis, 0, used)?;
        }
    }
    one(node.add_op(node.op()?, &[data, indices, updates]))
}

/// `x` with zeros after each axis, up to `dims`.
fn padded_to(node: &mut Node, x: InsId, dims: &[Dim]) -> Result<InsId> {
    let ends = dims.iter().zip(node.dims_of(x)).map(|(wanted, len)| wanted - len);
    let pads = vec![Dim::ZERO; dims.len()].into_iter().chain(ends).collect();
    node.add(Pad { mode: PadMode::Constant, pads, value: 0.0 }, &[x])
        .and_then(|padded| node.reshape(padded, dims))
}

fn fixed_pad(node: &mut Node) -> Outcome {
    let [x] = node.inputs()?;
    let maxima = Vec::from_iter(node.input_shape(0)?.dims().iter().map(|dim| Dim::from(dim.bounds().1)));
    one(padded_to(node, x, &maxima))
}

fn one_hot(node: &mut Node) -> Outcome {
    let (indices, depth, values) = match node.optional_int("depth") {
        Some(_) => {
            let [indices, values] = node.inputs()?;
            (indices, node.usize("depth")?.into(), values)
        }
        None => {
            let [indices, depth, values] = node.inputs()?;
            (indices, node.length(depth)?, values)
        }
    };
    let axis = node.int("axis")?;
    one(composite::one_hot(node.graph(), indices, &depth, values, axis))
}

fn unique(node: &mut Node) -> Outcome {
    let ([x], axis, sorted) = (node.inputs()?, node.optional_int("axis"), node.flag("sorted"));
    composite::unique(node.graph(), x, axis, sorted).map(Lowered::tuple)
}

fn top_k(node: &mut Node) -> Outcome {
    node.takes(1..=2)?;
    let x = node.input(0)?;
    let mut results: [InsId; 2] = node.members(node.op()?, &[x])?;
    if let Some(reported) = node.optional_input(1)? {
        node.same_sizes(&[x, reported])?;
        let gathered = node.add(GatherElements { axis: node.int("axis")? }, &[reported, results[1]])?;
        results[1] = node.cast(gathered, DType::I64)?;
    }
    Ok(Lowered::tuple(results.into()))
}

fn dimensions_of(node: &mut Node) -> Outcome {
    let ([x], start, end) = (node.inputs()?, node.int("start")?, node.int("end")?);
    let dims = node.dims_of(x);
    let Some(dims @ [_, ..]) = dims.get(start as usize..end as usize) else {
        bail!(Invalid, "{start} to {end} is not a range of the {} axes", dims.len());
    };
    one(node.graph().sizes_tensor(dims.to_vec(), &[dims.len()]))
}

fn range(node: &mut Node) -> Outcome {
    let bounds: [InsId; 3] = node.inputs()?;
    one(composite::range(node.graph(), bounds).and_then(|all| node.slice(all, 0, 0, node.int("max_output")?)))
}

fn im2col(node: &mut Node) -> Outcome {
    let ([x, w], op) = (node.inputs()?, node.convolution()?);
    let [images, channels, ..] = node.dims::<4>(x, "the input")?;
    ensure!(images.is(1), "takes one image, not {images}");
    let mut y = x;
    // The last axis first, so that the earlier keeps its number: [1, C, row, tap, column, tap].
    for (axis, window) in
        Convolution::window(&op, &node.shape_of(x), &node.shape_of(w))?.iter().enumerate().rev()
    {
        y = node.pad_axis(y, 2 + axis, [window.pad_begin.into(), window.pad_end.into()], 0.0)?;
        let corners = node
            .iota(DType::I64, &window.output.into(), 1)
            .and_then(|at| node.mul(at, window.stride as f64))?;
        let places = node
            .iota(DType::I64, &window.kernel.into(), 0)
            .and_then(|tap| node.affine(tap, window.dilation as f64, corners))?;
        y = node.gather(y, 2 + axis, places)?;
    }
    let [_, _, rows, height, columns, width] = node.dims(y, "the windows")?;
    one(node
        .transpose(y, &[0, 2, 4, 1, 3, 5])
        .and_then(|y| node.reshape(y, &[rows * columns, channels * height * width])))
}

fn resize(node: &mut Node) -> Outcome {
    node.takes(1..=2)?;
    let numbers = |key: &str| {
        Vec::from_iter(node.list(key).iter().map(|value| match value {
            Value::Float(value) => *value,
            other => other.integer().unwrap_or(0) as f64,
        }))
    };
    let (scales, sizes, x) = (numbers("scales"), numbers("sizes"), node.input(0)?);
    let list = match (node.optional_input(1)?, scales.is_empty(), sizes.is_empty()) {
        (Some(list), ..) => list,
        (None, false, true) => node.vector(DType::F32, scales)?,
        (None, true, false) => node.vector(DType::I64, sizes)?,
        _ => bail!(Invalid, "needs exactly one of scales and sizes"),
    };
    let key = "coordinate_transformation_mode";
    // The empty default is refused only when the program is compiled or run, as in MIGraphX.
    let is_deferred = node.lowerer.infers && *node.value(key) == Value::Text(String::new());
    let options = Resize {
        filter: node.choice("mode", Filter::NAMES)?,
        transform: if is_deferred {
            CoordinateTransform::HalfPixel
        } else {
            node.choice(key, CoordinateTransform::NAMES)?
        },
        nearest_mode: node.choice("nearest_mode", NearestMode::NAMES)?,
        cubic_coefficient: node.float("cubic_coeff_a"),
        ..Resize::default()
    };
    let size = if node.dtype_of(list).is_float() {
        OutputSize::Scales(list)
    } else {
        OutputSize::Sizes(list, AspectRatio::Stretch)
    };
    one(options.apply(node.graph(), x, size))
}

fn roi_align(node: &mut Node) -> Outcome {
    let ([x, rois, images], scale) = (node.inputs()?, node.float("spatial_scale"));
    let op = RoiAlign {
        height: node.usize("output_height")?,
        width: node.usize("output_width")?,
        sampling_ratio: node.int("sampling_ratio")?.max(0) as usize,
        spatial_scale: scale as f32,
        half_pixel: node.choice(
            "coordinate_transformation_mode",
            &[("half_pixel", true), ("output_half_pixel", false)],
        )?,
        takes_max: node.choice("mode", &[("average", false), ("max", true)])?,
    };
    // A side is at least 1 in both coordinate modes, where ONNX has that in one.
    let [starts, ends] = node.widen(rois).and_then(|rois| node.chunk(rois, 1))?;
    let ends = node.plus(starts, 1.0 / scale).and_then(|least| node.maximum(ends, least))?;
    let inputs = [x, node.concat(&[starts, ends], 1)?, node.cast(images, DType::I64)?];
    one(node.add(op, &inputs))
}

fn suppress(node: &mut Node) -> Outcome {
    node.takes(2..=5)?;
    let (boxes, scores) = (node.input(0)?, node.input(1)?);
    let limit = node.optional_input(2)?.map_or(Ok(Dim::ZERO), |limit| node.size(limit))?;
    let mut operands =
        vec![boxes, scores, node.optional_input(3)?.map_or_else(|| node.scalar(DType::F32, 0.0), Ok)?];
    if let Some(least) = node.optional_input(4)? {
        // A score equal to the threshold is kept, and a threshold that is not positive keeps all.
        let least = node.cast(least, DType::F64)?;
        let (filters, just_below) = (node.greater(least, 0.0)?, node.mul(least, 1.0 - f64::EPSILON)?);
        operands.push(node.where_(filters, just_below, f64::NEG_INFINITY)?);
    }
    let results: [InsId; 2] = node.members(
        NonMaxSuppression { center_point_box: node.int("center_point_box")? != 0, limit },
        &operands,
    )?;
    let most = node.shape_of(scores).elements();
    if node.int("use_dyn_output")? == 0 && node.input_shape(0)?.is_fixed() && node.input_shape(1)?.is_fixed()
    {
        return one(padded_to(node, results[0], &[most, 3.into()]));
    }
    one(node.count(results[1], &most).and_then(|count| node.slice(results[0], 0, 0, count)))
}

const IM2COL: &[(&str, Kind)] = &[
    ("padding", Ints(&[0, 0])),
    ("stride", Ints(&[1, 1])),
    ("dilation", Ints(&[1, 1])),
    ("padding_mode", Int(0)),
];

const RESIZE: &[(&str, Kind)] = &[
    ("scales", Floats),
    ("sizes", Ints(&[])),
    ("nearest_mode", Text("floor")),
    ("mode", Text("nearest")),
    ("coordinate_transformation_mode", Text("")),
    ("cubic_coeff_a", Float(-0.75)),
];

const ROI_ALIGN: &[(&str, Kind)] = &[
    ("coordinate_transformation_mode", Text("half_pixel")),
    ("mode", Word(&["average", "max"])),
    ("output_height", Int(1)),
    ("output_width", Int(1)),
    ("sampling_ratio", Int(0)),
    ("spatial_scale", Float(1.0)),
];

pub(super) const ROWS: &[Row] = &[
    shared("where", select, AsBuilt),
    shared("gather", gather, AsBuilt),
    shared("scatter_none scatter_add scatter_mul scatter_min scatter_max", scatter, AsBuilt),
    row("fixed_pad", &[], fixed_pad, AsBuilt),
    row("onehot", &[("axis", Int(-1)), ("depth", OptionalInt)], one_hot, Standard),
    row("unique", &[("axis", OptionalInt), ("sorted", Flag(true))], unique, Standard),
    shared("topk", top_k, Standard),
    row("dimensions_of", &[("start", Int(0)), ("end", Int(0))], dimensions_of, Standard),
    row("dynamic_range", &[("max_output", Int(i32::MAX as i64))], range, Standard),
    row("im2col", IM2COL, im2col, Standard),
    row(
        "resize",
        RESIZE,
        resize,
        By(|node, built| {
            Ok(if node.list("scales").is_empty() {
                built.standard()
            } else {
                node.input_shape(0)?.like(built.dims().to_vec())
            })
        }),
    ),
    row("roialign", ROI_ALIGN, roi_align, Standard),
    row(
        "nonmaxsuppression",
        &[("center_point_box", Flag(false)), ("use_dyn_output", Flag(false))],
        suppress,
        Standard,
    ),
];
