//! Lists of axes, which may be known only at run time.

use migraphx_ir::op::resolve_axes;
use migraphx_ir::{Dim, Result, ensure};

use crate::builder::{Frontend, GraphBuilder};

/// A list of axes of a tensor.
pub struct Axes {
    /// Each axis, counted from the front.
    listed: Vec<Dim>,
}

impl Axes {
    /// Checks that `axes`, which count from the end if negative, are distinct axes of `rank`.
    pub fn new(graph: &mut GraphBuilder, axes: &[Dim], rank: usize) -> Result<Self> {
        if let Some(fixed) = axes.iter().map(Dim::as_const).collect::<Option<Vec<i64>>>() {
            return Ok(Self { listed: resolve_axes(&fixed, rank)?.into_iter().map(Dim::from).collect() });
        }
        ensure!(axes.len() <= rank, "{} axes are too many for rank {rank}", axes.len());
        let message = format!("axes must be distinct and in range for rank {rank}");
        let mut listed: Vec<Dim> = Vec::new();
        for axis in axes {
            graph.require((axis + rank + 1).lesser(&(Dim::from(rank) - axis)), &message, axes)?;
            let resolved = graph.named(&(axis + (-axis).is_positive() * rank))?;
            let repeats = listed.iter().fold(Dim::ZERO, |count, earlier| count + earlier.is_equal(&resolved));
            graph.require(Dim::ONE - repeats, &message, axes)?;
            listed.push(resolved);
        }
        Ok(Self { listed })
    }

    /// The axes that `axes` lists, or without it the first `count`.
    pub fn or_leading(
        graph: &mut GraphBuilder,
        axes: Option<Vec<Dim>>,
        count: usize,
        rank: usize,
    ) -> Result<Self> {
        Self::new(graph, &axes.unwrap_or_else(|| (0..count).map(Dim::from).collect()), rank)
    }

    /// How many axes are listed.
    pub fn count(&self) -> usize {
        self.listed.len()
    }

    /// The axes, if they are known now.
    pub fn fixed(&self) -> Option<Vec<usize>> {
        migraphx_ir::fixed_dims(&self.listed)
    }

    /// 1 if `axis` is listed, else 0.
    pub fn contains(&self, axis: usize) -> Dim {
        self.value_for(axis, &vec![Dim::ONE; self.count()], Dim::ZERO).is_positive()
    }

    /// The member of `values` that goes with `axis`, or `default` if it is not listed.
    pub fn value_for(&self, axis: usize, values: &[Dim], default: Dim) -> Dim {
        let pairs = self.listed.iter().zip(values);
        if self.fixed().is_some() {
            return pairs
                .filter(|(listed, _)| listed.is(axis as i64))
                .map(|(_, value)| value.clone())
                .next()
                .unwrap_or(default);
        }
        pairs.fold(default.clone(), |sum, (listed, value)| {
            sum + listed.is_equal(&axis.into()) * (value - &default)
        })
    }

    /// For a list of one axis: the product of the sizes before it, its size, and the product of those after.
    pub fn around(&self, graph: &mut GraphBuilder, dims: &[Dim]) -> Result<[Dim; 3]> {
        let (mut parts, mut passed) = ([Dim::ONE, Dim::ONE, Dim::ONE], Dim::ZERO);
        for (axis, dim) in dims.iter().enumerate() {
            let here = self.contains(axis);
            for (part, belongs) in
                parts.iter_mut().zip([Dim::ONE - &passed - &here, here.clone(), passed.clone()])
            {
                *part = graph.named(&(&*part * belongs.choose(dim, 1)))?;
            }
            passed = passed + here;
        }
        Ok(parts)
    }

    /// `dims` without the listed axes.
    pub fn removed_from(&self, graph: &mut GraphBuilder, dims: &[Dim]) -> Result<Vec<Dim>> {
        let mut kept = vec![Dim::ZERO; dims.len().saturating_sub(self.count())];
        let mut position = Dim::ZERO;
        for (axis, dim) in dims.iter().enumerate() {
            let stays = graph.named(&(Dim::ONE - self.contains(axis)))?;
            for (index, size) in kept.iter_mut().enumerate() {
                *size = &*size + position.is_equal(&index.into()) * &stays * dim;
            }
            position = graph.named(&(position + stays))?;
        }
        Ok(kept)
    }

    /// `dims` with a 1 at each listed axis.
    pub fn inserted_in(&self, graph: &mut GraphBuilder, dims: &[Dim]) -> Result<Vec<Dim>> {
        let mut sizes = Vec::new();
        let mut position = Dim::ZERO;
        for axis in 0..dims.len() + self.count() {
            let candidates = dims.iter().enumerate();
            let next =
                candidates.fold(Dim::ZERO, |sum, (index, dim)| sum + position.is_equal(&index.into()) * dim);
            let is_new = graph.named(&self.contains(axis))?;
            position = graph.named(&(&position + 1 - &is_new))?;
            sizes.push(is_new.choose(1, next));
        }
        Ok(sizes)
    }
}
