//! Ensembles of decision trees.

use super::Rule;
use super::rules::exactly;
use crate::{Binary, DType, Dim, Result, Shape, bail, ensure};

operator! {
    /// Takes each row down every tree, and combines the leaves that it reaches. Gives row-major [M, C].
    ///
    /// The inputs are:
    ///
    /// 1. the rows [M, F], float or double;
    /// 2. the splits [N, 3], int32: twice the feature, plus 1 if NaN goes left; the left child; the right child;
    /// 3. the thresholds [N], of the rows' type. A feature that is at most the threshold goes left;
    /// 4. the roots [T], int32;
    /// 5. the leaves [L, C], of the rows' type.
    ///
    /// A child or a root `i` is split `i`, or leaf `-1 - i` if it is negative. A split comes after its children, so
    /// every walk ends. One that meets an index out of range fails.
    struct TreeEnsemble = "tree_ensemble", Gather {
        /// Add, Min or Max. Sums are taken in double.
        combine: Binary = Binary::Add,
    }
}

enum_attribute!(Binary as word);

impl TreeEnsemble {
    /// The result where there are no trees.
    pub fn start(&self) -> f64 {
        match self.combine {
            Binary::Min => f64::INFINITY,
            Binary::Max => f64::NEG_INFINITY,
            _ => 0.0,
        }
    }
}

impl Rule for TreeEnsemble {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x, splits, thresholds, roots, leaves] = exactly(inputs)?;
        let ([rows, _], [count], [_], [_, columns]) =
            (x.dims(), thresholds.dims(), roots.dims(), leaves.dims())
        else {
            bail!(Invalid, "needs rows and leaves of rank 2, and thresholds and roots of rank 1")
        };
        ensure!(
            splits.dims() == [count.clone(), Dim::from(3)],
            "{count} thresholds need splits [{count}, 3]"
        );
        ensure!(
            matches!(x.dtype(), DType::F32 | DType::F64)
                && [thresholds.dtype(), leaves.dtype()] == [x.dtype(); 2],
            "rows, thresholds and leaves must be all float or all double"
        );
        ensure!([splits.dtype(), roots.dtype()] == [DType::I32; 2], "splits and roots must be int32");
        ensure!(
            matches!(self.combine, Binary::Add | Binary::Min | Binary::Max),
            "combine must be add, min or max"
        );
        Ok(Shape::new(x.dtype(), [rows.clone(), columns.clone()]))
    }
}
