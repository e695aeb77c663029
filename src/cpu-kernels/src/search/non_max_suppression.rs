//! Greedy selection of boxes that do not overlap a better one.

use crate::element::Operand;
use crate::kernel::{Kernel, Outcome, Shared};
use crate::primitive::Primitive;
use crate::sequence::{Place, Sequence};
use crate::simd::{MAX_LANES, Simd, SimdOp, dispatch};
use crate::{Cpus, parallel_for};

/// ONNX's NonMaxSuppression on floats, halves or bf16.
///
/// The kernel's inputs are boxes `[batches, boxes, 4]`, scores `[batches, classes, boxes]`, the greatest overlap
/// allowed, and optionally the score that a box must exceed. The output starts with the `I64` batch, class and box of
/// each pick.
#[derive(Clone, Debug)]
pub struct NonMaxSuppression {
    pub batches: usize,
    pub classes: usize,
    /// Below 2³².
    pub boxes: usize,
    /// The most picks for each batch and class. It is no more than `boxes`.
    pub limit: usize,
    /// Whether a box is its centre and its sizes. Otherwise it is two opposite corners.
    pub center_point_box: bool,
    pub inputs: Vec<Operand>,
    /// Where the `I64` number of picks is in the output.
    pub count_offset: usize,
}

impl NonMaxSuppression {
    /// Plans the selection.
    pub fn plan(self, cpus: Cpus) -> Sequence {
        assert!(self.limit <= self.boxes && u32::try_from(self.boxes).is_ok());
        let mut sequence = Sequence::new("non_max_suppression", cpus);
        let mut places = Vec::new();
        for (index, input) in self.inputs.iter().enumerate() {
            let lens = match index {
                0 => vec![self.batches, self.boxes, 4],
                1 => vec![self.batches, self.classes, self.boxes],
                _ => vec![1; input.strides.len()],
            };
            places.push(sequence.dense_floats(&lens, Place::Input(index, 0), input));
        }
        let cpus = cpus.for_work((self.batches * self.classes * self.boxes).saturating_mul(64));
        sequence.push(Planned { problem: self, cpus }, places, Place::Output(0));
        sequence
    }
}

/// The low edges of a box on its two axes, its high edges, and its area.
type Bounds = [f32; 5];

/// Some kept boxes, with each of their [`Bounds`] in a vector.
type KeptGroup = [[f32; MAX_LANES]; 5];

struct Planned {
    problem: NonMaxSuppression,
    cpus: Cpus,
}

impl Planned {
    fn groups(&self) -> usize {
        self.problem.limit.div_ceil(MAX_LANES)
    }

    fn thread_bytes(&self) -> usize {
        self.groups() * size_of::<KeptGroup>()
            + self.problem.boxes.next_multiple_of(MAX_LANES) * size_of::<u64>()
    }
}

/// The selection for one batch and class.
struct Selection<'a> {
    center_point_box: bool,
    boxes: &'a [[f32; 4]],
    /// Best first. The low half of each is the number of its box.
    candidates: &'a [u64],
    max_overlap: f32,
    kept: &'a mut [KeptGroup],
    /// Only the box of each pick is written.
    picks: &'a mut [[i64; 3]],
}

impl Selection<'_> {
    #[inline(always)]
    fn bounds(&self, index: usize) -> Bounds {
        let [a, b, c, d] = self.boxes[index];
        let [top, left, bottom, right] = if self.center_point_box {
            [a - c / 2.0, b - d / 2.0, a + c / 2.0, b + d / 2.0]
        } else {
            [a.min(c), b.min(d), a.max(c), b.max(d)]
        };
        [top, left, bottom, right, (bottom - top).max(0.0) * (right - left).max(0.0)]
    }
}

/// Whether the intersection over union of `candidate` and a box of `group` is not within `max_overlap`.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the lane indexes five arrays")]
fn suppresses(group: &KeptGroup, candidate: &Bounds, max_overlap: f32) -> bool {
    // Unlike `f32::max` and `f32::min`, each of these is one vector instruction.
    let larger = |a: f32, b: f32| if a > b { a } else { b };
    let smaller = |a: f32, b: f32| if a < b { a } else { b };
    let mut is_allowed = true;
    for lane in 0..MAX_LANES {
        let common = |axis: usize| {
            larger(
                smaller(group[2 + axis][lane], candidate[2 + axis])
                    - larger(group[axis][lane], candidate[axis]),
                0.0,
            )
        };
        let intersection = common(0) * common(1);
        let ratio = intersection / (group[4][lane] + candidate[4] - intersection);
        is_allowed &= (if intersection > 0.0 { ratio } else { 0.0 }) <= max_overlap;
    }
    !is_allowed
}

