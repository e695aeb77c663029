//! A convolution's weights, packed once and shared by the plans for every input size.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use once_cell::race::{OnceBool, OnceBox};

use crate::Cpus;
use crate::element::Element;
use crate::gemm::{PackedWeights, Packing, panel_width};
use crate::host::isa::Isa;
use crate::host::memory::{OutOfMemory, Pages, WeightHeap};
use crate::simd::MAX_LANES;
use crate::window::FilterShape;

impl FilterShape {
    pub(super) fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.filters == self.groups && self.channels == 1
    }

    /// One matrix for each group, with a row for each tap and channel. Depthwise weights make a single
    /// panel with a column for each group.
    pub(super) fn packing(&self, isa: Isa, element: Element) -> Packing {
        let row_lens = [&self.kernel[..], &[self.channels]].concat();
        let matrices = if self.is_depthwise() { 1 } else { self.groups };
        let columns = self.filters / matrices;
        let width =
            if self.is_depthwise() { columns.next_multiple_of(MAX_LANES) } else { panel_width(isa, columns) };
        Packing { element, matrices, row_lens, columns, width }
    }

    /// The strides of `[filters, channels, kernel..]` in the order of the packing's axes.
    pub(super) fn strides_for_packing(&self, strides: &[usize]) -> Vec<usize> {
        [&[strides[0] * (self.filters / self.groups)], &strides[2..], &[strides[1], strides[0]]].concat()
    }
}

/// Memory that a program may spend on keeping Winograd-transformed copies of its filters.
#[derive(Debug)]
pub struct TransformBudget(AtomicUsize);

impl TransformBudget {
    /// A budget of `bytes`.
    pub fn new(bytes: usize) -> Arc<TransformBudget> {
        Arc::new(TransformBudget(AtomicUsize::new(bytes)))
    }

    fn spend(&self, bytes: usize) -> Option<Pages> {
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(bytes)).ok()?;
        Pages::new(bytes).ok()
    }
}

/// Constant filters.
#[derive(Debug)]
pub struct PackedFilters {
    shape: FilterShape,
    weights: PackedWeights,
    /// `None` forbids Winograd's method.
    budget: Option<Arc<TransformBudget>>,
    suit_winograd: OnceBool,
    /// For output tiles of side 2 and 4: made by the first plan that wants them, if the budget allows.
    /// The cell takes no lock, which a forked child could find held by a thread that it lacks.
    transformed: [OnceBox<Option<Arc<Pages>>>; 2],
}

impl PackedFilters {
    /// Packs `[filters, channels, kernel..]`.
    ///
    /// # Safety
    /// `source` is valid for `shape` with the type and strides of `layout`.
    pub unsafe fn new(
        cpus: Cpus,
        heap: &mut WeightHeap,
        budget: Option<Arc<TransformBudget>>,
        shape: FilterShape,
        source: *const u8,
        layout: &crate::Operand,
    ) -> Result<PackedFilters, OutOfMemory> {
        let (packing, strides) =
            (shape.packing(cpus.isa, layout.element), shape.strides_for_packing(&layout.strides));
        // SAFETY: those are the same elements with their axes in another order.
        let weights = unsafe { PackedWeights::new(cpus, heap, packing, source, &strides)? };
        Ok(PackedFilters {
            shape,
            weights,
            budget,
            suit_winograd: OnceBool::new(),
            transformed: Default::default(),
        })
    }

    /// Undoes [`new`](Self::new).
    ///
    /// # Safety
    /// `target` is valid for writing the filters with `strides`, which give each element its own place.
    pub unsafe fn unpack(&self, cpus: Cpus, target: *mut u8, strides: &[usize]) {
        // SAFETY: as in `new`.
        unsafe { self.weights.unpack(cpus, target, &self.shape.strides_for_packing(strides)) }
    }

    /// The sizes.
    pub fn shape(&self) -> &FilterShape {
        &self.shape
    }

    /// What to pass as the kernel's input.
    pub fn as_ptr(&self) -> *const u8 {
        self.weights.as_ptr()
    }

    pub(super) fn weights(&self) -> &PackedWeights {
        &self.weights
    }

    /// Whether Winograd's method may be used, if the weights' values `suit` it.
    pub(super) fn allow_winograd(&self, suit: impl FnOnce() -> bool) -> bool {
        self.budget.is_some() && self.suit_winograd.get_or_init(suit)
    }

    /// The `bytes` that `fill` writes for tiles of side `side`, if the budget has room for them.
    pub(super) fn transformed(
        &self,
        side: usize,
        bytes: usize,
        fill: impl FnOnce(*mut f32),
    ) -> Option<Arc<Pages>> {
        let make = || {
            let pages = self.budget.as_ref().and_then(|budget| budget.spend(bytes));
            Box::new(pages.inspect(|pages| fill(pages.as_ptr().cast())).map(Arc::new))
        };
        self.transformed[side / 4].get_or_init(make).clone()
    }
}
