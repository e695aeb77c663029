//! Resize: along each axis, one gather, plain or weighted.
//!
//! Indices and weights are computed in the graph, and fold when the sizes are known. A weight varies smoothly with
//! the position, so float is enough for it. The nearest element does not: it is found in integers, so that a
//! position that lies exactly between two elements is rounded as the model asks.

use migraphx_ir::op::WeightedGather;
use migraphx_ir::{Builder, DType, Dim, InsId, Reduction, Result, Unary, bail, ensure};

use crate::builder::{Frontend, GraphBuilder, SIZE_LIMIT, Shorthand};

/// How the elements around a position are combined.
#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    Nearest,
    Linear,
    Cubic,
}

impl Filter {
    /// The names that models give the filters.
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
    pub fn weight(self, graph: &mut GraphBuilder, offset: InsId, a: f64) -> Result<InsId> {
        let distance = graph.add(Unary::Abs, &[offset])?;
        let mut polynomial = |coefficients: &[f64]| {
            let leading = graph.filled_like(distance, coefficients[0])?;
            coefficients[1..].iter().try_fold(leading, |sum, &next| graph.affine(sum, distance, next))
        };
        if self != Self::Cubic {
            return polynomial(&[-1.0, 1.0]).and_then(|weight| graph.maximum(weight, 0.0));
        }
        let (near, far) =
            (polynomial(&[a + 2.0, -(a + 3.0), 0.0, 1.0])?, polynomial(&[a, -5.0 * a, 8.0 * a, -4.0 * a])?);
        let (is_far, is_within) = (graph.greater(distance, 1.0)?, graph.less(distance, 2.0)?);
        let weight = graph.where_(is_far, far, near)?;
        graph.where_(is_within, weight, 0.0)
    }
}

/// How an output index maps to a position in the input.
#[derive(Clone, Copy, PartialEq)]
pub enum CoordinateTransform {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    /// An axis of scale 1 stays as it is, as in every runtime. The formula would shift the batch and the channels.
    TfHalfPixelForNn,
    AlignCorners,
    Asymmetric,
    TfCropAndResize,
}

impl CoordinateTransform {
    /// The names that models give the transforms.
    pub const NAMES: &[(&str, Self)] = &[
        ("half_pixel", Self::HalfPixel),
        ("half_pixel_symmetric", Self::HalfPixelSymmetric),
        ("pytorch_half_pixel", Self::PytorchHalfPixel),
        ("tf_half_pixel_for_nn", Self::TfHalfPixelForNn),
        ("align_corners", Self::AlignCorners),
        ("asymmetric", Self::Asymmetric),
        ("tf_crop_and_resize", Self::TfCropAndResize),
    ];
}

/// How a position is rounded to the nearest element.
#[derive(Clone, Copy, PartialEq)]
pub enum NearestMode {
    RoundPreferFloor,
    RoundPreferCeil,
    Floor,
    Ceil,
    /// Down on an axis that grows, and up on one that shrinks. This is what runtimes do for opset 10.
    FloorUnlessShrinking,
}

impl NearestMode {
    /// The names that models give the modes.
    pub const NAMES: &[(&str, Self)] = &[
        ("round_prefer_floor", Self::RoundPreferFloor),
        ("round_prefer_ceil", Self::RoundPreferCeil),
        ("floor", Self::Floor),
        ("ceil", Self::Ceil),
    ];
}

/// Whether requested sizes are met exactly, or by one scale for all axes.
#[derive(Clone, Copy, PartialEq)]
pub enum AspectRatio {
    Stretch,
    NotLarger,
    NotSmaller,
}

/// What decides the result's sizes: a vector with an element for each resized axis.
#[derive(Clone, Copy)]
pub enum OutputSize {
    Scales(InsId),
    Sizes(InsId, AspectRatio),
}

/// The options of ONNX's Resize.
pub struct Resize {
    pub filter: Filter,
    pub transform: CoordinateTransform,
    pub nearest_mode: NearestMode,
    pub cubic_coefficient: f64,
    pub antialias: bool,
    pub exclude_outside: bool,
    /// The resized axes; all if absent.
    pub axes: Option<Vec<usize>>,
    /// For [`CoordinateTransform::TfCropAndResize`]: the start of the crop on each axis, then each end.
    pub roi: Option<InsId>,
    /// The value outside the input, which a crop can reach.
    pub extrapolation_value: f64,
}

