//! The blocks of elements that the steps of a program work on.
//!
//! A block is some lines of lanes, each padded to a multiple of [`MAX_LANES`] so that no loop has a tail.
//! A value that repeats along a line (a constant, a broadcast input, a reduction) is held as [`MAX_LANES`]
//! lanes, and one that is the same on every line as a single line. Operands that already lie that way
//! are used where they are.

use crate::simd::MAX_LANES;

/// How a block's elements form lines, and so what its reductions run over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LineLayout {
    /// Each row is a line, and is reduced by itself.
    Rows,
    /// Each row is a line, and the lines are reduced to one. It is for floats, and has no softmax or normalisation.
    AcrossRows,
    /// The rows are joined into one line, which is reduced as a whole.
    Block,
    /// There are at most [`MAX_LANES`] columns. Each takes a lane, and is reduced by itself.
    Columns,
}

impl LineLayout {
    #[inline(always)]
    pub(crate) fn has_rows_as_lines(self) -> bool {
        matches!(self, LineLayout::Rows | LineLayout::AcrossRows)
    }

    /// The quicker arrangement for a program with no reduction. It needs no more lanes than `Block` does.
    #[inline(always)]
    pub(crate) fn for_pointwise(columns: usize) -> LineLayout {
        if columns.is_multiple_of(MAX_LANES) { LineLayout::Rows } else { LineLayout::Block }
    }
}

/// Where a step's values are.
#[derive(Clone, Copy)]
pub(super) struct Lanes {
    pub start: *mut u8,
    pub line_stride: usize,
    /// Applied to each index: all ones, or the low bits alone for a value that repeats along the line.
    pub mask: usize,
}

pub(super) const VARIES: usize = usize::MAX;
pub(super) const REPEATS: usize = MAX_LANES - 1;

impl Lanes {
    #[inline(always)]
    pub(super) fn at<T>(&self, line: usize, index: usize) -> *mut T {
        self.start.cast::<T>().wrapping_add(line * self.line_stride + (index & self.mask))
    }

    /// # Safety
    /// The lanes are of `T`, and the group that starts at `index` exists.
    #[inline(always)]
    pub(super) unsafe fn store<T>(&self, line: usize, index: usize, group: [T; MAX_LANES]) {
        // SAFETY: the caller's guarantee.
        unsafe { self.at::<T>(line, index).cast::<[T; MAX_LANES]>().write(group) }
    }
}

/// What one step works on: `lines` lines of `len` lanes. The operands and `to` are valid for those, up to
/// the next multiple of [`MAX_LANES`].
pub(super) struct Block<'a> {
    pub operands: [&'a Lanes; 3],
    pub to: &'a Lanes,
    pub lines: usize,
    pub len: usize,
}

/// The lines and their padded length for a step that treats all lanes alike. Lines that follow one another in every
/// operand are joined.
#[inline(always)]
pub(super) fn joined<'a>(
    mut operands: impl Iterator<Item = &'a Lanes>,
    to: &Lanes,
    lines: usize,
    len: usize,
) -> (usize, usize) {
    let len = len.next_multiple_of(MAX_LANES);
    let joins = |lanes: &Lanes| lanes.line_stride == if lanes.mask == VARIES { len } else { 0 };
    if to.mask == VARIES && joins(to) && operands.all(joins) { (1, lines * len) } else { (lines, len) }
}

/// Computes each lane of one line of a [`Block`] from those of its operands, which have the types named. The groups of
/// lanes have a fixed size, so the compiler vectorises them for each instruction set.
macro_rules! each_lane {
    ($block:expr, $line:expr, |$($name:ident: $type:ty),+| -> $result:ty { $value:expr }) => {{
        use $crate::simd::MAX_LANES;
        // Copies, which the stores below cannot change.
        let ([$(&$name),+, ..], to) = ($block.operands, *$block.to);
        for group in (0..$block.len).step_by(MAX_LANES) {
            $(let $name = *$name.at::<$type>($line, group).cast::<[$type; MAX_LANES]>();)+
            let mut results: [$result; MAX_LANES] = Default::default();
            for (i, result) in results.iter_mut().enumerate() {
                $(let $name = $name[i];)+
                *result = $value;
            }
            to.store($line, group, results);
        }
    }};
}
pub(super) use each_lane;
