//! Several tensors of equal sizes, seen as a stack of matrices.

use crate::element::{Element, Operand};
use crate::kernel::MAX_INPUTS;
use crate::tile::Tile;

/// One axis, and every operand's stride along it.
#[derive(Clone, Debug)]
pub(crate) struct Axis {
    pub len: usize,
    pub strides: Vec<usize>,
}

impl Axis {
    pub(crate) fn of(axis: usize, lens: &[usize], operands: &[Operand]) -> Axis {
        Axis { len: lens[axis], strides: operands.iter().map(|operand| operand.strides[axis]).collect() }
    }

    pub(crate) fn unit(operands: usize) -> Axis {
        Axis { len: 1, strides: vec![0; operands] }
    }

    /// `axes` merged, in the order in which they nest in operand `leader`. The axes that it repeats along come first.
    pub(crate) fn sorted(
        axes: impl Iterator<Item = usize>,
        lens: &[usize],
        operands: &[Operand],
        leader: usize,
    ) -> Vec<Axis> {
        let mut axes: Vec<Axis> = axes.map(|axis| Axis::of(axis, lens, operands)).collect();
        axes.sort_by_key(|axis| std::cmp::Reverse(axis.strides[leader].wrapping_sub(1)));
        Axis::merge(axes)
    }

    /// Drops axes of length 1 and joins neighbours that every operand steps through evenly.
    pub(crate) fn merge(axes: impl IntoIterator<Item = Axis>) -> Vec<Axis> {
        let mut merged: Vec<Axis> = Vec::new();
        for mut axis in axes.into_iter().filter(|axis| axis.len != 1) {
            let continues =
                |outer: &mut Axis| outer.strides.iter().zip(&axis.strides).all(|(&o, i)| o == i * axis.len);
            axis.len *= merged.pop_if(continues).map_or(1, |outer| outer.len);
            merged.push(axis);
        }
        merged
    }
}

/// The address of each operand's current matrix: the inputs, then the output.
pub(crate) type Origins = [*mut u8; MAX_INPUTS + 1];

/// The operands (inputs, then the output) of a stack of matrices.
#[derive(Clone, Debug)]
pub(crate) struct Walk {
    pub elements: Vec<Element>,
    pub outer: Vec<Axis>,
    pub rows: Axis,
    pub columns: Axis,
}

impl Walk {
    /// The last two axes of `lens` are the rows and the columns.
    pub(crate) fn of_matrices(lens: &[usize], operands: &[Operand]) -> Walk {
        let axis = |axis: usize| Axis::of(axis, lens, operands);
        Walk {
            elements: operands.iter().map(|operand| operand.element).collect(),
            outer: Axis::merge((0..lens.len() - 2).map(axis)),
            rows: axis(lens.len() - 2),
            columns: axis(lens.len() - 1),
        }
    }

    /// Visits the elements in row-major order, in rows that are as long as the strides allow.
    pub(crate) fn in_order(lens: &[usize], operands: &[Operand]) -> Walk {
        let mut outer = Axis::merge((0..lens.len()).map(|axis| Axis::of(axis, lens, operands)));
        let columns = outer.pop().unwrap_or_else(|| Axis::unit(operands.len()));
        let rows = outer.pop().unwrap_or_else(|| Axis::unit(operands.len()));
        Walk { elements: operands.iter().map(|operand| operand.element).collect(), outer, rows, columns }
    }

    pub(crate) fn matrices(&self) -> usize {
        self.outer.iter().map(|axis| axis.len).product()
    }

    pub(crate) fn output(&self) -> usize {
        self.elements.len() - 1
    }

    /// Where matrix number `matrix` of each operand starts.
    #[inline(always)]
    pub(crate) fn origins(&self, inputs: &[*const u8], output: *mut u8, mut matrix: usize) -> Origins {
        let mut origins = [output; MAX_INPUTS + 1];
        for (origin, input) in origins.iter_mut().zip(&inputs[..self.output()]) {
            *origin = input.cast_mut();
        }
        for axis in self.outer.iter().rev() {
            let index = matrix % axis.len;
            matrix /= axis.len;
            for ((origin, stride), element) in origins.iter_mut().zip(&axis.strides).zip(&self.elements) {
                *origin = origin.wrapping_add(index * stride * element.size());
            }
        }
        origins
    }

    /// The whole current matrix of one operand.
    #[inline(always)]
    pub(crate) fn matrix(&self, origins: &Origins, operand: usize) -> Tile {
        Tile {
            start: origins[operand],
            element: self.elements[operand],
            row_stride: self.rows.strides[operand],
            column_stride: self.columns.strides[operand],
        }
    }
}

/// A rectangle of a matrix.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region {
    pub row: usize,
    pub column: usize,
    pub rows: usize,
    pub columns: usize,
}

/// Part `index` of `0..total` split into `parts` nearly equal parts.
#[inline(always)]
pub(crate) fn share(total: usize, parts: usize, index: usize) -> std::ops::Range<usize> {
    index * total / parts..(index + 1) * total / parts
}
