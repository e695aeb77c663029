//! Right factors of `I8` or `BF16` weights, rearranged for the method that will multiply by them.

use std::sync::{Arc, OnceLock};

use super::multiply::{Method, PANEL, Residual};
use super::residuals;
use crate::element::Element;
use crate::host::isa::Isa;
use crate::host::memory::{Block, OutOfMemory, WeightHeap};
use crate::kernel::{Kernel, Outcome, Shared};
use crate::sequence::{Place, Sequence};
use crate::window::FilterShape;
use crate::{Cpus, parallel_for};

/// Where the elements of plain right factors lie. A sum runs over taps, and over channels in each.
#[derive(Clone, Debug)]
pub struct PlainLayout {
    element: Element,
    matrices: Vec<usize>,
    taps: Vec<usize>,
    channels: usize,
    channel_stride: usize,
    columns: usize,
    column_stride: usize,
}

fn offsets(lens: &[usize], strides: &[usize]) -> Vec<usize> {
    lens.iter().zip(strides).fold(vec![0], |outer, (&len, stride)| {
        outer.iter().flat_map(|start| (0..len).map(move |index| start + index * stride)).collect()
    })
}

impl PlainLayout {
    /// Matrices `[batch.., k, n]`.
    pub fn of_matrices(element: Element, lens: &[usize], strides: &[usize]) -> PlainLayout {
        let rows = lens.len() - 2;
        PlainLayout {
            element,
            matrices: offsets(&lens[..rows], strides),
            taps: vec![0],
            channels: lens[rows],
            channel_stride: strides[rows],
            columns: lens[rows + 1],
            column_stride: strides[rows + 1],
        }
    }

    /// Filters `[filters, channels, kernel..]`, as a matrix for each group.
    pub fn of_filters(element: Element, shape: &FilterShape, strides: &[usize]) -> PlainLayout {
        let columns = shape.filters / shape.groups;
        PlainLayout {
            element,
            matrices: offsets(&[shape.groups], &[columns * strides[0]]),
            taps: offsets(&shape.kernel, &strides[2..]),
            channels: shape.channels,
            channel_stride: strides[1],
            columns,
            column_stride: strides[0],
        }
    }

    /// Whether bf16 in this layout is multiplied more quickly as it is than as floats.
    pub fn suits_bf16(&self, isa: Isa) -> bool {
        // Such a sum is taken in one piece, and a much longer one would lose digits.
        const MOST_TERMS: usize = 1 << 16;
        let pays = (8..=MOST_TERMS).contains(&(self.taps.len() * self.channels)) && self.columns > 1;
        // Padding in the left factor could hold a NaN, unless it is gathered for tiles.
        pays && Method::for_bf16(isa)
            .is_some_and(|method| method.uses_tiles() || self.channels.is_multiple_of(2))
    }

    fn packing(&self, method: Method) -> LowPrecisionPacking {
        let channels = self.channels.next_multiple_of(if method.uses_tiles() { 1 } else { method.depth() });
        LowPrecisionPacking {
            method,
            element: self.element,
            channels,
            depth: (self.taps.len() * channels).next_multiple_of(method.depth()),
            panels: self.columns.div_ceil(PANEL),
            residuals: Arc::default(),
        }
    }

    /// Calls `visit(plain offset, offset in the panel, column in the panel)` for each element of a panel,
    /// counted through all matrices.
    #[inline(always)]
    fn each_element(
        &self,
        packing: &LowPrecisionPacking,
        panel: usize,
        mut visit: impl FnMut(usize, usize, usize),
    ) {
        let (matrix, first) = (self.matrices[panel / packing.panels], panel % packing.panels * PANEL);
        let within = packing.method.bundle() - 1;
        for (index, tap) in self.taps.iter().enumerate() {
            for channel in 0..self.channels {
                let term = index * packing.channels + channel;
                let plain = matrix + tap + channel * self.channel_stride + first * self.column_stride;
                let packed = (term & !within) * PANEL + (term & within);
                for column in 0..PANEL.min(self.columns - first) {
                    visit(plain + column * self.column_stride, packed + column * (within + 1), column);
                }
            }
        }
    }

    /// Whether no weight is above 64 in size, so that no sum of two products with bytes can exceed 16 bits.
    ///
    /// # Safety
    /// `source` is valid for this layout.
    unsafe fn has_seven_bits(&self, method: Method, source: *const i8) -> bool {
        let packing = self.packing(method);
        (0..self.matrices.len() * packing.panels).all(|panel| {
            let mut largest = 0;
            self.each_element(&packing, panel, |from, _, _| {
                // SAFETY: the offset lies inside the source.
                largest = unsafe { *source.add(from) }.unsigned_abs().max(largest)
            });
            largest <= 64
        })
    }

