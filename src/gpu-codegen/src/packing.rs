//! The layout in which tensor-core kernels read a contraction's right factor.
//!
//! It is `[batch][block of k][column, padded to 32][128 bytes of k]`, so that any tile is one contiguous copy. The eight
//! 16-byte runs of a column are swizzled as the tensor cores expect in shared memory. Within each 32, columns are
//! permuted so that the accumulators of one lane are neighbours in the output. Padding is zero.

use std::ops::Range;

use migraphx_ir::op::{FusedConvolution, Projection, UpsampledConvolution, sum_type};
use migraphx_ir::{DType, Dim, Layout, Op, Shape, coalesce};

/// How a right factor is read as matrices of `depth` rows, and where each element goes when it is packed.
///
/// A convolution's k counts channels within taps; a plain product has one tap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packing {
    /// The distinct matrices: axes that only repeat one are left out.
    pub(crate) batch: Layout,
    pub(crate) taps: Layout,
    pub(crate) channels: Layout,
    pub(crate) columns: Layout,
    /// The k that one tap takes: its channels, and padding.
    pub(crate) tap_depth: usize,
    /// The elements in 16 bytes.
    run: usize,
}

pub(crate) fn suits_tensor_cores(dtype: DType) -> bool {
    is_narrow(dtype) || sum_type(dtype).is_some()
}

/// The inputs of `op` that may be packed.
pub fn right_factors(op: &Op) -> Range<usize> {
    match op {
        Op::Projection(op) if op.block == 0 => 1..op.further_inputs().start,
        _ => 1..2,
    }
}

impl Packing {
    /// The packing for `factor` as a right factor of `op`, if tensor cores would read it. Batch axes that only repeat
    /// may have symbolic sizes.
    pub fn of(op: &Op, factor: &Shape) -> Option<Self> {
        let packing = Self::describe(op, factor).filter(|_| suits_tensor_cores(factor.dtype()))?;
        (packing.source_elements() > 0 && !packing.is_mostly_padding()).then_some(packing)
    }

    /// Many tiny matrices are.
    pub(crate) fn is_mostly_padding(&self) -> bool {
        self.batch.elements() > 1 && self.len() > 16 * self.source_elements()
    }

    pub(crate) fn describe(op: &Op, factor: &Shape) -> Option<Self> {
        let rank = factor.rank();
        let is_batch = |axis: usize| matches!(op, Op::FusedDot(_)) && axis + 2 < rank;
        let strides = factor.strides().iter().map(Dim::as_usize).collect::<Option<Vec<_>>>()?;
        let len = |axis: usize| {
            if is_batch(axis) && strides[axis] == 0 { Some(1) } else { factor.dims()[axis].as_usize() }
        };
        let layout = Layout { lens: (0..rank).map(len).collect::<Option<_>>()?, strides };
        let in_groups = |groups: usize| {
            let (filters, stride) = (layout.lens[0] / groups, layout.strides[0]);
            (
                Layout { lens: vec![groups], strides: vec![filters * stride] },
                axes(&layout, 2..rank),
                axes(&layout, [1]),
                Layout { lens: vec![filters], strides: vec![stride] },
            )
        };
        let (batch, taps, channels, columns) = match op {
            Op::FusedDot(_) | Op::NormalizedDot(_) | Op::Projection(Projection { block: 0, .. }) => (
                axes(&layout, 0..rank - 2),
                Layout::default(),
                axes(&layout, [rank - 2]),
                axes(&layout, [rank - 1]),
            ),
            Op::FusedConvolution(op) if !is_depthwise(op, factor) && rank <= 5 => {
                in_groups(op.convolution.group)
            }
            Op::PointwiseDepthwise(_) => in_groups(1),
            Op::UpsampledConvolution(_) => in_groups(UpsampledConvolution::PHASES),
            _ => return None,
        };
        let (tap_depth, run) = (channels.elements(), 16 / factor.dtype().size().max(1));
        let packing = Self { batch: merged(&batch), taps: merged(&taps), channels, columns, tap_depth, run };
        Some(if suits_tensor_cores(factor.dtype()) { packing.with_padded_taps() } else { packing })
    }

    /// TMA fetches a block of channels of one tap at a time, which is worth up to twice the products.
    pub(crate) fn with_padded_taps(self) -> Self {
        let count = self.channels();
        let pads =
            self.taps.elements() > 1 && count >= (4 * self.run).min(32) && count.is_multiple_of(self.run);
        Self { tap_depth: if pads { count.next_multiple_of(self.block_depth()) } else { count }, ..self }
    }

    pub(crate) fn depth(&self) -> usize {
        self.taps.elements() * self.tap_depth
    }

    pub(crate) fn blocks(&self) -> usize {
        self.depth().div_ceil(self.block_depth())
    }

    pub(crate) fn block_depth(&self) -> usize {
        8 * self.run
    }

