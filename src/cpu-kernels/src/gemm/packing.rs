//! Right factors rearranged into panels, so that a product reads them from start to end.

use crate::element::{Element, Operand};
use crate::host::isa::Isa;
use crate::host::memory::{Block, OutOfMemory, WeightHeap};
use crate::kernel::Kernel;
use crate::sequence::{Place, Sequence};
use crate::simd::geometry;
use crate::walk::share;
use crate::{Cpus, Pointwise};

/// The columns in a panel: as few panels as the registers allow, of nearly equal width.
pub(crate) fn panel_width(isa: Isa, columns: usize) -> usize {
    let (lanes, tile_vectors) = geometry(isa);
    let vectors = columns.div_ceil(lanes).max(1);
    vectors.div_ceil(vectors.div_ceil(tile_vectors)) * lanes
}

/// The layout `[matrix][panel][row][column in panel]`. The last panel is padded to the full width.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packing {
    pub(crate) element: Element,
    pub(crate) matrices: usize,
    /// The axes that make up a matrix's rows.
    pub(crate) row_lens: Vec<usize>,
    pub(crate) columns: usize,
    pub(crate) width: usize,
}

impl Packing {
    /// The layout for one matrix.
    pub fn of_matrix(isa: Isa, element: Element, rows: usize, columns: usize) -> Packing {
        Packing::of_matrices(isa, element, 1, rows, columns)
    }

    /// The layout for several matrices of one size.
    pub fn of_matrices(isa: Isa, element: Element, matrices: usize, rows: usize, columns: usize) -> Packing {
        Packing { element, matrices, row_lens: vec![rows], columns, width: panel_width(isa, columns) }
    }

    pub(crate) fn panel_elements(&self) -> usize {
        self.row_lens.iter().product::<usize>() * self.width
    }

    pub(crate) fn matrix_elements(&self) -> usize {
        self.columns.div_ceil(self.width) * self.panel_elements()
    }

    /// The size of the packed data.
    pub fn bytes(&self) -> usize {
        self.matrices * self.matrix_elements() * self.element.size()
    }

    /// Adds kernels that pack `plain`, which is at `from`, in each run. Gives the place of the packed form.
    pub(crate) fn push_packing(&self, sequence: &mut Sequence, from: Place, plain: &Operand) -> Place {
        let place = sequence.temporary_of(Element::U8, self.bytes());
        for part in self.parts(plain) {
            let (from, to) = (from.advanced(part.plain_offset), place.advanced(part.packed_offset));
            sequence.push_copy(&part.lens, (from, &part.plain), (to, &part.packed));
        }
        place
    }

    /// The copies that move `plain`, whose axes are the matrices, the row axes and the columns, to this
    /// layout or back: one for the whole panels and one for the rest.
    pub(crate) fn parts(&self, plain: &Operand) -> impl Iterator<Item = Part> {
        let (whole, rest) = (self.columns / self.width, self.columns % self.width);
        let lens =
            |panels: usize, width: usize| [&[self.matrices, panels], &self.row_lens[..], &[width]].concat();
        let packed = Operand::dense(self.element, &lens(self.columns.div_ceil(self.width), self.width));
        let mut plain = plain.clone();
        plain.strides.insert(1, plain.strides[self.row_lens.len() + 1] * self.width);
        let part = |first: usize, lens: Vec<usize>| {
            let [plain_offset, packed_offset] =
                [&plain, &packed].map(|side| first * side.strides[1] * side.element.size());
            Part { lens, plain: plain.clone(), plain_offset, packed: packed.clone(), packed_offset }
        };
        [part(0, lens(whole, self.width)), part(whole, lens(1, rest))]
            .into_iter()
            .filter(|part| !part.lens.contains(&0))
    }
}

/// One strided copy between a plain tensor and its packed form. Offsets are in bytes.
pub(crate) struct Part {
    pub lens: Vec<usize>,
    pub plain: Operand,
    pub plain_offset: usize,
    pub packed: Operand,
    pub packed_offset: usize,
}

/// Constant data in a [`Packing`]. It keeps its element type, so unpacking gives back the same bits.
#[derive(Debug)]
pub struct PackedWeights {
    packing: Packing,
    data: Block,
}

