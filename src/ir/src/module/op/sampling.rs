//! Operators that interpolate at positions that arrive as data.

use super::Rule;
use super::rules::{exactly, resolve_axis};
use crate::{DType, Dim, Result, Shape, bail, ensure};

operator! {
    /// (images [N, C, H, W], regions [R, 4], the image of each region [R]): ONNX's RoiAlign, giving row-major
    /// [R, C, height, width].
    ///
    /// A region is (left, top, right, bottom), and its type may differ from the images'. It is divided into bins,
    /// and each bin combines a grid of bilinear samples. A sample more than one pixel outside the image is 0, and a
    /// nearer one takes the edge. A bin with no samples is 0.
    struct RoiAlign = "roi_align", Gather {
        /// The number of bins down a region.
        height: usize = 1,
        /// The number of bins across a region.
        width: usize = 1,
        /// The samples along each side of a bin. With 0, it is the bin's size in pixels, rounded up.
        sampling_ratio: usize = 0,
        /// Takes the regions' coordinates to pixels.
        spatial_scale: f32 = 1.0,
        /// Whether pixel centres lie at half coordinates. Otherwise a region is at least one pixel on each side.
        half_pixel: bool = true,
        /// Whether a bin is the largest weighted corner of its samples, and not their mean.
        takes_max: bool = false,
    }
}

/// A larger ratio can only be a mistake, and would take hours for a single region.
const MAX_SAMPLING_RATIO: usize = 1 << 12;

impl Rule for RoiAlign {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x, regions, images] = exactly(inputs)?;
        let ([_, channels, _, _], [count]) = (x.dims(), images.dims()) else {
            bail!(
                Invalid,
                "needs images of rank 4 and indices of rank 1, not {:?} and {:?}",
                x.dims(),
                images.dims()
            )
        };
        ensure!(
            regions.may_have_dims(&[count.clone(), Dim::from(4)]),
            "{count} indices need regions of sizes [{count}, 4], not {:?}",
            regions.dims()
        );
        ensure!(x.dtype().is_float() && regions.dtype().is_float(), "images and regions must be floats");
        ensure!(images.dtype().is_integer(), "indices must be integers, not {}", images.dtype());
        ensure!(
            self.sampling_ratio <= MAX_SAMPLING_RATIO,
            "the sampling ratio {} is above {MAX_SAMPLING_RATIO}",
            self.sampling_ratio
        );
        Ok(Shape::new(x.dtype(), [count.clone(), channels.clone(), self.height.into(), self.width.into()]))
    }
}

operator! {
    /// (x, int64 places [taps, len], weights [taps, len]): x with `len` elements along one axis, of which the i-th is
    /// the sum over t of weights[t, i] · x[places[t, i]]. The result is row-major.
    ///
    /// A tap whose place is negative or past the end adds nothing, whatever its weight.
    struct WeightedGather = "weighted_gather", Window {
        /// The axis that places count along.
        axis: i64 = 0,
    }
}

impl Rule for WeightedGather {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x, places, weights] = exactly(inputs)?;
        let (dtype, mut dims) = (x.dtype(), x.dims().to_vec());
        ensure!(
            places.rank() == 2 && weights.may_have_dims(places.dims()),
            "places and weights must be matrices of equal sizes, not {:?} and {:?}",
            places.dims(),
            weights.dims()
        );
        ensure!(places.dtype() == DType::I64, "places must be int64, not {}", places.dtype());
        ensure!(dtype.is_integer() || (dtype.is_float() && dtype.size() > 1), "cannot add up {dtype}");
        ensure!(weights.dtype() == dtype, "the weights must be {dtype}, not {}", weights.dtype());
        dims[resolve_axis(self.axis, x.rank())?] = places.dims()[1].clone();
        Ok(Shape::new(dtype, dims))
    }
}
