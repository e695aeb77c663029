//! Operators that select, sample or count elements.

use migraphx_ir::op::{Convolution, GatherElements, NonMaxSuppression, Pad, PadMode, RoiAlign};
use migraphx_ir::{Builder, DType, Dim, InsId, Result, Value, bail, ensure};

use super::catalog::Kind::{self, Flag, Float, Floats, Int, Ints, OptionalInt, Text, Word};
use super::catalog::Strides::{AsBuilt, By, Standard};
use super::catalog::{Row, row, shared};
use super::site::{Held, Outcome, Site, one};
use crate::builder::{Frontend, Shorthand};
use crate::composite::{self, AspectRatio, CoordinateTransform, Filter, NearestMode, OutputSize, Resize};

/// A condition of one element selects a whole input.
fn select(site: &mut Site) -> Outcome {
    let [mut condition, a, b] = site.inputs()?;
    if site.shape_of(condition).elements().is(1) {
        condition =
            site.reshape(condition, &[]).and_then(|single| site.broadcast(single, &site.dims_of(a)))?;
    }
    one(site.add_op(site.op()?, &[condition, a, b]))
}

/// A scalar index removes the axis.
fn gather(site: &mut Site) -> Outcome {
    let [data, indices] = site.inputs()?;
    let indices = if site.listed(1)?.is_listed_scalar() { site.reshape(indices, &[])? } else { indices };
    one(site.add_op(site.op()?, &[data, indices]))
}

/// `x` with zeros after each axis, up to `dims`.
fn padded_to(site: &mut Site, x: InsId, dims: &[Dim]) -> Result<InsId> {
    let ends = dims.iter().zip(site.dims_of(x)).map(|(wanted, len)| wanted - len);
    let pads = vec![Dim::ZERO; dims.len()].into_iter().chain(ends).collect();
    site.add(Pad { mode: PadMode::Constant, pads, value: 0.0 }, &[x])
        .and_then(|padded| site.reshape(padded, dims))
}

fn fixed_pad(site: &mut Site) -> Outcome {
    let [x] = site.inputs()?;
    let maxima = Vec::from_iter(site.listed(0)?.dims().iter().map(|dim| Dim::from(dim.bounds().1)));
    one(padded_to(site, x, &maxima))
}

fn one_hot(site: &mut Site) -> Outcome {
    let (indices, depth, values) = match site.optional_int("depth") {
        Some(_) => {
            let [indices, values] = site.inputs()?;
            (indices, site.usize("depth")?.into(), values)
        }
        None => {
            let [indices, depth, values] = site.inputs()?;
            (indices, site.length(depth)?, values)
        }
    };
    let axis = site.int("axis")?;
    one(composite::one_hot(site.graph(), indices, &depth, values, axis))
}

fn unique(site: &mut Site) -> Outcome {
    let ([x], axis, sorted) = (site.inputs()?, site.optional_int("axis"), site.flag("sorted"));
    composite::unique(site.graph(), x, axis, sorted).map(Held::tuple)
}

fn top_k(site: &mut Site) -> Outcome {
    site.takes(1..=2)?;
    let x = site.input(0)?;
    let mut results: [InsId; 2] = site.members(site.op()?, &[x])?;
    if let Some(reported) = site.optional_input(1)? {
        site.same_sizes(&[x, reported])?;
        let picked = site.add(GatherElements { axis: site.int("axis")? }, &[reported, results[1]])?;
        results[1] = site.cast(picked, DType::I64)?;
    }
    Ok(Held::tuple(results.into()))
}

fn dimensions_of(site: &mut Site) -> Outcome {
    let ([x], start, end) = (site.inputs()?, site.int("start")?, site.int("end")?);
    let dims = site.dims_of(x);
    let Some(dims @ [_, ..]) = dims.get(start as usize..end as usize) else {
        bail!(Invalid, "{start} to {end} is not a range of the {} axes", dims.len());
    };
    one(site.graph().sizes_tensor(dims.to_vec(), &[dims.len()]))
}

fn range(site: &mut Site) -> Outcome {
    let bounds: [InsId; 3] = site.inputs()?;
    one(composite::range(site.graph(), bounds).and_then(|all| site.slice(all, 0, 0, site.int("max_output")?)))
}

