//! Resize and Upsample: along each axis, a weighted sum of gathers.
//!
//! Positions and weights are computed in the graph, in float as other runtimes do, and fold when sizes are known.

use migraphx_ir::op::resolve_axes;
use migraphx_ir::{Builder, DType, Dim, InsId, Reduction, Result, Unary, bail, ensure};

use super::{Node, Outputs, Table, one};
use crate::graph_builder::{Host, SIZE_LIMIT};
use crate::shorthand::Shorthand;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Filter {
    Nearest,
    Linear,
    Cubic,
}

impl Filter {
    pub const NAMES: &[(&str, Filter)] = &[
        ("nearest", Self::Nearest),
        ("linear", Self::Linear),
        ("bilinear", Self::Linear),
        ("cubic", Self::Cubic),
        ("bicubic", Self::Cubic),
    ];

    /// How many elements on each side of a position have any weight.
    pub fn reach(self) -> i64 {
        if self == Self::Cubic { 2 } else { 1 }
    }

    /// The weight of an element at a signed `offset` from the position. `a` shapes the cubic filter.
    pub fn weight(self, node: &mut Node, offset: InsId, a: f64) -> Result<InsId> {
        let distance = node.add(Unary::Abs, &[offset])?;
        let mut polynomial = |coefficients: &[f64]| {
            let leading = node.filled_like(distance, coefficients[0])?;
            coefficients[1..].iter().try_fold(leading, |sum, &next| node.affine(sum, distance, next))
        };
        if self != Self::Cubic {
            return polynomial(&[-1.0, 1.0]).and_then(|weight| node.maximum(weight, 0.0));
        }
        let (near, far) =
            (polynomial(&[a + 2.0, -(a + 3.0), 0.0, 1.0])?, polynomial(&[a, -5.0 * a, 8.0 * a, -4.0 * a])?);
        let (is_far, is_within) = (node.greater(distance, 1.0)?, node.less(distance, 2.0)?);
        let weight = node.where_(is_far, far, near)?;
        node.where_(is_within, weight, 0.0)
    }
}

/// How one axis is resized.
struct Stretch {
    axis: usize,
    input: Dim,
    output: Dim,
    /// A float scalar.
    scale: InsId,

    /// The cropped part's start and end, as float scalars from 0 to 1.
    region: Option<[InsId; 2]>,
}

impl Stretch {
    /// Where in the input each output element lies.
    fn positions(&self, node: &mut Node) -> Result<InsId> {
        let (index, last) = (node.iota(DType::F32, &self.output, 0)?, &self.input - 1);
        let whole = node.size_value(&self.output, DType::F32)?;
        let (several, intervals) = (node.greater(whole, 1.0)?, node.sub(whole, 1.0)?);
        let middle = node.plus(index, 0.5).and_then(|middle| node.div(middle, self.scale))?;
        let centered = node.sub(middle, 0.5)?;
        let cornered = node.mul(index, &last).and_then(|far| node.div(far, intervals))?;
        match (
            node.text(
                "coordinate_transformation_mode",
                if node.opset < 11 { "asymmetric" } else { "half_pixel" },
            )?,
            self.region,
        ) {
            ("half_pixel", _) => Ok(centered),
            ("pytorch_half_pixel", _) => node.where_(several, centered, 0.0),
            ("tf_half_pixel_for_nn", _) => Ok(middle),
            ("asymmetric", _) => node.div(index, self.scale),
            ("align_corners", _) => node.where_(several, cornered, 0.0),
            ("half_pixel_symmetric", _) => {
                let length = node.mul(self.scale, &self.input)?;
                let lost = node.div(whole, length).and_then(|kept| node.affine(kept, -0.5, 0.5))?;
                node.affine(lost, &self.input, centered)
            }
            ("tf_crop_and_resize", Some([start, end])) => {
                let (span, origin) = (node.sub(end, start)?, node.mul(start, &last)?);
                let halfway = node.size_value(last, DType::F32).and_then(|last| node.mul(last, 0.5))?;
                let along = node.where_(several, cornered, halfway)?;
                node.affine(along, span, origin)
            }
            ("tf_crop_and_resize", None) => bail!(Invalid, "tf_crop_and_resize needs roi"),
            (other, _) => bail!(Invalid, "coordinate_transformation_mode \"{other}\" is not known"),
        }
    }

    /// The elements of `x` at the whole numbers `places`, the edge standing in for those outside.
    fn fetch(&self, node: &mut Node, x: InsId, places: InsId) -> Result<InsId> {
        let inside =
            node.clamp(places, 0.0, &self.input - 1).and_then(|inside| node.cast(inside, DType::I64))?;
        node.gather(x, self.axis, inside)
    }

