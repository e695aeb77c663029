//! Reading sizes from tensors, and checking them now or in a run.

use migraphx_ir::op::Assert;
use migraphx_ir::{Bindings, Builder, DType, Dim, InsId, Reduction, Result, Scalar, bail, ensure};

use super::{GraphBuilder, SIZE_LIMIT, is_from_data};

/// Whatever builds through a [`GraphBuilder`]: the builder itself, or a front end's view of one node.
pub trait Frontend: Builder {
    /// The builder underneath.
    fn graph(&mut self) -> &mut GraphBuilder;

    /// Fails with `message` and the `shown` values unless `condition` is positive: now if that is certain, and
    /// otherwise in a run.
    fn require(&mut self, condition: Dim, message: &str, shown: &[Dim]) -> Result<()> {
        // A condition on the inputs' sizes alone needs no instruction: the shape rules check it for each new size.
        if condition.bounds().1 > 0 && !is_from_data(&condition) {
            return Ok(());
        }
        self.assume(condition, message, shown)
    }

    /// As [`require`](Self::require), for a condition that no shape rule would check.
    fn assume(&mut self, condition: Dim, message: &str, shown: &[Dim]) -> Result<()> {
        let (least, greatest) = condition.bounds();
        let mut check = Assert { condition, message: message.to_owned(), shown: shown.to_vec() };
        if least > 0 || greatest <= 0 {
            return check.check(&Bindings::new());
        }
        if !self.graph().current.checked.insert(check.condition.clone()) {
            return Ok(());
        }
        if let Some(place) = &self.graph().place {
            check.message = format!("{place}: {message}");
        }
        self.graph().module_mut().add(check, &[]).map(drop)
    }

    /// [`require`](Self::require)s each of `values` to be at least `least`.
    fn require_at_least(&mut self, least: i64, values: &[Dim], message: &str) -> Result<()> {
        values
            .iter()
            .try_for_each(|value| self.require(value - least + 1, message, std::slice::from_ref(value)))
    }

    /// [`require`](Self::require)s every element of the bool tensor `holds` to be true.
    fn require_all(&mut self, holds: InsId, message: &str) -> Result<()> {
        let flags = self.cast(holds, DType::I64)?;
        let all = self.reduce(Reduction::Min, flags, &Vec::from_iter(0..self.rank_of(flags)))?;
        let all = self.count(all, &Dim::ONE)?;
        self.require(all, message, &[])
    }

    /// The elements of `id` as sizes, axes or bounds.
    fn sizes(&mut self, id: InsId) -> Result<Vec<Dim>> {
        self.graph().read_sizes(id, -SIZE_LIMIT, SIZE_LIMIT)
    }

    /// The elements of `id` as lengths. A negative one is an error.
    fn lengths(&mut self, id: InsId) -> Result<Vec<Dim>> {
        let sizes = self.sizes(id)?;
        self.require_at_least(0, &sizes, "lengths must be 0 or more")?;
        // The maximum changes no value that passed the check, but tells later shape rules the true range.
        let bounded = |size: &Dim| match is_from_data(size) {
            true => self.graph().named(&size.greater(&Dim::ZERO)),
            false => Ok(size.clone()),
        };
        sizes.iter().map(bounded).collect()
    }

    /// The one element of `id` as a length.
    fn length(&mut self, id: InsId) -> Result<Dim> {
        ensure!(self.shape_of(id).elements().is(1), "expected one value, not sizes {:?}", self.dims_of(id));
        Ok(self.lengths(id)?.swap_remove(0))
    }

    /// The one element of `id` as a size.
    fn size(&mut self, id: InsId) -> Result<Dim> {
        match self.sizes(id)?.as_slice() {
            [size] => Ok(size.clone()),
            sizes => bail!(Invalid, "expected one value, not {}", sizes.len()),
        }
    }

    /// The scalar `id` as a size, where the importer itself computed it as a count from 0 to `limit`.
    fn count(&mut self, id: InsId, limit: &Dim) -> Result<Dim> {
        ensure!(self.shape_of(id).elements().is(1), "expected one value, not sizes {:?}", self.dims_of(id));
        Ok(self.graph().read_sizes(id, 0, limit.bounds().1)?.swap_remove(0))
    }

    /// `size` as a scalar of `dtype`.
    fn size_value(&mut self, size: impl Into<Dim>, dtype: DType) -> Result<InsId> {
        let value = self.graph().sizes_tensor(vec![size.into()], &[])?;
        self.cast(value, dtype)
    }

    /// The one element of `id`, if it is a constant.
    fn constant_scalar(&mut self, id: InsId) -> Result<Option<Scalar>> {
        let Some(tensor) = self.graph().constant(id)? else { return Ok(None) };
        ensure!(tensor.layout().elements() == 1, "expected one value, not sizes {:?}", tensor.lens());
        Ok(tensor.scalars()?.next())
    }
}

impl Frontend for GraphBuilder {
    fn graph(&mut self) -> &mut GraphBuilder {
        self
    }
}
