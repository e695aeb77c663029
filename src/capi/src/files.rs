//! Saving and loading programs and arguments.

use std::ffi::c_char;

use migraphx::graph::{Form, write_file};
use migraphx::{FileFormat, Program, Tensor};

use crate::pointers::{assign, borrow, borrow_mut, destroy, give, not_null, path, text};
use crate::program::{const_migraphx_program_t, migraphx_program_t};
use crate::status::{Result, bad_parameter, guard, migraphx_status};
use crate::values::argument::{const_migraphx_argument_t, migraphx_argument_t};

/// How a program's file is encoded.
#[derive(Clone)]
pub struct migraphx_file_options(String);
pub type migraphx_file_options_t = *mut migraphx_file_options;
pub type const_migraphx_file_options_t = *const migraphx_file_options;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_file_options_destroy(
    file_options: migraphx_file_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_file_options_destroy", || unsafe { destroy(file_options) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_file_options_assign_to(
    output: migraphx_file_options_t,
    input: const_migraphx_file_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_file_options_assign_to", || unsafe { assign(output, input) })
}

impl migraphx_file_options {
    pub(crate) fn format(&self) -> Result<FileFormat> {
        Ok(FileFormat::from_name(&self.0)?)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_file_options_create(
    file_options: *mut migraphx_file_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_file_options_create", || unsafe {
        give(file_options, migraphx_file_options("msgpack".into()))
    })
}

/// "msgpack", the default, or "json". Any other name fails when the options are used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_file_options_set_file_format(
    file_options: migraphx_file_options_t,
    format: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_file_options_set_file_format", || unsafe {
        borrow_mut(file_options, "file_options")?.0 = text(format, "format")?.into();
        Ok(())
    })
}

/// The caller owns the program, which has its own copy of the weights. One that was saved compiled is ready to run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_load(
    out: *mut migraphx_program_t,
    name: *const c_char,
    options: migraphx_file_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_load", || unsafe {
        not_null(out, "out")?;
        give(out, Program::load(path(name, "name")?, borrow(options, "options")?.format()?)?.into())
    })
}

/// After a failure, any file of that name is as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_save(
    p: migraphx_program_t,
    name: *const c_char,
    options: migraphx_file_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_save", || unsafe {
        Ok(borrow(p, "p")?.program.save(path(name, "name")?, borrow(options, "options")?.format()?)?)
    })
}

/// Saves the shape and the elements, which must be in host memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_argument_save(
    a: const_migraphx_argument_t,
    filename: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_argument_save", || unsafe {
        Ok(borrow(a, "a")?.readable("a")?.save(path(filename, "filename")?)?)
    })
}

/// The caller owns the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_argument_load(
    out: *mut migraphx_argument_t,
    filename: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_argument_load", || unsafe {
        give(out, Tensor::load(path(filename, "filename")?)?.into())
    })
}

/// Writes the main module, without weights, as an ONNX file for viewers such as Netron. A name that is empty
/// or cannot be written gives `migraphx_status_bad_param`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_write_netron_output(
    program: const_migraphx_program_t,
    filename: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_write_netron_output", || unsafe {
        let (program, file) = (&borrow(program, "program")?.program, path(filename, "filename")?);
        if file.as_os_str().is_empty() {
            return Err(bad_parameter("filename", "Empty name"));
        }
        write_file(file, &program.render(Form::Netron)?)
            .map_err(|error| bad_parameter("filename", error.to_string()))
    })
}
