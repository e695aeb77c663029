//! MIGraphX's own operators, as builder calls and saved programs name them.
//!
//! Each is a row of a table, which says how it expands into the IR. That one expansion also gives its shape, by
//! running on parameters in a scratch module. Every tensor has rank 1 or more here, as in MIGraphX.

mod control;
pub(crate) mod extension;
mod indexing;
pub(crate) mod lowering;
pub(crate) mod macros;
mod node;
mod numeric;
mod sequence;
mod views;

use migraphx_ir::op::custom_operator;
use migraphx_ir::{DType, Result, Shape, bail, error};

use self::node::{Node, Outcome};
use crate::symbolic;
use crate::value::{Operation, Value, ir_operator};

/// An attribute's type, with its default.
#[derive(Clone, Copy)]
enum Kind {
    Int(i64),
    Flag(bool),
    Float(f32),
    Text(&'static str),
    Ints(&'static [i64]),
    Floats,
    /// Each an integer, or the text of an expression.
    Sizes,
    OptionalInt,
    /// An enumerator, the first by default.
    Word(&'static [&'static str]),
    /// By default the one with no axes.
    Shape,
    OptionalShape,
    Operators(&'static [&'static str]),
}

impl Kind {
    fn default(self) -> Value {
        let unit = |name: &&str| Value::Operation(Operation::new(name, []));
        match self {
            Self::Int(value) => Value::Int(value.into()),
            Self::Flag(value) => Value::Int(value.into()),
            Self::Float(value) => Value::Float(value.into()),
            Self::Text(text) => Value::Text(text.into()),
            Self::Ints(values) => Value::ints(values.iter().copied()),
            Self::Floats | Self::Sizes => Value::List(Vec::new()),
            Self::OptionalInt | Self::OptionalShape => Value::Null,
            Self::Word(words) => Value::Word(0, words[0]),
            Self::Shape => Value::Shape(Shape::scalar(DType::F32)),
            Self::Operators(names) => Value::List(names.iter().map(unit).collect()),
        }
    }

    /// `given` as a value of this kind.
    fn accept(self, given: &Value) -> Result<Value> {
        let each = |accept: &dyn Fn(&Value) -> Result<Value>| match given {
            Value::List(values) => values.iter().map(accept).collect::<Result<_>>().map(Value::List),
            Value::Null => Ok(Value::List(Vec::new())),
            _ => Err(given.is_not("a list")),
        };
        Ok(match (self, given) {
            (Self::OptionalInt | Self::OptionalShape, Value::Null)
            | (Self::Text(_), Value::Text(_))
            | (Self::Shape | Self::OptionalShape, Value::Shape(_)) => given.clone(),
            (Self::Int(_) | Self::OptionalInt, _) => {
                let value = i64::try_from(given.integer()?).map_err(|_| given.is_not("a 64-bit integer"))?;
                Value::Int(value.into())
            }
            (Self::Flag(_), _) => Value::Int((given.integer()? != 0).into()),
            (Self::Float(_), Value::Float(value)) => Value::Float((*value as f32).into()),
            (Self::Float(_), Value::Int(value)) => Value::Float((*value as f32).into()),
            (Self::Float(_), _) => return Err(given.is_not("a number")),
            (Self::Text(_), _) => return Err(given.is_not("text")),
            (Self::Shape | Self::OptionalShape, _) => return Err(given.is_not("a shape")),
            (Self::Ints(_), _) => each(&|value| Self::Int(0).accept(value))?,
            (Self::Floats, _) => each(&|value| Self::Float(0.0).accept(value))?,
            (Self::Sizes, _) => each(&|value| match value {
                Value::Text(text) => symbolic::parse(text, &|_| None).map(|_| value.clone()),
                _ => Self::Int(0).accept(value),
            })?,
            (Self::Word(words), _) => {
                let word = usize::try_from(given.integer()?).ok().and_then(|code| words.get(code));
                Value::Word(
                    given.integer()?,
                    word.ok_or_else(|| given.is_not(&format!("a code below {}", words.len())))?,
                )
            }
            (Self::Operators(_), _) => each(&|value| match value {
                Value::Operation(inner) => operation(&inner.name, &inner.attributes).map(Value::Operation),
                _ => Err(value.is_not("an operator")),
            })?,
        })
    }
}

