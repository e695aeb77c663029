//! Constants, held on the host or in a back end's own form.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::{DType, Result, Scalar, Shape, Tensor};

/// A constant that a back end has packed or uploaded. The module keeps no other copy of it.
pub trait StoredLiteral: Any + Send + Sync {
    /// Rebuilds the values on the host, with the literal's type and lengths and any strides.
    fn fetch(&self) -> Result<Tensor>;
}

/// The operand of `@literal`. Cloning shares the data.
#[derive(Clone)]
pub struct Literal {
    shape: Shape,
    storage: Storage,
}

#[derive(Clone)]
enum Storage {
    Host(Tensor),
    Stored(Arc<dyn StoredLiteral>),
}

/// Literals up to this size are compared by value, larger ones by address.
const COMPARED_BYTES: usize = 1 << 12;
/// For `I64`, which no weight is. Each layer of a transformer builds its mask from such a table of positions.
const COMPARED_INDEX_BYTES: usize = 1 << 18;

impl Literal {
    pub(crate) fn stored_as(&self, stored: Arc<dyn StoredLiteral>) -> Self {
        Self { shape: self.shape.clone(), storage: Storage::Stored(stored) }
    }

    /// The shape, whose sizes are all known. It may be a transposed, sliced or broadcast view.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The values, unless a back end has taken them.
    pub fn host(&self) -> Option<&Tensor> {
        match &self.storage {
            Storage::Host(tensor) => Some(tensor),
            Storage::Stored(_) => None,
        }
    }

    /// The back end's form, if it is a `T`.
    pub fn stored<T: StoredLiteral>(&self) -> Option<Arc<T>> {
        let Storage::Stored(stored) = &self.storage else { return None };
        (stored.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// The values on the host in this literal's shape, rebuilt if a back end has taken them.
    pub fn fetch(&self) -> Result<Tensor> {
        match &self.storage {
            Storage::Host(tensor) => Ok(tensor.clone()),
            Storage::Stored(stored) => stored.fetch()?.with_layout_of(&self.shape),
        }
    }

    /// The value that all elements have, if the literal is on the host and they are all equal.
    pub fn uniform_value(&self) -> Option<Scalar> {
        // A broadcast may repeat each value millions of times.
        let mut distinct = self.shape.layout().ok()?.clone();
        for (len, _) in distinct.lens.iter_mut().zip(&distinct.strides).filter(|(_, stride)| **stride == 0) {
            *len = 1.min(*len);
        }
        let distinct = self.host()?.view(Shape::with_layout(self.shape.dtype(), &distinct), 0).ok()?;
        let mut values = distinct.scalars().ok()?;
        let first = values.next()?;
        values.all(|value| value == first).then_some(first)
    }

    /// The bytes that decide equality, for a literal small enough to be compared by value.
    pub fn compared_bytes(&self) -> Option<&[u8]> {
        let most = if self.shape.dtype() == DType::I64 { COMPARED_INDEX_BYTES } else { COMPARED_BYTES };
        self.host()?.bytes().ok().filter(|bytes| bytes.len() <= most)
    }
}

impl From<Tensor> for Literal {
    fn from(tensor: Tensor) -> Self {
        Self { shape: tensor.shape().clone(), storage: Storage::Host(tensor) }
    }
}

impl PartialEq for Literal {
    fn eq(&self, other: &Self) -> bool {
        let same_data = match (&self.storage, &other.storage) {
            (Storage::Host(a), Storage::Host(b)) => match self.compared_bytes() {
                Some(bytes) => Some(bytes) == other.compared_bytes(),
                None => !self.shape.is_tuple() && a.as_ptr() == b.as_ptr(),
            },
            (Storage::Stored(a), Storage::Stored(b)) => Arc::ptr_eq(a, b),
            _ => false,
        };
        same_data && self.shape == other.shape
    }
}

impl fmt::Debug for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Literal({:?})", self.shape)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Layout};

    #[test]
    fn a_uniform_value_is_found_without_walking_a_broadcast() {
        let uniform = |values: [f32; 2], repeats: usize| {
            let layout = Layout { lens: vec![2, repeats], strides: vec![1, 0] };
            let stored = Tensor::from_slice(&[2], &values).unwrap();
            Literal::from(stored.view(Shape::with_layout(DType::F32, &layout), 0).unwrap()).uniform_value()
        };
        assert_eq!(uniform([3.0, 3.0], 1 << 50), Some(Scalar::Float(3.0)));
        assert_eq!(uniform([3.0, 4.0], 1 << 50), None);
        assert_eq!(uniform([3.0, 3.0], 0), None);
    }
}
