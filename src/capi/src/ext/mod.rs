//! Additions to MIGraphX's interface. They are declared in `migraphx_ext.h`.

mod building;
mod device;
mod generating;
mod logging;
mod options;
mod program;
mod quantize;
mod running;
mod session;
mod strings;
mod values;
mod verify;
mod walking;

use std::ffi::{CString, c_char};

use once_cell::sync::OnceCell;

use crate::pointers::{borrow, give, path, put, to_c_string};
use crate::program::const_migraphx_program_t;
use crate::status::{guard, last_error, migraphx_status};
use crate::values::parameters::{migraphx_program_parameter_shapes, migraphx_program_parameter_shapes_t};

/// The message of this thread's latest failure, or an empty string. It is valid until the thread's next failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_last_error(out: *mut *const c_char) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_last_error", || unsafe { put(out, last_error()) })
}

/// The loaded library's version: the four parts of `version.h`, joined by dots. The string is static.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_version(out: *mut *const c_char) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_version", || unsafe {
        static VERSION: OnceCell<CString> = OnceCell::new();
        put(out, VERSION.get_or_try_init(|| to_c_string(migraphx::INTERFACE_VERSION))?.as_ptr())
    })
}

/// Adds a folder of Python packages, such as an entry of `sys.path`, to those in which a GPU's compiler is looked for.
/// The `migraphx` package does this when it is imported.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_add_package_folder(folder: *const c_char) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_add_package_folder", || unsafe {
        path(folder, "folder").map(migraphx::add_package_folder)
    })
}

/// The names that the model gives its results, in order, with their shapes. The caller owns the map.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_program_get_named_output_shapes(
    out: *mut migraphx_program_parameter_shapes_t,
    program: const_migraphx_program_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_program_get_named_output_shapes", || unsafe {
        let program = &borrow(program, "program")?.program;
        let entries = program.output_names().iter().cloned().zip(program.output_shapes());
        give(out, migraphx_program_parameter_shapes::new(entries)?)
    })
}