impl PackedWeights {
    /// Packs a tensor whose axes are the packing's matrices, row axes and columns.
    ///
    /// # Safety
    /// `source` is valid for those lengths with `strides`, and holds the packing's element type.
    pub unsafe fn new(
        cpus: Cpus,
        heap: &mut WeightHeap,
        packing: Packing,
        source: *const u8,
        strides: &[usize],
    ) -> Result<PackedWeights, OutOfMemory> {
        let data = heap.allocate(packing.bytes())?;
        for part in packing.parts(&Operand { element: packing.element, strides: strides.to_vec() }) {
            let (from, to) =
                (source.wrapping_add(part.plain_offset), data.as_ptr().wrapping_add(part.packed_offset));
            // SAFETY: the part lies inside both tensors.
            unsafe { copy(Pointwise::copy(cpus, &part.lens, &part.plain, &part.packed), from, to) };
        }
        Ok(PackedWeights { packing, data })
    }

    /// Packs one dense matrix a slab at a time, so that the source and its packed form are never both held whole.
    ///
    /// After each slab, `release` is told how many of the source's leading bytes are no longer needed.
    ///
    /// # Safety
    /// `source` is valid for the packing's matrix with these row and column `strides`, and holds its element type.
    pub unsafe fn new_releasing(
        cpus: Cpus,
        packing: Packing,
        source: *const u8,
        strides: [usize; 2],
        release: impl Fn(usize),
    ) -> Result<PackedWeights, OutOfMemory> {
        const SLABS: usize = 32;
        // A slab of rows has a piece in every panel, and would make all of their huge pages resident at once.
        let data = Block::on_small_pages(packing.bytes())?;
        let plain = Operand { element: packing.element, strides: vec![0, strides[0], strides[1]] };
        let parts = Vec::from_iter(packing.parts(&plain));
        // The axes of a part are the matrix, the panels, the rows and the columns in a panel.
        let axis = if strides[0] > strides[1] { 2 } else { 1 };
        for slab in 0..SLABS {
            let is_last = slab + 1 == SLABS;
            let range = share(parts[0].lens[axis], SLABS, slab);
            for (index, part) in parts.iter().enumerate() {
                // The panel that is not whole ends the source's columns, so by columns it comes last.
                let range = if axis == 1 && index == 1 { 0..usize::from(is_last) } else { range.clone() };
                let mut lens = part.lens.clone();
                lens[axis] = range.len();
                let start = |side: &Operand| range.start * side.strides[axis] * side.element.size();
                let from = source.wrapping_add(part.plain_offset + start(&part.plain));
                let to = data.as_ptr().wrapping_add(part.packed_offset + start(&part.packed));
                if !range.is_empty() {
                    // SAFETY: the slab lies inside both tensors, past what has been released.
                    unsafe { copy(Pointwise::copy(cpus, &lens, &part.plain, &part.packed), from, to) };
                }
            }
            if !is_last {
                release(range.end * parts[0].plain.strides[axis] * packing.element.size());
            }
        }
        data.move_to_huge_pages();
        Ok(PackedWeights { packing, data })
    }

    /// Undoes [`new`](Self::new).
    ///
    /// # Safety
    /// `target` is valid for writing the packing's lengths with `strides`, which give each element its own place.
    pub unsafe fn unpack(&self, cpus: Cpus, target: *mut u8, strides: &[usize]) {
        for part in self.packing.parts(&Operand { element: self.packing.element, strides: strides.to_vec() })
        {
            let (from, to) =
                (self.as_ptr().wrapping_add(part.packed_offset), target.wrapping_add(part.plain_offset));
            // SAFETY: the part lies inside both tensors.
            unsafe { copy(Pointwise::copy(cpus, &part.lens, &part.packed, &part.plain), from, to) };
        }
    }

    /// The layout.
    pub fn packing(&self) -> &Packing {
        &self.packing
    }

    /// What to pass as the input of a kernel that was planned for this packing.
    pub fn as_ptr(&self) -> *const u8 {
        self.data.as_ptr()
    }
}

/// # Safety
/// As for [`Kernel::run`].
unsafe fn copy(kernel: Pointwise, from: *const u8, to: *mut u8) {
    // SAFETY: a copy needs no scratch.
    let outcome = unsafe { kernel.run(&[from], to, std::ptr::null_mut()) };
    debug_assert!(outcome.is_ok(), "only gathers fail");
}
