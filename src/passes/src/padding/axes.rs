//! Follows the padding from an operator's inputs to its result.

use std::collections::BTreeSet;

use migraphx_ir::op::{ChainPart, resolve_axis};
use migraphx_ir::{Bindings, DType, Dim, Op, Result, Shape, Symbol, Tensor, bail, ensure, error};

/// `None` for an axis that is not padded. A padded axis may be several merged by a reshape, [outer, length, inner] in
/// row-major order, and is `Some(inner)`. So an axis of batch × length has 1, and one of length × heads has heads.
pub type Axis = Option<Dim>;

/// A tensor, and where its padding is. Wherever no axis is in its padding, it has the elements of the unpadded tensor.
#[derive(Clone)]
pub struct Padded {
    pub shape: Shape,
    pub axes: Vec<Axis>,
}

impl Padded {
    /// For each padded axis, the elements in row-major order from one position along the length to the next.
    pub fn steps(&self) -> impl Iterator<Item = Dim> {
        let step = |(axis, inner): (usize, &Axis)| {
            Some(inner.as_ref()? * Dim::product(&self.shape.dims()[axis + 1..]))
        };
        self.axes.iter().enumerate().filter_map(step)
    }

    /// `padded`, which is this tensor at some greater length, as the `shape` that it has at `length` and the other `sizes`.
    pub fn crop(&self, padded: &Tensor, shape: &Shape, length: &Dim, sizes: &Bindings) -> Result<Tensor> {
        let (mut dims, mut strides) = (Vec::new(), Vec::new());
        for (axis, len) in shape.dims().iter().enumerate() {
            let (padded_len, stride) = (&padded.shape().dims()[axis], &padded.shape().strides()[axis]);
            if let Some(inner) = &self.axes[axis] {
                let inner = inner.bind(sizes);
                let outer = len.div_floor(&(length * &inner));
                strides.extend([padded_len.div_floor(&outer) * stride, &inner * stride]);
                dims.extend([outer, length.clone(), inner]);
            } else {
                dims.push(len.clone());
            }
            strides.push(stride.clone());
        }
        let kept = padded.view(Shape::strided(shape.dtype(), dims, strides), 0)?.to_standard()?;
        kept.view(shape.standard(), 0)?.with_layout_of(shape)
    }

    /// Its padding along `axis`, unless it only repeats along that, and so suits any.
    fn varying(&self, axis: usize) -> Option<&Dim> {
        self.axes[axis].as_ref().filter(|_| !self.shape.strides()[axis].is(0))
    }
}

fn exact_quotient(dividend: &Dim, divisor: &Dim) -> Result<Dim> {
    let quotient = dividend.div_floor(divisor);
    ensure!(&quotient * divisor == *dividend, "{divisor} does not divide {dividend}");
    Ok(quotient)
}

/// The padding of an axis along which the elements of several tensors meet. Each comes with its own axis.
fn common<'a>(sources: impl IntoIterator<Item = (&'a Padded, usize)>) -> Result<Axis> {
    let sources = Vec::from_iter(sources);
    if sources.iter().all(|&(source, axis)| source.axes[axis].is_none()) {
        return Ok(None);
    }
    let lens = BTreeSet::from_iter(sources.iter().map(|&(source, axis)| &source.shape.dims()[axis]));
    let inners = BTreeSet::from_iter(sources.iter().filter_map(|&(source, axis)| source.varying(axis)));
    ensure!(lens.len() == 1 && inners.len() <= 1, "its inputs are padded differently");
    Ok(Some(inners.first().map_or(Dim::ONE, |&inner| inner.clone())))
}

fn elementwise(inputs: &[Padded]) -> Result<Vec<Axis>> {
    (0..inputs[0].axes.len()).map(|axis| common(inputs.iter().map(|input| (input, axis)))).collect()
}

fn unpadded(input: &Padded, axis: usize) -> Result<()> {
    ensure!(input.axes[axis].is_none(), "it works along a padded axis");
    Ok(())
}

