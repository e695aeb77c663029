//! Runs that report each instruction to a callback.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;

use migraphx::{Error, ErrorKind, RunOptions, Tensor, TraceEvent, TraceFilter};

use crate::pointers::{assign, borrow, destroy, enum_value, give, not_null, put, to_c_string};
use crate::program::migraphx_program_t;
use crate::status::{Failure, Result, bad_parameter, guard, migraphx_status};
use crate::values::argument::{const_migraphx_argument_t, migraphx_argument, migraphx_arguments_t};
use crate::values::parameters::migraphx_program_parameters_t;

/// One instruction that a traced run has carried out.
#[derive(Clone)]
pub struct migraphx_trace_info {
    index: usize,
    name: CString,
    result: migraphx_argument,
    pub(crate) module: String,
    pub(crate) symbols: Vec<String>,
}
pub type migraphx_trace_info_t = *mut migraphx_trace_info;
pub type const_migraphx_trace_info_t = *const migraphx_trace_info;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_trace_info_destroy(trace_info: migraphx_trace_info_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_trace_info_destroy", || unsafe { destroy(trace_info) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_trace_info_assign_to(
    output: migraphx_trace_info_t,
    input: const_migraphx_trace_info_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_trace_info_assign_to", || unsafe { assign(output, input) })
}

/// Index 0, with an empty name and result: a place to copy a callback's `info` to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_trace_info_create(
    trace_info: *mut migraphx_trace_info_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_trace_info_create", || unsafe {
        let (name, module, symbols) = Default::default();
        give(
            trace_info,
            migraphx_trace_info { index: 0, name, result: migraphx_argument::nothing()?, module, symbols },
        )
    })
}

/// The instruction's position in its module of the printed program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_trace_info_get_index(
    out: *mut usize,
    trace_info: const_migraphx_trace_info_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_trace_info_get_index", || unsafe { put(out, borrow(trace_info, "trace_info")?.index) })
}

/// The operator with its attributes. The string is borrowed from `trace_info`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_trace_info_get_name(
    out: *mut *const c_char,
    trace_info: const_migraphx_trace_info_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_trace_info_get_name", || unsafe {
        put(out, borrow(trace_info, "trace_info")?.name.as_ptr())
    })
}

/// A host copy of the instruction's result, borrowed from `trace_info`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_trace_info_get_result(
    out: *mut const_migraphx_argument_t,
    trace_info: const_migraphx_trace_info_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_trace_info_get_result", || unsafe {
        put(out, &raw const borrow(trace_info, "trace_info")?.result)
    })
}

/// `info` is borrowed for the call. Any status but success stops the run, which returns it.
pub type migraphx_trace_callback_t = Option<
    unsafe extern "C" fn(info: migraphx_trace_info_t, data: *mut c_void) -> MaybeUninit<migraphx_status>,
>;

/// As `migraphx_program_run`, and calls `callback` on this thread after each instruction but parameters,
/// literals and those with empty results.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_run_trace(
    out: *mut migraphx_arguments_t,
    program: migraphx_program_t,
    params: migraphx_program_parameters_t,
    callback: migraphx_trace_callback_t,
    data: *mut c_void,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_run_trace", || unsafe {
        not_null(out, "out")?;
        give(
            out,
            traced_run(
                program,
                params,
                None,
                &TraceFilter::default(),
                &RunOptions::default(),
                (callback, data),
            )?
            .into(),
        )
    })
}

/// # Safety
/// The pointers are null or valid, and `stream` is live.
pub(crate) unsafe fn traced_run(
    program: migraphx_program_t,
    params: migraphx_program_parameters_t,
    stream: Option<*mut c_void>,
    filter: &TraceFilter,
    options: &RunOptions,
    (callback, data): (migraphx_trace_callback_t, *mut c_void),
) -> Result<Vec<Tensor>> {
    // Copies, because the callback may change or destroy the handles.
    // SAFETY: the caller's promise.
    let (program, arguments) =
        unsafe { (borrow(program, "program")?.program.clone(), borrow(params, "params")?.0.clone()) };
    let callback = callback.ok_or_else(|| bad_parameter("callback", "Null pointer"))?;
    let report = |TraceEvent { index, name, result, module, symbols, .. }| -> Result {
        let mut info =
            migraphx_trace_info { index, name: to_c_string(&name)?, result: result.into(), module, symbols };
        // SAFETY: the callback gets a live handle and its own data.
        match unsafe { enum_value(callback(&raw mut info, data)) } {
            0 => Ok(()),
            status => Err(Failure::Callback(status)),
        }
    };
    // The engine's error cannot carry a C status, so the callback's failure waits here.
    let mut reported = Ok(());
    let relay = |event| {
        reported = report(event);
        reported.as_ref().map(drop).map_err(|_| Error::new(ErrorKind::Cancelled, "the trace was stopped"))
    };
    // SAFETY: the caller's promise.
    let results = unsafe { program.run_trace_with_options(&arguments, stream, filter, options, relay) };
    reported?;
    Ok(results?)
}
