//! `migraphx_operation_create`. Stable Rust cannot define a variadic function, so `variadic.c` expands the
//! format. The header takes its prototype from `preamble/variadic.rs`.

use std::ffi::c_char;

use migraphx::graph::Operation;

use crate::pointers::{give, text};
use crate::program::operation::{migraphx_operation, migraphx_operation_t};
use crate::status::{Failure, guard, migraphx_status};

unsafe extern "C" {
    fn operation_create_variadic();
}

/// A Rust library exports only what Rust defines, so this jumps to the C function with the arguments in place.
// SAFETY: a bare jump leaves the registers and the stack as the caller set them.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_operation_create() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("jmp {}", sym operation_create_variadic);
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("b {}", sym operation_create_variadic);
}

/// The C side declares this hidden, which keeps it from being exported. `attributes` is null if expanding failed.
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
