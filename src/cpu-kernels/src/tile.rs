//! Copies, transposes and converts rectangles of elements.

use crate::element::Element;
use crate::simd::{Simd, SimdOp, TRANSPOSE_SIDE, prefetch_near};

const ROWS_FETCHED_AHEAD: usize = 16;
/// From this many floats on, the C library's copy repays the call.
const LONG_ROW: usize = 192;

/// A matrix in memory. Its lengths are given beside it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tile {
    pub start: *mut u8,
    pub element: Element,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl Tile {
    #[inline(always)]
    pub(crate) fn of_floats(start: *mut f32, row_stride: usize) -> Tile {
        Tile { start: start.cast(), element: Element::F32, row_stride, column_stride: 1 }
    }

    /// The part that starts at this element.
    #[inline(always)]
    pub(crate) fn at(self, row: usize, column: usize) -> Tile {
        let offset = row * self.row_stride + column * self.column_stride;
        Tile { start: self.start.wrapping_add(offset * self.element.size()), ..self }
    }

    #[inline(always)]
    pub(crate) fn transposed(self) -> Tile {
        Tile { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }

    #[inline(always)]
    pub(crate) fn row<T>(self, row: usize) -> *mut T {
        self.start.cast::<T>().wrapping_add(row * self.row_stride)
    }
}

/// Zeroes what follows `columns` floats in each row's last vector. Leftovers there could be subnormal,
/// which is slow on some processors.
///
/// # Safety
/// The rows are padded to whole vectors.
#[inline(always)]
pub(crate) unsafe fn clear_padding<S: Simd>(s: S, tile: Tile, rows: usize, columns: usize) {
    let (whole, rest) = (columns / S::LANES * S::LANES, columns % S::LANES);
    for row in (0..rows).filter(|_| rest > 0) {
        let last = tile.row::<f32>(row).wrapping_add(whole);
        // SAFETY: the vector is the row's last.
        unsafe { s.store(last, s.load_first(last, rest)) };
    }
}

/// Copies `rows` by `columns` elements. The two types are equal, or one is the other's [wide lane](Element::wide_lane),
/// or bytes become `I16`.
#[derive(Clone, Copy)]
pub(crate) struct CopyTile {
    pub from: Tile,
    pub to: Tile,
    pub rows: usize,
    pub columns: usize,
}

#[inline(always)]
pub(crate) fn widen_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// Rounds to nearest even, without branches so that loops of it vectorise.
#[inline(always)]
pub(crate) fn narrow_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + ((bits >> 16) & 1));
    ((if value.is_nan() { bits | 0x40_0000 } else { rounded }) >> 16) as u16
}

impl SimdOp for CopyTile {
    type Output = ();

