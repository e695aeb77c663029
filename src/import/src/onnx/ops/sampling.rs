//! Operators that read images at computed positions.

use migraphx_ir::op::{RoiAlign, WeightedGather};
use migraphx_ir::{Builder, DType, Dim, InsId, Reduction, Result, Unary, bail, ensure};

use super::window::{convolution_of, with_bias};
use super::{Node, Outputs, Table, one};
use crate::builder::{Frontend, Shorthand};
use crate::composite::Filter;

/// The elements along one axis that each sample reads, as [taps, points…].
struct Taps {
    /// Whole numbers. One is negative where the element is 0.
    places: InsId,
    weights: InsId,
}

/// What lies outside an image.
#[derive(Clone, Copy, PartialEq)]
enum Border {
    Zeros,
    Edge,
    /// The image mirrored about its edge elements' centres, or with `false` about their outer sides.
    Mirror(bool),
}

impl Border {
    /// `place` moved to where its value comes from.
    fn fold(self, node: &mut Node, mut place: InsId, len: &Dim) -> Result<InsId> {
        if let Self::Mirror(centres) = self {
            let (low, span) = if centres { (0.0, (len - 1).greater(&Dim::ONE)) } else { (-0.5, len.clone()) };
            let within = node.sub(place, low).and_then(|place| node.modulo(place, &span * 2))?;
            let beyond = node.sub(within, &span).and_then(|beyond| node.add(Unary::Abs, &[beyond]))?;
            place = node.sub(&span, beyond).and_then(|place| node.plus(place, low))?;
        }
        node.clamp(place, 0.0, len - 1)
    }

    fn taps(self, node: &mut Node, position: InsId, len: &Dim, filter: Filter) -> Result<Taps> {
        let rounding = if filter == Filter::Nearest { Unary::Nearbyint } else { Unary::Floor };
        let (origin, rank) = (node.add(rounding, &[position])?, node.rank_of(position));
        let (first, count) =
            if filter == Filter::Nearest { (0, 1) } else { (1 - filter.reach(), 2 * filter.reach()) };
        let steps = node
            .iota(node.dtype_of(origin), &count.into(), rank)
            .and_then(|steps| node.plus(steps, first as f64))?;
        let wanted = node.plus(origin, steps)?;
        let offsets = node.sub(wanted, if filter == Filter::Nearest { wanted } else { position })?;
        let mut places = self.fold(node, wanted, len)?;
        if self == Self::Zeros {
            places = node.equal(places, wanted).and_then(|is_inside| node.where_(is_inside, places, -1.0))?;
        }
        Ok(Taps { places, weights: filter.weight(node.graph(), offsets, -0.75)? })
    }
}

/// The channels [points…, C] of images `x` [N, C, spatial…], summed over every combination of `taps`.
///
/// `image` says which image each point reads, and broadcasts to the points' sizes.
fn interpolate(node: &mut Node, x: InsId, image: InsId, taps: &[Taps]) -> Result<InsId> {
    let (dims, dtype) = (node.dims_of(x), node.dtype_of(x));
    let pixels = &dims[0] * Dim::product(&dims[2..]);
    let table = node.move_axis(x, 1, dims.len() - 1)?;
    let table = node.reshape(table, &[pixels.clone(), dims[1].clone()])?;
    let points = node.dims_of(taps[0].places)[1..].to_vec();
    let (mut places, mut weights) = (node.mul(image, Dim::product(&dims[2..]))?, node.scalar(dtype, 1.0)?);
    for (axis, taps) in taps.iter().enumerate() {
        // Each axis' taps get a leading axis of their own, so that broadcasting makes every combination.
        let mut spread = |x: InsId| (0..axis).try_fold(x, |x, _| node.unsqueeze(x, 1));
        let (own_places, own_weights) = (spread(taps.places)?, spread(taps.weights)?);
        let (is_outside, whole) = (node.less(own_places, 0.0)?, node.cast(own_places, DType::I64)?);
        let offsets = node.mul(whole, Dim::product(&dims[3 + axis..]))?;
        // No other offset can bring this one back into the table, so the tap is left out.
        let offsets = node.where_(is_outside, -&pixels, offsets)?;
        places = node.plus(places, offsets)?;
        weights = node.cast(own_weights, dtype).and_then(|own| node.mul(weights, own))?;
    }
    let matrix = [Dim::product(&node.dims_of(places)[..taps.len()]), Dim::product(&points)];
    let inputs = [table, node.reshape(places, &matrix)?, node.reshape(weights, &matrix)?];
    let sums = node.add(WeightedGather { axis: 0 }, &inputs)?;
    node.reshape(sums, &[&points[..], &dims[1..2]].concat())
}

