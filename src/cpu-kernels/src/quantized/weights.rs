//! Right factors of `I8` weights, rearranged for the method that will multiply by them.

use std::sync::Arc;

use super::multiply::{Method, PANEL};
use crate::element::Element;
use crate::host::memory::{Block, OutOfMemory, WeightHeap};
use crate::kernel::{Kernel, Outcome, Shared};
use crate::sequence::{Place, Sequence};
use crate::window::FilterShape;
use crate::{Cpus, parallel_for};

/// Where the elements of plain right factors lie. A sum runs over taps, and over channels in each.
#[derive(Clone, Debug)]
pub struct Int8Layout {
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

impl Int8Layout {
    /// Matrices `[batch.., k, n]`.
    pub fn of_matrices(lens: &[usize], strides: &[usize]) -> Int8Layout {
        let rows = lens.len() - 2;
        Int8Layout {
            matrices: offsets(&lens[..rows], strides),
            taps: vec![0],
            channels: lens[rows],
            channel_stride: strides[rows],
            columns: lens[rows + 1],
            column_stride: strides[rows + 1],
        }
    }

    /// Filters `[filters, channels, kernel..]`, as a matrix for each group.
    pub fn of_filters(shape: &FilterShape, strides: &[usize]) -> Int8Layout {
        let columns = shape.filters / shape.groups;
        Int8Layout {
            matrices: offsets(&[shape.groups], &[columns * strides[0]]),
            taps: offsets(&shape.kernel, &strides[2..]),
            channels: shape.channels,
            channel_stride: strides[1],
            columns,
            column_stride: strides[0],
        }
    }

    fn packing(&self, method: Method) -> Int8Packing {
        let channels = self.channels.next_multiple_of(method.depth());
        Int8Packing {
            method,
            channels,
            depth: self.taps.len() * channels,
            panels: self.columns.div_ceil(PANEL),
        }
    }

    /// Calls `visit(plain offset, offset in the panel, column in the panel)` for each element of a panel,
    /// counted through all matrices.
    #[inline(always)]
    fn each_element(&self, packing: &Int8Packing, panel: usize, mut visit: impl FnMut(usize, usize, usize)) {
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

    /// Whether each four terms that [`Method::Quads`] adds in 16 bits fit there, whatever the left factor holds.
    ///
    /// # Safety
    /// `source` is valid for this layout.
    unsafe fn has_headroom(&self, source: *const i8) -> bool {
        let fits = |start: usize| {
            [[0, 1, 4, 5], [2, 3, 6, 7]].iter().all(|quad| {
                // SAFETY: the eight channels from `start` exist.
                let weights =
                    quad.map(|at| i32::from(unsafe { *source.add(start + at * self.channel_stride) }));
                [1, -1]
                    .iter()
                    .all(|sign| weights.iter().map(|weight| (weight * sign).max(0)).sum::<i32>() <= 128)
            })
        };
        let tap_fits =
            |tap: usize| (0..self.channels).step_by(8).all(|first| fits(tap + first * self.channel_stride));
        self.channels.is_multiple_of(8)
            && self.matrices.iter().all(|matrix| {
                let column_fits =
                    |column| self.taps.iter().all(|tap| tap_fits(matrix + column * self.column_stride + tap));
                (0..self.columns).all(column_fits)
            })
    }
}

/// The layout `[matrix][panel]`. A panel is `[bundle of terms][column][term]`, padded with zeros, and then the
/// `i32` total of each column.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Int8Packing {
    pub method: Method,
    /// The channels of a tap, padded to whole steps of the method.
    pub channels: usize,
    /// The terms of a sum, padding included.
    pub depth: usize,
    /// The panels in a matrix.
    pub panels: usize,
}

impl Int8Packing {
    pub(crate) fn panel_bytes(&self) -> usize {
        (self.depth + size_of::<i32>()) * PANEL
    }

    pub(crate) fn matrix_bytes(&self) -> usize {
        self.panels * self.panel_bytes()
    }

