//! Sliding windows: the geometry that convolution and pooling share, and pooling itself.

use super::Rule;
use super::rules::exactly;
use crate::{DType, Dim, Result, Shape, bail, ensure};

name_table! {
    /// How a window operator finds its padding.
    enum PaddingMode {
        /// From the `padding` attribute.
        Explicit = "explicit",
        /// As much as gives ⌈input / stride⌉ outputs; an odd cell goes at the beginning.
        SameLower = "same_lower",
        /// The same, with an odd cell at the end.
        SameUpper = "same_upper",
    }
}

enum_attribute!(PaddingMode as number);

/// How a window slides along one spatial axis.
///
/// Tap `k` of output `o` reads input `o * stride + k * dilation - pad_begin`, where that is inside the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowAxis<T = usize> {
    /// The input's length.
    pub input: T,
    /// The output's length.
    pub output: T,
    /// The number of taps.
    pub kernel: T,
    /// The step between outputs.
    pub stride: usize,
    /// The step between taps.
    pub dilation: usize,
    /// The padding before the input.
    pub pad_begin: T,
    /// The padding after the input.
    pub pad_end: T,
}

/// The attributes that place windows.
pub(super) struct Sliding<'a> {
    pub padding: &'a [usize],
    pub mode: PaddingMode,
    pub stride: &'a [usize],
    pub dilation: &'a [usize],
    pub round_up: bool,
}

/// Larger attributes can only be mistakes, and would overflow index arithmetic.
const MAX_EXTENT: usize = 1 << 30;

impl Sliding<'_> {
    pub(super) fn over(&self, input: &[Dim], kernel: &[Dim]) -> Result<Vec<WindowAxis<Dim>>> {
        let count = input.len();
        let complete = [kernel.len(), self.stride.len(), self.dilation.len()] == [count; 3]
            && [count, 2 * count].contains(&self.padding.len());
        ensure!(complete, "kernel, stride, dilation and padding must each cover the {count} spatial axes");
        let steps_fit = self.stride.iter().chain(self.dilation).all(|step| (1..=MAX_EXTENT).contains(step));
        ensure!(
            steps_fit,
            "strides {:?} and dilations {:?} must be positive and modest",
            self.stride,
            self.dilation
        );
        ensure!(self.padding.iter().all(|&pad| pad <= MAX_EXTENT), "padding {:?} is too large", self.padding);
        let kernel_fits = kernel.iter().all(|taps| !taps.is(0) && taps.bounds().0 <= MAX_EXTENT as i64);
        ensure!(kernel_fits, "the kernel {kernel:?} is empty or too large");
        Ok((0..count).map(|axis| self.along(axis, &input[axis], &kernel[axis])).collect())
    }

    fn along(&self, axis: usize, input: &Dim, kernel: &Dim) -> WindowAxis<Dim> {
        let (stride, dilation) = (self.stride[axis], self.dilation[axis]);
        let (step, extent) = (Dim::from(stride), (kernel - 1) * dilation + 1);
        let (output, pad_begin, pad_end);
        if self.mode == PaddingMode::Explicit {
            pad_begin = Dim::from(self.padding[axis]);
            pad_end = Dim::from(self.padding[(self.stride.len() + axis) % self.padding.len()]);
            let room = input + &pad_begin + &pad_end - extent;
            let steps = if self.round_up { room.div_ceil(&step) } else { room.div_floor(&step) };
            output = (steps + 1).greater(&Dim::ZERO);
        } else {
            output = input.div_ceil(&step);
            let total = ((&output - 1) * stride + extent - input).greater(&Dim::ZERO);
            let half = total.div_floor(&Dim::from(2));
            pad_begin = if self.mode == PaddingMode::SameUpper { half } else { &total - half };
            pad_end = total - &pad_begin;
        }
        WindowAxis {
            input: input.clone(),
            output,
            kernel: kernel.clone(),
            stride,
            dilation,
            pad_begin,
            pad_end,
        }
    }
}

