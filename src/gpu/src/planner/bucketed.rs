//! Runs one set of sizes on the plan of their bucket, until a specialised plan is ready.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use migraphx_ir::{Bindings, InsId, Result, Tensor};
use migraphx_passes::PaddedModule;
use migraphx_runtime::{Kernel, KernelChoices, Observer, Plan, PlanShapes, Run};

use super::specialisation::Specialisation;
use crate::compile::lowering::{Lowered, Lowering};
use crate::plan::GpuPlan;
use crate::plan::padded::PaddedPlan;

/// The plan of one set of sizes in a bucket.
pub struct BucketedPlan {
    pub bucket: Arc<PaddedPlan>,
    pub padded: Arc<PaddedModule>,
    /// The lowering of the unpadded segment.
    pub lowering: Arc<Lowering>,
    pub bindings: Bindings,
    /// The true value of the padded symbol.
    pub length: usize,
    pub shapes: PlanShapes,
    pub specialisation: Option<Specialisation>,
}

/// Translates the reports of a padded run for an observer: ids become those of the unpadded segment, and results lose
/// their padding.
struct Cropper<'a> {
    observer: &'a mut dyn Observer,
    plan: &'a BucketedPlan,
    lowered: Lowered,
    /// Maps an instruction of the padded module to the one that it was made from. Masks have no entry.
    originals: HashMap<InsId, InsId>,
    /// The time of the masks since the last report, which counts for the instruction that they serve.
    masking: Duration,
}

impl Observer for Cropper<'_> {
    fn wants_result(&self, id: InsId) -> bool {
        self.originals.get(&id).is_some_and(|&original| self.observer.wants_result(original))
    }

    fn observe(&mut self, id: InsId, elapsed: Duration, result: Option<&Tensor>) -> Result<()> {
        let Some(&original) = self.originals.get(&id) else {
            self.masking += elapsed;
            return Ok(());
        };
        let shape = &self.lowered.value(original)?.shape;
        let cropped = result.map(|result| self.plan.padded.crop(id, result, shape, &self.plan.bindings));
        self.observer.observe(
            original,
            elapsed + std::mem::take(&mut self.masking),
            cropped.transpose()?.as_ref(),
        )
    }
}

impl BucketedPlan {
    fn specialised(&self) -> Option<&GpuPlan> {
        self.specialisation.as_ref()?.plan()
    }

    /// # Safety
    /// As for [`Plan::run`].
    unsafe fn run_padded(&self, run: &mut Run, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        let mut cropper = None;
        if let Some(observer) = run.observer.as_deref_mut() {
            let originals = self.padded.counterparts.iter().map(|(&original, &id)| (id, original)).collect();
            let lowered = self.lowering.lower(&self.bindings)?;
            cropper = Some(Cropper { observer, plan: self, lowered, originals, masking: Duration::ZERO });
        }
        let observer = cropper.as_mut().map(|cropper| cropper as &mut dyn Observer);
        let mut run = Run { context: run.context, observer, interrupt: run.interrupt };
        // SAFETY: the caller's promise, and the length is that of these shapes.
        unsafe { self.bucket.run(&mut run, self.length, inputs, outputs) }
    }
}

impl KernelChoices for BucketedPlan {
    fn kernel(&self, id: InsId) -> Option<Kernel> {
        match self.specialised() {
            Some(plan) => plan.kernel(id),
            None => self.bucket.plan.kernel(*self.padded.counterparts.get(&id)?),
        }
    }
}

impl Plan for BucketedPlan {
    fn shapes(&self) -> &PlanShapes {
        &self.shapes
    }

    unsafe fn run(&self, run: &mut Run, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        // SAFETY: the caller's promise, and the specialised plan has the same shapes.
        unsafe {
            match self.specialised() {
                Some(plan) => plan.run(run, inputs, outputs)?,
                None => self.run_padded(run, inputs, outputs)?,
            }
        }
        if let Some(specialisation) = &self.specialisation {
            specialisation.count_run();
        }
        Ok(())
    }
}
