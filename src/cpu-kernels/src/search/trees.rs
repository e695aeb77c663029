//! Ensembles of decision trees.

use std::marker::PhantomData;
use std::slice;
use std::sync::OnceLock;

use crate::element::{Element, Operand};
use crate::kernel::{IndexOutOfRange, Kernel, Outcome, Shared};
use crate::sequence::{Place, Sequence};
use crate::{Cpus, parallel_for};

/// The walks that advance together. Each step waits for a load, and the loads of different walks overlap.
const WALKS: usize = 8;
/// The rows that go down a group of trees while its upper levels are in the cache.
const ROWS_PER_TASK: usize = 128;

/// Takes each row down every tree, and combines the leaves that it reaches.
///
/// The inputs are the rows, the splits, the thresholds, the roots and the leaves, as the IR's `tree_ensemble` has
/// them. The output is dense `[rows, columns]`.
#[derive(Clone, Copy, Debug)]
pub struct TreeEnsemble {
    pub rows: usize,
    pub features: usize,
    pub splits: usize,
    pub trees: usize,
    pub leaves: usize,
    pub columns: usize,
    pub aggregate: Aggregate,
}

/// How the leaves of a row combine.
#[derive(Clone, Copy, Debug)]
pub enum Aggregate {
    Sum,
    Min,
    Max,
}

impl TreeEnsemble {
    /// Plans the walks. The first of `inputs` is `F32` or `F64`.
    pub fn plan(self, cpus: Cpus, inputs: &[Operand]) -> Sequence {
        let Self { rows, features, splits, trees, leaves, columns, .. } = self;
        let mut sequence = Sequence::new("tree_ensemble", cpus);
        let lens: [&[usize]; 5] = [&[rows, features], &[splits, 3], &[splits], &[trees], &[leaves, columns]];
        let places = Vec::from_iter(lens.iter().zip(inputs).enumerate().map(|(index, (lens, input))| {
            sequence.dense(input.element, lens, Place::Input(index, 0), input)
        }));
        let cpus = cpus.for_work(rows.saturating_mul(trees).saturating_mul(256));
        if inputs[0].element == Element::F64 {
            sequence.push(
                Planned::<f64> { problem: self, cpus, real: PhantomData },
                places,
                Place::Output(0),
            );
        } else {
            sequence.push(
                Planned::<f32> { problem: self, cpus, real: PhantomData },
                places,
                Place::Output(0),
            );
        }
        sequence
    }
}

trait Real: Copy + PartialOrd + Into<f64> + Send + Sync {
    fn nearest(value: f64) -> Self;
}

impl Real for f32 {
    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    fn nearest(value: f64) -> Self {
        value
    }
}

struct Forest<'a, T> {
    splits: &'a [[i32; 3]],
    thresholds: &'a [T],
}

fn index_below(index: i32, len: usize) -> Result<usize, IndexOutOfRange> {
    if (index as usize) < len {
        Ok(index as usize)
    } else {
        Err(IndexOutOfRange { index: index.into(), len })
    }
}

impl<T: Real> Forest<'_, T> {
    /// The leaves that `row` reaches from `roots`, as negative children.
    fn walk(&self, row: &[T], roots: &[i32]) -> Result<[i32; WALKS], IndexOutOfRange> {
        let (mut nodes, mut parents) = ([-1; WALKS], [self.splits.len(); WALKS]);
        nodes[..roots.len()].copy_from_slice(roots);
        while nodes.iter().any(|&node| node >= 0) {
            for (node, parent) in nodes.iter_mut().zip(&mut parents).filter(|(node, _)| **node >= 0) {
                *parent = index_below(*node, *parent)?;
                let split = &self.splits[*parent];
                let value = row[index_below(split[0] >> 1, row.len())?];
                // Without a branch, as the way that a row takes cannot be predicted.
                let goes_left =
                    (value <= self.thresholds[*parent]) | (value.into().is_nan() & (split[0] & 1 == 1));
                *node = split[2 - usize::from(goes_left)];
            }
        }
        Ok(nodes)
    }
}

struct Planned<T> {
    problem: TreeEnsemble,
    cpus: Cpus,
    real: PhantomData<T>,
}

impl<T: Real> Planned<T> {
    fn rows_per_task(&self) -> usize {
        self.problem.rows.div_ceil(self.cpus.threads).min(ROWS_PER_TASK)
    }

    /// Leaves the result of each of the rows `x` in `totals`.
    fn combine(
        &self,
        forest: &Forest<T>,
        roots: &[i32],
        leaves: &[T],
        x: &[T],
        totals: &mut [f64],
    ) -> Outcome {
        let TreeEnsemble { features, columns, aggregate, .. } = self.problem;
        totals.fill(match aggregate {
            Aggregate::Sum => 0.0,
            Aggregate::Min => f64::INFINITY,
            Aggregate::Max => f64::NEG_INFINITY,
        });
        for roots in roots.chunks(WALKS) {
            for (row, totals) in totals.chunks_mut(columns).enumerate() {
                for &node in &forest.walk(&x[row * features..][..features], roots)?[..roots.len()] {
                    let weights = &leaves[index_below(!node, self.problem.leaves)? * columns..];
                    for (total, &weight) in totals.iter_mut().zip(weights) {
                        *total = match aggregate {
                            Aggregate::Sum => *total + weight.into(),
                            Aggregate::Min => total.min(weight.into()),
                            Aggregate::Max => total.max(weight.into()),
                        };
                    }
                }
            }
        }
        Ok(())
    }
}

impl<T: Real> Kernel for Planned<T> {
    fn name(&self) -> &'static str {
        "tree_ensemble"
    }

    fn scratch_bytes(&self) -> usize {
        (self.cpus.threads * self.rows_per_task() * size_of::<f64>()).saturating_mul(self.problem.columns)
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let TreeEnsemble { rows, features, splits, trees, leaves, columns, .. } = self.problem;
        // SAFETY: the inputs are dense and not empty, with the lengths and types that were planned for.
        let (x, forest, roots, leaves) = unsafe {
            (
                slice::from_raw_parts(inputs[0].cast::<T>(), rows * features),
                Forest {
                    splits: slice::from_raw_parts(inputs[1].cast(), splits),
                    thresholds: slice::from_raw_parts(inputs[2].cast(), splits),
                },
                slice::from_raw_parts(inputs[3].cast(), trees),
                slice::from_raw_parts(inputs[4].cast(), leaves * columns),
            )
        };
        let (shared, failure) = (Shared((output.cast::<T>(), scratch.cast::<f64>())), OnceLock::new());
        let most = self.rows_per_task();
        parallel_for(self.cpus.threads, rows.div_ceil(most), &|task, thread| {
            let (&(output, scratch), first) = (shared.get(), task * most);
            let count = most.min(rows - first) * columns;
            // SAFETY: each task writes its own rows, and each thread has its own scratch.
            let (results, totals) = unsafe {
                (
                    slice::from_raw_parts_mut(output.add(first * columns), count),
                    slice::from_raw_parts_mut(scratch.add(thread * most * columns), count),
                )
            };
            if let Err(error) = self.combine(&forest, roots, leaves, &x[first * features..], totals) {
                failure.get_or_init(|| error);
            }
            for (result, &total) in results.iter_mut().zip(&*totals) {
                *result = T::nearest(total);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}
