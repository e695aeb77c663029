//! How a product reads its left factor in place. For a convolution, each row is a window of the image.

/// A contiguous piece of each row of the left factor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub offset: usize,
    pub len: usize,
}

/// Where the rows of the left factor are.
pub(crate) struct LeftRows {
    /// The axes that a row's number is split over, as (length, stride), outermost first.
    pub axes: Vec<(usize, usize)>,
    /// The pieces of a row, in the order of the right factor's rows.
    pub segments: Vec<Segment>,
    /// The row of the right factor at which each piece starts. Floats may skip some.
    pub terms: Vec<usize>,
}

impl LeftRows {
    /// `m` rows of `k` elements.
    pub(crate) fn of_matrix(m: usize, k: usize, stride: usize) -> LeftRows {
        LeftRows { axes: vec![(m, stride)], segments: vec![Segment { offset: 0, len: k }], terms: vec![0] }
    }

    /// Finds where the rows start, from row `first` on.
    #[inline(always)]
    pub(crate) fn locate(&self, mut first: usize, mut offsets: &mut [usize]) {
        let (&(inner_len, inner_stride), outer) = self.axes.split_last().unwrap_or((&(1, 0), &[]));
        while !offsets.is_empty() {
            let (mut rest, inner) = (first / inner_len, first % inner_len);
            let mut start = inner * inner_stride;
            for &(len, stride) in outer.iter().rev() {
                (start, rest) = (start + rest % len * stride, rest / len);
            }
            let (run, later) = offsets.split_at_mut(offsets.len().min(inner_len - inner));
            for (i, offset) in run.iter_mut().enumerate() {
                *offset = start + i * inner_stride;
            }
            (first, offsets) = (first + run.len(), later);
        }
    }
}
