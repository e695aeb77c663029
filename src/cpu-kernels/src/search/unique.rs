//! The distinct rows of a matrix.

use crate::Cpus;
use crate::element::Operand;
use crate::kernel::{Kernel, Outcome};
use crate::primitive::{Primitive, with_primitive};
use crate::sequence::{Place, Sequence};

/// Finds the distinct rows of a matrix. All NaNs are equal, and greater than any number.
#[derive(Clone, Debug)]
pub struct UniqueRows {
    pub rows: usize,
    pub columns: usize,
    pub input: Operand,
    /// Whether the distinct rows are in ascending order. Otherwise they are in order of first occurrence.
    pub sorted: bool,
    /// Where the four `I64` results start: the first occurrence of each distinct row, which of them each row is, how
    /// often each occurs, and their number. The first three have an element for each row.
    pub offsets: [usize; 4],
}

impl UniqueRows {
    /// Plans the search.
    pub fn plan(self, cpus: Cpus) -> Sequence {
        let mut sequence = Sequence::new("unique", cpus);
        let dense =
            sequence.dense(self.input.element, &[self.rows, self.columns], Place::Input(0, 0), &self.input);
        sequence.push(Planned(self), vec![dense], Place::Output(0));
        sequence
    }
}

struct Planned(UniqueRows);

impl Planned {
    /// Sorts the numbers of the rows into `order`, and sets `first_equal` to the first row that equals each.
    ///
    /// # Safety
    /// `input` is the dense matrix, of type `T`.
    unsafe fn sort<T: Primitive>(&self, input: *const u8, order: &mut [usize], first_equal: &mut [i64]) {
        let columns = self.0.columns;
        let keys = |row: usize| {
            // SAFETY: the element lies inside the matrix.
            (0..columns)
                .map(move |column| unsafe { *input.cast::<T>().add(row * columns + column) }.sort_key())
        };
        for (row, slot) in order.iter_mut().enumerate() {
            *slot = row;
        }
        order.sort_unstable_by(|&a, &b| keys(a).cmp(keys(b)).then(a.cmp(&b)));
        for equal_rows in order.chunk_by(|&a, &b| keys(a).eq(keys(b))) {
            for &row in equal_rows {
                first_equal[row] = equal_rows[0] as i64;
            }
        }
    }
}

impl Kernel for Planned {
    fn name(&self) -> &'static str {
        "unique"
    }

    fn scratch_bytes(&self) -> usize {
        self.0.rows.saturating_mul(size_of::<usize>())
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let UniqueRows { rows, sorted, offsets, .. } = self.0;
        // SAFETY: the results are disjoint and aligned, and they and the scratch have these lengths.
        let ([firsts, inverse, counts, number], order) = unsafe {
            let result = |index: usize, len: usize| {
                std::slice::from_raw_parts_mut(output.add(offsets[index]).cast::<i64>(), len)
            };
            let order = std::slice::from_raw_parts_mut(scratch.cast::<usize>(), rows);
            ([result(0, rows), result(1, rows), result(2, rows), result(3, 1)], order)
        };
        // SAFETY: the input is dense and has this type.
        unsafe { with_primitive!(self.0.input.element, self.sort(inputs[0], order, inverse)) };
        firsts.fill(0);
        counts.fill(0);
        let mut distinct = 0;
        // In either order a row comes after the first that equals it, whose number is then known.
        for (step, &in_order) in order.iter().enumerate() {
            let row = if sorted { in_order } else { step };
            let first = inverse[row] as usize;
            if first == row {
                firsts[distinct] = row as i64;
                inverse[row] = distinct as i64;
                distinct += 1;
            }
            inverse[row] = inverse[first];
            counts[inverse[row] as usize] += 1;
        }
        number[0] = distinct as i64;
        Ok(())
    }
}