    fn nearest(&self, node: &mut Node, x: InsId, positions: InsId) -> Result<InsId> {
        let modes = [
            ("round_prefer_floor", (-0.5, Unary::Ceil)),
            ("round_prefer_ceil", (0.5, Unary::Floor)),
            ("floor", (0.0, Unary::Floor)),
            ("ceil", (0.0, Unary::Ceil)),
        ];
        let (shift, rounding) =
            if node.opset < 11 { modes[2].1 } else { node.choice("nearest_mode", &modes)? };
        let places = node.plus(positions, shift).and_then(|shifted| node.add(rounding, &[shifted]))?;
        self.fetch(node, x, places)
    }

    fn filtered(&self, node: &mut Node, x: InsId, positions: InsId, filter: Filter) -> Result<InsId> {
        let (smooths, excludes) = (node.flag("antialias", false)?, node.flag("exclude_outside", false)?);
        let narrowing = if smooths { node.minimum(self.scale, 1.0)? } else { node.scalar(DType::F32, 1.0)? };
        let reach =
            node.div(filter.reach() as f64, narrowing).and_then(|reach| node.add(Unary::Ceil, &[reach]))?;
        let reach = node.count(reach, &SIZE_LIMIT.into())?;
        // Everything from here on is [output, taps].
        let (positions, taps) =
            (node.unsqueeze_trailing(positions, 1)?, node.iota(DType::F32, &(&reach * 2), 0)?);
        let first = node.add(Unary::Floor, &[positions]).and_then(|floor| node.sub(floor, &reach - 1))?;
        let places = node.plus(first, taps)?;
        let offsets = node.sub(places, positions).and_then(|offsets| node.mul(offsets, narrowing))?;
        let mut weights = filter.weight(node, offsets, node.float("cubic_coeff_a", -0.75)?)?;
        if excludes {
            let inside =
                node.clamp(places, 0.0, &self.input - 1).and_then(|clamped| node.equal(clamped, places))?;
            weights = node.where_(inside, weights, 0.0)?;
        }
        if excludes || smooths {
            weights =
                node.reduce(Reduction::Sum, weights, &[1]).and_then(|total| node.div(weights, total))?;
        }
        let weights = node
            .cast(weights, node.dtype_of(x))
            .and_then(|weights| node.unsqueeze_trailing(weights, node.rank_of(x) - 1 - self.axis))?;
        let Some(reach @ 1..=2) = reach.as_usize() else {
            let terms = self.fetch(node, x, places).and_then(|samples| node.mul(samples, weights))?;
            return node.reduce_squeezed(Reduction::Sum, terms, &[self.axis + 1]);
        };
        let mut sum = node.scalar(node.dtype_of(x), 0.0)?;
        for tap in 0..2 * reach {
            let (places, weights) = (node.select(places, 1, tap)?, node.select(weights, 1, tap)?);
            sum = self.fetch(node, x, places).and_then(|samples| node.affine(samples, weights, sum))?;
        }
        Ok(sum)
    }
}

/// ⌊input × scale⌋: an expression where the scale is a constant with few binary digits.
fn scaled_length(node: &mut Node, input: &Dim, scale: InsId) -> Result<Dim> {
    const UNITS: i64 = 1 << 10;
    let constant = node.constant_scalar(scale)?.map(|scale| scale.to_f64());
    ensure!(constant.is_none_or(|scale| scale > 0.0 && scale.is_finite()), "a scale must be positive");
    if let Some(units) = constant.map(|scale| scale * UNITS as f64).filter(|units| units.fract() == 0.0) {
        return Ok((input * units as i64).div_floor(&UNITS.into()));
    }
    let length = node.mul(scale, input)?;
    node.count(length, &SIZE_LIMIT.into())
}

