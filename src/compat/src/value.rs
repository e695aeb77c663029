//! Operators by name, and the values of their attributes.

use std::fmt;

use migraphx_ir::print::write_operator;
use migraphx_ir::{self as ir, Dim, Error, Op, Result, Shape, error};

use crate::shapes::PrintedShape;

/// An attribute's value. Unlike one of the IR's, it may be a shape or another operator.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// An optional attribute that is not set.
    Null,
    /// An integer, a bool, or the code of a type or an enumerator.
    Int(i128),
    Float(f64),
    Text(String),
    /// An enumerator that prints as a word and is saved as its code.
    Word(i128, &'static str),
    List(Vec<Value>),
    /// A range of sizes.
    Dim(Dim),
    Shape(Shape),
    Operation(Operation),
}

impl Value {
    /// A list of integers.
    pub(crate) fn ints(values: impl IntoIterator<Item = i64>) -> Self {
        Self::List(values.into_iter().map(|value| Self::Int(value.into())).collect())
    }

    /// The error for a value that should have been `expected`.
    pub(crate) fn is_not(&self, expected: &str) -> Error {
        error!(Invalid, "expected {expected}, not {self}")
    }

    pub(crate) fn integer(&self) -> Result<i128> {
        self.to_ir().integer()
    }

    /// No operator of the IR takes a shape or an operator, so those become text, for an error to show.
    pub(crate) fn to_ir(&self) -> ir::Value {
        match self {
            Self::Null => ir::Value::Null,
            Self::Int(value) => ir::Value::Int(*value),
            Self::Float(value) => ir::Value::Float(*value),
            Self::Text(text) => ir::Value::Text(text.clone()),
            Self::Word(code, word) => ir::Value::Word(*code, word),
            Self::List(values) => ir::Value::List(values.iter().map(Self::to_ir).collect()),
            Self::Dim(dim) => ir::Value::Dim(dim.clone()),
            Self::Shape(shape) => ir::Value::Text(PrintedShape(shape).to_string()),
            Self::Operation(operation) => ir::Value::Text(operation.to_string()),
        }
    }
}

impl From<ir::Value> for Value {
    fn from(value: ir::Value) -> Self {
        match value {
            ir::Value::Null => Self::Null,
            ir::Value::Int(value) => Self::Int(value),
            ir::Value::Float(value) => Self::Float(value),
            ir::Value::Text(text) => Self::Text(text),
            ir::Value::Word(code, word) => Self::Word(code, word),
            ir::Value::List(values) => Self::List(values.into_iter().map(Self::from).collect()),
            ir::Value::Dim(dim) => Self::Dim(dim),
            ir::Value::Expr(_) => Self::Text(value.to_string()),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_ir().fmt(f)
    }
}

/// An operator's name and attributes.
#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    /// The name.
    pub name: String,
    /// The attributes.
    pub attributes: Vec<(String, Value)>,
}

impl Operation {
    /// The operator `name` with these attributes alone.
    pub fn new<'k>(name: &str, attributes: impl IntoIterator<Item = (&'k str, Value)>) -> Self {
        let attributes = attributes.into_iter().map(|(key, value)| (key.to_owned(), value));
        Self { name: name.to_owned(), attributes: attributes.collect() }
    }

    /// The attribute `key`.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.attributes.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }
}

impl From<&Op> for Operation {
    fn from(op: &Op) -> Self {
        Self::new(op.name(), op.attributes().into_iter().map(|(key, value)| (key, value.into())))
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.name.as_str(), self.attributes.as_slice()) {
            ("@comment", [(_, text)]) => write!(f, "@comment: {text}"),
            ("unknown:", [(_, op)]) => write!(f, "unknown:{op}"),
            ("load", [(_, Value::Shape(shape)), (_, Value::Int(offset))]) => {
                write!(f, "load[offset={offset},end={}]", offset + shape.bytes().unwrap_or(0) as i128)
            }
            (name, attributes) => write_operator(f, name, attributes),
        }
    }
}

/// The IR's operator `name`, with `attributes` in place of its defaults.
pub(crate) fn ir_operator(name: &str, attributes: &[(String, Value)]) -> Result<Op> {
    Op::by_name(name, &Vec::from_iter(attributes.iter().map(|(key, value)| (key.clone(), value.to_ir()))))
}
