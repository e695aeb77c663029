//! The value tree that both encodings hold.

use migraphx_ir::{Error, Literal, Result, Tensor, error};
use serde_json::Value;

/// Deeper files are refused, so that reading one cannot overflow the stack. Subgraphs 32 deep fit.
pub(crate) const MAX_DEPTH: usize = 400;

/// What a file holds, whichever its encoding.
#[derive(Clone, Debug, PartialEq)]
pub enum Tree {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    /// The storage of a literal. It is fetched only when written, so that one weight is unpacked at a time.
    Bytes(Literal),
    List(Vec<Tree>),
    Map(Vec<(String, Tree)>),
}

/// Adds `item` to a list whose length the file decides.
pub(crate) fn push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    items.try_reserve(1).map_err(|_| error!(OutOfMemory, "a list in the file does not fit in memory"))?;
    items.push(item);
    Ok(())
}

/// A [`Tree::Map`] with these entries.
#[macro_export]
macro_rules! map {
    ($($key:literal: $value:expr),* $(,)?) => {
        $crate::Tree::Map(vec![$(($key.into(), $crate::Tree::from($value))),*])
    };
}

impl Tree {
    pub fn list<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    /// A copy of `bytes`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(Self::Bytes(Tensor::from_slice(&[bytes.len()], bytes)?.into()))
    }

    /// The tree of a structure that `serde` has serialized.
    pub(crate) fn from_json(value: Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(value),
            Value::Number(number) => match number.as_i128() {
                Some(integer) => Self::Int(integer),
                None => number.as_f64().map_or(Self::Null, Self::Float),
            },
            Value::String(text) => Self::Text(text),
            Value::Array(items) => Self::list(items.into_iter().map(Self::from_json)),
            Value::Object(entries) => {
                Self::Map(entries.into_iter().map(|(key, value)| (key, Self::from_json(value))).collect())
            }
        }
    }

    /// The tree for `serde` to deserialize. Floats that are not finite become words, and bytes are left out.
    pub(crate) fn to_json(&self) -> Value {
        match self {
            Self::Null | Self::Bytes(_) => Value::Null,
            Self::Bool(value) => (*value).into(),
            Self::Int(value) => serde_json::Number::from_i128(*value).into(),
            Self::Float(value) if value.is_finite() => (*value).into(),
            Self::Float(value) => value.to_string().into(),
            Self::Text(text) => text.as_str().into(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            // Reversed, so that of two equal keys the first wins, as in `get`.
            Self::Map(entries) => entries.iter().rev().map(|(key, value)| (key, value.to_json())).collect(),
        }
    }

    /// Adds an entry to a map, unless the value is an empty list.
    pub fn add_unless_empty(&mut self, key: &'static str, value: Self) {
        if let Self::Map(entries) = self
            && value != Self::List(Vec::new())
        {
            entries.push((key.into(), value));
        }
    }

    /// The value of `key`; null if there is none.
    pub fn get(&self, key: &str) -> &Self {
        let entry = self.entries().ok().and_then(|entries| entries.iter().find(|(name, _)| name == key));
        entry.map_or(&Self::Null, |(_, value)| value)
    }

    /// The value of `key`, which must be there, as `read` takes it.
    pub fn field<'t, T>(&'t self, key: &str, read: impl FnOnce(&'t Self) -> Result<T>) -> Result<T> {
        match self.get(key) {
            Self::Null => Err(error!(Invalid, "\"{key}\" is missing")),
            value => read(value).map_err(|error| error.context(format_args!("\"{key}\""))),
        }
    }

    /// The items of the list `key` as `read` takes them; none if it is absent.
    pub fn each<'t, T>(&'t self, key: &str, read: impl FnMut(&'t Self) -> Result<T>) -> Result<Vec<T>> {
        let items = self.get(key).items().and_then(|items| items.iter().map(read).collect());
        items.map_err(|error| error.context(format_args!("\"{key}\"")))
    }

    pub fn is_not(&self, expected: &str) -> Error {
        let found = match self {
            Self::Null => "null".into(),
            Self::Bool(value) => value.to_string(),
            Self::Int(value) => value.to_string(),
            Self::Float(value) => value.to_string(),
            Self::Text(text) => format!("{:?}", text.chars().take(40).collect::<String>()),
            Self::Bytes(_) => "bytes".into(),
            Self::List(_) => "a list".into(),
            Self::Map(_) => "a map".into(),
        };
        error!(Invalid, "expected {expected}, not {found}")
    }

    /// Null, `[]` and `{}` all mean "empty".
    fn is_empty(&self) -> bool {
        match self {
            Self::List(items) => items.is_empty(),
            Self::Map(entries) => entries.is_empty(),
            other => *other == Self::Null,
        }
    }

    pub fn items(&self) -> Result<&[Self]> {
        match self {
            Self::List(items) => Ok(items),
            _ if self.is_empty() => Ok(&[]),
            _ => Err(self.is_not("a list")),
        }
    }

    pub fn entries(&self) -> Result<&[(String, Self)]> {
        match self {
            Self::Map(entries) => Ok(entries),
            _ if self.is_empty() => Ok(&[]),
            _ => Err(self.is_not("a map")),
        }
    }

    pub fn text(&self) -> Result<&str> {
        if let Self::Text(text) = self { Ok(text) } else { Err(self.is_not("text")) }
    }

    pub fn string(&self) -> Result<String> {
        self.text().map(str::to_owned)
    }

    /// The bytes that were read.
    pub fn bytes(&self) -> Result<&[u8]> {
        match self {
            Self::Bytes(literal) => {
                literal.host().ok_or_else(|| self.is_not("bytes that were read"))?.bytes()
            }
            _ if self.is_empty() => Ok(&[]),
            _ => Err(self.is_not("bytes")),
        }
    }

    /// [`bytes`](Self::bytes) as a tensor that shares their memory.
    pub fn tensor(&self) -> Result<Tensor> {
        match self {
            Self::Bytes(literal) => literal.fetch(),
            _ => Tensor::from_slice(&[0], self.bytes()?),
        }
    }

    pub fn integer<T: TryFrom<i128>>(&self) -> Result<T> {
        let whole = match *self {
            Self::Bool(value) => Some(value.into()),
            Self::Int(value) => Some(value),
            Self::Float(value) if value.fract() == 0.0 => Some(value as i128),
            _ => None,
        };
        whole.and_then(|whole| whole.try_into().ok()).ok_or_else(|| self.is_not("a whole number in range"))
    }

    /// False if it is absent.
    pub fn flag(&self) -> Result<bool> {
        Ok(*self != Self::Null && self.integer::<i128>()? != 0)
    }
}

macro_rules! conversions {
    ($($type:ty: |$value:ident| $tree:expr;)+) => {$(
        impl From<$type> for Tree {
            fn from($value: $type) -> Self {
                $tree
            }
        }
    )+};
}

conversions! {
    bool: |value| Self::Bool(value);
    i64: |value| Self::Int(value.into());
    u64: |value| Self::Int(value.into());
    usize: |value| Self::Int(value as i128);
    &str: |text| Self::Text(text.to_owned());
    &String: |text| Self::Text(text.clone());
    &std::sync::Arc<str>: |text| Self::Text(text.to_string());
}