/// The padded axes of a product of `a` and `b`, whose epilogue reads `extras`.
fn product(a: &Padded, b: &Padded, extras: &[Padded]) -> Result<Vec<Axis>> {
    let (rows, columns) = (a.axes.len() - 2, a.axes.len() - 1);
    unpadded(a, columns)?;
    unpadded(b, rows)?;
    let of_axis = |axis: usize| {
        let factors = [(axis != columns).then_some(a), (axis != rows).then_some(b)];
        common(factors.into_iter().flatten().chain(extras).map(|source| (source, axis)))
    };
    (0..=columns).map(of_axis).collect()
}

/// The padded axes of attention's result. If the keys are padded, the operator must already have its `lengths` input.
fn attention(inputs: &[Padded]) -> Result<Vec<Axis>> {
    let (q, k, v) = (&inputs[0], &inputs[1], &inputs[2]);
    let terms = || inputs[3..].iter().filter(|term| term.shape.dtype() != DType::I32);
    for input in [q, k, v] {
        unpadded(input, 1)?;
        unpadded(input, 3)?;
    }
    common([(k, 2), (v, 2)].into_iter().chain(terms().map(|term| (term, 3))))?;
    common(inputs.iter().map(|input| (input, 1)))?;
    let batch = common(inputs.iter().map(|input| (input, 0)))?;
    Ok(vec![batch, None, common(terms().chain([q]).map(|input| (input, 2)))?, None])
}

/// The symbol that is padded.
pub struct Length(pub Symbol);

impl Length {
    pub fn dim(&self) -> Dim {
        self.0.clone().into()
    }

    pub fn occurs_in(&self, dim: &Dim) -> bool {
        let mut symbols = BTreeSet::new();
        dim.collect_symbols(&mut symbols);
        symbols.contains(&self.0)
    }

    /// The padding of an axis of size `len`. Fails unless that is the length itself or does not depend on it.
    pub fn plain_axis(&self, len: &Dim) -> Result<Axis> {
        ensure!(*len == self.dim() || !self.occurs_in(len), "an axis has the length {len}");
        Ok(self.occurs_in(len).then_some(Dim::ONE))
    }

    fn reshaped(&self, x: &Padded, dims: &[Dim]) -> Result<Vec<Axis>> {
        ensure!(x.shape.elements() == Dim::product(dims), "it may change the number of elements");
        let mut steps = x.steps();
        let mut axes = vec![None; dims.len()];
        for axis in (0..dims.len()).filter(|&axis| self.occurs_in(&dims[axis])) {
            let step = steps.next().ok_or_else(|| error!(Unsupported, "it splits a padded axis"))?;
            axes[axis] = Some(exact_quotient(&step, &Dim::product(&dims[axis + 1..]))?);
        }
        Ok(axes)
    }

    /// The padded axes of `x` broadcast to `dims`, where its first axis becomes axis `first`.
    fn broadcast(&self, x: &Padded, first: usize, dims: &[Dim]) -> Result<Vec<Axis>> {
        let mut axes = Vec::from_iter(dims.iter().map(|len| self.occurs_in(len).then_some(Dim::ONE)));
        for (axis, (len, own)) in (first..).zip(x.shape.dims().iter().zip(&x.axes)) {
            if *len == dims[axis] {
                axes[axis].clone_from(own);
            } else {
                let is_repeated = len.is(1) || (own.is_none() && axes[axis].is_none());
                ensure!(is_repeated, "only a run can tell whether {len} is repeated to {}", dims[axis]);
            }
        }
        Ok(axes)
    }

    fn sliced(&self, x: &Padded, ranges: &[(usize, Dim, Dim)]) -> Result<Vec<Axis>> {
        let mut axes = x.axes.clone();
        for (axis, start, len) in ranges.iter().filter(|(axis, _, len)| *len != x.shape.dims()[*axis]) {
            ensure!(!self.occurs_in(start), "it starts at {start}");
            if x.axes[*axis].is_some() {
                let is_before_padding = (start + len).never_exceeds(&self.0.min.into());
                ensure!(is_before_padding, "it may reach the padding");
            }
            axes[*axis] = self.plain_axis(len)?;
        }
        Ok(axes)
    }

