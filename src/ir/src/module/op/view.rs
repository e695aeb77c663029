//! Operators whose result shares its input's memory.

use super::Rule;
use super::rules::{exactly, is_permutation, resolve_axes};
use crate::{Dim, Result, Shape, bail, ensure, error};

/// `x` with the given (size, stride) on each axis.
fn with_axes(x: &Shape, axes: impl IntoIterator<Item = (Dim, Dim)>) -> Shape {
    let (dims, strides) = axes.into_iter().unzip();
    Shape::strided(x.dtype(), dims, strides)
}

fn axes_of(x: &Shape) -> Vec<(Dim, Dim)> {
    x.dims().iter().cloned().zip(x.strides().iter().cloned()).collect()
}

operator! {
    /// Reorders the axes.
    struct Transpose = "transpose", View {
        /// Axis `i` of the result is axis `permutation[i]` of the input.
        permutation: Vec<usize> = Vec::new(),
    }
}

impl Rule for Transpose {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        is_permutation(&self.permutation, x.rank())?;
        let axes = axes_of(x);
        Ok(with_axes(x, self.permutation.iter().map(|&axis| axes[axis].clone())))
    }
}

operator! {
    /// Keeps a range of some axes. Negative bounds count from the end, and all are clamped to the axis.
    struct Slice = "slice", View {
        /// The axes that are sliced.
        axes: Vec<i64> = Vec::new(),
        /// The first index kept on each.
        starts: Vec<Dim> = Vec::new(),
        /// One past the last index kept on each.
        ends: Vec<Dim> = Vec::new(),
    }
}

impl Slice {
    /// The slice that keeps `start..end` of one axis.
    pub fn of_axis(axis: usize, start: impl Into<Dim>, end: impl Into<Dim>) -> Self {
        Self { axes: vec![axis as i64], starts: vec![start.into()], ends: vec![end.into()] }
    }

    /// (axis, start, length) for each sliced axis of `x`.
    pub fn ranges(&self, x: &Shape) -> Result<Vec<(usize, Dim, Dim)>> {
        let counts = (self.axes.len(), self.starts.len(), self.ends.len());
        ensure!(
            counts.0 == counts.1 && counts.0 == counts.2,
            "axes, starts and ends differ in number: {counts:?}"
        );
        let ranges = resolve_axes(&self.axes, x.rank())?.into_iter().enumerate().map(|(index, axis)| {
            let len = &x.dims()[axis];
            let clamp = |bound: &Dim| match bound.as_const() {
                Some(value) if value <= -i64::MAX => Dim::ZERO,
                _ => (bound + len * (-bound).is_positive()).greater(&Dim::ZERO).lesser(len),
            };
            let start = clamp(&self.starts[index]);
            let length = (clamp(&self.ends[index]) - &start).greater(&Dim::ZERO);
            (axis, start, length)
        });
        Ok(ranges.collect())
    }
}

impl Rule for Slice {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        let mut axes = axes_of(x);
        for (axis, _, length) in self.ranges(x)? {
            axes[axis].0 = length;
        }
        Ok(with_axes(x, axes))
    }

    fn offset(&self, x: &Shape) -> Result<Dim> {
        Ok(self.ranges(x)?.iter().fold(Dim::ZERO, |sum, (axis, start, _)| sum + start * &x.strides()[*axis]))
    }
}

operator! {
    /// Keeps every n-th element of some axes.
    struct Step = "step", View {
        /// The axes that are thinned.
        axes: Vec<i64> = Vec::new(),
        /// The positive step on each.
        steps: Vec<i64> = Vec::new(),
    }
}

impl Rule for Step {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        ensure!(self.axes.len() == self.steps.len(), "axes and steps differ in number");
        let mut axes = axes_of(x);
        for (axis, &step) in resolve_axes(&self.axes, x.rank())?.into_iter().zip(&self.steps) {
            ensure!(step > 0, "step {step} is not positive");
            let (len, stride) = &axes[axis];
            // A longer step keeps the same one element, and could overflow the stride.
            let step = Dim::from(step.min(len.bounds().1.max(1)));
            axes[axis] = (len.div_ceil(&step), stride * step);
        }
        Ok(with_axes(x, axes))
    }
}