fn grid_sample(node: &mut Node) -> Outputs {
    let (input, grid) = (node.input(0)?, node.widen(node.input(1)?)?);
    let (dims, centres) = (node.dims_of(input), node.flag("align_corners", false)?);
    let axes = dims.len().saturating_sub(2);
    let fits = (1..=4).contains(&axes)
        && node.rank_of(grid) == dims.len()
        && node.dims_of(grid)[axes + 1] == axes.into();
    ensure!(fits, "the grid {:?} does not fit the input {dims:?}", node.dims_of(grid));
    let filter =
        if node.attribute("mode").is_some() { node.choice("mode", Filter::NAMES)? } else { Filter::Linear };
    let border = node.choice(
        "padding_mode",
        &[("zeros", Border::Zeros), ("border", Border::Edge), ("reflection", Border::Mirror(centres))],
    )?;
    let mut taps = Vec::new();
    for (axis, len) in dims[2..].iter().enumerate() {
        let unit =
            node.select(grid, axes + 1, axes - 1 - axis).and_then(|signed| node.affine(signed, 0.5, 0.5))?;
        let mut position = if centres { node.mul(unit, len - 1)? } else { node.affine(unit, len, -0.5)? };
        if filter == Filter::Nearest && border != Border::Zeros {
            position = border.fold(node, position, len)?;
        }
        taps.push(border.taps(node, position, len, filter)?);
    }
    let dtype = node.dtype_of(input);
    let x = node.cast(input, if dtype.is_float() { dtype.arithmetic() } else { DType::F64 })?;
    let y = node.iota(DType::I64, &dims[0], axes).and_then(|image| interpolate(node, x, image, &taps))?;
    one(node.move_axis(y, axes + 1, 1).and_then(|y| node.cast(y, dtype)))
}

fn affine_grid(node: &mut Node) -> Outputs {
    let (theta, dims) = (node.input(0)?, node.lengths(node.input(1)?)?);
    ensure!(dims.len() > 2, "size needs spatial axes");
    let (matrix, spatial) = (node.widen(theta)?, &dims[2..]);
    let [batch, rows, columns] = node.dims(theta, "theta")?;
    let axes = spatial.len();
    ensure!(
        rows == axes.into() && columns == (axes + 1).into(),
        "theta of {rows} by {columns} does not fit size {dims:?}"
    );
    let matrix = node.reshape(matrix, &[vec![batch], vec![Dim::ONE; axes], vec![rows, columns]].concat())?;
    let mut grid = node.select(matrix, axes + 2, axes)?;
    for (axis, len) in spatial.iter().enumerate() {
        let index = node.iota(node.dtype_of(matrix), len, axes - axis)?;
        let unit = match node.flag("align_corners", false)? {
            true => node.div(index, (len - 1).greater(&Dim::ONE))?,
            false => node.plus(index, 0.5).and_then(|middle| node.div(middle, len))?,
        };
        let (signed, column) =
            (node.affine(unit, 2.0, -1.0)?, node.select(matrix, axes + 2, axes - 1 - axis)?);
        grid = node.affine(signed, column, grid)?;
    }
    one(node.cast(grid, node.dtype_of(theta)))
}

fn roi_align(node: &mut Node) -> Outputs {
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let [height, width] = [node.int("output_height", 1)?, node.int("output_width", 1)?];
    ensure!(height > 0 && width > 0, "the output's sizes must be positive, not {height} by {width}");
    let op = RoiAlign {
        height: height as usize,
        width: width as usize,
        sampling_ratio: node.int("sampling_ratio", 0)?.max(0) as usize,
        spatial_scale: node.float("spatial_scale", 1.0)? as f32,
        half_pixel: node.choice_or("coordinate_transformation_mode", &modes, node.opset >= 16)?,
        takes_max: node.choice("mode", &[("avg", false), ("max", true)])?,
    };
    let inputs = [node.input(0)?, node.input(1)?, node.cast(node.input(2)?, DType::I64)?];
    one(node.add(op, &inputs))
}

