//! What the generator is asked, and what it answers.

use std::hash::{Hash, Hasher};

use migraphx_ir::{DType, Layout, Op, Shape};

use crate::packing::suits_tensor_cores;
use crate::source::is_narrow;
use crate::{LibraryCall, Packing};

/// The widest access that a kernel makes, in bytes. No [`Operand::alignment`] needs to be larger.
pub const ALIGNMENT: usize = 16;

/// A vendor's language for kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// CUDA C++, for sm_80 and later.
    Cuda,
    /// HIP C++.
    Hip {
        /// The digits of the processor's name, in hexadecimal: `0x942` for gfx942.
        processor: u32,
    },
}

/// What the generator knows about a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Architecture {
    /// The language of the source.
    pub dialect: Dialect,
    /// The compute capability, such as 90; 0 for HIP.
    pub capability: u32,
    /// How many multiprocessors there are to fill.
    pub multiprocessors: usize,
    /// The most shared memory that one block may have.
    pub shared_bytes: usize,
}

impl Architecture {
    /// The lanes of a warp or wave.
    pub fn wave(&self) -> usize {
        if matches!(self.dialect, Dialect::Hip { processor: ..0x1000 }) { 64 } else { 32 }
    }

    /// Whether there are kernels for its tensor or matrix cores that multiply factors of `dtype`.
    pub fn has_cores_for(&self, dtype: DType) -> bool {
        match self.dialect {
            Dialect::Cuda => suits_tensor_cores(dtype),
            Dialect::Hip { processor } => is_narrow(dtype) && matches!(processor, 0x90a | 0x942 | 0x1100),
        }
    }

    /// The packing in which those cores would read `factor` as second input of `op`.
    pub fn packing(&self, op: &Op, factor: &Shape) -> Option<Packing> {
        Packing::of(op, factor).filter(|_| self.has_cores_for(factor.dtype()))
    }

    /// Whether `wgmma` exists, which it does on Hopper alone.
    pub fn is_hopper(&self) -> bool {
        self.capability == 90
    }

    /// Whether a kernel may be started while its predecessor still runs.
    pub fn overlaps_launches(&self) -> bool {
        self.capability >= 90
    }

    /// The most shared memory that each of `resident` blocks on a multiprocessor may have.
    pub(crate) fn shared_bytes_each(&self, resident: usize) -> usize {
        // The system takes 1 KiB for each block.
        (self.shared_bytes + 1024) / resident - 1024
    }

    /// The compiler's name for it.
    pub fn name(&self) -> String {
        match self.dialect {
            Dialect::Cuda => format!("sm_{}{}", self.capability, if self.is_hopper() { "a" } else { "" }),
            Dialect::Hip { processor } => format!("gfx{processor:x}"),
        }
    }
}

/// An input or the result of a [`Problem`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// The element type.
    pub dtype: DType,
    /// The lengths and strides.
    pub layout: Layout,
    /// A power of two that divides the address of the first element.
    pub alignment: usize,
    /// Whether no kernel ever writes it.
    pub constant: bool,
    /// Whether it is a right factor that already lies as its [`Packing`](crate::Packing) says.
    pub packed: bool,
    /// `Some` if the kernel should serve other sizes too, with a bit for each axis whose length differs among them.
    pub varying: Option<u32>,
}

impl Operand {
    /// An aligned operand that is neither constant nor packed.
    pub fn new(dtype: DType, layout: Layout) -> Self {
        Self { dtype, layout, alignment: ALIGNMENT, constant: false, packed: false, varying: None }
    }

    /// Whether the length of any of `axes` differs between runs.
    pub fn varies_along(&self, axes: impl IntoIterator<Item = usize>) -> bool {
        axes.into_iter().any(|axis| self.varying.unwrap_or(0) >> axis & 1 == 1)
    }

    /// The bytes that it takes as an operand of `op`.
    pub fn bytes_in(&self, op: &Op) -> usize {
        let packing = self.packed.then(|| Packing::of(op, &self.shape())).flatten();
        packing.map_or(self.layout.span(), |packing| packing.len()) * self.dtype.size()
    }

    /// The type and layout as a shape.
    pub fn shape(&self) -> Shape {
        Shape::with_layout(self.dtype, &self.layout)
    }
}

