//! More about whole programs.

use std::ffi::{c_char, c_void};

use migraphx::graph::Form;
use migraphx::{Metadata, Program};

use super::strings::{migraphx_ext_strings, migraphx_ext_strings_t};
use crate::files::migraphx_file_options_t;
use crate::pointers::{array, borrow, give, put, text};
use crate::program::{const_migraphx_program_t, migraphx_program_t};
use crate::status::{bad_parameter, guard, migraphx_status};

/// The name of the program's target; an empty list if it is not compiled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_program_get_target(
    out: *mut migraphx_ext_strings_t,
    program: const_migraphx_program_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_program_get_target", || unsafe {
        give(
            out,
            migraphx_ext_strings::of(
                borrow(program, "program")?.program.target().map(|target| target.name()),
            ),
        )
    })
}

/// The program in a `form`: "text" as it prints, "graphviz", or "python" or "cpp" source that builds it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_program_render(
    out: *mut migraphx_ext_strings_t,
    program: const_migraphx_program_t,
    form: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_program_render", || unsafe {
        let form = match text(form, "form")? {
            "text" => Form::Text,
            "graphviz" => Form::Graphviz { brief: false },
            "python" => Form::Python,
            "cpp" => Form::Cpp,
            other => {
                return Err(bad_parameter("form", format!("{other} is not text, graphviz, python or cpp")));
            }
        };
        give(out, migraphx_ext_strings::of([borrow(program, "program")?.program.render(form)?]))
    })
}

/// The bytes that `migraphx_save` would write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_save_buffer(
    out: *mut migraphx_ext_strings_t,
    program: const_migraphx_program_t,
    options: migraphx_file_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_save_buffer", || unsafe {
        let (program, options) = (&borrow(program, "program")?.program, borrow(options, "options")?);
        give(out, migraphx_ext_strings::of([program.save_buffer(options.format()?)?]))
    })
}

/// As `migraphx_load`, from the file's bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_load_buffer(
    out: *mut migraphx_program_t,
    data: *const c_void,
    size: usize,
    options: migraphx_file_options_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_load_buffer", || unsafe {
        let bytes = array(data.cast(), size, "data")?;
        give(out, Program::load_buffer(bytes, borrow(options, "options")?.format()?)?.into())
    })
}

/// Whether the program's arguments and results are in device memory: it is compiled for "gpu" without offload copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_program_takes_device_memory(
    out: *mut bool,
    program: const_migraphx_program_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_program_takes_device_memory", || unsafe {
        put(out, borrow(program, "program")?.program.takes_device_memory())
    })
}

/// The name of each dimension of the input or output `name`. It is empty for one that the model fixes or does not name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_program_get_dimension_names(
    out: *mut migraphx_ext_strings_t,
    program: const_migraphx_program_t,
    name: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_program_get_dimension_names", || unsafe {
        give(
            out,
            migraphx_ext_strings::of(
                borrow(program, "program")?.program.dimension_names(text(name, "name")?),
            ),
        )
    })
}

/// The notes of the ONNX model that the program was parsed from: its producer's name, its graph's name, its domain, its
/// description, its graph's description and its version; then a key and a value for each of its own entries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_ext_program_get_metadata(
    out: *mut migraphx_ext_strings_t,
    program: const_migraphx_program_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_ext_program_get_metadata", || unsafe {
        let Metadata {
            producer_name,
            graph_name,
            domain,
            description,
            graph_description,
            version,
            custom,
            ..
        } = borrow(program, "program")?.program.metadata().clone();
        let fields = [producer_name, graph_name, domain, description, graph_description, version.to_string()];
        give(
            out,
            migraphx_ext_strings::of(
                fields.into_iter().chain(custom.into_iter().flat_map(<[String; 2]>::from)),
            ),
        )
    })
}
