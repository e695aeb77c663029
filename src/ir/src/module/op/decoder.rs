//! The operators of a language model's step: attention over a cache, and the choice of the next token.

use super::rules::{exactly, have_dims, same_type};
use super::{Attention, Rule};
use crate::{DType, Dim, Result, Shape, bail, ensure};

operator! {
    /// Writes new keys and values into a cache, and attends over it. The inputs may have any strides.
    ///
    /// It takes q [B, H, S, D], k [B, G, S, D], v [B, G, S, E], the past keys [B, G, P, D] and values [B, G, P, E],
    /// `I64` positions [B, 2], and those of [`CachedAttentionInputs`]. A row of the positions has the *start*, which
    /// is the position of the first new token, and the *length*, which is how many keys are valid afterwards.
    ///
    /// It gives a tuple: the result [B, S, H, E], then the past keys and values, padded with zeros to `capacity`, with
    /// the new ones from the start on. It is an error if those do not fit.
    ///
    /// A key past the length, or hidden by `causal` or `window`, has no effect whatever it holds. All else is as in
    /// [`Attention`].
    struct CachedAttention = "cached_attention", Attention {
        /// The number of positions in the caches that it gives.
        capacity: Dim = Dim::ZERO,
        /// As [`Attention::query_scale`].
        query_scale: f32 = 1.0,
        /// As [`Attention::scale`].
        scale: f32 = 1.0,
        /// As [`Attention::fill`].
        fill: f32 = 0.0,
        /// As [`Attention::zero_masked_rows`].
        zero_masked_rows: bool = true,
        /// As [`Attention::zero_nan_rows`]. It excludes `causal` and `sinks`.
        zero_nan_rows: bool = false,
        /// Whether a query sees no key after its own position.
        causal: bool = false,
        /// If positive, a causal query sees only this many keys, its own included.
        window: usize = 0,
        /// If positive, a scaled score x becomes softcap · tanh(x / softcap).
        softcap: f32 = 0.0,
        /// Whether q and k first get a rotary embedding.
        rotary: bool = false,
        /// Whether that turns neighbouring features together, and not those that are half its width apart.
        interleaved: bool = false,
        /// Whether each head has a sink: a score that takes part in the softmax, but has no value.
        sinks: bool = false,
    }
}

/// The positions of [`CachedAttention`]'s optional inputs, which follow the others in this order.
#[derive(Clone, Copy, Debug)]
pub struct CachedAttentionInputs {
    /// The cosines, and the sines after them: each [B, S, 2, R / 2] of q's type, for the first and the second feature
    /// of each pair among the first R. A pair (a, b) becomes (a · cos₀ - b · sin₀, b · cos₁ + a · sin₁).
    pub angles: Option<usize>,
    /// `[H]` of q's type.
    pub sinks: Option<usize>,
    /// [B, H, S, capacity] of q's type.
    pub bias: Option<usize>,
    /// [B, H, S, capacity] of `Bool`.
    pub mask: Option<usize>,
}

impl CachedAttention {
    /// The input that holds the past keys. The past values follow it.
    pub const PAST: usize = 3;
    /// The input that holds the starts and the lengths.
    pub const POSITIONS: usize = 5;

    /// The operator that scores as `attention` does.
    pub fn scoring_as(attention: &Attention, capacity: Dim) -> Self {
        let &Attention { query_scale, scale, fill, zero_masked_rows, zero_nan_rows, .. } = attention;
        Self { capacity, query_scale, scale, fill, zero_masked_rows, zero_nan_rows, ..Self::default() }
    }

    /// The attributes that it shares with [`Attention`].
    pub fn scoring(&self) -> Attention {
        let &Self { query_scale, scale, fill, zero_masked_rows, zero_nan_rows, .. } = self;
        Attention { query_scale, scale, fill, zero_masked_rows, zero_nan_rows, order: vec![0, 2, 1, 3] }
    }

    /// Finds the optional inputs among inputs of these types.
    pub fn optional_inputs(&self, dtypes: impl IntoIterator<Item = DType>) -> CachedAttentionInputs {
        let after_angles = Self::POSITIONS + 1 + 2 * usize::from(self.rotary);
        let mut found = CachedAttentionInputs {
            angles: self.rotary.then_some(Self::POSITIONS + 1),
            sinks: self.sinks.then_some(after_angles),
            bias: None,
            mask: None,
        };
        for (position, dtype) in dtypes.into_iter().enumerate().skip(after_angles + usize::from(self.sinks)) {
            if dtype == DType::Bool {
                found.mask = Some(position);
            } else {
                found.bias = Some(position);
            }
        }
        found
    }
}

