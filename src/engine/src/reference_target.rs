//! The `ref` target: each segment as it stands, evaluated instruction by instruction.

use std::sync::Arc;
use std::time::Instant;

use migraphx_ir::{Bindings, Class, InsId, Module, Result, Tensor, Watcher};
use migraphx_runtime::{
    Backend, HostContext, HostMemory, Kernel, KernelChoices, Plan, PlanShapes, Planner, Run, RunContext,
    Stream,
};

#[derive(Default)]
pub(crate) struct ReferenceBackend {
    pub watcher: Watcher,
}

impl Backend for ReferenceBackend {
    fn simplify(&self, _module: &mut Module) -> Result<()> {
        Ok(())
    }

    fn optimize(&self, _segment: &mut Module) -> Result<()> {
        Ok(())
    }

    fn store_weights(&self, _segments: &mut [&mut Module]) -> Result<()> {
        Ok(())
    }

    fn planner(&self, segment: &Arc<Module>) -> Result<Box<dyn Planner>> {
        self.watcher.report("plan", 0, 1)?;
        Ok(Box::new(ReferencePlanner(segment.clone())))
    }

    fn begin_run(&self, _stream: Option<Stream>) -> Result<Box<dyn RunContext>> {
        Ok(Box::new(HostContext::new(&HostMemory::default())))
    }
}

struct ReferencePlanner(Arc<Module>);

impl Planner for ReferencePlanner {
    fn capacity(&self) -> usize {
        16
    }

    fn plan(&self, bindings: &Bindings) -> Result<Box<dyn Plan>> {
        let module = self.0.specialize(bindings)?;
        Ok(Box::new(ReferencePlan { shapes: PlanShapes::of(&module), module }))
    }

    fn fallbacks(&self) -> Vec<InsId> {
        Vec::new()
    }
}

struct ReferencePlan {
    module: Module,
    shapes: PlanShapes,
}

impl Plan for ReferencePlan {
    fn shapes(&self) -> &PlanShapes {
        &self.shapes
    }

    unsafe fn run(&self, run: &mut Run, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        let mut started = Instant::now();
        let results = migraphx_reference::run(&self.module, inputs, &mut |id, result| {
            if let Some(observer) = &mut run.observer {
                let result = Some(result).filter(|_| observer.wants_result(id));
                observer.observe(id, started.elapsed(), result)?;
                started = Instant::now();
            }
            run.interrupt.check()
        })?;
        for (output, result) in outputs.iter().zip(&results) {
            // SAFETY: the caller gives this plan the outputs alone, and as it updates no input they overlap nothing.
            unsafe { output.copy_from(result)? };
        }
        Ok(())
    }
}

impl KernelChoices for ReferencePlan {
    fn kernel(&self, id: InsId) -> Option<Kernel> {
        let op = &self.module[id].op;
        (op.class() != Class::Builtin).then(|| Kernel::Native(format!("ref::{}", op.name())))
    }
}
