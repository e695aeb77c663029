//! More options for parsing and compiling.

use std::ffi::{c_char, c_void};

use crate::compile::{Progress, migraphx_compile_options_t};
use crate::onnx::migraphx_onnx_options_t;
use crate::pointers::{UserData, borrow_mut};
use crate::status::{guard, migraphx_status};
use crate::values::dimension::const_migraphx_dynamic_dimension_t;

/// `done` of the `total` steps of `stage` are done. It is called on the thread that compiles, and must not use
/// the program. False cancels: compiling fails, and can be tried again.
pub type migraphx_ext_progress_callback_t =
    Option<unsafe extern "C" fn(stage: *const c_char, done: usize, total: usize, data: *mut c_void) -> bool>;

/// NULL removes the callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_compile_options_set_progress_callback(
    options: migraphx_compile_options_t,
    callback: migraphx_ext_progress_callback_t,
    data: *mut c_void,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_compile_options_set_progress_callback", || unsafe {
        borrow_mut(options, "options")?.progress =
            callback.map(|callback| Progress { callback, data: UserData(data) });
        Ok(())
    })
}

/// How many threads a "cpu" program uses, up to 256. The default, 0, is `MIGRAPHX_CPU_THREADS` or one for each core.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_compile_options_set_threads(
    options: migraphx_compile_options_t,
    threads: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_compile_options_set_threads", || unsafe {
        borrow_mut(options, "options").map(|handle| handle.options.threads = (threads > 0).then_some(threads))
    })
}

/// The number of the device that a "gpu" program uses, in place of the one that is current when it is compiled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_compile_options_set_device(
    options: migraphx_compile_options_t,
    device: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_compile_options_set_device", || unsafe {
        borrow_mut(options, "options").map(|handle| handle.options.device = Some(device))
    })
}

/// The same as `migraphx_onnx_options_set_dim_param`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_onnx_options_set_dim_param(
    options: migraphx_onnx_options_t,
    name: *const c_char,
    dimension: const_migraphx_dynamic_dimension_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    unsafe { crate::onnx::migraphx_onnx_options_set_dim_param(options, name, dimension) }
}

/// On, a node of an unknown operator becomes a placeholder, which can be printed but not compiled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_onnx_options_set_skip_unknown_operators(
    options: migraphx_onnx_options_t,
    value: bool,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_onnx_options_set_skip_unknown_operators", || unsafe {
        borrow_mut(options, "options").map(|handle| handle.options.skip_unknown_operators = value)
    })
}

/// On, a node that cannot be read first logs the instructions made before it, as an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_onnx_options_set_print_program_on_error(
    options: migraphx_onnx_options_t,
    value: bool,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_onnx_options_set_print_program_on_error", || unsafe {
        borrow_mut(options, "options").map(|handle| handle.options.log_program_on_error = value)
    })
}
