//! Filters at Winograd's points, as `[panel][point][channel][filter in panel]`.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::transforms;
use crate::conv::PackedFilters;
use crate::element::Element;
use crate::kernel::Shared;
use crate::simd::{Simd, SimdOp, dispatch};
use crate::tile::{CopyTile, Tile};
use crate::walk::share;
use crate::{Cpus, parallel_for};

/// Larger weights, times inputs whose squares are finite, could overflow where a plain sum does not.
const MAX_WEIGHT: f32 = 1e9;
/// The weights of each tap that a task takes.
const PIECE: usize = 128;

type Taps = [[f32; PIECE]; 9];

/// Reads packed 3×3 filters, and transforms them for tiles of `points` × `points` inputs.
pub(super) struct FilterTransform {
    pub element: Element,
    points: usize,
    /// For each point, the weights of three taps.
    matrix: Vec<[f64; 3]>,
    panels: usize,
    /// The weights of one tap in a panel.
    tap_len: usize,
}

/// Some weights of a panel, the same for each tap.
struct Piece<'a> {
    transform: &'a FilterTransform,
    taps: &'a Taps,
    len: usize,
    /// Where they go in the first point's matrix.
    to: *mut f32,
}

impl SimdOp for Piece<'_> {
    type Output = ();

    /// Plain loops, which the compiler vectorises for each instruction set.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "an index serves several arrays")]
    unsafe fn run<S: Simd>(self, _: S) {
        let Piece { transform: FilterTransform { matrix, tap_len, .. }, taps, len, mut to } = self;
        let mut columns = [[0.0; PIECE]; 3];
        for &[a, b, c] in matrix {
            for x in 0..3 {
                for at in 0..PIECE {
                    let tap = |y: usize| f64::from(taps[3 * y + x][at]);
                    columns[x][at] = a * tap(0) + b * tap(1) + c * tap(2);
                }
            }
            for &[a, b, c] in matrix {
                for at in 0..len.min(PIECE) {
                    // SAFETY: each point has a matrix, in which this piece is one task's.
                    unsafe {
                        *to.add(at) = (a * columns[0][at] + b * columns[1][at] + c * columns[2][at]) as f32
                    };
                }
                to = to.wrapping_add(*tap_len);
            }
        }
    }
}

impl FilterTransform {
    pub(super) fn new(filters: &PackedFilters, points: usize) -> Self {
        let packing = filters.weights().packing();
        Self {
            element: packing.element,
            points,
            matrix: transforms::filter(points),
            panels: packing.columns.div_ceil(packing.width),
            tap_len: filters.shape().channels * packing.width,
        }
    }

    /// The size of the result.
    pub(super) fn bytes(&self) -> usize {
        self.panels * self.points * self.points * self.tap_len * size_of::<f32>()
    }

    /// Shows `visit` each piece as floats, with its panel and its range in a tap.
    ///
    /// # Safety
    /// `packed` holds the filters.
    unsafe fn each_piece(
        &self,
        cpus: Cpus,
        packed: *const u8,
        visit: impl Fn(&Taps, usize, Range<usize>) + Sync,
    ) {
        let (pieces, shared) = (self.tap_len.div_ceil(PIECE), Shared(packed.cast_mut()));
        let tasks = cpus.tasks_for(self.panels * pieces);
        parallel_for(cpus.threads, tasks, &|task, _| {
            let all = Tile {
                start: *shared.get(),
                element: self.element,
                row_stride: self.tap_len,
                column_stride: 1,
            };
            let mut taps = [[0.0; PIECE]; 9];
            for piece in share(self.panels * pieces, tasks, task) {
                let (panel, first) = (piece / pieces, piece % pieces * PIECE);
                let columns = PIECE.min(self.tap_len - first);
                let (from, to) = (all.at(9 * panel, first), Tile::of_floats(taps.as_mut_ptr().cast(), PIECE));
                // SAFETY: a panel holds nine taps of `tap_len` elements.
                unsafe { dispatch(cpus.isa, CopyTile { from, to, rows: 9, columns }) };
                visit(&taps, panel, first..first + columns);
            }
        });
    }

    /// Whether no weight is huge or not finite.
    ///
    /// # Safety
    /// `packed` holds the filters.
    pub(super) unsafe fn suits(&self, cpus: Cpus, packed: *const u8) -> bool {
        let are_moderate = AtomicBool::new(true);
        // SAFETY: the caller's guarantee.
        unsafe {
            self.each_piece(cpus, packed, |taps, _, _| {
                if !taps.as_flattened().iter().fold(true, |all, weight| all & (weight.abs() <= MAX_WEIGHT)) {
                    are_moderate.store(false, Ordering::Relaxed);
                }
            });
        }
        are_moderate.into_inner()
    }

    /// # Safety
    /// `packed` holds the filters, and `result` has room for [`bytes`](Self::bytes).
    pub(super) unsafe fn run(&self, cpus: Cpus, packed: *const u8, result: *mut f32) {
        let shared = Shared(result);
        // SAFETY: the caller's guarantees, and pieces are disjoint.
        unsafe {
            self.each_piece(cpus, packed, |taps, panel, range| {
                let to = shared.get().add(panel * self.points * self.points * self.tap_len + range.start);
                dispatch(cpus.isa, Piece { transform: self, taps, len: range.len(), to });
            });
        }
    }
}