operator! {
    /// Places the input's axes at `axis` of a larger shape and repeats it along the others.
    struct Broadcast = "broadcast", View {
        /// Where the input's first axis goes.
        axis: usize = 0,
        /// The result's sizes.
        out_lens: Vec<Dim> = Vec::new(),
        /// Always empty: symbolic sizes go in `out_lens`.
        out_dyn_dims: Vec<Dim> = Vec::new(),
    }
}

impl Rule for Broadcast {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        let place = self.axis..self.axis.saturating_add(x.rank());
        let fits = self.out_lens.get(place.clone()).is_some_and(|dims| x.may_have_dims(dims));
        ensure!(fits, "{:?} does not match {:?} at axis {}", x.dims(), self.out_lens, self.axis);
        let mut strides = vec![Dim::ZERO; self.out_lens.len()];
        strides[place].clone_from_slice(x.strides());
        Ok(Shape::strided(x.dtype(), self.out_lens.clone(), strides))
    }
}

operator! {
    /// NumPy broadcasting.
    struct Multibroadcast = "multibroadcast", View {
        /// The result's sizes.
        out_lens: Vec<Dim> = Vec::new(),
        /// Always empty: symbolic sizes go in `out_lens`.
        out_dyn_dims: Vec<Dim> = Vec::new(),
    }
}

impl Multibroadcast {
    /// Broadcasts to `dims`.
    pub fn to(dims: &[Dim]) -> Self {
        Self { out_lens: dims.to_vec(), out_dyn_dims: Vec::new() }
    }
}

impl Rule for Multibroadcast {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        let misfit = || error!(Invalid, "{:?} cannot be broadcast to {:?}", x.dims(), self.out_lens);
        let added = self.out_lens.len().checked_sub(x.rank()).ok_or_else(misfit)?;
        let mut strides = vec![Dim::ZERO; added];
        for ((len, stride), wanted) in axes_of(x).into_iter().zip(&self.out_lens[added..]) {
            strides.push(match () {
                () if len == *wanted => stride,
                () if len.may_equal(&Dim::ONE) || len.may_equal(wanted) => stride * (len - 1).is_positive(),
                () => return Err(misfit()),
            });
        }
        Ok(Shape::strided(x.dtype(), self.out_lens.clone(), strides))
    }
}

operator! {
    /// Drops axes of length 1.
    struct Squeeze = "squeeze", View {
        /// The axes to drop; all of length 1 if empty.
        axes: Vec<i64> = Vec::new(),
    }
}

impl Rule for Squeeze {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        let dropped = resolve_axes(&self.axes, x.rank())?;
        if let Some(axis) = dropped.iter().find(|&&axis| !x.dims()[axis].may_equal(&Dim::ONE)) {
            bail!(Invalid, "axis {axis} of {:?} does not have length 1", x.dims());
        }
        let goes =
            |axis: usize| if dropped.is_empty() { x.dims()[axis].is(1) } else { dropped.contains(&axis) };
        Ok(with_axes(
            x,
            axes_of(x).into_iter().enumerate().filter(|(axis, _)| !goes(*axis)).map(|(_, kept)| kept),
        ))
    }
}

operator! {
    /// Inserts axes.
    struct Unsqueeze = "unsqueeze", View {
        /// Where the new axes are in the result.
        axes: Vec<i64> = Vec::new(),
        /// Each new axis's length, taken out of the next input axis; 1 where absent.
        steps: Vec<i64> = Vec::new(),
    }
}

impl Unsqueeze {
    /// Inserts axes of length 1.
    pub fn at(axes: impl IntoIterator<Item = i64>) -> Self {
        Self { axes: axes.into_iter().collect(), steps: Vec::new() }
    }
}

impl Rule for Unsqueeze {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        let rank = x.rank() + self.axes.len();
        ensure!(rank <= crate::MAX_RANK, "rank {rank} is above the limit of {}", crate::MAX_RANK);
        let inserted = resolve_axes(&self.axes, rank)?;
        let mut old = axes_of(x).into_iter().peekable();
        let mut axes = Vec::new();
        for axis in 0..rank {
            let Some(index) = inserted.iter().position(|&new| new == axis) else {
                axes.extend(old.next());
                continue;
            };
            let step = Dim::from(self.steps.get(index).copied().unwrap_or(1));
            axes.push(match old.peek_mut() {
                Some((len, stride)) => {
                    let rest = len.div_floor(&step);
                    ensure!(
                        step.bounds().0 > 0 && &rest * &step == *len,
                        "step {step} does not divide {len}"
                    );
                    *len = rest;
                    (step, &*len * &*stride)
                }
                None if step.is(1) => (Dim::ONE, Dim::ONE),
                None => bail!(Invalid, "step {step} has no axis to divide"),
            });
        }
        Ok(with_axes(x, axes))
    }
}

