//! Reducing steps.

use super::ReduceOp;
use super::block::{Block, Lanes, LineLayout, VARIES};
use super::loops::{max_or_nan, min_or_nan, with_integer};
use crate::element::Element;
use crate::simd::{MAX_LANES, Simd, SimdOp, prefetch_near};

/// Floats are summed in runs of this many, and the runs in double, so that error does not grow with length.
pub(super) const RUN: usize = 2048;
/// Independent accumulators, to hide the latency of an addition.
pub(super) const CHAINS: usize = 4;
/// The prefetch distance, in floats. A reduction reads faster than the hardware prefetcher keeps up with.
const FETCHED_AHEAD: usize = 1024;

/// Reduces each line of the block's operand to [`MAX_LANES`] lanes.
pub(super) struct Reduction<'a> {
    pub op: ReduceOp,
    pub element: Element,
    /// The operand's lane type. It differs from the result's only where a sum counts the true elements of a mask.
    pub operand_lane: Element,
    pub layout: LineLayout,
    pub block: &'a Block<'a>,
}

/// One line of a [`Reduction`].
struct Line {
    op: ReduceOp,
    element: Element,
    operand_lane: Element,
    layout: LineLayout,
    from: Lanes,
    to: Lanes,
    line: usize,
    len: usize,
}

impl SimdOp for Reduction<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let Reduction { op, element, operand_lane, layout, block } = self;
        let &Block { operands: [&from, ..], to: &to, lines, len } = block;
        for line in 0..lines {
            // SAFETY: the line exists.
            unsafe { Line { op, element, operand_lane, layout, from, to, line, len }.run(s) };
        }
    }
}

#[inline(always)]
pub(super) fn combine<S: Simd>(s: S, op: ReduceOp, a: S::Vector, b: S::Vector) -> S::Vector {
    match op {
        ReduceOp::Sum | ReduceOp::Mean => s.add(a, b),
        ReduceOp::Product => s.mul(a, b),
        ReduceOp::Max => s.max_or_nan(a, b),
        ReduceOp::Min => s.min_or_nan(a, b),
    }
}

impl Line {
    /// How many values each result stands for.
    #[inline(always)]
    fn count(&self) -> usize {
        if self.layout == LineLayout::Columns { self.len / MAX_LANES } else { self.len }
    }

    /// Joins partial results across lanes, if the whole block is reduced.
    #[inline(always)]
    fn across<T: Copy>(&self, mut partial: [T; MAX_LANES], combine: impl Fn(T, T) -> T) -> [T; MAX_LANES] {
        if self.layout == LineLayout::Columns {
            return partial;
        }
        for width in [8, 4, 2, 1] {
            for i in 0..width {
                partial[i] = combine(partial[i], partial[i + width]);
            }
        }
        [partial[0]; MAX_LANES]
    }

    /// Reduces what `term` gives for each element, with a partial result in each lane.
    ///
    /// # Safety
    /// `from` holds lanes of `T`.
    #[inline(always)]
    unsafe fn by_lane<T: Copy, Total: Copy>(
        &self,
        identity: Total,
        term: impl Fn(T) -> Total,
        combine: impl Fn(Total, Total) -> Total,
    ) -> [Total; MAX_LANES] {
        let mut partial = [identity; MAX_LANES];
        let whole = self.len - self.len % MAX_LANES;
        // SAFETY: each lane is below `len`.
        unsafe {
            // A constant count lets the compiler keep the partial results in vectors.
            for group in (0..whole).step_by(MAX_LANES) {
                for (i, partial) in partial.iter_mut().enumerate() {
                    *partial = combine(*partial, term(*self.from.at::<T>(self.line, group).add(i)));
                }
            }
            let mut rest = [identity; MAX_LANES];
            for (value, i) in rest.iter_mut().zip(whole..self.len) {
                *value = term(*self.from.at(self.line, i));
            }
            for (partial, value) in partial.iter_mut().zip(rest) {
                *partial = combine(*partial, value);
            }
        }
        self.across(partial, combine)
    }

    /// Reduces integers. Their operations are associative, so the compiler can vectorise a plain loop over the line.
    ///
    /// # Safety
    /// `from` holds lanes of `T`.
    #[inline(always)]
    unsafe fn integers<T: Copy>(&self, identity: T, combine: impl Fn(T, T) -> T) -> [T; MAX_LANES] {
        // SAFETY: `from` holds lanes of `T`, and `len` of them where it varies.
        unsafe {
            if self.layout == LineLayout::Columns || self.from.mask != VARIES {
                return self.by_lane(identity, |a| a, combine);
            }
            let mut total = identity;
            for &value in std::slice::from_raw_parts(self.from.at(self.line, 0), self.len) {
                total = combine(total, value);
            }
            [total; MAX_LANES]
        }
    }

