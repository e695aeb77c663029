//! Says which source tensor an 8-bit tensor stands for, so that `verify` can compare the two.

use std::fmt;

/// The stored elements are those of `source`, divided by the scales, plus the zero point.
///
/// Its printed form is a name in [`Provenance::equals`](migraphx_ir::Provenance::equals), and so lasts through rewrites
/// and saved files.
#[derive(Clone, Debug, PartialEq)]
pub struct ScaledValue {
    /// The name of the source tensor.
    pub source: String,
    /// The stored value that stands for 0.
    pub zero_point: f64,
    /// One for all elements, or one for each index of the last axis.
    pub scales: Vec<f32>,
}

const PREFIX: &str = "@quantized:";

impl ScaledValue {
    /// The value that prints as `name`, if any does.
    pub fn from_name(name: &str) -> Option<Self> {
        let (zero_point, rest) = name.strip_prefix(PREFIX)?.split_once(':')?;
        let (scales, source) = rest.split_once(':')?;
        let scales = scales.split(',').map(|scale| scale.parse().ok()).collect::<Option<_>>()?;
        Some(Self { source: source.to_owned(), zero_point: zero_point.parse().ok()?, scales })
    }
}

impl fmt::Display for ScaledValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scales = Vec::from_iter(self.scales.iter().map(|scale| format!("{scale:e}")));
        write!(f, "{PREFIX}{}:{}:{}", self.zero_point, scales.join(","), self.source)
    }
}
