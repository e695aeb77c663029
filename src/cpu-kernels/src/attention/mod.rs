//! Scaled dot-product attention. A thread holds the scores of a few queries at a time, and never all of them.

#[cfg(target_arch = "x86_64")]
mod amx;
mod cache;
mod one_query;
mod packed;

use std::ops::Range;

pub use self::cache::{CachedAttention, Rotary};
use self::one_query::{mix_one, score_one};
use self::packed::{Packed, magnitude};
use crate::element::{Element, Operand};
use crate::gemm::{TILE_ROWS, panel_width};
use crate::kernel::{Kernel, Outcome, Shared};
#[cfg(target_arch = "x86_64")]
use crate::low_precision::{amx::Tiles, may_use_tiles};
use crate::simd::{Arithmetic, MAX_LANES, Simd, SimdOp, dispatch, math};
use crate::tile::{CopyTile, Tile};
use crate::walk::{Origins, Walk, share};
use crate::{Cpus, parallel_for};

/// Queries whose scores are held at once. They pass over each panel of keys while it is in the cache.
const QUERY_BLOCK: usize = 4 * TILE_ROWS;

/// Fewer queries do not repay rearranging the keys and values for AMX.
#[cfg(target_arch = "x86_64")]
const FEWEST_AMX_QUERIES: usize = 8;

/// A score this far below its row's largest has a weight of 0.
const VANISHING: f32 = 128.0;

/// The quick exponential flushes weights under 2⁻⁹² to 0. That is harmless while no value exceeds this.
const MODERATE_VALUE: f32 = 1e12;

/// `softmax(where(mask, scale · (query_scale · q)·kᵀ, fill) + bias) · v` on floats, halves or bf16.
///
/// Operands are `[batch, heads, rows, columns]` with any strides. The kernel's inputs are q, k, v and then any of
/// the bias, the mask and the lengths.
#[derive(Clone, Debug)]
pub struct Attention {
    pub batch: usize,
    pub heads: usize,
    /// How many neighbouring heads share one head of k and v. It divides `heads`.
    pub group: usize,
    pub queries: usize,
    /// At least 1.
    pub keys: usize,
    /// The columns of q and k.
    pub depth: usize,
    /// The columns of v and the output.
    pub value_depth: usize,
    pub query_scale: f32,
    pub scale: f32,
    pub fill: f32,
    /// Whether a query whose scores are all -inf has weights of 0, and not NaN.
    pub zero_masked_rows: bool,
    /// Whether a query whose weights are NaN for any reason has weights of 0.
    pub zero_nan_rows: bool,
    /// Whether the keys and values are bf16, however they are held. Queries and weights may then be rounded to it.
    pub is_bf16: bool,
    pub inputs: Vec<Operand>,
    /// The position among the inputs of the bias, which holds floats.
    pub bias: Option<usize>,
    /// The position of the mask, which holds `Bool`s that are true where a score is kept.
    pub mask: Option<usize>,
    /// The position of one `I32` for each head: how many of its keys and values may be read.
    pub lengths: Option<usize>,
    pub positional: Option<Positional>,
    pub output: Operand,
}

/// What attention over a cache has besides. A key that it hides has no effect, whatever it holds.
#[derive(Clone, Copy, Debug)]
pub struct Positional {
    /// The position among the inputs of two `I64` for each head: the position of the first query, and how many keys
    /// and values may be read.
    pub positions: usize,
    /// Whether a query sees no key after its own position.
    pub causal: bool,
    /// If positive, a query sees only this many keys, up to its own.
    pub window: usize,
    /// If positive, a scaled score x becomes softcap · tanh(x / softcap).
    pub softcap: f32,
    /// The position of a score for each head that takes part in the softmax, but has no value.
    pub sinks: Option<usize>,
}

impl Attention {
    /// Plans the attention.
    pub fn plan(self, cpus: Cpus) -> impl Kernel {
        self.planned(cpus)
    }

