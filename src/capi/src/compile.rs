//! Targets, compile options and compiling.

use std::ffi::{CString, c_char, c_void};

use migraphx::{CompileOptions, Target};

use crate::pointers::{UserData, assign, borrow, borrow_mut, destroy, give, text};
use crate::program::migraphx_program_t;
use crate::status::{guard, migraphx_status};

/// What a program is compiled for.
#[derive(Clone)]
pub struct migraphx_target {
    pub(crate) target: Target,
    /// A relaxed JSON object, or nothing.
    pub(crate) options: String,
}
pub type migraphx_target_t = *mut migraphx_target;
pub type const_migraphx_target_t = *const migraphx_target;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_target_destroy(target: migraphx_target_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_target_destroy", || unsafe { destroy(target) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_target_assign_to(
    output: migraphx_target_t,
    input: const_migraphx_target_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_target_assign_to", || unsafe { assign(output, input) })
}

/// The name is "ref", "cpu" or "gpu". No device is touched until a program is compiled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_target_create(
    target: *mut migraphx_target_t,
    name: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_target_create", || unsafe {
        give(
            target,
            migraphx_target { target: Target::from_name(text(name, "name")?)?, options: String::new() },
        )
    })
}

/// The application's progress callback.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub callback: unsafe extern "C" fn(*const c_char, usize, usize, *mut c_void) -> bool,
    pub data: UserData,
}

/// The options of a compile.
#[derive(Clone, Default)]
pub struct migraphx_compile_options {
    pub(crate) options: CompileOptions,
    pub(crate) progress: Option<Progress>,
    mode: Option<i8>,
}
pub type migraphx_compile_options_t = *mut migraphx_compile_options;
pub type const_migraphx_compile_options_t = *const migraphx_compile_options;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_compile_options_destroy(
    compile_options: migraphx_compile_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_compile_options_destroy", || unsafe { destroy(compile_options) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_compile_options_assign_to(
    output: migraphx_compile_options_t,
    input: const_migraphx_compile_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_compile_options_assign_to", || unsafe { assign(output, input) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_compile_options_create(
    compile_options: *mut migraphx_compile_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_compile_options_create", || unsafe {
        give(compile_options, migraphx_compile_options::default())
    })
}

/// On, a gpu program takes and gives host memory. Off, the default, it takes device memory, and one more
/// parameter, `main:#output_N`, for the buffer of each result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_compile_options_set_offload_copy(
    compile_options: migraphx_compile_options_t,
    value: bool,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_compile_options_set_offload_copy", || unsafe {
        borrow_mut(compile_options, "compile_options").map(|handle| handle.options.offload_copy = value)
    })
}

/// On, the default, functions may be approximated a little less closely.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_compile_options_set_fast_math(
    compile_options: migraphx_compile_options_t,
    value: bool,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_compile_options_set_fast_math", || unsafe {
        borrow_mut(compile_options, "compile_options").map(|handle| handle.options.fast_math = value)
    })
}

/// On, the target may try more kernels. Off by default.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_compile_options_set_exhaustive_tune_flag(
    compile_options: migraphx_compile_options_t,
    value: bool,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_compile_options_set_exhaustive_tune_flag", || unsafe {
        borrow_mut(compile_options, "compile_options").map(|handle| handle.options.exhaustive_tune = value)
    })
}

/// How much time a compile may spend for a quicker program.
#[repr(C)]
#[allow(dead_code, reason = "C passes these as an int8_t")]
pub enum migraphx_compile_mode {
    /// Nothing is tuned, and only the kernels that run are built.
    migraphx_compile_mode_eager = 0,
    migraphx_compile_mode_balanced = 50,
    /// As `migraphx_compile_options_set_exhaustive_tune_flag`.
    migraphx_compile_mode_max = 100,
}

/// `value` is a `migraphx_compile_mode`, by default balanced. Another counts as the nearest, and a negative one as max.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_compile_options_set_compile_mode(
    compile_options: migraphx_compile_options_t,
    value: i8,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_compile_options_set_compile_mode", || unsafe {
        borrow_mut(compile_options, "compile_options").map(|handle| handle.mode = Some(value))
    })
}

/// Compiles in place, once. After a failure the program can still be compiled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_compile(
    program: migraphx_program_t,
    target: migraphx_target_t,
    options: migraphx_compile_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_compile", || unsafe {
        let migraphx_target { target, options: ref target_options } = *borrow(target, "target")?;
        let mut handle = borrow(options, "options")?.clone();
        handle.options.add_backend_options(target_options)?;
        if let Some(mode) = handle.mode {
            handle.options.apply_compile_mode(mode);
        }
        let program = &mut borrow_mut(program, "program")?.program;
        let Some(Progress { callback, data }) = handle.progress else {
            return Ok(program.compile(target, &handle.options)?);
        };
        Ok(program.compile_watched(target, &handle.options, move |stage, done, total| {
            callback(CString::new(stage).unwrap_or_default().as_ptr(), done, total, data.get())
        })?)
    })
}
