//! Adding instructions to modules.

use std::ffi::c_char;

use migraphx::graph::{Addition, Step};
use migraphx::{Program, Tensor};

use crate::pointers::{array, borrow, give, not_null, text};
use crate::program::instruction::{migraphx_instruction, migraphx_instruction_t, migraphx_instructions_t};
use crate::program::module::{migraphx_module_t, migraphx_modules_t};
use crate::program::operation::migraphx_operation_t;
use crate::status::{Result, guard, migraphx_status};
use crate::values::shape::const_migraphx_shape_t;

/// Adds what `describe` makes of the module's program, and gives the new instruction.
pub(crate) unsafe fn add<A: Into<Addition>>(
    out: *mut migraphx_instruction_t,
    module: migraphx_module_t,
    describe: impl FnOnce(&Program) -> Result<A>,
) -> Result {
    not_null(out, "out")?;
    // SAFETY: the caller passes null or valid pointers, and a call that changes a program has sole use of it.
    unsafe {
        let module = borrow(module, "module")?;
        let addition = describe(module.program())?.into();
        give(out, migraphx_instruction(module.program_mut().add(&module.name, addition)?))
    }
}

/// Checks the operands and infers the shape at once. The instruction goes at the end, but before a return.
/// The caller owns the reference to it, as with all the functions that add one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_module_add_instruction(
    out: *mut migraphx_instruction_t,
    module: migraphx_module_t,
    op: migraphx_operation_t,
    args: migraphx_instructions_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_module_add_instruction", || unsafe {
        let (op, args) = (borrow(op, "op")?.0.clone(), borrow(args, "args")?);
        add(out, module, |program| Ok(Step::Apply(op, args.within(program)?, Vec::new())))
    })
}

/// For operators that run modules, such as `if` and `loop`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_module_add_instruction_with_mod_args(
    out: *mut migraphx_instruction_t,
    module: migraphx_module_t,
    op: migraphx_operation_t,
    args: migraphx_instructions_t,
    module_refs: migraphx_modules_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_module_add_instruction_with_mod_args", || unsafe {
        let (op, args) = (borrow(op, "op")?.0.clone(), borrow(args, "args")?);
        let modules = borrow(module_refs, "module_refs")?.names_for(borrow(module, "module")?)?;
        add(out, module, |program| Ok(Step::Apply(op, args.within(program)?, modules)))
    })
}

/// Copies the shape's bytes from `buffer`. The literal goes at the front of the module.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_module_add_literal(
    out: *mut migraphx_instruction_t,
    module: migraphx_module_t,
    shape: const_migraphx_shape_t,
    buffer: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_module_add_literal", || unsafe {
        let shape = borrow(shape, "shape")?.for_tensor()?;
        let bytes: &[u8] = array(buffer.cast(), shape.bytes()?, "buffer")?;
        // The engine copies the tensor, and does not write it.
        add(out, module, |_| Ok(Step::Literal(Tensor::from_raw(shape, bytes.as_ptr().cast_mut())?)))
    })
}

/// The parameter goes at the front of the module. Its name must be new there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_module_add_parameter(
    out: *mut migraphx_instruction_t,
    module: migraphx_module_t,
    name: *const c_char,
    shape: const_migraphx_shape_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_module_add_parameter", || unsafe {
        add(out, module, |_| {
            Ok(Step::Parameter(text(name, "name")?.into(), borrow(shape, "shape")?.for_engine()?))
        })
    })
}

/// Sets the module's results. Without a return, its last instruction is its only result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_module_add_return(
    out: *mut migraphx_instruction_t,
    module: migraphx_module_t,
    args: migraphx_instructions_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_module_add_return", || unsafe {
        add(out, module, |program| Ok(Step::Return(borrow(args, "args")?.within(program)?)))
    })
}

/// Adds the operator `allocate`: a buffer for a custom operator to write its result to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_module_add_allocation(
    out: *mut migraphx_instruction_t,
    module: migraphx_module_t,
    s: const_migraphx_shape_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_module_add_allocation", || unsafe {
        add(out, module, |_| Ok(Step::Allocation(borrow(s, "s")?.for_engine()?)))
    })
}
