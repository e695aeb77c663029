//! Results that are tuples. A module gives only their tensors, one after another.

use migraphx_ir::Shape;

/// How a program's tensors are grouped into one of its results.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TupleStructure {
    /// The next tensor.
    Tensor,
    /// A tuple.
    Tuple(Vec<TupleStructure>),
}

impl TupleStructure {
    /// The grouping of a value of `shape`.
    pub fn of(shape: &Shape) -> Self {
        if shape.is_tuple() {
            Self::Tuple(shape.members().iter().map(Self::of).collect())
        } else {
            Self::Tensor
        }
    }

    /// Groups the next of `parts`, making each tuple with `tuple`. `None` if they are too few.
    pub fn group<T>(&self, parts: &mut dyn Iterator<Item = T>, tuple: fn(Vec<T>) -> T) -> Option<T> {
        match self {
            Self::Tensor => parts.next(),
            Self::Tuple(members) => {
                members.iter().map(|member| member.group(parts, tuple)).collect::<Option<_>>().map(tuple)
            }
        }
    }
}