    /// The padded axes of the result of `op`, which has `dims`. Any masks that `op` needs have been added already.
    fn axes(&self, op: &Op, inputs: &[Padded], dims: &[Dim]) -> Result<Vec<Axis>> {
        let along = |axis: i64| resolve_axis(axis, inputs[0].axes.len());
        Ok(match op {
            Op::Parameter(_) | Op::Iota(_) => {
                dims.iter().map(|len| self.plain_axis(len)).collect::<Result<_>>()?
            }
            Op::BitCast(_) => inputs[0].axes.clone(),
            Op::Transpose(op) => op.permutation.iter().map(|&axis| inputs[0].axes[axis].clone()).collect(),
            Op::Reshape(_) | Op::ReshapeLazy(_) | Op::Squeeze(_) | Op::Unsqueeze(_) => {
                self.reshaped(&inputs[0], dims)?
            }
            Op::Broadcast(op) => self.broadcast(&inputs[0], op.axis, dims)?,
            Op::Multibroadcast(_) => self.broadcast(&inputs[0], dims.len() - inputs[0].axes.len(), dims)?,
            Op::Slice(op) => self.sliced(&inputs[0], &op.ranges(&inputs[0].shape)?)?,
            Op::Step(op) => {
                op.axes.iter().try_for_each(|&axis| unpadded(&inputs[0], along(axis)?))?;
                inputs[0].axes.clone()
            }
            Op::Pointwise(_) => elementwise(inputs)?,
            Op::FusedReduce(op) => {
                let mut axes = elementwise(inputs)?;
                for &axis in op.axes.iter().filter(|_| op.collapse) {
                    axes[axis] = None;
                }
                axes
            }
            Op::Concat(op) => {
                inputs.iter().try_for_each(|input| unpadded(input, along(op.axis)?))?;
                elementwise(inputs)?
            }
            Op::ArgMax(op) => unpadded(&inputs[0], along(op.axis)?).map(|()| inputs[0].axes.clone())?,
            Op::PrefixScanSum(op) => {
                let axis = along(op.axis)?;
                let pads_last = self.plain_axis(&dims[axis])?.is_none() || !op.reverse;
                ensure!(pads_last, "it starts in the padding");
                inputs[0].axes.clone()
            }
            Op::Gather(op) => {
                let (data, axis) = (&inputs[0], along(op.axis)?);
                unpadded(data, axis)?;
                [&data.axes[..axis], &inputs[1].axes, &data.axes[axis + 1..]].concat()
            }
            Op::GatherElements(_) => {
                (0..dims.len()).try_for_each(|axis| unpadded(&inputs[0], axis))?;
                // Along the other axes an element's own position is its index.
                dims.iter().map(|len| self.plain_axis(len)).collect::<Result<_>>()?
            }
            Op::FusedDot(_) => product(&inputs[0], &inputs[1], &inputs[2..])?,
            Op::FusedBlockDot(_) => {
                ensure!(inputs[1..4].iter().flat_map(|x| &x.axes).all(Option::is_none), "its weights vary");
                product(&inputs[0], &inputs[1], &inputs[4..])?
            }
            Op::Attention(_) => attention(inputs)?,
            _ => bail!(Unsupported, "it has no rule for padding"),
        })
    }

    /// The results of `op`, which has one unless it is a chain. Fails if the padding could reach their other elements.
    pub fn results(&self, op: &Op, inputs: &[Padded]) -> Result<Vec<Padded>> {
        let shapes = Vec::from_iter(inputs.iter().map(|input| input.shape.clone()));
        if let Some(parts) = op.parts(&shapes) {
            return ChainPart::results(&parts, inputs, |part, inputs| {
                // Nothing can put a mask between the parts.
                for axis in part.reduced_axes(inputs[0].axes.len()).unwrap_or_default() {
                    unpadded(&inputs[0], axis)?;
                }
                Ok(self.results(part, inputs)?.remove(0))
            });
        }
        let shape = op.infer(&shapes)?;
        let axes = self.axes(op, inputs, shape.dims())?;
        for (len, axis) in shape.dims().iter().zip(&axes) {
            let rest = match axis {
                Some(inner) => vec![exact_quotient(len, &(inner * self.dim()))?, inner.clone()],
                None => vec![len.clone()],
            };
            ensure!(!rest.iter().any(|size| self.occurs_in(size)), "an axis has the length {len}");
        }
        Ok(vec![Padded { shape, axes }])
    }
}
