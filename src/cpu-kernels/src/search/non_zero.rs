//! The coordinates of the elements that are not zero.

use crate::Cpus;
use crate::element::{Element, Operand};
use crate::kernel::{Kernel, Outcome};
use crate::primitive::{Primitive, with_primitive};
use crate::sequence::{Place, Sequence};

/// This many neighbours are tested together, into the bits of one word.
const BLOCK: usize = u64::BITS as usize;

/// Gives the `I64` coordinates `[rank, elements]` of the elements that are not zero, in row-major order.
pub struct NonZero {
    element: Element,
    lens: Vec<usize>,
}

impl NonZero {
    /// Plans the search of a tensor that has an axis and an element.
    pub fn plan(cpus: Cpus, lens: &[usize], input: &Operand) -> Sequence {
        let mut sequence = Sequence::new("non_zero", cpus);
        let dense = sequence.dense(input.element, lens, Place::Input(0, 0), input);
        sequence.push(NonZero { element: input.element, lens: lens.to_vec() }, vec![dense], Place::Output(0));
        sequence
    }

    /// Writes the row-major position of each element that is not zero, and gives their number.
    ///
    /// # Safety
    /// `input` has as many elements of type `T` as there is room for in `positions`.
    unsafe fn find<T: Primitive>(&self, input: *const u8, positions: &mut [usize]) -> usize {
        // SAFETY: as the caller promises.
        let values = unsafe { std::slice::from_raw_parts(input.cast::<T>(), positions.len()) };
        let mut count = 0;
        for (number, block) in values.chunks(BLOCK).enumerate() {
            let mut bits = non_zero_bits(block);
            while bits != 0 {
                positions[count] = number * BLOCK + bits.trailing_zeros() as usize;
                count += 1;
                bits &= bits - 1;
            }
        }
        count
    }
}

/// A bit for each of at most [`BLOCK`] values, which is set where the value is not zero.
#[inline(always)]
fn non_zero_bits<T: Primitive>(values: &[T]) -> u64 {
    let mut flags = [0; BLOCK];
    for (flag, &value) in flags.iter_mut().zip(values) {
        *flag = u8::from(value != T::default());
    }
    let mut bits = 0;
    for (index, &bytes) in flags.as_chunks().0.iter().enumerate() {
        // The product gathers the lowest bit of each byte in its top byte.
        let gathered = u64::from_le_bytes(bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        bits |= gathered << (8 * index);
    }
    bits
}

impl Kernel for NonZero {
    fn name(&self) -> &'static str {
        "non_zero"
    }

    unsafe fn run(&self, inputs: &[*const u8], output: *mut u8, _: *mut u8) -> Outcome {
        const { assert!(size_of::<usize>() == size_of::<i64>()) };
        let elements: usize = self.lens.iter().product();
        // SAFETY: the output has a row of 64-bit numbers for each axis, and none of those written is negative.
        let output =
            unsafe { std::slice::from_raw_parts_mut(output.cast::<usize>(), self.lens.len() * elements) };
        let (positions, later_axes) = output.split_at_mut(elements);
        // SAFETY: the input is dense and has this type.
        let count = unsafe { with_primitive!(self.element, self.find(inputs[0], positions)) };
        positions[count..].fill(0);
        // Each later axis divides its coordinate out of the positions, which leaves those of the first axis.
        for (coordinates, &len) in later_axes.chunks_mut(elements).zip(&self.lens[1..]).rev() {
            for (coordinate, position) in coordinates.iter_mut().zip(&mut positions[..count]) {
                *coordinate = *position % len;
                *position /= len;
            }
            coordinates[count..].fill(0);
        }
        Ok(())
    }
}