    fn planned(self, cpus: Cpus) -> Planned {
        let mut operands = [&self.inputs[..], std::slice::from_ref(&self.output)].concat();
        for (position, Operand { strides, .. }) in operands.iter_mut().enumerate() {
            let is_shared = matches!(position, 1 | 2);
            let split = if is_shared { [strides[1], 0] } else { [strides[1] * self.group, strides[1]] };
            strides.splice(1..2, split);
        }
        let lens = [self.batch, self.heads / self.group, self.group, self.queries, self.keys];
        let walk = Walk::of_matrices(&lens, &operands);
        let (heads, blocks) = (self.batch * self.heads, self.queries.div_ceil(QUERY_BLOCK));
        let cpus = cpus.for_work(
            (heads * self.queries.max(TILE_ROWS) * self.keys)
                .saturating_mul(self.depth + self.value_depth + 32)
                / 4,
        );
        // Every chunk of a head packs its keys and values again, so heads are split only to occupy the threads.
        let is_even =
            |chunks: &usize| (heads * chunks).next_multiple_of(cpus.threads) * 7 <= heads * chunks * 8;
        let chunks = (1..=blocks).find(is_even).unwrap_or(blocks);
        let [key_width, value_width] =
            [self.keys, self.value_depth].map(|columns| panel_width(cpus.isa, columns));
        // An odd number of cache lines spreads the rows over the cache's sets.
        let score_stride = self.keys.next_multiple_of(2 * MAX_LANES) + MAX_LANES;
        #[cfg(target_arch = "x86_64")]
        let amx_floats = if self.is_bf16 && self.queries >= FEWEST_AMX_QUERIES && may_use_tiles(cpus.isa) {
            let sizes = [(self.depth, self.keys), (self.keys, self.value_depth)];
            sizes.map(|(rows, columns)| amx::RightFactor::scratch_bytes(rows, columns) / size_of::<f32>())
        } else {
            [0; 2]
        };
        #[cfg(not(target_arch = "x86_64"))]
        let amx_floats = [0; 2];
        let floats = [
            self.keys.next_multiple_of(key_width) * self.depth,
            self.value_depth.next_multiple_of(value_width) * self.keys,
            QUERY_BLOCK * self.depth,
            QUERY_BLOCK * score_stride,
            2 * score_stride,
            QUERY_BLOCK * self.value_depth,
            amx_floats[0],
            amx_floats[1],
        ]
        .map(|floats| floats.next_multiple_of(MAX_LANES));
        let offsets = std::array::from_fn(|part| floats[..part].iter().sum());
        Planned {
            problem: self,
            cpus,
            walk,
            chunks,
            key_width,
            value_width,
            score_stride,
            offsets,
            thread_floats: floats.iter().sum(),
        }
    }
}

/// An [`Attention`] with its division into tasks and the layout of its scratch.
struct Planned {
    problem: Attention,
    cpus: Cpus,
    walk: Walk,
    chunks: usize,
    key_width: usize,
    value_width: usize,
    score_stride: usize,
    /// Where a thread's keys, values, queries, scores, rows of the bias and mask, and results start in its scratch; and
    /// then its keys and values for AMX, which take no room unless that is used.
    offsets: [usize; 8],
    thread_floats: usize,
}

/// `to = from · factor` for one row. They may be the same.
///
/// # Safety
/// Both have `len` floats.
#[inline(always)]
unsafe fn scale_row<S: Simd>(s: S, from: *const f32, to: *mut f32, len: usize, factor: f32) {
    for at in (0..len).step_by(S::LANES) {
        // SAFETY: only `len` floats are touched.
        unsafe {
            s.store_first(to.add(at), s.mul(s.load_first(from.add(at), len - at), s.splat(factor)), len - at)
        };
    }
}

/// Whether the quick exponential may flush the weight of a score that a float could still hold.
///
/// # Safety
/// `scores` is padded to whole vectors.
#[inline(always)]
unsafe fn has_tiny_weights<S: Simd>(s: S, scores: *const f32, largest: f32, keys: usize) -> bool {
    let mut found = 0;
    for key in (0..keys).step_by(S::LANES) {
        // SAFETY: the vector ends within the padding.
        let gap = s.sub(s.splat(largest), unsafe { s.load(scores.add(key)) });
        found |= s.lanes_where(s.less(s.splat(63.0), gap)) & s.lanes_where(s.less(gap, s.splat(VANISHING)));
    }
    found != 0
}

/// One query's rows of the bias and the mask, as floats. Each is null if the problem has none.
#[derive(Clone, Copy)]
struct Adjustments {
    bias: *const f32,
    mask: *const f32,
    fill: f32,
}