impl Default for Resize {
    fn default() -> Self {
        Self {
            filter: Filter::Nearest,
            transform: CoordinateTransform::HalfPixel,
            nearest_mode: NearestMode::RoundPreferFloor,
            cubic_coefficient: -0.75,
            antialias: false,
            exclude_outside: false,
            axes: None,
            roi: None,
            extrapolation_value: 0.0,
        }
    }
}

#[derive(Clone)]
struct Fraction {
    numerator: Dim,
    denominator: Dim,
}

/// The simplest fraction that rounds to `scale`. A model can only store 0.6 for 3/5, and runtimes that compute in
/// float take it for 3/5 too. `None` if it needs terms so large that indices could overflow.
fn simplest_fraction(scale: f32) -> Option<Fraction> {
    const LARGEST_TERM: f64 = (1 << 26) as f64;
    // The convergents of the continued fraction, as (numerator, denominator).
    let (mut previous, mut current) = ((0.0, 1.0), (1.0, 0.0));
    let mut rest = f64::from(scale);
    loop {
        let whole = rest.floor();
        (previous, current) = (current, (whole * current.0 + previous.0, whole * current.1 + previous.1));
        if current.0.max(current.1) > LARGEST_TERM {
            return None;
        }
        if (current.0 / current.1) as f32 == scale {
            return Some(Fraction {
                numerator: (current.0 as i64).into(),
                denominator: (current.1 as i64).into(),
            });
        }
        rest = (rest - whole).recip();
    }
}

/// How one axis is resized.
struct ResizedAxis {
    axis: usize,
    input: Dim,
    output: Dim,
    /// A float scalar.
    scale: InsId,
    /// The same scale, unless it is known only at run time.
    exact_scale: Option<Fraction>,
    /// The crop's start and end, as float scalars in which 1 is the last element.
    crop: Option<[InsId; 2]>,
}

impl ResizedAxis {
    fn by_fraction(
        graph: &mut GraphBuilder,
        axis: usize,
        input: &Dim,
        output: Dim,
        scale: Fraction,
    ) -> Result<Self> {
        let rounded = graph.div(&scale.numerator, &scale.denominator)?;
        Ok(Self { axis, input: input.clone(), output, scale: rounded, exact_scale: Some(scale), crop: None })
    }

    fn by_scale(graph: &mut GraphBuilder, axis: usize, input: &Dim, scale: InsId) -> Result<Self> {
        const UNITS: i64 = 1 << 10;
        let (is_positive, is_finite) = (graph.greater(scale, 0.0)?, graph.less(scale, f64::INFINITY)?);
        let is_valid = graph.and(is_positive, is_finite)?;
        graph.require_all(is_valid, "a scale must be positive")?;
        let constant = graph.constant_scalar(scale)?.map(|scale| scale.to_f64());
        // The length is ⌊input × scale⌋ in float. With few binary digits that is exact, and can stay an expression.
        let output = match constant.map(|scale| scale * UNITS as f64).filter(|units| units.fract() == 0.0) {
            Some(units) => (input * units as i64).div_floor(&UNITS.into()),
            None => {
                let length = graph.mul(scale, input)?;
                graph.count(length, &SIZE_LIMIT.into())?
            }
        };
        let exact_scale = constant.and_then(|scale| simplest_fraction(scale as f32));
        Ok(Self { axis, input: input.clone(), output, scale, exact_scale, crop: None })
    }

    fn is_unchanged(&self, transform: CoordinateTransform) -> bool {
        let has_unit_scale =
            self.exact_scale.as_ref().is_some_and(|scale| scale.numerator == scale.denominator);
        self.input == self.output && has_unit_scale && transform != CoordinateTransform::TfCropAndResize
    }

