//! How far two tensors are apart.

use migraphx_ir::DType;

use crate::{Program, Result, Tensor};

/// How far a result may be from the reference. Start from [`Tolerance::for_program`] and set fields.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tolerance {
    /// The bound on [`Difference::error`].
    pub rms: f64,
    /// The absolute part of the bound on each element.
    pub absolute: f64,
    /// The part of the bound on each element that is relative to the reference.
    pub relative: f64,
    /// Whether each element is held to its bound too. `MIGRAPHX_VERIFY_ENABLE_ALLCLOSE` turns it on.
    pub each_element: bool,
}

/// The bounds on the RMS error and on each element.
const FOR_HALF: (f64, f64) = (0.08, 0.04);

impl Tolerance {
    /// No tighter than the default for half, which also suits a program that was quantized to 8 bits.
    #[must_use]
    pub fn at_least_for_half(self) -> Self {
        let (rms, element) = FOR_HALF;
        Self {
            rms: self.rms.max(rms),
            absolute: self.absolute.max(element),
            relative: self.relative.max(element),
            ..self
        }
    }

    /// The default for the narrowest type that `program` holds.
    pub fn for_program(program: &Program) -> Self {
        let shapes = || program.shown().instructions.iter().map(|each| &each.shape);
        let holds = |types: &[DType]| shapes().any(|shape| types.contains(&shape.dtype()));
        let (rms, element) = match () {
            () if holds(&[DType::Fp4x2]) => (0.8, 0.4),
            () if holds(&[DType::F16, DType::BF16]) => FOR_HALF,
            () => (0.001, 0.001),
        };
        Self {
            rms,
            absolute: element,
            relative: element,
            each_element: migraphx_env::switch("VERIFY_ENABLE_ALLCLOSE"),
        }
    }
}

/// The range of a tensor's values.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Statistics {
    /// The least finite value; NaN if there is none.
    pub min: f64,
    /// The greatest finite value; NaN if there is none.
    pub max: f64,
    /// The number of NaNs.
    pub nans: usize,
    /// The number of infinities.
    pub infinities: usize,
}

impl Statistics {
    pub(crate) fn of(values: &[f64]) -> Self {
        let (mut min, mut max, mut nans, mut infinities) = (f64::INFINITY, f64::NEG_INFINITY, 0, 0);
        for &value in values {
            match value.is_finite() {
                true => {
                    (min, max) =
                        (if value < min { value } else { min }, if value > max { value } else { max })
                }
                false if value.is_nan() => nans += 1,
                false => infinities += 1,
            }
        }
        let (min, max) = if min > max { (f64::NAN, f64::NAN) } else { (min, max) };
        Self { min, max, nans, infinities }
    }
}

/// The figures of one comparison.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Difference {
    /// The root mean square difference over the largest finite magnitude in either. It is not finite where one
    /// side alone has a NaN or an infinity, or the shapes differ.
    pub error: f64,
    /// The largest difference; NaN if either side has a NaN.
    pub max_difference: f64,
    /// The row-major index, expected value and actual value of the first element beyond its bound.
    pub first_mismatch: Option<(usize, f64, f64)>,
    /// Whether it is within the tolerance.
    pub passed: bool,
}

impl Difference {
    pub(crate) const OF_SHAPES: Self =
        Self { error: f64::NAN, max_difference: f64::NAN, first_mismatch: None, passed: false };

    /// Compares two lists of one length. A NaN on either side fails; equal infinities agree.
    pub(crate) fn between(expected: &[f64], actual: &[f64], tolerance: &Tolerance) -> Self {
        let larger = |largest: f64, value: &f64| {
            if value.abs() > largest && value.is_finite() { value.abs() } else { largest }
        };
        let scale = expected.iter().chain(actual).fold(f64::MIN_POSITIVE, larger);
        let (mut squares, mut max_difference, mut first_mismatch) = (0.0, 0.0, None);
        for (at, (&wanted, &got)) in expected.iter().zip(actual).enumerate() {
            let difference = if wanted == got { 0.0 } else { (wanted - got).abs() };
            squares += (difference / scale) * (difference / scale);
            if difference > max_difference || difference.is_nan() {
                max_difference = difference;
            }
            let is_within =
                difference == 0.0 || difference < tolerance.absolute + tolerance.relative * wanted.abs();
            if !is_within && first_mismatch.is_none() {
                first_mismatch = Some((at, wanted, got));
            }
        }
        let error = (squares / expected.len().max(1) as f64).sqrt();
        let passed = error <= tolerance.rms && !(tolerance.each_element && first_mismatch.is_some());
        Self { error, max_difference, first_mismatch, passed }
    }
}

/// How one result compares with the reference's. Each member of a tuple is a result.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// The model's name for the result, or else its position.
    pub name: String,
    /// The reference's result.
    pub expected: Tensor,
    /// The target's result, on the host.
    pub actual: Tensor,
    /// Whether the types and lengths agree.
    pub same_shape: bool,
    /// How far apart they are.
    pub difference: Difference,
}

impl Comparison {
    pub(crate) fn new(name: String, expected: Tensor, actual: Tensor, tolerance: &Tolerance) -> Result<Self> {
        let same_shape = expected.0.dtype() == actual.0.dtype() && expected.0.lens() == actual.0.lens();
        let difference = match same_shape {
            true => Difference::between(&expected.to_f64()?, &actual.to_f64()?, tolerance),
            false => Difference::OF_SHAPES,
        };
        Ok(Self { name, expected, actual, same_shape, difference })
    }
}
