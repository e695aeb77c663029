//! Runs the plan of a bucket on shorter arguments.
//!
//! One kernel pads the inputs and writes the true length for the others to read, and another crops the results. The
//! plan's own kernels see the same sizes and padded buffers at every length, so one graph serves them all.

use std::sync::Arc;

use migraphx_gpu_codegen::RowCopy;
use migraphx_ir::{Bindings, Dim, Result, Shape, Tensor};
use migraphx_runtime::{Plan, PlanShapes, Run};

use super::GpuPlan;
use super::launch::gpu_context;
use crate::compile::kernels::{Bound, Part};
use crate::driver::Address;
use crate::run::{GpuContext, Holdings};

/// The plan of a [padded module](migraphx_passes::PaddedModule) at the greatest length of a bucket.
pub struct PaddedPlan {
    pub plan: GpuPlan,
    /// The length that inputs are padded to.
    pub bound: usize,
    /// As [`PaddedModule::steps`](migraphx_passes::PaddedModule::steps). Each is positive.
    pub steps: Vec<Option<usize>>,
    /// The kernel of [`RowCopy`].
    pub copier: Arc<Part>,
}

fn address(tensor: &Tensor) -> Address {
    tensor.as_ptr() as Address
}

impl PaddedPlan {
    /// The shapes of the unpadded module at `bindings`. `dims` has the symbolic sizes of its inputs, then its results.
    pub fn shapes<'a>(&self, dims: impl Iterator<Item = &'a [Dim]>, bindings: &Bindings) -> PlanShapes {
        let PlanShapes { inputs, outputs, updated_inputs } = self.plan.shapes();
        let given = self.steps.len() - outputs.len();
        // Padded arguments are row-major, so only their sizes need binding. `Shape::bind` would first prove that from
        // the symbolic strides, which is slow for something that every new length does.
        let unpadded = |((padded, step), dims): ((&Shape, &Option<usize>), &[Dim])| match step {
            Some(_) => Shape::new(padded.dtype(), Vec::from_iter(dims.iter().map(|dim| dim.bind(bindings)))),
            None => padded.clone(),
        };
        let mut inputs =
            Vec::from_iter(inputs[..given].iter().chain(outputs).zip(&self.steps).zip(dims).map(unpadded));
        PlanShapes { outputs: inputs.split_off(given), inputs, updated_inputs: updated_inputs.clone() }
    }

    /// # Safety
    /// Each copy's memory is valid until the run's work is done, or is the run's own scratch.
    unsafe fn queue_copies(&self, context: &mut GpuContext, copies: &[RowCopy]) -> Result<()> {
        let (gpu, kernel): (_, Bound<()>) = (context.program.gpu, self.copier.bind(|_| ()));
        context.hold(&(self.copier.clone() as Holdings));
        for (copies, mut call) in copies.chunks(RowCopy::MOST).zip(std::iter::from_fn(|| kernel.call(|()| 0)))
        {
            (call.blocks, call.words) = RowCopy::arguments(copies, gpu.architecture());
            let (stream, overlap) = context.queue_kernels()?;
            // SAFETY: the caller's promise, and the run holds the kernel.
            unsafe { gpu.launch(&call, overlap, stream)? };
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Plan::run`], with the shapes of the unpadded module at `length`, which is at most the bound.
    pub unsafe fn run(
        &self,
        run: &mut Run,
        length: usize,
        inputs: &[Tensor],
        outputs: &[Tensor],
    ) -> Result<()> {
        let (context, shapes) = (gpu_context(run.context)?, self.plan.shapes());
        let allocate = |shape: &Shape| context.block_at_end(shape.bytes()?)?.into_tensor(shape);
        let (input_steps, output_steps) = self.steps.split_at(inputs.len());
        // Gives what the plan gets in place of each of `given`, and the copies from those to these.
        let pad = |given: &[Tensor], shapes: &[Shape], steps: &[Option<usize>]| -> Result<_> {
            let (mut padded, mut copies) = (given.to_vec(), Vec::new());
            for ((tensor, shape), step) in padded.iter_mut().zip(shapes).zip(steps) {
                let Some(step) = step else { continue };
                let from = address(tensor);
                *tensor = allocate(shape)?;
                copies.push(RowCopy {
                    from,
                    to: address(tensor),
                    rows: (shape.bytes()? / (self.bound * step)) as u32,
                    pattern: 0,
                    from_bytes: (length * step) as u32,
                    to_bytes: (self.bound * step) as u32,
                });
            }
            Ok((padded, copies))
        };
        let (mut inputs, mut paddings) = pad(inputs, &shapes.inputs, input_steps)?;
        let (outputs, crops) = pad(outputs, &shapes.outputs, output_steps)?;
        let crops = Vec::from_iter(crops.into_iter().map(RowCopy::reversed));
        // The true length, and then the mask, whose first `length` bytes are true.
        for (pattern, bytes) in [(length as u32, size_of::<i32>()), (0x0101_0101, length)] {
            let shape = &shapes.inputs[inputs.len()];
            let filled = allocate(shape)?;
            let (from_bytes, to_bytes) = (bytes as u32, shape.bytes()? as u32);
            paddings.push(RowCopy { from: 0, to: address(&filled), rows: 1, pattern, from_bytes, to_bytes });
            inputs.push(filled);
        }
        // SAFETY: the caller's promise for its tensors. The padded ones are new, and have the plan's shapes.
        unsafe {
            self.queue_copies(context, &paddings)?;
            self.plan.run(run, &inputs, &outputs)?;
            self.queue_copies(gpu_context(run.context)?, &crops)
        }
    }
}