    /// Where in the input each output element lies, as `dtype`.
    fn positions(
        &self,
        graph: &mut GraphBuilder,
        transform: CoordinateTransform,
        dtype: DType,
    ) -> Result<InsId> {
        let (index, scale) = (graph.iota(dtype, &self.output, 0)?, graph.cast(self.scale, dtype)?);
        let (whole, last) =
            (graph.size_value(&self.output, dtype)?, graph.size_value(&self.input - 1, dtype)?);
        let (several, intervals) = (graph.greater(whole, 1.0)?, graph.sub(whole, 1.0)?);
        let middle = graph.plus(index, 0.5).and_then(|middle| graph.div(middle, scale))?;
        let centered = graph.sub(middle, 0.5)?;
        let cornered = graph.mul(index, last).and_then(|far| graph.div(far, intervals))?;
        match transform {
            CoordinateTransform::HalfPixel => Ok(centered),
            CoordinateTransform::PytorchHalfPixel => graph.where_(several, centered, 0.0),
            CoordinateTransform::TfHalfPixelForNn => {
                let is_unscaled = graph.equal(scale, 1.0)?;
                graph.where_(is_unscaled, index, middle)
            }
            CoordinateTransform::Asymmetric => graph.div(index, scale),
            CoordinateTransform::AlignCorners => graph.where_(several, cornered, 0.0),
            CoordinateTransform::HalfPixelSymmetric => {
                let length = graph.mul(scale, &self.input)?;
                let lost = graph.div(whole, length).and_then(|kept| graph.affine(kept, -0.5, 0.5))?;
                graph.affine(lost, &self.input, centered)
            }
            CoordinateTransform::TfCropAndResize => {
                let Some([start, end]) = self.crop else { bail!(Invalid, "tf_crop_and_resize needs roi") };
                let (start, end) = (graph.cast(start, dtype)?, graph.cast(end, dtype)?);
                let (span, origin) = (graph.sub(end, start)?, graph.mul(start, last)?);
                let halfway = graph.mul(last, 0.5)?;
                let along = graph.where_(several, cornered, halfway)?;
                graph.affine(along, span, origin)
            }
        }
    }

    /// [slope, offset, divisor] such that output `i` lies at (slope · i + offset) / divisor, if the scale is known.
    fn exact_positions(&self, transform: CoordinateTransform) -> Option<[Dim; 3]> {
        let Fraction { numerator, denominator } = self.exact_scale.as_ref()?;
        let in_halves = |offset: Dim| [denominator * 2, offset, numerator * 2];
        Some(match transform {
            CoordinateTransform::HalfPixel => in_halves(denominator - numerator),
            CoordinateTransform::PytorchHalfPixel => {
                in_halves((denominator - numerator) * (&self.output - 1).is_positive())
            }
            CoordinateTransform::TfHalfPixelForNn => {
                in_halves(numerator.is_equal(denominator).choose(0, denominator))
            }
            CoordinateTransform::HalfPixelSymmetric => {
                in_halves(denominator - numerator + &self.input * numerator - &self.output * denominator)
            }
            CoordinateTransform::Asymmetric => [denominator.clone(), Dim::ZERO, numerator.clone()],
            CoordinateTransform::AlignCorners => {
                [&self.input - 1, Dim::ZERO, (&self.output - 1).greater(&Dim::ONE)]
            }
            CoordinateTransform::TfCropAndResize => return None,
        })
    }

    /// The index of each output's nearest element, if that can be found in integers.
    fn exact_nearest(&self, graph: &mut GraphBuilder, options: &Resize) -> Result<Option<InsId>> {
        let (Some([slope, offset, divisor]), Some(scale)) =
            (self.exact_positions(options.transform), &self.exact_scale)
        else {
            return Ok(None);
        };
        // Each mode is a floor after adding this many times 1 / (2 · divisor).
        let bias = match options.nearest_mode {
            NearestMode::RoundPreferFloor => &divisor - 1,
            NearestMode::RoundPreferCeil => divisor.clone(),
            NearestMode::Floor => Dim::ZERO,
            NearestMode::Ceil => &divisor * 2 - 1,
            NearestMode::FloorUnlessShrinking => {
                (&scale.denominator - &scale.numerator).is_positive() * (&divisor * 2 - 1)
            }
        };
        let index = graph.iota(DType::I64, &self.output, 0)?;
        let numerators = graph.affine(index, slope * 2, offset * 2 + bias)?;
        // Division rounds a negative quotient up, but those are clamped to 0 either way.
        graph.div(numerators, divisor * 2).map(Some)
    }

    /// The positions as doubles. One that only the rounding of a float scale or crop keeps from being a multiple of
    /// ½ is moved there.
    fn snapped_positions(&self, graph: &mut GraphBuilder, transform: CoordinateTransform) -> Result<InsId> {
        let positions = self.positions(graph, transform, DType::F64)?;
        let halves = graph.mul(positions, 2.0).and_then(|doubled| graph.add(Unary::Nearbyint, &[doubled]))?;
        let snapped = graph.mul(halves, 0.5)?;
        let distance = graph.sub(positions, snapped).and_then(|error| graph.add(Unary::Abs, &[error]))?;
        let input = graph.size_value(&self.input, DType::F64)?;
        let rounding_error = graph.mul(input, f64::from(f32::EPSILON) / 2.0)?;
        let is_close = graph.less(distance, rounding_error)?;
        graph.where_(is_close, snapped, positions)
    }

