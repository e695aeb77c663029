//! Adding instructions that carry debug symbols, at any place.

use std::ffi::c_char;

use migraphx::graph::{Addition, Operation, Step};

use crate::pointers::{borrow, give, not_null, put, text, texts};
use crate::program::building::add;
use crate::program::instruction::{
    const_migraphx_instruction_t, migraphx_instruction, migraphx_instruction_t, migraphx_instructions,
    migraphx_instructions_t,
};
use crate::program::module::{migraphx_module_t, migraphx_modules_t};
use crate::program::operation::migraphx_operation_t;
use crate::status::{Result, guard, migraphx_status};
use crate::values::argument::const_migraphx_argument_t;
use crate::values::shape::const_migraphx_shape_t;

unsafe fn labelled(step: Step, symbols: *const *const c_char, symbols_size: usize) -> Result<Addition> {
    // SAFETY: the caller passes null or valid pointers.
    Ok(Addition { symbols: unsafe { texts(symbols, symbols_size, "symbols") }?, ..step.into() })
}

/// As `migraphx_module_add_instruction_with_mod_args`, with debug symbols, and in front of `before` unless
/// that is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_module_insert_instruction(
    out: *mut migraphx_instruction_t,
    module: migraphx_module_t,
    op: migraphx_operation_t,
    args: migraphx_instructions_t,
    module_refs: migraphx_modules_t,
    before: const_migraphx_instruction_t,
    symbols: *const *const c_char,
    symbols_size: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_module_insert_instruction", || unsafe {
        let (op, args) = (borrow(op, "op")?.0.clone(), borrow(args, "args")?);
        let modules = borrow(module_refs, "module_refs")?.names_for(borrow(module, "module")?)?;
        add(out, module, |program| {
            let before = before.as_ref().map(|place| place.within(program, "before")).transpose()?;
            Ok(Addition {
                before,
                ..labelled(Step::Apply(op, args.within(program)?, modules), symbols, symbols_size)?
            })
        })
    })
}

/// Whether there is a macro called `name`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_is_macro(out: *mut bool, name: *const c_char) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_is_macro", || unsafe { put(out, migraphx::graph::is_macro(text(name, "name")?)) })
}

/// Adds the instructions that the macro `name` stands for, and gives its results. `options` is a JSON object, as
/// for `migraphx_operation_create`. A name that is no macro's is an operator's. The rest is as for
/// `migraphx_ext_module_insert_instruction`, and all that is added gets the debug symbols.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_module_insert_macro(
    out: *mut migraphx_instructions_t,
    module: migraphx_module_t,
    name: *const c_char,
    options: *const c_char,
    args: migraphx_instructions_t,
    module_refs: migraphx_modules_t,
    before: const_migraphx_instruction_t,
    symbols: *const *const c_char,
    symbols_size: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers, and a call that changes a program has sole use of it.
    guard("migraphx_ext_module_insert_macro", || unsafe {
        not_null(out, "out")?;
        let (module, op) = (
            borrow(module, "module")?,
            Operation::unchecked(text(name, "name")?, text(options, "options")?)?,
        );
        let modules = borrow(module_refs, "module_refs")?.names_for(module)?;
        let step = Step::Apply(op, borrow(args, "args")?.within(module.program())?, modules);
        let before = before.as_ref().map(|place| place.within(module.program(), "before")).transpose()?;
        let addition = Addition { before, ..labelled(step, symbols, symbols_size)? };
        let results = module.program_mut().add_macro(&module.name, addition)?;
        give(out, migraphx_instructions(results.into_iter().map(migraphx_instruction).collect()))
    })
}

/// Adds a copy of the host argument `values`, with debug symbols.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_module_add_literal(
    out: *mut migraphx_instruction_t,
    module: migraphx_module_t,
    values: const_migraphx_argument_t,
    symbols: *const *const c_char,
    symbols_size: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_module_add_literal", || unsafe {
        let step = Step::Literal(borrow(values, "values")?.readable("values")?.clone());
        add(out, module, |_| labelled(step, symbols, symbols_size))
    })
}

/// As `migraphx_module_add_parameter`, with debug symbols.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_module_add_parameter(
    out: *mut migraphx_instruction_t,
    module: migraphx_module_t,
    name: *const c_char,
    shape: const_migraphx_shape_t,
    symbols: *const *const c_char,
    symbols_size: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_module_add_parameter", || unsafe {
        let step = Step::Parameter(text(name, "name")?.into(), borrow(shape, "shape")?.for_engine()?);
        add(out, module, |_| labelled(step, symbols, symbols_size))
    })
}

/// As `migraphx_module_add_return`, with debug symbols. With `replace`, a return that is there takes these
/// results and gains the symbols.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_module_add_return(
    out: *mut migraphx_instruction_t,
    module: migraphx_module_t,
    args: migraphx_instructions_t,
    replace: bool,
    symbols: *const *const c_char,
    symbols_size: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_module_add_return", || unsafe {
        let step = if replace { Step::ReplaceReturn } else { Step::Return };
        add(out, module, |program| {
            labelled(step(borrow(args, "args")?.within(program)?), symbols, symbols_size)
        })
    })
}
