//! The greatest or least elements of each line.

use std::hint::select_unpredictable;

use crate::element::{Element, Operand};
use crate::kernel::{Kernel, Outcome, Shared};
use crate::primitive::{Primitive, with_primitive};
use crate::tile::Tile;
use crate::walk::{Axis, Walk, share};
use crate::{Cpus, parallel_for};

/// Elements that are compared with the cutoff together, on vectors. Few runs hold one that beats it.
const RUN: usize = 32;
/// As many as a mixture of experts commonly chooses among.
const FEW_CANDIDATES: usize = 16;

/// An element's sort key, turned so that the best is the least, and its position.
type Candidate = (u64, u64);

/// The `k` best elements along an axis in order, and their `I64` positions. Of equal elements the first leads, and
/// NaN is the greatest. Both results are dense and row-major.
pub struct TopK {
    cpus: Cpus,
    k: usize,
    largest: bool,
    positions_offset: usize,
    /// Over the input, the positions and the values.
    walk: Walk,
    /// How many candidates a thread collects before it drops all but the best `k`.
    capacity: usize,
}

impl TopK {
    /// Plans the search of `axis`, which has `k` elements or more. The values start the output, and the positions
    /// start `positions_offset` bytes into it.
    pub fn new(
        cpus: Cpus,
        lens: &[usize],
        input: &Operand,
        axis: usize,
        k: usize,
        largest: bool,
        positions_offset: usize,
    ) -> TopK {
        assert!(k <= lens[axis]);
        let mut kept = lens.to_vec();
        kept[axis] = k;
        let operands =
            [input.clone(), Operand::dense(Element::I64, &kept), Operand::dense(input.element, &kept)];
        let mut outer = Axis::sorted((0..lens.len()).filter(|&other| other != axis), lens, &operands, 0);
        let rows = outer.pop().unwrap_or_else(|| Axis::unit(operands.len()));
        let columns = Axis::of(axis, lens, &operands);
        let walk = Walk { elements: operands.map(|operand| operand.element).to_vec(), outer, rows, columns };
        let cpus = cpus.for_work(lens.iter().product::<usize>().saturating_mul(32));
        let capacity = k.saturating_mul(2).max(64).min(lens[axis] + 1);
        TopK { cpus, k, largest, positions_offset, walk, capacity }
    }

    /// # Safety
    /// The first rows of the tiles are the same line of the input, the positions and the values. `T` is their type.
    unsafe fn search<T: Primitive>(
        &self,
        [input, positions, values]: [Tile; 3],
        candidates: &mut [Candidate],
    ) {
        // SAFETY: only positions of the line are passed.
        let element = |position: usize| unsafe { *input.row::<T>(0).add(position * input.column_stride) };
        let flip = if self.largest { u64::MAX } else { 0 };
        let (mut count, mut cutoff): (usize, Option<Candidate>) = (0, None);
        for start in (0..self.walk.columns.len).step_by(RUN) {
            let end = self.walk.columns.len.min(start + RUN);
            if let Some((_, position)) = cutoff.filter(|_| input.column_stride == 1) {
                // SAFETY: the line is contiguous.
                let run = unsafe { std::slice::from_raw_parts(input.row::<T>(0).add(start), end - start) };
                let worst = element(position as usize);
                let loses = |&x: &T| if self.largest { x <= worst } else { x >= worst };
                if run.iter().fold(true, |all, x| all & loses(x)) {
                    continue;
                }
            }
            for position in start..end {
                let key = element(position).sort_key() ^ flip;
                if cutoff.is_some_and(|(cutoff, _)| key >= cutoff) {
                    continue;
                }
                candidates[count] = (key, position as u64);
                count += 1;
                if count == candidates.len() {
                    cutoff = Some(*candidates.select_nth_unstable(self.k - 1).1);
                    count = self.k;
                }
            }
        }
        if count <= FEW_CANDIDATES {
            // Unlike a sort, this has no branch to mispredict.
            for rank in 0..self.k {
                for other in rank + 1..count {
                    let (a, b) = (candidates[rank], candidates[other]);
                    let swaps = (b.0 < a.0) | ((b.0 == a.0) & (b.1 < a.1));
                    (candidates[rank], candidates[other]) = select_unpredictable(swaps, (b, a), (a, b));
                }
            }
        } else {
            candidates[..count].select_nth_unstable(self.k - 1);
            candidates[..self.k].sort_unstable();
        }
        for (rank, &(_, position)) in candidates[..self.k].iter().enumerate() {
            // SAFETY: both results have `k` elements in this line.
            unsafe {
                *positions.at(0, rank).row::<i64>(0) = position as i64;
                *values.at(0, rank).row::<T>(0) = element(position as usize);
            }
        }
    }
}

impl Kernel for TopK {
    fn name(&self) -> &'static str {
        "top_k"
    }

    fn scratch_bytes(&self) -> usize {
        self.capacity.saturating_mul(self.cpus.threads * size_of::<Candidate>())
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let walk = &self.walk;
        let lines = walk.matrices() * walk.rows.len;
        if lines == 0 || self.k == 0 {
            return Ok(());
        }
        let tasks = self.cpus.tasks_for(lines);
        let sources = [inputs[0], output.wrapping_add(self.positions_offset).cast_const()];
        let shared = Shared((sources, output, scratch.cast::<Candidate>()));
        parallel_for(self.cpus.threads, tasks, &|task, thread| {
            let &(sources, output, scratch) = shared.get();
            // SAFETY: the scratch has this many candidates for each thread.
            let candidates =
                unsafe { std::slice::from_raw_parts_mut(scratch.add(thread * self.capacity), self.capacity) };
            let mut own = share(lines, tasks, task);
            while !own.is_empty() {
                let (origins, first) =
                    (walk.origins(&sources, output, own.start / walk.rows.len), own.start % walk.rows.len);
                let [input, positions, values] = [0, 1, 2].map(|operand| walk.matrix(&origins, operand));
                let rows = first..walk.rows.len.min(first + own.len());
                own.start += rows.len();
                for row in rows {
                    let tiles = [input.at(row, 0), positions.at(row, 0), values.at(row, 0)];
                    // SAFETY: each task has its own lines, and the type is the input's.
                    unsafe { with_primitive!(walk.elements[0], self.search(tiles, candidates)) };
                }
            }
        });
        Ok(())
    }
}
