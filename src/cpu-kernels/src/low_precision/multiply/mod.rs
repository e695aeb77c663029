//! The innermost loops of a low-precision product.

/// Calls `$function::<height, ..>(run)`. The parameter `SIGNED` stands for whether the left factor is.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! by_height {
    ($height:ident in $($rows:literal)+, $function:ident [SIGNED], $run:ident) => {
        if $run.strip.is_signed {
            by_height!($height in $($rows)+, $function[true], $run)
        } else {
            by_height!($height in $($rows)+, $function[false], $run)
        }
    };
    ($height:ident in $($rows:literal)+, $function:ident $parameters:tt, $run:ident) => {
        match $height {
            $($rows => by_height!(@call $function $rows $parameters $run),)+
            _ => unreachable!("the method has no tile of this height"),
        }
    };
    (@call $function:ident $rows:literal [$($parameter:tt),*] $run:ident) => {
        $function::<$rows $(, $parameter)*>($run)
    };
}

#[cfg(target_arch = "x86_64")]
pub(crate) mod amx;
#[cfg(target_arch = "aarch64")]
mod arm;
mod method;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(crate) use self::method::Method;
#[cfg(target_arch = "x86_64")]
pub(crate) use self::method::may_use_tiles;
use crate::left_rows::Segment;
use crate::simd::prefetch_far;

/// The columns in a panel.
pub(crate) const PANEL: usize = 16;
/// The columns whose sums are computed, and then finished, together.
pub(crate) const GROUP: usize = 4 * PANEL;

/// The terms in a step of the method that takes [`Residual`]s.
pub(super) const STEP_TERMS: usize = 8;
/// The weights of such a step, as they lie in a panel.
pub(super) type Step = [i8; STEP_TERMS * PANEL];

/// A further step over terms that a panel already has.
#[derive(Debug)]
pub(crate) struct Residual {
    /// The first of the terms.
    pub term: usize,
    pub weights: Step,
}

/// `sums = left × right` for any number of rows and up to a [`GROUP`] of columns.
pub(super) struct Strip<'a> {
    pub left: *const u8,
    /// Whether a left factor that is read as bytes is `I8`.
    pub is_signed: bool,
    /// Where each row starts, in elements from `left`.
    pub rows: &'a [usize],
    /// The length of each is a multiple of the method's depth.
    pub segments: &'a [Segment],
    pub right: *const u8,
    pub panels: usize,
    pub panel_bytes: usize,
    /// Those of each panel from the first, if the method takes any.
    pub residuals: &'a [Box<[Residual]>],
    /// Rows of [`GROUP`] sums. Those of bf16 are floats.
    pub sums: *mut i32,
    /// Whether the panels that follow these are worth fetching meanwhile.
    pub prefetches: bool,
}

/// The arithmetic of a tile of `ROWS` rows.
pub(super) trait Tile<const ROWS: usize> {
    type Left;
    const DEPTH: usize;
    const PANELS: usize = 1;
    const TAKES_RESIDUALS: bool = false;
    /// The bytes of a panel that a step takes.
    const STEP_BYTES: usize = Self::DEPTH * PANEL;
    /// The sums before the first step. `totals` are those of the first panel's columns.
    unsafe fn start(totals: *const i32, panel_bytes: usize) -> Self;
    /// Adds the terms from `k` on of each row, times one step of each panel.
    unsafe fn step(
        &mut self,
        left: &[*const Self::Left; ROWS],
        k: usize,
        right: *const u8,
        panel_bytes: usize,
    );
    unsafe fn store(&self, sums: *mut i32);
}

/// Rows of a strip that make tiles of one height.
pub(super) struct Run<'a> {
    pub strip: &'a Strip<'a>,
    pub first_panel: usize,
    pub rows: std::ops::Range<usize>,
    /// How many tiles the whole strip has.
    pub tiles: usize,
    /// How many of them come before these.
    pub earlier_tiles: usize,
}

impl Run<'_> {
    /// # Safety
    /// The strip is valid and has the panels of a `T`, and the rows are a multiple of `ROWS`.
    #[inline(always)]
    pub(super) unsafe fn compute<const ROWS: usize, T: Tile<ROWS>>(&self) {
        let &Strip { left, rows, segments, panel_bytes, .. } = self.strip;
        let panel = self.strip.right.wrapping_add(self.first_panel * panel_bytes);
        let totals = panel.wrapping_add(panel_bytes - PANEL * size_of::<i32>()).cast();
        // Between them the tiles fetch the panels that come next, so weights stream in behind the arithmetic.
        let fetched = usize::from(self.strip.prefetches) * T::PANELS;
        let upcoming_step = (fetched * T::STEP_BYTES).div_ceil(self.tiles);
        let mut upcoming =
            panel.wrapping_add(fetched * (panel_bytes + panel_bytes * self.earlier_tiles / self.tiles));
        for row in self.rows.clone().step_by(ROWS) {
            // SAFETY: the tile's rows exist, and the segments name the elements that they have.
            unsafe {
                let left = std::array::from_fn(|r| left.cast::<T::Left>().add(*rows.get_unchecked(row + r)));
                let (mut tile, mut right) = (T::start(totals, panel_bytes), panel);
                for segment in segments {
                    let (mut k, end) = (segment.offset, segment.offset + segment.len);
                    while k < end {
                        prefetch_far(upcoming);
                        upcoming = upcoming.wrapping_add(upcoming_step);
                        tile.step(&left, k, right, panel_bytes);
                        (k, right) = (k + T::DEPTH, right.add(T::STEP_BYTES));
                    }
                }
                if let Some(residuals) =
                    self.strip.residuals.get(self.first_panel).filter(|_| T::TAKES_RESIDUALS)
                {
                    let (mut segment, mut first) = (0, 0);
                    for residual in residuals {
                        while residual.term >= first + segments[segment].len {
                            (segment, first) = (segment + 1, first + segments[segment].len);
                        }
                        let k = segments[segment].offset + (residual.term - first);
                        tile.step(&left, k, residual.weights.as_ptr().cast(), 0);
                    }
                }
                tile.store(self.strip.sums.add(row * GROUP + self.first_panel * PANEL));
            }
        }
    }
}

