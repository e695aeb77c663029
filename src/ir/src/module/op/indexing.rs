//! Operators that move elements about, or make them from sizes.

use super::rules::{exactly, resolve_axes, resolve_axis, same_type};
use super::{Rule, reshaped_dims};
use crate::{DType, Dim, Result, Scalar, Shape, Tensor, bail, ensure, fixed_dims};

operator! {
    /// A row-major copy with other sizes.
    struct Reshape = "reshape", Gather {
        /// The result's sizes: see [`reshaped_dims`].
        dims: Vec<Dim> = Vec::new(),
    }
}

impl Rule for Reshape {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        Ok(Shape::new(x.dtype(), reshaped_dims(x, &self.dims)?))
    }
}

operator! {
    /// Joins the inputs along one axis.
    struct Concat = "concat", Gather {
        /// The axis along which they are concatenated.
        axis: i64 = 0,
    }
}

impl Concat {
    /// Only this many leading inputs decide the result's layout, so that editing a later one costs no scan.
    pub const VOTERS: usize = 64;
}

impl Rule for Concat {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let Some((first, rest)) = inputs.split_first() else { bail!(Invalid, "needs an input") };
        same_type(inputs)?;
        let axis = resolve_axis(self.axis, first.rank())?;
        let mut dims = first.dims().to_vec();
        for input in rest {
            let agree = input.rank() == dims.len()
                && (0..dims.len()).all(|other| other == axis || input.dims()[other].may_equal(&dims[other]));
            ensure!(agree, "{:?} and {:?} differ outside axis {axis}", first.dims(), input.dims());
        }
        dims[axis] = Dim::sum(inputs.iter().map(|input| &input.dims()[axis]));
        let order = Shape::common_order(first.rank(), inputs.iter().take(Self::VOTERS));
        Ok(Shape::packed(first.dtype(), dims, &order))
    }
}

name_table! {
    /// What [`Pad`] puts outside the input.
    enum PadMode {
        Constant = "constant",
        Reflect = "reflect",
        Edge = "edge",
        Wrap = "wrap",
    }
}

enum_attribute!(PadMode as number);

operator! {
    /// Extends or crops each axis at both ends.
    struct Pad = "pad", Gather {
        /// What the new elements are.
        mode: PadMode = PadMode::Constant,
        /// The amounts at all beginnings, then at all ends. Negative ones crop.
        pads: Vec<Dim> = Vec::new(),
        /// The constant, clamped to the type.
        value: f32 = 0.0,
    }
}

impl Rule for Pad {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        ensure!(
            self.pads.len() == 2 * x.rank(),
            "rank {} needs {} pads, not {}",
            x.rank(),
            2 * x.rank(),
            self.pads.len()
        );
        let padded =
            x.like((0..x.rank()).map(|i| &x.dims()[i] + &self.pads[i] + &self.pads[x.rank() + i]).collect());
        let from_nothing = self.mode != PadMode::Constant && x.elements().is(0) && !padded.elements().is(0);
        ensure!(!from_nothing, "an empty tensor can only be padded with a constant");
        Ok(padded)
    }
}

operator! {
    /// Reverses the order along some axes.
    struct Reverse = "reverse", Gather {
        /// The axes that are reversed.
        axes: Vec<i64> = Vec::new(),
    }
}

impl Rule for Reverse {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        resolve_axes(&self.axes, x.rank())?;
        Ok(x.like(x.dims().to_vec()))
    }
}

/// (data, indices), the latter of an integer type.
fn data_and_indices(inputs: &[Shape]) -> Result<&[Shape; 2]> {
    let pair @ [_, indices] = exactly(inputs)?;
    ensure!(indices.dtype().is_integer(), "indices must be integers, not {}", indices.dtype());
    Ok(pair)
}

operator! {
    /// (data, indices): ONNX's Gather, row-major. Negative indices count from the end; out of range is an error.
    struct Gather = "gather", Gather {
        /// The axis of the data that the indices select along.
        axis: i64 = 0,
    }
}

impl Rule for Gather {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [data, indices] = data_and_indices(inputs)?;
        let axis = resolve_axis(self.axis, data.rank())?;
        Ok(Shape::new(
            data.dtype(),
            [&data.dims()[..axis], indices.dims(), &data.dims()[axis + 1..]].concat(),
        ))
    }
}