/// One instruction to carry out.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    /// The operator.
    pub op: Op,
    /// Its inputs.
    pub inputs: Vec<Operand>,
    /// Its result.
    pub output: Operand,
    /// Whether results rounded to 16 bits may use cheaper approximations.
    pub fast_math: bool,
}

// A NaN among the attributes makes a problem differ from itself, which only keeps it from being shared.
impl Eq for Problem {}

impl Hash for Problem {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.op.name(), &self.inputs, &self.output).hash(state);
    }
}

impl Problem {
    /// The inputs, then the result.
    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.inputs.iter().chain([&self.output])
    }

    /// The same problem, for kernels that serve these sizes alone.
    #[must_use]
    pub fn fixed(&self) -> Self {
        let mut fixed = self.clone();
        fixed.inputs.iter_mut().chain([&mut fixed.output]).for_each(|operand| operand.varying = None);
        fixed
    }

    /// Whether its kernels take their sizes as arguments.
    pub fn varies(&self) -> bool {
        self.operands().any(|operand| operand.varying.is_some())
    }

    /// The widest run that divides `len`, for elements of `size` bytes. Varying sizes get the widest of all or none,
    /// which keeps their kernels few.
    pub(crate) fn run_width(&self, len: usize, size: usize) -> usize {
        let widest = (ALIGNMENT / size).min(8);
        let width = widest.min(1 << len.trailing_zeros().min(8));
        if self.varies() && width < widest { 1 } else { width }
    }
}

/// A buffer that a kernel is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// The problem's input at this position.
    Input(usize),
    /// The problem's result.
    Output,
    /// The solution's workspace, from this byte on.
    Workspace(usize),
}

/// How Hopper's copy engine walks a tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TensorMapMode {
    /// Rectangles of a stack of matrices.
    Tiles,
    /// One tap of consecutive convolution windows. Each list has x, y and, for volumes, z.
    Windows {
        /// The corner of the first window.
        lower: Box<[i32]>,
        /// The furthest corner that a window may have, counted from the last pixel.
        upper: Box<[i32]>,
        /// The step between windows.
        steps: Box<[u32]>,
    },
}

/// A tensor that the copy engine fetches `rows` by 128 bytes at a time with the 128-byte swizzle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorMap {
    /// Where it is.
    pub slot: Slot,
    /// The size of an element: 1 or 2.
    pub element_bytes: u32,
    /// The lengths, innermost first.
    pub lens: Vec<u64>,
    /// The strides in bytes of all axes but the innermost.
    pub strides: Vec<u64>,
    /// How many rows or pixels one copy fetches.
    pub rows: u32,
    /// How it is walked.
    pub mode: TensorMapMode,
}

/// What a plan tells a kernel about its neighbours, to keep L2 useful. No result depends on it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hints {
    /// The address of weights that a later kernel reads, for this one to prefetch.
    pub next_weights: u64,
    /// How many bytes of them: a multiple of 16.
    pub next_weight_bytes: u32,
    /// Whether to start at the end, where the kernel before finished.
    pub backwards: bool,
}

impl Hints {
    /// As they follow the pointers in a kernel's first parameter.
    pub fn words(&self) -> [u64; 3] {
        [self.next_weights, self.next_weight_bytes.into(), self.backwards.into()]
    }
}

/// One kernel and how to start it. Its parameters are a structure of pointers, [`Hints`] and sizes, then any map.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    /// The name of the entry point.
    pub name: &'static str,
    /// The whole source.
    pub source: String,
    /// The number of blocks.
    pub blocks: usize,
    /// The threads in each.
    pub threads: usize,
    /// The dynamic shared memory of each.
    pub shared_bytes: usize,
    /// What the pointers point to.
    pub buffers: Vec<Slot>,
    /// The sizes that it takes as arguments, two to a word.
    pub sizes: Vec<u64>,
    /// The tensor that the copy engine reads.
    pub map: Option<TensorMap>,
}

/// One way to carry a [`Problem`] out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Solution {
    /// Tells it from the problem's other solutions. The first word names the kind of kernel.
    pub label: String,
    /// The kernels, in order.
    pub launches: Vec<Launch>,
    /// A call of a library among them.
    pub library: Option<LibraryCall>,
    /// The bytes of scratch memory that they need.
    pub workspace: usize,
}

impl Solution {
    pub(crate) fn single(label: impl Into<String>, launch: Launch) -> Self {
        Self { label: label.into(), launches: vec![launch], library: None, workspace: 0 }
    }
}
