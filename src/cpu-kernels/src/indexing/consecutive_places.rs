//! A weighted gather along the innermost axis whose places mostly count up by one, as when overlapping windows are added up.

use std::ops::Range;

use crate::kernel::{Kernel, Outcome, Shared};
use crate::simd::{MAX_LANES, Simd, SimdOp, dispatch};
use crate::walk::share;
use crate::{Cpus, parallel_for};

/// Neighbouring sums whose places for one tap are neighbours too.
struct Span {
    /// The position of the first in the table.
    entry: usize,
    sum: usize,
    place: usize,
    len: usize,
}

/// A [`WeightedGather`](super::WeightedGather) on dense rows of floats, with places that are known beforehand.
pub(super) struct ConsecutivePlaces {
    cpus: Cpus,
    /// The rows of the data, and their length.
    lens: [usize; 2],
    /// The sums in a row.
    count: usize,
    spans: Vec<Span>,
}

impl ConsecutivePlaces {
    /// `places` has `count` for each tap. Gives `None` if the spans would be too short for vectors.
    pub(super) fn new(cpus: Cpus, lens: [usize; 2], places: &[i64], count: usize) -> Option<Self> {
        let exists = |place: i64| usize::try_from(place).is_ok_and(|place| place < lens[1]);
        let (mut spans, mut entry) = (Vec::new(), 0);
        let follows = |&a: &i64, &b: &i64| exists(a) && exists(b) && a + 1 == b;
        for span in places.chunks(count).flat_map(|tap| tap.chunk_by(follows)) {
            if exists(span[0]) {
                spans.push(Span { entry, sum: entry % count, place: span[0] as usize, len: span.len() });
            }
            if spans.len() * MAX_LANES > places.len() {
                return None;
            }
            entry += span.len();
        }
        Some(Self { cpus, lens, count, spans })
    }
}

struct Rows<'a> {
    problem: &'a ConsecutivePlaces,
    rows: Range<usize>,
    data: *const f32,
    weights: *const f32,
    output: *mut f32,
}

impl SimdOp for Rows<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let &ConsecutivePlaces { lens: [_, data_len], count, ref spans, .. } = self.problem;
        for row in self.rows {
            // SAFETY: the row is this task's, and each span lies inside the data, the table and the sums.
            unsafe {
                let (data, output) = (self.data.add(row * data_len), self.output.add(row * count));
                output.write_bytes(0, count);
                for &Span { entry, sum, place, len } in spans {
                    let (values, weights, sums) = (data.add(place), self.weights.add(entry), output.add(sum));
                    let Some(last) = len.checked_sub(S::LANES) else {
                        (0..len).for_each(|at| *sums.add(at) += *values.add(at) * *weights.add(at));
                        continue;
                    };
                    macro_rules! added {
                        ($at:expr) => {
                            s.add(
                                s.mul(s.load(values.add($at)), s.load(weights.add($at))),
                                s.load(sums.add($at)),
                            )
                        };
                    }
                    // The last vector may overlap the one before, so it is computed before that is stored.
                    let (end, mut at) = (added!(last), 0);
                    while at < last {
                        s.store(sums.add(at), added!(at));
                        at += S::LANES;
                    }
                    s.store(sums.add(last), end);
                }
            }
        }
    }
}

impl Kernel for ConsecutivePlaces {
    fn name(&self) -> &'static str {
        "weighted_gather"
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, _: *mut u8) -> Outcome {
        let tasks = self.cpus.tasks_for(self.lens[0]);
        let shared = Shared((inputs[0].cast(), inputs[2].cast(), output.cast()));
        parallel_for(self.cpus.threads, tasks, &|task, _| {
            let (&(data, weights, output), rows) = (shared.get(), share(self.lens[0], tasks, task));
            // SAFETY: each task has its own rows.
            unsafe { dispatch(self.cpus.isa, Rows { problem: self, rows, data, weights, output }) };
        });
        Ok(())
    }
}
