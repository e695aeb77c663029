//! Attention over a key/value cache: the new keys and values are rotated and written first.

use super::Attention;
use crate::element::{Element, Operand};
use crate::indexing::checked_start;
use crate::kernel::{Kernel, MAX_INPUTS, Outcome, Shared};
use crate::simd::{MAX_LANES, Simd, SimdOp, dispatch};
use crate::tile::{CopyTile, Tile};
use crate::{Cpus, parallel_for};

// The positions of the kernel's inputs. The values follow the keys.
const NEW: usize = 1;
const PAST: usize = 3;
const POSITIONS: usize = 5;
const COSINES: usize = 6;

/// The features that a rotary embedding turns.
#[derive(Clone, Copy, Debug)]
pub struct Rotary {
    pub pairs: usize,
    /// Whether a pair is two neighbours, and not two features that are `pairs` apart.
    pub interleaved: bool,
}

/// Attention after new keys and values have been written into caches.
///
/// The kernel's inputs are q, the new keys and values, the past ones, the positions, the cosines and sines
/// `[batch, queries, 2, pairs]` if there is a rotary embedding, and any further inputs of `attention`. Last come the two
/// caches that it writes, which are dense. Each may be the past one's own memory.
pub struct CachedAttention {
    /// Its keys are the caches' capacity, and its inputs are this kernel's, apart from the caches.
    pub attention: Attention,
    /// How many positions the past keys have.
    pub past: usize,
    pub rotary: Option<Rotary>,
}

struct Planned {
    problem: CachedAttention,
    cpus: Cpus,
    attention: super::Planned,
    /// The floats of scratch that hold the rotated queries, and those that each thread has for rows.
    query_floats: usize,
    row_floats: usize,
}

impl CachedAttention {
    /// Plans the attention.
    pub fn plan(self, cpus: Cpus) -> impl Kernel {
        let Attention { batch, heads, group, queries, keys, depth, value_depth, .. } = self.attention;
        let mut inner = self.attention.clone();
        let element = inner.inputs[PAST].element;
        inner.inputs[0] = Operand::dense(Element::F32, &[batch, heads, queries, depth]);
        inner.inputs[1] = Operand::dense(element, &[batch, heads / group, keys, depth]);
        inner.inputs[2] = Operand::dense(element, &[batch, heads / group, keys, value_depth]);
        let moved = batch * (heads * queries + heads / group * self.past / 4) * depth;
        Planned {
            cpus: cpus.for_work(moved),
            attention: inner.planned(cpus),
            query_floats: (batch * heads * queries * depth).next_multiple_of(MAX_LANES),
            row_floats: (3 * depth).next_multiple_of(MAX_LANES),
            problem: self,
        }
    }
}

/// Writes the caches of one head of keys, and rotates the queries that share it.
struct Append<'a> {
    problem: &'a CachedAttention,
    inputs: &'a [*const u8],
    entry: usize,
    head: usize,
    start: usize,
    queries: *mut f32,
    rows: *mut f32,
}

impl Append<'_> {
    /// The last two axes of input `position`, at this task's entry and at `index` on the second axis.
    #[inline(always)]
    fn matrix(&self, position: usize, index: usize) -> Tile {
        let Operand { element, strides } = &self.problem.attention.inputs[position];
        let offset = (self.entry * strides[0] + index * strides[1]) * element.size();
        let start = self.inputs[position].wrapping_add(offset).cast_mut();
        Tile { start, element: *element, row_stride: strides[2], column_stride: strides[3] }
    }

    /// Copies the row `from` to `to` as floats, turned by the angles that are in this thread's scratch.
    ///
    /// # Safety
    /// Both have a head's features.
    #[inline(always)]
    unsafe fn rotate<S: Simd>(&self, s: S, from: Tile, to: *mut f32) {
        let depth = self.problem.attention.depth;
        // SAFETY: the caller's promise, and the scratch has two angles of each kind for each pair.
        unsafe {
            s.call(CopyTile { from, to: Tile::of_floats(to, depth), rows: 1, columns: depth });
            let Some(Rotary { pairs, interleaved }) = self.problem.rotary else { return };
            let row = std::slice::from_raw_parts_mut(to, 2 * pairs);
            let (cosines, sines) =
                std::slice::from_raw_parts(self.rows.add(depth), 4 * pairs).split_at(2 * pairs);
            for pair in 0..pairs {
                let [first, second] =
                    if interleaved { [2 * pair, 2 * pair + 1] } else { [pair, pairs + pair] };
                let (a, b) = (row[first], row[second]);
                row[first] = a * cosines[pair] - b * sines[pair];
                row[second] = b * cosines[pairs + pair] + a * sines[pairs + pair];
            }
        }
    }
}

