//! Lowering a program's precision, in place and before it is compiled.

use std::ffi::c_char;

use migraphx::Arguments;

use crate::compile::migraphx_target_t;
use crate::pointers::{assign, borrow, borrow_mut, destroy, give, text};
use crate::program::migraphx_program_t;
use crate::status::{guard, migraphx_status};
use crate::values::parameters::migraphx_program_parameters_t;

/// The operators to quantize. An empty list, like one that holds "all", means all of them.
#[derive(Clone, Default)]
pub struct migraphx_quantize_op_names(Vec<String>);
pub type migraphx_quantize_op_names_t = *mut migraphx_quantize_op_names;
pub type const_migraphx_quantize_op_names_t = *const migraphx_quantize_op_names;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_quantize_op_names_destroy(
    quantize_op_names: migraphx_quantize_op_names_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_quantize_op_names_destroy", || unsafe { destroy(quantize_op_names) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_quantize_op_names_assign_to(
    output: migraphx_quantize_op_names_t,
    input: const_migraphx_quantize_op_names_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_quantize_op_names_assign_to", || unsafe { assign(output, input) })
}

impl migraphx_quantize_op_names {
    fn names(&self) -> Vec<&str> {
        self.0.iter().map(String::as_str).collect()
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_quantize_op_names_create(
    quantize_op_names: *mut migraphx_quantize_op_names_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_quantize_op_names_create", || unsafe {
        give(quantize_op_names, migraphx_quantize_op_names::default())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_quantize_op_names_add(
    quantize_op_names: migraphx_quantize_op_names_t,
    name: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_quantize_op_names_add", || unsafe {
        borrow_mut(quantize_op_names, "quantize_op_names")?.0.push(text(name, "name")?.into());
        Ok(())
    })
}

/// Makes an uncompiled program compute in half. Parameters and results keep their types.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_quantize_fp16(prog: migraphx_program_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_quantize_fp16", || unsafe { Ok(borrow_mut(prog, "prog")?.program.quantize_fp16(&[])?) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_quantize_fp16_with_op_names(
    prog: migraphx_program_t,
    name: migraphx_quantize_op_names_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_quantize_fp16_with_op_names", || unsafe {
        Ok(borrow_mut(prog, "prog")?.program.quantize_fp16(&borrow(name, "name")?.names())?)
    })
}

/// Makes an uncompiled program compute in bf16. Parameters and results keep their types.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_quantize_bf16(prog: migraphx_program_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_quantize_bf16", || unsafe { Ok(borrow_mut(prog, "prog")?.program.quantize_bf16(&[])?) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_quantize_bf16_with_op_names(
    prog: migraphx_program_t,
    name: migraphx_quantize_op_names_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_quantize_bf16_with_op_names", || unsafe {
        Ok(borrow_mut(prog, "prog")?.program.quantize_bf16(&borrow(name, "name")?.names())?)
    })
}

/// The calibration samples and the operators for `migraphx_quantize_int8`.
#[derive(Clone, Default)]
pub struct migraphx_quantize_int8_options {
    samples: Vec<Arguments>,
    operators: migraphx_quantize_op_names,
}
pub type migraphx_quantize_int8_options_t = *mut migraphx_quantize_int8_options;
pub type const_migraphx_quantize_int8_options_t = *const migraphx_quantize_int8_options;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_quantize_int8_options_destroy(
    quantize_int8_options: migraphx_quantize_int8_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_quantize_int8_options_destroy", || unsafe { destroy(quantize_int8_options) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_quantize_int8_options_assign_to(
    output: migraphx_quantize_int8_options_t,
    input: const_migraphx_quantize_int8_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_quantize_int8_options_assign_to", || unsafe { assign(output, input) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_quantize_int8_options_create(
    quantize_int8_options: *mut migraphx_quantize_int8_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_quantize_int8_options_create", || unsafe {
        give(quantize_int8_options, migraphx_quantize_int8_options::default())
    })
}

/// The name is "dot" or "convolution". With no name, both are quantized.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_quantize_int8_options_add_op_name(
    quantize_int8_options: migraphx_quantize_int8_options_t,
    name: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_quantize_int8_options_add_op_name", || unsafe {
        borrow_mut(quantize_int8_options, "quantize_int8_options")?
            .operators
            .0
            .push(text(name, "name")?.into());
        Ok(())
    })
}

/// Adds one sample. The options share its buffers, which are read when the program is quantized.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_quantize_int8_options_add_calibration_data(
    quantize_int8_options: migraphx_quantize_int8_options_t,
    data: migraphx_program_parameters_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_quantize_int8_options_add_calibration_data", || unsafe {
        borrow_mut(quantize_int8_options, "quantize_int8_options")?
            .samples
            .push(borrow(data, "data")?.0.clone());
        Ok(())
    })
}

/// Gives the products of an uncompiled program int8 factors, with scales from running the samples on `target`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_quantize_int8(
    prog: migraphx_program_t,
    target: migraphx_target_t,
    options: migraphx_quantize_int8_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_quantize_int8", || unsafe {
        let (target, options) = (borrow(target, "target")?.target, borrow(options, "options")?);
        Ok(borrow_mut(prog, "prog")?.program.quantize_int8(
            target,
            &options.samples,
            &options.operators.names(),
        )?)
    })
}

/// The calibration samples for `migraphx_quantize_fp8`.
#[derive(Clone, Default)]
pub struct migraphx_quantize_fp8_options {
    samples: Vec<Arguments>,
}
pub type migraphx_quantize_fp8_options_t = *mut migraphx_quantize_fp8_options;
pub type const_migraphx_quantize_fp8_options_t = *const migraphx_quantize_fp8_options;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_quantize_fp8_options_destroy(
    quantize_fp8_options: migraphx_quantize_fp8_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_quantize_fp8_options_destroy", || unsafe { destroy(quantize_fp8_options) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_quantize_fp8_options_assign_to(
    output: migraphx_quantize_fp8_options_t,
    input: const_migraphx_quantize_fp8_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_quantize_fp8_options_assign_to", || unsafe { assign(output, input) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_quantize_fp8_options_create(
    quantize_fp8_options: *mut migraphx_quantize_fp8_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_quantize_fp8_options_create", || unsafe {
        give(quantize_fp8_options, migraphx_quantize_fp8_options::default())
    })
}

/// Adds one sample. The options share its buffers, which are read when the program is quantized.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_quantize_fp8_options_add_calibration_data(
    quantize_fp8_options: migraphx_quantize_fp8_options_t,
    data: migraphx_program_parameters_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_quantize_fp8_options_add_calibration_data", || unsafe {
        borrow_mut(quantize_fp8_options, "quantize_fp8_options")?
            .samples
            .push(borrow(data, "data")?.0.clone());
        Ok(())
    })
}

/// Gives the products of an uncompiled program fp8 factors, with scales from running the samples on `target`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_quantize_fp8(
    prog: migraphx_program_t,
    target: migraphx_target_t,
    options: migraphx_quantize_fp8_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_quantize_fp8", || unsafe {
        let (target, options) = (borrow(target, "target")?.target, borrow(options, "options")?);
        Ok(borrow_mut(prog, "prog")?.program.quantize_fp8(target, &options.samples)?)
    })
}
