//! Operators with their attributes.

use std::ffi::c_char;

use migraphx::graph::Operation;

use crate::pointers::{assign, borrow, destroy, not_null};
use crate::status::{bad_parameter, guard, migraphx_status};

/// An operator with all its attributes.
#[derive(Clone)]
pub struct migraphx_operation(pub(crate) Operation);
pub type migraphx_operation_t = *mut migraphx_operation;
pub type const_migraphx_operation_t = *const migraphx_operation;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_operation_destroy(operation: migraphx_operation_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_operation_destroy", || unsafe { destroy(operation) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_operation_assign_to(
    output: migraphx_operation_t,
    input: const_migraphx_operation_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_operation_assign_to", || unsafe { assign(output, input) })
}

/// Writes the name and a terminator, cut to fit `out_size` bytes, which must not be 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_operation_name(
    out: *mut c_char,
    out_size: usize,
    operation: migraphx_operation_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_operation_name", || unsafe {
        not_null(out, "out")?;
        let name = borrow(operation, "operation")?.0.name();
        let room =
            out_size.checked_sub(1).ok_or_else(|| bad_parameter("out_size", "No room for a terminator"))?;
        let len = name.len().min(room);
        out.copy_from_nonoverlapping(name.as_ptr().cast(), len);
        out.add(len).write(0);
        Ok(())
    })
}