    /// Whether `method` would take at most a third more steps for its residuals, judged by a few panels. Beyond
    /// that it gains little, and the memory counts.
    ///
    /// # Safety
    /// `source` is valid for this layout.
    unsafe fn has_few_residuals(&self, method: Method, source: *const i8) -> bool {
        const SAMPLES: usize = 8;
        if !self.channels.is_multiple_of(method.depth()) {
            return false;
        }
        let packing = self.packing(method);
        let (panels, mut weights) = (self.matrices.len() * packing.panels, vec![0; packing.depth * PANEL]);
        let (mut steps, mut further) = (0, 0);
        for panel in (0..panels).step_by(panels.div_ceil(SAMPLES).max(1)) {
            weights.fill(0);
            // SAFETY: the offset lies inside the source.
            self.each_element(&packing, panel, |from, to, _| weights[to] = unsafe { *source.add(from) });
            further += residuals::split(&mut weights).len();
            steps += packing.depth / method.depth();
        }
        3 * further <= steps.max(3)
    }
}

/// The layout `[matrix][panel]`. A panel is `[bundle of terms][column][term]`, padded with zeros, and then the
/// `i32` total of each column of bytes.
#[derive(Clone, Debug)]
pub(crate) struct LowPrecisionPacking {
    pub method: Method,
    pub element: Element,
    /// The channels of a tap, padded to whole steps of a method that reads the left factor in place.
    pub channels: usize,
    /// The terms of a sum, padding included.
    pub depth: usize,
    /// The panels in a matrix.
    pub panels: usize,
    /// Those of each panel, counted through all matrices, if the method takes any.
    pub residuals: Arc<[Box<[Residual]>]>,
}

impl LowPrecisionPacking {
    pub(crate) fn panel_bytes(&self) -> usize {
        (self.depth * self.element.size() + size_of::<i32>()) * PANEL
    }

    pub(crate) fn matrix_bytes(&self) -> usize {
        self.panels * self.panel_bytes()
    }

    /// The type that the method reads a left factor of this type as.
    pub(crate) fn left_element(&self, element: Element) -> Element {
        match self.element {
            Element::BF16 => Element::BF16,
            _ if self.method.bundle() == 2 => Element::I16,
            _ => element,
        }
    }

    pub(crate) fn sum_element(&self) -> Element {
        if self.element == Element::BF16 { Element::F32 } else { Element::I32 }
    }
}

/// Packs its one input.
struct Packer {
    cpus: Cpus,
    layout: PlainLayout,
    packing: LowPrecisionPacking,
}

impl Packer {
    fn bytes(&self) -> usize {
        self.layout.matrices.len().saturating_mul(self.packing.matrix_bytes())
    }

    fn threads(&self) -> usize {
        self.cpus.for_work(self.bytes().saturating_mul(16)).threads
    }

    /// Takes each panel's residuals out of it.
    ///
    /// # Safety
    /// `packed` is this packer's output, and nothing else uses it.
    unsafe fn split(&self, packed: *mut i8) -> Arc<[Box<[Residual]>]> {
        let (packing, shared) = (&self.packing, Shared(packed));
        let found = Vec::from_iter((0..self.layout.matrices.len() * packing.panels).map(|_| OnceLock::new()));
        parallel_for(self.threads(), found.len(), &|panel, _| {
            let start = shared.get().wrapping_add(panel * packing.panel_bytes());
            // SAFETY: each task has its own panel.
            let weights = unsafe { std::slice::from_raw_parts_mut(start, packing.depth * PANEL) };
            found[panel].get_or_init(|| residuals::split(weights));
        });
        found.into_iter().map(|cell| cell.into_inner().unwrap_or_default()).collect()
    }
}

impl Kernel for Packer {
    fn name(&self) -> &'static str {
        "pack"
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, _: *mut u8) -> Outcome {
        let (Packer { layout, packing, .. }, shared) =
            (self, Shared((inputs[0].cast::<i8>(), output.cast::<i8>())));
        parallel_for(self.threads(), layout.matrices.len() * packing.panels, &|panel, _| {
            let (&(source, packed), mut totals) = (shared.get(), [0i32; PANEL]);
            // SAFETY: each task has its own panel, and the offsets lie inside that and inside the source.
            unsafe {
                let packed = packed.add(panel * packing.panel_bytes());
                packed.write_bytes(0, packing.panel_bytes());
                if packing.element == Element::BF16 {
                    let (source, packed) = (source.cast::<u16>(), packed.cast::<u16>());
                    return layout
                        .each_element(packing, panel, |from, to, _| *packed.add(to) = *source.add(from));
                }
                layout.each_element(packing, panel, |from, to, column| {
                    *packed.add(to) = *source.add(from);
                    totals[column] = totals[column].wrapping_add((*source.add(from)).into());
                });
                packed.add(packing.depth * PANEL).cast::<[i32; PANEL]>().write_unaligned(totals);
            }
        });
        Ok(())
    }
}

/// A constant right factor.
#[derive(Debug)]
pub struct PackedLowPrecision {
    layout: PlainLayout,
    packing: LowPrecisionPacking,
    data: Block,
    /// Made by the first plan that wants them.
    #[cfg(target_arch = "x86_64")]
    transformed: once_cell::race::OnceBox<Option<Arc<crate::Pages>>>,
}