    /// How many of a block's four steps of 32 bytes ever hold more than padding.
    pub(crate) fn steps(&self) -> usize {
        let filled = if self.tap_depth == self.block_depth() { self.channels() } else { self.depth() };
        filled.div_ceil(2 * self.run).min(4)
    }

    /// Whether the factor, as it lies, is aligned runs of `unit` elements `along_k`, or else along its rows.
    pub(crate) fn has_aligned_runs(&self, unit: usize, along_k: bool) -> bool {
        let (inner, other) =
            if along_k { (&self.channels, &self.columns) } else { (&self.columns, &self.channels) };
        let mut strides = [&self.batch, &self.taps, other].into_iter().flat_map(|part| &part.strides);
        inner.strides[0] == 1
            && inner.elements().is_multiple_of(unit)
            && self.tap_depth == self.channels()
            && strides.all(|stride| stride.is_multiple_of(unit))
    }

    pub(crate) fn padded_columns(&self) -> usize {
        self.columns.elements().next_multiple_of(32)
    }

    pub(crate) fn channels(&self) -> usize {
        self.channels.elements()
    }

    pub(crate) fn batches(&self) -> usize {
        self.batch.elements()
    }

    pub(crate) fn is_contiguous_along_k(&self) -> bool {
        self.channels.strides[0] < self.columns.strides[0]
    }

    /// The number of packed elements, padding included.
    #[expect(clippy::len_without_is_empty, reason = "a packing is never empty")]
    pub fn len(&self) -> usize {
        self.batches() * self.blocks() * self.padded_columns() * self.block_depth()
    }

    fn source_elements(&self) -> usize {
        self.batches() * self.taps.elements() * self.channels.elements() * self.columns.elements()
    }

    /// Whether the packed form holds every element of a literal with `shape`, so that no other copy is needed.
    pub fn covers(&self, shape: &Shape) -> bool {
        let parts = [&self.batch, &self.taps, &self.channels, &self.columns];
        let lens = parts.iter().flat_map(|part| part.lens.clone()).collect();
        let all = Layout { lens, strides: parts.iter().flat_map(|part| part.strides.clone()).collect() };
        Shape::with_layout(shape.dtype(), &all).is_packed()
            && shape.layout().is_ok_and(|layout| layout.span() == all.span())
    }

    /// Copies the elements of `factor` to their places in `packed`, which is zero.
    pub fn pack(&self, factor: &[u8], packed: &mut [u8]) {
        if self.run == 16 {
            return self.for_each(|source, place| packed[place] = factor[source]);
        }
        let (from, to) = (factor.as_chunks::<2>().0, packed.as_chunks_mut().0);
        self.for_each(|source, place| to[place] = from[source]);
    }

    /// The reverse of [`pack`](Self::pack).
    pub fn unpack(&self, packed: &[u8], factor: &mut [u8]) {
        if self.run == 16 {
            return self.for_each(|source, place| factor[source] = packed[place]);
        }
        let (from, to) = (packed.as_chunks::<2>().0, factor.as_chunks_mut().0);
        self.for_each(|source, place| to[source] = from[place]);
    }

    /// Calls `visit(offset in the factor, offset in the packed form)` for every element.
    fn for_each(&self, mut visit: impl FnMut(usize, usize)) {
        let depths: Vec<Option<usize>> = (0..self.depth())
            .map(|k| {
                let channel =
                    Some(k % self.tap_depth).filter(|&channel| channel < self.channels.elements())?;
                Some(self.taps.offset_of(k / self.tap_depth) + channel * self.channels.strides[0])
            })
            .collect();
        for (batch, start) in self.batch.offsets().enumerate() {
            for (block, depths) in depths.chunks(self.block_depth()).enumerate() {
                let first = (batch * self.blocks() + block) * self.padded_columns();
                for column in 0..self.columns.elements() {
                    let place = column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2;
                    let (from, to) =
                        (start + column * self.columns.strides[0], (first + place) * self.block_depth());
                    for (k, depth) in depths.iter().enumerate() {
                        if let Some(depth) = depth {
                            visit(from + depth, to + (k ^ (place % 8 * self.run)));
                        }
                    }
                }
            }
        }
    }
}

/// Whether each channel has one filter of its own. Such `weights` are read fastest with their first axis innermost.
pub fn is_depthwise(op: &FusedConvolution, weights: &Shape) -> bool {
    let groups = op.convolution.group;
    groups > 1 && weights.dims()[0].as_usize() == Some(groups) && weights.dims()[1].is(1)
}

pub(crate) fn is_narrow(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// Some axes of `layout`, in the order given.
pub(crate) fn axes(layout: &Layout, picked: impl IntoIterator<Item = usize>) -> Layout {
    layout.permuted(&picked.into_iter().collect::<Vec<_>>())
}

/// `layout` with as few axes as give the same offsets.
pub(crate) fn merged(layout: &Layout) -> Layout {
    let (lens, mut strides) = coalesce(&layout.lens, &[&layout.strides]);
    Layout { lens, strides: strides.remove(0) }
}