impl SimdOp for Append<'_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        let CachedAttention { attention, past, rotary } = self.problem;
        let &Attention { heads, group, queries, keys, depth, value_depth, .. } = attention;
        let (element, number) = (attention.inputs[PAST].element, self.entry * (heads / group) + self.head);
        let caches = [(0, depth), (1, value_depth)].map(|(part, width)| {
            let start = self.inputs[attention.inputs.len() + part].cast_mut();
            Tile { start, element, row_stride: width, column_stride: 1 }.at(number * keys, 0)
        });
        // SAFETY: the start has been checked, this head's part of each cache is this task's, and so are its queries.
        unsafe {
            for (part, to) in caches.into_iter().enumerate() {
                let is_in_place =
                    *past == keys && self.inputs[PAST + part] == self.inputs[attention.inputs.len() + part];
                if !is_in_place {
                    let (from, columns) = (self.matrix(PAST + part, self.head), to.row_stride);
                    if *past > 0 {
                        s.call(CopyTile { from, to, rows: *past, columns });
                    }
                    to.at(*past, 0).start.write_bytes(0, (keys - past) * columns * element.size());
                }
            }
            for query in 0..queries {
                if let Some(Rotary { pairs: pairs @ 1.., .. }) = *rotary {
                    for kind in 0..2 {
                        let to = Tile::of_floats(self.rows.add(depth + 2 * kind * pairs), pairs);
                        s.call(CopyTile {
                            from: self.matrix(COSINES + kind, query),
                            to,
                            rows: 2,
                            columns: pairs,
                        });
                    }
                }
                for head in self.head * group..(self.head + 1) * group {
                    let to = self.queries.add(((self.entry * heads + head) * queries + query) * depth);
                    self.rotate(s, self.matrix(0, head).at(query, 0), to);
                }
                self.rotate(s, self.matrix(NEW, self.head).at(query, 0), self.rows);
                let new = [Tile::of_floats(self.rows, depth), self.matrix(NEW + 1, self.head).at(query, 0)];
                for (from, cache) in new.into_iter().zip(caches) {
                    s.call(CopyTile {
                        from,
                        to: cache.at(self.start + query, 0),
                        rows: 1,
                        columns: cache.row_stride,
                    });
                }
            }
        }
    }
}

impl Kernel for Planned {
    fn name(&self) -> &'static str {
        "cached_attention"
    }

    fn scratch_bytes(&self) -> usize {
        let rows = self.cpus.threads * self.row_floats * size_of::<f32>();
        self.query_floats * size_of::<f32>() + rows.max(self.attention.scratch_bytes())
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let Attention { batch, heads, group, queries, keys, inputs: operands, .. } = &self.problem.attention;
        let start_of = |inputs: &[*const u8], entry: usize| {
            // SAFETY: each entry has a row of positions.
            let start =
                unsafe { *inputs[POSITIONS].cast::<i64>().add(entry * operands[POSITIONS].strides[0]) };
            checked_start(start, *queries, *keys)
        };
        (0..*batch).try_for_each(|entry| start_of(inputs, entry).map(drop))?;
        let (shared_heads, rest) = (heads / group, scratch.cast::<f32>().wrapping_add(self.query_floats));
        let shared = Shared((inputs, scratch.cast::<f32>(), rest));
        parallel_for(self.cpus.threads, batch * shared_heads, &|task, thread| {
            let &(inputs, queries, rows) = shared.get();
            let (entry, head, rows) =
                (task / shared_heads, task % shared_heads, rows.wrapping_add(thread * self.row_floats));
            let start = start_of(inputs, entry).unwrap_or(0);
            // SAFETY: tasks write disjoint heads, and threads have disjoint scratch.
            unsafe {
                dispatch(
                    self.cpus.isa,
                    Append { problem: &self.problem, inputs, entry, head, start, queries, rows },
                )
            };
        });
        if *queries == 0 {
            return Ok(());
        }
        let mut inner = [std::ptr::null(); MAX_INPUTS];
        inner[..operands.len()].copy_from_slice(&inputs[..operands.len()]);
        inner[..3].copy_from_slice(&[
            scratch.cast_const(),
            inputs[operands.len()],
            inputs[operands.len() + 1],
        ]);
        // SAFETY: the attention was planned for the rotated queries, the caches and the rest of the scratch.
        unsafe { self.attention.run(&inner[..operands.len()], output, rest.cast()) }
    }
}