/// The strides that an operator's result has in the source program. They never affect its values.
#[derive(Clone, Copy)]
enum Strides {
    /// Those of the expansion's result.
    AsBuilt,
    Standard,
    /// Dense, with the axes nested as the first input's are.
    LikeInput,
    /// From the instruction and the shape of the expansion's result.
    By(fn(&Node, Shape) -> Result<Shape>),
}

struct Row {
    /// The names that share this row, between spaces.
    pub names: &'static str,
    /// `None` for those of the IR's operator of the same name.
    pub attributes: Option<&'static [(&'static str, Kind)]>,
    pub expand: fn(&mut Node) -> Outcome,
    pub strides: Strides,
}

/// A row whose attributes are those of the IR's operator.
const fn shared(names: &'static str, expand: fn(&mut Node) -> Outcome, strides: Strides) -> Row {
    Row { names, attributes: None, expand, strides }
}

const fn row(
    names: &'static str,
    attributes: &'static [(&'static str, Kind)],
    expand: fn(&mut Node) -> Outcome,
    strides: Strides,
) -> Row {
    Row { names, attributes: Some(attributes), expand, strides }
}

const DIRECT: &[Row] = &[
    shared(
        "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp floor log neg relu sigmoid sign sin sinh sqrt \
         tan tanh log2 recip rsqrt nearbyint not elu leaky_relu isnan isinf contiguous layout \
         add sub mul div pow max min sqdiff prelu mod fmod equal greater less logical_and logical_or logical_xor \
         bitwise_and clip transpose step squeeze concat pad reverse nonzero \
         scatternd_none scatternd_add scatternd_mul scatternd_min scatternd_max \
         argmax argmin prefix_scan_sum softmax logsoftmax dot convolution pooling",
        |node| node.direct(),
        Strides::AsBuilt,
    ),
    shared("gathernd", |node| node.direct(), Strides::Standard),
    shared(
        "convert bit_cast",
        |node| node.direct(),
        Strides::By(|node, built| Ok(node.input_shape(0)?.with_dtype(built.dtype()))),
    ),
];

fn rows() -> impl Iterator<Item = &'static Row> {
    [DIRECT, views::ROWS, indexing::ROWS, numeric::ROWS, sequence::ROWS, control::ROWS].into_iter().flatten()
}

/// Whether MIGraphX has an operator of this name with the attributes of the IR's.
pub(crate) fn is_shared(name: &str) -> bool {
    find(name).is_ok_and(|row| row.attributes.is_none()) && custom_operator(name).is_none()
}

fn find(name: &str) -> Result<&'static Row> {
    if name.starts_with(extension::PREFIX) {
        return Ok(&extension::ROW);
    }
    if let Some(row) = rows().find(|row| row.names.split(' ').any(|known| known == name)) {
        return Ok(row);
    }
    Err(error!(Invalid, "Operator not found: {name}"))
}

/// The built-in operators that can be made by name, sorted.
pub fn operator_names() -> Vec<&'static str> {
    let mut names: Vec<&str> =
        rows().flat_map(|row| row.names.split(' ')).filter(|name| !name.starts_with('@')).collect();
    names.sort_unstable();
    names
}

/// The operator `name` with all its attributes in declared order: those `given`, and the defaults of the others.
pub fn operation(name: &str, given: &[(String, Value)]) -> Result<Operation> {
    if custom_operator(name).is_some() {
        return with_defaults(name, &[], given);
    }
    if name.starts_with(extension::PREFIX) {
        return extension::operation(name, given);
    }
    match find(name)?.attributes {
        Some(declared) => with_defaults(name, declared, given),
        None => Ok(Operation::from(&ir_operator(name, given)?)),
    }
}

fn with_defaults(name: &str, declared: &[(&str, Kind)], given: &[(String, Value)]) -> Result<Operation> {
    let mut attributes: Vec<_> =
        declared.iter().map(|&(key, kind)| (key.to_owned(), kind.default())).collect();
    for (key, value) in given {
        let Some(at) = declared.iter().position(|(known, _)| known == key) else {
            bail!(Invalid, "No key '{key}' in {name}");
        };
        attributes[at].1 = declared[at]
            .1
            .accept(value)
            .map_err(|error| error.context(format_args!("{name}: attribute {key}")))?;
    }
    Ok(Operation { name: name.to_owned(), attributes })
}