    /// The type that the method reads a left factor of this type as.
    pub(crate) fn left_element(&self, element: Element) -> Element {
        if self.method.bundle() == 2 { Element::I16 } else { element }
    }
}

/// Packs its one input.
struct Packer {
    cpus: Cpus,
    layout: Int8Layout,
    packing: Int8Packing,
}

impl Packer {
    fn bytes(&self) -> usize {
        self.layout.matrices.len().saturating_mul(self.packing.matrix_bytes())
    }
}

impl Kernel for Packer {
    fn name(&self) -> &'static str {
        "pack_int8"
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, _: *mut u8) -> Outcome {
        let (Packer { layout, packing, .. }, shared) =
            (self, Shared((inputs[0].cast::<i8>(), output.cast::<i8>())));
        let threads = self.cpus.for_work(self.bytes().saturating_mul(16)).threads;
        parallel_for(threads, layout.matrices.len() * packing.panels, &|panel, _| {
            let (&(source, packed), mut totals) = (shared.get(), [0i32; PANEL]);
            // SAFETY: each task has its own panel, and the offsets lie inside that and inside the source.
            unsafe {
                let packed = packed.add(panel * packing.panel_bytes());
                packed.write_bytes(0, packing.panel_bytes());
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

/// A constant right factor of `I8` weights.
#[derive(Debug)]
pub struct PackedInt8 {
    layout: Int8Layout,
    packing: Int8Packing,
    data: Block,
    /// Made by the first plan that wants them.
    #[cfg(target_arch = "x86_64")]
    transformed: once_cell::race::OnceBox<Option<Arc<crate::Pages>>>,
}

impl PackedInt8 {
    /// Packs the weights for the quickest method that is exact with them.
    ///
    /// # Safety
    /// `source` is valid for `layout`.
    pub unsafe fn new(
        cpus: Cpus,
        heap: &mut WeightHeap,
        layout: Int8Layout,
        source: *const u8,
    ) -> Result<PackedInt8, OutOfMemory> {
        // SAFETY: the caller vouches for the source, and the block has the packer's size.
        unsafe {
            let packing = layout.packing(Method::choose(cpus.isa, || layout.has_headroom(source.cast())));
            let packer = Packer { cpus, layout, packing };
            let data = heap.allocate(packer.bytes())?;
            let outcome = packer.run(&[source], data.as_ptr(), std::ptr::null_mut());
            debug_assert!(outcome.is_ok(), "only gathers fail");
            Ok(PackedInt8 {
                layout: packer.layout,
                packing,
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
            let packed = self.as_ptr().wrapping_add(panel * self.packing.panel_bytes());
            // SAFETY: the offsets lie inside the panel and inside the target.
            self.layout.each_element(&self.packing, panel, |to, from, _| unsafe {
                *target.add(to) = *packed.add(from)
            });
        }
    }

    /// What to pass as the kernel's input.
    pub fn as_ptr(&self) -> *const u8 {
        self.data.as_ptr()
    }
}

#[cfg(target_arch = "x86_64")]
impl PackedInt8 {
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
        unsafe { *self.as_ptr().add(column / PANEL * self.packing.panel_bytes() + offset).cast() }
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
pub(crate) enum Int8Weights<'a> {
    Packed(&'a Arc<PackedInt8>),
    Plain(Int8Layout),
}

impl Int8Weights<'_> {
    /// Where the packed weights are, once any kernel that packs them has run.
    pub(crate) fn packed(self, sequence: &mut Sequence) -> (Place, Int8Packing) {
        let layout = match self {
            Int8Weights::Packed(packed) => return (Place::Input(1, 0), packed.packing),
            Int8Weights::Plain(layout) => layout,
        };
        let cpus = sequence.cpus();
        let packing = layout.packing(Method::choose(cpus.isa, || false));
        let packer = Packer { cpus, layout, packing };
        let place = sequence.temporary_of(Element::I8, packer.bytes());
        sequence.push(packer, vec![Place::Input(1, 0)], place);
        (place, packing)
    }
}
