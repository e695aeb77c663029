//! Reductions, and the normalisations, scans and transforms built on them.

use super::elementwise::expr_over;
use super::rules::{exactly, resolve_axes, resolve_axis};
use super::{Class, Declared, Rule};
use crate::{Binary, DType, Dim, Expr, Op, Reduction, Result, Shape, Unary, bail, ensure};

/// Reduces some axes to length 1.
#[derive(Clone, Debug, PartialEq)]
pub struct Reduce {
    /// How elements are combined. It gives the operator its name.
    pub kind: Reduction,
    /// The axes that are reduced.
    pub axes: Vec<i64>,
}

impl Declared for Reduce {
    fn name(&self) -> &'static str {
        self.kind.name()
    }

    fn class(&self) -> Class {
        Class::Reduce
    }

    fn named() -> Vec<Self> {
        Reduction::ALL.iter().map(|&kind| Self { kind, axes: Vec::new() }).collect()
    }

    operator!(@attributes axes);
}

/// `dims` with 1 on `axes`.
pub(super) fn collapsed(dims: &[Dim], axes: &[usize]) -> Vec<Dim> {
    dims.iter()
        .enumerate()
        .map(|(axis, dim)| if axes.contains(&axis) { Dim::ONE } else { dim.clone() })
        .collect()
}

impl Rule for Reduce {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        ensure!(!self.axes.is_empty(), "needs at least one axis");
        Ok(Shape::new(x.dtype(), collapsed(x.dims(), &resolve_axes(&self.axes, x.rank())?)))
    }

    fn expr(&self, inputs: &[Shape]) -> Option<Expr> {
        expr_over(inputs, |e, [x]| e.reduce(self.kind, x))
    }
}

/// The shape of a normalisation of one float input along `axes`.
fn normalized(inputs: &[Shape], axes: &[i64]) -> Result<Shape> {
    let [x] = exactly(inputs)?;
    resolve_axes(axes, x.rank())?;
    ensure!(x.dtype().is_float(), "needs floats, not {}", x.dtype());
    Ok(x.like(x.dims().to_vec()))
}

/// `finish(x - max, exp(x - max), sum of those)`.
fn softmax_expr(inputs: &[Shape], finish: fn(&mut Expr, [usize; 3]) -> usize) -> Option<Expr> {
    expr_over(inputs, |e, [x]| {
        let largest = e.reduce(Reduction::Max, x);
        let shifted = e.binary(Binary::Sub, x, largest);
        let powers = e.unary(Unary::Exp, shifted);
        let total = e.reduce(Reduction::Sum, powers);
        finish(e, [shifted, powers, total])
    })
}

operator! {
    /// Softmax along one axis.
    struct Softmax = "softmax", Reduce {
        /// The axis that sums to 1.
        axis: i64 = 1,
    }
}

impl Rule for Softmax {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        normalized(inputs, &[self.axis])
    }

    fn expr(&self, inputs: &[Shape]) -> Option<Expr> {
        softmax_expr(inputs, |e, [_, powers, total]| {
            let scale = e.unary(Unary::Recip, total);
            e.binary(Binary::Mul, powers, scale)
        })
    }
}

operator! {
    /// The logarithm of softmax along one axis.
    struct LogSoftmax = "logsoftmax", Reduce {
        /// The axis that is normalised.
        axis: i64 = 1,
    }
}

impl Rule for LogSoftmax {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        normalized(inputs, &[self.axis])
    }

    fn expr(&self, inputs: &[Shape]) -> Option<Expr> {
        softmax_expr(inputs, |e, [shifted, powers, _]| {
            // Summing what the total exceeds 1 by keeps the digits of a probability that is close to 1.
            let is_largest = e.with_constant(Binary::Equal, shifted, 0.0);
            let others = e.binary(Binary::Sub, powers, is_largest);
            let (others, ties) = (e.reduce(Reduction::Sum, others), e.reduce(Reduction::Sum, is_largest));
            let further_ties = e.with_constant(Binary::Sub, ties, 1.0);
            let excess = e.binary(Binary::Add, others, further_ties);
            let log_total = e.unary(Unary::Log1p, excess);
            e.binary(Binary::Sub, shifted, log_total)
        })
    }
}

operator! {
    /// (x - mean) / √(variance + epsilon), with no scale or bias.
    struct LayerNorm = "layernorm", Reduce {
        /// The axes that statistics are taken over.
        axes: Vec<i64> = vec![-1],
        /// Added to the variance.
        epsilon: f32 = 1e-5,
        /// If false the mean is taken as 0, which gives RMS normalisation.
        center: bool = true,
    }
}

impl Rule for LayerNorm {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        normalized(inputs, &self.axes)
    }

    fn expr(&self, inputs: &[Shape]) -> Option<Expr> {
        expr_over(inputs, |e, [x]| {
            // Epsilon is usually too small for a half.
            let dtype = e.dtype_of(x);
            let mut x = e.cast(x, dtype.arithmetic());
            if self.center {
                let mean = e.reduce(Reduction::Mean, x);
                x = e.binary(Binary::Sub, x, mean);
            }
            let squares = e.binary(Binary::Mul, x, x);
            let variance = e.reduce(Reduction::Mean, squares);
            let padded = e.with_constant(Binary::Add, variance, f64::from(self.epsilon));
            let scale = e.unary(Unary::Rsqrt, padded);
            let y = e.binary(Binary::Mul, x, scale);
            e.cast(y, dtype)
        })
    }
}

