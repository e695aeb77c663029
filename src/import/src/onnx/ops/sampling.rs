//! Operators that read images at computed positions.

use migraphx_ir::{Builder, DType, Dim, InsId, Reduction, Result, Unary, bail, ensure};

use super::resize::Filter;
use super::window::{convolution_of, with_bias};
use super::{Node, Outputs, Table, one};
use crate::graph_builder::{Host, SIZE_LIMIT};
use crate::shorthand::Shorthand;

/// Whole-numbered places along one axis, in range, with their weights.
type Taps = Vec<(InsId, InsId)>;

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
        let (origin, mut taps) = (node.add(rounding, &[position])?, Vec::new());
        for step in if filter == Filter::Nearest { 0..=0 } else { 1 - filter.reach()..=filter.reach() } {
            let place = node.plus(origin, step as f64)?;
            let offset = node.sub(place, if filter == Filter::Nearest { place } else { position })?;
            let (mut weight, folded) = (filter.weight(node, offset, -0.75)?, self.fold(node, place, len)?);
            if self == Self::Zeros {
                weight = node.equal(folded, place).and_then(|inside| node.where_(inside, weight, 0.0))?;
            }
            taps.push((folded, weight));
        }
        Ok(taps)
    }
}

/// For each combination of `taps`, the weighted channels [points…, C] of images `x` [N, C, spatial…].
///
/// `image` says which image each point reads; it and the taps broadcast to the points' sizes.
fn corners(node: &mut Node, x: InsId, image: InsId, taps: &[Taps]) -> Outputs {
    let dims = node.dims_of(x);
    let table = node.move_axis(x, 1, dims.len() - 1)?;
    let table = node.reshape(table, &[&dims[0] * Dim::product(&dims[2..]), dims[1].clone()])?;
    let mut combinations = vec![(image, node.scalar(node.dtype_of(x), 1.0)?)];
    for (len, taps) in dims[2..].iter().zip(taps) {
        let pairs = combinations.iter().flat_map(|&so_far| taps.iter().map(move |&tap| (so_far, tap)));
        let extend = |((row, weight), (place, share)): ((InsId, InsId), (InsId, InsId))| {
            let (place, share) = (node.cast(place, DType::I64)?, node.cast(share, node.dtype_of(x))?);
            Ok((node.affine(row, len, place)?, node.mul(weight, share)?))
        };
        combinations = pairs.map(extend).collect::<Result<_>>()?;
    }
    let weighted = |(row, weight)| {
        let (values, weight) = (node.gather(table, 0, row)?, node.unsqueeze_trailing(weight, 1)?);
        node.mul(values, weight)
    };
    combinations.into_iter().map(weighted).collect()
}

fn interpolate(node: &mut Node, x: InsId, image: InsId, taps: &[Taps]) -> Result<InsId> {
    let terms = corners(node, x, image, taps)?;
    terms[1..].iter().try_fold(terms[0], |sum, &term| node.plus(sum, term))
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
    let mut coordinates = vec![node.full(node.dtype_of(matrix), spatial, 1.0)?];
    for (axis, len) in spatial.iter().enumerate() {
        let index = node.iota(node.dtype_of(matrix), len, spatial.len() - 1 - axis)?;
        let unit = match node.flag("align_corners", false)? {
            true => node.div(index, (len - 1).greater(&Dim::ONE))?,
            false => node.plus(index, 0.5).and_then(|middle| node.div(middle, len))?,
        };
        coordinates
            .insert(0, node.affine(unit, 2.0, -1.0).and_then(|signed| node.broadcast(signed, spatial))?);
    }
    let points = node.stack(&coordinates, spatial.len())?;
    let points = node.reshape(points, &[Dim::product(spatial), coordinates.len().into()])?;
    let grid = node.matmul_transposed(points, matrix)?;
    let grid = node.reshape(grid, &[&node.dims_of(theta)[..1], spatial, &[spatial.len().into()]].concat())?;
    one(node.cast(grid, node.dtype_of(theta)))
}