/// `axes` with their sizes as numbers.
pub(super) fn fixed_window(axes: Vec<WindowAxis<Dim>>) -> Result<Vec<WindowAxis>> {
    let fix = |axis: WindowAxis<Dim>| {
        let WindowAxis { input, output, kernel, stride, dilation, pad_begin, pad_end } = axis;
        match crate::fixed_dims(&[input, output, kernel, pad_begin, pad_end]).as_deref() {
            Some(&[input, output, kernel, pad_begin, pad_end]) => {
                Ok(WindowAxis { input, output, kernel, stride, dilation, pad_begin, pad_end })
            }
            _ => bail!(Internal, "the window's sizes are not known yet"),
        }
    };
    axes.into_iter().map(fix).collect()
}

name_table! {
    /// How [`Pooling`] combines a window.
    enum PoolingMode {
        /// 0 for a window with no cells to count.
        Average = "average",
        /// Padding is ignored, and NaN wins. The type's lowest value (-inf) for a window wholly in it.
        Max = "max",
        LpNorm = "lpnorm",
    }
}

enum_attribute!(PoolingMode as word);

operator! {
    /// Pools [N, C, spatial…]. The result's axes nest as the input's do.
    struct Pooling = "pooling", Window {
        /// How a window is combined.
        mode: PoolingMode = PoolingMode::Average,
        /// One amount for each spatial axis, or all beginnings and then all ends.
        padding: Vec<usize> = vec![0, 0],
        /// Whether `padding` applies.
        padding_mode: PaddingMode = PaddingMode::Explicit,
        /// The step between outputs.
        stride: Vec<usize> = vec![1, 1],
        /// The taps of the window.
        lengths: Vec<usize> = vec![1, 1],
        /// The step between taps.
        dilations: Vec<usize> = vec![1, 1],
        /// Whether a last window that overhangs the padded input is kept.
        ceil_mode: bool = false,
        /// Whether an average's divisor counts taps in the padding. It never counts those beyond it.
        count_include_pad: bool = false,
        /// The order of the norm.
        lp_order: i64 = 2,
        /// Whether the window is the whole input.
        dyn_global: bool = false,
    }
}

impl Pooling {
    /// The geometry on each spatial axis of `x`, whose sizes may be symbolic.
    pub fn symbolic_window(&self, x: &Shape) -> Result<Vec<WindowAxis<Dim>>> {
        ensure!(x.rank() >= 3, "needs batch, channel and spatial axes, not {:?}", x.dims());
        let spatial = &x.dims()[2..];
        if self.dyn_global {
            let (padding, ones) = (&vec![0; spatial.len()], &vec![1; spatial.len()]);
            let whole = Sliding {
                padding,
                mode: PaddingMode::Explicit,
                stride: ones,
                dilation: ones,
                round_up: false,
            };
            return whole.over(spatial, spatial);
        }
        let sliding = Sliding {
            padding: &self.padding,
            mode: self.padding_mode,
            stride: &self.stride,
            dilation: &self.dilations,
            round_up: self.ceil_mode,
        };
        sliding.over(spatial, &self.lengths.iter().map(|&taps| Dim::from(taps)).collect::<Vec<_>>())
    }

    /// The geometry on each spatial axis of `x`, whose sizes are known.
    pub fn window(&self, x: &Shape) -> Result<Vec<WindowAxis>> {
        fixed_window(self.symbolic_window(x)?)
    }
}

impl Rule for Pooling {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        let window = self.symbolic_window(x)?;
        let too_large = window.iter().any(|axis| axis.output.is(0) && !axis.input.is(0));
        ensure!(!too_large, "the window {:?} does not fit in {:?}", self.lengths, x.dims());
        ensure!(
            self.mode != PoolingMode::LpNorm || self.lp_order > 0,
            "lp_order {} is not positive",
            self.lp_order
        );
        Ok(x.like(x.dims()[..2].iter().cloned().chain(window.into_iter().map(|axis| axis.output)).collect()))
    }
}

/// The int64 index, into the flattened input, of each element that max pooling selects.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PoolingIndices {
    /// The pooling.
    pub pooling: Pooling,
    /// Whether the spatial axes are flattened with the first one fastest.
    pub column_major: bool,
}

wrapping_operator!(PoolingIndices = "pooling_indices", Window, pooling, column_major);

impl Rule for PoolingIndices {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        Ok(Shape::new(DType::I64, self.pooling.infer(inputs)?.dims()))
    }
}