operator! {
    /// (data, indices): ONNX's GatherElements, row-major.
    struct GatherElements = "gather_elements", Gather {
        /// The axis of the data that the indices select along.
        axis: i64 = 0,
    }
}

impl Rule for GatherElements {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [data, indices] = data_and_indices(inputs)?;
        let axis = resolve_axis(self.axis, data.rank())?;
        let overshoots =
            |other: usize| other != axis && (&data.dims()[other] + 1).never_exceeds(&indices.dims()[other]);
        let fits = indices.rank() == data.rank() && !(0..data.rank()).any(overshoots);
        ensure!(fits, "indices {:?} do not fit in data {:?}", indices.dims(), data.dims());
        Ok(Shape::new(data.dtype(), indices.dims()))
    }
}

operator! {
    /// (data, indices): ONNX's GatherND, row-major.
    struct GatherNd = "gathernd", Gather {
        /// How many leading axes data and indices share.
        batch_dims: usize = 0,
    }
}

impl Rule for GatherNd {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [data, indices] = data_and_indices(inputs)?;
        let Some((depth, outer)) = indices.dims().split_last() else {
            bail!(Invalid, "indices need an axis")
        };
        let Some(depth) = depth.as_usize() else {
            bail!(Unsupported, "the indices' last size must be fixed")
        };
        let batch = self.batch_dims;
        let fits = batch <= outer.len()
            && batch + depth <= data.rank()
            && outer[..batch].iter().zip(data.dims()).all(|(a, b)| a.may_equal(b));
        ensure!(
            fits,
            "indices {:?} do not fit data {:?} with {batch} batch axes",
            indices.dims(),
            data.dims()
        );
        Ok(Shape::new(data.dtype(), [outer, &data.dims()[batch + depth..]].concat()))
    }
}

operator! {
    /// An int64 tensor whose elements are expressions over sizes. It is a literal once those are known.
    struct DimensionValues = "dimension_values", Gather {
        /// The elements, in row-major order.
        values: Vec<Dim> = Vec::new(),
        /// The result's lengths.
        lens: Vec<usize> = Vec::new(),
    }
}

impl DimensionValues {
    /// The tensor. Fails while an element is symbolic.
    pub fn to_tensor(&self) -> Result<Tensor> {
        match self.values.iter().map(|value| value.as_const().map(Scalar::from)).collect::<Option<Vec<_>>>() {
            Some(values) => Tensor::from_scalars(Shape::of(DType::I64, &self.lens), values),
            None => bail!(Invalid, "no input gives the sizes in {:?}", self.values),
        }
    }
}

impl Rule for DimensionValues {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [] = exactly(inputs)?;
        let shape = Shape::of(DType::I64, &self.lens);
        let count = fixed_dims(&[shape.elements()]);
        ensure!(
            count == Some(vec![self.values.len()]),
            "{} values do not fill {:?}",
            self.values.len(),
            self.lens
        );
        Ok(shape)
    }
}

operator! {
    /// A row-major copy of the same bits, as another type of the same size.
    struct BitCast = "bit_cast", Gather {
        /// The result's type.
        target_type: DType = DType::Bool,
    }
}

impl Rule for BitCast {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        ensure!(
            x.dtype().size() == self.target_type.size(),
            "{} and {} differ in size",
            x.dtype(),
            self.target_type
        );
        Ok(Shape::new(self.target_type, x.dims()))
    }
}

operator! {
    /// Doubles drawn evenly from between 0 and 1, both left out.
    struct RandomUniform = "draw_uniform", Gather {
        /// The result's sizes.
        dims: Vec<Dim> = Vec::new(),
        /// With a seed, every run draws the same; without one, each draws afresh.
        seed: Option<i64> = None,
    }
}

impl Rule for RandomUniform {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [] = exactly(inputs)?;
        Ok(Shape::new(DType::F64, &self.dims))
    }
}

operator! {
    /// The int64 vector 0, 1, 2, ….
    struct Iota = "iota", Gather {
        /// The length.
        len: Dim = Dim::ZERO,
    }
}

impl Rule for Iota {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [] = exactly(inputs)?;
        Ok(Shape::new(DType::I64, [&self.len]))
    }
}