fn max_roi_pool(node: &mut Node) -> Outputs {
    let (x, rois) = (node.input(0)?, node.cast(node.input(1)?, DType::F32)?);
    let (dims, bins) = (node.dims::<4>(x, "X")?, node.counts("pooled_shape")?.unwrap_or_default());
    ensure!(bins.len() == 2, "pooled_shape needs two values");
    let image = node.select(rois, 1, 0).and_then(|image| node.cast(image, DType::I64))?;
    let scaled = node
        .affine(rois, node.float("spatial_scale", 1.0)?, 0.5)
        .and_then(|scaled| node.add(Unary::Floor, &[scaled]))?;
    let (scaled, mut y) = (node.unsqueeze_trailing(scaled, 4)?, node.gather(x, 0, image)?);
    for axis in 0..2 {
        let (start, end) = (node.select(scaled, 1, 2 - axis)?, node.select(scaled, 1, 4 - axis)?);
        let extent = node
            .sub(end, start)
            .and_then(|extent| node.plus(extent, 1.0))
            .and_then(|extent| node.maximum(extent, 1.0))?;
        let (bin, index) =
            (node.div(extent, bins[axis] as f64)?, node.iota(DType::F32, &bins[axis].into(), 2)?);
        let (low, high) = (node.mul(index, bin)?, node.affine(index, bin, bin)?);
        let (low, high) = (node.add(Unary::Floor, &[low])?, node.add(Unary::Ceil, &[high])?);
        let place = node.iota(DType::F32, &dims[2 + axis], 1).and_then(|place| node.sub(place, start))?;
        let (early, within) = (node.less(place, low)?, node.less(place, high)?);
        let inside = node.add(Unary::Not, &[early]).and_then(|late| node.and(late, within))?;
        // Each round pools the third axis and then swaps it with the last.
        let masked =
            node.unsqueeze(y, 2).and_then(|spread| node.where_(inside, spread, f64::NEG_INFINITY))?;
        y = node
            .reduce_squeezed(Reduction::Max, masked, &[3])
            .and_then(|pooled| node.transpose_matrices(pooled))?;
    }
    one(node.equal(y, f64::NEG_INFINITY).and_then(|empty| node.where_(empty, 0.0, y)))
}

fn deformable_convolution(node: &mut Node) -> Outputs {
    let (x, w, offsets) = (node.input(0)?, node.input(1)?, node.widen(node.input(2)?)?);
    let (convolution, dims, kernel) = (convolution_of(node, x)?, node.dims_of(x), node.dims_of(w));
    let (groups, offset_groups) = (Dim::from(convolution.group), Dim::from(node.int("offset_group", 1)?));
    let (axes, output) = (dims.len() - 2, node.dims_of(offsets));
    if kernel.len() != dims.len() || output.len() != dims.len() || axes > 4 {
        bail!(Invalid, "X {dims:?}, W {kernel:?} and offset {output:?} need one rank, of 6 at most");
    }
    // Each offset group is an image of its own. Points are [image, kernel…, output…].
    let (images, kernel, output) = (&dims[0] * &offset_groups, &kernel[2..], &output[2..]);
    let planes =
        node.reshape(x, &[&[images.clone(), dims[1].div_floor(&offset_groups)], &dims[2..]].concat())?;
    let offsets =
        node.reshape(offsets, &[std::slice::from_ref(&images), kernel, &[axes.into()], output].concat())?;
    let mut taps = Vec::new();
    for axis in 0..axes {
        let (dtype, offset) = (node.dtype_of(offsets), node.select(offsets, 1 + axes, axis)?);
        let (tap, place) = (
            node.iota(dtype, &kernel[axis], 2 * axes - 1 - axis)?,
            node.iota(dtype, &output[axis], axes - 1 - axis)?,
        );
        let corner =
            node.affine(place, convolution.stride[axis] as f64, -(convolution.padding[axis] as f64))?;
        let position = node
            .affine(tap, convolution.dilation[axis] as f64, corner)
            .and_then(|regular| node.plus(regular, offset))?;
        taps.push(Border::Zeros.taps(node, position, &dims[2 + axis], Filter::Linear)?);
    }
    let mut samples =
        node.iota(DType::I64, &images, 2 * axes).and_then(|image| interpolate(node, planes, image, &taps))?;
    if let Some(mask) = node.optional_input(4) {
        samples = node
            .reshape(mask, &[&[images], kernel, output, &[Dim::ONE]].concat())
            .and_then(|mask| node.mul(samples, mask))?;
    }
    let (filters, terms) = (node.dims_of(w)[0].clone(), Dim::product(&node.dims_of(w)[1..]));
    let columns = node.move_axis(samples, 1 + 2 * axes, 1)?;
    let columns = node.shaped(columns, &[&dims[0], &groups, &terms, &Dim::product(output)])?;
    let y = node
        .shaped(w, &[&groups, &filters.div_floor(&groups), &terms])
        .and_then(|rows| node.matmul(rows, columns))?;
    let y = node.reshape(y, &[&[dims[0].clone(), filters], output].concat())?;
    one(with_bias(node, y, 3))
}

pub(super) const TABLE: Table = &[
    ("AffineGrid", affine_grid),
    ("DeformConv", deformable_convolution),
    ("GridSample", grid_sample),
    ("MaxRoiPool", max_roi_pool),
    ("RoiAlign", roi_align),
];