impl Op {
    /// The axes that a [reducing](Class::Reduce) operator works along, ascending, for inputs of `rank`.
    pub fn reduced_axes(&self, rank: usize) -> Option<Vec<usize>> {
        let mut axes = match self {
            Op::Reduce(Reduce { axes, .. }) | Op::LayerNorm(LayerNorm { axes, .. }) => {
                resolve_axes(axes, rank).ok()?
            }
            Op::Softmax(Softmax { axis }) | Op::LogSoftmax(LogSoftmax { axis }) => {
                resolve_axes(&[*axis], rank).ok()?
            }
            Op::FusedReduce(fused) => fused.axes.clone(),
            _ => return None,
        };
        axes.sort_unstable();
        Some(axes)
    }
}

macro_rules! arg_reductions {
    ($($(#[$doc:meta])* $type:ident = $name:literal;)+) => {$(
        operator! {
            $(#[$doc])*
            struct $type = $name, Scan {
                /// The axis that is searched. It stays, with length 1.
                axis: i64 = 0,
                /// Whether the last of equal elements wins, and not the first.
                select_last_index: bool = false,
            }
        }

        impl Rule for $type {
            fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
                let [x] = exactly(inputs)?;
                let axis = resolve_axis(self.axis, x.rank())?;
                ensure!(!x.dims()[axis].is(0), "axis {axis} is empty");
                Ok(Shape::new(DType::I64, collapsed(x.dims(), &[axis])))
            }
        }
    )+};
}

arg_reductions! {
    /// The int64 index of the greatest element. NaN counts as greatest.
    ArgMax = "argmax";
    /// The int64 index of the least element. NaN counts as least.
    ArgMin = "argmin";
}

operator! {
    /// Running totals along one axis.
    struct PrefixScanSum = "prefix_scan_sum", Scan {
        /// The axis that is summed along.
        axis: i64 = 0,
        /// Whether each total leaves its own element out.
        exclusive: bool = false,
        /// Whether totals run from the end.
        reverse: bool = false,
    }
}

impl Rule for PrefixScanSum {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        resolve_axis(self.axis, x.rank())?;
        Ok(x.like(x.dims().to_vec()))
    }
}

name_table! {
    /// What a [`PrefixScan`] accumulates.
    enum ScanKind {
        Product = "product",
        /// The logarithm of the sum of exponentials.
        LogSumExp = "log_sum_exp",
    }
}

enum_attribute!(ScanKind as word);

/// [`PrefixScanSum`] with another operation than the sum.
#[derive(Clone, Debug, PartialEq)]
pub struct PrefixScan {
    /// The axis and direction.
    pub scan: PrefixScanSum,
    /// The operation.
    pub kind: ScanKind,
}

impl Default for PrefixScan {
    fn default() -> Self {
        Self { scan: PrefixScanSum::default(), kind: ScanKind::Product }
    }
}

wrapping_operator!(PrefixScan = "prefix_scan", Scan, scan, kind);

impl Rule for PrefixScan {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        self.scan.infer(inputs)
    }
}

operator! {
    /// The discrete Fourier transform of each signal in [signals, samples, 1 or 2], where the last axis holds real and
    /// imaginary parts. The result is row-major [signals, `length`, 2].
    ///
    /// For a real signal, the first frequency and the middle one have an imaginary part of exactly 0. Models take
    /// phases there, which a rounding error would turn from π to -π.
    struct Dft = "dft", Scan {
        /// Signals are cut, or padded with zeros, to this length.
        length: Dim = Dim::ONE,
        /// Whether the exponent is positive and the sums are divided by the length.
        inverse: bool = false,
        /// Whether the spectrum holds only its first `length / 2 + 1` frequencies. The inverse takes the others to be
        /// their conjugates, and gives real parts alone.
        one_sided: bool = false,
    }
}

impl Dft {
    /// Whether it takes half a spectrum to a real signal.
    pub fn gives_reals(&self) -> bool {
        self.inverse && self.one_sided
    }
}

impl Rule for Dft {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let [x] = exactly(inputs)?;
        let [signals, _, parts] = x.dims() else { bail!(Invalid, "needs rank 3, not {:?}", x.dims()) };
        ensure!(parts.is(1) || parts.is(2), "the last axis must have length 1 or 2, not {parts}");
        ensure!(matches!(x.dtype(), DType::F32 | DType::F64), "needs floats or doubles, not {}", x.dtype());
        ensure!(self.length.bounds().1 > 0, "the transform's length must be positive");
        let is_halved = self.one_sided && !self.inverse;
        let len = if is_halved { self.length.div_floor(&2.into()) + 1 } else { self.length.clone() };
        Ok(Shape::new(x.dtype(), [signals.clone(), len, Dim::from(if self.gives_reals() { 1 } else { 2 })]))
    }
}