    fn rounded(&self, graph: &mut GraphBuilder, positions: InsId, mode: NearestMode) -> Result<InsId> {
        let (shift, rounding) = match mode {
            NearestMode::RoundPreferFloor => (-0.5, Unary::Ceil),
            NearestMode::RoundPreferCeil => (0.5, Unary::Floor),
            NearestMode::Floor => (0.0, Unary::Floor),
            NearestMode::Ceil => (0.0, Unary::Ceil),
            NearestMode::FloorUnlessShrinking => {
                let (up, down) =
                    (graph.add(Unary::Ceil, &[positions])?, graph.add(Unary::Floor, &[positions])?);
                let shrinks = graph.less(self.scale, 1.0)?;
                return graph.where_(shrinks, up, down);
            }
        };
        let shifted = graph.plus(positions, shift)?;
        graph.add(rounding, &[shifted])
    }

    /// The whole numbers `places` as indices, the edge standing in for those outside.
    fn indices(&self, graph: &mut GraphBuilder, places: InsId) -> Result<InsId> {
        let inside = graph.clamp(places, 0.0, &self.input - 1)?;
        graph.cast(inside, DType::I64)
    }

    fn nearest(&self, graph: &mut GraphBuilder, x: InsId, options: &Resize) -> Result<InsId> {
        let places = match self.exact_nearest(graph, options)? {
            Some(places) => places,
            None => {
                let positions = self.snapped_positions(graph, options.transform)?;
                self.rounded(graph, positions, options.nearest_mode)?
            }
        };
        self.indices(graph, places).and_then(|indices| graph.gather(x, self.axis, indices))
    }

    fn filtered(&self, graph: &mut GraphBuilder, x: InsId, options: &Resize) -> Result<InsId> {
        let Resize { filter, antialias, exclude_outside, .. } = *options;
        let positions = self.positions(graph, options.transform, DType::F32)?;
        let narrowing =
            if antialias { graph.minimum(self.scale, 1.0)? } else { graph.scalar(DType::F32, 1.0)? };
        let reach =
            graph.div(filter.reach() as f64, narrowing).and_then(|reach| graph.add(Unary::Ceil, &[reach]))?;
        let reach = graph.count(reach, &SIZE_LIMIT.into())?;
        // Everything from here on is [taps, output].
        let taps = graph.iota(DType::F32, &(&reach * 2), 1)?;
        let first = graph.add(Unary::Floor, &[positions]).and_then(|floor| graph.sub(floor, &reach - 1))?;
        let places = graph.plus(first, taps)?;
        let offsets = graph.sub(places, positions).and_then(|offsets| graph.mul(offsets, narrowing))?;
        let mut weights = filter.weight(graph, offsets, options.cubic_coefficient)?;
        if exclude_outside {
            let inside =
                graph.clamp(places, 0.0, &self.input - 1).and_then(|clamped| graph.equal(clamped, places))?;
            weights = graph.where_(inside, weights, 0.0)?;
        }
        if exclude_outside || antialias {
            weights =
                graph.reduce(Reduction::Sum, weights, &[0]).and_then(|total| graph.div(weights, total))?;
        }
        let inputs = [x, self.indices(graph, places)?, graph.cast(weights, graph.dtype_of(x))?];
        graph.add(WeightedGather { axis: self.axis as i64 }, &inputs)
    }

    /// Whether the crop takes each output from outside the input, to broadcast with a result of `rank`.
    fn is_outside(&self, graph: &mut GraphBuilder, rank: usize) -> Result<InsId> {
        let positions = self.snapped_positions(graph, CoordinateTransform::TfCropAndResize)?;
        let (before, after) = (graph.less(positions, 0.0)?, graph.greater(positions, &self.input - 1)?);
        let outside = graph.or(before, after)?;
        graph.unsqueeze_trailing(outside, rank - 1 - self.axis)
    }
}

/// The `count` elements of the vector `list`, which `what` names, as float scalars.
fn floats(graph: &mut GraphBuilder, list: InsId, count: usize, what: &str) -> Result<Vec<InsId>> {
    let dims = graph.dims_of(list);
    ensure!(dims == [count.into()], "{what} needs {count} values, not sizes {dims:?}");
    let list = graph.cast(list, DType::F32)?;
    (0..count).map(|index| graph.select(list, 0, index)).collect()
}