fn stretches(
    node: &mut Node,
    x: InsId,
    roi: Option<InsId>,
    scales: Option<InsId>,
    sizes: Option<InsId>,
) -> Result<Vec<Stretch>> {
    let dims = node.dims_of(x);
    let axes = node
        .ints("axes")?
        .map_or(Ok(Vec::from_iter(0..dims.len())), |axes| resolve_axes(axes, dims.len()))?;
    let floats = |node: &mut Node, list: InsId, count: usize, what: &str| -> Outputs {
        ensure!(
            node.dims_of(list) == [count.into()],
            "{what} needs {count} values, not sizes {:?}",
            node.dims_of(list)
        );
        let list = node.cast(list, DType::F32)?;
        (0..count).map(|index| node.select(list, 0, index)).collect()
    };
    let roi = roi.map(|roi| floats(node, roi, 2 * axes.len(), "roi")).transpose()?;
    let (mut factors, mut outputs) = (Vec::new(), Vec::new());
    match (scales, sizes) {
        (Some(scales), None) => {
            factors = floats(node, scales, axes.len(), "scales")?;
            outputs = axes
                .iter()
                .zip(&factors)
                .map(|(&axis, &scale)| scaled_length(node, &dims[axis], scale))
                .collect::<Result<_>>()?;
        }
        (None, Some(sizes)) => {
            outputs.extend(node.lengths(sizes)?);
            ensure!(outputs.len() == axes.len(), "sizes needs {} values, not {}", axes.len(), outputs.len());
            for (&axis, output) in axes.iter().zip(&outputs) {
                factors.push(node.div(output, &dims[axis])?);
            }
        }
        _ => bail!(Invalid, "exactly one of scales and sizes is needed"),
    }
    let policies =
        [("stretch", None), ("not_larger", Some(Reduction::Min)), ("not_smaller", Some(Reduction::Max))];
    let policy = node.choice("keep_aspect_ratio_policy", &policies)?.filter(|_| sizes.is_some());
    if let Some(extreme) = policy {
        let common = node.stack(&factors, 0).and_then(|all| node.reduce_squeezed(extreme, all, &[0]))?;
        factors.fill(common);
        for (&axis, output) in axes.iter().zip(&mut outputs) {
            *output = node
                .affine(common, &dims[axis], 0.5)
                .and_then(|rounded| node.count(rounded, &SIZE_LIMIT.into()))?;
        }
    }
    let mut stretches = Vec::new();
    for (index, &axis) in axes.iter().enumerate() {
        let (input, output, scale) = (dims[axis].clone(), outputs[index].clone(), factors[index]);
        let (region, fractional) = (
            roi.as_ref().map(|roi| [roi[index], roi[axes.len() + index]]),
            scales.is_some() || policy.is_some(),
        );
        let unit_scale =
            !fractional || node.constant_scalar(scale)?.is_some_and(|scale| scale.to_f64() == 1.0);
        if !(input == output && unit_scale && region.is_none()) {
            stretches.push(Stretch { axis, input, output, scale, region });
        }
    }
    Ok(stretches)
}

fn resize(node: &mut Node) -> Outputs {
    let (input, filter) = (node.input(0)?, node.choice("mode", Filter::NAMES)?);
    let given = |node: &Node, index: usize| {
        node.optional_input(index).filter(|&list| !node.shape_of(list).elements().is(0))
    };
    let (roi, scales, sizes) = match node.floats("scales")? {
        Some(scales) => {
            (None, Some(node.vector(DType::F32, scales.iter().map(|&scale| scale.into()))?), None)
        }
        None if node.opset < 11 => (None, given(node, 1), None),
        None => {
            let crops = node.text("coordinate_transformation_mode", "")? == "tf_crop_and_resize";
            (given(node, 1).filter(|_| crops), given(node, 2), given(node, 3))
        }
    };
    let dtype = node.dtype_of(input);
    let rounds = filter != Filter::Nearest && !dtype.is_float();
    let (mut y, mut outside) = (node.cast(input, if rounds { DType::F32 } else { dtype })?, Vec::new());
    let mut stretches = stretches(node, input, roi, scales, sizes)?;
    // Outer axes copy longer runs, so they get the largest tensor.
    if stretches.iter().all(|stretch| (&stretch.output - &stretch.input).bounds().0 >= 0) {
        stretches.reverse();
    }
    for stretch in stretches {
        let positions = stretch.positions(node)?;
        y = if filter == Filter::Nearest {
            stretch.nearest(node, y, positions)
        } else {
            stretch.filtered(node, y, positions, filter)
        }?;
        if stretch.region.is_some() {
            let (before, after) = (node.less(positions, 0.0)?, node.greater(positions, &stretch.input - 1)?);
            outside
                .push(node.or(before, after).and_then(|beyond| {
                    node.unsqueeze_trailing(beyond, node.rank_of(y) - 1 - stretch.axis)
                })?);
        }
    }
    for beyond in outside {
        y = node.where_(beyond, node.float("extrapolation_value", 0.0)?, y)?;
    }
    if rounds {
        y = node.add(Unary::Nearbyint, &[y])?;
    }
    one(node.cast(y, dtype))
}

pub(super) const TABLE: Table = &[("Resize", resize), ("Upsample", resize)];
