//! Matrix products, convolution and attention.

use super::rules::{exactly, have_dims, is_permutation, same_type};
use super::window::{Sliding, fixed_window};
use super::{PaddingMode, Rule, WindowAxis};
use crate::{DType, Dim, Result, Shape, bail, ensure};

operator! {
    /// a[…, M, K] × b[…, K, N] with equal batch sizes, giving row-major […, M, N].
    struct Dot = "dot", Contraction;
}

/// The sizes of the product of matrices with sizes `a` and `b`.
fn product_dims(a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
    match (a, b) {
        ([batch @ .., m, k], [other @ .., rows, n])
            if batch.len() == other.len()
                && batch.iter().zip(other).all(|(x, y)| x.may_equal(y))
                && k.may_equal(rows) =>
        {
            Ok([batch, &[m.clone(), n.clone()]].concat())
        }
        _ => bail!(Invalid, "matrices of sizes {a:?} and {b:?} cannot be multiplied"),
    }
}

impl Rule for Dot {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [a, b] = exactly(inputs)?;
        same_type(inputs)?;
        Ok(Shape::new(a.dtype(), product_dims(a.dims(), b.dims())?))
    }
}

operator! {
    /// (x [N, C, spatial…], w [O, C / group, kernel…]). The result's axes nest as x's do.
    struct Convolution = "convolution", Contraction {
        /// One amount for each spatial axis, or all beginnings and then all ends.
        padding: Vec<usize> = vec![0, 0],
        /// The step between outputs.
        stride: Vec<usize> = vec![1, 1],
        /// The step between taps.
        dilation: Vec<usize> = vec![1, 1],
        /// The number of independent groups of channels.
        group: usize = 1,
        /// Whether `padding` applies.
        padding_mode: PaddingMode = PaddingMode::Explicit,
    }
}

impl Convolution {
    /// The geometry on each spatial axis.
    pub fn symbolic_window(&self, x: &Shape, w: &Shape) -> Result<Vec<WindowAxis<Dim>>> {
        let ranks_fit = x.rank() >= 3 && w.rank() == x.rank();
        ensure!(ranks_fit, "input {:?} and weights {:?} need one rank, of 3 or more", x.dims(), w.dims());
        let sliding = Sliding {
            padding: &self.padding,
            mode: self.padding_mode,
            stride: &self.stride,
            dilation: &self.dilation,
            round_up: false,
        };
        sliding.over(&x.dims()[2..], &w.dims()[2..])
    }

    /// The geometry on each spatial axis, for inputs whose sizes are known.
    pub fn window(&self, x: &Shape, w: &Shape) -> Result<Vec<WindowAxis>> {
        fixed_window(self.symbolic_window(x, w)?)
    }
}

impl Rule for Convolution {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x, w] = exactly(inputs)?;
        same_type(inputs)?;
        let window = self.symbolic_window(x, w)?;
        let (filters, group) = (&w.dims()[0], Dim::from(self.group));
        let channels_fit = self.group > 0
            && x.dims()[1].may_equal(&(&w.dims()[1] * &group))
            && filters.may_equal(&(filters.div_floor(&group) * &group));
        ensure!(channels_fit, "weights {:?} in {group} groups do not fit input {:?}", w.dims(), x.dims());
        let spatial = window.into_iter().map(|axis| axis.output);
        Ok(x.like([x.dims()[0].clone(), filters.clone()].into_iter().chain(spatial).collect()))
    }
}

operator! {
    /// (q [B, H, S, D], k [B, G, T, D], v [B, G, T, E], and those of [`AttentionInputs`]), of any strides:
    /// softmax(where(mask, scale · q·kᵀ, fill) + bias) · v, giving [B, H, S, E].
    ///
    /// Each head of keys and values serves H / G neighbouring heads of queries. Scores are kept in `F32` at
    /// least. A key that weighs nothing still multiplies its value, so a NaN there reaches the result.
    struct Attention = "attention", Attention {
        /// Multiplies the queries first, which keeps a product finite that would otherwise overflow.
        query_scale: f32 = 1.0,
        /// Multiplies the scores before the mask and the bias apply.
        scale: f32 = 1.0,
        /// Takes the place of each score that the mask hides.
        fill: f32 = 0.0,
        /// Whether a row whose scores are all -inf has weights of 0, and not NaN.
        zero_masked_rows: bool = false,
        /// Whether a row whose weights are NaN for any reason has weights of 0.
        zero_nan_rows: bool = false,
        /// The result's axes as they nest in memory, outermost first. The last is always axis 3.
        order: Vec<usize> = vec![0, 1, 2, 3],
    }
}

/// The positions of [`Attention`]'s optional inputs. They follow v in this order, and their types tell them apart.
#[derive(Clone, Copy, Debug)]
pub struct AttentionInputs {
    /// [B, H, S, T] of q's type. It may hold -inf.
    pub bias: Option<usize>,
    /// [B, H, S, T] of `Bool`, true where a score is kept.
    pub mask: Option<usize>,
    /// [B, H, 1, 1] of `I32`: how many keys and values are valid. The rest are never read, and may hold anything.
    /// Only with [`Attention::zero_masked_rows`] may there be none.
    pub lengths: Option<usize>,
}

impl AttentionInputs {
    /// Finds them among inputs of these types.
    pub fn of(dtypes: impl IntoIterator<Item = DType>) -> Self {
        let mut found = Self { bias: None, mask: None, lengths: None };
        for (position, dtype) in dtypes.into_iter().enumerate().skip(3) {
            match dtype {
                DType::Bool => found.mask = Some(position),
                DType::I32 => found.lengths = Some(position),
                _ => found.bias = Some(position),
            }
        }
        found
    }
}

/// The sizes of keys or values `x` with a head for each head of `q`.
fn with_query_heads(x: &Shape, q: &Shape) -> Vec<Dim> {
    let mut dims = x.dims().to_vec();
    if let (Some(heads), Some(groups @ 1..)) = (q.dims()[1].as_usize(), dims[1].as_usize())
        && heads.is_multiple_of(groups)
    {
        dims[1] = heads.into();
    }
    dims
}

impl Rule for Attention {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [q, k, v, ..] = inputs else { bail!(Invalid, "takes 3 inputs or more, not {}", inputs.len()) };
        let AttentionInputs { bias, mask, lengths } = AttentionInputs::of(inputs.iter().map(Shape::dtype));
        let in_order = [bias, mask, lengths].into_iter().flatten().eq(3..inputs.len());
        ensure!(in_order, "takes at most a bias, a mask and lengths after v, in that order");
        same_type(&inputs[..=bias.unwrap_or(2)])?;
        ensure!(q.dtype().is_float(), "needs floats, not {}", q.dtype());
        ensure!(inputs.iter().all(|input| input.rank() == 4), "needs inputs of rank 4");
        ensure!(k.dims()[1].may_equal(&v.dims()[1]), "needs as many heads of keys as of values");
        is_permutation(&self.order, 4)?;
        ensure!(self.order[3] == 3, "the last axis must stay innermost");
        let mut keys = with_query_heads(k, q);
        keys.swap(2, 3);
        let scores = product_dims(q.dims(), &keys)?;
        have_dims(&inputs[3..lengths.unwrap_or(inputs.len())], &scores)?;
        if let Some(lengths) = lengths {
            have_dims(&inputs[lengths..], &[scores[0].clone(), scores[1].clone(), Dim::ONE, Dim::ONE])?;
        }
        Ok(Shape::packed(q.dtype(), product_dims(&scores, &with_query_heads(v, q))?, &self.order))
    }
}
