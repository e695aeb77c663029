//! Runs that report each instruction.

mod callback;
mod printer;

use std::collections::HashMap;
use std::sync::Arc;

use migraphx_ir::{self as ir, Module};

pub use callback::{TraceEvent, TraceFilter};
pub(crate) use printer::EvalPrinter;

/// What is worked out once for each module of a run, since a loop enters its body many times.
pub(crate) struct PerModule<T> {
    known: HashMap<*const Module, Arc<T>>,
    current: Option<Arc<T>>,
}

impl<T> Default for PerModule<T> {
    fn default() -> Self {
        Self { known: HashMap::new(), current: None }
    }
}

impl<T> PerModule<T> {
    pub fn enter(&mut self, module: &Arc<Module>, study: impl FnOnce() -> T) {
        self.current = Some(self.known.entry(Arc::as_ptr(module)).or_insert_with(|| study().into()).clone());
    }

    pub fn current(&self) -> Option<&Arc<T>> {
        self.current.as_ref()
    }
}

fn is_empty(result: &ir::Tensor) -> bool {
    if result.shape().is_tuple() { result.members().is_empty() } else { result.layout().elements() == 0 }
}