impl Adjustments {
    /// The scaled scores from `key` on, after the mask and the bias. Those past `keys` are -inf.
    ///
    /// # Safety
    /// The rows have `keys` floats.
    #[inline(always)]
    unsafe fn apply<S: Simd>(self, s: S, mut scores: S::Vector, key: usize, keys: usize) -> S::Vector {
        // SAFETY: only `keys` floats of each row are read.
        unsafe {
            if !self.mask.is_null() {
                let is_hidden = s.equal(s.load_first(self.mask.add(key), keys - key), s.zero());
                scores = s.select(is_hidden, s.splat(self.fill), scores);
            }
            if !self.bias.is_null() {
                scores = s.add(scores, s.load_first(self.bias.add(key), keys - key));
            }
        }
        if key + S::LANES > keys {
            scores = s.select(s.first_lanes(keys - key), scores, s.splat(f32::NEG_INFINITY));
        }
        scores
    }
}

/// Some queries of one head.
struct Task<'a> {
    planned: &'a Planned,
    origins: Origins,
    queries: Range<usize>,
    scratch: *mut f32,
}

impl Task<'_> {
    #[inline(always)]
    fn input(&self, position: usize) -> Tile {
        self.planned.walk.matrix(&self.origins, position)
    }

    /// The rows of the bias and the mask for `query`. They hold until the next call.
    ///
    /// # Safety
    /// The query and the keys exist.
    #[inline(always)]
    unsafe fn adjustments<S: Simd>(&self, s: S, query: usize, keys: usize) -> Adjustments {
        let Planned { problem, offsets, score_stride, .. } = self.planned;
        let mut rows = [std::ptr::null_mut(); 2];
        for (part, position) in [problem.bias, problem.mask].into_iter().enumerate() {
            let Some(position) = position else { continue };
            let from = self.input(position).at(query, 0);
            rows[part] = from.row(0);
            if !has_float_rows(from) && keys > 0 {
                rows[part] = self.scratch.wrapping_add(offsets[4] + part * score_stride);
                // SAFETY: that part of the scratch has room for a row of each.
                unsafe {
                    s.call(CopyTile { from, to: Tile::of_floats(rows[part], 0), rows: 1, columns: keys })
                };
            }
        }
        Adjustments { bias: rows[0], mask: rows[1], fill: problem.fill }
    }

    /// How many leading keys can score `floor` or more with one of `queries`, if no scaled score exceeds `bound`.
    /// Causal and padding masks hide the rest.
    ///
    /// # Safety
    /// The queries and the keys exist.
    #[inline(always)]
    unsafe fn visible_keys<S: Simd>(
        &self,
        s: S,
        queries: Range<usize>,
        keys: usize,
        [bound, floor]: [f32; 2],
    ) -> usize {
        let Attention { bias, mask, .. } = self.planned.problem;
        let varies = [bias, mask].into_iter().flatten().any(|position| self.input(position).row_stride != 0);
        let mut visible = keys.min(S::LANES);
        for query in queries.rev().take(if varies { QUERY_BLOCK } else { 1 }) {
            if visible == keys {
                break;
            }
            // SAFETY: as the caller promises.
            let adjustments = unsafe { self.adjustments(s, query, keys) };
            for key in (visible..keys).step_by(S::LANES).rev() {
                // SAFETY: the rows were made for these keys.
                let highest = unsafe { adjustments.apply(s, s.splat(bound), key, keys) };
                if s.max_lane(s.select(s.less(highest, s.splat(floor)), s.zero(), s.splat(1.0))) > 0.0 {
                    visible = keys.min(key + S::LANES);
                    break;
                }
            }
        }
        visible
    }

    /// The position of the first query, and how many keys may be read.
    ///
    /// # Safety
    /// The inputs are valid.
    #[inline(always)]
    unsafe fn positions(&self) -> (usize, usize) {
        let Attention { keys, lengths, positional, .. } = self.planned.problem;
        // SAFETY: each head has its length, or its two positions.
        let (start, length) = unsafe {
            match (positional, lengths) {
                (Some(Positional { positions, .. }), _) => {
                    (*self.input(positions).row::<i64>(0), *self.input(positions).at(0, 1).row::<i64>(0))
                }
                (None, Some(lengths)) => (0, i64::from(*self.input(lengths).row::<i32>(0))),
                (None, None) => (0, i64::MAX),
            }
        };
        (start as usize, keys.min(length.max(0) as usize))
    }

    /// Those of `valid` keys that the query at `position` sees.
    #[inline(always)]
    fn reach(&self, position: usize, valid: usize) -> Range<usize> {
        let Some(Positional { causal: true, window, .. }) = self.planned.problem.positional else {
            return 0..valid;
        };
        let end = valid.min(position + 1);
        let first = if window > 0 { (position + 1).saturating_sub(window) } else { 0 };
        first.min(end)..end
    }

    /// This head's sink, or -inf.
    ///
    /// # Safety
    /// The inputs are valid.
    #[inline(always)]
    unsafe fn sink<S: Simd>(&self, s: S) -> f32 {
        let mut sink = f32::NEG_INFINITY;
        if let Some(Positional { sinks: Some(position), .. }) = self.planned.problem.positional {
            // SAFETY: each head has one, and it is copied to one float.
            unsafe {
                s.call(CopyTile {
                    from: self.input(position),
                    to: Tile::of_floats(&mut sink, 0),
                    rows: 1,
                    columns: 1,
                })
            };
        }
        sink
    }

    /// Scales the row of scores of `query`, hides the keys outside `reach`, applies the mask and the bias, and gives the largest.
    ///
    /// # Safety
    /// The query and the keys exist, and `scores` is padded to whole vectors.
    #[inline(always)]
    unsafe fn adjust<S: Simd>(
        &self,
        s: S,
        scores: *mut f32,
        query: usize,
        keys: usize,
        reach: Range<usize>,
    ) -> f32 {
        let scale = s.splat(self.planned.problem.scale);
        let softcap = self.planned.problem.positional.map_or(0.0, |positional| positional.softcap);
        let hidden = s.splat(f32::NEG_INFINITY);
        let mut largest = s.splat(f32::NEG_INFINITY);
        // SAFETY: the last vector ends within the padding, which is set so that it weighs nothing.
        unsafe {
            let adjustments = self.adjustments(s, query, keys);
            for key in (0..keys).step_by(S::LANES) {
                let mut score = s.mul(s.load(scores.add(key)), scale);
                if softcap > 0.0 {
                    score = s.mul(math::tanh(s, s.div(score, s.splat(softcap))), s.splat(softcap));
                }
                score = adjustments.apply(s, score, key, keys);
                if key < reach.start || key + S::LANES > reach.end {
                    score = s.select(s.first_lanes(reach.start.saturating_sub(key)), hidden, score);
                    score = s.select(s.first_lanes(reach.end.saturating_sub(key)), score, hidden);
                }
                s.store(scores.add(key), score);
                largest = s.max(largest, score);
            }
        }
        // A NaN that is lost here still spreads through its weight.
        s.max_lane(largest)
    }

    /// Turns a row of scores into weights, and gives the factor that would make them sum to 1. `is_exact` keeps
    /// the tiniest weights, whose products are slow on some processors.
    ///
    /// # Safety
    /// `scores` has been through [`adjust`](Self::adjust).
    #[inline(always)]
    unsafe fn exponentiate<S: Simd>(
        &self,
        s: S,
        scores: *mut f32,
        largest: f32,
        keys: usize,
        sink: f32,
        is_exact: bool,
    ) -> f32 {
        let (problem, largest) = (&self.planned.problem, largest.max(sink));
        let is_masked = largest == f32::NEG_INFINITY && problem.zero_masked_rows;
        let (shift, padded) = (if is_masked { 0.0 } else { largest }, keys.next_multiple_of(S::LANES));
        let (unrolled, mut total, mut key) = (s.unrolled(), s.zero(), 0);
        // SAFETY: the row is padded to whole vectors.
        unsafe {
            while key < padded {
                let (at, is_whole) = (scores.add(key), key + S::Unrolled::LANES <= padded && !is_exact);
                if is_whole {
                    unrolled.store(
                        at,
                        math::exp_of_negative(
                            unrolled,
                            unrolled.sub(unrolled.load(at), unrolled.splat(shift)),
                        ),
                    );
                    for lane in (0..S::Unrolled::LANES).step_by(S::LANES) {
                        total = s.add(total, s.load(at.add(lane)));
                    }
                } else {
                    let shifted = s.sub(s.load(at), s.splat(shift));
                    s.store(
                        at,
                        if is_exact { math::exp(s, shifted) } else { math::exp_of_negative(s, shifted) },
                    );
                    total = s.add(total, s.load(at));
                }
                key += if is_whole { S::Unrolled::LANES } else { S::LANES };
            }
            let total = s.sum_lanes(total) + (sink - shift).exp();
            if total.is_nan() && problem.zero_nan_rows {
                scores.write_bytes(0, keys);
                return 0.0;
            }
            if is_masked { 0.0 } else { 1.0 / total }
        }
    }
}

