//! The functions that take a printf format. Stable Rust cannot define a variadic function, so `variadic.c` expands
//! the format. The header takes their prototypes from `preamble/variadic.rs`.

use std::ffi::c_char;

use migraphx::graph::Operation;
use migraphx::{CompileOptions, Target};

use crate::compile::{migraphx_compile_options_t, migraphx_target, migraphx_target_t};
use crate::pointers::{borrow_mut, give, text};
use crate::program::operation::{migraphx_operation, migraphx_operation_t};
use crate::status::{Failure, guard, migraphx_status};

unsafe extern "C" {
    fn operation_create_variadic();
    fn target_create_variadic();
    fn set_backend_options_variadic();
}

// A Rust library exports only what Rust defines, so each of these jumps to its C function with the arguments in place.

// SAFETY: a bare jump leaves the registers and the stack as the caller set them.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_operation_create() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("jmp {}", sym operation_create_variadic);
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("b {}", sym operation_create_variadic);
}

// SAFETY: a bare jump leaves the registers and the stack as the caller set them.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_target_create_with_options() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("jmp {}", sym target_create_variadic);
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("b {}", sym target_create_variadic);
}

// SAFETY: a bare jump leaves the registers and the stack as the caller set them.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_compile_options_set_advance_backend_options() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("jmp {}", sym set_backend_options_variadic);
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("b {}", sym set_backend_options_variadic);
}

// The C side declares these hidden, which keeps them from being exported. The last parameter of each is null if
// expanding failed.

#[unsafe(no_mangle)]
unsafe extern "C" fn migraphx_internal_operation_create(
    operation: *mut migraphx_operation_t,
    name: *const c_char,
    attributes: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_operation_create", || unsafe {
        let name = text(name, "name")?;
        if attributes.is_null() {
            return Err(Failure::Refused("the attributes cannot be expanded as a printf format".into()));
        }
        give(operation, migraphx_operation(Operation::new(name, text(attributes, "attributes")?)?))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn migraphx_internal_target_create(
    target: *mut migraphx_target_t,
    name: *const c_char,
    options_json: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_target_create_with_options", || unsafe {
        let (name, options) = (text(name, "name")?, text(options_json, "options_json")?);
        // So that bad text is refused now, and not when compiling.
        CompileOptions::default().add_backend_options(options)?;
        give(target, migraphx_target { target: Target::from_name(name)?, options: options.into() })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn migraphx_internal_set_backend_options(
    compile_options: migraphx_compile_options_t,
    options_json: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_compile_options_set_advance_backend_options", || unsafe {
        let handle = borrow_mut(compile_options, "compile_options")?;
        Ok(handle.options.add_backend_options(text(options_json, "options_json")?)?)
    })
}