impl PackedLowPrecision {
    /// Packs the weights for the quickest method that is exact with them.
    ///
    /// # Safety
    /// `source` is valid for `layout`, which holds `I8`, or `BF16` that [suits](PlainLayout::suits_bf16) the processors.
    pub unsafe fn new(
        cpus: Cpus,
        heap: &mut WeightHeap,
        layout: PlainLayout,
        source: *const u8,
    ) -> Result<PackedLowPrecision, OutOfMemory> {
        // SAFETY: the caller vouches for the source, and the block has the packer's size.
        unsafe {
            let method = match layout.element {
                Element::BF16 => Method::for_bf16(cpus.isa).expect("the layout suits the processors"),
                _ => Method::for_bytes(cpus.isa, |method| match method.takes_residuals() {
                    true => layout.has_few_residuals(method, source.cast()),
                    false => layout.has_seven_bits(method, source.cast()),
                }),
            };
            let packer = Packer { cpus, packing: layout.packing(method), layout };
            let data = heap.allocate(packer.bytes())?;
            let outcome = packer.run(&[source], data.as_ptr(), std::ptr::null_mut());
            debug_assert!(outcome.is_ok(), "only gathers fail");
            let residuals =
                if method.takes_residuals() { packer.split(data.as_ptr().cast()) } else { Arc::default() };
            Ok(PackedLowPrecision {
                layout: packer.layout,
                packing: LowPrecisionPacking { residuals, ..packer.packing },
                data,
                #[cfg(target_arch = "x86_64")]
                transformed: Default::default(),
            })
        }
    }

    /// Undoes [`new`](Self::new).
    ///
    /// # Safety
    /// `target` is valid for writing the layout.
    pub unsafe fn unpack(&self, target: *mut u8) {
        for panel in 0..self.layout.matrices.len() * self.packing.panels {
            // SAFETY: the offsets lie inside the panel and inside the target.
            self.layout.each_element(&self.packing, panel, |to, from, _| unsafe {
                if self.packing.element == Element::BF16 {
                    let packed = self.as_ptr().add(panel * self.packing.panel_bytes());
                    *target.cast::<u16>().add(to) = *packed.cast::<u16>().add(from);
                } else {
                    *target.add(to) = self.whole_weight(panel, from).cast_unsigned();
                }
            });
        }
    }

    /// The weight that is `offset` bytes into a panel, with what its residuals hold of it.
    ///
    /// # Safety
    /// The panel exists and has that weight.
    unsafe fn whole_weight(&self, panel: usize, offset: usize) -> i8 {
        let excess = self.packing.residuals.get(panel).map_or(0, |own| residuals::excess_at(own, offset));
        // SAFETY: the caller's guarantee.
        excess + unsafe { *self.as_ptr().add(panel * self.packing.panel_bytes() + offset).cast::<i8>() }
    }

    pub(crate) fn sum_element(&self) -> Element {
        self.packing.sum_element()
    }

    /// What to pass as the kernel's input.
    pub fn as_ptr(&self) -> *const u8 {
        self.data.as_ptr()
    }
}

#[cfg(target_arch = "x86_64")]
impl PackedLowPrecision {
    pub(super) fn method(&self) -> Method {
        self.packing.method
    }

    /// One weight of the first matrix.
    pub(super) fn weight(&self, tap: usize, channel: usize, column: usize) -> i8 {
        assert!(
            tap < self.layout.taps.len() && channel < self.layout.channels && column < self.layout.columns
        );
        let (term, within) = (tap * self.packing.channels + channel, self.method().bundle() - 1);
        let offset = (term & !within) * PANEL + column % PANEL * (within + 1) + (term & within);
        // SAFETY: the element exists.
        unsafe { self.whole_weight(column / PANEL, offset) }
    }

    /// The Winograd-transformed filters that `make` gives.
    pub(super) fn transformed(
        &self,
        make: impl FnOnce() -> Option<crate::Pages>,
    ) -> Option<Arc<crate::Pages>> {
        self.transformed.get_or_init(|| Box::new(make().map(Arc::new))).clone()
    }
}

/// The right factor of a kernel, which is its input 1.
pub(crate) enum LowPrecisionWeights<'a> {
    Packed(&'a Arc<PackedLowPrecision>),
    Plain(PlainLayout),
}

impl LowPrecisionWeights<'_> {
    /// Where the packed weights are, once any kernel that packs them has run.
    pub(crate) fn packed(self, sequence: &mut Sequence) -> (Place, LowPrecisionPacking) {
        let layout = match self {
            LowPrecisionWeights::Packed(packed) => return (Place::Input(1, 0), packed.packing.clone()),
            LowPrecisionWeights::Plain(layout) => layout,
        };
        let cpus = sequence.cpus();
        let packing = layout.packing(Method::for_bytes(cpus.isa, |_| false));
        let packer = Packer { cpus, layout, packing: packing.clone() };
        let place = sequence.temporary_of(Element::I8, packer.bytes());
        sequence.push(packer, vec![Place::Input(1, 0)], place);
        (place, packing)
    }
}
