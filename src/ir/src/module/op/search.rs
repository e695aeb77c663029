//! Operators that sort, select or solve.
//!
//! Where the data decides how many results there are, they are padded with zeros to the most that there can be.
//! [`BindSizes`](super::BindSizes) and a slice then give the true size.

use super::Rule;
use super::rules::{exactly, resolve_axis};
use crate::{DType, Dim, Result, Shape, bail, ensure};

operator! {
    /// The k greatest or least elements along an axis, sorted, with their int64 indices. Gives a tuple.
    ///
    /// Of equal elements the first comes first. NaN counts as the greatest.
    struct TopK = "topk", Scan {
        /// How many are kept.
        k: Dim = Dim::ONE,
        /// The axis that is searched.
        axis: i64 = 0,
        /// Whether the greatest are wanted.
        largest: bool = true,
    }
}

impl Rule for TopK {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        let (axis, mut dims) = (resolve_axis(self.axis, x.rank())?, x.dims().to_vec());
        ensure!(
            (&dims[axis] - &self.k).bounds().1 >= 0,
            "k = {} is more than the {} elements there are",
            self.k,
            dims[axis]
        );
        dims[axis] = self.k.clone();
        Ok(Shape::tuple(vec![Shape::new(x.dtype(), &dims), Shape::new(DType::I64, &dims)]))
    }
}

operator! {
    /// The int64 indices [rank, elements] of the elements that are not zero, in row-major order.
    struct NonZero = "nonzero", Scan;
}

impl Rule for NonZero {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        Ok(Shape::new(DType::I64, [x.rank().into(), x.elements()]))
    }
}

operator! {
    /// Finds the distinct rows of a matrix. Gives a tuple of int64 tensors: where each first occurs, which of
    /// them each row is, how often each occurs, and their number.
    struct Unique = "unique_rows", Scan {
        /// Whether they are in ascending order, and not in order of first occurrence.
        sorted: bool = true,
    }
}

impl Rule for Unique {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        let [rows, _] = x.dims() else { bail!(Invalid, "needs a matrix, not {:?}", x.dims()) };
        let each = Shape::new(DType::I64, [rows]);
        Ok(Shape::tuple(vec![each.clone(), each.clone(), each, Shape::scalar(DType::I64)]))
    }
}

operator! {
    /// (boxes [B, N, 4], scores [B, C, N], overlap threshold, optional score threshold): ONNX's
    /// NonMaxSuppression. Gives a tuple: the int64 (batch, class, box) of each selected box, and their number.
    struct NonMaxSuppression = "suppress_boxes", Scan {
        /// Whether a box is (x, y, width, height) of its centre, and not two opposite corners.
        center_point_box: bool = false,
        /// The most boxes that are selected for each batch and class.
        limit: Dim = Dim::ZERO,
    }
}

impl Rule for NonMaxSuppression {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let ([boxes, scores, _] | [boxes, scores, _, _]) = inputs else {
            bail!(Invalid, "takes 3 or 4 inputs")
        };
        let [batches, classes, count] = scores.dims() else {
            bail!(Invalid, "scores need rank 3, not {:?}", scores.dims())
        };
        let fits = boxes.may_have_dims(&[batches.clone(), count.clone(), Dim::from(4)]);
        ensure!(fits, "boxes {:?} do not fit scores {:?}", boxes.dims(), scores.dims());
        ensure!(
            inputs[2..].iter().all(|threshold| threshold.elements().is(1)),
            "a threshold must have one element"
        );
        let selected = batches * classes * count.lesser(&self.limit.greater(&Dim::ZERO));
        Ok(Shape::tuple(vec![Shape::new(DType::I64, [selected, Dim::from(3)]), Shape::scalar(DType::I64)]))
    }
}

operator! {
    /// The determinant of each square matrix in the last two axes.
    struct Determinant = "determinant", Scan;
}

impl Rule for Determinant {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        match x.dims() {
            [batch @ .., rows, columns] if rows.may_equal(columns) && x.dtype().is_float() => {
                Ok(Shape::new(x.dtype(), batch))
            }
            dims => bail!(Invalid, "needs square matrices of floats, not {} {dims:?}", x.dtype()),
        }
    }
}
