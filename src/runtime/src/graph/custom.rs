//! Calls the application's operators, between the segments that the target runs.

use std::cell::RefCell;
use std::ffi::c_void;

use migraphx_ir::op::{Custom, Queue};
use migraphx_ir::{Bindings, DType, Result, Shape, Tensor, ensure, error};

use crate::RunContext;

struct RunQueue<'a>(RefCell<&'a mut dyn RunContext>);

impl Queue for RunQueue<'_> {
    fn stream(&self) -> Result<*mut c_void> {
        Ok(self.0.borrow_mut().stream()?.0)
    }

    fn finish(&self) -> Result<()> {
        self.0.borrow_mut().synchronize()
    }
}

/// Copies the storage of `source` into `fresh`, a tensor of the same shape that nothing else has been given.
fn fill(context: &mut dyn RunContext, fresh: Tensor, source: &Tensor) -> Result<Tensor> {
    let storage = Shape::of(DType::U8, &[1, source.shape().bytes()?]);
    // SAFETY: `fresh` is new, and the run's values and a device operator's results are memory that the target reaches.
    unsafe { context.copy(&fresh.view(storage.clone(), 0)?, &source.view(storage, 0)?)? };
    Ok(fresh)
}

/// The result of `op` on `operands`. Both are in the target's memory.
pub(crate) fn call(
    context: &mut dyn RunContext,
    has_device: bool,
    op: &Custom,
    operands: &[Tensor],
    bindings: &Bindings,
) -> Result<Tensor> {
    let (name, operator) = (op.registered.name, &op.registered.operator);
    let on_device = has_device && operator.runs_on_device()?;
    let allocate = |context: &mut dyn RunContext, shape: &Shape| {
        if on_device { context.allocate(shape) } else { context.allocate_pinned(shape) }
    };

    let mut operands = operands.iter();
    let mut sources = Vec::new();
    for buffer in &op.buffers {
        sources.push(match buffer {
            Some(shape) => context.upload(&Tensor::zeros(shape.clone())?)?,
            None => operands.next().ok_or_else(|| error!(Internal, "{name} lacks an input"))?.clone(),
        });
    }
    let shapes: Vec<Shape> = sources.iter().map(|source| source.shape().clone()).collect();
    let aliases = operator.aliases(&shapes)?;
    if let Some(index) = aliases.iter().find(|&&index| index >= shapes.len()) {
        return Err(error!(Invalid, "{name} aliases input {index}, but has {}", shapes.len()));
    }
    let mut arguments = Vec::new();
    for (index, source) in sources.into_iter().enumerate() {
        // It may write to an input that it aliases, which others may still read.
        let is_shared = aliases.contains(&index) && op.buffers[index].is_none();
        arguments.push(if is_shared || on_device != has_device {
            allocate(context, source.shape()).and_then(|fresh| fill(context, fresh, &source))?
        } else {
            source
        });
    }

    // An operator may queue its work on a stream of its own choice, so its inputs must be complete.
    context.synchronize()?;
    let result = operator.compute(&RunQueue(RefCell::new(context)), &operator.shape(&shapes)?, &arguments)?;
    let expected = op.result.bind(bindings);
    let fits = result.dtype() == expected.dtype()
        && (result.shape().dims() == expected.dims()
            || [result.shape(), &expected].iter().all(|shape| shape.rank() < 2 && shape.elements().is(1)));
    ensure!(fits, "{name} gave {{{}}}, not the {{{expected}}} that it declared", result.shape());
    ensure!(!result.as_ptr().is_null() || expected.elements().is(0), "{name} gave a NULL buffer");

    let is_result = |(argument, buffer): &(&Tensor, &Option<Shape>)| {
        buffer.is_some() && argument.as_ptr() == result.as_ptr() && argument.shape() == result.shape()
    };
    let buffer = arguments.iter().zip(&op.buffers).find(is_result).map(|(buffer, _)| buffer);
    // Any other memory may be the application's, and change or go after the call.
    let owned = match buffer.filter(|buffer| buffer.shape().is_standard()) {
        Some(buffer) if on_device => buffer.clone(),
        Some(buffer) => context.upload(buffer)?,
        None => {
            let mut on_host = result.clone();
            if on_device {
                on_host = context
                    .allocate_pinned(result.shape())
                    .and_then(|fresh| fill(context, fresh, &result))?;
                context.synchronize()?;
            }
            let dense = on_host.copy_as(&result.shape().standard())?;
            context.upload(&dense)?
        }
    };
    context.synchronize()?;
    owned.view(expected, 0)
}
