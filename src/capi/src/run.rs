//! Running programs.

use std::ffi::{c_char, c_void};

use migraphx::Target;

use crate::pointers::{borrow, give, not_null, text};
use crate::program::migraphx_program_t;
use crate::status::{Failure, Result, guard, migraphx_status};
use crate::values::argument::migraphx_arguments_t;
use crate::values::parameters::migraphx_program_parameters_t;

/// Returns when the results are ready. The caller owns them, but they may alias the parameters' buffers.
/// A program that is not compiled runs as on "ref".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_run(
    out: *mut migraphx_arguments_t,
    program: migraphx_program_t,
    params: migraphx_program_parameters_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_run", || unsafe {
        not_null(out, "out")?;
        give(out, borrow(program, "program")?.program.run(&borrow(params, "params")?.0)?.into())
    })
}

/// Clients written for AMD name HIP's type whatever the stream is, so both mean the active vendor's.
fn check_stream_type(name: &str) -> Result {
    match name {
        "ihipStream_t" | "CUstream_st" => Ok(()),
        _ => Err(Failure::Refused(format!("the stream's type is {name}, not ihipStream_t or CUstream_st"))),
    }
}

/// Queues the run on stream `s`, and does not wait. `name` is the type that `s` points to, "ihipStream_t" or
/// "CUstream_st"; a NULL `s` is the default stream, and needs no name. Host targets ignore both and finish
/// first. The caller owns the result. It and `params` may be destroyed before the stream is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_run_async(
    out: *mut migraphx_arguments_t,
    program: migraphx_program_t,
    params: migraphx_program_parameters_t,
    s: *mut c_void,
    name: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_run_async", || unsafe {
        not_null(out, "out")?;
        let (program, arguments) = (&borrow(program, "program")?.program, &borrow(params, "params")?.0);
        if program.target() == Some(Target::Gpu) && !s.is_null() {
            check_stream_type(text(name, "name")?)?;
        }
        give(out, program.run_async(arguments, s)?.into())
    })
}
