//! What the generator answers.

use crate::{Launch, LibraryCall};

/// One way to carry a [`Problem`](crate::Problem) out.
///
/// If the operator has one result and [updates an input](migraphx_ir::Op::updated_inputs), the first launch copies that there. It does nothing
/// where the two are the same memory, and may then be left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Solution {
    /// Tells it from the problem's other solutions. The first word names the kind of kernel.
    pub label: String,
    /// The kernels, in order.
    pub launches: Vec<Launch>,
    /// Kernels that it does not launch, but that the same solution needs at larger sizes.
    pub spare_launches: Vec<Launch>,
    /// A call of a library among them.
    pub library: Option<LibraryCall>,
    /// The bytes of scratch memory that they need.
    pub workspace: usize,
}

impl Solution {
    pub(crate) fn single(label: impl Into<String>, launch: Launch) -> Self {
        Self { label: label.into(), launches: vec![launch], ..Self::default() }
    }
}
