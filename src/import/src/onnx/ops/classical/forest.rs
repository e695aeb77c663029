//! Turns the branches of decision trees, with their seven kinds of test, into the IR's splits, which have one.

use migraphx_ir::op::TreeEnsemble;
use migraphx_ir::{Binary, Builder, DType, InsId, Result, Shape, Tensor, bail, ensure};

use crate::builder::Shorthand;
use crate::onnx::ops::Node;

/// The table of leaves is dense, so these keep a small model from asking for a huge one.
const MAX_EMPTY_SLOTS: usize = 1 << 20;
const MAX_SLOTS_PER_WEIGHT: usize = 1 << 12;

/// What must hold of a feature for a branch to go to its first child.
pub(super) enum Test {
    AtMost(f64),
    Below(f64),
    AtLeast(f64),
    Above(f64),
    Differs(f64),
    OneOf(Vec<f64>),
}

#[derive(Clone, Copy)]
pub(super) enum Child {
    Branch(usize),
    Leaf(usize),
}

pub(super) struct Branch {
    pub feature: i64,
    pub test: Test,
    pub passes_nan: bool,
    pub children: [Child; 2],
}

/// The trees of a node.
pub(super) struct Forest {
    pub branches: Vec<Branch>,
    pub roots: Vec<Child>,
    pub leaves: usize,
    pub columns: usize,
    /// Each as (leaf, column, value).
    pub weights: Vec<(usize, usize, f64)>,
}

struct Splits {
    dtype: DType,
    fields: Vec<i32>,
    thresholds: Vec<f64>,
}

impl Splits {
    /// The greatest threshold of the features' type that is at most `bound`, or below it if `is_strict`.
    fn threshold(&self, bound: f64, is_strict: bool) -> f64 {
        let nearest = if self.dtype == DType::F32 { f64::from(bound as f32) } else { bound };
        match self.dtype {
            _ if nearest < bound || (nearest == bound && !is_strict) => nearest,
            // No feature is at most NaN.
            _ if nearest == f64::NEG_INFINITY => f64::NAN,
            DType::F32 => (nearest as f32).next_down().into(),
            _ => nearest.next_down(),
        }
    }

    fn add(
        &mut self,
        feature: i32,
        (bound, is_strict): (f64, bool),
        nan_goes_left: bool,
        children: [i32; 2],
    ) -> i32 {
        self.fields.extend([2 * feature + i32::from(nan_goes_left), children[0], children[1]]);
        self.thresholds.push(self.threshold(bound, is_strict));
        self.thresholds.len() as i32 - 1
    }

    fn add_equality(&mut self, feature: i32, value: f64, passes_nan: bool, [equal, other]: [i32; 2]) -> i32 {
        let not_below = self.add(feature, (value, false), passes_nan, [equal, other]);
        self.add(feature, (value, true), false, [other, not_below])
    }

    /// The split that stands for `branch`, whose children are already `passed` and `failed`.
    fn add_branch(&mut self, branch: &Branch, [passed, failed]: [i32; 2]) -> Result<i32> {
        ensure!((0..1 << 30).contains(&branch.feature), "there is no feature {}", branch.feature);
        let (feature, passes_nan) = (branch.feature as i32, branch.passes_nan);
        Ok(match branch.test {
            Test::AtMost(bound) => self.add(feature, (bound, false), passes_nan, [passed, failed]),
            Test::Below(bound) => self.add(feature, (bound, true), passes_nan, [passed, failed]),
            Test::AtLeast(bound) => self.add(feature, (bound, true), !passes_nan, [failed, passed]),
            Test::Above(bound) => self.add(feature, (bound, false), !passes_nan, [failed, passed]),
            // NaN differs from everything.
            Test::Differs(value) => self.add_equality(feature, value, false, [failed, passed]),
            Test::OneOf(ref values) => values
                .iter()
                .fold(failed, |other, &value| self.add_equality(feature, value, passes_nan, [passed, other])),
        })
    }
}

impl Forest {
    /// Adds the splits of every branch after those of its children, and gives the roots.
    fn add_splits(&self, splits: &mut Splits) -> Result<Vec<i32>> {
        let (mut placed, mut is_entered) =
            (vec![None; self.branches.len()], vec![false; self.branches.len()]);
        let mut roots = Vec::new();
        for &root in &self.roots {
            // A tree may be too deep for recursion.
            let mut path = Vec::new();
            loop {
                let find = |child: Child| match child {
                    Child::Leaf(leaf) if leaf < self.leaves => Ok(Ok(!(leaf as i32))),
                    Child::Branch(index) if index < placed.len() => Ok(placed[index].ok_or(index)),
                    _ => bail!(Invalid, "a tree refers to a node that does not exist"),
                };
                let children = path.last().map_or([root; 2], |&last: &usize| self.branches[last].children);
                match (find(children[0])?, find(children[1])?) {
                    (Err(next), _) | (_, Err(next)) => {
                        ensure!(!std::mem::replace(&mut is_entered[next], true), "a tree has a cycle");
                        path.push(next);
                    }
                    (Ok(passed), Ok(failed)) => match path.pop() {
                        Some(last) => {
                            placed[last] = Some(splits.add_branch(&self.branches[last], [passed, failed])?)
                        }
                        None => break roots.push(passed),
                    },
                }
            }
        }
        Ok(roots)
    }

    /// The leaves that each of the samples `x` reaches, combined. A column that none has a weight for is 0.
    pub fn apply(&self, node: &mut Node, x: InsId, combine: Binary) -> Result<InsId> {
        let (dtype, op) = (node.dtype_of(x), TreeEnsemble { combine });
        let [_, features] = node.dims(x, "the input")?;
        let needed = self.branches.iter().map(|branch| branch.feature.saturating_add(1)).max().unwrap_or(0);
        ensure!(
            features.bounds().1 >= needed,
            "the trees read {needed} features, but the input has {features}"
        );
        let mut splits = Splits { dtype, fields: Vec::new(), thresholds: Vec::new() };
        let roots = self.add_splits(&mut splits)?;

        let slots = self.leaves.saturating_mul(self.columns);
        ensure!(
            slots <= MAX_EMPTY_SLOTS + MAX_SLOTS_PER_WEIGHT * self.weights.len(),
            "{} leaves with {} columns are too many for {} weights",
            self.leaves,
            self.columns,
            self.weights.len()
        );
        let mut leaves = Tensor::zeros(Shape::of(DType::F64, &[self.leaves, self.columns]))?;
        let table = leaves.as_mut_slice::<f64>()?;
        if combine != Binary::Add {
            table.fill(op.start());
        }
        for &(leaf, column, weight) in &self.weights {
            ensure!(column < self.columns, "a leaf has a weight for column {column} of {}", self.columns);
            let slot = &mut table[leaf * self.columns + column];
            *slot = if combine == Binary::Add { *slot + weight } else { weight };
        }
        let inputs = [
            x,
            node.literal(Tensor::from_slice(&[splits.thresholds.len(), 3], &splits.fields)?)?,
            node.vector(dtype, splits.thresholds)?,
            node.literal(Tensor::from_slice(&[roots.len()], &roots)?)?,
            node.literal(Tensor::from_scalars(leaves.shape().with_dtype(dtype), leaves.scalars()?)?)?,
        ];
        let (start, y) = (op.start(), node.add(op, &inputs)?);
        if combine == Binary::Add {
            return Ok(y);
        }
        node.equal(y, start).and_then(|is_unset| node.where_(is_unset, 0.0, y))
    }
}
