//! Element types, and how a tensor's elements lie in memory.

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    /// One byte; anything but 0 is true.
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    BF16,
    F32,
    F64,
}

impl Element {
    /// Bytes per element.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether this is `F32` or a narrower float: the types that products and windows take.
    pub fn widens_to_f32(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32)
    }

    /// The type that values are computed in beside floats. Booleans are 0.0 and 1.0, which keeps masks in the same
    /// registers as the floats that they select. Bytes are floats too, which quantizing makes them from.
    pub(crate) fn lane(self) -> Element {
        match self {
            Self::Bool | Self::U8 | Self::I8 | Self::F16 | Self::BF16 | Self::F32 => Self::F32,
            other => other,
        }
    }

    /// As [`lane`](Self::lane), with all integers but bytes in 64 bits.
    pub(crate) fn wide_lane(self) -> Element {
        if self.lane().is_integer() { Self::I64 } else { self.lane() }
    }

    pub(crate) fn is_integer(self) -> bool {
        self.is_signed_integer() || matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Whether this is `U8` or `I8`.
    pub fn is_byte(self) -> bool {
        matches!(self, Self::U8 | Self::I8)
    }

    pub(crate) fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }
}

/// A tensor's type and strides. Its lengths are given beside it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operand {
    pub element: Element,
    /// The distance between neighbours on each axis, in elements; 0 repeats.
    pub strides: Vec<usize>,
}

impl Operand {
    /// The dense row-major tensor of these lengths.
    pub fn dense(element: Element, lens: &[usize]) -> Operand {
        let strides = (0..lens.len()).map(|axis| lens[axis + 1..].iter().product()).collect();
        Operand { element, strides }
    }

    /// Whether elements lie as they do in `other`. Axes of length 1 do not matter.
    pub(crate) fn lies_as(&self, other: &Operand, lens: &[usize]) -> bool {
        self.element == other.element
            && (0..lens.len()).all(|axis| lens[axis] == 1 || self.strides[axis] == other.strides[axis])
    }

    /// The one stride that steps through the leading axes, of lengths `lens`, in row-major order.
    pub(crate) fn merged_stride(&self, lens: &[usize]) -> Option<usize> {
        let mut axes = lens.iter().zip(&self.strides).rev().filter(|&(&len, _)| len != 1).peekable();
        let stride = axes.peek().map_or(0, |&(_, &stride)| stride);
        axes.try_fold(stride, |expected, (len, &stride)| (stride == expected).then_some(stride * len))?;
        Some(stride)
    }
}
