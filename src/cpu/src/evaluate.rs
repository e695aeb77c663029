//! Applies one operator to host tensors, which is how passes fold large constants for any target.

use migraphx_cpu_kernels::{Cpus, Pages};
use migraphx_ir::op::FusedDot;
use migraphx_ir::{Builder, DType, Expr, Module, Op, Result, Tensor};

use crate::lower::lower;
use crate::weights::out_of_memory;
use crate::widening::Widening;

/// `op` on `inputs`, with the shape that its rule gives. Gives `None` if there is no kernel for it, or an index is out
/// of range.
pub(crate) fn evaluate(cpus: Cpus, op: &Op, inputs: &[Tensor]) -> Result<Option<Tensor>> {
    let mut module = Module::new("constant");
    let mut operands = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        operands.push(module.add_parameter(index.to_string(), input.shape().clone())?);
    }
    let op = match op {
        Op::Dot(_) if inputs[0].dtype() == DType::F32 => {
            FusedDot { epilogue: Expr::identity(DType::F32) }.into()
        }
        op => op.clone(),
    };
    let id = module.add_op(op, &operands)?;
    let shape = &module[id].shape;
    if shape.is_tuple() || shape.elements().is(0) {
        return Ok(None);
    }
    let Some(lowered) = lower(cpus, &module, &Widening::none(&module), id) else { return Ok(None) };
    let result = Tensor::zeros(shape.clone())?;
    let scratch = Pages::new(lowered.kernel.scratch_bytes()).map_err(out_of_memory)?;
    let addresses = Vec::from_iter(inputs.iter().map(|input| input.as_ptr().cast_const()));
    // SAFETY: the kernel was planned for the shapes of these host tensors, and the result and the scratch are new.
    let outcome = unsafe { lowered.kernel.run(&addresses, result.as_ptr(), scratch.as_ptr()) };
    Ok(outcome.is_ok().then_some(result))
}
