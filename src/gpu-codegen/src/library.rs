//! Work that is handed to a vendor's library.

use migraphx_ir::{DType, Layout};

use crate::Slot;

/// The scratch memory that a library is offered. A method that needs more is not used.
pub const LIBRARY_WORKSPACE: usize = 16 << 20;

/// A kind of library that a vendor may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// One of matrix products.
    Products,
    /// One of convolutions.
    Convolutions,
}

/// A factor of a [`LibraryProduct`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LibraryMatrix {
    /// Whether its columns are contiguous, and not its rows.
    pub transposed: bool,
    /// The stride between those.
    pub pitch: usize,
    /// The stride between matrices.
    pub batch_stride: usize,
}

/// A batch of products with dense, row-major results.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LibraryProduct {
    /// The type of the factors.
    pub dtype: DType,
    /// The type of the result.
    pub result: DType,
    /// Batches, m, n and k.
    pub sizes: [usize; 4],
    /// The left and the right factor.
    pub factors: [LibraryMatrix; 2],
    /// Whether a fifth buffer holds a value to add to each column.
    pub bias: bool,
}

/// A convolution over two or three axes, whose filters have their channels innermost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LibraryConvolution {
    /// The type of the factors and of the result.
    pub dtype: DType,
    /// Images, channels, and the spatial axes.
    pub input: Layout,
    /// Filters, channels of a group, and the spatial axes.
    pub filters: Vec<usize>,
    /// As the input.
    pub output: Layout,
    /// For each spatial axis: the padding at both ends, the step and the dilation.
    pub window: Vec<[usize; 3]>,
}

/// What a library is asked to compute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LibraryWork {
    /// For [`Library::Products`].
    Product(LibraryProduct),
    /// For [`Library::Convolutions`].
    Convolution(LibraryConvolution),
}

/// One call of a library, among the launches of a solution.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LibraryCall {
    /// What it computes.
    pub work: LibraryWork,
    /// Which of the library's methods to use, counted from its likeliest.
    pub method: usize,
    /// The two factors, the result, [`LIBRARY_WORKSPACE`] bytes of scratch, and any bias.
    pub buffers: Vec<Slot>,
    /// How many launches come before it.
    pub position: usize,
}