/// The sizes that `dims` asks of a reshape of `x`: 0 keeps the input's size there, and one -1 is inferred.
pub fn reshaped_dims(x: &Shape, dims: &[Dim]) -> Result<Vec<Dim>> {
    let total = x.elements();
    let literal = Dim::product(dims).may_equal(&total) && dims.iter().all(|dim| dim.bounds().1 >= 0);
    // A 0 that already gives the right count is a real size: it comes from a symbol, or from `allowzero`.
    let keeps = |axis: usize| dims[axis].is(0) && !literal && axis < x.rank();
    let mut sizes: Vec<Dim> =
        (0..dims.len()).map(|i| if keeps(i) { &x.dims()[i] } else { &dims[i] }.clone()).collect();
    if let Some(free) = sizes.iter().position(|size| size.is(-1)) {
        sizes[free] = Dim::ONE;
        sizes[free] = total.div_floor(&Dim::product(&sizes));
    }
    let fits = sizes.iter().all(|size| size.bounds().1 >= 0) && Dim::product(&sizes).may_equal(&total);
    ensure!(fits, "{:?} cannot be reshaped to {dims:?}", x.dims());
    Ok(sizes)
}

/// `x` with sizes `dims` and the same row-major element order, if strides alone can say that.
pub fn reshaped_view(x: &Shape, dims: &[Dim]) -> Option<Shape> {
    if x.is_standard() {
        return Some(Shape::new(x.dtype(), dims));
    }
    // Runs of input axes that step evenly, as (elements, innermost stride), outermost first.
    let mut runs: Vec<(Dim, Dim)> = Vec::new();
    for (len, stride) in axes_of(x).into_iter().filter(|(len, _)| !len.is(1)) {
        match runs.last_mut() {
            Some(outer) if outer.1 == &len * &stride => *outer = (&outer.0 * len, stride),
            _ => runs.push((len, stride)),
        }
    }
    let mut strides = vec![Dim::ONE; dims.len()];
    let (mut covered, mut next_stride) = (Dim::ONE, Dim::ONE);
    for (axis, dim) in dims.iter().enumerate().rev() {
        if dim.is(1) {
            strides[axis] = next_stride.clone();
            continue;
        }
        let (elements, stride) = runs.last()?;
        strides[axis] = stride * &covered;
        next_stride = &strides[axis] * dim;
        covered = covered * dim;
        if covered == *elements {
            runs.pop();
            covered = Dim::ONE;
        }
    }
    runs.is_empty().then(|| Shape::strided(x.dtype(), dims.to_vec(), strides))
}

operator! {
    /// A reshape that shares memory. It fails where the axes to merge do not lie evenly.
    struct ReshapeLazy = "reshape_lazy", View {
        /// The result's sizes: see [`reshaped_dims`].
        dims: Vec<Dim> = Vec::new(),
    }
}

impl Rule for ReshapeLazy {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        let view = reshaped_view(x, &reshaped_dims(x, &self.dims)?);
        view.ok_or_else(|| error!(Invalid, "{{{x}}} cannot be viewed as {:?} without a copy", self.dims))
    }
}

operator! {
    /// The first input. Further inputs only order execution.
    struct Identity = "identity", View;
}

impl Rule for Identity {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        inputs.first().cloned().ok_or_else(|| error!(Invalid, "needs an input"))
    }
}

operator! {
    /// One member of a tuple.
    struct GetTupleElem = "get_tuple_elem", View {
        /// Which member.
        index: usize = 0,
    }
}

impl Rule for GetTupleElem {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [tuple] = exactly(inputs)?;
        let member = tuple.members().get(self.index).cloned();
        member.ok_or_else(|| error!(Invalid, "{tuple} is not a tuple with a member {}", self.index))
    }
}