    #[inline(always)]
    unsafe fn run<S: Simd>(self, s: S) {
        use Element::*;
        let copy = self.oriented();
        if copy.repeats_a_row() {
            // SAFETY: the first row lies inside both tiles.
            return unsafe {
                s.call(copy.part(0, 0, 1, copy.columns));
                copy.repeat_first_row()
            };
        }
        let (from, to) = (copy.from, copy.to);
        let transposes = from.row_stride == 1 && from.column_stride > 1 && to.column_stride == 1;
        // SAFETY: both tiles are valid, and each arm names the types that they hold.
        unsafe {
            match (from.element, to.element) {
                (F32, F32) if transposes => copy.transpose_floats(s),
                (F32, F32) if to.column_stride == 1 && from.column_stride <= 1 && copy.columns > 4 => {
                    copy.copy_float_rows(s)
                }
                (F16 | BF16, F32) | (F32, F16 | BF16) if transposes && copy.rows >= TRANSPOSE_SIDE => {
                    copy.transpose_through_floats(s);
                }
                (a, b) if a == b => match a.size() {
                    1 if transposes && copy.rows.min(copy.columns) >= 8 => copy.transpose_in_words::<u8, 8>(),
                    2 if transposes && copy.rows.min(copy.columns) >= 4 => {
                        copy.transpose_in_words::<u16, 4>()
                    }
                    1 => copy.map(|x: u8| x),
                    2 => copy.map(|x: u16| x),
                    4 => copy.map(|x: u32| x),
                    _ => copy.map(|x: u64| x),
                },
                (F16, _) | (_, F16) => copy.convert_halves(s),
                (BF16, _) => copy.map(widen_bf16),
                (_, BF16) => copy.map(narrow_bf16),
                (Bool, _) => copy.map(|x: u8| if x == 0 { 0.0f32 } else { 1.0 }),
                (_, Bool) => copy.map(|x: f32| u8::from(x != 0.0)),
                (U8, I16) => copy.map(|x: u8| i16::from(x)),
                (I8, I16) => copy.map(|x: i8| i16::from(x)),
                (U8, _) => copy.map(|x: u8| f32::from(x)),
                (I8, _) => copy.map(|x: i8| f32::from(x)),
                (U16, _) => copy.map(|x: u16| i64::from(x)),
                (I16, _) => copy.map(|x: i16| i64::from(x)),
                (U32, _) => copy.map(|x: u32| i64::from(x)),
                (I32, _) => copy.map(|x: i32| i64::from(x)),
                // The sum leaves a whole number below 2^22 in the low bits, and vectorises as a cast would not.
                (_, U8 | I8) => copy.map(|x: f32| (x + 12_582_912.0).to_bits() as u8),
                (_, U16 | I16) => copy.map(|x: i64| x as u16),
                (_, U32 | I32) => copy.map(|x: i64| x as u32),
                _ => copy.map(|x: u64| x),
            }
        }
    }
}

impl CopyTile {
    #[inline(always)]
    fn transposed(self) -> CopyTile {
        CopyTile {
            from: self.from.transposed(),
            to: self.to.transposed(),
            rows: self.columns,
            columns: self.rows,
        }
    }

    #[inline(always)]
    fn part(self, row: usize, column: usize, rows: usize, columns: usize) -> CopyTile {
        CopyTile { from: self.from.at(row, column), to: self.to.at(row, column), rows, columns }
    }

    /// The same copy, with rows that are contiguous in the destination and as long as they can be.
    #[inline(always)]
    fn oriented(self) -> CopyTile {
        let flip =
            self.columns == 1 || (self.to.column_stride != 1 && self.to.row_stride == 1 && self.rows > 1);
        let copy = if flip { self.transposed() } else { self };
        let joins = |tile: Tile| tile.row_stride == tile.column_stride * copy.columns;
        if joins(copy.from) && joins(copy.to) {
            CopyTile { rows: 1, columns: copy.rows * copy.columns, ..copy }
        } else {
            copy
        }
    }

    /// Whether one row is repeated into contiguous memory, and is too short for vectors, as a colour is, or long enough for
    /// the C library's copy.
    #[inline(always)]
    fn repeats_a_row(self) -> bool {
        let is_dense = (self.to.row_stride, self.to.column_stride) == (self.columns, 1);
        self.from.row_stride == 0 && !(8..LONG_ROW).contains(&self.columns) && self.rows > 4 && is_dense
    }

    /// # Safety
    /// The destination is valid and contiguous.
    #[inline(always)]
    unsafe fn repeat_first_row(self) {
        let mut done = self.columns * self.to.element.size();
        let all = self.rows * done;
        while done < all {
            // SAFETY: what is copied has been written, and ends where the copy starts.
            unsafe { self.to.start.add(done).copy_from_nonoverlapping(self.to.start, done.min(all - done)) };
            done *= 2;
        }
    }

