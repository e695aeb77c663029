//! Reading a program's instructions. The caller owns every result but that of `migraphx_ext_instructions_get`.

use std::ffi::c_char;

use migraphx::Program;
use migraphx::graph::{Inspected, Instruction};

use super::strings::{migraphx_ext_strings, migraphx_ext_strings_t};
use crate::pointers::{borrow, element, give, put, text};
use crate::program::const_migraphx_program_t;
use crate::program::instruction::{const_migraphx_instruction_t, migraphx_instructions_t};
use crate::program::operation::{const_migraphx_operation_t, migraphx_operation, migraphx_operation_t};
use crate::status::{Result, guard, migraphx_status};
use crate::values::argument::migraphx_argument_t;
use crate::values::shape::migraphx_shape_t;

unsafe fn locate<'a>(
    program: const_migraphx_program_t,
    instruction: const_migraphx_instruction_t,
) -> Result<(&'a Program, Instruction)> {
    // SAFETY: the caller passes null or valid pointers.
    let (program, instruction) =
        unsafe { (&borrow(program, "program")?.program, borrow(instruction, "instruction")?) };
    Ok((program, instruction.within(program, "instruction")?))
}

unsafe fn inspect(
    program: const_migraphx_program_t,
    instruction: const_migraphx_instruction_t,
) -> Result<Inspected> {
    // SAFETY: the caller passes null or valid pointers.
    let (program, instruction) = unsafe { locate(program, instruction) }?;
    Ok(program.inspect(instruction)?)
}

/// The instructions of the module of that name, in order. The entry module is "main". The caller owns this
/// result and those of the `migraphx_ext_instruction_get` functions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_program_get_instructions(
    out: *mut migraphx_instructions_t,
    program: const_migraphx_program_t,
    module: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_program_get_instructions", || unsafe {
        give(out, borrow(program, "program")?.program.instructions(text(module, "module")?)?.into())
    })
}

/// The instructions of the module of that name, one to a line.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_program_get_module_text(
    out: *mut migraphx_ext_strings_t,
    program: const_migraphx_program_t,
    module: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_program_get_module_text", || unsafe {
        give(
            out,
            migraphx_ext_strings::of([borrow(program, "program")?
                .program
                .module_text(text(module, "module")?)?]),
        )
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_instructions_size(
    out: *mut usize,
    instructions: migraphx_instructions_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_instructions_size", || unsafe {
        put(out, borrow(instructions, "instructions")?.0.len())
    })
}

/// The result is borrowed from the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_instructions_get(
    out: *mut const_migraphx_instruction_t,
    instructions: migraphx_instructions_t,
    idx: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_instructions_get", || unsafe {
        put(out, element(&borrow(instructions, "instructions")?.0, idx)?)
    })
}

/// A number that no other instruction of its program has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_instruction_get_id(
    out: *mut usize,
    instruction: const_migraphx_instruction_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_instruction_get_id", || unsafe {
        put(out, borrow(instruction, "instruction")?.0.id())
    })
}

/// The operator, which may be `@param`, `@literal` or `@return`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_instruction_get_operation(
    out: *mut migraphx_operation_t,
    program: const_migraphx_program_t,
    instruction: const_migraphx_instruction_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_instruction_get_operation", || unsafe {
        give(out, migraphx_operation(inspect(program, instruction)?.operation))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_instruction_get_shape(
    out: *mut migraphx_shape_t,
    program: const_migraphx_program_t,
    instruction: const_migraphx_instruction_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_instruction_get_shape", || unsafe {
        give(out, inspect(program, instruction)?.shape.into())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_instruction_get_inputs(
    out: *mut migraphx_instructions_t,
    program: const_migraphx_program_t,
    instruction: const_migraphx_instruction_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_instruction_get_inputs", || unsafe {
        give(out, inspect(program, instruction)?.inputs.into())
    })
}

/// The instructions that read this one, each once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_instruction_get_users(
    out: *mut migraphx_instructions_t,
    program: const_migraphx_program_t,
    instruction: const_migraphx_instruction_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_instruction_get_users", || unsafe {
        let (program, instruction) = locate(program, instruction)?;
        give(out, program.users(instruction)?.into())
    })
}

/// The names of the modules that it runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_instruction_get_modules(
    out: *mut migraphx_ext_strings_t,
    program: const_migraphx_program_t,
    instruction: const_migraphx_instruction_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_instruction_get_modules", || unsafe {
        give(out, migraphx_ext_strings::of(inspect(program, instruction)?.modules))
    })
}

/// Its debug symbols, sorted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_instruction_get_debug_symbols(
    out: *mut migraphx_ext_strings_t,
    program: const_migraphx_program_t,
    instruction: const_migraphx_instruction_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_instruction_get_debug_symbols", || unsafe {
        give(out, migraphx_ext_strings::of(inspect(program, instruction)?.symbols))
    })
}

/// A host copy of the values of a `@literal`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_instruction_get_literal(
    out: *mut migraphx_argument_t,
    program: const_migraphx_program_t,
    instruction: const_migraphx_instruction_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_instruction_get_literal", || unsafe {
        let (program, instruction) = locate(program, instruction)?;
        give(out, program.literal(instruction)?.into())
    })
}

/// All the attributes, defaults included, as a JSON object.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_operation_get_attributes(
    out: *mut migraphx_ext_strings_t,
    operation: const_migraphx_operation_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_operation_get_attributes", || unsafe {
        give(out, migraphx_ext_strings::of([borrow(operation, "operation")?.0.attributes(false)?]))
    })
}
