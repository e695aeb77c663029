//! The short way to run a model.

use std::ffi::{c_char, c_void};

use migraphx::{Precision, Session, SessionOptions, Target};

use super::running::migraphx_ext_run_options_t;
use crate::pointers::{array, borrow, borrow_mut, destroy, give, not_null, path, text};
use crate::program::migraphx_program_t;
use crate::status::{guard, migraphx_status};
use crate::values::parameters::{
    const_migraphx_program_parameters_t, migraphx_program_parameter_shapes,
    migraphx_program_parameter_shapes_t, migraphx_program_parameters, migraphx_program_parameters_t,
};

/// How to open a session.
#[derive(Default)]
pub struct migraphx_ext_session_options(SessionOptions);
pub type migraphx_ext_session_options_t = *mut migraphx_ext_session_options;

/// The GPU if there is one and else "cpu", in the model's own precision.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_session_options_create(
    out: *mut migraphx_ext_session_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_session_options_create", || unsafe {
        give(out, migraphx_ext_session_options::default())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_session_options_destroy(
    options: migraphx_ext_session_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_session_options_destroy", || unsafe { destroy(options) })
}

/// "ref", "cpu" or "gpu".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_session_options_set_target(
    options: migraphx_ext_session_options_t,
    name: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_session_options_set_target", || unsafe {
        borrow_mut(options, "options")?.0.target = Some(Target::from_name(text(name, "name")?)?);
        Ok(())
    })
}

/// "fp32", "fp16", "bf16", or "int8" or "fp8" with scales that each run finds. Inputs and results keep their types.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_session_options_set_precision(
    options: migraphx_ext_session_options_t,
    name: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_session_options_set_precision", || unsafe {
        borrow_mut(options, "options")?.0.precision = Precision::from_name(text(name, "name")?)?;
        Ok(())
    })
}

/// The number of the GPU. Unless a target is set, this chooses "gpu".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_session_options_set_device(
    options: migraphx_ext_session_options_t,
    device: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_session_options_set_device", || unsafe {
        borrow_mut(options, "options").map(|handle| handle.0.device = Some(device))
    })
}

/// As `migraphx_ext_compile_options_set_threads`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_session_options_set_threads(
    options: migraphx_ext_session_options_t,
    threads: usize,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_session_options_set_threads", || unsafe {
        borrow_mut(options, "options").map(|handle| handle.0.threads = (threads > 0).then_some(threads))
    })
}

/// A model that is ready to run, at any size that it leaves open. Any number of threads may run one.
pub struct migraphx_ext_session(Session);
pub type migraphx_ext_session_t = *mut migraphx_ext_session;

/// # Safety
/// `options` is null or valid.
pub(super) unsafe fn or_default(options: migraphx_ext_session_options_t) -> SessionOptions {
    // SAFETY: the caller's promise.
    unsafe { options.as_ref() }.map(|handle| handle.0.clone()).unwrap_or_default()
}

/// Reads and compiles a saved program if `name` ends in .mxr or .json, a TensorFlow graph if in .pb, and else an ONNX
/// model. NULL `options` are the defaults. The caller owns the session.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_session_open(
    out: *mut migraphx_ext_session_t,
    name: *const c_char,
    options: migraphx_ext_session_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_session_open", || unsafe {
        not_null(out, "out")?;
        give(out, migraphx_ext_session(Session::open(path(name, "name")?, &or_default(options))?))
    })
}

/// As `migraphx_ext_session_open`, from the bytes of an ONNX model or of a program saved in MessagePack.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_session_open_buffer(
    out: *mut migraphx_ext_session_t,
    data: *const c_void,
    size: usize,
    options: migraphx_ext_session_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_session_open_buffer", || unsafe {
        not_null(out, "out")?;
        let bytes = array(data.cast(), size, "data")?;
        give(out, migraphx_ext_session(Session::open_buffer(bytes, &or_default(options))?))
    })
}

/// The program that `migraphx_ext_session_open` reads, before it is compiled. It can be saved, and opened on another
/// machine. The caller owns it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_session_read(
    out: *mut migraphx_program_t,
    name: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_session_read", || unsafe {
        not_null(out, "out")?;
        give(out, Session::read(path(name, "name")?, &SessionOptions::default())?.into())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_session_destroy(session: migraphx_ext_session_t) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_session_destroy", || unsafe { destroy(session) })
}

/// The compiled program, which shares the session's weights. The caller owns it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_session_get_program(
    out: *mut migraphx_program_t,
    session: migraphx_ext_session_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_session_get_program", || unsafe {
        give(out, borrow(session, "session")?.0.program().clone().into())
    })
}

/// The names and shapes of the inputs, as declared. The caller owns the map.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_session_get_inputs(
    out: *mut migraphx_program_parameter_shapes_t,
    session: migraphx_ext_session_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_session_get_inputs", || unsafe {
        give(out, migraphx_program_parameter_shapes::new(borrow(session, "session")?.0.inputs())?)
    })
}

/// The names and shapes of the results, in order. If the model names none, they are "output_0" and so on. The caller
/// owns the map.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_session_get_outputs(
    out: *mut migraphx_program_parameter_shapes_t,
    session: migraphx_ext_session_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_session_get_outputs", || unsafe {
        give(out, migraphx_program_parameter_shapes::new(borrow(session, "session")?.0.outputs())?)
    })
}

/// Gives the results by name, for `migraphx_ext_program_parameters_get`. The `inputs` may have any strides; a name that
/// is not an input is an error. If the session runs on a GPU and an input is in its memory, so are the results; work
/// that writes such an input must have finished. `options` may be NULL; of them, only what cancels a run counts. The
/// caller owns the map.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_session_run(
    out: *mut migraphx_program_parameters_t,
    session: migraphx_ext_session_t,
    inputs: const_migraphx_program_parameters_t,
    options: migraphx_ext_run_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_session_run", || unsafe {
        not_null(out, "out")?;
        let limits = options.as_ref().map(|options| options.starting_now()).unwrap_or_default();
        let results =
            borrow(session, "session")?.0.run_with_options(&borrow(inputs, "inputs")?.0, &limits)?;
        give(out, migraphx_program_parameters(results))
    })
}
