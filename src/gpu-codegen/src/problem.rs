//! What the generator is asked.

use std::hash::{Hash, Hasher};

use migraphx_ir::{DType, Layout, Op, Shape};

use crate::Packing;

/// The widest access that a kernel makes, in bytes. No [`Operand::alignment`] needs to be larger.
pub const ALIGNMENT: usize = 16;

/// Statistics that the kernel which makes a dense tensor of halves leaves behind it, for the norm that reads it. Each entry is
/// two floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Moments {
    /// For each 32 elements of a matrix: their sum, and the sum of their squares.
    OfRows,
    /// For each band of 16 pixels, image by image, and each run of this many channels: the mean, and the sum of squared
    /// differences from it.
    OfBands(usize),
}

impl Moments {
    /// The elements that one entry stands for.
    fn elements(self) -> usize {
        match self {
            Self::OfRows => 32,
            Self::OfBands(channels) => 16 * channels,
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
    /// Whether it is an input of a concat or a pad that already lies in the result.
    pub in_place: bool,
    /// What follows its elements in memory.
    pub moments: Option<Moments>,
    /// `Some` if the kernel should serve other sizes too, with a bit for each axis whose length differs among them.
    pub varying: Option<u32>,
}

impl Operand {
    /// An aligned operand that is neither constant nor packed.
    pub fn new(dtype: DType, layout: Layout) -> Self {
        Self {
            dtype,
            layout,
            alignment: ALIGNMENT,
            constant: false,
            packed: false,
            in_place: false,
            moments: None,
            varying: None,
        }
    }

    /// Whether the length of any of `axes` differs between runs.
    pub fn varies_along(&self, axes: impl IntoIterator<Item = usize>) -> bool {
        axes.into_iter().any(|axis| self.varying.unwrap_or(0) >> axis & 1 == 1)
    }

    /// The bytes that it takes as an operand of `op`.
    pub fn bytes_in(&self, op: &Op) -> usize {
        let packing = self.packed.then(|| Packing::of(op, &self.shape())).flatten();
        let moments = self.moments.map_or(0, |moments| self.layout.elements() / moments.elements());
        packing.map_or(self.layout.span(), |packing| packing.len()) * self.dtype.size() + 8 * moments
    }

    /// The channels of its [`Moments::OfBands`], or 0.
    pub(crate) fn moment_channels(&self) -> usize {
        if let Some(Moments::OfBands(channels)) = self.moments { channels } else { 0 }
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
    /// Its result, or the first member of a tuple.
    pub output: Operand,
    /// The other members of a tuple.
    pub further_outputs: Vec<Operand>,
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
    /// A problem with one result.
    pub fn new(op: Op, inputs: Vec<Operand>, output: Operand, fast_math: bool) -> Self {
        Self { op, inputs, output, further_outputs: Vec::new(), fast_math }
    }

    /// The inputs, then the results.
    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.inputs.iter().chain([&self.output]).chain(&self.further_outputs)
    }

    /// The same problem, for kernels that serve these sizes alone.
    #[must_use]
    pub fn fixed(&self) -> Self {
        let mut fixed = self.clone();
        for operand in fixed.inputs.iter_mut().chain([&mut fixed.output]).chain(&mut fixed.further_outputs) {
            operand.varying = None;
        }
        fixed
    }

    /// Whether its kernels take their sizes as arguments.
    pub fn varies(&self) -> bool {
        self.operands().any(|operand| operand.varying.is_some())
    }

    /// Whether sums may keep fewer bits than float has.
    pub(crate) fn may_approximate(&self) -> bool {
        self.fast_math && self.output.dtype.size() <= 2
    }

    /// The widest run that divides `len`, for elements of `size` bytes. Varying sizes get the widest of all or none,
    /// which keeps their kernels few.
    pub(crate) fn run_width(&self, len: usize, size: usize) -> usize {
        let widest = (ALIGNMENT / size).min(8);
        let width = widest.min(1 << len.trailing_zeros().min(8));
        if self.varies() && width < widest { 1 } else { width }
    }
}
