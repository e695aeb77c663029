//! One run call whose options take a stream, a callback and ways to stop it, and more of what a trace reports.

use std::ffi::{c_char, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use migraphx::{Cancellation, RunOptions, TraceFilter};

use super::strings::{migraphx_ext_strings, migraphx_ext_strings_t};
use crate::pointers::{borrow, borrow_mut, destroy, give, not_null, text};
use crate::program::migraphx_program_t;
use crate::status::{bad_parameter, guard, migraphx_status};
use crate::trace::{const_migraphx_trace_info_t, migraphx_trace_callback_t, traced_run};
use crate::values::argument::migraphx_arguments_t;
use crate::values::parameters::migraphx_program_parameters_t;

/// Gives whether the run should stop. It is called on the thread that started the run.
pub type migraphx_ext_poll_callback_t = Option<unsafe extern "C" fn(data: *mut c_void) -> bool>;

/// A callback may be costly: Python's waits for the interpreter's lock.
const POLL_MILLISECONDS: u64 = 100;

/// The choices for `migraphx_ext_program_run`. Any number of runs may use them at once.
#[derive(Default)]
pub struct migraphx_ext_run_options {
    stream: Option<*mut c_void>,
    callback: migraphx_trace_callback_t,
    data: *mut c_void,
    filter: TraceFilter,
    cancellation: Cancellation,
    timeout: Option<Duration>,
    poll: migraphx_ext_poll_callback_t,
    poll_data: *mut c_void,
    any_strides: bool,
}
pub type migraphx_ext_run_options_t = *mut migraphx_ext_run_options;

impl migraphx_ext_run_options {
    /// The engine's options for a run that starts now.
    pub(super) fn starting_now(&self) -> RunOptions {
        let started = Instant::now();
        let mut options = RunOptions::default();
        options.any_strides = self.any_strides;
        options.cancellation = Some(self.cancellation.clone());
        options.deadline = self.timeout.and_then(|timeout| started.checked_add(timeout));
        if let Some(callback) = self.poll {
            let (data, due) = (self.poll_data.expose_provenance(), AtomicU64::new(POLL_MILLISECONDS));
            options.poll = Some(Arc::new(move || {
                let elapsed = || started.elapsed().as_millis() as u64;
                if elapsed() < due.load(Ordering::Relaxed) {
                    return false;
                }
                // SAFETY: the callback gets its own data, on the thread that started the run.
                let should_stop = unsafe { callback(std::ptr::with_exposed_provenance_mut(data)) };
                due.store(elapsed() + POLL_MILLISECONDS, Ordering::Relaxed);
                should_stop
            }));
        }
        options
    }
}

/// No stream, no callback, no filter and no time limit.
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

/// On, a host argument with other strides than its parameter's is copied, rather than refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_run_options_set_any_strides(
    options: migraphx_ext_run_options_t,
    value: bool,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_run_options_set_any_strides", || unsafe {
        borrow_mut(options, "options").map(|options| options.any_strides = value)
    })
}

/// Makes every run that uses these options fail, now and later. Any thread may call it while they run. A run stops
/// between kernels on the host, and on a GPU between loop iterations and wherever it waits. The program can be run again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_run_options_cancel(
    options: migraphx_ext_run_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_run_options_cancel", || unsafe {
        borrow(options, "options").map(|options| options.cancellation.cancel())
    })
}

/// Cancels each run once it has taken `seconds`. Infinity is no limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_run_options_set_timeout(
    options: migraphx_ext_run_options_t,
    seconds: f64,
) -> migraphx_status {
    guard("migraphx_ext_run_options_set_timeout", || {
        if seconds.is_nan() || seconds < 0.0 {
            return Err(bad_parameter("seconds", format!("{seconds} is not a time from 0 up")));
        }
        // SAFETY: the caller passes null or valid pointers.
        unsafe { borrow_mut(options, "options") }?.timeout = Duration::try_from_secs_f64(seconds).ok();
        Ok(())
    })
}

/// Asks `callback` every tenth of a second, and cancels the run if it gives true. NULL turns that off.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_run_options_set_poll_callback(
    options: migraphx_ext_run_options_t,
    callback: migraphx_ext_poll_callback_t,
    data: *mut c_void,
) -> migraphx_status {
    guard("migraphx_ext_run_options_set_poll_callback", || {
        // SAFETY: the caller passes null or valid pointers.
        let options = unsafe { borrow_mut(options, "options") }?;
        (options.poll, options.poll_data) = (callback, data);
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
        let options = borrow(options, "options")?;
        let (stream, limits) = (options.stream, options.starting_now());
        if options.callback.is_some() {
            let (filter, callback) = (options.filter.clone(), (options.callback, options.data));
            return give(out, traced_run(program, params, stream, &filter, &limits, callback)?.into());
        }
        let (program, arguments) = (&borrow(program, "program")?.program, &borrow(params, "params")?.0);
        let results = match stream {
            Some(stream) => program.run_async_with_options(arguments, stream, &limits),
            None => program.run_with_options(arguments, &limits),
        };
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
