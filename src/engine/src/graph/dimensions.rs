//! Dynamic shapes as the C interface builds and reads them.

use std::collections::BTreeMap;

use migraphx_compat::symbolic;
use migraphx_ir::{self as ir, Dim, Symbol, ensure};

use crate::{DType, Dimension, Result, Shape};

/// A range of sizes, and the expression that it comes from if there is one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DynamicDimension {
    /// The sizes.
    pub range: Dimension,
    /// In its normal form, with the range of each variable.
    pub expression: Option<String>,
}

impl From<Dimension> for DynamicDimension {
    fn from(range: Dimension) -> Self {
        Self { range, expression: None }
    }
}

fn bounds(range: &Dimension) -> [i64; 2] {
    [range.min, range.max].map(|bound| i64::try_from(bound).unwrap_or(i64::MAX))
}

impl DynamicDimension {
    /// The size `expression`, whose variables have the ranges in `variables`.
    pub fn symbolic(expression: &str, variables: &BTreeMap<String, Dimension>) -> Result<Self> {
        let known = |name: &str| {
            variables.get(name).map(|range| symbolic::variable(name, bounds(range), &range.optimals))
        };
        let size = symbolic::parse(expression, &known)?;
        ensure!(size.bounds().1 >= 0, "the size {expression:?} is negative");
        Ok(Self { range: Dimension::of(&size), expression: Some(size.to_string()) })
    }

    fn size(&self) -> Result<Dim> {
        let ([min, max], optimals) = (bounds(&self.range), self.range.optimals.as_slice().into());
        ensure!(min <= max, "a dimension's min {min} is above its max {max}");
        match &self.expression {
            _ if min == max => Ok(min.into()),
            Some(expression) => symbolic::parse(expression, &|_| None),
            None => Ok(Symbol { name: format!("[{min}..{max}]").into(), min, max, optimals }.into()),
        }
    }
}

impl Shape {
    /// The shape of a parameter with these dimensions.
    #[doc(hidden)]
    pub fn dynamic(dtype: DType, dimensions: &[DynamicDimension]) -> Result<Self> {
        let sizes = dimensions.iter().map(DynamicDimension::size).collect::<Result<Vec<_>>>()?;
        Ok(Self(ir::Shape::new(dtype, sizes)))
    }

    /// As [`dimensions`](Self::dimensions), with the expressions of those that a user wrote.
    #[doc(hidden)]
    pub fn dynamic_dimensions(&self) -> Vec<DynamicDimension> {
        let dimension = |size: &Dim| DynamicDimension {
            range: Dimension::of(size),
            expression: symbolic::is_symbolic(size).then(|| size.to_string()),
        };
        self.0.dims().iter().map(dimension).collect()
    }
}
