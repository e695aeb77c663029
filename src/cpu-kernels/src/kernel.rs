//! What every planned kernel offers.

/// The most inputs that a pointwise program, an epilogue or a kernel in a [`Sequence`](crate::Sequence) may have.
pub const MAX_INPUTS: usize = 31;

/// A kernel met an index that is outside an axis of `len` elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexOutOfRange {
    pub index: i128,
    pub len: usize,
}

pub(crate) type Outcome = Result<(), IndexOutOfRange>;

/// A computation planned for fixed sizes and strides.
pub trait Kernel: Send + Sync {
    /// A short name for profiles.
    fn name(&self) -> &'static str;

    /// How much scratch memory a run needs.
    fn scratch_bytes(&self) -> usize {
        0
    }

    /// Computes the output.
    ///
    /// # Safety
    /// `inputs` and `output` point to the tensors that the kernel was planned for, each aligned to its
    /// element. `scratch` points to [`scratch_bytes`](Self::scratch_bytes) initialised bytes aligned to 64.
    /// Nothing else uses `output` or `scratch`, or writes the inputs, during the call. The output overlaps no input,
    /// unless the kernel says that it may.
    unsafe fn run(
        &self,
        inputs: &[*const u8],
        output: *mut u8,
        scratch: *mut u8,
    ) -> Result<(), IndexOutOfRange>;
}

/// Raw pointers, alone or in a tuple, array or slice. They own nothing, and reading through one takes `unsafe` code.
///
/// # Safety
/// The type holds nothing but raw pointers.
pub(crate) unsafe trait Addresses {}

// SAFETY: it is a raw pointer.
unsafe impl<T> Addresses for *const T {}
// SAFETY: it is a raw pointer.
unsafe impl<T> Addresses for *mut T {}
// SAFETY: its elements hold only raw pointers, and cannot change while it is borrowed.
unsafe impl<A: Addresses> Addresses for &[A] {}
// SAFETY: its elements hold only raw pointers.
unsafe impl<A: Addresses, const N: usize> Addresses for [A; N] {}
// SAFETY: its members hold only raw pointers.
unsafe impl<A: Addresses, B: Addresses> Addresses for (A, B) {}
// SAFETY: its members hold only raw pointers.
unsafe impl<A: Addresses, B: Addresses, C: Addresses> Addresses for (A, B, C) {}

/// Lets the tasks of one job share raw pointers.
pub(crate) struct Shared<T: Addresses>(pub T);

// SAFETY: sharing an address is harmless. Each `unsafe` block that uses one says why its access does not race.
unsafe impl<T: Addresses> Sync for Shared<T> {}

impl<T: Addresses> Shared<T> {
    /// A method, so that closures capture the wrapper and not its field.
    #[inline(always)]
    pub(crate) fn get(&self) -> &T {
        &self.0
    }
}