impl Rule for CachedAttention {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [q, k, v, past_keys, past_values, positions, optional @ ..] = inputs else {
            bail!(Invalid, "takes 6 inputs or more, not {}", inputs.len())
        };
        let CachedAttentionInputs { angles, sinks, bias, mask } =
            self.optional_inputs(inputs.iter().map(Shape::dtype));
        let order = [angles, angles.map(|cosines| cosines + 1), sinks, bias, mask];
        let in_order = order.into_iter().flatten().eq(Self::POSITIONS + 1..inputs.len());
        ensure!(in_order, "takes angles, sinks, a bias and a mask after the positions, in that order");
        same_type(
            &[&inputs[..Self::POSITIONS], &optional[..optional.len() - usize::from(mask.is_some())]].concat(),
        )?;
        ensure!(positions.dtype() == DType::I64, "needs int64 positions, not {}", positions.dtype());
        ensure!(self.causal || self.window == 0, "has a window, but is not causal");
        ensure!(!(self.zero_nan_rows && (self.causal || self.sinks)), "cannot zero the rows that are NaN");

        let result = self.scoring().infer(&[q.clone(), k.clone(), v.clone()])?;
        let [batch, heads, queries, width] = [0, 1, 2, 3].map(|axis| result.dims()[axis].clone());
        ensure!(k.dims()[2].may_equal(&queries), "needs one new key for each query");
        let past = past_keys.dims().get(2).cloned().unwrap_or(Dim::ZERO);
        ensure!(past.bounds().0 <= self.capacity.bounds().1, "{past} past keys exceed the capacity");
        let cache = |new: &Shape, len: &Dim| {
            Shape::new(q.dtype(), [&batch, &new.dims()[1], len, &new.dims()[3]].map(Dim::clone))
        };
        have_dims(std::slice::from_ref(past_keys), cache(k, &past).dims())?;
        have_dims(std::slice::from_ref(past_values), cache(v, &past).dims())?;
        have_dims(std::slice::from_ref(positions), &[batch.clone(), 2.into()])?;
        if let Some(at) = angles {
            let pairs = inputs[at].dims().last().cloned().unwrap_or(Dim::ZERO);
            ensure!((&pairs * 2).bounds().0 <= q.dims()[3].bounds().1, "turns more features than a head has");
            have_dims(&inputs[at..at + 2], &[batch.clone(), queries.clone(), 2.into(), pairs])?;
        }
        if let Some(at) = sinks {
            have_dims(&inputs[at..=at], std::slice::from_ref(&heads))?;
        }
        let scores = [&batch, &heads, &queries, &self.capacity].map(Dim::clone);
        have_dims(&inputs[bias.or(mask).unwrap_or(inputs.len())..], &scores)?;
        let caches = [cache(k, &self.capacity), cache(v, &self.capacity)];
        let result = Shape::new(q.dtype(), [batch.clone(), queries, heads, width]);
        Ok(Shape::tuple([&[result], &caches[..]].concat()))
    }
}

operator! {
    /// (logits [B, V], seen [B, V] of `Bool`, settings [B, 4] of `F32`, keys [B, 2] of `I64`): chooses a token for each
    /// row. It gives a tuple: the `I64` tokens `[B]`, and `seen` with each of them marked.
    ///
    /// A row of the settings has the temperature, top-k, top-p and the repetition penalty. They apply like this:
    /// 1. The logit of a seen token is divided by the penalty if it is positive, and multiplied by it if not.
    /// 2. With a temperature of 0, the first largest logit wins. Any other temperature divides the logits.
    /// 3. If top-k is positive, a token stays only if fewer than that many have a larger logit.
    /// 4. A token stays only if those with a larger logit have less than top-p of the probability that is left.
    /// 5. The largest sum of a logit and its [Gumbel noise](Sample::uniform) wins, which is a draw from the softmax.
    ///
    /// A row that holds a NaN, or whose largest logit is infinite, gives -1.
    struct Sample = "sample", Scan;
}

impl Sample {
    /// The number between 0 and 1 whose -ln(-ln(·)) is the noise of `token`, in a row with these `keys`.
    ///
    /// The keys are a seed and a position in the text, so a draw depends on no other row and on no earlier run.
    pub fn uniform([seed, position]: [i64; 2], token: usize) -> f32 {
        // This is SplitMix64 (Steele, Lea and Flood, 2014), `count` steps after `state`.
        let step = |state: u64, count: u64| {
            let x = state.wrapping_add(count.wrapping_mul(0x9e37_79b9_7f4a_7c15));
            let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
            x ^ (x >> 31)
        };
        let row = step(step(seed as u64, 1), position as u64);
        ((step(row, token as u64) >> 41) as f32 + 0.5) / (1 << 23) as f32
    }
}

impl Rule for Sample {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [logits, seen, settings, keys] = exactly(inputs)?;
        let types = [seen, settings, keys].map(Shape::dtype);
        ensure!(
            logits.dtype().is_float() && types == [DType::Bool, DType::F32, DType::I64],
            "needs float logits, bool marks, float settings and int64 keys"
        );
        let [rows, _] = logits.dims() else { bail!(Invalid, "needs a matrix of logits, not {logits}") };
        have_dims(&inputs[1..2], logits.dims())?;
        have_dims(&inputs[2..3], &[rows.clone(), 4.into()])?;
        have_dims(&inputs[3..], &[rows.clone(), 2.into()])?;
        Ok(Shape::tuple(vec![Shape::new(DType::I64, [rows.clone()]), seen.standard()]))
    }
}
