//! Resize and Upsample.

use migraphx_ir::op::resolve_axes;
use migraphx_ir::{Builder, DType, InsId, Result, bail};

use super::{Node, Outputs, Table, one};
use crate::builder::{Frontend, Shorthand};
use crate::composite::{AspectRatio, CoordinateTransform, Filter, NearestMode, OutputSize, Resize};

/// Input `index`, unless it is empty, which is how older exporters leave it out.
fn given(node: &Node, index: usize) -> Option<InsId> {
    node.optional_input(index).filter(|&list| !node.shape_of(list).elements().is(0))
}

/// The scales of Upsample and of opset 10's Resize, in whichever of their three forms the node has.
fn old_scales(node: &mut Node) -> Result<InsId> {
    let image = [node.optional_float("height_scale")?, node.optional_float("width_scale")?];
    let listed = match (node.input_instead_of("scales", 1)?, node.floats("scales")?, image) {
        (Some(scales), _, [None, None]) if node.input_count() == 2 => return Ok(scales),
        (None, Some(scales), [None, None]) => scales.to_vec(),
        (None, None, [Some(height), Some(width)]) => vec![1.0, 1.0, height, width],
        _ => bail!(Invalid, "in opset {} it needs scales, and no other sizes", node.opset),
    };
    node.vector(DType::F32, listed.into_iter().map(f64::from))
}

fn output_size(node: &Node) -> Result<OutputSize> {
    let policies = [
        ("stretch", AspectRatio::Stretch),
        ("not_larger", AspectRatio::NotLarger),
        ("not_smaller", AspectRatio::NotSmaller),
    ];
    match (given(node, 2), given(node, 3)) {
        (Some(scales), None) => Ok(OutputSize::Scales(scales)),
        (None, Some(sizes)) => {
            Ok(OutputSize::Sizes(sizes, node.choice("keep_aspect_ratio_policy", &policies)?))
        }
        _ => bail!(Invalid, "exactly one of scales and sizes is needed"),
    }
}

fn resize(node: &mut Node) -> Outputs {
    let x = node.input(0)?;
    let is_old = node.opset < 11 || node.proto.op_type() == "Upsample";
    let (size, roi, transform, nearest_mode) = match is_old {
        true => (
            OutputSize::Scales(old_scales(node)?),
            None,
            CoordinateTransform::Asymmetric,
            NearestMode::FloorUnlessShrinking,
        ),
        false => (
            output_size(node)?,
            given(node, 1),
            CoordinateTransform::HalfPixel,
            NearestMode::RoundPreferFloor,
        ),
    };
    let options = Resize {
        filter: node.choice("mode", Filter::NAMES)?,
        transform: node.choice_or("coordinate_transformation_mode", CoordinateTransform::NAMES, transform)?,
        nearest_mode: node.choice_or("nearest_mode", NearestMode::NAMES, nearest_mode)?,
        cubic_coefficient: node.float("cubic_coeff_a", -0.75)?,
        antialias: node.flag("antialias", false)?,
        exclude_outside: node.flag("exclude_outside", false)?,
        axes: node.ints("axes")?.map(|axes| resolve_axes(axes, node.rank_of(x))).transpose()?,
        roi,
        extrapolation_value: node.float("extrapolation_value", 0.0)?,
    };
    one(options.apply(node.graph(), x, size))
}

pub(super) const TABLE: Table = &[("Resize", resize), ("Upsample", resize)];
