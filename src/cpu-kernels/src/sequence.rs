//! Kernels that are made of several others.

use std::sync::Arc;

use crate::element::{Element, Operand};
use crate::host::memory::CACHE_LINE;
use crate::kernel::{Kernel, MAX_INPUTS, Outcome};
use crate::{Cpus, Pointwise};

/// Where a kernel in a [`Sequence`] finds a tensor.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// In the sequence's input with the first index, this many bytes on.
    Input(usize, usize),
    /// This many bytes into the sequence's output.
    Output(usize),
    /// This many bytes into the scratch memory.
    Scratch(usize),
}

impl Place {
    pub(crate) fn advanced(self, bytes: usize) -> Place {
        match self {
            Place::Input(index, offset) => Place::Input(index, offset + bytes),
            Place::Output(offset) => Place::Output(offset + bytes),
            Place::Scratch(offset) => Place::Scratch(offset + bytes),
        }
    }
}

/// One kernel of a [`Sequence`], with the places of its tensors.
struct Call {
    kernel: Arc<dyn Kernel>,
    inputs: Vec<Place>,
    output: Place,
}

/// Kernels that run one after another and pass tensors through scratch memory.
pub struct Sequence {
    name: &'static str,
    cpus: Cpus,
    calls: Vec<Call>,
    temporary_bytes: usize,
}

impl Sequence {
    /// A sequence that is still empty.
    pub fn new(name: &'static str, cpus: Cpus) -> Sequence {
        Sequence { name, cpus, calls: Vec::new(), temporary_bytes: 0 }
    }

    /// Adds a kernel of at most [`MAX_INPUTS`] inputs.
    pub fn push(&mut self, kernel: impl Kernel + 'static, inputs: Vec<Place>, output: Place) {
        self.push_shared(Arc::new(kernel), inputs, output);
    }

    pub(crate) fn push_shared(&mut self, kernel: Arc<dyn Kernel>, inputs: Vec<Place>, output: Place) {
        assert!(inputs.len() <= MAX_INPUTS);
        self.calls.push(Call { kernel, inputs, output });
    }

    /// Adds a kernel with a dense row-major result of `element`, and a copy if `output` is something else.
    pub(crate) fn push_dense(
        &mut self,
        kernel: impl Kernel + 'static,
        inputs: Vec<Place>,
        element: Element,
        lens: &[usize],
        output: &Operand,
    ) {
        let dense = Operand::dense(element, lens);
        if output.lies_as(&dense, lens) {
            return self.push(kernel, inputs, Place::Output(0));
        }
        let result = self.temporary_of(element, lens.iter().product());
        self.push(kernel, inputs, result);
        self.push_copy(lens, (result, &dense), (Place::Output(0), output));
    }

    /// Adds a kernel that copies, and converts between float types.
    pub fn push_copy(&mut self, lens: &[usize], from: (Place, &Operand), to: (Place, &Operand)) {
        if !lens.contains(&0) {
            self.push(Pointwise::copy(self.cpus, lens, from.1, to.1), vec![from.0], to.0);
        }
    }

    /// Adds kernels that copy `from` into the middle of `to`, whose lengths are `lens` plus `pads` (before
    /// and after, for each axis), and set the rest to zero.
    pub(crate) fn push_padded_copy(
        &mut self,
        lens: &[usize],
        pads: &[[usize; 2]],
        from: (Place, &Operand),
        to: (Place, &Operand),
    ) {
        let mut slab: Vec<usize> =
            lens.iter().zip(pads).map(|(len, [before, after])| before + len + after).collect();
        let mut corner = to.0;
        for (axis, &[before, after]) in pads.iter().enumerate() {
            let stride = to.1.strides[axis] * to.1.element.size();
            for (start, len) in [(0, before), (before + lens[axis], after)] {
                slab[axis] = len;
                if !slab.contains(&0) {
                    self.push(
                        Pointwise::zeros(self.cpus, &slab, to.1),
                        Vec::new(),
                        corner.advanced(start * stride),
                    );
                }
            }
            slab[axis] = lens[axis];
            corner = corner.advanced(before * stride);
        }
        self.push_copy(lens, from, (corner, to.1));
    }

    pub(crate) fn cpus(&self) -> Cpus {
        self.cpus
    }

    pub(crate) fn rename(&mut self, name: &'static str) {
        self.name = name;
    }

    /// Room for `floats` values that later kernels read.
    pub(crate) fn temporary(&mut self, floats: usize) -> Place {
        let start = self.temporary_bytes;
        // An absurd size saturates, so that allocating it fails cleanly.
        self.temporary_bytes =
            start.saturating_add(floats.saturating_mul(4)).min(usize::MAX / 4).next_multiple_of(CACHE_LINE);
        Place::Scratch(start)
    }

    /// Room for `count` values of another type.
    pub(crate) fn temporary_of(&mut self, element: Element, count: usize) -> Place {
        self.temporary(count.saturating_mul(element.size()).div_ceil(size_of::<f32>()))
    }

    /// `tensor` as dense row-major floats, copied only if it is something else.
    pub(crate) fn dense_floats(&mut self, lens: &[usize], place: Place, tensor: &Operand) -> Place {
        self.dense(Element::F32, lens, place, tensor)
    }

    /// As [`dense_floats`](Self::dense_floats), for any type.
    pub(crate) fn dense(
        &mut self,
        element: Element,
        lens: &[usize],
        place: Place,
        tensor: &Operand,
    ) -> Place {
        let dense = Operand::dense(element, lens);
        if tensor.lies_as(&dense, lens) {
            return place;
        }
        let copy = self.temporary_of(element, lens.iter().product());
        self.push_copy(lens, (place, tensor), (copy, &dense));
        copy
    }
}

impl Kernel for Sequence {
    fn name(&self) -> &'static str {
        self.name
    }

    fn scratch_bytes(&self) -> usize {
        self.temporary_bytes + self.calls.iter().map(|call| call.kernel.scratch_bytes()).max().unwrap_or(0)
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, scratch: *mut u8) -> Outcome {
        let address = |place: Place| match place {
            Place::Input(index, offset) => inputs[index].cast_mut().wrapping_add(offset),
            Place::Output(offset) => output.wrapping_add(offset),
            Place::Scratch(offset) => scratch.wrapping_add(offset),
        };
        let mut pointers = [std::ptr::null(); MAX_INPUTS];
        for call in &self.calls {
            for (pointer, &place) in pointers.iter_mut().zip(&call.inputs) {
                *pointer = address(place).cast_const();
            }
            let own_scratch = address(Place::Scratch(self.temporary_bytes));
            // SAFETY: each kernel was planned for the tensors at its places, and its scratch follows the temporaries.
            unsafe { call.kernel.run(&pointers[..call.inputs.len()], address(call.output), own_scratch)? };
        }
        Ok(())
    }
}