fn roi_align(node: &mut Node) -> Outputs {
    let (input, rois) = (node.input(0)?, node.widen(node.input(1)?)?);
    let (dims, x) = (node.dims::<4>(input, "X")?, node.widen(input)?);
    let shifts = [("half_pixel", 0.5), ("output_half_pixel", 0.0)];
    let shift = if node.opset < 16 { 0.0 } else { node.choice("coordinate_transformation_mode", &shifts)? };
    // Points are [region, row, column, sample in the row, sample in the column].
    let corners_of = node
        .affine(rois, node.float("spatial_scale", 1.0)?, -shift)
        .and_then(|rois| node.unsqueeze_trailing(rois, 4))?;
    let (dtype, mut taps, mut used) = (node.dtype_of(rois), Vec::new(), Vec::new());
    for (axis, name) in ["output_height", "output_width"].into_iter().enumerate() {
        let (bins, len) = (Dim::from(node.int(name, 1)?), &dims[2 + axis]);
        let (start, end) = (node.select(corners_of, 1, 1 - axis)?, node.select(corners_of, 1, 3 - axis)?);
        let extent = node
            .sub(end, start)
            .and_then(|extent| node.maximum(extent, if shift == 0.0 { 1.0 } else { f64::NEG_INFINITY }))?;
        let bin = node.div(extent, &bins)?;
        let samples = match node.int("sampling_ratio", 0)? {
            ratio @ 1.. => node.scalar(dtype, ratio)?,
            _ => node.add(Unary::Ceil, &[bin])?,
        };
        let most = node
            .reduce_squeezed(Reduction::Max, samples, &Vec::from_iter(0..node.rank_of(samples)))
            .and_then(|most| node.maximum(most, 1.0))?;
        let most = node.count(most, &SIZE_LIMIT.into())?;
        let (index, sample) = (node.iota(dtype, &bins, 3 - axis)?, node.iota(dtype, &most, 1 - axis)?);
        let (divisor, middle) = (node.maximum(samples, 1.0)?, node.plus(sample, 0.5)?);
        let along = node.div(middle, divisor).and_then(|within| node.plus(within, index))?;
        let position = node.affine(along, bin, start)?;
        // A sample more than one element outside is 0; a nearer one takes the edge.
        let near = node.clamp(position, -1.0, len).and_then(|clamped| node.equal(clamped, position))?;
        let position = node.clamp(position, 0.0, len - 1)?;
        let pair = Border::Edge.taps(node, position, len, Filter::Linear)?;
        taps.push(
            pair.into_iter()
                .map(|(place, weight)| Ok((place, node.where_(near, weight, 0.0)?)))
                .collect::<Result<Taps>>()?,
        );
        used.push((node.less(sample, samples)?, divisor));
    }
    let image = node.cast(node.input(2)?, DType::I64).and_then(|image| node.unsqueeze_trailing(image, 4))?;
    let counted = node.and(used[0].0, used[1].0).and_then(|counted| node.unsqueeze_trailing(counted, 1))?;
    let y = if node.choice("mode", &[("avg", true), ("max", false)])? {
        let share = node
            .mul(used[0].1, used[1].1)
            .and_then(|count| node.add(Unary::Recip, &[count]))
            .and_then(|share| node.unsqueeze_trailing(share, 1))?;
        let (share, samples) = (node.where_(counted, share, 0.0)?, interpolate(node, x, image, &taps)?);
        node.mul(samples, share).and_then(|terms| node.reduce_squeezed(Reduction::Sum, terms, &[3, 4]))?
    } else {
        let terms = corners(node, x, image, &taps)?;
        let samples = terms[1..].iter().try_fold(terms[0], |largest, &term| node.maximum(largest, term))?;
        let largest = node
            .where_(counted, samples, f64::NEG_INFINITY)
            .and_then(|samples| node.reduce_squeezed(Reduction::Max, samples, &[3, 4]))?;
        node.equal(largest, f64::NEG_INFINITY).and_then(|empty| node.where_(empty, 0.0, largest))?
    };
    one(node.move_axis(y, 3, 1).and_then(|y| node.cast(y, node.dtype_of(input))))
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