fn im2col(site: &mut Site) -> Outcome {
    let ([x, w], op) = (site.inputs()?, site.convolution()?);
    let [images, channels, ..] = site.dims::<4>(x, "the input")?;
    ensure!(images.is(1), "takes one image, not {images}");
    let mut y = x;
    // The last axis first, so that the earlier keeps its number: [1, C, row, tap, column, tap].
    for (axis, window) in
        Convolution::window(&op, &site.shape_of(x), &site.shape_of(w))?.iter().enumerate().rev()
    {
        y = site.pad_axis(y, 2 + axis, [window.pad_begin.into(), window.pad_end.into()], 0.0)?;
        let corners = site
            .iota(DType::I64, &window.output.into(), 1)
            .and_then(|at| site.mul(at, window.stride as f64))?;
        let places = site
            .iota(DType::I64, &window.kernel.into(), 0)
            .and_then(|tap| site.affine(tap, window.dilation as f64, corners))?;
        y = site.gather(y, 2 + axis, places)?;
    }
    let [_, _, rows, height, columns, width] = site.dims(y, "the windows")?;
    one(site
        .transpose(y, &[0, 2, 4, 1, 3, 5])
        .and_then(|y| site.reshape(y, &[rows * columns, channels * height * width])))
}

fn resize(site: &mut Site) -> Outcome {
    site.takes(1..=2)?;
    let numbers = |key: &str| {
        Vec::from_iter(site.list(key).iter().map(|value| match value {
            Value::Float(value) => *value,
            other => other.integer().unwrap_or(0) as f64,
        }))
    };
    let (scales, sizes, x) = (numbers("scales"), numbers("sizes"), site.input(0)?);
    let list = match (site.optional_input(1)?, scales.is_empty(), sizes.is_empty()) {
        (Some(list), ..) => list,
        (None, false, true) => site.vector(DType::F32, scales)?,
        (None, true, false) => site.vector(DType::I64, sizes)?,
        _ => bail!(Invalid, "needs exactly one of scales and sizes"),
    };
    let key = "coordinate_transformation_mode";
    // The empty default is refused only when the program is compiled or run, as in MIGraphX.
    let is_deferred = site.lowerer.infers && *site.value(key) == Value::Text(String::new());
    let options = Resize {
        filter: site.choice("mode", Filter::NAMES)?,
        transform: if is_deferred {
            CoordinateTransform::HalfPixel
        } else {
            site.choice(key, CoordinateTransform::NAMES)?
        },
        nearest_mode: site.choice("nearest_mode", NearestMode::NAMES)?,
        cubic_coefficient: site.float("cubic_coeff_a"),
        ..Resize::default()
    };
    let size = if site.dtype_of(list).is_float() {
        OutputSize::Scales(list)
    } else {
        OutputSize::Sizes(list, AspectRatio::Stretch)
    };
    one(options.apply(site.graph(), x, size))
}

fn roi_align(site: &mut Site) -> Outcome {
    let ([x, rois, images], scale) = (site.inputs()?, site.float("spatial_scale"));
    let op = RoiAlign {
        height: site.usize("output_height")?,
        width: site.usize("output_width")?,
        sampling_ratio: site.int("sampling_ratio")?.max(0) as usize,
        spatial_scale: scale as f32,
        half_pixel: site.choice(
            "coordinate_transformation_mode",
            &[("half_pixel", true), ("output_half_pixel", false)],
        )?,
        takes_max: site.choice("mode", &[("average", false), ("max", true)])?,
    };
    // A side is at least 1 in both coordinate modes, where ONNX has that in one.
    let [starts, ends] = site.widen(rois).and_then(|rois| site.chunk(rois, 1))?;
    let ends = site.plus(starts, 1.0 / scale).and_then(|least| site.maximum(ends, least))?;
    let inputs = [x, site.concat(&[starts, ends], 1)?, site.cast(images, DType::I64)?];
    one(site.add(op, &inputs))
}

fn suppress(site: &mut Site) -> Outcome {
    site.takes(2..=5)?;
    let (boxes, scores) = (site.input(0)?, site.input(1)?);
    let limit = site.optional_input(2)?.map_or(Ok(Dim::ZERO), |limit| site.size(limit))?;
    let mut operands =
        vec![boxes, scores, site.optional_input(3)?.map_or_else(|| site.scalar(DType::F32, 0.0), Ok)?];
    if let Some(least) = site.optional_input(4)? {
        // A score equal to the threshold is kept, and a threshold that is not positive keeps all.
        let least = site.cast(least, DType::F64)?;
        let (filters, just_below) = (site.greater(least, 0.0)?, site.mul(least, 1.0 - f64::EPSILON)?);
        operands.push(site.where_(filters, just_below, f64::NEG_INFINITY)?);
    }
    let results: [InsId; 2] = site.members(
        NonMaxSuppression { center_point_box: site.int("center_point_box")? != 0, limit },
        &operands,
    )?;
    let most = site.shape_of(scores).elements();
    if site.int("use_dyn_output")? == 0 && site.listed(0)?.is_fixed() && site.listed(1)?.is_fixed() {
        return one(padded_to(site, results[0], &[most, 3.into()]));
    }
    one(site.count(results[1], &most).and_then(|count| site.slice(results[0], 0, 0, count)))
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
        By(|site, built| {
            Ok(if site.list("scales").is_empty() {
                built.standard()
            } else {
                site.listed(0)?.like(built.dims().to_vec())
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
