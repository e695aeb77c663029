//! Operators that write updates into a copy of their first input.

use super::rules::{exactly, have_dims, same_type};
use super::{Class, Declared, GatherElements, GatherNd, Rule};
use crate::{Binary, DType, Result, Shape, ensure};

/// Each way of combining an update with the element that is there, with the names that it gives.
const COMBINATIONS: [(Option<Binary>, [&str; 2]); 5] = [
    (None, ["scatter_none", "scatternd_none"]),
    (Some(Binary::Add), ["scatter_add", "scatternd_add"]),
    (Some(Binary::Mul), ["scatter_mul", "scatternd_mul"]),
    (Some(Binary::Min), ["scatter_min", "scatternd_min"]),
    (Some(Binary::Max), ["scatter_max", "scatternd_max"]),
];

fn names(combine: Option<Binary>) -> [&'static str; 2] {
    COMBINATIONS
        .iter()
        .find(|(known, _)| *known == combine)
        .map_or(["scatter", "scatternd"], |&(_, names)| names)
}

/// The shape of a scatter whose updates are what `gather` would read.
fn scattered(gather: &dyn Rule, inputs: &[Shape]) -> Result<Shape> {
    let [data, _, updates] = exactly(inputs)?;
    same_type(&[data.clone(), updates.clone()])?;
    have_dims(&inputs[2..], gather.infer(&inputs[..2])?.dims())?;
    Ok(data.like(data.dims().to_vec()))
}

/// (data, indices, updates): ONNX's ScatterElements, applied in row-major order of the updates.
#[derive(Clone, Debug, PartialEq)]
pub struct ScatterElements {
    /// How an update meets the element that is there; `None` replaces it. It gives the operator its name.
    pub combine: Option<Binary>,
    /// The axis of the data that the indices select along.
    pub axis: i64,
    /// Whether an update whose index is out of range is dropped, and not an error.
    pub skip_out_of_bounds: bool,
}

impl Declared for ScatterElements {
    fn name(&self) -> &'static str {
        names(self.combine)[0]
    }

    fn class(&self) -> Class {
        Class::Gather
    }

    fn named() -> Vec<Self> {
        COMBINATIONS.map(|(combine, _)| Self { combine, axis: 0, skip_out_of_bounds: false }).into()
    }

    operator!(@attributes axis, skip_out_of_bounds);
}

impl Rule for ScatterElements {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        scattered(&GatherElements { axis: self.axis }, inputs)
    }
}

/// (data, indices, updates): ONNX's ScatterND, applied in row-major order of the updates.
#[derive(Clone, Debug, PartialEq)]
pub struct ScatterNd {
    /// As for [`ScatterElements::combine`].
    pub combine: Option<Binary>,
}

impl Declared for ScatterNd {
    fn name(&self) -> &'static str {
        names(self.combine)[1]
    }

    fn class(&self) -> Class {
        Class::Gather
    }

    fn named() -> Vec<Self> {
        COMBINATIONS.map(|(combine, _)| Self { combine }).into()
    }
}

impl Rule for ScatterNd {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        scattered(&GatherNd { batch_dims: 0 }, inputs)
    }
}

operator! {
    /// (data, starts, update): the data with each entry of its first axis overwritten by that of the update, from that
    /// entry's start on `axis`. The starts are a vector of `I64`. It is an error if an update does not fit.
    struct UpdateSlice = "update_slice", Gather {
        /// The one axis on which the update may be shorter than the data. It is not the first.
        axis: usize = 1,
    }
}

impl Rule for UpdateSlice {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [data, starts, update] = exactly(inputs)?;
        same_type(&[data.clone(), update.clone()])?;
        let has_axis = (1..data.rank()).contains(&self.axis) && update.rank() == data.rank();
        ensure!(has_axis, "the data and the update need one rank, and axis {} after the first", self.axis);
        ensure!(starts.dtype() == DType::I64, "needs int64 starts, not {}", starts.dtype());
        have_dims(&inputs[1..2], &data.dims()[..1])?;
        let mut dims = data.dims().to_vec();
        dims[self.axis] = update.dims()[self.axis].clone();
        have_dims(&inputs[2..], &dims)?;
        Ok(data.standard())
    }
}
