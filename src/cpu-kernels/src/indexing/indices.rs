//! How gathers and scatters turn indices into places.

use crate::element::{Element, Operand};
use crate::gemm::Packing;
use crate::kernel::IndexOutOfRange;
use crate::tile::Tile;

/// An axis of the data that an index selects along. Negative indices count from its end.
#[derive(Clone, Copy, Debug)]
pub struct IndexedAxis {
    len: usize,
    /// Positions come in runs of `run`, which lie `run_stride` apart.
    run: usize,
    run_stride: usize,
    stride: usize,
}

impl IndexedAxis {
    /// An ordinary axis.
    pub fn strided(len: usize, stride: usize) -> IndexedAxis {
        IndexedAxis { len, run: usize::MAX, run_stride: 0, stride }
    }

    /// The columns of a packed matrix, and the stride from one of its rows to the next.
    pub fn packed_columns(packing: &Packing) -> (IndexedAxis, usize) {
        let axis = IndexedAxis {
            len: packing.columns,
            run: packing.width,
            run_stride: packing.panel_elements(),
            stride: 1,
        };
        (axis, packing.width)
    }

    /// As [`offset`](Self::offset), but with one comparison for an ordinary index.
    #[inline(always)]
    pub(super) fn offset_of_i64(&self, index: i64) -> Result<usize, IndexOutOfRange> {
        let is_plain = index.cast_unsigned() < self.len.min(self.run) as u64;
        if is_plain { Ok(index as usize * self.stride) } else { self.rare_offset(index) }
    }

    /// Whether `index` is in range, and is the offset of its element.
    #[inline(always)]
    pub(super) fn is_own_offset(&self, index: i64) -> bool {
        self.stride == 1 && index.cast_unsigned() < self.len.min(self.run) as u64
    }

    #[inline(never)]
    fn rare_offset(self, index: i64) -> Result<usize, IndexOutOfRange> {
        self.offset(index.into())
    }

    #[inline(always)]
    pub(super) fn offset(&self, index: i128) -> Result<usize, IndexOutOfRange> {
        let position = if index < 0 { index + self.len as i128 } else { index };
        match usize::try_from(position) {
            Ok(position) if position < self.len.min(self.run) => Ok(position * self.stride),
            Ok(position) if position < self.len => {
                Ok(position / self.run * self.run_stride + position % self.run * self.stride)
            }
            _ => Err(IndexOutOfRange { index, len: self.len }),
        }
    }
}

/// The indices of a gather or a scatter. Each element that is moved has one for each of `axes`.
#[derive(Clone, Debug)]
pub struct Indices {
    /// Of an integer type, with a stride for each axis of the elements that are moved.
    pub operand: Operand,
    pub axes: Vec<IndexedAxis>,
    /// The distance between the indices of one element.
    pub component_stride: usize,
}

impl Indices {
    /// How far the indices at the start of `indices` move a place in the data.
    ///
    /// # Safety
    /// The tile starts at an element of the indices.
    #[inline(always)]
    pub(super) unsafe fn offset(&self, indices: Tile) -> Result<usize, IndexOutOfRange> {
        let mut total = 0;
        for (component, axis) in self.axes.iter().enumerate() {
            let at = indices.start.wrapping_add(component * self.component_stride * indices.element.size());
            // SAFETY: there is an index of this type for each axis.
            let index = unsafe {
                match indices.element {
                    Element::U8 => i128::from(*at),
                    Element::I8 => i128::from(*at.cast::<i8>()),
                    Element::U16 => i128::from(*at.cast::<u16>()),
                    Element::I16 => i128::from(*at.cast::<i16>()),
                    Element::U32 => i128::from(*at.cast::<u32>()),
                    Element::I32 => i128::from(*at.cast::<i32>()),
                    Element::U64 => i128::from(*at.cast::<u64>()),
                    _ => i128::from(*at.cast::<i64>()),
                }
            };
            total += axis.offset(index)?;
        }
        Ok(total)
    }
}
