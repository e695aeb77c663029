//! Packs claims on memory into one arena, so that those alive together do not overlap.

use std::cmp::Reverse;
use std::ops::Range;

use migraphx_ir::{Result, error};

/// Every buffer in the arena starts at a multiple of this many bytes.
pub const ARENA_ALIGNMENT: usize = 256;

/// A claim on the arena from one position in the module to another, both included.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub first: usize,
    pub last: usize,
    pub bytes: usize,
}

/// Ranges of bytes, ascending, with those that touch joined.
#[derive(Clone, Default)]
struct Taken(Vec<Range<usize>>);

impl Taken {
    fn add(&mut self, mut new: Range<usize>) {
        let from = self.0.partition_point(|range| range.end < new.start);
        let to = self.0.partition_point(|range| range.start <= new.end);
        if from < to {
            new = new.start.min(self.0[from].start)..new.end.max(self.0[to - 1].end);
        }
        self.0.splice(from..to, [new]);
    }

    /// The end of the last range that overlaps `wanted`.
    fn obstacle(&self, wanted: &Range<usize>) -> Option<usize> {
        let before = &self.0[..self.0.partition_point(|range| range.start < wanted.end)];
        before.last().map(|range| range.end).filter(|&end| end > wanted.start)
    }
}

/// What is taken when: a segment tree over positions, so that a claim consults a few sets however long it lives and
/// however many live beside it. Node n has the children 2n and 2n + 1.
struct Calendar {
    leaves: usize,
    /// By node, the claims whose lives it is a piece of.
    throughout: Vec<Taken>,
    /// By node, the claims whose lives it or a node below it is a piece of.
    sometime: Vec<Taken>,
}

impl Calendar {
    fn new(positions: usize) -> Self {
        let leaves = positions.next_power_of_two();
        let sets = || vec![Taken::default(); 2 * leaves];
        Self { leaves, throughout: sets(), sometime: sets() }
    }

    /// The fewest nodes that make up the life of `claim`, and the nodes above them.
    fn nodes(&self, claim: Claim) -> [Vec<usize>; 2] {
        let (mut pieces, mut above) = (Vec::new(), Vec::new());
        let mut pending = vec![(1, 0..self.leaves)];
        while let Some((node, span)) = pending.pop() {
            if claim.first <= span.start && span.end <= claim.last + 1 {
                pieces.push(node);
            } else if claim.first < span.end && span.start <= claim.last {
                above.push(node);
                let middle = span.start.midpoint(span.end);
                pending.extend([(2 * node, span.start..middle), (2 * node + 1, middle..span.end)]);
            }
        }
        [pieces, above]
    }

    /// Takes the lowest range that is free for the whole life of `claim`, unless its end overflows.
    fn book(&mut self, claim: Claim) -> Option<Range<usize>> {
        let (bytes, [pieces, above]) =
            (claim.bytes.checked_next_multiple_of(ARENA_ALIGNMENT)?, self.nodes(claim));
        let rivals = pieces
            .iter()
            .map(|&node| &self.sometime[node])
            .chain(above.iter().map(|&node| &self.throughout[node]));
        let mut wanted = 0..bytes;
        while let Some(end) = rivals.clone().filter_map(|taken| taken.obstacle(&wanted)).max() {
            wanted = end..end.checked_add(bytes)?;
        }
        pieces.iter().for_each(|&node| self.throughout[node].add(wanted.clone()));
        pieces.iter().chain(&above).for_each(|&node| self.sometime[node].add(wanted.clone()));
        Some(wanted)
    }
}

/// Places the largest claims first, each at the lowest offset that is free for its whole life. Gives the offsets, and
/// the size of the arena.
pub(super) fn assign(claims: &[Claim]) -> Result<(Vec<usize>, usize)> {
    let mut by_size: Vec<usize> = (0..claims.len()).filter(|&index| claims[index].bytes > 0).collect();
    by_size.sort_by_key(|&index| (Reverse(claims[index].bytes), claims[index].first));
    let mut calendar = Calendar::new(claims.iter().map(|claim| claim.last + 1).max().unwrap_or(0));
    let (mut offsets, mut total) = (vec![0; claims.len()], 0);
    for index in by_size {
        let range = calendar
            .book(claims[index])
            .ok_or_else(|| error!(OutOfMemory, "the scratch memory is too large"))?;
        (offsets[index], total) = (range.start, total.max(range.end));
    }
    Ok((offsets, total))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The same rule, by comparing each claim with every one placed before it.
    fn assign_plainly(claims: &[Claim]) -> Vec<usize> {
        let mut order = Vec::from_iter((0..claims.len()).filter(|&index| claims[index].bytes > 0));
        order.sort_by_key(|&index| (Reverse(claims[index].bytes), claims[index].first));
        let mut offsets = vec![0; claims.len()];
        for (count, &index) in order.iter().enumerate() {
            let (own, mut start) = (claims[index], 0);
            while order[..count].iter().any(|&other| {
                let Claim { first, last, bytes } = claims[other];
                first <= own.last
                    && own.first <= last
                    && offsets[other] < start + own.bytes
                    && start < offsets[other] + bytes
            }) {
                start += ARENA_ALIGNMENT;
            }
            offsets[index] = start;
        }
        offsets
    }

    #[test]
    fn each_claim_gets_the_lowest_free_offset() {
        let mut state = 1u64;
        let mut below = |limit: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) as usize % limit
        };
        for round in 0..300 {
            let (positions, longest) = (1 + below(70), 1 + below(40));
            let claims = Vec::from_iter((0..round % 60).map(|_| {
                let first = below(positions);
                Claim { first, last: first + below(longest), bytes: below(9) * 200 }
            }));
            let (offsets, total) = assign(&claims).unwrap();
            assert_eq!(offsets, assign_plainly(&claims), "round {round}");
            let ends = claims.iter().zip(&offsets).map(|(claim, offset)| offset + claim.bytes);
            assert_eq!(total, ends.max().unwrap_or(0).next_multiple_of(ARENA_ALIGNMENT));
        }
    }

    #[test]
    fn an_arena_past_the_address_space_is_refused() {
        for bytes in [usize::MAX, usize::MAX / 2 + 1] {
            let error = assign(&[Claim { first: 0, last: 1, bytes }; 2]).unwrap_err();
            assert!(error.to_string().contains("too large"), "{error}");
        }
    }
}
