//! One run call whose options take a stream and a callback together, and more of what a trace reports.

use std::ffi::{c_char, c_void};

use migraphx::TraceFilter;

use super::strings::{migraphx_ext_strings, migraphx_ext_strings_t};
use crate::pointers::{borrow, borrow_mut, destroy, give, not_null, text};
use crate::program::migraphx_program_t;
use crate::status::{guard, migraphx_status};
use crate::trace::{const_migraphx_trace_info_t, migraphx_trace_callback_t, traced_run};
use crate::values::argument::migraphx_arguments_t;
use crate::values::parameters::migraphx_program_parameters_t;

/// The choices for `migraphx_ext_program_run`. Any number of runs may use them at once.
#[derive(Clone, Default)]
pub struct migraphx_ext_run_options {
    stream: Option<*mut c_void>,
    callback: migraphx_trace_callback_t,
    data: *mut c_void,
    filter: TraceFilter,
}
pub type migraphx_ext_run_options_t = *mut migraphx_ext_run_options;

/// No stream, no callback and no filter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_run_options_create(
    out: *mut migraphx_ext_run_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_run_options_create", || unsafe { give(out, migraphx_ext_run_options::default()) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_run_options_destroy(
    options: migraphx_ext_run_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_run_options_destroy", || unsafe { destroy(options) })
}

/// Makes the run queue its work as `migraphx_program_run_async` does. NULL is the default stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_run_options_set_stream(
    options: migraphx_ext_run_options_t,
    stream: *mut c_void,
) -> migraphx_status {
    guard("migraphx_ext_run_options_set_stream", || {
        // SAFETY: the caller passes null or valid pointers.
        unsafe { borrow_mut(options, "options") }?.stream = Some(stream);
        Ok(())
    })
}

/// Makes the run report as `migraphx_program_run_trace` does. It then waits for its stream before each report.
/// A NULL `callback` turns that off.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_run_options_set_trace_callback(
    options: migraphx_ext_run_options_t,
    callback: migraphx_trace_callback_t,
    data: *mut c_void,
) -> migraphx_status {
    guard("migraphx_ext_run_options_set_trace_callback", || {
        // SAFETY: the caller passes null or valid pointers.
        let options = unsafe { borrow_mut(options, "options") }?;
        (options.callback, options.data) = (callback, data);
        Ok(())
    })
}

/// Adds the instructions of the operator `name`, such as "convolution", to those that are reported; also those of
/// fused kernels that hold it. With no operator and no symbol added, all are. Only reported results are copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_run_options_add_operator(
    options: migraphx_ext_run_options_t,
    name: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_run_options_add_operator", || unsafe {
        borrow_mut(options, "options")?.filter.operators.push(text(name, "name")?.into());
        Ok(())
    })
}

/// Adds the instructions that have the debug symbol `symbol` to those that are reported.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_run_options_add_symbol(
    options: migraphx_ext_run_options_t,
    symbol: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_run_options_add_symbol", || unsafe {
        borrow_mut(options, "options")?.filter.symbols.push(text(symbol, "symbol")?.into());
        Ok(())
    })
}

/// `migraphx_program_run`, with what `options` add.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_program_run(
    out: *mut migraphx_arguments_t,
    program: migraphx_program_t,
    params: migraphx_program_parameters_t,
    options: migraphx_ext_run_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers, and a live stream.
    guard("migraphx_ext_program_run", || unsafe {
        not_null(out, "out")?;
        let migraphx_ext_run_options { stream, callback, data, filter } = borrow(options, "options")?.clone();
        if callback.is_some() {
            return give(out, traced_run(program, params, stream, &filter, (callback, data))?.into());
        }
        let (program, arguments) = (&borrow(program, "program")?.program, &borrow(params, "params")?.0);
        let results =
            stream.map_or_else(|| program.run(arguments), |stream| program.run_async(arguments, stream));
        give(out, results?.into())
    })
}

/// The instruction's debug symbols, sorted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_trace_info_get_symbols(
    out: *mut migraphx_ext_strings_t,
    trace_info: const_migraphx_trace_info_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_trace_info_get_symbols", || unsafe {
        give(out, migraphx_ext_strings::of(borrow(trace_info, "trace_info")?.symbols.clone()))
    })
}

/// The name of the module in which the instruction's index counts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_trace_info_get_module(
    out: *mut migraphx_ext_strings_t,
    trace_info: const_migraphx_trace_info_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_trace_info_get_module", || unsafe {
        give(out, migraphx_ext_strings::of([borrow(trace_info, "trace_info")?.module.clone()]))
    })
}
