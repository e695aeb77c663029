//! Runs that tell a profiler where each instruction starts and ends.

use std::sync::Arc;
use std::time::Duration;

use migraphx_ir::{InsId, Module, Tensor};
use migraphx_runtime::{ObservedModule, Observer, RunOptions};

use crate::{Arguments, Program, Result};

struct Marker<'a> {
    module: Option<Arc<Module>>,
    mark: &'a mut dyn FnMut(Option<&str>),
}

impl Observer for Marker<'_> {
    fn follows_all(&self) -> bool {
        true
    }

    fn enter(&mut self, observed: &ObservedModule) {
        self.module = Some(observed.module.clone());
    }

    fn begin(&mut self, id: InsId) {
        (self.mark)(Some(self.module.as_ref().map_or("", |module| module[id].op.name())));
    }

    fn wants_result(&self, _id: InsId) -> bool {
        false
    }

    fn observe(&mut self, _id: InsId, _elapsed: Duration, _result: Option<&Tensor>) -> Result<()> {
        (self.mark)(None);
        Ok(())
    }
}

impl Program {
    /// Runs, calling `mark` with an operator's name before its work, and with `None` once that has finished.
    #[doc(hidden)]
    pub fn run_marked(&self, arguments: &Arguments, mark: &mut dyn FnMut(Option<&str>)) -> Result<()> {
        let mut marker = Marker { module: None, mark };
        self.run_with(arguments, &mut RunOptions { observer: Some(&mut marker), ..RunOptions::default() })
            .map(drop)
    }
}