/// The least of `scales`, or with `greatest` the greatest.
fn extreme_scale(graph: &mut GraphBuilder, scales: &[Fraction], greatest: bool) -> Result<Fraction> {
    let mut best = scales[0].clone();
    for other in &scales[1..] {
        let excess = &other.numerator * &best.denominator - &best.numerator * &other.denominator;
        let is_better = if greatest { excess } else { -&excess }.is_positive();
        best = Fraction {
            numerator: graph.named(&is_better.choose(&other.numerator, &best.numerator))?,
            denominator: graph.named(&is_better.choose(&other.denominator, &best.denominator))?,
        };
    }
    Ok(best)
}

impl Resize {
    fn resized_axes(
        &self,
        graph: &mut GraphBuilder,
        dims: &[Dim],
        size: OutputSize,
    ) -> Result<Vec<ResizedAxis>> {
        let axes = self.axes.clone().unwrap_or_else(|| (0..dims.len()).collect());
        let mut resized = Vec::new();
        match size {
            OutputSize::Scales(scales) => {
                for (&axis, scale) in axes.iter().zip(floats(graph, scales, axes.len(), "scales")?) {
                    resized.push(ResizedAxis::by_scale(graph, axis, &dims[axis], scale)?);
                }
            }
            OutputSize::Sizes(sizes, aspect_ratio) => {
                let sizes = graph.lengths(sizes)?;
                ensure!(sizes.len() == axes.len(), "sizes needs {} values, not {}", axes.len(), sizes.len());
                let ratio = |(&axis, size): (&usize, &Dim)| Fraction {
                    numerator: size.clone(),
                    denominator: dims[axis].clone(),
                };
                let scales: Vec<Fraction> = axes.iter().zip(&sizes).map(ratio).collect();
                let common = match aspect_ratio {
                    _ if scales.is_empty() => None,
                    AspectRatio::Stretch => None,
                    AspectRatio::NotLarger => Some(extreme_scale(graph, &scales, false)?),
                    AspectRatio::NotSmaller => Some(extreme_scale(graph, &scales, true)?),
                };
                for (&axis, own) in axes.iter().zip(scales) {
                    let output = match &common {
                        Some(Fraction { numerator, denominator }) => graph.named(
                            &(&dims[axis] * numerator * 2 + denominator).div_floor(&(denominator * 2)),
                        )?,
                        None => own.numerator.clone(),
                    };
                    resized.push(ResizedAxis::by_fraction(
                        graph,
                        axis,
                        &dims[axis],
                        output,
                        common.clone().unwrap_or(own),
                    )?);
                }
            }
        }
        if let Some(roi) = self.roi.filter(|_| self.transform == CoordinateTransform::TfCropAndResize) {
            let roi = floats(graph, roi, 2 * axes.len(), "roi")?;
            for (index, axis) in resized.iter_mut().enumerate() {
                axis.crop = Some([roi[index], roi[axes.len() + index]]);
            }
        }
        resized.retain(|axis| !axis.is_unchanged(self.transform));
        Ok(resized)
    }

    /// `x` resized to `size`.
    pub fn apply(&self, graph: &mut GraphBuilder, x: InsId, size: OutputSize) -> Result<InsId> {
        let (dtype, dims) = (graph.dtype_of(x), graph.dims_of(x));
        let mut axes = self.resized_axes(graph, &dims, size)?;
        // Outer axes copy longer runs, so they get the largest tensor.
        if axes.iter().all(|axis| (&axis.output - &axis.input).bounds().0 >= 0) {
            axes.reverse();
        }
        let rounds = self.filter != Filter::Nearest && !dtype.is_float();
        let widens = rounds || (self.filter != Filter::Nearest && dtype.size() == 1);
        let mut y = graph.cast(x, if widens { DType::F32 } else { dtype })?;
        for axis in &axes {
            y = match self.filter {
                Filter::Nearest => axis.nearest(graph, y, self)?,
                _ => axis.filtered(graph, y, self)?,
            };
        }
        for axis in axes.iter().filter(|axis| axis.crop.is_some()) {
            let outside = axis.is_outside(graph, dims.len())?;
            y = graph.where_(outside, self.extrapolation_value, y)?;
        }
        if rounds {
            y = graph.add(Unary::Nearbyint, &[y])?;
        }
        graph.cast(y, dtype)
    }
}
