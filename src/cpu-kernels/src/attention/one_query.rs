//! The two products of attention for one query. They read keys and values where they are, since packing would cost more.

use crate::simd::{Simd, prefetch_near};
use crate::tile::Tile;

/// How many rows ahead of its reading a cache is fetched from memory.
const ROWS_AHEAD: usize = 16;

/// `scores = query × keysᵀ`.
///
/// # Safety
/// `keys` has `count` contiguous rows of `depth` floats, as `query` has one.
#[inline(always)]
pub(super) unsafe fn score_one<S: Simd>(
    s: S,
    query: *const f32,
    keys: Tile,
    [count, depth]: [usize; 2],
    scores: *mut f32,
) {
    // The sums of several keys hide each other's latency.
    const KEYS: usize = 4;
    let whole = depth - depth % S::LANES;
    for first in (0..count).step_by(KEYS) {
        let rows: [*mut f32; KEYS] = std::array::from_fn(|key| keys.row((first + key).min(count - 1)));
        let mut sums = [s.zero(); KEYS];
        // SAFETY: only `depth` floats of each row are read.
        unsafe {
            for at in (0..whole).step_by(S::LANES) {
                let features = s.load(query.add(at));
                for (sum, row) in sums.iter_mut().zip(rows) {
                    prefetch_near(row.wrapping_add(at + ROWS_AHEAD * keys.row_stride));
                    *sum = s.mul_add(features, s.load(row.add(at)), *sum);
                }
            }
            if whole < depth {
                let features = s.load_first(query.add(whole), depth - whole);
                for (sum, row) in sums.iter_mut().zip(rows) {
                    *sum = s.mul_add(features, s.load_first(row.add(whole), depth - whole), *sum);
                }
            }
            for (key, sum) in (first..count).zip(sums) {
                *scores.add(key) = s.sum_lanes(sum);
            }
        }
    }
}

/// `result = weights × values`.
///
/// # Safety
/// `values` has `count` contiguous rows of `depth` floats, as `result` has one.
#[inline(always)]
pub(super) unsafe fn mix_one<S: Simd>(
    s: S,
    weights: *const f32,
    values: Tile,
    [count, depth]: [usize; 2],
    result: *mut f32,
) {
    let mut first = 0;
    while first < depth {
        let (from, to, left) = (values.at(0, first), result.wrapping_add(first), depth - first);
        // SAFETY: each call takes no more than the columns that are left.
        first += unsafe {
            match left / S::LANES {
                8.. => mix_columns::<S, 8>(s, weights, from, [count, 8 * S::LANES], to),
                4.. => mix_columns::<S, 4>(s, weights, from, [count, 4 * S::LANES], to),
                2.. => mix_columns::<S, 2>(s, weights, from, [count, 2 * S::LANES], to),
                _ => mix_columns::<S, 1>(s, weights, from, [count, left.min(S::LANES)], to),
            }
        };
    }
}

/// Mixes `columns` columns, and gives that number. They fill `VECTORS` vectors, unless there is only one.
///
/// # Safety
/// As for [`mix_one`].
#[inline(always)]
unsafe fn mix_columns<S: Simd, const VECTORS: usize>(
    s: S,
    weights: *const f32,
    values: Tile,
    [count, columns]: [usize; 2],
    result: *mut f32,
) -> usize {
    let mut sums = [s.zero(); VECTORS];
    // SAFETY: only `columns` floats of each row are touched.
    unsafe {
        for key in 0..count {
            let weight = s.splat(*weights.add(key));
            for (v, sum) in sums.iter_mut().enumerate() {
                let at = values.row::<f32>(key).add(v * S::LANES);
                prefetch_near(at.wrapping_add(ROWS_AHEAD * values.row_stride));
                *sum =
                    s.mul_add(weight, if VECTORS > 1 { s.load(at) } else { s.load_first(at, columns) }, *sum);
            }
        }
        for (v, sum) in sums.into_iter().enumerate() {
            s.store_first(result.add(v * S::LANES), sum, columns - v * S::LANES);
        }
    }
    columns
}
