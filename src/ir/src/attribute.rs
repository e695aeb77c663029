//! Operator attributes as plain values, from which printing and parsing derive.

use std::fmt;

use crate::text::joined;
use crate::{DType, Dim, Error, Expr, Result, error, format_g};

/// An attribute's value.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// An optional attribute that is not set.
    Null,
    /// An integer, a bool, or the code of a type or an enumerator.
    Int(i128),
    /// A float.
    Float(f64),
    /// Text.
    Text(String),
    /// An enumerator that prints as a word and is saved as its code.
    Word(i128, &'static str),
    /// A list.
    List(Vec<Value>),
    /// A size that depends on symbols.
    Dim(Dim),
    /// The body of a fused operator.
    Expr(Expr),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("nullopt"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => f.write_str(&format_g(*value)),
            Self::Text(text) => f.write_str(text),
            Self::Word(_, word) => f.write_str(word),
            Self::List(values) => write!(f, "{{{}}}", joined(values, ", ")),
            Self::Dim(dim) => write!(f, "{dim}"),
            Self::Expr(expr) => write!(f, "{{{expr}}}"),
        }
    }
}

impl Value {
    /// The error for a value that should have been `expected`.
    pub fn is_not(&self, expected: &str) -> Error {
        error!(Invalid, "expected {expected}, not {self}")
    }

    /// The value as an integer.
    pub fn integer(&self) -> Result<i128> {
        match self {
            Self::Int(value) | Self::Word(value, _) => Ok(*value),
            Self::Float(value) if value.fract() == 0.0 => Ok(*value as i128),
            _ => Err(self.is_not("an integer")),
        }
    }
}

/// A type that an operator's field may have.
pub(crate) trait Attribute: Sized {
    fn to_value(&self) -> Value;
    fn from_value(value: &Value) -> Result<Self>;
    /// Shows each size in it to `visit`.
    fn visit_dims(&mut self, _visit: &mut dyn FnMut(&mut Dim)) {}
}

macro_rules! attributes {
    ($($type:ty: |$this:ident| $to:expr, |$value:ident| $from:expr  $(, |$visit:ident| $visiting:expr)?;)+) => {$(
        impl Attribute for $type {
            fn to_value(&self) -> Value {
                let $this = self;
                $to
            }

            fn from_value($value: &Value) -> Result<Self> {
                $from
            }

            $(fn visit_dims(&mut self, $visit: &mut dyn FnMut(&mut Dim)) {
                let $this = self;
                $visiting
            })?
        }
    )+};
}

attributes! {
    i64: |this| Value::Int((*this).into()),
        |value| value.integer()?.try_into().map_err(|_| value.is_not("a 64-bit integer"));
    usize: |this| Value::Int(*this as i128),
        |value| value.integer()?.try_into().map_err(|_| value.is_not("a size"));
    bool: |this| Value::Int((*this).into()), |value| Ok(value.integer()? != 0);
    f32: |this| Value::Float((*this).into()),
        |value| match value {
            Value::Float(number) => Ok(*number as f32),
            Value::Int(number) => Ok(*number as f32),
            _ => Err(value.is_not("a number")),
        };
    String: |this| Value::Text(this.clone()),
        |value| if let Value::Text(text) = value { Ok(text.clone()) } else { Err(value.is_not("text")) };
    DType: |this| Value::Int(this.code().into()),
        |value| DType::from_code(i64::from_value(value)?).ok_or_else(|| value.is_not("a type code"));
    Expr: |this| Value::Expr(this.clone()),
        |value| if let Value::Expr(expr) = value { Ok(expr.clone()) } else { Err(value.is_not("a fused body")) };
    Dim: |this| this.as_const().map_or_else(|| Value::Dim(this.clone()), |size| size.to_value()),
        |value| if let Value::Dim(dim) = value { Ok(dim.clone()) } else { i64::from_value(value).map(Dim::from) },
        |visit| visit(this);

}

impl<T: Attribute> Attribute for Vec<T> {
    fn to_value(&self) -> Value {
        Value::List(self.iter().map(T::to_value).collect())
    }

    fn from_value(value: &Value) -> Result<Self> {
        match value {
            Value::List(values) => values.iter().map(T::from_value).collect(),
            Value::Null => Ok(Vec::new()),
            _ => Err(value.is_not("a list")),
        }
    }

    fn visit_dims(&mut self, visit: &mut dyn FnMut(&mut Dim)) {
        for item in self.iter_mut() {
            item.visit_dims(visit);
        }
    }
}

impl<T: Attribute> Attribute for Option<T> {
    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_value)
    }

    fn from_value(value: &Value) -> Result<Self> {
        if *value == Value::Null { Ok(None) } else { T::from_value(value).map(Some) }
    }

    fn visit_dims(&mut self, visit: &mut dyn FnMut(&mut Dim)) {
        for item in self.iter_mut() {
            item.visit_dims(visit);
        }
    }
}
