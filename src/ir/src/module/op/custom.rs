//! Operators that the library does not implement: the application's, and placeholders.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

use super::{Class, Declared, Rule};
use crate::{Result, Shape, Tensor, ensure};

/// Where a custom operator queues its work.
pub trait Queue {
    /// The vendor's stream; null on a host target.
    fn stream(&self) -> Result<*mut c_void>;
    /// Waits for the work on it.
    fn finish(&self) -> Result<()>;
}

/// What the application implements.
pub trait CustomOperator: Send + Sync {
    /// The result's shape.
    fn shape(&self, inputs: &[Shape]) -> Result<Shape>;
    /// The result, of shape `output`.
    fn compute(&self, queue: &dyn Queue, output: &Shape, inputs: &[Tensor]) -> Result<Tensor>;
    /// The inputs whose memory the result may be in.
    fn aliases(&self, inputs: &[Shape]) -> Result<Vec<usize>>;
    /// Whether on a device target it takes and gives device memory.
    fn runs_on_device(&self) -> Result<bool>;
}

/// A registered operator. Two are equal only if they are the same one.
#[derive(Clone)]
pub struct Registered {
    /// The name that it was registered under.
    pub name: &'static str,
    /// The application's code.
    pub operator: Arc<dyn CustomOperator>,
}

impl PartialEq for Registered {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.operator, &other.operator)
    }
}

impl fmt::Debug for Registered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

static REGISTRY: RwLock<BTreeMap<&'static str, Arc<dyn CustomOperator>>> = RwLock::new(BTreeMap::new());

/// Makes `name` mean `operator` in this process from now on, even if it is the name of a built-in operator.
pub fn register_custom_operator(name: &str, operator: Arc<dyn CustomOperator>) {
    let mut registry = REGISTRY.write().unwrap_or_else(PoisonError::into_inner);
    // Names are never unregistered, so each is leaked once.
    let name = registry.get_key_value(name).map_or_else(|| &*name.to_owned().leak(), |(&name, _)| name);
    let replaced = registry.insert(name, operator);
    // Dropping the old one runs the application's code, which must find the lock free.
    drop(registry);
    drop(replaced);
}

/// The operator registered as `name`.
pub fn custom_operator(name: &str) -> Option<Registered> {
    let registry = REGISTRY.read().unwrap_or_else(PoisonError::into_inner);
    registry.get_key_value(name).map(|(&name, operator)| Registered { name, operator: operator.clone() })
}

/// Calls a registered operator. Gives a tuple of its one result.
#[derive(Clone, Debug, PartialEq)]
pub struct Custom {
    /// The operator.
    pub registered: Registered,
    /// For each of its arguments: `None` for the instruction's next input, or the shape of a fresh buffer.
    /// Buffers are not inputs, because a pass would merge equal ones.
    pub buffers: Vec<Option<Shape>>,
    /// The result's shape, which is dense and row-major.
    pub result: Shape,
}

impl Declared for Custom {
    fn name(&self) -> &'static str {
        self.registered.name
    }

    fn class(&self) -> Class {
        Class::Control
    }

    fn named() -> Vec<Self> {
        Vec::new()
    }
}

impl Rule for Custom {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        let count = self.buffers.iter().filter(|buffer| buffer.is_none()).count();
        ensure!(inputs.len() == count, "takes {count} inputs, not {}", inputs.len());
        Ok(Shape::tuple(vec![self.result.clone()]))
    }
}

operator! {
    /// Stands for a model's operator that is not known, with the shape of its first input. It cannot be compiled.
    struct Unknown = "unknown:", Control {
        /// The operator's name in the model.
        op: String = String::new(),
    }
}

impl Rule for Unknown {
    fn infer(&self, inputs: &[Shape]) -> Result<Shape> {
        Ok(inputs.first().cloned().unwrap_or_else(|| Shape::scalar(crate::DType::F32)))
    }
}