impl Strip<'_> {
    /// Calls `compute(height, run)` for tiles of at most `tallest` rows, which differ by at most one.
    fn each_run(&self, first_panel: usize, tallest: usize, mut compute: impl FnMut(usize, &Run)) {
        let tiles = self.rows.len().div_ceil(tallest);
        let (short, tall_tiles) = (self.rows.len() / tiles, self.rows.len() % tiles);
        let split = tall_tiles * (short + 1);
        for (height, rows, earlier_tiles) in
            [(short + 1, 0..split, 0), (short, split..self.rows.len(), tall_tiles)]
        {
            if !rows.is_empty() {
                compute(height, &Run { strip: self, first_panel, rows, tiles, earlier_tiles });
            }
        }
    }

    /// As [`compute`](Self::compute) with `Method::Words`, for a right factor of `i16` that has no totals.
    #[cfg(target_arch = "x86_64")]
    pub(super) unsafe fn compute_on_words(&self) {
        for panel in 0..self.panels {
            // SAFETY: the caller's guarantees.
            self.each_run(panel, 6, |height, run| unsafe { x86::words::<true>(height, run) });
        }
    }

    /// # Safety
    /// The pointers are valid for the sizes, there is a row, and the right factor is packed for `method`.
    pub(super) unsafe fn compute(&self, method: Method) {
        let each_panel = |tallest: usize, compute: unsafe fn(usize, &Run)| {
            for panel in 0..self.panels {
                // SAFETY: the caller's guarantees, and a `Method` exists only where the host has its instructions.
                self.each_run(panel, tallest, |height, run| unsafe { compute(height, run) });
            }
        };
        match method {
            Method::Portable => each_panel(2, portable),
            #[cfg(target_arch = "x86_64")]
            Method::Words => each_panel(6, x86::words::<false>),
            #[cfg(target_arch = "x86_64")]
            Method::Quads => each_panel(4, x86::quads),
            #[cfg(target_arch = "x86_64")]
            Method::Pairs => each_panel(4, x86::pairs),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: as above.
            Method::Vnni => self.each_run(0, 6, |height, run| unsafe { x86::vnni(height, run) }),
            #[cfg(target_arch = "x86_64")]
            Method::AvxVnni => each_panel(6, x86::avx_vnni),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: as above.
            Method::Bf16 => self.each_run(0, 6, |height, run| unsafe { x86::bf16(height, run) }),
            #[cfg(target_arch = "x86_64")]
            Method::AmxBytes | Method::AmxBf16 => unreachable!("tiles take no strips"),
            #[cfg(target_arch = "aarch64")]
            Method::Dot => each_panel(6, arm::dot),
            #[cfg(target_arch = "aarch64")]
            Method::Matrix => each_panel(6, arm::matrix),
        }
    }
}

struct Plain<const ROWS: usize>([[i32; PANEL]; ROWS]);

impl<const ROWS: usize> Tile<ROWS> for Plain<ROWS> {
    type Left = i16;
    const DEPTH: usize = 2;

    #[inline(always)]
    unsafe fn start(_: *const i32, _: usize) -> Self {
        Self([[0; PANEL]; ROWS])
    }

    #[inline(always)]
    unsafe fn step(&mut self, left: &[*const i16; ROWS], k: usize, right: *const u8, _: usize) {
        for (sums, left) in self.0.iter_mut().zip(left) {
            // SAFETY: the caller passes a step that exists.
            let ([a, b], weights) =
                unsafe { (*left.add(k).cast::<[i16; 2]>(), &*right.cast::<[[i8; 2]; PANEL]>()) };
            for (sum, &[first, second]) in sums.iter_mut().zip(weights) {
                // A product of two bytes fits 16 bits.
                *sum = sum.wrapping_add(
                    i32::from(a.wrapping_mul(first.into())) + i32::from(b.wrapping_mul(second.into())),
                );
            }
        }
    }

    #[inline(always)]
    unsafe fn store(&self, sums: *mut i32) {
        for (row, values) in self.0.iter().enumerate() {
            // SAFETY: the caller passes room for the tile.
            unsafe { *sums.add(row * GROUP).cast() = *values };
        }
    }
}

unsafe fn portable(height: usize, run: &Run) {
    // SAFETY: each arm has the run's height.
    unsafe { if height == 1 { run.compute::<1, Plain<1>>() } else { run.compute::<2, Plain<2>>() } }
}