    /// # Safety
    /// The tiles are valid and hold `A` and `B`. The same goes for the methods below and their types.
    #[inline(always)]
    unsafe fn map<A: Copy, B: Copy>(self, convert: impl Fn(A) -> B) {
        if self.columns == 0 {
            return;
        }
        let fills_pairs = (self.columns, self.to.row_stride, self.to.column_stride) == (2, 2, 1);
        if fills_pairs && self.from.column_stride == 0 {
            let (from, to) = (self.from.row::<A>(0), self.to.row::<[B; 2]>(0));
            macro_rules! repeat {
                ($stride:expr) => {
                    for row in 0..self.rows {
                        // SAFETY: the row is inside both tiles.
                        unsafe { *to.add(row) = [convert(*from.add($stride * row)); 2] };
                    }
                };
            }
            // A constant stride lets the compiler use shuffles.
            return match self.from.row_stride {
                1 => repeat!(1),
                2 => repeat!(2),
                stride => repeat!(stride),
            };
        }
        macro_rules! short_rows {
            ($columns:literal) => {
                for row in 0..self.rows {
                    // SAFETY: the row is inside both tiles, and contiguous.
                    unsafe {
                        let values = *self.from.row::<A>(row).cast::<[A; $columns]>();
                        for (column, value) in values.into_iter().enumerate() {
                            *self.to.row::<B>(row).add(column) = convert(value);
                        }
                    }
                }
            };
        }
        match (self.columns, self.from.column_stride, self.to.column_stride) {
            (2, 1, 1) => return short_rows!(2),
            (3, 1, 1) => return short_rows!(3),
            (4, 1, 1) => return short_rows!(4),
            _ => {}
        }
        let copy = if self.columns < 8 && self.rows > self.columns { self.transposed() } else { self };
        for row in 0..copy.rows {
            let (from, to) = (copy.from.row::<A>(row), copy.to.row::<B>(row));
            // SAFETY: every index is inside the tiles.
            unsafe {
                if (copy.from.column_stride, copy.to.column_stride) == (1, 1) {
                    for i in 0..copy.columns {
                        *to.add(i) = convert(*from.add(i));
                    }
                } else if (copy.from.column_stride, copy.to.column_stride) == (2, 1) {
                    // A constant stride lets the compiler use shuffles.
                    for i in 0..copy.columns {
                        *to.add(i) = convert(*from.add(2 * i));
                    }
                } else if (copy.from.column_stride, copy.to.column_stride) == (4, 1) {
                    for i in 0..copy.columns {
                        *to.add(i) = convert(*from.add(4 * i));
                    }
                } else if (copy.from.column_stride, copy.to.column_stride) == (0, 1) {
                    std::slice::from_raw_parts_mut(to, copy.columns).fill(convert(*from));
                } else {
                    for i in 0..copy.columns {
                        *to.add(i * copy.to.column_stride) = convert(*from.add(i * copy.from.column_stride));
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn copy_float_rows<S: Simd>(self, s: S) {
        for row in 0..self.rows {
            let (from, to) = (self.from.row::<f32>(row), self.to.row::<f32>(row));
            // The processor does not foresee short rows that lie far apart.
            prefetch_near(self.from.row::<f32>(row + ROWS_FETCHED_AHEAD));
            // SAFETY: only the first `columns` elements of each row are touched.
            unsafe {
                if self.columns >= LONG_ROW && self.from.column_stride == 1 {
                    to.copy_from(from, self.columns);
                    continue;
                }
                // Here the row is one repeated value, and `memset` is quicker than vector stores.
                if self.columns >= LONG_ROW && (*from).to_bits() == 0 {
                    to.write_bytes(0, self.columns);
                    continue;
                }
                let mut i = 0;
                while i < self.columns {
                    let count = self.columns - i;
                    let value = match self.from.column_stride {
                        0 => s.splat(*from),
                        _ => s.load_first(from.add(i), count),
                    };
                    s.store_first(to.add(i), value, count);
                    i += S::LANES;
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn transpose_floats<S: Simd>(self, s: S) {
        const SIDE: usize = TRANSPOSE_SIDE;
        let (rows, columns) = (self.rows / SIDE * SIDE, self.columns / SIDE * SIDE);
        // SAFETY: the squares and the two margins lie inside the tiles.
        unsafe {
            for row in (0..rows).step_by(SIDE) {
                for column in (0..columns).step_by(SIDE) {
                    let (from, to) = (self.from.at(row, column), self.to.at(row, column));
                    s.transpose(from.row(0), from.column_stride, to.row(0), to.row_stride);
                }
            }
            for margin in [
                self.part(0, columns, rows, self.columns - columns),
                self.part(rows, 0, self.rows - rows, self.columns),
            ] {
                margin.map(|x: f32| x);
            }
        }
    }

    /// Transposes squares whose rows of `SIDE` elements are one 64-bit word each.
    #[inline(always)]
    unsafe fn transpose_in_words<T: Copy, const SIDE: usize>(self) {
        let (rows, columns) = (self.rows / SIDE * SIDE, self.columns / SIDE * SIDE);
        // SAFETY: the squares and the two margins lie inside the tiles.
        unsafe {
            for row in (0..rows).step_by(SIDE) {
                for column in (0..columns).step_by(SIDE) {
                    let from = self.from.transposed();
                    let mut words = [0; SIDE];
                    for (at, word) in words.iter_mut().enumerate() {
                        *word = u64::from_le_bytes(*from.row::<T>(column + at).add(row).cast());
                    }
                    // Each round exchanges the off-diagonal quarters of squares that are half as large as before.
                    let masks = [0x0000_0000_ffff_ffff, 0x0000_ffff_0000_ffff, 0x00ff_00ff_00ff_00ff];
                    for (round, mask) in masks.into_iter().enumerate().take(SIDE.ilog2() as usize) {
                        let (distance, bits) = (SIDE >> (round + 1), 32 >> round);
                        for at in 0..SIDE {
                            if at & distance == 0 {
                                let difference = ((words[at] >> bits) ^ words[at + distance]) & mask;
                                words[at] ^= difference << bits;
                                words[at + distance] ^= difference;
                            }
                        }
                    }
                    for (at, word) in words.into_iter().enumerate() {
                        *self.to.row::<T>(row + at).add(column).cast() = word.to_le_bytes();
                    }
                }
            }
            self.part(0, columns, rows, self.columns - columns).map(|x: T| x);
            self.part(rows, 0, self.rows - rows, self.columns).map(|x: T| x);
        }
    }

    /// Transposes and converts in two vector steps, through a small square of floats.
    #[inline(always)]
    unsafe fn transpose_through_floats<S: Simd>(self, s: S) {
        const SIDE: usize = 32;
        let mut square = std::mem::MaybeUninit::<[f32; SIDE * SIDE]>::uninit();
        let middle = Tile::of_floats(square.as_mut_ptr().cast(), SIDE);
        let middle = if self.from.element == Element::F32 { middle } else { middle.transposed() };
        for row in (0..self.rows).step_by(SIDE) {
            for column in (0..self.columns).step_by(SIDE) {
                let part = self.part(row, column, SIDE.min(self.rows - row), SIDE.min(self.columns - column));
                // SAFETY: the part fits the square, which is written before it is read.
                unsafe {
                    s.call(CopyTile { to: middle, ..part });
                    s.call(CopyTile { from: middle, ..part });
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn convert_halves<S: Simd>(self, s: S) {
        let widens = self.from.element == Element::F16;
        let contiguous = (self.from.column_stride, self.to.column_stride) == (1, 1);
        let whole = if contiguous { self.columns / S::LANES * S::LANES } else { 0 };
        let rest = self.part(0, whole, self.rows, self.columns - whole);
        // SAFETY: whole vectors lie inside the rows, and `rest` is what follows them.
        unsafe {
            for row in 0..self.rows {
                for i in (0..whole).step_by(S::LANES) {
                    if widens {
                        s.store(
                            self.to.row::<f32>(row).add(i),
                            s.load_half(self.from.row::<u16>(row).add(i)),
                        );
                    } else {
                        s.store_half(
                            self.to.row::<u16>(row).add(i),
                            s.load(self.from.row::<f32>(row).add(i)),
                        );
                    }
                }
            }
            if widens {
                rest.map(half::f16::to_f32);
            } else {
                rest.map(half::f16::from_f32);
            }
        }
    }
}