fn has_float_rows(tile: Tile) -> bool {
    tile.element == Element::F32 && tile.column_stride == 1
}

impl SimdOp for Task<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let Planned { problem, walk, key_width, value_width, score_stride, offsets, .. } = self.planned;
        let &Attention { depth, value_depth, .. } = problem;
        let [q, k, v, output] = [0, 1, 2, walk.output()].map(|position| self.input(position));
        // SAFETY: the caller's promise.
        let ((start, valid), sink) = unsafe { (self.positions(), self.sink(s)) };
        let valid = self.reach(start + self.queries.end - 1, valid).end;
        let [packed_keys, packed_values, queries, scores, _, results, ..] =
            offsets.map(|offset| self.scratch.wrapping_add(offset));
        let packed_keys = Packed { start: packed_keys, rows: depth, columns: valid, width: *key_width };
        let packed_values =
            Packed { start: packed_values, rows: valid, columns: value_depth, width: *value_width };
        let (queries, scores) = (Tile::of_floats(queries, depth), Tile::of_floats(scores, *score_stride));
        let results = Tile::of_floats(results, value_depth);
        // SAFETY: `plan` sized each part of the scratch for these uses, and the rows belong to this task.
        unsafe {
            let is_single = valid == 0 || (self.queries.len() == 1 && has_float_rows(k) && has_float_rows(v));
            // Hidden keys are skipped only where this is finite: a NaN among them must still reach the result.
            let mut key_magnitude = f32::NAN;
            // A single query reads the values in place, so it measures them only if it has a weight that could be flushed.
            let mut value_magnitude = 0.0;
            if !is_single {
                packed_keys.fill(s, k.transposed());
                packed_values.fill(s, v);
                value_magnitude = packed_values.magnitude(s);
                if problem.bias.or(problem.mask).is_some()
                    && problem
                        .positional
                        .is_none_or(|positional| !positional.causal && positional.softcap <= 0.0)
                    && value_magnitude.is_finite()
                {
                    key_magnitude = packed_keys.magnitude(s);
                }
            }
            #[cfg(target_arch = "x86_64")]
            let tiles = (!is_single && offsets[6] < offsets[7]).then(|| Tiles::new());
            #[cfg(target_arch = "x86_64")]
            let on_amx = [(packed_keys, offsets[6]), (packed_values, offsets[7])].map(|(matrix, offset)| {
                amx::RightFactor::new(tiles.as_ref()?, matrix, self.scratch.add(offset).cast())
            });
            // Multiplies by the keys, which are factor 0, or by the values.
            macro_rules! multiply {
                ($factor:literal, $($argument:expr),+) => {
                    'done: {
                        #[cfg(target_arch = "x86_64")]
                        if let Some(right) = on_amx[$factor] {
                            break 'done right.multiply($($argument),+);
                        }
                        break 'done [packed_keys, packed_values][$factor].multiply(s, $($argument),+);
                    }
                };
            }
            let blocks = self.queries.len().div_ceil(QUERY_BLOCK);
            for block in 0..blocks {
                let block = share(self.queries.len(), blocks, block);
                let (first, rows) = (self.queries.start + block.start, block.len());
                if depth > 0 {
                    s.call(CopyTile { from: q.at(first, 0), to: queries, rows, columns: depth });
                }
                if problem.query_scale != 1.0 {
                    scale_row(s, queries.row(0), queries.row(0), rows * depth, problem.query_scale);
                }

                let reach = |row: usize| self.reach(start + first + row, valid);
                let valid = reach(rows - 1).end;
                let (mut keys, mut floor) = (valid, f32::NEG_INFINITY);
                if key_magnitude.is_finite() {
                    let largest_term = magnitude(s, queries, [1, rows * depth]) * key_magnitude;
                    let bound = largest_term * depth as f32 * problem.scale.abs();
                    floor = -2.0 * (bound + VANISHING);
                    keys = self.visible_keys(s, first..first + rows, valid, [bound, floor]);
                }
                let mut largest = [0.0; QUERY_BLOCK];
                loop {
                    if is_single {
                        let (seen, row) = (reach(0), scores.row::<f32>(0));
                        score_one(
                            s,
                            queries.row(0),
                            k.at(seen.start, 0),
                            [seen.len(), depth],
                            row.add(seen.start),
                        )
                    } else {
                        multiply!(0, queries, [rows, depth, keys], scores)
                    }
                    for (row, largest) in largest.iter_mut().enumerate().take(rows) {
                        *largest = self.adjust(s, scores.row(row), first + row, keys, reach(row));
                    }
                    // The skipped keys do matter to a query whose other keys are as low.
                    if keys == valid || largest[..rows].iter().all(|&largest| largest > floor + VANISHING) {
                        break;
                    }
                    keys = valid;
                }
                if is_single && has_tiny_weights(s, scores.row(0), largest[0].max(sink), keys) {
                    let seen = reach(0);
                    value_magnitude = magnitude(s, v.at(seen.start, 0), [seen.len(), value_depth]);
                }
                let is_exact = value_magnitude.is_nan() || value_magnitude > MODERATE_VALUE;
                let mut factors = [0.0; QUERY_BLOCK];
                for (row, factor) in factors.iter_mut().enumerate().take(rows) {
                    *factor = self.exponentiate(s, scores.row(row), largest[row], keys, sink, is_exact);
                }

                for is_normalised in [false, true] {
                    if is_single {
                        for row in 0..rows {
                            let (seen, weights) = (reach(row), scores.row::<f32>(row));
                            mix_one(
                                s,
                                weights.add(seen.start),
                                v.at(seen.start, 0),
                                [seen.len(), value_depth],
                                results.row(row),
                            );
                        }
                    } else if is_normalised && problem.positional.is_some_and(|positional| positional.causal)
                    {
                        // A hidden value may be what is not finite, so each query now reads only those that it sees.
                        for row in 0..rows {
                            let seen = reach(row);
                            let values = Packed {
                                start: packed_values.start.add(seen.start * value_width),
                                ..packed_values
                            };
                            values.multiply(
                                s,
                                scores.at(row, seen.start),
                                [1, seen.len(), value_depth],
                                results.at(row, 0),
                            );
                        }
                    } else {
                        multiply!(1, scores, [rows, keys, value_depth], results);
                    }
                    if is_normalised || magnitude(s, results, [1, rows * value_depth]).is_finite() {
                        break;
                    }
                    // A sum of huge values may have overflowed only because its weights add up to more than 1.
                    for (row, factor) in factors.iter_mut().enumerate().take(rows) {
                        scale_row(s, scores.row(row), scores.row(row), keys, std::mem::replace(factor, 1.0));
                    }
                }
                let scaled = if has_float_rows(output) { output.at(first, 0) } else { results };
                for (row, &factor) in factors.iter().enumerate().take(rows) {
                    scale_row(s, results.row(row), scaled.row(row), value_depth, factor);
                }
                if !has_float_rows(output) {
                    s.call(CopyTile { from: results, to: output.at(first, 0), rows, columns: value_depth });
                }
            }
        }
    }
}

impl Kernel for Planned {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn scratch_bytes(&self) -> usize {
        self.cpus.threads * self.thread_floats * size_of::<f32>()
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let shared = Shared((inputs, output, scratch.cast::<f32>()));
        parallel_for(self.cpus.threads, self.walk.matrices() * self.chunks, &|task, thread| {
            let &(inputs, output, scratch) = shared.get();
            let task = Task {
                planned: self,
                origins: self.walk.origins(inputs, output, task / self.chunks),
                queries: share(self.problem.queries, self.chunks, task % self.chunks),
                scratch: scratch.wrapping_add(thread * self.thread_floats),
            };
            // SAFETY: tasks write disjoint rows, and threads have disjoint scratch.
            unsafe { dispatch(self.cpus.isa, task) };
        });
        Ok(())
    }
}
