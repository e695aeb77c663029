//! Maps from parameter names to shapes and to arguments.

use std::ffi::{CString, c_char};

use migraphx::{Arguments, Shape};

use crate::pointers::{assign, borrow, borrow_mut, destroy, give, put, text, to_c_string};
use crate::status::{Failure, Result, guard, migraphx_status};
use crate::values::argument::const_migraphx_argument_t;
use crate::values::shape::{const_migraphx_shape_t, migraphx_shape};

/// The names and shapes of a program's parameters: output buffers first, then the inputs as declared.
#[derive(Clone)]
pub struct migraphx_program_parameter_shapes(Vec<(CString, migraphx_shape)>);
pub type migraphx_program_parameter_shapes_t = *mut migraphx_program_parameter_shapes;
pub type const_migraphx_program_parameter_shapes_t = *const migraphx_program_parameter_shapes;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_parameter_shapes_destroy(
    program_parameter_shapes: migraphx_program_parameter_shapes_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_parameter_shapes_destroy", || unsafe { destroy(program_parameter_shapes) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_parameter_shapes_assign_to(
    output: migraphx_program_parameter_shapes_t,
    input: const_migraphx_program_parameter_shapes_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_parameter_shapes_assign_to", || unsafe { assign(output, input) })
}

impl migraphx_program_parameter_shapes {
    pub(crate) fn new(entries: impl IntoIterator<Item = (String, Shape)>) -> Result<Self> {
        let entries = entries.into_iter().map(|(name, shape)| Ok((to_c_string(&name)?, shape.into())));
        entries.collect::<Result<_>>().map(Self)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_parameter_shapes_size(
    out: *mut usize,
    program_parameter_shapes: migraphx_program_parameter_shapes_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_parameter_shapes_size", || unsafe {
        put(out, borrow(program_parameter_shapes, "program_parameter_shapes")?.0.len())
    })
}

/// The result is borrowed from the map.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_parameter_shapes_get(
    out: *mut const_migraphx_shape_t,
    program_parameter_shapes: migraphx_program_parameter_shapes_t,
    name: *const c_char,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_parameter_shapes_get", || unsafe {
        let entries = &borrow(program_parameter_shapes, "program_parameter_shapes")?.0;
        let name = text(name, "name")?;
        match entries.iter().find(|(key, _)| key.as_bytes() == name.as_bytes()) {
            Some((_, shape)) => put(out, shape),
            None => Err(Failure::Refused(format!("Parameter not found: {name}"))),
        }
    })
}

/// Fills `out`, which has room for every name, with strings borrowed from the map.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_parameter_shapes_names(
    out: *mut *const c_char,
    program_parameter_shapes: migraphx_program_parameter_shapes_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_parameter_shapes_names", || unsafe {
        let entries = &borrow(program_parameter_shapes, "program_parameter_shapes")?.0;
        // With no names, `out` may be the null pointer of an empty array.
        entries
            .iter()
            .enumerate()
            .try_for_each(|(index, (name, _))| put(out.wrapping_add(index), name.as_ptr()))
    })
}

/// The arguments of a run, by parameter name.
#[derive(Clone, Default)]
pub struct migraphx_program_parameters(pub(crate) Arguments);
pub type migraphx_program_parameters_t = *mut migraphx_program_parameters;
pub type const_migraphx_program_parameters_t = *const migraphx_program_parameters;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_parameters_destroy(
    program_parameters: migraphx_program_parameters_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_parameters_destroy", || unsafe { destroy(program_parameters) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_parameters_assign_to(
    output: migraphx_program_parameters_t,
    input: const_migraphx_program_parameters_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_parameters_assign_to", || unsafe { assign(output, input) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_parameters_create(
    program_parameters: *mut migraphx_program_parameters_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_parameters_create", || unsafe {
        give(program_parameters, migraphx_program_parameters::default())
    })
}

/// Replaces any entry of that name. The map shares the argument's buffer; the handle may be destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migraphx_program_parameters_add(
    program_parameters: migraphx_program_parameters_t,
    name: *const c_char,
    argument: const_migraphx_argument_t,
) -> migraphx_status {
    // SAFETY: the caller passes null or valid pointers.
    guard("migraphx_program_parameters_add", || unsafe {
        let (name, tensor) = (text(name, "name")?, borrow(argument, "argument")?.tensor.clone());
        borrow_mut(program_parameters, "program_parameters")?.0.insert(name, tensor);
        Ok(())
    })
}