    /// Reduces `start..end`, at most a [`RUN`], lane by lane.
    ///
    /// # Safety
    /// `from` holds floats.
    #[inline(always)]
    unsafe fn float_run<S: Simd>(
        &self,
        s: S,
        op: ReduceOp,
        identity: f32,
        start: usize,
        end: usize,
    ) -> [f32; MAX_LANES] {
        let mut partial = [identity; MAX_LANES];
        let identity = s.splat(identity);
        let (mut chains, mut i, vectors) = ([identity; 2 * CHAINS], start, MAX_LANES / S::LANES);
        // SAFETY: registers are padded to whole groups; lanes past `end` are loaded and then replaced.
        unsafe {
            while i + chains.len() * S::LANES <= end {
                for (index, chain) in chains.iter_mut().enumerate() {
                    let from = self.from.at::<f32>(self.line, i);
                    if index % vectors == 0 {
                        prefetch_near(from.wrapping_add(FETCHED_AHEAD));
                    }
                    *chain = combine(s, op, *chain, s.load(from));
                    i += S::LANES;
                }
            }
            for width in [4, 2, 1] {
                for chain in 0..if width >= vectors { width } else { 0 } {
                    chains[chain] = combine(s, op, chains[chain], chains[chain + width]);
                }
            }
            while i < end {
                for total in &mut chains[..vectors] {
                    let values = s.load(self.from.at(self.line, i));
                    *total = combine(
                        s,
                        op,
                        *total,
                        s.select(s.first_lanes(end.saturating_sub(i)), values, identity),
                    );
                    i += S::LANES;
                }
            }
            for (index, &total) in chains[..vectors].iter().enumerate() {
                s.store(partial.as_mut_ptr().add(index * S::LANES), total);
            }
        }
        partial
    }

    /// The result for a line of one [`RUN`], with its lanes joined in a register. That may lose a NaN or overflow, so
    /// it is tried only where the lanes have a finite sum.
    ///
    /// # Safety
    /// `from` holds floats.
    #[inline(always)]
    unsafe fn short_total<S: Simd>(&self, s: S, op: ReduceOp, identity: f32) -> Option<f32> {
        if self.layout == LineLayout::Columns
            || !(MAX_LANES..=RUN).contains(&self.len)
            || op == ReduceOp::Product
        {
            return None;
        }
        // SAFETY: the caller's guarantee, and the run has a whole group of lanes.
        let lanes = unsafe {
            let run = self.float_run(s, op, identity, 0, self.len);
            let mut lanes = s.load(run.as_ptr());
            for first in (S::LANES..MAX_LANES).step_by(S::LANES) {
                lanes = combine(s, op, lanes, s.load(run.as_ptr().add(first)));
            }
            lanes
        };
        let sum = s.sum_lanes(lanes);
        let total = match op {
            ReduceOp::Max => s.max_lane(lanes),
            ReduceOp::Min => -s.max_lane(s.neg(lanes)),
            _ => sum,
        };
        sum.is_finite().then_some(total)
    }

    /// # Safety
    /// `from` holds the lanes of `element`, which is not an integer type.
    #[inline(always)]
    unsafe fn floats<S: Simd>(&self, s: S, op: ReduceOp, identity: f64, combine: impl Fn(f64, f64) -> f64) {
        let divisor = if self.op == ReduceOp::Mean { self.count() as f64 } else { 1.0 };
        // SAFETY: `to` holds a group of the same lane type.
        unsafe {
            if self.element == Element::F64 {
                *self.to.at::<f64>(self.line, 0).cast() =
                    self.by_lane(identity, |a| a, combine).map(|total| total / divisor);
                return;
            }
            if let Some(total) = self.short_total(s, op, identity as f32) {
                *self.to.at::<f32>(self.line, 0).cast() = [total / divisor as f32; MAX_LANES];
                return;
            }
            let mut partial = [identity; MAX_LANES];
            for start in (0..self.len).step_by(RUN) {
                let run = self.float_run(s, op, identity as f32, start, self.len.min(start + RUN));
                for (partial, value) in partial.iter_mut().zip(run) {
                    *partial = combine(*partial, f64::from(value));
                }
            }
            for (i, total) in self.across(partial, combine).into_iter().enumerate() {
                *self.to.at::<f32>(self.line, 0).add(i) = (total / divisor) as f32;
            }
        }
    }
}

impl SimdOp for Line {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        // SAFETY: each branch reads `operand_lane`, and writes the lane type of `element`.
        unsafe {
            if self.element.lane().is_integer() {
                return with_integer!(self.element, |T| {
                    *self.to.at::<T>(self.line, 0).cast() = match (self.op, self.operand_lane) {
                        (_, Element::Bool) => self
                            .by_lane(0, |a: u8| usize::from(a != 0), usize::wrapping_add)
                            .map(|count| count as T),
                        (_, Element::F32) => self
                            .by_lane(0, |a: f32| usize::from(a != 0.0), usize::wrapping_add)
                            .map(|count| count as T),
                        (ReduceOp::Sum, _) => self.integers(0, T::wrapping_add),
                        // The sum may not fit the type before it is divided.
                        (ReduceOp::Mean, _) => self
                            .by_lane(0, |a: T| i128::from(a), i128::wrapping_add)
                            .map(|sum| (sum / self.count() as i128) as T),
                        (ReduceOp::Product, _) => self.integers(1, T::wrapping_mul),
                        (ReduceOp::Max, _) => self.integers(T::MIN, T::max),
                        (ReduceOp::Min, _) => self.integers(T::MAX, T::min),
                    }
                });
            }
            match self.op {
                ReduceOp::Sum | ReduceOp::Mean => self.floats(s, ReduceOp::Sum, 0.0, |a, b| a + b),
                ReduceOp::Product => self.floats(s, ReduceOp::Product, 1.0, |a, b| a * b),
                ReduceOp::Max => self.floats(s, ReduceOp::Max, f64::NEG_INFINITY, max_or_nan),
                ReduceOp::Min => self.floats(s, ReduceOp::Min, f64::INFINITY, min_or_nan),
            }
        }
    }
}
