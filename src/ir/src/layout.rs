//! Lengths and strides that are all known.

/// Where the elements of a tensor lie. Strides count elements; 0 means broadcast.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The length of each axis. Empty for a scalar.
    pub lens: Vec<usize>,
    /// The distance between neighbours along each axis.
    pub strides: Vec<usize>,
}

impl Layout {
    /// The dense row-major layout of `lens`.
    pub fn row_major(lens: &[usize]) -> Self {
        let mut strides = vec![1usize; lens.len()];
        for axis in (1..lens.len()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(lens[axis].max(1));
        }
        Self { lens: lens.to_vec(), strides }
    }

    /// The number of elements, saturating.
    pub fn elements(&self) -> usize {
        self.lens.iter().fold(1, |product, &len| product.saturating_mul(len))
    }

    /// The number of storage slots from the first element to the last, saturating.
    pub fn span(&self) -> usize {
        if self.lens.contains(&0) {
            return 0;
        }
        let reach =
            self.lens.iter().zip(&self.strides).map(|(&len, &stride)| (len - 1).saturating_mul(stride));
        reach.fold(1, usize::saturating_add)
    }

    /// Whether the elements lie densely in row-major order. Axes of length 1 do not matter.
    pub fn is_standard(&self) -> bool {
        let mut expected = 1usize;
        self.lens.contains(&0)
            || self.lens.iter().zip(&self.strides).rev().all(|(&len, &stride)| {
                let fits = len == 1 || stride == expected;
                expected = expected.saturating_mul(len);
                fits
            })
    }

    /// The storage offset of the element that is number `index` in row-major order.
    pub fn offset_of(&self, mut index: usize) -> usize {
        let mut offset = 0;
        for (&len, &stride) in self.lens.iter().zip(&self.strides).rev() {
            offset += index % len.max(1) * stride;
            index /= len.max(1);
        }
        offset
    }

    /// The same elements with axis `permutation[i]` as axis `i`.
    #[must_use]
    pub fn permuted(&self, permutation: &[usize]) -> Self {
        Self {
            lens: permutation.iter().map(|&axis| self.lens[axis]).collect(),
            strides: permutation.iter().map(|&axis| self.strides[axis]).collect(),
        }
    }

    /// The storage offsets of all elements, in row-major order.
    pub fn offsets(&self) -> Offsets {
        let (lens, mut strides) = coalesce(&self.lens, &[&self.strides]);
        let layout = Layout { lens, strides: strides.swap_remove(0) };
        Offsets { index: vec![0; layout.lens.len()], offset: 0, remaining: self.elements(), layout }
    }
}

/// Drops axes of length 1 and merges neighbours that every operand steps through evenly.
///
/// Returns the new lengths and each operand's strides. Row-major order of the elements is kept, so permute
/// the axes first to walk in another order. One element gives no axes.
pub fn coalesce(lens: &[usize], operands: &[&[usize]]) -> (Vec<usize>, Vec<Vec<usize>>) {
    let mut merged_lens: Vec<usize> = Vec::new();
    let mut merged = vec![Vec::new(); operands.len()];
    for (axis, &len) in lens.iter().enumerate().filter(|&(_, &len)| len != 1) {
        let continues =
            |(strides, kept): (&&[usize], &Vec<usize>)| kept.last() == Some(&(strides[axis] * len));
        match merged_lens.last_mut() {
            Some(outer) if operands.iter().zip(&merged).all(continues) => {
                *outer *= len;
                for kept in merged.iter_mut() {
                    kept.truncate(kept.len() - 1);
                }
            }
            _ => merged_lens.push(len),
        }
        for (kept, strides) in merged.iter_mut().zip(operands) {
            kept.push(strides[axis]);
        }
    }
    (merged_lens, merged)
}

/// See [`Layout::offsets`].
#[derive(Clone)]
pub struct Offsets {
    layout: Layout,
    index: Vec<usize>,
    offset: usize,
    remaining: usize,
}

impl Iterator for Offsets {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.remaining = self.remaining.checked_sub(1)?;
        let current = self.offset;
        for axis in (0..self.index.len()).rev() {
            self.index[axis] += 1;
            if self.index[axis] < self.layout.lens[axis] {
                self.offset += self.layout.strides[axis];
                break;
            }
            self.offset -= (self.index[axis] - 1) * self.layout.strides[axis];
            self.index[axis] = 0;
        }
        Some(current)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Offsets {}
