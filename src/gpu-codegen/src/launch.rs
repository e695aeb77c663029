//! One kernel, and what it is given.

/// A buffer that a kernel is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// The problem's input at this position.
    Input(usize),
    /// The problem's result.
    Output,
    /// The problem's further result at this position.
    FurtherOutput(usize),
    /// The run's `Status` of `kernels/status.cuh`.
    Status,
    /// The solution's workspace, from this byte on.
    Workspace(usize),
}

/// How Hopper's tensor memory accelerator (TMA) walks a tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TensorMapMode {
    /// Boxes, which are one element thick along any axes after the third.
    Tiles {
        /// Their length along the third axis.
        height: u32,
    },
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

/// A tensor that TMA fetches `rows` by 128 bytes at a time with the 128-byte swizzle.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorMap {
    /// Where it is.
    pub slot: Slot,
    /// The size of an element: 1, 2 or 4.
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

impl TensorMap {
    /// For `len` contiguous elements within `outer` axes of (length, stride), innermost first. `None` if one of those
    /// only repeats.
    pub(crate) fn new(
        slot: Slot,
        element_bytes: usize,
        len: usize,
        outer: &[(usize, usize)],
        rows: usize,
        mode: TensorMapMode,
    ) -> Option<Self> {
        let (mut dense, mut lens, mut strides) = (len, vec![len as u64], Vec::new());
        for &(len, stride) in outer {
            // The stride of an axis of length 1 is arbitrary, but must still be one that the engine accepts.
            let stride = Some(if len == 1 { dense } else { stride }).filter(|&stride| stride > 0)?;
            dense = len * stride;
            lens.push(len as u64);
            strides.push((element_bytes * stride) as u64);
        }
        Some(Self { slot, element_bytes: element_bytes as u32, lens, strides, rows: rows as u32, mode })
    }
}

/// What a plan tells a kernel about its place there, mostly to keep L2 useful. No result depends on it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hints {
    /// The address of weights that a later kernel reads, for this one to prefetch.
    pub next_weights: u64,
    /// How many bytes of them: a multiple of 16.
    pub next_weight_bytes: u32,
    /// Whether to start at the end, where the kernel before finished.
    pub backwards: bool,
    /// The number under which the kernel reports a bad index.
    pub instruction: u32,
}

impl Hints {
    /// As they follow the pointers in a kernel's first parameter.
    pub fn words(&self) -> [u64; 3] {
        [
            self.next_weights,
            self.next_weight_bytes.into(),
            u64::from(self.instruction) << 32 | u64::from(self.backwards),
        ]
    }
}

/// One kernel and how to start it. Its parameters are a structure of pointers, [`Hints`] and sizes, then any maps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    /// The name of the entry point.
    pub name: &'static str,
    /// The source, in which files of `kernels/` are `#include` lines. [`text`](Self::text) gives the whole.
    pub source: String,
    /// The number of blocks.
    pub blocks: usize,
    /// The threads in each.
    pub threads: usize,
    /// The dynamic shared memory of each.
    pub shared_bytes: usize,
    /// Whether the blocks wait for each other, so that they must all be resident at once.
    pub cooperative: bool,
    /// What the pointers point to.
    pub buffers: Vec<Slot>,
    /// The sizes that it takes as arguments, two to a word.
    pub sizes: Vec<u64>,
    /// The tensors that TMA reads.
    pub maps: Vec<TensorMap>,
}