impl SimdOp for Selection<'_> {
    /// The number of picks.
    type Output = usize;

    #[inline(always)]
    unsafe fn run<S: Simd>(self, _: S) -> usize {
        let mut count = 0usize;
        'candidates: for &candidate in self.candidates {
            if count == self.picks.len() {
                break;
            }
            let index = candidate as u32 as usize;
            let bounds = self.bounds(index);
            for group in &self.kept[..count.div_ceil(MAX_LANES)] {
                if suppresses(group, &bounds, self.max_overlap) {
                    continue 'candidates;
                }
            }
            // The lanes that are still free repeat this box, which changes no answer.
            for (lanes, value) in self.kept[count / MAX_LANES].iter_mut().zip(bounds) {
                lanes[count % MAX_LANES..].fill(value);
            }
            self.picks[count][2] = index as i64;
            count += 1;
        }
        count
    }
}

/// Fills `room` with the boxes that score above `threshold`, best first. Of equal scores the first leads.
fn rank<'a>(scores: &[f32], threshold: Option<f32>, room: &'a mut [u64]) -> &'a [u64] {
    let mut count = 0;
    for (index, &score) in scores.iter().enumerate() {
        if threshold.is_none_or(|threshold| score > threshold) {
            room[count] = !score.sort_key() << 32 | index as u64;
            count += 1;
        }
    }
    room[..count].sort_unstable();
    &room[..count]
}

impl Kernel for Planned {
    fn name(&self) -> &'static str {
        "non_max_suppression"
    }

    fn scratch_bytes(&self) -> usize {
        self.cpus.threads * self.thread_bytes()
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        use std::slice::{from_raw_parts, from_raw_parts_mut};
        const UNUSED: i64 = -1;
        let NonMaxSuppression { batches, classes, boxes, limit, center_point_box, count_offset, .. } =
            self.problem;
        let rows = if limit == 0 { 0 } else { batches * classes };
        let shared = Shared((inputs, output.cast::<[i64; 3]>(), scratch));
        // Each batch and class has room for all its picks. They are moved together afterwards.
        parallel_for(self.cpus.threads, rows, &|row, thread| {
            let &(inputs, output, scratch) = shared.get();
            // SAFETY: the inputs are dense floats, each task has its own picks, and each thread its own scratch.
            unsafe {
                let kept = scratch.add(thread * self.thread_bytes()).cast::<KeptGroup>();
                let scores = from_raw_parts(inputs[1].cast::<f32>().add(row * boxes), boxes);
                let threshold = inputs.get(3).map(|threshold| *threshold.cast::<f32>());
                let picks = from_raw_parts_mut(output.add(row * limit), limit);
                picks.fill([(row / classes) as i64, (row % classes) as i64, UNUSED]);
                let selection = Selection {
                    center_point_box,
                    boxes: from_raw_parts(inputs[0].cast::<[f32; 4]>().add(row / classes * boxes), boxes),
                    candidates: rank(
                        scores,
                        threshold,
                        from_raw_parts_mut(kept.add(self.groups()).cast(), boxes),
                    ),
                    max_overlap: *inputs[2].cast::<f32>(),
                    kept: from_raw_parts_mut(kept, self.groups()),
                    picks,
                };
                dispatch(self.cpus.isa, selection);
            }
        });
        // SAFETY: the output starts with this many picks.
        let picks = unsafe { from_raw_parts_mut(output.cast::<[i64; 3]>(), rows * limit) };
        let mut count = 0;
        for index in 0..picks.len() {
            if picks[index][2] != UNUSED {
                picks[count] = picks[index];
                count += 1;
            }
        }
        picks[count..].fill([0; 3]);
        // SAFETY: the number of picks has its place there.
        unsafe { *output.add(count_offset).cast::<i64>() = count as i64 };
        Ok(())
    }
}
